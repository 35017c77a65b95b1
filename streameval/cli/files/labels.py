"""Labels and group keys: all whole numbers, or all text as it was written."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streameval.cli.failures import Failure, listed, shortened
from streameval.cli.files.columns import MISSING_NUMBERS, FileColumn, ReadAgain, is_text
from streameval.cli.files.selection import folded

Label = int | str | None  # None is the group of rows that have no key.
Distinct = tuple[list[str | None], np.ndarray]  # A column's values as text, and each row's position in them.
# Codes such as 007 and 2E4 are not numbers, and neither is the ambiguous 1,000.
_NUMBER = re.compile(r"[+-]?(0|[1-9]\d{0,30})(\.\d*(e\d\d?)?|,(?!\d{3}$)\d+)?(e[+-]\d\d?)?", re.I | re.A)
_CODE = re.compile("[0-9]+")
STRAY_SHARE = 0.01  # Among numbers, words in at most this share of the rows are taken for faults.
NO_LABEL = -1  # The code of a prediction that counts as a miss.
_BOOLEANS = {"false": 0, "true": 1}


class CodedColumn(NamedTuple):
    """The code of each distinct value of a column, and each row's position among those values."""

    distinct: np.ndarray
    indices: np.ndarray

    def by_row(self) -> np.ndarray:
        return self.distinct.take(self.indices)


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


class LabelCoder:
    """Gives each label of some columns a code: its position in `values`. The first column is the truth."""

    def __init__(self, *, ignore_case: bool, as_text: bool, groups: bool = False, misses: bool = False):
        self._ignore_case, self._as_text, self._groups, self._misses = ignore_case, as_text, groups, misses
        self.declared = False
        self._names: list[str] = []  # Of the columns.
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
        self._written: dict[int, dict[str | None, int]] = {}  # For each column, the code of each spelling.

    def forget(self) -> None:
        """Start again, knowing only whether the labels proved to be text."""
        self.declared = False
        self._start(numeric=False if self.numeric is False else None)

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

    def rows_with(self, column: FileColumn, name: str) -> np.ndarray:
        """Which rows have this label, however it is spelled."""
        written, indices = _distinct(column)
        keys = [
            int(number(text) or 0) if is_whole(text) else self._key(text)
            for text in map(_cleaned, [name, *written])
        ]
        return np.array([key == keys[0] for key in keys[1:]])[indices]

    def read(self, columns: Sequence[FileColumn]) -> list[CodedColumn]:
        self._names, rows = [column.name for column in columns], len(columns[0])
        parts, new = list(map(_distinct, columns)), []
        for position, (written, indices) in enumerate(parts):
            known = self._written.setdefault(position, {})
            if self._misses and position:
                # Answers off the list are not remembered: free text may differ in every row.
                known.clear()
                known |= {text: self._codes.get(self._key(_cleaned(text)), NO_LABEL) for text in written}
            elif unseen := set(written).difference(known):
                # A dictionary may hold values that no row has.
                if unseen.isdisjoint(written[at] for at in np.bincount(indices).nonzero()[0]):
                    continue
                first = np.full(len(written), len(indices))
                np.minimum.at(first, indices, np.arange(len(indices)))
                found = zip(first.tolist(), written, strict=True)
                new += [
                    (index, position, text)
                    for index, text in found
                    if text in unseen and index < len(indices)
                ]
        if new:
            self._learn(columns, parts, sorted(new, key=lambda entry: entry[0]))
        coded = [
            CodedColumn(np.array([self._written[at].get(text, 0) for text in written], np.int32), indices)
            for at, (written, indices) in enumerate(parts)
        ]
        self._rows += rows
        self._rows_with_words += rows
        if self._digits:
            self._rows_with_words -= (
                np.isin([own.by_row() for own in coded], list(self._digits)).all(axis=0).sum()
            )
        return coded

    def to_labels(self, codes: np.ndarray) -> np.ndarray | pa.Array:
        """Codes in the form that `update` takes."""
        absent = self._codes.get(None, NO_LABEL if self._misses else None)
        if self.numeric and absent is None:
            return np.array(self.values, np.int64).take(codes)
        values = pa.array(self.values, pa.int64() if self.numeric else pa.string())
        if absent is None:
            return pa.DictionaryArray.from_arrays(codes, values)
        return pa.DictionaryArray.from_arrays(codes.clip(0), values, mask=codes == absent)

    def conclude(self) -> str | None:
        """Refuse doubtful mixtures of numbers and words. Return a note if numbers were read as text."""
        if not self._digits or not self._rows_with_words or self._as_text:
            return None
        code = min(set(range(len(self.values))).difference(self._digits))
        word = f"{self.places[code]}: {shortened(self.values[code])}"
        kinds = [{code in self._digits for code in set(seen.values())} for seen in self._written.values()]
        if {True} in kinds and {False} in kinds:
            raise Failure(f"{word} is a name, and column {self._names[kinds.index({True})]!r} holds numbers")
        if self._rows_with_words <= max(1, STRAY_SHARE * self._rows):
            fix = f"if it is a label and no total, unit or error, pass --as-text {self._names[0]!r}"
            raise Failure(f"{word} stands among labels that are nearly all numbers; {fix}")
        return f"{word} is no number, so all labels were read as text."

    def _key(self, text: str) -> Label:
        if not text:
            return None
        if self.numeric and is_whole(text):
            return int(number(text) or 0)
        return text.casefold() if self._ignore_case else text

    def _learn(
        self, columns: Sequence[FileColumn], parts: list[Distinct], new: list[tuple[int, int, str | None]]
    ) -> None:
        cells = [(index, columns[position], _cleaned(written)) for index, position, written in new]
        must_be_filled = (
            [] if self._groups else list(zip(columns, parts, strict=True))[: 1 if self._misses else None]
        )
        _require_filled(must_be_filled, [""], "")
        if self.numeric is not False and not self.declared:
            self._choose_type(cells)
        if self.numeric:
            _require_filled(must_be_filled, MISSING_NUMBERS, ", and --as-text keeps it as a label")
        for (index, column, text), (_, position, written) in zip(cells, new, strict=True):
            key = self._key(text)
            if not self.declared and folded(text) == folded(column.name) and _repeats_header(columns, index):
                raise column.refuse(
                    index, "this row repeats the header; give joined files one by one, or declare --labels"
                )
            if key not in self._codes:
                if text and (reason := self._objection(key, text, is_truth=position == 0)):
                    raise column.refuse(index, reason)
                self._codes[key] = len(self.values)
                if isinstance(key, str) and (_CODE.fullmatch(text) or number(text) is not None):
                    self._digits.add(len(self.values))
                self.values.append(key)
                self.places.append(column.place(index))
            self._written[position][written] = self._codes[key]

    def _choose_type(self, cells: list[tuple[int, FileColumn, str]]) -> None:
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
        self._cause = f"{shortened(text)} in row {column.origin(index)[1]:,}"
        counted_as_numbers, self.numeric = self.numeric, False
        if counted_as_numbers:
            self._start(numeric=False)
            raise ReadAgain(
                f"{column.place(index)}: {shortened(text)} follows values that were all numbers,"
                f" and a pipe cannot be read again; pass --as-text {column.name!r}"
            )

    def _objection(self, key: Label, text: str, is_truth: bool) -> str | None:
        if self.declared:
            otherwise = (
                "marks rows to leave out, pass it to --ignore"
                if is_truth
                else "is no answer, pass --unknown miss"
            )
            return (
                f"{shortened(text)} is not among the labels {listed(self.values)};"
                f" if it is a class, declare it in --labels; only if it {otherwise}"
            )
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


