"""Multilabel outcomes: 0 for a true negative, then 1 fp, 2 fn, 3 tp and 4 for an ignored cell."""

from numba import int32, uint8

from streameval.kernels.compiler import Array, kernel


@kernel("out")
def read_truth(truth: Array, ignores: bool, ignored: int, out: Array) -> bool:
    """Write 0, 2 for a true label, or 4. False if any cell is something else."""
    good = True
    for cell in range(len(truth)):
        value = truth[cell]
        dropped = ignores & (value == ignored)
        good &= dropped | (value == 0) | (value == 1)
        out[cell] = uint8(4) if dropped else uint8(2) if value == 1 else uint8(0)
    return good


@kernel("out")
def add_indicators(pred: Array, out: Array) -> bool:
    good = True
    for cell in range(len(pred)):
        value, dropped = pred[cell], out[cell] == 4
        good &= dropped | (value == 0) | (value == 1)
        out[cell] |= uint8((value == 1) & ~dropped)
    return good


@kernel("out")
def add_scores(scores: Array, cuts: Array, low: float, high: float, out: Array) -> bool:
    good = True
    for row in range(scores.shape[0]):
        line, outcomes = scores[row], out[row]
        for label in range(len(line)):
            score, dropped = line[label], outcomes[label] == 4
            good &= dropped | ((score >= low) & (score <= high))
            outcomes[label] |= uint8((score >= cuts[label]) & ~dropped)
    return good


@kernel("by_row", "by_label")
def tally(outcomes: Array, by_row: Array, by_label: Array) -> None:
    """Count outcomes 1 to 4 into `by_row[outcome - 1, row]` and `by_label[outcome - 1, label]`."""
    for row in range(outcomes.shape[0]):
        line = outcomes[row]
        for kind in range(4):
            found, counts = int32(0), by_label[kind]
            for label in range(len(line)):
                hit = int32(line[label] == uint8(kind + 1))
                counts[label] += hit
                found = int32(found + hit)
            by_row[kind, row] = found
