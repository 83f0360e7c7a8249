"""Zeroes the old bytes that SQLite leaves in pages that are in use.

`secure_delete=fast` clears a deleted row, but misses two places: the gap in the middle of a b-tree
page, which keeps copies of rows that have moved to another page, and the end of a value's last
overflow page, which may have held another value in the same transaction. SQLite reads neither, so
zeroing them is safe at any point, also if only some of the writes reach the disk.

The layout is that of https://sqlite.org/fileformat.html. A page's kind comes from the pointer
map, which only a file with `auto_vacuum` has. Anything unexpected is left as it is.
"""

import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import lru_cache

from agentsrt.runtime.storage.guard import PAGE_BYTES

_FILE_HEADER_BYTES = 100
_LOCK_PAGE = 2**30 // PAGE_BYTES + 1
_MAP_ENTRY = struct.Struct(">BI")
_PAGES_PER_MAP = PAGE_BYTES // _MAP_ENTRY.size + 1
_ROOT, _FIRST_OVERFLOW, _LATER_OVERFLOW, _BRANCH_OR_LEAF = 1, 3, 4, 5
_INDEX_BRANCH, _TABLE_BRANCH, _INDEX_LEAF, _TABLE_LEAF = 2, 5, 10, 13
_HEADER_BYTES = {_INDEX_BRANCH: 12, _TABLE_BRANCH: 12, _INDEX_LEAF: 8, _TABLE_LEAF: 8}
_LINK_BYTES = 4
_OVERFLOW_BYTES = PAGE_BYTES - _LINK_BYTES
_LEAST_LOCAL = (PAGE_BYTES - 12) * 32 // 255 - 23
_MOST_LOCAL_IN_INDEX = (PAGE_BYTES - 12) * 64 // 255 - 23
_MOST_LOCAL_IN_TABLE = PAGE_BYTES - 35
_PAGES_REMEMBERED = 16


def zero_remnants(
    read: Callable[[int, int], bytes],
    write: Callable[[bytes, int], object],
    numbers: Iterable[int],
) -> bool:
    """In these pages of a file whose log is folded in. Returns whether it wrote anything.

    `read` takes a size and an offset, and `write` takes bytes and an offset.
    """
    pages, wrote = _Pages(read), False
    if not pages.have_a_map:
        return False
    for number in numbers:
        with suppress(LookupError, struct.error):
            start, end = pages.unused_in(number)
            if start < end <= PAGE_BYTES and pages.get(number)[start:end] != bytes(end - start):
                write(bytes(end - start), (number - 1) * PAGE_BYTES + start)
                wrote = True
    return wrote


class _Pages:
    def __init__(self, read: Callable[[int, int], bytes]) -> None:
        @lru_cache(_PAGES_REMEMBERED)
        def get(number: int) -> bytes:
            page = read(PAGE_BYTES, (number - 1) * PAGE_BYTES) if number > 0 else b""
            if len(page) != PAGE_BYTES:
                raise LookupError(number)
            return page

        self.get = get
        header = read(_FILE_HEADER_BYTES, 0)
        is_plain = header[16:18] == PAGE_BYTES.to_bytes(2) and header[20:21] == b"\0"
        self.have_a_map = is_plain and any(header[52:56])
        self._count = int.from_bytes(header[28:32])

    def unused_in(self, number: int) -> tuple[int, int]:
        kind = _ROOT if number == 1 else self._kind_and_parent(number)[0]
        if kind in (_ROOT, _BRANCH_OR_LEAF):
            _, first, cells, content = self._header(number)
            return first + 2 * cells, content
        if kind in (_FIRST_OVERFLOW, _LATER_OVERFLOW) and not any(self.get(number)[:_LINK_BYTES]):
            return _LINK_BYTES + self._used_in_last(number), PAGE_BYTES
        return 0, 0

    def _kind_and_parent(self, number: int) -> tuple[int, int]:
        holder = (number - 2) // _PAGES_PER_MAP * _PAGES_PER_MAP + 2
        holder += holder == _LOCK_PAGE
        if not holder < number <= self._count or number == _LOCK_PAGE:
            raise LookupError(number)
        offset = (number - holder - 1) * _MAP_ENTRY.size
        kind, parent = _MAP_ENTRY.unpack_from(self.get(holder), offset)
        return kind, parent

    def _header(self, number: int) -> tuple[int, int, int, int]:
        """A b-tree page's type, where its pointers begin, how many, and where its cells begin."""
        start = _FILE_HEADER_BYTES if number == 1 else 0
        type, _, cells, content = struct.unpack_from(">BHHH", self.get(number), start)
        return type, start + _HEADER_BYTES[type], cells, content

    def _used_in_last(self, number: int) -> int:
        for earlier in range(self._count):
            kind, parent = self._kind_and_parent(number)
            if kind == _FIRST_OVERFLOW:
                used = dict(self._overflows_of(parent))[number] - earlier * _OVERFLOW_BYTES
                if used > 0:
                    return used
            if kind != _LATER_OVERFLOW:
                break
            number = parent
        raise LookupError(number)

    def _overflows_of(self, number: int) -> Iterator[tuple[int, int]]:
        """For each cell too large for this page: its first overflow page, and the bytes there."""
        page, (type, first, cells, _) = self.get(number), self._header(number)
        most = _MOST_LOCAL_IN_TABLE if type == _TABLE_LEAF else _MOST_LOCAL_IN_INDEX
        for at in struct.unpack_from(f">{cells}H", page, first) if type != _TABLE_BRANCH else ():
            size, at = _varint(page, at + _LINK_BYTES * (type == _INDEX_BRANCH))
            if size > most:
                if type == _TABLE_LEAF:
                    _, at = _varint(page, at)  # The rowid.
                local = _LEAST_LOCAL + (size - _LEAST_LOCAL) % _OVERFLOW_BYTES
                local = local if local <= most else _LEAST_LOCAL
                yield struct.unpack_from(">I", page, at + local)[0], size - local


def _varint(page: bytes, start: int) -> tuple[int, int]:
    """Its value, and where it ends."""
    value = 0
    for at in range(start, start + 8):
        value = value << 7 | page[at] & 0x7F
        if page[at] < 0x80:
            return value, at + 1
    return value << 8 | page[start + 8], start + 9
