"""One call's arguments, each converted once, and the rows of them that count."""

import math
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from streameval import kernels
from streameval.errors import InputError
from streameval.inputs.arrays import Values, convert, for_kernels
from streameval.kernels import MAX_WEIGHT
from streameval.state.entries import Array
from streameval.state.keys import Column
from streameval.state.score_keys import FloatType

Shared = TypeVar("Shared")

EXACT_FLOATS = 2**53 - 1  # Beyond, a float no longer names one integer.


class _Absent:
    def __repr__(self) -> str:
        return "<absent>"


ABSENT: Any = _Absent()  # `group=None` is a missing key, which is not the same as no argument.


class Batch:
    """Keeps whatever the members of a combinator would otherwise each work out."""

    __slots__ = ("_shared", "group", "mask", "sample_weight", "time", "y_pred", "y_true")

    def __init__(
        self, y_true: Any, y_pred: Any, sample_weight: Any, mask: Any, time: Any, group: Any
    ) -> None:
        self.y_true, self.y_pred, self.sample_weight = y_true, y_pred, sample_weight
        self.mask, self.time, self.group = mask, time, group
        self._shared: dict[Any, Any] = {}

    @property
    def arguments(self) -> tuple[Any, ...]:
        return self.y_true, self.y_pred, self.sample_weight, self.mask, self.time, self.group

    def shared(self, make: Callable[..., Shared], *arguments: Any) -> Shared:
        """`make(self, *arguments)`, worked out once."""
        key = make, *arguments
        found = self._shared.get(key)
        if found is None:
            found = self._shared[key] = make(self, *arguments)
        return found

    def forget(self) -> None:
        """What is shared refers back to the batch, which would keep the user's arrays until a collection."""
        self._shared.clear()

    def values(self, argument: str) -> Values:
        found = self._shared.get(argument)
        if found is None:
            found = self._shared[argument] = to_values(getattr(self, argument), argument)
        return found

    def float_type(self) -> FloatType:
        """Of `y_pred` as it came, which decides how a threshold is rounded."""
        values = self.values("y_pred")
        if isinstance(values, Column) or values.dtype.char not in "ef":
            return "float64"
        if values is not self.y_pred:
            sample = self.y_pred[0] if isinstance(self.y_pred, list | tuple) else self.y_pred
            name = str(getattr(sample, "dtype", ""))
            if name.endswith("float16"):
                return "bfloat16" if name.endswith("bfloat16") else "float16"
        return "float32" if values.dtype.char == "f" else "float16"


def to_values(value: Any, argument: str) -> Values:
    try:
        return convert(value)
    except (TypeError, ValueError, AttributeError, BufferError) as error:
        raise InputError(
            f"this {type(value).__name__} cannot be read as an array: {error}", argument
        ) from error


def to_numbers(values: Values, argument: str) -> Array:
    """Contiguity aside, as the kernels take them. A missing value becomes NaN."""
    if isinstance(values, Column):
        assert values.keys is not None
        for code, key in enumerate(values.keys):
            if key is not None and (isinstance(key, str | bytes) or not hasattr(key, "__float__")):
                rows = np.argwhere(np.atleast_1d(values.codes) == code)
                if len(rows):
                    raise InputError(f"{key!r} is not a number", argument, tuple(rows[0].tolist()))
        floats = [float(key) if hasattr(key, "__float__") else math.nan for key in values.keys]
        return np.asarray(np.array(floats).take(values.codes))
    if values.dtype.char in "fd":
        return values
    if values.dtype.kind == "M":
        raise InputError("these are times, not numbers", argument)
    if values.dtype.char == "e":
        return for_kernels(values)
    numbers = values.astype(np.float64)
    if argument == "y_pred" and values.itemsize > 4:  # Rounding could make different scores tie.
        rounded = (
            np.abs(numbers) > EXACT_FLOATS
            if values.dtype.kind in "iu"
            else (numbers < values) | (numbers > values)
        )
        if rounded.any():
            at = tuple(np.argwhere(np.atleast_1d(rounded))[0].tolist())
            raise InputError(
                f"{np.atleast_1d(values)[at]} does not fit a float64: convert or rescale it", argument, at
            )
    return numbers


