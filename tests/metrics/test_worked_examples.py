"""Textbook matrices, whose metrics can be worked out by hand."""

import numpy as np
import pytest

import streameval as se
from tests.streams import close, counted


def by_rows_and_by_counts(matrix, labels=None, **settings):
    """The snapshot of a matrix, after checking that its rows, fed one by one, give the same state."""
    from_counts = se.ConfusionMatrix.from_counts(matrix, labels, **settings)
    names = np.array(labels or range(len(matrix)))
    truth, predicted = (names[axis.ravel()].repeat(np.ravel(matrix)) for axis in np.indices(np.shape(matrix)))
    assert counted(se.ConfusionMatrix(labels or len(matrix), **settings), truth, predicted) == from_counts
    return from_counts.compute()


def test_iris():
    m = by_rows_and_by_counts([[88, 12, 0], [6, 141, 7], [2, 27, 109]], ["setosa", "versicolor", "virginica"])
    assert m.precision(label="setosa") == m["precision/setosa"] == 88 / 96
    assert m.recall(label="versicolor") == m["recall/versicolor"] == 141 / 154
    assert [tuple(pair)[:3] for pair in m.most_confused(2)] == [
        ("virginica", "versicolor", 27),
        ("setosa", "versicolor", 12),
    ]


@pytest.mark.parametrize(
    ("tp", "fp", "fn", "tn", "precision", "recall"),
    [(8, 2, 3, 17, 0.8, 8 / 11), (7, 1, 4, 18, 0.875, 7 / 11), (9, 3, 2, 16, 0.75, 9 / 11)],
)
def test_a_spam_filter_at_three_thresholds(tp, fp, fn, tn, precision, recall):
    m = by_rows_and_by_counts([[tn, fp], [fn, tp]])
    assert (m.precision(), m.recall()) == (precision, recall)


def test_calling_everyone_healthy():
    m = by_rows_and_by_counts([[990, 0], [10, 0]], ["healthy", "ill"], pos_label="ill")
    assert (m.accuracy(), m.recall(), m.mcc()) == (0.99, 0, 0)


def test_cats_against_dogs():
    cat, dog = (
        by_rows_and_by_counts([[1984, 447], [336, 107]], ["cat", "dog"], pos_label=p) for p in ("cat", "dog")
    )
    assert [cat.accuracy(), cat.precision(), cat.recall()] == close([0.7276, 0.8551, 0.8161], 1e-4)
    assert [dog.accuracy(), dog.precision(), dog.recall()] == close([0.7276, 0.1931, 0.2415], 1e-4)
    assert cat.mcc() == dog.mcc() == close((1984 * 107 - 336 * 447) / np.sqrt(2320.0 * 2431 * 443 * 554))
