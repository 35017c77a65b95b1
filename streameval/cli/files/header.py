"""The top of a CSV file: its separator, its header, and the width of its rows."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from streameval.cli.failures import Failure
from streameval.cli.files.lines import TextBlock
from streameval.cli.files.selection import NUMBERS, ONLY_COLUMN, Request, Selection, folded, numbered

SEPARATORS = ",\t;|"
NO_SEPARATOR = "\x1f"  # For a file of one column.
HEADER_SEARCH = 1_000  # Lines in which the header must start.
HEADER_HEIGHT = 20  # Lines that a header with line breaks in its names may take.
_POINT_NUMBER, _COMMA_NUMBER = re.compile(r"-?\d+\.\d+"), re.compile(r"-?\d+,\d+$")


@dataclass(frozen=True)
class Header:
    separator: str
    selection: Selection
    widths: tuple[int, int]  # Fields in the header and in the first row; one may end in a spare separator.
    lines: int  # How many come before the first row.
    quoted: bool  # Its names are, so the file's writer uses quotes.
    decimal_points: set[int]  # The positions of numbers that Arrow can convert as it parses.


def split(lines: Iterable[str], separator: str, quotes: bool, strict: bool = False) -> Any:
    quoting: Any = csv.QUOTE_MINIMAL if quotes else csv.QUOTE_NONE
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, quoting=quoting, strict=strict)


def is_blank(fields: Sequence[str]) -> bool:
    return not "".join(fields).strip()


def read_header(file: str, block: TextBlock, request: Request, quotes: bool) -> Header:
    top = list(itertools.islice(block.lines(), HEADER_SEARCH))
    if request.no_header and request.by_number:
        (separator, width), start, end, hint = _common_separator(top, request, quotes), 0, 0, ""
        names = numbered(width)
    elif ONLY_COLUMN in request.wanted:
        raise Failure(f"{file}: name its column with --truth, --pred or --score, or pass --no-header")
    else:
        names, separator, start, end = _find_names(top, request, quotes)
        hint = "" if request.no_header else "; if there is no header, pass --no-header and number them from 1"
    rows = list(itertools.filterfalse(is_blank, split(top[end:], separator, quotes))) or [names]
    first, quoted = rows[0], quotes and end > 0 and top[start].startswith('"')
    spare = is_blank(first[len(names) :] + names[len(first) :])
    if len(first) == len(names) + 1:  # R's write.table gives the names of the rows no heading.
        looks_like_r = quoted and top[end].startswith('"') and len({row[0] for row in rows}) == len(rows)
        if request.row_names or (looks_like_r and not spare):
            names, spare = ["", *names], True
    selection = Selection(file, request, names, hint)
    request.counts["Lines above a header, passed over"] += sum(not line.isspace() for line in top[:start])
    points = {
        position
        for position, form in selection.forms.items()
        if form == NUMBERS and separator != ";" and request.decimal != ","
        if any(_POINT_NUMBER.fullmatch(field) for field in first[position : position + 1])
    }
    return Header(
        separator, selection, (len(names), len(first) if spare else len(names)), end, quoted, points
    )


def _find_names(top: list[str], request: Request, quotes: bool) -> tuple[list[str], str, int, int]:
    """The first line that holds the wanted names or, to word the refusal, the nearest to it."""
    wanted, starts, candidates = set(map(folded, request.required)), range(len(top)), []
    # Spaces come last, or a title that mentions the names would pass for the header.
    for start, separator in (*itertools.product(starts, SEPARATORS), *itertools.product(starts, " ")):
        reader = split(top[start : start + HEADER_HEIGHT], separator, quotes)
        names = next(reader)
        found = len(wanted.intersection(map(folded, names)))
        if found == len(wanted):
            return names, separator if len(names) > 1 else NO_SEPARATOR, start, start + reader.line_num
        if separator != " " or start == 0:
            candidates.append(((found, len(names)), (names, separator, start, start + reader.line_num)))
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _common_separator(top: list[str], request: Request, quotes: bool) -> tuple[str, int]:
    """The separator that splits most lines alike, and their width. Commas come late: they may be decimal."""
    lines = [line for line in top if line.strip()]
    if request.required == ["1"] and request.wanted["1"] == NUMBERS and all(map(_COMMA_NUMBER.match, lines)):
        if not request.decimal:
            raise Failure(f"{lines[0].strip()!r} may be one number or two; pass --decimal , or --decimal .")
        return (NO_SEPARATOR, 1) if request.decimal == "," else (",", 2)
    # Where one column is asked for, a space may be part of a label, unless a number follows it.
    spaced = request.required not in (["1"], [ONLY_COLUMN]) or all(
        _POINT_NUMBER.search(line) for line in lines
    )
    for separator in "\t;|," + " " * spaced:
        rows = split(lines, separator, quotes and separator != "\t")
        widths = Counter(len(row) - (separator == " " and not row[-1]) for row in rows)
        width, count = widths.most_common(1)[0]
        if width > 1 and count > widths.total() / 2:
            return separator, width
    return NO_SEPARATOR, 1
