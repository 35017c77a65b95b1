"""What a store must know of accumulators whose settings change between deployments."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

from streameval.accumulators import settings
from streameval.accumulators.base import Accumulator, merge
from streameval.state.tally import as_of as as_of


def settings_digest(accumulator: Accumulator[Any]) -> str:
    return settings.digest(accumulator._plan)


def can_merge(accumulator: Accumulator[Any]) -> bool:
    """False if it holds a window of rows, which merges with nothing."""
    return not accumulator._plan.in_order


def rows_counted(accumulator: Accumulator[Any]) -> float:
    """The number of rows, including those that a window has dropped."""
    return max(tally.rows for tally in accumulator._tallies())


def cells_held(accumulator: Accumulator[Any]) -> int:
    return sum(tally.size for tally in accumulator._tallies())


def window_members(accumulator: Accumulator[Any]) -> list[str]:
    """The paths of the members that are windows; [""] if it is one itself."""
    return list(settings.window_paths(accumulator._plan))


def common_template(accumulators: Sequence[Accumulator[Any]]) -> Accumulator[Any]:
    """An empty accumulator that can hold the counts of all. Raises `MergeError` if there is none."""
    return Accumulator._of(reduce(settings.common_plan, (each._plan for each in accumulators)))


def merge_widely(accumulators: Sequence[Accumulator[Any]]) -> Accumulator[Any]:
    """Like `merge`, but limits may differ, and a confusion matrix may have gained declared classes."""
    if len(accumulators) == 1:
        return accumulators[0]
    plan = common_template(accumulators)._plan
    return merge(
        Accumulator._of(plan, settings.convert(each._tallies(), each._plan, plan)) for each in accumulators
    )
