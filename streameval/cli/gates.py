"""Conditions on metrics, such as `f1_macro>=0.8`."""

import math
import operator
import re
from typing import Any, NamedTuple

from streameval.cli.failures import Failure, printable
from streameval.snapshots.short_names import AmbiguousName, named_values

COMPARISONS = {">=": operator.ge, "<=": operator.le, "==": operator.eq, ">": operator.gt, "<": operator.lt}


class Verdict(NamedTuple):
    require: str
    value: float
    holds: bool

    def __str__(self) -> str:
        return printable(f"{'ok    ' if self.holds else 'FAILED'}  {self.require}: it is {self.value}")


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
        self._compare, self._bound = COMPARISONS[found[2]], float(found[3])

    def judge(self, snapshot: Any) -> Verdict:
        value = _value(snapshot, self._name)
        return Verdict(self._text, value, not math.isnan(value) and self._compare(value, self._bound))


def _value(snapshot: Any, name: str) -> float:
    try:
        return named_values(snapshot, [name])[name]
    except AmbiguousName as error:
        raise Failure(f"--require {error}") from None
