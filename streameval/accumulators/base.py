"""The verbs, written once for every accumulator."""

import os
import threading
import time as clock
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Generic, Self, TypeVar

from streameval.accumulators import codec, polling, staging
from streameval.accumulators.plan import Plan, Shortcut
from streameval.atomic import write_atomically
from streameval.durations import SECOND
from streameval.errors import InputError, MergeError
from streameval.inputs.batch import ABSENT, Batch
from streameval.inputs.chunks import chunk, length_of, rows_a_chunk
from streameval.inputs.times import from_seconds
from streameval.kernels.threads import spread
from streameval.snapshots import Snapshot
from streameval.state.part import Part
from streameval.state.tally import Tally

Result = TypeVar("Result", bound=Snapshot, covariant=True)


def _decline(*_: Any) -> bool:
    return False


_CLOSED = Shortcut(_decline, lambda: False)


class Accumulator(Generic[Result]):
    """Counts batches, merges with its like, and travels as bytes. Safe under threads and forks."""

    __hash__ = None  # type: ignore[assignment]

    def __init_subclass__(cls) -> None:
        codec.kinds.setdefault(cls.__name__, cls)

    def __init__(self, plan: Plan, tallies: Sequence[Tally] = (), scratch: bool = False) -> None:
        self._plan, self._scratch, self._published = plan, scratch, False
        bases: Sequence[Tally | None] = tallies or [None] * len(plan.parts)
        self._parts = [
            Part(layout, base, scratch) for (_, layout), base in zip(plan.parts, bases, strict=True)
        ]
        self._shortcut, self._add, self._step = _CLOSED, _CLOSED.add, (0.0, 0.0)
        self._lock = threading.RLock()
        _living[id(self)] = self

    @classmethod
    def _of(cls, plan: Plan, tallies: Sequence[Tally] = (), scratch: bool = False) -> Any:
        accumulator = object.__new__(codec.kinds[plan.kind] if cls is Accumulator else cls)
        Accumulator.__init__(accumulator, plan, tallies, scratch)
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

    def update(
        self,
        y_true: Any,
        y_pred: Any,
        *,
        sample_weight: Any = None,
        mask: Any = None,
        time: Any = None,
        group: Any = ABSENT,
    ) -> None:
        """Count a batch, or one pair, whole or not at all. Rows where `mask` is false are not looked at."""
        if time is None and (group is ABSENT or group is None):
            with self._lock:
                if self._add(y_true, y_pred, sample_weight, mask):
                    return
        self._update(Batch(y_true, y_pred, sample_weight, mask, time, group), clock.time())

    def _update(self, batch: Batch, now: float) -> None:
        plan = self._plan
        if batch.time is not None and not plan.timed:
            raise InputError("nothing here uses it: wrap the accumulator in a Window of time", "time")
        if batch.group is not ABSENT and batch.group is not None and not plan.grouped:
            raise InputError("nothing here uses it: wrap the accumulator in Grouped", "group")
        if batch.group is ABSENT and plan.grouped:
            raise InputError("Grouped needs group=: one key for the batch, or one a row")
        if plan.has_shortcut and batch.time is None and self._try_new_shortcut(batch, now):
            return
        size = 0 if self._scratch else rows_a_chunk(batch, plan.most_scores, plan.class_axes)
        if not size:
            readings = staging.read(plan, batch, now)
            self._change(lambda index, part: part.stage(readings[index]))
        elif plan.in_order:
            with self._lock:
                scratch = self._of(plan, self._tallies(), scratch=True)
                scratch._feed(batch, now, range(0, length_of(batch), size))
                self._replace(self._of(plan, scratch._tallies()))
        else:
            shares = spread(
                lambda start, stop: self._count_share(batch, now, range(start, stop, size)),
                length_of(batch),
                size // 2 or 1,
            )
            self._change(lambda index, part: part.stage_merge([share[index] for share in shares]))

    def _count_share(self, batch: Batch, now: float, starts: range) -> list[Tally]:
        scratch = self._of(self._plan, scratch=True)
        for part, own in zip(scratch._parts, self._parts, strict=True):
            part.spare_keys = own.key_counts
        scratch._feed(batch, now, starts)
        return scratch._tallies()

    def _feed(self, batch: Batch, now: float, starts: range) -> None:
        for start in starts:
            piece = chunk(batch, start, min(start + starts.step, starts.stop))
            try:
                if piece.time is not None or not self._shortcut.add(
                    piece.y_true, piece.y_pred, piece.sample_weight, piece.mask
                ):
                    self._update(piece, now)
            except InputError as error:
                position = (error.position[0] + start, *error.position[1:]) if error.position else ()
                raise InputError(error.reason, error.argument, position) from None

    def _try_new_shortcut(self, batch: Batch, now: float) -> bool:
        """Open a shortcut, unless the one that just declined the batch is still the right one."""
        leaf, layout = self._plan.parts[0]
        with self._lock:
            if self._shortcut is not _CLOSED and (not layout.steps or self._step[0] <= now < self._step[1]):
                return False
            self._open(_CLOSED)
            part = staging.tidy(self._parts, 0)
            step = from_seconds(now) // layout.steps.length if layout.steps else 0
            shortcut = leaf.shortcut(part, part.slots(step, 0), max(length_of(batch), 1))  # type: ignore[arg-type]
            if shortcut is None:
                return False
            if layout.steps:
                self._step = step * layout.steps.length / SECOND, (step + 1) * layout.steps.length / SECOND
            self._open(shortcut)
            return shortcut.add(batch.y_true, batch.y_pred, batch.sample_weight, batch.mask)

    def _open(self, shortcut: Shortcut) -> None:
        # A window must look at the clock first, so only its own `update` may take its shortcut.
        self._shortcut, self._add = shortcut, _decline if self._plan.windowed else shortcut.add

    def _change(self, stage: staging.Stage, merging: bool = False) -> None:
        with self._lock:
            shortcut, part = self._shortcut, self._parts[0]
            self._open(_CLOSED)
            staging.apply(self._parts, stage, merging)
            if self._parts[0] is part and shortcut.is_current():
                self._open(shortcut)

    def _replace(self, other: "Accumulator[Any]") -> None:
        self._open(_CLOSED)
        self._parts = other._parts

    def _tallies(self) -> list[Tally]:
        with self._lock:
            frozen = [part.freeze() for part in self._parts]
        return [part.total() for part in frozen]

    def compute(self, span: Any = None, end: Any = None) -> Result:
        """An immutable snapshot of whole batches. `span` and `end` choose the steps of a `Window`."""
        return polling.snapshot(self._plan, self._tallies(), span, end)  # type: ignore[return-value]

    def merge(self, *others: Self) -> Self:
        """Add the others' counts to this one, all or none, and return it."""
        for other in others:
            self._plan.check_same(_checked(other)._plan)
            if self._plan.in_order:
                raise MergeError("a Window of rows cannot merge: rows from two streams have no order")
        tallies = [other._tallies() for other in others]
        self._change(lambda index, part: part.stage_merge([own[index] for own in tallies]), merging=True)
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
            self._open(_CLOSED)
            self._parts, drained._parts = drained._parts, self._parts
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


