"""Whether an error says that the request was too large, and by how much. Nothing here does I/O.

No status or code for this is common to providers, so the message is read. The patterns describe
kinds of sentence, so that a new wording is likely to be recognised too.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from agentsrt.agents.models.interface import ModelError
from agentsrt.scheduler.failures import chain_of, describe

MAX_CHARS_READ = 4000
"""Of a message. What follows is at most an echo of the request."""


@dataclass(frozen=True, slots=True)
class Overflow:
    """The figures are the provider's own, in the unit that `kind` names, if it gave them.

    Tokens reserved for the answer are left out of both, where the message says how many they are.
    """

    kind: Literal["tokens", "bytes", "files"]
    limit: int | None = None
    used: int | None = None


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns))


_INPUT = r"\b(prompt|inputs?|messages?|conversation|context|history|request)\b"
_OVER = r"(exceed|too (long|large|big|many)|(longer|larger|greater|more) than|over the)"
_WINDOW = r"(context[ _-]?(length|window|size|limit)|(model|prompt|sequence)[ _]len|\bn_ctx)"
_MEDIA = r"(images?|documents?|pdf pages|pages|files|videos?|media|attachments)\b"

_TOKENS = _any_of(
    rf"{_OVER}.{{,80}}{_WINDOW}",
    rf"{_WINDOW}.{{,40}}(exceed|overflow|reached|full\b|too small)",
    rf"max(imum)?[ _](allowed )?({_WINDOW}|input (length|tokens))",
    r"context[ _](the )?overflow|exceed_context|tokens?_limit_reached|too_many_tokens",
    r"(prompt|input)(_is)?_too_(long|large)",
    r"\b(prompt|input|conversation|context|history|messages)( \w+)?( is| was| are)? too long",
    rf"{_INPUT}.{{,40}}(tokens?|length)\b.{{,60}}{_OVER}",
    rf"{_INPUT}.{{,40}}{_OVER}.{{,40}}(tokens?\b|max(imum)? length)",
    rf"tokens (in|of) .{{,30}}{_INPUT}.{{,30}}{_OVER}",
    r"too many (input |prompt |total )?tokens|token limit (was )?exceeded",
    r"reduce the (length of the )?(input|messages|prompt)|range of input length",
    r"inputs? (tokens \+ max_new_tokens|must have less than \d+ tokens)",
    r"(上下文|输入|提示词|prompt|对话|消息).{,20}(超长|过长|太长)",
    r"(上下文|输入|提示词|prompt|对话|消息|请求).{,12}(长度|token).{,20}(超[过出限]|大于)",
    r"超[过出].{,20}(上下文|最大输入|输入长度)|上下文.{,6}超[过出限]",
)
_BYTES = _any_of(
    r"(request|entity|payload|body|content)[ _](is |was )?too[ _](large|big)",
    rf"(request|payload|body) (size|length)\b.{{,40}}{_OVER}",
    r"(request|payload|body) exceeds the max\w* (allowed )?(size|number of bytes)",
    r"max bytes to request body|too many total text bytes",
    r"(content|text|output): string too long",
    rf"total (image|file|media|attachment)s? size.{{,40}}{_OVER}",
    r"请求体.{,12}(过大|太大|超[过出限])",
)
_FILES = _any_of(
    rf"too (many|much) {_MEDIA}",
    rf"(at most|maximum of|up to|more than) [1-9]\d* {_MEDIA}",
    rf"{_OVER}.{{,30}}number of {_MEDIA}|number of {_MEDIA}.{{,40}}{_OVER}",
    r"\d+ pages.{,20}exceeds|many-image requests",
    r"(图片|文件)数量.{,12}(过多|超[过出限])",
)
_ONE_LARGE_FILE = re.compile(rf"\b(image|pdf|document|file)\b.{{,30}}{_OVER}")
_THROTTLED = re.compile(r"rate[ _-]?limit|throttl|too many requests|quota|per min|please wait|限流")
# These have limits of their own, which a shorter conversation would not meet either.
_SOMETHING_ELSE = _any_of(
    r"(output|completion) tokens per min|allowed number of output tokens",
    r"at most \d+ (completion|output) tokens|output (tokens? )?limit",
    r"(max_\w*tokens|maximum tokens you requested)\W+(\d+\W+)?(exceeds|must be|cannot|is greater)"
    r"(?<!\+ max_new_tokens must be)(?!.*\b(input|prompt|messages)\b)",
    r"(access|api|auth\w*|bearer|fetching|refreshing|first) token",
    r"timed out|deadline exceeded|(monthly|daily) (token )?budget|^usagelimitexceeded",
    r"too many tools|(\b(tools|functions)\b\S{,40}|(id|name):) (array|string) too long",
)

_LIMIT = (
    r"(\d+) maximum",
    r"> (\d+)",
    r"max input tokens: (\d+)",
    rf"(?:{_WINDOW}|input length|limit|allowed|max(?:imum)?(?: number of \w+)?|max size)\w*"
    r"(?: (?:is|of|only|tokens|size|length|limit))*[ :=(]+(\d+)",
    r"(?:<=|less than|not exceed|cannot exceed|at most|maximum of|up to|more than|\[1,) ?(\d+)",
    r"(?:上限|限制|最大\D{,8}?)[为是:： (（]*(\d+)",  # noqa: RUF001
)
_INPUT_USED = (
    r"(?<!at least )\b(\d+) (?:inputs? tokens|in (?:the|your) (?:messages|prompt))(?! per)",
    r"(\d+) tokens from the input",
    r"(\d+) \+ \d+ > ",
)
_TOTAL_USED = (
    r"(?:requested|resulted in|contains|received|keep the first|current length is|too long:"
    r"|token count(?: of| is)?|n_keep:|given:)(?: about| a total of)?[ :(]+(\d+)(?!\d| output)",
    r"(?:input|request|prompt|tokens|length) \((?:length )?(\d+)",
    r"(\d+) tokens > ",
)
_RESERVED = (
    r"(\d+) (?:tokens )?(?:in|for) the (?:completion|output)",
    r"requested (\d+) output tokens",
    r"(\d+) max_new_tokens",
    r"\d \+ (\d+) > ",
    r"max_\w*tokens is too large: (\d+)",
)


def overflow_of(error: BaseException) -> Overflow | None:
    """Takes a `ModelError` or any client library's exception, and looks at their causes too."""
    for each in chain_of(error):
        text, status = describe(each), _status_of(each)
        if found := overflow_in(f"{type(each).__name__}: {text}", status):
            return found
        if isinstance(each, ModelError) and each.kind == "context_overflow":
            return Overflow("tokens")
        # Our adapters leave such a file out themselves. With any other model it would stay in the
        # history, and fail every later turn.
        if status in (400, 422) and _ONE_LARGE_FILE.search(_plain(text)):
            return Overflow("files")
    return None


