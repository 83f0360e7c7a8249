// A conversation kept in step with the server: the shell that carries out what ChatState decides.

import { HistoryCache } from "./cache.js";
import { ChatState, toolFailure, toolResult } from "./chat-state.js";
import { AgentConnection, attachChat } from "./connection.js";
import { Emitter } from "./emitter.js";
import { ChatError } from "./errors.js";
import * as frames from "./frames.js";
import { loadHistory } from "./history.js";
import { newId } from "./ids.js";
import { withFullLinks } from "./links.js";
import { PageLoads } from "./page-loads.js";
import { ToolRuns } from "./tool-runs.js";

const TICK_MS = 250;
const RESERVED_FIELDS = ["messages", "trigger", "clientTools"];
const REFUSALS = [401, 403, 404];

export class Chat {
  connection;

  #events = new Emitter("change");
  #state;
  #toolRuns;
  #pageLoads;
  /** The promise of `loadEarlier`, with its `resolve` and `reject`. */
  #earlier = null;
  #body;
  #cache;
  #cached;
  #lastWritten = null;
  #lastLoad = null;
  #timer = null;
  #detachers;
  #isClosed = false;

  /** `agent` is a connection to share, or the URL of one to open. */
  constructor(agent, { tools = {}, body, cacheKey, paged = false } = {}) {
    this.#body = body;
    this.#state = new ChatState(Object.keys(tools), declarations(tools), paged);
    const connection = agent instanceof AgentConnection ? agent : new AgentConnection(agent);
    this.connection = connection;
    this.#toolRuns = new ToolRuns(tools, connection.httpUrl, (key, frame) =>
      this.#step((state) => state.answers.running.has(key) && state.answer(key, frame)),
    );
    const mode = paged ? "paged" : "whole";
    this.#pageLoads = new PageLoads(connection.httpUrl, mode, this.#state, (result) => {
      if (REFUSALS.includes(result?.status)) this.#forgetCached();
      this.#step((state) => result && state.loadedPage(result));
    });
    this.#cache = new HistoryCache(cacheKey, connection.httpUrl);
    this.#cached = this.#cache.read();
    this.#detachers = [
      connection[attachChat]({
        mode,
        take: (frame) => this.#step((state) => state.take(read(frame, connection.httpUrl))),
        sentTooMuch: () => this.#state.requests.suspectLargest(),
      }),
      connection.on("status", () => this.#followConnection()),
    ];
    if (connection !== agent) this.#detachers.push(() => connection.close());
    this.#followConnection();
  }

  /** Oldest first, with those on their way and the one being streamed. Do not change them. */
  get messages() {
    const { messages, transcript } = this.#state;
    return transcript.wasEverListed ? messages : [...this.#cached, ...messages];
  }

  get status() {
    return this.#state.status;
  }

  get error() {
    return this.#state.error;
  }

  get historyStatus() {
    return this.#state.transcript.status;
  }

  get historyError() {
    return this.#state.transcript.error;
  }

  /** Whether the history has messages that precede `messages`. Only a `paged` chat leaves any out. */
  get hasEarlier() {
    return this.#state.transcript.hasEarlier;
  }

  /** The calls that wait for `approve` or `answerTool`. */
  get pendingCalls() {
    return this.#state.answers.awaitedCalls();
  }

  on(event, listener) {
    return this.#events.on(event, listener);
  }

  /** While offline, the message waits for the connection. */
  send(text) {
    if (typeof text !== "string" || !text.trim()) throw new TypeError("Give some text to send.");
    const parts = [{ type: "text", text: text.toWellFormed() }];
    this.#request({ prompt: { id: newId(), role: "user", parts } });
  }

  /** Answers the last user message again, in place of what follows it. */
  regenerate() {
    const { stored } = this.#state.transcript;
    const position = stored.findLastIndex((each) => each.role === "user");
    if (position < 0) throw new Error("No stored user message is known, so none can be answered.");
    if (isWorking(this)) throw new Error("A turn is running. Stop it, or wait for its end.");
    const replaces = stored.slice(position + 1).map((each) => each.id);
    this.#request({ prompt: stored[position], replaces });
  }

  /** Returns false if the call no longer waits, as when another tab was quicker. */
  approve(toolCallId, approved = true) {
    if (typeof approved !== "boolean") throw new TypeError("`approved` must be true or false.");
    return this.#answer(toolCallId, () => ({ type: frames.TOOL_APPROVAL, toolCallId, approved }));
  }

  /** Gives a call its output, or fails it if that is an `Error`. Returns as `approve` does. */
  answerTool(toolCallId, output) {
    return this.#answer(toolCallId, (call) =>
      output instanceof Error ? toolFailure(call, output.message) : toolResult(call, output),
    );
  }

  stop() {
    this.#step((state) => state.stop());
  }

  /** Erases the conversation for every client. Returns false, and does nothing, while offline. */
  clear() {
    if (this.#isClosed || this.connection.status !== "connected") return false;
    this.#step((state) => state.clear());
    return true;
  }

  reloadHistory() {
    this.#step((state) => state.transcript.wantLoad());
  }

  /** Puts the page before them at the start of `messages`. It waits for the connection. */
  loadEarlier() {
    if (this.#isClosed || !this.hasEarlier) return Promise.resolve();
    const { promise } = (this.#earlier ??= deferred());
    this.#step((state) => state.askForEarlier());
    return promise;
  }

  /** Leaves a shared connection open, and a running turn running. */
  close() {
    if (this.#isClosed) return;
    this.#isClosed = true;
    clearTimeout(this.#timer);
    this.#toolRuns.endAll();
    this.#earlier?.resolve();
    for (const detach of this.#detachers) detach();
  }

  #request(request) {
    if (this.#isClosed) throw new Error("The chat is closed.");
    const body = typeof this.#body === "function" ? this.#body() : this.#body;
    const fields = JSON.parse(JSON.stringify(body ?? {}));
    const taken = RESERVED_FIELDS.find((name) => name in fields);
    if (taken) throw new TypeError(`The protocol uses the body's field "${taken}". Rename it.`);
    this.#step((state) => state.request({ id: newId(), fields, ...request }));
  }

  #answer(toolCallId, makeFrame) {
    const call = this.#state.answers.openCalls().find((each) => each.id === toolCallId);
    if (call) this.#step((state) => state.answer(call.key, makeFrame(call)));
    return Boolean(call) && !this.#isClosed;
  }

  #followConnection() {
    const { status, error } = this.connection;
    if (status !== "closed") {
      this.#step((state) => (status === "connected" ? state.opened() : state.closed()));
      return;
    }
    if (error) {
      this.#forgetCached();
      const text = `The agent closed the connection: ${error.reason || `code ${error.code}`}`;
      this.#step((state) => state.giveUp(new ChatError(text, { source: "network" })));
    }
    this.close();
  }

  /** Wraps each change to the state, and acts on what follows from it. */
  #step(change) {
    if (this.#isClosed) return;
    const state = this.#state;
    state.resume.now = performance.now();
    change?.(state);
    state.advance();
    for (const frame of state.outbox.splice(0)) this.connection.send(frame);
    this.#toolRuns.match(state.answers);
    if (state.mirror.isActive) this.#pageLoads.match();
    else this.#loadIfWanted();
    if (!state.mirror.wantsEarlier) this.#settleEarlier();
    this.#writeCache();
    if (state.needsClock) this.#timer ??= setTimeout(() => this.#tick(), TICK_MS);
    this.#events.emit("change", this);
  }

  #tick() {
    this.#timer = null;
    this.#step();
  }

  async #loadIfWanted() {
    const load = this.#state.transcript.wantedLoad;
    if (load === null || load === this.#lastLoad) return;
    this.#lastLoad = load;
    const result = await loadHistory(this.connection.httpUrl);
    if (REFUSALS.includes(result.status)) this.#forgetCached();
    // A page that has come in the meantime is newer.
    this.#step((state) => state.mirror.isActive || state.loaded(load, result));
  }

  #settleEarlier() {
    const { earlierError } = this.#state;
    if (earlierError) this.#earlier?.reject(earlierError);
    else this.#earlier?.resolve();
    this.#earlier = null;
  }

  #writeCache() {
    const { stored, wasEverListed } = this.#state.transcript;
    if (wasEverListed && stored !== this.#lastWritten) this.#cache.write(stored);
    this.#lastWritten = stored;
  }

  #forgetCached() {
    this.#cached = [];
    this.#cache.write([]);
  }
}

