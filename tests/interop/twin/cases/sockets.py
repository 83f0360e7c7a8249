"""Sockets that an actor accepts: tags, attachments, closing, the auto-response and hibernation."""

import json
import time
from contextlib import asynccontextmanager

import trio
from starlette.responses import Response
from trio_websocket import ConnectionClosed, ConnectionRejected
from wsproto import ConnectionType, WSConnection
from wsproto.events import Request

from agentsrt import Actor
from interop.twin.kit import attempt, client, differs, inside, notes, until

HIBERNATION = 14
"""Seconds of quiet in which to look for it. Both sides hibernate after 10."""
LATE_MESSAGE = b"\x81\x84\0\0\0\0late"
CLOSE_4000 = b"\x88\x85\0\0\0\0\x0f\xa0bye"
RESERVED_OPCODE = b"\x83\x80\0\0\0\0"
ONLY_OPEN_SOCKETS = (
    "On Durable Objects `getWebSockets` includes a socket that is closing, also in its close "
    "handler. Here it lists only open sockets, so that a count of those who remain is right."
)


async def done(work):
    return "error" if await attempt(work) == "error" else "ok"


class Room(Actor):
    def __init__(self, ctx):
        super().__init__(ctx)
        self.is_released = False
        notes(ctx).append(["constructed"])

    async def fetch(self, request):
        plan = json.loads(request.query_params["plan"])
        if "refuse" in plan:
            return Response("Not you", plan["refuse"])
        socket = await attempt(lambda: self.ctx.accept_web_socket(request, plan.get("tags", [])))
        if socket == "error":
            return Response("Not accepted", 400)
        if "twice" in plan:
            socket.send(await done(lambda: self.ctx.accept_web_socket(request)))
        if "greet" in plan:
            socket.send(plan["greet"])
        if "close" in plan:
            socket.close(plan["close"], "at once")
        if "raise" in plan:
            raise RuntimeError("on purpose")
        if "status" in plan:
            return Response("Not you", plan["status"])
        return Response(status_code=101, headers=plan.get("headers"))

    async def web_socket_message(self, socket, message):
        notes(self.ctx).append(["message", message])
        match message:
            case "raise":
                raise RuntimeError("on purpose")
            case "abort":
                self.ctx.abort("on purpose")
            case "wait":
                await until(lambda: self.is_released)
            case "store":
                self.ctx.storage.kv.put("key", 1)
        socket.send(message)

    async def web_socket_close(self, socket, code, reason, was_clean):
        listed = len(self.ctx.get_web_sockets())
        kept = ["kept", socket.tags, socket.deserialize_attachment()]
        notes(self.ctx).extend([["close", code, was_clean, reason], ["listed", listed], kept])

    async def web_socket_error(self, socket, error):
        notes(self.ctx).append(["error"])

    @property
    def _socket(self):
        return self.ctx.get_web_sockets()[0]

    async def release(self):
        self.is_released = True

    async def abort(self):
        self.ctx.abort("on purpose")

    async def wipe(self):
        self.ctx.storage.delete_all()

    async def tags(self, tag):
        return [each.tags for each in self.ctx.get_web_sockets(tag)]

    async def broadcast(self, message, tag):
        for socket in self.ctx.get_web_sockets(tag):
            socket.send(message)

    async def attach(self, value):
        return await done(lambda: self._socket.serialize_attachment(value))

    async def attachment(self):
        return self._socket.deserialize_attachment()

    async def change_attachment(self):
        value = {"seen": [1]}
        self._socket.serialize_attachment(value)
        value["seen"].append(2)
        self._socket.deserialize_attachment()["seen"].append(3)
        return self._socket.deserialize_attachment()

    async def attach_function(self):
        return await done(lambda: self._socket.serialize_attachment(lambda: None))

    async def close(self, code, reason):
        given = [each for each in (code, reason) if each is not None]
        return await done(lambda: self._socket.close(*given))

    async def after_close(self, what):
        socket = self._socket
        self.ctx.storage.kv.put("key", 1)
        socket.send("last")
        socket.close(4000, "first")
        if what == "list":
            return len(self.ctx.get_web_sockets())
        if what == "send":
            return await done(lambda: socket.send("too late"))
        return await done(lambda: socket.close(4001, "second"))

    async def answer(self, request, response):
        if request is None:
            return await done(self.ctx.clear_web_socket_auto_response)
        return await done(lambda: self.ctx.set_web_socket_auto_response(request, response))

    async def answering(self):
        return self.ctx.get_web_socket_auto_response()

    async def answered_at(self):
        time_of = self.ctx.get_web_socket_auto_response_timestamp
        return {each.tags[0]: time_of(each) for each in self.ctx.get_web_sockets()}


