"""Whole jobs.

Each builds an accumulator, counts and reads a metric, beside the usual library and the fastest specialist.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import fast_stats
import numpy as np
import rapidstats.metrics
import scors
import sklearn.metrics
import torch
import torcheval.metrics.functional as torcheval
from torchmetrics.functional import classification as torchmetrics

import streameval as se
from benchmarks import data, peers
from benchmarks.harness import Contender, Race

M = 2**20
USUAL, FASTEST = "library", "specialist"


def ours(make: Callable[[], se.Accumulator], read: Callable[[Any], Any], *batch: Any, **options: Any) -> Any:
    def job() -> Any:
        accumulator = make()
        accumulator.update(*batch, **options)
        return read(accumulator.compute())

    return Contender("streameval", job)


def auc(rows: int) -> Iterator[Contender]:
    truth, scores = data.binary(rows)
    tensors = torch.from_numpy(scores), torch.from_numpy(truth)
    yield ours(se.Curves, lambda m: m.roc_auc(), truth, scores)
    run = partial(sklearn.metrics.roc_auc_score, truth, scores)
    yield Contender("scikit-learn", run, role=USUAL if rows < M else "")  # There it has a target of its own.
    yield Contender("torcheval", partial(torcheval.binary_auroc, *tensors), role=USUAL)
    run = partial(torchmetrics.binary_auroc, *tensors, validate_args=False)
    yield Contender("torchmetrics", run, role=USUAL)
    yield Contender("scors", partial(scors.roc_auc, truth.astype(np.uint8), scores), role=FASTEST)
    yield Contender(
        "rapidstats", partial(rapidstats.metrics.roc_auc, truth.astype(bool), scores), role=FASTEST
    )

    def fixed_bins() -> float:
        cells = (scores * np.float32(4095)).astype(np.intp) * 2 + truth
        return peers.auc_of_bins(np.bincount(cells, minlength=2 * 4096))

    if rows >= M:  # An approximation, which is fair only where ours is one too.
        yield Contender("4,096 fixed bins", fixed_bins)


def macro_auc_of_logits() -> Iterator[Contender]:
    truth, logits = data.logits(50_000, 1000)
    batches = [(truth[at : at + 500], logits[at : at + 500]) for at in range(0, len(truth), 500)]

    def job() -> float:
        curves = se.Curves(1000, scores="logit")
        for batch in batches:
            curves.update(*batch)
        return curves.compute().roc_auc()

    def column_by_column() -> float:
        columns = torch.from_numpy(logits).softmax(1).T.contiguous().numpy()
        return np.mean([scors.roc_auc((truth == at).view(np.uint8), own) for at, own in enumerate(columns)])

    yield Contender("streameval", job)
    metric = partial(torchmetrics.multiclass_auroc, num_classes=1000, validate_args=False)
    yield Contender(
        "torchmetrics", lambda: metric(torch.from_numpy(logits), torch.from_numpy(truth)), role=USUAL
    )
    yield Contender("softmax and scors", column_by_column, role=FASTEST)


def ece() -> Iterator[Contender]:
    truth, scores = data.binary(M)
    tensors = torch.from_numpy(scores), torch.from_numpy(truth)

    def by_hand() -> float:
        bins = (scores * np.float32(15)).astype(np.intp)
        counts = np.bincount(bins * 2 + truth, minlength=32).reshape(-1, 2)
        return np.abs(np.bincount(bins, scores, 16) - counts[:, 1]).sum() / M

    yield ours(se.Calibration, lambda m: m.ece(), truth, scores)
    run = partial(torchmetrics.binary_calibration_error, *tensors, 15, validate_args=False)
    yield Contender("torchmetrics", run, role=USUAL, tolerance=1e-4)
    yield Contender("np.bincount", by_hand, role=FASTEST)


def f1_of(matrix: np.ndarray) -> float:
    return np.mean(2 * matrix.diagonal() / (matrix.sum(0) + matrix.sum(1)))


def macro_f1(rows: int, classes: int) -> Iterator[Contender]:
    truth, predicted = data.labels(rows, classes)
    tensors, labels = (torch.from_numpy(predicted), torch.from_numpy(truth)), np.arange(classes)
    yield ours(partial(se.ConfusionMatrix, classes), lambda m: m.f1(average="macro"), truth, predicted)
    run = partial(sklearn.metrics.f1_score, truth, predicted, labels=labels, average="macro")
    yield Contender("scikit-learn", run, role=USUAL)
    run = partial(torchmetrics.multiclass_f1_score, *tensors, classes, validate_args=False)
    yield Contender("torchmetrics", run, role=USUAL)
    run = partial(torcheval.multiclass_f1_score, *tensors, num_classes=classes, average="macro")
    yield Contender("torcheval", run, role=USUAL)
    yield Contender("fast-stats", partial(fast_stats.f1_score, truth, predicted, labels, average="macro"))
    for name, count in peers.matrix_counters(truth, predicted, classes).items():
        if name != "fast-stats":
            yield Contender(name, lambda count=count: f1_of(count()), role=FASTEST)


def weighted(rows: int, classes: int) -> Iterator[Contender]:
    truth, predicted = data.labels(rows, classes)
    weights = np.random.default_rng(0).random(rows)
    make = partial(se.ConfusionMatrix, classes)
    yield ours(make, lambda m: m.f1(average="macro"), truth, predicted, sample_weight=weights)
    run = partial(sklearn.metrics.confusion_matrix, truth, predicted, labels=np.arange(classes))
    yield Contender("scikit-learn", lambda: f1_of(run(sample_weight=weights)), role=USUAL)
    for name, count in peers.matrix_counters(truth, predicted, classes, weights).items():
        yield Contender(name, lambda count=count: f1_of(count()), role=FASTEST)


def next_tokens() -> Iterator[Contender]:
    truth, logits = map(torch.from_numpy, data.logits(1024, 50_257))

    def make() -> se.Accumulator:
        return se.Collection(top=se.TopK(5), loss=se.Calibration(50_257, scores="logit"))

    def by_hand() -> list[float]:
        found = (logits.topk(5).indices == truth[:, None]).sum() / len(truth)
        return [found, torch.nn.functional.cross_entropy(logits, truth).exp()]

    yield ours(make, lambda m: [m["top"].accuracy(5), m["loss"].perplexity()], truth, logits)
    yield Contender("topk and cross_entropy", by_hand, role=FASTEST)


def workloads() -> Iterator[Race]:
    for rows, target in (1000, 0.5), (10_000, 2), (100_000, 2):
        yield Race(f"AUC of {rows:,} scores", partial(auc, rows), {FASTEST: target})
    targets = {FASTEST: 12, USUAL: None, "scikit-learn": 40, "4,096 fixed bins": 0.5}
    yield Race("AUC of 1M scores", partial(auc, M), targets)
    yield Race("Macro AUC of 50,000 × 1,000 logits, in batches", macro_auc_of_logits, {FASTEST: 2})
    yield Race("ECE of 1M scores", ece, {USUAL: 15, FASTEST: 2})
    yield Race("Macro F1 of 1,000 labels, 10 classes", partial(macro_f1, 1000, 10), {"fast-stats": 3})
    yield Race("Macro F1 of 1M labels, 2 classes", partial(macro_f1, M, 2), {"fast-stats": 6})
    for rows, size, classes in (65_536, "65,536", 10), (4 * M, "4M", 1000):
        yield Race(
            f"Macro F1 of {size} weighted labels, {classes:,} classes", partial(weighted, rows, classes)
        )
    yield Race("Top-5 and perplexity of 1,024 × 50,257 logits", next_tokens, {FASTEST: 5})
