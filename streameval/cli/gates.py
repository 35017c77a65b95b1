"""Conditions on metrics, such as `f1_macro>=0.8`."""

import operator
import re
import runpy
from typing import Any, NamedTuple

import click

from streameval.cli.failures import Failure, printable
from streameval.snapshots import Interval, Snapshot
from streameval.snapshots.short_names import AmbiguousName, full_name

COMPARISONS = {">=": operator.ge, "<=": operator.le, "==": operator.eq, ">": operator.gt, "<": operator.lt}


def _define_metrics(context: click.Context, option: click.Parameter, files: tuple[str, ...]) -> None:
    for file in files:
        try:
            runpy.run_path(file)
        except Exception as error:
            raise Failure(f"--metrics {file} failed: {error!r}") from None


metrics_option = click.option(
    "--metrics",
    type=click.Path(exists=True, dir_okay=False),
    multiple=True,
    callback=_define_metrics,
    expose_value=False,
    metavar="FILE.py",
    help="Run this Python file, which defines metrics with se.metric; repeatable.",
)


class Verdict(NamedTuple):
    require: str
    value: float
    holds: bool
    undecided_within: Interval | None = None  # The bounds, where they lie on both sides of the limit.

    def __str__(self) -> str:
        finding = f"it is {self.value}"
        if self.undecided_within:
            low, high = self.undecided_within
            finding = (
                f"the scores are binned, so it may be anywhere from {low} to {high};"
                " count them again with a larger max_bins= (in evaluate, --max-bins)"
            )
        return printable(f"{'ok    ' if self.holds else 'FAILED'}  {self.require}: {finding}")

    def to_document(self) -> dict[str, Any]:
        document = {"require": self.require, "value": self.value, "holds": self.holds}
        return document | ({"bounds": self.undecided_within} if self.undecided_within else {})


class Gate:
    def __init__(self, text: str) -> None:
        # The last comparison counts, as a label may hold one: `recall/>50K>=0.8`.
        found = re.fullmatch(
            r"(.+)(>=|<=|==|>|<)\s*([+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?)\s*", text, re.S
        )
        if not found:
            raise Failure(
                "--require takes a metric, a comparison and a number, in quotes,"
                f" such as 'f1_macro>=0.8', not {text!r}"
            )
        self._text, self._name = text.strip(), found[1].strip(" ")
        self._compare, self._limit = COMPARISONS[found[2]], float(found[3])

    def judge(self, snapshot: Snapshot) -> Verdict:
        """It holds only if it would for every value within the bounds. NaN fails every comparison."""
        value, bounds = _value_and_bounds(snapshot, self._name)
        nearest = min(max(bounds.low, self._limit), bounds.high)  # So that == is undecided too.
        outcomes = [self._compare(possible, self._limit) for possible in (*bounds, nearest)]
        return Verdict(self._text, value, all(outcomes), bounds if any(outcomes) != all(outcomes) else None)


def _value_and_bounds(snapshot: Snapshot, name: str) -> tuple[float, Interval]:
    if name == "count":  # A collection has one of its own.
        return snapshot.count, Interval(snapshot.count, snapshot.count)
    try:
        name = full_name(snapshot, name)
    except AmbiguousName as error:
        raise Failure(f"--require {error}") from None
    return snapshot.value(name), snapshot.bounds(name)
