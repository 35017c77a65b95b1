"""What all snapshots share: flat names, intervals, and the ways to show them."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np

from streameval.lazy import lazy
from streameval.metrics import jackknife
from streameval.snapshots.display import Displayable
from streameval.snapshots.registry import (
    NOT_NEGATIVE,
    Metric,
    Query,
    UnknownName,
    metric,
    nearest,
    registry_of,
)
from streameval.snapshots.units import LeftOut, Units
from streameval.state.classes import Classes, Label
from streameval.state.entries import Entries
from streameval.state.stacked import stacked

if TYPE_CHECKING:
    from matplotlib.axes import Axes

ROW_KEYS = ("group", "start", "end", "estimated")  # Columns of `to_rows`, which no metric may be named.
_MOST_CLASSES_TO_COMPLETE = 1000  # With more, each press of Tab would make a notebook wait.


class Period(NamedTuple):
    """What a window's snapshot covers, [start, end), and how many rows the window no longer keeps."""

    start: datetime | int | None
    end: datetime | int | None
    expired: int | None
    provisional: bool = False


class Interval(NamedTuple):
    low: float
    high: float

    @property
    def reason(self) -> str | None:
        """Why both ends are NaN although the value is not, if that is known."""
        return None


class NoInterval(Interval):
    reason: str = ""

    @classmethod
    def because(cls, reason: str) -> "NoInterval":
        found = cls(math.nan, math.nan)
        found.reason = reason
        return found

    def __repr__(self) -> str:
        return f"Interval(low=nan, high=nan, reason={self.reason!r})"


def check_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95, not {level!r}")


