"""Confusion matrix."""

import collections
import pickle
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import river.metrics
import sklearn.metrics
import torch
import torchmetrics
from torchmetrics import classification

import streameval as se
from benchmarks import data, memory, peers
from benchmarks.harness import Contender, Gauge, Race, rate_while_polled

M = 2**20


def image_scores() -> data.Pair:
    truth, scores = data.logits(2 * 512 * 1024, 19)
    return truth.reshape(2, 512, 1024), scores.reshape(2, 512, 1024, 19).transpose(0, 3, 1, 2).copy()


# The work, its classes, its batch, and the targets against the usual library and the fastest specialist.
UPDATES: list[tuple[str, int, Callable[[], data.Pair], float, float]] = [
    ("256 labels, 10 classes", 10, partial(data.labels, 256, 10), 12, 1.5),
    ("256 labels, 1,000 classes", 1000, partial(data.labels, 256, 1000), 100, 1.5),
    ("65,536 labels, 10 classes", 10, partial(data.labels, 65_536, 10), 3, 2.2),
    ("1M labels, 2 classes", 2, partial(data.labels, M, 2), 15, 5),
    ("16M labels, 10 classes", 10, partial(data.labels, 16 * M, 10), 8, 3),
    ("4M labels, 1,000 classes", 1000, partial(data.labels, 4 * M, 1000), 3, 2),
    ("8M uint8 mask pixels, 19 classes", 19, partial(data.labels, 8 * M, 19, np.uint8), 25, 10),
    ("Scores 256 × 10", 10, partial(data.logits, 256, 10), 8, 1.5),
    ("Scores 256 × 1,000", 1000, partial(data.logits, 256, 1000), 20, 1.2),
    ("Scores 1M × 10", 10, partial(data.logits, M, 10), 6, 6),
    ("Scores 16,384 × 1,000", 1000, partial(data.logits, 16_384, 1000), 4, 1.3),
    ("Image scores 2 × 19 × 512 × 1,024", 19, image_scores, 12, 6),
]


def update(classes: int, batch: Callable[[], data.Pair]) -> Iterator[Contender]:
    truth, predicted = batch()
    accumulator = se.ConfusionMatrix(classes, class_axis=1 if truth.ndim > 1 else None)
    yield peers.our_counts(accumulator, lambda m: m.matrix, truth, predicted)
    yield from peers.library_matrices(truth, predicted, classes)
    yield from peers.specialist_matrices(truth, predicted, classes)
    if predicted.size > 256 * 10:
        yield peers.read(truth, predicted)


def weighted_update(rows: int, classes: int) -> Iterator[Contender]:
    truth, predicted = data.labels(rows, classes)
    weights = np.random.default_rng(0).random(rows)
    matrix = se.ConfusionMatrix(classes)
    yield peers.our_counts(matrix, lambda m: m.matrix, truth, predicted, sample_weight=weights)
    run = partial(sklearn.metrics.confusion_matrix, truth, predicted, sample_weight=weights)
    yield Contender("scikit-learn", run)
    for name, count in peers.matrix_counters(truth, predicted, classes, weights).items():
        yield Contender(name, count, role="specialist")


def scalar_pair() -> Iterator[Contender]:
    yield peers.our_counts(se.ConfusionMatrix(10), lambda m: m.matrix, 3, 7)
    matrix = river.metrics.ConfusionMatrix()
    answer = lambda _: peers.river_matrix(matrix, 10)  # noqa: E731
    yield Contender("river", partial(matrix.update, 3, 7), answer, adds_up=True)


STRING_COLUMNS: dict[str, Callable[[list[str]], Any]] = {
    "a list": list,
    "Arrow": pa.array,
    "Polars": pl.Series,
    "pandas": pd.Series,
}


