"""Open a file, tell its format from its first bytes, and stream the wanted columns."""

import gzip
import io
import itertools
import re
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import pyarrow as pa

from streameval.cli.failures import Failure
from streameval.cli.files import binary
from streameval.cli.files.columns import Chunk, FileColumn, rows_in
from streameval.cli.files.conll import read_conll
from streameval.cli.files.delimited import DelimitedReader
from streameval.cli.files.finding import InputFile
from streameval.cli.files.json_records import is_document, read_json_document, read_json_lines
from streameval.cli.files.lines import read_blocks
from streameval.cli.files.selection import TEXT, Request, folded

Progress = Callable[[str, float | None], None]  # It is told a file, and the share of it that has been read.
_PARQUET, _NPY, _ZIP, _XLS, _GZIP = b"PAR1", b"\x93NUM", b"PK\x03\x04", b"\xd0\xcf\x11\xe0", b"\x1f\x8b"
_JSON = re.compile(rb'\s*(\[\s*)?\{\s*"')


def read_files(files: Iterable[InputFile], request: Request, progress: Progress) -> Iterator[Chunk]:
    for file in files:
        partitions = {folded(name): value for name, value in file.partitions.items()}
        in_path = {name: partitions[folded(name)] for name in request.wanted if folded(name) in partitions}
        own = replace(request, optional=request.optional.union(in_path))
        try:
            for chunk in filter(rows_in, _read(file, own if own.required else request, progress)):
                origin, rows = next(iter(chunk.values())).origin, rows_in(chunk)
                for name in in_path.keys() - chunk.keys():
                    chunk[name] = FileColumn(name, pa.repeat(pa.scalar(in_path[name], TEXT), rows), origin)
                yield chunk
        except UnicodeError:
            raise Failure(f"{file.name} is not {request.encoding}; name its own with --encoding") from None
        except (OSError, EOFError, ValueError, zlib.error, zipfile.BadZipFile, pa.ArrowException) as error:
            raise Failure(
                f"{file.name} cannot be read: {getattr(error, 'strerror', None) or error}"
            ) from None


def _read(file: InputFile, request: Request, progress: Progress) -> Iterator[Chunk]:
    with file.open() as opened:
        raw: Any = opened if hasattr(opened, "peek") else io.BufferedReader(opened)  # type: ignore[type-var]
        magic = raw.peek(4)[:4]
        if magic in (_PARQUET, _ZIP, _XLS) and file.size is None:
            raise Failure(f"{file.name}: Parquet, .npz and workbooks cannot be read from a pipe; give a path")
        if magic == _PARQUET:
            source = pa.OSFile(file.local_path) if file.local_path else opened
            yield from binary.read_parquet(file.name, source, request, partial(progress, file.name))
            return
        if magic == _NPY:
            chunks = binary.read_arrays(file.name, {"1": lambda: raw}, request)
        elif magic == _ZIP and zipfile.is_zipfile(raw) and (arrays := binary.arrays_in_archive(raw)):
            chunks = binary.read_arrays(file.name, arrays, request)
        elif magic in (_ZIP, _XLS):
            sheet = binary.workbook_as_csv(file.name, raw, request)
            chunks = _read_text(file.name, sheet, replace(request, encoding="utf-8", quotes="yes"))
        else:
            chunks = _read_text(file.name, gzip.GzipFile(fileobj=raw) if magic[:2] == _GZIP else raw, request)
        for chunk in chunks:
            # A text wrapper closes the file once it has read all of it.
            progress(file.name, (1 if raw.closed else raw.tell() / file.size) if file.size else None)
            yield chunk


def _read_text(file: str, stream: Any, request: Request) -> Iterator[Chunk]:
    named_json = file.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson", ".json"))
    start = stream.peek(1).decode(request.encoding, "ignore").removeprefix("\ufeff").encode()
    if (named_json or _JSON.match(start)) and is_document(start, request):
        text = stream.read().decode(request.encoding).removeprefix("\ufeff")
        return read_json_document(file, text, request)
    blocks = read_blocks(file, stream, request.encoding)
    first = next((block for block in blocks if not block.utf8.isspace()), None)
    if first is None:
        raise Failure(f"{file} is empty")
    if named_json or _JSON.match(first.utf8):
        return read_json_lines(file, itertools.chain([first], blocks), request)
    if request.entities:
        return read_conll(file, itertools.chain([first], blocks), request)
    return iter(DelimitedReader(file, first, blocks, request))
