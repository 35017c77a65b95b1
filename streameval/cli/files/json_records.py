"""JSON and JSON Lines. Arrow parses lines whose values keep one type; Python's json module takes the rest."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.json

from streameval.cli.failures import Failure, listed, shortened
from streameval.cli.files.columns import Chunk
from streameval.cli.files.lines import TextBlock, parse_ahead
from streameval.cli.files.selection import LABELS, TEXT, Request, Selection, folded

KeyPath = tuple[str, ...]
Record = tuple[int, dict[str, Any]]  # An object, after its row.
RECORDS_IN_A_CHUNK = 10_000
_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}
_DOCUMENT = re.compile(rb"\s*(\[|\{[ \t]*\n)")


def is_document(start: bytes, request: Request) -> bool:
    """Whether a file that starts so is one JSON value, not one on each line."""
    return request.records is not None or bool(_DOCUMENT.match(start))


def read_json_document(file: str, text: str, request: Request) -> Iterator[Chunk]:
    try:
        value = json.loads(text)
    except json.JSONDecodeError as error:
        raise Failure(f"{file}, row {error.lineno:,}: this is not valid JSON: {error.msg}") from None
    if isinstance(value, dict):
        value = _under_key(file, value, request.records)
    if isinstance(value, dict):
        columns = {key: own for key, own in value.items() if isinstance(own, list)}
        columns = {
            key: own for key, own in columns.items() if folded(key) in map(folded, request.wanted)
        } or columns
        if len(set(map(len, columns.values()))) != 1:
            raise Failure(f"{file}: --records {request.records!r} is neither a list, nor lists of one length")
        value = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    if not isinstance(value, list):
        raise Failure(f"{file} holds no list of records")
    records = [(row, own if isinstance(own, dict) else {"1": own}) for row, own in enumerate(value, 1)]
    if records:
        selection, paths = _select(file, records, request)
        for start in range(0, len(records), RECORDS_IN_A_CHUNK):
            yield _parse_by_row(selection, paths, records[start : start + RECORDS_IN_A_CHUNK])


def _under_key(file: str, document: dict[str, Any], key: str | None) -> Any:
    if key == ".":
        return document
    paths = {".".join(path[:end]): path[:end] for path in _paths(document) for end in range(1, len(path) + 1)}
    if key in paths:
        return _value(document, paths[key])
    lists = [name for name, path in paths.items() if isinstance(_value(document, path), list)]
    raise Failure(
        f"{file} is one JSON object, with {'lists under ' + listed(lists) if lists else 'no list'}; name the"
        " list of records with --records KEY, or if each list is a column, pass --records ."
    )


def read_json_lines(file: str, blocks: Iterator[TextBlock], request: Request) -> Iterator[Chunk]:
    head = list(itertools.islice(blocks, 2))
    records = list(itertools.islice(_objects(file, head[0]), 2))
    if len(head) == len(records) == 1 and not request.entities:
        # Whole columns in one object must not pass for one row of tags.
        only = records[0][1]
        lists = {folded(".".join(path)): isinstance(_value(only, path), list) for path in _paths(only)}
        labels = [folded(name) for name in request.required if request.wanted[name] == LABELS]
        if any(lists.values()) and any(lists.get(name, True) for name in labels or [""]):
            _under_key(file, only, None)
    selection, paths = _select(file, _objects(file, head[0]), request)
    for block, arrays in parse_ahead(partial(_parse_tidy, file, paths), itertools.chain(head, blocks)):
        if arrays:
            yield selection.chunk(arrays, block.rows)
        else:
            yield _parse_by_row(selection, paths, list(_objects(file, block)))


def _objects(file: str, block: TextBlock) -> Iterator[Record]:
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


def _paths(record: dict[str, Any]) -> Iterator[KeyPath]:
    for key, value in record.items():
        inner = _paths(value) if isinstance(value, dict) and value else [()]
        yield from ((key, *path) for path in inner)


def _value(value: Any, path: KeyPath) -> Any:
    for key in path:
        if not isinstance(value, dict):
            return None
        if key not in value:
            key = next((other for other in value if folded(other) == folded(key)), key)
        value = value.get(key)
    return value


def _select(file: str, records: Iterable[Record], request: Request) -> tuple[Selection, dict[int, KeyPath]]:
    """Find the file's spelling of each name. The first objects may lack some."""
    seen: dict[KeyPath, str] = {}
    for _, record in records:
        if new := {path: ".".join(path) for path in _paths(record) if path not in seen}:
            seen |= new
            if set(map(folded, seen.values())).issuperset(map(folded, request.wanted)):
                break
    selection, paths = Selection(file, request, list(seen.values())), list(seen)
    return selection, {position: paths[position] for position in selection.forms}


