"""A stub behaves the same when its actor is on another node."""

from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import msgspec
import pytest
import trio

from agentsrt import Actor, App, Settings
from agentsrt.runtime import errors
from agentsrt.runtime.calls.stubs import ensure_started
from agentsrt.runtime.cluster import faults, lane, link
from support.linked_nodes import open_linked_node, open_linked_nodes, until


class Point(msgspec.Struct):
    x: int
    y: int


class Refused(Exception):
    def __init__(self, point, *, why):
        super().__init__(f"{why} at {point}")
        self.point = point
        self.why = why


@dataclass
class Unresolvable:
    field: "OnlyForTheTypeChecker"  # noqa: F821


class Coded(Exception):
    def __init_subclass__(cls, *, code):
        pass


def of_a_class_that_cannot_be_imitated():
    class Local(Coded, code=1):
        pass

    return Local("odd")


def with_odd_notes():
    error = ValueError("odd")
    error.__notes__ = ("not a list",)
    return error


AWKWARD = {
    "record": lambda: ValueError("odd", Unresolvable(1)),
    "class": of_a_class_that_cannot_be_imitated,
    "notes": with_odd_notes,
}
RAISED = {
    "keys": lambda: ValueError({(1, 2): "a tuple", Decimal(3): "a record"}),
    "own": lambda: Refused(Point(1, 2), why="too far"),
    "key": lambda: KeyError(("a", 1)),
    "file": lambda: FileNotFoundError(2, "No such file", "notes.txt"),
    "unicode": lambda: UnicodeDecodeError("utf-8", b"\xff", 0, 1, "invalid start byte"),
    "surrogate": lambda: ValueError("half \ud800"),
    "dated": lambda: ValueError(datetime(2020, 1, 2, tzinfo=UTC), {1, 2}),
    "overloaded": errors.OverloadedError,
    "updated": errors.CodeUpdatedError,
}


class Worker(Actor):
    seen = []
    """The node that ran each call, with the call's argument."""

    async def note(self, value):
        self.seen.append((self.ctx._instance.node, value))
        return value

    async def shift(self, point: Point, *, by: int) -> Point:
        return Point(point.x + by, point.y + by)

    async def fail(self, kind):
        raise (RAISED | AWKWARD)[kind]() from LookupError("the cause")

    async def hang(self, value):
        await self.note(value)
        await trio.sleep_forever()

    async def slow(self, seconds):
        await self.note("slow")
        await trio.sleep(seconds)
        return "finished"

    async def crash(self):
        self.ctx.abort("on purpose")

    async def ask(self, question):
        try:
            return [await question(Point(n, n)) for n in range(3)]
        except Exception as error:
            await self.note(error)
            return type(error).__name__

    async def keep(self, function):
        self.kept = function

    async def use_kept(self):
        await self.kept()

    async def write_then_call(self):
        self.ctx.storage.kv.put("key", 1)
        self.ctx._instance.node.router.placement.owner = self.ctx.storage.kv.get("elsewhere")
        self.ctx.get(Worker, "other").note("leaked").close()
        self.ctx.abort("before the write is durable")

    async def call_out_when_stopping(self):
        await self.note("began")
        await until(lambda: self.ctx._instance.node.stopping)
        try:
            await self.ctx.get(Worker, "other").note("late")
        except Exception as error:
            return type(error).__name__

    async def put(self, key, value):
        self.ctx.storage.kv.put(key, value)


app = App(Worker)


@pytest.fixture(autouse=True)
def forget_calls():
    Worker.seen.clear()


@pytest.fixture
async def nodes(tmp_path):
    async with open_linked_nodes(app, tmp_path, 3) as nodes:
        yield nodes


def ran_on(node):
    return [value for where, value in Worker.seen if where is node.runtime._node]


async def test_arguments_and_results_keep_their_types(nodes):
    assert await nodes[0].get(Worker, "a").shift(Point(1, 2), by=3) == Point(4, 5)
    assert not nodes[0].runtime._node._cells


async def test_starting_an_actor_starts_it_on_its_owner(nodes):
    await ensure_started(nodes[0].get(Worker, "a"))
    assert nodes[1].runtime._node.live_instance(nodes[1].runtime.id_of(Worker, "a")).started


@pytest.mark.parametrize("kind", RAISED)
async def test_an_error_keeps_its_class_message_attributes_and_cause(nodes, kind):
    expected = RAISED[kind]()
    with pytest.raises(type(expected)) as caught:
        await nodes[0].get(Worker, "a").fail(kind)
    error = caught.value
    assert (type(error), str(error), error.args) == (type(expected), str(expected), expected.args)
    assert "in fail" in vars(error).pop("__notes__")[0]
    assert vars(error) == vars(expected) | {"remote": True}
    assert repr(error.__cause__) == "LookupError('the cause')"


