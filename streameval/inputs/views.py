"""What the fast routes take: an array, a list or `Categories`. A value with no cheap view stays as it is.

The general route reads the value itself, so a view may turn a missing number into NaN:
no fast route counts one.
"""

import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streameval.inputs.arrays import has_arrow, library_of_type, pack
from streameval.inputs.backends import Jax
from streameval.inputs.labels import Labels
from streameval.state.entries import Array

MOST_LISTED = 1024  # In a longer column, a kernel finds the distinct keys sooner than Python can.
_MOST_CATEGORIES = 4096
_POLARS_NUMBERS = frozenset(
    [f"{kind}{bits}" for kind in ("Int", "UInt") for bits in (8, 16, 32, 64)]
    + ["Float32", "Float64", "Boolean"]
)
_ARROW_NUMBERS = ("Int", "UInt", "Float", "Double")
_ARROW_TEXTS = ("StringArray", "LargeStringArray", "StringViewArray")


class Limits(NamedTuple):
    """A view copies at most `values`, and hides no column names that one of `labels` would refuse."""

    values: int
    labels: Sequence[Labels]


Viewer = Callable[[Any, Limits], Any]


class Categories:
    """Positions in `keys`, whose last item is None, so that -1 is a missing value."""

    __slots__ = ("codes", "keys")

    def __init__(self, codes: Array, keys: tuple[Any, ...]) -> None:
        self.codes, self.keys = codes, keys

    def __len__(self) -> int:
        return len(self.codes)


class _Viewers(dict[type, Viewer]):
    def __missing__(self, kind: type) -> Viewer:
        return self.setdefault(kind, _viewer_for(kind))


viewers = _Viewers()  # By the value's type.


def _viewer_for(kind: type) -> Viewer:
    library, name = library_of_type(kind), kind.__name__
    if kind in (set, frozenset):
        return lambda tags, _: [tags]
    if library == "pyarrow":
        if name.startswith(_ARROW_NUMBERS) and hasattr(kind, "__dlpack__"):
            return _arrow_numbers
        return _arrow_texts if name in _ARROW_TEXTS else _BY_NAME.get((library, name), _as_it_is)
    return _BY_NAME.get((library, name)) or _BY_LIBRARY.get(library, _as_it_is)


def _as_it_is(value: Any, _: Limits) -> Any:
    return value


def _list(values: Any, limits: Limits) -> Any:
    found = pack(values, limits.values)
    return values if found is None else found


def _torch(tensor: Any, _: Limits) -> Any:
    try:
        return (tensor.detach() if tensor.requires_grad else tensor).numpy() if tensor.is_cpu else tensor
    except (TypeError, RuntimeError):  # Of a type that NumPy lacks.
        return tensor


def _jax(array: Any, _: Limits) -> Any:
    try:
        return array if Jax.is_remote(array) else np.asarray(array)
    except TypeError:  # Inside `jit`.
        return array


def _pandas_series(values: Any, _: Limits) -> Any:
    dtype = values.dtype
    if isinstance(dtype, np.dtype):
        return values.to_numpy()
    if type(dtype).__name__ == "CategoricalDtype":
        keys = _keys_of(dtype.categories)
        return values if keys is None else Categories(values.values.codes, keys)
    if dtype.kind not in "iubf" or not hasattr(dtype, "numpy_dtype"):
        return values.tolist() if dtype.type is str and len(values) <= MOST_LISTED else values
    held = values.values
    return values if np.count_nonzero(held.isna()) else held.to_numpy(dtype.numpy_dtype)


_known_categories: dict[int, tuple[Any, tuple[Any, ...]]] = {}  # Kept alive, so that their ids stay theirs.


def _keys_of(categories: Any) -> tuple[Any, ...] | None:
    """Listing an index takes longer than counting a small batch, and a column's slices share theirs."""
    found = _known_categories.get(id(categories))
    if found is None:
        if len(categories) > _MOST_CATEGORIES:
            return None
        if len(_known_categories) > 8:
            _known_categories.clear()
        found = _known_categories[id(categories)] = categories, (*categories.tolist(), None)
    return found[1]


def _pandas_frame(frame: Any, limits: Limits) -> Any:
    return frame.values if _is_plain(frame.shape, frame.columns, limits) else frame


def _polars_frame(frame: Any, limits: Limits) -> Any:
    kinds = set(map(type, frame.dtypes))
    alike = len(kinds) == 1 and kinds.pop().__name__ in _POLARS_NUMBERS
    return frame.to_numpy(order="c") if alike and _is_plain(frame.shape, frame.columns, limits) else frame


def _is_plain(shape: tuple[int, int], names: Any, limits: Limits) -> bool:
    for labels in limits.labels:
        if labels.would_misread(names):
            return False
    return shape[0] * shape[1] <= limits.values


def _polars_series(values: Any, limits: Limits) -> Any:
    kind = type(values.dtype).__name__
    if kind in _POLARS_NUMBERS:
        return values if values.null_count() else values.to_numpy()
    if kind in ("String", "Categorical", "Enum") and len(values) <= MOST_LISTED:
        return values.to_list()
    if kind == "Enum" and has_arrow():
        found = _arrow_categories(values.to_arrow(), limits)
        return found if type(found) is Categories else values
    return values


def _arrow_numbers(values: Any, _: Limits) -> Any:
    return values if values.null_count else np.from_dlpack(values)


def _arrow_texts(values: Any, _: Limits) -> Any:
    return values.to_pylist() if len(values) <= MOST_LISTED else values


def _arrow_categories(values: Any, _: Limits) -> Any:
    if values.null_count or len(values.dictionary) > _MOST_CATEGORIES or values.dictionary.type.num_fields:
        return values
    return Categories(np.from_dlpack(values.indices), (*values.dictionary.to_pylist(), None))


def _arrow_chunks(values: Any, limits: Limits) -> Any:
    if values.num_chunks == 1:
        whole = values.chunk(0)
    elif len(values) <= limits.values and sys.modules["pyarrow"].types.is_primitive(values.type):
        whole = values.combine_chunks()
    else:
        return values
    return viewers[type(whole)](whole, limits)


_BY_LIBRARY: dict[str, Viewer] = {"jaxlib": _jax, "torch": _torch}
_BY_NAME: dict[tuple[str, str], Viewer] = {
    ("list", "list"): _list,
    ("list", "tuple"): _list,
    ("pandas", "DataFrame"): _pandas_frame,
    ("pandas", "Series"): _pandas_series,
    ("polars", "DataFrame"): _polars_frame,
    ("polars", "Series"): _polars_series,
    ("pyarrow", "ChunkedArray"): _arrow_chunks,
    ("pyarrow", "DictionaryArray"): _arrow_categories,
}
