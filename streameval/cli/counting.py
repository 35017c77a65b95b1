"""Feed prediction files to the accumulators that the options of `evaluate` describe."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass, replace
from datetime import timedelta
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

import streameval as se
from streameval.accumulators.versions import cells_held, merge_widely
from streameval.cli.dataset import TRUTH, Dataset
from streameval.cli.failures import Failure
from streameval.cli.files.columns import Chunk, EmptyCells, FileColumn, ReadAgain, rows_in, take_rows
from streameval.cli.files.labels import LabelCoder
from streameval.cli.files.reading import Progress
from streameval.cli.files.selection import ONLY_COLUMN
from streameval.cli.job import Job, in_option_words
from streameval.cli.sparing import without_collecting
from streameval.cli.tasks import AGAINST, CONFIDENCE, MODEL, Feed, Feeds, Task, task_for
from streameval.durations import to_timedelta

MOST_STEPS, LONGEST_SPAN = 100_000, timedelta(days=36_500)  # Of a window.
# Each group and step has histograms of its own. Past this many bins in all, each gets fewer.
MOST_BINS = 1_500_000
_FEWER_BINS = (4_096, 1_024, 256, 64, 16)
_SKIPPED = "skipped"

Converted = TypeVar("Converted")


@dataclass
class FileResult:
    accumulator: Any
    to_save: Any
    against: Any  # The second model's accumulator, if there is one.
    rows: int
    skipped: int
    notes: list[str]


class Counting:
    """`saved_span` asks for a second window, of that span, beside the one that is reported on."""

    def __init__(self, job: Job, dataset: Dataset, saved_span: Any, progress: Progress) -> None:
        self._job, self._dataset, self._progress = job, dataset, progress
        self._spans = [None, saved_span] if saved_span else [None]
        self._coder = self._new_coder(job.truth or "1", job.pred, misses=job.unknown == "miss")
        self._group_coders = {name: self._new_coder(name, groups=True) for name in job.by}

    def _new_coder(self, *columns: str | None, **options: bool) -> LabelCoder:
        as_text = {name.casefold() for name in self._job.as_text} & {
            name.casefold() for name in columns if name
        }
        return LabelCoder(ignore_case=self._job.ignore_case, as_text=bool(as_text), **options)

    def run(self) -> FileResult:
        while True:
            try:
                return self._count()
            except ReadAgain:  # At most once for each coder, and once for each file.
                if not self._dataset.rereadable:
                    raise
            for coder in (self._coder, *self._group_coders.values()):
                coder.forget()

    def _count(self) -> FileResult:
        counts: Counter[str] = Counter()
        chunks = self._dataset.chunks(counts, self._progress)
        first = next(chunks, {})
        job = _with_only_column(self._job, first)
        if job.labels:
            self._coder.declare(job.labels)
        task = task_for(job, first)(job, self._coder, counts)
        task.prepare(first, lambda convert: self._look_ahead(first, convert))
        self._time_readers: dict[str, Any] = {}
        targets, rows, unchecked_scores = self._targets(task), 0, 0
        may_coarsen = job.scores and (job.by or job.time) and not job.max_bins
        for number, whole in enumerate(itertools.chain([first], chunks)):
            chunk, converted = self._usable(whole, lambda chunk: self._convert(task, chunk), counts)
            rows += rows_in(chunk)
            feeds, arguments = converted or ({}, {})
            with nullcontext() if number else without_collecting():  # The first update imports numba.
                for (name, feed), target in itertools.product(feeds.items(), targets):
                    self._update(target[name], chunk, feed, arguments)
            if may_coarsen:
                unchecked_scores += sum(feed.y_pred.size for feed in feeds.values())
                if unchecked_scores > MOST_BINS / 2:
                    targets[0], unchecked_scores = self._coarsened(task, targets[0]), 0
        if task.max_bins != job.max_bins:
            task.notes.append(
                f"To bound memory, the curves have {task.max_bins:,} bins; --max-bins gives more."
            )
        if (tallied := task.tallied()) is not None:
            targets[0][MODEL] += tallied
        skipped = counts.pop(_SKIPPED, 0)
        notes = [f"{what}: {count:,}." for what, count in counts.items() if count]
        notes += filter(None, [*task.notes, self._coder.conclude()])
        if any(str(label).startswith(("['", '["')) for label in self._coder.values):
            notes.append("Each list in a text field is one label; for tags, save lists in JSON or Parquet.")
        if job.pos_label and rows and self._coder.label(job.pos_label) not in self._coder.values:
            notes.append(f"The positive label {job.pos_label!r} is in no row.")
        whole_states = [
            self._assemble(task, target, span) for target, span in zip(targets, self._spans, strict=True)
        ]
        return FileResult(whole_states[0], whole_states[-1], targets[0].get(AGAINST), rows, skipped, notes)

    def _coarsened(self, task: Task, target: dict[str, Any]) -> dict[str, Any]:
        for bins in (bins for bins in _FEWER_BINS if not task.max_bins or bins < task.max_bins):
            if sum(cells_held(own.member("curves")) for own in target.values()) <= MOST_BINS:
                break
            task.max_bins = bins
            coarser = self._targets(task)[0]
            target = {name: merge_widely([own, coarser[name]]) for name, own in target.items()}
        return target

    def _look_ahead(self, first: Chunk, convert: Callable[[Chunk], object]) -> Iterator[object]:
        rest = itertools.islice(self._dataset.chunks(Counter()), 1, None) if self._dataset.rereadable else ()
        return (self._usable(chunk, convert, Counter()) for chunk in itertools.chain([first], rest))

    def _usable(
        self, chunk: Chunk, convert: Callable[[Chunk], Converted], counts: Counter[str]
    ) -> tuple[Chunk, Converted | None]:
        """The rows that are kept, and what `convert` makes of them."""
        if chunk and self._job.ignore is not None and not chunk[TRUTH].holds_lists:
            ignored = self._coder.rows_with(chunk[TRUTH], self._job.ignore)
            counts[f"Rows whose truth is {self._job.ignore!r}, left out"] += int(ignored.sum())
            chunk = take_rows(chunk, np.flatnonzero(~ignored))
        while rows_in(chunk):
            try:
                return chunk, convert(chunk)
            except EmptyCells as empty:
                if not self._job.skip_empty:
                    raise
                counts[_SKIPPED] += int(empty.mask.sum())
                chunk = take_rows(chunk, np.flatnonzero(~empty.mask))
        return chunk, None

    def _convert(self, task: Task, chunk: Chunk) -> tuple[Feeds, dict[str, Any]]:
        """Whatever may find an empty value comes before what learns labels and keys."""
        job, arguments = self._job, {}
        if job.weight:
            arguments["sample_weight"] = task.numbers(chunk[job.weight])
        if job.time:
            from streameval.cli.files.times import TimeReader

            column = chunk[job.time]
            fresh = TimeReader(job.time_format, task.number_reader(column))
            arguments["time"] = self._time_readers.setdefault(column.origin(0)[0], fresh).read(column)
        if job.unit:
            arguments["unit"] = _units(chunk[job.unit])
        feeds = task.feeds(chunk)
        coders = self._group_coders.items()
        keys: Any = tuple(coder.to_labels(coder.read([chunk[name]])[0].by_row()) for name, coder in coders)
        if keys:
            arguments["group"] = keys if len(keys) > 1 else keys[0]
        return feeds, arguments

    def _targets(self, task: Task) -> list[dict[str, Any]]:
        try:
            templates = task.templates()
            return [
                {name: self._wrap(own.copy(), span) for name, own in templates.items()}
                for span in self._spans
            ]
        except ValueError as error:
            raise Failure(in_option_words(str(error))) from None

    def _wrap(self, accumulator: Any, span: Any) -> Any:
        job = self._job
        if job.unit or job.against:
            accumulator = se.Clustered(accumulator)
        if job.by:
            accumulator = se.Grouped(accumulator, by=job.by, max_groups=job.max_groups)
        if job.step:
            # By default the longest span, whatever the file holds, so that states of different files merge.
            step = to_timedelta(job.step, "--step")
            accumulator = se.Window(
                accumulator, span=span or step * min(MOST_STEPS, LONGEST_SPAN // step), step=step
            )
        return accumulator

    def _assemble(self, task: Task, target: dict[str, Any], span: Any) -> Any:
        """The matrix and the calibration of a confidence are fed different columns, and saved as one."""
        if CONFIDENCE not in target:
            return target[MODEL]
        templates = task.templates()
        whole = self._wrap(se.Collection(confusion=templates[MODEL], calibration=templates[CONFIDENCE]), span)
        return whole._with_members(confusion=target[MODEL], calibration=target[CONFIDENCE])

    def _update(self, accumulator: Any, chunk: Chunk, feed: Feed, arguments: dict[str, Any]) -> None:
        try:
            accumulator.update(feed.y_true, feed.y_pred, **arguments)
        except se.InputError as error:
            job, reason = self._job, in_option_words(error.reason)
            names = {"y_true": [TRUTH], "sample_weight": [job.weight], "time": [job.time], "group": job.by}
            columns = [chunk[name] for name in names.get(error.argument or "", ()) if name] or feed.columns  # type: ignore[attr-defined]
            if job.confidence and columns[0] is chunk[job.confidence]:
                reason = "a confidence is a probability, from 0 to 1; divide percentages by 100"
            if error.row is None:
                raise Failure(f"{columns[0].origin(0)[0]}: {reason}") from None
            place = columns[0].place(error.row) if len(columns) == 1 else columns[0].row(error.row)
            raise Failure(f"{place}: {reason}") from None


def _units(column: FileColumn) -> np.ndarray | pa.Array:
    """Digits become numbers, so that a unit is the same in any format, and in Python."""
    import pyarrow.compute as pc

    values = column.decoded()
    if pa.types.is_integer(values.type) and not values.null_count:
        return values
    text = pc.utf8_trim_whitespace(values.cast(pa.string())).fill_null("")
    column.require_filled(pc.equal(text, ""))
    are_numbers = np.asarray(pc.match_substring_regex(text, r"^-?(0|[1-9]\d{0,19})(\.0+)?$"))
    if not are_numbers.any():
        return text
    distinct = text.dictionary_encode()
    units = np.array(distinct.dictionary.to_pylist(), object)
    numbers = np.unique(distinct.indices.to_numpy()[are_numbers])
    units[numbers] = [int(unit.partition(".")[0]) for unit in units[numbers]]
    return units[distinct.indices.to_numpy()]


def _with_only_column(job: Job, first: Chunk) -> Job:
    """Where no column is named, its stored type tells scores from labels."""
    if job.pred or job.scores:
        return job
    column = first.get(ONLY_COLUMN)
    stored = pa.string() if column is None else column.values.type
    if column is not None and column.holds_lists:
        is_matrix = pa.types.is_integer(stored.value_type) and not job.multilabel
        stored = pa.float64() if is_matrix else stored.value_type
    return (
        replace(job, scores=[ONLY_COLUMN]) if pa.types.is_floating(stored) else replace(job, pred=ONLY_COLUMN)
    )
