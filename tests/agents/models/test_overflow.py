"""The samples follow what providers and servers were seen to answer, with other figures."""
# ruff: noqa: E501

import httpx2
import pytest

from agentsrt.agents.models.failures import provider_error
from agentsrt.agents.models.interface import ModelError
from agentsrt.agents.models.overflow import Overflow, overflow_of

WINDOW = "This model's maximum context length is 8192 tokens. However, "
TPM = "in organization org-a1 on tokens per min (TPM): Limit 30000, "

# fmt: off
TOKENS = {
    "anthropic": (400, "prompt is too long: 213000 tokens > 200000 maximum", 200000, 213000),
    "anthropic with output": (400, "input length and `max_tokens` exceed context limit: 190000 + 20000 > 200000, decrease input length or `max_tokens` and try again", 180000, 190000),
    "openai": (400, WINDOW + "your messages resulted in 9000 tokens. Please reduce the length of the messages.", 8192, 9000),
    "openai with tools": (400, WINDOW + "you requested 9500 tokens (8000 in the messages, 500 in the functions, and 1000 in the completion).", 7192, 8500),
    "openai responses": (None, "Your input exceeds the context window of this model. Please adjust your input and try again.", None, None),
    "openai input limit": (400, "Input tokens exceed the configured limit of 272,000 tokens. Your messages resulted in 300,000 tokens.", 272000, 300000),
    "openai minute": (429, f"Request too large for gpt-4o {TPM}Requested 45000. The input or output tokens must be reduced. Visit https://example.com/rate-limits", 30000, 45000),
    "a whole minute": (429, f"Rate limit reached for m {TPM}Used 0, Requested 31000.", 30000, 31000),
    "azure, deepseek": (400, WINDOW + "you requested 9000 tokens (7000 in the messages, 2000 in the completion).", 6192, 7000),
    "github models": (413, "Request body too large for gpt-4o model. Max size: 8000 tokens.", 8000, None),
    "copilot": (400, "prompt token count of 130000 exceeds the limit of 128000", 128000, 130000),
    "gemini": (400, "The input token count (1200000) exceeds the maximum number of tokens allowed (1048576).", 1048576, 1200000),
    "vertex": (400, "Unable to submit request because the input token count is 40000 but model only supports up to 32768. Reduce the input token count and try again.", 32768, 40000),
    "bedrock": (400, "Input is too long for requested model.", None, None),
    "bedrock titan": (400, "Too many input tokens. Max input tokens: 8192, request input token count: 9000", 8192, 9000),
    "mistral": (400, "Prompt contains 40000 tokens and 0 draft tokens, too large for model with 32768 maximum context length", 32768, 40000),
    "groq": (400, "Please reduce the length of the messages or completion.", None, None),
    "groq minute": (413, f"Request too large for model `llama` {TPM}Requested 40000, please reduce your message size and try again.", 30000, 40000),
    "cerebras": (400, "Please reduce the length of the messages or completion. Current length is 9000 while limit is 8192", 8192, 9000),
    "xai": (400, "This model's maximum prompt length is 131072 but the request contains 500000 tokens.", 131072, 500000),
    "moonshot": (400, "Invalid request: Your request exceeded model token limit: 262144 (requested: 270000)", 262144, 270000),
    "dashscope": (400, "<400> InternalError.Algo.InvalidParameter: Range of input length should be [1, 30720]", 30720, None),
    "zhipu": (400, "Prompt 超长", None, None),
    "z.ai": (400, "Prompt exceeds max length", None, None),
    "z.ai 1210": (400, "tokens in request more than max tokens allowed", None, None),
    "chinese input": (400, "输入长度超过模型上限", None, None),
    "chinese window": (500, "请求超出了模型的最大上下文长度 32768", 32768, None),
    "minimax": (400, "invalid params, context window exceeds limit (2013)", None, None),
    "cohere": (400, "too many tokens: total number of tokens in the prompt cannot exceed 128000 - received 130000", 128000, 130000),
    "together": (400, "The input (140000 tokens) is longer than the model's context length (131072 tokens).", 131072, 140000),
    "fireworks, ollama": (400, "The prompt is too long: 270000, model maximum context length: 262143", 262143, 270000),
    "ollama": (400, "prompt too long; exceeded max context length by 120 tokens", None, None),
    "openrouter": (400, "This endpoint's maximum context length is 8192 tokens. However, you requested about 9500 tokens (8000 of text input, 500 of tool input, 1000 in the output).", 7192, 8500),
    "workers ai": (413, "AiError: Ai: The estimated number of input and maximum output tokens (35000) exceeded this model context window limit (24000).", 24000, 35000),
    "sglang": (400, "Requested token count exceeds the model's maximum context length of 8192 tokens. You requested a total of 9000 tokens: 7000 tokens from the input messages and 2000 tokens for the completion.", 6192, 7000),
    "vllm": (400, WINDOW + "your request has 9000 input tokens. Please reduce the length of the input messages.", 8192, 9000),
    "vllm lower bound": (400, WINDOW + "you requested 2000 output tokens and your prompt contains at least 6193 input tokens, for a total of at least 8193 tokens.", 6192, None),
    "vllm with output": (400, "'max_tokens' or 'max_completion_tokens' is too large: 2000. This model's maximum context length is 8192 tokens and your request has 7000 input tokens (2000 > 8192 - 7000).", 6192, 7000),
    "vllm engine": (400, "The decoder prompt (length 9000) is longer than the maximum model length of 8192.", 8192, 9000),
    "tgi": (422, "Input validation error: `inputs` tokens + `max_new_tokens` must be <= 2048. Given: 4000 `inputs` tokens and 100 `max_new_tokens`", 1948, 4000),
    "tgi input": (422, "Input validation error: `inputs` must have less than 1024 tokens. Given: 2000", 1024, 2000),
    "llama.cpp": (400, "request (9000 tokens) exceeds the available context size (8192 tokens), try increasing it", 8192, 9000),
    "llama.cpp in a stream": (500, "Context size has been exceeded.", None, None),
    "lm studio": (400, "Trying to keep the first 9000 tokens when context the overflows. However, the model is loaded with context length of only 4096 tokens, which is not enough.", 4096, 9000),
    "lm studio n_keep": (None, "The number of tokens to keep from the initial prompt is greater than the context length (n_keep: 9000 >= n_ctx: 4096).", 4096, 9000),
    "a rounded window": (400, "The conversation exceeds the context window of 128k tokens", None, None),
}
BYTES = {
    "anthropic": (413, "Request exceeds the maximum size", None),
    "nginx": (413, "<html><head><title>413 Request Entity Too Large</title></head></html>", None),
    "no body": (413, "", None),
    "passed on": (502, "upstream said: 413 Payload Too Large", None),
    "gemini": (400, "Request payload size exceeds the limit: 20971520 bytes.", 20971520),
    "bedrock": (400, "too many total text bytes: 9500000 > 9000000", None),
    "chinese": (400, "请求体过大", None),
}
FILES = {
    "anthropic": (400, "too many images and documents: 120 + 0 > 100", 100),
    "anthropic media": (400, "Too much media: 0 document pages + 107 images > 100", 100),
    "anthropic pdf": (400, "messages.0.content.0.pdf.source.base64.data: A maximum of 100 PDF pages may be provided.", 100),
    "azure": (400, "Exceeded maximum number of images (50) allowed in the request.", 50),
    "groq": (400, "Too many images provided. This model supports up to 5 images", 5),
    "vllm": (400, "At most 4 image(s) may be provided in one prompt.", 4),
}
LOOK_ALIKES = [
    (429, f"Rate limit reached for gpt-4o {TPM}Used 29000, Requested 2000. Please try again in 2s."),
    (429, "This request would exceed the rate limit for your organization of 50,000 input tokens per minute. Please reduce the prompt length or the maximum tokens requested, or try again later."),
    (429, "Request too large for model `m` on output tokens per minute (OTPM): Limit 1000, Requested 4096"),
    (429, "Too many tokens, please wait before trying again."),
    (None, "ThrottlingException: Too many tokens, please wait before trying again."),
    (429, "Tokens per minute limit exceeded - too many tokens processed."),
    (429, "Quota exceeded for metric: generate_content_input_token_count, limit: 250000"),
    (402, "This request requires more credits, or fewer max_tokens. You requested up to 64000 tokens"),
    (400, "max_tokens: 100000 > 64000, which is the maximum allowed number of output tokens for m"),
    (400, "max_tokens is too large: 9000. This model supports at most 4096 completion tokens, whereas you provided 9000."),
    (400, "Invalid max_tokens value, the valid range of max_tokens is [1, 8192]"),
    (400, "Invalid request: max_tokens exceeds the limit of 8192"),
    (400, "`max_tokens` must be less than or equal to `8192`, the maximum value for `max_tokens` is less than the `context_window` for this model"),
    (400, "The maximum tokens you requested exceeds the model limit of 4096."),
    (422, "Input validation error: `max_new_tokens` must be <= 1024. Given: 2000"),
    (400, WINDOW + "you requested 9010 tokens (10 in the messages, 9000 in the completion)."),
    (400, "Invalid 'tools': array too long. Expected an array with maximum length 128, but got an array with length 130 instead."),
    (400, "Invalid 'messages[2].tool_calls[0].id': string too long. Expected a string with maximum length 40, but got a string with length 46 instead."),
    (400, "Invalid 'input[2].call_id': string too long. Expected a string with maximum length 64, but got a string with length 80 instead."),
    (400, "Could not process image"),
    (400, "At most 0 image(s) may be provided in one prompt."),
    (400, "A maximum of 4 blocks with cache_control may be provided. Found 5."),
    (500, "context deadline exceeded"),
    (504, "The request took too long"),
    (504, "Request timed out: the request took longer than 60s to produce the first token"),
    (500, "rpc error: context deadline exceeded while reading tokens"),
    (None, "Request failed: retries exceeded while fetching token"),
    (403, "The request exceeded your monthly budget of tokens"),
    (401, "The request's access token is invalid or has exceeded its lifetime"),
    (400, "请求频率超过限制"),
]
# fmt: on

