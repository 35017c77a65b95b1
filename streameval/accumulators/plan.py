"""The frozen settings of an accumulator: a leaf, or a combinator over other plans."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from streameval.errors import MergeError
from streameval.inputs.batch import Batch, show
from streameval.inputs.labels import Labels
from streameval.inputs.scores import SCORE_RANGE
from streameval.inputs.views import Limits
from streameval.snapshots import Period, Snapshot
from streameval.state.layout import Layout, TableSpec
from streameval.state.part import Part
from streameval.state.score_keys import Scale
from streameval.state.table import Cells
from streameval.state.tally import Tally
from streameval.state.view import View

MAX_ID = 2**62  # Shortcuts keep the integers beyond for what is no label.


class Shortcut(NamedTuple):
    """`add(truth, pred, weights, mask)` counts a batch of views whole and returns True, or else changes
    nothing and returns False. It words no errors: the general route then takes the batch."""

    add: Callable[[Any, Any, Any, Any], bool]
    is_current: Callable[[], bool]


class Span(NamedTuple):
    """The numbers from `low` to `high`, or only the `whole` ones, and `also` one more."""

    low: float
    high: float
    whole: bool = False
    also: float = math.nan


Shape = tuple[int, ...]
Spans = tuple[Span | None, Span | None]  # Of the truth and the predictions; None where labels are no span.


class Counted(NamedTuple):
    tables: Sequence[Cells]
    columns: int = 0


class Plan:
    """`parts` is the nesting flattened: each leaf with its window and grouping.

    Members' parts are in order of name, so the order in which they were written changes no bytes.
    """

    def __init__(
        self,
        kind: str,
        settings: dict[str, Any],
        members: Mapping[str, "Plan"],
        parts: Sequence[tuple["Leaf", Layout]],
    ) -> None:
        self.kind, self.settings, self.members, self.parts = kind, settings, members, parts
        windows = [layout.steps for _, layout in parts if layout.steps]
        self.windowed = bool(windows)
        self.timed = any(not steps.by_rows for steps in windows)
        self.in_order = any(steps.by_rows for steps in windows)
        self.grouped = any(layout.max_groups for _, layout in parts)
        leaf = parts[0][0]
        bare = len(parts) == 1 and not (self.grouped or self.in_order)
        self.has_shortcut = bare and leaf.has_own_shortcut and abs(leaf.labels.integer_ignored or 0) < MAX_ID
        self.most_scores = min(leaf.most_scores for leaf, _ in parts)
        # Merging the shares of a batch costs as much as the state is large, so then only a huge one is cut.
        is_large = any(layout.leading_axes or len(leaf.labels.ids or ()) > 256 for leaf, layout in parts)
        self.most_rows = max(is_large * 2**20, *(leaf.most_rows for leaf, _ in parts))
        self.has_limits = any(layout.max_labels or layout.max_groups for _, layout in parts)
        self.view_limits = Limits(2**17 if self.has_shortcut else 2**15, [leaf.labels for leaf, _ in parts])
        self.class_axes = {leaf.class_axis for leaf, _ in parts}
        self.depth: int = (kind == "Collection") + max(
            (member.depth for member in members.values()), default=0
        )

    def describe(self) -> str:
        members = [f"{name}={member.describe()}".lstrip("=") for name, member in self.members.items()]
        settings = [f"{name}={show(value)}" for name, value in self.settings.items() if value is not None]
        return f"{self.kind}({', '.join(members + settings)})"

    def check_same(self, other: "Plan", path: str = "") -> None:
        if other is self:
            return
        where = f" in member {path[:-1]!r}" if path else ""
        if self.kind != other.kind:
            raise MergeError(f"cannot merge a {self.kind} with a {other.kind}{where}")
        ours, theirs = ({**plan.settings, "members": sorted(plan.members)} for plan in (self, other))
        for name, value in ours.items():
            if value != theirs[name]:
                name, values = (
                    "labels' names" if name == "names" else name,
                    f"{show(value)} and {show(theirs[name])}",
                )
                raise MergeError(f"cannot merge: {name} differs{where}, {values}")
        for name, member in self.members.items():
            member.check_same(other.members[name], f"{path}{name}/" if name else path)


class Leaf(Plan, ABC):
    """Three things: its tables, how a batch becomes their cells, and its snapshot."""

    most_scores = 2**18  # A batch with more is taken in chunks, which bounds the scratch space.
    most_rows = 2**17
    has_own_shortcut = False
    one_score = False  # Whether a prediction is the positive class's score.
    reads_scores = True  # Of all classes; False if only their order matters.
    has_positive = True

    def __init__(
        self,
        kind: str,
        labels: Labels,
        settings: dict[str, Any],
        tables: tuple[TableSpec, ...],
        max_labels: int = 0,
    ) -> None:
        self.labels, self.class_axis = labels, settings["class_axis"]
        settings = labels.settings() | settings
        if not self.has_positive:
            del settings["pos_label"]
        super().__init__(kind, settings, {}, [(self, Layout(tables, max_labels))])

    @abstractmethod
    def align(self, batch: Batch) -> Any:
        """Match the arguments up. The result has the kept `rows`, and is passed to `count`."""

    @abstractmethod
    def count(self, batch: Batch, aligned: Any, pooled: bool) -> Counted:
        """Judge at least one kept row. If `pooled` they share a step and group, and may be summed here."""

    @abstractmethod
    def snapshot(self, view: View, period: Period | None) -> Snapshot: ...

    def is_consistent(self, tally: Tally, leading: int) -> bool:
        """Whether loaded tables, each sound by itself, could have come from the same rows."""
        return True

    def spans(self, part: Part, truth: Shape, pred: Shape) -> Spans | None:
        """What this part is sure to accept in batches of these shapes; None if they cannot wait."""
        ids, ignored, by_class = self.labels.ids, self.labels.ignore_index, math.prod(pred) > math.prod(truth)
        if len(truth) > 1:
            return None
        if ids is None:
            ids = range(pred[1]) if by_class else part.indexes[0].own_codes
        labels = Span(0, len(ids) - 1, whole=True) if isinstance(ids, range) else None
        scores = Span(*SCORE_RANGE[self.settings["scores"] if self.one_score or self.reads_scores else "raw"])
        actual = labels._replace(also=ignored) if labels and isinstance(ignored, int) else labels
        return actual, scores if self.one_score or by_class else labels

    def shortcut(self, part: Part, slot: int, rows: int) -> Shortcut | None:
        """A faster way into this slot, for as long as it is current. About `rows` rows are waiting."""
        return None


def multilabel_spans(truth: Shape, pred: Shape, scale: Scale | None) -> Spans | None:
    """`Leaf.spans` for rows of indicators, against scores of that scale or else more indicators."""
    indicators = Span(0, 1, whole=True)
    predictions = indicators if scale is None else Span(*SCORE_RANGE[scale])
    return (indicators, predictions) if len(truth) == len(pred) == 2 else None


def whole_number(value: Any, name: str, least: int, most: int) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool) or not least <= int(value) <= most:
        raise ValueError(f"{name} must be a whole number from {least:,} to {most:,}, not {show(value)}")
    return int(value)


def one_of(value: Any, name: str, *choices: Any) -> Any:
    if not isinstance(value, str | bool | np.bool_) or value not in choices:
        raise ValueError(f"{name} must be {' or '.join(map(repr, choices))}, not {show(value)}")
    return choices[choices.index(value)]


def axis_setting(class_axis: Any) -> int | None:
    return None if class_axis is None else whole_number(class_axis, "class_axis", -64, 64)


def threshold_setting(threshold: Any, scale: Scale) -> float:
    value = threshold.item() if getattr(threshold, "shape", None) == () else threshold
    if not isinstance(value, Real) or value != value:
        raise ValueError(f"threshold must be a number, not {show(threshold)}")
    low, high = (0, 1) if scale == "logit" else SCORE_RANGE[scale]
    if not (low <= float(value) <= high or (scale == "probability" and value == np.inf)):
        raise ValueError(
            f'threshold must be a probability, not {show(value)}; for other units, pass scores="raw"'
        )
    return float(value) + 0.0
