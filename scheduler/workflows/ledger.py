"""Writes down what becomes of one run's steps."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING

from agentsrt.runtime.context import instance_of
from agentsrt.scheduler.workflows.errors import StepError, StepRejectedError, StepTimeoutError
from agentsrt.scheduler.workflows.operations import key_of
from agentsrt.scheduler.workflows.order import AnswerOrder
from agentsrt.scheduler.workflows.records import Failure, Run, Step
from agentsrt.scheduler.workflows.values import short

if TYPE_CHECKING:
    from agentsrt.scheduler.workflows.dispatcher import Dispatcher

_ERRORS = {"error": StepError, "timeout": StepTimeoutError, "rejected": StepRejectedError}


class Ledger:
    def __init__(self, dispatcher: Dispatcher, run: Run, on_waiter: Callable[[], None]) -> None:
        self.dispatcher = dispatcher
        self.actor = dispatcher.actor
        self.ctx = dispatcher.actor.ctx
        self.table = table = dispatcher.table
        self.run = run
        """As it was when the replay began. `stored` gives it as it is now."""
        self.journal = table.journal(run)
        numbers = self.journal.numbers()
        self.unanswered = self.journal.unnumbered()
        """As they were when the replay began."""
        self._names = {*numbers, *(step.name for step in self.unanswered)}
        self.order = AnswerOrder(numbers, on_waiter)
        self.is_replaying = bool(numbers)
        self.is_undoing = False
        self._glanced: Run | None = None
        self._glanced_at: tuple[int, int] | None = None
        self._last_seq = max(numbers.values(), default=0)
        self._work = run.as_work()
        self._causes: dict[str, Exception] = {}

    def stored(self) -> Run | None:
        """`None` once the run has been deleted or restarted."""
        run = self.table.get(self.run.id)
        return run if run is not None and run.token == self.run.token else None

    def earlier_entry(self, name: str) -> Step | None:
        """For the first call of this name in a pass. Most steps are new, and need no query."""
        return self.journal.get(name) if name in self._names or self.is_undoing else None

    def _glance(self) -> Run | None:
        """`stored`, not to be changed. Each step asks several times, and it seldom differs."""
        if self._glanced_at != self.table.version:
            self._glanced, self._glanced_at = self.stored(), self.table.version
        return self._glanced

    def may_advance(self) -> bool:
        if (run := self._glance()) is None or run.status != "running":
            return False
        return run.ending is None or self.is_undoing

    def succeed(self, step: Step, value: str) -> None:
        step.value, step.error = value, None
        self._answer(step)
        self.tell("workflow:step:finish", step)

    def fail(self, step: Step, failure: Failure, text: str, cause: Exception | None = None) -> None:
        step.failure, step.error = failure, short(text.strip())
        if cause is not None:
            step.error_type, self._causes[step.name] = type(cause).__name__, cause
        self._answer(step)
        self.tell("workflow:step:give_up", step, error=step.error)

    def put_off(self, step: Step, delay: float) -> None:
        step.state, step.until = "approved", self.ctx.now() + delay if delay else None
        self.save(step)

    def error_of(self, step: Step) -> StepError:
        """Only the replay in which the step failed still has the cause."""
        assert step.failure is not None
        text = f"The step {step.name!r} failed: {step.error}"
        error = _ERRORS[step.failure](text, step.name, step.error_type)
        error.__cause__ = self._causes.pop(step.name, None)
        return error

    def tell(self, event: str, step: Step, **more: object) -> None:
        key = key_of(self.run, step)
        about = {"run_id": self.run.id, "step": step.name, "attempt": step.attempts, "key": key}
        self.actor.emit(event, about | more)

    def _answer(self, step: Step) -> None:
        self._last_seq += 1
        step.state, step.seq = "answered", self._last_seq
        self.save(step)
        self.order.owed[step.name] = None
        instance_of(self.ctx).suspects.note_progress(self._work)

    def save(self, step: Step) -> None:
        if self._glance() is not None:
            self.journal.save(step)
