"""Ragged lists as tokens, for the kinds that have one true class per row."""

import numpy as np
import pytest

import streameval as se
from tests.streams import counted, refuses

TRUE, PRED = [[0, 1, 2], [], [1]], [[0, 2, 2], [], [1]]


def test_masks_and_weights_are_for_each_token_or_each_sequence():
    m = se.evaluate(se.ConfusionMatrix(3), TRUE, PRED, mask=[[1, 1, 0], [], [1]], sample_weight=[2, 9, 5])
    assert m.matrix.tolist() == [[2, 0, 0], [0, 5, 2], [0, 0, 0]]
    m = se.evaluate(se.ConfusionMatrix(3), TRUE, PRED, mask=[1, 1, 0], sample_weight=[[1, 2, 3], [], [4]])
    assert m.matrix.tolist() == [[1, 0, 0], [0, 0, 2], [0, 0, 3]]


def test_each_sequence_may_have_a_matrix_of_scores():
    scores = [np.random.default_rng(0).dirichlet([1, 1, 1], len(own)) for own in TRUE]
    kinds = se.ConfusionMatrix, se.Curves, se.Calibration, lambda *labels, **axis: se.TopK(2, *labels, **axis)
    for kind in kinds:
        expected = se.evaluate(kind(3), [0, 1, 2, 1], np.concatenate(scores)).to_dict()
        np.testing.assert_equal(se.evaluate(kind(3, class_axis=-1), TRUE, scores).to_dict(), expected)


@pytest.mark.parametrize("count", [20_000, 200_000])
def test_large_batches(count):
    true, pred = [[0, 1, 1], [2]] * count, [[0, 1, 2], [2]] * count
    matrix = counted(se.ConfusionMatrix(3), true, pred)
    assert matrix.compute().matrix.tolist() == [[count, 0, 0], [0, count, count], [0, 0, count]]
    refuses(matrix, [f"(at [{2 * count}, 1])", "7"], [*true, [0, 0]], [*pred, [0, 7]])


@pytest.mark.parametrize(
    ("true", "pred", "extras", "words"),
    [
        (TRUE, [[0, 2], [2], [1]], {}, ["y_pred, row 0", "length is 2", "it is 3"]),
        (TRUE, np.zeros((3, 3), int), {}, ["y_pred, row 1", "length is 3"]),
        (TRUE, [0, 2, 2, 1], {}, ["y_true", "differ in length", "sequences in y_pred"]),
        ([0, 1], [[0.1, 0.9], [1.0]], {}, ["y_pred", "differ in length"]),
        (TRUE, [[0, 2, 2], [], [None]], {}, ["y_pred, row 2 (at [2, 0])", "missing"]),
        (TRUE, [[0, 2, 2], [], ["a"]], {}, ["y_pred, row 2 (at [2, 0])", "text"]),
        (TRUE, PRED, {"sample_weight": [1, 1, 1, 1]}, ["sample_weight", "does not line up"]),
        (TRUE, PRED, {"sample_weight": [1, 1, -1]}, ["sample_weight, row 2"]),
        (TRUE, PRED, {"mask": [[1], [1, 1], [1]]}, ["mask, row 0", "length is 1"]),
        (TRUE, PRED, {"mask": [[1, 1, 1], [], [2]]}, ["mask, row 2", "neither true nor false"]),
        ([0, 1], [0, 1], {"mask": [[1], [1, 1]]}, ["mask", "differ in length"]),
        ([0, 1], [0, 1], {"sample_weight": [[1], [1, 1]]}, ["sample_weight", "differ in length"]),
    ],
)
def test_refusals(true, pred, extras, words):
    refuses(se.ConfusionMatrix(), words, true, pred, **extras)
