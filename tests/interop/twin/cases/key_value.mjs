import { DurableObject } from "cloudflare:workers";
import { attempt, inside } from "../kit.mjs";

const KEYS = ["b", "a", "ab", "a/1", "a/2", "B", "", "é", "c"];
const NUMBERS = new Map([[NaN, "nan"], [Infinity, "inf"], [-Infinity, "-inf"]]);

export class Mirror extends DurableObject {
  async echo(value) {
    return value;
  }
}

function filled(ctx, keys = KEYS) {
  for (const key of keys) ctx.storage.kv.put(key, key);
  return ctx.storage.kv;
}

const keysOf = (entries) => [...entries].map(([key]) => key);
const listed = (ctx, ...choices) => choices.map((each) => keysOf(filled(ctx).list(each)));

function described(value) {
  if (value instanceof Set) return ["set", [...value].map(described).sort()];
  if (value instanceof Date) return ["date", value.getTime()];
  if (value instanceof Uint8Array) return ["bytes", [...value]];
  if (Array.isArray(value)) return ["list", value.map(described)];
  if (value instanceof Map) return ["map", [...value].map((each) => each.map(described))];
  if (typeof value === "bigint") return ["big", `${value}`];
  if (Object.is(value, -0)) return ["number", "-0.0"];
  return NUMBERS.has(value) ? ["number", NUMBERS.get(value)] : value;
}

async function bothWays(t, ...values) {
  const stored = await t.inside((ctx) => {
    ctx.storage.kv.put("key", values);
    return described(ctx.storage.kv.get("key"));
  });
  return [stored, described(await t.get(Mirror).echo(values))];
}

class Point {
  x = 1;
}

