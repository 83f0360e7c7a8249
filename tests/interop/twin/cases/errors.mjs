import { DurableObject } from "cloudflare:workers";
import { attempt, client, sleep } from "../kit.mjs";
import { failure } from "./_failures.mjs";

class OutOfStock extends Error {
  name = "OutOfStock";
}

const shared = Object.assign(new Error("shared"), { items: [1] });

const ERRORS = {
  type: () => new TypeError("wrong type: é 🙂\nsecond line"),
  own: () => new OutOfStock("none left"),
  attributes: () => Object.assign(new Error("rich"), { code: 7, detail: { items: [1, "two"] } }),
  cause: () => new Error("outer", { cause: new TypeError("inner", { cause: new Error("root") }) }),
  group: () => new AggregateError([new TypeError("one"), new TypeError("two")], "several"),
  flags: () => Object.assign(new Error("busy"), { retryable: true, overloaded: true }),
  shared: () => shared,
};

export class Thrower extends DurableObject {
  calls = 0;

  async count() {
    this.ctx.storage.kv.put("calls", ++this.calls);
    return this.calls;
  }

  async fail(kind) {
    await this.count();
    throw ERRORS[kind]();
  }

  async relay(other, kind) {
    await this.env.Thrower.getByName(other).fail(kind);
  }

  async failInBackground() {
    this.fail("type");
    await sleep(0.1);
  }

  async callBack(callback) {
    return failure(callback());
  }

  async read() {
    return [this.calls, this.ctx.storage.kv.get("calls")];
  }

  async fetch() {
    await this.fail("type");
  }
}

export class Bare extends DurableObject {}

async function caught(call) {
  try {
    await call;
  } catch (error) {
    return error;
  }
  throw new Error("The call did not fail.");
}

export const cases = {
  async a_built_in_class_and_the_message_arrive(t) {
    const error = await caught(t.get(Thrower).fail("type"));
    return [error instanceof TypeError, error.message, error.remote];
  },

  async an_apps_own_class(t) {
    const error = await caught(t.get(Thrower).fail("own"));
    return { name: error.name, message: error.message, is_instance: error instanceof OutOfStock };
  },

  async attributes_arrive(t) {
    const error = await caught(t.get(Thrower).fail("attributes"));
    return [error.code, error.detail];
  },

  async causes_arrive(t) {
    const { cause } = await caught(t.get(Thrower).fail("cause"));
    return [cause instanceof TypeError, cause.message, cause.cause.message];
  },

  async a_group_arrives_with_its_members(t) {
    const error = await caught(t.get(Thrower).fail("group"));
    return [error.message, error.errors.map((each) => [each instanceof TypeError, each.message])];
  },

  async it_is_a_copy(t) {
    const error = await caught(t.get(Thrower).fail("shared"));
    error.items.push(2);
    return [error === shared, shared.items, "remote" in shared];
  },

  async it_crosses_two_calls(t) {
    const error = await caught(t.get(Thrower).relay(t.name("b"), "attributes"));
    return [error.message, error.code, error.remote];
  },

  it_has_no_platform_flags: (t) => failure(t.get(Thrower).fail("own")),

  flags_that_the_app_sets_arrive: (t) => failure(t.get(Thrower).fail("flags")),

  async the_instance_its_writes_and_the_stub_live_on(t) {
    const stub = t.get(Thrower);
    const calls = [stub.count(), stub.fail("own"), stub.count()].map(failure);
    return [await Promise.all(calls), await stub.read()];
  },

  async one_in_the_background_harms_nothing(t) {
    const stub = t.get(Thrower);
    await stub.failInBackground();
    return stub.read();
  },

  one_in_a_callback_reaches_the_callee: (t) =>
    t.get(Thrower).callBack(async () => {
      throw new Error("from the caller");
    }),

  async one_in_fetch_reaches_the_stub(t) {
    const stub = t.get(Thrower);
    return [await attempt(() => stub.fetch("http://actor/"), "wrong type"), await stub.read()];
  },

  one_in_fetch_is_a_500: client,

  a_request_with_no_handler: client,
};
