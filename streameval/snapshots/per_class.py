"""The per-class metrics that the confusion and the multilabel snapshots share."""

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from operator import methodcaller
from typing import Any, ClassVar, Literal, Protocol, Self, cast, overload

import numpy as np

from streameval.lazy import lazy
from streameval.metrics import intervals, ratios
from streameval.metrics.arithmetic import add_up, divide, frozen
from streameval.metrics.ratios import ClassOutcomes, Formula
from streameval.snapshots.base import LabelledSnapshot
from streameval.snapshots.registry import NOT_NEGATIVE, SHARE, Direction, Metric, Query, metric
from streameval.state.classes import Label
from streameval.state.entries import Array

ROWS_TO_SEE_EVERY_CLASS = 500  # Until then, intervals allow that an absent class may yet turn up.
# What a class counts as in an average where its ratio is 0/0, by the metric's direction.
WORST: dict[Direction, float] = {"higher": 0.0, "lower": 1.0, None: 0.0}
SPARSE = 8  # With this many times more classes than cells, a stack's snapshots keep only those that they use.
CLASSES_ALIKE = ("balanced_accuracy", "mcc", "kappa")

Average = Literal["binary", "macro", "micro", "weighted", "samples"]
ZeroDivision = float | Literal["warn"] | None


class RatioMethod(Protocol):
    @overload
    def __call__(self, *, average: None, zero_division: ZeroDivision = None) -> Array: ...
    @overload
    def __call__(
        self, *, average: Average = "binary", label: Label | None = None, zero_division: ZeroDivision = None
    ) -> float: ...


def _ratio_interval(snapshot: "PerClassSnapshot", query: Query, level: float) -> tuple[float, float]:
    position = snapshot._class_of(query)
    if position is None:
        return snapshot._average_interval(query, level)
    return snapshot._class_interval(query, position, level)


def ratio(formula: Formula, direction: Direction) -> RatioMethod:
    """The method for a formula, with every average, flat name and interval."""

    def method(
        self: "PerClassSnapshot",
        *,
        average: Average | None = "binary",
        label: Label | None = None,
        zero_division: ZeroDivision = None,
    ) -> Any:
        return self._ratio(formula, average, label, zero_division, WORST[direction])

    method.__name__, method.__doc__ = formula.__name__, formula.__doc__
    vars(method)["formula"] = formula
    declare = metric(
        direction=direction, range=SHARE, per_class=True, interval=_ratio_interval, vectorized=True
    )
    return cast(RatioMethod, declare(method))


def class_count(name: str, side: str, summary: str) -> Any:
    """The method for one of a class's counts. Any average gives their sum."""

    def method(
        self: "PerClassSnapshot", *, average: Average | None = "binary", label: Label | None = None
    ) -> Any:
        return self._class_count(getattr(self._outcomes, side), average, label)

    method.__name__, method.__doc__ = name, summary
    return metric(range=NOT_NEGATIVE, per_class=True, interval=False, vectorized=True)(method)


