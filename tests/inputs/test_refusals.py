"""A bad batch is refused whole, in words that name the argument, the row and the value."""

# ruff: noqa: E501 (a case is one line)

from functools import partial
from math import inf, nan

import numpy as np
import pytest

import streameval as se
from streameval import Calibration, Collection, ConfusionMatrix, Curves, Grouped, TopK, Window
from streameval import MultilabelConfusionMatrix as Multilabel
from tests.streams import LEAVES, NOW, counted, refuses

GOOD = [0, 1, 1]
SCORES = [[0.7, 0.2, 0.1], [0.1, 0.8, 0.1], [0.3, 0.3, 0.4]]
hourly = partial(Window, span="1h", step="1m")

BATCHES = {
    "truth out of range": (ConfusionMatrix(3), [0, 1, 77], GOOD, {}, ["y_true", "row 2", "77"]),
    "truth is never a miss": (ConfusionMatrix(3, unknown="miss"), [0, 1, 77], GOOD, {}, ["y_true", "77"]),
    "a label that wraps": (ConfusionMatrix(3), GOOD, [0, 1, 2**32 + 1], {}, ["y_pred", "row 2"]),
    "a huge Python integer": (ConfusionMatrix(), GOOD, [0, 1, 2**70], {}, ["y_pred"]),
    "an unknown name": (ConfusionMatrix(["a", "b"]), ["a", "b"], ["a", "c"], {}, ["y_pred", "row 1", "'c'", "unknown="]),
    "ids for names": (ConfusionMatrix(["a", "b"]), [0, 1], [0, 1], {}, ["y_true", "0"]),
    "text among numbers": (ConfusionMatrix(), [0, "1", 1], GOOD, {}, ["y_true", "'1'"]),
    "numbers among text": (ConfusionMatrix(), ["a", 1], ["a", "a"], {}, ["y_true", "1"]),
    "text after numbers": (counted(ConfusionMatrix(), GOOD, GOOD), ["a"], ["a"], {}, ["'a'", "number"]),
    "an infinite label": (ConfusionMatrix(), GOOD, [0, inf, 1], {}, ["y_pred", "row 1", "inf"]),
    "complex labels": (ConfusionMatrix(), GOOD, np.array([0, 1j, 1]), {}, ["y_pred"]),
    "scores as labels": (ConfusionMatrix(2), GOOD, [0.25, 0.75, 0.5], {}, ["y_pred", "0.25", "threshold="]),
    "swapped scores": (ConfusionMatrix(3), SCORES, GOOD, {}, ["swap"]),
    "swapped probabilities": (Curves(), [0.25, 0.75, 0.5], GOOD, {}, ["y_true", "0.25", "swap"]),
    "too few columns": (ConfusionMatrix(4), GOOD, SCORES, {}, ["y_pred", "3", "4"]),
    "too many columns": (Curves(), GOOD, SCORES, {}, ["y_pred", "3"]),
    "one score for many classes": (Calibration(3), GOOD, [0.1, 0.2, 0.3], {}, ["y_pred", "3"]),
    "labels for top-k": (TopK(2), GOOD, GOOD, {}, ["y_pred", "a score for each class"]),
    "truth past the columns": (TopK(2), [0, 1, 3], SCORES, {}, ["y_true", "row 2", "3"]),
    "truth past learnt columns": (ConfusionMatrix(), [0, 1, 3], SCORES, {}, ["y_true", "row 2", "3"]),
    "ragged scores": (ConfusionMatrix(2), [0, 1], [[0.5, 0.5], [1.0]], {}, ["y_pred"]),
    "text as scores": (Curves(), GOOD, ["0.1", "0.2", "0.3"], {}, ["y_pred"]),
    "images with no axis": (ConfusionMatrix(3), np.zeros((2, 4, 4), int), np.zeros((2, 3, 4, 4)), {}, ["class_axis"]),
    "not one-hot": (ConfusionMatrix(3, class_axis=1), [[1, 0, 0], [1, 1, 0], [0, 0, 1]], SCORES, {}, ["y_true", "row 1"]),
    "a third class": (Curves(), [0, 1, 2], [0.1, 0.2, 0.3], {}, ["y_true", "row 2", "2"]),
    "past the slop": (Calibration(), GOOD, [0, 1.011, 1], {}, ["y_pred", "row 1", "1.011", 'scores="logit"']),
    "logits in a matrix": (Curves(3), GOOD, np.log(SCORES), {}, ["y_pred", 'scores="logit"']),
    "logits to calibrate": (Calibration(3), GOOD, np.log(SCORES), {}, ["y_pred", 'scores="logit"']),
    "logits for labels": (Multilabel(3, threshold=0.5), np.eye(3), np.log(SCORES), {}, ["y_pred", 'scores="logit"']),
    "scores as indicators": (Multilabel(3), np.eye(3), SCORES, {}, ["y_pred", "0.7", "threshold="]),
    "an indicator of two": (Multilabel(3), [[0, 0, 1], [0, 2, 0]], np.eye(3)[:2], {}, ["y_true", "row 1", "2"]),
    "an unknown tag": (Multilabel(["a", "b"]), [{"a"}, {"c"}], [{"a"}, set()], {}, ["y_true", "row 1", "'c'"]),
    "no truth": (ConfusionMatrix(), None, GOOD, {}, ["y_true"]),
    "a scalar out of range": (ConfusionMatrix(3), 1, 3, {}, ["y_pred", "3"]),
    "a negative scalar": (ConfusionMatrix(3), -1, 1, {}, ["y_true", "-1"]),
    "too few weights": (ConfusionMatrix(), GOOD, GOOD, {"sample_weight": [1, 2]}, ["sample_weight", "2", "3"]),
    "a weight that would overflow": (ConfusionMatrix(), GOOD, GOOD, {"sample_weight": [1, 1e300, 1]}, ["sample_weight", "row 1"]),
    "a short mask": (ConfusionMatrix(), GOOD, GOOD, {"mask": [True, False]}, ["mask", "2", "3"]),
    "indices as a mask": (ConfusionMatrix(), GOOD, GOOD, {"mask": [0, 2, 1]}, ["mask"]),
    "the row before masking": (ConfusionMatrix(2), GOOD, [9, 0, 7], {"mask": [False, True, True]}, ["row 2", "7"]),
    "the row before ignoring": (Curves(ignore_index=-1), [-1, 0, 1], [nan, 0.5, nan], {}, ["row 2", "nan"]),
    "too few groups": (Grouped(ConfusionMatrix()), GOOD, GOOD, {"group": [1, 2]}, ["group", "2", "3"]),
    "a fraction as a group": (Grouped(ConfusionMatrix()), GOOD, GOOD, {"group": [1, 2.5, 1]}, ["group", "2.5"]),
    "milliseconds": (hourly(ConfusionMatrix()), GOOD, GOOD, {"time": NOW * 1000}, ["time", "future"]),
    "the future": (hourly(ConfusionMatrix()), GOOD, GOOD, {"time": [NOW, NOW + 301, NOW]}, ["time", "row 1", "future"]),
    "a NaN time": (hourly(ConfusionMatrix()), GOOD, GOOD, {"time": [NOW, nan, NOW]}, ["time", "row 1"]),
    "not a time": (hourly(ConfusionMatrix()), GOOD, GOOD, {"time": np.array([NOW, "NaT", NOW], "M8[s]")}, ["time", "row 1"]),
}  # fmt: skip


