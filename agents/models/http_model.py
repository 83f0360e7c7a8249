"""What both adapters do alike: build, send, read, and try again while nothing has been said."""

import logging
import re
from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Iterator, Mapping, Set
from contextlib import aclosing, suppress
from dataclasses import dataclass
from random import Random, SystemRandom
from typing import Any, Protocol

import msgspec
import trio

from agentsrt.agents.models.echo import EchoFilter
from agentsrt.agents.models.endpoint import Endpoint
from agentsrt.agents.models.failures import parsed, provider_error
from agentsrt.agents.models.fallbacks import Concession, concessions_for
from agentsrt.agents.models.history import Dialect, History, tidy
from agentsrt.agents.models.interface import ModelError, ModelEvent, ModelRequest
from agentsrt.agents.models.sse import ServerEvent
from agentsrt.agents.models.stand_in import effective, is_simulated
from agentsrt.runtime.context import ActorContext
from agentsrt.runtime.diagnostics.logs import log
from agentsrt.runtime.instance.tasks import current_instance
from agentsrt.scheduler.failures import doubled
from agentsrt.scheduler.retry import is_number

DEFAULT_TIMEOUT = 300
"""Some reasoning models think for minutes before they send anything."""
BASE_RETRY_DELAY = 0.5
MAX_RETRY_DELAY = 8
MAX_RETRY_AFTER = 60
MAX_DRAIN_TIME = 0.25

_ESCAPES = re.compile(r"\\\\|\\ud[89ab]\w\w\\ud[c-f]\w\w|(\\ud[89a-f]\w\w)", re.IGNORECASE)
"""In JSON text: a backslash, a surrogate pair, or, captured, half of a pair."""


class Reader(Protocol):
    """Turns one response's server events into model events. No I/O."""

    @property
    def has_stop_reason(self) -> bool: ...

    @property
    def has_ended(self) -> bool: ...

    def feed(self, event: ServerEvent) -> Iterator[ModelEvent]: ...

    def finish(self) -> Iterator[ModelEvent]: ...


@dataclass(frozen=True, slots=True)
class _Draft:
    body: dict[str, Any]
    cut_off_text: str
    conceded: Set[Concession]


@dataclass(frozen=True, slots=True)
class Remote:
    """The part of an adapter that reaches its provider, which a simulation may replace."""

    adapter: "HttpModel"

    def stream(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        return self.adapter._ask(request)


class HttpModel(ABC):
    _dialect: Dialect

    def __init__(
        self,
        name: str,
        *,
        base_url: str,
        api_key: str | None = None,
        headers: Mapping[str, str] | None = None,
        max_retries: int = 2,
        timeout: float = DEFAULT_TIMEOUT,
        prefill: bool = False,
    ) -> None:
        if type(max_retries) is not int or max_retries < 0:
            raise ValueError(f"max_retries must be a whole number, 0 or more, not {max_retries!r}.")
        if not (is_number(timeout) and timeout > 0):
            raise ValueError(f"timeout must be a number of seconds above 0, not {timeout!r}.")
        self.name = name
        self._max_retries = max_retries
        self._prefill = prefill
        key = (api_key or "").strip()
        self._endpoint = Endpoint(
            base_url,
            self._path(base_url),
            own_headers=self._headers(key),
            headers=headers or {},
            api_key=key,
            timeout=timeout,
        )

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name} at {self._endpoint.host}>"

    @abstractmethod
    def _path(self, base_url: str) -> str: ...

    @abstractmethod
    def _headers(self, api_key: str) -> dict[str, str]: ...

    @abstractmethod
    def _body(
        self, request: ModelRequest, history: History, conceded: Set[Concession]
    ) -> dict[str, Any]: ...

    @abstractmethod
    def _reader(self, random: Random) -> Reader: ...

    def stream(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        return effective(Remote(self)).stream(request) if is_simulated() else self._ask(request)

    async def _ask(self, request: ModelRequest) -> AsyncGenerator[ModelEvent, None]:
        instance = current_instance.get()
        ctx = instance.actor.ctx if instance else None
        random = ctx.random if ctx else SystemRandom()
        draft, retries, has_output = self._draft(request, frozenset()), 0, False
        # Each pass spends a retry or a concession, and both run out.
        while True:
            try:
                async with aclosing(self._attempt(draft, ctx, random)) as events:
                    async for event in events:
                        has_output = True
                        yield event
                return
            except ModelError as raw:
                error = self._endpoint.described(raw, self.name)
                plainer = None if has_output else self._concede(request, draft, raw)
            # Raised out here, so that the error with the secrets in it is not its context.
            if plainer is not None:
                dropped = sorted(each.name.lower() for each in plainer.conceded)
                log(
                    logging.WARNING,
                    "Sending a plainer request",
                    error=str(error),
                    concessions=dropped,
                )
                draft = plainer
            elif has_output or retries >= self._max_retries or not _is_worth_waiting_for(error):
                raise error
            else:
                backoff = doubled(BASE_RETRY_DELAY, retries, MAX_RETRY_DELAY)
                await trio.sleep(error.retry_after or backoff * random.uniform(0.5, 1))
                retries += 1

    def _draft(self, request: ModelRequest, conceded: Set[Concession]) -> _Draft:
        history = tidy(request, self._dialect, conceded, prefill=self._prefill)
        body = self._body(request, history, conceded) | request.options
        return _Draft(body, history.cut_off_text, conceded)

    def _concede(self, request: ModelRequest, refused: _Draft, error: ModelError) -> _Draft | None:
        for concession in concessions_for(error):
            draft = self._draft(request, refused.conceded | {concession})
            if concession not in refused.conceded and draft.body != refused.body:
                return draft
        return None

    async def _attempt(
        self, draft: _Draft, ctx: ActorContext | None, random: Random
    ) -> AsyncGenerator[ModelEvent, None]:
        reader, echo = self._reader(random), EchoFilter(draft.cut_off_text)
        async with aclosing(self._endpoint.post(draft.body, ctx)) as incoming:
            while not reader.has_ended and (received := await _next(incoming, reader)):
                for event in _read(reader, received):
                    for fresh in echo.feed(event):
                        yield fresh
            # A connection can be used again only if its response was read to the end.
            with trio.move_on_after(MAX_DRAIN_TIME), suppress(ModelError):
                await anext(incoming, None)
        if not reader.has_stop_reason:
            raise ModelError("The stream ended before the answer did.", "transient")
        for event in reader.finish():
            for fresh in echo.feed(event):
                yield fresh


async def _next(incoming: AsyncGenerator[ServerEvent, None], reader: Reader) -> ServerEvent | None:
    try:
        return await anext(incoming, None)
    except ModelError:
        if reader.has_stop_reason:
            return None  # The answer is whole. At most its token counts are lost.
        raise


def _read(reader: Reader, event: ServerEvent) -> Iterator[ModelEvent]:
    if event.name == "error":
        raise provider_error(parsed(event.data))
    try:
        if event.data.strip():
            yield from reader.feed(_without_half_pairs(event))
    except (msgspec.DecodeError, RecursionError) as error:
        raise ModelError(f"It sent an event that cannot be read ({error}).") from None


def _without_half_pairs(event: ServerEvent) -> ServerEvent:
    """A server that cuts its text in UTF-16 may split an emoji, which must not cost the answer."""
    data = _ESCAPES.sub(lambda found: "\ufffd" if found[1] else found[0], event.data)
    return ServerEvent(event.name, data)


def _is_worth_waiting_for(error: ModelError) -> bool:
    return error.kind in ("rate_limit", "transient") and (error.retry_after or 0) <= MAX_RETRY_AFTER
