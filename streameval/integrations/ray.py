"""Evaluate a Ray Dataset."""

from functools import partial
from typing import Any

import numpy as np

from streameval.accumulators import Accumulator, from_bytes
from streameval.errors import require
from streameval.integrations._frames import Columns, PartitionJob, merge_as_tree, merge_states, our_own_errors

ray = require("ray", "ray")
pyarrow = require("pyarrow", "ray")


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
    """Count every row of a Ray Dataset into a new accumulator with the settings of `accumulator`.

    The other arguments name the columns that feed `update`; no other column is read.
    """
    job = PartitionJob(
        accumulator,
        data.columns(fetch_if_missing=False),
        y_true=y_true,
        y_pred=y_pred,
        sample_weight=sample_weight,
        mask=mask,
        group=group,
        time=time,
        unit=unit,
    )
    counted = data.select_columns(job.columns).map_batches(
        partial(_count, job), batch_size=None, batch_format="pyarrow", zero_copy_batch=True
    )
    with our_own_errors():
        root = merge_as_tree([_table(job.empty), *counted.to_arrow_refs()], _merge.remote)
        table = ray.get(root) if isinstance(root, ray.ObjectRef) else root
    return from_bytes(table["state"][0].as_py())


def _count(job: PartitionJob, block: Any) -> Any:
    return _table(job.count([block], _decoded_column))


def _decoded_column(block: Any, name: str) -> Any:
    """Ray stores tensors flattened and Python objects pickled, in Arrow types of its own."""
    column = block[name]
    if not getattr(column.type, "extension_name", "").startswith("ray."):
        return column
    chunks = [chunk.to_numpy(zero_copy_only=False) for chunk in column.chunks if len(chunk)]
    return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)


@ray.remote
def _merge(*tables: Any) -> Any:
    states = [state for table in tables if len(table) for state in table["state"].to_pylist()]
    return _table(merge_states(*states)) if states else tables[0]


def _table(state: bytes) -> Any:
    return pyarrow.table({"state": pyarrow.array([state], pyarrow.large_binary())})