@pytest.mark.parametrize(
    ("template", "truth", "predicted", "options", "words"), BATCHES.values(), ids=BATCHES
)
def test_wording(template, truth, predicted, options, words, clock):
    refuses(template.copy(), words, truth, predicted, **options)


@pytest.mark.parametrize(
    "name",
    [name for name, leaf in LEAVES.items() if leaf.draw(np.random.default_rng(), 1)[1].dtype.kind == "f"],
)
@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_a_nan_score_is_found_wherever_it_lies(name, dtype):
    truth, scores = LEAVES[name].draw(np.random.default_rng(0), 70)
    accumulator = counted(LEAVES[name].make(), truth, scores)
    for place in 0, 1, 2, scores.size // 2, scores.size - 1:
        for value in nan, -nan:
            spoilt = scores.astype(dtype)
            spoilt.flat[place] = value
            refuses(accumulator, ["y_pred", "NaN", f"row {place // scores[0].size}"], truth, spoilt)


@pytest.mark.parametrize(
    ("accumulator", "options", "word"),
    [
        (ConfusionMatrix(), {"group": 1}, "group"),
        (ConfusionMatrix(), {"time": 1}, "time"),
        (Grouped(ConfusionMatrix()), {}, "group"),
        (Grouped(ConfusionMatrix()), {"group": 1, "time": 1}, "time"),
        (hourly(ConfusionMatrix()), {"group": 1}, "group"),
        (Window(ConfusionMatrix(), span=10, step=1), {"time": 1}, "time"),
        (Collection(a=ConfusionMatrix()), {"time": 1}, "time"),
    ],
)
def test_a_keyword_that_nothing_uses_or_that_is_missing(accumulator, options, word):
    refuses(accumulator, [word], GOOD, GOOD, error=(TypeError, ValueError), **options)


