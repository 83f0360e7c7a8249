"""Reduces the transcript that an untrusted client posts to what it may say.

An honest client posts its own copy of everything, and that copy may be stale, so a message that
differs is no error. The stored one takes its place. What is left of the client's is its user
messages, and its answers to the calls that wait for it.
"""

from collections.abc import Sequence
from typing import cast

from msgspec.structs import replace

from agentsrt.agents.chat.consent.authority import RefusedError
from agentsrt.agents.chat.messages.message import Message, Role
from agentsrt.agents.chat.messages.reconcile import Reconciled, Unchanged, changed_calls, reconcile
from agentsrt.agents.chat.turns.engine import Engine
from agentsrt.agents.chat.turns.intake import ChatRequest
from agentsrt.agents.trust import Refusal, log_refusal

_USERS_PARTS = ("text", "file", "source-url", "source-document")


def vetted_request(engine: Engine, request: ChatRequest) -> tuple[ChatRequest, bool]:
    """Also returns whether its sender needs a snapshot. Raises `RefusedError`."""
    transcript, run = engine.store.transcript, engine.store.run
    posted_ids = [each.id for each in request.messages]
    kept, was_overruled = _vetted(engine, request.messages, is_edit=False)
    if request.regenerate and kept and kept[-1].id in transcript:
        # It asks only for another reply. Its tab may still show messages that have been deleted.
        kept = [each for each in kept if each.id in transcript]
    # A request with nothing new deletes what it omits. That may cut off the end of the history,
    # but it must not pick replies out of the middle.
    if kept and all(each.id in transcript for each in kept):
        kept = _without_gaps(engine, kept)
    if run is not None and run.fold.id in posted_ids and all(m.id != run.fold.id for m in kept):
        later = set(posted_ids[posted_ids.index(run.fold.id) :])
        place = next((at for at, each in enumerate(kept) if each.id in later), len(kept))
        kept.insert(place, run.fold.message())
    was_overruled |= [each.id for each in kept] != posted_ids
    return replace(request, messages=kept), was_overruled


def vetted_edit(engine: Engine, posted: Sequence[Message]) -> tuple[list[Message], bool]:
    """The same, for the frame that replaces the list of messages."""
    return _vetted(engine, posted, is_edit=True)


def _vetted(
    engine: Engine, posted: Sequence[Message], *, is_edit: bool
) -> tuple[list[Message], bool]:
    store, transcript = engine.store, engine.store.transcript
    live = store.run.fold.message() if store.run else None
    live_id = live.id if live else None
    # Only its run writes the reply that is streaming, and a message on another branch stays there.
    current = [
        each
        for each in posted
        if each.id != live_id and (each.id in transcript or not transcript.has_anywhere(each.id))
    ]
    kept: list[Message] = []
    # `reconcile` passes over a change of role to or from a reply, which its sender still shows.
    was_overruled = any(transcript.role_of(each.id) not in (None, each.role) for each in current)
    for result in reconcile(current, transcript, is_edit=is_edit):
        if (message := _allowed(engine, result)) is not None:
            kept.append(message)
        elif live and result.changed and _is_piece_of(live, result.changed):
            continue
        elif result.id == posted[-1].id and not is_edit:
            log_refusal(store.ctx, Refusal.MESSAGE)
            raise RefusedError("A client may add only messages whose role is user.")
        was_overruled |= result.changed not in (None, message)
    if was_overruled:
        log_refusal(store.ctx, Refusal.MESSAGE)
    return kept, was_overruled


def _allowed(engine: Engine, result: Reconciled) -> Message | None:
    """What to store in its place. `None` for a new message that a client may not write."""
    if (changed := result.changed) is None:
        return _as_stored(engine, result.id)
    stored = engine.store.transcript.get(result.id)
    if changed.role == "user" and (stored is None or stored.role == "user"):
        _check_parts(engine, changed, stored)
        return changed
    if stored is None or stored.role != "assistant":
        return stored
    answers = {
        id(call): engine.answers.as_allowed(call, answered) or call
        for call, answered in changed_calls(stored, changed)
    }
    return replace(stored, parts=[answers.get(id(part), part) for part in stored.parts])


def _check_parts(engine: Engine, message: Message, stored: Message | None) -> None:
    for part in message.parts:
        is_users = part["type"] in _USERS_PARTS or part["type"].startswith("data-")
        if not is_users and (stored is None or part not in stored.parts):
            log_refusal(engine.store.ctx, Refusal.PART)
            raise RefusedError("A user's message holds only text, files, sources and data.")


def _is_piece_of(live: Message, message: Message) -> bool:
    """A tab that follows a continuation builds the new parts as a message of their own."""
    return message.role == "assistant" and message.text in live.text


def _without_gaps(engine: Engine, kept: list[Message]) -> list[Message]:
    """The stored history from the first of them to the last, in its own order."""
    transcript = engine.store.transcript
    by_id = {message.id: message for message in kept}
    places = [transcript.position(each) for each in by_id]
    between = transcript.entries()[min(places) : max(places) + 1]
    found = (by_id.get(each.id) or _as_stored(engine, each.id) for each in between)
    return [message for message in found if message is not None]


def _as_stored(engine: Engine, message_id: str) -> Message | None:
    role = engine.store.transcript.role_of(message_id)
    return None if role is None else Unchanged(message_id, cast(Role, role), [])