@asynccontextmanager
async def join(c, name="a", options=None, **plan):
    with trio.CancelScope() as leaving:
        async with c.connect(Room, name, options, plan=json.dumps(plan)) as socket:
            yield socket
            leaving.cancel()  # A polite close would wait for workerd to end the TCP connection.


@asynccontextmanager
async def deaf_client(c, name="a", **plan):
    """A bare connection past its handshake. Unlike a library's, it does not answer a close."""
    async with await trio.open_tcp_stream("127.0.0.1", c.port) as stream:
        upgrade = Request("localhost", c.path(Room, name, plan=json.dumps(plan)))
        await stream.send_all(WSConnection(ConnectionType.CLIENT).send(upgrade))
        assert (await stream.receive_some()).startswith(b"HTTP/1.1 101")
        yield stream


async def echo(socket, message):
    await socket.send_message(message)
    return await socket.get_message()


async def rest_of(socket):
    """Its remaining messages, then its close code and reason."""
    messages = []
    try:
        while True:
            messages.append(await socket.get_message())
    except ConnectionClosed as closed:
        return [*messages, int(closed.reason.code), closed.reason.reason or ""]


async def outcome(c, name="a", **plan):
    """The status that refuses the upgrade, or what becomes of the socket."""
    try:
        async with join(c, name, **plan) as socket:
            if "close" in plan or "raise" in plan:
                return await rest_of(socket)
            return await echo(socket, "open")
    except ConnectionRejected as rejected:
        return rejected.status_code


async def noted(c, kind, name="a"):
    return [note[1:] for note in await c.notes(Room, name) if note[0] == kind]


async def first_noted(c, kind, name="a"):
    return (await until(lambda: noted(c, kind, name)))[0]


async def lives(c):
    return len(await noted(c, "constructed"))


# Accepting.


@inside
async def a_new_actor_has_no_sockets_and_no_auto_response(ctx, t):
    return [ctx.get_web_sockets(), ctx.get_web_socket_auto_response()]


@client
async def a_response_without_accepting_refuses_the_upgrade(c):
    return [await outcome(c, refuse=status) for status in (200, 401, 404)]


@client
async def an_error_status_after_accepting_refuses_the_upgrade(c):
    return [await outcome(c, status=status, greet="secret") for status in (302, 403, 500)]


@client
async def a_socket_that_was_accepted_and_then_refused_is_closed(c):
    await outcome(c, status=403)
    return [(await first_noted(c, "close"))[:2], await c.call(Room, "tags", None)]


@differs(
    "On Durable Objects only status 101 completes an upgrade. Here any status below 300 does, so "
    "that a plain `Response()` is enough.",
    workerd=[200],
    ours=["open"],
)
@client
async def status_200_after_accepting(c):
    return [await outcome(c, status=200)]


@differs(
    "On Durable Objects an error status always refuses an upgrade. Here a socket that the actor "
    "has accepted and already closed opens anyway, so that the client learns the close code.",
    workerd=[403],
    ours=[[4403, "at once"]],
)
@client
async def an_error_status_after_accepting_and_closing(c):
    return [await outcome(c, status=403, close=4403)]


@differs(
    "When `fetch` raises during an upgrade, Durable Objects answer with status 500. Here the "
    "socket opens and closes with code 1011, because a browser cannot read the status of a failed"
    " upgrade.",
    workerd=[500],
    ours=[[1011, "Internal Server Error"]],
)
@client
async def raising_after_accepting(c):
    return [await outcome(c, **{"raise": True})]


@client
async def a_socket_is_accepted_only_once(c):
    async with join(c, twice=True) as socket:
        return [await socket.get_message()]


@client
async def what_is_sent_before_the_handshake_follows_it(c):
    return await outcome(c, greet="hello", close=4001)


@client
async def the_response_gives_the_handshake_its_subprotocol_and_cookies(c):
    headers = {"sec-websocket-protocol": "two", "set-cookie": "seen=1"}
    async with join(c, options={"subprotocols": ["one", "two"]}, headers=headers) as socket:
        return [socket.subprotocol, dict(socket.handshake_headers).get(b"set-cookie")]


# Messages.


@client
async def text_and_bytes_keep_their_kind_and_order(c):
    messages = ["", b"", "store", "naïve 😀\0", b"\x00\xff", *map(str, range(20))]
    async with join(c) as socket:
        for message in messages:
            await socket.send_message(message)
        return [await socket.get_message() for _ in messages]