@pytest.mark.parametrize("kind", AWKWARD)
async def test_an_error_that_cannot_be_copied_whole_fails_its_own_call_and_no_other(nodes, kind):
    bystander = nodes[0].get(Worker, "b").slow(0.2)
    with pytest.raises(Exception, match="odd"):
        await nodes[0].get(Worker, "a").fail(kind)
    assert await bystander == "finished"


def test_an_error_of_a_class_unknown_here_keeps_its_name_message_and_known_base():
    class Local(TimeoutError):
        def __str__(self):
            return "in its own words"

    error = faults.rebuild(faults.describe(Local(object())))
    assert isinstance(error, TimeoutError)
    assert (type(error).__name__, str(error)) == ("Local", "in its own words")


def test_a_fault_cannot_name_anything_but_an_exception():
    fault = faults.describe(ValueError("echo"))
    fault.lineage = [("subprocess", "Popen"), ("builtins", "SystemExit")]
    assert type(faults.rebuild(fault)).__mro__[1] is Exception


async def test_calls_from_one_stub_keep_their_order(nodes):
    stub = nodes[0].get(Worker, "a")
    calls = [stub.note(number) for number in range(300)]
    assert [await call for call in calls] == ran_on(nodes[1]) == list(range(300))


async def test_calls_that_a_node_refuses_go_to_the_next_owner_in_order_and_once(nodes):
    entry, old, new = nodes
    stub = entry.get(Worker, "a")
    calls = []
    for number in range(200):
        calls.append(stub.note(number))
        if number == 50:
            await until(lambda: len(Worker.seen) > 50)
            calls.append(stub.slow(0.3))  # Keeps the lane open across the move.
            await until(lambda: "slow" in ran_on(old))
            old.directions.owner = new.address
            entry.directions.later_owners = [old.address, new.address]
        await trio.sleep(0.001)
    for call in calls:
        await call
    assert ran_on(old) == [*range(51), "slow"]
    assert ran_on(new) == list(range(51, 200))


async def test_a_call_waits_out_an_owner_that_refuses_connections(nodes):
    entry, dead, new = nodes
    dead.cut_off()
    entry.directions.later_owners = [dead.address, dead.address, new.address]
    assert await entry.get(Worker, "a").note(1) == 1
    assert ran_on(new) == [1]


async def test_the_wait_for_an_owner_is_bounded(nodes, monkeypatch):
    monkeypatch.setattr(lane, "OWNER_TIMEOUT", 0.5)
    nodes[1].cut_off()
    with pytest.raises(errors.ConnectionLostError) as caught:
        await nodes[0].get(Worker, "a").note(1)
    assert "No node answers" in str(caught.value.__cause__)
    assert not nodes[0].router._lanes


async def test_so_is_the_memory_of_the_calls_that_wait(tmp_path):
    small = App(Worker, settings=Settings(max_pending_bytes=1000))
    async with open_linked_nodes(small, tmp_path, 3) as (entry, dead, new):
        dead.cut_off()
        stub = entry.get(Worker, "a")
        first, second = stub.note("x" * 600), stub.note("y" * 600)
        assert entry.router.waiting == 1
        with pytest.raises(errors.OverloadedError):
            await second
        hanging = stub.slow(0.2)  # Keeps the lane open.
        entry.directions.later_owners = [new.address]
        await first
        await stub.note("z" * 600)
        await hanging


async def test_a_question_is_answered_only_by_the_node_that_it_is_meant_for(nodes):
    async def answer(question):
        return b"an answer"

    entry, other, _ = nodes
    other.router.answer_peer = answer
    peer = await entry.directions.locate(None)
    assert await entry.router.ask_peer(peer, b"?") == b"an answer"
    other.directions.node_id = "a newcomer at the same address"
    with pytest.raises(errors.ConnectionLostError):
        await entry.router.ask_peer(peer, b"?")


async def test_a_call_out_of_a_node_whose_links_have_closed_fails_as_retryable(tmp_path):
    async with open_linked_node(app, tmp_path) as node:
        outcome = node.get(Worker, "a").call_out_when_stopping()
        await until(lambda: Worker.seen)
        node.directions.owner = None
    assert await outcome == "ConnectionLostError"


async def test_calls_fail_as_retryable_while_the_database_is_down(nodes, monkeypatch):
    monkeypatch.setattr(lane, "DATABASE_TIMEOUT", 0.05)
    nodes[0].directions.is_down = True
    with pytest.raises(errors.ConnectionLostError):
        await nodes[0].get(Worker, "a").note(1)
    nodes[0].directions.is_down = False
    await nodes[0].get(Worker, "a").note(2)
    assert ran_on(nodes[1]) == [2]


async def test_a_call_that_may_have_started_fails_as_retryable_and_is_not_repeated(nodes):
    entry, old, new = nodes
    entry.directions.later_owners = [new.address]
    call = entry.get(Worker, "a").hang("once")
    await until(lambda: Worker.seen)
    old.cut_off()
    with pytest.raises(errors.ConnectionLostError) as caught:
        await call
    assert caught.value.retryable
    await entry.get(Worker, "a").note("next")
    assert (ran_on(old), ran_on(new)) == (["once"], ["next"])
    old.runtime._node.halt()


