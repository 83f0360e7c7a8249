"""The `host` that an extension's code is handed."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from agentsrt.agents.chat.messages.message import Message
from agentsrt.agents.tools.tool import declared_tools, tool
from agentsrt.runtime.aio.crossing import calls_into
from agentsrt.think.extensions.manifest import (
    ExtensionManifest,
    ExtensionPermissions,
    WorkspaceAccess,
    may_reach,
    may_read,
    may_use_workspace,
    may_write,
)
from agentsrt.think.sandbox.run import Answer
from agentsrt.think.sandbox.values import from_host
from agentsrt.think.sandbox.worker import HostCall
from agentsrt.think.workspace.files import Files


class Host:
    """Each call needs both the manifest's leave and the cap's, which may have shrunk since."""

    def __init__(self, agent: Any, manifest: ExtensionManifest, cap: ExtensionPermissions) -> None:
        self._agent = agent
        self._manifest = manifest
        self._cap = cap
        self.functions = {each.name: each for each in declared_tools(self)}

    async def answer(self, call: HostCall) -> Answer:
        try:
            if (function := self.functions.get(call.name.removeprefix("host."))) is None:
                raise LookupError(f"There is no function {call.name}.")
            method = getattr(self, function.name)._function
            input = inspect.signature(method).bind(*call.args, **call.kwargs).arguments
            return Answer(from_host(await function.run(input)))
        except Exception as error:
            if self._agent.ctx.has_ended:
                raise
            return Answer.failure(error)

    @tool
    async def read_file(self, path: str) -> Any:
        return await self._workspace("read").read_file(path)

    @tool
    async def list_files(self, path: str = "/") -> Any:
        return await self._workspace("read").read_dir(path)

    @tool
    async def write_file(self, path: str, content: str) -> None:
        await self._workspace("read-write").write_file(path, content)

    @tool
    async def delete_file(self, path: str) -> None:
        await self._workspace("read-write").rm(path)

    @tool
    async def get_context(self, label: str) -> Any:
        label = self._full(label)
        self._require(f"context_read for {label}", lambda each: may_read(each, label))
        block = await self._agent.session.get_context_block(label)
        return None if block is None else block.content

    @tool
    async def set_context(self, label: str, content: str) -> None:
        label = self._full(label)
        self._require(
            f"context_write for {label}", lambda each: may_write(each, self._manifest, label)
        )
        await self._agent.session.replace_context_block(label, content)

    @tool
    async def get_messages(self, limit: int = 50) -> Any:
        self._require("messages", lambda each: each.messages == "read")
        return self._agent.session.get_history()[-limit:] if limit > 0 else []

    @tool
    async def send_message(self, text: str) -> None:
        self._require("send_message", lambda each: each.send_message)
        await self._agent.submit_messages([Message.user(text)])

    @tool
    async def get_session_info(self) -> Any:
        self._require("session_info", lambda each: each.session_info)
        session = self._agent.session
        return {"id": session.id, "message_count": len(session.get_history())}

    @tool
    async def fetch(
        self,
        url: str,
        method: str = "GET",
        headers: dict[str, str] | None = None,
        body: str | None = None,
    ) -> Any:
        from agentsrt.think.extensions.fetch import fetch

        def allows(host: str) -> bool:
            return self._allows(lambda each: may_reach(each, host))

        return await fetch(self._agent.ctx.http, allows, url, method, headers or {}, body)

    def _full(self, label: str) -> str:
        """An extension may call its own blocks by the labels that it declared."""
        own = f"{self._manifest.prefix}_{label}"
        return own if own in self._manifest.labels else label

    def _workspace(self, access: WorkspaceAccess) -> Files:
        self._require(f'workspace "{access}"', lambda each: may_use_workspace(each, access))
        files: Files = calls_into(self._agent.workspace)
        return files

    def _allows(self, test: Callable[[ExtensionPermissions], bool]) -> bool:
        return test(self._manifest.permissions) and test(self._cap)

    def _require(self, name: str, test: Callable[[ExtensionPermissions], bool]) -> None:
        if not self._allows(test):
            raise PermissionError(f"The extension {self._manifest.name} lacks permission: {name}.")
