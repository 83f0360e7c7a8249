import { DurableObject } from "cloudflare:workers";
import { attempt, notes, sleep } from "../kit.mjs";
import { failure } from "./_failures.mjs";

const FAR = 4_102_444_800_000;

export class Deaf extends DurableObject {
  async arm() {
    const { storage } = this.ctx;
    return [await attempt(() => storage.setAlarm(FAR).then(() => "set")), await storage.getAlarm()];
  }
}

export class Stumbler extends DurableObject {
  constructor(ctx, env) {
    super(ctx, env);
    notes(ctx).push("constructed");
    ctx.blockConcurrencyWhile(async () => {
      await sleep(0.3);
      if (notes(ctx).length > 1) return;
      ctx.storage.kv.put("key", 1);
      throw new Error("on purpose");
    });
  }

  async read() {
    return this.ctx.storage.kv.get("key");
  }
}

export const cases = {
  setting_an_alarm_with_no_handler_is_refused: (t) => t.get(Deaf).arm(),

  async a_start_up_that_raises_resets(t) {
    const stub = t.get(Stumbler);
    const first = await Promise.all([stub.read(), stub.read()].map(failure));
    return [first, await failure(stub.read()), await t.get(Stumbler).read(), t.notes(Stumbler)];
  },
};
