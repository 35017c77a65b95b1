"""Which scores share a bin. A bin holds the keys that differ only in their lowest `shift` bits.

Bins are never wider than the even ones: those of the least shift that leaves `max_bins` of them occupied.
Outliers can widen those until the bulk fits in one. So the keys are also cut into regions, which double in
width away from an anchor, and a region keeps finer bins:

- The regions within 16 octaves of the anchor are the core. It has `max_bins` to itself, and however crowded
  it gets, its bins stay within a fixed share of their distance from the anchor, or of an octave.
- Each region beyond the core has a quarter of `max_bins` to itself.

Shifts depend only on the set of scores, and never fall as it grows or as `max_bins` falls. So order and
sharding cannot matter, and any subset of the scores gives lower bounds. Each outcome has a histogram of its
own, so the rarer one keeps finer bins.
"""

from collections.abc import Callable

import numpy as np

from streameval.kernels.curves import NARROWEST, OCTAVE, distance_from_anchor
from streameval.state.entries import (
    Array,
    Entries,
    add_repeats,
    order_by,
    starts_of_runs,
    sum_by,
    sum_runs_from,
)

FEWEST_BINS = 16  # Unless the user asks for fewer.
_CORE = OCTAVE + 4
MaxBins = int | Callable[[Array], Array]  # One for all histograms, or by their first coordinates.


def coarsen(entries: Entries, max_bins: MaxBins, folded: bool) -> Entries:
    """The canonical form of entries that may be repeated or too fine. Key and shift are the last axes."""
    if not entries.size:
        return entries
    if entries.weighted:  # Repeats first, so that a + b and b + a round their floats alike.
        entries = add_repeats(entries)
    elif not _in_order(entries.coords[:-1]):
        entries = entries.take(order_by(*entries.coords[:-1]))
    *owners, keys, shifts = entries.coords
    first = starts_of_runs(*owners)
    limits = max_bins(owners[0][first]) if callable(max_bins) else max_bins
    shifts = needed_shifts(first, keys, shifts, limits, folded)
    keys = keys >> shifts
    keys <<= shifts
    first |= starts_of_runs(keys)
    coords = *owners, keys, shifts
    if first.all():
        return Entries(coords, entries.values)
    starts = first.nonzero()[0]
    return Entries(tuple(axis.take(starts) for axis in coords), sum_runs_from(starts, entries.values))


def needed_shifts(first: Array, keys: Array, shifts: Array, max_bins: int | Array, folded: bool) -> Array:
    """Each entry's shift. `first` marks where each histogram starts, and within one, keys do not fall."""
    starts = first.nonzero()[0]
    sizes = _sizes(starts, len(keys))
    if not (np.count_nonzero(sizes > max_bins) or shifts.any()):
        return shifts
    limits = np.full(len(starts), max_bins, np.int64)
    differences = np.empty_like(keys)
    np.bitwise_xor(keys[1:], keys[:-1], out=differences[1:])
    partings = _bit_lengths(differences)  # An entry and the one before it part at every lower shift.
    partings[starts] = 64
    if limits[0] < FEWEST_BINS:  # There would be more regions than bins.
        held = np.maximum.reduceat(shifts, starts)
        return _least_shifts(partings, sizes, held, np.arange(len(starts)), limits).repeat(sizes)
    precision = _bit_lengths(limits) - 6  # An octave of the core has at least 2 ** precision bins.
    edges, histogram, widths = _regions(first, keys, partings, precision, folded)
    sizes, held, in_core = _sizes(edges, len(keys)), np.maximum.reduceat(shifts, edges), widths < _CORE

    pools = np.where(in_core, histogram, len(starts) + np.arange(len(edges)))
    quotas = np.concatenate([limits, limits.take(histogram) // 4])
    needed = _least_shifts(partings, sizes, held, pools, quotas)
    widest = np.minimum(np.minimum(widths, OCTAVE) - precision.take(histogram), widths)
    needed = np.where(in_core, np.minimum(needed, widest), needed)
    if (needed > held)[~in_core].any():  # The core's bins cannot be wider than the even ones.
        needed = np.minimum(needed, _least_shifts(partings, sizes, held, histogram, limits))
    needed = np.maximum(needed, held)

    # A bin from format 1, or from a lower `max_bins`, may span several regions. They all take its shift.
    for shift in sorted(set(held[held > widths].tolist())):
        bins = starts_of_runs(histogram, keys.take(edges) >> shift).cumsum()
        needed[np.isin(bins, bins[(held == shift) & (held > widths)])] = shift
    return needed.repeat(sizes)


def _regions(first: Array, keys: Array, partings: Array, precision: Array, folded: bool) -> tuple[Array, ...]:
    """Of each occupied region: its first entry, its histogram, and its width in bits."""
    narrowest = np.minimum(np.maximum(OCTAVE + 1 - precision, NARROWEST if folded else OCTAVE), OCTAVE)
    edges = (partings > int(narrowest.min())).nonzero()[0]  # Regions can only start at these entries.
    histogram = first.take(edges).cumsum() - 1
    distances = distance_from_anchor(keys.take(edges), folded)
    widths = np.maximum(_bit_lengths(distances ^ (distances >> 63)) - 1, narrowest.take(histogram))
    found = (partings.take(edges) > widths).nonzero()[0]
    return edges.take(found), histogram.take(found), widths.take(found)


def _least_shifts(partings: Array, sizes: Array, held: Array, pools: Array, quotas: Array) -> Array:
    """For each region, the least shift that fits its pool's quota and splits none of that pool's entries."""
    least, entries = np.zeros(len(quotas), np.int64), sum_by(pools, sizes, len(quotas))
    np.maximum.at(least, pools, held)
    if len(crowded := (entries > quotas).nonzero()[0]):
        ranked: Array = (pools << 7).astype(np.int32 if len(quotas) < 2**24 else np.int64).repeat(sizes)
        ranked += partings
        ranked.sort()  # By pool, then by parting. Each parting above the shift starts a bin.
        lowest_cut = ranked.take((entries.cumsum() - 1 - quotas)[crowded]) & 127
        least[crowded] = np.maximum(least[crowded], lowest_cut)
    return least.take(pools)


def _bit_lengths(values: Array) -> Array:
    """Of int64 values, read as unsigned."""
    sparse = values.view(np.uint64) >> 1
    np.invert(sparse, out=sparse)
    sparse &= values.view(np.uint64)  # With no two set bits in a row, it cannot round up to a power of two.
    return np.frexp(sparse.astype(np.float32))[1]


def _sizes(starts: Array, end: int) -> Array:
    return np.concatenate((starts[1:], [end])) - starts


def _in_order(coords: tuple[Array, ...]) -> bool:
    """Far cheaper than `order_by`, which must first make one number of keys that fill 64 bits."""
    falls = coords[-1][1:] < coords[-1][:-1]
    for axis in coords[-2::-1]:
        falls = (axis[1:] < axis[:-1]) | (falls & (axis[1:] == axis[:-1]))
    return not falls.any()
