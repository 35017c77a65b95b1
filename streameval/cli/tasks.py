"""What the columns hold decides what is counted: labels, scores, sets of tags, or entities."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

import streameval as se
from streameval.cli import score_names
from streameval.cli.dataset import TRUTH
from streameval.cli.failures import Failure, listed, shortened
from streameval.cli.files.columns import Chunk, EmptyCells, FileColumn
from streameval.cli.files.labels import NO_LABEL, CodedColumn, LabelCoder, is_whole
from streameval.cli.files.numbers import NumberReader
from streameval.cli.job import Job

TALLIED_LABELS = 1_024
MODEL, AGAINST, CONFIDENCE = "model", "against", "confidence"  # What may be counted from one row.


class Feed(NamedTuple):
    """The first two arguments of `update`, and the columns that the second came from."""

    y_true: Any
    y_pred: Any
    columns: Sequence[FileColumn]


Feeds = dict[str, Feed]
# It applies a function to the usable rows of each chunk, as far as the files can be read ahead.
LookAhead = Callable[[Callable[[Chunk], object]], Iterator[object]]


class Task:
    def __init__(self, job: Job, coder: LabelCoder, counts: Counter[str]) -> None:
        self.job, self.coder, self.counts = job, coder, counts
        self.max_bins = job.max_bins
        self.notes: list[str | None] = []
        self.models = {MODEL: list(job.scores or [job.pred or ""])}  # The columns of each.
        self.models |= {AGAINST: list(job.against)} if job.against else {}
        self._has_names = not (job.no_header and all(map(str.isdecimal, job.scores)))
        self._number_readers: dict[str, Any] = {}

    def prepare(self, first: Chunk, look_ahead: LookAhead) -> None:
        """Settle the labels, where they are needed beforehand. `first` is empty if there is no row."""

    def templates(self) -> dict[str, Any]:
        raise NotImplementedError

    def feeds(self, chunk: Chunk) -> Feeds:
        """Nothing is counted if this raises."""
        raise NotImplementedError

    def tallied(self) -> Any:
        """An accumulator of the rows that `feeds` kept back, if any."""

    def number_reader(self, column: FileColumn) -> Any:
        return self._number_readers.setdefault(column.origin(0)[0], NumberReader(self.job.decimal))

    def numbers(self, column: FileColumn) -> np.ndarray:
        return self.number_reader(column).read(column)

    def _matrix(self, columns: Sequence[FileColumn], width: int) -> np.ndarray:
        if len(columns) == 1 and columns[0].holds_lists:
            return self.number_reader(columns[0]).read_lists(columns[0], width)
        return np.stack(list(map(self.numbers, columns)), axis=1)

    def _label_settings(self) -> dict[str, Any]:
        return {
            "labels": self.coder.values if self.coder.declared else None,
            "pos_label": self.coder.label(self.job.pos_label) if self.job.pos_label else None,
        }

    def _calibration(self, **settings: Any) -> Any:
        settings |= {"bins": self.job.bins} if self.job.bins else {}
        return se.Calibration(**settings)

    def _declare_met_labels(self) -> None:
        self._require_labels()
        self.notes.append(self.coder.conclude())
        self.coder.declare([str(label) for label in sorted(self.coder.values)])  # type: ignore[type-var]

    def _require_labels(self) -> None:
        if not self.coder.values:
            files = listed(self.job.files)
            raise Failure(f"{files}: there is no row to take the labels from; name them with --labels")

    def _order_scores(self, width: int) -> None:
        """Check the scores against the declared labels, and sort their columns as those are."""
        if len(self.coder.values) != max(width, 1 if isinstance(self, MultilabelTask) else 2):
            raise Failure(
                f"{len(self.coder.values)} labels do not fit {width} scores in a row:"
                " give one --score for two --labels, or one for each label"
            )
        if width > 1 and self._has_names:
            for model, names in self.models.items():
                self.models[model] = score_names.in_label_order(names, self.coder) if names[1:] else names


def _width(chunk: Chunk, names: Sequence[str]) -> int:
    """How many numbers a row has in these columns."""
    if len(names) > 1 or not chunk or not chunk[names[0]].holds_lists:
        return len(names)
    return next((len(row) for row in chunk[names[0]].values if row.is_valid and len(row)), 1)


class LabelTask(Task):
    """A predicted label, perhaps with its confidence."""

    def prepare(self, first: Chunk, look_ahead: LookAhead) -> None:
        job = self.job
        if job.unknown == "miss" and not self.coder.declared:
            for _ in look_ahead(lambda chunk: self.coder.read([chunk[TRUTH]])):
                pass
            self._declare_met_labels()
        # Grouping plain pairs here takes less time than importing the compiled kernels.
        extras = job.confidence, job.against, job.weight, job.unit, job.by, job.time, job.unknown == "miss"
        self._is_plain, self._first_miss = not any(extras), ""
        self._tally = np.zeros((TALLIED_LABELS, TALLIED_LABELS), np.int64)

    def templates(self) -> dict[str, Any]:
        matrix = se.ConfusionMatrix(
            **self._label_settings(), unknown=self.job.unknown, max_labels=self.job.max_labels
        )
        return dict.fromkeys(self.models, matrix) | (
            {CONFIDENCE: self._calibration()} if self.job.confidence else {}
        )

    def feeds(self, chunk: Chunk) -> Feeds:
        columns = [chunk[name] for (name,) in self.models.values()]
        confidence = self.numbers(chunk[self.job.confidence]) if self.job.confidence else None
        coded = self.coder.read([chunk[TRUTH], *columns])
        # Past the limit on labels, `update` finds the row to refuse.
        if self._is_plain and len(self.coder.values) <= min(TALLIED_LABELS, self.job.max_labels):
            self._add_to_tally(*coded)
            return {}
        truth, *predictions = (own.by_row() for own in coded)
        y_true = self.coder.to_labels(truth)
        feeds = {
            model: Feed(y_true, self.coder.to_labels(codes), [column])
            for model, codes, column in zip(self.models, predictions, columns, strict=True)
        }
        if self.job.confidence:
            feeds[CONFIDENCE] = Feed(truth == predictions[0], confidence, [chunk[self.job.confidence]])
        if self.job.unknown == "miss" and (missed := predictions[0] == NO_LABEL).any():
            example = shortened(columns[0].values[int(missed.argmax())].as_py() or "")
            self._first_miss = self._first_miss or example
            what = f"Answers that are no label, such as {self._first_miss}, counted as misses"
            self.counts[what] += int(missed.sum())
        return feeds

    def _add_to_tally(self, truth: CodedColumn, predicted: CodedColumn) -> None:
        shape = len(truth.distinct), len(predicted.distinct)
        if shape[0] * shape[1] > len(truth.indices):
            np.add.at(self._tally.reshape(-1), truth.by_row() * TALLIED_LABELS + predicted.by_row(), 1)
            return
        pairs = np.multiply(truth.indices, shape[1], dtype=np.intp)
        pairs += predicted.indices
        counts = np.bincount(pairs, minlength=shape[0] * shape[1]).reshape(shape)
        np.add.at(self._tally, np.ix_(truth.distinct, predicted.distinct), counts)

    def tallied(self) -> Any:
        size = min(len(self.coder.values), TALLIED_LABELS)
        tally = self._tally[:size, :size]
        if not tally.any():
            return None
        codes = np.flatnonzero(tally.any(axis=0) | tally.any(axis=1) | self.coder.declared)
        settings = self._label_settings() | {"labels": [self.coder.values[code] for code in codes]}
        return se.ConfusionMatrix.from_counts(
            tally[np.ix_(codes, codes)],
            learn=not self.coder.declared,
            max_labels=self.job.max_labels,
            **settings,
        )


class ScoreTask(Task):
    """The positive class's score, or one for each class."""

    def prepare(self, first: Chunk, look_ahead: LookAhead) -> None:
        job, coder = self.job, self.coder
        self._width = _width(first, job.scores)
        if not first and len(job.scores) == 1 and len(job.labels) > 2:
            self._width = len(job.labels)
        if not coder.declared:
            for _ in look_ahead(self.feeds):
                if len(coder.values) >= (2 if self._width == 1 else 1):
                    break
            self._require_labels()
            names = job.scores if self._has_names else []
            coder.declare(
                score_names.labels_of_columns(names, self._width, coder)
                if self._width > 1
                else self._two_labels()
            )
        self._order_scores(self._width)
        if len(coder.values) == 2 and not job.pos_label and set(coder.values) not in ({0, 1}, {-1, 1}):
            raise Failure(
                f"--score needs to know the positive class: pass --pos-label, one of {listed(coder.values)}"
            )
        if self._width == 1 and (positive := coder.label(job.pos_label or "1")) in coder.values:
            for (name,) in self.models.values():
                score_names.check_positive(name, positive, coder)

    def _two_labels(self) -> list[str]:
        met, pos_label = self.coder, self.job.pos_label
        names = [str(label) for label in met.values]
        pair = {*met.values, *([met.label(pos_label)] if pos_label else [])}
        if len(pair) < 2 and pair <= {0, 1}:
            pair = {0, 1}
        if len(names) > 2:
            reason = f"one --score is for two labels, and {names[2]!r} is a third after {listed(names[:2])}"
            raise Failure(f"{met.places[2]}: {reason}; for more, give a --score for each")
        if len(pair) > 2:
            raise Failure(f"--pos-label {pos_label!r} is not one of the labels {listed(names)}")
        if len(pair) < 2:
            raise Failure(f"the truth shows only the label {names[0]!r}; name both with --labels")
        return [str(label) for label in sorted(pair, key=lambda label: (isinstance(label, str), label))]

    def templates(self) -> dict[str, Any]:
        job = self.job
        members: dict[str, Any] = {}
        settings: dict[str, Any] = self._label_settings() | {"scores": job.scale}
        threshold = 0.5 if job.threshold is None and self._width == 1 and not job.raw else job.threshold
        if threshold is not None or self._width > 1:
            members["confusion"] = se.ConfusionMatrix(threshold=threshold, **settings)
        members["curves"] = se.Curves(max_bins=self.max_bins, **settings)
        if not job.raw:
            members["calibration"] = self._calibration(**settings)
        return dict.fromkeys(self.models, se.Collection(**members))

    def feeds(self, chunk: Chunk) -> Feeds:
        columns = {model: [chunk[name] for name in names] for model, names in self.models.items()}
        scores = {
            model: self._matrix(own, self._width)
            if self._width > 1 or own[0].holds_lists
            else self.numbers(own[0])
            for model, own in columns.items()
        }
        y_true = self.coder.to_labels(self.coder.read([chunk[TRUTH]])[0].by_row())
        return {model: Feed(y_true, scores[model], columns[model]) for model in columns}


