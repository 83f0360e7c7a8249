"""A provider's complaint, in whatever shape it comes, as a `ModelError` of the right kind."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC
from typing import Any

from agentsrt.agents import wire
from agentsrt.agents.models.draft import json_text
from agentsrt.agents.models.interface import ErrorKind, ModelError
from agentsrt.agents.models.overflow import overflow_in

_OUT_OF_CREDIT = re.compile(r"insufficient_quota|billing_error")
_KINDS_BY_LABEL: dict[ErrorKind, re.Pattern[str]] = {
    "rate_limit": re.compile(r"rate_limit|resource_exhausted"),
    "transient": re.compile(r"overloaded|server_error|api_error|timeout|unavailable"),
    "fatal": re.compile(r"invalid_|authentication|permission|not_found"),
}


def provider_error(payload: Any, status: int | None = None) -> ModelError:
    """`status` is the HTTP status. An error inside a stream has none, but may quote one."""
    if isinstance(payload, list) and payload:
        payload = payload[0]
    if isinstance(payload, dict):
        payload = payload.get("error") or payload.get("errors") or payload
        if isinstance(payload, list):
            payload = payload[0]
    fields = payload if isinstance(payload, dict) else {"message": payload}
    message = _as_text(fields.get("message") or fields.get("detail") or payload)
    # OpenRouter's own message says only that the provider behind it failed.
    if isinstance(metadata := fields.get("metadata"), dict) and metadata.get("raw"):
        message = f"{message}: {_as_text(metadata['raw'])}"
    code = fields.get("code")
    if status is None and isinstance(code, int) and 400 <= code < 600:
        status = code
    labels = " ".join(str(fields.get(key) or "") for key in ("type", "code", "status")).lower()
    error = ModelError(message.strip() or "no reason given", _kind(message, labels, status), status)
    if status == 429 and message.startswith("Request too large"):
        error.should_retry = False  # Its `max_tokens` may be over a whole minute's allowance.
    return error


def window_was_full() -> ModelError:
    """For a stop at the end of the context window, with nothing said before it."""
    return ModelError("The prompt left no room for an answer.", "context_overflow")


def parsed(body: str) -> Any:
    """JSON if it is JSON, or else the text itself."""
    try:
        return wire.from_json(wire.well_formed(body))
    except ValueError:
        return body


def retry_after(headers: Mapping[str, str], now: float) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            if math.isfinite(seconds := float(headers.get(name, "")) / per_second):
                return max(0.0, seconds)
    from email.utils import parsedate_to_datetime

    with suppress(ValueError, OverflowError):
        date = parsedate_to_datetime(headers.get("retry-after", ""))
        return max(0.0, date.replace(tzinfo=date.tzinfo or UTC).timestamp() - now)
    return None


def _as_text(value: Any) -> str:
    return wire.well_formed(value if isinstance(value, str) else json_text(value))


def _kind(message: str, labels: str, status: int | None) -> ErrorKind:
    if _OUT_OF_CREDIT.search(labels):
        return "fatal"  # It comes as a 429, but no wait will cure it.
    if overflow_in(f"{labels}: {message}", status):
        return "context_overflow"
    if status == 429:
        return "rate_limit"
    if status is not None:
        return "transient" if status in (408, 409) or status >= 500 else "fatal"
    return next((kind for kind, sign in _KINDS_BY_LABEL.items() if sign.search(labels)), "unknown")
