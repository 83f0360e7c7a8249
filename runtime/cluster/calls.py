"""Both ends of a method call between nodes. Its callbacks run where the caller is."""

from itertools import count

from agentsrt.runtime.calls.arguments import Arguments, Function, call_is_over
from agentsrt.runtime.calls.copying import without_note
from agentsrt.runtime.calls.references import WithStubs
from agentsrt.runtime.calls.stubs import Call
from agentsrt.runtime.cluster import faults, frames
from agentsrt.runtime.cluster.link import Link
from agentsrt.runtime.errors import ConnectionLostError, CopyError, OverloadedError
from agentsrt.runtime.settings import Settings
from agentsrt.runtime.waiting import Reply


class _Remote:
    """Stands in the arguments for a function that stayed on the other node."""

    def __init__(self, number: int) -> None:
        self.number = number

    def __call__(self) -> None:
        raise AssertionError("Only its own node can call this.")


def require_level(link: Link, level: int, what: str) -> None:
    if link.peer_level < level:
        raise CopyError(
            f"{what} cannot pass between this node and the one at {link.peer}, which runs an "
            "earlier release of agentsrt. Upgrade every node before using it."
        )


def sendable(link: Link, value: bytes) -> bytes:
    """In a form that the peer can read. Raises `CopyError` if there is none."""
    if isinstance(value, WithStubs):
        require_level(link, 1, "A stub")
        return bytes(memoryview(value))
    return value if link.peer_level >= 1 else without_note(value)


def pack_arguments(
    link: Link, arguments: Arguments, functions: list[Function]
) -> frames.PackedArguments:
    """Each function is added to `functions`, and sent as its place there."""

    def pack(value: bytes | Function) -> bytes | int:
        if isinstance(value, bytes):
            return sendable(link, value)
        functions.append(value)
        return len(functions) - 1

    kwargs = {key: pack(value) for key, value in arguments.kwargs.items()}
    return frames.PackedArguments([pack(value) for value in arguments.args], kwargs)


def unpack_arguments(packed: frames.PackedArguments) -> Arguments:
    def unpack(value: bytes | int) -> bytes | Function:
        return value if isinstance(value, bytes) else _Remote(value)

    kwargs = {key: unpack(value) for key, value in packed.kwargs.items()}
    return Arguments.of_packed([unpack(value) for value in packed.args], kwargs)


def _outcome_of(link: Link, reply: Reply[bytes]) -> bytes | frames.Fault:
    try:
        return sendable(link, reply.outcome() or b"")
    except Exception as error:
        return faults.describe(error)


class SentCall:
    """On the caller's node. With no `call`, the event only starts the actor."""

    def __init__(self, link: Link, number: int, reply: Reply[bytes], call: Call | None) -> None:
        self.functions: list[Function] = []
        self._link = link
        self._number = number
        self._reply = reply
        self._callbacks = call.callbacks if call else None

    def receive(self, frame: frames.InExchange) -> None:
        if isinstance(frame, frames.CallBack):
            self._call_back(frame)
            return
        del self._link.exchanges[self._number]
        if isinstance(frame, frames.Result):
            self._reply.resolve(frame.value)
        else:
            assert isinstance(frame, frames.Failed)
            self._reply.reject(faults.rebuild(frame.fault))

    def link_lost(self) -> None:
        self._reply.reject(ConnectionLostError())

    def _call_back(self, frame: frames.CallBack) -> None:
        def answer() -> None:
            outcome = _outcome_of(self._link, reply)
            self._link.send(frames.CalledBack(self._number, frame.number, outcome))

        assert self._callbacks is not None
        reply: Reply[bytes] = Reply(answer)
        function = self.functions[frame.function]
        self._callbacks.enqueue(function, unpack_arguments(frame.arguments), reply)


class ServedCall:
    """On the owner. The actor's calls to a callback are queued on the link instead."""

    def __init__(self, link: Link, number: int, settings: Settings) -> None:
        self.reply: Reply[bytes] = Reply(self._send_outcome)
        self._settings = settings
        self._link = link
        self._number = number
        self._numbers = count()
        self._unanswered: dict[int, Reply[bytes]] = {}

    def enqueue(self, function: Function, arguments: Arguments, reply: Reply[bytes]) -> None:
        assert isinstance(function, _Remote)
        link = self._link
        if not link.is_open:
            reply.reject(ConnectionLostError())
        elif self.reply.done:
            reply.reject(call_is_over())
        elif link.is_congested or len(self._unanswered) >= self._settings.max_pending_events:
            reply.reject(OverloadedError())
        else:
            try:
                number, packed = next(self._numbers), pack_arguments(link, arguments, [])
            except CopyError as error:
                reply.reject(error)
                return
            self._unanswered[number] = reply
            link.exchanges[self._number] = self
            link.send(frames.CallBack(self._number, number, function.number, packed))

    def receive(self, frame: frames.InExchange) -> None:
        assert isinstance(frame, frames.CalledBack)
        reply = self._unanswered.pop(frame.number)
        self._leave_if_idle()
        if isinstance(frame.outcome, bytes):
            reply.resolve(frame.outcome)
        else:
            reply.reject(faults.rebuild(frame.outcome))

    def link_lost(self) -> None:
        while self._unanswered:
            self._unanswered.popitem()[1].reject(ConnectionLostError())

    def _leave_if_idle(self) -> None:
        if not self._unanswered:
            self._link.exchanges.pop(self._number, None)

    def _send_outcome(self) -> None:
        outcome = _outcome_of(self._link, self.reply)
        if isinstance(outcome, bytes):
            self._link.send(frames.Result(self._number, outcome))
        else:
            self._link.send(frames.Failed(self._number, outcome))
