import { DurableObject } from "cloudflare:workers";
import { attempt, client, inside, sleep, until } from "../kit.mjs";

const facet = (ctx, name, cls = "Child") =>
  ctx.facets.get(name, () => ({ class: ctx.exports[cls] }));

export class Child extends DurableObject { // no namespace
  calls = [];

  async put(value) {
    this.ctx.storage.kv.put("key", value);
  }

  async get() {
    return this.ctx.storage.kv.get("key");
  }

  async sql(query) {
    return this.ctx.storage.sql.exec(query).toArray();
  }

  async remember(value) {
    this.calls.push(value);
    return this.calls;
  }

  async below(names, method, ...args) {
    const next = facet(this.ctx, names[0]);
    return names.length > 1 ? next.below(names.slice(1), method, ...args) : next[method](...args);
  }

  async fail() {
    this.ctx.storage.kv.put("key", "before the error");
    throw new Error("on purpose");
  }

  async abort() {
    this.ctx.abort("on purpose");
  }

  async hang() {
    this.calls.push("hanging");
    await sleep(60);
  }

  async wipe() {
    await this.ctx.storage.deleteAll();
  }

  async set_alarm() {
    await this.ctx.storage.setAlarm(Date.now() + 10);
  }

  async alarm() {
    this.ctx.storage.kv.put("key", "rang");
  }
}

export class Other extends Child {} // no namespace

export class Broken extends Child { // no namespace
  constructor(ctx, env) {
    super(ctx, env);
    throw new Error("on purpose");
  }
}

async function hanging(child) {
  const outcome = attempt(() => child.hang(), "on purpose", "deleted", "cloned");
  await until(async () => (await child.remember("")).includes("hanging"));
  return { outcome };
}

export class SocketHolder extends DurableObject { // no namespace
  async fetch() {
    const [near, far] = Object.values(new WebSocketPair());
    this.ctx.acceptWebSocket(far);
    return new Response(null, { status: 101, webSocket: near });
  }

  async webSocketMessage(socket) {
    socket.send(`the facet holds ${this.ctx.getWebSockets().length}`);
  }
}

export class SocketPasser extends DurableObject {
  async fetch(request) {
    return this.ctx.facets.get("child", () => ({ class: this.ctx.exports.SocketHolder })).fetch(request);
  }

  async count() {
    return this.ctx.getWebSockets().length;
  }
}

