"""Accumulators that wrap others, using them as templates."""

from collections.abc import Callable, Iterable, Set
from datetime import timedelta
from numbers import Integral
from typing import Any

from streameval.accumulators import polling
from streameval.accumulators.arguments import whole_number
from streameval.accumulators.base import Accumulator, Result, template_of
from streameval.accumulators.plan import Plan
from streameval.accumulators.settings import member
from streameval.durations import to_microseconds, to_text
from streameval.errors import show
from streameval.snapshots import CollectionSnapshot, GroupedSnapshot
from streameval.state.layout import Steps
from streameval.state.tally import only_groups

MAX_STEPS = 100_000
MAX_DEPTH = 8
LEAST_BUCKETS, MAX_BUCKETS = 16, 1024


class Wrapper(Accumulator[Result]):
    def series(self, span: Any = None, end: Any = None) -> Any:
        """A `Series` of one snapshot per step, or for windows that differ, a mapping of one per member.

        Empty steps are included. With `span="occupied"` the first is the oldest with rows.
        """
        return polling.series(self._plan, self._tallies(), span, end)

    def member(self, path: str) -> Any:
        """A copy of one member of a `Collection`, such as "a" or "a/b", in the wrappers around it."""
        return Accumulator._of(*member(self._plan, self._tallies(), path))

    def _only_groups(self, wanted: Callable[[Any], bool]) -> Any:
        """A copy with only the groups whose keys are wanted. Every member must be grouped."""
        parts = zip(self._plan.parts, self._tallies(), strict=True)
        return self._of(self._plan, [only_groups(layout, tally, wanted) for (_, layout), tally in parts])

    def _with_members(self, **members: Accumulator[Any]) -> Any:
        """The reverse of `member`: this collection, from members that were counted apart."""
        return self._of(self._plan, [tally for name in sorted(members) for tally in members[name]._tallies()])


class Window(Wrapper[Result]):
    """The recent part of a stream: `span` in steps of `step`, both durations or both numbers of rows."""

    def __init__(
        self, accumulator: Accumulator[Result], *, span: str | timedelta | int, step: str | timedelta | int
    ) -> None:
        inner = template_of(accumulator)._plan
        if inner.windowed:
            raise ValueError("a Window cannot hold another Window; put both in a Collection")
        by_rows = isinstance(span, Integral)
        if by_rows != isinstance(step, Integral):
            raise ValueError(
                f"span and step must both be durations or both count rows, not {span!r} and {step!r}"
            )
        whole, length = (
            whole_number(value, name, 1, 2**53) if by_rows else to_microseconds(value, name)
            for name, value in (("span", span), ("step", step))
        )
        if whole % length:
            raise ValueError(
                f"span must be a whole number of steps, but {span!r} is not a multiple of {step!r}"
            )
        if whole // length > MAX_STEPS:
            raise ValueError(
                f"span / step is {whole // length:,}, over the limit of {MAX_STEPS:,}: use a longer step"
            )
        settings = (
            {"span": whole, "step": length} if by_rows else {"span": to_text(whole), "step": to_text(length)}
        )
        steps = Steps(length, whole // length, by_rows)
        parts = [(kind, layout._replace(steps=steps)) for kind, layout in inner.parts]
        super().__init__(Plan("Window", settings, {"": inner}, parts))

    @property
    def step(self) -> timedelta | int:
        steps = self._plan.parts[0][1].steps
        assert steps
        return steps.length if steps.by_rows else timedelta(microseconds=steps.length)

    @property
    def span(self) -> timedelta | int:
        steps = self._plan.parts[0][1].steps
        assert steps
        return self.step * steps.kept

    @property
    def expired(self) -> int:
        """How many rows were counted and are no longer kept."""
        return max(int(tally.expired.rows.sum()) for tally in self._tallies())


class Grouped(Wrapper[GroupedSnapshot]):
    """The same counts for each value of `group=`. `by` names the key, or each of its parts."""

    def __init__(
        self,
        accumulator: Accumulator[Any],
        by: str | Iterable[str] | None = None,
        *,
        max_groups: int = 10_000,
    ) -> None:
        names = () if by is None else _key_names(by)
        inner, limit = template_of(accumulator)._plan, whole_number(max_groups, "max_groups", 1, 2**31 - 1)
        if inner.grouped:
            raise ValueError("a Grouped cannot hold another Grouped; pass a tuple of columns as group=")
        parts = [
            (
                kind,
                layout._replace(
                    max_groups=limit,
                    key_names=names,
                    steps=layout.steps and layout.steps._replace(by_group=True),
                ),
            )
            for kind, layout in inner.parts
        ]
        settings: dict[str, Any] = {"max_groups": limit} | ({"by": list(names)} if names else {})
        super().__init__(Plan("Grouped", settings, {"": inner}, parts))


def _key_names(by: Any) -> tuple[str, ...]:
    names = tuple(by) if isinstance(by, Iterable) and not isinstance(by, str | Set) else (by,)
    if not names or not all(isinstance(name, str) and name for name in names) or len(set(names)) < len(names):
        raise ValueError(f"by must be a name or a list of different names, not {show(by)}")
    return tuple(map(str, names))


class Clustered(Wrapper[Result]):
    """The same values, with intervals that allow for the rows of one `unit=` being alike.

    Each unit is hashed into one of the `buckets`. By default a unit is one entry of the truth's first axis.
    """

    def __init__(self, accumulator: Accumulator[Result], *, buckets: int = 64) -> None:
        inner = template_of(accumulator)._plan
        count = whole_number(buckets, "buckets", LEAST_BUCKETS, MAX_BUCKETS)
        if inner.clustered:
            raise ValueError("a Clustered cannot hold another Clustered; pass the larger unit as unit=")
        parts = [(kind, layout._replace(buckets=count)) for kind, layout in inner.parts]
        super().__init__(Plan("Clustered", {"buckets": count}, {"": inner}, parts))


class Collection(Wrapper[CollectionSnapshot]):
    """Named accumulators, all fed by one call."""

    def __init__(self, /, **accumulators: Accumulator[Any]) -> None:
        if not accumulators:
            raise ValueError("a Collection needs members: Collection(name=accumulator, ...)")
        for name in accumulators:
            if not name or "/" in name or not name.isprintable():
                raise ValueError(f"a member's name must be printable and without '/', not {show(name)}")
        members = {name: template_of(accumulator)._plan for name, accumulator in accumulators.items()}
        plan = Plan(
            "Collection", {}, members, [part for name in sorted(members) for part in members[name].parts]
        )
        if len({layout.key_names for _, layout in plan.parts} - {()}) > 1:
            raise ValueError(
                "all members get the same group=, so they need the same by=: group by all the keys, and"
                " choose among them with the snapshot's by()"
            )
        if plan.depth > MAX_DEPTH:
            raise ValueError(f"collections nest at most {MAX_DEPTH} deep")
        super().__init__(plan)
