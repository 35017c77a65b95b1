"""The snapshot of `Entities`."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from streameval.lazy import lazy
from streameval.metrics import intervals, ratios
from streameval.metrics.arithmetic import add_up, divide
from streameval.metrics.ratios import ClassOutcomes, Formula
from streameval.snapshots.base import Period
from streameval.snapshots.per_class import PerClassSnapshot, class_count, formula_of
from streameval.snapshots.registry import Metric, Query
from streameval.snapshots.resampling import DRAWS
from streameval.state.classes import Classes, Label
from streameval.state.entries import Array, Entries

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# A true entity has one of the first four outcomes. A wrong prediction is misplaced if it overlaps a true one.
RIGHT, WRONG_TYPE, WRONG_BOUNDARY, MISSED, INVENTED, MISPLACED = range(OUTCOMES := 6)
ERRORS = ("wrong_type", "wrong_boundary", "missed", "invented")

_RAREST_TYPES = 30  # An interval tries one more entity of each of these.


class EntityOutcomes(ClassOutcomes):
    wrong_type: Array
    wrong_boundary: Array
    missed: Array
    invented: Array


def entities_of(table: Array) -> EntityOutcomes:
    """From the six outcomes on the last axis."""
    right, wrong_type, wrong_boundary, missed, invented, misplaced = np.moveaxis(table, -1, 0)
    found = EntityOutcomes(right, invented + misplaced, wrong_type + wrong_boundary + missed, 0 * right)
    vars(found).update(wrong_type=wrong_type, wrong_boundary=wrong_boundary, missed=missed, invented=invented)
    return found


@property  # type: ignore[misc]
def _needs_true_negatives(self: Any) -> Any:
    raise AttributeError("this metric needs true negatives, and entities have none")


class EntitiesSnapshot(PerClassSnapshot):
    """Each entity type's outcomes. Without `average=` or `label=`, a metric pools the types."""

    _sequences: Entries
    _entities: Entries
    _other_weight: Array | None = None  # By type and outcome, in place of the entities' own: resamples.
    scheme: str | None

    def __init__(
        self,
        classes: Classes,
        sequences: Entries,
        entities: Entries,
        *,
        scheme: str | None = None,
        period: Period | None = None,
    ) -> None:
        vars(self).update(
            _classes=classes, _sequences=sequences, _entities=entities, scheme=scheme, _period=period
        )

    specificity = npv = fpr = selection_rate = tn = _needs_true_negatives

    wrong_type = class_count(
        "wrong_type", "wrong_type", "True entities predicted with both ends right, as another type."
    )
    wrong_boundary = class_count(
        "wrong_boundary", "wrong_boundary", "True entities that a prediction overlaps, with other ends."
    )
    missed = class_count("missed", "missed", "True entities that no prediction overlaps.")
    invented = class_count("invented", "invented", "Predicted entities that overlap no true one.")

    def plot(self, name: str = "f1", *, n: int = 20, ax: "Axes | None" = None) -> "Axes":
        """The `n` worst types by a per-class metric, with intervals."""
        return self._draw(ax, name, n)

    def headlines(self) -> list[str]:
        return ["f1_micro", "precision_micro", "recall_micro", "f1_macro"]

    @lazy
    def _table(self) -> Array:
        """By type and outcome, the columns of `Entries.values`."""
        ((types, outcomes), values), size = self._entities, len(self._classes.labels)
        table = intervals.gathered(types * OUTCOMES + outcomes, values, size * OUTCOMES)
        return table.reshape(*values.shape[:-2], size, OUTCOMES, values.shape[-1])

    @lazy
    def _outcomes(self) -> EntityOutcomes:  # type: ignore[override]
        return entities_of(
            intervals.weight_of(self._table) if self._other_weight is None else self._other_weight
        )

    @property
    def _weighted(self) -> bool:  # type: ignore[override]
        return self._sequences.weighted or self._other_weight is not None

    def _count(self) -> Any:
        rows = self._sequences.rows.sum(-1)
        return rows if rows.ndim else int(rows)

    def _stacked_cells(self, query: Query) -> int:
        return len(self._classes.labels) * OUTCOMES + 1

    def _stacked(self, tables: Sequence[Entries]) -> Self:
        return self._replace(_sequences=tables[0], _entities=tables[1])

    def _ratio(self, formula: Formula, average: str | None, label: Label | None, *others: Any) -> Any:  # type: ignore[override]
        return super()._ratio(formula, _pooled_by_default(average, label), label, *others)

    def _class_count(self, amounts: Array, average: str | None, label: Label | None) -> Any:
        return super()._class_count(amounts, _pooled_by_default(average, label), label)

    def _class_of(self, query: Query) -> int | None:
        return None if query.options.get("label") is None else super()._class_of(query)

    def _names_of(self, declared: Metric, per_class: bool) -> list[str]:
        is_count = declared.per_class and not declared.direction
        return [declared.name] * is_count + super()._names_of(declared, per_class)

    def _against_rest(self, position: int) -> Array:
        own = entities_of(np.swapaxes(self._table[..., position, :, :], -1, -2))
        return np.stack([own.tn, own.fp, own.fn, own.tp], -2)

    def _all_effective_rows(self) -> Any:
        return intervals.effective_rows(self._table[..., : MISSED + 1, :].sum((-3, -2)))

    def _class_interval(self, query: Query, position: int, level: float) -> tuple[float, float]:
        (types, outcomes), values = self._entities.take(self._entities.coords[0] == position)
        classes, entities = Classes([self._classes.labels[position]]), Entries((0 * types, outcomes), values)
        alone = self._replace(_classes=classes, _entities=entities, _selected=None)  # No other is redrawn.
        return alone._redrawn(query, [0], [formula_of(query)], level)

    def _average_interval(self, query: Query, level: float) -> tuple[float, float]:
        return self._redrawn(query, self._rarest_types(), [formula_of(query)], level)

    def _resampled_interval(self, query: Query, level: float) -> tuple[float, float] | None:
        if not len(types := self._rarest_types()):
            return None
        return self._redrawn(query, types, [ratios.precision, ratios.recall, ratios.f1], level, draws=DRAWS)

    def _rarest_types(self) -> Array:
        kept = np.flatnonzero(self._kept)
        return kept[np.argsort(self._outcomes.true[kept], kind="stable")[:_RAREST_TYPES]]

    def _redrawn(
        self, query: Query, types: Any, formulas: list[Formula], level: float, **options: Any
    ) -> tuple[float, float]:
        """Redraw each type's outcomes. One more entity may be of any of these `types`."""
        table, design_effect = self._table, max(map(self._design_effect, formulas))

        def evaluate(stack: Array) -> Array:
            stack = stack.reshape(len(stack), -1, OUTCOMES)
            if query.metric.vectorized:
                return np.broadcast_to(query(self._replace(_other_weight=stack)), len(stack))
            return np.array([query(self._replace(_other_weight=weight)) for weight in stack], float)

        extra = np.zeros(table.shape[:2])
        extra[types] = intervals.row_weight(table.sum((0, 1))[None], 1) * design_effect
        weight, effective = intervals.weight_of(table), intervals.effective_rows(table) / design_effect
        is_averaged = query.options.get("average") in ("macro", "weighted")
        options["many_classes"] = is_averaged and self._kept.sum() >= intervals.MANY_CLASSES
        return intervals.resampled(
            evaluate, weight.ravel(), effective.ravel(), extra.ravel(), level, **options
        )

    def _design_effect(self, formula: Formula) -> float:
        """How many times more a pooled ratio varies than if a sequence's entities were independent.

        They are not: one wrong boundary alone is both a false positive and a false negative.
        """
        counts = np.stack(self._sequences.coords).astype(np.float64)
        share = intervals.weight_of(self._sequences.values)
        share = divide(share, share.max(initial=0, keepdims=True), 0)
        squares = divide(share**2, intervals.effective_rows(self._sequences.values), 0)
        part, whole, _ = formula(ClassOutcomes.of_table(np.eye(4)[[3, 1, 2]]))  # Of a lone tp, fp and fn.
        residual = part - divide(part @ counts @ share, whole @ counts @ share, 0) * whole
        together, apart = add_up(squares * (residual @ counts) ** 2), residual**2 @ counts @ squares
        return max(1.0, divide(together, apart, 1))


def _pooled_by_default(average: str | None, label: Label | None) -> str | None:
    return "micro" if average == "binary" and label is None else average
