import { DurableObject } from "cloudflare:workers";
import { attempt, client, inside, notes, sleep, until } from "../kit.mjs";
import { failure } from "./_failures.mjs";

const A_WHILE = 0.3;

export class Gated extends DurableObject {
  constructor(ctx, env) {
    super(ctx, env);
    this.log = notes(ctx);
  }

  async note(text) {
    this.log.push(text);
  }

  async increment() {
    const count = (this.ctx.storage.kv.get("count") ?? 0) + 1;
    this.ctx.storage.kv.put("count", count);
    return count;
  }

  async waitFor(text) {
    this.log.push("waiting");
    await until(() => this.log.includes(text));
    this.log.push("woke");
  }

  async syncUntil(text) {
    this.log.push("waiting");
    for (let round = 0; !this.log.includes(text); round++) {
      this.ctx.storage.kv.put("round", round);
      await this.ctx.storage.sync();
    }
    this.log.push("woke");
  }

  async block(fails = false) {
    await this.ctx.blockConcurrencyWhile(async () => {
      this.log.push("begin");
      await until(() => this.log.includes("go"));
      await sleep(A_WHILE);
      if (fails) throw new Error("on purpose");
      this.log.push("end");
    });
  }

  async callAndWait(other) {
    await this.env.Gated.getByName(other).waitFor("answer");
    this.log.push("answered");
  }

  async callInBlock(other) {
    return this.ctx.blockConcurrencyWhile(() => this.env.Gated.getByName(other).increment());
  }

  async callBack(callback) {
    return callback(1);
  }

  async callBackTwice(callback) {
    await Promise.all([callback(), callback()]);
  }

  async blockWithAlarm() {
    await this.ctx.storage.setAlarm(Date.now() + 50);
    await this.block();
  }

  async alarm() {
    this.log.push("alarm");
  }

  async fetch() {
    const [near, far] = Object.values(new WebSocketPair());
    this.ctx.acceptWebSocket(far);
    return new Response(null, { status: 101, webSocket: near });
  }

  async webSocketMessage(socket, message) {
    if (message === "block") {
      await this.ctx.blockConcurrencyWhile(async () => {
        socket.send("begin");
        await sleep(A_WHILE);
        socket.send("end");
      });
      return;
    }
    if (message === "doomed") breakConstraint(this.ctx);
    if (message === "write") await this.increment();
    socket.send(message);
  }
}

/** The commit will fail, so nothing that follows this may be seen. */
function breakConstraint(ctx) {
  ctx.storage.sql.exec(`
    CREATE TABLE parent (id INTEGER PRIMARY KEY);
    CREATE TABLE child (id REFERENCES parent DEFERRABLE INITIALLY DEFERRED);
    INSERT INTO child VALUES (1)`);
}

const stored = (t) => t.inside((ctx) => [...ctx.storage.kv.list()].map(([key]) => key));

async function blocked(t, call) {
  await until(() => t.notes(Gated).includes("begin"));
  const later = call();
  t.notes(Gated).push("go");
  return later;
}

