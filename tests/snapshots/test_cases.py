"""Faults that users of other metric libraries have met, each with its right result."""

# ruff: noqa: E501 (a case is one line)

import itertools
import pickle
import tracemalloc
from math import inf, nan

import numpy as np
import pytest

import streameval as se
from streameval import Calibration, ConfusionMatrix, Curves, MultilabelConfusionMatrix, TopK
from tests.streams import close, counted, refuses

TIED = ([0, 1, 0, 1], [0.2, 0.6, 0.6, 0.9])
THIRDS = ([0, 0, 1], np.full((3, 3), 1 / 3))
TAGS = [[1, 0, 0], [0, 1, 0]]
SATURATED = [0, 0, 1, 1]

# The fault; the accumulator; its batches; the right values, by flat name.
VALUES = [
    ("logits within [0, 1]", ConfusionMatrix(threshold=0.5, scores="logit"), [([1, 1], [0.1, 0.2]), ([0, 1], [-0.5, 2])], {"accuracy": 1}),
    ("logits within [0, 1], ranked", Curves(scores="logit"), [([1, 1], [0.1, 0.2]), ([0, 1], [-0.5, 2])], {"roc_auc": 1}),
    ("empty batches", ConfusionMatrix(ignore_index=-1), [([0, 1, 1], [0, 1, 0]), ([], []), ([-1], [0])], {"accuracy": 2 / 3, "count": 3}),
    ("no rows ever", ConfusionMatrix(), [([], [])], {"accuracy": nan, "count": 0}),
    ("a column", ConfusionMatrix(), [([[0], [1], [1], [0]], [0, 1, 1, 1])], {"accuracy": 0.75, "count": 4}),
    ("whole floats", ConfusionMatrix(), [([1, 0, 1], [1.0, 0.0, 0.0])], {"accuracy": 2 / 3, "recall": 0.5}),
    ("booleans", ConfusionMatrix(), [([1, 0, 1], [True, False, False])], {"accuracy": 2 / 3, "recall": 0.5}),
    ("tied classes", TopK(2), [THIRDS], {"top1_accuracy": 2 / 3, "top2_accuracy": 1}),
    ("tied argmax", ConfusionMatrix(3), [THIRDS], {"accuracy": 2 / 3}),
    ("growing k", TopK(3), [([0, 1], [[0.6, 0.1, 0.3], [0.5, 0.3, 0.2]])], {"top1_accuracy": 0.5, "top2_accuracy": 1, "top3_accuracy": 1}),
    ("constant predictions", ConfusionMatrix(), [([0, 1, 1], [1, 1, 1])], {"mcc": 0, "kappa": 0}),
    ("constant truth", ConfusionMatrix(), [([1, 1, 1], [1, 1, 1])], {"mcc": nan, "kappa": nan}),
    ("unused classes", ConfusionMatrix(4), [([0, 0, 1, 1], [0, 1, 1, 1])], {"f1/0": 2 / 3, "f1/1": 0.8, "f1/2": nan, "f1/3": nan, "f1_macro": 11 / 15}),
    ("a class never predicted", ConfusionMatrix(), [([0, 0, 1, 2], [0, 0, 1, 1])], {"precision/2": 0, "recall/2": 0, "f1/2": 0, "precision_macro": 0.5, "recall_macro": 2 / 3, "f1_macro": 5 / 9}),
    ("a class never true", ConfusionMatrix(), [([0, 0, 1, 1], [0, 2, 1, 1])], {"precision/2": 0, "recall/2": nan, "f1/2": 0, "precision_macro": 2 / 3, "recall_macro": 0.5, "f1_macro": 5 / 9, "balanced_accuracy": 0.75}),
    ("no hits", ConfusionMatrix(2), [([1, 1, 0, 0], [0, 0, 1, 0])], {"f1": 0}),
    ("no alarms", ConfusionMatrix(2), [([1, 1, 0, 0], [0, 0, 0, 0])], {"f1": 0}),
    ("no positives", ConfusionMatrix(2), [([0, 0], [0, 0])], {"f1": nan}),
    ("an ignored class", ConfusionMatrix(3, ignore_index=0), [([0, 1, 1, 2], [1, 1, 0, 2])], {"count": 3, "accuracy": 2 / 3, "f1_macro": 5 / 6}),
    ("an ignored prediction", ConfusionMatrix(3, ignore_index=-100), [([0, -100, 2], [0, -100, 1])], {"count": 2, "accuracy": 0.5}),
    ("an ignored NaN", ConfusionMatrix(3, ignore_index=-100), [([0, -100, 2], [[1, 0, 0], [nan] * 3, [0, 1, 0]])], {"count": 2, "accuracy": 0.5}),
    ("multilabel accuracy", MultilabelConfusionMatrix(3), [([[1, 0, 1], [0, 1, 0]], TAGS)], {"exact_match": 0.5, "hamming_loss": 1 / 6}),
    ("an ignored cell", MultilabelConfusionMatrix(3, ignore_index=-1), [([[1, 0, -1], [0, 1, 0]], TAGS)], {"exact_match": 1, "hamming_loss": 0, "count": 2}),
    ("an ignored cell is no cell", MultilabelConfusionMatrix(3, ignore_index=-1), [([[1, 1, -1], [0, 1, 0]], TAGS)], {"hamming_loss": 1 / 5}),
    ("pooled batches", ConfusionMatrix(), [([1], [1]), ([1, 0, 0], [1, 1, 1])], {"precision": 0.5}),
    ("tiny scores", Curves(), [(SATURATED, [1e-9, 2e-9, 3e-9, 4e-9])], {"roc_auc": 1}),
    ("saturated logits", Curves(scores="logit"), [(SATURATED, [40, 41, 42, 43])], {"roc_auc": 1}),
    ("saturated softmax", Curves(3, scores="logit"), [(SATURATED, [[0, z, -50] for z in (40, 41, 42, 43)])], {"roc_auc/1": 1}),
    ("only positives", Curves(), [([1, 1, 1], [0.2, 0.6, 0.9])], {"roc_auc": nan, "count": 3}),
    ("only negatives", Curves(), [([0, 0, 0], [0.2, 0.6, 0.9])], {"roc_auc": nan, "average_precision": nan}),
    ("a missing class", Curves(3), [([0, 1], [[0.6, 0.3, 0.1], [0.2, 0.7, 0.1]])], {"roc_auc/0": 1, "roc_auc/1": 1, "roc_auc/2": nan, "roc_auc_macro": 1}),
    ("outer bin edges", Calibration(bins=2), [([1, 0, 1, 0], [0, 0.25, 0.75, 1])], {"ece": 0.375}),
    ("an inner bin edge", Calibration(bins=2), [([0, 1], [0.25, 0.5])], {"ece": 0.125}),
    ("certain and right", Calibration(), [([1, 0], [1, 0])], {"log_loss": 0}),
]  # fmt: skip


