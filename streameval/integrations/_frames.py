"""What Dask, Ray and Spark share: counting the named columns of a partition, and a tree of merges."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from streameval import errors
from streameval.accumulators import Accumulator, from_bytes, merge_bytes, template_of

Columns = str | Sequence[str]
FAN_IN = 32  # States a merge: 1,000 partitions take two levels, and 100,000 take four.


class Job:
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
            self.arguments[argument] = names if isinstance(given, list | tuple) else given
            self.columns = list(dict.fromkeys(self.columns + names))

    def count(self, batches: Iterable[Any]) -> bytes:
        """The state of some pandas frames or Arrow batches. It starts afresh, so a retry is harmless."""
        accumulator = from_bytes(self.empty)
        for batch in batches:
            if len(batch):  # An engine may give an empty partition other types, or no columns.
                values = {argument: self._read(batch, argument) for argument in self.arguments}
                accumulator.update(values.pop("y_true"), values.pop("y_pred"), **values)
        return accumulator.to_bytes()

    def _read(self, batch: Any, argument: str) -> Any:
        names = self.arguments[argument]
        if not isinstance(names, list):
            return batch[names]
        if argument == "group":
            return tuple(batch[name] for name in names)
        return batch[names] if hasattr(batch, "iloc") else batch.select(names)


def merge_states(*states: bytes) -> bytes:
    return merge_bytes(states).to_bytes()


def merge_as_tree(nodes: Sequence[Any], merge_task: Callable[..., Any]) -> Any:
    """The root of a tree of `merge_task`s over an engine's futures."""
    while len(nodes) > 1:
        nodes = [merge_task(*nodes[start : start + FAN_IN]) for start in range(0, len(nodes), FAN_IN)]
    return nodes[0]


@contextmanager
def our_own_errors() -> Iterator[None]:
    """Raise a worker's refusal as itself. Ray and Spark bury it in the text of their own errors."""
    try:
        yield
    except Exception as error:
        found = re.search(r"^streameval\.errors\.(InputError|MergeError): (.*)", str(error), re.MULTILINE)
        if found is None:
            raise
        raise getattr(errors, found[1])(found[2]) from error
