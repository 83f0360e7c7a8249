"""A model that the manual, an example or the starter names is one that its vendor still serves."""

import re
from pathlib import Path

import pytest

from support.vendors.catalogue import ANTHROPIC_MODELS, OPENAI_MODELS

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = ["docs", "examples", "src/agentsrt/cli/starter"]
SUFFIXES = {".md", ".py", ".template", ".js", ".jsx", ".ts", ".tsx", ".html"}
NAME = re.compile(r"""(?:\b(?:anthropic|openai):|["'`](?=claude-|gpt-))(\w(?:[\w.-]*\w)?)""")
"""After a provider's prefix, or alone in quotes."""


def retired_in(text):
    return [name for name in NAME.findall(text) if name not in ANTHROPIC_MODELS | OPENAI_MODELS]


def published_files():
    yield ROOT / "README.md"
    for folder in FOLDERS:
        for path in (ROOT / folder).rglob("*"):
            if path.suffix in SUFFIXES and not {"node_modules", "dist"} & set(path.parts):
                yield path


def test_every_model_named_is_live():
    texts = {path: path.read_text(encoding="utf-8") for path in published_files()}
    assert NAME.search(texts[ROOT / "README.md"])
    assert [(path, name) for path, text in texts.items() for name in retired_in(text)] == []


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ('model("anthropic:claude-sonnet-4-5")', "claude-sonnet-4-5"),
        ('AnthropicModel("claude-opus-4-5", base_url=url)', "claude-opus-4-5"),
        ("AGENTSRT_MODEL=openai:gpt-4o make run", "gpt-4o"),
        ("Try openai:o3.", "o3"),
        ("Use `gpt-4.1`.", "gpt-4.1"),
    ],
)
def test_a_retired_or_deprecated_model_is_noticed(text, name):
    assert retired_in(text) == [name]
