"""Snapshots made of snapshots: groups and collections."""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import zip_longest
from operator import itemgetter
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from streameval.lazy import lazy
from streameval.metrics.intervals import wilson
from streameval.snapshots.across_groups import SUMMARIES, AcrossGroups
from streameval.snapshots.base import ROW_KEYS, KindSnapshot, Period, Snapshot
from streameval.snapshots.registry import Metric, Query, UnknownName, nearest
from streameval.snapshots.rows import Row, chosen, filled, marked
from streameval.snapshots.stacks import SharedTables, Stack
from streameval.state.entries import Array

if TYPE_CHECKING:
    from matplotlib.axes import Axes

Key = int | str | tuple[int | str | None, ...] | None
Regroup = Callable[[tuple[str, ...]], "GroupedSnapshot"]  # From the names of the keys to keep.
_KEPT_GROUPS = 64
Z_99 = 2.6  # Groups are ranked by a 99% interval: among many groups, some look bad by chance.


class Ranked(NamedTuple):
    group: Key
    value: float
    count: int  # type: ignore[assignment]


class GroupedSnapshot(Snapshot, Mapping[Key, Any]):
    """A snapshot for each group, built when first asked for.

    Flat names are those of `total`, and each of them after `gap/`, `ratio/` or `mean/`. A key's name may
    stand in front of those, as in `sex/gap/recall`.
    """

    key_names: tuple[str, ...]  # The accumulator's `by`; empty if it has none.
    _regroup: Regroup | None
    _keys: Sequence[Key]
    _build: Callable[[int], Snapshot]
    _build_total: Callable[[], Snapshot]
    _parts: Callable[[], Mapping[str, SharedTables]] | None  # The tables of all the groups.

    def __init__(
        self,
        keys: Sequence[Key],
        build: Callable[[int], Snapshot],
        total: Callable[[], Snapshot],
        *,
        period: Period | None = None,
        key_names: tuple[str, ...] = (),
        regroup: Regroup | None = None,
        parts: Callable[[], Mapping[str, SharedTables]] | None = None,
    ) -> None:
        vars(self).update(_keys=keys, _build=build, _build_total=total, _period=period)
        vars(self).update(key_names=key_names, _regroup=regroup, _parts=parts)

    def __reduce__(self) -> tuple[Any, ...]:
        options = {"period": self._period, "key_names": self.key_names, "regroup": self._regroup}
        return _restore_groups, (list(self), list(self.values()), self.total, options)

    def __getitem__(self, key: Key) -> Any:
        return self._recently_built(self._positions[key])

    def __contains__(self, key: object) -> bool:
        return key in self._positions

    def _ipython_key_completions_(self) -> list[Any]:
        return list(self)

    def __iter__(self) -> Iterator[Key]:
        return iter(self._keys)

    def __len__(self) -> int:
        return len(self._keys)

    @lazy
    def total(self) -> Any:
        """The snapshot of all groups together."""
        return self._build_total()

    @property
    def estimated(self) -> bool:
        return self.total.estimated

    def names(self, *, per_class: bool = False, custom: bool = False) -> list[str]:
        return self.total.names(per_class=per_class, custom=custom)

    def plot(self, name: str | None = None, *, n: int = 20, ax: "Axes | None" = None) -> "Axes":
        """The `n` worst groups, with intervals."""
        return self._draw(ax, name, n)

    def headlines(self) -> list[str]:
        return self.total.headlines()

    def by(self, *keys: str) -> "GroupedSnapshot":
        """The groups of these keys alone, each summed over the other keys."""
        if not self.key_names:
            raise ValueError("the keys have no names: give them some, as in Grouped(..., by=['sex', 'age'])")
        known = ", ".join(map(repr, self.key_names))
        for key in keys:
            if key not in self.key_names:
                raise UnknownName(f"no key is named {key!r}{nearest(key, self.key_names)}; there are {known}")
        if not keys or len(set(keys)) < len(keys):
            raise ValueError(f"name one or more of {known}, each once")
        return self._regroup(keys) if self._regroup and keys != self.key_names else self

    def gap(self, name: str, *, ratio: bool = False, **options: Any) -> float:
        """The highest value of any group minus the lowest; with `ratio`, the lowest over the highest.

        Groups with no value are left out. Other keywords go to the metric.
        """
        return self._across("ratio" if ratio else "gap", name, options)

    def mean(self, name: str, **options: Any) -> float:
        """The mean of the groups' values, each group counting once. Those with no value are left out."""
        return self._across("mean", name, options)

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
        positions, values, rows, counts = AcrossGroups(self, self.total, "mean", name).read(
            {}, lambda leaf, query: leaf._evidence(query), lambda leaf, _: leaf.count
        )
        merit, perfect = _best_possible(declared, values.astype(float), rows.astype(float))
        worst = np.lexsort((merit, rows < min_count, perfect))[:n]
        keys = map(self._keys.__getitem__, positions[worst].tolist())
        return list(map(Ranked, keys, values[worst].tolist(), counts[worst].astype(np.int64).tolist()))

    def to_rows(
        self,
        names: Iterable[str] | None = None,
        *,
        per_class: bool = False,
        intervals: bool = False,
        level: float = 0.95,
    ) -> list[Row]:
        """One dict per group, for `pandas.DataFrame` or `polars.DataFrame`.

        Keys without names are `group`, or `group_0`, `group_1`, … for tuples. `intervals` adds `NAME_low`
        and `NAME_high`, and makes the headline metrics the default.
        """
        wanted = level if intervals else None
        names = chosen([self], names, per_class, wanted)
        return marked(filled(key_columns(self, self), self._stack, names, wanted), self)

    @property
    def _stack(self) -> Stack:
        def build(positions: Sequence[int]) -> Iterator[Snapshot]:
            return (self[self._keys[position]] for position in positions)

        return Stack(build, len(self), self._parts and self._parts(), lambda: self.total)

    @lazy
    def _positions(self) -> dict[Key, int]:
        return {key: position for position, key in enumerate(self._keys)}

    @lazy
    def _recently_built(self) -> Callable[[int], Snapshot]:
        """Once read, a group holds arrays as long as the list of classes, so they cannot all be kept."""
        return lru_cache(_KEPT_GROUPS)(self._build)

    def _count(self) -> int:
        return self.total.count

    def _every_value(self) -> dict[str, float]:
        return self.total._every_value()

    def _find(self, name: str) -> tuple[KindSnapshot, Query]:
        key = next((key for key in self.key_names if str(name).startswith(f"{key}/")), None)
        summary, _, inner = str(name).removeprefix(f"{key}/" if key else "").partition("/")
        if summary not in SUMMARIES or not inner or _knows(self.total, name):
            return self.total._find(name)
        across = AcrossGroups(self.by(key) if key else self, self.total, summary, inner)
        return across, across.query()

    def _across(self, summary: str, name: str, options: Mapping[str, Any]) -> float:
        across = AcrossGroups(self, self.total, summary, name)
        return across._value(across.query().given(options))