SETTINGS = [
    (lambda: ConfusionMatrix(0), "labels"),
    (lambda: ConfusionMatrix([]), "labels"),
    (lambda: ConfusionMatrix("abc"), "labels"),
    (lambda: ConfusionMatrix(["a", "b", "a"]), "labels"),
    (lambda: ConfusionMatrix([1, True]), "labels"),
    (lambda: ConfusionMatrix(["a", 1]), "labels"),
    (lambda: ConfusionMatrix({0: "a", 1: None}), "labels"),
    (lambda: ConfusionMatrix(3, threshold=0.5), "threshold"),
    (lambda: ConfusionMatrix(threshold=nan), "threshold"),
    (lambda: ConfusionMatrix(threshold=2, scores="logit"), "threshold"),
    (lambda: ConfusionMatrix(2, pos_label=5), "pos_label"),
    (lambda: ConfusionMatrix(2, unknown="ignore"), "unknown"),
    (lambda: ConfusionMatrix(unknown="miss"), "labels"),
    (lambda: ConfusionMatrix.from_counts([[1, 2, 3], [4, 5, 6]]), "square"),
    (lambda: ConfusionMatrix.from_counts([[1, -2], [3, 4]]), "-2"),
    (lambda: ConfusionMatrix.from_counts([[1, 2], [3, 4]], ["a", "b", "c"]), "labels"),
    (lambda: Multilabel(3, threshold=[0.5, 0.5]), "threshold"),
    (lambda: Curves(scores="logits"), "scores"),
    (lambda: Curves(max_bins=0), "max_bins"),
    (lambda: Calibration(bins=0), "bins"),
    (lambda: Calibration(scores="raw"), "scores"),
    (lambda: Window(Curves(), span="1h", step="7m"), "step"),
    (lambda: Window(Curves(), span="1h", step=10), "step"),
    (lambda: Window(Curves(), span="soon", step="1m"), "span"),
    (lambda: Window(Curves(), span=10, step=0), "step"),
    (lambda: hourly(Collection(a=hourly(Curves()))), "Window"),
    (lambda: Grouped(hourly(Grouped(Curves()))), "Grouped"),
    (lambda: hourly(counted(Curves(), 1, 0.5)), "counts"),
    (lambda: Grouped(counted(Curves(), 1, 0.5)), "counts"),
    (lambda: Collection(a=counted(Curves(), 1, 0.5)), "counts"),
    (lambda: Collection(), "Collection"),
    (lambda: Grouped(Curves), "accumulator"),
]


@pytest.mark.parametrize(("make", "word"), SETTINGS, ids=[word for _, word in SETTINGS])
def test_bad_settings(make, word):
    with pytest.raises((ValueError, TypeError), match=word):
        make()


def test_states_that_learnt_text_and_numbers_do_not_merge():
    text, numbers = counted(ConfusionMatrix(), "a", "a"), counted(ConfusionMatrix(), 1, 1)
    with pytest.raises(se.MergeError, match="labels"):
        text.merge(numbers)
    assert text == counted(ConfusionMatrix(), "a", "a")


@pytest.mark.parametrize(
    "make", [lambda: se.ConfusionMatrix(2), lambda: se.TopK(1), lambda: se.Curves(scores="raw")]
)
def test_integer_scores_that_a_float_would_tie(make):
    refuses(make(), ["y_pred", "row 0", "float64"], [1], np.array([[2**60, 2**60 + 1]]))


def test_containers_that_are_no_arrays():
    refuses(se.ConfusionMatrix(2), ["y_true", "generator", "list"], (label for label in [0]), [0])
    refuses(se.MultilabelConfusionMatrix(3), ["y_true", "as sets"], [[0, 2], [1]], [{0}, {1}])
    refuses(
        se.Grouped(se.ConfusionMatrix(2)), ["group", "tuple of columns"], [0], [0], group=np.zeros((1, 2))
    )


def test_one_truth_takes_a_row_of_scores_but_not_of_labels():
    matrix = se.ConfusionMatrix(3)
    matrix.update(1, [0.1, 0.8, 0.1])
    assert matrix.compute().matrix.tolist() == [[0, 0, 0], [0, 1, 0], [0, 0, 0]]
    refuses(matrix, ["()", "(3,)"], 1, [0, 1, 1])
