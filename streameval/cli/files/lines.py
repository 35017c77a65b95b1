"""A text stream, handed out in blocks of whole lines that know their row numbers."""

import codecs
import io
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from streameval.cli.failures import Failure

BLOCK = 1 << 20  # Bytes read at a time.
LONGEST_ROW = 1 << 26
MOST_THREADS = 8

Parsed = TypeVar("Parsed")


@dataclass(frozen=True)
class TextBlock:
    utf8: bytes  # Each line ends with a line feed.
    rows: range

    def lines(self) -> Iterator[str]:
        return map(bytes.decode, io.BytesIO(self.utf8))

    def after(self, lines: int) -> "TextBlock":
        return TextBlock(self.utf8.split(b"\n", lines)[-1], self.rows[lines:])


def read_blocks(file: str, stream: Any, encoding: str) -> Iterator[TextBlock]:
    if codecs.lookup(encoding).name != "utf-8" or b"\n" not in stream.peek(1):
        # Bytes that do not decode become surrogates, so that their row can be told below.
        stream = io.TextIOWrapper(stream, encoding=encoding, errors="surrogateescape")
    row = 1
    try:
        while data := stream.read(BLOCK):
            if len(rest := stream.readline(LONGEST_ROW)) == LONGEST_ROW:
                raise Failure(f"{file} has a line of over {LONGEST_ROW:,} characters; give one row per line")
            data += rest
            data = data.encode(errors="surrogatepass") if isinstance(data, str) else data
            data = data.removeprefix(codecs.BOM_UTF8) if row == 1 else data
            if b"\r" in data:
                data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
            data += b"" if data.endswith(b"\n") else b"\n"
            if not data.isascii():
                data.decode()
            rows = range(row, row + np.count_nonzero(np.frombuffer(data, np.uint8) == ord("\n")))
            row = rows.stop
            yield TextBlock(data, rows)
    except UnicodeError as error:
        if isinstance(error, UnicodeDecodeError) and error.encoding == "utf-8":
            row += error.object.count(b"\n", 0, error.start)
        raise Failure(
            f"{file}, row {row:,}: this is not {encoding} text;"
            " name the file's encoding with --encoding, such as cp1252 or utf-16"
        ) from None


def parse_ahead(
    parse: Callable[[TextBlock], Parsed], blocks: Iterable[TextBlock]
) -> Iterator[tuple[TextBlock, Parsed]]:
    """Each block with its result, in order. Threads parse the next ones while the caller counts."""
    threads = min(pa.cpu_count(), MOST_THREADS)
    with ThreadPoolExecutor(threads) as pool:
        started = ((block, pool.submit(parse, block)) for block in blocks)
        waiting: deque[tuple[TextBlock, Future[Parsed]]] = deque(itertools.islice(started, 2 * threads))
        while waiting:
            waiting.extend(itertools.islice(started, 1))
            block, result = waiting.popleft()
            yield block, result.result()
