import { DurableObject } from "cloudflare:workers";
import { attempt, inside, notes, sleep, until } from "../kit.mjs";

const FAR = 4_102_444_800;
const PAST_A_RETRY = 3.5;

const now = () => Date.now() / 1000;
const set = (ctx, when) => ctx.storage.setAlarm(Math.round(when * 1000));
async function get(ctx) {
  const when = await ctx.storage.getAlarm();
  return when === null ? null : when / 1000;
}

/** Runs the next list of steps each time its alarm rings. */
export class Ringer extends DurableObject {
  constructor(ctx, env) {
    super(ctx, env);
    this.log = notes(ctx);
    this.log.push("constructed");
  }

  async arm(plans, delay = 0.05) {
    await set(this.ctx, now() + delay);
    this.ctx.storage.kv.put("plans", plans);
    this.ctx.storage.kv.put("when", await get(this.ctx));
  }

  async run(steps) {
    for (const step of steps) await this.step(step);
  }

  async alarm(info) {
    const when = this.ctx.storage.kv.get("when");
    const round = this.log.filter(Array.isArray).length;
    const facts = {
      "is a retry": info.isRetry,
      first: info.scheduledTime / 1000 === when,
      early: now() < when,
    };
    this.log.push(["rang", info.retryCount, ...Object.keys(facts).filter((fact) => facts[fact])]);
    await this.run(this.ctx.storage.kv.get("plans")[round] ?? []);
  }

  async step(step) {
    const { ctx, log } = this;
    if (step === "get") {
      const known = { [ctx.storage.kv.get("when")]: "first", null: "unset", [FAR]: "far" };
      log.push(known[await get(ctx)] ?? "other");
    } else if (step === "set far") await set(ctx, FAR);
    else if (step === "set soon") await set(ctx, now() + 0.2);
    else if (step === "set first") await set(ctx, ctx.storage.kv.get("when"));
    else if (step === "delete") await ctx.storage.deleteAlarm();
    else if (step === "delete all") await ctx.storage.deleteAll();
    else if (step === "undone set") undone(ctx, () => set(ctx, FAR));
    else if (step === "undone delete") undone(ctx, () => ctx.storage.deleteAlarm());
    else if (step === "count") {
      ctx.storage.kv.put("count", (ctx.storage.kv.get("count") ?? 0) + 1);
      log.push(ctx.storage.kv.get("count"));
    } else if (step === "sync") await ctx.storage.sync();
    else if (step === "wait") await until(() => log.includes("go"));
    else if (step === "sleep") await sleep(0.6);
    else if (step === "raise") throw new Error("on purpose");
    else if (step === "abort") ctx.abort("on purpose");
    else if (step === "abort for good") ctx.abort("on purpose", { retryAlarm: false });
    else log.push(step);
  }
}

export class Deaf extends DurableObject {
  async arm() {
    return [await attempt(() => set(this.ctx, FAR).then(() => "set")), await get(this.ctx)];
  }

  async disarm() {
    await this.ctx.storage.deleteAlarm();
    return [await get(this.ctx)];
  }
}

function undone(ctx, work) {
  try {
    ctx.storage.transactionSync(() => {
      work();
      throw new RangeError();
    });
  } catch (error) {
    if (!(error instanceof RangeError)) throw error;
  }
}

const rings = (t) => t.notes(Ringer).filter(Array.isArray).length;

async function rung(t, plans, times, linger = 0.5) {
  await t.get(Ringer).arm(plans);
  return settled(t, times, linger);
}

async function settled(t, times, linger = 0.5) {
  await until(() => rings(t) >= times);
  await sleep(linger);
  await t.get(Ringer).run(["get"]);
  return t.notes(Ringer);
}

async function meanwhile(t, plan, steps) {
  await t.get(Ringer).arm([["wait", ...plan]]);
  await until(() => rings(t));
  await t.get(Ringer).run([...steps, "go"]);
}

