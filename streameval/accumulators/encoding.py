"""How all the members of a plan take batches of one type and shape. It is worked out once for each."""

import math
import time as clock
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from streameval.accumulators.kind import Encoder, Kind
from streameval.accumulators.plan import Plan
from streameval.errors import InputError
from streameval.inputs import extras as writing
from streameval.inputs.extras import ABSENT, Extras
from streameval.inputs.groups import read_groups
from streameval.inputs.refusals import refuse_mixed
from streameval.inputs.sequences import Sequences, check_lengths, naming_sequences, offsets_of
from streameval.inputs.shapes import Shape
from streameval.kernels.rules import SKIPPED
from streameval.state.layout import Layout
from streameval.state.log import Log
from streameval.state.table import MAX_DENSE_CELLS

_MOST_ENCODINGS = 1024
_log_types: dict[Any, Any] = {}  # So that equal ones are identical.


def read_extras(
    plan: Plan, y_true: Any, weight: Any, mask: Any, time: Any, group: Any, unit: Any = None
) -> Extras:
    if unit is not None and not plan.clustered:
        raise InputError("nothing here uses it: wrap the accumulator in Clustered", "unit")
    if time is not None and not plan.timed:
        raise InputError("nothing here uses it: wrap the accumulator in a Window of time", "time")
    if group is ABSENT and plan.grouped:
        raise InputError("Grouped needs group=: one key for the batch, or one per row")
    if group is not ABSENT and group is not None and not plan.grouped:
        raise InputError("nothing here uses it: wrap the accumulator in Grouped", "group")
    groups = read_groups(group, isinstance(y_true, tuple), plan.key_names) if plan.grouped else None
    return Extras.read(weight, mask, time, groups, unit)


def input_type(truth: Any, pred: Any, extras: Extras | None) -> tuple[Any, ...]:
    """All that an encoding depends on."""
    mask_shape = None if extras is None or extras.mask is None else extras.mask.shape
    given = (
        () if extras is None else (mask_shape, type(extras.mask), type(extras.weights), extras.times is None)
    )
    return truth.dtype, truth.shape, pred.dtype, pred.shape, *given


def encoding_for(plan: Plan, truth: Any, pred: Any, extras: Extras | None) -> "Encoding":
    key = input_type(truth, pred, extras)
    if (found := plan.encodings.get(key)) is None:
        if len(plan.encodings) >= _MOST_ENCODINGS:
            plan.encodings.clear()
        is_ragged = isinstance(truth, Sequences) or isinstance(pred, Sequences)
        found = plan.encodings[key] = (SequenceEncoding if is_ragged else Encoding)(
            plan, truth, pred, extras or Extras()
        )
    return found


