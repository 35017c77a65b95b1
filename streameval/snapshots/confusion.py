"""The snapshot of a `ConfusionMatrix`."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from streameval.lazy import lazy
from streameval.metrics import confusion, intervals
from streameval.metrics.arithmetic import add_up, divide, frozen, mean
from streameval.metrics.confusion import PairOutcomes
from streameval.snapshots import confusion_intervals
from streameval.snapshots.base import Period
from streameval.snapshots.per_class import SPARSE, Average, PerClassSnapshot
from streameval.snapshots.registry import NOT_NEGATIVE, SHARE, Query, metric
from streameval.state.classes import Classes, Label
from streameval.state.entries import Array, Entries

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_DENSE_CLASSES = 25_000  # 5 GB.
STACK_CELLS = 4_000_000  # The most cells in a stack of dense matrices.


class Confusion(NamedTuple):
    """`count` rows (or their weight) of class `true` were predicted as `predicted`."""

    true: Label
    predicted: Label
    count: float  # type: ignore[assignment]


class ConfusionSnapshot(PerClassSnapshot):
    """Counts of (truth, prediction) pairs. A prediction past the last class is an abstention."""

    _pairs: Entries
    _threshold: float | None
    _other_weight: Array | None = None  # In place of the pairs' own: a resample, or a stack of them.
    _slot_pairs: tuple[Array, Array] | None = None  # The pairs' coordinates as places in `_slots`.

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

    _average_interval = confusion_intervals.of_average
    _resampled_interval = confusion_intervals.of_function

    @metric(direction="higher", range=SHARE, interval=confusion_intervals.of_accuracy, vectorized=True)
    def accuracy(self) -> float:
        """The share of rows that were predicted right."""
        return confusion.accuracy(self._outcomes)

    @metric(direction="higher", range=SHARE, interval=confusion_intervals.of_average, vectorized=True)
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes in the truth."""
        return confusion.balanced_accuracy(self._outcomes, self._kept)

    @metric(direction="higher", range=(-1, 1), interval=confusion_intervals.of_average, vectorized=True)
    def mcc(self) -> float:
        """Matthews' correlation of truth and prediction."""
        return confusion.mcc(self._outcomes)

    @metric(
        direction="higher",
        range=(-1, 1),
        interval=confusion_intervals.of_average,
        vectorized=True,
        variants={name: {"weights": name} for name in ("linear", "quadratic")},
    )
    def kappa(self, weights: Literal["linear", "quadratic"] | None = None) -> float:
        """Cohen's agreement beyond chance. `weights` counts a miss by the distance between the classes."""
        if weights is None:
            return confusion.kappa(self._outcomes)
        if weights not in ("linear", "quadratic"):
            raise ValueError(f"weights must be 'linear', 'quadratic' or None, not {weights!r}")
        if len(self._classes.labels) > 2:  # Two classes are as far apart in either order.
            remedy = "declare them in order with labels= (in the command, --labels)"
            self._need_an_order(f"{weights} kappa", remedy)
        truth, pred = self._pairs.coords
        power = 1 if weights == "linear" else 2
        return confusion.weighted_kappa(truth, pred, self._outcomes.weight, len(self._classes.labels), power)

    @metric(direction="higher", range=NOT_NEGATIVE, per_class=True, vectorized=True)
    def positive_likelihood_ratio(
        self, *, average: Average | None = "binary", label: Label | None = None
    ) -> Any:
        """LR+, by which predicting a class multiplies its odds: recall / fpr."""
        return self._quotient(self.recall, self.fpr, average=average, label=label)

    @metric(direction="lower", range=NOT_NEGATIVE, per_class=True, vectorized=True)
    def negative_likelihood_ratio(
        self, *, average: Average | None = "binary", label: Label | None = None
    ) -> Any:
        """LR−, by which not predicting a class multiplies its odds: fnr / specificity."""
        return self._quotient(self.fnr, self.specificity, average=average, label=label)

    @metric(direction="higher", range=SHARE, interval=confusion_intervals.of_coverage, vectorized=True)
    def coverage(self) -> float:
        """The share of rows that were answered with a declared label."""
        return mean(self._answered(), self._outcomes.weight)

    @metric(direction="lower", interval=confusion_intervals.of_cost, vectorized=True)
    def cost(self, matrix: ArrayLike, labels: Sequence[Label] | None = None) -> float:
        """The mean cost of a row; with weights, of a unit of weight.

        `matrix[i][j]` is the cost of predicting class j for class i, in the order of `labels`, which is by
        default the declared one. One more column gives the cost of an abstention.
        """
        return mean(self._costs(matrix, labels)[0], self._outcomes.weight)

    @metric(direction="lower", interval=False, vectorized=True)
    def total_cost(self, matrix: ArrayLike, labels: Sequence[Label] | None = None) -> float:
        """The sum of the rows' costs, each times its weight."""
        total = add_up(self._costs(matrix, labels)[0] * self._outcomes.weight)
        return total if total.ndim else float(total)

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
        matrix = np.zeros((*weight.shape[:-1], size, size), weight.dtype)
        if size:
            np.add.at(matrix, (*np.indices(weight.shape, sparse=True)[:-1], truth, pred), weight)
        return frozen(matrix)

    def normalized(self, by: Literal["true", "pred", "all"] = "true") -> Array:
        """`matrix` as shares of each true class, of each predicted class, or of everything."""
        c, listed = self._outcomes, self._listed
        wholes = {
            "true": self._of_classes(listed, c.true)[..., None],
            "pred": self._of_classes(listed, c.predicted)[..., None, :],
            "all": np.asarray(c.total)[..., None, None],
        }
        if by not in wholes:
            raise ValueError(f"normalize by 'true', 'pred' or 'all', not {by!r}")
        return frozen(divide(self.matrix, wholes[by]))

    def most_confused(self, n: int = 10, *, label: Label | None = None) -> list[Confusion]:
        """The `n` commonest mistakes, commonest first; with `label`, those that miss or predict it."""
        if n < 0:
            raise ValueError(f"n must be 0 or more, not {n}")
        truth, pred, weight = self._listed_cells()
        wrong = np.flatnonzero((truth != pred) & (weight > 0))
        if label is not None:
            own = self._listed == self._position(label)
            wrong = wrong[own[truth[wrong]] | own[pred[wrong]]]
        if 0 < n < len(wrong):  # Sorting all the mistakes of a vocabulary would be most of its report.
            wrong = wrong[weight[wrong] >= np.partition(weight[wrong], -n)[-n]]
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
        (truth, pred), weight, size = self._pairs.coords, self._weight, len(self._classes.labels)
        if self._slots is not None and self._slot_pairs:
            (truth, pred), size = self._slot_pairs, self._slots.shape[-1]
        elif weight.ndim > 1:  # Stacked sums cannot grow by themselves to make room for abstentions.
            size = max(size, int(pred.max(initial=0)) + 1)
        return PairOutcomes(truth, pred, weight.astype(np.float64), size, weight.dtype.kind == "i")

    @property
    def _weight(self) -> Array:
        return self._pairs.weight if self._other_weight is None else self._other_weight

    @property
    def _weighted(self) -> bool:  # type: ignore[override]
        return self._weight.dtype.kind == "f"

    def _quotient(self, first: Any, second: Any, **options: Any) -> Any:
        """Of two rates, each averaged over the classes that have it."""
        return divide(*(rate(zero_division=math.nan, **options) for rate in (first, second)))

    def _answered(self) -> Array:
        return self._pairs.coords[1] < len(self._classes.labels)

    def _count(self) -> Any:
        rows = self._pairs.rows.sum(-1)
        return rows if rows.ndim else int(rows)

    def _stacked_cells(self, query: Query) -> int:
        """A user's function may read `matrix`."""
        return (len(self._classes.labels) + 1) ** 2 if query.metric.custom else 1

    def _stacked(self, tables: Sequence[Entries]) -> Self:
        pairs, classes = tables[0], len(self._classes.labels)
        if classes <= SPARSE * pairs.size:
            return self._replace(_pairs=pairs)
        slots, rows, columns = confusion.classes_in_use(classes, *pairs.coords)
        return self._replace(_pairs=pairs, _slots=slots, _slot_pairs=(rows, columns))

    def _against_rest(self, position: int) -> Array:
        truth, pred = self._pairs.coords
        return intervals.gathered(2 * (truth == position) + (pred == position), self._pairs.values, 4)

    def _on_stack(self, query: Query, stack: Array) -> Array:
        """A metric's value for each row of `stack`, which holds other weights for the same cells."""
        if not query.metric.vectorized:
            return np.array([query(self._replace(_other_weight=weight)) for weight in stack], float)
        step = max(1, STACK_CELLS // len(self._classes.labels) ** 2)
        parts = [stack[start : start + step] for start in range(0, len(stack), step)]
        return np.concatenate(
            [np.broadcast_to(query(self._replace(_other_weight=part)), len(part)) for part in parts]
        )

    def _listed_cells(self) -> tuple[Array, Array, Array]:
        """The cells by their places in `labels`. Those outside it have no weight."""
        place = np.full(len(self._classes.labels) + 1, -1)
        place[self._listed] = np.arange(len(self._listed))
        truth, pred = (place[axis] for axis in self._pairs.coords)
        inside = (truth >= 0) & (pred >= 0)
        return truth, pred, np.where(inside, self._weight, 0)

    def _need_an_order(self, what: str, remedy: str) -> None:
        classes = self._classes
        if classes.learnt and any(isinstance(label, str) for label in classes.labels):
            raise ValueError(
                f"{what} depends on the order of the classes, and learnt text labels have none: {remedy}"
            )

    def _costs(
        self, matrix: ArrayLike, labels: Sequence[Label] | None = None
    ) -> tuple[Array, tuple[float, float]]:
        """The cost of each occupied cell, and the least and the most that a row can cost."""
        if labels is None:
            self._need_an_order("a cost matrix", "pass labels= in its order, here or to the accumulator")
        costs, size = np.asarray(matrix, np.float64), len(self._classes.labels if labels is None else labels)
        if costs.shape not in ((size, size), (size, size + 1)):
            raise ValueError(f"the cost matrix must have shape ({size}, {size}), not {costs.shape}")
        if not np.isfinite(costs).all():
            raise ValueError("costs must be finite")
        if costs.shape[1] == size and not self._answered().all():
            raise ValueError("some rows were not answered: add a last column with the cost of an abstention")
        truth, pred = self._pairs.coords
        if labels is not None:
            place = self._places_in(labels)
            truth, pred = place[truth], place[pred]
        return costs[truth, pred], (costs.min(), costs.max()) if size else (0, 0)

    def _places_in(self, labels: Sequence[Label]) -> Array:
        """For each class, and then for an abstention, its place in `labels`, which may list others too."""
        if len(set(labels)) < len(labels):
            raise ValueError("labels= names a class twice")
        place = np.r_[np.full(len(self._classes.labels), -1), len(labels)]
        for index, label in enumerate(labels):
            if (position := self._lookup(label)) is not None:
                place[position] = index
        if place.min() < 0:
            raise ValueError(f"labels= lacks the class {self._classes.labels[int(place.argmin())]!r}")
        return place
