"""A method that is an async generator, read through a stub.

The generator runs as one event of its actor, so it is behind the input gate and keeps the actor
awake. Each item leaves through the output gate, and so does the call's reply, which ends the
stream. That one queue is why an error arrives after the items before it.

A stream is over once its reply is done, whoever settled it. That is also how a reader stops one.
"""

from __future__ import annotations

from collections import abc, deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol, get_args, get_origin

import trio

from agentsrt.runtime.aio.crossing import await_trio
from agentsrt.runtime.calls.arguments import Callbacks
from agentsrt.runtime.errors import LimitError, TransactionError
from agentsrt.runtime.waiting import Nudge, Reply

if TYPE_CHECKING:
    from agentsrt.runtime.calls.references import Party
    from agentsrt.runtime.instance.instance import Instance

MAX_UNREAD_ITEMS = 16
MAX_UNREAD_BYTES = 256 * 1024
"""With this many items or bytes unread, a generator is not asked for its next item."""
CLEAN_UP_TIMEOUT = 5.0
"""For the `finally` blocks of a generator that is stopped at a `yield`."""


class Source(Protocol):
    """A stream's generator as its reader sees it, on this node or another."""

    def credit(self, size: int) -> None:
        """The reader has taken an item of this many bytes."""

    def stop(self) -> None: ...


class Sink:
    """A stream's reader as its generator sees it, on this node or another."""

    def __init__(self) -> None:
        self.reply: Reply[bytes] = Reply(self._ended)
        self._source: Source | None = None

    def attach(self, source: Source) -> None:
        self._source = source
        if self.reply.done:
            source.stop()

    def put(self, item: bytes) -> None:
        raise NotImplementedError

    def _ended(self) -> None:
        if self._source is not None:
            self._source.stop()


class Producer:
    """Runs a generator in its actor, no further ahead of the reader than the bounds allow."""

    def __init__(self, instance: Instance, party: Party, sink: Sink) -> None:
        self._instance = instance
        self._party = party
        self._sink = sink
        self._unread_items = self._unread_bytes = 0
        self._changed = Nudge()
        self._wanted = trio.CancelScope()
        self._is_at_yield = False

    def credit(self, size: int) -> None:
        self._unread_items -= 1
        self._unread_bytes -= size
        self._changed.give()

    def stop(self) -> None:
        if self._is_at_yield:
            self._changed.give()
        else:
            self._wanted.cancel()

    async def run(self, items: AsyncGenerator[Any, None]) -> None:
        if self._sink.reply.done:
            return
        self._sink.attach(self)
        failure = None
        with self._wanted:
            try:
                async for item in items:
                    self._send(item)
                    if not await self._is_next_wanted():
                        break
            except Exception as error:
                failure = error  # Kept aside, so that a clean-up that is cut short cannot hide it.
            finally:
                self._wanted.relative_deadline = CLEAN_UP_TIMEOUT
                try:
                    await items.aclose()
                except Exception as error:
                    self._instance.tasks.report("stream:error", error)
        if failure is not None:
            if not self._sink.reply.done:
                raise failure
            self._instance.tasks.report("stream:error", failure)

    def _send(self, item: object) -> None:
        self._refuse_inside_transaction()
        packed = self._party.pack(item)
        self._unread_items += 1
        self._unread_bytes += len(packed)
        # A lost item must fail the stream, even if superseded code goes on to finish it.
        self._instance.send_out(partial(self._sink.put, packed), self._sink.reply.reject)

    def _refuse_inside_transaction(self) -> None:
        """The wait that follows an item would undo the writes that the item may tell of."""
        database = self._instance.committer.database
        undone = database.undo_count
        self._instance.note_await()
        if database.undo_count != undone:
            raise TransactionError(
                "A stream yielded inside `with storage.transaction():`, so the block's writes "
                "were rolled back and the item was not sent. Yield after the block."
            )

    async def _is_next_wanted(self) -> bool:
        reply, limit = self._sink.reply, self._instance.settings.stream_read_timeout
        self._is_at_yield = True
        # The generator may have yielded inside a cancel scope, which only it can catch.
        with trio.move_on_after(limit, shield=True) as patience:
            await trio.lowlevel.checkpoint()
            while self._is_full and not reply.done:
                await self._changed.wait()
                patience.relative_deadline = limit  # One item taken may not make room.
        self._is_at_yield = False
        if self._is_full and not reply.done:
            raise LimitError(
                f"A stream of {self._instance.id} was ended, because its reader took no item for "
                f"{limit} seconds. Read it sooner, or raise Settings.stream_read_timeout."
            )
        return not reply.done

    @property
    def _is_full(self) -> bool:
        return self._unread_items >= MAX_UNREAD_ITEMS or self._unread_bytes >= MAX_UNREAD_BYTES


