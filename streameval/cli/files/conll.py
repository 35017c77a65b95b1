"""CoNLL: one token per line, and a blank line between sentences. A sentence becomes a row of lists."""

import itertools
from collections.abc import Iterator

import pyarrow as pa

from streameval.cli.failures import Failure, shortened
from streameval.cli.files.columns import Chunk
from streameval.cli.files.lines import TextBlock
from streameval.cli.files.selection import TEXT, Request, Selection, numbered

SENTENCES_IN_A_CHUNK = 2_000
Tokens = list[list[bytes]]


def read_conll(file: str, blocks: Iterator[TextBlock], request: Request) -> Iterator[Chunk]:
    """Columns are numbered from 1, or from -1 backwards. Names, if asked for, are on the first line."""
    sentences = _sentences(file, blocks, request)
    row, first = next(sentences, (0, []))
    if not first:
        return
    width = len(first[0])
    if request.by_number:
        names = [*numbered(width), *map(str, range(-width, 0))]
    else:
        names, row, first = [name.decode() for name in first[0]], row + 1, first[1:]
    hint = "; CoNLL has a token and its tags on each line, with spaces or tabs between"
    selection = Selection(file, request, names, hint)
    sentences = itertools.chain([(row, first)] * bool(first), sentences)
    while some := list(itertools.islice(sentences, SENTENCES_IN_A_CHUNK)):
        arrays = {
            at: pa.array([[token[at % width] for token in tokens] for _, tokens in some], pa.list_(TEXT))
            for at in selection.forms
        }
        yield selection.chunk(arrays, [row for row, _ in some])


def _sentences(file: str, blocks: Iterator[TextBlock], request: Request) -> Iterator[tuple[int, Tokens]]:
    """Each sentence's first row, and the fields of its tokens."""
    start, width = 0, 0
    tokens: Tokens = []
    for block in blocks:
        for row, line in zip(block.rows, block.utf8.splitlines(), strict=True):
            fields = line.rstrip().split(b"\t") if b"\t" in line.strip() else line.split()
            if not fields or fields[0] == b"-DOCSTART-":
                if tokens:
                    yield start, tokens
                tokens = []
            elif not tokens and line.startswith(b"# ") and (b"=" in line or b":" in line):
                request.counts["Comment lines, passed over"] += 1
            elif len(fields) != (width := width or len(fields)):
                raise Failure(
                    f"{file}, row {row:,}: the first token has {width} fields and this one has"
                    f" {len(fields)}: {shortened(line.decode())}"
                )
            else:
                start = start if tokens else row
                tokens.append(fields)
    if tokens:
        yield start, tokens
