"""What `session/load` replays. It is sent at once, so it must fit the socket's outbox."""

from typing import NamedTuple

from agentsrt.agents import wire
from agentsrt.channels.acp import updates
from agentsrt.channels.history import Page
from agentsrt.runtime.sockets import outbox_size

HISTORY_METHOD = "_agentsrt/history"
OUTBOX_SHARE = 0.75
"""The rest is for the reply, and for whatever the session does while the editor reads."""


class Replay(NamedTuple):
    frames: list[str]
    message_ids: set[str]


def replay_of(session_id: str, page: Page, room: int) -> Replay:
    """The newest messages whose frames fit in `room` bytes, after a note if there are others."""
    kept: dict[str, list[str]] = {}
    for message in reversed(page.messages):
        frames = [updates.frame(session_id, each) for each in updates.of_message(message)]
        if (room := room - sum(map(outbox_size, frames))) < 0:
            break
        kept[message.id] = frames
    frames = [frame for each in reversed(kept.values()) for frame in each]
    if earlier := page.earlier + len(page.messages) - len(kept):
        note = _note(session_id, earlier, next(reversed(kept), None))
        frames.insert(0, updates.frame(session_id, note))
    return Replay(frames, set(kept))


def _note(session_id: str, earlier: int, oldest_shown: str | None) -> updates.Update:
    params = {"sessionId": session_id} | ({"before": oldest_shown} if oldest_shown else {})
    text = (
        f"[This session is too large to replay whole. Earlier messages not shown: {earlier:,}. "
        f"They are still stored, and a client can fetch them by calling `{HISTORY_METHOD}` "
        f"with `{wire.to_json(params)}`.]\n\n"
    )
    (update,) = updates.of_content(HISTORY_METHOD, "assistant", {"type": "text", "text": text})
    return update | {"_meta": {"agentsrt": {"earlier": earlier, **params}}}
