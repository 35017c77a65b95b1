"""An accumulator's mutable state. Every change goes through here, and affects all parts or none."""

import operator
import threading
from collections import deque
from collections.abc import Callable, Sequence
from itertools import starmap
from typing import Any, TypeVar

from streameval.accumulators import limits
from streameval.accumulators.plan import Plan
from streameval.state.log import Log
from streameval.state.part import Frozen, Part
from streameval.state.table import Operation
from streameval.state.tally import Tally

Stage = Callable[[int, Part], list[Operation]]  # For a part and its index, the operations of a change.
Result = TypeVar("Result")

REENTERED = "a signal handler may read an accumulator that it has interrupted, but not change it"


class Counts:
    """For each part of the plan, tables and a log. The first `_used` rows of the logs are counted.

    `temporary` counts take one thread's share of a batch.
    """

    def __init__(self, plan: Plan, tallies: Sequence[Tally] = (), temporary: bool = False) -> None:
        self._plan, self._lock, self._is_changing = plan, threading.RLock(), False
        self._spare_keys = [(0, 0)] * len(plan.parts)
        self._start([Part(own, tallies[at : at + 1], temporary) for at, (_, own) in enumerate(plan.parts)])

    def _start(self, parts: list[Part]) -> None:
        self._logs: Sequence[Log]
        self._log_type: Any  # None means that new logs are needed.
        self._parts, self._logs, self._log_type, self._used = parts, (), None, 0

    def _exclusively(self, change: Callable[..., Result], *arguments: Any) -> Result:
        with self._lock:
            if self._is_changing:  # This thread holds the lock already, so a signal handler is calling.
                raise RuntimeError(REENTERED)
            try:
                self._is_changing = True
                return change(*arguments)
            finally:
                self._is_changing = False

    def _change(self, stage: Stage | None, merging: bool = True) -> None:
        """Add the logs to the tables, and then make this change, if any. Call it `_exclusively`."""
        if self._used:
            add_log = self._log_rows(0, self._used)
            staged = [operation for at, part in enumerate(self._parts) for operation in add_log(at, part)]
            run_at_once([*staged, (setattr, self, "_used", 0)])
        is_done = stage is None
        try:
            if stage is not None:
                run_at_once(self._within_limits(stage, merging))
                is_done = True
        finally:  # Compacting also drops the keys and weight columns that a refused batch left behind.
            for at, part in enumerate(self._parts):
                if not is_done or part.needs_compaction:
                    run_at_once(self._replacing(at, part.tidied() if is_done else part.compacted()))

    def _within_limits(self, stage: Stage, merging: bool) -> list[Operation]:
        """The change's operations. A part that might exceed a limit is replaced by a checked copy."""
        staged = []
        for at, part in enumerate(self._parts):
            operations = stage(at, part)
            if part.may_exceed_limits(merging):
                added, before = self._tried(at, stage), part.compacted()
                after = before.compacted(added)
                totals = before.freeze().total(), after.freeze().total()
                limits.check(part.layout, *totals, merging, self._spare_keys[at])
                operations = self._replacing(at, after)
            staged += operations
        return staged

    def _log_rows(self, start: int, stop: int) -> Stage:
        logs, kinds = self._logs, self._plan.parts
        return lambda at, part: part.stage_log(logs[at], slice(start, stop), kinds[at][0].additions)

    def _tried(self, at: int, stage: Stage) -> Tally:
        """What a change would add to a part. The part itself is not changed."""
        trial = self._parts[at].blank()
        run_at_once(stage(at, trial))
        return trial.freeze().total()

    def _replacing(self, at: int, part: Part) -> list[Operation]:
        """Replace a part. The empty logs are dropped too, since they use the old part's key codes."""
        return [(self._parts.__setitem__, at, part), (setattr, self, "_log_type", None)]

    def _absorb(self, states: Sequence[Sequence[Tally]], merging: bool = True) -> None:
        self._exclusively(
            self._change, lambda at, part: part.stage_merge([own[at] for own in states]), merging
        )

    def _tallies(self) -> list[Tally]:
        parts = self._frozen(Part.freeze)
        totals = [frozen.total() for frozen in parts]
        for at, frozen in enumerate(parts):
            if len(frozen.merged) > 1 and not frozen.pieces:
                with self._lock:
                    self._parts[at].keep_sum(frozen.merged, totals[at])
        return totals

    def _frozen(self, freeze: Callable[[Part], Frozen]) -> list[Frozen]:
        with self._lock:
            if self._used and not self._is_changing:
                self._exclusively(self._change, None)
            for at, part in enumerate(() if self._is_changing else self._parts):
                if part.is_large and part.has_live_bins:  # Settle it, so that its sum can replace it.
                    self._exclusively(run_at_once, self._replacing(at, part.settled()))
            found = list(map(freeze, self._parts))
            if self._used:  # A signal handler has interrupted a change, and must make none itself.
                for at, frozen in enumerate(found):
                    frozen.merged.append(self._tried(at, self._log_rows(0, self._used)))
        return found


def run_at_once(operations: list[Operation]) -> None:
    # The loop and the calls are all C. Signal handlers run only between bytecodes, so none can split this.
    deque(starmap(operator.call, operations), maxlen=0)
