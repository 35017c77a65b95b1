"""Labels and group keys: all whole numbers, or all text as it was written."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal

import numpy as np
import pyarrow as pa

from streameval.cli.failures import Failure, listed, shortened
from streameval.cli.files.batch import MISSING_NUMBERS, Batch
from streameval.cli.files.header import folded

Label = int | str | None  # None is the group of rows that have no key.
Distinct = tuple[list[str | None], np.ndarray]  # A column's values as text, and each row's position in them.
# Codes such as 007 and 2E4 are not numbers, and neither is the ambiguous 1,000.
_NUMBER = re.compile(r"[+-]?(0|[1-9]\d{0,30})(\.\d*(e\d\d?)?|,(?!\d{3}$)\d+)?(e[+-]\d\d?)?", re.I | re.A)
_CODE = re.compile("[0-9]+")
STRAY_SHARE = 0.01  # Among numbers, words in at most this share of the rows are taken for faults.
_BOOLEANS = {"false": 0, "true": 1}


class TextAfterNumbers(Failure):
    """Labels that were counted as numbers turned out to be text, so counting has to start again."""


def number(text: str) -> Decimal | None:
    if text.isdecimal():
        text = unicodedata.normalize("NFKC", text)  # Full-width digits.
    if text.lower() in _BOOLEANS:
        return Decimal(_BOOLEANS[text.lower()])
    value = Decimal(text.replace(",", ".")) if _NUMBER.fullmatch(text) else None
    return value if value is not None and abs(value) < 2**63 else None


def is_whole(text: str) -> bool:
    return (value := number(text)) is not None and value == int(value)


def _cleaned(text: str | None) -> str:
    return unicodedata.normalize("NFC", text or "").strip()


def _likeness(text: str) -> Label:
    """What text labels share that may be one label spelled in two ways."""
    if is_whole(text) and not text.isalpha():
        return int(number(text) or 0)
    plain = unicodedata.normalize("NFKC", text).casefold().strip("\0\u200b\ufeff")
    return plain.removesuffix(".") if plain[-2:-1].isalnum() else plain


class Labels:
    """Gives each label of some columns a code: its position in `values`."""

    def __init__(self, columns: Sequence[str], *, ignore_case: bool, as_text: bool, groups: bool = False):
        self.columns = columns
        self._ignore_case, self._as_text, self._groups = ignore_case, as_text, groups
        self.declared = False
        self._cause = ""  # The value that made the labels text.
        self._start(numeric=False if as_text else None)

    def _start(self, numeric: bool | None) -> None:
        self.numeric = numeric
        self.values: list[Label] = []
        self.places: list[str] = []  # Where each label that was learnt first stands.
        self._digits: set[int] = set()  # The codes of text labels that look like numbers.
        self._rows = self._rows_with_words = 0
        self._codes: dict[Label, int] = {}
        self._lookalikes: dict[Label, str] = {}
        self._written: dict[str, dict[str | None, int]] = {column: {} for column in self.columns}

    def declare(self, names: Sequence[str]) -> None:
        """Fix the labels and their order; any other is refused from now on."""
        names = [_cleaned(name) for name in names]
        self._start(numeric=not self._as_text and all(map(is_whole, names)))
        self.declared = True
        for name in names:
            if not name or (key := self._key(name)) in self._codes:
                raise Failure(f"the labels {listed(names)} must be different, and none empty")
            self._codes[key] = len(self.values)
            self.values.append(key if self.numeric else name)

    def label(self, name: str) -> Label:
        """The label that a name on the command line stands for."""
        key = self._key(_cleaned(name))
        return self.values[self._codes[key]] if key in self._codes else key

    def read(self, batch: Batch) -> list[np.ndarray]:
        """The codes of each column."""
        parts = {column: _distinct(batch.columns[column]) for column in self.columns}
        new = []
        for column, (written, indices) in parts.items():
            if unseen := set(written).difference(self._written[column]):
                # A dictionary may hold values that no row has.
                first = np.full(len(written), len(batch))
                np.minimum.at(first, indices, np.arange(len(batch)))
                found = zip(first.tolist(), written, strict=True)
                new += [
                    (index, column, text) for index, text in found if text in unseen and index < len(batch)
                ]
        if new:
            self._learn(batch, parts, sorted(new, key=lambda entry: entry[0]))
        codes = [
            np.array([self._written[column].get(text, 0) for text in written], np.int32).take(indices)
            for column, (written, indices) in parts.items()
        ]
        all_digits = np.isin(codes, list(self._digits)).all(axis=0).sum() if self._digits else 0
        self._rows, self._rows_with_words = (
            self._rows + len(batch),
            self._rows_with_words + len(batch) - all_digits,
        )
        return codes

    def column(self, codes: np.ndarray) -> np.ndarray | pa.Array:
        """Codes in the form that `update` takes."""
        if self.numeric and None not in self._codes:
            return np.array(self.values, np.int64).take(codes)
        values = pa.array(self.values, pa.int64() if self.numeric else pa.string())
        missing = codes == self._codes[None] if None in self._codes else None
        return pa.DictionaryArray.from_arrays(codes, values, mask=missing)

    def conclude(self) -> str | None:
        """Refuse doubtful mixtures of numbers and words. Return a note if numbers were read as text."""
        if not self._digits or not self._rows_with_words or self._as_text:
            return None
        code = min(set(range(len(self.values))).difference(self._digits))
        word = f"{self.places[code]}: {shortened(self.values[code])}"
        kinds = [{code in self._digits for code in set(seen.values())} for seen in self._written.values()]
        if {True} in kinds and {False} in kinds:
            raise Failure(f"{word} is a name, and column {self.columns[kinds.index({True})]!r} holds numbers")
        if self._rows_with_words <= max(1, STRAY_SHARE * self._rows):
            fix = f"if it is a label and no total, unit or error, pass --as-text {self.columns[0]!r}"
            raise Failure(f"{word} stands among labels that are nearly all numbers; {fix}")
        return f"{word} is no number, so all labels were read as text."

    def _key(self, text: str) -> Label:
        if not text:
            return None
        if self.numeric and is_whole(text):
            return int(number(text) or 0)
        return text.casefold() if self._ignore_case else text

    def _learn(
        self, batch: Batch, parts: dict[str, Distinct], new: list[tuple[int, str, str | None]]
    ) -> None:
        cells = [(index, column, _cleaned(written)) for index, column, written in new]
        if not self._groups:
            self._require_filled(batch, parts, [""])
        if self.numeric is not False and not self.declared:
            self._choose_type(batch, cells)
        if self.numeric and not self._groups:
            self._require_filled(batch, parts, MISSING_NUMBERS, ", and --as-text keeps it as a label")
        for (index, column, text), (_, _, written) in zip(cells, new, strict=True):
            key = self._key(text)
            if not self.declared and len(self.columns) > 1 and _repeats_header(batch, index, column, text):
                raise batch.refuse(
                    index,
                    column,
                    "this row repeats the header; give joined files one by one, or declare --labels",
                )
            if key not in self._codes:
                if text and (reason := self._objection(key, text)):
                    raise batch.refuse(index, column, reason)
                self._codes[key] = len(self.values)
                if isinstance(key, str) and (_CODE.fullmatch(text) or number(text) is not None):
                    self._digits.add(len(self.values))
                self.values.append(key)
                self.places.append(batch.place(index, column))
            self._written[column][written] = self._codes[key]

    @staticmethod
    def _require_filled(
        batch: Batch, parts: dict[str, Distinct], gaps: Sequence[str], hint: str = ""
    ) -> None:
        for column, (written, indices) in parts.items():
            empty = np.array([(text or "").strip().lower() in gaps for text in written])
            batch.require_filled(column, empty[indices], hint)

    def _choose_type(self, batch: Batch, cells: list[tuple[int, str, str]]) -> None:
        if self._groups:
            words = [cell for cell in cells if cell[2] and not is_whole(cell[2])]
        else:
            words = [cell for cell in cells if number(cell[2]) is None]
            if self.numeric or len(words) < len(cells):  # Beside nothing but numbers, NA is a gap.
                words = [cell for cell in words if cell[2].lower() not in MISSING_NUMBERS]
        if not words:
            self.numeric = True if any(text for _, _, text in cells) else self.numeric
            return
        index, column, text = words[0]
        self._cause = f"{shortened(text)} in row {batch.rows[index]:,}"
        counted_as_numbers, self.numeric = self.numeric, False
        if counted_as_numbers:
            self._start(numeric=False)
            raise TextAfterNumbers(
                f"{batch.place(index, column)}: {shortened(text)} follows values that were all numbers,"
                f" and a pipe cannot be read again; pass --as-text {column!r}"
            )

    def _objection(self, key: Label, text: str) -> str | None:
        if self.declared:
            return f"{shortened(text)} is not among the labels {listed(self.values)}; see --labels"
        if self.numeric:
            fixes = "give scores with --score, or keep it as a label with --as-text"
            return None if isinstance(key, int) else f"{text} is not a whole number; {fixes}"
        other = text if self._as_text else self._lookalikes.setdefault(_likeness(text), text)
        if other == text:
            return None
        both, keep = f"{shortened(text)} and {shortened(other)}", "--as-text" if self._groups else "--labels"
        if text.casefold() == other.casefold():
            return f"{both} differ only in case; join them with --ignore-case, or keep both with {keep}"
        if isinstance(_likeness(text), int):
            both += f" are text, as {self._cause} is no number, and"
        return f"{both} may be one value spelled in two ways; correct it, or keep both with {keep}"


def _distinct(values: pa.Array) -> Distinct:
    if not pa.types.is_dictionary(values.type):
        values = values.dictionary_encode()
    written, indices = values.dictionary.cast(pa.string()).to_pylist(), values.indices
    if indices.null_count:
        indices = indices.cast(pa.int32()).fill_null(len(written))
        written.append(None)
    return written, indices.to_numpy()


def _repeats_header(batch: Batch, index: int, column: str, text: str) -> bool:
    cells = ((name, str(values[index].as_py()).lstrip("\ufeff")) for name, values in batch.columns.items())
    return folded(text) == folded(column) and all(folded(cell) == folded(name) for name, cell in cells)
