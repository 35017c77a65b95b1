"""Snapshots made of snapshots: groups and collections."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streameval.metrics.arithmetic import lazy
from streameval.metrics.intervals import wilson
from streameval.snapshots.base import KindSnapshot, Period, Snapshot
from streameval.snapshots.registry import Metric, Query, UnknownName
from streameval.snapshots.rows import Row, with_metrics
from streameval.state.entries import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Key = int | str | tuple[int | str | None, ...] | None
Z_99 = 2.6  # Groups are ranked by a 99% interval: among many groups, some look bad by chance.


class Ranked(NamedTuple):
    group: Key
    value: float
    count: int  # type: ignore[assignment]


class GroupedSnapshot(Snapshot, Mapping[Key, Any]):
    """A snapshot for each group, built when first asked for. Flat names are those of `total`."""

    _keys: Sequence[Key]
    _build: Callable[[int], Snapshot]
    _build_total: Callable[[], Snapshot]

    def __init__(
        self,
        keys: Sequence[Key],
        build: Callable[[int], Snapshot],
        total: Callable[[], Snapshot],
        *,
        period: Period | None = None,
    ) -> None:
        vars(self).update(_keys=keys, _build=build, _build_total=total, _period=period)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_groups, (list(self), list(self.values()), self.total, self._period)

    def __getitem__(self, key: Key) -> Any:
        position = self._positions[key]
        if position not in self._built:
            self._built[position] = self._build(position)
        return self._built[position]

    def __contains__(self, key: object) -> bool:
        return key in self._positions

    def __iter__(self) -> Iterator[Key]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    @lazy
    def total(self) -> Any:
        """The snapshot of all groups together."""
        return self._build_total()

    def names(self, *, per_class: bool = False, custom: bool = False) -> list[str]:
        return self.total.names(per_class=per_class, custom=custom)

    def plot(self, name: str | None = None, *, n: int = 20, ax: "Axes | None" = None) -> "Axes":
        """The `n` worst groups, with intervals."""
        return self._draw(ax, name, n)

    def headlines(self) -> list[str]:
        return self.total.headlines()

    def worst(self, name: str, n: int = 5, *, min_count: int = 10) -> list[Ranked]:
        """The `n` groups that are most surely bad, worst first. Those with no value are left out.

        Each is ranked by the best that its rows allow it to be. Groups whose value rests on fewer than
        `min_count` rows come after all others, except those that are perfect.
        """
        declared = self.describe(name)
        if declared.direction is None:
            raise ValueError(f"{name} is neither better high nor better low, so no group is worst")
        if n < 0:
            raise ValueError(f"n must be 0 or more, not {n}")
        found = []
        for key, group in self.items():
            leaf, query = group._find(name)
            try:
                value = leaf._value(query)
            except UnknownName:  # A learnt label may be missing from some groups.
                self.value(name)
                continue
            if not math.isnan(value):
                found.append((key, value, leaf, leaf._evidence(query)))
        values, rows = np.array([(value, rows) for _, value, _, rows in found], float).reshape(-1, 2).T
        merit, perfect = _best_possible(declared, values, rows)
        worst = (found[i] for i in np.lexsort((merit, rows < min_count, perfect))[:n])
        return [Ranked(key, value, leaf.count) for key, value, leaf, _ in worst]

    def to_rows(
        self,
        names: Iterable[str] | None = None,
        *,
        per_class: bool = False,
        intervals: bool = False,
        level: float = 0.95,
    ) -> list[Row]:
        """One dict per group, for `pandas.DataFrame` or `polars.DataFrame`.

        The key is `group`, or `group_0`, `group_1`, … for tuples. `intervals` adds `NAME_low` and
        `NAME_high`, and makes the headline metrics the default.
        """
        return with_metrics(
            split_into_groups([({}, self)]), [self], names, per_class, level if intervals else None
        )

    @lazy
    def _positions(self) -> dict[Key, int]:
        return {key: position for position, key in enumerate(self._keys)}

    @lazy
    def _built(self) -> dict[int, Snapshot]:
        return {}

    def _count(self) -> int:
        return self.total.count

    def _find(self, name: str) -> tuple[KindSnapshot, Query]:
        return self.total._find(name)


def _best_possible(declared: Metric, values: Array, rows: Array) -> tuple[Array, Array]:
    """How good each value may be given its rows, higher being better; and whether it is perfect."""
    (least, most), higher = declared.range, declared.direction == "higher"
    if least == -math.inf:  # Without a scale, the rows do not say how far a value may be off.
        return values if higher else -values, np.zeros(len(values), bool)
    above = np.clip(values, least, most) - least
    shares = above / (most - least) if most < math.inf else 1 - 1 / (1 + above)
    merit = shares if higher else 1 - shares
    return wilson(merit, rows, Z_99)[1], merit == 1


def _restore_groups(
    keys: list[Key], groups: list[Snapshot], total: Snapshot, period: Period | None
) -> GroupedSnapshot:
    return GroupedSnapshot(keys, groups.__getitem__, lambda: total, period=period)


class CollectionSnapshot(Snapshot, Mapping[str, Any]):
    """A snapshot for each member. Flat names have `member/` in front; `count` is the largest member's."""

    _members: Mapping[str, Snapshot]

    def __init__(self, members: Mapping[str, Snapshot], *, period: Period | None = None) -> None:
        vars(self).update(_members=members, _period=period)

    def __getitem__(self, name: str) -> Any:
        return self._members[name] if name in self._members else self.value(name)

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    def names(self, *, per_class: bool = False, custom: bool = False) -> list[str]:
        return [
            f"{key}/{name}"
            for key, member in self.items()
            for name in member.names(per_class=per_class, custom=custom)
        ]

    def headlines(self) -> list[str]:
        return [f"{key}/{name}" for key, member in self.items() for name in member.headlines()]

    def plot(self, *, ax: Any = None) -> Any:
        """Each member's plot, on a sequence of axes or a new figure; a list of the axes."""
        return self._draw(ax)

    def _count(self) -> int:
        return max((member.count for member in self.values()), default=0)

    def _find(self, name: str) -> tuple[KindSnapshot, Query]:
        for key, member in self._members.items():
            if str(name).startswith(f"{key}/"):
                return member._find(name[len(key) + 1 :])
        members = ", ".join(repr(f"{key}/") for key in self)
        raise UnknownName(f"no metric is named {name!r}; names here start with one of {members}")


