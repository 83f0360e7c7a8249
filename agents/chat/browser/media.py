"""Large media in a message, and the links that stand for it on the wire. Nothing here does I/O.

A link names the message and a digest of the data. So it needs no table of its own, and it leads
nowhere once that message has been deleted or has lost the file.
"""

import base64
import hashlib
import re
from collections.abc import Callable
from typing import Any, NamedTuple

from msgspec.structs import replace

from agentsrt.agents.chat.messages.message import Message, Part, is_tool

SEGMENT = "get-media"
_NAME = re.compile(r"(?P<digest>[0-9a-f]{32})-(?P<message>[A-Za-z0-9_-]+)")
_LINK = re.compile(rf"(?:https?://[^?#]*/|/[^?#]*/)?{SEGMENT}/(?P<name>[\w-]+)(?:[?#].*)?")
_DATA_URL = re.compile(r"data:(?:[\w.+-]+/[\w.+-]+)?(?:;[^,]{0,255})?,")
_BASE64 = re.compile(r"[A-Za-z0-9+/_\r\n-]*={0,2}\s*")
_FILE_PARTS = ("file", "reasoning-file")
_BARE_KEYS = ("data", "blob")

Swap = Callable[[str, str | None], str]
"""Takes a text that may be media or a link. In an MCP block, which holds bare base64, it also
takes the media type. Returns what is to be there instead."""


class Link(NamedTuple):
    digest: str
    message_id: str

    @classmethod
    def named(cls, name: str) -> "Link | None":
        """From the last segment of its path."""
        if (match := _NAME.fullmatch(name)) is None:
            return None
        try:
            return cls(match["digest"], base64.urlsafe_b64decode(match["message"] + "==").decode())
        except ValueError:
            return None

    @classmethod
    def at(cls, url: str) -> "Link | None":
        match = _LINK.fullmatch(url)
        return cls.named(match["name"]) if match else None

    @property
    def path(self) -> str:
        """Relative to the agent's URL."""
        message = base64.urlsafe_b64encode(self.message_id.encode()).decode().rstrip("=")
        return f"{SEGMENT}/{self.digest}-{message}"


class Media(NamedTuple):
    text: str
    """As it is stored."""
    bare_type: str | None

    @property
    def url(self) -> str:
        if self.text.startswith("data:"):
            return self.text
        return f"data:{self.bare_type};base64,{self.text}"


def with_links(message: Message, max_inline: int) -> Message:
    def link(text: str, bare_type: str | None) -> str:
        is_large = len(text) > max_inline and _is_media(text, bare_type)
        return Link(_digest(text), message.id).path if is_large else text

    return swapped(message, link)


def with_full_links(message: Message, url_of: Callable[[str], str]) -> Message:
    """A link that is a URL already was stored by the app, and may lead to another agent."""

    def full(text: str, bare_type: str | None) -> str:
        link = Link.at(text) if text.startswith(SEGMENT) else None
        return url_of(link.path) if link else text

    return swapped(message, full)


def with_relative_links(message: Message) -> Message:
    return swapped(message, lambda text, _: link.path if (link := Link.at(text)) else text)


def media_in(message: Message) -> dict[str, Media]:
    """By digest."""
    found: dict[str, Media] = {}

    def note(text: str, bare_type: str | None) -> str:
        if _is_media(text, bare_type):
            found[_digest(text)] = Media(text, bare_type)
        return text

    swapped(message, note)
    return found


def as_digest(text: str, bare_type: str | None) -> str:
    """A swap after which media and a link to it are equal."""
    if (link := Link.at(text)) is not None:
        return link.digest
    return _digest(text) if _is_media(text, bare_type) else text


def swapped(message: Message, swap: Swap) -> Message:
    return replace(message, parts=[swapped_part(part, swap) for part in message.parts])


def swapped_part(part: Part, swap: Swap) -> Part:
    if part["type"] in _FILE_PARTS and isinstance(part.get("url"), str):
        return {**part, "url": swap(part["url"], None)}
    if is_tool(part) and "output" in part:
        return {**part, "output": swapped_output(part["output"], swap)}
    return part


def swapped_output(value: Any, swap: Swap, bare_type: str | None = None) -> Any:
    if isinstance(value, str):
        return swap(value, bare_type)
    if isinstance(value, list):
        return [swapped_output(each, swap) for each in value]
    if isinstance(value, dict):
        is_block = value.get("type") in ("image", "audio") or "uri" in value
        kind = given if is_block and isinstance(given := value.get("mimeType"), str) else None
        return {
            key: swapped_output(each, swap, kind if key in _BARE_KEYS else None)
            for key, each in value.items()
        }
    return value


def _is_media(text: str, bare_type: str | None) -> bool:
    if _DATA_URL.match(text):
        return True
    # Any tool may return a `uri`, a `mimeType` and plain text as its `data`.
    return bare_type is not None and _BASE64.fullmatch(text) is not None


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
