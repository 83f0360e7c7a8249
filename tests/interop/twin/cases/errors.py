"""Errors across a call."""

import trio
from starlette.requests import Request

from agentsrt import Actor
from interop.twin.cases._failures import failure
from interop.twin.kit import attempt, case, client, differs


class OutOfStock(Exception):
    pass


def having(error, **attributes):
    for name, value in attributes.items():
        setattr(error, name, value)
    return error


shared = having(Exception("shared"), items=[1])

ERRORS = {
    "type": lambda: TypeError("wrong type: é 🙂\nsecond line"),
    "own": lambda: OutOfStock("none left"),
    "attributes": lambda: having(Exception("rich"), code=7, detail={"items": [1, "two"]}),
    "cause": lambda: having(
        Exception("outer"), __cause__=having(TypeError("inner"), __cause__=Exception("root"))
    ),
    "group": lambda: ExceptionGroup("several", [TypeError("one"), TypeError("two")]),
    "flags": lambda: having(Exception("busy"), retryable=True, overloaded=True),
    "shared": lambda: shared,
}


class Thrower(Actor):
    calls = 0

    async def count(self):
        self.calls += 1
        self.ctx.storage.kv.put("calls", self.calls)
        return self.calls

    async def fail(self, kind):
        await self.count()
        raise ERRORS[kind]()

    async def relay(self, other, kind):
        await self.ctx.get(Thrower, other).fail(kind)

    async def fail_in_background(self):
        self.ctx.spawn(self.fail, "type")
        await trio.sleep(0.1)

    async def call_back(self, callback):
        return await failure(callback())

    async def read(self):
        return [self.calls, self.ctx.storage.kv.get("calls")]

    async def fetch(self, request):
        await self.fail("type")


class Bare(Actor):
    pass


async def caught(call):
    try:
        await call
    except Exception as error:
        return error
    raise AssertionError("The call did not fail.")


@case
async def a_built_in_class_and_the_message_arrive(t):
    error = await caught(t.get(Thrower).fail("type"))
    return [isinstance(error, TypeError), str(error), error.remote]


@differs(
    "On Durable Objects, an error of your own class arrives as a plain error with that name. "
    "Here it keeps its class, because Python code catches errors by class.",
    workerd={"name": "OutOfStock", "message": "none left", "is_instance": False},
    ours={"name": "OutOfStock", "message": "none left", "is_instance": True},
)
@case
async def an_apps_own_class(t):
    error = await caught(t.get(Thrower).fail("own"))
    name = type(error).__name__
    return {"name": name, "message": str(error), "is_instance": isinstance(error, OutOfStock)}


@case
async def attributes_arrive(t):
    error = await caught(t.get(Thrower).fail("attributes"))
    return [error.code, error.detail]


@case
async def causes_arrive(t):
    cause = (await caught(t.get(Thrower).fail("cause"))).__cause__
    return [isinstance(cause, TypeError), str(cause), str(cause.__cause__)]


@case
async def a_group_arrives_with_its_members(t):
    error = await caught(t.get(Thrower).fail("group"))
    return [error.message, [[isinstance(each, TypeError), str(each)] for each in error.exceptions]]


@case
async def it_is_a_copy(t):
    error = await caught(t.get(Thrower).fail("shared"))
    error.items.append(2)
    return [error is shared, shared.items, hasattr(shared, "remote")]


@case
async def it_crosses_two_calls(t):
    error = await caught(t.get(Thrower).relay(t.name("b"), "attributes"))
    return [str(error), error.code, error.remote]


@case
async def it_has_no_platform_flags(t):
    return await failure(t.get(Thrower).fail("own"))


@case
async def flags_that_the_app_sets_arrive(t):
    return await failure(t.get(Thrower).fail("flags"))


@case
async def the_instance_its_writes_and_the_stub_live_on(t):
    stub = t.get(Thrower)
    calls = stub.count(), stub.fail("own"), stub.count()
    return [[await failure(call) for call in calls], await stub.read()]


@case
async def one_in_the_background_harms_nothing(t):
    stub = t.get(Thrower)
    await stub.fail_in_background()
    return await stub.read()


@case
async def one_in_a_callback_reaches_the_callee(t):
    async def callback():
        raise ValueError("from the caller")

    return await t.get(Thrower).call_back(callback)


@case
async def one_in_fetch_reaches_the_stub(t):
    async def no_body():
        return {"type": "http.request"}

    stub = t.get(Thrower)
    scope = {"type": "http", "method": "GET", "path": "/", "query_string": b"", "headers": []}
    result = await attempt(lambda: stub.fetch(Request(scope, no_body)), "wrong type")
    return [result, await stub.read()]


@client
async def one_in_fetch_is_a_500(c):
    response = await c.http.get(c.url(Thrower))
    _, stored = await c.call(Thrower, "read")
    return [response.status_code, "wrong type" in response.text, stored]


@differs(
    "On Durable Objects, a request to a class with no `fetch` is an error. Here it gets status "
    "404, so that a stray request is not reported as a fault of the server.",
    workerd=[500],
    ours=[404],
)
@client
async def a_request_with_no_handler(c):
    return [(await c.http.get(c.url(Bare))).status_code]
