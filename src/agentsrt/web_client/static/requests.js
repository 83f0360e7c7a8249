// The turns that this page has asked for, until the server is seen to have them in hand.

import { ChatError } from "./errors.js";
import * as frames from "./frames.js";

/** A server may call itself idle for a moment between two streams of one turn. */
const IDLE_GRACE_MS = 1500;
const MAX_SENDS = 3;
const MAX_WAITING = 100;

export class Requests {
  /** Each is `{id, prompt, fields, replaces}`. A regeneration `replaces` a list of ids. */
  waiting = [];
  #transcript;
  #resume;
  #send;

  constructor(transcript, resume, send) {
    this.#transcript = transcript;
    this.#resume = resume;
    this.#send = send;
  }

  get prompts() {
    return this.waiting.map((request) => request.prompt);
  }

  add(request) {
    if (this.waiting.length >= MAX_WAITING) {
      throw new RangeError(`${MAX_WAITING} messages are waiting. Let the agent answer them.`);
    }
    this.waiting.push({ ...request, sends: 0, sentAt: null, wasCutOff: false });
  }

  /** Returns the requests that it dropped. */
  drop(condition = () => true) {
    const dropped = this.waiting.filter(condition);
    this.waiting = this.waiting.filter((request) => !dropped.includes(request));
    return dropped;
  }

  /** The server has answered it, and need not list its prompt to the one who sent it. */
  heardOf(id) {
    const transcript = this.#transcript;
    const [request] = this.drop((each) => each.id === id);
    if (request && !transcript.has(request.prompt.id)) {
      transcript.stored = [...transcript.stored, request.prompt];
    }
    return request;
  }

  cutOff() {
    for (const request of this.waiting) request.wasCutOff = request.sentAt !== null;
  }

  /** Sends what is owed. Returns the error of a request that it gave up on. */
  advance() {
    let failure = null;
    for (const request of [...this.waiting]) {
      if (request.sentAt === null) {
        this.#post(request);
        continue;
      }
      const isIgnored = this.#resume.idleTimeSince(request.sentAt) >= IDLE_GRACE_MS;
      if (!(isIgnored || request.wasCutOff) || !this.#knowsTheStore(isIgnored)) continue;
      if (this.#wasAccepted(request)) {
        if (!this.#mayBeQueued(request)) this.drop((each) => each === request);
      } else if (isIgnored && request.sends < MAX_SENDS && !this.#transcript.error) {
        this.#post(request);
      } else if (isIgnored) {
        this.drop((each) => each === request);
        const details = { source: "network", requestId: request.id };
        failure = new ChatError("The agent did not take the message.", details);
        failure.unsent = request.replaces ? null : request.prompt;
      }
    }
    return failure;
  }

  /** Without the history, a repeat could be taken for a regeneration. */
  #knowsTheStore(mustBeFresh) {
    const transcript = this.#transcript;
    if (mustBeFresh && !transcript.isFresh && !transcript.error && !transcript.wantedLoad) {
      transcript.wantLoad();
    }
    return transcript.wantedLoad === null;
  }

  #wasAccepted({ prompt, replaces }) {
    const transcript = this.#transcript;
    if (!replaces) return transcript.has(prompt.id);
    if (replaces.length) return !replaces.some((id) => transcript.has(id));
    return transcript.live !== null || transcript.stored.at(-1)?.id !== prompt.id;
  }

  /** One that waits behind another turn keeps the chat busy, and a stop must still reach it. */
  #mayBeQueued({ prompt, replaces }) {
    if (replaces || this.#resume.phase === "idle") return false;
    const { stored } = this.#transcript;
    return stored[stored.findIndex((each) => each.id === prompt.id) + 1]?.role !== "assistant";
  }

  #post(request) {
    const transcript = this.#transcript;
    const { id, fields, replaces } = request;
    transcript.stored = transcript.stored.filter((each) => !replaces?.includes(each.id));
    const upToIt = this.prompts.slice(0, this.waiting.indexOf(request) + 1);
    const messages = [...transcript.stored, ...upToIt.filter((each) => !transcript.has(each.id))];
    const trigger = replaces ? "regenerate-message" : "submit-message";
    const body = JSON.stringify({ ...fields, messages, trigger });
    this.#send({ type: frames.REQUEST, id, init: { method: "POST", body } });
    transcript.isFresh = request.wasCutOff = false;
    request.sentAt = this.#resume.now;
    request.sends += 1;
  }
}
