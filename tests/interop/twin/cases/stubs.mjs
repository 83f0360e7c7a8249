import { DurableObject, RpcTarget } from "cloudflare:workers";
import { attempt, inside, notes, sleep, until } from "../kit.mjs";

const post = (body) => new Request("http://actor/", { method: "POST", body });
const bytes = (text) => new TextEncoder().encode(text);
const textOf = (stream) => new Response(stream).text();

class Handle extends RpcTarget {
  async ping() {
    return "pong";
  }
}

export class Other extends DurableObject {}

export class Peer extends DurableObject {
  async fetch(request) {
    notes(this.ctx).push("fetch");
    const text = await request.text();
    if (text === "raise") throw new Error("no such page");
    return new Response(text);
  }

  async alarm() {}

  async note(value) {
    notes(this.ctx).push(value);
    return value;
  }

  async wait_for(value) {
    await this.note("waiting");
    await until(() => notes(this.ctx).includes(value));
    return this.note("woken");
  }

  async own_list() {
    return (this.items ??= [1]);
  }

  async identify() {
    return [this.ctx.id.name, this.ctx.id.toString()];
  }

  async count() {
    const count = (this.ctx.storage.kv.get("count") ?? 0) + 1;
    this.ctx.storage.kv.put("count", count);
    return count;
  }

  async refuse() {
    await this.count();
    throw Object.assign(new Error("refused", { cause: new Error("the cause") }), { code: 7 });
  }

  async relay_refusal(name) {
    await this.env.Peer.getByName(name).refuse();
  }

  async abort() {
    this.ctx.abort("on purpose");
  }

  async ask(question) {
    this.question = question;
    return [
      await attempt(() => question(1), "no answer"),
      await attempt(() => question(2), "no answer"),
    ];
  }

  async ask_again() {
    return await this.question(3);
  }

  async ask_within(options) {
    return await options.question(1);
  }

  async greet(peer) {
    return await peer.note("hello");
  }

  async greet_all(groups) {
    const answers = [];
    for (const peer of groups.peers) answers.push(await peer.note("hello"));
    return answers;
  }

  async introduce(name) {
    return this.env.Peer.getByName(name);
  }

  async keep(peer) {
    this.kept = peer;
  }

  async greet_kept() {
    return await this.kept.note("hello");
  }

  async lend_facet() {
    return this.ctx.facets.get("child", () => ({ class: this.ctx.exports.Child }));
  }

  async give_self() {
    return this;
  }

  async give_function() {
    return () => "called";
  }

  async give_object() {
    return new Handle();
  }

  async letters(text, ending) {
    const left = [...text];
    return new ReadableStream({
      pull: async (controller) => {
        if (left.length) return controller.enqueue(bytes(left.shift()));
        if (!ending) return controller.close();
        await until(() => notes(this.ctx).includes("read"));
        if (ending === "abort") await this.abort();
        throw new Error("ran dry");
      },
    });
  }

  async endless() {
    const { readable, writable } = new IdentityTransformStream();
    const writer = writable.getWriter();
    const produce = async () => {
      for (;;) {
        await writer.write(bytes("x"));
        await sleep(0.02);
      }
    };
    this.ctx.waitUntil(produce().catch(() => this.note("stopped")));
    return readable;
  }

  async records() {
    return ReadableStream.from([{ n: 1 }]);
  }

  async drain(stream) {
    return textOf(stream);
  }
}

export class Child extends Peer {} // no namespace

async function readUntilItFails(t, ending) {
  const reader = (await t.get(Peer).letters("a", ending)).getReader();
  const first = (await reader.read()).value;
  await t.get(Peer).note("read");
  return [first, await attempt(() => reader.read())];
}

async function described(call) {
  try {
    await call;
  } catch (error) {
    return [error.message, error.code, error.cause?.message, error.remote];
  }
}

