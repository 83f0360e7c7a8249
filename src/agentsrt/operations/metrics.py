"""A node's metrics. Gauges are counted when asked for, so they cost nothing in between."""

from collections.abc import Iterable
from typing import get_args

from agentsrt.agents.chat.results import Status
from agentsrt.operations.exposition import Family, by_label, counter, gauge, histogram
from agentsrt.runtime.actor import stored_name
from agentsrt.runtime.diagnostics.counters import Counters
from agentsrt.runtime.instance.endings import END_LABELS
from agentsrt.runtime.node import Node


def measure(node: Node, is_ready: bool) -> list[Family]:
    ready = gauge("agentsrt_ready", "1 if this node takes requests.", int(is_ready))
    return [ready, *_in_memory(node), *_so_far(node.counters)]


def _in_memory(node: Node) -> list[Family]:
    awake = dict.fromkeys(map(stored_name, node.classes), 0)
    sockets, pending = dict(awake), dict(awake)
    for cell in node.cells:
        if (name := cell.id.class_name) in awake:  # A code update may just have removed it.
            sockets[name] += len(cell.sockets)
            if (instance := cell.live_instance) is not None:
                awake[name] += 1
                pending[name] += instance.mailbox.pending

    def by_class(name: str, help: str, values: dict[str, int]) -> Family:
        return Family(name, "gauge", help, by_label("class", values))

    return [
        by_class("agentsrt_awake", "Agents in memory.", awake),
        gauge("agentsrt_awake_limit", "Agents that fit in memory.", node.capacity.slots),
        by_class("agentsrt_sockets", "WebSockets open to agents, awake or not.", sockets),
        by_class("agentsrt_pending_events", "Events that are queued or running.", pending),
    ]


def _so_far(counters: Counters) -> list[Family]:
    def outcomes(subject: str, help: str, label: str, known: Iterable[str]) -> Family:
        # Each series starts at 0, or Prometheus would miss its first increase.
        values = {each: counters.outcomes.get((subject, each), 0) for each in known}
        return Family(f"agentsrt_{subject}_total", "counter", help, by_label(label, values))

    limits = ["events", "outputs", "awake", "buffers", "client_connections", "client_rate"]
    commits = sum(counters.sync_seconds.counts)
    return [
        counter("agentsrt_events_total", "Events delivered to agents.", counters.events),
        counter("agentsrt_starts_total", "Instances started.", counters.starts),
        outcomes("endings", "Instances ended.", "ending", END_LABELS),
        counter("agentsrt_commits_total", "Commits made durable.", commits),
        histogram("agentsrt_sync_seconds", "Time to make a commit durable.", counters.sync_seconds),
        outcomes("alarms", "Alarm handlers that ended.", "outcome", ["completed", "error"]),
        outcomes("turns", "Chat turns that ended.", "outcome", get_args(Status)),
        outcomes("overloads", "Refusals at a limit.", "limit", limits),
    ]
