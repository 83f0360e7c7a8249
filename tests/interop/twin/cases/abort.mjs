import { DurableObject } from "cloudflare:workers";
import { attempt, client, notes, sleep, until } from "../kit.mjs";
import { failure } from "./_failures.mjs";

const A_WHILE = 0.3;

export class Fragile extends DurableObject {
  calls = 0;

  constructor(ctx, env) {
    super(ctx, env);
    notes(ctx).push("constructed");
  }

  async count() {
    return ++this.calls;
  }

  async abort(...reason) {
    this.ctx.abort(...reason);
  }

  async hang() {
    await until(() => false);
  }

  async relay(other) {
    await this.env.Fragile.getByName(other).abort("on purpose");
  }

  async finishLater() {
    await until(() => notes(this.ctx).includes("go"));
    notes(this.ctx).push("finished");
  }

  async fetch() {
    const [near, far] = Object.values(new WebSocketPair());
    this.ctx.acceptWebSocket(far);
    return new Response(null, { status: 101, webSocket: near });
  }

  async webSocketMessage(socket, message) {
    this.ctx.storage.kv.put("key", message);
    socket.send("stored");
    if (message === "doomed") this.ctx.abort("on purpose");
  }

  async webSocketClose() {
    notes(this.ctx).push("closed");
  }

  async read() {
    return [this.ctx.storage.kv.get("key"), this.ctx.getWebSockets().length];
  }
}

const stored = (t) => t.inside((ctx) => [...ctx.storage.kv.list()].map(([key]) => key));
const aborted = (t, work) => attempt(() => t.inside(work), "on purpose");

export const cases = {
  the_caller_gets_the_reason: (t) => failure(t.get(Fragile).abort("on purpose")),

  with_no_reason: (t) => failure(t.get(Fragile).abort()),

  async memory_is_lost(t) {
    const before = [await t.get(Fragile).count(), await t.get(Fragile).count()];
    await failure(t.get(Fragile).abort());
    return [before, await t.get(Fragile).count(), t.notes(Fragile)];
  },

  async calls_in_flight_and_behind_it_fail(t) {
    const stub = t.get(Fragile);
    await stub.count();
    return Promise.all([stub.hang(), stub.abort("on purpose"), stub.count()].map(failure));
  },

  async only_stubs_that_reached_it_break(t) {
    const [used, unused] = [t.get(Fragile), t.get(Fragile)];
    await used.count();
    await failure(t.get(Fragile).abort("on purpose"));
    return [await failure(used.count()), await unused.count(), await failure(used.count())];
  },

  async a_caller_in_between_lives_on(t) {
    const stub = t.get(Fragile);
    return [await stub.count(), await failure(stub.relay(t.name("b"))), await stub.count()];
  },

  async only_synced_writes_survive(t) {
    const result = await aborted(t, async (ctx) => {
      ctx.storage.kv.put("synced", 1);
      await ctx.storage.sync();
      ctx.storage.kv.put("fresh", 1);
      ctx.storage.transactionSync(() => ctx.storage.kv.put("in a transaction", 1));
      ctx.abort("on purpose");
    });
    return [result, await stored(t)];
  },

  async an_abort_right_after_delete_all(t) {
    await t.inside((ctx) => ctx.storage.kv.put("key", 1));
    const result = await aborted(t, async (ctx) => {
      await ctx.storage.deleteAll();
      ctx.abort("on purpose");
    });
    return [result, await stored(t)];
  },

  async a_synced_delete_all_survives(t) {
    await t.inside((ctx) => ctx.storage.kv.put("key", 1));
    const result = await aborted(t, async (ctx) => {
      await ctx.storage.deleteAll();
      await ctx.storage.sync();
      ctx.abort("on purpose");
    });
    return [result, await stored(t)];
  },

  async a_call_behind_a_lost_write_never_leaves(t) {
    await t.get(Fragile).count();
    const result = await aborted(t, (ctx) => {
      ctx.storage.kv.put("key", 1);
      t.get(Fragile).count();
      ctx.abort("on purpose");
    });
    await sleep(A_WHILE);
    return [result, await t.get(Fragile).count(), await stored(t)];
  },

  async a_call_that_has_arrived_runs_on(t) {
    const result = await aborted(t, async (ctx) => {
      t.get(Fragile).finishLater();
      await until(() => t.notes(Fragile));
      ctx.abort("on purpose");
    });
    await sleep(A_WHILE);
    t.notes(Fragile).push("go");
    await sleep(A_WHILE);
    await t.get(Fragile).count();
    return [result, t.notes(Fragile)];
  },

  async background_work_stops(t) {
    const seen = [];
    await t.inside(() => void until(() => seen).then(() => seen.push("background")));
    seen.push(await aborted(t, (ctx) => ctx.abort("on purpose")));
    await sleep(A_WHILE);
    return seen;
  },

  async code_that_catches_it(t) {
    const seen = [];
    const result = await aborted(t, (ctx) => {
      try {
        ctx.abort("on purpose");
      } catch {
        seen.push("caught");
        ctx.storage.kv.put("key", 1);
      } finally {
        seen.push("finally");
      }
    });
    return [result, seen, await stored(t)];
  },

  a_frame_behind_a_lost_write_never_leaves: client,
};
