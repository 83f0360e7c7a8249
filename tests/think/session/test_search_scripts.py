# ruff: noqa: RUF001
import unicodedata

import pytest
from hypothesis import given, settings, strategies as st

from agentsrt import Message
from agentsrt.think import AgentSearchProvider
from agentsrt.think.session.terms import place_in, terms
from support.sessions import inside

# A text, what is found in it, and what is not.
TEXTS = [
    ("第一行\n第二行", ["第一行 第二行"], ["行第"]),
    (
        "我们订了星期一的渡轮船票。明天出发",
        ["渡轮", "票", "星期一的渡轮", "船票 明天"],
        ["轮渡", "票明"],
    ),
    ("请把订单12345存到Redis里面", ["redis", "12345", "redis里", "ＲＥＤＩＳ"], ["red", "234"]),
    (
        "月曜日のﾌｪﾘｰとパスを予約しました",
        ["予約", "フェリー", "ﾊﾟｽ", "の", "ました"],
        ["バス", "ハス"],
    ),
    ("ฉันชอบกินข้าวผัด ราคา ๕๐บาท", ["ข้าว", "กิน", "๕๐", "ผัด ราคา"], ["ขาว", "กน", "กัน"]),
    ("ຂ້ອຍມັກກິນເຂົ້າ", ["ເຂົ້າ", "ກິນ"], ["ເຂົາ"]),
    ("ខ្ញុំចូល\u200bចិត្ត\u200bញ៉ាំបាយ", ["បាយ", "ចូលចិត្ត", "ចិត្ត"], ["ចុល"]),
    ("ကျွန်တော်ထမင်းစားတယ်", ["ထမင်း", "စား"], ["ထမန်း"]),
    ("내일 학교에서 API를 나 무엇", ["학교", "학교에서", "api", "내일 학교"], ["하", "나무"]),
    ("मुझे किताब पढ़ना पसंद है", ["किताब", "पढ़ना", "है"], ["कातिब", "क", "हो", "ताब"]),
    ("நான் பால் குடித்தேன்", ["பால்", "நான்"], ["பல்", "புல்", "ப"]),
    ("كَتَبَ أحمد رسـالة", ["كتب", "كَتَبَ", "احمد", "رسالة"], ["ك", "تب"]),
    ("שָׁלוֹם בית־ספר", ["שלום", "שָׁלוֹם", "ספר"], ["ש", "לו"]),
    ("کتاب\u200cها", ["کتاب"], ["تاب"]),
    ("Tiếng Việt, café, мой дом", ["việt", "viet", "cafe", "café", "МОЙ"], ["vie", "мои"]),
    ("Thanks🥰 Acme™ ❤️loves… run\u00adning", ["thanks", "acme", "love", "runs", "🥰"], ["acmetm"]),
]


@pytest.mark.parametrize("form", ["NFC", "NFD"])
async def test_a_word_is_found_in_any_script_and_a_look_alike_is_not(machine, form):
    async def check(agent):
        knowledge, (tool,) = AgentSearchProvider(agent), agent.sessions.tools()
        for text, present, absent in TEXTS:
            text = unicodedata.normalize(form, text)
            agent.session.clear_messages()
            agent.session.append_message(Message.user(text))
            await knowledge.set("note", text)
            for query in present + absent:
                expected = [text] if query in present else []
                for spelled in (query, unicodedata.normalize("NFD", query)):
                    assert [hit.content for hit in agent.session.search(spelled)] == expected, query
                    assert [hit.content for hit in await tool.run({"query": spelled})] == expected
                    found = await knowledge.search(spelled)
                    assert found == (f"[note]\n{text}" if expected else None), query

    await inside(machine, check)


async def test_no_query_raises(machine):
    odd = [
        '"',
        "「渡轮」？",
        '渡"轮*',
        "\0",
        "\ud800",
        "\u0e49",
        "\ue000",
        "( ) OR",
        "ﷺ" * 2000,
        "^:-",
    ]

    async def check(agent):
        knowledge, (tool,) = AgentSearchProvider(agent), agent.sessions.tools()
        agent.session.append_message(Message.user("坐渡轮去\0ﷺ"))
        await knowledge.set("渡轮时间", "ﷺ")
        for query in odd:
            await knowledge.search(query)
            agent.session.search(query)
            if query != "\ud800":
                await tool.run({"query": query})
        assert agent.session.search("「渡轮」？") and await knowledge.search("时间, 渡轮？")

    await inside(machine, check)


@settings(max_examples=30, deadline=None)
@given(st.lists(st.sampled_from([text for text, *_ in TEXTS]), max_size=40))
def test_a_match_is_traced_back_to_near_its_place_in_the_text(before):
    text = " ".join([*before, "needle", *before])
    assert abs(place_in(text, terms(text).index("needle")) - text.index("needle")) < 100


def test_a_heap_of_marks_on_one_letter_is_cut_short():
    assert len(terms("ก" + "\u0e49\u0e38" * 1000)) < 40


async def test_the_words_of_a_deleted_message_leave_the_file(machine):
    def write_and_delete(agent):
        agent.session.append_message(Message.user("留下", "kept"))
        agent.session.append_message(Message.user("鸚鵡xylophone", "gone"))
        agent.session.delete_messages(["gone"])

    await inside(machine, write_and_delete)
    held = b"".join(each.data for each in machine.drive.files.values())
    assert [word for word in ("留", "鸚", "鵡", "xylophon") if word.encode() in held] == ["留"]
