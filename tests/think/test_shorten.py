"""What the model sees of older messages."""

import pytest

from agentsrt import Message
from agentsrt.think.shorten import MAX_OLD_TEXT_CHARS, MESSAGES_KEPT_WHOLE, with_older_shortened


@pytest.mark.parametrize(("role", "is_whole"), [("assistant", True), ("user", False)])
def test_a_summary_stays_whole_but_not_a_users_message_with_such_an_id(role, is_whole):
    old = Message("compaction_1", role, [{"type": "text", "text": "x" * 2 * MAX_OLD_TEXT_CHARS}])
    recent = [Message.user("Hello.") for _ in range(MESSAGES_KEPT_WHOLE)]
    assert (with_older_shortened([old, *recent])[0] == old) == is_whole