async def test_an_owner_that_falls_silent_is_noticed(nodes, monkeypatch):
    call = nodes[0].get(Worker, "a").hang("once")
    await until(lambda: Worker.seen)
    monkeypatch.setattr(link, "HEARTBEAT_INTERVAL", 3600)
    monkeypatch.setattr(link, "SILENCE_TIMEOUT", 0.1)
    with pytest.raises(errors.ConnectionLostError):
        await call
    nodes[1].runtime._node.halt()


async def test_a_reset_breaks_the_stub_but_not_a_new_one(nodes):
    stub = nodes[0].get(Worker, "a")
    await stub.note(1)
    with pytest.raises(errors.AbortedError, match="on purpose"):
        await nodes[0].get(Worker, "a").crash()
    with pytest.raises(errors.AbortedError, match="on purpose"):
        await stub.note(2)
    assert await nodes[0].get(Worker, "a").note(3) == 3


async def test_an_outgoing_call_waits_at_the_callers_output_gate(nodes):
    _, caller, other = nodes
    stub = caller.get(Worker, "a")
    await stub.put("elsewhere", other.address)
    with pytest.raises(errors.AbortedError):
        await stub.write_then_call()
    await caller.get(Worker, "other").note("after")
    assert ran_on(other) == ["after"]


async def test_callbacks_run_on_the_callers_node(nodes):
    async def question(point: Point):
        await trio.lowlevel.checkpoint()
        return point.x * 10

    assert await nodes[0].get(Worker, "a").ask(question=question) == [0, 10, 20]


async def test_a_callbacks_error_reaches_the_actor(nodes):
    def question(point):
        raise RAISED["own"]()

    assert await nodes[0].get(Worker, "a").ask(question) == "Refused"
    assert ran_on(nodes[1])[0].point == Point(1, 2)


async def test_a_callback_fails_in_the_actor_when_its_caller_is_gone(nodes):
    async def question(point):
        nodes[1].cut_off()
        await until(lambda: Worker.seen)

    with pytest.raises(errors.ConnectionLostError):
        await nodes[0].get(Worker, "a").ask(question)
    assert isinstance(ran_on(nodes[1])[0], errors.ConnectionLostError)


async def test_a_callback_ends_with_its_call(nodes):
    await nodes[0].get(Worker, "a").keep(print)
    with pytest.raises(RuntimeError, match="call that has ended"):
        await nodes[0].get(Worker, "a").use_kept()


async def test_a_congested_link_refuses_new_calls_as_overloaded(nodes, monkeypatch):
    monkeypatch.setattr(link, "CONGESTED_BYTES", 1000)
    stub = nodes[0].get(Worker, "a")
    first, second = stub.note("x" * 2000), stub.note("y")
    with pytest.raises(errors.OverloadedError):
        await second
    await first
    assert await stub.note("z") == "z"


async def test_a_hand_over_finishes_calls_in_flight_and_holds_new_ones_for_the_next_owner(nodes):
    entry, old, new = nodes
    old.directions.successor = new.address
    entry.directions.later_owners = [old.address, new.address]
    running = entry.get(Worker, "a").slow(0.2)
    await until(lambda: Worker.seen)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(old.router.hand_over)
        await until(lambda: old.router.is_leaving)
        forwarded, direct = entry.get(Worker, "a").note(1), old.get(Worker, "a").note(2)
    assert [await running, await forwarded, await direct] == ["finished", 1, 2]
    assert (ran_on(old), sorted(ran_on(new))) == (["slow"], [1, 2])


async def test_a_hand_over_lets_out_a_reply_that_still_waits_for_its_commit(nodes, monkeypatch):
    entry, old, _ = nodes
    await entry.get(Worker, "a").note(0)
    [cell] = old.runtime._node.cells
    lease = cell.instance.committer._lease
    make_durable = type(lease).make_durable

    async def slowly(self):
        await trio.sleep(0.2)
        await make_durable(self)

    monkeypatch.setattr(type(lease), "make_durable", slowly)
    writing = entry.get(Worker, "a").put("key", 1)
    await until(lambda: cell.instance.output.held_count)
    await old.router.hand_over()
    assert await writing is None


async def test_a_node_with_another_secret_is_not_heard(nodes, tmp_path, monkeypatch):
    monkeypatch.setattr(lane, "OWNER_TIMEOUT", 0.5)
    async with open_linked_node(app, tmp_path / "odd", "some other secret entirely") as odd:
        odd.directions.owner = nodes[1].address
        with pytest.raises(errors.ConnectionLostError) as caught:
            await odd.get(Worker, "a").note(1)
    assert "another cluster secret" in str(caught.value.__cause__)
    assert not Worker.seen
