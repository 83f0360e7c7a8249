"""Plays a list of storage operations, which both sides get as their input.

The input has a list of steps for each event. A step is a statement, or a verb with arguments.
What an event observes is the results that are not empty, and the gist of each SQL error.
"""

import re
from contextlib import suppress

from agentsrt import SqlError
from interop.twin.kit import seeded

FAR = 4_000_000_000
SYNC = ["sync"]


class UndoError(Exception):
    pass


def events(*given):
    return seeded(lambda _: list(given), seeds=1)


def gist(error):
    text = str(error).removeprefix("SQL query failed: ").split(": SQLITE_")[0]
    return f"error: {'not authorized' if re.search('not authorized', text) else text}"


def query(sql, verb, arguments, seen):
    try:
        cursor = sql.exec(*arguments)
        rows = cursor.raw()
    except SqlError as error:
        return seen.append(gist(error))
    facts = {
        "columns": cursor.column_names,
        "written": cursor.rows_written,
        "read": cursor.rows_read,
    }
    if verb in facts or (verb == "sql" and rows):
        seen.append(facts.get(verb, rows))


def step(storage, given, seen):
    verb, *rest = ["sql", given] if isinstance(given, str) else given
    if verb in ("keep", "undo"):
        with suppress(UndoError), storage.transaction():
            for each in rest:
                step(storage, each, seen)
            if verb == "undo":
                raise UndoError
    elif verb == "put":
        storage.kv.put(*rest)
    elif verb in ("get", "delete"):
        seen.append(getattr(storage.kv, verb)(*rest))
    elif verb == "list":
        seen.append(list(storage.kv.list(**rest[0]).items()))
    elif verb == "set_alarm":
        storage.set_alarm(FAR + rest[0])
    elif verb == "get_alarm":
        alarm = storage.get_alarm()
        seen.append(None if alarm is None else alarm - FAR)
    elif verb in ("delete_alarm", "delete_all"):
        getattr(storage, verb)()
    else:
        query(storage.sql, verb, rest, seen)


async def play(t):
    async def event(ctx, steps, seen):
        for each in steps:
            if each == SYNC:
                await ctx.storage.sync()
            else:
                step(ctx.storage, each, seen)

    observed = []
    for steps in t.input:
        seen = []
        try:
            await t.inside(lambda ctx, steps=steps, seen=seen: event(ctx, steps, seen))
            observed.append(seen)
        except Exception:
            observed.append("reset")
    return observed
