"""Every request here goes to the simulated network."""

import os
import subprocess
import sys

import httpx2
import pytest

from agentsrt.agents.models.interface import ModelError
from agentsrt.agents.models.providers import model
from agentsrt.runtime.actor import Actor
from support.provider import collect

CHAT = "/chat/completions"
PREFIXES = (
    "ANTHROPIC",
    "CLOUDFLARE",
    "GEMINI",
    "GOOGLE",
    "LLAMA",
    "OLLAMA",
    "OPEN",
    "VLLM",
    "WORKERS",
)


@pytest.fixture(autouse=True)
def no_providers_configured(monkeypatch):
    for name in list(os.environ):
        if name.startswith(PREFIXES):
            monkeypatch.delenv(name)


class Asker(Actor):
    async def ask(self, name: str) -> None:
        await collect(model(name))


@pytest.mark.parametrize(
    ("name", "env", "url"),
    [
        ("openai:m", {"OPENAI_API_KEY": "k"}, "https://api.openai.com/v1/responses"),
        (
            "openai:m",
            {"OPENAI_BASE_URL": "https://api.openai.com/v1/"},
            "https://api.openai.com/v1/responses",
        ),
        ("openai:m", {"OPENAI_BASE_URL": "http://a.test/?v=1"}, f"http://a.test{CHAT}?v=1"),
        ("anthropic:m", {"ANTHROPIC_API_KEY": "k"}, "https://api.anthropic.com/v1/messages"),
        ("anthropic:m", {"ANTHROPIC_BASE_URL": "http://a.test/v1/"}, "http://a.test/v1/messages"),
        ("openrouter:a/m", {"OPENROUTER_API_KEY": "k"}, f"https://openrouter.ai/api/v1{CHAT}"),
        (
            "gemini:m",
            {"GOOGLE_API_KEY": "k"},
            f"https://generativelanguage.googleapis.com/v1beta/openai{CHAT}",
        ),
        (
            "workers-ai:@cf/m",
            {"CLOUDFLARE_API_KEY": "k", "CLOUDFLARE_ACCOUNT_ID": "id"},
            f"https://api.cloudflare.com/client/v4/accounts/id/ai/v1{CHAT}",
        ),
        ("ollama:m:3b", {}, f"http://127.0.0.1:11434/v1{CHAT}"),
        ("ollama:m", {"OLLAMA_HOST": "a.test"}, f"http://a.test:11434/v1{CHAT}"),
        ("ollama:m", {"OLLAMA_HOST": ":9"}, f"http://127.0.0.1:9/v1{CHAT}"),
        ("ollama:m", {"OLLAMA_HOST": "https://a.test/"}, f"https://a.test/v1{CHAT}"),
        ("llamacpp:m", {}, f"http://127.0.0.1:8080/v1{CHAT}"),
        ("vllm:m", {"VLLM_API_KEY": "k"}, f"http://127.0.0.1:8000/v1{CHAT}"),
    ],
)
async def test_a_name_finds_its_provider(machine, monkeypatch, name, env, url):
    requests = []

    async def answer(request):
        requests.append(request)
        return httpx2.Response(403)

    for variable, value in env.items():
        monkeypatch.setenv(variable, value)
    machine.world.answer_http = answer
    async with machine.run(Asker) as node:
        with pytest.raises(ModelError, match="403"):
            await node.get(Asker, "a").ask(name)
    (request,) = requests
    assert request.url == url
    assert f'"model":"{name.partition(":")[2]}"' in request.content.decode()
    key = request.headers.get("x-api-key") or request.headers.get("authorization", "")
    assert key.removeprefix("Bearer ") == ("k" if "k" in env.values() else "")


@pytest.mark.parametrize(
    ("name", "options", "cure"),
    [
        ("openai:m", {}, "set OPENAI_API_KEY"),
        ("anthropic:m", {}, "set ANTHROPIC_API_KEY"),
        ("workers-ai:m", {"api_key": "k"}, "set CLOUDFLARE_ACCOUNT_ID"),
        ("opneai:m", {}, "anthropic, gemini, llamacpp, ollama, openai"),
        ("ollama", {}, "provider:name"),
    ],
)
def test_a_name_that_cannot_be_used_says_what_to_do(name, options, cure):
    with pytest.raises(ModelError, match=cure):
        model(name, **options)


@pytest.mark.parametrize(
    "options",
    [
        {"base_url": "me:secret@host/v1"},
        {"base_url": "http://host:secret/v1"},
        {"api_key": "secret\nkey"},
        {"max_retries": -1},
        {"timeout": 0},
    ],
)
def test_a_bad_option_is_refused_without_being_quoted(options):
    with pytest.raises(ValueError, match="must be") as raised:
        model("vllm:m", **options)
    assert "secret" not in str(raised.value)


def test_making_a_model_does_not_load_the_http_client():
    program = (
        "import sys; from agentsrt.agents.models.providers import model; model('ollama:m'); "
        "print('httpx2' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"
