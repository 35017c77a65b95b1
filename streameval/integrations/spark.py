"""Evaluate a Spark DataFrame."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from streameval.accumulators import Accumulator, from_bytes
from streameval.errors import require
from streameval.integrations._frames import FAN_IN, Columns, PartitionJob, merge_states, our_own_errors

pyspark = require("pyspark", "spark")
pyarrow = require("pyarrow", "spark")

# Spark Connect cannot tell how many partitions there are. This leaves the driver one state in 1,024.
LEVELS = 2
SCHEMA = "node long, state binary"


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
    """Count every row of a Spark DataFrame into a new accumulator with the settings of `accumulator`.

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
    columns = [_plain_column(data, name).alias(f"c{index}") for index, name in enumerate(job.columns)]
    # This setting decides which Arrow type Spark expects for "binary".
    large = data.sparkSession.conf.get("spark.sql.execution.arrow.useLargeVarTypes", "false")
    binary = pyarrow.large_binary() if large.strip().lower() == "true" else pyarrow.binary()
    states = data.select(columns).mapInArrow(partial(_count, job, binary), SCHEMA)
    for _ in range(LEVELS):
        states = states.groupBy("node").applyInArrow(_merge, SCHEMA)
    with our_own_errors():
        return from_bytes(merge_states(job.empty, *(bytes(row.state) for row in states.collect())))


def _plain_column(data: Any, name: str) -> Any:
    """The column of exactly that name, dots and all, with an MLlib vector made an array."""
    column = data["`" + name.replace("`", "``") + "`"]
    if type(data.schema[name].dataType).__name__ == "VectorUDT":
        return require("pyspark.ml.functions", "spark").vector_to_array(column)
    return column


def _count(job: PartitionJob, binary: Any, batches: Iterator[Any]) -> Iterator[Any]:
    state = job.count(batch.rename_columns(job.columns) for batch in batches)
    yield from _for_parent(pyspark.TaskContext.get().partitionId(), state, binary).to_batches()


def _merge(children: Any) -> Any:
    states = children["state"]
    return _for_parent(children["node"][0].as_py(), merge_states(*states.to_pylist()), states.type)


def _for_parent(node: int, state: bytes, binary: Any) -> Any:
    return pyarrow.table({"node": [node // FAN_IN], "state": pyarrow.array([state], binary)})
