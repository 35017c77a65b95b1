"""Workers: ranks, engines and the store."""

import multiprocessing
import pickle
import statistics
import tempfile
import timeit
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import torchmetrics.classification as tm

import streameval as se
from benchmarks import data
from benchmarks.harness import Contender, Gauge, Race, duration, rounded
from streameval.integrations._frames import FAN_IN, merge_as_tree, merge_states
from streameval.integrations.torch import all_merge
from tests.integrations import local

RANKS = 4
FILES, ROWS_A_FILE, CLASSES = 20, 5_000_000, 10
SYNCS_A_CALL = 10  # So that waking the ranks is a small part of the time.


def workloads() -> Iterator[Race | Gauge]:
    for classes in (10, 1000):
        name = f"`all_merge` {SYNCS_A_CALL} times, {RANKS} gloo ranks, {classes:,} classes"
        yield Race(name, partial(ranks, classes), {"torchmetrics' sync": 2})
    for classes in (10, 100):
        name = f"`Store.read`, 1,000 writers, {classes} classes"
        yield Race(name, partial(store_read, classes), {"unpickling torchmetrics states": 2})
    yield Gauge("`Store.read`, time for each writer", read_scaling, "in proportion, within 1.5×")
    for workers in (10, 1000, 100_000):
        name = f"Merging {workers:,} workers, each with 5,000 rows of 1,000 classes"
        yield Gauge(name, partial(merge_cost, workers), "none")
    yield Race("Dask, 100M Parquet rows", on_dask, {"its group-by": 1}, rounds=5, budget=60)
    yield Race("Ray, 100M Parquet rows", on_ray, {"its group-by": 1}, rounds=3)
    yield Race("Spark, 100M Parquet rows, four metrics", on_spark, {"its evaluator": 2}, rounds=3)


def shard(rows: int, classes: int, seed: int) -> Any:
    matrix = se.ConfusionMatrix(classes)
    matrix.update(*data.labels(rows, classes, seed=seed))
    return matrix


def matrix_of(accumulator: Any) -> np.ndarray:
    return accumulator.compute().matrix


def rank(index: int, classes: int, meeting: str, connection: Any) -> None:
    torch.set_num_threads(1)
    torch.distributed.init_process_group("gloo", meeting, rank=index, world_size=RANKS)
    matrix = shard(12_500, classes, index)
    averaged = (tm.MulticlassPrecision, tm.MulticlassRecall, tm.MulticlassF1Score)
    six = [
        tm.MulticlassAccuracy(classes, average="micro", validate_args=False),
        *(kind(classes, average="macro", validate_args=False) for kind in averaged),
        tm.MulticlassMatthewsCorrCoef(classes, validate_args=False),
        tm.MulticlassCohenKappa(classes, validate_args=False),
    ]
    for metric in six:
        metric.update(*map(torch.from_numpy, data.labels(12_500, classes, seed=index)[::-1]))

    def our_answer() -> list[float]:
        m = all_merge(matrix).compute()
        return [
            m[name] for name in ("accuracy", "precision_macro", "recall_macro", "f1_macro", "mcc", "kappa")
        ]

    def our_syncs() -> None:
        for _ in range(SYNCS_A_CALL):
            all_merge(matrix)

    def their_syncs() -> None:
        for metric in six * SYNCS_A_CALL:
            metric.sync()
            metric.unsync()

    tasks = [our_syncs, our_answer, their_syncs, lambda: [float(metric.compute()) for metric in six]]
    for task in iter(connection.recv, None):
        connection.send(tasks[task]())
    torch.distributed.destroy_process_group()


@contextmanager
def ranks(classes: int) -> Iterator[list[Contender]]:
    context = multiprocessing.get_context("spawn")
    pipes = [context.Pipe() for _ in range(RANKS)]

    def everywhere(task: int, *_: object) -> list[Any]:
        for ours, _theirs in pipes:
            ours.send(task)
        return [ours.recv() for ours, _theirs in pipes]

    with tempfile.TemporaryDirectory() as folder, local.engine_environment():
        processes = [
            context.Process(target=rank, args=(index, classes, f"file://{folder}/meet", theirs), daemon=True)
            for index, (_, theirs) in enumerate(pipes)
        ]
        for process in processes:
            process.start()
        yield [
            Contender("streameval", partial(everywhere, 0), partial(everywhere, 1)),
            Contender("torchmetrics' sync", partial(everywhere, 2), partial(everywhere, 3)),
        ]
        for ours, _ in pipes:
            ours.send(None)
        for process in processes:
            process.join()


@contextmanager
def store_read(classes: int) -> Iterator[list[Contender]]:
    with tempfile.TemporaryDirectory() as folder:
        store, pickles = se.Store(f"{folder}/store"), Path(folder, "pickles")
        pickles.mkdir()
        for writer in range(1000):
            store.write("eval", shard(5000, classes, writer), writer=writer)
            metric = tm.MulticlassConfusionMatrix(classes, validate_args=False)
            metric.update(*map(torch.from_numpy, data.labels(5000, classes, seed=writer)[::-1]))
            (pickles / str(writer)).write_bytes(pickle.dumps(metric.metric_state))

        def unpickle_and_add() -> torch.Tensor:
            total = torch.zeros(classes, classes, dtype=torch.int64)
            for path in pickles.iterdir():
                total += pickle.loads(path.read_bytes())["confmat"]
            return total

        yield [
            Contender("streameval", partial(first_read, store.location), matrix_of),
            Contender("unpickling torchmetrics states", unpickle_and_add, torch.Tensor.numpy),
        ]


