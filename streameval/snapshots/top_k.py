"""The snapshot of a `TopK`."""

import operator
import re
from collections.abc import Sequence
from typing import Self

from streameval.metrics import intervals
from streameval.metrics.arithmetic import mean
from streameval.snapshots.base import KindSnapshot, Period
from streameval.snapshots.registry import SHARE, Metric, Query, UnknownName, metric
from streameval.snapshots.table import TableSnapshot
from streameval.state.entries import Array, Entries

USUAL_RANKS = (1, 2, 3, 5, 10, 20, 50, 100)


class TopKSnapshot(TableSnapshot):
    """Counts of the truth's rank among the scores: 0 is best, and `k` stands for all beyond."""

    k: int

    def __init__(self, k: int, ranks: Entries, *, period: Period | None = None) -> None:
        super().__init__((ranks,), period, k=k)

    def _accuracy_interval(self, query: Query, level: float) -> tuple[float, float]:
        return intervals.of_mean(self._hits(**query.options), self._ranks.values, SHARE, level)

    def _mrr_interval(self, query: Query, level: float) -> tuple[float, float]:
        return intervals.of_mean(self._reciprocal_ranks(), self._ranks.values, SHARE, level)

    @metric(direction="higher", range=SHARE, interval=_accuracy_interval, vectorized=True)
    def accuracy(self, k: int | None = None) -> float:
        """The share of rows whose truth is among the `k` highest scores; by default, the declared `k`."""
        return mean(self._hits(k), self._ranks.weight)

    @metric(direction="higher", range=SHARE, interval=_mrr_interval, vectorized=True)
    def mrr(self) -> float:
        """The mean of 1 / the truth's rank, counting 0 beyond `k`."""
        return mean(self._reciprocal_ranks(), self._ranks.weight)

    def headlines(self) -> list[str]:
        return [*(f"top{k}_accuracy" for k in sorted({1, self.k})), "mrr"]

    def extreme_cells(self) -> Sequence[tuple[int, ...]]:
        return [(rank - 1,) for rank in (*self._listed_ranks(), self.k + 1)]

    @property
    def _ranks(self) -> Entries:
        return self.tables[0]

    def _stacked_cells(self, query: Query) -> int:
        return 1

    def _stacked(self, tables: Sequence[Entries]) -> Self:
        return self._replace(tables=tuple(tables))

    def _listed_ranks(self) -> list[int]:
        return [*(range(1, self.k) if self.k <= 10 else (k for k in USUAL_RANKS if k < self.k)), self.k]

    @classmethod
    def _is_reserved(cls, name: str) -> bool:
        return bool(re.fullmatch(r"top\d+_accuracy", name)) or super()._is_reserved(name)

    def _hits(self, k: int | None = None) -> Array:
        if k is None:
            k = self.k
        if isinstance(k, bool) or not hasattr(k, "__index__") or not 1 <= operator.index(k) <= self.k:
            raise ValueError(f"k must be a whole number from 1 to {self.k}, not {k!r}")
        return self._ranks.coords[0] < k

    def _reciprocal_ranks(self) -> Array:
        return self._hits() / (self._ranks.coords[0] + 1)

    def _names_of(self, declared: Metric, per_class: bool) -> list[str]:
        if declared.name != "accuracy":
            return [declared.name]
        return [f"top{k}_accuracy" for k in self._listed_ranks()]

    def _find(self, name: str) -> tuple[KindSnapshot, Query]:
        k = str(name).removeprefix("top").removesuffix("_accuracy")
        if name == f"top{k}_accuracy" and k.isdecimal() and 1 <= int(k) <= self.k:
            return self, Query(self._metrics["accuracy"], {"k": int(k)})
        if name == "accuracy":  # In a gate it would be taken for top-1.
            raise UnknownName(f"say which accuracy: top1_accuracy to top{self.k}_accuracy")
        return super()._find(name)
