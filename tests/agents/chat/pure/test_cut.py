from hypothesis import given, strategies as st

from agentsrt.agents import wire
from agentsrt.agents.chat.messages.tool_states import cut


def test_a_cut_text_gives_its_length_and_how_to_get_the_rest():
    assert cut("x" * 900, 80, "Ask for page 2.").endswith(
        "x… [truncated, original length: 900. Ask for page 2.]"
    )


def test_a_second_cut_keeps_the_first_ones_length_and_advice():
    twice = cut(cut("x" * 9000, 500, "The rest is gone."), 100, "Load it [by id].")
    assert twice.endswith(
        "x… [truncated, original length: 9000. Load it (by id). The rest is gone.]"
    )


def test_a_mark_inside_a_value_is_not_taken_for_the_whole_texts():
    text = wire.to_json(["y" * 300, cut("x" * 9000, 100)])
    assert cut(text, 200).endswith(f"length: {len(text)}. A part of it had been cut before.]")


@given(st.integers(0, 2000), st.lists(st.integers(40, 2000), min_size=1, max_size=4), st.booleans())
def test_any_row_of_cuts_fits_and_gives_the_true_length(length, limits, advises):
    text, advice = "x" * length, "Ask for less." * advises
    for limit in limits:
        text = cut(text, limit, advice)
        assert len(text) <= limit and cut(text, limit, advice) == text
    assert text == "x" * length or f"original length: {length}" in text
    assert text.count("[truncated") <= 1 and text.count("Ask for less.") <= 1
