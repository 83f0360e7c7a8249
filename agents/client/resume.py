"""The client's half of the resume handshake, as a state machine with no I/O and no clock.

It decides which stream is followed and lets each of its chunks through once, in order. A stream
may extend a stored message, so none is joined until the history is known.

    OFFLINE -> PROBING -> REPLAYING -> WATCHING      a stream is running
                       -> PENDING                    one will start
                       -> IDLE                       none will
                       -> LOADING -> PROBING         the history is needed first
"""

import logging
from collections import deque
from collections.abc import Callable
from enum import Enum, auto

from agentsrt.agents.chat.browser import frames
from agentsrt.agents.wire import Frame
from agentsrt.runtime.diagnostics.logs import log

PROBE_TIMEOUT = 5
IDLE_POLL = 1
BUSY_POLL = 15
MAX_ENDED_STREAMS = 256


class Phase(Enum):
    OFFLINE = auto()
    PROBING = auto()
    LOADING = auto()
    REPLAYING = auto()
    WATCHING = auto()
    PENDING = auto()
    IDLE = auto()


class Resume:
    def __init__(self, send: Callable[[Frame], None]) -> None:
        self.phase = Phase.OFFLINE
        self.now = 0.0
        self.stream_id: str | None = None
        """The stream being followed. It outlives a connection."""
        self.is_pending = False
        self.saw_no_turn = False
        """Since the latest answer. Only then is a history loaded in its wake up to date."""
        self.has_caught_up = False
        """On this connection, the history and the stream have both been seen."""
        self.answers = 0
        """How many probes have been answered."""
        self._send = send
        self._promised_id: str | None = None
        self._next_seq = 0
        self._probes = 0
        self._heard_at = 0.0
        self._idle_span: tuple[float, float] | None = None
        self._needs_history = True
        self._missed_an_end = False
        self._ended: deque[str] = deque(maxlen=MAX_ENDED_STREAMS)

    @property
    def needs_clock(self) -> bool:
        return self.phase is Phase.PROBING or self.is_pending or self.stream_id is not None

    @property
    def pending_id(self) -> str | None:
        """The request that the server has promised a stream for, if it named one."""
        return self._promised_id if self.is_pending else None

    def idle_time_since(self, moment: float) -> float:
        """For how long after `moment` the server has kept saying that nothing runs."""
        if self._idle_span is None or self.phase is not Phase.IDLE:
            return 0
        return self._idle_span[1] - max(self._idle_span[0], moment)

    def has_ended(self, stream_id: str) -> bool:
        return stream_id in self._ended

    def opened(self, **also_in_probe: str) -> None:
        self._needs_history = True
        self.probe(**also_in_probe)

    def closed(self) -> None:
        self.has_caught_up, self._idle_span = False, None
        self._enter(Phase.OFFLINE)

    def got_history(self) -> None:
        """A snapshot has come, or a load has ended, well or badly."""
        self._needs_history = False
        if self.phase is Phase.LOADING:
            self.probe()

    def probe(self, **more: str) -> None:
        self._probes += 1
        self._send({"type": frames.PROBE, "probeId": str(self._probes), **more})
        self._enter(Phase.PROBING)

    def tick(self, is_waiting: bool) -> None:
        """While a reply waits, ask again now and then: some turns end without a frame."""
        silence = self.now - self._heard_at
        if self.phase is Phase.PROBING and silence >= PROBE_TIMEOUT:
            self._load_or(self.probe)
        elif self.phase is Phase.REPLAYING and silence >= BUSY_POLL:
            self.probe()
        elif self.phase in (Phase.WATCHING, Phase.PENDING, Phase.IDLE):
            is_busy = self.stream_id is not None or self.is_pending
            if (is_busy or is_waiting) and silence >= (BUSY_POLL if is_busy else IDLE_POLL):
                self.probe()

    def take_answer(self, frame: Frame) -> None:
        """Takes `resuming`, `pending` or `resume_none`, asked for or not."""
        if self.phase is Phase.PROBING and frame.get("probeId") == str(self._probes):
            self.answers += 1
        elif self.phase in (Phase.OFFLINE, Phase.PROBING, Phase.LOADING, Phase.REPLAYING):
            return  # What we are waiting for will be newer.
        elif frame["type"] == frames.RESUME_NONE:
            self.probe()  # Only an answer to a probe proves that nothing runs.
            return
        self.saw_no_turn = frame.get("reason") == "idle"
        self._load_or(lambda: self._obey(frame))

    def admits(self, frame: Frame) -> bool:
        """Takes a response that is not `done`. True if it holds the next chunk to apply."""
        stream_id, seq = frame["id"], frame.get("seq")
        self.saw_no_turn = False
        if self._needs_history or self.has_ended(stream_id):
            return False
        is_replay = bool(frame.get("replay"))
        if is_replay and (stream_id != self.stream_id or self.phase is not Phase.REPLAYING):
            return False
        if frame.get("replayComplete"):
            self._settle(Phase.WATCHING)
        if not frame.get("body") or not self._follow(stream_id):
            return False
        if self.phase in (Phase.IDLE, Phase.PENDING):
            self._settle(Phase.WATCHING)
        elif self.phase is not Phase.PROBING:
            self._heard_at = self.now
        if not isinstance(seq, int):
            return True
        if seq > self._next_seq and not is_replay:
            if self.phase is Phase.WATCHING:
                self._ask_for_replay()
            return False
        is_new = seq >= self._next_seq
        self._next_seq = max(self._next_seq, seq + 1)
        return is_new

    def end(self, stream_id: str) -> None:
        """Nothing more of this stream is wanted."""
        if not self.has_ended(stream_id):
            self._ended.append(stream_id)
        self._idle_span = None
        if self.stream_id == stream_id:
            self.stream_id = None
            if self.phase is Phase.REPLAYING:
                self.probe()  # The next one may have started while we were muted.
        elif self.phase is Phase.PENDING:
            self.probe()

    def ask_how_it_ended(self, stream_id: str | None) -> None:
        """For a stream whose last frame was missed. The answer is a replayed `done`."""
        if stream_id is not None and not self.has_ended(stream_id):
            self._send({"type": frames.ACK, "id": stream_id})

    def _obey(self, frame: Frame) -> None:
        stream_id = frame.get("id")
        # A turn's stored error is offered to every probe, and means that nothing runs.
        is_new = isinstance(stream_id, str) and not self.has_ended(stream_id)
        if frame["type"] == frames.RESUMING and is_new:
            if self._follow(frame["id"]):
                self._ask_for_replay()
            return
        if self.stream_id is not None:
            self.stream_id, self._missed_an_end = None, True
        is_anothers = frame.get("reason") == "continuation-owned"
        self.is_pending = frame["type"] == frames.PENDING or is_anothers
        self._promised_id = stream_id if is_new else None
        since = self._idle_span[0] if self._idle_span else self.now
        self._idle_span = None if self.is_pending else (since, self.now)
        self._settle(Phase.PENDING if self.is_pending else Phase.IDLE)

    def _follow(self, stream_id: str) -> bool:
        if stream_id == self.stream_id:
            return True
        self.is_pending, self._idle_span = False, None
        if self._missed_an_end:
            # This may extend a partial answer that was stored after we last looked.
            self._missed_an_end, self._needs_history = False, True
            self._enter(Phase.LOADING)
            return False
        self.stream_id, self._next_seq = stream_id, 0
        return True

    def _ask_for_replay(self) -> None:
        self._send({"type": frames.ACK, "id": self.stream_id})
        self._enter(Phase.REPLAYING)

    def _load_or(self, otherwise: Callable[[], None]) -> None:
        if self._needs_history:
            self._enter(Phase.LOADING)
        else:
            otherwise()

    def _settle(self, phase: Phase) -> None:
        self.has_caught_up = True
        self._enter(phase)

    def _enter(self, phase: Phase) -> None:
        log(
            logging.DEBUG,
            "client:resume",
            was=self.phase.name,
            now=phase.name,
            stream=self.stream_id,
            seq=self._next_seq,
        )
        self.phase, self._heard_at = phase, self.now