class Encoding:
    """An encoder for each part. A batch takes up `rows` rows in every part's log."""

    def __init__(self, plan: Plan, truth: Any, pred: Any, extras: Extras) -> None:
        mask_shape, is_empty = getattr(extras.mask, "shape", None), truth.shape[:1] == pred.shape[:1] == (0,)
        self._layouts = [layout for _, layout in plan.parts]
        self.encoders = (
            [] if is_empty else [self._encoder(kind, truth, pred, extras) for kind, _ in plan.parts]
        )
        self.rows = max((math.prod(encoder.rows) for encoder in self.encoders), default=0)
        self.encodes = tuple(enumerate(map(self._padded, self.encoders)))
        self.weighted, self.timed = extras.weights is not None, extras.times is not None
        self.uses_clock = plan.timed and not self.timed
        self.may_be_ragged = any(kind.takes_ragged or kind.takes_sequences for kind, _ in plan.parts)
        shapes = self._shapes_of_rows(truth)
        self.entries = max((shape[0] for shape in shapes), default=0)
        self.has_sequences = tuple(math.prod(shape[1:]) > 1 for shape in shapes)
        log_type = (
            *(encoder.log_type for encoder in self.encoders),
            self.weighted,
            self.timed,
            self.has_sequences,
        )
        self.log_type = _log_types.setdefault(log_type, log_type)

        self.log_rows = min((encoder.log_type.rows for encoder in self.encoders), default=0)
        # Merging shares costs as much as their states are large, so then a batch is cut less readily.
        may_be_large = any(map(_may_be_large, self._layouts))
        entries = truth.shape[:1]
        # In a window, though, each score may become a live bin, which takes ten times a settled one's room.
        histograms = [layout for layout in self._layouts if layout.tables[-1].max_bins]
        bins_by_step = any(layout.steps for layout in histograms)
        self.logs_per_thread = 12 if histograms and not bins_by_step else 1  # Each share finds its bins anew.
        cells = max(layout.tables[0].cells for layout in self._layouts)
        most_rows = self.log_rows * (1 if bins_by_step else 16 if may_be_large else 6)
        if sum(len(layout.tables) for layout in self._layouts) == 1 and cells <= MAX_DENSE_CELLS:
            most_rows = max(most_rows, 5 * cells)  # The shares' tables would take more room than this log.
        self.is_huge = self.rows > most_rows and all(
            encoder.class_axis != 0 and entries == pred.shape[:1] == shape[:1]
            for encoder, shape in zip(self.encoders, shapes, strict=True)
        )
        makers = [encoder.dense_counter for encoder in self.encoders if encoder.dense_counter]
        may_be_dense = len(makers) == len(plan.parts) and not (plan.in_order or self.weighted or mask_shape)
        self.dense_counters = [make() for make in makers if may_be_dense]
        self.can_count = may_be_dense and max(2**14, 2 * cells) <= self.rows < 2**32
        self.may_be_one_hot = truth.shape == pred.shape and any(
            encoder.class_axis is None and len(encoder.rows) > 1 for encoder in self.encoders
        )
        self.is_unusual = not self.rows or self.is_huge or self.can_count or self.may_be_one_hot

    def _encoder(self, kind: Kind, truth: Any, pred: Any, extras: Extras) -> Encoder:
        for values, argument in (extras.mask, "mask"), (extras.weights, "sample_weight"):
            if isinstance(values, Sequences) and not (kind.takes_sequences and argument == "mask"):
                raise InputError("its rows differ in length, so it cannot be read as an array", argument)
        return kind.encoder(truth, pred, getattr(extras.mask, "shape", None))

    def _shapes_of_rows(self, truth: Any) -> list[Shape]:
        return [encoder.rows for encoder in self.encoders]

    def _padded(self, encoder: Encoder) -> Callable[..., int]:
        """Members may differ on what a row is: one of a multilabel matrix is several of a two-class one."""
        own, rows = math.prod(encoder.rows), self.rows

        def encode(truth: Any, pred: Any, log: Log, at: int, extras: Extras | None) -> int:
            for column in log.groups, log.steps, log.buckets:
                if isinstance(column, np.ndarray):
                    column[at + own : at + rows] = 0
            log.arrays[0][at + own : at + rows] = SKIPPED
            return encoder.encode(truth, pred, log, at, extras)

        return encoder.encode if own == rows else encode

    def finish(
        self, part: int, truth: Any, pred: Any, extras: Extras | None, log: Log, at: int, lowest: int
    ) -> None:
        """After `encode`: apply the mask, refuse a bad row, and log each row's weight and slot."""
        encoder, window = self.encoders[part], self._layouts[part].steps
        shape, rows = encoder.rows, slice(at, at + math.prod(encoder.rows))
        cells = log.arrays[0][rows]
        if extras is not None and extras.mask is not None and not encoder.applies_mask:
            lowest = writing.apply_mask(extras.mask, shape, cells)
        if lowest < SKIPPED:
            assert encoder.explain
            raise encoder.explain(truth, pred, int((cells == lowest).argmax()), lowest)
        if extras is None:
            return
        if extras.weights is not None:
            writing.write_weights(extras.weights, shape, log, rows)
        if window and isinstance(log.steps, np.ndarray):
            log.steps[rows] = writing.steps_of(extras, shape, cells, window.length, clock.time())
        if log.groups is not None and extras.groups is not None:
            log.groups[rows] = writing.group_codes(extras.groups, shape, cells, log.group_index)
        if log.buckets is not None:
            writing.write_buckets(extras, shape, cells, self._layouts[part].buckets, log.buckets[rows])

    def refuse_mixed_labels(self, truth: Any, pred: Any, logs: Sequence[Log], at: int) -> None:
        """Name the row where an argument mixes text with numbers, if one does."""
        for encoder, log in zip(self.encoders, logs, strict=True):
            counted = np.flatnonzero(log.arrays[0][at : at + math.prod(encoder.rows)] >= 0)
            if log.label_index.is_mixed and encoder.class_axis is None and len(counted):
                refuse_mixed(truth, counted, encoder.rows, "y_true")
                refuse_mixed(pred, counted, encoder.rows, "y_pred")