def strings(form: str) -> Iterator[Contender]:
    names = data.names(20).tolist()
    # Each row is a string object of its own, as when it was parsed from a file or a response.
    truth, predicted = (data.names(20)[column].tolist() for column in data.labels(100_000, 20))
    column = STRING_COLUMNS[form]
    yield peers.our_counts(se.ConfusionMatrix(names), lambda m: m.matrix, column(truth), column(predicted))

    def matrix(counts: dict[tuple[str, str], int]) -> list[list[int]]:
        return [[counts.get((true, guess), 0) for guess in names] for true in names]

    yield Contender("scikit-learn", partial(sklearn.metrics.confusion_matrix, truth, predicted, labels=names))
    if form == "a list":
        yield Contender("Counter", lambda: collections.Counter(zip(truth, predicted, strict=True)), matrix)
    else:
        frame = pl.DataFrame({"truth": truth, "predicted": predicted})
        yield Contender(
            "Polars group_by",
            lambda: frame.group_by("truth", "predicted").len(),
            lambda counts: matrix({(true, guess): count for true, guess, count in counts.rows()}),
        )


def six_metrics(classes: int) -> Iterator[Contender]:
    truth, predicted = data.labels(50_000, classes)
    accumulator = se.ConfusionMatrix(classes)
    accumulator.update(truth, predicted)

    def ours() -> list[float]:
        m = accumulator.compute()
        averaged = [metric(average="macro") for metric in (m.precision, m.recall, m.f1)]
        return [m.accuracy(), *averaged, m.mcc(), m.kappa()]

    metrics = [
        classification.MulticlassAccuracy(classes, average="micro", compute_with_cache=False),
        classification.MulticlassPrecision(classes, compute_with_cache=False),
        classification.MulticlassRecall(classes, compute_with_cache=False),
        classification.MulticlassF1Score(classes, compute_with_cache=False),
        classification.MulticlassMatthewsCorrCoef(classes, compute_with_cache=False),
        classification.MulticlassCohenKappa(classes, compute_with_cache=False),
    ]
    for metric in metrics:
        metric.update(torch.from_numpy(predicted), torch.from_numpy(truth))
    yield Contender("streameval", ours)
    yield Contender(torchmetrics.__name__, lambda: [metric.compute() for metric in metrics])


def polling(classes: int) -> tuple[str, bool]:
    accumulator = se.ConfusionMatrix(classes)
    accumulator.update(*data.labels(50_000, classes))
    writer = partial(accumulator.update, *data.labels(256, classes))
    return rate_while_polled(writer, lambda: accumulator.compute().to_dict())


def worker_state() -> tuple[Any, np.ndarray]:
    accumulator = se.ConfusionMatrix(1000)
    accumulator.update(*data.labels(50_000, 1000))
    return accumulator, np.array(accumulator.compute().matrix)


def travel() -> Iterator[Contender]:
    accumulator, dense = worker_state()
    total, dense_total = se.ConfusionMatrix(1000), np.zeros_like(dense)
    yield Contender(
        "streameval",
        lambda: total.merge(se.from_bytes(accumulator.to_bytes())),
        lambda merged: merged.compute().matrix,
        adds_up=True,
    )
    yield Contender(
        "pickle",
        lambda: np.add(dense_total, pickle.loads(pickle.dumps(dense, protocol=5)), out=dense_total),
        adds_up=True,
    )


def size_in_bytes() -> tuple[str, bool]:
    accumulator, dense = worker_state()
    size, pickled = len(accumulator.to_bytes()), len(pickle.dumps(dense, protocol=5))
    return f"{size / 1e3:.0f} kB, {size / pickled:.1%} of the pickle", size <= pickled / 10


def python(code: str) -> Callable[[], str]:
    return partial(subprocess.check_output, [sys.executable, "-c", code], text=True)


def first_metric() -> Iterator[Contender]:
    code = """
import numpy as np, streameval as se
cm = se.ConfusionMatrix(3)
cm.update(np.array([0, 1, 2, 2]), np.array([0, 1, 2, 1]))
assert cm.compute().accuracy() == 0.75
"""
    yield Contender("streameval", python(code), answer=None)
    yield Contender("import sklearn.metrics", python("import sklearn.metrics"), answer=None)


