"""Converts any container to a NumPy array or a dictionary-coded column, without copying where possible."""

import functools
import importlib.util
import operator
import struct
import sys
from collections.abc import Callable, Iterator, Mapping, Set, ValuesView
from typing import Any

import numpy as np

from streameval import forks
from streameval.errors import InputError
from streameval.inputs import strings
from streameval.state.entries import Array
from streameval.state.keys import Column, Texts

Values = Array | Column
Converter = Callable[[Any], Any]

BFLOAT16 = np.dtype([("bfloat16", np.uint16)])  # NumPy has no such type, so these are its bits.
UNREADABLE = (TypeError, ValueError, AttributeError, BufferError)  # What conversions raise.

_ONE_CODE = np.zeros((), np.int64)
_SMALL_INTEGERS = {number: np.array(number) for number in range(1024)}
_ARROW_NUMBERS = ("Int", "UInt", "Float", "Double")
_ARROW_AS_STORED = ("arrow.bool8", "arrow.json", "arrow.fixed_shape_tensor", "ray.data.arrow_tensor")

converters: dict[type, Converter] = {}  # By the value's type.


def convert(value: Any) -> Values:
    """Raises one of `UNREADABLE` if the value cannot be an array, as with ragged lists."""
    if converter := converters.get(type(value)):
        return converter(value)
    converter = _BY_TYPE.get(type(value)) or _BY_LIBRARY.get(library_of(value), _from_other)
    if converter is _from_arrow and type(value).__name__.startswith(_ARROW_NUMBERS):
        converter = _from_arrow_numbers if hasattr(value, "null_count") else converter
    with forks.loading:  # Libraries import more of themselves at their first conversion.
        values = converter(value)
    converters[type(value)] = converter
    return values


def to_values(value: Any, argument: str) -> Values:
    try:
        return convert(value)
    except UNREADABLE as error:
        raise unreadable(value, argument, error) from error


def unreadable(value: Any, argument: str, error: Exception, fix: str = "") -> InputError:
    return InputError(f"this {type(value).__name__} cannot be read as an array: {error}{fix}", argument)


def library_of(value: Any) -> str:
    """The package of the value's class or of a base class, so that no framework has to be imported."""
    return _library_of_type(value.__class__)


@functools.lru_cache(256)
def _library_of_type(kind: type) -> str:
    if issubclass(kind, list | tuple):
        return "list"
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((package for package in packages if package in _BY_LIBRARY), "")


def _from_integer(number: int) -> Values:
    known = _SMALL_INTEGERS.get(number)  # Making two arrays takes a quarter of a scalar update's time.
    return _from_numpy(np.array(number)) if known is None else known


def _from_numpy(values: Any) -> Values:
    if type(values) is not np.ndarray:
        if hasattr(values, "mask") and values.mask.any():  # np.asarray would read the masked values.
            return _from_numpy(np.where(values.mask, None, values.data.astype(object)))  # type: ignore[call-overload]
        values = np.asarray(values)
    kind = values.dtype.kind
    if kind in "iubfM":
        return values if values.dtype.isnative else values.astype(values.dtype.newbyteorder("="))
    if kind == "U":
        return strings.from_fixed_width(values)
    if kind == "m":  # As a list they would be plain integers.
        raise TypeError("it holds durations")
    if values.dtype == BFLOAT16:
        return values
    if kind == "V" and values.dtype.names is None:  # From ml_dtypes.
        return values.view(BFLOAT16) if values.dtype.name == "bfloat16" else values.astype(np.float32)
    items = values.ravel().tolist()
    if values.ndim == 1 and items and isinstance(items[0], list | np.ndarray):
        return _from_list(items)
    return strings.from_objects(items).reshape(values.shape)


def _from_list(values: Any) -> Values:
    first = values[0] if values else None
    if isinstance(first, str):
        return strings.from_objects(values)
    if (found := _pack(values)) is None:
        found = np.asarray([convert(item) for item in values] if library_of(first) == "torch" else values)
    # NumPy would turn numbers that are mixed with text into text, and 64-bit ids into floats.
    is_changed = found.dtype.kind in "US"
    if found.dtype.char == "d" and (large := np.abs(found) >= 2**53).any():
        is_changed = not all(isinstance(item, float) for item in np.array(values, object)[large])
    return _from_numpy(np.array(values, object) if is_changed else found)


