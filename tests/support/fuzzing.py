"""Valid messages with a few things wrong, which get much further than noise does."""

import copy
import json
import logging
from contextlib import contextmanager

from hypothesis import HealthCheck, Phase, settings, strategies as st

from agentsrt.runtime.diagnostics import logs
from agentsrt.testing import simulate

MAX_CHANGES = 3
TOO_DEEP = "[" * 3000 + "]" * 3000

quickly = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=120,
    phases=[Phase.explicit, Phase.generate],  # Shrinking a simulation takes minutes.
    suppress_health_check=list(HealthCheck),
)

odd_text = st.sampled_from(["", "\0", "\ud83d", "a\ud800b", "é☃😀", "x" * 300, "../..", "%", "\n"])
odd_numbers = st.sampled_from([-1, 0, 1, 2**31, 2**63, -(2**63) - 1, 10**40, 0.5, 1e308])
json_values = st.recursive(
    st.none() | st.booleans() | odd_numbers | odd_text | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(odd_text, inner, max_size=2),
    max_leaves=4,
)


def _places(value):
    """Every (container, key) inside a value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _places(value[key])


@st.composite
def mutated(draw, samples):
    """One of the samples, with parts replaced, dropped, repeated or taken from another."""
    root = [copy.deepcopy(draw(st.sampled_from(samples)))]
    donors = [container[key] for container, key in _places(samples)]
    for _ in range(draw(st.integers(0, MAX_CHANGES))):
        container, key = draw(st.sampled_from(list(_places(root))[::-1]))
        change = draw(st.sampled_from(["replace", "borrow", "drop", "repeat"]))
        if change == "drop" and container is not root:
            del container[key]
        elif change == "repeat" and isinstance(container, list):
            container.append(copy.deepcopy(container[key]))
        elif change == "borrow":
            container[key] = copy.deepcopy(draw(st.sampled_from(donors)))
        else:
            container[key] = draw(json_values)
    return root[0]


@st.composite
def spliced(draw, texts, noise):
    """Mostly one of the texts as it is, and now and then with a piece swapped for noise."""
    text = draw(texts)
    if draw(st.integers(0, 4)) < 4:
        return text
    start = draw(st.integers(0, len(text)))
    return text[:start] + draw(noise) + text[start + draw(st.integers(0, 8)) :]


def messages_like(samples, encode=json.dumps):
    noise = st.sampled_from([TOO_DEEP, "1e999", "NaN", "9" * 5000, '"\\ud83d"'])
    return spliced(mutated(samples).map(encode), noise | st.text(max_size=3))


@contextmanager
def raising_logged_errors(is_expected):
    """The server outlives most bugs, so a logged traceback is what a crash looks like."""
    crashes, earlier = [], getattr(logs.diverted, "to", None)

    def hear(level, event, fields):
        error = fields.get("exc_info")
        if level >= logging.ERROR and error is not None and not is_expected(error):
            crashes.append(error)
        if earlier is not None:
            earlier(level, event, fields)

    logs.diverted.to = hear
    try:
        yield
    finally:
        logs.diverted.to = earlier
        if crashes:
            raise crashes[0]


def survives(app, scenario, is_expected=lambda error: False):
    """Fails if the run hangs, breaks an invariant, or logs an error that is not expected."""

    async def watched(sim):
        with raising_logged_errors(is_expected):
            await scenario(sim)

    simulate(app, watched)
