"""Evaluate a Dask DataFrame."""

import operator
from contextlib import suppress
from typing import Any

from streameval.accumulators import Accumulator, from_bytes
from streameval.errors import require
from streameval.integrations._frames import Columns, PartitionJob, merge_as_tree, merge_states

dask = require("dask", "dask")
expressions = require("dask.dataframe.dask_expr", "dask")

# The operations of a Dask expression that pass a column on without looking at its values.
_CARRIERS = {
    "ArrowStringConversion",
    "Assign",
    "Concat",
    "Drop",
    "DropnaFrame",
    "Filter",
    "Partitions",
    "Projection",
    "Repartition",
    "ResetIndex",
    "SetIndex",
    "SortValues",
}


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
    unit: str | None = None,
) -> Accumulator:
    """Count every row of a Dask DataFrame into a new accumulator with the settings of `accumulator`.

    The other arguments name the columns that feed `update`; no other column is read.
    """
    job = PartitionJob(
        accumulator,
        data.columns,
        y_true=y_true,
        y_pred=y_pred,
        sample_weight=sample_weight,
        mask=mask,
        group=group,
        time=time,
        unit=unit,
    )
    count = dask.delayed(job.count)
    partitions = _with_objects_kept(data, job.columns)[job.columns].to_delayed()
    states = [count([partition]) for partition in partitions]
    return from_bytes(merge_as_tree(states, dask.delayed(merge_states)).compute())


def _with_objects_kept(data: Any, columns: list[str]) -> Any:
    """The frame, with these columns as they were before Dask printed their arrays, numbers or dates as text.

    A column that some operation has read stays text, since that operation was written for text.
    """
    nodes = list(data.expr.walk())
    unread = set(columns)
    for node in nodes:
        if type(node).__name__ == "Merge":
            unread -= {*dask.core.flatten([node.left_on, node.right_on])}
        elif type(node).__name__ not in _CARRIERS:
            for source in node.dependencies():
                with suppress(NotImplementedError):  # A delayed value has no columns.
                    unread -= set(source.columns)
    expression = data.expr
    for node in nodes:
        if type(node).__name__ == "FromPandas":
            original = node.substitute_parameters({"pyarrow_strings_enabled": False})
        elif type(node).__name__ == "ArrowStringConversion":
            original = node.frame
        else:
            continue
        before, after = expressions.new_collection(original), expressions.new_collection(node)
        if before.ndim != 2:
            continue
        objects = before.columns[before.dtypes == "object"]
        if unread.intersection(objects):
            others = {name: after.dtypes[name] for name in objects if name not in unread}
            if others:  # Dask would move a filter in front of a plain astype.
                before = before.map_partitions(operator.methodcaller("astype", others))
            expression = expression.substitute(node, before.expr)
    return expressions.new_collection(expression)
