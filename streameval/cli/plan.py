"""The options of `evaluate`, and the accumulator that they describe."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import numpy as np

import streameval as se
from streameval.cli.failures import Failure, listed
from streameval.cli.files.labels import Labels
from streameval.durations import to_timedelta

MOST_STEPS, LONGEST_SPAN = 100_000, timedelta(days=36_500)  # Of a window.


def in_option_words(message: str) -> str:
    """A message of the library, naming the command's options in place of Python's arguments."""
    message = re.sub(r"""scores=["']logit["']""", "--logits", message)
    names = r"\b(pos_label|max_labels|max_groups|max_bins|labels|threshold)=(?=\W|$)"
    return re.sub(names, lambda found: "--" + found[1].replace("_", "-"), message)


@dataclass(frozen=True)
class Plan:
    files: Sequence[str]
    truth: str
    pred: str | None
    scores: Sequence[str]
    labels: Sequence[str]
    pos_label: str | None
    threshold: float | None
    logits: bool
    weight: str | None
    by: Sequence[str]
    time: str | None
    step: str | None
    time_format: str | None
    decimal: str | None
    encoding: str
    ignore_case: bool
    as_text: Sequence[str]
    skip_empty: bool
    max_labels: int
    max_groups: int
    max_bins: int | None

    def __post_init__(self) -> None:
        def folded(*names: str | None) -> set[str]:
            return {name.casefold() for name in names if name}

        if bool(self.pred) == bool(self.scores):
            raise Failure("give either --pred, a column of labels, or --score, a column of scores")
        if self.pred and (self.logits or self.threshold is not None):
            raise Failure("--threshold and --logits go with --score, not with --pred")
        if self.pred and self.max_bins:
            raise Failure("--max-bins goes with --score, not with --pred")
        if len(set(self.scores)) < len(self.scores) or folded(self.truth) & folded(self.pred, *self.scores):
            raise Failure("--truth, --pred and --score must each name a different column")
        if bool(self.time) != bool(self.step) or (self.time_format and not self.time):
            raise Failure("--time and --step go together, such as --time timestamp --step 1h")
        if not folded(*self.as_text) <= folded(self.truth, self.pred, *self.by):
            raise Failure("--as-text takes a column of --truth, --pred or --by")
        if self.scores and self.labels and len(self.labels) != max(len(self.scores), 2):
            raise Failure(
                f"{len(self.labels)} --labels do not fit {len(self.scores)} --score:"
                " give one column for two labels, or one for each label"
            )
        if self.step:
            to_timedelta(self.step, "--step")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise Failure(f"--encoding {self.encoding!r} is unknown; try cp1252 or utf-16") from None

    def columns_of(self, argument: str | None) -> Sequence[str]:
        """The columns behind an argument of `update`."""
        single = {"y_true": self.truth, "y_pred": self.pred, "sample_weight": self.weight, "time": self.time}
        if column := single.get(argument or ""):
            return [column]
        return {"y_pred": self.scores, "group": self.by}.get(argument or "", [])

    def scored_labels(self, met: Labels) -> list[str]:
        """The labels that the score columns stand for, from the first labels that were met."""
        names = [str(label) for label in met.values]
        if not names:
            raise Failure(
                f"{listed(self.files)}: there is no row to take the labels from; name them with --labels"
            )
        if len(self.scores) > 1:
            return self._labels_of_columns(names, met)
        pair = {*met.values, *([met.label(self.pos_label)] if self.pos_label else [])}
        if len(pair) < 2 and pair <= {0, 1}:
            pair = {0, 1}
        if len(names) > 2:
            reason = f"one --score is for two labels, and {names[2]!r} is a third after {listed(names[:2])}"
            raise Failure(f"{met.places[2]}: {reason}; for more, give a --score for each")
        if len(pair) > 2:
            raise Failure(f"--pos-label {self.pos_label!r} is not one of the labels {listed(names)}")
        if len(pair) < 2:
            raise Failure(f"{self.truth!r} shows only the label {names[0]!r}; name both with --labels")
        return [str(label) for label in sorted(pair, key=lambda label: (isinstance(label, str), label))]

    def _labels_of_columns(self, names: list[str], met: Labels) -> list[str]:
        """Columns are named after their classes, perhaps behind a prefix; otherwise they are 0, 1, 2, …"""
        for length in range(min(map(len, self.scores))):
            if len({column[:length] for column in self.scores}) > 1:
                break
            endings = [column[length:] for column in self.scores]
            if set(met.values) <= set(map(met.label, endings)):
                return endings
        if met.numeric and not any(column[-1].isdigit() for column in self.scores):
            return [str(position) for position in range(len(self.scores))]
        raise Failure(
            f"the --score columns are not named after the labels {listed(names)};"
            " give their labels, in the same order, with --labels"
        )

    def accumulator(self, labels: Labels) -> Any:
        try:
            counter = self._scores(labels) if self.scores else se.ConfusionMatrix(**self._settings(labels))
        except ValueError as error:
            raise Failure(in_option_words(str(error))) from None
        if self.by:
            counter = se.Grouped(counter, max_groups=self.max_groups)
        if self.step:
            # The longest span, whatever the file holds, so that states of different files merge.
            step = to_timedelta(self.step, "--step")
            counter = se.Window(counter, span=step * min(MOST_STEPS, LONGEST_SPAN // step), step=step)
        return counter

    def from_tally(self, labels: Labels, tally: np.ndarray) -> Any:
        """The accumulator of a table whose rows and columns are label codes."""
        settings = self._settings(labels)
        used = np.flatnonzero(tally.any(axis=0) | tally.any(axis=1))
        codes = np.arange(len(labels.values)) if labels.declared else used
        settings["labels"] = [labels.values[code] for code in codes]
        return se.ConfusionMatrix.from_counts(
            tally[np.ix_(codes, codes)], learn=not labels.declared, **settings
        )

    def _settings(self, labels: Labels) -> dict[str, Any]:
        return {
            "labels": labels.values if labels.declared else None,
            "pos_label": labels.label(self.pos_label) if self.pos_label else None,
            "max_labels": self.max_labels,
        }

    def _scores(self, labels: Labels) -> Any:
        if len(labels.values) == 2 and not self.pos_label and set(labels.values) not in ({0, 1}, {-1, 1}):
            raise Failure(
                f"--score needs to know the positive class: pass --pos-label, one of {listed(labels.values)}"
            )
        settings = self._settings(labels)
        settings["scores"] = "logit" if self.logits else "probability"
        del settings["max_labels"]
        threshold = 0.5 if self.threshold is None and len(self.scores) == 1 else self.threshold
        return se.Collection(
            confusion=se.ConfusionMatrix(threshold=threshold, **settings),
            curves=se.Curves(max_bins=self.max_bins, **settings),
            calibration=se.Calibration(**settings),
        )