def overflow_in(message: str, status: int | None) -> Overflow | None:
    """`status` is the HTTP status, if there was one."""
    text = _plain(message)
    if status == 402 or _SOMETHING_ELSE.search(text):
        return None
    if status == 429 or _THROTTLED.search(text):
        return _over_a_whole_allowance(text) or (Overflow("tokens") if status == 413 else None)
    if "array too long" in text and _TOKENS.search(text):
        return Overflow("tokens")  # Its figures count messages.
    if _FILES.search(text):
        return Overflow("files", _figure(text, _LIMIT))
    is_bytes = status == 413 or _BYTES.search(text)
    if (is_bytes and re.search(r"token|context", text)) or (not is_bytes and _TOKENS.search(text)):
        return _in_tokens(text)
    if is_bytes:
        return Overflow("bytes", _figure(text, [r"(?:limit|max)\D{,25}(\d+) bytes"]))
    return None


def _plain(message: str) -> str:
    text = re.sub(r"https?://\S+|[`'\"\\]", "", message[:MAX_CHARS_READ].lower())
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", text)
    text = re.sub(r"(\d{13})\d+", r"\1", text)  # A long run of digits makes the patterns slow.
    text = text.replace("limit (2013)", "limit")  # This is MiniMax's code for the error.
    return " ".join(text.replace("(s)", "s").replace("u003e", ">").split())


def _status_of(error: BaseException) -> int | None:
    for holder in (error, getattr(error, "response", None)):
        for name in ("status_code", "status", "code"):
            if isinstance(status := getattr(holder, name, None), int):
                return status
    return 429 if isinstance(error, ModelError) and error.kind == "rate_limit" else None


def _over_a_whole_allowance(text: str) -> Overflow | None:
    """No wait helps a request that is larger than a whole minute's tokens."""
    limit, used = _figure(text, [r"\blimit:? (\d+)"]), _figure(text, [r"requested:? ~?(\d+)"])
    if limit and used and "token" in text:
        return Overflow("tokens", limit, used) if used > limit else None
    is_too_large = re.search(r"request too large for|context_length_exceeded", text)
    return Overflow("tokens") if is_too_large and limit != 0 else None


def _in_tokens(text: str) -> Overflow | None:
    limit, reserved = _figure(text, _LIMIT), _figure(text, _RESERVED) or 0
    total = _figure(text, _TOTAL_USED)
    # A total is preferred, since a breakdown may list the tools apart from the messages.
    is_total = total and re.search(rf"requested (about |a total of )?{total} tokens", text)
    used = total - reserved if total and is_total else _figure(text, _INPUT_USED) or total
    if limit is not None:
        if reserved >= limit:
            return None  # Even an empty prompt would be refused. It is `max_tokens` that is wrong.
        limit -= reserved
    if limit and used and used <= limit:
        return Overflow("tokens")  # One of the figures is of something else.
    return Overflow("tokens", limit, used)


def _figure(text: str, patterns: Iterable[str]) -> int | None:
    """The number is the last group of the first pattern that matches."""
    for pattern in patterns:
        # A number with a unit or a fraction, such as 128k, is not a count.
        for found in re.finditer(pattern, text):
            digits = found[found.re.groups]
            if len(digits) < 13 and not re.match(r"\.\d| ?[kmg]i?b?\b", text[found.end() :]):
                return int(digits)
    return None