class Snapshot(Displayable):
    """The metrics of what an accumulator had counted at one moment."""

    _metrics: ClassVar[dict[str, Metric]]
    # The interval of a metric that declares no method of its own. None where the kind cannot resample.
    _resampled_interval: ClassVar[Any] = None
    _period: Period | None

    def __init_subclass__(cls) -> None:
        cls._metrics = registry_of(cls)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError("a snapshot is immutable")

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if not isinstance(getattr(type(self), k, None), lazy)}

    def __repr__(self) -> str:
        values = "".join(f", {name}={self.value(name):.4g}" for name in self.headlines())
        return f"{type(self).__name__}(count={self.count}{values}{', provisional=True' * self.provisional})"

    @property
    @metric(range=NOT_NEGATIVE, interval=False, vectorized=True)
    def count(self) -> int:
        """The number of rows, whatever their weight."""
        return self._count()

    @property
    def start(self) -> datetime | int | None:
        return self._period.start if self._period else None

    @property
    def end(self) -> datetime | int | None:
        return self._period.end if self._period else None

    @property
    def expired(self) -> int | None:
        return self._period.expired if self._period else None

    @property
    def provisional(self) -> bool:
        """Whether it has rows of a `Join` that are there only because their labels came early."""
        return bool(self._period and self._period.provisional)

    @property
    def estimated(self) -> bool:
        """Whether any of its values is expected from scores alone, and not measured against labels."""
        return False

    @classmethod
    def metrics(cls) -> Mapping[str, Metric]:
        """The registry of this type of snapshot: each method's direction, range and summary."""
        return MappingProxyType(cls._metrics)

    def names(self, *, per_class: bool = False, custom: bool = False) -> list[str]:
        """The flat names that `to_dict` gives; with `custom`, also those added with `se.metric`."""
        raise NotImplementedError

    def headlines(self) -> list[str]:
        """The few flat names that a dashboard should show."""
        raise NotImplementedError

    def describe(self, name: str) -> Metric:
        """The declaration of the metric behind a flat name. `has_interval` is about this snapshot."""
        leaf, query = self._find(name)
        has_interval = leaf._why_no_interval(query) is None
        return (
            query.metric
            if has_interval == query.metric.has_interval
            else query.metric._replace(interval=has_interval)
        )

    def value(self, name: str) -> float:
        """The value of a flat name, through any nesting."""
        leaf, query = self._find(name)
        return leaf._value(query)

    def bounds(self, name: str) -> Interval:
        """Limits on what a flat name would be with every row kept. They differ only for binned scores."""
        leaf, query = self._find(name)
        return leaf._bounds(query)

    def to_dict(
        self, names: Iterable[str] | None = None, *, prefix: str = "", per_class: bool = False
    ) -> dict[str, float]:
        """Flat names and plain Python numbers."""
        if names is None and per_class:
            values = self._every_value()
            return {prefix + name: value for name, value in values.items()} if prefix else values
        return {prefix + name: self.value(name) for name in self._chosen(names, per_class)}

    def interval(self, name: str, level: float = 0.95, **options: Any) -> Interval:
        """A confidence interval for a flat name; NaN where the value is, or with too few units.

        It takes rows as independent, or in a `Clustered`, units.
        Other keywords go to the metric, as in `interval("fbeta", beta=2, average="macro")`.
        """
        check_level(level)
        leaf, query = self._find(name)
        query = query.given(options)
        if reason := leaf._why_no_interval(query):
            raise ValueError(reason)
        if query.options.get("average", "") is None:
            raise ValueError("an interval is for one number: give label= or an average")
        return leaf._interval(query, level)

    def _ipython_key_completions_(self) -> list[Any]:
        names = self.names(custom=True)
        classes = max((len(getattr(self._find(name)[0], "labels", ())) for name in names), default=0)
        return self.names(per_class=True, custom=True) if classes <= _MOST_CLASSES_TO_COMPLETE else names

    def _chosen(self, names: Iterable[str] | None, per_class: bool) -> list[str]:
        if names is None:
            return self.names(per_class=per_class)
        chosen = [names] if isinstance(names, str) else list(names)
        if per_class:
            stems = {self._stem(name) for name in chosen}
            # Taking every name of a vocabulary apart would take seconds.
            mentions = re.compile("|".join(f"{re.escape(stem)}/" for _, stem in stems)).search
            every = filter(mentions, self.names(per_class=True, custom=True))
            by_class = (name for name in every if "label" in self._find(name)[1].options)
            chosen += [name for name in by_class if self._stem(name) in stems]
        return chosen

    def _every_value(self) -> dict[str, float]:
        """Of all the flat names, with those of each class."""
        raise NotImplementedError

    def _stem(self, name: str) -> tuple[int, str]:
        leaf, query = self._find(name)
        return id(leaf), query.metric.name

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """Draw it with matplotlib, on `ax` or a new figure, and return the axes."""
        return self._draw(ax)

    def _count(self) -> int:
        raise NotImplementedError

    def _find(self, name: str) -> tuple["KindSnapshot", Query]:
        raise NotImplementedError


