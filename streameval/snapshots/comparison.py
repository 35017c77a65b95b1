"""The difference between two snapshots' metrics, with its interval and a p-value."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, overload

import numpy as np

from streameval.errors import show
from streameval.metrics import gaps, intervals, jackknife
from streameval.snapshots.base import KindSnapshot, Snapshot, check_level
from streameval.snapshots.display import Displayable
from streameval.snapshots.registry import Direction, Query
from streameval.snapshots.short_names import full_name
from streameval.snapshots.units import LeftOut

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_P_VALUE_LEVEL = 0.95  # Independent samples are tested with their intervals at this level.


class Comparison(NamedTuple):
    """`difference` is `b` minus `a`. If its interval and p-value are NaN, `reason` says why."""

    name: str
    a: float
    b: float
    difference: float
    low: float
    high: float
    p_value: float
    paired: bool  # Unit by unit, rather than as independent samples.
    direction: Direction
    reason: str | None = None

    @property
    def verdict(self) -> str:
        """What the interval says of `b`: better or worse (with no direction, higher or lower), or unclear."""
        if not (self.low > 0 or self.high < 0):
            return "unclear"
        found = "higher" if self.low > 0 else "lower"
        return found if self.direction is None else "better" if found == self.direction else "worse"


class Comparisons(Displayable, Mapping[str, Comparison]):
    """A comparison for each of several flat names."""

    def __init__(self, comparisons: Iterable[Comparison], level: float) -> None:
        self._by_name, self.level = {one.name: one for one in comparisons}, level

    def __getitem__(self, name: str) -> Comparison:
        return self._by_name[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._by_name)

    def __len__(self) -> int:
        return len(self._by_name)

    def __repr__(self) -> str:
        return f"Comparisons({', '.join(f'{name}: {one.verdict}' for name, one in self.items())})"

    def to_rows(self) -> list[dict[str, Any]]:
        """One dict per metric, for `pandas.DataFrame` or `polars.DataFrame`."""
        return [one._asdict() | {"verdict": one.verdict} for one in self.values()]

    def plot(self, *, ax: "Axes | None" = None) -> "Axes":
        """The differences, with their intervals."""
        return self._draw(ax)


class _Side(NamedTuple):
    leaf: KindSnapshot
    query: Query
    value: float


@overload
def compare(a: Snapshot, b: Snapshot, name: str, *, level: float = 0.95, **options: Any) -> Comparison: ...  # type: ignore[overload-overlap]
@overload
def compare(
    a: Snapshot, b: Snapshot, name: Iterable[str] | None = None, *, level: float = 0.95, **options: Any
) -> Comparisons: ...
def compare(
    a: Snapshot, b: Snapshot, name: str | Iterable[str] | None = None, *, level: float = 0.95, **options: Any
) -> Comparison | Comparisons:
    """How far a flat name is higher in `b` than in `a`; for several, or by default the headlines, a table.

    Two `Clustered` snapshots are paired unit by unit, and others are taken as independent samples. Other
    keywords go to the metric.
    """
    check_level(level)
    for own in a, b:
        if not isinstance(own, Snapshot):
            raise TypeError(f"compare takes snapshots, which compute() gives, not {show(own)}")
    if isinstance(name, str):
        return _compare(a, b, name, level, options)
    if name is None:
        name = [shared for shared in a.headlines() if shared in b.headlines()]
        if not name:
            raise ValueError("the two have no headline metric in common: name the one to compare")
    return Comparisons([_compare(a, b, each, level, options) for each in name], level)


def _compare(a: Snapshot, b: Snapshot, name: str, level: float, options: Mapping[str, Any]) -> Comparison:
    sides = []
    for own in a, b:
        leaf, query = own._find(full_name(own, name))
        sides.append(_Side(leaf, query.given(options), leaf._value(query.given(options))))
    first, second = sides
    paired = all(side.leaf._can_pair(side.query) for side in sides)
    values, unknown = (first.value, second.value, second.value - first.value), (math.nan,) * 3
    found: Any = first.leaf._why_no_interval(first.query) or second.leaf._why_no_interval(second.query)
    if not (found or math.isfinite(values[2])):
        found = "one of the two has no finite value"
    with np.errstate(all="ignore"):
        found = found or (_paired if paired else _independent)(first, second, level)
    ends, reason = (unknown, found) if isinstance(found, str) else (tuple(map(float, found)), None)
    return Comparison._make((name, *values, *ends, paired, first.query.metric.direction, reason))


def _paired(first: _Side, second: _Side, level: float) -> tuple[float, float, float] | str:
    """A jackknife of the difference. A unit on one side only moves that side's value."""
    a, b = (side.leaf._left_out(side.query) for side in (first, second))
    if a.buckets != b.buckets:
        raise ValueError(f"units pair up only in as many buckets, and these have {a.buckets} and {b.buckets}")
    if reason := a.shortage or b.shortage:
        return reason
    keys = a.values | b.values
    values = {key: b.values.get(key, second.value) - a.values.get(key, first.value) for key in keys}
    rows = {key: max(a.rows.get(key, 0), b.rows.get(key, 0)) for key in keys}
    spread, (least, most) = LeftOut(values, rows, a.buckets).spread(), first.query.metric.range
    width = most - least if math.isfinite(most - least) else max(abs(first.value), abs(second.value))
    # Bias and binned scores leave a range of differences, even without sampling error.
    (a_low, a_high), (b_low, b_high) = (side.leaf._bounds(side.query) for side in (first, second))
    low, high = b_low - b.bias - a_high, b_high - a_low + a.bias
    margin, p_value = (
        jackknife.margin(spread, width, level),
        jackknife.p_value(max(low, -high), spread, width),
    )
    # Only the end that is further from 0 allows for skew, so that the interval agrees with the p-value.
    side = np.sign(second.value - first.value)
    tail = side * jackknife.long_tail(spread, side, level)
    low, high = low - margin + min(tail, 0), high + margin + max(tail, 0)
    return max(low, least - most), min(high, most - least), p_value


def _independent(first: _Side, second: _Side, level: float) -> tuple[float, float, float] | str:
    ends = {}
    for own_level in {level, _P_VALUE_LEVEL}:
        found = [side.leaf._interval(side.query, own_level) for side in (first, second)]
        if any(math.isnan(one.low) for one in found):
            return found[0].reason or found[1].reason or "one of the two has no interval"
        a, b = (first.value, *found[0]), (second.value, *found[1])
        ends[own_level] = gaps.least_difference(b, a), -gaps.least_difference(a, b)
    difference = second.value - first.value
    margin = abs(difference - ends[_P_VALUE_LEVEL][difference < 0])
    z = intervals.normal_quantile(_P_VALUE_LEVEL) * abs(difference) / margin if difference else 0
    return *ends[level], math.erfc(z / math.sqrt(2))
