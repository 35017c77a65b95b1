"""The contenders that several sections share."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import boost_histogram
import duckdb
import fast_stats
import numpy as np
import polars as pl
import pycm
import river.metrics
import sklearn.metrics
import torch
import torcheval.metrics
import torchmetrics.classification

from benchmarks.harness import Contender, front_runners

HEAT_ROWS = 32_768


def ours(accumulator: Any, answer: Callable[[Any], Any], *batch: Any, **options: Any) -> Contender:
    """`accumulator.update(*batch, **options)`; `answer` reads a ratio from its snapshot."""
    update = partial(accumulator.update, *batch, **options)
    return Contender("streameval", update, lambda _: answer(accumulator.compute()))


def our_counts(accumulator: Any, answer: Callable[[Any], Any], *batch: Any, **options: Any) -> Contender:
    """The same, where `answer` reads counts."""
    contender = ours(accumulator, answer, *batch, **options)
    contender.adds_up = True
    return contender


def torch_metric(
    metric: Any, truth: np.ndarray, predicted: np.ndarray, answer: Callable = np.asarray, **options: Any
) -> Contender:
    """The `update` of a torchmetrics or torcheval metric."""
    update = partial(metric.update, torch.from_numpy(predicted), torch.from_numpy(truth))
    package = type(metric).__module__.partition(".")[0]
    return Contender(package, update, lambda _: answer(metric.compute()), "library", **options)


def read(*arrays: np.ndarray) -> Contender:
    """One pass over the bytes, on all cores: the limit."""
    words = [torch.from_numpy(array.reshape(-1).view(np.int32)) for array in arrays]
    return Contender("one read", lambda: [word.max() for word in words], answer=None)


def auc_of_bins(counts: np.ndarray) -> float:
    """From the counts of negatives and positives in ascending bins, flat or of shape (bins, 2)."""
    negatives, positives = counts.reshape(-1, 2).T.astype(float)
    pairs = positives.sum() * negatives.sum()
    return positives @ (negatives.cumsum() - negatives / 2) / pairs if pairs else np.nan


def specialist_matrices(truth: np.ndarray, predicted: np.ndarray, classes: int) -> Iterator[Contender]:
    """The fastest unchecked ways to count a batch."""
    yield from _numpy_matrices(truth, predicted, classes)
    if predicted.ndim == 1:
        for name, count in matrix_counters(truth, predicted, classes).items():
            yield Contender(name, count, role="specialist")


def _numpy_matrices(truth: np.ndarray, predicted: np.ndarray, classes: int) -> Iterator[Contender]:
    """The unchecked lines that add labels, or the argmax of axis 1, to a running matrix."""
    readers: dict[str, Callable[[], np.ndarray]] = {"": lambda: predicted}
    if predicted.ndim > truth.ndim:
        tensor = torch.from_numpy(predicted)
        readers = {"argmax": lambda: predicted.argmax(1), "torch.max": lambda: tensor.max(1).indices.numpy()}
    # Narrow labels must be widened, but no further than the cells need.
    wide = np.promote_types(truth.dtype, np.min_scalar_type(classes * classes))
    scale = wide.type(classes)

    def bincount(total: np.ndarray, guesses: Callable[[], np.ndarray]) -> np.ndarray:
        total += np.bincount((truth * scale + guesses()).ravel(), minlength=classes * classes)
        return total

    def add_at(total: np.ndarray, guesses: Callable[[], np.ndarray]) -> np.ndarray:
        np.add.at(total, (truth * scale + guesses()).ravel(), 1)
        return total

    for reader, guesses in readers.items():
        for name, count in {"np.bincount": bincount, "np.add.at": add_at}.items():
            run = partial(count, np.zeros(classes * classes, np.int64), guesses)
            label = f"{reader} and {name}" if reader else name
            yield Contender(
                label, run, lambda total: total.reshape(classes, classes), "specialist", adds_up=True
            )


def matrix_counters(
    truth: np.ndarray, predicted: np.ndarray, classes: int, weights: np.ndarray | None = None
) -> dict[str, Callable[[], np.ndarray]]:
    """The specialists' ways to a new matrix. None of them checks its input."""
    frame = pl.DataFrame(
        {"truth": truth, "predicted": predicted, "weight": 1 if weights is None else weights}
    )
    database, table = duckdb.connect(), frame.to_arrow()
    database.register("labels", table)
    total = "count(*)" if weights is None else "sum(weight)"
    query = f"SELECT truth, predicted, {total} FROM labels GROUP BY ALL"
    amount = pl.len() if weights is None else pl.col("weight").sum()

    def bincount() -> np.ndarray:
        cells = truth.astype(np.intp, copy=False) * classes + predicted
        return np.bincount(cells, weights, classes**2).reshape(classes, classes)

    def histogram(threads: int | None) -> np.ndarray:
        axis = boost_histogram.axis.Integer(0, classes, underflow=False, overflow=False)
        return (
            boost_histogram.Histogram(axis, axis)
            .fill(truth, predicted, weight=weights, threads=threads)
            .view()
        )

    def dense(rows: np.ndarray, columns: np.ndarray, amounts: np.ndarray) -> np.ndarray:
        matrix = np.zeros((classes, classes))
        matrix[rows, columns] = amounts
        return matrix

    counters: dict[str, Callable[[], np.ndarray]] = {
        "np.bincount": bincount,
        "boost-histogram": partial(histogram, None),
        "boost-histogram on all cores": partial(histogram, 0),
        "Polars": lambda: dense(*map(pl.Series.to_numpy, frame.group_by("truth", "predicted").agg(amount))),
        "DuckDB": lambda: dense(*database.execute(query).fetchnumpy().values()),
    }
    if weights is None:
        labels = np.arange(classes, dtype=truth.dtype)
        counters["fast-stats"] = partial(fast_stats.confusion_matrix, truth, predicted, labels)
    return counters


