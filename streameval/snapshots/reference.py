"""What an `Estimated` keeps of its labelled rows: bins of each column of scores, and the outcomes in them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from streameval.forks import import_late
from streameval.lazy import lazy
from streameval.metrics import estimates, intervals
from streameval.metrics.arithmetic import divide
from streameval.snapshots.curves import CurvesSnapshot
from streameval.state.entries import Array
from streameval.state.score_keys import cut

Column = Mapping[str, Sequence[float]]

DRAWS = 500
QUANTILES_OF_TWO, QUANTILES_OF_MANY = 128, 64
MAX_BINS = QUANTILES_OF_TWO + len(estimates.DECILES) + 1  # The last is for the threshold.
_FIELDS = ("edges", "negative", "positive", "rows")


def columns_of(curves: CurvesSnapshot, threshold: float | None) -> list[Column]:
    """The setting that `Reference` is made from. docs/format.md specifies it."""
    columns: list[Column] = []
    for position, label in enumerate([None] if curves.binary else curves.labels):
        low, high, values, float_type = curves._occupied_bins(label)
        weight = intervals.weight_of(values)
        if not weight.any(-1).all() and not (position == curves._classes.ignored and weight.any()):
            lacking = "both classes" if label is None else f"class {label!r} and of the others"
            raise ValueError(f"the reference needs labelled rows of {lacking}, to learn what the scores mean")
        quantiles = QUANTILES_OF_TWO if curves.binary else QUANTILES_OF_MANY
        starts = estimates.bin_starts(weight[0], weight[1], quantiles)
        if threshold is not None:
            first_positive = low.searchsorted(cut(threshold, curves._scale, float_type))
            starts = np.union1d(starts, [first_positive.clip(max=len(low) - 1)])
        # Half way between two scores, so that neither changes its bin when it comes in another float type.
        below, above = np.nan_to_num(high[starts[1:] - 1]), np.nan_to_num(low[starts[1:]])
        edges = np.clip(below / 2 + above / 2, np.nextafter(below, above), above)
        with np.errstate(over="ignore"):  # Squares may be infinite.
            rows = intervals.effective_rows(values.sum(1))
        fields = edges, *(np.add.reduceat(weight, starts, 1) / weight.sum()), rows
        columns.append({name: field.tolist() for name, field in zip(_FIELDS, fields, strict=True)})
    return columns


class Reference:
    """`weight` is by outcome, column and bin, with empty bins at the end of the shorter columns."""

    def __init__(self, columns: Sequence[Column]) -> None:
        fields = [[np.array(column[name], np.float64) for name in _FIELDS] for column in columns]
        if not all(_is_valid(*own) for own in fields):
            raise ValueError("its reference is not valid")
        self.setting = [dict(zip(_FIELDS, map(np.ndarray.tolist, own), strict=True)) for own in fields]
        self.edges = [own[0] for own in fields]
        self.rows = np.stack([own[3] for own in fields], 1)
        self.weight = np.zeros((2, len(fields), max(map(len, self.edges)) + 1))
        for index, (edges, negative, positive, _) in enumerate(fields):
            self.weight[:, index, : len(edges) + 1] = negative, positive

    def __reduce__(self) -> tuple[Any, ...]:
        return Reference, (self.setting,)

    @lazy
    def chance(self) -> Array:
        return estimates.isotonic(*self.weight)

    @lazy
    def unfitted_chance(self) -> Array:
        return divide(self.weight[1], self.weight.sum(0), 0)

    @lazy
    def in_decile(self) -> Array:
        """By column, bin and decile: 1 where the bin lies in the decile."""
        return np.eye(len(estimates.DECILES) + 1)[estimates.decile_of(self.weight.sum(0))]

    @property
    def overlap(self) -> int:
        """By how much to divide the rows of columns that are redrawn apart, although they err together.

        One mistake shows in two columns. With 2, simulated 95% intervals covered as little as 85%.
        """
        return 1 if len(self.edges) == 1 else 4

    @lazy
    def redrawn_chances(self) -> Array:
        random = import_late("numpy.random").default_rng(0)
        return estimates.redrawn_chances(self.weight, self.rows / self.overlap, DRAWS, random)


def _is_valid(edges: Array, negative: Array, positive: Array, rows: Array) -> bool:
    if not (edges.ndim == 1 and negative.shape == positive.shape == (len(edges) + 1,) and rows.shape == (2,)):
        return False
    amounts = np.r_[negative, positive, rows]
    return bool(
        len(edges) < MAX_BINS
        and np.isfinite(edges).all()
        and (edges[1:] >= edges[:-1]).all()
        and ((amounts >= 0) & (amounts < 2**63)).all()
        and np.isclose(negative.sum() + positive.sum(), 1)
    )
