"""Stubs: order, copies, callbacks, errors, ids, streams, and stubs as values."""

from collections.abc import AsyncIterator

import trio
from starlette.requests import Request
from starlette.responses import PlainTextResponse

from agentsrt import Actor, id_from_string, id_of, new_unique_id
from interop.twin.kit import attempt, case, differs, inside, notes, until

BY_REFERENCE = (
    "On Durable Objects a function or an `RpcTarget` passes by reference anywhere in an argument "
    "or a result. Here only stubs do, and functions that are whole arguments. The rest raise "
    "`CopyError`, because such a reference would keep its actor awake until it was disposed of."
)


def post(text):
    async def receive():
        return {"type": "http.request", "body": text.encode()}

    return Request({"type": "http", "method": "POST", "path": "/", "headers": []}, receive)


class Handle:
    async def ping(self):
        return "pong"


class Other(Actor):
    pass


class Peer(Actor):
    async def fetch(self, request):
        notes(self.ctx).append("fetch")
        if (text := (await request.body()).decode()) == "raise":
            raise ValueError("no such page")
        return PlainTextResponse(text)

    async def note(self, value):
        notes(self.ctx).append(value)
        return value

    async def wait_for(self, value):
        await self.note("waiting")
        await until(lambda: value in notes(self.ctx))
        return await self.note("woken")

    async def own_list(self):
        self.items = getattr(self, "items", [1])
        return self.items

    async def identify(self):
        return [self.ctx.id.name, self.ctx.id.to_string()]

    async def count(self):
        self.ctx.storage.kv.put("count", count := self.ctx.storage.kv.get("count", 0) + 1)
        return count

    async def refuse(self):
        await self.count()
        error = ValueError("refused")
        error.code = 7
        raise error from LookupError("the cause")

    async def relay_refusal(self, name):
        await self.ctx.get(Peer, name).refuse()

    async def abort(self):
        self.ctx.abort("on purpose")

    async def ask(self, question):
        self.question = question
        return [await attempt(lambda n=n: question(n), "no answer") for n in (1, 2)]

    async def ask_again(self):
        return await self.question(3)

    async def ask_within(self, options):
        return await options["question"](1)

    async def greet(self, peer: "Peer"):
        return await peer.note("hello")

    async def greet_all(self, groups):
        return [await peer.note("hello") for peer in groups["peers"]]

    async def introduce(self, name) -> "Peer":
        return self.ctx.get(Peer, name)

    async def keep(self, peer):
        self.kept = peer

    async def greet_kept(self):
        return await self.kept.note("hello")

    async def lend_facet(self):
        return self.ctx.facets.get(Peer, "child")

    async def give_self(self):
        return self

    async def give_function(self):
        return lambda: "called"

    async def give_object(self):
        return Handle()

    async def letters(self, text, ending) -> AsyncIterator[bytes]:
        for letter in text:
            yield letter.encode()
        if ending is not None:
            await until(lambda: "read" in notes(self.ctx))
            if ending == "abort":
                await self.abort()
            raise ValueError("ran dry")

    async def endless(self) -> AsyncIterator[bytes]:
        try:
            while True:
                yield b"x"
                await trio.sleep(0.02)
        finally:
            await self.note("stopped")

    async def records(self) -> AsyncIterator[dict]:
        yield {"n": 1}

    async def drain(self, stream):
        return await text_of(stream)


async def text_of(stream):
    return b"".join([each async for each in stream]).decode()


async def read_until_it_fails(t, ending):
    stream = t.get(Peer).letters("a", ending)
    first = await anext(stream)
    await t.get(Peer).note("read")
    return [first, await attempt(lambda: anext(stream))]


# Order.


@case
async def calls_start_in_the_order_made(t):
    stub = t.get(Peer)
    for call in reversed([stub.note(n) for n in range(20)]):
        await call
    return t.notes(Peer)


@case
async def a_fetch_and_then_a_call_arrive_in_that_order(t):
    stub = t.get(Peer)
    fetched, called = stub.fetch(post("body")), stub.note("call")
    await called
    return [(await fetched).body.decode(), t.notes(Peer)]


@inside
async def fetches_and_calls_keep_their_order_behind_a_write(ctx, t):
    stub = ctx.get(Peer, t.name())
    ctx.storage.kv.put("key", 1)
    for call in reversed([stub.note(1), stub.fetch(post("")), stub.note(2), stub.fetch(post(""))]):
        await call
    return t.notes(Peer)


