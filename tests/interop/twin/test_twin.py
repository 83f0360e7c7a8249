"""What can be checked of the twin suite without workerd."""

import re

import pytest

from interop.twin.kit import Difference, attempt
from interop.twin.observations import Crash, fault_in, plain
from interop.twin.pages import wanted_pages
from interop.twin.subjects import CASES, cases_of, subjects

DECLARED = Difference("A reason.", workerd=[1], ours=[2])


def test_the_docs_have_exactly_the_declared_differences_and_the_count():
    for page, text in wanted_pages():
        assert page.read_text(encoding="utf-8") == text, "Run `make twin-docs`."


def test_no_case_hides_another_of_its_name():
    for subject in subjects():
        defined = re.findall(r"^(?:async )?def (\w+)", (CASES / f"{subject}.py").read_text(), re.M)
        assert [name for name in cases_of(subject) if defined.count(name) > 1] == []


@pytest.mark.parametrize(
    ("workerd", "ours", "difference"),
    [([1], [1.0], None), ({"a": 1, "b": 2}, {"b": 2, "a": 1}, None), ([1], [2], DECLARED)],
)
def test_a_case_passes_by_agreeing_or_by_differing_as_declared(workerd, ours, difference):
    assert fault_in(workerd, ours, difference) is None


@pytest.mark.parametrize(
    ("workerd", "ours", "difference"),
    [
        ([1], [2], None),
        ([1], [True], None),
        ([1], [1, None], None),
        ({"a": 1}, {"a": 1, "b": None}, None),
        (Crash("Boom."), Crash("Boom."), None),
        (None, None, None),
        ([], [], None),
        ([1], [1], DECLARED),
        ([1], [3], DECLARED),
        ([3], [2], DECLARED),
        ([1], Crash("Boom."), DECLARED),
    ],
)
def test_anything_else_fails(workerd, ours, difference):
    assert fault_in(workerd, ours, difference)


@pytest.mark.parametrize("value", [{1}, float("nan"), {1: 2}, object()])
def test_what_json_would_blur_is_no_observation(value):
    with pytest.raises(TypeError):
        plain([value])


async def test_a_slip_in_a_case_is_not_observed_as_an_error():
    assert await attempt(lambda: 1 / 0, "by zero") == "error: by zero"
    with pytest.raises(AttributeError):
        await attempt(lambda: "".misspelt())
