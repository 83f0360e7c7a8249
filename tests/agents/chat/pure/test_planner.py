"""What a model is shown, for any history and any limits."""

import pytest
from hypothesis import given, settings, strategies as st

from agentsrt import Message
from agentsrt.agents.chat.loop.prompt import model_messages
from agentsrt.agents.chat.window import budget
from agentsrt.agents.chat.window.pieces import pieces_of
from agentsrt.agents.chat.window.planner import EARLIER_MESSAGES, plan
from agentsrt.agents.chat.window.shorten import MAX_OLD_TEXT_CHARS, with_older_shortened
from agentsrt.agents.chat.window.sizes import UNLIMITED, Size, messages_size, text_tokens
from agentsrt.agents.chat.window.state import Budget, Marks
from agentsrt.agents.models.overflow import Overflow
from agentsrt.agents.models.scripted import problem_in
from agentsrt.models import Text, ToolResult
from agentsrt.think.session.compactor import is_kept
from support.windowed import SCRIPTS, photo, text_of

OVERHEAD = Size(50, 200)
SLACK = Size(700, 2000)
"""For the notes, and for the least of the newest step."""
quick = settings(derandomize=True, max_examples=60, deadline=None)

words = st.builds(
    str.__mul__, st.sampled_from(list(SCRIPTS.values())), st.sampled_from([1, 3, 40, 600])
)
texts = st.builds(lambda text: {"type": "text", "text": text}, words)
photos = st.builds(photo, st.sampled_from([100, 20_000]))
outputs = words | photos.map(lambda p: {"media": {"url": p["url"], "mediaType": p["mediaType"]}})
tools = st.sampled_from(["look", "look", "look", "load_context"])
steps = st.lists(st.tuples(tools, words, outputs), max_size=3)
exchanges = st.tuples(st.lists(texts | photos, min_size=1, max_size=3), steps, st.none() | texts)
limits = st.builds(
    Size,
    st.integers(0, 20_000),
    st.integers(0, 100_000) | st.just(UNLIMITED.bytes),
    st.integers(0, 5) | st.just(UNLIMITED.files),
)


def step(id, name, input, output):
    call = {"type": f"tool-{name}", "toolCallId": id, "input": {"about": input}}
    return [{"type": "step-start"}, call | {"state": "output-available", "output": output}]


def history_of(exchanges):
    messages = []
    for n, (asked, calls, answer) in enumerate(exchanges):
        parts = [part for k, each in enumerate(calls) for part in step(f"c{n}.{k}", *each)]
        parts += [{"type": "step-start"}, answer] if answer else []
        messages += [Message(f"q{n}", "user", asked), Message(f"a{n}", "assistant", parts)]
    return messages


histories = st.lists(exchanges, min_size=1, max_size=8).map(history_of)


def planned(messages, limits, marks=None):
    return plan(pieces_of(messages, is_kept), marks or Marks(), OVERHEAD, limits)


def said(plan):
    return "\n".join(text_of(part) for each in plan.messages for part in each.content)


@quick
@given(histories, limits)
def test_a_plan_is_valid_holds_the_question_and_fits_if_the_question_does(messages, limits):
    made, (question,) = planned(messages, limits), model_messages([messages[-2]])
    assert problem_in(made.messages) is None
    assert question in made.messages
    assert made.size == OVERHEAD + messages_size(made.messages)
    assert made.size.fits(limits) or not (made.needed + SLACK).fits(limits)


@quick
@given(histories, limits)
def test_a_history_is_shown_whole_or_the_model_is_told_that_it_is_not(messages, limits):
    made, whole = planned(messages, limits), planned(messages, UNLIMITED)
    assert whole.messages == model_messages(messages, is_kept)
    if made.messages != whole.messages:
        assert not whole.size.fits(limits)
        assert any(sign in said(made) for sign in ("left out", "truncated", "no longer shown"))


@quick
@given(histories, limits)
def test_planning_again_from_the_marks_changes_nothing(messages, limits):
    first = planned(messages, limits)
    again = planned(messages, limits, first.marks)
    if first.size.fits(limits):
        assert (again.messages, again.drops_more) == (first.messages, False)


def chatter(count, text="The ferry leaves at nine tomorrow. " * 10):
    return history_of(
        [([{"type": "text", "text": text}], [], {"type": "text", "text": text})] * count
    )


def test_a_growing_chat_is_cut_seldom_and_from_its_start():
    marks, cuts, before = Marks(), 0, []
    for count in range(1, 200):
        made = planned(chatter(count)[:-1], Size(10_000, 10**9, 10), marks)
        cuts += made.messages[: len(before)] != before
        marks, before = made.marks, made.messages
    assert 5 <= cuts <= 8
    assert before[0].content == [Text(EARLIER_MESSAGES)] and before[1].role == "user"