@case
async def a_call_starts_before_it_is_awaited(t):
    call = t.get(Peer).note("early")
    return [list(await until(lambda: t.notes(Peer))), await call]


@case
async def calls_on_one_stub_overlap(t):
    stub = t.get(Peer)
    slow = stub.wait_for("quick")
    await stub.note("quick")
    await slow
    return t.notes(Peer)


@inside
async def an_actor_can_be_called_back_while_it_waits(ctx, t):
    return await t.get(Peer).greet(t.get(Peer))


# Copies.


@case
async def arguments_are_copied_when_the_call_is_made(t):
    items = [1]
    call = t.get(Peer).note(items)
    items.append(2)
    return await call


@case
async def a_result_is_a_copy(t):
    (await t.get(Peer).own_list()).append(2)
    return await t.get(Peer).own_list()


@case
async def an_argument_over_32_mib_is_refused(t):
    stub = t.get(Peer)
    return [await attempt(lambda: stub.note(bytes(33 * 2**20))), await stub.note("usable")]


# Errors.


async def described(call):
    try:
        await call
    except ValueError as error:
        return [str(error), error.code, str(error.__cause__), error.remote]


@case
async def an_error_keeps_its_message_attributes_and_cause(t):
    return await described(t.get(Peer).refuse())


@case
async def an_error_crosses_two_calls(t):
    return await described(t.get(Peer).relay_refusal(t.name("b")))


@case
async def an_error_spares_the_stub_and_earlier_writes(t):
    stub = t.get(Peer)
    return [await attempt(stub.refuse, "refused"), await stub.count()]


@case
async def an_error_in_fetch_reaches_the_caller(t):
    return await attempt(lambda: t.get(Peer).fetch(post("raise")), "no such page")


@case
async def an_unknown_method_and_a_hook_are_refused(t):
    stub, seen = t.get(Peer), []
    for name in ("missing", "alarm", "ctx"):
        try:
            await getattr(stub, name)()
        except AttributeError:
            seen.append("error")
    return seen


@case
async def a_reset_breaks_only_the_stubs_that_had_reached_the_instance(t):
    used, unused = t.get(Peer), t.get(Peer)
    await used.count()
    await attempt(t.get(Peer).abort)
    return [await attempt(used.count, "on purpose"), await unused.count()]


# Callbacks.


@case
async def a_callback_runs_in_the_caller(t):
    return await t.get(Peer).ask(lambda n: n * 10)


@case
async def a_callbacks_error_reaches_the_callee(t):
    def question(n):
        raise ValueError("no answer")

    return await t.get(Peer).ask(question)


@case
async def a_callback_can_call_the_callee(t):
    stub = t.get(Peer)
    return await stub.ask(lambda n: stub.note(n))


@case
async def a_callback_ends_with_its_call(t):
    await t.get(Peer).ask(lambda n: n)
    return await attempt(t.get(Peer).ask_again)


@differs(BY_REFERENCE, workerd=2, ours="error")
@case
async def a_function_inside_an_argument(t):
    return await attempt(lambda: t.get(Peer).ask_within({"question": lambda n: n + 1}))


@differs(BY_REFERENCE, workerd="called", ours="error")
@case
async def a_function_as_a_result(t):
    async def use():
        return await (await t.get(Peer).give_function())()

    return await attempt(use)


@differs(BY_REFERENCE, workerd="pong", ours="error")
@case
async def an_object_with_methods_as_a_result(t):
    async def use():
        return await (await t.get(Peer).give_object()).ping()

    return await attempt(use)


# Stubs as values.


@case
async def a_stub_is_an_argument(t):
    return [await t.get(Peer).greet(t.get(Peer, "b")), t.notes(Peer, "b")]


@case
async def stubs_pass_inside_lists_and_dicts(t):
    greeted = await t.get(Peer).greet_all({"peers": [t.get(Peer, "b"), t.get(Peer, "c")]})
    return [greeted, t.notes(Peer, "b"), t.notes(Peer, "c")]


@case
async def a_stub_is_a_result(t):
    introduced = await t.get(Peer).introduce(t.name("b"))
    return [await introduced.note("hello"), t.notes(Peer, "b")]


@case
async def a_returned_stub_outlives_its_sender(t):
    introduced = await t.get(Peer).introduce(t.name("b"))
    await attempt(t.get(Peer).abort)
    return await attempt(lambda: introduced.note("hello"))


