"""The verbs, written once for every accumulator."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, Self, TypeVar

from streameval.accumulators import codec, forks, polling
from streameval.accumulators.counter import Counter
from streameval.accumulators.plan import Plan
from streameval.atomic import write_atomically
from streameval.errors import MergeError
from streameval.inputs.batch import show
from streameval.snapshots import Snapshot
from streameval.state.tally import Tally

Result = TypeVar("Result", bound=Snapshot, covariant=True)


class Accumulator(Counter, Generic[Result]):
    """Counts batches, merges with its like, and travels as bytes. Safe under threads and forks."""

    __hash__ = None  # type: ignore[assignment]

    def __init_subclass__(cls) -> None:
        if cls.__module__.startswith("streameval."):  # Loading must not run a user's subclass.
            codec.kinds[cls.__name__] = cls

    def __init__(self, plan: Plan, tallies: Sequence[Tally] = ()) -> None:
        super().__init__(plan, tallies)
        self._published = False
        forks.watch(self)

    @classmethod
    def _of(cls, plan: Plan, tallies: Sequence[Tally] = ()) -> Any:
        accumulator = object.__new__(codec.kinds[plan.kind] if cls is Accumulator else cls)
        Accumulator.__init__(accumulator, plan, tallies)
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
        self._absorb([other._tallies() for other in others], merging=True)
        return self

    def __iadd__(self, other: Self) -> Self:
        return self.merge(other)

    def __add__(self, other: Self) -> Self:
        return self.copy().merge(other) if isinstance(other, Accumulator) else NotImplemented

    def __eq__(self, other: object) -> bool:
        return self.to_bytes() == other.to_bytes() if isinstance(other, Accumulator) else NotImplemented

    def copy(self) -> Self:
        return self._of(self._plan, self._tallies())

    def empty_copy(self) -> Self:
        """The same settings, with nothing counted."""
        return self._of(self._plan)

    def reset(self) -> None:
        self.drain()

    def drain(self) -> Self:
        """Return an accumulator of all that was counted, and reset, in one step."""
        drained = self.empty_copy()
        with self._lock:
            if self._published:
                raise RuntimeError("reset and drain would lose published counts: close the publisher first")
            self._hand_over(drained)
        return drained

    @contextmanager
    def published(self) -> Iterator[None]:
        """For a publisher: meanwhile counts only grow, and a forked child starts with none."""
        with self._lock:
            if self._published:
                raise RuntimeError("this accumulator is already being published")
            self._published = True
        try:
            yield
        finally:
            self._published = False

    def to_bytes(self) -> bytes:
        return codec.encode(self._plan, self._tallies())

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write `to_bytes()` atomically: whatever happens, the file is the old one or the new."""
        write_atomically(path, self.to_bytes())

    def __reduce__(self) -> tuple[Callable[[bytes], Any], tuple[bytes]]:
        return from_bytes, (self.to_bytes(),)

    def __repr__(self) -> str:
        return self._plan.describe()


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
