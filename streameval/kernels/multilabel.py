"""Rows that may have any number of labels. Each label of a row has an outcome, which takes a byte."""

import numpy as np

from streameval.kernels.compiler import Array, helper, int64, intrinsics, kernel, uint8, uint64
from streameval.kernels.rules import (
    BAD_PREDICTION,
    BAD_TRUTH,
    SKIPPED,
    TruthRule,
    is_below,
    is_ignored,
    is_positive,
    is_score,
)

# The first two bits say "predicted" and "true".
IGNORED, FALSE_POSITIVE, FALSE_NEGATIVE, TRUE_POSITIVE, TRUE_NEGATIVE = range(5)
NO_PREDICTION, NO_TRUTH = 8, 16
MOST_ROWS = 2**16 - 1  # For `count_outcomes`.

_LOW_BITS = np.uint64(0x0101010101010101)


@helper
def _is_indicator(value: float) -> bool:
    return (value == 0) | (value == 1)


@kernel("outcomes")
def compare(truth: Array, pred: Array, rule: TruthRule, cuts: Array, bounds: Array, outcomes: Array) -> None:
    """For flat cells. `cuts` repeat along them; without any, `pred` holds indicators."""
    period, low, high = len(cuts) if len(cuts) else len(truth), bounds[0], bounds[1]
    for start in range(0, len(truth), period):
        actual, scores, out = truth[start : start + period], pred[start:], outcomes[start:]
        for index in range(len(actual)):  # Two loops, so that each has vectors as long as its type allows.
            known = uint8(actual[index] == 1) * uint8(2) if _is_indicator(actual[index]) else uint8(NO_TRUTH)
            out[index] = uint8(TRUE_NEGATIVE) if is_ignored(actual[index], rule) else uint8(known)
        for index in range(len(actual)):
            score, known = scores[index], out[index]
            if len(cuts):
                predicted, valid = is_positive(score, cuts[index]), is_score(score, low, high)
            else:
                predicted, valid = score == 1, _is_indicator(score)
            outcome = uint8(known | (uint8(predicted) if valid else uint8(NO_PREDICTION)))
            out[index] = (
                uint8(IGNORED) if known == TRUE_NEGATIVE else outcome if outcome else uint8(TRUE_NEGATIVE)
            )


@helper
def _cell(tp: int, predicted: int, actual: int, side: int) -> int:
    return (
        (tp * side + predicted - tp) * side + actual - tp if max(predicted, actual) < side else BAD_PREDICTION
    )


@helper
def _bits_in(eight: int) -> tuple[int, int, int]:
    """Of eight outcomes: how many are true positives, predicted, and true."""
    said, true = eight & _LOW_BITS, eight >> uint64(1) & _LOW_BITS
    return intrinsics.count_ones(said & true), intrinsics.count_ones(said), intrinsics.count_ones(true)


@kernel("cells")
def summarise(outcomes: Array, width: int, side: int, cells: Array) -> int:
    """Write each row's cell, by its tp, fp and fn, and return the lowest. `outcomes` has 8 bytes to spare."""
    words, rest, lowest = width // 8, (uint64(1) << uint64(8 * (width % 8))) - uint64(1), 0
    for row in range(len(cells)):
        seen = intrinsics.word_at(outcomes, row * width + 8 * words) & rest
        tp, predicted, actual = _bits_in(seen)
        for word in range(words):
            eight = intrinsics.word_at(outcomes, row * width + 8 * word)
            more = _bits_in(eight)
            seen, tp, predicted, actual = seen | eight, tp + more[0], predicted + more[1], actual + more[2]
        cell = _cell(tp, predicted, actual, side) if seen else SKIPPED
        cell = BAD_PREDICTION if seen & _LOW_BITS * uint64(NO_PREDICTION) else cell
        cell = BAD_TRUTH if seen & _LOW_BITS * uint64(NO_TRUTH) else cell
        cells[row], lowest = cell, min(lowest, cell)
    return lowest


@kernel("packed")
def count_outcomes(outcomes: Array, cells: Array, slots: Array, packed: Array) -> None:
    """By slot and label, count the first four outcomes in 16 bits each."""
    for row in range(len(cells)):
        if cells[row] >= 0:
            own, counts = outcomes[row], packed[slots[row]]
            for label in range(len(own)):
                counts[label] += uint64(own[label] < TRUE_NEGATIVE) << (uint64(own[label] & 3) << uint64(4))


@kernel("sums")
def weigh_outcomes(outcomes: Array, cells: Array, slots: Array, weights: Array, sums: Array) -> None:
    """By slot, label and outcome, add up the rows, their weights and the squares of those."""
    for row in range(len(cells)):
        if cells[row] >= 0:
            own, weight = sums[slots[row]], weights[row]
            for label in range(uint64(outcomes.shape[1])):
                outcome = min(outcomes[row, label], uint8(TRUE_NEGATIVE))
                own[label, outcome, 0] += 1.0
                own[label, outcome, 1] += weight
                own[label, outcome, 2] += weight * weight


@kernel("marks", "listed", "cells")
def merge_lists(
    labels: Array, offsets: Array, side: int, marks: Array, listed: Array, cells: Array
) -> tuple[int, int]:
    """For rows that list their labels: write each row's cell, and each listed label's row and outcome.

    `offsets` says where each row's predicted labels start, and below that its true ones. A label that is
    `SKIPPED` is not there. `marks` is a zero for each label. Returns the number listed, and the lowest cell.
    """
    written = lowest = 0
    for row in range(len(cells)):
        first, bad, tp, predicted, actual = written, 0, 0, 0, 0
        for is_truth in range(2):
            for item in range(offsets[is_truth, row], offsets[is_truth, row + 1]):
                label = labels[item]
                if is_below(label, len(marks)):
                    listed[1, written] = label
                    written += marks[label] == 0
                    marks[label] |= 1 << is_truth
                elif label != SKIPPED:
                    bad = BAD_TRUTH if is_truth else BAD_PREDICTION
        for item in range(first, written):
            outcome = int64(marks[listed[1, item]])
            listed[0, item], listed[2, item], marks[listed[1, item]] = row, outcome, 0
            tp, predicted, actual = (
                tp + (outcome == TRUE_POSITIVE),
                predicted + (outcome & 1),
                actual + (outcome >> 1),
            )
        cells[row] = bad if bad else _cell(tp, predicted, actual, side)
        lowest = min(lowest, cells[row])
    return written, lowest
