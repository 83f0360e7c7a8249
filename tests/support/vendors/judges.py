"""What each vendor refuses: whatever its SDK's types rule out, and its known rules besides."""

import hashlib
import json

from anthropic.types import message_create_params as anthropic_params
from anthropic.types.beta import message_create_params as anthropic_beta_params
from openai.types.chat import completion_create_params as chat_params
from openai.types.responses import response_create_params as responses_params

from support.vendors.catalogue import ANTHROPIC_MODELS, OPENAI_MODELS
from support.vendors.typed_dicts import mismatch

BINDING_BETA = "thinking-binding-controls-2026-08-01"
MAX_CLAUDE_TOKENS = 128_000


class Refused(Exception):
    def __init__(self, message, status=400):
        super().__init__(message)
        self.status = status


def require(condition, message, status=400):
    if not condition:
        raise Refused(message, status)


def check_types(body, params):
    require((problem := mismatch(body, params)) is None, f"Invalid request: {problem}")


def check_schema(name, schema):
    unions = {"anyOf", "oneOf", "allOf"} & set(schema)
    require(schema.get("type") == "object" and not unions, f"Invalid schema for function '{name}'.")


def check_strict(schema):
    """Every object lists all of its fields, and allows no other."""
    if isinstance(schema, dict) and schema.get("type") == "object":
        is_closed = schema.get("additionalProperties") is False
        require(is_closed and schema["required"] == list(schema["properties"]), "It is not strict.")
    if isinstance(schema, dict | list):
        for each in schema.values() if isinstance(schema, dict) else schema:
            check_strict(each)


def binding(body, messages):
    """The signature of a thought that follows these messages."""
    said = [[b for b in each["content"] if b["type"] != "thinking"] for each in messages]
    prefix = json.dumps([body.get("system"), body.get("tools"), said], sort_keys=True)
    return hashlib.sha256(prefix.encode()).hexdigest()


def judge_messages(body, headers):
    has_beta = BINDING_BETA in headers.get("anthropic-beta", "")
    require(headers.get("x-api-key") and headers.get("anthropic-version"), "No key.", 401)
    require(body["model"] in ANTHROPIC_MODELS, f"model: {body['model']}", 404)
    require("temperature" not in body, "`temperature` is deprecated for this model.")
    params = anthropic_beta_params if has_beta else anthropic_params
    check_types(body, params.MessageCreateParamsStreaming)
    require(body["max_tokens"] <= MAX_CLAUDE_TOKENS, "max_tokens: too many")
    is_forced = body.get("tool_choice", {}).get("type") in ("any", "tool")
    require(not is_forced, "tool_choice: forced tool use is not supported by this model.")
    for tool in body.get("tools", ()):
        if "input_schema" in tool:
            check_schema(tool["name"], tool["input_schema"])
    check_strict(body.get("output_config", {}).get("format"))
    drops = body.get("thinking", {}).get("block_binding", {}).get("prefix_mismatch_behavior")
    messages, called = body["messages"], []
    for index, message in enumerate(messages):
        require(message["role"] == ("user", "assistant")[index % 2], "Roles must alternate.")
        blocks = message["content"]
        answered = [each["tool_use_id"] for each in blocks if each["type"] == "tool_result"]
        require(answered == called, "Each call needs a result in the next message.")
        called = [each["id"] for each in blocks if each["type"] == "tool_use"]
        for signature in (each["signature"] for each in blocks if each["type"] == "thinking"):
            is_fresh = signature == binding(body, messages[:index])
            require(is_fresh or drops == "drop_block", "Invalid signature: the prefix changed.")


def judge_chat(body, headers):
    require(headers.get("authorization"), "No key.", 401)
    check_types(body, chat_params.CompletionCreateParamsStreaming)
    if body["model"].startswith("gpt-"):
        require(body["model"] in OPENAI_MODELS, "The model does not exist.", 404)
        require(
            not body.get("tools") or body.get("reasoning_effort") == "none",
            "Function tools with reasoning_effort are not supported in /v1/chat/completions. "
            "Please use /v1/responses instead.",
        )
    for tool in body.get("tools", ()):
        check_schema(tool["function"]["name"], tool["function"]["parameters"])
    if (schema := body.get("response_format", {}).get("json_schema", {})).get("strict"):
        check_strict(schema["schema"])
    called = [call["id"] for each in body["messages"] for call in each.get("tool_calls", ())]
    answered = [each["tool_call_id"] for each in body["messages"] if each["role"] == "tool"]
    require(called == answered, "Each call needs a result.")


def judge_responses(body, headers):
    require(headers.get("authorization"), "No key.", 401)
    require(body["model"] in OPENAI_MODELS, "The model does not exist.", 404)
    check_types(body, responses_params.ResponseCreateParamsStreaming)
    require(body["store"] is False, "This organisation stores nothing.")
    for tool in body.get("tools", ()):
        if tool["type"] == "function":
            check_schema(tool["name"], tool["parameters"])
    if (schema := body.get("text", {}).get("format", {})).get("strict"):
        check_strict(schema["schema"])
    kinds = {kind: [] for kind in ("reasoning", "function_call", "function_call_output")}
    for item in body["input"]:
        kinds.get(item.get("type"), []).append(item)
    require(all(each.get("encrypted_content") for each in kinds["reasoning"]), "Not stored.", 404)
    called = [each["call_id"] for each in kinds["function_call"]]
    require(called == [each["call_id"] for each in kinds["function_call_output"]], "No output.")
