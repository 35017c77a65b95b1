"""Parquet, NumPy's files, and workbooks."""

import csv
import io
import itertools
import math
import zipfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import IO, Any

import numpy as np
import pyarrow as pa

from streameval.cli.failures import Failure, listed
from streameval.cli.files.columns import Chunk
from streameval.cli.files.selection import CHUNK_VALUES, LABELS, Request, Selection, folded
from streameval.errors import require


def read_parquet(
    file: str, source: Any, request: Request, progress: Callable[[float], None]
) -> Iterator[Chunk]:
    import pyarrow.parquet

    metadata = pyarrow.parquet.read_metadata(source)
    fields = _innermost(list(metadata.schema.to_arrow_schema()))
    selection = Selection(file, request, [field.name for field in fields])
    names = {position: fields[position].name for position in selection.forms}
    leaves = [metadata.schema.column(at).path for at in range(metadata.num_columns)]
    labels = [names[at] for at, form in selection.forms.items() if form == LABELS and names[at] in leaves]
    width = len(names)
    if metadata.num_rows:  # Lists make a row wider than the number of its columns.
        group = metadata.row_group(0)
        lists = [at for at, leaf in enumerate(leaves) if leaf.partition(".list.")[0] in names.values()]
        width = max(width, sum(group.column(at).num_values for at in lists) // max(group.num_rows, 1))
    # Without a buffer size, a whole row group of each column would be held.
    parquet = pyarrow.parquet.ParquetFile(
        source,
        metadata=metadata,
        read_dictionary=labels,
        pre_buffer=False,
        buffer_size=1 << 16,
        page_checksum_verification=True,
    )
    size = max(CHUNK_VALUES // width, 64)
    batches, done = parquet.iter_batches(size, columns=list(set(names.values())), use_threads=False), 0
    with ThreadPoolExecutor(1) as reader:  # It decodes the next batch while this one is counted.
        coming = reader.submit(next, batches, None)
        while (batch := coming.result()) is not None:
            coming = reader.submit(next, batches, None)
            table = pa.table(batch)
            while any(map(pa.types.is_struct, table.schema.types)):
                table = table.flatten()
            namesakes = {name: iter(table.schema.get_all_field_indices(name)) for name in names.values()}
            arrays = {position: table[next(namesakes[name])].chunk(0) for position, name in names.items()}
            rows, done = range(done + 1, done + 1 + len(batch)), done + len(batch)
            progress(done / metadata.num_rows)
            yield selection.chunk(arrays, rows)


def _innermost(fields: list[pa.Field]) -> list[pa.Field]:
    """Structs give way to their fields, under dotted names."""
    parts = (_innermost(field.flatten()) if pa.types.is_struct(field.type) else [field] for field in fields)
    return list(itertools.chain.from_iterable(parts))


def read_arrays(
    file: str, arrays: Mapping[str, Callable[[], IO[bytes]]], request: Request
) -> Iterator[Chunk]:
    """Each array is a column. A matrix is a column of lists."""
    selection, openers = Selection(file, request, list(arrays)), list(arrays.values())
    opened = {position: _StoredArray(file, openers[position]()) for position in selection.forms}
    lengths = [array.shape[0] for array in opened.values()]
    if len(set(lengths)) > 1:
        names = listed([list(arrays)[position] for position in opened])
        raise Failure(f"{file}: the arrays {names} differ in length: {listed(lengths)}")
    size = max(CHUNK_VALUES // sum(array.width for array in opened.values()), 1)
    for start in range(0, lengths[0], size):
        rows = range(start + 1, min(start + size, lengths[0]) + 1)
        yield selection.chunk({position: array.read(len(rows)) for position, array in opened.items()}, rows)


class _StoredArray:
    """An .npy stream, read some rows at a time."""

    def __init__(self, file: str, stream: IO[bytes]) -> None:
        npy = np.lib.format
        read_header = (
            npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        )
        self.shape, by_column, self._dtype = read_header(stream)
        self._stream, self.width = stream, math.prod(self.shape[1:])
        if self._dtype.hasobject:
            raise Failure(f"{file} holds pickled objects, which are never loaded; save it with astype(str)")
        if len(self.shape) not in (1, 2) or not self.width or self._dtype.names:
            raise Failure(
                f"{file} holds {self._dtype} of shape {self.shape}; save a vector, or a matrix of scores"
                " with one row per example, or several of them with numpy.savez"
            )
        if by_column:
            self._stream = io.BytesIO(self._values(self.shape[0]).reshape(self.shape, order="F").tobytes())

    def _values(self, rows: int) -> np.ndarray:
        size = rows * self.width * self._dtype.itemsize
        if len(data := self._stream.read(size)) < size:
            raise EOFError("it ends before its last row")
        return np.frombuffer(data, self._dtype)

    def read(self, rows: int) -> pa.Array:
        values = pa.array(self._values(rows).astype(self._dtype.newbyteorder("="), copy=False))
        return pa.FixedSizeListArray.from_arrays(values, self.width) if self.width > 1 else values


def arrays_in_archive(stream: IO[bytes]) -> dict[str, Callable[[], IO[bytes]]]:
    archive = zipfile.ZipFile(stream)
    members = [name for name in archive.namelist() if name.endswith(".npy")]
    return {name.removesuffix(".npy"): partial(archive.open, name) for name in members}


def workbook_as_csv(file: str, stream: IO[bytes], request: Request) -> io.BufferedReader:
    """The sheet that has the columns, a line per row, so that it is then read like any other table."""
    calamine = require("python_calamine", "cli")
    stream.seek(0)
    try:
        book = calamine.CalamineWorkbook.from_filelike(stream)
        names = [name for name in book.sheet_names if request.sheet in (None, name)]
        sheets = {name: book.get_sheet_by_name(name).to_python(skip_empty_area=False) for name in names}
    except calamine.CalamineError as error:
        raise Failure(f"{file} is no workbook and no .npz ({error}); unpack it, or save it as CSV") from None
    wanted, filled = set(map(folded, request.required)), [name for name in sheets if sheets[name]]
    headed = [name for name in filled if wanted <= {folded(str(c)) for row in sheets[name][:99] for c in row}]
    if len(chosen := headed or filled or names[:1]) != 1:
        raise Failure(f"{file} has the sheets {listed(book.sheet_names)}; pick one with --sheet")
    rows, text = sheets[chosen[0]], io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_ALL)
    writer.writerows(map(_cell_text, row) if any(cell != "" for cell in row) else () for row in rows)
    return io.BufferedReader(io.BytesIO(text.getvalue().encode()))  # type: ignore[type-var]


def _cell_text(cell: object) -> str:
    if isinstance(cell, float) and cell.is_integer():  # Workbooks keep every number as a float.
        return str(int(cell))
    return " ".join(str(cell).splitlines())
