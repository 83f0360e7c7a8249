"""What every webhook shares. A provider's channel only verifies a request and reads it."""

import hashlib
from abc import abstractmethod
from dataclasses import dataclass

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from agentsrt.agents import wire
from agentsrt.agents.chat.history.registry import DEFAULT_CONVERSATION
from agentsrt.agents.chat.messages.message import Message
from agentsrt.channels.base import Channel, Endpoint, Match
from agentsrt.channels.hub import Hub
from agentsrt.channels.identity import Identity, Participant
from agentsrt.runtime.errors import LimitError

_DELIVERY_KEY = "agentsrt.webhook_delivery"


@dataclass(frozen=True, slots=True)
class Delivery:
    id: str
    """The provider's, which is the same each time that it retries."""
    participant: Participant
    text: str


class Ingress(Channel):
    @abstractmethod
    async def _verify(self, request: Request) -> Delivery | Response:
        """Runs before any instance is woken. A response is the whole answer."""

    def _match(self, below: list[str]) -> Match | None:
        return None if below else Match()

    async def _vouch(self, request: Request) -> Participant | Response:
        if request.method != "POST":
            return PlainTextResponse("A webhook is a POST.", 405, {"allow": "POST"})
        delivery = await self._verify(request)
        if isinstance(delivery, Response):
            return delivery
        request.scope[_DELIVERY_KEY] = delivery
        return delivery.participant

    def _open(self, hub: Hub, key: str) -> Endpoint:
        return _Inbox(hub)


class _Inbox(Endpoint):
    def __init__(self, hub: Hub) -> None:
        self._hub = hub

    async def request(self, request: Request, identity: Identity) -> Response:
        """The answer leaves once the turn is stored, and does not wait for it to run."""
        hub, delivery = self._hub, request.scope[_DELIVERY_KEY]
        digest = hashlib.sha256(wire.to_json([identity.channel, delivery.id]).encode())
        event_id = f"sha256:{digest.hexdigest()}"
        if not self._has_taken(event_id):
            message = Message.user(delivery.text, event_id)
            try:
                hub.send_message(DEFAULT_CONVERSATION, event_id, message, identity)
            except LimitError as error:
                return PlainTextResponse(str(error), 429)
            hub.seen_events.remember(event_id, "")
        return Response(status_code=202)

    def _has_taken(self, event_id: str) -> bool:
        """The record outlives a reset, and the message outlives the record."""
        hub = self._hub
        return (
            hub.seen_events.result_of(event_id) is not None
            or hub.turns.get(DEFAULT_CONVERSATION, event_id) is not None
            or hub.agent.conversation(DEFAULT_CONVERSATION).get_message(event_id) is not None
        )
