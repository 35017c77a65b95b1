"""Scores."""

from collections.abc import Callable, Iterator
from functools import partial

import boost_histogram
import numpy as np
import river.metrics
import sklearn.metrics
import torch
import torcheval.metrics
from torchmetrics import classification

import streameval as se
from benchmarks import data, memory, peers
from benchmarks.harness import Contender, Gauge, Race

M = 2**20


def our_auroc(truth: np.ndarray, scores: np.ndarray) -> float:
    curves = se.Curves()
    curves.update(truth, scores)
    return curves.compute().roc_auc()


def curves_error() -> tuple[str, bool]:
    batch = data.binary(M)
    error = abs(our_auroc(*batch) - sklearn.metrics.roc_auc_score(*batch))
    return f"{error:.0e}", error < 1e-6


def streamed(update: Callable[..., object], batches: list[tuple]) -> Callable[[], None]:
    def feed() -> None:
        for batch in batches:
            update(*batch)

    return feed


def curves_in_small_batches() -> Iterator[Contender]:
    # Different batches, more scores in all than bins: one batch repeated would stay exact and in cache.
    batches = list(zip(*data.binary(100, 256), strict=True))
    tensors = [(torch.from_numpy(scores), torch.from_numpy(truth)) for truth, scores in batches]
    curves = se.Curves()
    yield Contender("streameval", streamed(curves.update, batches), lambda _: curves.compute().roc_auc())

    binned = classification.BinaryAUROC(thresholds=200, validate_args=False)
    run = streamed(binned.update, tensors)
    yield Contender("torchmetrics", run, lambda _: binned.compute(), "library", tolerance=1e-3)

    # torcheval's binned AUROC keeps every row; its binned PR curve does not, and holds the same counts.
    curve = torcheval.metrics.BinaryBinnedPrecisionRecallCurve(threshold=200)

    def area(_: None) -> float:
        hits, alarms = curve.num_tp.numpy(), curve.num_fp.numpy()
        return -np.trapezoid(np.append(hits / hits[0], 0), np.append(alarms / alarms[0], 0))

    yield Contender("torcheval", streamed(curve.update, tensors), area, "library", tolerance=1e-3)

    axes = boost_histogram.axis.Regular(4096, 0, 1.000001), boost_histogram.axis.Integer(0, 2)
    bins = boost_histogram.Histogram(*axes)
    run = streamed(bins.fill, [(scores, truth) for truth, scores in batches])
    yield Contender("boost-histogram", run, lambda _: peers.auc_of_bins(bins.view()), "specialist")

    rough = river.metrics.ROCAUC()
    pairs = [pair for truth, scores in batches for pair in zip(truth.tolist(), scores.tolist(), strict=True)]
    yield Contender("river", streamed(rough.update, pairs), lambda _: rough.get(), "library", tolerance=0.05)


