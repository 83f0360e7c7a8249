"""Fits encoded arguments to a function's parameters, by their annotations."""

import inspect
import typing
from collections.abc import Callable, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

from agentsrt.runtime.errors import CopyError

Loader = Callable[[Any, Callable[[], Any]], Any]
"""Turns one encoded value into a real one. It calls its second argument for the annotation."""

_CACHE_ATTRIBUTE = "__agentsrt_signature__"


class Signature:
    """Annotations are resolved one by one and only when needed: many exist only for checkers."""

    def __init__(self, function: Callable[..., Any], skipped: int) -> None:
        self._name = getattr(function, "__name__", "the function")
        self._namespace = getattr(inspect.unwrap(function), "__globals__", {})
        whole = inspect.signature(function)
        self._signature = whole.replace(parameters=list(whole.parameters.values())[skipped:])
        self._resolved: dict[str, Any] = {}
        self.parameters = self._signature.parameters
        self._positional = [
            name
            for name, each in self.parameters.items()
            if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)
        ]

    @classmethod
    def of_method(cls, function: Callable[..., Any], skipped: int = 1) -> "Signature":
        """For a function in a class body. It is kept on the function, and goes when that does."""
        cache: dict[int, Signature] = vars(function).setdefault(_CACHE_ATTRIBUTE, {})
        if skipped not in cache:
            cache[skipped] = cls(function, skipped)
        return cache[skipped]

    @classmethod
    def of_callable(cls, function: Callable[..., Any]) -> "Signature":
        if inspect.ismethod(function) and inspect.isfunction(function.__func__):
            return cls.of_method(function.__func__)
        if inspect.isfunction(function):
            return cls.of_method(function, skipped=0)
        try:
            return cls(function, 0)
        except ValueError:  # A built-in that does not describe itself.
            return cls(lambda *args, **kwargs: None, 0)

    def annotation(self, name: str) -> Any:
        """Of a parameter, or of "return"."""
        if name not in self._resolved:
            self._resolved[name] = self._resolve(name)
        return self._resolved[name]

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], load: Loader
    ) -> tuple[Sequence[Any], Mapping[str, Any]]:
        if not kwargs and len(args) == len(self._positional) == len(self.parameters):
            pairs = zip(self._positional, args, strict=True)
            return [self._load(name, value, load) for name, value in pairs], kwargs
        try:
            bound = self._signature.bind(*args, **kwargs)
        except TypeError as error:
            expected = ", ".join(self.parameters)
            raise CopyError(f"Wrong arguments for {self._name}({expected}): {error}") from None
        for name, value in bound.arguments.items():
            kind = self.parameters[name].kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                value = tuple(self._load(name, each, load) for each in value)
            elif kind is inspect.Parameter.VAR_KEYWORD:
                value = {key: self._load(name, each, load) for key, each in value.items()}
            else:
                value = self._load(name, value, load)
            bound.arguments[name] = value
        return bound.args, bound.kwargs

    def _load(self, name: str, value: Any, load: Loader) -> Any:
        try:
            return load(value, lambda: self.annotation(name))
        except CopyError as error:
            raise CopyError(f"Wrong argument {name!r} for {self._name}: {error}") from None

    def _resolve(self, name: str) -> Any:
        if name == "return":
            written = self._signature.return_annotation
        else:
            written = self.parameters[name].annotation
        if written is inspect.Signature.empty:
            return Any
        holder = SimpleNamespace(__annotations__={name: written})
        try:
            resolved = typing.get_type_hints(holder, self._namespace, include_extras=True)[name]
        except NameError as error:
            raise CopyError(
                f"the annotation {written!r} of {self._name} cannot be resolved ({error}). "
                "Define or import that type at the top level of its module."
            ) from None
        return Any if resolved is object else resolved
