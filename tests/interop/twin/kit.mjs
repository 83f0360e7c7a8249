// What the workerd half of a case is written with. kit.py has the same tools, and describes them.
import { DurableObject } from "cloudflare:workers";

const POLL_INTERVAL = 0.02;
const allNotes = new Map();
const visits = new Map();
let visitNumber = 0;

/** Stands for a case whose client is written once, in the Python file. */
export const client = Symbol("client");

export const inside = (program) => (t) => t.inside((ctx) => program(ctx, t));

export const sleep = (seconds) => new Promise((resolve) => setTimeout(resolve, seconds * 1000));

export const notes = (ctx) => notesOf(ctx.id);

function notesOf(id) {
  if (!allNotes.has(`${id}`)) allNotes.set(`${id}`, []);
  return allNotes.get(`${id}`);
}

export async function attempt(work, ...phrases) {
  try {
    return await work();
  } catch (error) {
    const message = String(error?.message ?? error);
    if (/is not (defined|a function|iterable)$|^Cannot read properties/.test(message)) throw error;
    if (phrases.length === 0) return "error";
    return `error: ${phrases.find((each) => message.includes(each)) ?? message}`;
  }
}

export async function until(condition) {
  for (;;) {
    const found = await condition();
    if (Array.isArray(found) ? found.length > 0 : found) return found;
    await sleep(POLL_INTERVAL);
  }
}

export class Host extends DurableObject {
  async visit(number) {
    visits.set(number, await visits.get(number)(this.ctx));
  }

  async alarm() {}
}

class Trial {
  #prefix;

  constructor(env, prefix, given) {
    this.env = env;
    this.input = given;
    this.#prefix = prefix;
  }

  name(name = "a") {
    return `${this.#prefix}.${name}`;
  }

  get(cls, name = "a") {
    return this.env[cls.name].getByName(this.name(name));
  }

  notes(cls, name = "a") {
    return notesOf(this.env[cls.name].idFromName(this.name(name)));
  }

  async inside(work, name = "a") {
    const number = visitNumber++;
    visits.set(number, work);
    await this.get(Host, name).visit(number);
    const result = visits.get(number);
    visits.delete(number);
    return result;
  }
}

/** JSON.stringify would turn a Map, a promise or NaN into something that might agree by chance. */
function plain(value) {
  if (value === undefined || value === null) return null;
  if (["string", "boolean"].includes(typeof value) || Number.isFinite(value)) return value;
  if (Array.isArray(value)) return Array.from(value, plain);
  if (value instanceof ArrayBuffer || value instanceof Uint8Array) {
    return { bytes: new Uint8Array(value).toHex() };
  }
  if (Object.getPrototypeOf(value) !== Object.prototype) {
    throw new TypeError(`An observation must be JSON or bytes, not ${String(value)}.`);
  }
  return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, plain(each)]));
}

async function answer(work) {
  try {
    return Response.json({ observed: plain(await work()) });
  } catch (error) {
    return Response.json({ crashed: String(error?.stack ?? error) });
  }
}

/** The same routes as app.py has. */
export const serve = (cases) => ({
  async fetch(request, env) {
    const url = new URL(request.url);
    const [, route, cls] = url.pathname.split("/");
    if (route === "actor") return env[cls].getByName(url.searchParams.get("name")).fetch(request);
    const asked = await request.json();
    if (route === "cases") {
      const kinds = Object.entries(cases).map(([name, each]) => [name, each === client]);
      return answer(() => Object.fromEntries(kinds));
    }
    const t = new Trial(env, asked.prefix, asked.input);
    if (route === "case") return answer(() => cases[asked.case](t));
    const named = { name: asked.cls };
    if (route === "notes") return answer(() => t.notes(named, asked.name));
    return answer(() => t.get(named, asked.name)[asked.method](...asked.args));
  },
});
