"""A user's file in a form that the provider takes, or else a note that it was there."""

import base64
from dataclasses import dataclass
from urllib.parse import unquote_to_bytes

from agentsrt.agents import wire
from agentsrt.agents.models.interface import File, Text
from agentsrt.runtime.decoding import decode_file

PDF = "application/pdf"
_OPENINGS = {
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
    b"%PDF-": PDF,
}
_IMAGES = ("image/png", "image/jpeg", "image/gif", "image/webp")
_TEXT_SUBTYPES = ("json", "xml", "yaml", "toml", "javascript")
MAX_UNTYPED_CHARS = 100_000
"""More, in a file that only happens to be text, would overflow the context of every later turn."""
_MAYBE_TEXT = ("", "application/octet-stream", "application/vnd.ms-excel")
"""What a browser calls a file of a kind that it does not know and, on Windows, a CSV file."""


@dataclass(frozen=True, slots=True)
class Media:
    """What a provider takes. Text files need no support, since they are sent as text."""

    images: bool = False
    pdfs: bool = False
    image_links: bool = False
    pdf_links: bool = False


def attach(file: File, media: Media) -> File | Text:
    """A `File` that comes back is an image or a PDF, as a link or in base64."""
    declared = file.media_type.partition(";")[0].strip().lower()
    if file.url.startswith(("https://", "http://")):
        if (declared in _IMAGES and media.image_links) or (declared == PDF and media.pdf_links):
            return File(file.url, declared, file.filename)
    elif (content := _content_of(file.url)) is not None:
        # Browsers name the type after the extension, and providers refuse one that is wrong.
        actual = _type_of(content)
        is_text = declared.startswith("text/") or declared.endswith(_TEXT_SUBTYPES)
        if is_text or (actual is None and declared in _MAYBE_TEXT):
            decoded = decode_file(content)
            if is_text or not (decoded.is_binary or len(decoded.text) > MAX_UNTYPED_CHARS):
                return Text(f"[Attached file {_label(file)}]\n{wire.well_formed(decoded.text)}")
            if not decoded.is_binary:
                return Text(
                    f"[Attached file {_label(file)}, which you cannot open: it has "
                    f"{len(decoded.text)} characters. Ask for {MAX_UNTYPED_CHARS} at most.]"
                )
        if actual is not None and (media.pdfs if actual == PDF else media.images):
            url = f"data:{actual};base64,{base64.b64encode(content).decode()}"
            return File(url, actual, file.filename)
    return Text(f"[Attached file {_label(file)}, which you cannot open]")


def _label(file: File) -> str:
    return f"{file.filename} ({file.media_type})" if file.filename else f"({file.media_type})"


def _content_of(url: str) -> bytes | None:
    head, comma, payload = url.partition(",")
    if not (head.startswith("data:") and comma):
        return None
    try:
        content = unquote_to_bytes(payload)
        return base64.b64decode(content) if head.endswith(";base64") else content
    except ValueError:
        return None


def _type_of(content: bytes) -> str | None:
    if content.startswith(b"RIFF") and content[8:12] == b"WEBP":
        return "image/webp"
    return next((kind for start, kind in _OPENINGS.items() if content.startswith(start)), None)
