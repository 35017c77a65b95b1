"""The verbs, written once for every accumulator."""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, Self, TypeVar

from streameval import forks
from streameval.accumulators import codec, polling
from streameval.accumulators.counter import Counter
from streameval.accumulators.counts import run_at_once
from streameval.accumulators.plan import Plan
from streameval.atomic import write_atomically
from streameval.errors import MergeError, show
from streameval.snapshots import Snapshot
from streameval.state.keys import has_parts
from streameval.state.layout import NO_VANTAGE
from streameval.state.part import Part
from streameval.state.tally import Tally

Result = TypeVar("Result", bound=Snapshot, covariant=True)


class Accumulator(Counter, Generic[Result]):
    """Counts batches, merges with its like, and travels as bytes. Safe under threads and forks."""

    __hash__ = None  # type: ignore[assignment]

    def __init_subclass__(cls) -> None:
        # Loading must not run a user's subclass of another accumulator.
        is_new_kind = Accumulator in cls.__bases__ and not _is_built_in(codec.kinds.get(cls.__name__))
        if is_new_kind or _is_built_in(cls):
            codec.kinds[cls.__name__] = cls

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.shared())
        forks.watch(self)

    @classmethod
    def _of(cls, plan: Plan, tallies: Sequence[Tally] = ()) -> Any:
        accumulator = object.__new__(codec.kinds[plan.kind] if cls is Accumulator else cls)
        Counter.__init__(accumulator, plan, tallies)
        forks.watch(accumulator)
        return accumulator

    @property
    def kind(self) -> str:
        return self._plan.kind

    @property
    def windowed(self) -> bool:
        """Whether this is, or holds, a `Window`."""
        return self._plan.windowed

    @property
    def is_empty(self) -> bool:
        return not any(tally.tables[0].size for tally in self._tallies())

    def compute(self, span: Any = None, end: Any = None) -> Result:
        """An immutable snapshot of whole batches. `span` and `end` choose the steps of a `Window`."""
        return polling.snapshot(self._plan, self._tallies(), span, end)  # type: ignore[return-value]

    def merge(self, *others: Self) -> Self:
        """Add the others' counts to this one, all or none, and return it."""
        for other in others:
            self._plan.check_same(_checked(other)._plan)
            if self._plan.in_order:
                raise MergeError("a Window of rows cannot merge: rows from two streams have no order")
        counts = [other._tallies() for other in others]
        if names := self._plan.key_names:
            unnamed = (own for other, own in zip(others, counts, strict=True) if not other._plan.key_names)
            if not all(
                has_parts(key, len(names)) for own in unnamed for tally in own for key in tally.groups
            ):
                raise MergeError(f"cannot merge: some keys do not have one part for each of {list(names)}")
        self._absorb(counts)
        for other in others:
            if other._plan.vantage is not NO_VANTAGE:
                self._plan = self._plan.seen_from(self._plan.vantage.merged(other._plan.vantage))
        return self

    def __iadd__(self, other: Self) -> Self:
        return self.merge(other)

    def __add__(self, other: Self) -> Self:
        return self.copy().merge(other) if isinstance(other, Accumulator) else NotImplemented

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Accumulator):
            return NotImplemented
        ours, theirs = (
            codec.encode(own._plan.seen_from(NO_VANTAGE), own._counts_alone(), sort_members=True)
            for own in (self, other)
        )
        return ours == theirs

    def _counts_alone(self) -> list[Tally]:
        return [tally._replace(has_sequences=False) for tally in self._tallies()]

    def copy(self) -> Self:
        copy = self._of(self._plan, self._tallies())
        copy._next_unit = self._next_unit
        return copy

    def empty_copy(self) -> Self:
        """The same settings, with nothing counted."""
        return self._of(self._plan.seen_from(NO_VANTAGE))

    def reset(self) -> None:
        with self._lock:
            self.drain()
            self._next_unit = 0

    def drain(self) -> Self:
        """Return an accumulator of all that was counted, and reset, in one step."""
        drained = self._of(self._plan)

        def swap() -> None:
            if self._is_published:
                raise RuntimeError("reset and drain would lose published counts: close the publisher first")
            self._change(None)
            self._parts, drained._parts, self._log_type = drained._parts, self._parts, None
            self._plan = self._plan.seen_from(NO_VANTAGE)

        self._exclusively(swap)
        return drained

    @property
    def _is_published(self) -> bool:
        return self._parts[0].unpublished is not None

    @contextmanager
    def published(self) -> Iterator["Unpublished"]:
        """For a publisher: meanwhile counts only grow, and a forked child starts with none."""

        def start() -> None:
            if self._is_published:
                raise RuntimeError("this accumulator is already being published")
            self._change(None)
            self._unpublished_from_here()

        self._exclusively(start)
        try:
            yield Unpublished(self)
        finally:
            with self._lock:
                run_at_once([(setattr, part, "unpublished", None) for part in self._parts])

    def _unpublished_from_here(self) -> None:
        parts = [part.compacted() for part in self._parts]
        for part in parts:
            part.unpublished = []
        self._parts, self._log_type = parts, None

    def _after_fork(self) -> None:
        self._lock, self._is_changing = threading.RLock(), False
        if self._is_published:  # Its counts are the parent's to publish.
            self._start([Part(layout) for _, layout in self._plan.parts])
            self._unpublished_from_here()

    def to_bytes(self) -> bytes:
        return codec.encode(self._plan, self._tallies())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `to_bytes()` atomically: whatever happens, the file is the old one or the new."""
        write_atomically(path, self.to_bytes())

    def __reduce__(self) -> tuple[Callable[[bytes], Any], tuple[bytes]]:
        return from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        count = max(int(tally.tables[0].rows.sum()) for tally in self._tallies())
        return f"<{self._plan.describe()} count={count}>" if count else self._plan.describe()


class Unpublished:
    """What an accumulator has counted or merged since a publisher last took that."""

    def __init__(self, accumulator: Accumulator[Any]) -> None:
        self._accumulator = accumulator

    def take(self, into: list[Any]) -> None:
        """Append an accumulator of those rows, and forget that they are new, in one step.

        Raises RuntimeError in a signal handler that has interrupted a change.
        """
        owner = self._accumulator

        def take() -> None:
            owner._change(None)
            parts, tallies = zip(*(part.published() for part in owner._parts), strict=True)
            taken = Accumulator._of(owner._plan, tallies)
            run_at_once(
                [(into.append, taken), (vars(owner).update, {"_parts": list(parts), "_log_type": None})]
            )

        owner._exclusively(take)

    def peek(self) -> Accumulator[Any]:
        """The same rows, which stay new. This works at any moment."""
        frozen = self._accumulator._frozen(Part.freeze_unpublished)
        return Accumulator._of(self._accumulator._plan, [part.total() for part in frozen])


def _is_built_in(kind: type | None) -> bool:
    return kind is not None and kind.__module__.startswith("streameval.")


def merge(accumulators: Iterable[Accumulator[Result]]) -> Accumulator[Result]:
    """A new accumulator of all their counts. They are read one at a time."""
    total = None
    for accumulator in accumulators:
        total = _checked(accumulator).copy() if total is None else total.merge(accumulator)
    if total is None:
        raise MergeError("there is nothing to merge, so the kind and settings are unknown")
    return total


def from_bytes(data: bytes | bytearray | memoryview) -> Accumulator[Any]:
    """The accumulator that `to_bytes` gave these for. Runs no code, and raises `StateError` for all else."""
    return Accumulator._of(*codec.decode(data))


def merge_bytes(states: Sequence[bytes]) -> Accumulator[Any]:
    """`merge(map(from_bytes, states))`. Small states are summed first, and their tables checked as one."""

    def loaded() -> Iterator[Accumulator[Any]]:
        for start in range(0, len(states), 128):
            some = states[start : start + 128]
            total = codec.decode_sum(some) if len(some) > 1 and sum(map(len, some)) < 2**21 else None
            yield from map(from_bytes, some) if total is None else [Accumulator._of(*total)]

    return merge(loaded())


def load(path: str | os.PathLike[str]) -> Accumulator[Any]:
    with open(path, "rb") as file:
        return from_bytes(codec.read(file))


def _checked(other: Any) -> Accumulator[Any]:
    if not isinstance(other, Accumulator):
        fix = "; read bytes with se.from_bytes first" if isinstance(other, bytes) else ""
        raise MergeError(f"only accumulators merge, not a {type(other).__name__}{fix}")
    return other


def template_of(accumulator: Any) -> Accumulator[Any]:
    """An empty copy of an accumulator that was passed for its settings alone."""
    if not isinstance(accumulator, Accumulator):
        raise TypeError(f"expected an accumulator, such as ConfusionMatrix(3), not {show(accumulator)}")
    if not accumulator.is_empty:
        raise ValueError("the accumulator is only a template, but it holds counts: pass its empty_copy()")
    return accumulator.empty_copy()
