"""The tool with which a model finds and reads messages that are out of its view."""

from collections.abc import Callable

from msgspec.structs import replace

from agentsrt.agents.tools.tool import Tool, tool
from agentsrt.think.session.search import MessageIndex, SearchHit, text_of
from agentsrt.think.session.session import Session
from agentsrt.think.session.terms import MAX_QUERY_CHARS, phrase, words

MAX_TOOL_HITS = 10
MAX_TOOL_HIT_CHARS = 2000
MAX_READ_CHARS = 20_000
MAX_NAMED = 5
"""Of the messages that a note points to."""
CHARS_BEFORE_MATCH = 500

Findings = list[SearchHit | str]
"""Hits, and then notes on what they leave out."""


def search_tool(index: MessageIndex, find_session: Callable[[str], Session]) -> Tool:
    """`find_session` raises for an unknown id."""

    @tool(idempotent=True)
    def session_search(
        query: str = "",
        session_id: str | None = None,
        message_id: str | None = None,
        offset: int = 0,
    ) -> Findings:
        """Search the messages of this and other conversations, even those out of your view.

        Give a few keywords as they would have been written, with spaces between them in any
        language. What was said is searched, but not tool results or files.

        Args:
            query: The words to find.
            session_id: Search only this conversation.
            message_id: With session_id, read this message instead of searching.
            offset: How many hits to skip or, when reading a message, how many characters.
        """
        if not 0 <= offset < 2**31:
            raise ValueError("offset must be 0, or a number that an earlier result gave.")
        if message_id:
            if not session_id:
                raise ValueError("To read a message, give its session_id too, as its hit shows it.")
            return _read(find_session(session_id), message_id, offset)
        if not query.strip():
            raise ValueError("Give a query to search for, or a message_id to read.")
        if session_id:
            find_session(session_id)  # A wrong id must not look like a search that found nothing.
        return _search(index, query, session_id or None, offset)

    return session_search


def _search(index: MessageIndex, query: str, session_id: str | None, offset: int) -> Findings:
    notes = []
    if len(query) > MAX_QUERY_CHARS:
        notes.append(f"Only the query's first {MAX_QUERY_CHARS} characters were used.")
    # The phrase adds no hit, but ranks those higher that have the words together.
    expression = f"{phrase(query)} OR ({' '.join(words(query))})"
    if not index.matching(expression, session_id, 1):
        expression = " OR ".join(words(query))
        if index.matching(expression, session_id, 1):
            notes.append("No message holds every word. These hold some of them.")
    hits = index.matching(expression, session_id, MAX_TOOL_HITS + 1, offset)
    if len(hits) > MAX_TOOL_HITS:
        notes.append(f"There are more hits. Search again with offset={offset + MAX_TOOL_HITS}.")
    if long := index.partly_indexed(session_id, MAX_NAMED):
        notes.append(
            f"Only the first {index.max_chars} characters of a message are searched. To read on "
            f"in the latest ones that are longer, give offset={index.max_chars} and: "
            + "; ".join(_address(*each) for each in long)
        )
    return [*(_excerpt(index, expression, hit) for hit in hits[:MAX_TOOL_HITS]), *notes]


def _excerpt(index: MessageIndex, expression: str, hit: SearchHit) -> SearchHit:
    if len(hit.content) <= MAX_TOOL_HIT_CHARS:
        return hit
    start = max(0, index.first_match(expression, hit) - CHARS_BEFORE_MATCH)
    start = min(start, len(hit.content) - MAX_TOOL_HIT_CHARS)
    end = start + MAX_TOOL_HIT_CHARS
    note = (
        f"[Cut: these are characters {start} to {end}. To read the whole message, call "
        f"session_search with {_address(hit.session_id, hit.id)}.]"
    )
    return replace(hit, content=f"{hit.content[start:end]}\n{note}")


def _read(session: Session, message_id: str, offset: int) -> Findings:
    if (message := session.get_message(message_id)) is None:
        raise LookupError(f"That session has no message {message_id[:80]!r}. Use a hit's id.")
    text, end = text_of(message), offset + MAX_READ_CHARS
    if offset > len(text):
        raise ValueError(f"offset is past the end: the message has {len(text)} characters.")
    found: Findings = [SearchHit(message.id, message.role, text[offset:end], session.id)]
    if end < len(text):
        found.append(f"Cut at character {end} of {len(text)}. Read on with offset={end}.")
    elif following := session.get_branches(message_id):  # It often answers the one that was found.
        found.append(f"The next message is {_address(session.id, following[-1].id)}.")
    return found


def _address(session_id: str, message_id: str) -> str:
    return f"session_id={session_id!r}, message_id={message_id!r}"
