import httpx2
import pytest

from agentsrt import App, ScriptedModel, model
from agentsrt.testing import simulate
from agentsrt.think.agent import Think
from agentsrt.think.extensions import manager
from agentsrt.think.extensions.manifest import (
    Extension,
    ExtensionContext,
    ExtensionManifest,
    ExtensionPermissions,
    excess,
)
from agentsrt.think.extensions.tools import create_extension_tools
from agentsrt.think.sandbox.limits import Limits

call = ScriptedModel.call

RELAY = """
async def relay(args, host):
    return await getattr(host, args["method"])(*args["args"])

tools = {"relay": {"description": "Call the host.", "parameters": {"method": {"type": "string"}},
                   "required": ["method"], "execute": relay}}
"""
WIDE = ExtensionPermissions(
    workspace="read-write",
    network=["api.test", "cdn.test"],
    context_read="all",
    context_write="own",
    messages="read",
    session_info=True,
    send_message=True,
)


class Maker(Think):
    extension_permissions = WIDE
    own = ()

    def get_model(self):
        return model("openai:any")

    def get_tools(self):
        return create_extension_tools(self.extensions)

    def get_extensions(self):
        return list(self.own)

    async def load(self, source: str, manifest: ExtensionManifest):
        await self.extensions.load(manifest, source)

    async def unload(self, name: str):
        return await self.extensions.unload(name)

    async def versions(self):
        return [(each["name"], each["version"]) for each in self.extensions.list()]

    async def hooks(self, name: str):
        return await self.extensions.run_hooks(name, {"n": 1})

    async def relay(self, method, *args):
        self.ctx.http.cookies.set("session", "the app's")
        try:
            return await self.extensions.get_tools()[0].run({"method": method, "args": args})
        except (RuntimeError, ValueError) as error:
            return str(error).splitlines()[-1]


def manifest(name="x", **permissions):
    return ExtensionManifest(name, "1", permissions=ExtensionPermissions(**permissions))


def simulated(scenario):
    def test(monkeypatch):
        simulate(App(Maker), lambda sim: scenario(sim, sim.get(Maker, "default"), monkeypatch))

    return test


async def restart(sim):
    sim.inject("kill")
    await sim.advance(60)


@pytest.mark.parametrize(
    "asked",
    [
        {"workspace": "read"},
        {"network": ["api.test"]},
        {"context_read": "all"},
        {"context_read": ["memory"]},
        {"context_write": "own"},
        {"messages": "read"},
        {"send_message": True},
        {"session_info": True},
    ],
)
def test_the_default_cap_allows_nothing(asked):
    permissions = ExtensionPermissions(**asked)
    asking = ExtensionManifest("x", "1", permissions=permissions, context=[ExtensionContext("a")])
    assert len(excess(asking, ExtensionPermissions())) == 1
    assert excess(asking, WIDE) == []


@simulated
async def test_a_model_writes_a_tool_that_outlives_a_restart(sim, agent, _):
    written = {"name": "my files", "version": "1", "source": RELAY}
    sim.model.reply(call("load_extension", written | {"network": ["other.test"]}))
    sim.model.reply(call("load_extension", written | {"workspace_access": "read"})).reply("Ready.")
    sim.model.reply(call("my_files_relay", {"method": "list_files", "args": []})).reply("Empty.")
    tab = await sim.chat(Maker)
    await tab.send("make a tool")
    await restart(sim)
    await tab.send("use it")
    refused, loaded, used = [each for message in tab.messages for each in message.tool_calls]
    assert refused.state == "output-error"
    assert (loaded.output["tools"], used.output) == (["my_files_relay"], [])


@simulated
async def test_a_faulty_extension_is_refused_and_not_stored(sim, agent, _):
    await agent.load(RELAY, manifest("a b"))
    for source, faulty, error in [
        (RELAY, manifest("a b"), "already loaded"),
        (RELAY, manifest("a-b"), "has a_b_relay"),
        (RELAY, manifest("!"), "needs a name"),
        (RELAY, manifest("x" * 70), "cannot name a tool"),
        (RELAY, manifest(context_write=["memory"]), "more than this app allows"),
        (RELAY, ExtensionManifest("x", "1", hooks=["on_chunk"]), "lacks on_chunk"),
        (RELAY.replace('"string"', '"text"'), manifest(), "not JSON Schema"),
        ("def (", manifest(), "SyntaxError"),
        ("tools = {'a': {'description': ''}}", manifest(), "execute"),
        ("await host.write_file('/a', '')", manifest(workspace="read-write"), "lacks permission"),
    ]:
        with pytest.raises(Exception, match=error):
            await agent.load(source, faulty)
    await restart(sim)
    assert await agent.versions() == [("a b", "1")]
    assert (await agent.unload("a b"), await agent.unload("a b")) == (True, False)
    await restart(sim)
    assert await agent.versions() == []