@case
async def a_stub_that_was_passed_can_be_kept(t):
    await t.get(Peer).keep(t.get(Peer, "b"))
    return await attempt(t.get(Peer).greet_kept)


@case
async def a_facets_stub_cannot_leave_its_parent(t):
    async def use():
        return await (await t.get(Peer).lend_facet()).note("hello")

    return await attempt(use)


@case
async def an_actor_cannot_return_itself(t):
    return await attempt(t.get(Peer).give_self)


@inside
async def a_stub_cannot_be_stored(ctx, t):
    return await attempt(lambda: ctx.storage.kv.put("key", t.get(Peer)))


# Ids.


@case
async def a_stub_knows_its_id_and_name_without_a_call(t):
    actor = id_of(t.get(Peer))
    name, text = await t.get(Peer).identify()
    return [
        actor.name == name == t.name(),
        actor.to_string() == text,
        actor == id_of(t.get(Peer)),
        actor == id_of(t.get(Peer, "b")),
        actor == id_of(t.get(Other)),
    ]


@case
async def a_unique_id_gives_a_new_actor_and_its_string_finds_it_again(t):
    first, second = new_unique_id(Peer), new_unique_id(Peer)
    again = id_from_string(Peer, first.to_string())
    counts = [await t.runtime.get(Peer, each).count() for each in (first, second, again)]
    return [counts, first == again, len(first.to_string())]


@case
async def a_named_actor_is_found_by_its_ids_string(t):
    await t.get(Peer).count()
    return await t.runtime.get(Peer, id_from_string(Peer, id_of(t.get(Peer)).to_string())).count()


@case
async def an_ids_string_is_refused_if_made_up_or_of_another_class(t):
    other = new_unique_id(Other)
    texts = ["", "nonsense", "0" * 64, other.to_string()]
    return [await attempt(lambda text=text: id_from_string(Peer, text)) for text in texts]


@differs(
    "Local workerd gives a stub for an id of another class, and starts a new object. Here that "
    "raises `InvalidNameError`, because it can only be a mistake.",
    workerd=1,
    ours="error",
)
@case
async def a_stub_for_an_id_of_another_class(t):
    return await attempt(lambda: t.runtime.get(Peer, new_unique_id(Other)).count())


@differs(
    "On Durable Objects a unique id, or one made from a string, has no name. Here every id has "
    "one, because actors are found by class and name, so an id's string also reveals its name.",
    workerd=[False, False],
    ours=[True, True],
)
@case
async def an_id_from_a_string_and_a_unique_id_have_names(t):
    named = id_from_string(Peer, id_of(t.get(Peer)).to_string())
    return [named.name is not None, new_unique_id(Peer).name is not None]


# Streams.


@case
async def a_stream_gives_its_items_in_order(t):
    return [await text_of(t.get(Peer).letters(text, None)) for text in ("", "abc" * 20)]


@case
async def an_error_follows_a_streams_earlier_items(t):
    return await read_until_it_fails(t, "raise")


@case
async def a_reset_fails_a_stream_rather_than_ending_it(t):
    return await read_until_it_fails(t, "abort")


@case
async def a_stream_ends_when_its_reader_stops(t):
    stream = t.get(Peer).endless()
    await anext(stream)
    await stream.aclose()
    return await until(lambda: t.notes(Peer))


@case
async def an_actor_answers_calls_while_it_streams(t):
    stub = t.get(Peer)
    stream = stub.endless()
    await anext(stream)
    count = await stub.count()
    await stream.aclose()
    return count


@differs(
    "On Durable Objects a stream carries only bytes. Here its items can be any values that a "
    "result can be, because a stream is an async generator.",
    workerd={"items": []},
    ours={"items": [{"n": 1}]},
)
@case
async def a_stream_of_values_other_than_bytes(t):
    async def read():
        return {"items": [each async for each in t.get(Peer).records()]}

    return await attempt(read)


@differs(
    "On Durable Objects a stream can be an argument. Here it raises `CopyError`, because a stream "
    "is always a method's result: pass a stub, and let the callee read from that.",
    workerd="abc",
    ours="error",
)
@case
async def a_stream_as_an_argument(t):
    return await attempt(lambda: t.get(Peer).drain(t.get(Peer, "b").letters("abc", None)))