def load(path: str | os.PathLike[str]) -> Accumulator[Any]:
    with open(path, "rb") as file:
        return from_bytes(codec.read(file))


def _checked(other: Any) -> Accumulator[Any]:
    if not isinstance(other, Accumulator):
        fix = "; read bytes with se.from_bytes first" if isinstance(other, bytes) else ""
        raise MergeError(f"only accumulators merge, not a {type(other).__name__}{fix}")
    return other


# A fork waits for every lock, so that the child has whole batches and no lock that nobody will release.
_living: weakref.WeakValueDictionary[int, Accumulator[Any]] = weakref.WeakValueDictionary()
_forking = threading.local()


def _before_fork() -> None:
    _forking.held = []
    for _, reference in sorted(_living.data.copy().items()):  # type: ignore[attr-defined]
        if (accumulator := reference()) is not None and not accumulator._scratch:
            accumulator._lock.acquire()
            _forking.held.append(accumulator)


def _after_fork_in_parent() -> None:
    while _forking.held:
        _forking.held.pop()._lock.release()


def _after_fork_in_child() -> None:
    _forking.held = []
    for accumulator in list(_living.values()):
        accumulator._lock = threading.RLock()
        if accumulator._published:
            accumulator._replace(accumulator.empty_copy())


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_after_fork_in_parent, after_in_child=_after_fork_in_child
    )