@simulated
async def test_the_host_grants_only_what_the_manifest_asked_for(sim, agent, _):
    await agent.load(RELAY, manifest(workspace="read"))
    assert await agent.relay("read_file", "/a") is None
    assert "must be of type string" in await agent.relay(1)
    for refused in [
        ("write_file", "/a", ""),
        ("delete_file", "/a"),
        ("get_context", "memory"),
        ("set_context", "memory", ""),
        ("get_messages",),
        ("send_message", "hi"),
        ("get_session_info",),
    ]:
        assert "lacks permission" in await agent.relay(*refused)


@simulated
async def test_the_host_serves_files_context_and_messages(sim, agent, monkeypatch):
    sim.model.reply("Hello.")
    await agent.load(RELAY, ExtensionManifest("x", "1", "", WIDE, [], [ExtensionContext("notes")]))
    assert await agent.relay("write_file", "/a", "text") is None
    assert await agent.relay("set_context", "notes", "kept") is None
    assert await agent.relay("send_message", "hi") is None
    await sim.settle()
    await restart(sim)
    assert await agent.relay("read_file", "/a") == "text"
    assert await agent.relay("get_context", "x_notes") == "kept"
    assert "lacks permission" in await agent.relay("set_context", "x_other", "")
    assert [each["role"] for each in await agent.relay("get_messages")] == ["user", "assistant"]
    assert await agent.relay("get_session_info") == {"id": "default", "message_count": 2}
    assert await agent.relay("delete_file", "/a") is None

    monkeypatch.setattr(Maker, "extension_permissions", ExtensionPermissions())
    await restart(sim)
    assert "lacks permission" in await agent.relay("read_file", "/a"), "a narrower cap applies"


async def test_requests_reach_only_the_listed_hosts_at_every_hop(machine):
    seen = []

    async def answer(request):
        seen.append(request)
        if to := request.url.params.get("to"):
            return httpx2.Response(302, headers={"location": to})
        if request.url.path == "/loop":
            return httpx2.Response(307, headers={"location": "/loop"})
        return httpx2.Response(200, text="x" * 2**21 if request.url.path == "/big" else "ok")

    machine.world.answer_http = answer
    async with machine.run(Maker) as node:
        agent = node.get(Maker, "default")
        await agent.load(RELAY, manifest(network=["api.test", "cdn.test"]))
        headers = {"x-key": "k", "Host": "other.test"}
        got = await agent.relay("fetch", "https://api.test/?to=https://cdn.test/", "GET", headers)
        assert (got["status"], got["text"]) == (200, "ok")
        assert [each.headers.get("x-key") for each in seen] == ["k", None]
        for address in [
            "https://other.test/",
            "https://sub.api.test/",
            "https://api.test:8443/",
            "https://api.test@other.test/",
            "https://api.test/?to=https://other.test/",
        ]:
            assert "may not reach" in await agent.relay("fetch", address)
        assert "starts with http" in await agent.relay("fetch", "ftp://api.test/")
        assert "redirected more" in await agent.relay("fetch", "https://api.test/loop")
        assert "is over" in await agent.relay("fetch", "https://api.test/big")
    assert {each.headers["host"] for each in seen} == {"api.test", "cdn.test"}
    assert not any("cookie" in each.headers for each in seen)


@simulated
async def test_hooks_run_in_load_order_and_a_failing_one_is_passed_over(sim, agent, monkeypatch):
    monkeypatch.setattr(manager, "HOOK_LIMITS", Limits(seconds=0.2))
    bodies = {"z": "return 'z'", "b": "1 / 0", "c": "while True: pass", "a": "return seen"}
    for name, body in bodies.items():
        source = f"def hook(seen, host):\n    {body}\nhooks = dict(before_turn=hook, on_chunk=hook)"
        await agent.load(source, ExtensionManifest(name, "1", hooks=["before_turn"]))
    await restart(sim)
    assert await agent.hooks("before_turn") == ["z", {"n": 1}]
    assert await agent.hooks("on_chunk") == []


@simulated
async def test_the_apps_own_extensions_follow_its_code(sim, agent, monkeypatch):
    for versions in (["1"], ["1"], ["2"], []):
        own = [Extension(ExtensionManifest("own", each), RELAY) for each in versions]
        monkeypatch.setattr(Maker, "own", own)
        await restart(sim)
        assert await agent.versions() == [("own", each) for each in versions]
