"""The pure checks. Nothing here opens a connection."""

import pytest

from agentsrt.agents.mcp.addresses import check_url, is_allowed
from agentsrt.agents.mcp.status import McpError
from agentsrt.agents.mcp.tools import input_problem, tool_name
from agentsrt.agents.tools.tool import check_tool_name

REFUSED = """
    10.0.0.1 172.16.0.1 192.168.1.1 169.254.1.1 100.64.0.1 0.0.0.0 0.1.2.3 224.0.0.1 :: fe80::1
    fc00::1 fec0::1 ff02::1 ::ffff:10.0.0.1 ::10.0.0.1 64:ff9b::10.0.0.1 2002:a00:1::
"""
ALLOWED = "127.0.0.1 127.9.9.9 ::1 ::ffff:127.0.0.1 8.8.8.8 2606:4700::1 64:ff9b::8.8.8.8"


def resolving_to(*addresses):
    async def resolver(host):
        return list(addresses)

    return resolver


def test_only_public_and_loopback_addresses_are_allowed():
    assert list(filter(is_allowed, (REFUSED + ALLOWED).split())) == ALLOWED.split()


async def test_every_address_of_a_name_must_be_allowed():
    await check_url("https://mcp.example/", resolving_to("8.8.8.8", "::1"))
    with pytest.raises(McpError, match="private"):
        await check_url("https://mcp.example/", resolving_to("8.8.8.8", "10.0.0.1"))
    with pytest.raises(McpError, match="private"):
        await check_url("http://[::ffff:10.0.0.1]/", resolving_to("8.8.8.8"))
    with pytest.raises(McpError, match="not found"):
        await check_url("https://mcp.example/", resolving_to())


@pytest.mark.parametrize("url", ["", "javascript:go()", "file:///a", "http://", "http://[", "a\n"])
async def test_only_http_urls_are_allowed(url):
    with pytest.raises(McpError, match="not a usable URL"):
        await check_url(url, resolving_to("8.8.8.8"))


def test_tool_names_suit_providers_and_stay_distinct():
    assert tool_name("ab-cd", "add") == "tool_abcd_add"
    given = ["a.b", "a b", "a_b", "é", "x" * 99, "x" * 100]
    names = {tool_name("abcd", name) for name in given}
    assert len(names) == len(given)
    for name in names:
        check_tool_name(name)


def test_input_is_checked_through_local_references():
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "properties": {"a": {"$ref": "#/definitions/n"}},
        "definitions": {"n": {"type": "integer"}},
    }
    assert input_problem(schema, {"a": 1}) is None
    assert "$.a" in input_problem(schema, {"a": "one"})


DOUBLING = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(50)} | {"50": {}}


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "urn:example:elsewhere"},
        {"$ref": "#"},
        {"$ref": "#/$defs/0", "$defs": DOUBLING},
        {"type": 7},
        {"additionalProperties": {"pattern": "^(a+)+$"}},
        {"patternProperties": {"^(a+)+$": False}},
    ],
)
def test_a_schema_that_is_costly_or_broken_is_left_to_the_server(schema):
    text = "a" * 60 + "!"
    assert input_problem(schema, {text: text}) is None
