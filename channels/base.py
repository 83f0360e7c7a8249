"""A channel has two halves: one in front of every agent, and one inside each instance."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import TYPE_CHECKING

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from agentsrt.agents.chat.messages.message import Message
from agentsrt.channels.identity import Identity, Participant
from agentsrt.channels.sockets import ChannelSocket
from agentsrt.channels.turns import ChannelTurn

if TYPE_CHECKING:
    from agentsrt.channels.hub import Hub
    from agentsrt.channels.responses import ResponseStream


class Endpoint:
    """A channel inside one instance.

    The hub calls it synchronously, inside the commit of each change and for every conversation.
    What it sends is therefore in order, and leaves only once that change is durable.
    """

    def started(self) -> None:
        """The instance is up. Its sockets may be older than it is."""

    def connected(self, socket: ChannelSocket) -> None: ...

    async def received(self, socket: ChannelSocket, message: str | bytes) -> None: ...

    def disconnected(self, socket: ChannelSocket) -> None:
        """Not called for sockets that a reset drops."""

    async def request(self, request: Request, identity: Identity) -> Response:
        return PlainTextResponse("This channel takes only WebSockets.", 426)

    def turn_changed(self, turn: ChannelTurn) -> None:
        """Its saved messages have been reported by the time it is settled."""

    def message_accepted(self, turn: ChannelTurn, message: Message, sender: str | None) -> None:
        """A channel's user message, which is saved only when its turn starts."""

    def message_saved(self, conversation_id: str, message: Message) -> None: ...

    def response_changed(self, response: ResponseStream) -> None:
        """It has more chunks, or has ended."""

    def conversation_reset(self, conversation_id: str) -> None: ...

    def conversations_changed(self) -> None: ...


@dataclass(frozen=True, slots=True)
class Match:
    conversation_id: str | None = None
    room: str | None = None
    """For the app's `route`, as `request.path_params["room"]`."""


class Channel(ABC):
    """Configuration only: one object serves every instance."""

    path: str

    def _match(self, below: list[str]) -> Match | None:
        """Given the decoded segments below `path`. `None` is a 404."""
        return Match()

    async def _vouch(self, request: Request) -> Participant | Response | None:
        """For a channel whose requests prove their own sender. `None` leaves it to the app."""
        return None

    @abstractmethod
    def _open(self, hub: Hub, key: str) -> Endpoint:
        """Must not look at any conversation: that is for `Endpoint.started`."""
