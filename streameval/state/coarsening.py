"""A score histogram drops the fewest low key bits that leave at most `max_bins` occupied bins.

That shift depends only on the set of scores, so order and sharding cannot matter, and any subset gives a
lower bound on it. Each outcome has a histogram of its own, so the rarer one keeps finer bins.
"""

from collections.abc import Sequence

import numpy as np

from streameval.state.entries import Array, Entries, add_repeats, starts_of_runs


def coarsen(entries: Entries, max_bins: int) -> Entries:
    """The canonical form of entries that may be repeated or too fine. Key and shift are the last axes."""
    entries = add_repeats(entries)
    *owners, keys, shifts = entries.coords
    needed = needed_shifts(owners, keys, shifts, max_bins)
    if (needed == shifts).all():
        return entries
    return add_repeats(Entries((*owners, keys >> needed << needed, needed), entries.values))


def needed_shifts(owners: Sequence[Array], keys: Array, shifts: Array, max_bins: int) -> Array:
    """For each entry, the shift of its histogram. Entries are sorted by `owners`, then by key."""
    if not len(keys):
        return shifts
    starts = starts_of_runs(*owners).nonzero()[0]
    sizes = np.diff(starts, append=len(keys))
    needed, crowded = np.maximum.reduceat(shifts, starts), sizes > max_bins
    if crowded.any():
        differing = np.zeros(len(keys), np.uint64)
        np.bitwise_xor(keys[1:], keys[:-1], out=differing[1:].view(np.int64))
        differing[starts] = 0
        # Neighbours part at every shift below this bit length. Clearing the second bit stops rounding up.
        lengths = np.frexp((differing & ~(differing >> 1)).astype(np.float64))[1]
        rows = np.where(crowded, np.cumsum(crowded), 0)  # Histograms that are short enough share row 0.
        partings = np.bincount((rows * 65).repeat(sizes) + lengths, minlength=65 * (rows.max() + 1))
        bins = 1 + partings.reshape(-1, 65)[:, :0:-1].cumsum(axis=1)
        needed = np.maximum(needed, crowded * (bins > max_bins).sum(axis=1)[rows])
    return needed.repeat(sizes)