@pytest.mark.parametrize(
    ("template", "batches", "expected"), [pytest.param(*case, id=name) for name, *case in VALUES]
)
def test_values(template, batches, expected):
    accumulator = template.copy()
    for batch in batches:
        accumulator.update(*batch)
    m = accumulator.compute()
    assert {name: m[name] for name in expected} == close(expected, 1e-15)


# The fault; the accumulator; the batch; what the refusal names.
REFUSALS = [
    ("logits as probabilities", ConfusionMatrix(threshold=0.5), ([0, 1], [-0.5, 2]), ["-0.5", 'scores="logit"']),
    ("logits as probabilities, ranked", Curves(), ([0, 1], [-0.5, 2]), ["-0.5", 'scores="logit"']),
    ("a NaN row", ConfusionMatrix(3), ([0, 1], [[nan] * 3, [0.1, 0.8, 0.1]]), ["NaN", "row 0"]),
    ("a label too high", ConfusionMatrix(3), ([0, 1], [4, 1]), ["y_pred", "4"]),
    ("a negative label", ConfusionMatrix(3), ([0, 1], [-1, 1]), ["y_pred", "-1"]),
    ("unequal lengths", ConfusionMatrix(), ([[0], [1], [1], [0]], [0, 1, 1]), ["4", "3"]),
    ("text with numbers", ConfusionMatrix(), ([1, 0, 1], ["1", "0", "0"]), ["'1'", "number"]),
    ("a fraction", ConfusionMatrix(), ([1, 0, 1], [0.9, 0.0, 1.0]), ["0.9"]),
    ("ignore_index predicted", ConfusionMatrix(3, ignore_index=-100), ([0, 1], [0, -100]), ["-100"]),
]  # fmt: skip


@pytest.mark.parametrize(
    ("template", "batch", "words"), [pytest.param(*case, id=name) for name, *case in REFUSALS]
)
def test_refusals(template, batch, words):
    refuses(template.copy(), words, *batch)