export const cases = {
  async calls_start_in_the_order_made(t) {
    const stub = t.get(Peer);
    for (const call of Array.from({ length: 20 }, (_, n) => stub.note(n)).reverse()) await call;
    return t.notes(Peer);
  },

  async a_fetch_and_then_a_call_arrive_in_that_order(t) {
    const stub = t.get(Peer);
    const [fetched, called] = [stub.fetch(post("body")), stub.note("call")];
    await called;
    return [await (await fetched).text(), t.notes(Peer)];
  },

  fetches_and_calls_keep_their_order_behind_a_write: inside(async (ctx, t) => {
    const stub = t.get(Peer);
    ctx.storage.kv.put("key", 1);
    const calls = [stub.note(1), stub.fetch(post("")), stub.note(2), stub.fetch(post(""))];
    for (const call of calls.reverse()) await call;
    return t.notes(Peer);
  }),

  async a_call_starts_before_it_is_awaited(t) {
    const call = t.get(Peer).note("early");
    return [[...(await until(() => t.notes(Peer)))], await call];
  },

  async calls_on_one_stub_overlap(t) {
    const stub = t.get(Peer);
    const slow = stub.wait_for("quick");
    await stub.note("quick");
    await slow;
    return t.notes(Peer);
  },

  an_actor_can_be_called_back_while_it_waits: inside((ctx, t) => t.get(Peer).greet(t.get(Peer))),

  async arguments_are_copied_when_the_call_is_made(t) {
    const items = [1];
    const call = t.get(Peer).note(items);
    items.push(2);
    return [...(await call)];
  },

  async a_result_is_a_copy(t) {
    (await t.get(Peer).own_list()).push(2);
    return await t.get(Peer).own_list();
  },

  async an_argument_over_32_mib_is_refused(t) {
    const stub = t.get(Peer);
    return [await attempt(() => stub.note(new Uint8Array(33 * 2 ** 20))), await stub.note("usable")];
  },

  an_error_keeps_its_message_attributes_and_cause: (t) => described(t.get(Peer).refuse()),

  an_error_crosses_two_calls: (t) => described(t.get(Peer).relay_refusal(t.name("b"))),

  async an_error_spares_the_stub_and_earlier_writes(t) {
    const stub = t.get(Peer);
    return [await attempt(() => stub.refuse(), "refused"), await stub.count()];
  },

  an_error_in_fetch_reaches_the_caller: (t) =>
    attempt(() => t.get(Peer).fetch(post("raise")), "no such page"),

  async an_unknown_method_and_a_hook_are_refused(t) {
    const stub = t.get(Peer);
    const seen = [];
    for (const name of ["missing", "alarm", "ctx"]) seen.push(await attempt(() => stub[name]()));
    return seen;
  },

  async a_reset_breaks_only_the_stubs_that_had_reached_the_instance(t) {
    const [used, unused] = [t.get(Peer), t.get(Peer)];
    await used.count();
    await attempt(() => t.get(Peer).abort());
    return [await attempt(() => used.count(), "on purpose"), await unused.count()];
  },

  a_callback_runs_in_the_caller: (t) => t.get(Peer).ask((n) => n * 10),

  a_callbacks_error_reaches_the_callee: (t) =>
    t.get(Peer).ask(() => {
      throw new Error("no answer");
    }),

  async a_callback_can_call_the_callee(t) {
    const stub = t.get(Peer);
    return await stub.ask((n) => stub.note(n));
  },

  async a_callback_ends_with_its_call(t) {
    await t.get(Peer).ask((n) => n);
    return attempt(() => t.get(Peer).ask_again());
  },

  a_function_inside_an_argument: (t) =>
    attempt(() => t.get(Peer).ask_within({ question: (n) => n + 1 })),

  a_function_as_a_result: (t) => attempt(async () => (await t.get(Peer).give_function())()),

  an_object_with_methods_as_a_result: (t) =>
    attempt(async () => (await t.get(Peer).give_object()).ping()),

  async a_stub_is_an_argument(t) {
    return [await t.get(Peer).greet(t.get(Peer, "b")), t.notes(Peer, "b")];
  },

  async stubs_pass_inside_lists_and_dicts(t) {
    const greeted = await t.get(Peer).greet_all({ peers: [t.get(Peer, "b"), t.get(Peer, "c")] });
    return [greeted, t.notes(Peer, "b"), t.notes(Peer, "c")];
  },

  async a_stub_is_a_result(t) {
    const introduced = await t.get(Peer).introduce(t.name("b"));
    return [await introduced.note("hello"), t.notes(Peer, "b")];
  },

  async a_returned_stub_outlives_its_sender(t) {
    const introduced = await t.get(Peer).introduce(t.name("b"));
    await attempt(() => t.get(Peer).abort());
    return attempt(() => introduced.note("hello"));
  },

  async a_stub_that_was_passed_can_be_kept(t) {
    await t.get(Peer).keep(t.get(Peer, "b"));
    return attempt(() => t.get(Peer).greet_kept());
  },

  a_facets_stub_cannot_leave_its_parent: (t) =>
    attempt(async () => (await t.get(Peer).lend_facet()).note("hello")),

  an_actor_cannot_return_itself: (t) => attempt(() => t.get(Peer).give_self()),

  a_stub_cannot_be_stored: inside((ctx, t) => attempt(() => ctx.storage.kv.put("key", t.get(Peer)))),

  async a_stub_knows_its_id_and_name_without_a_call(t) {
    const stub = t.get(Peer);
    const [name, text] = await t.get(Peer).identify();
    return [
      stub.name === name && name === t.name(),
      stub.id.toString() === text,
      stub.id.equals(t.get(Peer).id),
      stub.id.equals(t.get(Peer, "b").id),
      stub.id.equals(t.get(Other).id),
    ];
  },

  async a_unique_id_gives_a_new_actor_and_its_string_finds_it_again(t) {
    const [first, second] = [t.env.Peer.newUniqueId(), t.env.Peer.newUniqueId()];
    const again = t.env.Peer.idFromString(first.toString());
    const counts = [];
    for (const each of [first, second, again]) counts.push(await t.env.Peer.get(each).count());
    return [counts, first.equals(again), first.toString().length];
  },

  async a_named_actor_is_found_by_its_ids_string(t) {
    await t.get(Peer).count();
    return await t.env.Peer.get(t.env.Peer.idFromString(t.get(Peer).id.toString())).count();
  },

  async an_ids_string_is_refused_if_made_up_or_of_another_class(t) {
    const other = t.env.Other.newUniqueId();
    const refused = [];
    for (const text of ["", "nonsense", "0".repeat(64), other.toString()]) {
      refused.push(await attempt(() => t.env.Peer.idFromString(text)));
    }
    return refused;
  },

  a_stub_for_an_id_of_another_class: (t) =>
    attempt(() => t.env.Peer.get(t.env.Other.newUniqueId()).count()),

  async an_id_from_a_string_and_a_unique_id_have_names(t) {
    const named = t.env.Peer.idFromString(t.get(Peer).id.toString());
    return [named.name !== undefined, t.env.Peer.newUniqueId().name !== undefined];
  },

  async a_stream_gives_its_items_in_order(t) {
    const read = async (text) => textOf(await t.get(Peer).letters(text, null));
    return [await read(""), await read("abc".repeat(20))];
  },

  an_error_follows_a_streams_earlier_items: (t) => readUntilItFails(t, "raise"),

  a_reset_fails_a_stream_rather_than_ending_it: (t) => readUntilItFails(t, "abort"),

  async a_stream_ends_when_its_reader_stops(t) {
    const reader = (await t.get(Peer).endless()).getReader();
    await reader.read();
    await reader.cancel();
    return until(() => t.notes(Peer));
  },

  async an_actor_answers_calls_while_it_streams(t) {
    const stub = t.get(Peer);
    const reader = (await stub.endless()).getReader();
    await reader.read();
    const count = await stub.count();
    await reader.cancel();
    return count;
  },

  a_stream_of_values_other_than_bytes: (t) =>
    attempt(async () => {
      const { done, value } = await (await t.get(Peer).records()).getReader().read();
      return { items: done ? [] : [value] };
    }),

  a_stream_as_an_argument: (t) =>
    attempt(async () => t.get(Peer).drain(await t.get(Peer, "b").letters("abc", null))),
};
