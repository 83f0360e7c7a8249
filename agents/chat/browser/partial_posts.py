"""Keeps a request from deleting messages that its sender was never sent.

A request with nothing new deletes what it omits, from its first stored message on. That may be one
far older than the rest: a page pins it, or a reply with an unknown id is taken for it.
"""

from collections.abc import Callable
from typing import cast

from agentsrt.agents.chat.history.transcript import Transcript
from agentsrt.agents.chat.messages.message import Message, Role
from agentsrt.agents.chat.messages.reconcile import Unchanged


def with_unsent(
    posted: list[Message], transcript: Transcript, count_unsent: Callable[[], int]
) -> list[Message]:
    """As a client that holds everything would post it. It lacks the oldest `count_unsent()`."""
    if posted[-1].role == "user" and posted[-1].id not in transcript:
        return posted
    places = {transcript.position(each.id) for each in posted if each.id in transcript}
    is_one_run = len(places) == len(posted) == max(places) - min(places) + 1
    if is_one_run or not (unsent := count_unsent()):
        return posted
    last = max(places, default=len(transcript))
    first_held = min((place for place in places if place >= unsent), default=last)
    older = (
        Unchanged(entry.id, cast(Role, entry.role), [])
        for place, entry in enumerate(transcript.entries()[:first_held])
        if place not in places
    )
    return [*older, *posted]
