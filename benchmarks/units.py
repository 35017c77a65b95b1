"""Units and comparisons."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import rapidstats

import streameval as se
from benchmarks import data
from benchmarks.harness import Contender, Race


def counting(
    make: Callable[[], se.Accumulator], name: str, batch: tuple, batches: int
) -> Iterator[Contender]:
    units = np.random.default_rng(0).integers(10**6, size=len(batch[0]))
    pieces = list(zip(*(np.split(column, batches) for column in (*batch, units)), strict=True))

    def job(is_clustered: bool) -> float:
        counts = se.Clustered(make()) if is_clustered else make()
        for truth, pred, unit in pieces:
            counts.update(truth, pred, unit=unit if is_clustered else None)
        return counts.compute().value(name)

    yield Contender("streameval", partial(job, True))
    yield Contender("plain", partial(job, False))


def auc_interval() -> Iterator[Contender]:
    batch = data.binary(100_000)
    bootstrap = rapidstats.Bootstrap(iterations=1000, seed=0)
    yield Contender("streameval", lambda: se.evaluate(se.Clustered(se.Curves()), *batch).interval("roc_auc"))
    yield Contender("rapidstats", lambda: bootstrap.roc_auc(*batch)[::2], tolerance=1e-3)


def paired_auc() -> Iterator[Contender]:
    """rapidstats has no paired bootstrap, so it resamples each model, which is the same work."""
    truth, first = data.binary(100_000)
    second = first ** np.random.default_rng(1).uniform(0.8, 1.2, len(first)).astype(np.float32)
    bootstrap = rapidstats.Bootstrap(iterations=1000, seed=0)

    def ours() -> float:
        a, b = (se.evaluate(se.Clustered(se.Curves()), truth, scores) for scores in (first, second))
        return se.compare(a, b, "roc_auc").difference

    def theirs() -> float:
        return bootstrap.roc_auc(truth, second)[1] - bootstrap.roc_auc(truth, first)[1]

    yield Contender("streameval", ours)
    yield Contender("rapidstats", theirs, tolerance=1e-3)


def workloads() -> Iterator[Race]:
    matrix = partial(se.ConfusionMatrix, 10)
    images = tuple(own.reshape(16, 512, 512) for own in data.labels(2**22, 10, np.uint8))
    for what, make, name, batch, batches in (
        ("1M labels", matrix, "accuracy", data.labels(2**20, 10), 1),
        ("1M labels in batches of 1,024", matrix, "accuracy", data.labels(2**20, 10), 1024),
        ("16 images of 512 × 512", matrix, "accuracy", images, 1),
        ("1M × 10 scores into a matrix", matrix, "accuracy", data.logits(2**20, 10), 1),
        ("1M scores into `Calibration`", se.Calibration, "ece", data.binary(2**20), 1),
        ("1M scores into `Curves`", se.Curves, "roc_auc", data.binary(2**20), 1),
    ):
        yield Race(f"`Clustered`, {what}", partial(counting, make, name, batch, batches), {"plain": 0.5})
    yield Race("An interval for AUC over units, 100,000 rows", auc_interval, {"rapidstats": 10})
    yield Race("A paired comparison of AUC, 100,000 rows", paired_auc, {"rapidstats": 10})
