import subprocess
import sys

from agentsrt.console import timeline
from agentsrt.runtime.diagnostics.logs import log
from agentsrt.runtime.identity import ActorId


def test_serving_loads_only_the_consoles_router():
    program = "import sys, agentsrt.cli.serving; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    ours = {name.rpartition(".")[2] for name in loaded if name.startswith("agentsrt.console.")}
    assert ours == {"address", "guard", "router", "timeline"}


def test_the_timeline_is_bounded_in_agents_events_and_text():
    with timeline.Timeline().recording() as recorded:
        recorded.watch()
        for number in range(timeline.MAX_AGENTS + 1):
            log(10, "hello", actor=f"Counter/{number}")
        for number in range(timeline.MAX_EVENTS_EACH + 1):
            log(10, "chatter", actor="Counter/1", number=number, text="x" * 5000)
    events = recorded.of(ActorId("Counter", "1"))
    assert recorded.of(ActorId("Counter", "0")) == []
    assert [e.fields["number"] for e in events] == list(range(1, timeline.MAX_EVENTS_EACH + 1))
    assert len(events[0].fields["text"]) == timeline.MAX_FIELD_LENGTH + 1