export const cases = {
  a_missing_key_gives_nothing: inside(({ storage: { kv } }) => [
    kv.get("key"),
    kv.get("key") ?? "default",
  ]),

  a_stored_null_is_not_a_missing_key: inside(({ storage: { kv } }) => {
    kv.put("key", null);
    const value = kv.get("key");
    return [value === undefined ? "default" : value, Object.fromEntries(kv.list())];
  }),

  put_replaces_a_value_of_any_kind: inside(({ storage: { kv } }) =>
    [new Set([1]), [1], "text", new Set([1])].map((value) => {
      kv.put("key", value);
      return described(kv.get("key"));
    }),
  ),

  delete_says_whether_the_key_existed: inside((ctx) => {
    const kv = filled(ctx);
    return [kv.delete("a"), kv.delete("a"), kv.get("a"), kv.get("ab")];
  }),

  put_and_get_both_copy: inside(({ storage: { kv } }) => {
    const value = [1];
    kv.put("key", value);
    value.push(2);
    kv.get("key").push(3);
    return kv.get("key");
  }),

  keys_are_listed_in_utf8_order: inside((ctx) =>
    keysOf(filled(ctx, [...KEYS, "😀", "\uffff", "10", "9", "e\u0301"]).list()),
  ),

  a_key_may_hold_a_zero_byte: inside((ctx) => {
    const kv = filled(ctx, ["a\0b", "a", "a\0"]);
    return [keysOf(kv.list()), kv.get("a\0b"), keysOf(kv.list({ prefix: "a\0" }))];
  }),

  start_is_included_and_end_is_not: inside((ctx) =>
    listed(ctx, { start: "ab" }, { end: "ab" }, { start: "a", end: "b" }, { end: "" }),
  ),

  start_after_leaves_its_key_out: inside((ctx) =>
    listed(ctx, { startAfter: "a" }, { startAfter: "aa" }, { startAfter: "" }),
  ),

  start_and_start_after_exclude_each_other: inside(async (ctx) => [
    await attempt(() => listed(ctx, { start: "a", startAfter: "a" })),
  ]),

  an_end_before_the_start_lists_nothing: inside((ctx) =>
    listed(ctx, { start: "c", end: "a" }, { start: "a", end: "a" }),
  ),

  a_prefix_is_literal_and_minds_case: inside((ctx) => {
    filled(ctx, ["%", "_x", "*", "a\u{10ffff}"]);
    return listed(ctx, ...["a", "a/", "B", "%", "_", "*", "", "z"].map((prefix) => ({ prefix })));
  }),

  a_prefix_narrows_a_range: inside((ctx) => {
    const ranges = [{ start: "a/2" }, { end: "a/2" }, { start: "b" }, { startAfter: "a" }, { end: "B" }];
    return listed(ctx, ...ranges.map((each) => ({ prefix: "a", ...each })));
  }),

  reverse_keeps_the_meaning_of_start_and_end: inside((ctx) => {
    const ranges = [{}, { start: "a", end: "b" }, { startAfter: "ab" }, { prefix: "a/" }];
    return listed(ctx, ...ranges.map((each) => ({ reverse: true, ...each })));
  }),

  a_limit_counts_from_where_the_list_begins: inside((ctx) =>
    listed(ctx, { limit: 2 }, { limit: 2, reverse: true }, { limit: 100 }),
  ),

  a_limit_must_be_positive: inside((ctx) =>
    Promise.all([0, -1].map((limit) => attempt(() => listed(ctx, { limit })))),
  ),

  keys_may_be_deleted_while_a_list_is_read: inside((ctx) => {
    const kv = filled(ctx);
    const deleted = [];
    for (const [key] of kv.list({ prefix: "a" })) deleted.push(kv.delete(key));
    return [deleted, keysOf(kv.list())];
  }),

  an_undone_transaction_brings_values_back: inside(async ({ storage }) => {
    const { kv } = storage;
    kv.put("changed", new Set([1]));
    kv.put("deleted", new Set([2]));
    const change = () =>
      storage.transactionSync(() => {
        kv.put("changed", [1]);
        kv.delete("deleted");
        kv.put("added", new Set([3]));
        throw new Error("on purpose");
      });
    return [await attempt(change, "on purpose"), described(new Map(kv.list()))];
  }),

  delete_all_removes_every_key: inside(async (ctx) => {
    filled(ctx).put("set", new Set([1]));
    await ctx.storage.deleteAll();
    ctx.storage.kv.put("set", [1]);
    return described(new Map(ctx.storage.kv.list()));
  }),

  a_long_key_is_kept: inside((ctx) =>
    keysOf(filled(ctx, ["k".repeat(2049), "k".repeat(100_000)]).list()).map((key) => key.length),
  ),

  a_value_of_two_megabytes_is_kept: inside(({ storage: { kv } }) => {
    kv.put("key", "x".repeat(2_000_000));
    return [kv.get("key").length];
  }),

  a_value_over_the_limit_is_refused_and_loses_nothing: inside(async (ctx) => {
    const kv = filled(ctx);
    const text = "x".repeat(10_000_000);
    const refusals = [];
    for (const value of [text, new Set([text])]) refusals.push(await attempt(() => kv.put("a", value)));
    return [refusals, kv.get("a"), keysOf(kv.list()).length];
  }),

  a_function_cannot_be_stored: inside(async (ctx) => {
    const kv = filled(ctx);
    return [await attempt(() => kv.put("a", [() => 1])), kv.get("a")];
  }),

  a_key_must_be_text: inside(async ({ storage: { kv } }) => [
    await attempt(() => kv.put(1, "one")),
    kv.get("1"),
  ]),

  a_set_a_date_and_a_big_integer_come_back_untyped: (t) =>
    bothWays(t, new Set([1, 2]), new Date("2026-07-01T00:00Z"), 2n ** 70n, -(2n ** 200n)),

  special_numbers_come_back: (t) => bothWays(t, NaN, Infinity, -Infinity, -0, 0.1, 2 ** 53),

  bytes_and_text_come_back: (t) =>
    bothWays(t, Uint8Array.of(0, 255), Uint8Array.of(), "", "é😀\0", true, null),

  a_map_keeps_its_keys_and_their_order: (t) =>
    bothWays(t, new Map([[2, "a"], ["2", new Set([3])], [1, new Map([[2n ** 70n, [Uint8Array.of(97)]]])]])),

  an_instance_is_stored_as_its_fields: inside(({ storage: { kv } }) => {
    kv.put("key", new Point());
    return [kv.get("key") instanceof Point, kv.get("key")];
  }),

  a_value_that_contains_itself_is_refused: inside(async ({ storage: { kv } }) => {
    const value = [];
    value.push(value);
    return [await attempt(() => kv.put("key", value)), keysOf(kv.list()).length];
  }),

  a_shared_part_is_copied: inside(({ storage: { kv } }) => {
    kv.put("key", Array(2).fill([1]));
    const [first, second] = kv.get("key");
    return [first, second, first === second];
  }),

  half_a_surrogate_pair_is_refused: inside(async ({ storage: { kv } }) => [
    await attempt(() => kv.put("key", "\ud800")),
    kv.get("key") === "\ud800",
  ]),

  random_operations_agree: inside(({ storage: { kv } }, t) => {
    const seen = [];
    t.input.forEach(([name, given], number) => {
      if (name.startsWith("put")) {
        kv.put(given, name === "put_set" ? new Set([number]) : [number]);
      } else if (name === "list") {
        const { start_after: startAfter, ...options } = given;
        seen.push(described(new Map(kv.list({ startAfter, ...options }))));
      } else {
        seen.push(described(kv[name](given)));
      }
    });
    return seen;
  }),
};
