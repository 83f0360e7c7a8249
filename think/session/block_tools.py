"""The tools with which a model uses context blocks."""

from collections.abc import Callable
from typing import Literal

import msgspec

from agentsrt.agents.chat.messages.message import (
    OUTPUT_AVAILABLE,
    Message,
    Part,
    is_tool,
    tool_name,
    tool_parts,
)
from agentsrt.agents.tools.tool import Tool, tool
from agentsrt.runtime.aio.crossing import call_app
from agentsrt.think.session.blocks import Blocks

UNLOADED = "[Unloaded. Call load_context to read it again.]"
MAX_FOUND_CHARS = 50_000


class EntryMetadata(msgspec.Struct):
    title: str | None = None


def _page_of(found: str, offset: int) -> str:
    if not 0 <= offset < len(found):
        raise ValueError(f"offset must be from 0 to {len(found) - 1}. It counts characters.")
    if (end := offset + MAX_FOUND_CHARS) >= len(found):
        return found[offset:]
    note = f"[Cut at character {end} of {len(found)}. Repeat the search with offset={end}.]"
    return f"{found[offset:end]}\n{note}"


def block_tools(blocks: Blocks) -> list[Tool]:
    """Only those that some block has a use for."""

    async def set_context(
        label: str,
        content: str,
        action: Literal["replace", "append"] = "replace",
        metadata: EntryMetadata | None = None,
    ) -> str:
        """Save text in a context block, where it outlasts this conversation's history.

        A searchable or on-demand block takes one entry, and replaces any with the same title.
        """
        if blocks.able_to("set", label).kind != "writable":
            key = await blocks.put_entry(label, content, metadata.title if metadata else None)
            return f"Saved in {label} as {key}."
        block = await blocks.write(label, content, append=action == "append")
        limit = "" if block.max_tokens is None else f" of {block.max_tokens}"
        return f"Saved. {label} now holds {block.tokens}{limit} tokens."

    async def search_context(label: str, query: str, offset: int = 0) -> str:
        """Find the entries of a searchable context block that hold every word of the query."""
        provider = blocks.able_to("search", label).provider
        found: str = await call_app(provider.search, query) or "Nothing was found."
        return _page_of(found, offset) if isinstance(found, str) else found

    async def load_context(label: str, key: str) -> str:
        """Read one of the documents that an on-demand context block lists."""
        content: str | None = await call_app(blocks.able_to("load", label).provider.load, key)
        if content is None:
            raise LookupError(f"{label} has no document {key!r}. Use a key that the block lists.")
        return content

    async def unload_context(label: str, key: str) -> str:
        """Free the room that a loaded document takes, from the next turn on."""
        blocks.able_to("load", label)
        return f"Unloaded {key}."

    needs: dict[Callable[..., object], str] = {
        set_context: "set",
        search_context: "search",
        load_context: "load",
        unload_context: "load",
    }
    tools: list[Tool] = []
    for function, method in needs.items():
        if labels := blocks.labels(method):
            tools.append(tool(idempotent=method != "set")(function))
            tools[-1].description += f"\n\nLabels: {', '.join(labels)}."
    return tools


def is_loaded_document(part: Part) -> bool:
    is_load = is_tool(part) and tool_name(part) == "load_context"
    return is_load and part["state"] == OUTPUT_AVAILABLE and part.get("output") != UNLOADED


def blank_unloaded(messages: list[Message]) -> None:
    """In the model's copy, drop each document that a later call unloaded."""
    unloaded: list[tuple[object, object]] = []
    for message in reversed(messages):
        for part in reversed(tool_parts(message)):
            if part["state"] == OUTPUT_AVAILABLE and isinstance(given := part.get("input"), dict):
                document = (given.get("label"), given.get("key"))
                if tool_name(part) == "unload_context":
                    unloaded.append(document)
                elif tool_name(part) == "load_context" and document in unloaded:
                    part["output"] = UNLOADED