def _may_be_large(layout: Layout) -> bool:
    has_many_histograms = layout.buckets and layout.tables[-1].max_bins
    cells = layout.tables[0].cells * (layout.buckets or 1)
    return bool(layout.steps or layout.max_groups or has_many_histograms or cells > 2**16)


class SequenceEncoding(Encoding):
    """For ragged lists. A kind that does not take sequences gets all their tokens as one long sequence."""

    def __init__(self, plan: Plan, truth: Any, pred: Any, extras: Extras) -> None:
        self._by_token = [not kind.takes_sequences for kind, _ in plan.parts]
        super().__init__(plan, truth, pred, extras)

    def _encoder(self, kind: Kind, truth: Any, pred: Any, extras: Extras) -> Encoder:
        if kind.takes_sequences:
            return super()._encoder(kind, truth, pred, extras)
        if not kind.reads_truth:  # Nothing would tell two tokens from the two scores of one.
            raise InputError("its rows differ in length: pad them and pass mask=, or join them", "y_pred")
        inner = kind.encoder(*_end_to_end(truth, pred), None)

        def explain(truth: Any, pred: Any, row: int, cell: int) -> InputError:
            assert inner.explain
            error = inner.explain(*_end_to_end(truth, pred), row, cell)
            return InputError(error.reason, error.argument, (row, *error.position[len(inner.rows) :]))

        def joining(method: Callable[..., Any]) -> Callable[..., Any]:
            return lambda truth, pred, *others: method(*_end_to_end(truth, pred), *others)

        make = inner.dense_counter
        dense_counter = None if make is None else lambda: joining(make())
        rows = (math.prod(inner.rows),)
        return inner._replace(
            rows=rows, encode=joining(inner.encode), explain=explain, dense_counter=dense_counter
        )

    def _shapes_of_rows(self, truth: Any) -> list[Shape]:
        """As if the sequences were padded."""
        padded = truth.shape[0], int(np.diff(offsets_of(truth)).max(initial=0))
        return [padded if by_token else padded[:1] for by_token in self._by_token]

    def finish(self, part: int, truth: Any, pred: Any, extras: Extras | None, *others: Any) -> None:  # type: ignore[override]
        if not self._by_token[part]:
            return super().finish(part, truth, pred, extras, *others)
        extras = extras and extras.per_token(truth)
        with naming_sequences(truth):
            return super().finish(part, truth, pred, extras, *others)

    def refuse_mixed_labels(self, truth: Any, pred: Any, logs: Sequence[Log], at: int) -> None:
        with naming_sequences(truth):
            super().refuse_mixed_labels(truth.items, pred.items, logs, at)


def _end_to_end(truth: Sequences, pred: Sequences) -> tuple[Any, Any]:
    """With a first axis of length 1, so that `class_axis` means what it does for padded sequences."""
    check_lengths(truth, pred, "y_pred")
    return truth.items.reshape((1, *truth.items.shape)), pred.items.reshape((1, *pred.items.shape))
