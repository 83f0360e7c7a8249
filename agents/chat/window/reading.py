"""Reads as much of a transcript as a model may be shown. The rest adds nothing to the cost."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from agentsrt.agents.chat.history.transcript import Transcript
from agentsrt.agents.chat.messages.message import Message
from agentsrt.agents.chat.window.state import Marks, Place

SHARE_READ_OF_TOO_MUCH = 0.75
"""Of the byte budget, so that the start of what is read then stands for many turns."""


@dataclass(frozen=True, slots=True)
class StandIn:
    """A message in place of those from one position on the path to another, both included."""

    start: int
    end: int
    message: Message


@dataclass(frozen=True, slots=True)
class Reading:
    messages: list[Message]
    marks: Marks
    """Those given, moved on if not even what they leave could be read."""
    is_partial: bool
    """Earlier messages were not read."""
    stored_bytes: int


def read(
    transcript: Transcript,
    marks: Marks,
    hidden: Container[str],
    max_bytes: int,
    stand_ins: Sequence[StandIn] = (),
) -> Reading:
    """All from the dropped mark on. From before it: system messages, stand-ins and what is kept."""
    by_start = {each.start: each.message for each in stand_ins}
    question = transcript.last_id("user", hidden)
    first = marks.dropped.message_id if marks.dropped else ""
    awaited = {question, first} - {None}
    found: list[tuple[int, str, int]] = []
    total = 0
    for position, id, size in _newest_first(transcript, stand_ins):
        if id in hidden:
            continue
        if total + size > max_bytes and found:
            while len(found) > 1 and total > max_bytes * SHARE_READ_OF_TOO_MUCH:
                total -= found.pop()[2]
            if all(id != first for _, id, _ in found):
                marks = replace(marks, dropped=Place(found[-1][1]))
            break
        found.append((position, id, size))
        total += size
        awaited.discard(id)
        if not awaited:
            break

    positions = {position for position, _, _ in found}
    kept = (
        transcript.position(id) for id in (*marks.kept_ids, question) if id in transcript and id
    )
    positions.update(n for n in kept if not any(e.start <= n <= e.end for e in stand_ins))
    positions.update(transcript.system_positions())
    path = transcript.entries()
    is_partial = any(path[n].role != "system" for n in range(found[-1][0] if found else 0))
    stored = [n for n in positions if n not in by_start and path[n].id not in hidden]
    shown = by_start | dict(
        zip(stored, transcript.get_many([path[n].id for n in stored]), strict=True)
    )
    return Reading([shown[n] for n in sorted(shown)], marks, is_partial, total)


def _newest_first(
    transcript: Transcript, stand_ins: Sequence[StandIn]
) -> Iterator[tuple[int, str, int]]:
    by_end = {each.end: each for each in stand_ins}
    path = transcript.entries()
    position = len(path) - 1
    while position >= 0:
        if (stand_in := by_end.get(position)) is not None:
            position = stand_in.start
            yield position, stand_in.message.id, len(stand_in.message.text)
        else:
            yield position, path[position].id, path[position].size
        position -= 1
