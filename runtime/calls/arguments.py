"""The arguments of a call: values are copied at once, functions pass by reference."""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from agentsrt.runtime.aio.crossing import await_trio, call_app
from agentsrt.runtime.calls.copying import pack, remote_copy, unpack
from agentsrt.runtime.calls.signatures import Signature
from agentsrt.runtime.errors import ConnectionLostError, CopyError, LimitError, OverloadedError
from agentsrt.runtime.settings import Settings
from agentsrt.runtime.waiting import Nudge, Reply

if TYPE_CHECKING:
    from agentsrt.runtime.instance.instance import Instance

Function = Callable[..., Any]


def pack_within(value: object, settings: Settings) -> bytes:
    packed = pack(value)
    _check_size(len(packed), settings)
    return packed


def _check_size(size: int, settings: Settings) -> None:
    if size > settings.max_message_bytes:
        raise LimitError(
            f"A call's arguments or result may take {settings.max_message_bytes} bytes, not "
            f"{size}. Send it in pieces, or raise Settings.max_message_bytes."
        )


class Arguments:
    __slots__ = ("args", "has_callbacks", "kwargs", "size")

    def __init__(self, args: Sequence[Any], kwargs: Mapping[str, Any], settings: Settings) -> None:
        self.args = [_pack_or_refer(value) for value in args]
        self.kwargs = {key: _pack_or_refer(value) for key, value in kwargs.items()}
        self._measure()
        _check_size(self.size, settings)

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
        sizes = [len(each) for each in everything if isinstance(each, bytes)]
        self.size = sum(sizes)
        self.has_callbacks = len(sizes) < len(everything)

    def unpack(
        self, signature: Signature, callbacks: Callbacks | None, receiver: Instance | None
    ) -> tuple[Sequence[Any], Mapping[str, Any]]:
        def load(value: bytes | Function, annotation: Callable[[], Any]) -> Any:
            if isinstance(value, bytes):
                return unpack(value, annotation())
            if callbacks is None or receiver is None:
                raise CopyError("a callback cannot itself be given a function")
            return callbacks.reference(value, receiver)

        return signature.bind(self.args, self.kwargs, load)


def _pack_or_refer(value: Any) -> bytes | Function:
    is_function = callable(value) and not isinstance(value, type)
    return value if is_function else pack(value)


class Callbacks:
    """Runs a call's callbacks, one at a time, in the task that awaits the call."""

    def __init__(self, caller: Instance | None, settings: Settings) -> None:
        self._caller = caller
        self._settings = settings
        self._queue: deque[tuple[Function, Arguments, Reply[bytes]]] = deque()
        self._refusal: Callable[[], Exception] | None = None
        self.nudge = Nudge()

    def reference(self, function: Function, callee: Instance) -> Callable[..., Awaitable[Any]]:
        async def call_back(*args: Any, **kwargs: Any) -> Any:
            arguments = Arguments(args, kwargs, self._settings)
            reply: Reply[bytes] = Reply()
            callee.send_out(lambda: self.enqueue(function, arguments, reply), reply.reject)
            return unpack(await await_trio(reply.wait()))

        return call_back

    async def serve_until(self, call: Reply[bytes]) -> None:
        try:
            while self._queue or not call.done:
                if self._queue:
                    await self._serve(*self._queue[0])
                    self._queue.popleft()
                else:
                    await self.nudge.wait()
        finally:
            self._refusal = call_is_over if call.done else ConnectionLostError
            while self._queue:
                self._queue.popleft()[2].reject(self._refusal())

    def enqueue(self, function: Function, arguments: Arguments, reply: Reply[bytes]) -> None:
        if self._refusal is not None:
            reply.reject(self._refusal())
        elif len(self._queue) >= self._settings.max_pending_events:
            reply.reject(OverloadedError())
        else:
            self._queue.append((function, arguments, reply))
            self.nudge.give()

    async def _serve(self, function: Function, arguments: Arguments, reply: Reply[bytes]) -> None:
        try:
            if self._caller is not None:
                self._caller.check_outward()
            args, kwargs = arguments.unpack(Signature.of_callable(function), None, None)
            result = await call_app(function, *args, **kwargs)
            packed = pack_within(result, self._settings)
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
