"""A window's steps, one after another."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from streameval.snapshots.base import Snapshot
from streameval.snapshots.display import Displayable
from streameval.snapshots.nested import split_into_groups
from streameval.snapshots.rows import Row, with_metrics

if TYPE_CHECKING:
    from matplotlib.axes import Axes


class Series(Displayable, Sequence[Any]):
    """A window's snapshots, one per step, oldest first."""

    def __init__(self, snapshots: Sequence[Snapshot]) -> None:
        self._snapshots = snapshots

    def __reduce__(self) -> tuple[Any, ...]:
        return Series, (list(self),)

    def __getitem__(self, index: int | slice) -> Any:
        chosen = range(len(self))[index]
        if isinstance(chosen, range):
            return Series([self._snapshots[position] for position in chosen])
        return self._snapshots[chosen]

    def __len__(self) -> int:
        return len(self._snapshots)

    def __repr__(self) -> str:
        return f"Series({len(self)} steps)"

    def plot(
        self, name: str | Iterable[str] | None = None, *, level: float | None = 0.95, ax: "Axes | None" = None
    ) -> "Axes":
        """One or several flat names over time, each with its interval unless `level` is None."""
        return self._draw(ax, name, level)

    def to_rows(
        self,
        names: Iterable[str] | None = None,
        *,
        per_class: bool = False,
        intervals: bool = False,
        level: float = 0.95,
    ) -> list[Row]:
        """One dict per step (for groups, per step and group), for `pandas.DataFrame` or `polars.DataFrame`.

        `intervals` adds `NAME_low` and `NAME_high`, and makes the headline metrics the default.
        """
        steps = list(self)
        items = split_into_groups([({"start": step.start, "end": step.end}, step) for step in steps])
        return with_metrics(items, steps, names, per_class, level if intervals else None)
