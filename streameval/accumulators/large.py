"""Batches that are larger than the log: counted by the dense kernel, or in log-sized pieces on threads."""

import time as clock
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from streameval.accumulators.encoding import Encoding, encoding_for
from streameval.errors import InputError
from streameval.inputs.extras import Extras, group_codes, steps_of, write_buckets
from streameval.kernels.numbers import to_microseconds
from streameval.kernels.rules import SKIPPED
from streameval.kernels.threads import spread
from streameval.state.entries import Array
from streameval.state.part import Part
from streameval.state.table import Operation
from streameval.state.tally import Tally

if TYPE_CHECKING:
    from streameval.accumulators.counter import Counter


def count_densely(
    counter: "Counter", encoding: Encoding, truth: Any, pred: Any, extras: Extras | None
) -> bool:
    """Count with the dense kernel. Returns False if a row is bad; the usual route then names it."""
    found = []
    for count in encoding.dense_counters:
        if (counts := count(truth, pred)) is None:
            return False
        found.append(counts)
    add_counts(counter, found, extras, encoding.has_sequences)
    return True


def add_counts(
    counter: "Counter", counts: Sequence[Array], extras: Extras | None, has_sequences: Sequence[bool]
) -> None:
    """Take each part's rows per cell, from the dense kernel or a GPU. They share a time, group and unit."""

    def stage(at: int, part: Part) -> list[Operation]:
        step, group, bucket = 0, 0, np.zeros(1, np.int64)
        if part.layout.leading_axes:
            row, now = np.array([0 if counts[at].any() else SKIPPED]), clock.time()  # One row for all.
            if (window := part.layout.steps) and extras and extras.times is not None:
                step = steps_of(extras, (1,), row, window.length, now).item()
            elif window:
                step = to_microseconds(now) // window.length
            if part.layout.max_groups and extras and extras.groups is not None:
                group = group_codes(extras.groups, (1,), row, part.indexes[1]).item()
            if part.layout.buckets and extras:
                write_buckets(extras, (1,), row, part.layout.buckets, bucket)
        marking = part.stage_sequences(has_sequences[at] and bool(counts[at].any()))
        return part.stage_counts(counts[at], step, group, bucket.item()) + marking

    counter._exclusively(counter._change, stage, False)


def count_in_shares(
    counter: "Counter", encoding: Encoding, truth: Any, pred: Any, extras: Extras | None
) -> None:
    """Each thread counts into its own tables, so that nothing changes until all have finished."""
    entries = truth.shape[0]
    per_log = max(1, encoding.log_rows * entries // encoding.rows)
    count = partial(_count_share, counter, truth, pred, extras, per_log)
    if counter._plan.in_order:  # Rows are numbered, so no other batch may come in between.
        with counter._lock:
            counter._exclusively(counter._change, None)
            counter._absorb([count(0, entries)], merging=False)
    else:
        counter._absorb(spread(count, entries, per_log * encoding.logs_per_thread), merging=False)


def _count_share(
    owner: "Counter", truth: Any, pred: Any, extras: Extras | None, per_log: int, start: int, stop: int
) -> list[Tally]:
    share = owner._temporary()
    for first in range(start, stop, per_log):
        entries = slice(first, min(first + per_log, stop))
        piece = truth[entries], pred[entries], extras and extras.piece(entries)
        try:
            encoding = encoding_for(owner._plan, *piece)
            # A single large image has one time, group and unit, so the dense kernel can count it.
            own = extras.piece(first) if extras and per_log == 1 and encoding.can_count else None
            if not (own and own.are_single and count_densely(share, encoding, *piece[:2], own)):
                share._write(encoding, *piece)
        except InputError as error:
            position = (error.position[0] + first, *error.position[1:]) if error.position else ()
            raise InputError(error.reason, error.argument, position) from None
    return share._tallies()
