"""The form of a small batch: its arguments' types and trailing shapes, which decide what it means.

Once the general route has accepted a form, a batch of that form can be refused only for its values.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streameval import kernels
from streameval.accumulators.plan import Plan, Span
from streameval.inputs.batch import EXACT_FLOATS
from streameval.kernels import MAX_WEIGHT
from streameval.state.keys import Column
from streameval.state.part import Part

TIME, GROUP = 4, 5  # Among the arguments, in the order of `Batch`.


class Check(NamedTuple):
    """`within(copy, *span)` says whether a copy of one argument, as `dtype`, is sure to be accepted."""

    argument: int
    dtype: Any
    within: Any
    span: Span


class Form:
    def __init__(self, arguments: Sequence[Any], checks: list[Check]) -> None:
        self.checks = checks
        self._types = {check.argument: arguments[check.argument].dtype.newbyteorder("=") for check in checks}

    @classmethod
    def of(cls, plan: Plan, parts: Sequence[Part], arguments: Sequence[Any]) -> "Form | None":
        """None if the values that are sure to be accepted are no simple span."""
        (truth, pred, *extras), checks = arguments, []
        if plan.class_axes != {None} or any(getattr(extra, "ndim", 0) > 1 for extra in extras):
            return None
        by_leaf = [leaf.spans(part, truth, pred) for (leaf, _), part in zip(plan.parts, parts, strict=True)]
        groups = [part.indexes[1].own_codes for part in parts if part.layout.max_groups]
        spans: tuple[list[Any], ...] = (
            [found and found[0] for found in by_leaf],
            [found and found[1] for found in by_leaf],
            [Span(0, MAX_WEIGHT)],
            [Span(0, 1, whole=True)],
            [Span(0, math.inf)],
            [Span(0, len(keys) - 1, whole=True) if keys else None for keys in groups],
        )
        for argument, (value, allowed) in enumerate(zip(arguments, spans, strict=True)):
            if isinstance(value, np.ndarray):
                kind = value.dtype.kind
                if (
                    None in allowed
                    or value.dtype.char not in "?bhilqBHIefd"
                    or (argument, kind) == (TIME, "b")
                ):
                    return None
                dtype = np.dtype("f4") if value.dtype.char == "e" else value.dtype.newbyteorder("=")
                span = _common(allowed, math.inf if kind == "f" else EXACT_FLOATS)
                checks.append(Check(argument, dtype, _within(dtype), span))
            elif value is not None and argument < TIME:
                return None
        return cls(arguments, checks)

    def join(self, columns: Sequence[Sequence[Any]], plan: Plan) -> list[Any]:
        """Each argument of the waiting batches, as one."""
        joined: list[Any] = [None] * len(columns)
        for argument, dtype in self._types.items():
            joined[argument] = np.concatenate(columns[argument], dtype=dtype)
        sizes = list(map(len, columns[0]))
        if joined[TIME] is None and plan.timed:
            joined[TIME] = np.array(columns[TIME], np.float64).repeat(sizes)
        if joined[GROUP] is None and plan.grouped:
            joined[GROUP] = Column(np.arange(len(sizes)).repeat(sizes), columns[GROUP])
        return joined


@functools.cache
def _within(dtype: Any) -> Any:
    return kernels.tables.within.entry(np.zeros(0, dtype), *Span(0.0, 0.0))


def _common(spans: Sequence[Span], most: float) -> Span:
    lows, highs, wholes, others = zip(*spans, strict=True)
    also = others[0] if len(set(others)) == 1 and abs(others[0]) <= EXACT_FLOATS else math.nan
    return Span(float(max(*lows, -most)), float(min(*highs, most)), any(wholes), float(also))
