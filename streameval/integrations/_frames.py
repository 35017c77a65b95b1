"""What Dask, Ray and Spark share: counting the named columns of a partition, and a tree of merges."""

import operator
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from streameval import errors
from streameval.accumulators import Accumulator, from_bytes, merge_bytes, template_of

Columns = str | Sequence[str]
FAN_IN = 32  # States per merge task: 1,000 partitions take two levels, and 100,000 take four.
# Such as "[0.1 0.9]", "[np.float32(0.1), np.float32(0.9)]" or "tensor([0.1, 0.9])".
_PRINTED_SCORES = re.compile(
    r"(tensor\()?\[[\[\s]*(np\.\w+\()?-?\d[-+.e\d]*\)?[,\s]+(np\.|-?\d).*\]\)?", re.DOTALL
)


class PartitionJob:
    """A template, and the columns that feed each argument of its `update`. It travels to the workers."""

    def __init__(self, template: Accumulator, available: Iterable[str] | None, **wanted: Columns | None):
        self.empty = template_of(template).to_bytes()
        self.arguments: dict[str, Any] = {}
        self.columns: list[str] = []
        known = None if available is None else list(available)
        for argument, given in wanted.items():
            if given is None and argument not in ("y_true", "y_pred"):
                continue
            names: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
            if not names or not all(isinstance(name, str | int) for name in names):
                raise errors.InputError(f"{argument}= names a column or a list of columns, not {given!r:.60}")
            for name in names:
                if known is not None and name not in known:
                    raise errors.InputError(f"{argument}: no column {name!r} among {known!r:.300}")
                if known is not None and known.count(name) > 1:
                    raise errors.InputError(f"{argument}: several columns are named {name!r}; rename one")
            self.arguments[argument] = names if isinstance(given, list | tuple) else given
            self.columns = list(dict.fromkeys(self.columns + names))

    def count(self, batches: Iterable[Any], column: Callable[[Any, Any], Any] = operator.getitem) -> bytes:
        """The state of some pandas frames or Arrow batches. It starts afresh, so a retry is harmless.

        `column(batch, name)` reads one column.
        """
        accumulator = from_bytes(self.empty)
        for batch in batches:
            if len(batch):  # An engine may give an empty partition other types, or no columns.
                values = {argument: self._read(batch, argument, column) for argument in self.arguments}
                _refuse_printed_scores(values["y_true"], values["y_pred"])
                accumulator.update(values.pop("y_true"), values.pop("y_pred"), **values)
        return accumulator.to_bytes()

    def _read(self, batch: Any, argument: str, column: Callable[[Any, Any], Any]) -> Any:
        names = self.arguments[argument]
        if not isinstance(names, list):
            return column(batch, names)
        if argument == "group":
            return tuple(column(batch, name) for name in names)
        return batch[names] if hasattr(batch, "iloc") else batch.select(names)


def _refuse_printed_scores(truth: Any, predictions: Any) -> None:
    """Refuse arrays printed as text, which would count as wrong labels, unless the truth has ranges too."""
    predicted = _first_text(predictions)
    if _PRINTED_SCORES.fullmatch(predicted) and not _first_text(truth).startswith(("[", "(")):
        raise errors.InputError(
            f"{predicted!r:.60} is an array of scores printed as text. Dask does that to a column of arrays"
            ' unless you call dask.config.set({"dataframe.convert-string": False}) before making the frame',
            "y_pred",
        )


def _first_text(column: Any) -> str:
    """The first value of a pandas or Arrow column, if it is text."""
    if hasattr(column, "columns"):
        return ""
    first = column.iloc[0] if hasattr(column, "iloc") else column[0]
    first = first.as_py() if hasattr(first, "as_py") else first
    return first if isinstance(first, str) else ""


def merge_states(*states: bytes) -> bytes:
    return merge_bytes(states).to_bytes()


def merge_as_tree(nodes: Sequence[Any], merge_task: Callable[..., Any]) -> Any:
    """The root of a tree of `merge_task`s over an engine's futures."""
    while len(nodes) > 1:
        nodes = [merge_task(*nodes[start : start + FAN_IN]) for start in range(0, len(nodes), FAN_IN)]
    return nodes[0]


@contextmanager
def our_own_errors() -> Iterator[None]:
    """Re-raise a worker's error with its own type. Ray and Spark bury it in the text of their errors."""
    try:
        yield
    except Exception as error:
        found = re.search(r"^streameval\.errors\.(InputError|MergeError): (.*)", str(error), re.MULTILINE)
        if found is None:
            raise
        raise getattr(errors, found[1])(found[2]) from error
