"""Sequences of unequal lengths, such as the tags of sentences. Each item is a token."""

import functools
import operator
from collections.abc import Iterator, Mapping, Set
from contextlib import contextmanager
from typing import Any

import numpy as np

from streameval.errors import InputError, show
from streameval.inputs.arrays import UNREADABLE, Values, convert, library_of, unreadable
from streameval.inputs.ragged import Ragged
from streameval.inputs.shapes import line_up
from streameval.state.entries import Array


class Sequences(Ragged):
    """The items may have more axes, such as one score per class."""

    def __init__(self, offsets: Array, items: Values, *_: Any) -> None:
        super().__init__(offsets, items)
        self.dtype: Any = "sequences", items.dtype, items.shape


@contextmanager
def naming_sequences(sequences: Sequences) -> Iterator[None]:
    """Within this block, an error about a token names its sequence and its position there."""
    try:
        yield
    except InputError as error:
        if not error.position:
            raise
        position = *place_of(error.position[0], sequences.offsets), *error.position[1:]
        raise InputError(error.reason, error.argument, position) from None


def place_of(token: int, offsets: Array) -> tuple[int, int]:
    """A token's sequence, and its position there."""
    row = int(offsets.searchsorted(token, "right")) - 1
    return row, token - int(offsets[row])


def to_sequences(value: Any, argument: str) -> Any:
    """None unless it holds sequences. If they are equally long, they are a plain array."""
    library = library_of(value)
    if library in ("pyarrow", "polars") and "list" not in _type_name(value):
        return None
    if library == "pyarrow" and not value.null_count:
        column = value.combine_chunks() if hasattr(value, "chunks") else value
        return _joined(convert(column.value_lengths()), convert(column.flatten()))
    if library in ("pyarrow", "polars"):
        value = value.to_pylist() if library == "pyarrow" else value.to_list()
    elif library in ("numpy", "pandas") and getattr(value, "ndim", 0) == 1 and value.dtype.kind == "O":
        value = value.tolist()
    elif library != "list":
        return None
    if not value or not any(map(_is_sequence, types := set(map(type, value)))):
        return None
    if not all(map(_is_sequence, types)):
        row = next(at for at, own in enumerate(value) if not _is_sequence(type(own)))
        raise InputError(f"{show(value[row])} is not a sequence, as other rows are", argument, (row,))
    lengths = np.fromiter(map(len, value), np.int64, len(value))
    if types <= {list, tuple}:
        return _joined(lengths, convert(functools.reduce(operator.iadd, value, [])))
    arrays: list[Any] = [
        convert(own) if library_of(own) == "torch" else np.asarray(own) for own in value if len(own)
    ]
    has_text = {array.dtype.kind == "U" for array in arrays}  # NumPy would turn numbers beside it into text.
    return _joined(
        lengths, convert(np.concatenate(arrays or [[]], dtype=object if len(has_text) > 1 else None))
    )


def to_values_or_sequences(value: Any, argument: str) -> Any:
    try:
        return convert(value)
    except UNREADABLE as error:
        return after_failing(value, argument, error)


def after_failing(value: Any, argument: str, error: Exception) -> Any:
    """Try a value that failed to convert to an array as sequences; failing that, report the first error."""
    try:
        if (found := to_sequences(value, argument)) is not None:
            return found
    except InputError:
        raise
    except UNREADABLE:
        pass
    raise unreadable(value, argument, error) from error


def _type_name(column: Any) -> str:
    return str(getattr(column, "type", getattr(column, "dtype", ""))).lower().partition("<")[0]


def _is_sequence(container: type) -> bool:
    return hasattr(container, "__len__") and not issubclass(container, str | bytes | Set | Mapping)


def _joined(lengths: Any, items: Values) -> Any:
    if not len(lengths) or lengths.min() == lengths.max():
        return items.reshape((len(lengths), int(lengths.max(initial=0)), *items.shape[1:]))
    return Sequences(np.concatenate([[0], lengths.cumsum(dtype=np.int64)]), items)


def offsets_of(values: Any) -> Array:
    """Where each sequence starts, and the last one ends, also in an array."""
    if isinstance(values, Sequences):
        return values.offsets
    return np.arange(values.shape[0] + 1) * values.shape[1]


def tokens_of(values: Any) -> Values:
    """All the sequences end to end, also of an array."""
    if isinstance(values, Sequences):
        return values.items
    return values.reshape((values.shape[0] * values.shape[1], *values.shape[2:]))


def check_lengths(truth: Any, other: Any, argument: str) -> None:
    """Refuse an argument whose sequences are not as long as the truth's."""
    for values, name in (other, argument), (truth, "y_true"):
        if not isinstance(values, Sequences) and len(values.shape) < 2:
            ragged = "y_true" if name == argument else argument
            raise InputError(
                f"its rows differ in length, so it cannot be read as an array; as sequences of tokens, they"
                f" need sequences in {name} too",
                ragged,
            )
    if truth.shape[0] != other.shape[0]:
        raise InputError(f"it has {other.shape[0]:,} sequences, but y_true has {truth.shape[0]:,}", argument)
    ours, theirs = offsets_of(truth), offsets_of(other)
    if (differ := ours != theirs).any():
        row = int(differ.argmax()) - 1
        own, true = (offsets[row + 1] - offsets[row] for offsets in (theirs, ours))
        raise InputError(f"its length is {own:,}, but in y_true it is {true:,}", argument, (row,))


def per_token(values: Any, truth: Any, argument: str) -> Any:
    """One value for each token, from one for each token or each sequence. A scalar stays as it is."""
    if values is None or not values.shape:
        return values
    if isinstance(values, Sequences) or values.shape[1:] not in ((), (1,)):
        check_lengths(truth, values, argument)
        return tokens_of(values)
    sequences = line_up(np.arange(values.shape[0]), truth.shape[:1], argument)
    return values.reshape(sequences.shape)[sequences.repeat(np.diff(offsets_of(truth)))]
