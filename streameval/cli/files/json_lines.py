"""JSON Lines. Arrow parses blocks whose values keep one type; Python's json module takes the others."""

import itertools
import json
from collections.abc import Iterable, Iterator
from typing import Any

import pyarrow as pa
import pyarrow.json

from streameval.cli.failures import Failure, shortened
from streameval.cli.files.batch import Batch, text_batch
from streameval.cli.files.header import folded, locate
from streameval.cli.files.lines import CHUNK, Block, Lines

TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}


def read_json_lines(lines: Lines, wanted: Iterable[str]) -> Iterator[Batch]:
    keys: dict[str, str] = {}
    while block := lines.block():
        keys = keys or _find_keys(lines.file, block, wanted)
        columns = _parse_tidy(lines.file, block, keys)
        yield Batch(lines.file, columns, block.rows) if columns else _parse_by_row(lines.file, block, keys)


def _objects(file: str, block: Block) -> Iterator[tuple[int, dict[str, Any]]]:
    for row, line in zip(block.rows, block.lines(), strict=True):
        if line := line.strip():
            try:
                parsed = json.loads(line)
            except (ValueError, RecursionError):
                parsed = None
            if not isinstance(parsed, dict):
                raise Failure(
                    f"{file}, row {row:,}: JSON Lines has one whole JSON object on each line,"
                    f" and this is not one: {shortened(line)}"
                )
            yield row, parsed


def _find_keys(file: str, block: Block, wanted: Iterable[str]) -> dict[str, str]:
    """The file's spelling of each name. The first objects may lack some."""
    seen: dict[str, Any] = {}
    for _, parsed in _objects(file, block):
        seen |= parsed
        if set(map(folded, seen)).issuperset(map(folded, wanted)):
            break
    present = list(seen)
    return {name: present[position] for name, position in locate(file, wanted, present).items()}


def _parse_tidy(file: str, block: Block, keys: dict[str, str]) -> dict[str, Any] | None:
    """The wanted columns, if every line has them, in the types of the block's first objects."""
    head = [parsed for _, parsed in itertools.islice(_objects(file, block), 100)]
    types = {}
    for key in keys.values():
        kinds = {type(parsed.get(key)) for parsed in head}
        kinds = {float} if kinds == {int, float} else kinds
        if len(kinds) != 1 or (kind := kinds.pop()) not in TYPES:
            return None
        types[key] = TYPES[kind]
    try:
        table = pyarrow.json.read_json(
            pa.py_buffer(block.utf8),
            pyarrow.json.ReadOptions(block_size=CHUNK),
            pyarrow.json.ParseOptions(explicit_schema=pa.schema(types), unexpected_field_behavior="ignore"),
        )
    except pa.ArrowInvalid:
        return None
    if table.num_rows != len(block.rows) or any(column.null_count for column in table.columns):
        return None
    return {name: table[key].combine_chunks() for name, key in keys.items()}


def _parse_by_row(file: str, block: Block, keys: dict[str, str]) -> Batch:
    cells, rows = [], []
    for row, parsed in _objects(file, block):
        cells.append([_cell(parsed, key, f"{file}, row {row:,}") for key in keys.values()])
        rows.append(row)
    return text_batch(file, keys, cells, rows)


def _cell(parsed: dict[str, Any], key: str, place: str) -> str:
    if key not in parsed:
        key = next((other for other in parsed if folded(other) == folded(key)), key)
    value = parsed.get(key)
    if isinstance(value, list | dict):
        raise Failure(f"{place}, column {key!r}: {shortened(json.dumps(value))} is not a single value")
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()  # JSON allows half a surrogate pair.
    return "" if value is None else json.dumps(value)
