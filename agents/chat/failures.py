"""Whatever an app's code raises must end a turn or a tool call, never the task that runs it."""

import trio

from agentsrt.runtime.aio.crossing import explain_asyncio_in_trio
from agentsrt.runtime.errors import caused_by


def as_error(raised: BaseException) -> Exception:
    """What the app's code raised, as an error to report. Cancellation is raised again."""
    if isinstance(raised, Exception):
        explain_asyncio_in_trio(raised)
        return raised
    unstoppable = (trio.Cancelled, KeyboardInterrupt, GeneratorExit)
    if isinstance(raised, unstoppable) or (
        isinstance(raised, BaseExceptionGroup) and raised.subgroup(unstoppable)
    ):
        raise raised
    return caused_by(RuntimeError(f"The agent's code raised {raised!r}."), raised)