@client
async def a_message_may_be_larger_than_a_megabyte(c):
    async with join(c, options={"max_message_size": 2**22}) as socket:
        return [len(await echo(socket, "x" * 2**21))]


@client
async def a_handler_that_waits_lets_the_next_message_in(c):
    async with join(c) as socket:
        await socket.send_message("wait")
        first = await echo(socket, "next")
        await c.call(Room, "release")
        return [first, await socket.get_message()]


@client
async def a_handler_that_raises_harms_neither_socket_nor_instance(c):
    async with join(c) as socket:
        await socket.send_message("raise")
        return [await echo(socket, "next"), await c.notes(Room)]


@differs(
    "When a client breaks the protocol, Durable Objects run only the error handler. Here the "
    "close handler follows it, so that cleaning up needs only one place.",
    workerd=[1002, [["error"]]],
    ours=[1002, [["error"], ["close", 1002, False]]],
)
@client
async def a_frame_that_breaks_the_protocol(c):
    async with deaf_client(c) as stream:
        await stream.send_all(RESERVED_OPCODE)
        code = int.from_bytes((await stream.receive_some())[2:4])
        await first_noted(c, "error")
        await c.call(Room, "release")
        return [code, [note[:3] for note in await c.notes(Room) if note[0] in ("error", "close")]]


# Tags and attachments.


@client
async def a_tag_picks_its_sockets(c):
    async with join(c, tags=["red", "big"]) as red, join(c, tags=["blue"]) as blue, join(c):
        await c.call(Room, "broadcast", "to red", "red")
        await c.call(Room, "broadcast", "to all", None)
        found = [sorted(await c.call(Room, "tags", tag)) for tag in (None, "big", "RED", "")]
        return [found, await red.get_message(), await blue.get_message()]


@differs(
    "Durable Objects list sockets newest first, or oldest first when given a tag. Here the oldest"
    " is always first, "
    "because programs written for agentsrt may rely on that order.",
    workerd=[["3", "2", "1"], ["1", "2", "3"]],
    ours=[["1", "2", "3"], ["1", "2", "3"]],
)
@client
async def the_order_of_listed_sockets(c):
    async with join(c, tags=["1", "x"]), join(c, tags=["2", "x"]), join(c, tags=["3", "x"]):
        return [[tags[0] for tags in await c.call(Room, "tags", tag)] for tag in (None, "x")]


@differs(
    "Durable Objects drop a repeated tag. Here `tags` is the list as it was given, so that it can"
    " be read by position.",
    workerd=[["red", "big"]],
    ours=[["red", "big", "red"]],
)
@client
async def a_tag_that_is_given_twice(c):
    async with join(c, tags=["red", "big", "red"]):
        return await c.call(Room, "tags", "red")


@client
async def a_socket_may_have_10_tags_of_256_characters(c):
    lists = [list("0123456789"), list("0123456789a"), ["x" * 256], ["x" * 257], [""]]
    return [await outcome(c, tags=tags) for tags in lists]


@differs(
    "A socket's tag may have 256 bytes on Durable Objects, and 256 characters here, so that a "
    "name fits in any script.",
    workerd=[400],
    ours=["open"],
)
@client
async def the_length_of_a_tag_that_is_not_ascii(c):
    return [await outcome(c, tags=["é" * 200])]


@client
async def an_attachment_is_a_copy_and_starts_empty(c):
    async with join(c):
        return [await c.call(Room, "attachment"), await c.call(Room, "change_attachment")]


@client
async def an_attachment_may_take_16_kib_and_a_refused_one_changes_nothing(c):
    async with join(c):
        tried = [await c.call(Room, "attach", "x" * size) for size in (16_300, 16_385)]
        tried.append(await c.call(Room, "attach_function"))
        return [tried, len(await c.call(Room, "attachment"))]


@client
async def the_close_handler_can_read_tags_and_attachment(c):
    async with deaf_client(c, tags=["red"]) as stream:
        await c.call(Room, "attach", {"user": "ada"})
        await stream.send_all(CLOSE_4000)
        return await first_noted(c, "kept")


# Closing.


@client
async def a_clients_close_reaches_the_handler(c):
    async with deaf_client(c) as stream:
        await stream.send_all(CLOSE_4000)
        return await first_noted(c, "close")