def _knows(snapshot: Snapshot, name: str) -> bool:
    try:
        snapshot._find(name)
    except UnknownName:
        return False
    return True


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
    keys: list[Key], groups: list[Snapshot], total: Snapshot, options: dict[str, Any]
) -> GroupedSnapshot:
    return GroupedSnapshot(keys, groups.__getitem__, lambda: total, **options)


class CollectionSnapshot(Snapshot, Mapping[str, Any]):
    """A snapshot for each member. Flat names have `member/` in front; `count` is the largest member's."""

    _members: Mapping[str, Snapshot]

    def __init__(self, members: Mapping[str, Snapshot], *, period: Period | None = None) -> None:
        vars(self).update(_members=members, _period=period)

    def __getitem__(self, name: str) -> Any:
        return self._members[name] if name in self._members else self.value(name)

    def __contains__(self, name: object) -> bool:
        return name in self._members

    def _ipython_key_completions_(self) -> list[str]:
        return [*self, *super()._ipython_key_completions_()]

    def __iter__(self) -> Iterator[str]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)

    @property
    def estimated(self) -> bool:
        return any(member.estimated for member in self.values())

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

    def _every_value(self) -> dict[str, float]:
        members = ((key, member._every_value()) for key, member in self.items())
        return {f"{key}/{name}": value for key, values in members for name, value in values.items()}

    def _count(self) -> int:
        return max((member.count for member in self.values()), default=0)

    def _find(self, name: str) -> tuple[KindSnapshot, Query]:
        for key, member in self._members.items():
            if str(name).startswith(f"{key}/"):
                return member._find(name[len(key) + 1 :])
        members = ", ".join(repr(f"{key}/") for key in self)
        hint = nearest(name, self.names(custom=True))
        raise UnknownName(f"no metric is named {name!r}{hint}; names here start with one of {members}")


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


def key_reducer(names: tuple[str, ...], kept: tuple[str, ...]) -> Callable[[Any], Key]:
    """From a key with parts of these `names` to one with only those `kept`."""
    return itemgetter(*map(names.index, kept))


def key_columns(like: GroupedSnapshot, keys: Collection[Key]) -> list[Row]:
    """The start of each group's row."""
    parts = [key if isinstance(key, tuple) else (key,) for key in keys]
    width = max((len(key) for key in keys if isinstance(key, tuple)), default=0)
    taken = *ROW_KEYS[1:], "count", "member"
    names = [f"group_{name}" if name in taken or _knows(like, name) else name for name in like.key_names]
    names = names or [f"group_{i}" for i in range(width)] or ["group"]
    return [dict(zip_longest(names, own)) for own in parts]
