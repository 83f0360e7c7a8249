"""Serves a message's media. It is a user's or a tool's, so it must never run as a page of ours."""

import base64
import re
from urllib.parse import unquote_to_bytes

from starlette.requests import Request
from starlette.responses import PlainTextResponse, Response

from agentsrt.agents.chat.browser.media import Media

_TYPE = re.compile(r"[a-z0-9.+_-]{1,127}/[a-z0-9.+_-]{1,127}")
_RANGE = re.compile(r"bytes=([0-9]{1,18})-([0-9]{0,18})")
_SHOWN_INLINE = ("image/", "audio/", "video/")
_HEADERS = {
    # The browser asks each time, so that neither a deletion nor a sign-out is missed.
    "cache-control": "private, no-cache",
    "content-security-policy": "sandbox; default-src 'none'; media-src 'self'",
    "x-content-type-options": "nosniff",
    "referrer-policy": "no-referrer",
    "accept-ranges": "bytes",
}


def download(request: Request, digest: str, media: Media | None) -> Response:
    if media is None:
        return PlainTextResponse("This file is not in the chat. It may have been deleted.", 404)
    headers = _HEADERS | {"etag": f'"{digest}"'}
    if request.headers.get("if-none-match") == headers["etag"]:
        return Response(status_code=304, headers=headers)
    try:
        kind, data = _decoded(media.url)
    except ValueError:
        return PlainTextResponse("This file was stored with malformed base64.", 422)
    headers["content-type"] = kind
    if not kind.startswith(_SHOWN_INLINE):
        headers["content-disposition"] = "attachment"
    # Safari plays audio and video only from a server that answers ranges.
    if wanted := _RANGE.fullmatch(request.headers.get("range", "")):
        first, last = int(wanted[1]), min(int(wanted[2] or len(data)), len(data) - 1)
        if first <= last:
            headers["content-range"] = f"bytes {first}-{last}/{len(data)}"
            return Response(data[first : last + 1], 206, headers)
    return Response(data, headers=headers)


def _decoded(url: str) -> tuple[str, bytes]:
    head, _, payload = url.removeprefix("data:").partition(",")
    kind, *parameters = head.lower().split(";")
    data = unquote_to_bytes(payload)
    if "base64" in parameters:
        data = base64.urlsafe_b64decode(data + b"==")  # It takes both alphabets.
    return kind if _TYPE.fullmatch(kind) else "application/octet-stream", data
