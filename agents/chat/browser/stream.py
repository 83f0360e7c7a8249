"""A run's chunks as frames. Sockets read them from the run, live and in replay alike."""

from collections.abc import Iterable

from agentsrt.agents import wire
from agentsrt.agents.chat.browser import frames
from agentsrt.agents.chat.turns.run import Run
from agentsrt.agents.connections import Connection, send_to


class Stream:
    def __init__(self, run: Run, followers: Iterable[Connection]) -> None:
        self.run = run
        self.followers = dict.fromkeys(followers)
        """A socket that is not here gets nothing until its ack."""
        self._cursor = 0
        """How many chunks each of them has been sent."""
        head = {"type": frames.RESPONSE, "id": run.request_id, "done": False}
        self._head = wire.to_json(head | {"continuation": True} if run.continuation else head)[:-1]

    def catch_up(self) -> None:
        while self._cursor < len(self.run.chunks):
            send_to(self.followers, self._frame(self._cursor, ""))
            self._cursor += 1

    def mute(self, connection: Connection) -> None:
        self.followers.pop(connection, None)

    def replay_to(self, connection: Connection) -> None:
        for seq in range(self._cursor):
            connection.send(self._frame(seq, ',"replay":true'))
        connection.send(f'{self._head},"body":"","replay":true,"replayComplete":true}}')
        self.followers[connection] = None

    def _frame(self, seq: int, more: str) -> str:
        return f'{self._head},"seq":{seq},"body":{wire.to_json(self.run.chunks[seq])}{more}}}'
