"""The arguments of a call: values are copied at once, functions pass by reference."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from agentsrt.runtime.aio.crossing import await_trio, call_app
from agentsrt.runtime.calls.copying import plain_size, remote_copy
from agentsrt.runtime.calls.references import Party, check_size
from agentsrt.runtime.calls.signatures import Signature
from agentsrt.runtime.errors import ConnectionLostError, CopyError, OverloadedError
from agentsrt.runtime.waiting import Nudge, Reply

if TYPE_CHECKING:
    from agentsrt.runtime.instance.instance import Instance

Function = Callable[..., Any]


class Arguments:
    __slots__ = ("args", "has_callbacks", "kwargs", "size")

    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any], sender: Party) -> None:
        def pack(value: Any) -> bytes | Function:
            return value if is_function(value) else sender.pack(value)

        self.args = [pack(value) for value in args]
        self.kwargs = {key: pack(value) for key, value in kwargs.items()}
        self._measure()
        check_size(self.size, sender.settings)

    @classmethod
    def of_packed(
        cls, args: list[bytes | Function], kwargs: dict[str, bytes | Function]
    ) -> Arguments:
        """For arguments that another node has already copied and checked."""
        arguments = cls.__new__(cls)
        arguments.args, arguments.kwargs = args, kwargs
        arguments._measure()
        return arguments

    def _measure(self) -> None:
        everything = [*self.args, *self.kwargs.values()]
        sizes = [plain_size(each) for each in everything if isinstance(each, bytes)]
        self.size = sum(sizes)
        self.has_callbacks = len(sizes) < len(everything)

    def unpack(
        self,
        signature: Signature,
        party: Party,
        callbacks: CallbackQueue | None = None,
        receiver: Instance | None = None,
    ) -> tuple[Sequence[Any], Mapping[str, Any]]:
        def load(value: bytes | Function, annotation: Callable[[], Any]) -> Any:
            if isinstance(value, bytes):
                return party.unpack(value, annotation())
            if callbacks is None or receiver is None:
                raise CopyError("a callback cannot itself be given a function")
            return _reference(value, callbacks, receiver, party)

        return signature.bind(self.args, self.kwargs, load)


def is_function(value: object) -> bool:
    return callable(value) and not isinstance(value, type)


class CallbackQueue(Protocol):
    """The way from a callee to its caller's functions, on this node or another."""

    def enqueue(self, function: Function, arguments: Arguments, reply: Reply[bytes]) -> None: ...


def _reference(
    function: Function, queue: CallbackQueue, callee: Instance, party: Party
) -> Callable[..., Awaitable[Any]]:
    async def call_back(*args: Any, **kwargs: Any) -> Any:
        arguments = Arguments(args, kwargs, party)
        reply: Reply[bytes] = Reply()
        callee.send_out(lambda: queue.enqueue(function, arguments, reply), reply.reject)
        return party.unpack(await await_trio(reply.wait()))

    return call_back


class Callbacks:
    """Runs a call's callbacks, one at a time, in the task that awaits the call."""

    def __init__(self, caller: Instance | None, party: Party) -> None:
        self._caller = caller
        self._party = party
        self._queue: deque[tuple[Function, Arguments, Reply[bytes]]] = deque()
        self._refusal: Callable[[], Exception] | None = None
        self.nudge = Nudge()

    async def serve_until(self, call: Reply[bytes]) -> None:
        try:
            while self._queue or not call.done:
                if not await self.serve_oldest():
                    await self.nudge.wait()
        finally:
            self.close(is_over=call.done)

    async def serve_oldest(self) -> bool:
        """False if none is waiting."""
        if not self._queue:
            return False
        await self._serve(*self._queue[0])
        if self._queue:  # Another task may have closed it meanwhile.
            self._queue.popleft()
        return True

    def close(self, *, is_over: bool) -> None:
        self._refusal = call_is_over if is_over else ConnectionLostError
        while self._queue:
            self._queue.popleft()[2].reject(self._refusal())

    def enqueue(self, function: Function, arguments: Arguments, reply: Reply[bytes]) -> None:
        if self._refusal is not None:
            reply.reject(self._refusal())
        elif len(self._queue) >= self._party.settings.max_pending_events:
            reply.reject(OverloadedError())
        else:
            self._queue.append((function, arguments, reply))
            self.nudge.give()

    async def _serve(self, function: Function, arguments: Arguments, reply: Reply[bytes]) -> None:
        try:
            if self._caller is not None:
                self._caller.check_outward()
            args, kwargs = arguments.unpack(Signature.of_callable(function), self._party)
            result = await call_app(function, *args, **kwargs)
            packed = self._party.pack(result)
        except Exception as error:
            copy = remote_copy(error)
            self._answer(reply, lambda: reply.reject(copy))
        else:
            self._answer(reply, lambda: reply.resolve(packed))

    def _answer(self, reply: Reply[bytes], send: Callable[[], None]) -> None:
        if self._caller is None:
            send()
        elif self._caller.end_reason is not None:
            reply.reject(self._caller.end_reason.outward_error)
        else:
            self._caller.output.then(send, reply.reject)


def call_is_over() -> Exception:
    return RuntimeError(
        "This callback belongs to a call that has ended. To reach the caller later, use a stub."
    )
