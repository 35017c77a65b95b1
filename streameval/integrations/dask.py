"""Evaluate a Dask DataFrame."""

from typing import Any

from streameval.accumulators import Accumulator, from_bytes
from streameval.errors import require
from streameval.integrations._frames import Columns, Job, merge_as_tree, merge_states

dask = require("dask", "dask")


def evaluate(
    data: Any,
    accumulator: Accumulator,
    y_true: Columns,
    y_pred: Columns,
    *,
    sample_weight: str | None = None,
    mask: str | None = None,
    group: Columns | None = None,
    time: str | None = None,
) -> Accumulator:
    """Count every row of a Dask DataFrame into a new accumulator with the settings of `accumulator`.

    The other arguments name the columns that feed `update`; no other column is read.
    """
    job = Job(
        accumulator,
        data.columns,
        y_true=y_true,
        y_pred=y_pred,
        sample_weight=sample_weight,
        mask=mask,
        group=group,
        time=time,
    )
    count = dask.delayed(job.count)
    states = [count([partition]) for partition in data[job.columns].to_delayed()]
    return from_bytes(merge_as_tree(states, dask.delayed(merge_states)).compute())
