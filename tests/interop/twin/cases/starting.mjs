import { DurableObject } from "cloudflare:workers";
import { notes, sleep, until } from "../kit.mjs";
import { failure } from "./_failures.mjs";

const A_WHILE = 0.3;
const PAST_HIBERNATION = 25;
const FAR = 4_102_444_800_000;

const times = (log, text) => log.filter((each) => each === text).length;

/** A case asks for a fault by putting its name in the notes. It strikes once. */
function takes(log, fault) {
  return log.includes(fault) && log.splice(log.indexOf(fault), 1).length > 0;
}

export class Starter extends DurableObject {
  constructor(ctx, env) {
    super(ctx, env);
    const log = (this.log = notes(ctx));
    log.push("constructed");
    if (takes(log, "constructor raises")) {
      ctx.storage.kv.put("from the constructor", 1);
      throw new Error("on purpose");
    }
    if (takes(log, "constructor aborts")) ctx.abort("on purpose");
    if (takes(log, "constructor sets the alarm")) ctx.storage.setAlarm(FAR);
    ctx.blockConcurrencyWhile(async () => {
      if (takes(log, "start reads the alarm")) log.push((await ctx.storage.getAlarm()) !== null);
      await sleep(A_WHILE);
      if (takes(log, "start raises") || takes(log, "block raises")) throw new Error("on purpose");
      log.push("started");
    });
  }

  async note(text) {
    this.log.push(text);
    return [...this.ctx.storage.kv.list()].map(([key]) => key);
  }

  async workInBackground() {
    sleep(100);
  }

  async armAndAbort(fault) {
    await this.ctx.storage.setAlarm(Date.now() + 3000);
    await this.ctx.storage.sync();
    this.log.push(fault);
    this.ctx.abort();
  }

  async alarm(info) {
    this.log.push("alarm", info.isRetry);
  }
}

async function failedStart(t, fault) {
  t.notes(Starter).push(fault);
  const stub = t.get(Starter);
  const first = await Promise.all([stub.note("first"), stub.note("second")].map(failure));
  const later = [await failure(stub.note("same stub")), await t.get(Starter).note("new stub")];
  return [first, later, t.notes(Starter)];
}

async function wokenByAlarm(t, fault) {
  await failure(t.get(Starter).armAndAbort(fault));
  await until(() => t.notes(Starter).includes("alarm"));
  return t.notes(Starter);
}

export const cases = {
  async a_stub_starts_nothing(t) {
    t.get(Starter);
    await sleep(A_WHILE);
    return [t.notes(Starter)];
  },

  async it_runs_once_before_the_first_events(t) {
    const stub = t.get(Starter);
    await Promise.all(["one", "two", "three"].map((text) => stub.note(text)));
    await t.get(Starter).note("four");
    return t.notes(Starter);
  },

  async an_idle_actor_starts_again_behind_the_same_stub(t) {
    const stub = t.get(Starter);
    (await stub.note("before"))[Symbol.dispose]();
    await sleep(PAST_HIBERNATION);
    await stub.note("after");
    return t.notes(Starter);
  },

  async background_work_keeps_an_actor_awake(t) {
    await t.get(Starter).workInBackground();
    await sleep(PAST_HIBERNATION);
    await t.get(Starter).note("after");
    return t.notes(Starter);
  },

  a_constructor_that_raises: (t) => failedStart(t, "constructor raises"),

  a_constructor_that_aborts: (t) => failedStart(t, "constructor aborts"),

  a_start_up_that_raises: (t) => failedStart(t, "start raises"),

  a_block_that_raises_in_start_up: (t) => failedStart(t, "block raises"),

  a_start_up_sees_the_alarm_that_woke_it: (t) => wokenByAlarm(t, "start reads the alarm"),

  an_alarm_outlasts_a_constructor_that_raises: (t) => wokenByAlarm(t, "constructor raises"),

  an_alarm_outlasts_a_block_that_raises: (t) => wokenByAlarm(t, "block raises"),

  async a_constructor_that_moves_the_alarm_that_woke_it(t) {
    await failure(t.get(Starter).armAndAbort("constructor sets the alarm"));
    await until(() => times(t.notes(Starter), "started") === 2);
    await sleep(A_WHILE);
    await t.get(Starter).note("call");
    return t.notes(Starter);
  },
};
