"""The one place where the bytes of a file that somebody saved become text."""

from dataclasses import dataclass

# Other code pages are left out, because short Western text would be mistaken for them.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_MARK = "\ufeff"


@dataclass(frozen=True, slots=True)
class Decoded:
    text: str
    """Without a byte-order mark. A stray byte is kept as a lone surrogate, as in file names."""
    encoding: str
    """A codec that gives the same bytes back, apart from the mark."""
    has_mark: bool
    is_binary: bool


def decode_file(data: bytes) -> Decoded:
    """Reads UTF-8, UTF-16 and UTF-32, and takes anything else for Windows-1252."""
    import chardet  # It takes 50 ms, which a start that reads no file does without.

    found = chardet.detect(
        data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1, compat_names=False
    )["encoding"]
    encoding = found or "utf-8"
    # ASCII may be taken for a code page that its text names, as HTML's does.
    if encoding in ("ascii", "utf-8-sig") or (encoding == "cp1252" and data.isascii()):
        encoding = "utf-8"
    elif encoding in ("utf-16", "utf-32"):  # These codecs would write this machine's byte order.
        encoding += "-le" if data[0] == 0xFF else "-be"
    is_wide = encoding not in ("utf-8", "cp1252")
    text = data.decode(encoding, "replace" if is_wide else "surrogateescape")
    is_whole = text.encode(encoding, "replace") == data
    is_binary = "\0" in text or (not is_whole and (found is None or is_wide))
    return Decoded(text.removeprefix(_MARK), encoding, text.startswith(_MARK), is_binary)