@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
def test_narrow_floats(dtype):
    truth, scores = [0, 1, 0, 1], np.array([0.125, 0.75, 0.25, 0.7], dtype)
    assert counted(ConfusionMatrix(threshold=0.7), truth, scores).compute().accuracy() == 1
    tags = counted(
        MultilabelConfusionMatrix(2, threshold=0.7), np.reshape(truth, (2, 2)), scores.reshape(2, 2)
    )
    assert tags.compute().exact_match() == 1
    curves = counted(Curves(), truth, scores).compute()
    assert (curves.roc_auc(), curves.at(0.7).accuracy()) == (1, 1)
    assert counted(Calibration(), [1, 0], np.array([0, 0.5], dtype)).compute().log_loss() == close(
        18.368400, 1e-7
    )


def test_a_score_equal_to_the_threshold_is_positive():
    batch = [1, 1, 0, 0], [0.5, 0.5, 0.25, 0.75]
    assert counted(ConfusionMatrix(threshold=0.5), *batch).compute().matrix.tolist() == [[1, 1], [0, 2]]
    assert counted(Curves(), *batch).compute().at(0.5).matrix.tolist() == [[1, 1], [0, 2]]


@pytest.mark.parametrize("k", [0, -1, 1.5])
def test_a_bad_k(k):
    with pytest.raises(ValueError, match=r"\bk\b"):
        TopK(k)
    with pytest.raises(ValueError, match=r"\bk\b"):
        TopK(3).compute().accuracy(k)


@pytest.mark.parametrize("start", [2**24, 2**31 - 1, 2**53])
def test_counters_neither_stick_nor_wrap(start, tmp_path):
    accumulator = ConfusionMatrix.from_counts([[start, 0], [0, 0]])
    for _ in range(3):
        accumulator.update(0, 0)
    se.merge([accumulator, ConfusionMatrix(2)]).save(tmp_path / "state")
    for each in accumulator, se.load(tmp_path / "state"):
        assert int(each.compute().matrix[0, 0]) == each.compute().count == start + 3


def test_rows_are_truth():
    m = counted(ConfusionMatrix(3), [0, 0, 0, 1], [0, 1, 1, 1]).compute()
    assert m.matrix.tolist() == [[1, 2, 0], [0, 1, 0], [0, 0, 0]]
    assert m.normalized("true") == close(np.array([[1 / 3, 2 / 3, 0], [0, 1, 0], [nan] * 3]))


@pytest.mark.parametrize("zero_division", [0, 1, nan])
@pytest.mark.parametrize("predicted", [[0, 0, 1, 0], [0, 0, 0, 0]])
def test_f1_without_hits_is_zero_whatever_stands_for_undefined(predicted, zero_division):
    assert counted(ConfusionMatrix(2), [1, 1, 0, 0], predicted).compute().f1(zero_division=zero_division) == 0


def test_selecting_classes_drops_no_rows():
    m = counted(ConfusionMatrix(3), [0, 1, 1, 2], [1, 1, 0, 2]).compute().select(exclude=[0])
    assert (m.count, m.f1(average="macro")) == (4, 0.75)


def test_weights_reach_through_every_wrapper(clock):
    batch = {"y_true": [0, 0, 1, 1], "y_pred": [0, 1, 1, 1], "sample_weight": [3, 1, 2, 2]}
    for m in (
        counted(ConfusionMatrix(), **batch).compute(),
        counted(se.Window(ConfusionMatrix(), span="1h", step="1m"), **batch).compute(),
        counted(se.Collection(a=ConfusionMatrix()), **batch).compute()["a"],
        counted(se.Grouped(ConfusionMatrix()), **batch, group=[1, 2, 1, 2]).compute().total,
        (ConfusionMatrix() + counted(ConfusionMatrix(), **batch)).compute(),
    ):
        assert [m.accuracy(), m.kappa(), m.mcc(), m.count] == close([0.875, 0.75, 0.774597, 4], 1e-6)


@pytest.mark.parametrize("weight", [-1, nan, inf])
def test_a_bad_weight(weight):
    refuses(ConfusionMatrix(), ["sample_weight", str(weight)], [0, 1], [0, 0], sample_weight=[3, weight])


def test_ties_do_not_depend_on_arrival():
    for order in itertools.permutations(zip(*TIED, strict=True)):
        curves = Curves()
        for true, score in order:
            curves.update(true, score)
        assert [curves.compute().roc_auc(), curves.compute().average_precision()] == close([0.875, 5 / 6])


