"""A conversation's history in pages, since all of it may be too large to send at once."""

from typing import NamedTuple

from agentsrt.agents.chat.conversation import Conversation, engine_of
from agentsrt.agents.chat.messages.message import Message

PAGE_BYTES = 2**20
"""Of a page that a client asks for."""


class Page(NamedTuple):
    messages: list[Message]
    """Oldest first."""
    earlier: int
    """How many messages come before them."""


def page_of(conversation: Conversation, before: str | None, room: int = PAGE_BYTES) -> Page:
    """The messages that end at `before`, or at the end, and fit in `room` bytes. At least one.

    Raises `LookupError` if `before` is not in the history.
    """
    transcript = engine_of(conversation).store.transcript
    if before is not None and before not in transcript:
        raise LookupError("The history has no such message. Open the conversation again.")
    entries = transcript.entries()
    start = end = len(entries) if before is None else transcript.position(before)
    while start and ((room := room - entries[start - 1].size) >= 0 or start == end):
        start -= 1
    return Page([found for each in entries[start:end] if (found := transcript.get(each.id))], start)