export const isWorking = (chat) => ["submitting", "streaming", "recovering"].includes(chat.status);

/** Checks the messages in the frames of a paged history, and completes their links. */
function read(frame, httpUrl) {
  const linked = (message) => withFullLinks([message], httpUrl)[0];
  switch (frame.type) {
    case frames.PAGE:
      return { ...frame, messages: withFullLinks(frame.messages, httpUrl) };
    case frames.CHANGES: {
      const put = frame.put.map((each) => ({ ...each, message: linked(each.message) }));
      return { ...frame, put: put.filter((each) => each.message) };
    }
    case frames.MESSAGE_UPDATED:
      return { ...frame, message: linked(frame.message) };
    default:
      return frame;
  }
}

function deferred() {
  const ends = {};
  ends.promise = new Promise((resolve, reject) => Object.assign(ends, { resolve, reject }));
  return ends;
}

/** A bare function serves a tool that the agent declares. Declaring it again would replace that. */
function declarations(tools) {
  const clientTools = [];
  for (const [name, tool] of Object.entries(tools)) {
    if (typeof (tool?.execute ?? tool) !== "function") {
      throw new TypeError(`The tool ${name} must be a function, or an object with \`execute\`.`);
    }
    const { execute, description, parameters } = tool;
    if (execute) clientTools.push({ name, description, parameters });
  }
  return clientTools.length ? { clientTools } : {};
}
