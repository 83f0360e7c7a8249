"""No table keeps the words of a conversation that was cleared."""

import pytest

from agentsrt import ScriptedModel
from agentsrt.think.code_mode.tool import create_execute_tool
from support.chat import user
from support.erasing import secret, secrets_in
from support.sessions import Thinker


def stored(agent):
    """Every table but those that make up the index, which is merged when the agent sleeps."""
    tables = agent.sql("SELECT name FROM pragma_table_list WHERE name GLOB 'agentsrt_*'")
    names = [each["name"] for each in tables if not each["name"].endswith(("_data", "_idx"))]
    return secrets_in(repr([agent.sql(f"SELECT * FROM {name}") for name in names]).encode())


@pytest.mark.parametrize(
    "forget", [lambda agent: agent.clear_messages(), lambda agent: agent.sessions.delete("default")]
)
async def test_clearing_takes_bodies_errors_and_executions_with_the_messages(machine, forget):
    code = ScriptedModel.call("execute", {"code": f"print('{secret(1)}')"})
    thinker = Thinker(
        machine,
        lambda session, agent: session,
        code,
        ValueError(secret(2)),
        get_tools=lambda agent: [create_execute_tool([])],
    )
    async with thinker.running() as tab:
        tab.post("request", [user("question", secret(3))], hint=secret(4))
        await tab.frames(0.1)
        await thinker.do(lambda agent: agent.wait_until_stable())
        assert await thinker.do(stored) == {1, 2, 3, 4}
        await thinker.do(forget)
        assert await thinker.do(stored) == set()