SAMPLES = {
    f"{kind}: {name}": (status, message, Overflow(kind, *figures))
    for kind, table in (("tokens", TOKENS), ("bytes", BYTES), ("files", FILES))
    for name, (status, message, *figures) in table.items()
}


class LibraryError(Exception):
    """As the providers' own libraries raise it."""

    def __init__(self, status, message):
        body = {"error": {"message": message, "type": "invalid_request_error"}}
        super().__init__(f"Error code: {status} - {body}")
        self.status_code = status


@pytest.mark.parametrize(("status", "message", "expected"), SAMPLES.values(), ids=SAMPLES)
def test_an_overflow_is_recognised_with_its_figures(status, message, expected):
    ours = provider_error({"error": {"message": message}} if message else "", status)
    assert (ours.kind, overflow_of(ours)) == ("context_overflow", expected)
    assert overflow_of(LibraryError(status, message)) == expected


@pytest.mark.parametrize(("status", "message"), LOOK_ALIKES)
def test_what_a_shorter_request_would_not_cure_is_no_overflow(status, message):
    assert overflow_of(provider_error({"error": {"message": message}}, status)) is None
    assert overflow_of(LibraryError(status, message)) is None


def test_one_file_that_is_too_large_is_first_left_to_the_adapter_and_then_an_overflow():
    message = "messages.0.content.1.image.source.base64: image exceeds 5 MB maximum: 6000000 bytes"
    assert provider_error({"error": {"message": message}}, 400).kind == "fatal"
    assert overflow_of(LibraryError(400, message)) == Overflow("files")


def test_a_limit_on_the_number_of_messages_is_not_read_as_one_on_tokens():
    message = "Invalid 'messages': array too long. Expected an array with maximum length 2048."
    assert overflow_of(LibraryError(400, message)) == Overflow("tokens")


def test_an_error_of_the_overflow_kind_counts_whatever_it_says():
    assert overflow_of(ModelError("No.", "context_overflow")) == Overflow("tokens")


def test_an_overflow_is_found_by_its_class_its_response_or_its_cause():
    assert overflow_of(type("ContextWindowExceededError", (Exception,), {})()) == Overflow("tokens")
    request = httpx2.Request("POST", "http://model.test")
    refused = httpx2.HTTPStatusError("No.", request=request, response=httpx2.Response(413))
    wrapped = RuntimeError("The model failed.")
    wrapped.__cause__ = ExceptionGroup("tasks", [refused])
    assert overflow_of(wrapped) == Overflow("bytes")