def multiclass_curves(rows: int, classes: int) -> Iterator[Contender]:
    batches = [data.probabilities(rows, classes, seed) for seed in range(4)]
    tensors = [(torch.from_numpy(scores), torch.from_numpy(truth)) for truth, scores in batches]
    curves = se.Curves(classes)
    yield Contender("streameval", streamed(curves.update, batches), lambda _: curves.compute().roc_auc())

    binned = classification.MulticlassAUROC(classes, average="none", thresholds=200, validate_args=False)
    seen = np.unique([truth for truth, _ in batches])
    run = streamed(binned.update, tensors)
    # Its 200 even thresholds cannot tell small probabilities apart.
    yield Contender("torchmetrics", run, lambda _: binned.compute()[seen].mean(), "library", tolerance=0.1)

    # Even bins of the logarithm can, and are what one would choose by hand.
    bins = boost_histogram.Histogram(
        boost_histogram.axis.Integer(0, classes),
        boost_histogram.axis.Regular(min(4096, 400_000 // classes), -25, 0.001),
        boost_histogram.axis.Integer(0, 2),
    )
    columns = np.tile(np.arange(classes), rows)

    def fill(truth: np.ndarray, scores: np.ndarray) -> None:
        bins.fill(columns, np.log(scores).ravel(), columns == truth.repeat(classes))

    def mean_auc(_: None) -> float:
        return np.mean([peers.auc_of_bins(own) for own in bins.view()[seen]])

    yield Contender("boost-histogram", streamed(fill, batches), mean_auc, "specialist", tolerance=1e-3)


def top_5(rows: int) -> Iterator[Contender]:
    truth, scores = data.logits(rows, 1000)
    yield peers.ours(se.TopK(5), lambda m: m.accuracy(5), truth, scores)
    metric = classification.MulticlassAccuracy(1000, top_k=5, average="micro", validate_args=False)
    if rows <= 256:  # A long batch takes it most of a second.
        yield peers.torch_metric(metric, truth, scores)
    yield peers.torch_metric(torcheval.metrics.MulticlassAccuracy(k=5), truth, scores)
    index, tensor, column = np.arange(rows), torch.from_numpy(scores), torch.from_numpy(truth)[:, None]

    def by_rank() -> float:
        beaten_by = (scores > scores[index, truth][:, None]).sum(axis=1, dtype=np.int16)
        return np.count_nonzero(beaten_by < 5) / rows

    yield Contender("NumPy's count of higher scores", by_rank, role="specialist")
    yield Contender("torch.topk", lambda: (tensor.topk(5).indices == column).sum() / rows, role="specialist")
    yield peers.read(scores)


def multilabel() -> Iterator[Contender]:
    truth, scores = data.binary(4096, 100)
    accumulator = se.MultilabelConfusionMatrix(100, threshold=0.5)
    yield peers.ours(accumulator, lambda m: m.recall(average=None), truth, scores)
    metric = classification.MultilabelRecall(100, average="none", validate_args=False)
    yield peers.torch_metric(metric, truth, scores)
    matrices = classification.MultilabelConfusionMatrix(100, validate_args=False)
    yield peers.torch_metric(matrices, truth, scores, lambda cells: cells[:, 1, 1] / cells[:, 1].sum(1))
    recall = partial(sklearn.metrics.multilabel_confusion_matrix, truth, scores >= 0.5)
    yield Contender("scikit-learn", recall, lambda cells: cells[:, 1, 1] / cells[:, 1].sum(1), "library")

    def by_hand() -> list[np.ndarray]:
        actual, predicted = truth.astype(bool), scores >= 0.5
        return [cells.sum(axis=0, dtype=np.int16) for cells in (actual & predicted, actual, predicted)]

    yield Contender("NumPy", by_hand, lambda sums: sums[0] / sums[1])
    yield peers.read(truth, scores)


def hundred_million_scores() -> tuple[str, bool]:
    our_auroc(*data.binary(M))
    curves = se.Curves()
    return memory.flat(lambda seed: curves.update(*data.binary(1_000_000, seed=seed)), 100)


def workloads() -> Iterator[Race | Gauge]:
    yield Gauge("`Curves`, the error of the AUC of 1M scores", curves_error, "1e-06")
    yield Race("`Curves`, 100 updates of 256 scores", curves_in_small_batches, {"library": 15})
    for rows, classes in (16_384, 10), (256, 1000):
        race = partial(multiclass_curves, rows, classes)
        yield Race(f"`Curves`, 4 updates of {rows:,} × {classes:,}", race, {"library": 3}, one_thread=True)
    for rows in 256, 16_384:
        targets = {"library": 4, "specialist": 2}
        yield Race(f"`TopK(5)`, {rows:,} × 1,000", partial(top_5, rows), targets, one_thread=True)
    targets = {"library": 10, "NumPy": 2}
    yield Race("Multilabel, 4,096 × 100", multilabel, targets, one_thread=True)
    yield Gauge("`Curves`, memory over 100M scores", hundred_million_scores, "flat")
