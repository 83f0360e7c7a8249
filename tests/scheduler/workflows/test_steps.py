"""What one step promises."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import TypeVar

import anyio
import msgspec
import pydantic
import pytest

from agentsrt import (
    Agent,
    App,
    NonRetryableError,
    RetryOptions,
    StepError,
    StepRejectedError,
    StepTimeoutError,
    WorkflowError,
    current_step,
    workflow,
)
from agentsrt.scheduler.workflows.operations import MAX_CUT_OFFS
from agentsrt.scheduler.workflows.values import MAX_VALUE_BYTES
from agentsrt.testing import simulate
from support.workflows import Errands, Lab, effect, in_lab

T = TypeVar("T")
DAY = 86_400
ONCE = RetryOptions(max_attempts=1)


class Hold(msgspec.Struct):
    order: str
    until: datetime


@dataclass
class Point:
    x: int


class Receipt(pydantic.BaseModel):
    amount: Decimal


class Maker:
    def __call__(self) -> "Point":
        return {"x": 3}


NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


def refuse(error):
    effect("try")
    raise error


class Desk(Agent):
    @workflow
    async def refund(self, step, order: str, amount: Decimal = Decimal(5)) -> Receipt:
        hold = await step.run("reserve", self.reserve, order)
        assert await step.wait_for("review", timeout=timedelta(days=3)) == "fine"
        await step.sleep("cool off", timedelta(hours=1))
        return await step.run("pay", self.pay, hold, amount)

    async def reserve(self, order: str) -> Hold:
        return effect("reserve", Hold(order, NOON))

    def pay(self, hold: Hold, amount: Decimal) -> Receipt:
        assert hold == Hold("A1", NOON)
        return effect("pay", Receipt(amount=amount))

    async def begin(self) -> None:
        self.workflows.start(self.refund, "A1", Decimal("9.50"), id="r1")
        self.workflows.send("r1", "review", "fine")

    async def result(self) -> str:
        return repr((await self.workflows.wait("r1")).result)


@pytest.mark.parametrize("library", ["trio", "asyncio"])
def test_a_run_sleeps_out_of_memory_and_gives_a_typed_result(library):
    async def scenario(sim):
        await sim.get(Desk, "a").begin()
        await sim.advance(3599)
        assert not sim.is_awake(Desk, "a")
        assert [each.name for each in sim.effects] == ["reserve"]
        assert await sim.get(Desk, "a").result() == "Receipt(amount=Decimal('9.50'))"
        assert [(each.name, each.time) for each in sim.effects] == [("reserve", 0), ("pay", 3600)]

    simulate(App(Desk, async_library=library), scenario)


@pytest.mark.parametrize(
    "value",
    [
        Hold("A1", NOON),
        [Point(1), Receipt(amount=Decimal(2)), None],
        {"at": NOON, "pair": (1, (2, Point(3))), "ids": {4}, "raw": b"\x00"},
        {1: Point(1), 2: "two"},
        {"plain": [1, 2.5, "x", None]},
    ],
    ids=repr,
)
@in_lab("trio")
async def test_a_lambda_gives_the_same_value_at_first_and_on_a_replay(lab, value):
    seen = []

    async def body(step, agent):
        seen.append(await step.run("make", lambda: value))
        await step.sleep("rest", 60)

    await lab.play(body)
    await lab.after(61)
    assert seen == [value, value]


@in_lab("trio")
async def test_a_result_is_read_by_the_annotation_of_a_partial_or_by_a_given_type(lab):
    def point(x) -> Point:
        return {"x": x}

    def same(value: T) -> T:
        return value

    async def body(step, agent):
        assert await step.run("object", Maker()) == Point(3)
        assert await step.run("generic", same, Point(0)) == Point(0)
        assert await step.run("a", partial(point, 1)) == Point(1)
        assert await step.run("b", lambda: {"x": 2}, type=Point) == Point(2)

    assert (await lab.play(body)).status == "completed"


@in_lab()
async def test_retries_are_kept_on_disk_under_one_key_while_the_agent_sleeps(lab):
    attempts = []

    def flaky():
        attempts.append(current_step())
        if len(attempts) < 4:
            raise OSError("503")
        return "paid"

    async def body(step, agent):
        return await step.run(
            "pay", flaky, retry=RetryOptions(max_attempts=4, base_delay=DAY, max_delay=DAY)
        )

    lab.body = body
    await lab.start("flow", id="r")
    run = await lab.after(0)
    assert (run.status, run.reason, run.waiting_for) == ("waiting", "retry", ["pay"])
    assert [(each.status, each.error) for each in await lab.steps("r")] == [("waiting", "503")]
    await lab.sim.advance(11)
    assert not lab.sim.is_awake(lab.cls, "lab")
    lab.sim.inject("power_loss")
    assert (await lab.after(3 * DAY)).result == "paid"
    assert [each.attempt for each in attempts] == [1, 2, 3, 4]
    assert len({each.key for each in attempts}) == 1


@in_lab("trio")
async def test_no_two_steps_share_a_key_even_after_an_id_is_used_again(lab):
    async def body(step, agent):
        return [await step.run(name, lambda: current_step().key) for name in "ab"]

    keys = (await lab.play(body)).result + (await lab.play(body, id="other")).result
    await lab.restart("r")
    keys += (await lab.settled()).result
    await lab.delete("r")
    keys += (await lab.play(body)).result
    assert len(set(keys)) == 8


@in_lab()
async def test_a_step_fails_after_five_attempts_and_reads_the_same_on_a_replay(lab):
    seen = []

    async def body(step, agent):
        try:
            await step.run("pay", refuse, OSError("503"))
        except StepError as error:
            seen.append((str(error), error.step, error.error_type))
        await step.sleep("rest", DAY)

    await lab.play(body)
    assert (await lab.after(DAY)).status == "completed"
    assert seen == [("The step 'pay' failed: 503", "pay", "OSError")] * 2
    assert lab.effects == ["try"] * 5


@in_lab("trio")
async def test_a_non_retryable_error_skips_the_other_attempts(lab):
    run = await lab.play(lambda step, _: step.run("pay", refuse, NonRetryableError("Declined.")))
    assert (run.status, run.error) == ("failed", "The step 'pay' failed: Declined.")
    assert lab.effects == ["try"]


@in_lab()
async def test_a_result_that_comes_after_the_timeout_is_discarded(lab):
    async def stubborn():
        if current_step().attempt == 1:
            try:
                await anyio.sleep(DAY)
            except anyio.get_cancelled_exc_class():
                return "late"
        return "in time"

    assert (await lab.play(lambda step, _: step.run("a", stubborn, timeout=5))).result == "in time"


@in_lab()
async def test_an_attempt_has_five_minutes_by_default(lab):
    async def body(step, agent):
        with pytest.raises(StepTimeoutError, match="over 300 s"):
            await step.run("slow", anyio.sleep, DAY, retry=ONCE)

    assert (await lab.play(body)).ended_at == pytest.approx(lab.sim.now, abs=31)
    assert (await lab.get("r")).status == "completed"


@pytest.mark.parametrize(
    ("result", "cause"),
    [(object(), "into JSON"), ("x" * MAX_VALUE_BYTES, "the limit is")],
    ids=["object", "large"],
)
@in_lab("trio")
async def test_a_step_whose_result_cannot_be_kept_is_not_repeated(lab, result, cause):
    lab.sim.expect_error(TypeError)
    run = await lab.play(lambda step, _: step.run("a", effect, "ran", result))
    assert run.status == "failed" and "it ran, but" in run.error and cause in run.error
    assert lab.effects == ["ran"]


@in_lab()
async def test_a_step_that_was_cut_off_runs_again_and_the_code_is_told_which(lab):
    told = []

    async def body(step, agent):
        told.append(step.interrupted and (step.interrupted.name, step.interrupted.attempt))
        await step.run("first", effect, "first")
        return await step.run("second", lambda: effect("second", current_step().attempt))

    lab.sim.inject("kill", on="effect", nth=2)
    assert (await lab.play(body)).result == 2
    assert (told, lab.effects) == ([None, ("second", 1)], ["first", "second", "second"])


@in_lab("trio")
async def test_a_step_that_always_resets_its_agent_slows_down_and_then_fails(lab):
    async def body(step, agent):
        await step.run("crash", lambda: (effect("try"), agent.ctx.abort()))

    lab.body = body
    await lab.start("flow", id="r")
    run = await lab.after(DAY)
    assert run.status == "failed" and f"cut off {MAX_CUT_OFFS} times" in run.error
    times = [each.time for each in lab.sim.effects]
    assert len(times) == MAX_CUT_OFFS and times[-1] - times[-2] >= 300


@in_lab()
async def test_a_step_that_runs_at_most_once_fails_after_a_crash_until_someone_retries(lab):
    lab.sim.inject("power_loss", on="effect")
    run = await lab.play(lambda step, _: step.run("wire", effect, "wire", at_most_once=True))
    assert run.status == "failed" and "may have run" in run.error
    assert lab.effects == ["wire"]
    await lab.retry("r")
    assert (await lab.settled()).status == "completed"


@in_lab("trio")
async def test_a_step_that_runs_at_most_once_is_not_retried_after_an_error(lab):
    await lab.play(lambda step, _: step.run("wire", refuse, OSError(), at_most_once=True))
    assert lab.effects == ["try"]


@in_lab("trio")
async def test_a_sleep_until_a_date_never_ends_early(lab):
    moment = NOON + timedelta(seconds=0.75)

    async def body(step, agent):
        await step.sleep_until("wait", moment)
        return agent.ctx.now()

    assert (await lab.play(body)).wake_at == moment.timestamp()
    assert (await lab.after(DAY)).result == moment.timestamp()


@in_lab()
async def test_events_of_one_name_are_read_in_order_whether_early_or_late(lab):
    async def body(step, agent):
        await step.sleep("first", 60)
        return [(await step.wait_for(f"vote {n}", event="vote", type=Point)).x for n in range(3)]

    await lab.play(body)
    await lab.send("r", "vote", Point(1))
    await lab.send("r", "vote", Point(2))
    run = await lab.after(DAY)
    assert (run.reason, run.waiting_for, run.wake_at) == ("event", ["vote 2"], None)
    await lab.send("r", "vote", {"x": 3})
    assert (await lab.settled()).result == [1, 2, 3]
    assert await lab.send("r", "vote") is False


@pytest.mark.parametrize(("sent_after", "outcome"), [(30, "completed"), (90, "failed")])
@in_lab("trio")
async def test_an_event_counts_by_when_it_was_sent_and_not_when_it_is_read(
    lab, sent_after, outcome
):
    await lab.play(lambda step, _: step.wait_for("review", timeout=60))
    await lab.pause("r")
    await lab.sim.advance(sent_after)
    await lab.send("r", "review")
    await lab.sim.advance(DAY)
    await lab.resume("r")
    assert (await lab.settled()).status == outcome


@in_lab()
async def test_a_wait_that_times_out_raises_a_timeout_error(lab):
    async def body(step, agent):
        try:
            await step.wait_for("review", timeout=timedelta(days=3))
        except TimeoutError as error:
            return str(error)

    await lab.play(body)
    assert (await lab.after(3 * DAY - 1)).status == "waiting"
    assert "no 'review' event came in time" in (await lab.after(1)).result


@in_lab("trio")
async def test_an_event_of_the_wrong_shape_is_named_and_a_retry_waits_again(lab):
    lab.sim.expect_error(TypeError)
    await lab.play(lambda step, _: step.wait_for("vote", type=Point))
    await lab.send("r", "vote", {"x": "one"})
    assert '`$.x`. The event was {"x":"one"}' in (await lab.settled()).error
    await lab.send("r", "vote", {"x": 1})
    await lab.retry("r")
    assert (await lab.settled()).result == {"x": 1}


@in_lab()
async def test_an_approval_says_who_and_when_and_never_counts_for_the_next_one(lab):
    async def body(step, agent):
        first = await step.wait_for_approval("manager")
        with pytest.raises(StepRejectedError, match="cfo rejected it: Too much"):
            await step.wait_for_approval("finance")
        return first.by, first.at

    assert (await lab.play(body)).reason == "approval"
    await lab.sim.advance(DAY)
    answered_at = lab.sim.now
    double_click = await lab.inside(
        lambda agent: [agent.workflows.approve("r", by=who) for who in ("ann", "bob")]
    )
    assert double_click == [True, False]
    assert (await lab.settled()).waiting_for == ["finance"]
    await lab.send("r", "finance", {"approved": True})  # An event is no approval.
    assert (await lab.settled()).waiting_for == ["finance"]
    with pytest.raises(WorkflowError, match="Say which one with step="):
        await lab.approve("r", by="ann")
    await lab.reject("r", by="cfo", reason="Too much", step="finance")
    assert (await lab.settled()).result == ("ann", answered_at)


@in_lab("trio")
async def test_an_approval_after_its_deadline_does_not_count(lab):
    await lab.play(lambda step, _: step.wait_for_approval("manager", timeout=60))
    await lab.pause("r")
    await lab.sim.advance(61)
    assert await lab.approve("r", by="ann") is False
    await lab.resume("r")
    assert "nobody answered in time" in (await lab.settled()).error


@in_lab()
async def test_a_status_line_is_announced_once_however_often_the_code_is_replayed(lab):
    async def body(step, agent):
        for round in range(2):
            step.status(f"begun {round}")
            step.status(f"waiting {round}")
            await step.wait_for(f"go {round}")

    await lab.play(body)
    for event in ("other", "go 0", "other"):
        await lab.send("r", event)
        run = await lab.after(60)
    assert lab.progress == ["begun 0", "waiting 0", "begun 1", "waiting 1"]
    assert run.progress == "waiting 1"


@in_lab("trio")
async def test_status_lines_from_inside_a_step_hide_no_later_one(lab):
    async def body(step, agent):
        await step.run("copy", lambda: [step.status(f"file {n}") for n in range(3)])
        await step.sleep("rest", 60)
        step.status("copied")

    await lab.play(body)
    await lab.sim.advance(61)
    assert lab.progress == ["file 0", "file 1", "file 2", "copied"]


@in_lab()
async def test_a_timeout_of_the_codes_own_fails_the_run_rather_than_repeat_the_step(lab):
    async def body(step, agent):
        with anyio.move_on_after(1):
            await step.run("slow", anyio.sleep, 5)
        await step.sleep("rest", 60)

    assert "Give the step a timeout= instead" in (await lab.play(body)).error


class Tally(msgspec.Struct):
    stage: str = "new"
    count: int = 0


class Typed(Errands, Agent[Tally]):
    initial_state = Tally()


@in_lab(cls=Typed)
async def test_state_steps_are_not_repeated_by_a_replay(lab):
    async def body(step, agent):
        await step.set_state("begin", Tally("begun", 1))
        await step.sleep("rest", 60)
        await step.merge_state("finish", {"stage": "done"})
        await step.merge_state("slip", {"stgae": "lost"})

    lab.sim.expect_error(TypeError)
    await lab.play(body)
    await lab.inside(lambda agent: agent.set_state(Tally("begun", 7)))
    assert "no field 'stgae'" in (await lab.after(60)).error
    assert await lab.inside(lambda agent: agent.state) == Tally("done", 7)


@in_lab()
async def test_a_name_used_twice_fails_the_run_even_if_the_code_catches_errors(lab):
    async def body(step, agent):
        for _ in range(2):
            try:
                await step.run("pay", effect, "pay")
            except Exception:
                effect("caught")

    run = await lab.play(body)
    assert run.status == "failed" and "Two steps have the name 'pay'" in run.error
    assert lab.effects == ["pay"]


def either() -> Hold | Point: ...


async def nested(step, agent):
    await step.run("outer", step.sleep, "inner", 1, retry=ONCE)


@pytest.mark.parametrize(
    ("body", "cure"),
    [
        (nested, "Steps do not nest"),
        (lambda step, _: step.run("a", anyio.sleep(1)), "not the result of a call"),
        (lambda step, _: step.run(print, "a"), "name, which comes first"),
        (lambda step, _: step.run("a", either), "could not be read back"),
        (lambda step, _: step.run("a", print, undo=divmod), "only that step's result"),
        (lambda step, _: step.run("a", lambda: "\ud800"), "cannot be kept"),
        (lambda step, _: step.run("undo:a", print), "kept for undos"),
        (lambda step, _: step.run("a", print, retry=3), "RetryOptions"),
        (lambda step, _: step.run("a", print, timeout=0), "above 0"),
        (lambda step, _: step.run("a", print, undo="release"), "undo must be a function"),
        (lambda step, _: step.run("a", print, at_most_once=True, retry=RetryOptions()), "retries"),
        (lambda step, _: step.sleep("a", "1h"), "seconds or a timedelta"),
        (lambda step, _: step.sleep_until("a", datetime(2030, 1, 1)), "no time zone"),
    ],
)
@in_lab("trio")
async def test_a_mistake_in_a_step_fails_the_run_with_the_cure(lab, body, cure):
    lab.sim.expect_error(TypeError)
    assert cure in (await lab.play(body)).error


@in_lab()
async def test_clean_up_code_starts_no_step_when_a_waiting_run_leaves_memory(lab):
    async def body(step, agent):
        try:
            await step.wait_for("go")
        finally:
            await step.run("release", effect, "release")

    await lab.play(body)
    assert ((await lab.after(DAY)).status, lab.effects) == ("waiting", [])
    await lab.send("r", "go")
    assert ((await lab.settled()).status, lab.effects) == ("completed", ["release"])


def test_a_workflow_is_checked_when_it_is_declared():
    with pytest.raises(TypeError, match="async def"):
        workflow(lambda self, step: None)
    with pytest.raises(TypeError, match=r"forgetful\(self, step"):

        @workflow
        async def forgetful(self): ...

    with pytest.raises(RuntimeError, match="No step is running"):
        current_step()


def test_a_class_may_keep_its_own_use_of_the_name_workflows():
    class Old(Errands, Agent):
        async def on_start(self):
            self.workflows = ["mine"]

    async def scenario(sim):
        assert await Lab(sim, Old).inside(lambda agent: agent.workflows) == ["mine"]

    simulate(App(Old), scenario)


@in_lab("trio")
async def test_an_unknown_run_is_an_error_that_names_it(lab):
    assert await lab.get("gone") is None
    for call in (lab.send("gone", "go"), lab.cancel("gone"), lab.approve("gone")):
        with pytest.raises(WorkflowError, match="no workflow run 'gone'"):
            await call
