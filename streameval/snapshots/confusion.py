"""The snapshot of a `ConfusionMatrix`."""

import math
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from streameval.metrics import confusion, intervals
from streameval.metrics.arithmetic import divide, frozen, lazy, mean
from streameval.metrics.confusion import PairOutcomes
from streameval.snapshots.base import Period
from streameval.snapshots.per_class import ROWS_TO_SEE_EVERY_CLASS, PerClassSnapshot
from streameval.snapshots.registry import Query, metric
from streameval.state.classes import Classes, Label
from streameval.state.entries import Array, Entries, concatenate

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_DENSE_CLASSES = 25_000  # 5 GB.


class Confusion(NamedTuple):
    """`count` rows (or their weight) of class `true` were predicted as `predicted`."""

    true: Label
    predicted: Label
    count: float  # type: ignore[assignment]


class ConfusionSnapshot(PerClassSnapshot):
    """Counts of (truth, prediction) pairs. A prediction past the last class is an abstention."""

    _pairs: Entries
    _threshold: float | None

    def __init__(
        self,
        classes: Classes,
        pairs: Entries,
        *,
        threshold: float | None = None,
        period: Period | None = None,
    ) -> None:
        vars(self).update(_classes=classes, _pairs=pairs, _threshold=threshold, _period=period)

    @property
    def threshold(self) -> float | None:
        return self._threshold

    @metric("higher")
    def accuracy(self) -> float:
        """The share of rows that were predicted right."""
        return confusion.accuracy(self._outcomes)

    @metric("higher")
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes in the truth."""
        return confusion.balanced_accuracy(self._outcomes, self._kept)

    @metric("higher", (-1, 1))
    def mcc(self) -> float:
        """Matthews' correlation of truth and prediction."""
        return confusion.mcc(self._outcomes)

    @metric("higher", (-1, 1), variants={name: {"weights": name} for name in ("linear", "quadratic")})
    def kappa(self, weights: Literal["linear", "quadratic"] | None = None) -> float:
        """Cohen's agreement beyond chance. `weights` counts a miss by the distance between the classes."""
        if weights is None:
            return confusion.kappa(self._outcomes)
        if weights not in ("linear", "quadratic"):
            raise ValueError(f"weights must be 'linear', 'quadratic' or None, not {weights!r}")
        truth, pred = self._pairs.coords
        power = 1 if weights == "linear" else 2
        return confusion.weighted_kappa(truth, pred, self._outcomes.weight, len(self._classes.labels), power)

    @metric("higher")
    def coverage(self) -> float:
        """The share of rows that were answered with a declared label."""
        return mean(self._pairs.coords[1] < len(self._classes.labels), self._outcomes.weight)

    @metric("lower", (-math.inf, math.inf), needs="matrix")
    def cost(self, matrix: ArrayLike) -> float:
        """The mean cost of a row, where `matrix[i][j]` is the cost of predicting class j for class i.

        One more column gives the cost of an abstention.
        """
        return mean(self._costs(matrix)[self._pairs.coords], self._outcomes.weight)

    @lazy
    def matrix(self) -> Array:
        """Rows are truth and columns are predictions, in the order of `labels`."""
        size = len(self._listed)
        if size > MAX_DENSE_CLASSES:
            raise ValueError(
                f"a matrix of {size:,} classes would take {8e-9 * size**2:,.0f} GB (the limit is"
                f" {MAX_DENSE_CLASSES:,} classes): use most_confused(), or select() some classes first"
            )
        truth, pred, weight = self._listed_cells()
        matrix = np.zeros((size, size), weight.dtype)
        matrix[truth, pred] = weight
        return frozen(matrix)

    def normalized(self, by: Literal["true", "pred", "all"] = "true") -> Array:
        """`matrix` as shares of each true class, of each predicted class, or of everything."""
        c, listed = self._outcomes, self._listed
        wholes = {"true": c.true[listed, None], "pred": c.predicted[listed], "all": np.asarray(c.total)}
        if by not in wholes:
            raise ValueError(f"normalize by 'true', 'pred' or 'all', not {by!r}")
        return frozen(divide(self.matrix, wholes[by]))

    def most_confused(self, n: int = 10) -> list[Confusion]:
        """The `n` commonest mistakes, commonest first."""
        if n < 0:
            raise ValueError(f"n must be 0 or more, not {n}")
        truth, pred, weight = self._listed_cells()
        wrong = np.flatnonzero((truth != pred) & (weight > 0))
        top = wrong[np.argsort(-weight[wrong], kind="stable")[:n]]
        return [Confusion(self.labels[truth[i]], self.labels[pred[i]], weight[i].item()) for i in top]

    def plot(self, *, n: int = 20, ax: "Axes | None" = None) -> "Axes":
        """The heat map; with more than `n` classes, of the most confused."""
        return self._draw(ax, n)

    def headlines(self) -> list[str]:
        abstained = len(self._outcomes.fp) > len(self._classes.labels)
        return ["accuracy", *self._headline_ratios(), "mcc"] + ["coverage"] * abstained

    @lazy
    def _outcomes(self) -> PairOutcomes:  # type: ignore[override]
        (truth, pred), weight = self._pairs.coords, self._pairs.weight
        size = len(self._classes.labels)
        return PairOutcomes(truth, pred, weight.astype(np.float64), size, weight.dtype.kind == "i")

    @property
    def _weighted(self) -> bool:  # type: ignore[override]
        return self._pairs.weighted

    def _count(self) -> int:
        return int(self._pairs.rows.sum())

    def _against_rest(self, position: int) -> Array:
        truth, pred = self._pairs.coords
        return intervals.gathered(2 * (truth == position) + (pred == position), self._pairs.values, 4)

    def _interval(self, query: Query, level: float) -> tuple[float, float]:
        (truth, pred), values, size = self._pairs.coords, self._pairs.values, len(self._classes.labels)
        name, position = query.metric.name, self._class_of(query)
        if position is not None:
            return self._class_interval(query, position, level)
        if name == "cost":
            costs = self._costs(**query.options)
            return intervals.of_mean(costs[truth, pred], values, (costs.min(), costs.max()), level)
        if name in ("accuracy", "coverage"):
            return intervals.of_mean(
                truth == pred if name == "accuracy" else pred < size, values, (0, 1), level
            )

        next_truth, next_pred = self._telling_cells()
        unseen = Entries((next_truth, next_pred), np.zeros((len(next_truth), 1), np.int64))
        cells = concatenate([self._pairs, unseen])
        slots, inverse = np.unique(cells.coords, return_inverse=True)  # Only classes in use take memory.
        rows, columns = inverse.reshape(2, -1)
        by_class = intervals.gathered(rows, cells.values, len(slots))
        overall = intervals.row_weight(intervals.gathered(0 * rows, cells.values, 1))
        extra = intervals.row_weight(by_class, overall)[rows] * (cells.rows == 0)

        def evaluate(table: Array) -> Array:
            outcomes = PairOutcomes(rows, columns, table, len(slots), whole_numbers=False)
            return query(
                self._replace(_pairs=cells, _slots=slots, _outcomes=outcomes, _averaged=self._averaged)
            )

        averaged = name == "balanced_accuracy" or query.options.get("average") in ("macro", "weighted")
        weight, worth = intervals.weight_of(cells.values), intervals.effective_rows(cells.values)
        many = averaged and self._kept.sum() >= intervals.MANY_CLASSES
        return intervals.resampled(evaluate, weight, worth, extra, level, many_classes=many)

    def _telling_cells(self) -> tuple[Array, Array]:
        """Where one more row could move a metric most: among the rarest, commonest and outermost classes."""
        c, size = self._outcomes, len(self._classes.labels)
        seen, averaged = c.present[:size] > 0, self._averaged[:size]
        absent = np.flatnonzero(~seen & averaged)
        chosen = [*np.flatnonzero(seen)[[0, -1]], np.argmax(c.true)]
        for amounts in c.true[:size], c.predicted[:size], c.true[:size] + c.predicted[:size]:
            chosen.append(np.argmin(np.where(seen & averaged, amounts, math.inf)))
        if self.count < ROWS_TO_SEE_EVERY_CLASS or seen.sum() == 1:
            chosen += list(absent[:1])
        classes = np.unique(chosen)
        truth = classes[classes != self._classes.ignored]
        return np.repeat(truth, len(classes)), np.tile(classes, len(truth))

    def _listed_cells(self) -> tuple[Array, Array, Array]:
        """The cells among `labels`, by their places in it."""
        place = np.full(len(self._classes.labels) + 1, -1)
        place[self._listed] = np.arange(len(self._listed))
        truth, pred = (place[axis] for axis in self._pairs.coords)
        inside = (truth >= 0) & (pred >= 0)
        return truth[inside], pred[inside], self._pairs.weight[inside]

    def _costs(self, matrix: ArrayLike) -> Array:
        costs, size = np.asarray(matrix, np.float64), len(self._classes.labels)
        if costs.shape not in ((size, size), (size, size + 1)):
            raise ValueError(f"the cost matrix must have shape ({size}, {size}), not {costs.shape}")
        if not np.isfinite(costs).all():
            raise ValueError("costs must be finite")
        if costs.shape[1] == size and (self._pairs.coords[1] == size).any():
            raise ValueError("some rows were not answered: add a last column with the cost of an abstention")
        return costs
