"""The snapshot of an `Estimated`."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from streameval.forks import import_late
from streameval.lazy import lazy
from streameval.metrics import curves, estimates, intervals
from streameval.metrics.arithmetic import divide, frozen, mean, sum_into
from streameval.snapshots.base import KindSnapshot, Period
from streameval.snapshots.confusion import ConfusionSnapshot
from streameval.snapshots.reference import DRAWS, Reference
from streameval.snapshots.registry import NOT_NEGATIVE, SHARE, Metric, Query, metric
from streameval.state.classes import Classes, Label
from streameval.state.entries import Array, Entries

Average = Literal["macro", "weighted"] | None
_OF_COLUMNS = ("roc_auc", "psi")


class _Drawn(NamedTuple):
    """What labels might give, in place of what is expected. Each may be a stack."""

    matrix: Array
    positive_shares: Array  # By column and bin.


class EstimatedSnapshot(ConfusionSnapshot):
    """The confusion matrix and the ROC curves to expect of these scores, if they mean what they meant."""

    estimated = True
    _reference: Reference
    _predictions: Entries
    _bins: Entries
    _drawn: _Drawn | None = None

    def __init__(
        self,
        classes: Classes,
        reference: Reference,
        predictions: Entries,
        bins: Entries,
        *,
        threshold: float | None,
        period: Period | None = None,
    ) -> None:
        vars(self).update(
            _classes=classes,
            _reference=reference,
            _predictions=predictions,
            _bins=bins,
            _threshold=threshold,
            _period=period,
        )

    @metric(direction="higher", range=SHARE, per_class=True, vectorized=True)
    def roc_auc(self, *, average: Average = "macro", label: Label | None = None) -> Any:
        """The chance that a positive row outscores a negative one, ties counting half."""
        chance = self._reference.chance if self._drawn is None else self._drawn.positive_shares
        weight = self._by_bin
        return self._average_columns(curves.roc_auc(weight * (1 - chance), weight * chance), average, label)

    @metric(direction="lower", range=NOT_NEGATIVE, per_class=True, interval=False, vectorized=True)
    def psi(self, *, average: Average = "macro", label: Label | None = None) -> Any:
        """The population stability index: how far the scores have moved among the reference's deciles."""
        reference = self._reference
        seen, usual = (
            (weight[..., None, :] @ reference.in_decile)[..., 0, :]
            for weight in (self._by_bin, reference.weight.sum(0))
        )
        return self._average_columns(estimates.psi(seen, usual, self._rows), average, label)

    def headlines(self) -> list[str]:
        of_columns = [name if self._is_binary else f"{name}_macro" for name in _OF_COLUMNS]
        return ["accuracy", *self._headline_ratios(), *of_columns]

    @property
    def _is_binary(self) -> bool:
        return len(self._classes.labels) == 2

    def _table(self) -> Array:
        """The weight by column, bin and prediction. It is not kept, since most of it is empty."""
        shape = *self._reference.weight.shape[1:], len(self._classes.labels)
        cells, weight = np.ravel_multi_index(self._bins.coords, shape), self._bins.weight.astype(np.float64)
        return sum_into(cells, weight, int(np.prod(shape))).reshape(*weight.shape[:-1], *shape)

    def _expected(self, chance: Array) -> Array:
        positive = self._classes.positive if self._is_binary else None
        return estimates.expected_matrix(self._table(), chance, positive)

    @lazy
    def _by_bin(self) -> Array:
        return self._table().sum(-1)

    @lazy
    def _weight(self) -> Array:  # type: ignore[override]
        matrix = self._expected(self._reference.chance) if self._drawn is None else self._drawn.matrix
        return matrix.reshape(*matrix.shape[:-2], -1)

    @lazy
    def _pairs(self) -> Entries:  # type: ignore[override]
        size = len(self._classes.labels)
        return Entries(np.divmod(np.arange(size * size), size), self._weight[..., None])

    @lazy
    def _rows(self) -> Array:
        """How many rows of equal weight would say as much."""
        with np.errstate(over="ignore"):  # Squares may be infinite.
            return intervals.effective_rows(self._predictions.values.sum(-2))

    def _count(self) -> Any:
        rows = self._predictions.rows.sum(-1)
        return rows if rows.ndim else int(rows)

    def _average_columns(self, values: Array, average: Average, label: Label | None) -> Any:
        if average not in ("macro", "weighted", None):
            raise ValueError(f"average must be 'macro', 'weighted' or None, not {average!r}")
        if self._is_binary:
            if label is not None and self._position(label) != self._classes.positive:
                raise ValueError(f"the scores are not those of {label!r}: build Curves with that pos_label=")
            found = values[..., 0]
        elif label is not None:
            found = values[..., self._position(label)]
        elif average is None:
            return frozen(values[..., self._listed])
        else:
            weight = self._averaged[:-1] * (self._outcomes.true if average == "weighted" else 1.0)
            found = np.asarray(mean(np.nan_to_num(values), ~np.isnan(values) * weight))
        return found if found.ndim else float(found)

    def _names_of(self, declared: Metric, per_class: bool) -> list[str]:
        if declared.name in _OF_COLUMNS and self._is_binary:
            return [declared.name]
        names = super()._names_of(declared, per_class)
        return [name for name in names if name not in [f"{own}_micro" for own in _OF_COLUMNS]]

    def _find(self, name: str) -> tuple[KindSnapshot, Query]:
        leaf, query = super()._find(name)
        if query.metric.has_interval:  # Those of a confusion matrix would take the labels as known.
            query = query._replace(metric=query.metric._replace(interval=_interval))
        return leaf, query

    def _can_pair(self, query: Query) -> bool:
        """Leaving units out would not show what the references leave unsure."""
        return query.metric.name == "selection_rate" and super()._can_pair(query)

    def _effective_rows(self, query: Query) -> Any:
        if query.metric.name == "precision" and (position := self._class_of(query)) is not None:
            return self._rows * divide(self._outcomes.predicted[..., position], self._outcomes.total, 0)
        return self._rows

    def _stacked_cells(self, query: Query) -> int:
        return self._reference.chance.size * len(self._classes.labels)

    def _stacked(self, tables: Sequence[Entries]) -> Self:
        return self._replace(_predictions=tables[0], _bins=tables[1])

    def _redrawn(self, with_curves: bool) -> _Drawn:
        """Another calibration that the reference allows, then labels that it might give these rows."""
        reference, random = self._reference, import_late("numpy.random").default_rng(1)
        chances = reference.redrawn_chances
        with np.errstate(over="ignore"):  # Squares may be infinite.
            predictions = intervals.gathered(
                self._predictions.coords[0], self._predictions.values, len(self._classes.labels)
            )
        matrices = estimates.redrawn_matrices(
            self._expected(chances), intervals.effective_rows(predictions), random
        )
        if with_curves:
            rows = curves.shares(self._by_bin) * self._rows / reference.overlap
            chances = estimates.redrawn_shares(chances, rows * (1 - 1e-9), random)
        return _Drawn(matrices, chances)


def _interval(snapshot: EstimatedSnapshot, query: Query, level: float) -> tuple[float, float] | None:
    """Where the value will lie once these rows have their labels."""
    if query.metric.name == "selection_rate":  # Labels will not move it.
        return intervals.wilson(query(snapshot), snapshot._rows, intervals.normal_quantile(level))
    drawn = snapshot._redrawn(with_curves=query.metric.custom or query.metric.name in _OF_COLUMNS)
    if query.metric.vectorized:
        values = np.broadcast_to(query(snapshot._replace(_drawn=drawn)), DRAWS)
    else:
        each = (snapshot._replace(_drawn=_Drawn(*own)) for own in zip(*drawn, strict=True))
        values = np.array([query(one) for one in each], float)
    # An isotonic fit flatters its own rows. The bins' plain shares give a value that is noisier, but fair.
    shares = snapshot._reference.unfitted_chance
    unfitted = query(snapshot._replace(_drawn=_Drawn(snapshot._expected(shares), shares)))
    return estimates.interval_of_draws(values, float(query(snapshot) - unfitted), level)
