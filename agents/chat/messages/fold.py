"""Builds a message from its chunks. Nothing here does I/O, and no chunk makes it raise."""

from typing import Any

from agentsrt.agents.chat.messages import message as messages
from agentsrt.agents.chat.messages.chunks import TEXT_FIELDS, RawChunk
from agentsrt.agents.chat.messages.message import Message, Part, is_settled, is_tool
from agentsrt.agents.chat.messages.tool_states import as_object, failed

_STREAMED = ("text", "reasoning")
_COPIED_TO_CALL = ("providerExecuted", "title", "toolMetadata")
_ATTACHMENTS = ("file", "source-url", "source-document")


class Fold:
    """Starts from an empty message, or from the one that a continuation extends.

    If that one was cut off in the middle of its text, the first new text joins it, so that a
    word or a code block is not split over two parts.
    """

    def __init__(self, message: Message) -> None:
        self.id = message.id
        self._metadata = message.metadata
        self._parts = [dict(part) for part in message.parts]
        self._calls = {part["toolCallId"]: part for part in self._parts if is_tool(part)}
        # Adding each delta to one string would copy the text again and again.
        self._open: dict[str, tuple[Part, list[str]]] = {}
        last = self._parts[-1] if self._parts else {}
        was_cut = last.get("type") == "text" and last.get("state") == "streaming"
        self._cut_off = last if was_cut else None
        self._step_is_owed = False

    @property
    def cut_off_text(self) -> str:
        return self._cut_off["text"] if self._cut_off else ""

    @property
    def metadata(self) -> dict[str, Any]:
        return self._metadata if isinstance(self._metadata, dict) else {}

    def message(self) -> Message:
        for kind in self._open:
            self._join(kind)
        return Message(self.id, "assistant", [dict(part) for part in self._parts], self._metadata)

    def call(self, call_id: str) -> Part | None:
        return self._calls.get(call_id)

    def replace_call(self, part: Part) -> None:
        if (known := self._calls.get(part["toolCallId"])) is None:
            self._calls[part["toolCallId"]] = self._append(dict(part))
        elif known is not part:
            known.clear()
            known.update(part)

    def accepts(self, chunk: RawChunk) -> bool:
        """False for a tool chunk that would move its call backwards, or that has no call."""
        kind, call = chunk["type"], self._calls.get(chunk.get("toolCallId"))
        if call is None:
            return kind in ("tool-input-start", "tool-input-available", "tool-input-error")
        if kind in ("tool-input-delta", "tool-input-available"):
            return bool(call["state"] == messages.INPUT_STREAMING)
        if kind == "tool-approval-request":
            return call["state"] in (messages.INPUT_STREAMING, messages.INPUT_AVAILABLE)
        if kind == "tool-output-denied":
            return call["state"] not in messages.SETTLED
        return kind != "tool-input-start" and not is_settled(call)

    def apply(self, chunk: RawChunk) -> None:
        if not isinstance(kind := chunk.get("type"), str):
            return
        family, _, step = kind.partition("-")
        if family in _STREAMED and step in ("start", "delta", "end"):
            self._stream(family, step, chunk)
        elif family == "tool":
            if isinstance(chunk.get("toolCallId"), str) and self.accepts(chunk):
                self._advance_call(chunk)
        elif family == "data":
            self._put_data(chunk)
        elif kind == "start-step":
            if self._cut_off is None:
                self._append({"type": "step-start"})
            self._step_is_owed = self._cut_off is not None
        elif kind in _ATTACHMENTS:
            if all(isinstance(chunk.get(field), str) for field in TEXT_FIELDS[kind]):
                self._append(dict(chunk))
        elif kind in ("start", "finish", "message-metadata"):
            if kind == "start" and isinstance(chosen := chunk.get("messageId"), str):
                self.id = chosen or self.id
            if isinstance(more := chunk.get("messageMetadata"), dict):
                self._metadata = self.metadata | more

    def _append(self, part: Part) -> Part:
        if self._cut_off is not None:
            self._cut_off["state"] = "done"
            self._cut_off = None
            if self._step_is_owed:
                self._parts.append({"type": "step-start"})
        self._parts.append(part)
        return part

    def _stream(self, kind: str, step: str, chunk: RawChunk) -> None:
        if step == "start" or (step == "delta" and kind not in self._open):
            self._close(kind)
            if kind == "text" and self._cut_off is not None:
                part, self._cut_off = self._cut_off, None
            else:
                part = self._append({"type": kind, "text": "", "state": "streaming"})
            self._open[kind] = (part, [part["text"]])
        if kind not in self._open:
            return
        part, pieces = self._open[kind]
        if step == "delta" and isinstance(delta := chunk.get("delta"), str):
            pieces.append(delta)
        if isinstance(more := chunk.get("providerMetadata"), dict):
            known = part.get("providerMetadata")
            part["providerMetadata"] = known | more if isinstance(known, dict) else more
        if step == "end":
            if "citations" in chunk:
                part["citations"] = chunk["citations"]
            self._close(kind)

    def _join(self, kind: str) -> Part:
        part, pieces = self._open[kind]
        pieces[:] = ["".join(pieces)]
        part["text"] = pieces[0]
        return part

    def _close(self, kind: str) -> None:
        if kind in self._open:
            self._join(kind)["state"] = "done"
            del self._open[kind]

    def _advance_call(self, chunk: RawChunk) -> None:
        call_id = chunk["toolCallId"]
        part = dict(self._calls.get(call_id) or _new_call(chunk))
        part |= {key: chunk[key] for key in _COPIED_TO_CALL if key in chunk}
        if "providerMetadata" in chunk:
            is_result = chunk["type"].startswith("tool-output")
            key = "resultProviderMetadata" if is_result else "callProviderMetadata"
            part[key] = chunk["providerMetadata"]
        self.replace_call(_advanced(part, chunk))

    def _put_data(self, chunk: RawChunk) -> None:
        if chunk.get("transient"):
            return
        if (data_id := chunk.get("id")) is not None:
            for part in reversed(self._parts):
                if part["type"] == chunk["type"] and part.get("id") == data_id:
                    part["data"] = chunk.get("data")
                    return
        self._append({key: chunk[key] for key in ("type", "id", "data") if key in chunk})


def _new_call(chunk: RawChunk) -> Part:
    kind = f"tool-{chunk.get('toolName', '')}"
    return {"type": kind, "toolCallId": chunk["toolCallId"], "state": messages.INPUT_STREAMING}


def _advanced(part: Part, chunk: RawChunk) -> Part:
    changes: dict[str, Any] = {}
    match chunk["type"]:
        case "tool-input-available":
            changes = {"state": messages.INPUT_AVAILABLE, "input": as_object(chunk.get("input"))}
        case "tool-input-error":
            return failed({**part, "input": chunk.get("input")}, str(chunk.get("errorText", "")))
        case "tool-approval-request":
            approval = {"id": chunk.get("approvalId")}
            if "approvalDescriptor" in chunk:
                approval["descriptor"] = chunk["approvalDescriptor"]
            changes = {"state": messages.APPROVAL_REQUESTED, "approval": approval}
        case "tool-output-available":
            part.pop("preliminary", None)
            changes = {"state": messages.OUTPUT_AVAILABLE, "output": chunk.get("output")}
            if chunk.get("preliminary"):
                changes["preliminary"] = True
        case "tool-output-error":
            return failed(part, str(chunk.get("errorText", "")))
        case "tool-output-denied":
            part.pop("preliminary", None)
            changes = {"state": messages.OUTPUT_DENIED}
    return part | changes
