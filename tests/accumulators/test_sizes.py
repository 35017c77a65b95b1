"""Scalar pairs, small batches and very large ones give the same counts."""

import numpy as np
import pytest
from sklearn.metrics import brier_score_loss, log_loss

import streameval as se
from tests import streams
from tests.streams import (
    LEAF,
    LEAVES,
    NESTINGS,
    assert_alike,
    build,
    close,
    counted,
    draw_rows,
    fed,
    named,
    refuses,
)

pytestmark = pytest.mark.usefixtures("clock")
LARGE = 700_001  # Enough for several threads, and no multiple of a block.


@pytest.fixture(autouse=True)
def three_threads(monkeypatch):
    monkeypatch.setenv("STREAMEVAL_THREADS", "3")


def in_pieces(accumulator, rows, size):
    return fed(accumulator, *(rows.take(slice(start, start + size)) for start in range(0, rows.count, size)))


@pytest.mark.parametrize("nesting", NESTINGS[:5], ids=named)
@pytest.mark.parametrize("leaf", LEAVES.values(), ids=LEAVES)
@pytest.mark.parametrize("weighted", [False, True])
def test_one_row_at_a_time(nesting, leaf, weighted):
    rows = draw_rows(nesting, leaf, 0, 30, weighted)
    whole, exact = fed(build(nesting, leaf), rows), not (weighted or leaf.sums_floats)
    assert_alike(in_pieces(build(nesting, leaf), rows, 1), whole, exact)
    if rows["y_pred"].ndim == 1:
        scalars = [rows.take(row) for row in range(rows.count)]
        assert_alike(fed(build(nesting, leaf), *scalars), whole, exact)
        plain = [{name: value.item() for name, value in row.items()} for row in scalars]
        assert_alike(fed(build(nesting, leaf), *plain), whole, exact)


LARGE_CASES = [(LEAF, name) for name in LEAVES] + [
    (n, name) for n in NESTINGS[1:8] for name in ("matrix", "curves")
]


@pytest.mark.parametrize(
    ("nesting", "name"), LARGE_CASES, ids=[f"{named(n)}-{name}" for n, name in LARGE_CASES]
)
@pytest.mark.parametrize("weighted", [False, True])
def test_one_large_batch(nesting, name, weighted):
    leaf = LEAVES[name]
    rows = draw_rows(nesting, leaf, 0, LARGE // leaf.draw(np.random.default_rng(), 1)[1].size, weighted)
    whole = fed(build(nesting, leaf), rows)
    assert_alike(whole, in_pieces(build(nesting, leaf), rows, 9973), not (weighted or leaf.sums_floats))

    # The last row of the last thread's share spoils the whole batch.
    spoilt = "y_pred" if "estimated" in name else "y_true"
    rows[spoilt] = rows[spoilt].astype(object if rows[spoilt].dtype.kind == "U" else float)
    rows[spoilt][-1] = np.nan
    refuses(whole, [spoilt], **rows)


@pytest.mark.parametrize("rows", [3, 255, 5000, 70_001, LARGE])
@pytest.mark.parametrize(
    ("classes", "dtype"),
    [(2, "?"), (2, "i8"), (10, "i8"), (19, "u1"), (200, "u1"), (100, "i1"), (1000, "i4"), (1000, "i8")],
)
def test_labels_at_every_size(rows, classes, dtype):
    truth, predicted = streams.labels(classes)(np.random.default_rng(0), rows)
    expected = np.bincount(truth * classes + predicted, minlength=classes**2).reshape(classes, classes)
    batch = truth.astype(dtype), predicted.astype(dtype)
    accumulator = counted(counted(se.ConfusionMatrix(classes), *batch), *batch)
    assert np.array_equal(accumulator.compute().matrix, 2 * expected)
    for argument, row, value in (
        ("y_true", 0, classes),
        ("y_pred", rows // 2, -1),
        ("y_pred", rows - 1, classes),
    ):
        if dtype != "?":
            spoilt = {"y_true": batch[0].copy(), "y_pred": batch[1].copy()}
            spoilt[argument][row] = np.array(value).astype(dtype)
            refuses(accumulator, [argument], **spoilt)


@pytest.mark.parametrize("dtype", ["f4", "f8"])
@pytest.mark.parametrize(
    "shape",
    [(1, 2), (257, 10), (70_001, 10), (33, 65), (701, 1001), (2, 19, 9, 11), (3, 19, 151, 101)],
    ids=str,
)
def test_scores_at_every_size(shape, dtype):
    random, classes = np.random.default_rng(0), shape[1]
    scores = random.integers(-9, 9, shape).astype(dtype)  # Many ties.
    truth = random.integers(classes, size=shape[:1] + shape[2:])
    cells = np.bincount((truth * classes + scores.argmax(axis=1)).ravel(), minlength=classes**2)
    leaders = np.argsort(-scores, axis=1, kind="stable")[:, :2]
    axis = 1 if len(shape) > 2 else None
    matrix, top = se.ConfusionMatrix(classes, class_axis=axis), se.TopK(2, class_axis=axis)
    for _ in range(2):
        matrix.update(truth, scores), top.update(truth, scores)
    assert np.array_equal(matrix.compute().matrix.ravel(), 2 * cells)
    assert top.compute().accuracy(2) == close((leaders == truth[:, None]).any(axis=1).mean())
    scores.flat[-1] = np.nan
    refuses(matrix, ["NaN"], truth, scores)
    refuses(top, ["NaN"], truth, scores)


def test_counts_stay_exact_integers_until_a_weight_comes():
    accumulator = counted(se.ConfusionMatrix(2), [0, 1], [0, 1])
    assert accumulator.compute().matrix.dtype == np.int64
    accumulator.update(0, 1, sample_weight=0.5)
    accumulator.update(0, 1)
    accumulator.update(np.array([0]), np.array([1]))
    assert accumulator.compute().matrix.tolist() == [[1, 2.5], [0, 1]]
    accumulator.reset()
    assert counted(accumulator, 0, 1).compute().matrix.dtype == np.int64


@pytest.mark.parametrize("rows", [31, 256, 257, 300_001])
@pytest.mark.parametrize("pos_label", [0, 1])
def test_calibration_at_every_size(rows, pos_label):
    truth, scores = LEAVES["calibration"].draw(np.random.default_rng(0), rows)
    scores[:4] = 0, 1, 0, 1
    m = counted(se.Calibration(pos_label=pos_label), truth, scores).compute()
    assert m.brier() == close(brier_score_loss(truth == pos_label, scores))
    assert m.log_loss() == close(log_loss(truth == pos_label, scores))


@pytest.mark.parametrize("rows", [31, 300_001])
def test_calibration_refuses_a_bad_row_at_every_size(rows):
    truth, scores = LEAVES["calibration"].draw(np.random.default_rng(0), rows)
    for label in -1, 2:
        refuses(se.Calibration(), ["y_true", str(label)], np.append(truth[1:], label), scores)
    for score in -0.02, 1.02, np.nan:
        refuses(se.Calibration(), ["y_pred"], truth, np.append(scores[1:], score))
