import { DurableObject } from "cloudflare:workers";
import { attempt, client, inside, notes } from "../kit.mjs";

export class Fragile extends DurableObject {
  constructor(ctx, env) {
    super(ctx, env);
    notes(ctx).push("constructed");
  }

  async put(value) {
    this.ctx.storage.kv.put("key", value);
  }

  async get() {
    return this.ctx.storage.kv.get("key");
  }

  async abort() {
    this.ctx.abort("on purpose");
  }

  async fetch() {
    const [near, far] = Object.values(new WebSocketPair());
    this.ctx.acceptWebSocket(far);
    return new Response(null, { status: 101, webSocket: near });
  }

  async webSocketMessage(socket, message) {
    await this.put(message);
    socket.send("stored");
  }
}

export const cases = {
  async confirmed_writes_survive(t) {
    await t.get(Fragile).put(t.input);
    const aborted = await attempt(() => t.get(Fragile).abort(), "on purpose");
    return [aborted, await t.get(Fragile).get(), t.notes(Fragile)];
  },

  a_write_that_a_socket_confirmed_survives: client,

  a_new_actor_has_no_alarm: inside(async (ctx) => [await ctx.storage.getAlarm()]),
};