def test_a_loaded_document_outlasts_the_messages_around_it_until_it_alone_is_too_much():
    document = "Refunds need a manager. " * 200
    loading = Message("load", "assistant", step("c", "load_context", "refunds", document))
    messages = [Message.user("Refunds?", "first"), loading, *chatter(50)[:-1]]
    roomy, tight = (planned(messages, Size(tokens, 10**9, 10)) for tokens in (3000, 1000))
    assert document in said(roomy) and "Refunds?" not in said(roomy)
    assert roomy.marks.kept_ids == ["load"]
    assert "Refunds need" not in said(tight) and "load it again" in said(tight)


def test_steps_that_are_left_out_are_named_so_that_they_are_not_made_again():
    parts = [part for n in range(30) for part in step(f"c{n}", "send", "word " * 200, "Sent.")]
    messages = [Message.user("Mail them all.", "q"), Message("a", "assistant", parts)]
    made = planned(messages, Size(3000, 10**9, 10))
    shown = sum(isinstance(part, ToolResult) for each in made.messages for part in each.content)
    assert f"{30 - shown} of send" in said(made) and EARLIER_MESSAGES not in said(made)


def test_one_huge_result_is_cut_rather_than_the_history_dropped():
    reply = Message("a", "assistant", step("c", "read", "it", "figures " * 10_000))
    made = planned([*chatter(3), Message.user("Read it.", "q"), reply], Size(4000, 10**9, 10))
    assert not made.drops_more and made.size.tokens > 3500
    assert "original length: 80000. There is no room for the rest" in said(made)


@pytest.mark.parametrize(("words", "is_signed"), [(1300, True), (5000, False)])
def test_signed_reasoning_stays_whole_beside_cut_results_unless_it_crowds_them(words, is_signed):
    signed = {"anthropic": {"signature": "abc"}}
    thought = {"type": "reasoning", "text": "hmm " * words, "providerMetadata": signed}
    calls = [step(f"c{n}", "read", "it", "figures " * 10_000)[1] for n in range(4)]
    reply = Message("a", "assistant", [{"type": "step-start"}, thought, *calls])
    made = planned([Message.user("Read them.", "q"), reply], Size(4500, 10**9, 10))
    assert made.size.tokens <= 4500
    assert (made.messages[1].content[0].provider_data == signed) == is_signed


@pytest.mark.parametrize(("role", "is_whole"), [("assistant", True), ("user", False)])
def test_a_summary_stays_whole_but_not_a_users_message_with_such_an_id(role, is_whole):
    old = Message("compaction_1", role, [{"type": "text", "text": "x" * 2 * MAX_OLD_TEXT_CHARS}])
    assert (with_older_shortened([old, *chatter(10)], is_kept)[0] == old) == is_whole


# Five times each sentence, as OpenAI's cl100k_base and o200k_base tokenizers count it.
@pytest.mark.parametrize(
    ("sentence", "counts"),
    [
        ("火车明天早上九点从北站出发，请带上车票和一些水。", (135, 115)),  # noqa: RUF001
        ("電車は明日の朝九時に北駅を出発しますので、切符と水を持ってきてください。", (195, 140)),
        ("기차는 내일 아침 아홉 시에 북역에서 출발하니 표와 물을 가져오세요. ", (181, 136)),
        ("รถไฟออกจากสถานีเหนือพรุ่งนี้เช้าเวลาเก้าโมง กรุณานำตั๋วและน้ำมาด้วย ", (335, 141)),
        (
            "يغادر القطار المحطة الشمالية في التاسعة صباح الغد، لذا يرجى إحضار تذكرتك وبعض الماء. ",
            (271, 136),
        ),
    ],
)
def test_the_estimate_is_near_real_tokenizers_in_any_script(sentence, counts):
    assert min(counts) * 0.9 <= text_tokens(sentence * 5) <= max(counts)


@quick
@given(st.integers(1000, 10**6), st.floats(0.3, 3), st.sampled_from(["tokens", "bytes", "files"]))
def test_each_refusal_lowers_a_limit_and_the_last_leaves_only_what_is_needed(tokens, ratio, kind):
    known = budget.after_count(Budget(), tokens, 0, int(tokens * ratio))
    size, needed = Size(tokens, tokens * 4, tokens), Size(100, 400, 1)
    for refusals in range(budget.MAX_REFUSALS):
        known = budget.after_refusal(known, Overflow(kind), size, needed, refusals, 0)
        assert not size.fits(budget.limits_of(known))
    assert getattr(budget.limits_of(known), kind) <= getattr(needed, kind)
    assert budget.limits_of(budget.current(known, budget.LIMIT_LIFETIME)) == UNLIMITED