export const cases = {
  async a_read_and_a_write_are_not_split(t) {
    const counts = await Promise.all(Array.from({ length: 40 }, () => t.get(Gated).increment()));
    return counts.sort((a, b) => a - b);
  },

  async events_interleave_at_an_await(t) {
    const stub = t.get(Gated);
    await Promise.all([stub.waitFor("second"), stub.note("second")]);
    return t.notes(Gated);
  },

  async waiting_for_a_sync_lets_events_in(t) {
    const stub = t.get(Gated);
    await Promise.all([stub.syncUntil("second"), stub.note("second")]);
    return t.notes(Gated);
  },

  a_block_gives_its_value: inside(async (ctx) => [await ctx.blockConcurrencyWhile(async () => 7)]),

  blocks_nest: inside(async (ctx) => {
    const seen = [];
    await ctx.blockConcurrencyWhile(async () => {
      seen.push("outer");
      await ctx.blockConcurrencyWhile(async () => {
        await sleep(0.01);
        seen.push("inner");
      });
      seen.push("outer again");
    });
    return seen;
  }),

  async a_block_holds_calls_back_in_order(t) {
    const stub = t.get(Gated);
    const calls = () => Promise.all(["one", "two", "three"].map((text) => stub.note(text)));
    await Promise.all([stub.block(), blocked(t, calls)]);
    return t.notes(Gated);
  },

  async two_blocks_take_turns(t) {
    const stub = t.get(Gated);
    await Promise.all([stub.block(), blocked(t, () => stub.block())]);
    return t.notes(Gated);
  },

  async a_block_holds_earlier_timers_back(t) {
    const stub = t.get(Gated);
    await Promise.all([stub.waitFor("begin"), stub.block(), blocked(t, () => null)]);
    return t.notes(Gated);
  },

  async a_block_holds_earlier_answers_back(t) {
    const stub = t.get(Gated);
    const call = stub.callAndWait(t.name("b"));
    await until(() => t.notes(Gated, "b"));
    await Promise.all([call, stub.block(), blocked(t, () => t.notes(Gated, "b").push("answer"))]);
    return t.notes(Gated);
  },

  async a_block_holds_the_alarm_back(t) {
    await Promise.all([t.get(Gated).blockWithAlarm(), blocked(t, () => null)]);
    await until(() => t.notes(Gated).includes("alarm"));
    return t.notes(Gated);
  },

  a_block_holds_socket_messages_back: client,

  async a_block_hears_its_own_calls(t) {
    return [await t.get(Gated).callInBlock(t.name("b"))];
  },

  a_block_that_passes_a_callback: inside(async (ctx, t) => {
    const call = () => t.get(Gated).callBack(async (number) => number + 1);
    return [await ctx.blockConcurrencyWhile(call)];
  }),

  two_callbacks_of_one_call: inside(async (ctx, t) => {
    const seen = [];
    await t.get(Gated).callBackTwice(async () => {
      seen.push("begin");
      await Promise.race([until(() => seen.length > 1), sleep(10)]);
      await sleep(0.01);
      seen.push("end");
    });
    return seen;
  }),

  work_started_in_a_block_runs_in_it: inside(async (ctx) => {
    const seen = [];
    await ctx.blockConcurrencyWhile(async () => {
      sleep(0.01).then(() => seen.push("background"));
      await until(() => seen);
      seen.push("end");
    });
    return seen;
  }),

  work_left_by_one_block_waits_for_the_next: inside(async (ctx) => {
    const seen = [];
    await ctx.blockConcurrencyWhile(async () => {
      until(() => seen).then(() => seen.push("background"));
    });
    await ctx.blockConcurrencyWhile(async () => {
      seen.push("begin");
      await sleep(A_WHILE);
      seen.push("end");
    });
    await until(() => seen.length === 3);
    return seen;
  }),

  a_block_and_a_branch_of_the_same_event: inside(async (ctx) => {
    const seen = [];
    const branch = until(() => seen).then(() => seen.push("branch"));
    await ctx.blockConcurrencyWhile(async () => {
      seen.push("begin");
      await sleep(A_WHILE);
      await sleep(A_WHILE);
      seen.push("end");
    });
    await branch;
    return seen;
  }),

  async a_block_that_raises_fails_the_calls_behind_it(t) {
    const stub = t.get(Gated);
    const calls = [failure(stub.block(true)), blocked(t, () => failure(stub.note("behind")))];
    return [await Promise.all(calls), t.notes(Gated), await t.get(Gated).increment()];
  },

  async a_block_that_raises_keeps_only_synced_writes(t) {
    const work = (ctx) =>
      ctx.blockConcurrencyWhile(async () => {
        ctx.storage.kv.put("synced", 1);
        await ctx.storage.sync();
        ctx.storage.kv.put("fresh", 1);
        throw new Error("on purpose");
      });
    return [await attempt(() => t.inside(work), "on purpose"), await stored(t)];
  },

  async catching_a_blocks_error_does_not_save_the_instance(t) {
    const work = async (ctx) => {
      try {
        await ctx.blockConcurrencyWhile(async () => {
          throw new Error("on purpose");
        });
      } catch {}
      return "saved";
    };
    return [await attempt(() => t.inside(work), "on purpose")];
  },

  async a_block_that_calls_its_own_actor_times_out(t) {
    return [await failure(t.get(Gated).callInBlock(t.name())), await t.get(Gated).increment()];
  },

  async a_failed_commit_fails_the_reply(t) {
    const work = (ctx) => {
      ctx.storage.kv.put("key", 1);
      breakConstraint(ctx);
      return "done";
    };
    return [await attempt(() => t.inside(work), "rolled back"), await stored(t)];
  },

  async a_failed_commit_stops_a_call(t) {
    const work = async (ctx) => {
      await t.get(Gated).note("before");
      breakConstraint(ctx);
      await t.get(Gated).note("after");
    };
    const result = await attempt(() => t.inside(work));
    await sleep(A_WHILE);
    return [result, t.notes(Gated)];
  },

  a_failed_commit_stops_a_frame: client,

  frames_keep_their_order_behind_a_write: client,

  calls_keep_their_order_behind_a_write: inside(async (ctx, t) => {
    const stub = t.get(Gated);
    const calls = [stub.note("one")];
    ctx.storage.kv.put("key", 1);
    calls.push(stub.note("two"), stub.note("three"));
    await Promise.all(calls);
    return t.notes(Gated);
  }),

  async a_write_is_safe_once_a_later_call_has_left(t) {
    const work = async (ctx) => {
      ctx.storage.kv.put("key", 1);
      await t.get(Gated).note("left");
      ctx.abort("on purpose");
    };
    return [await attempt(() => t.inside(work), "on purpose"), await stored(t)];
  },

  async a_write_is_safe_once_an_error_has_left(t) {
    const work = (ctx) => {
      ctx.storage.kv.put("key", 1);
      throw new Error("on purpose");
    };
    const result = await attempt(() => t.inside(work), "on purpose");
    await attempt(() => t.inside((ctx) => ctx.abort()));
    return [result, await stored(t)];
  },
};
