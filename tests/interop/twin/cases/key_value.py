"""`storage.kv`: its operations, their order and limits, and the values that it gives back."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime

from agentsrt import Actor
from interop.twin.kit import attempt, case, differs, inside, seeded

KEYS = ["b", "a", "ab", "a/1", "a/2", "B", "", "é", "c"]


class Mirror(Actor):
    async def echo(self, value):
        return value


def filled(ctx, keys=KEYS):
    for key in keys:
        ctx.storage.kv.put(key, key)
    return ctx.storage.kv


def listed(ctx, *choices):
    return [list(filled(ctx).list(**each)) for each in choices]


def described(value):
    """Its kind and its content, in words that both languages have."""
    match value:
        case set():
            return ["set", sorted(map(described, value))]
        case datetime():
            return ["date", value.timestamp() * 1000]
        case bytes():
            return ["bytes", list(value)]
        case list():
            return ["list", list(map(described, value))]
        case dict():
            return ["map", [list(map(described, each)) for each in value.items()]]
        case int() if abs(value) > 2**53:
            return ["big", str(value)]
        case float() if not math.isfinite(value) or str(value) == "-0.0":
            return ["number", str(value)]
    return value


async def both_ways(t, *values):
    """Each value after storage, and after a call."""

    def stored(ctx):
        ctx.storage.kv.put("key", list(values))
        return described(ctx.storage.kv.get("key"))

    return [await t.inside(stored), described(await t.get(Mirror).echo(list(values)))]


@inside
async def a_missing_key_gives_nothing(ctx, t):
    return [ctx.storage.kv.get("key"), ctx.storage.kv.get("key", "default")]


@inside
async def a_stored_null_is_not_a_missing_key(ctx, t):
    ctx.storage.kv.put("key", None)
    return [ctx.storage.kv.get("key", "default"), ctx.storage.kv.list()]


@inside
async def put_replaces_a_value_of_any_kind(ctx, t):
    seen = []
    for value in ({1}, [1], "text", {1}):
        ctx.storage.kv.put("key", value)
        seen.append(described(ctx.storage.kv.get("key")))
    return seen


@inside
async def delete_says_whether_the_key_existed(ctx, t):
    kv = filled(ctx)
    return [kv.delete("a"), kv.delete("a"), kv.get("a"), kv.get("ab")]


@inside
async def put_and_get_both_copy(ctx, t):
    value = [1]
    ctx.storage.kv.put("key", value)
    value.append(2)
    ctx.storage.kv.get("key").append(3)
    return ctx.storage.kv.get("key")


@inside
async def keys_are_listed_in_utf8_order(ctx, t):
    return list(filled(ctx, [*KEYS, "😀", "\uffff", "10", "9", "e\u0301"]).list())


@inside
async def a_key_may_hold_a_zero_byte(ctx, t):
    kv = filled(ctx, ["a\0b", "a", "a\0"])
    return [list(kv.list()), kv.get("a\0b"), list(kv.list(prefix="a\0"))]


@inside
async def start_is_included_and_end_is_not(ctx, t):
    return listed(ctx, {"start": "ab"}, {"end": "ab"}, {"start": "a", "end": "b"}, {"end": ""})


@inside
async def start_after_leaves_its_key_out(ctx, t):
    return listed(ctx, {"start_after": "a"}, {"start_after": "aa"}, {"start_after": ""})


@inside
async def start_and_start_after_exclude_each_other(ctx, t):
    return [await attempt(lambda: listed(ctx, {"start": "a", "start_after": "a"}))]


@inside
async def an_end_before_the_start_lists_nothing(ctx, t):
    return listed(ctx, {"start": "c", "end": "a"}, {"start": "a", "end": "a"})


@inside
async def a_prefix_is_literal_and_minds_case(ctx, t):
    filled(ctx, ["%", "_x", "*", "a\U0010ffff"])
    return listed(ctx, *({"prefix": each} for each in ("a", "a/", "B", "%", "_", "*", "", "z")))


@inside
async def a_prefix_narrows_a_range(ctx, t):
    ranges = {"start": "a/2"}, {"end": "a/2"}, {"start": "b"}, {"start_after": "a"}, {"end": "B"}
    return listed(ctx, *({"prefix": "a", **each} for each in ranges))


@inside
async def reverse_keeps_the_meaning_of_start_and_end(ctx, t):
    ranges = {}, {"start": "a", "end": "b"}, {"start_after": "ab"}, {"prefix": "a/"}
    return listed(ctx, *({"reverse": True, **each} for each in ranges))


@inside
async def a_limit_counts_from_where_the_list_begins(ctx, t):
    return listed(ctx, {"limit": 2}, {"limit": 2, "reverse": True}, {"limit": 100})


@inside
async def a_limit_must_be_positive(ctx, t):
    return [await attempt(lambda n=n: listed(ctx, {"limit": n})) for n in (0, -1)]


@inside
async def keys_may_be_deleted_while_a_list_is_read(ctx, t):
    kv = filled(ctx)
    return [[kv.delete(key) for key in kv.list(prefix="a")], list(kv.list())]


@inside
async def an_undone_transaction_brings_values_back(ctx, t):
    kv = ctx.storage.kv
    kv.put("changed", {1})
    kv.put("deleted", {2})

    def change():
        with ctx.storage.transaction():
            kv.put("changed", [1])
            kv.delete("deleted")
            kv.put("added", {3})
            raise ValueError("on purpose")

    return [await attempt(change, "on purpose"), described(kv.list())]


@inside
async def delete_all_removes_every_key(ctx, t):
    filled(ctx).put("set", {1})
    ctx.storage.delete_all()
    ctx.storage.kv.put("set", [1])
    return described(ctx.storage.kv.list())


@inside
async def a_long_key_is_kept(ctx, t):
    return [len(key) for key in filled(ctx, ["k" * 2049, "k" * 100_000]).list()]


@inside
async def a_value_of_two_megabytes_is_kept(ctx, t):
    ctx.storage.kv.put("key", "x" * 2_000_000)
    return [len(ctx.storage.kv.get("key"))]


@inside
async def a_value_over_the_limit_is_refused_and_loses_nothing(ctx, t):
    kv = filled(ctx)
    refusals = [
        await attempt(lambda value=value: kv.put("a", value))
        for value in ("x" * 10_000_000, {"x" * 10_000_000})
    ]
    return [refusals, kv.get("a"), len(kv.list())]


@inside
async def a_function_cannot_be_stored(ctx, t):
    kv = filled(ctx)
    return [await attempt(lambda: kv.put("a", [lambda: 1])), kv.get("a")]


@differs(
    "On Durable Objects a key that is not a string is converted to one. Here it raises "
    "`TypeError`, because Python tells `1` from `'1'`.",
    workerd=[None, "one"],
    ours=["error", None],
)
@inside
async def a_key_must_be_text(ctx, t):
    return [await attempt(lambda: ctx.storage.kv.put(1, "one")), ctx.storage.kv.get("1")]


@case
async def a_set_a_date_and_a_big_integer_come_back_untyped(t):
    return await both_ways(t, {1, 2}, datetime(2026, 7, 1, tzinfo=UTC), 2**70, -(2**200))


@case
async def special_numbers_come_back(t):
    return await both_ways(t, math.nan, math.inf, -math.inf, -0.0, 0.1, 2**53)


@case
async def bytes_and_text_come_back(t):
    return await both_ways(t, b"\0\xff", b"", "", "é😀\0", True, None)


@case
async def a_map_keeps_its_keys_and_their_order(t):
    return await both_ways(t, {2: "a", "2": {3}, 1: {2**70: [b"a"]}})


@dataclass
class Point:
    x: int


@case
async def an_instance_is_stored_as_its_fields(t):
    def stored(ctx):
        ctx.storage.kv.put("key", Point(1))
        return [type(value := ctx.storage.kv.get("key")) is Point, value]

    return await t.inside(stored)


@differs(
    "On Durable Objects a value keeps its shared parts and its cycles. Here values are trees, as "
    "in JSON: a shared part is copied, and a cycle raises `CopyError`.",
    workerd=[None, 1],
    ours=["error", 0],
)
@inside
async def a_value_that_contains_itself_is_refused(ctx, t):
    value = []
    value.append(value)
    return [await attempt(lambda: ctx.storage.kv.put("key", value)), len(ctx.storage.kv.list())]


@differs(
    "On Durable Objects a value keeps its shared parts and its cycles. Here values are trees, as "
    "in JSON: a shared part is copied, and a cycle raises `CopyError`.",
    workerd=[[1], [1], True],
    ours=[[1], [1], False],
)
@inside
async def a_shared_part_is_copied(ctx, t):
    ctx.storage.kv.put("key", [[1]] * 2)
    first, second = ctx.storage.kv.get("key")
    return [first, second, first is second]


@differs(
    "On Durable Objects a stored string may hold half a surrogate pair. Here that raises "
    "`CopyError`, because text is stored as UTF-8.",
    workerd=[None, True],
    ours=["error", False],
)
@inside
async def half_a_surrogate_pair_is_refused(ctx, t):
    kv = ctx.storage.kv
    return [await attempt(lambda: kv.put("key", "\ud800")), kv.get("key") == "\ud800"]


def operations(random):
    def key():
        return "".join(random.choices("ab/é😀", k=random.randrange(3)))

    def options():
        names = [random.choice(["start", "start_after"]), "end", "prefix"]
        chosen = {name: key() for name in names if random.random() < 0.4}
        return chosen | {"reverse": random.random() < 0.5, "limit": random.choice([1, 3, 50])}

    names = random.choices(["put", "put_set", "get", "delete", "list"], k=80)
    return [[name, options() if name == "list" else key()] for name in names]


@seeded(operations, seeds=20)
@inside
async def random_operations_agree(ctx, t):
    kv, seen = ctx.storage.kv, []
    for number, (name, given) in enumerate(t.input):
        if name.startswith("put"):
            kv.put(given, {number} if name == "put_set" else [number])
        else:
            seen.append(described(kv.list(**given) if name == "list" else getattr(kv, name)(given)))
    return seen
