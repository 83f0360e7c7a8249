"""Keeps one odd entry in a server's list from costing the others. The SDK would refuse them all."""

import logging
from collections.abc import Awaitable, Callable
from typing import Any

from mcp_types.methods import validate_server_result

from agentsrt.agents import wire
from agentsrt.runtime.diagnostics.logs import log
from agentsrt.runtime.errors import CopyError, LimitError

MAX_DEPTH = 64
MAX_ENTRY_CHARS = 256 * 2**10
MAX_NAME_CHARS = 200

_LISTS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}


async def sift(server_name: str, message: Any, send: Callable[[Any], Awaitable[Any]]) -> Any:
    """Middleware for the SDK's client."""
    page = await send(message)
    key = _LISTS.get(message.method)
    if key is None or not isinstance(page.get(key), list):
        return page
    kept = []
    for entry in map(_mended, page[key]) if key == "tools" else page[key]:
        try:
            wire.check_depth(entry, "An entry", MAX_DEPTH - 1)
            validate_server_result(
                message.method, message.context.protocol_version, page | {key: [entry]}
            )
            is_usable = len(wire.to_json(entry)) <= MAX_ENTRY_CHARS
        except (ValueError, CopyError, LimitError):
            is_usable = False
        if is_usable:
            kept.append(entry)
        else:
            name = str(entry.get("name") if isinstance(entry, dict) else None)[:MAX_NAME_CHARS]
            problem = f"One of an MCP server's {key} is malformed or too large, and is left out"
            log(logging.WARNING, problem, server=server_name, entry=name)
    return page | {key: kept}


def _mended(tool: Any) -> Any:
    """Input is always an object, whether or not the schema says so. Output is never checked."""
    if not isinstance(tool, dict) or not isinstance(schema := tool.get("inputSchema") or {}, dict):
        return tool
    mended = tool | {"inputSchema": {"type": "object"} | schema}
    output = mended.get("outputSchema")
    if not (isinstance(output, dict) and output.get("type") == "object"):
        mended.pop("outputSchema", None)
    return mended