class PerClassSnapshot(LabelledSnapshot):
    """A snapshot that has the outcomes of each class against the rest."""

    _averages: ClassVar[tuple[str, ...]] = ("macro", "micro", "weighted")
    _selected: Array | None = None
    _slots: Array | None = None  # The positions that `_outcomes` covers, where that is not all of them.
    _outcomes: ClassOutcomes
    _weighted: bool

    precision = ratio(ratios.precision, "higher")
    recall = ratio(ratios.recall, "higher")
    f1 = ratio(ratios.f1, "higher")
    jaccard = ratio(ratios.jaccard, "higher")
    specificity = ratio(ratios.specificity, "higher")
    npv = ratio(ratios.npv, "higher")
    fpr = ratio(ratios.fpr, "lower")
    fnr = ratio(ratios.fnr, "lower")
    selection_rate = ratio(ratios.selection_rate, None)
    dice, iou = f1, jaccard
    _aliases: ClassVar[Mapping[str, str]] = {"dice": "f1", "iou": "jaccard"}

    @metric(direction="higher", range=SHARE, per_class=True, interval=_ratio_interval, vectorized=True)
    def fbeta(
        self,
        beta: float,
        *,
        average: Average | None = "binary",
        label: Label | None = None,
        zero_division: ZeroDivision = None,
    ) -> Any:
        """Like F1, with recall `beta` times as important as precision."""
        return self._ratio(ratios.fbeta(beta), average, label, zero_division, WORST["higher"])

    support = class_count("support", "true", "The rows (or their weight) that truly belong to a class.")
    tp = class_count("tp", "tp", "True positives: rows of a class that were predicted as it.")
    fp = class_count("fp", "fp", "False positives: other rows that were predicted as the class.")
    fn = class_count("fn", "fn", "False negatives: rows of a class that were not predicted as it.")
    tn = class_count("tn", "tn", "True negatives: other rows that were not predicted as the class.")

    @lazy
    def labels(self) -> Sequence[Label]:
        """The classes, in the order of `matrix` and of `average=None`."""
        labels = self._classes.labels
        if self._selected is not None:
            return tuple(labels[position] for position in self._selected.tolist())
        return labels if isinstance(labels, range) else tuple(labels)

    @property
    def pos_label(self) -> Label | None:
        classes = self._classes
        return classes.pos_label if classes.positive is None else classes.labels[classes.positive]

    def select(self, labels: Iterable[Label] | None = None, *, exclude: Iterable[Label] = ()) -> Self:
        """The same counts, listed and averaged over fewer classes. No row is dropped."""

        def positions(some: Iterable[Label]) -> Array:
            listed = [some] if isinstance(some, str | int) else some
            return np.array(list(dict.fromkeys(map(self._position, listed))), np.int64)

        chosen = self._listed if labels is None else positions(labels)
        chosen = chosen[~np.isin(chosen, positions(exclude))]
        units = self._units and self._units.then(methodcaller("_replace", _selected=chosen))
        return self._replace(_selected=chosen, _units=units)

    @lazy
    def _listed(self) -> Array:
        return np.arange(len(self._classes.labels)) if self._selected is None else self._selected

    @lazy
    def _averaged(self) -> Array:
        """Whether averages may include each position. The last stands for abstentions."""
        allowed = np.zeros(len(self._classes.labels) + 1, bool)
        allowed[self._listed] = True
        if self._classes.ignored is not None:
            allowed[self._classes.ignored] = False
        return allowed

    @lazy
    def _kept(self) -> Array:
        """1 for each class that averages include, else 0."""
        present, classes = self._outcomes.present, self._classes
        if self._slots is not None:
            return present * self._averaged[self._slots]
        if self._selected is None and classes.ignored is None and present.shape[-1] == len(classes.labels):
            return present
        return present * self._averaged[: present.shape[-1]]

    def _of_classes(self, positions: int | Array, amounts: Array) -> Any:
        """From an array like those of `_outcomes`."""
        return amounts.T[positions].T if self._slots is None else amounts[self._slots_of(positions)]

    def _slots_of(self, positions: int | Array) -> tuple[Array, Array]:
        """In a stack with `_slots`, an index by snapshot and slot. The last stands for every unused class."""
        assert self._slots is not None
        snapshots, keys = np.arange(self._stack_size).reshape(-1, *[1] * np.ndim(positions)), self._slot_keys
        wanted, width = snapshots * (len(self._classes.labels) + 1) + positions, self._slots.shape[1]
        found = keys.searchsorted(wanted)
        return snapshots, np.where(keys[found] == wanted, found % width, width - 1)

    @lazy
    def _slot_keys(self) -> Array:
        """A rising number for each snapshot and class of a stack's `_slots`."""
        assert self._slots is not None
        return (self._slots + np.arange(self._stack_size)[:, None] * (len(self._classes.labels) + 1)).ravel()

    def _ratio(
        self, formula: Formula, average: str | None, label: Label | None, zero_division: Any, worst: float
    ) -> Any:
        if zero_division is not None:
            zero_division = checked_zero_division(zero_division)
        if label is not None or average == "binary":
            position = self._one_class(average, label)
            if position is None:
                return math.nan if zero_division is None else zero_division
            own = self._outcomes.map(partial(self._of_classes, position))
            return ratios.each(formula(own), zero_division)
        if average in ("macro", "weighted"):
            weight = self._kept if average == "macro" else self._kept * self._outcomes.true
            return ratios.average(
                formula(self._outcomes), weight, worst if zero_division is None else zero_division
            )
        if average == "micro":
            part, whole, chance = map(self._over_classes, formula(self._outcomes))
            return ratios.each((part, whole, chance), zero_division)
        if average is None:
            return frozen(self._of_classes(self._listed, ratios.each(formula(self._outcomes), zero_division)))
        raise self._bad_average(average)

    def _over_classes(self, amounts: Array) -> Any:
        """The sum that micro averages and counts use."""
        return add_up(amounts * self._kept)

    def _class_count(self, amounts: Array, average: str | None, label: Label | None) -> Any:
        if label is not None or average == "binary":
            position = self._one_class(average, label)
            if position is None:
                return math.nan
            chosen = self._of_classes(position, amounts)
        elif average is None:
            chosen = self._of_classes(self._listed, amounts)
        elif average in self._averages:
            chosen = self._over_classes(amounts)
        else:
            raise self._bad_average(average)
        number = float if self._weighted else int
        return frozen(chosen.astype(number)) if chosen.ndim else number(chosen)

    def _bad_average(self, average: object) -> ValueError:
        return ValueError(f"average must be {', '.join(map(repr, self._averages))} or None, not {average!r}")

    def _one_class(self, average: str | None, label: Label | None) -> int | None:
        """The position of `label` or of the positive class; None if the stream has yet to bring it."""
        classes = self._classes
        if average != "binary":
            raise ValueError("give average= or label=, not both")
        awaited = classes.pos_label is not None and label in (None, classes.pos_label)
        if classes.positive is None and (awaited or not classes.labels):
            return None
        if label is not None:
            return self._position(label)
        if classes.positive is None:
            raise ValueError(
                "there is no positive class: pass average= (such as 'macro') or label=, use a flat name"
                " such as 'f1_macro' or 'f1/LABEL', or build the accumulator with pos_label="
            )
        return classes.positive

    def _class_of(self, query: Query) -> int | None:
        """The position of the class that a query is about, if it is about one."""
        average, label = query.options.get("average", "binary"), query.options.get("label")
        return self._one_class(average, label) if query.metric.per_class and average == "binary" else None

    def _against_rest(self, position: int) -> Array:
        """A class's (tn, fp, fn, tp), each with the columns of `Entries.values`."""
        raise NotImplementedError

    def _average_interval(self, query: Query, level: float) -> tuple[float, float]:
        raise NotImplementedError

    def _class_interval(self, query: Query, position: int, level: float) -> tuple[float, float]:
        cells, formula = self._against_rest(position), formula_of(query)
        fill = checked_zero_division(query.options.get("zero_division"))
        return intervals.resampled(
            lambda table: ratios.each(formula(ClassOutcomes.of_table(table)), fill),
            intervals.weight_of(cells),
            intervals.effective_rows(cells),
            intervals.outcome_row_weights(cells),
            level,
        )

    def _evidence(self, query: Query) -> Any:
        basis = self._basis(query)
        return self.count if basis is None else basis.T[0] / (2 if query.metric.name == "f1" else 1)

    def _effective_rows(self, query: Query) -> Any:
        if (basis := self._basis(query)) is not None:
            return intervals.effective_rows(basis)
        rows = self._all_effective_rows()
        if query.options.get("average") != "macro" and query.metric.name not in CLASSES_ALIKE:
            return rows
        # Each class counts the same, so the rare ones decide. With one class it is another quantity.
        true = self._outcomes.true
        of_class = np.maximum(divide(true, add_up(true)[..., None], 0) * np.asarray(rows)[..., None], 0.5)
        harmonic = divide(add_up(self._kept) ** 2, add_up(self._kept / of_class), 0)
        return np.where((true > 0).sum(-1) > 1, harmonic, 0)

    def _all_effective_rows(self) -> Any:
        if self._weighted and len(self._classes.labels):
            return intervals.effective_rows(self._against_rest(0).sum(-2))
        return self.count

    def _basis(self, query: Query) -> Array | None:
        """For one class's ratio, the rows in its denominator, with the columns of `Entries.values`."""
        position = self._class_of(query)
        if position is None or query.metric.interval is not _ratio_interval:
            return None
        cells = np.swapaxes(self._against_rest(position), -1, -2)
        with np.errstate(over="ignore"):  # Squares may be infinite.
            _, whole, chance = formula_of(query)(ClassOutcomes.of_table(cells))
        return np.where(whole[..., :1] > 0, whole, chance)

    def _names_of(self, declared: Metric, per_class: bool) -> list[str]:
        name = declared.name
        if not declared.per_class:
            return [name]
        names = [] if self.pos_label is None else [name]
        if declared.direction:
            names += [f"{name}_{average}" for average in self._averages]
        return names + [f"{name}/{label}" for label in (self.labels if per_class else ())]

    def _headline_ratios(self) -> list[str]:
        binary = self.pos_label is not None
        return [name if binary else f"{name}_macro" for name in ("precision", "recall", "f1")]


def formula_of(query: Query) -> Formula:
    """The formula behind a metric that was made by `ratio`, or behind `fbeta`."""
    if query.metric.function is PerClassSnapshot.fbeta:
        return ratios.fbeta(query.options["beta"])
    return vars(query.metric.function)["formula"]


def checked_zero_division(value: Any) -> float | None:
    if value is None:
        return None
    if value == "warn":  # scikit-learn's default, less the warning.
        return 0.0
    if isinstance(value, str) or not (value in (0, 1) or math.isnan(value)):
        raise ValueError(f"zero_division must be 0, 1 or NaN, not {value!r}")
    return float(value)
