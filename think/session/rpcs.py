"""What clients may do with an agent's sessions."""

from typing import TYPE_CHECKING

from agentsrt.agents.chat.results import MAX_LISTED, SessionInfo
from agentsrt.agents.readonly import refuse_readonly
from agentsrt.agents.rpc import rpc
from agentsrt.think.session.manager import SessionManager


class SessionRpcs:
    """Override one without `@rpc` to keep clients from calling it."""

    if TYPE_CHECKING:

        @property
        def sessions(self) -> SessionManager: ...

    @rpc
    async def list_sessions(self, limit: int = MAX_LISTED, offset: int = 0) -> list[SessionInfo]:
        return self.sessions.list(limit, offset)

    @rpc
    async def create_session(self, name: str) -> SessionInfo:
        refuse_readonly()
        return self.sessions.create(name)

    @rpc
    async def rename_session(self, id: str, name: str) -> SessionInfo:
        refuse_readonly()
        return self.sessions.rename(id, name)

    @rpc
    async def delete_session(self, id: str) -> bool:
        refuse_readonly()
        return self.sessions.delete(id)