class MultilabelTask(Task):
    """Each row has any number of labels: a list of tags or, with --multilabel, a 0 or 1 for each label."""

    def prepare(self, first: Chunk, look_ahead: LookAhead) -> None:
        job, coder = self.job, self.coder
        if job.confidence or job.pos_label or job.ignore or job.bins or job.unknown == "miss":
            raise Failure(
                "--confidence, --pos-label, --ignore, --bins and --unknown are for one label per row"
            )
        if not coder.declared:
            self._find_labels(first, look_ahead)
        if job.scores:
            self._order_scores(_width(first, job.scores))

    def _find_labels(self, first: Chunk, look_ahead: LookAhead) -> None:
        job, coder = self.job, self.coder
        if job.multilabel:
            coder.declare([str(position) for position in range(_width(first, [TRUTH]))])
            return
        names = [TRUTH] if job.scores else [TRUTH, *(name for (name,) in self.models.values())]
        for _ in look_ahead(lambda chunk: [self._tags(chunk[name]) for name in names]):
            pass
        if job.scores:
            self._require_labels()
            coder.declare(score_names.labels_of_columns(job.scores, _width(first, job.scores), coder))
        else:
            self._declare_met_labels()

    def templates(self) -> dict[str, Any]:
        job, labels = self.job, self.coder.values
        if not job.scores:
            return dict.fromkeys(self.models, se.MultilabelConfusionMatrix(labels))
        members: dict[str, Any] = {}
        if (threshold := 0.5 if job.threshold is None and not job.raw else job.threshold) is not None:
            members["confusion"] = se.MultilabelConfusionMatrix(labels, threshold=threshold, scores=job.scale)
        members["curves"] = se.Curves(labels, multilabel=True, max_bins=self.max_bins, scores=job.scale)
        return dict.fromkeys(self.models, se.Collection(**members))

    def feeds(self, chunk: Chunk) -> Feeds:
        width, feeds = len(self.coder.values), {}
        y_true = self._matrix([chunk[TRUTH]], width) if self.job.multilabel else self._tags(chunk[TRUTH])
        for model, names in self.models.items():
            columns = [chunk[name] for name in names]
            are_numbers = self.job.scores or self.job.multilabel
            feeds[model] = Feed(
                y_true, self._matrix(columns, width) if are_numbers else self._tags(columns[0]), columns
            )
        return feeds

    def _tags(self, column: FileColumn) -> pa.Array:
        items, starts = column.items()
        try:
            codes = self.coder.read([items])[0].by_row()
        except EmptyCells as empty:
            raise empty.of_lists(starts) from None
        if self.coder.numeric and len(items):
            raise items.refuse(
                0,
                "these lists hold numbers; if they are one-hot, save their argmax instead; if a row may have"
                " several labels, pass --multilabel for a 0 or 1 per label,"
                f" or --as-text {column.name!r} if each number is a tag",
            )
        return pa.LargeListArray.from_arrays(starts, pa.array(self.coder.values, pa.string()).take(codes))


