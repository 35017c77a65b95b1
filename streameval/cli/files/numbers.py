"""Scores and weights, with a decimal point or a decimal comma."""

from contextlib import suppress

import numpy as np
import pyarrow as pa

from streameval.cli.failures import shortened
from streameval.cli.files.columns import MISSING_NUMBERS, EmptyCells, FileColumn, is_text

THOUSANDS = {".": "[,' ]", ",": "[.' ]"}  # For each decimal mark, what may stand between thousands.


def _is_number(text: pa.Array, mark: str) -> np.ndarray:
    import pyarrow.compute as pc

    whole = rf"(\d+|[1-9]\d{{0,2}}({THOUSANDS[mark]}\d{{3}})+)"
    pattern = rf"^[+-]?(({whole}([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf|infinity)$"
    return np.asarray(pc.match_substring_regex(text, pattern))


def _point_if_any(text: pa.Array) -> str | None:
    import pyarrow.compute as pc

    return "." if pc.any(pc.match_substring(text, ".")).as_py() else None


class NumberReader:
    """Reads the numbers of one file, which has one decimal mark."""

    def __init__(self, mark: str | None) -> None:
        self.mark = mark

    def read(self, column: FileColumn) -> np.ndarray:
        values = column.decoded()
        if is_text(values):
            values = self._parse(column, values.cast(pa.string()))
        elif column.separator:  # The parser has converted them, since the first has a decimal point.
            if self.mark == ",":
                raise column.refuse(0, f"{values[0]} is not a number where the decimal mark is ','")
            self.mark = "."
        elif pa.types.is_temporal(values.type) or pa.types.is_binary(values.type):
            raise column.refuse(0, f"a value of type {values.type} is not a number")
        elif not pa.types.is_floating(values.type):
            values = values.cast(pa.float64(), safe=False)
        numbers = values.to_numpy(zero_copy_only=False)
        column.require_filled(np.isnan(numbers))
        return numbers

    def read_lists(self, column: FileColumn, width: int) -> np.ndarray:
        """A matrix, from a column that has `width` numbers in each row."""
        items, starts = column.items()
        if (wrong := np.diff(starts) != width).any():
            index = int(wrong.argmax())
            raise column.refuse(
                index, f"it has {np.diff(starts)[index]} scores, and there are {width} labels"
            )
        try:
            return self.read(items).reshape(-1, width)
        except EmptyCells as empty:
            raise empty.of_lists(starts) from None

    def _parse(self, column: FileColumn, text: pa.Array) -> pa.Array:
        import pyarrow.compute as pc  # It is slow to import, and most files have nothing to parse.

        # Semicolons go with decimal commas, so there "1.234" is not taken at its word.
        if self.mark == "." or (self.mark is None and column.separator != ";"):
            with suppress(pa.ArrowInvalid):
                numbers = text.cast(pa.float64())
                self.mark = self.mark or _point_if_any(text)
                return numbers

        clean = pc.utf8_lower(pc.utf8_trim_whitespace(pc.utf8_normalize(text, "NFKC"))).fill_null("")
        column.require_filled(pc.is_in(clean, pa.array(MISSING_NUMBERS)))
        point, comma = _is_number(clean, "."), _is_number(clean, ",")
        if self.mark is None and (point != comma).any():
            self.mark = "." if point[(point != comma).argmax()] else ","
        mark = self.mark or "."
        if not (valid := point if mark == "." else comma).all():
            index = int(valid.argmin())
            clash = f" where the decimal mark is {mark!r}" if point[index] or comma[index] else ""
            raise column.refuse(index, f"{shortened(text[index].as_py())} is not a number{clash}")
        doubtful = "[.,]" if column.separator == ";" else ","
        if self.mark is None and (marked := np.asarray(pc.match_substring_regex(clean, doubtful))).any():
            index = int(marked.argmax())
            reason = "may have decimals or thousands; settle it with --decimal . or --decimal ,"
            raise column.refuse(index, f"{text[index].as_py()!r} {reason}")
        self.mark = self.mark or _point_if_any(clean)
        digits = pc.replace_substring_regex(clean, THOUSANDS[mark], "")
        return pc.replace_substring(digits, ",", ".").cast(pa.float64())
