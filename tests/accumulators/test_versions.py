"""Merging counts whose limits or declared classes differ."""

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

import streameval as se
from streameval.accumulators.versions import merge_widely

Matrix = se.ConfusionMatrix


def fed(accumulator, *rows, **options):
    accumulator.update(*rows, **options)
    return accumulator


@pytest.mark.parametrize(
    ("fewer", "more"),
    [(["b", "d"], ["a", "b", "c", "d"]), ([0, 1], [0, 1, 2]), ({7: "x", 9: "y"}, {7: "x", 8: "z", 9: "y"})],
)
def test_added_classes(fewer, more):
    random = np.random.default_rng(0)
    old, new = random.choice(list(fewer), (2, 50)), random.choice(list(more), (2, 70))
    states = [fed(Matrix(fewer), *old), fed(Matrix(more), *new)]
    for total in merge_widely(states), merge_widely(states[::-1]):
        assert total.empty_copy() == Matrix(more)
        expected = confusion_matrix(*np.hstack([old, new]), labels=list(more))
        assert total.compute().matrix.tolist() == expected.tolist()


@pytest.mark.usefixtures("clock")
def test_limits_within_wrappers():
    def build(groups, bins, labels):
        leaves = se.Collection(
            curves=se.Curves(max_bins=bins), matrix=Matrix(threshold=0.5, max_labels=labels)
        )
        return se.Window(se.Grouped(leaves, max_groups=groups), span="1h", step="1m")

    random = np.random.default_rng(0)
    truth, scores, groups = random.integers(2, size=400), random.random(400), np.arange(400) // 100
    first = fed(build(2, 16, 50), truth[:200], scores[:200], group=groups[:200])
    second = fed(build(4, 512, 9), truth[200:], scores[200:], group=groups[200:])
    assert merge_widely([first, second]) == fed(build(4, 16, 50), truth, scores, group=groups)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        (Matrix(2, unknown="miss"), Matrix(3, unknown="miss")),
        (Matrix(["a", "b"]), Matrix(["a", "c", "d"])),
        (Matrix(["a", "b"]), Matrix(["b", "a", "c"])),
        (Matrix({0: "a", 1: "b"}), Matrix({0: "a", 1: "c", 2: "b"})),
        (Matrix(["a", "b"], pos_label="a"), Matrix(["a", "b", "c"], pos_label="b")),
        (Matrix(), Matrix(2)),
        (Matrix(threshold=0.5), Matrix(threshold=0.7)),
        (se.Curves(3), se.Curves(4)),
        (se.Calibration(bins=10), se.Calibration(bins=20)),
        (se.Window(Matrix(), span="1h", step="1m"), se.Window(Matrix(), span="2h", step="1m")),
        (se.Collection(a=Matrix()), se.Collection(a=Matrix(), b=Matrix())),
    ],
)
def test_other_changes_do_not_merge(first, second):
    with pytest.raises(se.MergeError, match="differs"):
        merge_widely([first, second])
