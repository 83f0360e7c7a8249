"""`Agent`: the class that users subclass. It is thin; the work is in its collaborators."""

import copy
from collections.abc import Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar, cast

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from agentsrt.agents.connections import Connection, Connections
from agentsrt.agents.data_version import bring_up_to_date
from agentsrt.agents.dispatch import Dispatcher
from agentsrt.agents.mcp import callback
from agentsrt.agents.mcp.client import McpClient
from agentsrt.agents.mcp.records import OAuthClient, Transport
from agentsrt.agents.mcp.status import AddedMcpServer, Item, McpServers
from agentsrt.agents.migrations import Migration, migrations_of
from agentsrt.agents.overrides import check_overrides
from agentsrt.agents.readonly import refuse_readonly_answer
from agentsrt.agents.state import StateSource, SyncedState, state_type
from agentsrt.agents.steps import Steps
from agentsrt.agents.sub_agents import AgentRef, SubAgentInfo, SubAgents
from agentsrt.runtime.actor import Actor, stored_name
from agentsrt.runtime.aio.crossing import any_library, call_app
from agentsrt.runtime.context import ActorContext, attach, part_of
from agentsrt.runtime.default_hooks import default_hook, is_overridden
from agentsrt.runtime.errors import AbortedError
from agentsrt.runtime.sockets import GOING_AWAY
from agentsrt.runtime.storage.migrations import Schema, stores
from agentsrt.runtime.storage.sql import SqlValue
from agentsrt.runtime.web_socket import WebSocket
from agentsrt.scheduler.actor import SchedulingActor
from agentsrt.scheduler.retry import RetryOptions
from agentsrt.scheduler.scheduler import Scheduler

if TYPE_CHECKING:
    import typing_extensions

    State = typing_extensions.TypeVar("State", default=Any)
    ClassOrName = type[Actor] | str
else:
    State = TypeVar("State")  # Python 3.11's has no default.
    ClassOrName = Any  # A stub has to decode this annotation, and can only carry the name.

A = TypeVar("A", bound=Actor)


