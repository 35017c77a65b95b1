"""The interface that each kind of accumulator implements. Everything else is shared by all kinds."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from streameval.accumulators.plan import Plan
from streameval.errors import InputError
from streameval.inputs.backends import Remote
from streameval.inputs.device import DeviceBatch, NotReducible
from streameval.inputs.extras import Extras
from streameval.inputs.labels import Labels
from streameval.inputs.shapes import Shape
from streameval.snapshots import KindSnapshot, Period
from streameval.state.entries import Array
from streameval.state.layout import Layout, TableSpec
from streameval.state.log import Log, LogType
from streameval.state.table import Addition, Slots
from streameval.state.tally import Tally
from streameval.state.view import View


class Encoder(NamedTuple):
    """How one kind takes batches of one type and shape.

    `encode(truth, pred, log, at, extras)` writes each row's cell, or why it has none, from `at` on, and
    returns the lowest. `explain(truth, pred, row, cell)` makes the error for a bad row; without it, `encode`
    raises by itself. `dense_counter()` gives a function of the truth and the prediction: the rows in each
    cell, or None if one is bad.
    """

    rows: Shape
    encode: Callable[[Any, Any, Log, int, Extras | None], int]
    explain: Callable[[Any, Any, int, int], InputError] | None
    log_type: LogType = LogType()
    dense_counter: Callable[[], Callable[[Any, Any], Array | None]] | None = None
    class_axis: int | None = None  # Of `y_pred`, counted from 0; None if each of its values is a row.
    applies_mask: bool = False


class Kind(Plan, ABC):
    """The plan of an accumulator that wraps no other: its tables, its encoder and its snapshot."""

    takes_ragged = False  # Whether sets of tags and sparse matrices reach `encoder` as `Ragged`.
    takes_sequences = False  # Whether ragged lists reach it as `Sequences`, rather than as flat tokens.
    reads_truth = True  # If no kind of a plan does, `update` takes None, and the prediction stands in for it.
    counts_on_device = False  # Whether `reduce` can give the rows in each cell, when the batch asks for that.

    def __init__(
        self,
        name: str,
        labels: Labels,
        settings: dict[str, Any],
        tables: Sequence[TableSpec],
        *,
        max_labels: int = 0,
        has_positive: bool = False,
    ) -> None:
        """`name` is the accumulator's class name, and `settings` are its arguments beside the labels."""
        self.labels, self.class_axis = labels, settings.get("class_axis")
        self.layout = Layout(tuple(tables), max_labels)
        settings = labels.settings() | settings
        if not has_positive:
            del settings["pos_label"]
        super().__init__(name, settings, {}, [(self, self.layout)])

    @abstractmethod
    def encoder(self, truth: Any, pred: Any, mask_shape: Shape | None) -> Encoder:
        """For batches like this one. It looks at types and shapes, never at values, and keeps no array."""

    @abstractmethod
    def snapshot(self, view: View, period: Period | None) -> KindSnapshot: ...

    def additions(self, log: Log, rows: slice, slots: Slots, weights: Array | None) -> Sequence[Addition]:
        """What these rows of the log add to each table."""
        return [Addition(log.arrays[0][rows], slots, weights)]

    def reduce(self, batch: DeviceBatch) -> Remote:
        """What should cross to the host in place of predictions on a GPU. By default they cross whole."""
        raise NotReducible

    def is_consistent(self, tally: Tally, leading: int) -> bool:
        """Whether loaded tables, each valid by itself, could have come from the same rows."""
        return True