class EntityTask(Task):
    """Each row is a sentence: a list of tags, or of their positions in --labels."""

    def prepare(self, first: Chunk, look_ahead: LookAhead) -> None:
        tags = first[TRUTH].values.flatten().drop_null()[:1] if first and first[TRUTH].holds_lists else []
        self._are_ids = any(is_whole(str(tag.as_py())) for tag in tags)
        if self._are_ids and not self.job.labels:
            raise first[TRUTH].refuse(
                0, "these tags are ids; name them with --labels, in the order of the ids"
            )

    def templates(self) -> dict[str, Any]:
        job = self.job
        labels = dict(enumerate(job.labels)) if self._are_ids else list(job.labels) or None
        ignored = int(job.ignore) if self._are_ids and job.ignore else job.ignore
        entities = se.Entities(labels, scheme=job.scheme, max_labels=job.max_labels, ignore_index=ignored)
        return dict.fromkeys(self.models, entities)

    def feeds(self, chunk: Chunk) -> Feeds:
        y_true = self._sentences(chunk[TRUTH])
        return {
            model: Feed(y_true, self._sentences(chunk[name]), [chunk[name]])
            for model, (name,) in self.models.items()
        }

    def _sentences(self, column: FileColumn) -> pa.Array:
        tags, starts = column.items()
        try:
            values = pa.array(self.numbers(tags)) if self._are_ids and len(tags) else tags.decoded()
        except EmptyCells as empty:
            raise empty.of_lists(starts) from None
        return pa.LargeListArray.from_arrays(starts, values)


def task_for(job: Job, first: Chunk) -> type[Task]:
    if job.entities:
        return EntityTask
    if job.multilabel or (first and first[TRUTH].holds_lists):
        return MultilabelTask
    return ScoreTask if job.scores else LabelTask