export const cases = {
  a_facet_holds_its_own_socket: client,

  each_facet_has_storage_of_its_own: inside(async (ctx) => {
    ctx.storage.kv.put("key", "parent");
    await facet(ctx, "a").put("a");
    await facet(ctx, "a").sql("CREATE TABLE t (n)");
    const seen = [ctx.storage.kv.get("key"), await facet(ctx, "a").get()];
    const table = await attempt(() => facet(ctx, "b").sql("SELECT * FROM t"), "no such table");
    return [...seen, await facet(ctx, "b").get(), table];
  }),

  async parents_do_not_share_a_facet_of_one_name(t) {
    await t.inside((ctx) => facet(ctx, "a").put(1), "one");
    const read = (ctx) => facet(ctx, "a").get();
    return [await t.inside(read, "one"), await t.inside(read, "two")];
  },

  stubs_for_one_name_reach_one_instance_in_order: inside(async (ctx) => {
    const child = facet(ctx, "a");
    await Promise.all([1, 2, 3].map((each) => child.remember(each)));
    return await facet(ctx, "a").remember(4);
  }),

  an_error_reaches_the_parent_and_resets_nothing: inside(async (ctx) => {
    const child = facet(ctx, "a");
    await child.remember(1);
    const failed = await attempt(() => child.fail(), "on purpose");
    return [failed, await child.remember(2), await child.get()];
  }),

  a_constructor_that_raises_leaves_the_parent_running: inside(async (ctx) => {
    const failed = await attempt(() => facet(ctx, "a", "Broken").get(), "on purpose");
    ctx.storage.kv.put("key", "alive");
    return [failed, ctx.storage.kv.get("key"), await facet(ctx, "b").remember(1)];
  }),

  abort_keeps_the_data_and_breaks_earlier_stubs: inside(async (ctx) => {
    const child = facet(ctx, "a");
    await child.put("kept");
    await child.remember(1);
    ctx.facets.abort("a", new Error("on purpose"));
    const old = await attempt(() => child.get(), "on purpose");
    return [old, await facet(ctx, "a").get(), await facet(ctx, "a").remember(2)];
  }),

  abort_fails_a_call_in_flight: inside(async (ctx) => {
    const { outcome } = await hanging(facet(ctx, "a"));
    ctx.facets.abort("a", new Error("on purpose"));
    return [await outcome];
  }),

  abort_resets_descendants_and_spares_siblings: inside(async (ctx) => {
    await facet(ctx, "a").below(["x"], "remember", 1);
    await facet(ctx, "b").remember(1);
    ctx.facets.abort("a", new Error("on purpose"));
    return [await facet(ctx, "a").below(["x"], "remember", 2), await facet(ctx, "b").remember(2)];
  }),

  a_facet_that_aborts_itself_leaves_the_parent_running: inside(async (ctx) => {
    const child = facet(ctx, "a");
    await child.put("kept");
    const aborted = await attempt(() => child.abort(), "on purpose");
    const old = await attempt(() => child.get(), "on purpose");
    return [aborted, old, await attempt(() => facet(ctx, "a").get(), "on purpose")];
  }),

  a_missing_facet_can_be_aborted_and_deleted: inside(async (ctx) => {
    ctx.facets.abort("a", new Error("on purpose"));
    ctx.facets.delete("b");
    return [await facet(ctx, "a").remember(1), await facet(ctx, "b").remember(1)];
  }),

  delete_erases_descendants_and_breaks_earlier_stubs: inside(async (ctx) => {
    const child = facet(ctx, "a");
    await child.put(1);
    await child.below(["x"], "put", 2);
    await facet(ctx, "b").put(3);
    const { outcome } = await hanging(child);
    ctx.facets.delete("a");
    const old = [await outcome, await attempt(() => child.get(), "deleted")];
    const fresh = facet(ctx, "a");
    return [old, await fresh.get(), await fresh.below(["x"], "get"), await facet(ctx, "b").get()];
  }),

  a_deletion_in_a_transaction_that_is_undone: inside(async (ctx) => {
    await facet(ctx, "a").put("kept");
    await attempt(() =>
      ctx.storage.transactionSync(() => {
        ctx.facets.delete("a");
        throw new Error("on purpose");
      }),
    );
    return [await facet(ctx, "a").get()];
  }),

  delete_all_in_the_parent_erases_its_facets: inside(async (ctx) => {
    await facet(ctx, "a").put(1);
    await ctx.storage.deleteAll();
    return [await attempt(() => facet(ctx, "a").get())];
  }),

  delete_all_in_a_facet_spares_its_parent: inside(async (ctx) => {
    ctx.storage.kv.put("key", "parent");
    await facet(ctx, "a").put(1);
    await facet(ctx, "a").wipe();
    return [ctx.storage.kv.get("key"), await facet(ctx, "a").get()];
  }),

  facets_nest_to_a_bounded_depth: inside(async (ctx) => {
    const seen = [];
    for (const depth of [1, 2, 3]) {
      const names = Array(depth).fill("x");
      seen.push(await attempt(() => facet(ctx, "a").below(names, "remember", depth)));
    }
    return seen;
  }),

  async a_parents_reset_ends_its_facets_and_keeps_their_data(t) {
    await t.inside(async (ctx) => {
      await facet(ctx, "a").put("kept");
      await facet(ctx, "a").remember(1);
    });
    await attempt(() => t.inside((ctx) => ctx.abort("on purpose")));
    return await t.inside(async (ctx) => [
      await facet(ctx, "a").get(),
      await facet(ctx, "a").remember(2),
    ]);
  },

  a_facet_whose_class_changes: inside(async (ctx) => {
    await facet(ctx, "a").put("first");
    ctx.facets.abort("a", new Error("on purpose"));
    return [await facet(ctx, "a", "Other").get()];
  }),

  names_may_be_odd_but_not_too_long: inside(async (ctx) => {
    const seen = [];
    for (const name of ["../a/é 😀", "x".repeat(256), "x".repeat(5000)]) {
      seen.push(await attempt(() => facet(ctx, name).remember(1)));
    }
    return seen;
  }),

  an_alarm_in_a_facet: inside(async (ctx) => {
    if ((await attempt(() => facet(ctx, "a").set_alarm())) === "error") return ["error"];
    return [await until(() => facet(ctx, "a").get())];
  }),

  a_clone_has_the_data_and_then_goes_its_own_way: inside(async (ctx) => {
    const source = facet(ctx, "a");
    await source.put("shared");
    await source.sql("CREATE TABLE t (n); INSERT INTO t VALUES (7)");
    await source.remember(1);
    ctx.facets.clone("a", "b");
    const copy = facet(ctx, "b");
    const seen = [await copy.get(), await copy.sql("SELECT n FROM t"), await copy.remember(2)];
    await copy.put("changed");
    return [seen, await source.get(), await source.remember(3)];
  }),

  a_clone_lacks_what_the_parent_has_the_source_write_next: inside(async (ctx) => {
    const source = facet(ctx, "a");
    await source.put("before");
    ctx.facets.clone("a", "b");
    await source.put("after");
    return [await facet(ctx, "b").get(), await source.get()];
  }),

  a_clone_has_the_sources_descendants: inside(async (ctx) => {
    await facet(ctx, "a").below(["x", "y"], "put", "deep");
    ctx.facets.clone("a", "b");
    ctx.facets.delete("a");
    const read = (name) => facet(ctx, name).below(["x", "y"], "get");
    return [await read("b"), await read("a")];
  }),

  a_clone_replaces_its_target_and_breaks_stubs_to_that: inside(async (ctx) => {
    await facet(ctx, "a").put("source");
    const target = facet(ctx, "b");
    await target.put("target");
    await target.below(["x"], "put", "target's child");
    const { outcome } = await hanging(target);
    ctx.facets.clone("a", "b");
    const old = [await outcome, await attempt(() => target.get(), "cloned")];
    return [old, await facet(ctx, "b").get(), await facet(ctx, "b").below(["x"], "get")];
  }),

  a_clone_of_a_missing_facet_is_empty: inside(async (ctx) => {
    await facet(ctx, "b").put("target");
    return [await attempt(() => ctx.facets.clone("a", "b")), await facet(ctx, "b").get()];
  }),

  a_clone_onto_itself_keeps_the_data: inside(async (ctx) => {
    await facet(ctx, "a").put("kept");
    await facet(ctx, "a").remember(1);
    const cloned = await attempt(() => ctx.facets.clone("a", "a"));
    return [cloned, await facet(ctx, "a").get(), await facet(ctx, "a").remember(2)];
  }),

  clones_and_deletions_take_effect_in_order: inside(async (ctx) => {
    await facet(ctx, "a").put("a");
    await facet(ctx, "b").put("b");
    ctx.facets.clone("a", "spare");
    ctx.facets.clone("b", "a");
    ctx.facets.clone("spare", "b");
    ctx.facets.delete("spare");
    return await Promise.all(["a", "b", "spare"].map((name) => facet(ctx, name).get()));
  }),
};