export const cases = {
  a_new_actor_has_none: inside(async (ctx) => [await get(ctx)]),

  setting_replaces_and_deleting_clears: inside(async (ctx) => {
    const seen = [];
    for (const when of [FAR, FAR + 10, FAR - 10.5]) {
      await set(ctx, when);
      seen.push(await get(ctx));
    }
    await ctx.storage.deleteAlarm();
    await ctx.storage.deleteAlarm();
    return [...seen, await get(ctx)];
  }),

  a_date_is_a_time: inside(async (ctx) => {
    await ctx.storage.setAlarm(new Date("2100-01-01T02:00:00+02:00"));
    return [await get(ctx)];
  }),

  a_past_time_becomes_now: inside(async (ctx) => {
    const before = now();
    await set(ctx, 1000);
    const when = await get(ctx);
    return [before <= when, when <= now()];
  }),

  a_bad_time_is_refused_and_changes_nothing: inside(async (ctx) => {
    await set(ctx, FAR);
    const seen = [];
    for (const when of [0, -1, NaN, Infinity]) seen.push(await attempt(() => set(ctx, when)));
    for (const when of [null, "soon"]) seen.push(await attempt(() => ctx.storage.setAlarm(when)));
    return [seen, await get(ctx)];
  }),

  setting_with_no_handler: (t) => t.get(Deaf).arm(),

  deleting_needs_no_handler: (t) => t.get(Deaf).disarm(),

  delete_all_clears_it: inside(async (ctx) => {
    await set(ctx, FAR);
    await ctx.storage.deleteAll();
    const cleared = await get(ctx);
    await set(ctx, FAR + 1);
    return [cleared, await get(ctx)];
  }),

  async random_changes_transactions_and_aborts(t) {
    const seen = [];
    for (const [changes, aborts] of t.input) {
      const work = async (ctx) => {
        for (const [when, isUndone] of changes) {
          const change = () => void (when ? set(ctx, FAR + when) : ctx.storage.deleteAlarm());
          if (isUndone) undone(ctx, change);
          else ctx.storage.transactionSync(change);
          seen.push(await get(ctx));
        }
        if (aborts) ctx.abort("on purpose");
      };
      seen.push(await attempt(() => t.inside(work), "on purpose"), await t.inside(get));
    }
    return seen;
  },

  it_rings_once_and_never_early: (t) => rung(t, [["get"]], 1),

  async a_past_time_rings(t) {
    await t.get(Ringer).arm([], -1000);
    return settled(t, 1);
  },

  async an_earlier_time_replaces_a_later_one(t) {
    await t.get(Ringer).run(["set far"]);
    return rung(t, [], 1);
  },

  async a_replaced_or_deleted_alarm_does_not_ring(t) {
    await t.get(Ringer, "a").run(["set soon", "set far"]);
    await t.get(Ringer, "b").run(["set soon", "delete"]);
    await t.get(Ringer, "c").run(["set soon", "delete all"]);
    await sleep(1);
    return ["a", "b", "c"].map((name) => t.notes(Ringer, name));
  },

  async it_wakes_a_hibernated_actor(t) {
    await t.get(Ringer).arm([], 20);
    return settled(t, 1);
  },

  the_handler_sets_the_next: (t) => rung(t, [["set soon", "get"], ["set far", "get"]], 2),

  the_handler_sets_the_same_time_again: (t) => rung(t, [["sleep", "set first", "get"]], 2),

  the_handler_sets_and_deletes: (t) => rung(t, [["set soon", "delete", "get"]], 1, 1),

  handlers_do_not_overlap: (t) => rung(t, [["set soon", "sleep", "end"], ["end"]], 2),

  async a_call_during_the_handler_sees_none(t) {
    await meanwhile(t, [], ["get"]);
    return settled(t, 1);
  },

  async a_call_during_the_handler_sets_the_next(t) {
    await meanwhile(t, ["get"], ["set far"]);
    return settled(t, 1);
  },

  async a_call_during_the_handler_cancels_the_retry(t) {
    await meanwhile(t, ["raise"], ["delete"]);
    return settled(t, 1, PAST_A_RETRY);
  },

  retries_count_up_and_keep_the_writes: (t) =>
    rung(t, [["count", "raise"], ["count", "get", "raise"], ["count"]], 3),

  async between_retries_it_has_its_first_time(t) {
    await t.get(Ringer).arm(Array(7).fill(["raise"]));
    await until(() => rings(t));
    await until(async () => {
      await t.get(Ringer).run(["get"]);
      return t.notes(Ringer).includes("first");
    });
    await t.get(Ringer).run(["delete"]);
    return [t.notes(Ringer).includes("other")];
  },

  a_new_alarm_counts_from_zero: (t) => rung(t, [["raise"], ["set soon"]], 3),

  setting_then_raising_is_not_retried: (t) => rung(t, [["set far", "raise"]], 1, PAST_A_RETRY),

  deleting_then_raising_is_not_retried: (t) => rung(t, [["delete", "raise"]], 1, PAST_A_RETRY),

  delete_all_then_raising_is_not_retried: (t) => rung(t, [["delete all", "raise"]], 1, PAST_A_RETRY),

  an_undone_set_in_the_handler: (t) => rung(t, [["undone set", "get"]], 1, PAST_A_RETRY),

  an_undone_delete_in_the_handler: (t) => rung(t, [["undone delete", "get", "raise"]], 2),

  an_abort_in_the_handler_is_retried: (t) => rung(t, [["count", "abort"], ["count"]], 2),

  an_abort_can_give_the_alarm_up: (t) => rung(t, [["abort for good"]], 1, PAST_A_RETRY),

  an_abort_undoes_the_handlers_new_alarm: (t) => rung(t, [["set far", "abort"]], 2),

  an_abort_keeps_the_handlers_synced_alarm: (t) => rung(t, [["set far", "sync", "abort"]], 1, PAST_A_RETRY),

  giving_up_keeps_the_handlers_synced_alarm: (t) => rung(t, [["set far", "sync", "abort for good"]], 1, PAST_A_RETRY),

  giving_up_after_an_unsynced_set: (t) => rung(t, [["set far", "abort for good"]], 1, PAST_A_RETRY),

  async a_call_during_the_handler_gives_the_alarm_up(t) {
    await attempt(() => meanwhile(t, [], ["abort for good"]));
    return settled(t, 1, PAST_A_RETRY);
  },

  async a_call_during_the_handler_aborts_it(t) {
    await attempt(() => meanwhile(t, [], ["abort"]));
    return settled(t, 2);
  },

  async giving_up_outside_the_handler_keeps_the_alarm(t) {
    await t.get(Ringer).run(["set far"]);
    await attempt(() => t.get(Ringer).run(["abort for good"]));
    return settled(t, 0);
  },
};
