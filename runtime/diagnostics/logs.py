"""Structured logs: through structlog in a program that has set it up, or else the standard logger.

The level of the standard logger "agentsrt" decides what is logged, so an embedding program
hears only warnings until it asks for more, and a muted event costs next to nothing.
"""

from __future__ import annotations

import logging
import sys
import threading
from typing import TYPE_CHECKING, Any

from agentsrt.runtime.diagnostics.instrument import Instrument, Instruments

if TYPE_CHECKING:
    from agentsrt.runtime.identity import ActorId
    from agentsrt.runtime.instance.endings import EndReason

LOGGER_NAME = "agentsrt"
_standard = logging.getLogger(LOGGER_NAME)
_RESERVED = frozenset(["event", "level", "timestamp", "self", "method_name"])
"""A line's own fields, and structlog's parameters. A payload's field gets an underscore."""

diverted = threading.local()
"""While its `to` is set, that function gets this thread's events instead."""
_instruments = Instruments()


class Entry(dict[str, Any]):
    """A record's message, whose fields a formatter can read."""

    def __str__(self) -> str:
        fields = (f"{name}={value!r}" for name, value in self.items() if name != "event")
        return " ".join([str(self.get("event")), *fields])


def log(level: int, event: str, /, **fields: Any) -> None:
    _instruments.tell(Instrument.logged, level, event, fields)
    if (divert := getattr(diverted, "to", None)) is not None:
        divert(level, event, fields)
        return
    if not _standard.isEnabledFor(level):
        return
    if not _RESERVED.isdisjoint(fields):
        fields = {name + "_" * (name in _RESERVED): value for name, value in fields.items()}
    # structlog is slow to import, and its defaults print local variables in tracebacks.
    structlog: Any = sys.modules.get("structlog")
    if hasattr(structlog, "is_configured") and structlog.is_configured():
        structlog.get_logger(LOGGER_NAME).log(level, event, **fields)
    else:
        error = fields.pop("exc_info", None)
        _standard.log(level, Entry(fields, event=event), exc_info=error)


def _make_writable(record: logging.LogRecord) -> bool:
    """An error may quote half a surrogate pair, which a host's handler could not encode."""
    if record.exc_info:
        text = logging.Formatter().formatException(record.exc_info)
        if not text.isascii():
            record.exc_text = text.encode(errors="backslashreplace").decode()
    return True


_standard.addFilter(_make_writable)


def log_error(event: str, error: BaseException, /, **fields: Any) -> None:
    log(logging.ERROR, event, exc_info=error, **fields)


class EndingLog(Instrument):
    def instance_ended(self, actor: ActorId, end_reason: EndReason) -> None:
        level = logging.DEBUG if end_reason.graceful else logging.INFO
        log(level, "instance:end", actor=str(actor), reason=end_reason.text)
