"""Rewrites text so that SQLite's own tokenizer finds the words of any script.

That tokenizer splits at spaces, punctuation and combining marks. With one of our own, no other
program could check an agent's file, so the index is given rewritten text instead:

- In a script that does not set its words apart, each letter becomes a word, and a query is a
  phrase of letters. So a word of any length is found, with no dictionary.
- A mark that is part of the spelling becomes a private-use character, which counts as a letter.

Stored indexes hold this function's results. A change to them needs a migration.
"""

import unicodedata
from collections.abc import Callable
from functools import cache

from agentsrt.agents import wire

MAX_QUERY_CHARS = 1000
MAX_MARKS = 30
"""On one letter. Normalising takes time in the square of their number."""

_GAP = "\ue000"
"""A word that stands for a space or punctuation, so that no word is found across those."""
_PRIVATE_PLANE = 0xF0000
# Korean has spaces, but joins particles to its words. The class SA is Thai and its neighbours.
_UNSPACED = (
    r"[[\p{Han}\p{Hiragana}\p{Katakana}\p{Hangul}\p{Bopomofo}\p{Yi}\p{Line_Break=SA}ー〆]"
    r"&&[\p{L}\p{Nl}]]"
)
_MARK = r"[\p{Mn}\p{Mc}]"
_OPTIONAL = (
    # Accents, and the vowel points and stretching of Hebrew and Arabic.
    r"[[\u0300-\u036f\u0591-\u06ff]&&\p{Mn}]|\u0640"
    # What is invisible. The two characters that divide words do so only in a script with spaces.
    r"|[\p{Default_Ignorable_Code_Point}--[\u200b\u200c]]"
    rf"|[\u200b\u200c](?<=(?:{_UNSPACED}|{_MARK}).)"
)


def terms(text: str) -> str:
    """What is indexed for a text, and searched for a query."""
    if not text.isascii():
        for step in _steps():
            text = step(text)
    return text


def phrase(query: str) -> str:
    """An FTS5 expression for these words in this order. Nothing in the query is an operator."""
    return _quoted(_query_terms(query))


def words(query: str) -> list[str]:
    """An FTS5 expression for each of the query's words."""
    pieces = (piece for word in query[:MAX_QUERY_CHARS].split() for piece in _pieces(word))
    return list(dict.fromkeys(map(_quoted, pieces))) or ['""']


def place_in(text: str, place_in_terms: int) -> int:
    """About where in a text this character of its terms came from."""
    start, end = 0, len(text)
    while end - start > 1:
        middle = (start + end) // 2
        if (length := len(terms(text[start:middle]))) <= place_in_terms:
            start, place_in_terms = middle, place_in_terms - length
        else:
            end = middle
    return start


def stored(text: str, max_row_bytes: int) -> tuple[str, str | None]:
    """The terms, as far as they fit a row, and the text if it has to be kept beside them."""
    if (indexed := terms(text)) == text:
        return text, None
    return indexed.encode()[: max_row_bytes * 3 // 4].decode(errors="ignore"), text


def _query_terms(query: str) -> str:
    return terms(wire.well_formed(query[:MAX_QUERY_CHARS]).replace("\0", " "))


def _pieces(word: str) -> list[str]:
    return _query_terms(word).split(_GAP)


def _quoted(text: str) -> str:
    return '"' + text.replace('"', '""') + '"'


@cache
def _steps() -> list[Callable[[str], str]]:
    import regex  # It is slow to import, and many agents never need it.

    def replacing(pattern: str, by: Callable[[str], str]) -> Callable[[str], str]:
        compiled = regex.compile(pattern, regex.VERSION1 | regex.DOTALL)
        return lambda text: compiled.sub(lambda found: by(found[0]), text)

    letter = regex.compile(rf".{_MARK}*")

    def spread(run: str) -> str:
        return f" {' '.join(run if run.isalpha() else letter.findall(run))} "

    return [
        replacing(rf"[\p{{M}}\uff9e\uff9f]{{{MAX_MARKS},}}", lambda marks: marks[:MAX_MARKS]),
        # A symbol must not join its neighbour, as a trade mark sign would once it is spelled out.
        replacing(r"[[\p{So}\p{Extended_Pictographic}]--\p{Han}]", lambda symbol: f" {symbol} "),
        lambda text: unicodedata.normalize("NFKC", text),
        # SQLite takes one accent off a letter, but not the two that Vietnamese has.
        replacing(r"[\u1ea0-\u1ef9]+", lambda letters: unicodedata.normalize("NFD", letters)),
        replacing(_OPTIONAL, lambda _: ""),
        replacing(r"[\u0622\u0623\u0625]", lambda _: "\u0627"),  # An alef's hamza is optional too.
        replacing(
            rf"[^\p{{L}}\p{{N}}\p{{M}}](?<=(?:{_UNSPACED}{_MARK}*).)"
            rf"[^\p{{L}}\p{{N}}]*+(?={_UNSPACED})",
            lambda between: f"{between} {_GAP}",
        ),
        replacing(rf"{_UNSPACED}[{_UNSPACED}{_MARK}]*", spread),
        replacing(_MARK, lambda mark: chr(_PRIVATE_PLANE + ord(mark) % 0xFFFE)),
    ]
