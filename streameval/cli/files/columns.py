"""Some rows of a file, and how to point at one of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from streameval.cli.failures import Failure, shortened

# How R, pandas, SQL and spreadsheets write a missing number, in lower case.
MISSING_NUMBERS = ("", "na", "n/a", "#n/a", "<na>", "nan", "none", "null", "\\n")


@dataclass(frozen=True)
class FileColumn:
    name: str
    values: pa.Array
    origin: Callable[[int], tuple[str, int]]  # The file of a value, and its row there, from 1.
    separator: str = ""

    def __len__(self) -> int:
        return len(self.values)

    @property
    def holds_lists(self) -> bool:
        return "ListType" in type(self.values.type).__name__

    def row(self, index: int) -> str:
        return "{}, row {:,}".format(*self.origin(index))

    def place(self, index: int) -> str:
        return f"{self.row(index)}, column {self.name!r}"

    def refuse(self, index: int, reason: str) -> Failure:
        return Failure(f"{self.place(index)}: {reason}")

    def single_values(self) -> pa.Array:
        if pa.types.is_nested(self.values.type):
            reason = "is not a single value; only --score, and tags on both sides, take lists"
            raise self.refuse(0, f"{shortened(str(self.values[0].as_py()))} {reason}")
        return self.values

    def decoded(self) -> pa.Array:
        values = self.single_values()
        return values.dictionary_decode() if pa.types.is_dictionary(values.type) else values

    def take(self, indices: np.ndarray) -> "FileColumn":
        return replace(self, values=self.values.take(indices), origin=lambda at: self.origin(indices[at]))

    def items(self) -> tuple["FileColumn", np.ndarray]:
        """The items of a column of lists, end to end, and where each list starts among them."""
        if not self.holds_lists:
            self.require_filled(self.values.is_null())
            raise self.refuse(0, f"{shortened(self.values[0].as_py())} is not a list")
        self.require_filled(self.values.is_null())
        starts = np.concatenate([[0], self.values.value_lengths().to_numpy().cumsum()])

        def origin(index: int) -> tuple[str, int]:
            return self.origin(int(starts.searchsorted(index, "right")) - 1)

        return replace(self, values=self.values.flatten(), origin=origin), starts

    def require_filled(self, empty: np.ndarray | pa.Array, hint: str = "") -> None:
        if (empty := np.asarray(empty)).any():
            raise EmptyCells(self, empty, hint)


Chunk = dict[str, FileColumn]  # The same rows of several columns.


class EmptyCells(Failure):
    """Rows lack a value. They are the only fault that may be skipped."""

    def __init__(self, column: FileColumn, mask: np.ndarray, hint: str) -> None:
        index = int(mask.argmax())
        value = column.values[index].as_py()
        what = "is empty" if value is None or not str(value).strip() else f"is missing ({value!r})"
        super().__init__(f"{column.place(index)}: the value {what}; --skip-empty skips such rows{hint}")
        self.mask = mask

    def of_lists(self, starts: np.ndarray) -> "EmptyCells":
        """The same fault, marking the rows whose lists hold the empty items."""
        self.mask = np.diff(np.concatenate([[0], self.mask.cumsum()])[starts]) > 0
        return self


class ReadAgain(Failure):
    """What was read so far was misread. The reader now knows better; the message is for a pipe."""


def rows_in(chunk: Chunk) -> int:
    return len(next(iter(chunk.values()), ()))


def take_rows(chunk: Chunk, indices: np.ndarray) -> Chunk:
    return {key: column.take(indices) for key, column in chunk.items()}


def concatenate(parts: Sequence[FileColumn]) -> FileColumn:
    arrays = [part.values if part.holds_lists else part.decoded() for part in parts]
    if len({array.type for array in arrays}) > 1:  # Each block of a text file has types of its own.
        common = pa.list_(pa.string()) if any(part.holds_lists for part in parts) else pa.string()
        arrays = [array.cast(common) for array in arrays]
    starts, origins = np.cumsum([0, *map(len, parts)]), [part.origin for part in parts]

    def origin(index: int) -> tuple[str, int]:
        part = int(starts.searchsorted(index, "right")) - 1
        return origins[part](index - starts[part])

    return replace(parts[0], values=pa.concat_arrays(arrays), origin=origin)


def is_text(values: pa.Array) -> bool:
    return values.type in (pa.string(), pa.large_string(), pa.string_view())
