"""A text stream, handed out in blocks of whole lines that know their row numbers."""

import io
from dataclasses import dataclass
from typing import Any

import numpy as np

from streameval.cli.failures import Failure

BLOCK = 1 << 21  # Characters read at a time.
LONGEST_ROW = 1 << 26
CHUNK = BLOCK // 4  # Bytes that one of Arrow's threads parses.


@dataclass(frozen=True)
class Block:
    text: str
    utf8: bytes
    rows: range

    def lines(self) -> io.StringIO:
        return io.StringIO(self.text)


class Lines:
    def __init__(self, file: str, stream: Any, encoding: str) -> None:
        self.file, self._encoding = file, encoding
        # Bytes that do not decode become surrogates, so that `_numbered` can tell their row.
        self._text = io.TextIOWrapper(stream, encoding=encoding, errors="surrogateescape")
        self._next_row, self._ahead = 1, ""

    def block(self) -> Block | None:
        return self._numbered(BLOCK)

    def line(self) -> str:
        block = self._numbered(0)
        return block.text if block else ""

    def put_back(self, text: str) -> None:
        self._ahead = text
        self._next_row -= text.count("\n")

    def _rest_of_line(self) -> str:
        if len(rest := self._text.readline(LONGEST_ROW)) == LONGEST_ROW:
            raise Failure(f"{self.file} has a line of over {LONGEST_ROW:,} characters; give one row a line")
        return rest

    def _numbered(self, size: int) -> Block | None:
        try:
            text, self._ahead = self._ahead or self._text.read(size) + self._rest_of_line(), ""
            if not text:
                return None
            if self._next_row == 1:
                text = text.removeprefix("\ufeff")
            text += "" if text.endswith("\n") else "\n"
            utf8 = text.encode()
        except UnicodeError as error:
            row = self._next_row
            if isinstance(error, UnicodeEncodeError):
                row += error.object.count("\n", 0, error.start)
            raise Failure(
                f"{self.file}, row {row:,}: this is not {self._encoding} text;"
                " name the file's encoding with --encoding, such as cp1252 or utf-16"
            ) from None
        first = self._next_row
        self._next_row += int(np.count_nonzero(np.frombuffer(utf8, np.uint8) == ord("\n")))
        return Block(text, utf8, range(first, self._next_row))
