"""CSV and its relatives. Arrow parses tidy blocks; Python's csv module takes the others row by row."""

import csv
import itertools
import re
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.csv

from streameval.cli.failures import Failure, shortened
from streameval.cli.files.columns import Chunk, ReadAgain
from streameval.cli.files.header import is_blank, read_header, split
from streameval.cli.files.lines import LONGEST_ROW, TextBlock, parse_ahead
from streameval.cli.files.selection import NUMBERS, TEXT, Request

Arrays = dict[int, pa.Array]  # By position in the file.


class DelimitedReader:
    def __init__(self, file: str, first: TextBlock, rest: Iterator[TextBlock], request: Request) -> None:
        csv.field_size_limit(LONGEST_ROW)  # Past this, a quote was never closed.
        self._file, self._request = file, request
        self._quotes = request.quotes != "no" and file not in request.unquoted
        self._header = header = read_header(file, first, request, self._quotes)
        self._blocks = itertools.chain([first.after(header.lines)], rest)
        # Whether something in the file can only be a quoted field.
        self._surely_quoted = header.quoted or request.quotes == "yes"
        self._swallowed: list[range] = []  # Lines that look like rows, and stand inside quotes.
        self._blank_rows: list[
            int
        ] = []  # In a file of one column these are empty values, unless they end it.

    def __iter__(self) -> Iterator[Chunk]:
        parsed = parse_ahead(self._parse_tidy, self._blocks)
        for block, arrays in parsed:
            if arrays is None or self._blank_rows:
                yield from self._parse_by_row(block, (later for later, _ in parsed))
            else:
                yield self._header.selection.chunk(arrays, block.rows, self._header.separator)
        if self._swallowed and not self._surely_quoted:
            rows = self._swallowed[0]
            raise Failure(
                f"{self._file}, row {rows[0]:,}: a quote opens here and closes in row {rows[-1]:,}, yet each"
                " line looks like a row; pass --quotes no if they are rows, or --quotes yes if they are one"
            )
        if not self._request.quotes:
            count = sum(len(rows) - 1 for rows in self._swallowed)
            self._request.counts["Lines that look like rows, read as part of a quoted field"] += count
        if self._file in self._request.unquoted:
            self._request.counts["Files whose quotes do not pair up, and were read as plain text"] += 1

    def _parse_tidy(self, block: TextBlock) -> Arrays | None:
        """The wanted columns, if every line of the block is exactly one row."""
        header, data = self._header, block.utf8
        separator, quoted = header.separator.encode(), self._quotes and b'"' in data
        if quoted and not self._has_plain_quotes(data):
            return None
        as_text = {at: TEXT if form == NUMBERS else form for at, form in header.selection.forms.items()}
        arrays = self._parse(data, as_text | dict.fromkeys(header.decimal_points, NUMBERS), quoted)
        if arrays is None and header.decimal_points:
            arrays = self._parse(data, as_text, quoted)
        if arrays is None or len(first := next(iter(arrays.values()))) != len(block.rows):
            return None
        if first.type != NUMBERS:
            distinct = first.dictionary if pa.types.is_dictionary(first.type) else first
            blank_row = rb'\n(?:[^\S\n]|["%b])*\n' % separator
            if not all(map(str.strip, distinct.to_pylist())) and re.search(blank_row, b"\n" + data):
                return None  # Arrow cannot tell a blank row from a row that lacks a value.
        if quoted and not self._surely_quoted and data.count(separator) > (header.widths[1] - 1) * len(first):
            self._surely_quoted = True
        return arrays

    def _has_plain_quotes(self, data: bytes) -> bool:
        separator = self._header.separator
        if b" " in data and b' "' in data and re.search(rb'(?:^|[\n%b]) +"' % separator.encode(), data):
            return False  # Arrow would keep a quote that follows a space.
        try:  # The last line's quote may close in the next block.
            next(split([data[data.rfind(b"\n", 0, -1) + 1 :].decode()], separator, True, strict=True))
        except csv.Error:
            return False
        return True

    def _parse(self, data: bytes, forms: dict[int, pa.DataType], quoted: bool) -> Arrays | None:
        types = {str(position): form for position, form in forms.items()}
        names = list(map(str, range(self._header.widths[1])))
        try:
            table = pyarrow.csv.read_csv(
                pa.py_buffer(data),
                pyarrow.csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
                pyarrow.csv.ParseOptions(
                    delimiter=self._header.separator, quote_char=quoted and '"', ignore_empty_lines=False
                ),
                pyarrow.csv.ConvertOptions(
                    column_types=types, include_columns=list(types), check_utf8=False, null_values=[]
                ),
            )
        except (pa.ArrowInvalid, pa.ArrowKeyError):
            return None
        return {position: table[str(position)].chunk(0) for position in forms} if len(table) else None

    def _parse_by_row(self, block: TextBlock, following: Iterator[TextBlock]) -> Iterator[Chunk]:
        """The rows of this block, and of those that a quoted field runs into."""
        header, record, row, end = self._header, [], block.rows.start, block.rows.stop

        def remembered() -> Iterator[str]:
            nonlocal end
            for current in itertools.chain([block], following):
                end = current.rows.stop
                for line in current.lines():
                    record.append(line)
                    yield line
            record.append("")

        reader, positions = split(remembered(), header.separator, self._quotes), header.selection.forms
        while row < end:
            cells, rows, stop = [], [], end
            while row < stop:
                try:
                    fields = next(reader)
                    if len(record) > 1:  # A stray quote must not swallow the rows below it.
                        next(split(record, header.separator, True, strict=True))
                except csv.Error:
                    raise self._bad_quote(row) from None
                if not is_blank(fields):
                    self._check(fields, record, row)
                    cells += [[""]] * len(self._blank_rows) + [[fields[at] for at in positions]]
                    rows += [*self._blank_rows, row]
                    self._blank_rows.clear()
                elif header.widths[0] == 1:
                    self._blank_rows.append(row)
                elif record[0].strip():
                    self._request.counts["Rows with nothing but separators, passed over"] += 1
                row += len(record)
                record.clear()
            arrays = {at: pa.array([own[i] for own in cells], TEXT) for i, at in enumerate(positions)}
            yield header.selection.chunk(arrays, rows, header.separator)

    def _check(self, fields: list[str], record: list[str], row: int) -> None:
        """Refuse a row of the wrong width, and note what it says about the file's quotes."""
        widths, fitting = self._header.widths, len(record)
        if self._quotes and '"' in record[0]:
            fitting = sum(len(own) in widths for own in split(record, self._header.separator, False))
            if len(fields) not in widths and fitting == len(record):
                raise self._bad_quote(row)
        if len(fields) not in widths:
            model = "the header has" if self._header.lines else "most rows have"
            hint = "; if rows start with names that have no heading, pass --row-names"
            is_first = row == self._header.lines + 1 > 1
            raise Failure(
                f"{self._file}, row {row:,}: {model} {widths[0]} fields and this row has {len(fields)}:"
                f" {shortened(record[0].strip())}{hint if is_first and len(fields) == widths[0] + 1 else ''}"
            )
        if fitting <= len(record) / 2:
            self._surely_quoted = True
        elif len(record) > 1:
            self._swallowed.append(range(row, row + len(record)))
            # Quotes that survive in a field were doubled, as a writer does; in many lines it may be chance.
            self._surely_quoted |= any("\n" in field and '"' in field for field in fields) and len(record) < 4

    def _bad_quote(self, row: int) -> Failure:
        message = (
            f"{self._file}, row {row:,}: a field opens with a quote that is not closed at the field's end;"
            " if quotes are plain text in this file, pass --quotes no"
        )
        if self._header.separator != "\t" or self._surely_quoted or not self._quotes:
            return Failure(message)
        self._request.unquoted.add(self._file)  # Tab-separated files often have no quoting at all.
        return ReadAgain(message)
