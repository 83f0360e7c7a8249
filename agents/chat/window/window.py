"""One model's view of a conversation: feeds the planner, and stores what it decided and learned.

Nothing is stored until the provider has taken the request. So a message that can never fit leaves
the view as it was, however much was cut in trying. What gives way to a large message that does fit
is not stored either, since that message can itself be shortened from the next turn on.
"""

from collections.abc import Sequence

from agentsrt.agents.chat.messages.message import Message
from agentsrt.agents.chat.turns.store import Store
from agentsrt.agents.chat.window import budget
from agentsrt.agents.chat.window.pieces import Piece
from agentsrt.agents.chat.window.planner import Plan, plan
from agentsrt.agents.chat.window.reading import Reading
from agentsrt.agents.chat.window.sizes import UNLIMITED, Size
from agentsrt.agents.chat.window.state import Marks, WindowState
from agentsrt.agents.models.interface import ModelError
from agentsrt.agents.models.overflow import Overflow

MAX_MODELS_REMEMBERED = 4
SHARE_OF_LARGE_MESSAGE = 0.5
"""Of the tokens that the system prompt and the tools leave."""


def latest_window(store: Store) -> WindowState:
    """That of the model which answered last."""
    return next(reversed(store.state.now.windows.values()), WindowState())


def name_of(model: object) -> str:
    """Apps make a model anew for each turn, so it is known by its class and its name."""
    name = model if isinstance(model, str) else getattr(model, "name", None)
    return f"{type(model).__name__} {name if isinstance(name, str) else ''}"


class Window:
    def __init__(self, store: Store, model_name: str, *, is_aside: bool = False) -> None:
        """An aside is a request about something else, which the marks have no part in."""
        self._store = store
        self._name = model_name
        self._is_aside = is_aside
        stored = store.state.now.windows.get(model_name, WindowState())
        self.marks = Marks() if is_aside else stored.marks
        self._lasting_marks = stored.marks
        self._pieces: Sequence[Piece] = ()
        self._budget = budget.current(stored.budget, store.ctx.now())
        self._overhead = Size()
        self._sent_tokens = 0
        self.is_partial = False
        self.refusals = 0
        """Since the last request that was taken."""

    @property
    def limits(self) -> Size:
        return budget.limits_of(self._budget)

    def follow(self, reading: Reading) -> list[Message]:
        """Returns its messages, for which the next plans must then be."""
        self.marks, self.is_partial = reading.marks, reading.is_partial
        return reading.messages

    def plan(self, pieces: Sequence[Piece], overhead: Size, *, may_cut: bool = True) -> Plan:
        self._pieces, self._overhead = pieces, overhead
        limits = self.limits if may_cut else UNLIMITED
        return plan(pieces, self.marks, overhead, limits, is_partial=self.is_partial)

    def refused(self, sent: Plan, overflow: Overflow) -> None:
        now = self._store.ctx.now()
        self._budget = budget.after_refusal(
            self._budget, overflow, sent.size, sent.needed, self.refusals, now
        )
        self.refusals += 1

    def accepted(self, sent: Plan) -> None:
        if sent.drops_more:
            self._store.emit("chat:context:trimmed", {"tokenEstimate": sent.size.tokens})
        self.marks, self._sent_tokens, self.refusals = sent.marks, sent.size.tokens, 0
        question, room = sent.needed - self._overhead, self.limits - self._overhead
        self._budget = budget.after_acceptance(self._budget, sent.size)
        if question.tokens > room.tokens * SHARE_OF_LARGE_MESSAGE:
            limits = self.limits + Size(question.tokens)
            sent = plan(self._pieces, self._lasting_marks, self._overhead, limits)
        self._lasting_marks = sent.marks
        self._save()

    def counted(self, input_tokens: int) -> None:
        """Of the request that was accepted last."""
        estimate, overhead = self._sent_tokens, self._overhead.tokens
        self._budget = budget.after_count(self._budget, estimate, overhead, input_tokens)
        self._save()

    def explained(self, error: ModelError, sent: Plan) -> ModelError:
        """For a request that cannot be made smaller."""
        message = sent.needed - self._overhead
        if message.tokens >= self._overhead.tokens or message.files:
            cause = "This message is too large for the model, even without the chat's history"
            cure = "Send it in smaller parts. The chat can go on."
        else:
            cause = "The system prompt and the tools leave the model no room for this message"
            cure = "Shorten them, or choose a model with a larger context window."
        sizes = (
            f"the message has about {message.tokens:,} tokens in {message.bytes:,} bytes, and the "
            f"system prompt and tools about {self._overhead.tokens:,} tokens"
        )
        text = f"{cause}: {sizes}. {cure} The provider said: {error}"
        return ModelError(text, "context_overflow", error.status)

    def _save(self) -> None:
        state = self._store.state
        before = state.now.windows.get(self._name, WindowState())
        after = WindowState(before.marks if self._is_aside else self._lasting_marks, self._budget)
        if after == before and (self._is_aside or after == latest_window(self._store)):
            return
        others = [each for each in state.now.windows.items() if each[0] != self._name]
        others = others[1 - MAX_MODELS_REMEMBERED :]
        others.insert(0 if self._is_aside else len(others), (self._name, after))
        state.now.windows = dict(others)
        state.save()