@contextmanager
def saved_state() -> Iterator[Path]:
    accumulator = se.ConfusionMatrix(10)
    accumulator.update(*data.labels(50_000, 10))
    with tempfile.TemporaryDirectory() as folder:
        accumulator.save(Path(folder, "state"))
        yield Path(folder, "state")


def load_and_print() -> tuple[str, bool]:
    with saved_state() as path:
        ours = Contender("", python(f"import streameval as se; print(se.load({str(path)!r}).compute())"))
        bare = Contender("", python("import numpy"))
        extra = statistics.median(ours.seconds() - bare.seconds() for _ in range(7))
    assert "accuracy" in ours.last.lower()
    return f"{extra:.3f} s more than `import numpy`", extra <= 0.1


def billion_rows() -> tuple[str, bool]:
    batch = data.labels(10_000_000, 10)
    se.ConfusionMatrix(10).update(*batch)
    accumulator = se.ConfusionMatrix(10)
    reading = memory.flat(lambda _: accumulator.update(*batch), 100)
    assert accumulator.compute().count == 10**9
    return reading


def scratch_space() -> tuple[str, bool]:
    accumulator = se.ConfusionMatrix(10)
    updates = [partial(accumulator.update, *data.labels(rows, 10)) for rows in (M, 16 * M)]
    updates[0]()
    (_, small), (_, large) = memory.megabytes(*updates)
    return f"{small:.2f} MB, then {large:.2f} MB", large <= 1.1 * small + 0.05


def million_classes() -> tuple[str, bool]:
    batch = data.labels(100_000, 1_000_000)

    def work() -> None:
        accumulator = se.ConfusionMatrix(1_000_000)
        accumulator.update(*batch)
        m = accumulator.compute()
        assert m.accuracy() == np.mean(batch[0] == batch[1]) and 0 < m.f1(average="macro") < 1

    work()
    [(_, peak)] = memory.megabytes(work)
    return f"{peak:.0f} MB at the peak", peak < 100


def workloads() -> Iterator[Race | Gauge]:
    for name, classes, batch, library, specialist in UPDATES:
        targets = {"library": library, "specialist": specialist}
        yield Race(name, partial(update, classes, batch), targets, one_thread=True)
    for rows, size, classes, target in (
        (65_536, "65,536", 10, 2),
        (300_000, "300,000", 37, 2),
        (M, "1M", 2, 2),
        (4 * M, "4M", 1000, 1),
    ):
        name = f"{size} weighted labels, {classes:,} classes"
        yield Race(name, partial(weighted_update, rows, classes), {"specialist": target}, one_thread=True)
    yield Race("One scalar pair", scalar_pair, {"river": 0.125})
    for form in STRING_COLUMNS:
        target = {"Counter": 2} if form == "a list" else {"Polars group_by": 1}
        yield Race(f"100,000 string labels, 20 classes, as {form}", partial(strings, form), target)
    for classes, ratio in (10, 10), (1000, 5):
        name = f"`compute()` and six metrics, {classes:,} classes"
        yield Race(name, partial(six_metrics, classes), {"torchmetrics": ratio})
    for classes in 10, 1000:
        name = f"Updates while polled ten times a second, {classes:,} classes"
        yield Gauge(name, partial(polling, classes), "90%")
    yield Race("`to_bytes`, `from_bytes` and merge, 1,000 classes, 50,000 rows", travel, {"pickle": 2})
    yield Gauge("The size of those bytes", size_in_bytes, "10%")
    yield Race("A new process, to the first metric", first_metric, {"import sklearn.metrics": 1})
    yield Gauge("A new process, to load and print a state", load_and_print, "0.1 s")
    yield Gauge("Memory over 1 billion rows", billion_rows, "flat")
    yield Gauge("Scratch memory for a batch of 1M labels and of 16M", scratch_space, "flat")
    yield Gauge("Memory for 1 million classes, 100,000 rows and macro F1", million_classes, "100 MB")
