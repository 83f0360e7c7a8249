"""The URL scheme that Cloudflare's clients use. All of it works on the raw, undecoded path."""

import re
from collections.abc import Container
from urllib.parse import quote, unquote

import msgspec
from starlette.requests import Request
from starlette.types import Scope

from agentsrt.runtime.errors import InvalidNameError

SUB_SEGMENT = "sub"
TAIL_KEY = "agentsrt.tail"
"""In a scope: the segments that follow the part of the path which chose the agent."""
WHOLE_PATH_KEY = "agentsrt.whole_path"
"""In a sub-agent's scope: the raw path as the client sent it."""


def kebab_case(class_name: str) -> str:
    """As the npm client spells a class in a URL, oddities included."""
    if class_name == class_name.upper() and class_name != class_name.lower():
        return class_name.lower().replace("_", "-")
    dashed = re.sub("[A-Z]", lambda capital: "-" + capital[0].lower(), class_name)
    return dashed.removeprefix("-").replace("_", "-").removesuffix("-")


def raw_path(scope: Scope) -> str:
    raw: bytes | None = scope.get("raw_path")
    return quote(scope["path"]) if raw is None else raw.decode(errors="surrogateescape")


def segments(path: str) -> list[str]:
    return [segment for segment in path.split("/") if segment]


def mounted_path(scope: Scope) -> str:
    """The decoded path below wherever the app is mounted."""
    path: str = scope["path"]
    return path.removeprefix(scope.get("root_path", ""))


def mounted_segments(scope: Scope) -> list[str]:
    """The path's segments below wherever the app is mounted."""
    whole, mount = segments(raw_path(scope)), segments(scope.get("root_path", ""))
    is_below = [unquote(segment) for segment in whole[: len(mount)]] == mount
    return whole[len(mount) :] if is_below else whole


class SubPath(msgspec.Struct, frozen=True):
    url_class: str
    name: str
    rest: list[str]


def find_sub_path(tail: list[str], url_classes: Container[str]) -> SubPath | None:
    for index in range(len(tail) - 2):
        if tail[index] == SUB_SEGMENT and tail[index + 1] in url_classes:
            try:
                name = unquote(tail[index + 2], errors="strict")
            except UnicodeDecodeError:
                raise InvalidNameError(
                    "A sub-agent's name must be percent-encoded UTF-8."
                ) from None
            return SubPath(tail[index + 1], name, tail[index + 3 :])
    return None


def with_path(scope: Scope, rest: list[str]) -> Scope:
    path = "/" + "/".join(rest)
    raw = path.encode(errors="surrogateescape")
    own = {"path": unquote(path), "raw_path": raw, "root_path": "", TAIL_KEY: rest}
    return {**scope, **own, WHOLE_PATH_KEY: whole_path(scope)}


def whole_path(scope: Scope) -> str:
    """As the client sent it, with whatever a URL cannot hold escaped."""
    path: str = scope.get(WHOLE_PATH_KEY) or raw_path(scope)
    return quote(path, "/%:@!$&'()*+,;=", errors="surrogateescape")


class Place(msgspec.Struct, frozen=True):
    """Where a client reaches an agent over HTTP, and the query that lets it in."""

    base: str
    query: str

    @classmethod
    def of(cls, request: Request) -> "Place":
        query = request.scope.get("query_string", b"").decode(errors="replace")
        return cls.at(str(request.url), whole_path(request.scope), query)

    @classmethod
    def at(cls, url: str, path: str, query: str) -> "Place":
        """Of `url`, only the scheme and the host count."""
        origin = "/".join(url.split("/", 3)[:3]) if "://" in url else ""
        kept = "&".join(each for each in query.split("&") if not each.startswith("_pk="))
        return cls(re.sub("^ws", "http", origin) + path.rstrip("/"), kept)

    def parent(self) -> "Place":
        return Place(self.base.rpartition("/")[0], self.query)

    def url(self, path: str) -> str:
        return f"{self.base}/{path}{'?' if self.query else ''}{self.query}"