def first_read(location: str) -> Any:
    """By a new `Store`, since one that has read before fetches only what is new."""
    return se.Store(location).read("eval")


def median_seconds(run: Callable[[], object]) -> float:
    return statistics.median(timeit.repeat(run, number=1, repeat=5))


def read_scaling() -> tuple[str, bool]:
    each, matrix = {}, shard(5000, 10, 0)
    for writers in (100, 1000, 10_000):
        with tempfile.TemporaryDirectory() as folder:
            store = se.Store(folder)
            for writer in range(writers):
                store.write("eval", matrix, writer=writer)
            assert store.read("eval").compute().count == 5000 * writers
            each[writers] = median_seconds(partial(first_read, folder)) / writers
    figure = ", ".join(f"{duration(seconds)} at {writers:,}" for writers, seconds in each.items())
    return figure, each[10_000] <= 1.5 * each[100]


@cache
def merged(workers: int) -> tuple[int, float, list[float], bytes]:
    """The bytes sent, the time in one process, the slowest merge at each level of a tree, and the total."""
    states = [shard(5000, 1000, worker).to_bytes() for worker in range(workers)]
    slowest: dict[int, float] = {}

    def timed(*children: tuple[int, bytes]) -> tuple[int, bytes]:
        level, merge = children[0][0], partial(merge_states, *(state for _, state in children))
        slowest[level] = max(slowest.get(level, 0), median_seconds(merge))
        return level + 1, merge()

    _, total = merge_as_tree([(0, state) for state in states], timed)
    assert total == merge_states(*states)
    return (
        sum(map(len, states)),
        median_seconds(partial(merge_states, *states)),
        list(slowest.values()),
        total,
    )


def merge_cost(workers: int) -> tuple[str, bool]:
    size, alone, levels, total = merged(min(workers, 1000))
    note = ""
    if workers > 1000:  # Higher levels merge matrices that are full, whose cost no longer grows.
        full = se.merge([se.ConfusionMatrix.from_counts(np.ones((1000, 1000), int)), se.from_bytes(total)])
        top = median_seconds(partial(merge_states, *[full.to_bytes()] * FAN_IN))
        levels = levels + [top] * (int(np.ceil(np.log(workers) / np.log(FAN_IN))) - len(levels))
        size, alone, note = size * workers / 1000, alone * workers / 1000, ", by calculation"
    return (
        f"{rounded(size / 1e6)} MB; {duration(alone)} in one process,"
        f" {duration(sum(levels))} along a tree of depth {len(levels)}{note}"
    ), True


@contextmanager
def parquet_files() -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        for file in range(FILES):
            truth, predicted = data.labels(ROWS_A_FILE, CLASSES, seed=file)
            pq.write_table(pa.table({"truth": truth, "predicted": predicted}), f"{folder}/{file}.parquet")
        yield folder


def pivot(counts: Any) -> np.ndarray:
    """The matrix of a frame of truth, prediction and count."""
    return counts.pivot(index="truth", columns="predicted").sort_index().sort_index(axis=1).to_numpy()


def evaluated(evaluate: Callable[..., Any], read: Callable[[], Any]) -> Any:
    return evaluate(read(), se.ConfusionMatrix(CLASSES), "truth", "predicted")


@contextmanager
def on_dask() -> Iterator[list[Contender]]:
    import dask.dataframe

    from streameval.integrations.dask import evaluate

    with parquet_files() as folder, local.dask_cluster():
        read = partial(dask.dataframe.read_parquet, folder)

        def group_by() -> Any:
            return read().groupby(["truth", "predicted"]).size().compute().reset_index()

        yield [
            Contender("streameval", partial(evaluated, evaluate, read), matrix_of),
            Contender("its group-by", group_by, pivot),
        ]


@contextmanager
def on_ray() -> Iterator[list[Contender]]:
    with parquet_files() as folder, local.ray_cluster() as ray:
        from streameval.integrations.ray import evaluate

        read = partial(ray.data.read_parquet, folder)
        yield [
            Contender("streameval", partial(evaluated, evaluate, read), matrix_of),
            Contender(
                "its group-by", lambda: read().groupby(["truth", "predicted"]).count().to_pandas(), pivot
            ),
        ]


@contextmanager
def on_spark() -> Iterator[list[Contender]]:
    from pyspark.ml.evaluation import MulticlassClassificationEvaluator

    from streameval.integrations.spark import evaluate

    names = {
        "accuracy": "accuracy",
        "precision_weighted": "weightedPrecision",
        "recall_weighted": "weightedRecall",
        "f1_weighted": "f1",
    }
    with parquet_files() as folder, local.spark_session() as spark:
        read = partial(spark.read.parquet, folder)

        def ours() -> list[float]:
            snapshot = evaluated(evaluate, read).compute()
            return [snapshot[name] for name in names]

        def theirs() -> list[float]:
            frame = read().selectExpr("double(truth) AS label", "double(predicted) AS prediction")
            return [
                MulticlassClassificationEvaluator(metricName=name).evaluate(frame) for name in names.values()
            ]

        yield [Contender("streameval", ours), Contender("its evaluator", theirs)]
