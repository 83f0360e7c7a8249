"""An initial state that was only read is no reason to keep a file."""

from itertools import count

import pytest

from agentsrt import Agent
from support.hosting import hosting


class Fixed(Agent[int]):
    initial_state = 0

    async def read(self):
        with self.ctx.storage.transaction():
            return self.state

    async def set_the_same(self):
        self.set_state(self.state)

    async def store_more(self):
        self.ctx.storage.kv.put("seen", self.state)


class Computed(Fixed):
    numbers = count()
    initial_state = property(lambda self: next(self.numbers))


@pytest.mark.parametrize(
    ("cls", "method", "is_kept"),
    [
        (Fixed, "read", False),
        (Fixed, "set_the_same", True),
        (Fixed, "store_more", True),
        (Computed, "read", True),
    ],
)
async def test_only_a_state_that_would_come_back_the_same_is_dropped(machine, cls, method, is_kept):
    async with hosting(machine, cls) as host:
        await getattr(host.get(cls, "a"), method)()
    assert any(name.startswith("actors/") for name in machine.drive.files) == is_kept
