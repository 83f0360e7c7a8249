"""An answer as each of the three protocols streams it: a thought, then text or one call."""

import json
from dataclasses import dataclass

from support.provider import anthropic_end, block, delta, fragment, openai_end, text_block
from support.vendors.judges import binding


@dataclass
class Call:
    name: str
    input: dict


def messages_stream(body, answer):
    signature = {"type": "signature_delta", "signature": binding(body, body["messages"])}
    thought = {"type": "thinking_delta", "thinking": "Hm."}
    events = [
        {"type": "message_start", "message": {"usage": {"input_tokens": 7, "output_tokens": 1}}},
        *block(0, {"type": "thinking", "thinking": ""}, thought, signature),
    ]
    if not isinstance(answer, Call):
        return [*events, *text_block(answer, index=1), *anthropic_end()]
    use = {"type": "tool_use", "id": f"toolu_{len(body['messages'])}", "name": answer.name}
    arguments = {"type": "input_json_delta", "partial_json": json.dumps(answer.input)}
    return [*events, *block(1, use, arguments), *anthropic_end("tool_use")]


def chat_stream(body, answer):
    if not isinstance(answer, Call):
        return [delta(content=answer), *openai_end()]
    call_id = f"call_{len(body['messages'])}"
    call = fragment(answer.name, json.dumps(answer.input), id=call_id, index=0)
    return [call, *openai_end("tool_calls")]


def responses_stream(body, answer):
    number = len(body["input"])
    thought = {"type": "reasoning", "id": f"rs_{number}", "summary": []}
    if "reasoning.encrypted_content" in body.get("include", ()):
        thought["encrypted_content"] = f"sealed-{number}"
    if isinstance(answer, Call):
        said = function_call(f"call_{number}", answer.name, json.dumps(answer.input))
        return [*item(0, thought), *item(1, said), completed()]
    return [*item(0, thought), *message(1, answer), completed()]


def item(index, whole, *events):
    """The events of one output item. Each of `events` is a kind and its fields."""
    steps = [("output_item.added", {"item": whole}), *events, ("output_item.done", {"item": whole})]
    return [{"type": f"response.{kind}", "output_index": index, **more} for kind, more in steps]


def message(index, *texts, **fields):
    whole = {"type": "message", "content": [{"type": "output_text", "text": "".join(texts)}]}
    return item(index, whole | fields, *(("output_text.delta", {"delta": each}) for each in texts))


def function_call(call_id, name, arguments):
    return {"type": "function_call", "call_id": call_id, "name": name, "arguments": arguments}


def completed(kind="completed", **response):
    return {"type": f"response.{kind}", "response": response}
