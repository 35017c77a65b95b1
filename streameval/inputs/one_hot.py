"""A one-hot truth: reading it where `class_axis` announces it, and noticing it where nothing does."""

import math

import numpy as np

from streameval.errors import InputError
from streameval.inputs.arrays import Values
from streameval.inputs.label_values import INTEGERS, NotALabel
from streameval.inputs.labels import Labels
from streameval.inputs.numbers import to_floats
from streameval.state.entries import Array
from streameval.state.keys import Column

NOT_ONE_HOT = -1  # Replaces the count of one-hot rows once a batch has shown that the truth is not one-hot.

_ENOUGH_EVIDENCE = 32  # Independent labels look one-hot for this many rows with a chance of 2^-32.
_SAMPLE = 2**12
_REFUSED = NotALabel(
    "it is not one-hot, which is a single 1 among zeros; if these are scores, the truth comes first"
)


def from_one_hot(values: Values, axis: int, labels: Labels) -> Column:
    """Each row's label."""
    assert labels.ids is not None
    cells, width = _numbers(values), len(labels.ids)
    codes = np.where(_are_one_hot(cells, axis), (cells == 1).argmax(axis=axis), width)
    if isinstance(labels.ignore_index, int) and labels.ignore_index not in (0, 1):
        codes = np.where((cells == labels.ignore_index).all(axis=axis), width + 1, codes)
    return Column(codes, [*labels.ids, _REFUSED, labels.ignore_index], tight=False)


def weigh_evidence(evidence: int, truth: Values, pred: Values) -> int:
    """Refuse a stream of one-hot rows whose every value would be counted as a row. Returns the new evidence.

    Tokens and pixels have the same shapes, and a few of them may look one-hot by chance. So it takes
    many such rows, or scores that are exactly a softmax. One row that is not one-hot ends the check for good.
    """
    entries = slice(max(1, _SAMPLE // math.prod(truth.shape[1:])))
    actual, scores = _numbers(truth[entries]), to_floats(pred[entries])
    for axis in {1, actual.ndim - 1}:
        if actual.shape[axis] < 2 or not _are_one_hot(actual, axis).all():
            continue
        with np.errstate(invalid="ignore", over="ignore"):
            error = np.abs(scores.sum(axis=axis, dtype=np.float64) - 1).max()
        if actual.shape[axis] == 2 or error < 0.02:
            is_softmax = error < 1e-6 and ((scores > 0) & (scores < 1)).all()
            evidence += actual.size // actual.shape[axis] * (_ENOUGH_EVIDENCE if is_softmax else 1)
            if evidence < _ENOUGH_EVIDENCE:
                return evidence
            raise InputError(
                f"it looks one-hot, and each value of its shape {truth.shape} would count as a row; pass"
                f" class_axis={axis} with scores, or labels from argmax({axis}); if each value really"
                " is a row, flatten both arguments",
                "y_true",
            )
    return NOT_ONE_HOT


def _numbers(values: Values) -> Array:
    return values if values.dtype in INTEGERS else to_floats(values)  # type: ignore[return-value]


def _are_one_hot(cells: Array, axis: int) -> Array:
    return ((cells == 1).sum(axis=axis) == 1) & (np.count_nonzero(cells, axis=axis) == 1)
