"""Lets a simulation put its own model in the place of an app's, with the app unchanged."""

from collections.abc import Callable

import trio

from agentsrt.agents.models.interface import Model

substitute = trio.lowlevel.RunVar[Callable[[Model], Model] | None]("agentsrt.model", default=None)
scripted = trio.lowlevel.RunVar[Model | None]("agentsrt.script", default=None)
"""`sim.model`, once a test has used it."""


def is_simulated() -> bool:
    return trio.lowlevel.in_trio_run() and substitute.get() is not None


def effective(model: Model) -> Model:
    replace = substitute.get()
    return model if replace is None else replace(model)


def script() -> Model | None:
    return scripted.get() if trio.lowlevel.in_trio_run() else None
