"""Conditions on metrics, such as `f1_macro>=0.8`."""

import math
import operator
import re
import runpy
from typing import Any, NamedTuple

import click

from streameval.cli.failures import Failure, printable
from streameval.snapshots import Comparison, Interval, Snapshot, compare, walk
from streameval.snapshots.registry import UnknownName
from streameval.snapshots.short_names import AmbiguousName, full_name
from streameval.snapshots.stacks import StackColumn, high_bound, low_bound, value_of

COMPARISONS = {">=": operator.ge, "<=": operator.le, "==": operator.eq, ">": operator.gt, "<": operator.lt}
METRIC_FILES = "streameval.metric_files"  # Where the context keeps `--metrics`, for a report to name.
_NO_VALUE = math.nan, Interval(math.nan, math.nan)


def _define_metrics(context: click.Context, option: click.Parameter, files: tuple[str, ...]) -> None:
    context.meta[METRIC_FILES] = files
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
    scope: str = ""  # Which rows were judged, where there are groups.
    comparison: Comparison | None = None  # Where the value is a difference.

    def __str__(self) -> str:
        finding = f"it is {self.value}"
        if self.undecided_within:
            low, high = self.undecided_within
            finding = (
                f"the scores are binned, so it may be anywhere from {low} to {high};"
                " count them again with a larger max_bins= (in evaluate, --max-bins)"
            )
        if found := self.comparison:
            interval = found.reason or f"its interval is {found.low:.6g} to {found.high:.6g}"
            finding = f"b - a is {self.value:.6g}; {interval}"
        condition = f"{self.require} {self.scope}".rstrip()
        return printable(f"{'ok    ' if self.holds else 'FAILED'}  {condition}: {finding}")

    def to_document(self) -> dict[str, Any]:
        document = {"require": self.require, "value": self.value, "holds": self.holds}
        document |= {"scope": self.scope} if self.scope else {}
        document |= {"interval": [found.low, found.high]} if (found := self.comparison) else {}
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
        self._text, self.name = text.strip(), found[1].strip(" ")
        self._compare, self._limit = COMPARISONS[found[2]], float(found[3])

    def __str__(self) -> str:
        return self._text

    def judge(self, snapshot: Snapshot) -> Verdict:
        name = _resolved(snapshot, self.name)
        verdict = self._verdict(*_value_and_bounds(snapshot, name))
        if _groups_behind(snapshot, name):
            return verdict._replace(scope="on the total (--require-each judges every group)")
        return verdict

    def judge_each(self, snapshot: Snapshot) -> list[Verdict]:
        """The groups that fail or, if none does, the one that comes closest."""
        groups, own_name = self._groups(snapshot)
        columns = [StackColumn(own_name, read) for read in (value_of, low_bound, high_bound)]
        found = [groups._stack.counts] * 3 if own_name == "count" else groups._stack.read(columns)
        verdicts = [
            self._verdict(value, Interval(low, high))._replace(scope=f"in group {key!r}")
            for key, value, low, high in zip(groups, *(column.tolist() for column in found), strict=True)
        ]
        return self._notable(verdicts)

    def _groups(self, snapshot: Snapshot) -> tuple[Any, str]:
        name = _resolved(snapshot, self.name)
        _value_and_bounds(snapshot, name)  # A name that does not exist is bad usage.
        if not (found := _groups_behind(snapshot, name)):
            raise Failure(f"--require-each needs groups, as --by makes, that each have {self.name!r}")
        return found

    def _notable(self, verdicts: list[Verdict]) -> list[Verdict]:
        if not verdicts:
            return [self._verdict(*_NO_VALUE)._replace(scope="with no group")]
        closest = min(verdicts, key=lambda verdict: abs(verdict.value - self._limit))
        passed = closest._replace(scope=f"in all {len(verdicts):,} groups, and closest {closest.scope}")
        return [verdict for verdict in verdicts if not verdict.holds] or [passed]

    def _verdict(self, value: float, bounds: Interval) -> Verdict:
        """It holds only if it would for every value within the bounds. NaN fails every comparison."""
        nearest = min(max(bounds.low, self._limit), bounds.high)  # So that == is undecided too.
        outcomes = [self._compare(possible, self._limit) for possible in (*bounds, nearest)]
        return Verdict(self._text, value, all(outcomes), bounds if any(outcomes) != all(outcomes) else None)

    def judge_difference(self, a: Snapshot, b: Snapshot, level: float) -> Verdict:
        return self._difference_verdict(compare(a, b, self.name, level=level), "")

    def judge_each_difference(self, a: Snapshot, b: Snapshot, level: float) -> list[Verdict]:
        """For every group of either. One that the other lacks fails."""
        (ours, name), (theirs, _), verdicts = self._groups(a), self._groups(b), []
        for key in dict.fromkeys([*ours, *theirs]):
            if all(key in own and _has(own[key], name) for own in (ours, theirs)):
                found = compare(ours[key], theirs[key], name, level=level)
                verdicts.append(self._difference_verdict(found, f"in group {key!r}"))
            else:
                verdicts.append(self._verdict(*_NO_VALUE)._replace(scope=f"in group {key!r}"))
        return self._notable(verdicts)

    def _difference_verdict(self, found: Comparison, scope: str) -> Verdict:
        """It holds only if it would for the whole interval, so it fails where there is none."""
        holds = all(self._compare(end, self._limit) for end in (found.low, found.high))
        return Verdict(self._text, found.difference, holds, scope=scope, comparison=found)


def _value_and_bounds(snapshot: Snapshot, name: str) -> tuple[float, Interval]:
    if name == "count":  # A collection has one of its own.
        return snapshot.count, Interval(snapshot.count, snapshot.count)
    return snapshot.value(name), snapshot.bounds(name)


def _resolved(snapshot: Snapshot, name: str) -> str:
    try:
        return name if name == "count" else full_name(snapshot, name)
    except AmbiguousName as error:
        raise Failure(f"--require {error}") from None


def _has(snapshot: Snapshot, name: str) -> bool:
    try:
        _value_and_bounds(snapshot, name)
    except UnknownName:
        return False
    return True


def _groups_behind(snapshot: Snapshot, name: str) -> tuple[Any, str] | None:
    """The groups whose total this name reads, if any, and the name within each of them."""
    for member in walk(snapshot, totals=False):
        own_name = name.removeprefix(member.prefix)
        if member.grouped and name.startswith(member.prefix) and _has(member.snapshot.total, own_name):
            return member.snapshot, own_name
    return None