def _pack(values: Any) -> Array | None:
    """A list of Python numbers, or of equal rows of them. Much faster than np.asarray."""
    first = type(values[0]) if values else None
    if first is list:
        if {*map(type, values)} != {list} or len({*map(len, values)}) > 1:
            return None
        found = _pack(functools.reduce(operator.iadd, values, []))
        return None if found is None else found.reshape(len(values), -1, *found.shape[1:])
    for code in "BqQ" if first is int or first is bool else "d" if first is float else "":
        try:
            packed = bytearray(values) if code == "B" else struct.pack(f"{len(values)}{code}", *values)
        except (TypeError, ValueError, OverflowError, struct.error):
            continue
        found = np.frombuffer(packed, code)
        return found.astype(np.int64) if code == "B" else found  # The dtype must not vary with the values.
    return None


def _from_torch(tensor: Any) -> Values:
    torch = sys.modules["torch"]
    try:
        if tensor.dtype is not torch.bfloat16:  # It is common, and PyTorch takes long to raise an error.
            return (tensor.detach() if tensor.requires_grad else tensor).numpy()
    except (TypeError, RuntimeError):  # Of a type or layout that NumPy lacks, or on a device.
        pass
    if hasattr(tensor, "full_tensor"):
        if not all(placement.is_replicate() for placement in tensor.placements):
            raise TypeError(
                "its values are spread over ranks; pass .full_tensor() and do not merge the ranks, or, if"
                " it is sharded by rows alone, pass each argument's .to_local() and merge them"
            )
        return _from_torch(tensor.to_local())
    if tensor.layout != torch.strided:
        tensor = tensor.to_dense()
    if tensor.dtype is torch.bfloat16:
        return tensor.detach().view(torch.int16).numpy(force=True).view(BFLOAT16)
    if tensor.is_floating_point() and tensor.element_size() < 2:
        tensor = tensor.detach().float()
    return _from_numpy(tensor.numpy(force=True))


def _from_pandas(values: Any) -> Values:
    if not hasattr(values, "ndim") or values.ndim == 0:
        return _from_other(values)
    if values.ndim == 2:
        found = values.to_numpy()
        return _from_numpy(found) if found.dtype != object else _side_by_side(c for _, c in values.items())
    if isinstance(values.dtype, np.dtype):
        return _from_numpy(values.to_numpy())
    values = getattr(values, "array", values)
    if hasattr(values, "categories"):
        codes, keys = values.codes, values.categories.tolist()
        if codes.min(initial=0) < 0:
            return Column(np.where(codes < 0, len(keys), codes), [*keys, None], tight=False)
        return Column(codes, keys, tight=False)
    if getattr(values, "tz", None) is not None:
        return values.tz_convert(None).to_numpy()
    if getattr(values.dtype, "storage", None) == "pyarrow":
        return _from_arrow(values.__arrow_array__())
    if hasattr(values.dtype, "numpy_dtype") and not np.count_nonzero(values.isna()):
        return _from_numpy(values.to_numpy(values.dtype.numpy_dtype))
    return _from_numpy(np.where(values.isna(), None, np.asarray(values.astype(object))))  # type: ignore[call-overload]


def _from_polars(values: Any) -> Values:
    dtype = getattr(values, "dtype", None)
    if dtype is None:
        return _side_by_side(values.get_columns())
    name = type(dtype).__name__
    if name.startswith(("Int", "UInt", "Float")) and not (values.null_count() or name.endswith("128")):
        return values.to_numpy()
    if not dtype.is_integer() and ("pyarrow" in sys.modules or _import_arrow()):
        is_text = name == "String" and len(values) and not values.null_count()
        return strings.from_polars(values) if is_text else _from_arrow(values.to_arrow())
    if dtype.is_temporal():
        return _from_numpy(values.to_numpy())
    return _from_list(values.to_list())


def _import_arrow() -> bool:
    return bool(importlib.util.find_spec("pyarrow") and forks.import_late("pyarrow"))


def _from_arrow_numbers(values: Any) -> Values:
    # Unlike `to_numpy`, DLPack does not import pandas.
    return _from_arrow(values) if values.null_count else np.from_dlpack(values)


