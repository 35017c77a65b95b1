"""Whatever holds the values, as a NumPy array or a coded column; without a copy where that can be."""

import functools
import importlib.util
import math
import operator
import struct
import sys
from collections.abc import Callable, Iterator, Mapping, Set, ValuesView
from typing import Any

import numpy as np

from streameval import kernels
from streameval.inputs import strings
from streameval.state.entries import Array
from streameval.state.keys import Column

Values = Array | Column

# The types of numbers that the fast routes take, and what each becomes for the kernels.
KERNEL_TYPES: dict[np.dtype[Any], np.dtype[Any]] = {
    np.dtype(order + code): np.dtype("f" if code == "e" else code)
    for order in "<>"
    for code in "?bhilqBHIefd"
}
READY = frozenset(KERNEL_TYPES.values())  # These need no `for_kernels`.
FLOATS: dict[np.dtype[Any], Any] = {dtype: dtype.name for dtype in KERNEL_TYPES if dtype.kind == "f"}

_converters: dict[type, Callable[[Any], Values]] = {}


def convert(value: Any) -> Values:
    """Raises TypeError or ValueError for what is no array, such as ragged lists."""
    converter = _converters.get(type(value))
    if converter is None:
        converter = _converters[type(value)] = _CONVERTERS.get(library_of(value), _from_other)
    return converter(value)


def for_kernels(values: Array) -> Array:
    """Numbers of one of `KERNEL_TYPES`, in the machine's byte order and without half precision."""
    if values.dtype.char != "e":
        return values.astype(KERNEL_TYPES[values.dtype], copy=False)
    if values.size < 64 or not values.dtype.isnative:
        return values.astype(np.float32)
    widened = np.empty(values.shape, np.float32)
    kernels.tables.widen_halves(values.ravel().view(np.uint16), widened.ravel())
    return widened


def pack(values: Any, most: float = math.inf) -> Array | None:
    """A list of at most so many Python numbers, or of equal rows of them. Much faster than np.asarray."""
    first = type(values[0]) if 0 < len(values) <= most else None
    if first is list:
        flat, width = values[0], len(values[0])
        if len(values) > 1:
            if len(values) * width > most or {*map(type, values)} != {list} or {*map(len, values)} != {width}:
                return None
            flat = functools.reduce(operator.iadd, values, [])
        found = pack(flat, most) if width and type(flat[0]) is not list else None
        return None if found is None else found.reshape(-1, width)
    for code in "BqQ" if first is int or first is bool else "d" if first is float else "":
        try:
            packed = bytearray(values) if code == "B" else struct.pack(f"{len(values)}{code}", *values)
        except (TypeError, ValueError, OverflowError, struct.error):
            continue
        return np.frombuffer(packed, code)
    return None


def has_arrow() -> bool:
    return "pyarrow" in sys.modules or importlib.util.find_spec("pyarrow") is not None


def library_of(value: Any) -> str:
    """The package of the value's class or of a base class, so that no framework has to be imported."""
    return library_of_type(value.__class__)


@functools.lru_cache(256)
def library_of_type(kind: type) -> str:
    if issubclass(kind, list | tuple):
        return "column" if kind is Column else "list"
    packages = (base.__module__.partition(".")[0] for base in kind.__mro__)
    return next((package for package in packages if package in _CONVERTERS), "")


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
    if kind == "V" and values.dtype.names is None:  # bfloat16 and its kin, from ml_dtypes.
        return values.astype(np.float32)
    items = values.ravel().tolist()
    if values.ndim == 1 and items and isinstance(items[0], list | np.ndarray):
        return _from_list(items)
    column = strings.from_objects(items)
    return column._replace(codes=column.codes.reshape(values.shape))


