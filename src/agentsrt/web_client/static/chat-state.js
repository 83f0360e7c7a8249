// Everything a chat decides, with no I/O and no clock.
//
// Its shell reports what happens, calls `advance`, and then sends `outbox`, loads the history or
// a page if that is wanted and runs the tools. Frames are not queued across connections: what is
// still owed is worked out afresh after each one, so nothing is lost and nothing is repeated.

import { Answers } from "./answers.js";
import { ChatError } from "./errors.js";
import * as frames from "./frames.js";
import { toMessages } from "./messages.js";
import { Mirror } from "./mirror.js";
import { Requests } from "./requests.js";
import { Resume } from "./resume.js";
import { Transcript } from "./transcript.js";

const STOPPED_TOOL = "The user stopped this tool.";
/** Acting on one load may call for another. */
const MAX_LOADS_AT_ONCE = 3;

export class ChatState {
  outbox = [];
  transcript = new Transcript();
  resume = new Resume((frame) => this.outbox.push(frame));
  mirror;
  requests;
  answers;
  error = null;
  /** Why the earlier messages that were last asked for did not come. */
  earlierError = null;

  #declaredTools;
  #isRecovering = false;
  /** The connection dropped in mid-turn, and the reply has not moved since. */
  #wasInterrupted = false;
  #shownStream = null;
  #streamError = null;
  /** A prompt of ours whose turn failed, until we know whether the server has kept it. */
  #failedPrompt = null;
  /** From a stop until the server is quiet: the ids whose cancel this connection has carried. */
  #cancelled = null;
  // Each is the count of answered probes at which the server will have dealt with a frame of ours.
  #clearedBy = 0;
  #continuedBy = 0;

  constructor(toolNames, declaredTools, isPaged = false) {
    const send = (frame) => this.outbox.push(frame);
    this.mirror = new Mirror(isPaged);
    this.requests = new Requests(this.transcript, this.mirror, this.resume, send);
    this.answers = new Answers(this.transcript, toolNames);
    this.#declaredTools = declaredTools;
  }

  get messages() {
    return this.transcript.shown(this.requests.prompts);
  }

