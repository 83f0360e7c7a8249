"""The world beyond the agents: mocked HTTP, and a record of what was done to it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import trio

from agentsrt.runtime.identity import ActorId
from agentsrt.runtime.instance.tasks import current_instance
from agentsrt.runtime.waiting import Reply, resolved

if TYPE_CHECKING:
    import httpx2

    from agentsrt.testing.stage import Stage

_caller: ContextVar[ActorId | None] = ContextVar("agentsrt.mock_caller", default=None)


@dataclass(frozen=True, slots=True)
class Effect:
    name: str
    data: Any
    time: float
    """Seconds since the run began."""


class Effects:
    """`sim.effects`: things that happened outside, which no crash takes back."""

    def __init__(self, stage: Callable[[], Stage]) -> None:
        self._stage = stage
        self._effects: list[Effect] = []

    def __repr__(self) -> str:
        return "sim.effects"

    def __iter__(self) -> Iterator[Effect]:
        return iter(self._effects)

    def record(self, name: str, data: Any = None) -> None:
        """Call this from a mock or a fake. A fault can strike the moment after it."""
        stage = self._stage()
        if stage.speaker_is_dead():
            return
        self._effects.append(Effect(name, data, trio.current_time()))
        instance = current_instance.get()
        actor = instance.id if instance else _caller.get()
        stage.record("effect", actor, name if data is None else f"{name} {data}")

    def count(self, name: str) -> int:
        return sum(effect.name == name for effect in self._effects)


class MockHttp:
    """`sim.http`: answers what agents send through `ctx.http`."""

    def __init__(self, stage: Callable[[], Stage], effects: Effects) -> None:
        self._stage = stage
        self._effects = effects
        self._mocks: dict[str, Any] = {}
        self.requests: list[httpx2.Request] = []

    def mock(self, prefix: str, answer: Any = None, *, effect: str | None = None) -> None:
        """Answer each URL that starts with `prefix`; the longest prefix wins.

        `answer` is JSON data, an `httpx2.Response`, or a function of the request, sync or async,
        that gives one. With `effect`, each request is recorded under that name.
        """
        self._mocks[prefix] = (answer, effect)

    async def _answer(self, request: httpx2.Request) -> httpx2.Response:
        import httpx2

        stage, instance = self._stage(), current_instance.get()
        actor = instance.id if instance else None
        # The query may hold a secret, and a timeline ends up in logs.
        place = f"{request.method} {request.url.copy_with(query=None, userinfo=b'')}"
        stage.record("call", actor, place)
        if instance is not None and stage.speaker_is_dead():
            instance.check_outward()
        matching = [prefix for prefix in self._mocks if str(request.url).startswith(prefix)]
        if not matching:
            stage.record("log", actor, f"no mock answers {place}")
            stage.suspect(f"no mock answers {place}. Use sim.http.mock(...), or sim.model.")
            raise httpx2.ConnectError(f"No mock answers {place}. Add one with sim.http.mock(...).")
        self.requests.append(request)
        reply: Reply[httpx2.Response] = Reply()
        # A server finishes what it was asked, whatever becomes of its caller.
        stage.start_soon(self._serve, request, max(matching, key=len), actor, reply)
        return await reply.wait()

    async def _serve(
        self,
        request: httpx2.Request,
        prefix: str,
        actor: ActorId | None,
        reply: Reply[httpx2.Response],
    ) -> None:
        import httpx2

        _caller.set(actor)
        answer, effect = self._mocks[prefix]
        try:
            if effect is not None:
                self._effects.record(effect)
            answer = await resolved(answer(request) if callable(answer) else answer)
            is_ready = isinstance(answer, httpx2.Response)
            response = (
                answer if is_ready else httpx2.Response(200, json={} if answer is None else answer)
            )
        except httpx2.TransportError as error:
            reply.reject(error)
        except Exception as error:  # The agent might swallow it, and the test must not pass.
            self._stage().violate(None, f"The mock for {prefix} raised {error!r}.")
            reply.reject(error)
        else:
            self._stage().record("call", actor, f"answered {response.status_code}")
            reply.resolve(response)