def _require_filled(columns: list[tuple[FileColumn, Distinct]], gaps: Sequence[str], hint: str) -> None:
    for column, (written, indices) in columns:
        empty = np.array([(text or "").strip().lower() in gaps for text in written], bool)
        column.require_filled(empty[indices], hint)


def _distinct(column: FileColumn) -> Distinct:
    values = column.single_values()
    if pa.types.is_integer(values.type) and len(values) and not values.null_count:
        numbers = values.to_numpy()
        low, high = int(numbers.min()), int(numbers.max())
        if high - low < 100 and high < 2**63:  # A few class numbers need no hashing.
            return list(map(str, range(low, high + 1))), numbers.astype(np.intp, copy=False) - low
    if not pa.types.is_dictionary(values.type):
        values = values.dictionary_encode()
    # Even a cast that changes nothing would import Arrow's compute functions, which is slow.
    dictionary = values.dictionary if is_text(values.dictionary) else values.dictionary.cast(pa.string())
    written, indices = dictionary.to_pylist(), values.indices
    if indices.null_count:
        indices = indices.cast(pa.int32()).fill_null(len(written))
        written.append(None)
    return written, indices.to_numpy()


def _repeats_header(columns: Sequence[FileColumn], index: int) -> bool:
    """Names that are numbers may well be labels too."""
    return len(columns) > 1 and all(
        folded(str(column.values[index].as_py()).lstrip("\ufeff")) == folded(column.name)
        and not is_whole(column.name)
        for column in columns
    )
