"""Scores into histogram bins. `state.score_keys` defines the same keys for readers, in NumPy."""

from typing import Any

import numpy as np

from streameval.kernels.compiler import Array, float64, helper, int64, intrinsics, kernel, uint32, uint64
from streameval.kernels.keys import place

HALF_BITS = 0x3FE0000000000000
ZERO_GAP = 2**53  # Keeps the key of exactly 0 out of the bin of the tiniest probabilities.
OCTAVE = 52  # Floats with the same exponent have keys that differ only in so many bits.
NARROWEST = 44  # No region of probabilities is narrower than so many bits, and no other than an octave.
REGIONS = 64
DENSE = 64  # A flag beside a shift.

_TWO_BITS = 2**62
_BLOCK = 256


@helper
def distance_from_anchor(key: Any, folded: bool) -> Any:
    """Regions double in width away from a probability of 0.5, or a raw score of ±2. It takes arrays too."""
    return key if folded else (key ^ (key >> 63)) - _TWO_BITS


@helper
def _key(score: float, folded: bool) -> int:
    upper = folded & (score > 0.5)
    value = min(float64(score), 1.0 - float64(score)) if folded else float64(score)
    magnitude = intrinsics.bits_of(abs(value))
    signed = -magnitude if value < 0 else magnitude
    lower = signed - (HALF_BITS + int64(score <= 0) * ZERO_GAP if folded else 0)
    return HALF_BITS - signed if upper else lower


@helper
def _region(key: int, folded: bool) -> tuple[int, int]:
    """Its number in the histogram, and its width in bits. A histogram with few bins joins the narrow ones."""
    distance, narrowest = distance_from_anchor(key, folded), NARROWEST if folded else OCTAVE
    side = distance >> 63
    doublings = 64 - intrinsics.leading_zeros(uint64((distance ^ side) >> narrowest))
    return (doublings ^ side) + (32 if folded else 16 if key < 0 else 48), narrowest + max(doublings - 1, 0)


@kernel("regions", "widths")
def find_regions(keys: Array, folded: bool, regions: Array, widths: Array) -> None:
    for index in range(len(keys)):
        regions[index], widths[index] = _region(keys[index], folded)


@kernel("out")
def split_by_outcome(scores: Array, outcomes: Array, out: Array) -> tuple[int, int]:
    """Write the negatives' scores from the start and the positives' from the end, and count each."""
    negatives = positives = 0
    for index in range(len(scores)):
        out[uint64(negatives)] = out[uint64(len(out) - 1 - positives)] = scores[index]
        negatives, positives = negatives + (outcomes[index] == 0), positives + (outcomes[index] == 1)
    return negatives, positives


@kernel("keys", "rows")
def count_sorted(scores: Array, folded: bool, keys: Array, rows: Array) -> int:
    """Write each distinct key of the sorted scores, and how many rows have it. Returns how many there are."""
    for index in range(len(scores)):
        keys[index] = _key(scores[index], folded)
    found = run = previous = 0
    for index in range(len(scores)):
        is_new = (keys[index] != previous) | (index == 0)
        found, run, previous = found + is_new, 1 if is_new else run + 1, keys[index]
        keys[uint64(found - 1)], rows[uint64(found - 1)] = previous, run
    return found


@helper
def _first_region(histogram: int, rows_of: Array) -> int:
    return int64(rows_of[min(uint64(histogram), uint64(len(rows_of) - 1))]) * REGIONS


@kernel("buckets", "keys", "cells")
def locate(
    scores: Array,
    outcomes: Array,
    slots: Array,
    columns: int,
    folded: bool,
    rows_of: Array,
    regions: Array,
    dense_cells: int,
    buckets: Array,
    keys: Array,
    cells: Array,
    start: int,
) -> int:
    """Each score's cell, from `start` on, until the hash table is full. Returns where it stopped.

    The scores are a flat matrix, with one slot per row or one for all. An outcome over 1 gets the cell -1.
    `state.histogram` describes the directory.
    """
    bins, histograms = intrinsics.stack(_BLOCK, np.int64), intrinsics.stack(_BLOCK, np.int64)
    (row, column), stride = divmod(start, columns), int64(len(slots) > 1)
    for first in range(start, len(scores), _BLOCK):
        block, own, found = scores[first : first + _BLOCK], outcomes[first:], cells[first:]
        if columns == 1 and not stride:  # The usual case, which this loop does several scores at a time.
            lower = slots[0] * 2
            negative, positive = _first_region(lower, rows_of), _first_region(lower + 1, rows_of)
            for index in range(len(block)):
                histograms[index], found[index] = lower + own[index], positive if own[index] else negative
        else:
            for index in range(len(block)):
                histograms[index] = (slots[uint64(row * stride)] * columns + column) * 2 + own[index]
                found[index] = _first_region(histograms[index], rows_of)
                row, column = (row + 1, 0) if column + 1 == columns else (row, column + 1)
        for index in range(len(block)):
            bins[index] = _key(block[index], folded)
            found[index] += _region(bins[index], folded)[0]
        for index in range(len(block)):
            found[index] = regions[uint64(found[index])]
        hashed = 0
        for index in range(len(block)):
            region = found[index]
            bins[index] >>= region & 63
            cell = int64(uint32(bins[index] + (region >> 32))) if region & DENSE else -2 - region
            found[index] = cell if own[index] < 2 else -1
            hashed |= found[index] + 1
        for index in range(len(block) if hashed < 0 else 0):
            if found[index] < -1:
                number = place(histograms[index] * 64 - 2 - found[index], bins[index], buckets, keys)
                if number == 0:
                    return first + index
                found[index] = dense_cells + number - 1
    return len(scores)
