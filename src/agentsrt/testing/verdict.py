"""The built-in checks at the end of a run, once it has healed and settled."""

from __future__ import annotations

import math
import operator
from typing import TYPE_CHECKING, Any

from agentsrt.agents import wire
from agentsrt.agents.chat.browser.shown import room_to_post_back, size_in_request
from agentsrt.agents.chat.messages.message import Message, tool_parts
from agentsrt.agents.chat.messages.sanitise import sanitised
from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.node import index_classes
from agentsrt.testing.chat.client import SimChat
from agentsrt.testing.client import SimClient
from agentsrt.testing.ledger import Ledger
from agentsrt.testing.stage import Stage
from agentsrt.testing.stored import Stored, read_stored

if TYPE_CHECKING:
    from agentsrt.testing.sim import Sim


async def check_invariants(sim: Sim, stage: Stage) -> None:
    failed_chats: list[SimChat] = []
    for actor, ledger in list(stage.ledgers.items()):
        watching = [each for each in sim._clients if each._actor == actor]
        with stage.read_stored(actor) as stored:
            _check_ledger(stage, actor, stored)
            for client in watching:
                if client.is_connected:
                    _check_client(stage, actor, client, stored)
            chats = [each for each in watching if isinstance(each, SimChat)]
            is_reachable = bool(chats) and chats[0]._refusal is None
            if ledger.chat.last_turn_failed and is_reachable and stored.messages():
                failed_chats.append(chats[0])
    for chat in failed_chats:
        latecomer = await sim.chat(chat._path, headers=chat._headers)
        if latecomer.error is None and not latecomer.pending:
            stage.violate(
                chat._actor, "the last turn failed, but a client that comes later is not told"
            )
    stage.raise_any_violation()


def _check_ledger(stage: Stage, actor: ActorId, stored: Stored) -> None:
    """What was amiss in real data before the run, with no turn left to mend it, is no finding."""
    before = len(stage.violations)
    stage.ledger(actor).check(stored)
    if (data := stage.host.data) is None or not (found := stage.violations[before:]):
        return
    del stage.violations[before:]
    with read_stored(data.drive, actor) as loaded:
        if not loaded.turns():
            Ledger(stage, actor).check(loaded)
    inherited = stage.violations[before:]
    stage.violations[before:] = [each for each in found if each not in inherited]


def _check_client(stage: Stage, actor: ActorId, client: SimClient, stored: Stored) -> None:
    name, state = client._name, stored.state()
    has_state = client.state is not None and not client._state_is_its_own
    is_one_code = stage.host.app is stage.host.first_app and stage.host.data is None
    agrees = operator.eq if is_one_code else _agrees_across_code
    if has_state and state is not None and not agrees(client.state, wire.from_json(state)):
        stage.violate(
            actor, f"{name} shows the state {wire.to_json(client.state)}, but {state} is stored"
        )
    if not isinstance(client, SimChat) or (link := client._link) is None:
        return
    shown, kept = _outline(client.messages), _outline(stored.messages())
    if shown and (client._view.has_older or _exceeds_a_snapshot(stage, actor, stored.messages())):
        kept = kept[-len(shown) :]
    # A new agent sends no snapshot, so a tab keeps what it showed of a destroyed one.
    if shown != kept and (kept or not stage.ledger(actor).was_wiped):
        stage.violate(actor, f"{name} shows {shown}, but {kept} is stored")
    elif link.requests:
        stage.violate(actor, f"the request {min(link.requests)} never got its done frame")
    elif link.probes:
        stage.violate(actor, f"the probe {min(link.probes)} was never answered")
    elif link.is_promised and not client.pending:
        stage.violate(actor, f"{name} was told that a stream was pending, and heard no more")
    elif client.is_recovering:
        stage.violate(actor, f"{name} still shows that the chat is recovering")


def _agrees_across_code(shown: Any, stored: Any) -> bool:
    """New code may add fields with defaults, which clients get before the state is next stored."""
    if isinstance(shown, dict) and isinstance(stored, dict):
        shared = shown.keys() & stored.keys()
        return all(_agrees_across_code(shown[key], stored[key]) for key in shared)
    if isinstance(shown, list) and isinstance(stored, list):
        return len(shown) == len(stored) and all(map(_agrees_across_code, shown, stored))
    return bool(shown == stored)


def _exceeds_a_snapshot(stage: Stage, actor: ActorId, messages: list[Message]) -> bool:
    """Then a snapshot has only the newest of them."""
    cls = index_classes(stage.host.app.classes).get(actor.class_name)
    json = wire.to_json(messages).encode()
    if size_in_request(json) > room_to_post_back(stage.host.app.settings):
        return True
    return len(json) > getattr(cls, "hydration_byte_budget", math.inf)


def _outline(messages: list[Message]) -> list[tuple[Any, ...]]:
    return [
        (
            message.id,
            message.text,
            *((part["toolCallId"], part["state"]) for part in tool_parts(sanitised(message))),
        )
        for message in messages
    ]
