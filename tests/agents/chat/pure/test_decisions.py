"""When recovery gives up, and how a probe is answered."""

from itertools import product

import pytest
from hypothesis import given, strategies as st
from msgspec.structs import replace

from agentsrt import ChatRecovery
from agentsrt.agents.chat.browser.resume import Answer, Situation, answer_probe
from agentsrt.agents.chat.recovery.budget import INCIDENT_LIFETIME, detect, error_backoff, spent
from support.strategies import quick

detections = st.tuples(
    st.sampled_from(["death", "stall", "error"]),
    st.sampled_from([0, 1, 6000]),
    st.sampled_from([-5, 0, 29, 30, 301, INCIDENT_LIFETIME]),
)


@quick
@given(st.lists(detections, min_size=10, max_size=10), st.integers(1, 5), st.integers(1, 5))
def test_any_run_of_interruptions_exhausts_within_the_budgets(events, deaths, attempts):
    budget = ChatRecovery(max_interrupted_attempts=deaths, max_attempts=attempts)
    incident, progress, now, reasons = None, 0, 0, []
    for cause, work, wait in events[: deaths + attempts - 1]:
        progress, now = progress + work, now + wait
        incident = detect(incident, cause, progress, now)
        reasons.append(spent(incident, budget))
    assert reasons[-1] is not None


def test_stalls_further_apart_than_an_incident_lives_are_still_bounded():
    incident = None
    for number in range(10):
        incident = detect(incident, "stall", number, number * 2 * INCIDENT_LIFETIME)
    assert spent(incident, ChatRecovery()) == "max_attempts_exceeded"


def test_the_first_reason_that_applies_is_given():
    causes = {
        "interrupted_attempts_exceeded": {"deaths": 5},
        "work_budget_exceeded": {"progress": 10_001},
        "no_progress_timeout": {"detected_at": 301},
        "recovery_aborted": {},
        "max_attempts_exceeded": {"attempt": 11},
    }
    at_the_limits = {"deaths": 4, "progress": 10_000, "detected_at": 300, "attempt": 10}
    for chosen in product([False, True], repeat=len(causes)):
        reasons = [reason for reason, applies in zip(causes, chosen, strict=True) if applies]
        fields = {key: value for reason in reasons for key, value in causes[reason].items()}
        incident = replace(detect(None, "death", 0, 0), **at_the_limits | fields)
        reason = spent(incident, ChatRecovery(), app_gave_up="recovery_aborted" in reasons)
        assert reason == next(iter(reasons), None)


def test_quick_restarts_are_one_attempt_and_progress_resets_all_but_deaths():
    incident, attempts = None, []
    for progress, now in [(0, 0), (0, 29), (0, 59), (1, 100)]:
        incident = detect(incident, "death", progress, now)
        attempts.append(incident.attempt)
    assert (attempts, incident.deaths) == ([1, 1, 2, 1], 4)


def test_backoff_doubles_to_30_and_follows_a_provider_to_60():
    first = detect(None, "error", 0, 0)
    delays = [error_backoff(replace(first, live_retries=n)) for n in (1, 2, 5, 6, 5000)]
    assert delays == [1, 2, 16, 30, 30]
    assert [error_backoff(replace(first, retry_after=n)) for n in (0.1, 45, 900)] == [1, 45, 60]


@pytest.mark.parametrize("value", [0, -1, float("nan"), "3", None])
def test_a_budget_must_be_a_positive_number(value):
    with pytest.raises(ValueError, match="max_attempts must be a number above 0"):
        ChatRecovery(max_attempts=value)


def test_a_probe_gets_the_first_answer_that_applies():
    table = [
        (["is_streaming", "stream_is_anothers"], Answer.OWNED_BY_ANOTHER),
        (["is_streaming"], Answer.OFFER_STREAM),
        (["expects_continuation"], Answer.PENDING),
        (["has_terminal_error"], Answer.OFFER_ERROR),
        (["has_turn"], Answer.PENDING),
        ([], Answer.IDLE),
    ]
    names = sorted({name for needs, _ in table for name in needs})
    for values in product([False, True], repeat=len(names)):
        facts = dict(zip(names, values, strict=True))
        expected = next(answer for needs, answer in table if all(map(facts.get, needs)))
        assert answer_probe(Situation(**facts)) is expected
