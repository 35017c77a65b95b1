"""`update`: check a batch at once, write it to the log, and add the log to the tables later."""

import math
import time as clock
from collections.abc import Sequence
from typing import Any

from numpy import arange, ndarray

from streameval.accumulators import large, on_device
from streameval.accumulators.converters import Converters, OnDevice
from streameval.accumulators.counts import REENTERED, Counts
from streameval.accumulators.encoding import Encoding, encoding_for, input_type, read_extras
from streameval.accumulators.plan import Plan
from streameval.durations import SECOND
from streameval.errors import InputError
from streameval.inputs import one_hot
from streameval.inputs.arrays import UNREADABLE
from streameval.inputs.extras import ABSENT, Extras
from streameval.kernels.numbers import to_microseconds
from streameval.kernels.rules import SKIPPED
from streameval.state.part import Part
from streameval.state.tally import Tally

NO_TRUTH = "it is missing. Only Estimated counts without it, and not beside kinds that need labels"


class Counter(Counts):
    def __init__(self, plan: Plan, tallies: Sequence[Tally] = (), temporary: bool = False) -> None:
        super().__init__(plan, tallies, temporary)
        self._pred_converters = Converters(plan, "y_pred")
        self._truth_converters = Converters(plan, "y_true") if plan.needs_truth else self._pred_converters
        self._capacity = self._one_hot_evidence = 0
        # The number of the next unit that comes without one. A loaded state goes on after its rows.
        self._next_unit = int(max(own.rows for own in tallies)) if tallies and plan.clustered else 0
        self._step_start = self._step_end = 0.0  # The times between which the clock is in the logs' steps.

    def update(
        self,
        y_true: Any,
        y_pred: Any,
        *,
        sample_weight: Any = None,
        mask: Any = None,
        time: Any = None,
        group: Any = ABSENT,
        unit: Any = None,
    ) -> None:
        """Count a batch, or one scalar pair, whole or not at all.

        Rows where `mask` is false are not looked at. `time` is for a `Window` and defaults to now;
        `group` is for `Grouped`, and `unit` for `Clustered`. Each holds one value per row, or one for all.
        """
        plan = self._plan
        if not plan.needs_truth:
            y_true = y_pred
        try:
            truth = y_true if type(y_true) is ndarray else self._truth_converters[type(y_true)](y_true)
            pred = y_pred if type(y_pred) is ndarray else self._pred_converters[type(y_pred)](y_pred)
        except OnDevice:
            truth = pred = None
        except UNREADABLE:  # Again, to say which argument it was.
            truth, pred = self._truth_converters.read(y_true), self._pred_converters.read(y_pred)
        if truth is None or pred is None:
            return on_device.update(self, y_true, y_pred, sample_weight, mask, time, group, unit)
        if sample_weight is mask is time is unit is None and group is ABSENT and not plan.needs_extras:
            extras, encoding = None, plan.encodings.get((truth.dtype, truth.shape, pred.dtype, pred.shape))
        else:
            extras = read_extras(plan, y_true, sample_weight, mask, time, group, unit)
            encoding = plan.encodings.get(input_type(truth, pred, extras))
        if encoding is None:  # A new type of input, or NumPy's text and objects, which have yet to be coded.
            if y_true is None and pred.shape:
                raise InputError(NO_TRUTH, "y_true")
            truth = self._truth_converters.read(truth) if type(truth) is ndarray else truth
            pred = self._pred_converters.read(pred) if type(pred) is ndarray else pred
            encoding = encoding_for(plan, truth, pred, extras)
        if extras is not None and unit is None and plan.clustered:
            self._count_numbered(encoding, truth, pred, extras)
        elif not (encoding.is_unusual and self._count_unusual(encoding, truth, pred, extras)):
            self._write(encoding, truth, pred, extras)
        return None

    _update = update  # For a batch that has come from a GPU: a subclass's `update` has seen it already.

    def _count_numbered(self, encoding: Encoding, truth: Any, pred: Any, extras: Extras) -> None:
        """Each entry of the first axis is a unit. A batch that is refused uses up no numbers."""
        with self._lock:
            start, stop = self._next_unit, self._next_unit + encoding.entries
            extras = extras._replace(units=arange(start, stop))
            if not (encoding.is_unusual and self._count_unusual(encoding, truth, pred, extras)):
                self._write(encoding, truth, pred, extras)
            self._next_unit = stop

    def _write(self, encoding: Encoding, truth: Any, pred: Any, extras: Extras | None) -> None:
        """Encode a batch past the end of the logs, and commit it by moving that end."""
        with self._lock:  # This is `_exclusively`, written out: a call would add a tenth to a small update.
            if self._is_changing:
                raise RuntimeError(REENTERED)
            try:
                self._is_changing = True
                if (
                    self._used + encoding.rows > self._capacity
                    or encoding.log_type is not self._log_type
                    or (encoding.uses_clock and not self._step_start <= clock.time() < self._step_end)
                    or (encoding.may_be_ragged and any(log.has_many_ragged for log in self._logs))
                ):
                    self._open_logs(encoding)
                logs, start = self._logs, self._used
                for part, encode in encoding.encodes:
                    lowest = encode(truth, pred, logs[part], start, extras)
                    if lowest < SKIPPED or extras is not None:
                        encoding.finish(part, truth, pred, extras, logs[part], start, lowest)
                if self._plan.learns_keys and True in map(Part.may_exceed_limits, self._parts):
                    encoding.refuse_mixed_labels(truth, pred, logs, start)
                    self._change(self._log_rows(start, start + encoding.rows), merging=False)
                else:
                    self._used = start + encoding.rows
            finally:
                self._is_changing = False

    def _open_logs(self, encoding: Encoding) -> None:
        """Add up what the logs hold, and have empty ones that can take such a batch now."""
        self._change(None)
        capacity, logs = max(encoding.log_rows, encoding.rows), self._logs
        is_same, self._log_type = (encoding.log_type, capacity) == (self._log_type, self._capacity), None
        if not is_same:
            logs = [
                part.new_log(encoder.log_type, capacity, encoding.weighted, encoding.timed)
                for part, encoder in zip(self._parts, encoding.encoders, strict=True)
            ]
            for log, has_sequences in zip(logs, encoding.has_sequences, strict=True):
                log.has_sequences = has_sequences
        if encoding.uses_clock:
            now, self._step_start, self._step_end = to_microseconds(clock.time()), -math.inf, math.inf
            for log, (_, layout) in zip(logs, self._plan.parts, strict=True):
                if (window := layout.steps) and not window.by_rows:
                    log.steps = now // window.length
                    self._step_start = max(self._step_start, log.steps * window.length / SECOND)
                    self._step_end = min(self._step_end, (log.steps + 1) * window.length / SECOND)
        self._logs, self._capacity, self._log_type = logs, capacity, encoding.log_type

    def _count_unusual(self, encoding: Encoding, truth: Any, pred: Any, extras: Extras | None) -> bool:
        """Take a batch that is empty or large. Returns False if it should go to the log after all."""
        if not encoding.rows:
            return True
        if encoding.may_be_one_hot and self._one_hot_evidence != one_hot.NOT_ONE_HOT:
            self._one_hot_evidence = one_hot.weigh_evidence(self._one_hot_evidence, truth, pred)
        is_dense = encoding.can_count and (extras is None or extras.are_single)
        if is_dense and large.count_densely(self, encoding, truth, pred, extras):
            return True
        # Arguments of different lengths stay whole, so that the refusal names the shapes as given.
        if encoding.is_huge and (extras is None or extras.have_length(truth.shape[0])):
            large.count_in_shares(self, encoding, truth, pred, extras)
            return True
        return False

    def _temporary(self) -> "Counter":
        """An empty counter that goes on from this one, for rows that will be merged into it."""
        share = Counter(self._plan, temporary=True)
        share._spare_keys = [part.key_counts for part in self._parts]
        for own, part in zip(share._parts, self._parts, strict=True):
            own.continue_numbering(part)
        return share
