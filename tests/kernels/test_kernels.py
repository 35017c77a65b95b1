"""Kernels work in vectors, words and blocks. These sizes fall on each side of their edges."""

import numpy as np
import pytest
from scipy.special import logsumexp
from sklearn.metrics import multilabel_confusion_matrix, roc_auc_score

import streameval as se
from streameval.inputs.arrays import BFLOAT16
from streameval.inputs.scores import log_odds
from tests.streams import NOW, close, counted, refuses


def at_offset(scores, items):
    """The same scores, starting so many items into a buffer whose other items would spoil any result."""
    buffer = np.full(scores.size + 64, np.nan, scores.dtype)
    moved = buffer[items : items + scores.size].reshape(scores.shape)
    moved[:] = scores
    return moved


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("classes", [2, 7, 8, 9, 15, 16, 17, 31, 33, 64, 65, 128, 129, 160, 257])
def test_best_class_and_rank(classes, dtype):
    random = np.random.default_rng(classes)
    scores = random.choice([-np.inf, -1, -0.0, 0, *range(1, classes // 4), np.inf], (300, classes)).astype(
        dtype
    )
    scores[0], scores[1], scores[2:100] = -np.inf, np.inf, random.normal(size=(98, classes))
    truth = random.integers(classes, size=300)
    ranks = (np.argsort(-scores, axis=1, kind="stable") == truth[:, None]).argmax(axis=1)
    cells = np.bincount(truth * classes + scores.argmax(axis=1), minlength=classes**2)
    for held in *(at_offset(scores, items) for items in (0, 1, 5, 15)), np.asfortranarray(scores):
        assert np.array_equal(
            counted(se.ConfusionMatrix(classes), truth, held).compute().matrix.ravel(), cells
        )
        assert counted(se.TopK(classes), truth, held).compute().mrr() == close((1 / (ranks + 1)).mean())
    matrix, top = se.ConfusionMatrix(classes), se.TopK(2)
    for column in range(classes):
        row = at_offset(scores[2:3], column % 16)
        row[0, column] = np.nan
        refuses(matrix, ["NaN"], truth[:1], row)
        refuses(top, ["NaN"], truth[:1], row)


def test_every_half_precision_number():
    halves = np.arange(2**16, dtype=np.uint16).view(np.float16)
    scores = halves[~np.isnan(halves)]
    truth = np.arange(len(scores)) % 2
    curves = counted(se.Curves(scores="raw", max_bins=2**16), truth, scores)
    thresholds = curves.compute().roc_curve().thresholds
    assert np.array_equal(np.unique(thresholds), np.unique(scores.astype(float)))
    for nan in halves[np.isnan(halves)][[0, 600, -1]]:
        refuses(curves, ["NaN"], truth, np.append(scores[1:], nan))


@pytest.mark.parametrize("name", ["float16", "bfloat16"])
@pytest.mark.parametrize("classes", [3, 40, 300])
def test_half_precision_scores_are_compared_as_numbers(name, classes):
    random = np.random.default_rng(0)
    bits = random.integers(2**16, size=(2, classes, 600), dtype=np.uint16)
    bits[1] &= 0x83FF if name == "float16" else 0x807F  # Zeros and subnormal numbers.

    def numbers():
        return bits.view(np.float16) if name == "float16" else (bits.astype(np.uint32) << 16).view(np.float32)

    bits[np.isnan(numbers())] = 0x8000
    scores, truth = (
        bits.view(np.float16 if name == "float16" else BFLOAT16),
        random.integers(classes, size=(2, 600)),
    )
    cells = np.bincount((truth * classes + numbers().argmax(axis=1)).ravel(), minlength=classes**2)
    ranks = (np.argsort(-numbers(), axis=1, kind="stable") == truth[:, None]).argmax(axis=1)
    for axis, held in (1, scores), (2, np.moveaxis(scores, 1, 2).copy()):
        matrix = counted(se.ConfusionMatrix(classes, class_axis=axis), truth, held)
        assert np.array_equal(matrix.compute().matrix.ravel(), cells)
        top = counted(se.TopK(classes, class_axis=axis), truth, held)
        assert top.compute().mrr() == close((1 / (ranks + 1)).mean())
    bits[1, 2, 599] = 0xFFC1
    refuses(se.ConfusionMatrix(classes, class_axis=1), ["NaN"], truth, scores)


@pytest.mark.parametrize("classes", [3, 9, 100])
@pytest.mark.parametrize("spread", [0.01, 3, 300])
def test_log_odds_of_each_class_against_the_rest(classes, spread):
    logits = np.random.default_rng(0).normal(0, spread, (50, classes))
    logits[0], logits[1, 1:], logits[2, 0] = 7, -np.inf, -np.inf
    rivals = [logsumexp(np.delete(logits, column, axis=1), axis=1) for column in range(classes)]
    np.testing.assert_allclose(log_odds(logits), logits - np.transpose(rivals), rtol=1e-12, atol=1e-12)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("shape", [(2, 2), (255, 7), (256, 8), (1025, 9), (4099, 3), (300, 4099)], ids=str)
def test_multilabel_sums(shape, weighted, order):
    random = np.random.default_rng(0)
    truth, scores = random.integers(2, size=shape), random.random(shape)
    truth[:, 0], scores[:, 0] = 1, 1  # A count that fills its byte.
    weights = random.exponential(size=shape[0]) if weighted else None
    batch = np.asarray(truth, order=order), np.asarray(scores, order=order)
    m = counted(
        se.MultilabelConfusionMatrix(shape[1], threshold=0.5), *batch, sample_weight=weights
    ).compute()
    predicted = scores >= 0.5
    expected = multilabel_confusion_matrix(truth, predicted, sample_weight=weights).reshape(-1, 4).T[1:]
    assert np.array([side(average=None) for side in (m.fp, m.fn, m.tp)]) == close(expected, 1e-9)
    recalls = (truth & predicted).sum(axis=1) / truth.sum(axis=1)
    assert m.recall(average="samples") == close(np.average(recalls, weights=weights))


SCORES = {
    "probability": lambda random, truth: random.beta(1 + truth, 2 - truth),
    "logit": lambda random, truth: random.normal(2 * truth - 1, 2),
    # It drifts out of any range that its start suggests, and has both zeros and both infinities.
    "raw": lambda random, truth: np.where(
        random.random(len(truth)) < 0.01,
        random.choice([-np.inf, -0.0, 0, np.inf], len(truth)),
        random.normal(truth) * np.geomspace(1e-30, 1e30, len(truth)),
    ),
}


@pytest.mark.parametrize("max_bins", [4, 300, None])
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("scale", SCORES)
def test_curves_are_the_same_in_batches_of_any_size(scale, weighted, max_bins, clock):
    random = np.random.default_rng(0)
    truth = random.integers(2, size=400_000)
    scores, weights = SCORES[scale](random, truth), random.integers(3, size=len(truth)).astype(float)
    keep, states = random.random(len(truth)) < 0.9, set()
    for size in 3000, 20_000, 150_000, len(truth):
        for options in {}, {"time": NOW}:
            window = se.Window(se.Curves(scores=scale, max_bins=max_bins), span="1m", step="1m")
            for start in range(0, len(truth), size):
                rows = slice(start, start + size)
                own = weights[rows] if weighted else None
                window.update(truth[rows], scores[rows], sample_weight=own, mask=keep[rows], **options)
            states.add(window.to_bytes())
    assert len(states) == 1
    low, high = window.compute().bounds("roc_auc")
    finite = np.clip(scores[keep], -1e300, 1e300)
    exact = roc_auc_score(truth[keep], finite, sample_weight=weights[keep] if weighted else None)
    assert low - 1e-12 <= exact <= high + 1e-12
    refuses(window, ["NaN"], truth[:50_000], np.append(scores[:49_999], np.nan))
