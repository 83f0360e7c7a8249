"""Decides what a model sees of a conversation. Nothing here does I/O.

A request that is within its limits is left as the marks have it, so it starts as the last one did
and the provider's cache holds. One that is not is cut well below them, so that the next cut is far
off. The question, which is the user's last message, is never cut. The rest gives way in this order:

1. The newest step's results, if they would leave the history too little room.
2. Older results and long texts, and older files. Both are easy to get again.
3. The oldest messages, and then the oldest steps of the reply under way.
4. What is kept: summaries, loaded documents, and messages that the app has added.
"""

from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from agentsrt.agents.chat.loop.tool_results import MAX_RESULT_CHARS
from agentsrt.agents.chat.messages.message import tool_name, tool_parts
from agentsrt.agents.chat.window.pieces import NO_ID, Form, Piece
from agentsrt.agents.chat.window.shorten import MAX_OLD_OUTPUT_CHARS, MAX_OLD_TEXT_CHARS, Cuts
from agentsrt.agents.chat.window.sizes import Size
from agentsrt.agents.chat.window.state import Marks, Place
from agentsrt.agents.models.interface import ModelMessage, Text

SHARE_AFTER_A_CUT = 0.6
"""Of the room that the history may take, how much it takes after a cut."""
SHARE_LEFT_WHOLE = 0.3
"""The newest pieces that fit in this much of it are not shortened."""
SHARE_FOR_NEWEST = 0.6
"""Of the room, how much the newest step may take from a history that needs the rest."""
SHARE_FOR_REASONING = 0.5
"""Of the newest step's share, how much its reasoning may take and stay whole."""
LEAST_CHARS = 200
"""No cut is shorter, so that it can say what it is."""
TOKENS_PER_OLD_CHAR = 8
"""An old text may have a character for each so many tokens of the limit."""
MAX_TOOLS_NAMED = 10

EARLIER_MESSAGES = (
    "[Earlier messages are left out to save room. If you need something from them, "
    "search for it if you can, load it again, or ask the user.]"
)
EARLIER_STEPS = (
    "[The first steps of your work on this message are left out to save room. "
    "They were carried out{calls}. Go on from the steps below.]"
)
_ROOM_FOR_NOTES = Size(100, 500)
_WHOLE = Cuts()


@dataclass(frozen=True, slots=True)
class Plan:
    messages: list[ModelMessage]
    marks: Marks
    size: Size
    """Of the whole request."""
    needed: Size
    """The part of it that nothing can make smaller."""
    drops_more: bool
    """It leaves out messages that the marks did not, for which a summary could stand instead."""


def plan(
    pieces: Sequence[Piece], marks: Marks, overhead: Size, limits: Size, *, is_partial: bool = False
) -> Plan:
    """The plan is within the limits if any can be, and else it is the smallest there is.

    `overhead` is the request's size without its messages. `is_partial` says that the pieces are
    not the whole history.
    """
    draft = _Draft(pieces, marks, overhead, is_partial)
    if not (before := draft.finished()).size.fits(limits):
        draft.cut_to(limits)
        # A note may be longer than what it stands for.
        after = draft.finished()
        return before if before.size.fits(after.size) else after
    return before


@dataclass(slots=True)
class _Mark:
    """A position among the pieces. It only ever moves forwards."""

    at: int