def _arrow_type(values: Sequence[Any]) -> pa.DataType | None:
    kinds = set(map(type, values))
    if kinds == {list}:
        item = _arrow_type(list(itertools.chain.from_iterable(values)))
        return item and pa.list_(item)
    kinds = {float} if kinds == {int, float} else kinds
    return _TYPES.get(kinds.pop()) if len(kinds) == 1 else None


def _fields(types: dict[KeyPath, pa.DataType]) -> list[tuple[str, pa.DataType]]:
    def under(key: str) -> pa.DataType:
        inner = {path[1:]: kind for path, kind in types.items() if path[0] == key}
        return inner[()] if () in inner else pa.struct(_fields(inner))

    return [(key, under(key)) for key in dict.fromkeys(path[0] for path in types)]


def _parse_tidy(file: str, paths: dict[int, KeyPath], block: TextBlock) -> dict[int, pa.Array] | None:
    """The wanted columns, if every line has them, in the types of the block's first objects."""
    # Some versions of Arrow crash where their input starts with `null`. This refuses such a line first,
    # and the block size leaves Arrow no other place to start.
    head = [parsed for _, parsed in itertools.islice(_objects(file, block), 20)]
    types = {path: _arrow_type([_value(parsed, path) for parsed in head]) for path in paths.values()}
    if any(kind is None for kind in types.values()):
        return None
    try:
        table = pyarrow.json.read_json(
            pa.py_buffer(block.utf8),
            pyarrow.json.ReadOptions(block_size=len(block.utf8) + 1, use_threads=False),
            pyarrow.json.ParseOptions(pa.schema(_fields(types)), unexpected_field_behavior="ignore"),
        )
    except pa.ArrowInvalid:
        return None
    arrays = {}
    for position, (outermost, *inner) in paths.items():
        values = table[outermost].combine_chunks()
        for key in inner:
            values = values.flatten()[values.type.get_field_index(key)]
        if values.null_count or len(values) != len(block.rows):
            return None
        arrays[position] = values
    return arrays


def _parse_by_row(selection: Selection, paths: dict[int, KeyPath], records: Sequence[Record]) -> Chunk:
    rows, arrays = [row for row, _ in records], {}
    for position, path in paths.items():
        values = [_value(record, path) for _, record in records]
        has_lists = isinstance(next((value for value in values if value is not None), None), list)
        for row, value in zip(rows, values, strict=True):
            items = value if has_lists and isinstance(value, list) else [value]
            if (has_lists and value is not None and items is not value) or {list, dict} & set(
                map(type, items)
            ):
                raise Failure(
                    f"{selection.file}, row {row:,}, column {'.'.join(path)!r}:"
                    f" {shortened(json.dumps(value))}"
                    f" is not {'a list of single values' if has_lists else 'a single value'}"
                )
        if has_lists:
            arrays[position] = pa.array([own and list(map(_text, own)) for own in values], pa.list_(TEXT))
        else:
            arrays[position] = pa.array(list(map(_text, values)), TEXT)
    return selection.chunk(arrays, rows)


def _text(value: Any) -> str | None:
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()  # JSON allows half a surrogate pair.
    return None if value is None else json.dumps(value)
