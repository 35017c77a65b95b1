"""The histograms of all groups and steps share a budget of bins, so that a state's size levels off."""

import numpy as np

from streameval.state.coarsening import FEWEST_BINS, MaxBins
from streameval.state.entries import Array, Entries, order_by, starts_of_runs, sum_by
from streameval.state.layout import Layout, TableSpec

_SHORT_WINDOW = 2048  # Steps.


def max_bins_of(layout: Layout, spec: TableSpec, rows: Entries, expired: Entries) -> MaxBins:
    """A group needs no more bins than it has rows, and leaves the rest of its share to the others.

    Each step of a window has its own part of the budget, unless every group has its own window. Then rows
    count even after they expire. Either way, a limit can only fall as rows arrive, in whatever order.
    """
    window, budget = layout.steps, spec.shared_bins // (spec.shape[0] or 1)
    if not ((layout.max_groups or window) and rows.size):
        return spec.max_bins
    if window and not window.by_group:
        first = starts_of_runs(*rows.coords[: 1 + bool(layout.max_groups)]).nonzero()[0]
        pools, demands = rows.coords[0][first], np.add.reduceat(rows.rows, first)
        # The budget is divided among the occupied steps, so a long window stays exact while it is small.
        # A short window of groups divides it among all its steps from the start, to lower its peak memory.
        is_short = layout.max_groups and window.kept <= _SHORT_WINDOW
        steps = window.kept if is_short else min(int(np.count_nonzero(starts_of_runs(pools))), window.kept)
        budget, histograms = budget // steps, 2
    else:
        groups = np.concatenate([rows.coords[bool(window)], expired.coords[0]])
        demands = sum_by(groups, np.concatenate([rows.rows, expired.rows]), groups.max() + 1)
        pools, histograms = np.zeros_like(demands), 2 * (window.kept if window else 1)
    if demands.sum() <= budget:
        return spec.max_bins
    owners, shares = _fair_shares(pools, demands, budget)
    limits = np.minimum(np.maximum(shares // histograms, FEWEST_BINS), spec.max_bins)
    return lambda steps: limits.take(owners.searchsorted(steps), mode="clip")


def _fair_shares(pools: Array, demands: Array, budget: int) -> tuple[Array, Array]:
    """Each pool, and the most that any of its demands can be granted within the budget."""
    order = order_by(pools, demands)
    pools, demands = pools[order], demands[order]
    starts = starts_of_runs(pools).nonzero()[0]
    sizes, before = np.diff(starts, append=len(pools)), demands.cumsum() - demands
    left = budget - (before - before[starts].repeat(sizes))  # Once all smaller demands are met in full.
    shares = np.maximum.reduceat(left // ((starts + sizes).repeat(sizes) - np.arange(len(pools))), starts)
    return pools[starts], np.where(np.add.reduceat(demands, starts) <= budget, np.iinfo(np.int64).max, shares)
