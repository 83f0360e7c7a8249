import logging
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings, strategies as st

from agentsrt.runtime import errors
from agentsrt.scheduler.cron import next_cron_time
from agentsrt.scheduler.events import level_of
from agentsrt.scheduler.failures import Failure, classify, describe

THURSDAY = datetime(2026, 1, 1, tzinfo=UTC)
quick = settings(derandomize=True, max_examples=60, deadline=None, database=None)


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("* * * * *", "2026-01-01T00:01:00"),
        ("15 * * * * *", "2026-01-01T00:00:15"),
        ("@Weekly", "2026-01-04T00:00:00"),
        ("0 0 13 * FRI", "2026-01-02T00:00:00"),
        ("0 0 2 * MON", "2026-01-02T00:00:00"),
        ("0 0 */10 * MON", "2026-01-05T00:00:00"),
        ("0 0 */10 * *", "2026-01-11T00:00:00"),
        ("0 0 */1 * MON", "2026-01-05T00:00:00"),
        ("0 0 2 * */3", "2026-01-02T00:00:00"),
        ("0 0 29 2 *", "2028-02-29T00:00:00"),
    ],
)
def test_cron_matches_in_utc_on_either_day_field(expression, expected):
    time = next_cron_time(expression, THURSDAY.timestamp())
    assert datetime.fromtimestamp(time, UTC).isoformat() == expected + "+00:00"


@quick
@given(st.floats(1e9, 4e9), st.sampled_from([1, 2, 5, 15, 30]))
def test_cron_gives_the_first_match_after_now(now, step):
    whole = int(round(now, 6))
    assert next_cron_time(f"*/{step} * * * *", now) == (whole // (step * 60) + 1) * step * 60


@quick
@given(st.lists(st.text("0123*/,-#LW", min_size=1, max_size=4), min_size=4, max_size=7))
def test_any_text_is_a_cron_expression_or_a_value_error(fields):
    time = None
    with suppress(ValueError):
        time = next_cron_time(" ".join(fields), THURSDAY.timestamp())
    assert time is None or time > THURSDAY.timestamp()


@quick
@given(
    st.lists(st.booleans(), max_size=10),
    st.sampled_from(
        [
            (errors.CodeUpdatedError, Failure.SUPERSEDED),
            (errors.ScriptUpgradedError, Failure.SUPERSEDED),
            (errors.MemoryLimitError, Failure.OUT_OF_MEMORY),
            (MemoryError, Failure.OUT_OF_MEMORY),
            (errors.ConnectionLostError, Failure.TRANSIENT),
            (errors.AbortedError, Failure.ORDINARY),
        ]
    ),
)
def test_an_error_is_recognised_among_the_first_eight_of_a_chain(wrappers, case):
    error, expected = case[0](), case[1]
    for grouped in wrappers:
        error = ExceptionGroup("", [error]) if grouped else errors.caused_by(KeyError(), error)
    assert classify(error) is (expected if len(wrappers) < 8 else Failure.ORDINARY)


def test_an_error_with_a_circular_cause_and_no_text_is_ordinary():
    class MuteError(Exception):
        def __str__(self):
            raise TypeError

    error = MuteError()
    error.__cause__ = error
    assert (classify(error), describe(error)) == (Failure.ORDINARY, "MuteError")


@pytest.mark.parametrize(
    ("level", "types"),
    [
        (logging.WARNING, ["rpc:error", "fiber:run:failed", "job:backlog_warning"]),
        (logging.INFO, ["connect", "destroy", "schedule:create", "chat:recovery:attempt"]),
        (logging.DEBUG, ["rpc", "state:update", "queue:create"]),
    ],
)
def test_events_are_logged_by_importance(level, types):
    assert {level_of(each) for each in types} == {level}