class _Draft:
    """A plan in the making."""

    def __init__(
        self, pieces: Sequence[Piece], marks: Marks, overhead: Size, is_partial: bool
    ) -> None:
        self._pieces = pieces
        self._marks = marks
        self._overhead = overhead
        self._is_partial = is_partial
        self._shortened = _Mark(self._position(marks.shortened))
        self._without_files = _Mark(self._position(marks.without_files))
        self._dropped_before = self._position(marks.dropped)
        self._dropped = _Mark(self._dropped_before)
        self._released = _Mark(min(self._position(marks.released), self._dropped_before))
        self._max_text = marks.max_text_chars or MAX_OLD_TEXT_CHARS

        real = [n for n, each in enumerate(pieces) if each.message.id != NO_ID]
        asked = (n for n in reversed(real) if pieces[n].message.role == "user")
        self._question = next(asked, -1)
        self._newest = real[-1] if real and real[-1] != self._question else -1
        self._newest_cuts = _WHOLE
        self._older = [n for n in real if n not in (self._question, self._newest)]
        self._fixed = set(range(len(pieces))) - {*self._older, self._newest}
        self._needed = sum((pieces[n].form(_WHOLE).size for n in self._fixed), overhead)

    def finished(self) -> Plan:
        forms = list(self._forms())
        shown_and_kept = (n for n in self._kept() if self._is_shown(n))
        kept_ids = dict.fromkeys(self._pieces[n].message.id for n in shown_and_kept)
        marks = replace(self._marks, kept_ids=list(kept_ids))
        return Plan(
            messages=[message for form in forms for message in form.messages],
            marks=marks,
            size=sum((form.size for form in forms), self._overhead),
            needed=self._needed,
            drops_more=self._dropped.at > self._dropped_before,
        )

    def cut_to(self, limits: Size) -> None:
        room = limits - self._needed - _ROOM_FOR_NOTES
        if self._newest >= 0:
            self._cut_newest(room)
            room -= self._size(self._newest)
        if not self._size_of(self._older).fits(room):
            self._max_text = min(
                max(limits.tokens // TOKENS_PER_OLD_CHAR, MAX_OLD_OUTPUT_CHARS), self._max_text
            )
            self._cut_older(room)
            self._move_marks()

    # The stages.

    def _cut_newest(self, room: Size) -> None:
        piece = self._pieces[self._newest]
        history = sum((self._least(n) for n in self._older if self._is_shown(n)), Size())
        for_history = history - (history - room * (1 - SHARE_FOR_NEWEST))  # The lesser of the two.
        share = room if piece.is_kept else room - for_history
        if piece.form(_WHOLE).size.fits(share):
            return
        lengths = range(LEAST_CHARS, MAX_RESULT_CHARS)
        least = piece.form(Cuts(LEAST_CHARS, LEAST_CHARS, files=True, is_newest=True)).size
        cuts = partial(Cuts, is_newest=True, reasoning=not least.fits(share * SHARE_FOR_REASONING))
        # A file cannot be cut, so it may take more than its share before it goes.
        beside_files = Size(share.tokens, room.bytes, room.files)
        for allowed, loses_files in ((beside_files, False), (room, False), (share, True)):

            def is_over(n: int, allowed: Size = allowed, loses_files: bool = loses_files) -> bool:
                return not piece.form(cuts(n, n, loses_files)).size.fits(allowed)

            if fitting := bisect_right(lengths, False, key=is_over):
                break
        length = lengths[max(0, fitting - 1)]
        self._newest_cuts = cuts(length, length, loses_files)

    def _cut_older(self, room: Size) -> None:
        kept = sum((self._least(n) for n in self._kept() if self._is_shown(n)), Size())
        goal = kept + (room - kept) * SHARE_AFTER_A_CUT
        old = self._all_but_the_newest_in((room - kept) * SHARE_LEFT_WHOLE)
        # If it is not the tokens that are too many, it is most likely the files.
        has_tokens_to_spare = self._size_of(self._older).tokens <= room.tokens
        stages = [self._shortened, self._without_files]
        for mark in reversed(stages) if has_tokens_to_spare else stages:
            self._advance(mark, old, goal)
        self._advance(self._dropped, self._older, goal)
        if self._dropped_before < self._dropped.at < self._question:  # Half an exchange misleads.
            while self._pieces[self._dropped.at].message.role != "user":
                self._dropped.at += 1
        self._advance(self._released, [n for n in self._older if n < self._dropped.at], room)

    def _advance(self, mark: _Mark, over: list[int], goal: Size) -> None:
        total = self._size_of(self._older)
        for n in over:
            if total.fits(goal):
                return
            if n >= mark.at:
                before = self._size(n)
                mark.at = n + 1
                total = total + self._size(n) - before

    def _all_but_the_newest_in(self, room: Size) -> list[int]:
        old, total = list(self._older), Size()
        while old and (total := total + self._size(old[-1])).fits(room):
            old.pop()
        return old

    def _move_marks(self) -> None:
        """Each must name a piece that will be read again, as the dropped ones will not."""
        read_again = (n for n in self._kept() if self._released.at <= n < self._dropped.at)
        self._marks = Marks(
            shortened=self._place(max(self._shortened.at, self._dropped.at)),
            without_files=self._place(max(self._without_files.at, self._dropped.at)),
            dropped=self._place(self._dropped.at) or self._marks.dropped,
            released=self._place(next(read_again, self._dropped.at)) if self._released.at else None,
            max_text_chars=self._max_text,
        )

    # What the marks come to.

    def _forms(self) -> Iterator[Form]:
        left_out = [n for n in self._older if n < self._dropped.at and not self._is_shown(n)]
        steps = [n for n in left_out if n > self._question >= 0]
        if self._is_partial or len(left_out) > len(steps):
            yield _note(EARLIER_MESSAGES)
        for n, piece in enumerate(self._pieces):
            if self._is_shown(n):
                yield piece.form(self._cuts(n))
            if n == self._question and steps:
                yield _note(EARLIER_STEPS.format(calls=self._calls_in(steps)))

    def _is_shown(self, n: int) -> bool:
        if n >= self._dropped.at or n == self._newest or n in self._fixed:
            return True
        return self._pieces[n].is_kept and n >= self._released.at

    def _cuts(self, n: int) -> Cuts:
        if n == self._newest or n in self._fixed:
            return self._newest_cuts if n == self._newest else _WHOLE
        loses_files = n < max(self._without_files.at, self._dropped.at)
        if n < max(self._shortened.at, self._dropped.at):
            return Cuts(MAX_OLD_OUTPUT_CHARS, self._max_text, loses_files)
        return Cuts(files=True) if loses_files else _WHOLE

    def _size(self, n: int) -> Size:
        return self._pieces[n].form(self._cuts(n)).size if self._is_shown(n) else Size()

    def _size_of(self, positions: list[int]) -> Size:
        return sum(map(self._size, positions), Size())

    def _least(self, n: int) -> Size:
        return self._pieces[n].form(Cuts(MAX_OLD_OUTPUT_CHARS, self._max_text, True)).size

    def _kept(self) -> Iterator[int]:
        return (n for n in self._older if self._pieces[n].is_kept)

    def _calls_in(self, steps: list[int]) -> str:
        """So that the model does not make them again."""
        calls = Counter(tool_name(p) for n in steps for p in tool_parts(self._pieces[n].message))
        named = [f"{count} of {name}" for name, count in calls.most_common(MAX_TOOLS_NAMED)]
        return f", with these calls: {', '.join(named)}" if named else ""

    def _position(self, place: Place | None) -> int:
        """The start if its message has gone, as after an edit, a branch or a summary."""
        if place is None:
            return 0
        steps = [n for n, each in enumerate(self._pieces) if each.message.id == place.message_id]
        return steps[0] + min(place.step, len(steps)) if steps else 0

    def _place(self, position: int) -> Place | None:
        """A mark cannot stand on a message without an id. It takes the next place that it can."""
        if position == 0:
            return None
        for piece in self._pieces[position:]:
            if piece.message.id != NO_ID:
                return piece.place
        last = self._pieces[position - 1].place
        return Place(last.message_id, last.step + 1)


def _note(text: str) -> Form:
    return Form.of([ModelMessage("user", [Text(text)])])
