"""Open a file, tell its format from its first bytes, and stream the wanted columns."""

import gzip
import os
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import pyarrow as pa

from streameval.cli.failures import Failure
from streameval.cli.files.batch import Batch
from streameval.cli.files.delimited import read_delimited
from streameval.cli.files.header import locate
from streameval.cli.files.json_lines import read_json_lines
from streameval.cli.files.lines import Lines

# The two forms in which a text file's column can be asked for. The first column must be LABELS.
LABELS = pa.dictionary(pa.int32(), pa.string())
VALUES = pa.string()
PARQUET_CELLS = 1 << 18  # Values in one batch.

Progress = Callable[[str, float | None], None]


def can_reread(path: str) -> bool:
    return path != "-" and os.path.isfile(path)


def read_file(path: str, wanted: Mapping[str, Any], encoding: str, progress: Progress) -> Iterator[Batch]:
    """Batches of the wanted columns. `progress` is told the share of the file that has been read."""
    file = "standard input" if path == "-" else path
    with open(0 if path == "-" else path, "rb", closefd=path != "-") as raw:
        size = os.path.getsize(path) if can_reread(path) else 0
        try:
            magic = raw.peek(4)[:4]
            if magic == b"PAR1":
                if not size:
                    raise Failure(f"{file}: Parquet cannot be read from a pipe; give the file's path")
                yield from _read_parquet(path, wanted, progress)
                return
            if magic == b"PK\x03\x04":
                raise Failure(f"{file} is a zip archive or a workbook; unpack it, or save it as CSV")
            lines = Lines(file, gzip.GzipFile(fileobj=raw) if magic[:2] == b"\x1f\x8b" else raw, encoding)
            for batch in (read_json_lines if _is_json(lines) else read_delimited)(lines, wanted):
                progress(file, raw.tell() / size if size else None)
                yield batch
        except (OSError, EOFError, zlib.error, pa.ArrowException) as error:
            raise Failure(f"{file} cannot be read: {error}") from None


def _is_json(lines: Lines) -> bool:
    text = block.text if (block := lines.block()) else ""
    lines.put_back(text)
    named_so = lines.file.lower().removesuffix(".gz").endswith((".jsonl", ".ndjson", ".json"))
    return bool(re.match(r'\s*(\[\s*)?\{\s*"', text) or (named_so and text.strip()))


def _read_parquet(path: str, wanted: Mapping[str, Any], progress: Progress) -> Iterator[Batch]:
    import pyarrow.parquet

    schema = pyarrow.parquet.read_schema(path)
    stored = {name: schema.field(position) for name, position in locate(path, wanted, schema.names).items()}
    for name, field in stored.items():
        if pa.types.is_nested(field.type):
            raise Failure(f"{path}, column {name!r}: it holds {field.type}, not single values")
    labels = [field.name for name, field in stored.items() if wanted[name] == LABELS]
    names = list({field.name for field in stored.values()})
    # Without a buffer size, a whole row group of each column would be held.
    with pyarrow.parquet.ParquetFile(
        path, read_dictionary=labels, pre_buffer=False, buffer_size=1 << 16
    ) as file:
        done = 0
        for part in file.iter_batches(max(PARQUET_CELLS // len(names), 1_024), columns=names):
            rows = range(done + 1, done + 1 + len(part))
            done += len(part)
            progress(path, done / file.metadata.num_rows)
            yield Batch(path, {name: part[field.name] for name, field in stored.items()}, rows)