def library_matrices(truth: np.ndarray, predicted: np.ndarray, classes: int) -> list[Contender]:
    """Each library's confusion matrix. Slow ones drop out in a heat on the first rows of a long batch."""
    if len(truth) <= HEAT_ROWS:
        return list(_library_matrices(truth, predicted, classes, lambda name: True))
    heat = library_matrices(truth[:HEAT_ROWS], predicted[:HEAT_ROWS], classes)
    for contender in heat:
        contender.seconds()
    # The tensor libraries always go on: a short batch overstates their cost for each call.
    finalists = {contender.name for contender in front_runners(heat)}
    return list(_library_matrices(truth, predicted, classes, finalists.__contains__))


def _library_matrices(
    truth: np.ndarray, predicted: np.ndarray, classes: int, wanted: Callable[[str], bool]
) -> Iterator[Contender]:
    metric = torchmetrics.classification.MulticlassConfusionMatrix(classes, validate_args=False)
    yield torch_metric(metric, truth, predicted, adds_up=True)
    if truth.ndim > 1:
        return  # Only torchmetrics takes images.
    if truth.dtype == np.int64:
        yield torch_metric(
            torcheval.metrics.MulticlassConfusionMatrix(classes), truth, predicted, adds_up=True
        )
    if predicted.ndim > 1:
        return  # The rest take labels only.
    labels = list(range(classes))
    if wanted("scikit-learn"):
        run = partial(sklearn.metrics.confusion_matrix, truth, predicted, labels=np.arange(classes))
        yield Contender("scikit-learn", run, role="library")
    if wanted("river"):
        matrix, pairs = (
            river.metrics.ConfusionMatrix(),
            list(zip(truth.tolist(), predicted.tolist(), strict=True)),
        )

        def feed() -> None:
            for true, guess in pairs:
                matrix.update(true, guess)

        yield Contender("river", feed, lambda _: river_matrix(matrix, classes), "library", adds_up=True)
    if wanted("PyCM") and classes <= 100:  # It works out every statistic at once: seconds at 1,000 classes.
        run = partial(
            pycm.ConfusionMatrix, truth.tolist(), predicted.tolist(), classes=labels, metrics_off=True
        )
        yield Contender("PyCM", run, lambda result: result.to_array(), "library")


def river_matrix(matrix: Any, classes: int) -> np.ndarray:
    dense = np.zeros((classes, classes))
    for true, row in matrix.data.items():
        dense[true, list(row)] = list(row.values())
    return dense
