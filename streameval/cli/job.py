"""The options of `evaluate`, checked against each other."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from streameval.cli.failures import Failure
from streameval.durations import to_timedelta

_OPTION_WORDS = {
    r"""scores=["']logit["']""": "--logits",
    r"""scores=["']raw["']""": "--raw",
    r"""unknown=["']miss["']""": "--unknown miss",
    r"calibrate each one as two classes": "pass --raw",
    r"\by_true\b": "the truth",
    r"\bignore_index=": "--ignore ",
    r"\b(max)_(labels|groups|bins)=(?=\W|$)": r"--\1-\2",
    r"\bpos_label=(?=\W|$)": "--pos-label",
    r"\b(labels|threshold|scheme)=(?=\W|$)": r"--\1",
}


def in_option_words(message: str) -> str:
    """A message of the library, naming the command's options in place of Python's arguments."""
    for argument, option in _OPTION_WORDS.items():
        message = re.sub(argument, option, message)
    return message


@dataclass(frozen=True)
class Job:
    files: Sequence[str]
    truth: str | None
    pred: str | None
    scores: Sequence[str]
    against: Sequence[str]
    confidence: str | None
    entities: bool
    scheme: Any
    labels: Sequence[str]
    pos_label: str | None
    threshold: float | None
    logits: bool
    raw: bool
    multilabel: bool
    unknown: Literal["raise", "miss"]
    ignore: str | None
    weight: str | None
    unit: str | None
    by: Sequence[str]
    time: str | None
    step: str | None
    truth_file: str | None
    on: Sequence[str]
    missing_ids: str | None
    extra_ids: str | None
    repeated_ids: str | None
    no_header: bool
    row_names: bool
    quotes: str | None
    records: str | None
    sheet: str | None
    time_format: str | None
    decimal: str | None
    encoding: str
    ignore_case: bool
    as_text: Sequence[str]
    skip_empty: bool
    bins: int | None
    max_labels: int
    max_groups: int
    max_bins: int | None

    def __post_init__(self) -> None:
        def folded(*names: str | None) -> set[str]:
            return {name.casefold() for name in names if name}

        if self.entities and (self.scores or self.confidence or self.pos_label or self.multilabel):
            raise Failure("--entities takes tags: no --score, --confidence, --pos-label or --multilabel")
        if self.entities and (self.unknown == "miss" or self.ignore_case):
            raise Failure("--entities takes tags as they are written: no --unknown or --ignore-case")
        if self.scheme and not self.entities:
            raise Failure("--scheme goes with --entities")
        if not (self.truth or self.truth_file):
            raise Failure("give --truth, the column of true labels, or --truth-file")
        if (self.pred and self.scores) or not (self.pred or self.scores or self.truth_file):
            raise Failure("give either --pred, a column of labels, or --score, a column of scores")
        if self.pred and (self.logits or self.raw or self.threshold is not None or self.max_bins):
            raise Failure("--threshold, --logits, --raw and --max-bins go with --score, not with --pred")
        if (self.confidence and not self.pred) or (self.unknown == "miss" and self.scores):
            raise Failure("--confidence and --unknown go with --pred")
        if self.bins and (self.raw or (self.pred and not self.confidence)):
            raise Failure("--bins goes with probabilities, logits or --confidence")
        if self.logits and self.raw:
            raise Failure("scores are either --logits or --raw")
        if not self.raw and not 0 <= (self.threshold or 0) <= 1:
            raise Failure("--threshold is a probability, from 0 to 1, unless the scores are --raw")
        if self.against and (self.confidence or len(self.against) != (1 if self.pred else len(self.scores))):
            raise Failure("give one --against for --pred, or one for each --score; and no --confidence")
        if len(set(self.by)) < len(self.by):
            raise Failure("each --by must name a different column")
        columns = [*self.scores, *self.against, *filter(None, [self.pred, self.confidence])]
        if len(set(columns)) < len(columns) or (
            not self.truth_file and folded(self.truth) & folded(*columns)
        ):
            raise Failure(
                "--truth, --pred, --score, --against and --confidence must each name a different column"
            )
        if bool(self.time) != bool(self.step) or (self.time_format and not self.time):
            raise Failure("--time and --step go together, such as --time timestamp --step 1h")
        if not folded(*self.as_text) <= folded(self.truth or "1", self.pred, *self.by):
            raise Failure("--as-text takes a column of --truth, --pred or --by")
        if self.on and not (self.truth_file and self.truth and (self.pred or self.scores)):
            raise Failure("--on goes with --truth-file, --truth, and --pred or --score")
        if not self.on and (self.missing_ids or self.extra_ids or self.repeated_ids):
            raise Failure("--missing-ids, --extra-ids and --repeated-ids go with --on")
        if self.missing_ids == "miss" and (self.unknown != "miss" or self.confidence):
            raise Failure("--missing-ids miss goes with --unknown miss, and without --confidence")
        if self.step:
            to_timedelta(self.step, "--step")
        try:
            codecs.lookup(self.encoding)
        except LookupError:
            raise Failure(f"--encoding {self.encoding!r} is unknown; try cp1252 or utf-16") from None

    @property
    def scale(self) -> Literal["probability", "logit", "raw"]:
        return "logit" if self.logits else "raw" if self.raw else "probability"