class Member(NamedTuple):
    """A snapshot inside a nested one, with the names of the collection members that lead to it."""

    path: tuple[str, ...]
    snapshot: Any

    @property
    def prefix(self) -> str:
        """What the outer snapshot puts in front of this one's flat names."""
        return "".join(f"{name}/" for name in self.path)

    @property
    def grouped(self) -> bool:
        return isinstance(self.snapshot, GroupedSnapshot)


def walk(snapshot: Snapshot, *, totals: bool = True, path: tuple[str, ...] = ()) -> Iterator[Member]:
    """Every snapshot in `snapshot` that is not a collection, in declared order.

    With `totals`, a grouped snapshot comes after the members of its total.
    """
    if isinstance(snapshot, CollectionSnapshot):
        for name, member in snapshot.items():
            yield from walk(member, totals=totals, path=(*path, name))
        return
    if totals and isinstance(snapshot, GroupedSnapshot):
        yield from walk(snapshot.total, path=path)
    yield Member(path, snapshot)


def split_into_groups(items: list[tuple[Row, Snapshot]]) -> list[tuple[Row, Snapshot]]:
    """The items, with each grouped one split into its groups."""
    grouped = [(row, snapshot) for row, snapshot in items if isinstance(snapshot, GroupedSnapshot)]
    width = max((len(key) for _, groups in grouped for key in groups if isinstance(key, tuple)), default=0)

    def columns(key: Key) -> Row:
        if not width:
            return {"group": key}
        parts = key if isinstance(key, tuple) else (key,)
        return {f"group_{i}": parts[i] if i < len(parts) else None for i in range(width)}

    if not grouped:
        return items
    return [(row | columns(key), group) for row, groups in grouped for key, group in groups.items()]