  get status() {
    const { resume, answers } = this;
    if (this.#wasInterrupted) return "recovering";
    if (this.transcript.live) return "streaming";
    if (this.#isRecovering) return "recovering";
    if (this.requests.waiting.length) return "submitting";
    if (answers.isBusy || answers.awaitedCalls().length) return "awaiting_tool";
    if (resume.isBusy || resume.answers < this.#continuedBy) return "submitting";
    return this.error ? "error" : "idle";
  }

  get needsClock() {
    return this.#isWaiting || this.resume.isBusy || this.resume.phase === "probing";
  }

  get wantsPage() {
    const { mirror } = this;
    if (mirror.isShort) return this.transcript.wantedLoad !== null;
    return mirror.hasEarlier && mirror.wantsEarlier;
  }

  get #isClearing() {
    return this.resume.answers < this.#clearedBy;
  }

  get #isWaiting() {
    return this.requests.waiting.length > 0 || this.#isRecovering;
  }

  // What the page does.

  request(request) {
    this.requests.add({ ...request, fields: { ...request.fields, ...this.#declaredTools } });
    this.error = null;
  }

  answer(key, frame) {
    this.answers.give(key, { autoContinue: true, ...this.#declaredTools, ...frame });
    this.error = null;
  }

  stop() {
    for (const call of [...this.answers.running.values()]) {
      this.answer(call.key, { ...toolFailure(call, STOPPED_TOOL), autoContinue: false });
    }
    this.requests.drop((request) => request.sentAt === null);
    this.#cancelled ??= new Set();
    for (const request of this.requests.waiting) request.isStopped = true;
  }

  clear() {
    this.#cleared();
    this.outbox.push({ type: frames.CLEAR });
    this.#clearedBy = this.#probe();
  }

  askForEarlier() {
    this.mirror.wantsEarlier = true;
    this.earlierError = null;
  }

  // What the network does.

  opened() {
    this.#isRecovering = false; // The greeting repeats it if it still holds.
    this.resume.opened();
  }

  closed() {
    const { transcript } = this;
    this.#wasInterrupted ||= this.resume.isBusy || this.#isRecovering;
    this.resume.closed();
    this.mirror.forget();
    this.requests.cutOff();
    this.answers.doubtDelivery();
    this.#cancelled?.clear();
    this.#clearedBy = this.#continuedBy = 0;
    transcript.isFresh = false;
    transcript.wantedLoad = null;
  }

  giveUp(error) {
    this.transcript.endStream();
    this.#forgetTurns();
    this.answers.running.clear();
    if (!this.transcript.wasEverListed) this.transcript.failLoad(error);
    this.error = error;
  }

  loaded(load, result) {
    const { transcript, resume } = this;
    if (load !== transcript.wantedLoad) return;
    if (result instanceof ChatError) {
      transcript.failLoad(result);
    } else {
      this.#list(result);
      const isJoining = resume.phase === "loading" && !resume.sawNoTurn;
      transcript.isFresh = !(isJoining || resume.streamId);
    }
    resume.gotHistory();
  }

  /** The answer to `mirror.nextPage`. */
  loadedPage(result) {
    const { mirror, transcript } = this;
    const hasFailed = result instanceof ChatError;
    if (mirror.isShort && hasFailed) {
      mirror.dropGoal();
      if (!mirror.isShort) return;
      // The socket works, and the newest messages are better than none.
      if (mirror.messages.length && !this.#isClearing) transcript.replaceAll(mirror.messages);
      transcript.failLoad(result);
      this.resume.gotHistory();
    } else if (mirror.isShort) {
      mirror.prepend(result);
    } else if (hasFailed) {
      mirror.wantsEarlier = false;
      this.earlierError = result;
    } else {
      mirror.wantsEarlier = false;
      const taken = mirror.prepend(result);
      if (!this.#isClearing) transcript.prepend(taken, mirror.hasEarlier);
    }
  }

  take(frame) {
    const { transcript, resume, mirror } = this;
    switch (frame.type) {
      case frames.RESPONSE:
        return this.#takeResponse(frame);
      case frames.RESUMING:
      case frames.PENDING:
      case frames.RESUME_NONE:
        resume.takeAnswer(frame);
        if (resume.phase === "replaying") transcript.isFresh = false;
        if (resume.phase === "idle") this.#isRecovering = false;
        return this.#releaseStream();
      case frames.MESSAGES:
        // It was sent before our clear arrived, unless it is the answer to one that was refused.
        if (this.#isClearing && !frame.connect) return;
        transcript.replaceAll(toMessages(frame.messages));
        return resume.gotHistory();
      case frames.PAGE:
        mirror.takePage(frame, transcript.stored);
        return this.#showMirror(frame.connect);
      case frames.CHANGES:
        if (!mirror.isActive) return;
        mirror.takeChanges(frame);
        return this.#showMirror(false);
      case frames.MESSAGE_UPDATED:
        for (const message of toMessages([frame.message])) {
          if (mirror.isActive) mirror.update(message);
          transcript.update(message);
        }
        return;
      case frames.RECOVERING:
        this.#isRecovering = Boolean(frame.recovering);
        return;
      case frames.CLEAR:
        return this.#cleared();
    }
  }

  /** As a snapshot if it can be shown at once, and otherwise as a load. */
  #showMirror(overridesClear) {
    const { mirror, transcript } = this;
    if (mirror.isShort || (this.#isClearing && !overridesClear)) {
      if (transcript.wantedLoad === null) transcript.wantLoad();
      return;
    }
    this.#list(mirror.messages);
    this.resume.gotHistory();
  }

  #list(messages) {
    const { mirror, transcript } = this;
    const isMirror = messages === mirror.messages;
    transcript.replaceAll(messages, isMirror && mirror.hasEarlier);
    // With the same objects in both, the next comparison need not look inside them.
    if (isMirror) mirror.messages = transcript.stored;
  }

  #takeResponse(frame) {
    if (frame.refusedToolCallId && this.answers.takeBack(frame.refusedToolCallId)) {
      this.error = new ChatError(frame.body);
      return;
    }
    if (frame.error) this.#streamError = { id: frame.id, text: frame.body };
    if (frame.done) return this.#takeEnd(frame);
    const isAdmitted = !frame.error && this.resume.admits(frame);
    this.#releaseStream();
    if (!isAdmitted) return;
    if (this.#shownStream === null) {
      this.#shownStream = frame.id;
      this.error = null;
      this.requests.heardOf(frame.id);
    }
    this.transcript.apply(JSON.parse(frame.body), frame.id, Boolean(frame.continuation));
  }

  /** Lets go of the stream on show once the handshake has. */
  #releaseStream() {
    if (this.#shownStream === null || this.#shownStream === this.resume.streamId) return;
    this.#shownStream = null;
    this.transcript.endStream();
  }

  #takeEnd({ id, outcome, replay }) {
    if (this.resume.hasEnded(id)) return;
    const reported = this.#streamError?.id === id;
    const hasFailed = reported || outcome === "error";
    const wasShown = id === this.#shownStream;
    const request = this.requests.heardOf(id);
    this.resume.end(id);
    this.#releaseStream();
    // A replayed end may be that of a stream which a restart cut short, with more to come.
    if (!replay && outcome === "recovering") {
      this.#isRecovering = true;
    } else if (!replay && outcome !== "skipped") {
      const text = (reported && this.#streamError.text) || "The turn failed.";
      this.#isRecovering = false;
      this.error = hasFailed ? new ChatError(text, { requestId: id }) : null;
      const { lastHeard } = this.requests;
      if (hasFailed && lastHeard?.id === id && !lastHeard.replaces) {
        this.#failedPrompt = { prompt: lastHeard.prompt, error: this.error };
      }
      if (wasShown && outcome === "aborted") this.answers.passOpenCalls();
    }
    // The server may have refused the prompt, and only its list can tell.
    if (request && !wasShown) this.transcript.isFresh = false;
    if (!this.transcript.isFresh) this.transcript.wantLoad();
  }

  #cleared() {
    for (const { id } of this.requests.waiting) this.resume.end(id);
    this.#forgetTurns();
    this.transcript.clear();
    this.resume.gotHistory();
    this.error = null;
  }

  #forgetTurns() {
    this.requests.drop();
    if (this.resume.streamId !== null) this.resume.end(this.resume.streamId);
    this.#shownStream = this.#cancelled = null;
    this.#isRecovering = this.#wasInterrupted = this.resume.isPending = false;
  }

  // What follows from it.

  advance() {
    const { mirror, transcript } = this;
    this.#advanceOnce();
    for (let loads = 0; loads < MAX_LOADS_AT_ONCE && transcript.wantedLoad !== null; loads++) {
      if (!mirror.isActive || mirror.isShort || this.#isClearing) break;
      this.loaded(transcript.wantedLoad, mirror.messages);
      this.#advanceOnce();
    }
    mirror.wantsEarlier &&= transcript.hasEarlier;
    if (this.#failedPrompt && transcript.isFresh) {
      const { prompt, error } = this.#failedPrompt;
      if (!transcript.has(prompt.id)) error.unsent = prompt;
      this.#failedPrompt = null;
    }
  }

  #advanceOnce() {
    const { resume, transcript } = this;
    resume.tick(this.#isWaiting);
    const isBehind = !(transcript.isFresh || transcript.error || this.requests.waiting.length);
    const needsLoad = resume.phase === "loading" || (resume.phase === "idle" && isBehind);
    if (needsLoad && transcript.wantedLoad === null) transcript.wantLoad();
    if (!resume.hasCaughtUp) return;
    if (resume.isIn("watching", "idle")) this.#wasInterrupted = false;
    this.#advanceTools();
    this.#advanceStop();
    this.error = this.requests.advance() ?? this.error;
  }

  #advanceTools() {
    const { answers } = this;
    const unsent = answers.takeUnsent();
    this.outbox.push(...unsent.map((frame) => sendable(frame, this.mirror.maxBytes)));
    if (unsent.length) this.#continuedBy = this.#probe();
    const mayChange = this.resume.streamId || this.transcript.wantedLoad || this.#isWaiting;
    if (mayChange) return;
    if (this.error || this.#cancelled) answers.passOpenCalls();
    answers.startOwnTools();
  }

  /** A recovery or a continuation has a new id, so each that turns up is cancelled in its turn. */
  #advanceStop() {
    const { resume } = this;
    if (!this.#cancelled) return;
    const stopped = this.requests.waiting.filter((request) => request.isStopped);
    const ids = [resume.streamId, resume.isPending && resume.pendingId];
    for (const id of [...ids, ...stopped.map((request) => request.id)]) {
      if (!id || this.#cancelled.has(id)) continue;
      this.outbox.push({ type: frames.CANCEL, id });
      this.#cancelled.add(id);
    }
    this.requests.drop((request) => request.isStopped && request.wasCutOff);
    const hasMovedOn = this.requests.waiting.some((request) => !request.isStopped);
    const isExpected = resume.isBusy || this.#isWaiting || resume.answers < this.#continuedBy;
    if (hasMovedOn || !isExpected) this.#cancelled = null;
  }

  #probe() {
    this.resume.probe();
    return this.resume.answers + 1;
  }
}

/** A result that is too large would close the socket, each time that it was sent. */
function sendable(frame, maxBytes) {
  const excess = frames.excess(frame, maxBytes);
  const errorText = `The tool's result is too large: ${excess}.`;
  return excess ? { ...frame, output: undefined, state: "output-error", errorText } : frame;
}

export function toolResult(call, output) {
  const plain = JSON.parse(JSON.stringify(output) ?? "null");
  return { type: frames.TOOL_RESULT, toolCallId: call.id, toolName: call.name, output: plain };
}

export function toolFailure(call, errorText) {
  return { ...toolResult(call), output: undefined, state: "output-error", errorText };
}