def _from_list(values: Any) -> Values:
    first = values[0] if values else None
    if isinstance(first, str):
        return strings.from_objects(values)
    if library_of(first) == "torch":
        values = [convert(item) for item in values]
    found = pack(values)
    if found is None:
        found = np.asarray(values)
    # NumPy would turn numbers that are mixed with text into text, and 64-bit ids into floats.
    is_changed = found.dtype.kind in "US"
    if found.dtype.char == "d" and (large := (np.abs(found) >= 2**53) & np.isfinite(found)).any():
        is_changed = not all(isinstance(item, float) for item in np.array(values, object)[large])
    return _from_numpy(np.array(values, object) if is_changed else found)


def _from_torch(tensor: Any) -> Values:
    if tensor.layout != sys.modules["torch"].strided:
        tensor = tensor.to_dense()
    if tensor.is_floating_point() and tensor.element_size() < 4:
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
            return Column(codes + np.int64(1), [None, *keys], tight=False)
        return Column(codes, keys, tight=False)
    if getattr(values, "tz", None) is not None:
        return values.tz_convert(None).to_numpy()
    if getattr(values.dtype, "storage", None) == "pyarrow":
        return _from_arrow(values.__arrow_array__())
    if hasattr(values.dtype, "numpy_dtype") and not values.isna().any():
        return _from_numpy(values.to_numpy(values.dtype.numpy_dtype))
    return _from_numpy(np.where(values.isna(), None, np.asarray(values.astype(object))))  # type: ignore[call-overload]


def _from_polars(values: Any) -> Values:
    if not hasattr(values, "dtype"):
        return _side_by_side(values.get_columns())
    dtype = values.dtype
    if (dtype.is_integer() or dtype.is_float()) and not (values.null_count() or str(dtype).endswith("128")):
        return values.to_numpy()
    if not dtype.is_integer() and has_arrow():
        is_text = dtype == sys.modules["polars"].String and len(values) and not values.null_count()
        return strings.from_polars(values) if is_text else _from_arrow(values.to_arrow())
    if dtype.is_temporal():
        return _from_numpy(values.to_numpy())
    return _from_list(values.to_list())


def _from_arrow(values: Any) -> Values:
    arrow = sys.modules["pyarrow"]
    if isinstance(values, arrow.Scalar):
        return convert(values.as_py())
    if isinstance(values, arrow.Table | arrow.RecordBatch):
        return _side_by_side(values.columns)
    if isinstance(values, arrow.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    values = getattr(values, "storage", values)
    kind, test = values.type, arrow.types
    if (test.is_integer(kind) or test.is_float32(kind) or test.is_float64(kind)) and not values.null_count:
        return np.from_dlpack(values)  # Unlike `to_numpy`, it does not import pandas.
    if test.is_dictionary(kind):
        keys = [*values.dictionary.to_pylist(), None]
        codes = values.indices.cast("int64").fill_null(len(keys) - 1) if values.null_count else values.indices
        return Column(np.from_dlpack(codes), keys, tight=False)
    if test.is_floating(kind) or test.is_date(kind) or (test.is_timestamp(kind) and values.null_count):
        return values.to_numpy(zero_copy_only=False)
    if test.is_timestamp(kind):
        return np.from_dlpack(values.view("int64")).view(f"M8[{kind.unit}]")
    if test.is_string_view(kind):
        return _from_arrow(values.cast("large_string"))
    if values.null_count:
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


def _side_by_side(columns: Any) -> Values:
    converted = [convert(column) for column in columns]
    if len(converted) == 1:
        return converted[0]
    unpacked = [np.array(c.keys, object)[c.codes] if isinstance(c, Column) else c for c in converted]
    return _from_numpy(np.stack(unpacked).swapaxes(0, 1))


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
        return Column(np.zeros((), np.int64), [values])
    return _from_numpy(np.asarray(values))


_CONVERTERS: dict[str, Callable[[Any], Values]] = {
    "jaxlib": _from_other,
    "column": lambda column: column,
    "list": _from_list,
    "numpy": _from_numpy,
    "pandas": _from_pandas,
    "polars": _from_polars,
    "pyarrow": _from_arrow,
    "scipy": lambda matrix: matrix.toarray(),
    "torch": _from_torch,
}