class KindSnapshot(Snapshot):
    """The snapshot of one kind of accumulator. `snapshot["f1_macro"]` looks up a metric."""

    _averages: ClassVar[tuple[str, ...]] = ()
    _aliases: ClassVar[Mapping[str, str]] = {}  # Other names for metrics, which `names` leaves out.
    _custom_metrics: ClassVar[dict[str, Metric]]
    _units: Units | None = None  # In a `Clustered`.
    _has_sequences = False  # Rows came in images or sequences, and there are no units to tell which.
    _stack_size = 0  # In a stack, how many snapshots it stands for.
    __iter__ = None

    def __getitem__(self, name: str) -> float:
        return self.value(name)

    def __contains__(self, name: str) -> bool:
        try:
            self.value(name)
        except ValueError:
            return False
        return True

    def names(self, *, per_class: bool = False, custom: bool = False) -> list[str]:
        return [
            name for declared in self._flat_metrics(custom) for name in self._names_of(declared, per_class)
        ]

    def headlines(self) -> list[str]:
        """Every metric, those with a direction first: reports rank groups by the first."""
        names = [name for name in self.names() if name != "count"]
        return sorted(names, key=lambda name: self.describe(name).direction is None) or ["count"]

    @classmethod
    def _add_metric(cls, declared: Metric) -> None:
        if cls._is_reserved(declared.name):
            raise ValueError(f"{declared.name!r} is a built-in name: give the metric another")
        if declared.per_class and not cls._averages:
            raise ValueError(f"a {cls.__name__} has no per-class metrics")
        cls._custom_metrics = {**vars(cls).get("_custom_metrics", {}), declared.name: declared}
        cls._rebuild_registry()

    @classmethod
    def _rebuild_registry(cls) -> None:
        cls._metrics = registry_of(cls)  # A new dict, as another thread may be reading the old one.
        for subclass in cls.__subclasses__():
            subclass._rebuild_registry()

    @classmethod
    def _is_reserved(cls, name: str) -> bool:
        built_in = {key: declared for key, declared in cls._metrics.items() if not declared.custom}
        built_in |= {alias: built_in[key] for alias, key in cls._aliases.items()}
        stem, _, suffix = name.rpartition("_")
        suffixes: tuple[str, ...] = ()
        if declared := built_in.get(stem):
            suffixes = (*declared.variants, *cls._averages * declared.per_class, "low", "high")
        return name in built_in or name in ROW_KEYS or suffix in suffixes

    def _replace(self, **fields: Any) -> Self:
        """A copy with these fields changed. What was derived from the old ones is derived again."""
        other = object.__new__(type(self))
        vars(other).update(self.__getstate__(), **fields)
        return other

    def _flat_metrics(self, custom: bool) -> list[Metric]:
        return [one for one in self._metrics.values() if not one.needs and (custom or not one.custom)]

    def _every_value(self) -> dict[str, float]:
        values: dict[str, float] = {}
        for declared in self._flat_metrics(custom=False):
            names = self._names_of(declared, True)
            overall = len(self._names_of(declared, False)) if declared.vectorized else len(names)
            values |= {name: self.value(name) for name in names[:overall]}
            if by_class := names[overall:]:
                values.update(zip(by_class, declared.function(self, average=None).tolist(), strict=True))
        return values

    def _names_of(self, declared: Metric, per_class: bool) -> list[str]:
        return [declared.name]

    def _find(self, name: str) -> tuple["KindSnapshot", Query]:
        head, slash, label = str(name).partition("/")
        stem, _, suffix = head.rpartition("_")
        if declared := self._metrics.get(self._aliases.get(head, head)):
            if not slash:
                return self, Query(declared, {})
            if declared.per_class:
                return self, Query(declared, {"label": self._label_spelt(label)})
        elif (declared := self._metrics.get(self._aliases.get(stem, stem))) and not slash:
            if declared.per_class and suffix in self._averages:
                return self, Query(declared, {"average": suffix})
            if suffix in declared.variants:
                return self, Query(declared, declared.variants[suffix])
        known = self.names(custom=True)
        hint = nearest(head, [*known, *self._aliases])
        raise UnknownName(f"no metric is named {name!r}{hint}; there are {', '.join(known)}")

    def _label_spelt(self, text: str) -> Label:
        return text

    def _value(self, query: Query) -> float:
        if query.metric.needs and query.metric.needs not in query.options:
            raise UnknownName(f"{query.metric.name} has no flat name: call it with its {query.metric.needs}")
        return query(self) if self._stack_size else _number(query(self), query)

    def _bounds(self, query: Query) -> Interval:
        value = self._value(query)
        return Interval(value, value)

    def _with_units(self, units: Units | None, has_sequences: bool) -> Self:
        return self._replace(_units=units, _has_sequences=has_sequences)

    def _why_no_interval(self, query: Query) -> str | None:
        declared = query.metric
        if declared.jackknife if self._units else declared.interval and not self._has_sequences:
            return None
        if not declared.jackknife:
            return f"{declared.name} has no interval"
        if self._has_sequences:
            return (
                "images or sequences were counted, whose rows are not independent: for an interval, count"
                " them with se.Clustered(accumulator)"
            )
        return "this metric has no interval from rows alone: count them with se.Clustered(accumulator)"

    def _can_pair(self, query: Query) -> bool:
        return self._units is not None

    def _left_out(self, query: Query) -> LeftOut:
        assert self._units
        return self._units.left_out(self, query)

    def _interval(self, query: Query, level: float) -> Interval:
        value, method = _number(query(self), query), query.metric.interval
        if not math.isfinite(value):
            return Interval(math.nan, math.nan)
        least, most = query.metric.range
        with np.errstate(all="ignore"):  # A function may divide by a count that a resample lacks.
            left_out = self._left_out(query) if self._units else None
            if left_out and left_out.shortage:
                return NoInterval.because(left_out.shortage)
            ends = None if isinstance(method, bool) else method(self, query, level)
            if left_out:  # Never narrower than if the rows were independent.
                low, high = jackknife.interval(value, left_out.spread(), (least, most), level)
                lowest, highest = self._bounds(query)
                low, high = low - left_out.bias - (value - lowest), high + (highest - value)
                ends = (low, high) if ends is None else (np.fmin(low, ends[0]), np.fmax(high, ends[1]))
        if ends is None:
            return Interval(math.nan, math.nan)
        low, high = ends
        if not high - low > 1e-15 * abs(value):  # The resamples showed nothing, which is not certainty.
            low, high = least, most
        return Interval(float(min(max(low, least), value)), float(max(min(high, most), value)))

    def _evidence(self, query: Query) -> Any:
        """About how many rows a value rests on."""
        return self.count

    def _effective_rows(self, query: Query) -> Any:
        """About how many rows of equal weight would make a value as sure."""
        return self._evidence(query)

    def _stacked_cells(self, query: Query) -> int:
        """How many cells each snapshot takes in a stack, beside its tables'; 0 for a kind without stacks."""
        return 0

    def _can_stack(self, query: Query) -> bool:
        return query.metric.vectorized and self._stacked_cells(query) > 0

    def _stack_of(self, tables: Sequence[Entries], size: int) -> Self:
        """A stack of `size` snapshots, from tables whose first coordinate says whose each cell is."""
        return self._replace(_stack_size=size)._stacked([stacked(table, size) for table in tables])

    def _stacked(self, tables: Sequence[Entries]) -> Self:
        """These settings with stacked tables, so that each vectorized metric gives one value per snapshot."""
        raise NotImplementedError


