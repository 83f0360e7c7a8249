import { DurableObject } from "cloudflare:workers";
import { attempt, client, inside, notes, sleep } from "../kit.mjs";

const pairOf = (pair) => pair && [pair.request, pair.response];
const done = (work) => attempt(() => (work(), "ok"));

export class Room extends DurableObject {
  constructor(ctx, env) {
    super(ctx, env);
    notes(ctx).push(["constructed"]);
  }

  async fetch(request) {
    const plan = JSON.parse(new URL(request.url).searchParams.get("plan"));
    if (plan.refuse) return new Response("Not you", { status: plan.refuse });
    const [near, far] = Object.values(new WebSocketPair());
    if ((await done(() => this.ctx.acceptWebSocket(far, plan.tags ?? []))) === "error") {
      return new Response("Not accepted", { status: 400 });
    }
    if (plan.twice) far.send(await done(() => this.ctx.acceptWebSocket(far)));
    if (plan.greet) far.send(plan.greet);
    if (plan.close) far.close(plan.close, "at once");
    if (plan.raise) throw new Error("on purpose");
    if (plan.status) return new Response("Not you", { status: plan.status });
    return new Response(null, { status: 101, webSocket: near, headers: plan.headers });
  }

  async webSocketMessage(socket, message) {
    notes(this.ctx).push(["message", message]);
    if (message === "raise") throw new Error("on purpose");
    if (message === "abort") this.ctx.abort("on purpose");
    if (message === "wait") while (!this.isReleased) await sleep(0.02);
    if (message === "store") this.ctx.storage.kv.put("key", 1);
    await attempt(() => socket.send(message));
  }

  async webSocketClose(socket, code, reason, wasClean) {
    const listed = this.ctx.getWebSockets().length;
    const kept = [this.ctx.getTags(socket), socket.deserializeAttachment()];
    notes(this.ctx).push(["close", code, wasClean, reason], ["listed", listed], ["kept", ...kept]);
  }

  async webSocketError() {
    notes(this.ctx).push(["error"]);
  }

  get #socket() {
    return this.ctx.getWebSockets()[0];
  }

  async release() {
    this.isReleased = true;
  }

  async abort() {
    this.ctx.abort("on purpose");
  }

  async wipe() {
    await this.ctx.storage.deleteAll();
  }

  async tags(tag) {
    return this.ctx.getWebSockets(tag ?? undefined).map((each) => this.ctx.getTags(each));
  }

  async broadcast(message, tag) {
    for (const socket of this.ctx.getWebSockets(tag ?? undefined)) socket.send(message);
  }

  async attach(value) {
    return done(() => this.#socket.serializeAttachment(value));
  }

  async attachment() {
    return this.#socket.deserializeAttachment();
  }

  async change_attachment() {
    const value = { seen: [1] };
    this.#socket.serializeAttachment(value);
    value.seen.push(2);
    this.#socket.deserializeAttachment().seen.push(3);
    return this.#socket.deserializeAttachment();
  }

  async attach_function() {
    return done(() => this.#socket.serializeAttachment(() => {}));
  }

  async close(code, reason) {
    return done(() => this.#socket.close(code ?? undefined, reason ?? undefined));
  }

  async after_close(what) {
    const socket = this.#socket;
    this.ctx.storage.kv.put("key", 1);
    socket.send("last");
    socket.close(4000, "first");
    if (what === "list") return this.ctx.getWebSockets().length;
    return done(() => (what === "send" ? socket.send("too late") : socket.close(4001, "second")));
  }

  async answer(request, response) {
    const pair = () => (request === null ? undefined : new WebSocketRequestResponsePair(request, response));
    return done(() => this.ctx.setWebSocketAutoResponse(pair()));
  }

  async answering() {
    return pairOf(this.ctx.getWebSocketAutoResponse());
  }

  async answered_at() {
    const times = this.ctx.getWebSockets().map((each) => [
      this.ctx.getTags(each)[0],
      this.ctx.getWebSocketAutoResponseTimestamp(each),
    ]);
    return Object.fromEntries(times.map(([tag, time]) => [tag, time && time.getTime() / 1000]));
  }
}

export const cases = {
  a_new_actor_has_no_sockets_and_no_auto_response: inside(async (ctx) => [
    ctx.getWebSockets(),
    ctx.getWebSocketAutoResponse(),
  ]),
  a_response_without_accepting_refuses_the_upgrade: client,
  an_error_status_after_accepting_refuses_the_upgrade: client,
  a_socket_that_was_accepted_and_then_refused_is_closed: client,
  status_200_after_accepting: client,
  an_error_status_after_accepting_and_closing: client,
  raising_after_accepting: client,
  a_socket_is_accepted_only_once: client,
  what_is_sent_before_the_handshake_follows_it: client,
  the_response_gives_the_handshake_its_subprotocol_and_cookies: client,
  text_and_bytes_keep_their_kind_and_order: client,
  a_message_may_be_larger_than_a_megabyte: client,
  a_handler_that_waits_lets_the_next_message_in: client,
  a_handler_that_raises_harms_neither_socket_nor_instance: client,
  a_frame_that_breaks_the_protocol: client,
  a_tag_picks_its_sockets: client,
  the_order_of_listed_sockets: client,
  a_tag_that_is_given_twice: client,
  a_socket_may_have_10_tags_of_256_characters: client,
  the_length_of_a_tag_that_is_not_ascii: client,
  an_attachment_is_a_copy_and_starts_empty: client,
  an_attachment_may_take_16_kib_and_a_refused_one_changes_nothing: client,
  the_close_handler_can_read_tags_and_attachment: client,
  a_clients_close_reaches_the_handler: client,
  answering_a_clients_close: client,
  a_client_that_vanishes_gives_1006: client,
  the_actors_close_reaches_the_client_and_then_its_own_handler: client,
  reserved_close_codes_are_refused: client,
  close_codes_of_the_protocol: client,
  a_close_code_that_is_not_assigned: client,
  closing_without_a_code: client,
  a_close_reason_may_take_123_bytes: client,
  a_close_reason_over_123_bytes: client,
  the_first_close_stands_and_follows_earlier_messages: client,
  sending_after_close: client,
  listing_sockets_after_closing_one: client,
  listing_sockets_in_the_close_handler: client,
  a_message_that_arrives_after_close: client,
  the_auto_response_answers_one_exact_text_without_the_handler: client,
  the_auto_response_can_be_read_replaced_and_cleared: client,
  each_socket_has_the_time_of_its_last_auto_response: client,
  an_auto_response_over_2048_bytes: client,
  erasing_storage_keeps_sockets_and_the_auto_response: client,
  sockets_tags_and_attachments_survive_hibernation: client,
  a_close_wakes_a_hibernating_actor: client,
  pings_and_auto_responses_neither_wake_nor_keep_awake: client,
  a_handler_that_is_still_running_holds_off_hibernation: client,
  an_abort_drops_every_socket_and_runs_no_close_handler: client,
  the_auto_response_after_a_reset: client,
};