@differs(
    "On Durable Objects a client's close goes unanswered unless the handler calls `close()`. Here "
    "it is always answered, so that the client sees a clean close at once.",
    workerd=["unanswered"],
    ours=["answered"],
)
@client
async def answering_a_clients_close(c):
    async with deaf_client(c) as stream:
        await stream.send_all(CLOSE_4000)
        return ["answered" if await stream.receive_some() else "unanswered"]


@client
async def a_client_that_vanishes_gives_1006(c):
    async with deaf_client(c):
        pass
    return [(await first_noted(c, "close"))[:2], await noted(c, "error")]


@client
async def the_actors_close_reaches_the_client_and_then_its_own_handler(c):
    async with deaf_client(c) as stream, trio.open_nursery() as nursery:
        # We wait only 2 seconds for the client's answer, so it must not wait for the call's.
        nursery.start_soon(c.call, Room, "close", 4000, "as asked")
        sent = bytes(await stream.receive_some())
        await stream.send_all(CLOSE_4000)
        return [sent, (await first_noted(c, "close"))[:2]]


async def close_with(c, code, reason=None):
    async with deaf_client(c, name := str(code)) as stream:
        if await c.call(Room, "close", code, reason, name=name) == "error":
            return "error"
        payload = (await stream.receive_some())[2:]
        return [int.from_bytes(payload[:2]), payload[2:].decode()] if payload else ["no code"]


@client
async def reserved_close_codes_are_refused(c):
    codes = (999, 1000, 1004, 1005, 1006, 1015, 3000, 4999, 5000)
    return [await close_with(c, code) for code in codes]


@client
async def close_codes_of_the_protocol(c):
    return [await close_with(c, code) for code in (1001, 1008, 1011, 1012)]


@differs(
    "Durable Objects send a close code that the WebSocket standard has not assigned, such as "
    "2000. Here that raises `ValueError`, because a client takes such a code for a protocol "
    "error, and never learns the code or the reason.",
    workerd=["ok"],
    ours=["error"],
)
@client
async def a_close_code_that_is_not_assigned(c):
    async with deaf_client(c):
        return [await c.call(Room, "close", 2000, None)]


@differs(
    "On Durable Objects `close()` sends no code, which a client reports as 1005. Here it sends "
    "1000, the code of a normal close, which existing clients may check for.",
    workerd=["no code"],
    ours=[1000, ""],
)
@client
async def closing_without_a_code(c):
    return await close_with(c, None)


@client
async def a_close_reason_may_take_123_bytes(c):
    return await close_with(c, 4000, "é" * 61 + "x")


@differs(
    "A close reason over 123 bytes is an error on Durable Objects. Here it is cut, so that a long"
    " reason cannot leave open a socket that was meant to close.",
    workerd=["error"],
    ours=[122],
)
@client
async def a_close_reason_over_123_bytes(c):
    ending = await close_with(c, 4000, "é" * 62)
    return [ending if ending == "error" else len(ending[1].encode())]


async def after_close(c, what):
    async with join(c) as socket:
        return [await c.call(Room, "after_close", what), await rest_of(socket)]


@client
async def the_first_close_stands_and_follows_earlier_messages(c):
    return await after_close(c, "close")


@differs(
    "Sending on a closed socket is an error on Durable Objects. Here the message goes nowhere, so"
    " that one client's leaving cannot cut a broadcast short.",
    workerd=["error", ["last", 4000, "first"]],
    ours=["ok", ["last", 4000, "first"]],
)
@client
async def sending_after_close(c):
    return await after_close(c, "send")


@differs(
    ONLY_OPEN_SOCKETS,
    workerd=[1, ["last", 4000, "first"]],
    ours=[0, ["last", 4000, "first"]],
)
@client
async def listing_sockets_after_closing_one(c):
    return await after_close(c, "list")


@differs(
    ONLY_OPEN_SOCKETS,
    workerd=[2],
    ours=[1],
)
@client
async def listing_sockets_in_the_close_handler(c):
    async with join(c), deaf_client(c) as stream:
        await stream.send_all(CLOSE_4000)
        return await first_noted(c, "listed")


@differs(
    "Durable Objects deliver messages that arrive after the actor's `close()`. Here they are "
    "dropped, so that a client that was turned away cannot go on sending.",
    workerd=[[["late"]]],
    ours=[[]],
)
@client
async def a_message_that_arrives_after_close(c):
    async with deaf_client(c) as stream:
        await c.call(Room, "close", 4000, "")
        await stream.send_all(LATE_MESSAGE + CLOSE_4000)
        await first_noted(c, "close")
        return [await noted(c, "message")]


# The auto-response.


