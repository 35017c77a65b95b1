"""What is asked of a file, and which of its columns answer."""

import unicodedata
import uuid
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from streameval.cli.failures import Failure, listed
from streameval.cli.files.columns import Chunk, FileColumn

# The forms in which a column can be asked for. Readers may give another, such as the stored one.
LABELS, NUMBERS, TEXT = pa.dictionary(pa.int32(), pa.string()), pa.float64(), pa.string()
ONLY_COLUMN = "(the only column)"
CHUNK_VALUES = 1 << 18  # How many values a chunk of a binary file holds.


@dataclass(frozen=True)
class Request:
    wanted: Mapping[str, pa.DataType]
    optional: frozenset[str] = frozenset()  # Those that a file may lack.
    encoding: str = "utf-8"
    decimal: str | None = None
    quotes: str | None = None
    no_header: bool = False
    row_names: bool = False
    records: str | None = None
    sheet: str | None = None
    entities: bool = False
    unquoted: set[str] = field(default_factory=set)  # The files whose quotes proved to be plain text.
    counts: Counter[str] = field(default_factory=Counter)  # Of what was passed over, by its description.

    @property
    def required(self) -> list[str]:
        return [name for name in self.wanted if name not in self.optional]

    @property
    def by_number(self) -> bool:
        return all(name == ONLY_COLUMN or name.lstrip("-").isdecimal() for name in self.required)


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def numbered(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]


class Selection:
    """The positions of the wanted columns in one file. An exact name wins over one in another letter case."""

    def __init__(self, file: str, request: Request, present: Sequence[str], hint: str = "") -> None:
        self.file, self._present = file, present
        alike: dict[str, list[int]] = {}
        for position, name in enumerate(present):
            alike.setdefault(folded(name), []).append(position)
        self._found: dict[str, list[int]] = {}
        for name in request.wanted:
            found = [0] if name == ONLY_COLUMN and len(present) == 1 else alike.get(folded(name), [])
            if found:
                self._found[name] = [at for at in found if present[at].strip() == name] or found
            elif name not in request.optional:
                lack = f"has no column {name!r}"
                if name == ONLY_COLUMN:
                    lack = "needs its column named, with --truth, --pred or --score"
                raise Failure(f"{file} {lack}; its columns are {listed(present, most=60)}{hint}")
        # The form of each column to read, by position.
        self.forms = {at: request.wanted[name] for name, found in self._found.items() for at in found}

    def chunk(self, arrays: Mapping[int, pa.Array], rows: Sequence[int], separator: str = "") -> Chunk:
        def origin(index: int) -> tuple[str, int]:
            return self.file, rows[index]

        chunk = {}
        for name, (first, *namesakes) in self._found.items():
            shown = self._present[first] if name == ONLY_COLUMN else name
            chunk[name] = column = FileColumn(shown, _readable(arrays[first]), origin, separator)
            for other in namesakes:
                pairs = (arrays[at].cast(pa.string()).to_numpy(zero_copy_only=False) for at in (first, other))
                if (differ := np.not_equal(*pairs)).any():
                    raise Failure(
                        f"{column.row(int(differ.argmax()))}: there is more than one column {name!r}"
                        f" (columns {first + 1} and {other + 1}), and they differ here; rename one"
                    )
        return chunk


def _readable(values: pa.Array) -> pa.Array:
    stored = values.storage if isinstance(values, pa.ExtensionArray) else values
    if stored.type == pa.binary(16):
        return pa.array([value and str(uuid.UUID(bytes=value)) for value in stored.to_pylist()], pa.string())
    return stored if pa.types.is_fixed_size_list(stored.type) else values  # A tensor for each row.