def _number(value: Any, query: Query) -> float:
    """What a metric's function gave, as a plain Python number."""
    if type(value) is float or type(value) is int:
        return value
    array = np.asarray(value)
    if array.ndim or array.dtype.kind not in "biuf":
        found = f"an array of shape {array.shape}" if array.ndim else repr(value)
        raise TypeError(f"the metric {query.metric.name} must return one number, not {found}")
    return float(array) if array.dtype.kind == "f" else int(array)


class LabelledSnapshot(KindSnapshot):
    """A snapshot with classes, which `label=` picks by name, or by id where there is no such name."""

    _classes: Classes

    @lazy
    def _positions(self) -> dict[Label, int]:
        ids, labels = self._classes.ids or (), self._classes.labels
        return {label: position for known in (ids, labels) for position, label in enumerate(known)}

    def _lookup(self, label: Any) -> int | None:
        labels = self._classes.labels
        if not isinstance(labels, range) or self._classes.ids:
            return self._positions.get(label)
        whole = not isinstance(label, str) and label % 1 == 0  # A range searches for all but an `int`.
        return labels.index(int(label)) if whole and int(label) in labels else None

    def _position(self, label: Any) -> int:
        position = self._lookup(label)
        if position is None:
            labels = self._classes.labels
            known = ", ".join(map(repr, labels[:10])) + (", …" if len(labels) > 10 else "")
            raise UnknownName(f"no class is labelled {label!r}; the labels are {known or 'not yet known'}")
        return position

    def _label_spelt(self, text: str) -> Label:
        if self._lookup(text) is None and text.removeprefix("-").isdecimal():
            return int(text)
        return text