@stores(Schema("agents"))
class Agent(SchedulingActor, Generic[State]):
    """A durable object with synced state, methods that clients call, schedules and children."""

    initial_state: State = cast(State, None)
    """Stored on first use. With `None`, the agent has no state until `set_state`."""
    send_identity_on_connect: ClassVar[bool] = True
    """Turn this off to keep the instance's name from clients. Logs still show it."""
    _agentsrt_state_type: ClassVar[Any] = Any
    _agentsrt_migrations: ClassVar[Sequence[Migration]] = ()
    _agentsrt_is_guarded: ClassVar[bool] = False
    """Something in front of it checks who is calling, which a sub-agent's URL would get round."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        check_overrides(cls)
        cls._agentsrt_state_type = state_type(cls, Agent)
        cls._agentsrt_migrations = migrations_of(cls)

    def __init__(self, ctx: ActorContext) -> None:
        super().__init__(ctx)
        # Every private name here is mangled or begins with `_agentsrt_`. The rest are the app's.
        self.__connections = Connections(ctx)
        self.__state = SyncedState(
            self, self.__connections, self._agentsrt_state_type, self.__after_state_change
        )
        workflows = part_of(ctx, Scheduler).workflows
        workflows.make_steps = Steps
        workflows.before_answer = partial(refuse_readonly_answer, ctx)
        self.__children = SubAgents(ctx)
        self.__mcp = McpClient(ctx, self.__connections)
        self.__dispatcher = attach(
            ctx, Dispatcher(self, self.__connections, self.__state, self.__mcp)
        )
        bring_up_to_date(self, attach(ctx, self.__state), self._agentsrt_migrations)

    @property
    def name(self) -> str:
        return self.ctx.id.name

    def sql(self, query: str, *bindings: SqlValue) -> list[dict[str, Any]]:
        """Run SQL on this agent's own database. Pass values as `?` bindings."""
        return list(self.ctx.storage.sql.exec(query, *bindings))

    # Hooks.

    async def on_start(self) -> None:
        """Runs alone each time the agent wakes, before its first event."""

    async def on_request(self, request: Request) -> Response:
        return PlainTextResponse("Not implemented", 404)

    async def on_connect(self, connection: Connection, request: Request) -> None:
        """A client has connected, and has been sent the identity and the state."""

    async def on_message(self, connection: Connection, message: str | bytes) -> None:
        """A message that is not part of the protocol."""

    async def on_close(
        self, connection: Connection, code: int, reason: str, was_clean: bool
    ) -> None:
        """A client has gone. This does not run when a reset drops the sockets."""

    # State.

    @property
    def state(self) -> State:
        """Changing it in place stores nothing: call `set_state`."""
        return self.__state.get()

    def set_state(self, state: State) -> None:
        """Replace the state, and send it to every client once it is durable."""
        self.__state.set_from_server(state)

    @default_hook
    def validate_state_change(self, state: State, source: StateSource) -> None:
        """Raise to refuse a change. `source` is a connection, or "server".

        With `trust_clients=False`, a client can change the state only if this is overridden.
        """

    @default_hook
    async def on_state_changed(self, state: State, source: StateSource) -> None:
        """Runs in the background after each change."""

    def __after_state_change(self, state: State, source: StateSource) -> None:
        if is_overridden(self.on_state_changed):
            self.__dispatcher.notify(lambda: self.on_state_changed(state, source))

    # Connections.

    def get_connection(self, id: str) -> Connection | None:
        """The newest open connection with this id."""
        matches = [each for each in self.__connections.open(id) if each.id == id]
        return matches[-1] if matches else None

    def get_connections(self, tag: str | None = None) -> list[Connection]:
        return self.__connections.open(tag)

    def broadcast(self, message: str | bytes, without: Collection[str | Connection] = ()) -> None:
        """Send to this agent's clients, bar the given connections or ids."""
        self.__connections.broadcast(message, without)

    def set_connection_readonly(self, connection: Connection, readonly: bool = True) -> None:
        self.__connections.configure(connection, readonly=readonly)

    def get_connection_tags(self, request: Request) -> Sequence[str]:
        """Up to nine tags by which `get_connections` finds the new connection."""
        return ()

    def should_connection_be_readonly(self, connection: Connection, request: Request) -> bool:
        """A readonly client can watch and call, but nothing it does can set the state."""
        return False

    def should_send_protocol_messages(self, connection: Connection, request: Request) -> bool:
        """False withholds the identity, the state and their updates from this client."""
        return True

    # Sub-agents.

    @any_library
    async def sub_agent(self, cls: type[A], name: str) -> A:
        """Create or wake a child, which has its own storage, and return a stub for it."""
        return await self.__children.get(cls, name)

    def has_sub_agent(self, cls: ClassOrName, name: str) -> bool:
        return self.__children.has(cls, name)

    def list_sub_agents(self, cls: type[Actor] | str | None = None) -> list[SubAgentInfo]:
        """Oldest first."""
        return self.__children.listed(cls)

    def abort_sub_agent(self, cls: ClassOrName, name: str, reason: str | None = None) -> None:
        """Reset a child. Its data, schedules and clients stay."""
        self.ctx.facets.abort(self.__children.resolve(cls), name, AbortedError(reason))

    async def delete_sub_agent(self, cls: ClassOrName, name: str) -> None:
        """Erase a child and its descendants, and close their sockets. It need not exist."""
        self.__children.delete(cls, name)

    def clone_sub_agent(self, cls: ClassOrName, source: str, target: str) -> None:
        """Make `target` a copy of the child `source`, with its schedules and its descendants.

        A child named `target` is replaced, and its sockets are closed.
        """
        self.__children.clone(cls, source, target)

    async def on_before_sub_agent(
        self, request: Request, child: AgentRef
    ) -> Request | Response | None:
        """Decides on each request for `/sub/{class}/{name}`.

        `None` forwards it, creating the child if need be. A request is forwarded in its place.
        A response is the answer, and the child is not woken. By default, only a class that has
        channels is refused. With `trust_clients=False` a missing child is a 404, unless this
        creates it with `sub_agent`.
        """
        cls = next((e for e in self.ctx.classes if stored_name(e) == child.class_name), None)
        is_guarded = cls is not None and issubclass(cls, Agent) and cls._agentsrt_is_guarded
        return PlainTextResponse("Not Found", 404) if is_guarded else None

    def parent_agent(self, cls: type[A]) -> A:
        return self.ctx.parent(cls)

    @property
    def self_path(self) -> list[AgentRef]:
        """The ancestors, root first, then this agent."""
        return [AgentRef(step.class_name, step.name) for step in self.ctx.id.path]

    @property
    def parent_path(self) -> list[AgentRef]:
        return self.self_path[:-1]

    # MCP servers.

    @property
    def mcp(self) -> McpClient:
        return self.__mcp

    @any_library
    async def add_mcp_server(
        self,
        name: str,
        url: str,
        *,
        transport: Transport = "auto",
        headers: dict[str, str] | None = None,
        callback_host: str | None = None,
        callback_path: str | None = None,
        retry: RetryOptions | None = None,
        client_id: str | None = None,
        client_secret: str | None = None,
        client_metadata_url: str | None = None,
    ) -> AddedMcpServer:
        """Store a server and connect to it. The same name and URL reuse the entry.

        If it cannot be reached this raises `McpError`, and the server stays listed as failed.
        For OAuth it registers itself, unless given a `client_id` or a `client_metadata_url`.
        """
        if callback_path is None and self.send_identity_on_connect:
            callback_path = callback.default_path(self.ctx)  # It shows the instance's name.
        callback_url = callback.callback_url(callback_host, callback_path)
        client = OAuthClient(client_id, client_secret, client_metadata_url)
        return await self.__mcp._add(name, url, callback_url, transport, headers, retry, client)

    async def remove_mcp_server(self, id: str) -> None:
        """Disconnect, and erase its credentials. It need not exist."""
        self.__mcp._remove(id)

    def get_mcp_servers(self) -> McpServers:
        return copy.deepcopy(self.__mcp._servers())

    async def list_mcp_tools(self, timeout: float) -> list[tuple[str, Item]]:
        """For `SharedMcp`: each tool with its server's name, once the servers have connected."""
        await self.__mcp.wait_for_connections(timeout)
        known = self.__mcp._servers()
        return [(known.servers[tool["serverId"]].name, tool) for tool in known.tools]

    async def call_mcp_tool(
        self, server_id: str, name: str, arguments: dict[str, Any] | None
    ) -> dict[str, Any]:
        """For `SharedMcp`. Override it to limit what sub-agents may call."""
        return await self.__mcp.call_tool(server_id, name, arguments)

    # The end.

    async def destroy(self) -> None:
        """Erase this agent and its children. In a sub-agent this does not return."""
        self.emit("destroy", {})
        if (parent := self.ctx.id.parent) is not None:
            parent_stub: Any = self.ctx.parent(self.__children.resolve(parent.class_name))
            await parent_stub.delete_sub_agent(self.ctx.id.class_name, self.name)
            return
        self.ctx.storage.delete_all()
        self.ctx.spawn(self.ctx.block_concurrency_while, self.__finish_destroying, name="destroy")

    async def __finish_destroying(self) -> None:
        self.ctx.storage.delete_all()  # Whatever was written since.
        for socket in self.ctx.get_web_sockets():
            socket.close(GOING_AWAY, "Durable Object destroyed")
        await self.ctx.storage.sync()
        self.ctx.abort("destroyed")

    # The runtime's hooks. Override those above instead.

    @any_library
    async def prepare_instance(self) -> None:
        await super().prepare_instance()
        self.__mcp._restore()
        await call_app(self.on_start)

    @any_library
    async def fetch(self, request: Request) -> Response:
        return await self.__dispatcher.request(request)

    @any_library
    async def web_socket_message(self, socket: WebSocket, message: str | bytes) -> None:
        await self.__dispatcher.message(socket, message)

    @any_library
    async def web_socket_close(
        self, socket: WebSocket, code: int, reason: str, was_clean: bool
    ) -> None:
        await self.__dispatcher.closed(socket, code, reason, was_clean)

    async def web_socket_error(self, socket: WebSocket, error: Exception) -> None:
        await call_app(self.on_error, error)
