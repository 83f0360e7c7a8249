"""What the text of a time leaves out: the name of its zone, and which of two equal hours it is."""

from contextlib import suppress
from datetime import datetime, time, timezone
from zoneinfo import ZoneInfo

Zone = tuple[str | None, str | None, int]
"""The key of a `ZoneInfo`, the name of a fixed offset, and the fold."""


def to_text(moment: datetime | time) -> str:
    """As msgspec writes it, but for an offset with seconds, which that rounds."""
    text = moment.isoformat()
    return f"{text[:-6]}Z" if text.endswith("+00:00") else text


def zone_of(moment: datetime | time) -> Zone | None:
    """`None` if the text says it all. Of another library's zone, only the offset is kept."""
    zone, key, name = moment.tzinfo, None, None
    if isinstance(zone, ZoneInfo):
        key = zone.key
    elif isinstance(zone, timezone):
        is_named = zone.tzname(None) != timezone(zone.utcoffset(None)).tzname(None)
        name = zone.tzname(None) if is_named else None
    return (key, name, moment.fold) if key or name or moment.fold else None


def in_zone(moment: datetime | time, zone: Zone) -> datetime | time:
    """A datetime stays the same instant, even if this machine has other rules for its zone."""
    key, name, fold = zone
    moment, offset = moment.replace(fold=fold), moment.utcoffset()
    if name is not None and offset is not None:
        return moment.replace(tzinfo=timezone(offset, name))
    if key is not None:
        with suppress(KeyError, ValueError, OSError):  # Without the zone, the offset stays.
            local = moment.replace(tzinfo=ZoneInfo(key))
            if isinstance(moment, datetime) and local.utcoffset() != offset:
                return moment.astimezone(local.tzinfo)
            return local
    return moment
