"""The per-class metrics that the confusion and the multilabel snapshots share."""

import copy
import math
from collections.abc import Iterable, Sequence
from typing import Any, Literal, Protocol, Self, cast, overload

import numpy as np

from streameval.metrics import intervals, ratios
from streameval.metrics.arithmetic import add_up, frozen, lazy
from streameval.metrics.ratios import ClassOutcomes, Formula
from streameval.snapshots.base import LabelledSnapshot
from streameval.snapshots.registry import Direction, Metric, Query, metric
from streameval.state.classes import Label
from streameval.state.entries import Array

ROWS_TO_SEE_EVERY_CLASS = 500  # Until then, intervals allow that an absent class may yet turn up.

Average = Literal["binary", "macro", "micro", "weighted", "samples"]
ZeroDivision = float | Literal["warn"] | None


class RatioMethod(Protocol):
    @overload
    def __call__(self, *, average: None, zero_division: ZeroDivision = None) -> Array: ...
    @overload
    def __call__(
        self, *, average: Average = "binary", label: Label | None = None, zero_division: ZeroDivision = None
    ) -> float: ...


def ratio(formula: Formula, direction: Direction) -> RatioMethod:
    """The method for a formula, with every average, flat name and interval."""

    def method(
        self: "PerClassSnapshot",
        *,
        average: Average | None = "binary",
        label: Label | None = None,
        zero_division: ZeroDivision = None,
    ) -> Any:
        return self._ratio(formula, average, label, zero_division)

    method.__name__ = method.__qualname__ = formula.__name__
    method.__doc__ = formula.__doc__
    return cast(RatioMethod, metric(direction, per_class=True)(method))


def tally(name: str, side: str, summary: str) -> Any:
    """The method for one of a class's counts. Any average gives their sum."""

    def method(
        self: "PerClassSnapshot", *, average: Average | None = "binary", label: Label | None = None
    ) -> Any:
        return self._tally(getattr(self._outcomes, side), average, label)

    method.__name__ = method.__qualname__ = name
    method.__doc__ = summary
    return metric(None, (0, math.inf), per_class=True, has_interval=False)(method)


class PerClassSnapshot(LabelledSnapshot):
    _averages: tuple[str, ...] = ("macro", "micro", "weighted")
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

    @metric("higher", per_class=True, needs="beta")
    def fbeta(
        self,
        beta: float,
        *,
        average: Average | None = "binary",
        label: Label | None = None,
        zero_division: ZeroDivision = None,
    ) -> Any:
        """Like F1, with recall `beta` times as important as precision."""
        return self._ratio(ratios.fbeta(beta), average, label, zero_division)

    support = tally("support", "true", "The rows (or their weight) that truly belong to a class.")
    tp = tally("tp", "tp", "True positives: rows of a class that were predicted as it.")
    fp = tally("fp", "fp", "False positives: other rows that were predicted as the class.")
    fn = tally("fn", "fn", "False negatives: rows of a class that were not predicted as it.")
    tn = tally("tn", "tn", "True negatives: other rows that were not predicted as the class.")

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
        return self._replace(_selected=chosen[~np.isin(chosen, positions(exclude))])

    def _replace(self, **fields: Any) -> Self:
        other = copy.copy(self)
        vars(other).update(fields)
        return other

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

    def _ratio(self, formula: Formula, average: str | None, label: Label | None, zero_division: Any) -> Any:
        if zero_division is not None:
            zero_division = checked_zero_division(zero_division)
        if label is not None or average == "binary":
            position = self._one_class(average, label)
            if position is None:
                return math.nan if zero_division is None else zero_division
            return ratios.each(formula(self._outcomes.map(lambda side: side.T[position])), zero_division)
        if average == "macro":
            return ratios.average(formula(self._outcomes), self._kept, zero_division)
        if average == "weighted":
            return ratios.average(formula(self._outcomes), self._kept * self._outcomes.true, zero_division)
        if average == "micro":
            return ratios.pooled(formula(self._outcomes), self._kept, zero_division)
        if average is None:
            return frozen(ratios.each(formula(self._outcomes), zero_division)[self._listed])
        raise self._bad_average(average)

    def _tally(self, amounts: Array, average: str | None, label: Label | None) -> Any:
        number = float if self._weighted else int
        if label is not None or average == "binary":
            position = self._one_class(average, label)
            return math.nan if position is None else number(amounts[position])
        if average is None:
            return frozen(amounts[self._listed].astype(number))
        if average not in self._averages:
            raise self._bad_average(average)
        return number(add_up(amounts * self._kept))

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

    def _evidence(self, query: Query) -> float:
        position = self._class_of(query)
        if position is None:
            return self.count
        _, whole, chance = formula_of(query)(ClassOutcomes.of_table(self._against_rest(position)[:, 0]))
        return float(whole or chance) / (2 if query.metric.name == "f1" else 1)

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
    formula = getattr(ratios, query.metric.name)
    return formula(query.options[query.metric.needs]) if query.metric.needs else formula


def checked_zero_division(value: Any) -> float | None:
    if value is None:
        return None
    if value == "warn":  # scikit-learn's default, less the warning.
        return 0.0
    if isinstance(value, str) or not (value in (0, 1) or math.isnan(value)):
        raise ValueError(f"zero_division must be 0, 1 or NaN, not {value!r}")
    return float(value)
