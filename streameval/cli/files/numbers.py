"""Scores and weights, with a decimal point or a decimal comma."""

from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streameval.cli.failures import shortened
from streameval.cli.files.batch import MISSING_NUMBERS, Batch, is_text

THOUSANDS = {".": "[,' ]", ",": "[.' ]"}  # For each decimal mark, what may stand between thousands.


def _is_number(text: pa.Array, mark: str) -> np.ndarray:
    whole = rf"(\d+|[1-9]\d{{0,2}}({THOUSANDS[mark]}\d{{3}})+)"
    pattern = rf"^[+-]?(({whole}([{mark}]\d*)?|[{mark}]\d+)(e[+-]?\d+)?|inf|infinity)$"
    return np.asarray(pc.match_substring_regex(text, pattern))


def _point_if_any(text: pa.Array) -> str | None:
    return "." if pc.any(pc.match_substring(text, ".")).as_py() else None


class Numbers:
    """Reads the numbers of one file, which has one decimal mark."""

    def __init__(self, mark: str | None) -> None:
        self.mark = mark

    def read(self, batch: Batch, column: str) -> np.ndarray:
        values = batch.plain(column)
        if is_text(values):
            values = self._parse(batch, column, values.cast(pa.string()))
        elif pa.types.is_temporal(values.type) or pa.types.is_binary(values.type):
            raise batch.refuse(0, column, f"a value of type {values.type} is not a number")
        elif not pa.types.is_floating(values.type):
            values = values.cast(pa.float64(), safe=False)
        numbers = values.to_numpy(zero_copy_only=False)
        batch.require_filled(column, np.isnan(numbers))
        return numbers

    def _parse(self, batch: Batch, column: str, text: pa.Array) -> pa.Array:
        # Semicolons go with decimal commas, so there "1.234" is not taken at its word.
        if self.mark == "." or (self.mark is None and batch.separator != ";"):
            with suppress(pa.ArrowInvalid):
                numbers = text.cast(pa.float64())
                self.mark = self.mark or _point_if_any(text)
                return numbers

        clean = pc.utf8_lower(pc.utf8_trim_whitespace(pc.utf8_normalize(text, "NFKC"))).fill_null("")
        batch.require_filled(column, pc.is_in(clean, pa.array(MISSING_NUMBERS)))
        point, comma = _is_number(clean, "."), _is_number(clean, ",")
        if self.mark is None and (point != comma).any():
            self.mark = "." if point[(point != comma).argmax()] else ","
        mark = self.mark or "."
        if not (valid := point if mark == "." else comma).all():
            index = int(valid.argmin())
            clash = f" where the decimal mark is {mark!r}" if point[index] or comma[index] else ""
            raise batch.refuse(index, column, f"{shortened(text[index].as_py())} is not a number{clash}")
        doubtful = "[.,]" if batch.separator == ";" else ","
        if self.mark is None and (marked := np.asarray(pc.match_substring_regex(clean, doubtful))).any():
            index = int(marked.argmax())
            reason = "may have decimals or thousands; settle it with --decimal . or --decimal ,"
            raise batch.refuse(index, column, f"{text[index].as_py()!r} {reason}")
        self.mark = self.mark or _point_if_any(clean)
        digits = pc.replace_substring_regex(clean, THOUSANDS[mark], "")
        return pc.replace_substring(digits, ",", ".").cast(pa.float64())