@client
async def the_auto_response_answers_one_exact_text_without_the_handler(c):
    async with join(c) as socket:
        await c.call(Room, "answer", "ping", "pong")
        answers = [await echo(socket, each) for each in ("ping", "Ping", "ping ", b"ping")]
        return [answers, await noted(c, "message")]


@client
async def the_auto_response_can_be_read_replaced_and_cleared(c):
    seen = []
    async with join(c) as socket:
        for pair in [("ping", "pong"), ("ping", ""), ("other", "pong"), (None, None)]:
            await c.call(Room, "answer", *pair)
            seen.append([await c.call(Room, "answering"), await echo(socket, "ping")])
    return seen


@client
async def each_socket_has_the_time_of_its_last_auto_response(c):
    async with join(c, tags=["pings"]) as socket, join(c, tags=["silent"]):
        await c.call(Room, "answer", "ping", "pong")
        before = await c.call(Room, "answered_at")
        await echo(socket, "ping")
        first = await c.call(Room, "answered_at")
        await trio.sleep(0.05)
        await echo(socket, "ping")
        last = (await c.call(Room, "answered_at"))["pings"]
        return [before, first["silent"], last > first["pings"], abs(time.time() - last) < 600]


@differs(
    "Durable Objects limit each text of the auto-response to 2,048 bytes. Here a longer one is "
    "accepted, because programs written for agentsrt may use one.",
    workerd=["ok", "error", "error"],
    ours=["ok", "ok", "ok"],
)
@client
async def an_auto_response_over_2048_bytes(c):
    pairs = [("x" * 2048, "x" * 2048), ("x" * 2049, "x"), ("x", "x" * 2049)]
    return [await c.call(Room, "answer", *pair) for pair in pairs]


@client
async def erasing_storage_keeps_sockets_and_the_auto_response(c):
    async with join(c) as socket:
        await c.call(Room, "answer", "ping", "pong")
        await c.call(Room, "wipe")
        seen = [await c.call(Room, "answering"), await echo(socket, "ping")]
        await trio.sleep(HIBERNATION)
        return [*seen, await c.call(Room, "answering"), await echo(socket, "ping")]


# Hibernation and resets.


@client
async def sockets_tags_and_attachments_survive_hibernation(c):
    async with join(c, tags=["red"]) as socket:
        await c.call(Room, "attach", {"user": "ada"})
        await trio.sleep(HIBERNATION)
        seen = [await echo(socket, "wake"), await c.call(Room, "tags", "red")]
        return [*seen, await c.call(Room, "attachment"), await c.notes(Room)]


@client
async def a_close_wakes_a_hibernating_actor(c):
    async with deaf_client(c) as stream:
        await trio.sleep(HIBERNATION)
        await stream.send_all(CLOSE_4000)
        return [await first_noted(c, "close"), await lives(c)]


@client
async def pings_and_auto_responses_neither_wake_nor_keep_awake(c):
    async with join(c, tags=["pings"]) as socket:
        await c.call(Room, "answer", "ping", "pong")
        answers = set()
        for _ in range(HIBERNATION // 2):
            await trio.sleep(2)
            await socket.ping()
            answers.add(await echo(socket, "ping"))
        asleep = await lives(c)
        has_time = (await c.call(Room, "answered_at"))["pings"] is not None
        return [list(answers), asleep, has_time, await c.call(Room, "answering"), await lives(c)]


@client
async def a_handler_that_is_still_running_holds_off_hibernation(c):
    async with join(c) as socket:
        await socket.send_message("wait")
        await trio.sleep(HIBERNATION)
        await c.call(Room, "release")
        return [await socket.get_message(), await lives(c)]


@client
async def an_abort_drops_every_socket_and_runs_no_close_handler(c):
    async with join(c) as one, join(c) as other:
        await one.send_message("abort")
        codes = [(await rest_of(each))[0] for each in (one, other)]
    tags, log = await c.call(Room, "tags", None), await c.notes(Room)
    # On a busy machine, the actor may have hibernated between the two joins.
    return [codes, tags, log[log.index(["message", "abort"]) :]]


@differs(
    "Durable Objects lose the auto-response at a reset. Here it is stored, because programs "
    "written for agentsrt may set it only once.",
    workerd=[None, "ping"],
    ours=[["ping", "pong"], "pong"],
)
@client
async def the_auto_response_after_a_reset(c):
    async with join(c) as socket:
        await c.call(Room, "answer", "ping", "pong")
        await socket.send_message("abort")
        await rest_of(socket)
    async with join(c) as socket:
        return [await c.call(Room, "answering"), await echo(socket, "ping")]
