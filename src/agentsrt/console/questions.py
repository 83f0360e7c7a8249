"""What may be asked of the console. The same question goes over HTTP, or to a stopped folder."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from agentsrt.console.agent_path import actor_at
from agentsrt.console.errors import ConsoleError

if TYPE_CHECKING:
    from agentsrt.console.inspector import Facts, Inspector

T = TypeVar("T")

PAGE_SIZE = 50


class _Question(msgspec.Struct, tag=str.lower, tag_field="about", forbid_unknown_fields=True):
    pass


class Agents(_Question):
    parent: str | None = None
    search: str = ""
    awake: bool = False
    after: str = ""
    limit: int = PAGE_SIZE

    async def put_to(self, inspector: Inspector) -> Facts:
        parent = None if self.parent is None else actor_at(self.parent)
        return await inspector.agents(
            parent, self.search, awake=self.awake, after=self.after, limit=self.limit
        )


class Agent(_Question):
    path: str
    events_after: int = 0

    async def put_to(self, inspector: Inspector) -> Facts:
        return await inspector.agent(actor_at(self.path), self.events_after)


class Stored(_Question):
    path: str

    async def put_to(self, inspector: Inspector) -> Facts:
        return await inspector.stored(actor_at(self.path))


class Sql(_Question):
    path: str
    query: str

    async def put_to(self, inspector: Inspector) -> Facts:
        return await inspector.query(actor_at(self.path), self.query)


Question = Agents | Agent | Stored | Sql


class End(msgspec.Struct, forbid_unknown_fields=True):
    path: str
    ending: str


class Retry(msgspec.Struct, forbid_unknown_fields=True):
    """The agent's work that is set aside."""

    path: str


Order = End | Retry
ORDERS: dict[str, type[End] | type[Retry]] = {"end": End, "retry": Retry}


def read_any(endpoint: str, body: bytes) -> Question | Order:
    return read(ORDERS[endpoint], body) if endpoint in ORDERS else read_question(body)


def read_question(body: bytes) -> Question:
    shape: Any = Question
    question: Question = read(shape, body)
    return question


def read(shape: type[T], body: bytes) -> T:
    try:
        return msgspec.json.decode(body, type=shape)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise ConsoleError(f"The request is malformed: {error}") from None