def as_vector(shape: tuple[int, ...]) -> tuple[int, ...]:
    """A scalar is one row, and a column is a vector."""
    return shape[:1] if shape[1:] == (1,) else shape or (1,)


class Rows:
    """The rows of a batch that are neither masked nor ignored. Everything it returns is flat.

    `shape` has one item a row; `truth_shape` is the truth's own, which may have a class axis too.
    """

    __slots__ = ("batch", "kept", "shape", "size", "truth_shape", "weights")

    def __init__(
        self, batch: Batch, shape: tuple[int, ...], truth_shape: tuple[int, ...], keep: Array | None
    ) -> None:
        self.batch, self.shape, self.truth_shape = batch, shape, truth_shape
        self.kept = None if keep is None or keep.all() else keep.nonzero()[0]
        self.size = math.prod(shape) if self.kept is None else len(self.kept)
        self.weights = None if batch.sample_weight is None else self._read_weights()

    def pick(self, flat: Array) -> Array:
        return flat if self.kept is None else flat.take(self.kept, axis=0)

    def pick_column(self, column: Column) -> Column:
        return Column(self.pick(column.codes.ravel()), column.keys, column.tight and self.kept is None)

    def beside(self, values: Array, argument: str) -> Array:
        """A value for each row; a single one is not repeated."""
        if values.ndim == 0:
            return values.reshape(1)
        return self.pick(line_up(values, argument, self.shape, self.truth_shape))

    def refusal(self, reason: str, argument: str, index: int | None, *cell: int) -> InputError:
        """For the row that is `index` among the kept ones."""
        if index is None:
            return InputError(reason, argument)
        flat = index if self.kept is None else self.kept[index]
        return InputError(reason, argument, (*map(int, np.unravel_index(flat, self.shape)), *cell))

    def _read_weights(self) -> Array | None:
        weights = self.beside(
            to_numbers(self.batch.values("sample_weight"), "sample_weight"), "sample_weight"
        )
        if not self.size:
            return None
        if not kernels.tables.within(weights, 0.0, MAX_WEIGHT, False, math.nan):
            index = first_true(~((weights >= 0) & (weights.astype(np.float64) <= MAX_WEIGHT)))
            rule = (
                f"at most {MAX_WEIGHT}: scale them down"
                if 0 < weights[index] < np.inf
                else "finite and not negative"
            )
            raise self.refusal(
                f"{show(weights[index])} is no weight: weights are {rule}", "sample_weight", index
            )
        return weights if len(weights) == self.size else weights.repeat(self.size)


def read_mask(batch: Batch, shape: tuple[int, ...], truth_shape: tuple[int, ...]) -> Array | None:
    if batch.mask is None:
        return None
    mask = batch.values("mask")
    if isinstance(mask, Column) or mask.dtype != bool:
        numbers = np.atleast_1d(to_numbers(mask, "mask") if isinstance(mask, Column) else mask)
        wrong = np.argwhere((numbers != 0) & (numbers != 1))
        if len(wrong):
            at = tuple(wrong[0].tolist())
            raise InputError(f"{show(numbers[at])} is neither true nor false", "mask", at)
        mask = (numbers != 0).reshape(mask.shape)
    return line_up(mask, "mask", shape, truth_shape)


def line_up(values: Array, argument: str, shape: tuple[int, ...], truth_shape: tuple[int, ...]) -> Array:
    """Flat, with each value repeated over the trailing axes of `shape` that it lacks."""
    size, leading = math.prod(shape), values.shape
    if values.size == size and (leading in (shape, truth_shape) or not size):
        return values.ravel()
    while len(leading) > 1 and leading[-1] == 1:
        leading = leading[:-1]
    if leading != shape[: len(leading)]:
        raise InputError(
            f"its shape {values.shape} does not line up with the rows of y_true, {shape}", argument
        )
    return values.ravel().repeat(size // max(values.size, 1))


def first_true(flags: Array) -> int:
    return int(flags.argmax())


def show(value: Any) -> str:
    """A value as a message quotes it."""
    if isinstance(value, float | np.floating):
        return "NaN" if value != value else str(value)
    text = repr(value.item() if isinstance(value, np.generic) else value)
    return text if len(text) <= 120 else text[:117] + "..."
