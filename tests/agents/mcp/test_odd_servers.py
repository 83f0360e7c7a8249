"""Servers that are not quite in order, and what their results become."""

import logging

import httpx2
import pytest

from agentsrt import McpError
from agentsrt.agents.tools.results import readable
from agentsrt.models import File
from support.mcp_agents import User, networked_machine, running
from support.mcp_server import mcp_server

URL = "http://127.0.0.1:9/mcp"


def machine_that_reaches(respond):
    machine = networked_machine()
    machine.world.open_network = lambda: httpx2.MockTransport(respond)
    return machine


def listing(*tools, answer_call=lambda asked: httpx2.Response(502, text="<html>")):
    """A server with these tools, whose list of prompts is broken."""
    info = {"protocolVersion": "2025-06-18", "serverInfo": {"name": "s", "version": "1"}}
    results = {
        "initialize": info | {"capabilities": {"tools": {}, "prompts": {}}},
        "tools/list": {"tools": tools},
    }

    def respond(request):
        asked = httpx2.Response(200, content=request.content or b"{}").json()
        if asked.get("method") == "tools/call":
            return answer_call(asked)
        if "id" not in asked:
            return httpx2.Response(202 if request.method == "POST" else 405)
        reply = {"error": {"code": -32603, "message": "Broken."}}
        if asked["method"] in results:
            reply = {"result": results[asked["method"]]}
        return httpx2.Response(
            200,
            json={"jsonrpc": "2.0", "id": asked["id"], **reply},
            headers={"mcp-session-id": "s"},
        )

    return machine_that_reaches(respond)


async def test_an_odd_tool_costs_only_that_tool(caplog):
    caplog.set_level(logging.WARNING)
    deep = {}
    for _ in range(70):
        deep = {"not": deep}
    usable = [
        {"name": "plain", "inputSchema": {"type": "object"}},
        {"name": "union", "inputSchema": {"anyOf": [{"required": ["a"]}]}},
        {"name": "bare", "outputSchema": {"type": "array"}},
    ]
    odd = [
        {"name": "listy", "inputSchema": {"type": "array"}},
        {"name": "deep", "inputSchema": deep},
        {"name": "huge", "description": "x" * 2**20},
        {"inputSchema": {}},
        "text",
    ]
    async with running(machine=listing(*odd, *usable)) as host:
        await host.get(User, "a").add(URL)
        tools = (await host.get(User, "a").servers()).tools
    assert [each["name"] for each in tools] == ["plain", "union", "bare"]
    assert caplog.text.count("is left out") == len(odd)


@pytest.mark.parametrize(
    ("status", "content_type", "problem"),
    [
        (200, "text/html", r"reached, but is not an MCP endpoint \(HTTP 200\)"),
        (200, "application/json", r"reached, but is not an MCP endpoint \(HTTP 200\)"),
        (404, "text/html", r"reached, but is not an MCP endpoint \(HTTP 404\)"),
        (405, "text/plain", r"reached, but is not an MCP endpoint \(HTTP 405\)"),
        (403, "text/plain", "HTTP 403 Forbidden"),
        (503, "text/html", "HTTP 503 Service Unavailable"),
    ],
)
async def test_a_url_that_is_no_server_is_explained(status, content_type, problem):
    def respond(request):
        return httpx2.Response(status, content="{}", headers={"content-type": content_type})

    async with running(machine=machine_that_reaches(respond)) as host:
        with pytest.raises(McpError, match=problem):
            await host.get(User, "a").add(URL)


async def test_a_server_that_is_down_is_explained():
    async with mcp_server() as server:
        pass
    async with running() as host:
        with pytest.raises(McpError, match=r"cannot be reached: connection refused\.$"):
            await host.get(User, "a").add(server.url)


async def test_a_call_that_a_gateway_fails_gives_the_status():
    async with running(machine=listing({"name": "f"})) as host:
        added = await host.get(User, "a").add(URL)
        with pytest.raises(McpError, match="HTTP 502 Bad Gateway"):
            await host.get(User, "a").call(added.id, "f", {})


@pytest.mark.parametrize("message", ["The card was declined.", "session_name is required"])
async def test_a_call_that_the_server_refuses_is_not_sent_again(message):
    calls = []

    def refuse(asked):
        calls.append(asked)
        error = {"code": -32000, "message": message}
        return httpx2.Response(400, json={"jsonrpc": "2.0", "id": asked["id"], "error": error})

    async with running(machine=listing({"name": "f"}, answer_call=refuse)) as host:
        added = await host.get(User, "a").add(URL)
        with pytest.raises(McpError, match=message):
            await host.get(User, "a").call(added.id, "f", {})
    assert len(calls) == 1


class Asked(User):
    async def answer_with(self, fields):
        async def answer(question):
            assert (question.server_name, question.message) == ("sums", "Which?")
            return fields

        self.mcp.configure_elicitation(answer)


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize(
    ("fields", "outcome"), [({"number": 4}, "4"), (None, "decline"), ({"number": "x"}, "cancel")]
)
async def test_a_servers_question_goes_to_the_hook(fields, outcome, legacy):
    async with mcp_server(legacy=legacy) as server, running(Asked) as host:
        agent = host.get(Asked, "a")
        await agent.add(server.url)
        await agent.answer_with(fields)
        assert await agent.use("pick", {}) == outcome


def text(words):
    return {"type": "text", "text": words}


@pytest.mark.parametrize(
    ("content", "structured", "expected"),
    [
        ([text("a"), text("b")], None, "a\nb"),
        ([text('{"n": 1.0, "s": "\\u00e9"}')], {"n": 1, "s": "é"}, '{"n": 1.0, "s": "\\u00e9"}'),
        ([text("It is 3.")], {"result": 3}, "It is 3."),
        ([text("One found.")], {"names": ["Ada"]}, 'One found.\n{"names":["Ada"]}'),
        ([text("Order 1042.")], {"order": 1042, "n": 4}, 'Order 1042.\n{"order":1042,"n":4}'),
        ([text("Done.")], {"matches": []}, 'Done.\n{"matches":[]}'),
        ([], {"names": []}, '{"names":[]}'),
        (
            [{"type": "resource", "resource": {"uri": "m://a", "text": "A"}}],
            None,
            "[Resource m://a]\nA",
        ),
    ],
)
def test_a_result_is_said_once_and_nothing_of_it_is_lost(content, structured, expected):
    assert readable({"content": content, "structuredContent": structured}) == (expected, [])


def test_media_become_files_and_never_text():
    image = {"type": "image", "mimeType": "image/png", "data": "SU1H"}
    blob = {"type": "resource", "resource": {"uri": "m://a", "blob": "JVBERi0=", "mimeType": "a/b"}}
    said, files = readable({"content": [image, blob], "structuredContent": {"content": [image]}})
    assert files == [
        File("data:image/png;base64,SU1H", "image/png"),
        File("data:a/b;base64,JVBERi0=", "a/b", "m://a"),
    ]
    assert "SU1H" not in said
    assert "JVBERi0" not in said
