// Builds a message from its chunks, as the server does. A part that changes is replaced, never
// edited, so a view can tell what is new by identity.

import { isSettled, isTool } from "./messages.js";

const ATTACHMENTS = ["file", "source-url", "source-document"];
const OPENS_A_CALL = ["tool-input-start", "tool-input-available", "tool-input-error"];
const COPIED_TO_CALL = ["providerExecuted", "title", "toolMetadata"];

export class Fold {
  message;
  /** The positions of the text and the reasoning that deltas extend. */
  #open = new Map();
  /** The message ends in mid-sentence, so the first new text joins it. */
  #isCutOff;
  #stepIsOwed = false;

  /** Starts from an empty message, or from the one that a continuation extends. */
  constructor(message) {
    this.message = message;
    const last = message.parts.at(-1);
    this.#isCutOff = last?.type === "text" && last.state === "streaming";
  }

  call(id) {
    return this.message.parts[this.#positionOfCall(id)];
  }

  replaceCall(part) {
    this.#put(this.#positionOfCall(part.toolCallId), part);
  }

  apply(chunk) {
    const { type } = chunk;
    const [, kind, step] = /^(text|reasoning)-(start|delta|end)$/.exec(type) ?? [];
    if (kind) this.#stream(kind, step, chunk);
    else if (type.startsWith("tool-")) this.#advanceCall(chunk);
    else if (type.startsWith("data-")) this.#putData(chunk);
    else if (ATTACHMENTS.includes(type)) this.#append(chunk);
    else if (type === "start-step") this.#startStep();
    else if (["start", "finish", "message-metadata"].includes(type)) this.#describe(chunk);
  }

  #startStep() {
    if (this.#isCutOff) this.#stepIsOwed = true;
    else this.#append({ type: "step-start" });
  }

  #describe({ messageId, messageMetadata }) {
    this.message = { ...this.message, id: messageId || this.message.id };
    if (messageMetadata) this.message.metadata = { ...this.message.metadata, ...messageMetadata };
  }

  #stream(kind, step, chunk) {
    if (step === "start" || (step === "delta" && !this.#open.has(kind))) {
      this.#close(kind);
      if (kind === "text" && this.#isCutOff) this.#isCutOff = false;
      else this.#append({ type: kind, text: "", state: "streaming" });
      this.#open.set(kind, this.message.parts.length - 1);
    }
    const position = this.#open.get(kind);
    if (step === "delta") {
      this.#edit(position, { text: this.message.parts[position].text + (chunk.delta ?? "") });
    }
    if (chunk.providerMetadata && position !== undefined) {
      const known = this.message.parts[position].providerMetadata;
      this.#edit(position, { providerMetadata: { ...known, ...chunk.providerMetadata } });
    }
    if (step === "end") this.#close(kind, chunk.citations && { citations: chunk.citations });
  }

  #close(kind, more) {
    if (this.#open.has(kind)) this.#edit(this.#open.get(kind), { state: "done", ...more });
    this.#open.delete(kind);
  }

  #advanceCall(chunk) {
    const { toolCallId, toolName } = chunk;
    const known = this.call(toolCallId);
    if (known ? isSettled(known) : !OPENS_A_CALL.includes(chunk.type)) return;
    const call = known ?? { type: `tool-${toolName}`, toolCallId, state: "input-streaming" };
    const changes = changesToCall(call, chunk);
    const { preliminary, ...kept } = call;
    if (changes) this.replaceCall({ ...kept, ...detailsOfCall(chunk), ...changes });
  }

  #putData({ type, id, data, transient }) {
    if (transient) return;
    const isSamePart = (part) => id !== undefined && part.type === type && part.id === id;
    this.#put(this.message.parts.findLastIndex(isSamePart), { type, id, data });
  }

  #positionOfCall(id) {
    return this.message.parts.findLastIndex((part) => isTool(part) && part.toolCallId === id);
  }

  #edit(position, changes) {
    this.#put(position, { ...this.message.parts[position], ...changes });
  }

  #put(position, part) {
    if (position < 0) this.#append(part);
    else this.message = { ...this.message, parts: this.message.parts.with(position, part) };
  }

  #append(part) {
    if (this.#isCutOff) {
      this.#isCutOff = false;
      this.#edit(this.message.parts.length - 1, { state: "done" });
      if (this.#stepIsOwed) this.#startStep();
    }
    this.message = { ...this.message, parts: [...this.message.parts, part] };
  }
}

function detailsOfCall(chunk) {
  const details = Object.entries(chunk).filter(([key]) => COPIED_TO_CALL.includes(key));
  if (chunk.providerMetadata) {
    const side = chunk.type.startsWith("tool-output") ? "result" : "call";
    details.push([`${side}ProviderMetadata`, chunk.providerMetadata]);
  }
  return Object.fromEntries(details);
}

/** Nothing for a chunk that would move the call backwards. */
function changesToCall(call, chunk) {
  const isNew = call.state === "input-streaming";
  switch (chunk.type) {
    case "tool-input-start":
      return isNew && {};
    case "tool-input-available":
      return isNew && { state: "input-available", input: chunk.input };
    case "tool-input-error":
      return { state: "output-error", input: chunk.input, errorText: chunk.errorText };
    case "tool-approval-request": {
      const approval = { id: chunk.approvalId, descriptor: chunk.approvalDescriptor };
      const mayAsk = isNew || call.state === "input-available";
      return mayAsk && { state: "approval-requested", approval };
    }
    case "tool-output-available":
      return {
        state: "output-available",
        output: chunk.output,
        ...(chunk.preliminary && { preliminary: true }),
      };
    case "tool-output-error":
      return { state: "output-error", output: undefined, errorText: chunk.errorText };
    case "tool-output-denied":
      return { state: "output-denied" };
  }
}
