"""Some rows of a file, and how to point at one of them."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from streameval.cli.failures import Failure

# How R, pandas, SQL and spreadsheets write a missing number, in lower case.
MISSING_NUMBERS = ("", "na", "n/a", "#n/a", "<na>", "nan", "none", "null", "\\n")


@dataclass(frozen=True)
class Batch:
    file: str
    columns: dict[str, pa.Array]
    rows: Sequence[int]  # Where each row stands in the file, from 1.
    separator: str = ""

    def __len__(self) -> int:
        return len(self.rows)

    def place(self, index: int, column: str) -> str:
        return f"{self.file}, row {self.rows[index]:,}, column {column!r}"

    def refuse(self, index: int, column: str, reason: str) -> Failure:
        return Failure(f"{self.place(index, column)}: {reason}")

    def plain(self, column: str) -> pa.Array:
        values = self.columns[column]
        return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values

    def without(self, dropped: np.ndarray) -> "Batch":
        kept = np.flatnonzero(~dropped)
        columns = {name: values.take(kept) for name, values in self.columns.items()}
        return replace(self, columns=columns, rows=np.asarray(self.rows)[kept].tolist())

    def require_filled(self, column: str, empty: np.ndarray | pa.Array, hint: str = "") -> None:
        if (empty := np.asarray(empty)).any():
            raise EmptyCells(self, column, empty, hint)


class EmptyCells(Failure):
    """Rows lack a value. They are the only fault that may be skipped."""

    def __init__(self, batch: Batch, column: str, mask: np.ndarray, hint: str) -> None:
        index = int(mask.argmax())
        value = batch.columns[column][index].as_py()
        what = "is empty" if value is None or not str(value).strip() else f"is missing ({value!r})"
        super().__init__(
            f"{batch.place(index, column)}: the value {what}; --skip-empty skips such rows{hint}"
        )
        self.mask = mask


def text_batch(
    file: str, names: Iterable[str], cells: Sequence[Sequence[str]], rows: Sequence[int], separator: str = ""
) -> Batch:
    """A batch from rows that were split in Python."""
    columns = {name: pa.array([row[i] for row in cells], pa.string()) for i, name in enumerate(names)}
    return Batch(file, columns, rows, separator)


def is_text(values: pa.Array) -> bool:
    return values.type in (pa.string(), pa.large_string(), pa.string_view())
