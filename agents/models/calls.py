"""The tool calls of one response, while their arguments are still arriving."""

import re
from dataclasses import dataclass, field
from random import Random
from typing import Any

from agentsrt.agents.models.interface import FinishReason, ProviderData, ToolCall

ID_BITS = 64
MAX_CALL_ID_CHARS = 40

_PLAIN_ID = re.compile(rf"[A-Za-z0-9_-]{{1,{MAX_CALL_ID_CHARS}}}")


@dataclass(slots=True)
class OpenCall:
    id: str
    given_id: str | None
    index: int | None
    name: str = ""
    fragments: list[str] = field(default_factory=list)
    provider_data: ProviderData | None = None

    @property
    def arguments(self) -> str:
        return "".join(self.fragments)

    def complete(self, arguments: object) -> None:
        """The whole arguments, where the provider repeats them at the end."""
        if isinstance(arguments, str) and arguments:
            self.fragments = [arguments]

    def keep(self, provider: str, **fields: Any) -> None:
        """Notes what must go back to the provider with this call."""
        if given := {name: value for name, value in fields.items() if value}:
            self.provider_data = {provider: (self.provider_data or {}).get(provider, {}) | given}

    def closed(self, reason: FinishReason) -> ToolCall:
        # No arguments mean an empty object, unless the model was stopped before it wrote them.
        unwritten = "{" if reason in ("length", "content-filter") else "{}"
        arguments = self.arguments if self.arguments.strip() else unwritten
        return ToolCall(self.id, self.name, arguments, self.provider_data)


class CallIds:
    def __init__(self, provider: str, random: Random) -> None:
        self._provider = provider
        self._random = random
        self._taken: set[str] = set()

    def open(self, given_id: str | None, index: int | None) -> OpenCall:
        """The provider's id is kept, unless it is missing or was used already."""
        call_id = given_id
        if not call_id or call_id in self._taken:
            call_id = f"call_{self._random.getrandbits(ID_BITS):x}"
        self._taken.add(call_id)
        call = OpenCall(call_id, given_id, index)
        # An id such as `functions.look:0` means something to its model, and must go back as it is.
        if call_id == given_id and not _PLAIN_ID.fullmatch(call_id):
            call.keep(self._provider, id=call_id)
        return call

    def settle(self, reason: FinishReason) -> FinishReason:
        """Providers say "stop" after calls, and the reverse. The calls are what counts."""
        if reason not in ("stop", "tool-calls"):
            return reason
        return "tool-calls" if self._taken else "stop"


def shown(output: Any) -> Any:
    """A provider-run tool's output, less what only the provider can read."""
    if isinstance(output, list):
        return [shown(each) for each in output]
    if isinstance(output, dict):
        return {
            key: shown(each) for key, each in output.items() if not key.startswith("encrypted_")
        }
    return output