def _from_arrow(values: Any) -> Values:
    arrow = sys.modules["pyarrow"]
    if isinstance(values, arrow.Scalar):
        return convert(values.as_py())
    if isinstance(values, arrow.Table | arrow.RecordBatch):
        return _side_by_side(values.columns)
    kind, test = values.type, arrow.types
    if isinstance(values, arrow.ChunkedArray):
        if values.num_chunks > 1 and test.is_dictionary(kind) and kind.index_type.bit_width < 32:
            values = values.cast(arrow.dictionary("int32", kind.value_type))  # For the chunks' union.
        return _from_arrow(values.chunk(0) if values.num_chunks == 1 else values.combine_chunks())
    if hasattr(kind, "extension_name"):
        return _from_arrow_extension(values)
    if (test.is_integer(kind) or test.is_float32(kind) or test.is_float64(kind)) and not values.null_count:
        return np.from_dlpack(values)
    if test.is_dictionary(kind):
        is_extension = hasattr(kind.value_type, "extension_name")
        keys = [*(to_list(values.dictionary) if is_extension else values.dictionary.to_pylist()), None]
        codes = values.indices
        if values.null_count or test.is_uint64(codes.type):
            codes = codes.cast("int64").fill_null(len(keys) - 1)
        return Column(np.from_dlpack(codes), keys, tight=False)
    if test.is_floating(kind) or test.is_date(kind) or (test.is_timestamp(kind) and values.null_count):
        return values.to_numpy(zero_copy_only=False)
    if test.is_timestamp(kind):
        return np.from_dlpack(values.view("int64")).view(f"M8[{kind.unit}]")
    if test.is_string_view(kind):
        return _from_arrow(values.cast("large_string"))
    if values.null_count or test.is_decimal(kind):
        is_flat = kind.num_fields == 0 and not test.is_null(kind)
        return _from_arrow(values.dictionary_encode()) if is_flat else _from_list(values.to_pylist())
    if test.is_boolean(kind):
        return np.from_dlpack(values.cast("uint8")).view(bool)
    if len(values) and (test.is_string(kind) or test.is_large_string(kind)):
        return strings.from_arrow(values, np.int32 if test.is_string(kind) else np.int64)
    if len(values) and hasattr(values, "value_lengths") and len(values.value_lengths().unique()) == 1:
        flat = _from_arrow(values.flatten())
        if not isinstance(flat, Column):
            return flat.reshape(len(values), -1, *flat.shape[1:])
    return _from_list(values.to_pylist())


def _from_arrow_extension(values: Any) -> Values:
    """Most extension types mean something other than their storage: a period is stored as an integer."""
    name = values.type.extension_name
    if name.startswith(_ARROW_AS_STORED):
        stored = _from_arrow(values.storage)
        return stored != 0 if name == "arrow.bool8" and isinstance(stored, np.ndarray) else stored
    if name == "arrow.uuid":
        return strings.from_objects(values.to_pylist())
    if name.startswith("pandas."):
        return _from_pandas(values.to_pandas())
    raise TypeError(f"its type is the extension {name}; convert it to numbers, text or timestamps")


def to_list(values: Any) -> list[Any]:
    """The items of a column."""
    found = convert(values)
    return [found.keys[code] for code in found.codes] if isinstance(found, Column) else found.tolist()


def _side_by_side(columns: Any) -> Values:
    converted = [convert(column) for column in columns]
    if len(converted) == 1:
        return converted[0]
    unpacked = [np.array(c.keys, object)[c.codes] if isinstance(c, Column) else c for c in converted]
    return _from_numpy(np.stack(unpacked, axis=1))


def _from_other(values: Any) -> Values:
    if hasattr(values, "__cuda_array_interface__") and hasattr(values, "get"):  # CuPy refuses np.asarray.
        values = values.get()
    elif hasattr(values, "__dlpack__") and not hasattr(values, "__array__"):
        on_host = values.__dlpack_device__()[0] == 1
        try:
            values = np.from_dlpack(values) if on_host else np.from_dlpack(values, device="cpu")
        except RuntimeError as error:  # For a type that NumPy lacks; newer releases raise BufferError.
            raise BufferError(error) from error
    elif isinstance(values, Iterator | Set | Mapping | ValuesView):
        raise TypeError("give a list, or an array")
    elif isinstance(values, str):
        return _from_text(values)
    return _from_numpy(np.asarray(values))


def _from_text(text: str) -> Values:
    return Column(_ONE_CODE, Texts((text,)) if type(text) is str and text.isascii() else [text])


_BY_TYPE: dict[type, Converter] = {
    int: _from_integer,
    float: np.array,
    str: _from_text,
    np.str_: _from_text,
    Column: lambda column: column,
}
_BY_LIBRARY: dict[str, Converter] = {
    "jaxlib": lambda array: _from_numpy(np.asarray(array)),
    "list": _from_list,
    "numpy": _from_numpy,
    "pandas": _from_pandas,
    "polars": _from_polars,
    "pyarrow": _from_arrow,
    "scipy": lambda matrix: _from_numpy(matrix.toarray()),
    "torch": _from_torch,
}