def test_no_value_goes_stale():
    accumulator = counted(ConfusionMatrix(), [0, 1], [0, 1])
    first = accumulator.compute()
    assert first.accuracy() == 1
    assert accumulator.merge(counted(ConfusionMatrix(), [0, 1], [1, 0])).compute().accuracy() == 0.5
    assert counted(accumulator, 1, 1).compute().accuracy() == 0.6
    accumulator.reset()
    assert np.isnan(accumulator.compute().accuracy())
    assert first.matrix.tolist() == [[1, 0], [0, 1]]


def test_syncing_twice_counts_once():
    a, b = counted(ConfusionMatrix(), 1, 1), counted(ConfusionMatrix(), 1, 0)

    def synced():
        m = se.merge([a, b]).compute()
        return m.accuracy(), m.count

    assert synced() == synced() == (0.5, 2)
    a.update(1, 1)
    assert synced() == (2 / 3, 3)


def test_padding_is_masked():
    a = counted(ConfusionMatrix(), [1, 1], [1, 0])
    b = counted(ConfusionMatrix(), [1, 1], [0, 1], mask=[True, False])
    assert ((a + b).compute().accuracy(), (a + b).compute().count) == (1 / 3, 3)


def test_a_worker_with_no_rows():
    a, b = counted(ConfusionMatrix(), [0, 1, 1], [0, 1, 0]), ConfusionMatrix()
    assert (a + b).compute().accuracy() == (b + a).compute().accuracy() == 2 / 3


def test_labels_met_in_another_order():
    a, b = (
        counted(ConfusionMatrix(), ["a", "b"], ["a", "a"]),
        counted(ConfusionMatrix(), ["c", "b"], ["c", "b"]),
    )
    for m in (a + b).compute(), (b + a).compute():
        assert list(m.labels) == ["a", "b", "c"]
        assert m.matrix.tolist() == [[1, 0, 0], [1, 1, 0], [0, 0, 1]]


@pytest.mark.parametrize(
    ("a", "b", "setting"),
    [
        (ConfusionMatrix(threshold=0.3), ConfusionMatrix(threshold=0.7), "threshold"),
        (ConfusionMatrix(2), ConfusionMatrix(3), "labels"),
        (ConfusionMatrix([0, 1]), ConfusionMatrix([1, 0]), "labels"),
        (ConfusionMatrix(2), ConfusionMatrix(2, ignore_index=-1), "ignore_index"),
        (Calibration(bins=10), Calibration(bins=15), "bins"),
        (Curves(), Curves(scores="logit"), "scores"),
        (Curves(), Curves(max_bins=100), "max_bins"),
        (Curves(), Curves(pos_label=0), "pos_label"),
        (Curves(), Calibration(), "Calibration"),
        (se.Window(Curves(), span="1h", step="1m"), se.Window(Curves(), span="1h", step="2m"), "step"),
        (se.Collection(a=Curves()), se.Collection(a=Curves(scores="raw")), "scores"),
    ],
)
def test_different_settings_do_not_merge(a, b, setting):
    a, b = counted(a.copy(), [1], [1.0]), counted(b.copy(), [1], [1.0])
    before = a.to_bytes(), b.to_bytes()
    with pytest.raises(se.MergeError, match=setting):
        a.merge(a.copy(), b)
    assert (a.to_bytes(), b.to_bytes()) == before
    assert a != b


def test_a_checkpoint_resumes(tmp_path):
    counted(ConfusionMatrix(), [0, 1], [0, 0]).save(tmp_path / "state")
    m = counted(se.load(tmp_path / "state"), [1], [1]).compute()
    assert (m.accuracy(), m.count, list(m.labels)) == (2 / 3, 3, [0, 1])
    assert {type(label) for label in m.labels} == {int}


def test_a_million_classes():
    counted(ConfusionMatrix(10_000), [7], [7])  # Compile before measuring.
    tracemalloc.start()
    m = counted(ConfusionMatrix(1_000_000), [7, 999_999], [7, 3]).compute()
    values = m.accuracy(), m.f1(average="macro")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert values == close((0.5, 1 / 3))
    assert peak < 100e6


def test_the_state_does_not_grow_with_the_stream():
    truth, scores = map(np.array, TIED)
    curves = counted(Curves(), truth, scores)
    size = len(pickle.dumps(curves))
    for _ in range(999):
        curves.update(truth, scores)
    curves.update(np.tile(truth, 99_000), np.tile(scores, 99_000))
    m = curves.compute()
    assert [m.roc_auc(), m.average_precision(), m.count] == close([0.875, 5 / 6, 400_000])
    assert len(pickle.dumps(curves)) <= size + 64  # Larger counts take a few more bytes.
