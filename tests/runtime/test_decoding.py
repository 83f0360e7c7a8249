import pytest

from agentsrt.runtime.decoding import decode_file

TEXTS = ["", "é", "café", "it’s “so” – naïve", "25°C ±2 µm\r\n", "plain\n" * 50_000 + "Zoë\n"]  # noqa: RUF001
MARKED = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.mark.parametrize("text", TEXTS, ids=len)
@pytest.mark.parametrize(
    ("mark", "encoding"), [("", "utf-8"), ("", "cp1252"), *(("\ufeff", each) for each in MARKED)]
)
def test_a_saved_file_gives_its_text_and_its_encoding(text, mark, encoding):
    data = (mark + text).encode(encoding)
    file = decode_file(data)
    assert (file.text, file.has_mark, file.is_binary) == (text, bool(mark), False)
    assert (mark + file.text).encode(file.encoding) == data


@pytest.mark.parametrize(
    "text",
    [
        "\x1b[31mred\x1b[0m é",
        "%PDF-1.7 is a header",
        "a+AGE-b ~{ab~}",
        "\x07",
        '<meta charset="windows-1252">',
    ],
)
def test_utf8_that_looks_like_something_else_is_still_utf8(text):
    file = decode_file(text.encode())
    assert (file.text, file.encoding, file.is_binary) == (text, "utf-8", False)


@pytest.mark.parametrize("data", [b"caf\xe9 \x81\x8d", "déjà vu, café ".encode() + b"\xe9"])
def test_a_stray_byte_is_given_back_as_it_was(data):
    file = decode_file(data)
    assert (file.text.encode(file.encoding, "surrogateescape"), file.is_binary) == (data, False)


@pytest.mark.parametrize("data", [b"\x89PNG\r\n\x1a\n\xff", b"ab\0cd", b"\xff\xfea\0b", bytes(64)])
def test_what_is_not_text_is_binary(data):
    assert decode_file(data).is_binary
