"""The general route of a change: read (unlocked; may refuse), stage (locked; may refuse), run."""

import operator
from collections import deque
from collections.abc import Callable, Sequence
from itertools import starmap
from typing import Any

from streameval.accumulators.plan import Plan
from streameval.errors import InputError, MergeError
from streameval.inputs.batch import ABSENT, Batch, show
from streameval.inputs.groups import read_groups
from streameval.inputs.times import from_seconds, read_steps
from streameval.state.keys import kinds_of
from streameval.state.layout import MAX_ROWS
from streameval.state.part import Part, Reading
from streameval.state.table import Operation
from streameval.state.tally import Tally

Stage = Callable[[int, Part], list[Operation]]

_NO_ROWS = Reading(0, (), None)


def read(plan: Plan, batch: Batch, now: float, parts: Sequence[Any] = ()) -> list[Reading]:
    """A reading for each of the plan's parts, or for `parts` in their place."""
    if batch.time is not None and not plan.timed:
        raise InputError("nothing here uses it: wrap the accumulator in a Window of time", "time")
    if batch.group is ABSENT and plan.grouped:
        raise InputError("Grouped needs group=: one key for the batch, or one a row")
    if batch.group is not ABSENT and batch.group is not None and not plan.grouped:
        raise InputError("nothing here uses it: wrap the accumulator in Grouped", "group")
    try:
        return _read(parts or plan.parts, batch, now)
    finally:
        batch.forget()


def _read(parts: Sequence[Any], batch: Batch, now: float) -> list[Reading]:
    readings = []
    for leaf, layout in parts:
        aligned = leaf.align(batch)
        rows, window = aligned.rows, layout.steps
        if not rows.size:
            readings.append(_NO_ROWS)
            continue
        groups = batch.shared(read_groups, rows) if layout.max_groups else None
        pooled = groups is None or len(groups.codes) == 1
        steps: Any = 0
        if window and window.by_rows:
            pooled = False
        elif window and batch.time is None:
            steps = from_seconds(now) // window.length
        elif window:
            steps = batch.shared(read_steps, rows, now, window.length)
            pooled = pooled and isinstance(steps, int)
        tables, columns = leaf.count(batch, aligned, pooled)
        readings.append(Reading(rows.size, tables, rows.weights, steps, groups, columns))
    return readings


def adding(readings: Sequence[Reading]) -> Stage:
    return lambda index, part: part.stage(readings[index])


def apply(parts: list[Part], stage: Stage, merging: bool, also: Sequence[Operation]) -> None:
    """Change all parts or none. When `merging`, the limits on labels and groups do not apply."""
    operations = list(also)
    try:
        for index in range(len(parts)):
            part = parts[index]
            staged = stage(index, part)
            if part.is_doubtful(merging):
                staged = [(parts.__setitem__, index, _try_on_copy(part, index, stage, merging))]
            operations += staged
    except BaseException:
        parts[:] = [part.rebuilt() for part in parts]  # Forget what was learnt for rows that never came.
        raise
    _run(operations)
    for index in range(len(parts)):
        tidy(parts, index)


def tidy(parts: list[Part], index: int) -> Part:
    if parts[index].is_cluttered:
        parts[index] = parts[index].rebuilt()
    return parts[index]


def _run(operations: list[Operation]) -> None:
    # C calling C: signal handlers run only between bytecodes, so no interrupt can split a batch.
    deque(starmap(operator.call, operations), maxlen=0)


def _try_on_copy(part: Part, index: int, stage: Stage, merging: bool) -> Part:
    """An index may hold keys that have no rows any more, so limits are judged on the counts themselves."""
    before = part.freeze().total()
    trial = part.rebuilt(before)
    _run(stage(index, trial))
    after = trial.freeze().total()
    error = MergeError if merging else InputError
    for name, keys in (("labels", after.labels), ("group keys", after.groups)):
        if len(kinds_of(keys)) > 1:
            other = next(key for key in reversed(keys) if len(kinds_of([keys[0], key])) > 1)
            rule = "tuples must be alike" if isinstance(other, tuple) else "text cannot be mixed with numbers"
            raise error(f"the {name} would hold both {show(keys[0])} and {show(other)}: {rule}")
    if after.rows >= MAX_ROWS:
        raise error(f"the total would pass the limit of {MAX_ROWS:,} rows")
    if not merging:
        _check_limits(part, before, after)
    return part.rebuilt(after)


def _check_limits(part: Part, before: Tally, after: Tally) -> None:
    limits = part.layout.max_labels, part.layout.max_groups
    for name, limit, spare in zip(("labels", "groups"), limits, part.spare_keys, strict=True):
        if len(getattr(after, name)) > max(limit, spare, len(getattr(before, name))):
            raise InputError(
                f"this batch would pass the limit of {limit:,} {name}; if they are really {name},"
                f" and not ids or scores, raise max_{name}="
            )
