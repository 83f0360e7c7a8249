"""Reads `.env`. Its values are secrets, so a problem is reported by line number alone."""

from __future__ import annotations

import io
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING

from agentsrt.cli.errors import CommandError

if TYPE_CHECKING:
    from dotenv.parser import Binding

_MARK_BEFORE_A_LINE = re.compile("^\ufeff", re.MULTILINE)
"""Files that are joined keep their byte-order marks."""
_QUOTED_WINDOWS_PATH = re.compile(r'"([A-Za-z]:\\[^\\"\n][^"\n]*)"')
_STRAY_BYTE = re.compile("[\udc80-\udcff]")
_CURLY_QUOTES = tuple("\u2018\u2019\u201c\u201d\u201e")


def load_env_file(path: Path) -> list[str]:
    """Sets the variables that are not set already, and returns what to warn of."""
    try:
        content = path.read_bytes()
    except (FileNotFoundError, IsADirectoryError):  # Some people call their virtualenv `.env`.
        return []
    except OSError as error:
        raise CommandError(
            f"Cannot read {path}: {error.strerror}. Make it readable, or remove it."
        ) from None

    from dotenv.parser import parse_stream  # A start with no such file does without these.

    from agentsrt.runtime.decoding import decode_file

    problems = []
    decoded = decode_file(content)
    if decoded.encoding == "cp1252":
        problems.append(f"{path} is not UTF-8, so it was read as Windows-1252. Save it as UTF-8.")

    values: dict[str, str] = {}
    text = _MARK_BEFORE_A_LINE.sub("", io.StringIO(decoded.text, newline=None).read())
    for binding in parse_stream(io.StringIO(text)):
        if (cure := _cure_for(binding)) is not None:
            problems.append(f"{path}, line {_line_of(binding)}, was skipped. {cure}")
        elif binding.key is not None:
            values[binding.key] = _value_of(binding, {**values, **os.environ})

    for name, value in values.items():
        os.environ.setdefault(_fit_locale(name), _fit_locale(value))
    return problems


def _value_of(binding: Binding, known: dict[str, str]) -> str:
    from dotenv.variables import parse_variables

    value, written = binding.value or "", _written_value(binding)
    if written.startswith("'"):  # As in a shell. The parser would expand `${...}` here too.
        return value
    if path := _QUOTED_WINDOWS_PATH.match(written):  # "C:\temp" holds no tab.
        value = path[1]
    return "".join(atom.resolve(known) for atom in parse_variables(value))


def _written_value(binding: Binding) -> str:
    return binding.original.string.partition("=")[2].lstrip()


def _fit_locale(text: str) -> str:
    """What the locale cannot spell is kept as UTF-8 bytes, as a shell would pass it."""
    try:
        os.fsencode(text)
    except UnicodeEncodeError:
        return os.fsdecode(text.encode(errors="surrogateescape"))
    return text


def _cure_for(binding: Binding) -> str | None:
    """None for a line that is in order."""
    if "\0" in binding.original.string:
        return "It is in another encoding, as PowerShell's >> writes. Save the file as UTF-8."
    if _STRAY_BYTE.search(binding.original.string) and binding.key is not None:
        return "It is in another encoding than the rest. Save the file as UTF-8."
    if _is_malformed(binding):
        return "Write it as NAME=value, and close any quotes."
    if binding.key is not None and _written_value(binding).startswith(_CURLY_QUOTES):
        return "Its quotes are curly. Use straight ones."
    return None


def _is_malformed(binding: Binding) -> bool:
    if binding.key is None:
        return binding.error
    return binding.value is None or "=" in binding.key


def _line_of(binding: Binding) -> int:
    """The parser counts the blank lines above a statement as part of it."""
    statement = binding.original.string
    return binding.original.line + statement.removesuffix(statement.lstrip()).count("\n")
