"""CSV and its relatives. Arrow parses tidy blocks; Python's csv module takes the others row by row."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.csv

from streameval.cli.failures import Failure, shortened
from streameval.cli.files.batch import Batch, text_batch
from streameval.cli.files.header import folded, locate
from streameval.cli.files.lines import CHUNK, LONGEST_ROW, Block, Lines

SEPARATORS = ",\t;|"
HEADER_SEARCH = 1_000  # Lines in which the header must start.
HEADER_HEIGHT = 20  # Lines that a header with line breaks in its names may take.


@dataclass(frozen=True)
class Layout:
    separator: str
    positions: dict[str, int]
    widths: tuple[int, int]  # Fields in the header and in the first row; one may end in a spare separator.


def read_delimited(lines: Lines, wanted: Mapping[str, pa.DataType]) -> Iterator[Batch]:
    csv.field_size_limit(LONGEST_ROW)  # Past this, a quote was never closed.
    layout = _read_header(lines, wanted)
    while block := lines.block():
        columns = _parse_tidy(block, layout, wanted)
        if columns is None:
            yield _parse_by_row(block, layout, lines)
        else:
            yield Batch(lines.file, columns, block.rows, layout.separator)


def _records(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _is_blank(fields: list[str]) -> bool:
    return not "".join(fields).strip()


def _read_header(lines: Lines, wanted: Iterable[str]) -> Layout:
    """Take the first line that holds the wanted names or, to word the refusal, the nearest to it."""
    text = block.text if (block := lines.block()) else ""
    if not text.strip():
        raise Failure(f"{lines.file} is empty")
    top = [line + "\n" for line in text.split("\n", HEADER_SEARCH)[:-1]]
    names = set(map(folded, wanted))
    candidates = []
    for start, separator in itertools.product(range(len(top)), SEPARATORS):
        reader = _records(top[start : start + HEADER_HEIGHT], separator)
        fields = next(reader)
        found = len(names.intersection(map(folded, fields)))
        candidates.append(((found, len(fields)), fields, separator, start + reader.line_num))
        if found == len(names):
            break
    _, header, separator, end = max(candidates, key=lambda candidate: candidate[0])
    positions = locate(lines.file, wanted, header)
    lines.put_back(text[sum(map(len, top[:end])) :])

    first = next(itertools.filterfalse(_is_blank, _records(top[end:], separator)), header)
    spare = _is_blank(first[len(header) :] + header[len(first) :])
    return Layout(separator, positions, (len(header), len(first) if spare else len(header)))


def _parse_tidy(block: Block, layout: Layout, wanted: Mapping[str, pa.DataType]) -> dict[str, Any] | None:
    """The wanted columns, if every line of the block is exactly one row."""
    separator, quoted = layout.separator, '"' in block.text
    types = {str(layout.positions[name]): kind for name, kind in wanted.items()}
    try:
        if quoted:
            if ' "' in block.text and re.search(rf'(?:^|[\n{separator}]) +"', block.text):
                return None  # Arrow would keep a quote that follows a space.
            last_line = block.text[block.text.rfind("\n", 0, -1) + 1 :]
            next(_records([last_line], separator, strict=True))  # Its quote may close in the next block.
        table = pyarrow.csv.read_csv(
            pa.py_buffer(block.utf8),
            pyarrow.csv.ReadOptions(column_names=list(map(str, range(layout.widths[1]))), block_size=CHUNK),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=quoted, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(column_types=types, include_columns=list(types), check_utf8=False),
        )
    except (pa.ArrowInvalid, csv.Error):
        return None
    if table.num_rows != len(block.rows):
        return None
    columns = {name: table[str(position)].combine_chunks() for name, position in layout.positions.items()}
    truth = next(iter(columns.values()))
    has_gaps = not all(map(str.strip, truth.dictionary.to_pylist()))
    if has_gaps and re.search(rf'\n(?:[^\S\n]|["{separator}])*\n', "\n" + block.text):
        return None  # A blank row, which Arrow cannot tell from a row that lacks its truth.
    return columns


def _parse_by_row(block: Block, layout: Layout, lines: Lines) -> Batch:
    record: list[str] = []

    def remembered() -> Iterator[str]:
        # A quoted field may run past the block's end.
        for line in itertools.chain(block.lines(), iter(lines.line, "")):
            record.append(line)
            yield line
        record.append("")

    reader, positions = _records(remembered(), layout.separator), list(layout.positions.values())
    cells, rows, row = [], [], block.rows.start
    try:
        while row < block.rows.stop:
            fields = next(reader)
            if len(record) > 1:  # A stray quote must not swallow the rows below it.
                next(_records(record, layout.separator, strict=True))
            if not _is_blank(fields):
                if len(fields) not in layout.widths:
                    raise Failure(
                        f"{lines.file}, row {row:,}: the header has {layout.widths[0]} fields and this row"
                        f" has {len(fields)}: {shortened(record[0].strip())}"
                    )
                cells.append([fields[position] for position in positions])
                rows.append(row)
            row += len(record)
            record.clear()
    except csv.Error:
        raise Failure(
            f"{lines.file}, row {row:,}: a field opens with a quote that is not closed at the field's end"
        ) from None
    return text_batch(lines.file, layout.positions, cells, rows, layout.separator)
