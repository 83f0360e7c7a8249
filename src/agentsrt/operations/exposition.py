"""Prometheus's text format, as far as we use it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Literal

from agentsrt.runtime.diagnostics.counters import Histogram


@dataclass(frozen=True, slots=True)
class Family:
    name: str
    kind: Literal["counter", "gauge", "histogram"]
    help: str
    samples: Mapping[str, float]
    """By what follows the name: a suffix, labels, both or nothing."""

    def __str__(self) -> str:
        lines = [f"# HELP {self.name} {self.help}", f"# TYPE {self.name} {self.kind}"]
        lines += [f"{self.name}{rest} {value}" for rest, value in self.samples.items()]
        return "".join(f"{line}\n" for line in lines)


def gauge(name: str, help: str, value: float) -> Family:
    return Family(name, "gauge", help, {"": value})


def counter(name: str, help: str, value: float) -> Family:
    return Family(name, "counter", help, {"": value})


def by_label(label: str, values: Mapping[str, float]) -> dict[str, float]:
    return {f'{{{label}="{_escaped(text)}"}}': value for text, value in values.items()}


def histogram(name: str, help: str, values: Histogram) -> Family:
    bounds = [*map(str, values.bounds), "+Inf"]
    buckets = by_label("le", dict(zip(bounds, accumulate(values.counts), strict=True)))
    samples = {f"_bucket{labels}": count for labels, count in buckets.items()}
    totals = {"_sum": values.total, "_count": sum(values.counts)}
    return Family(name, "histogram", help, samples | totals)


def _escaped(text: str) -> str:
    return text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n")
