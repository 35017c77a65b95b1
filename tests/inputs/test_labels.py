"""Labels and keys that are easy to mistake for others, also when earlier batches were fine."""

import numpy as np
import pandas as pd
import pytest

import streameval as se
from tests.streams import (
    refuses,
)


def test_64_bit_ids_in_a_list_stay_apart():
    ids = [-1, 2**63 + 1, 2**63 + 2]
    matrix = se.ConfusionMatrix()
    matrix.update(ids, ids)
    assert matrix.compute().labels == tuple(ids)


def test_half_precision_is_remembered_while_rows_wait_in_the_log():
    matrix = se.Grouped(se.ConfusionMatrix(threshold=0.1))
    for _ in range(3):
        matrix.update(np.array([1]), np.array([0.1], np.float16), group=0)  # Below 0.1 in any wider type.
    assert matrix.compute().total.matrix.tolist() == [[0, 0], [0, 3]]


@pytest.mark.parametrize("label", [-(2**62), -1, 0, 2, 4, 5, 6, 7, 2**62])
def test_a_label_between_or_beyond_declared_ids(label):
    matrix = se.ConfusionMatrix([1, 3])
    matrix.update(np.array([1, 3]), np.array([3, 3]))
    refuses(matrix, ["y_true", str(label)], np.array([1, label]), np.array([3, 3]))
    refuses(matrix, ["y_pred", str(label)], np.array([1, 3]), np.array([3, label]))


def test_a_prediction_on_an_ignored_row_is_still_refused_on_another():
    matrix = se.ConfusionMatrix(["a"], ignore_index="skip")
    matrix.update(["a", "skip"], ["a", "junk"])
    refuses(matrix, ["junk"], ["a"], ["junk"])


def test_the_default_columns_of_a_frame_are_positions():
    matrix = se.ConfusionMatrix([1, 0])
    matrix.update([1], pd.DataFrame([[0.9, 0.1]]))
    assert matrix.compute().accuracy() == 1


@pytest.mark.parametrize("first", [np.nan, 1.0, np.int64(1)])
def test_64_bit_ids_beside_floats(first):
    grouped = se.Grouped(se.ConfusionMatrix(2))
    for key in [first, 2**60 + 1, 2.0] * 3:
        grouped.update(1, 1, group=key)
    assert grouped.compute()[2**60 + 1].count == 3


@pytest.mark.parametrize("hold", [lambda key: key, lambda key: np.array([key])], ids=["scalars", "arrays"])
def test_a_rounded_id_is_refused_although_it_equals_a_known_one(hold):
    matrix = se.ConfusionMatrix()
    for key in [2**60, 1.0] * 3:
        matrix.update(hold(key), hold(1))
    refuses(matrix, ["too large"], hold(float(2**60 + 1)), hold(1))


def test_a_list_of_huge_scores_for_one_truth():
    matrix = se.ConfusionMatrix(2)
    matrix.update(1, [0.0, 1e18])
    assert matrix.compute().accuracy() == 1