class Inbox(Sink):
    """The items that have reached the reader's side."""

    def __init__(self, reader: Instance | None, callbacks: Callbacks | None) -> None:
        super().__init__()
        self._reader = reader
        self._callbacks = callbacks
        self._changed = callbacks.nudge if callbacks else Nudge()
        self._items: deque[bytes] = deque()

    def follow_reader(self) -> None:
        """From here on, the stream ends if the instance that reads it does."""
        if self._reader is not None and not self.reply.done:
            self._reader.mailbox.streams_read[self.reply] = None

    def put(self, item: bytes) -> None:
        if not self.reply.done:
            self._items.append(item)
            self._changed.give()

    async def take(self) -> bytes | None:
        """`None` at the end."""
        await trio.lowlevel.checkpoint()
        while not self._items:
            if self._callbacks is not None and await self._callbacks.serve_oldest():
                continue
            if self.reply.done:
                self.reply.outcome()
                return None
            await self._changed.wait()
        item = self._items.popleft()
        if self._source is not None and not self.reply.done:
            self._source.credit(len(item))
        return item

    def close(self) -> None:
        self._items.clear()
        self.reply.resolve(b"")
        if self._callbacks is not None:
            self._callbacks.close(is_over=True)

    def _ended(self) -> None:
        super()._ended()
        self._changed.give()
        if self._reader is not None:
            self._reader.mailbox.streams_read.pop(self.reply, None)


class _Items(AsyncGenerator[Any, None]):
    """Like a generator, it is over after any error, cancellation included.

    It is not a real one, because `break` would leave that to the event loop's finalizer.
    """

    _is_closed = False
    _is_being_read = False

    async def __anext__(self) -> Any:
        if self._is_closed:
            raise StopAsyncIteration
        if self._is_being_read:
            raise RuntimeError("Another task is already reading this stream.")
        self._is_being_read = True
        try:
            return await self._next()
        except BaseException:
            self.close()
            raise
        finally:
            self._is_being_read = False

    async def asend(self, value: None) -> Any:
        if value is not None:
            raise TypeError("A stream flows one way. Pass the method a callback instead.")
        return await self.__anext__()

    async def athrow(self, kind: Any, value: Any = None, traceback: Any = None) -> Any:
        self.close()
        raise value if isinstance(value, BaseException) else kind

    async def aclose(self) -> None:
        self.close()

    def close(self) -> None:
        if not self._is_closed:
            self._is_closed = True
            self._stop()

    async def _next(self) -> Any:
        raise NotImplementedError

    def _stop(self) -> None:
        raise NotImplementedError


class Stream(_Items):
    """What the call gives. Only its reader refers to it, so dropping it stops the generator."""

    def __init__(self, inbox: Inbox, decode: Callable[[bytes], Any]) -> None:
        self._inbox = inbox
        self._decode = decode
        self._token = trio.lowlevel.current_trio_token()

    def __del__(self) -> None:
        if not self._is_closed:
            self._stop_soon()  # The collector may run in any thread, and in the middle of anything.

    async def _next(self) -> Any:
        if (item := await await_trio(self._inbox.take())) is None:
            raise StopAsyncIteration
        return self._decode(item)

    def _stop(self) -> None:
        if trio.lowlevel.in_trio_run() and trio.lowlevel.current_trio_token() is self._token:
            self._inbox.close()
        else:
            self._stop_soon()

    def _stop_soon(self) -> None:
        with suppress(trio.RunFinishedError):
            self._token.run_sync_soon(self._inbox.close)


class LateStream(_Items):
    """For a caller that may have to wait for its stream, as it does for the first item."""

    def __init__(
        self,
        begin: Callable[[], Awaitable[Stream]],
        take: Callable[[Stream], Awaitable[Any]] = Stream.__anext__,
    ) -> None:
        self._begin = begin
        self._take = take
        self._stream: Stream | None = None

    async def _next(self) -> Any:
        if self._stream is None:
            self._stream = await self._begin()
            if self._is_closed:
                self._stream.close()
        return await self._take(self._stream)

    def _stop(self) -> None:
        del self._begin  # It may hold a stream that has started, which this drops.
        if self._stream is not None:
            self._stream.close()


def item_type(annotation: Any) -> Any:
    """Given the return annotation of an async generator."""
    kinds = (abc.AsyncGenerator, abc.AsyncIterator, abc.AsyncIterable)
    given = get_args(annotation) if get_origin(annotation) in kinds else ()
    return given[0] if given and given[0] is not object else Any
