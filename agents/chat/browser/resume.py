"""The server's side of the resume handshake, as a table. Nothing here does I/O."""

from enum import Enum, auto

import msgspec


class Answer(Enum):
    OFFER_STREAM = auto()
    """Send `resuming`, and hold back live chunks until the ack."""
    OFFER_ERROR = auto()
    """Send `resuming` too: a client shows an error only in a stream that it follows."""
    PENDING = auto()
    """A promise of one of the other answers, later."""
    OWNED_BY_ANOTHER = auto()
    IDLE = auto()


class Situation(msgspec.Struct, frozen=True, kw_only=True):
    """As it looks to one connection."""

    is_streaming: bool = False
    stream_is_anothers: bool = False
    """It continues from the answer of another client, which is still connected."""
    expects_continuation: bool = False
    """One is to come, for this client or for none that is connected."""
    has_terminal_error: bool = False
    has_turn: bool = False


def answer_probe(situation: Situation) -> Answer:
    if situation.is_streaming:
        return Answer.OWNED_BY_ANOTHER if situation.stream_is_anothers else Answer.OFFER_STREAM
    if situation.expects_continuation:
        return Answer.PENDING
    if situation.has_terminal_error:
        return Answer.OFFER_ERROR
    return Answer.PENDING if situation.has_turn else Answer.IDLE
