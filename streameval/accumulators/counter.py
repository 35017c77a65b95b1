"""`update`, written once: the lock, and the routes that a batch can take."""

import threading
import time as clock
from collections.abc import Sequence
from typing import Any

from numpy import ndarray

from streameval.accumulators import on_device, staging
from streameval.accumulators.backlog import Backlog
from streameval.accumulators.lanes import SCALARS
from streameval.accumulators.plan import Plan, Shortcut
from streameval.durations import SECOND
from streameval.errors import InputError
from streameval.inputs.backends import backend_of
from streameval.inputs.batch import ABSENT, Batch
from streameval.inputs.chunks import chunk, length_of, rows_a_chunk
from streameval.inputs.device import ARGUMENTS, DeviceBatch, NotReducible
from streameval.inputs.times import from_seconds
from streameval.inputs.views import viewers
from streameval.kernels.threads import spread
from streameval.state.part import Part
from streameval.state.table import Operation
from streameval.state.tally import Tally

_UNVIEWED_GROUPS = frozenset((ndarray, tuple, type(ABSENT)))  # A tuple is one of columns.


class Counter:
    """The changing state of an accumulator. A `scratch` one counts one thread's share of a large batch.

    A plain batch takes the leaf's shortcut; a scalar row or a small batch joins the backlog; a large one is
    cut into chunks for scratch counters; and all else, with all refusals, takes the general route.
    """

    def __init__(self, plan: Plan, tallies: Sequence[Tally] = (), scratch: bool = False) -> None:
        self._plan, self._scratch, self._limits = plan, scratch, plan.view_limits
        self._lock = threading.RLock()
        self._start(tallies)

    def _start(self, tallies: Sequence[Tally] = ()) -> None:
        bases = tallies or [Tally.empty(layout) for _, layout in self._plan.parts]
        parts = [
            Part(layout, base, self._scratch)
            for (_, layout), base in zip(self._plan.parts, bases, strict=True)
        ]
        self._shortcut: Shortcut | None
        self._shortcut, self._parts, self._backlog = None, parts, Backlog(self._plan)
        # In a window: when the shortcut's step starts and ends.
        self._step: tuple[float, float] | None = None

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
        """Count a batch, or one scalar pair, whole or not at all.

        Rows where `mask` is false are not looked at. `time` is for a `Window` and defaults to now;
        `group` is for `Grouped`. Each of the four holds one value a row, or one for all.
        """
        # All this is written out, since each call of a helper would add a tenth to a small update.
        if sample_weight is mask is time is None and group is ABSENT:
            if self._backlog.repeats and type(y_true) in SCALARS and type(y_pred) in SCALARS:
                try:
                    self._backlog.repeats[y_true][y_pred] += 1
                    return
                except KeyError:
                    pass
            weights, keep, when, key, for_now = None, None, None, ABSENT, True
        else:
            limits, for_now = self._limits, time is None and (group is ABSENT or group is None)
            weights = sample_weight
            if weights is not None and type(weights) is not ndarray:
                weights = viewers[type(weights)](weights, limits)
            keep = mask if mask is None or type(mask) is ndarray else viewers[type(mask)](mask, limits)
            when = time if time is None or type(time) is ndarray else viewers[type(time)](time, limits)
            key = group if type(group) in _UNVIEWED_GROUPS else viewers[type(group)](group, limits)
        truth = y_true if type(y_true) is ndarray else viewers[type(y_true)](y_true, self._limits)
        pred = y_pred if type(y_pred) is ndarray else viewers[type(y_pred)](y_pred, self._limits)
        with self._lock:
            if for_now and (shortcut := self._shortcut) is not None:
                step, add = self._step, shortcut.add
                if (step is None or step[0] <= clock.time() < step[1]) and add(truth, pred, weights, keep):
                    return
            views, now = (truth, pred, weights, keep, when, key), clock.time()
            if self._backlog.hold(views, now):
                return
        arguments = y_true, y_pred, sample_weight, mask, time, group
        if backend_of(y_pred) or backend_of(y_true):
            self._count_from_device(DeviceBatch(*arguments), now)
        else:
            self._count(Batch(*arguments), now, views)

    def _count_from_device(self, batch: DeviceBatch, now: float) -> None:
        with batch.backend.scope():
            try:
                reduced = on_device.read(self._plan, batch, now)
                if isinstance(reduced, Batch):
                    return self._count_fetched(reduced)
                self._change(staging.adding(reduced), merging=False)
                return None
            except (NotReducible, InputError):
                batch.forget()  # Only the batch as it came can word a refusal.
            self._count_fetched(batch.fetch((), ARGUMENTS)[0])

    def _count_fetched(self, batch: Batch) -> None:
        options = {name: getattr(batch, name) for name in ARGUMENTS[2:]}
        Counter.update(self, batch.y_true, batch.y_pred, **options)

    def _count(self, batch: Batch, now: float, views: Sequence[Any]) -> None:
        plan = self._plan
        if self._open_shortcut(batch, now) or self._scratch:  # Else `update` has tried it.
            with self._lock:
                if (shortcut := self._shortcut_for(batch, now)) and shortcut.add(*views[:4]):
                    return
        size = 0 if self._scratch else rows_a_chunk(batch, plan.most_rows, plan.most_scores, plan.class_axes)
        if not size:
            self._count_whole(batch, now, views)
        elif plan.in_order:
            with self._lock:
                scratch = Counter(plan, self._tallies(), scratch=True)
                scratch._count_chunks(batch, now, range(0, length_of(batch), size))
                self._start(scratch._tallies())
        else:

            def count_share(start: int, stop: int) -> list[Tally]:
                scratch = Counter(plan, scratch=True)
                for part, own in zip(scratch._parts, self._parts, strict=True):
                    part.spare_keys = own.key_counts
                scratch._count_chunks(batch, now, range(start, stop, size))
                return scratch._tallies()

            self._absorb(spread(count_share, length_of(batch), size // 2 or 1), merging=False)

    def _count_whole(self, batch: Batch, now: float, views: Sequence[Any]) -> None:
        """The general route."""
        readings = staging.read(self._plan, batch, now)
        with self._lock:
            keys_stay = self._change(staging.adding(readings), merging=False)
            if keys_stay and not self._scratch and (rows := min(reading.size for reading in readings)):
                self._backlog.remember(views, self._parts, rows)
                self._open_shortcut(batch, now)  # Or the backlog would take what it can count sooner.

    def _count_chunks(self, batch: Batch, now: float, starts: range) -> None:
        for start in starts:
            piece = chunk(batch, start, min(start + starts.step, starts.stop))
            views = piece.arguments[:4] if self._plan.has_shortcut else ()
            try:
                self._count(piece, now, [viewers[type(value)](value, self._limits) for value in views])
            except InputError as error:
                position = (error.position[0] + start, *error.position[1:]) if error.position else ()
                raise InputError(error.reason, error.argument, position) from None

    def _shortcut_for(self, batch: Batch, now: float) -> Shortcut | None:
        in_step = not self._step or self._step[0] <= now < self._step[1]
        return self._shortcut if in_step and _is_for_now(batch) else None

    def _open_shortcut(self, batch: Batch, now: float) -> bool:
        """For the present step, unless it is open or cannot take such a batch. Says whether it did."""
        if not (self._plan.has_shortcut and _is_for_now(batch)):
            return False
        with self._lock:
            if self._shortcut_for(batch, now):
                return False
            (leaf, layout), self._shortcut, step = self._plan.parts[0], None, 0
            if layout.steps:
                step, length = from_seconds(now) // layout.steps.length, layout.steps.length
                self._step = step * length / SECOND, (step + 1) * length / SECOND
            part = staging.tidy(self._parts, 0)
            self._shortcut = leaf.shortcut(part, part.slot(step, 0), length_of(batch))
            return self._shortcut is not None

    def _absorb(self, states: Sequence[Sequence[Tally]], merging: bool) -> None:
        self._change(lambda index, part: part.stage_merge([tallies[index] for tallies in states]), merging)

    def _change(self, stage: staging.Stage, merging: bool) -> bool:
        with self._lock:
            if self._backlog:
                self._clear_backlog()
            return self._apply(stage, merging)

    def _apply(self, stage: staging.Stage, merging: bool, *also: Operation) -> bool:
        """Says whether every label and group that was known still is."""
        shortcut, before, self._shortcut = self._shortcut, self._parts[:], None
        try:
            staging.apply(self._parts, stage, merging, also)
        finally:
            same_parts = self._parts == before
            if not same_parts and self._plan.has_limits:
                self._backlog.forget()
        if same_parts and shortcut and shortcut.is_current():
            self._shortcut = shortcut
        return same_parts or not self._plan.has_limits

    def _clear_backlog(self) -> None:
        self._backlog.close()
        for readings, remove in self._backlog.readings():
            self._apply(staging.adding(readings), True, *remove)

    def _tallies(self) -> list[Tally]:
        if self._lock._is_owned() and self._backlog:  # type: ignore[attr-defined]
            return self._tallies_midway()
        with self._lock:
            if self._backlog:
                self._clear_backlog()
            frozen = [part.freeze() for part in self._parts]
        return [part.total() for part in frozen]

    def _tallies_midway(self) -> list[Tally]:
        """For a signal handler that reads in the middle of a change, and so must change nothing."""
        copy = Counter(self._plan, [part.freeze().total() for part in self._parts], scratch=True)
        for readings, _ in self._backlog.readings():
            copy._apply(staging.adding(readings), merging=True)
        return copy._tallies()

    def _hand_over(self, other: "Counter") -> None:
        """Swap counts with a counter that no other thread has. The lock must be held."""
        self._shortcut = None
        self._parts, self._backlog, other._parts, other._backlog = (
            other._parts,
            other._backlog,
            self._parts,
            self._backlog,
        )


def _is_for_now(batch: Batch) -> bool:
    return batch.time is None and (batch.group is ABSENT or batch.group is None)
