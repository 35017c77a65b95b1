"""Feed prediction files to the accumulator that the options of `evaluate` describe."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import numpy as np

import streameval as se
from streameval.cli.failures import Failure
from streameval.cli.files.batch import Batch, EmptyCells
from streameval.cli.files.labels import Labels, TextAfterNumbers
from streameval.cli.files.numbers import Numbers
from streameval.cli.files.reading import LABELS, VALUES, Progress, can_reread, read_file
from streameval.cli.files.times import Times
from streameval.cli.plan import Plan, in_option_words

TALLIED_LABELS = 1_024


@dataclass
class Counted:
    accumulator: Any
    rows: int
    skipped: int
    notes: list[str]


class Counting:
    def __init__(self, plan: Plan, progress: Progress) -> None:
        self._plan, self._progress = plan, progress
        self._rereadable = all(map(can_reread, plan.files))
        self._labels = self._reader([plan.truth, *filter(None, [plan.pred])])
        self._groups = [self._reader([column], groups=True) for column in plan.by]
        self._spellings: dict[str, tuple[Numbers, Times]] = {}
        if plan.labels:
            self._labels.declare(plan.labels)

    def run(self) -> Counted:
        while True:
            try:
                return self._count()
            except TextAfterNumbers:  # At most once for the labels, and once for each group column.
                if not self._rereadable:
                    raise

    def _reader(self, columns: list[str], groups: bool = False) -> Labels:
        as_text = not {name.casefold() for name in self._plan.as_text}.isdisjoint(map(str.casefold, columns))
        return Labels(columns, ignore_case=self._plan.ignore_case, as_text=as_text, groups=groups)

    def _batches(self) -> Iterator[Batch]:
        plan = self._plan
        wanted = dict.fromkeys([*self._labels.columns, *plan.by], LABELS)
        wanted |= {
            name: VALUES for name in (*plan.scores, plan.weight, plan.time) if name and name not in wanted
        }
        for path in plan.files:
            batches = filter(len, read_file(path, wanted, plan.encoding, self._progress))
            # A thread that waits on a pipe could not be stopped after a refusal.
            yield from _read_ahead(batches) if can_reread(path) else batches

    def _count(self) -> Counted:
        plan, labels, batches = self._plan, self._labels, self._batches()
        if plan.scores and not labels.declared:
            batches = self._declare_scored_labels(batches)
        # Counting plain pairs here takes less time than importing the compiled kernels.
        plain = not (plan.scores or plan.weight or plan.by or plan.time)
        tally = np.zeros((TALLIED_LABELS, TALLIED_LABELS), np.int64)
        accumulator, rows, skipped = None, 0, 0
        for whole in batches:
            batch, codes, arguments = self._convert(whole)
            rows, skipped = rows + len(batch), skipped + len(whole) - len(batch)
            if plain and len(labels.values) <= min(TALLIED_LABELS, plan.max_labels):
                if codes:
                    np.add.at(tally.reshape(-1), codes[0] * TALLIED_LABELS + codes[1], 1)
            elif codes:
                accumulator = plan.accumulator(labels) if accumulator is None else accumulator
                self._update(accumulator, batch, *map(labels.column, codes), **arguments)
        accumulator = plan.accumulator(labels) if accumulator is None else accumulator
        if plain and tally.any():
            accumulator += plan.from_tally(labels, tally)
        notes = list(filter(None, [labels.conclude()]))
        if plan.pos_label and rows and labels.label(plan.pos_label) not in labels.values:
            notes.append(f"The positive label {plan.pos_label!r} is in no row.")
        return Counted(accumulator, rows, skipped, notes)

    def _declare_scored_labels(self, batches: Iterator[Batch]) -> Iterator[Batch]:
        """Scores need their labels beforehand: look ahead for them, and return the batches from the start."""
        head = list(itertools.islice(batches, 1))
        for batch in itertools.chain(head, batches if self._rereadable else ()):
            self._convert(batch)
            if len(self._labels.values) >= (2 if len(self._plan.scores) == 1 else 1):
                break
        self._labels.declare(self._plan.scored_labels(self._labels))
        return self._batches() if self._rereadable else itertools.chain(head, batches)

    def _convert(self, batch: Batch) -> tuple[Batch, list[np.ndarray], dict[str, Any]]:
        """The rows that are kept, their label codes, and the other arguments of `update`."""
        while len(batch):
            try:
                arguments = self._numbers(batch)
                codes = self._labels.read(batch)
            except EmptyCells as empty:
                if not self._plan.skip_empty:
                    raise
                batch = batch.without(empty.mask)
            else:
                if keys := tuple(group.column(*group.read(batch)) for group in self._groups):
                    arguments["group"] = keys if len(keys) > 1 else keys[0]
                return batch, codes, arguments
        return batch, [], {}

    def _numbers(self, batch: Batch) -> dict[str, Any]:
        plan = self._plan
        if batch.file not in self._spellings:
            numbers = Numbers(plan.decimal)
            self._spellings[batch.file] = numbers, Times(plan.time_format, numbers)
        numbers, times = self._spellings[batch.file]
        arguments = {}
        if scores := [numbers.read(batch, column) for column in plan.scores]:
            arguments["y_pred"] = np.stack(scores, axis=1) if len(scores) > 1 else scores[0]
        if plan.weight:
            arguments["sample_weight"] = numbers.read(batch, plan.weight)
        if plan.time:
            arguments["time"] = times.read(batch, plan.time)
        return arguments

    def _update(self, accumulator: Any, batch: Batch, *labels: Any, **arguments: Any) -> None:
        try:
            accumulator.update(*labels, **arguments)
        except se.InputError as error:
            columns, reason = self._plan.columns_of(error.argument), in_option_words(error.reason)
            if error.row is not None and len(columns) == 1:
                raise batch.refuse(error.row, columns[0], reason) from None
            row = "" if error.row is None else f", row {batch.rows[error.row]:,}"
            raise Failure(f"{batch.file}{row}: {reason}") from None


def _read_ahead(batches: Iterator[Batch]) -> Iterator[Batch]:
    """Parse the next batch while this one is counted."""
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(next, batches, None)
        while batch := coming.result():
            coming = reader.submit(next, batches, None)
            yield batch
