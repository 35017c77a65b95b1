"""Columns of text or other objects, coded so that each distinct value is looked at once."""

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from streameval.kernels import text
from streameval.state.entries import Array
from streameval.state.keys import Column, Interner, Texts, compile_kernels, look_up, tighten

_KERNEL_PAYS_FROM = 1024
_DISTINCT = 2048  # The initial capacity for a column's distinct strings.


def from_objects(items: Sequence[Any]) -> Column:
    _compile_kernels()
    if len(items) >= _KERNEL_PAYS_FROM and isinstance(items[0], str):
        try:
            data = np.frombuffer(("\0".join(items) + "\0").encode(), np.uint8)
        except (TypeError, UnicodeError):  # Not all text: a dict takes anything.
            data = np.zeros(0, np.uint8)
        offsets = np.concatenate([[0], (data == 0).nonzero()[0] + 1])
        if len(offsets) == len(items) + 1:
            codes, examples = _code(offsets, 1, data)
            return Column(codes, [items[row] for row in examples.tolist()])
    keys = list(dict.fromkeys(items))
    code_of = dict(zip(keys, range(len(keys)), strict=True))
    return Column(look_up(code_of, items), keys)


def from_fixed_width(values: Array) -> Column:
    flat = values.ravel()
    if len(flat) < _KERNEL_PAYS_FROM:
        return from_objects(flat.tolist()).reshape(values.shape)
    characters = flat.view(np.uint32)
    data = characters.astype(np.uint8) if characters.max() < 256 else characters.view(np.uint8)
    codes, examples = _code(np.arange(0, len(data) + 1, len(data) // len(flat)), 0, data)
    return Column(codes.reshape(values.shape), flat[examples].tolist())


def from_arrow(values: Any, offset_type: type) -> Column:
    offsets, data = _buffers(values, offset_type)
    codes, examples = _code(offsets, 0, data)
    joined = data[offsets[0] : offsets[-1]].tobytes()  # Slices of bytes decode fastest.
    starts, stops = ((offsets[at] - offsets[0]).tolist() for at in (examples, examples + 1))
    return Column(
        codes, Texts([joined[start:stop].decode() for start, stop in zip(starts, stops, strict=True)])
    )


def from_polars(values: Any) -> Column:
    """Of a series of text with no nulls."""
    _compile_kernels()
    values, levels = values.rechunk(), sys.modules["polars"].CompatLevel
    views = values.to_arrow(compat_level=levels.newest())
    words = np.frombuffer(views.buffers()[1], np.int64, 2 * len(views), 16 * views.offset).reshape(-1, 2)
    try:
        interner = Interner(_DISTINCT)
        codes, examples = tighten(interner.run(text.intern_views, len(words), words), len(interner))
    except ValueError:  # Some text lies outside its view.
        offsets, data = _buffers(values.to_arrow(compat_level=levels.oldest()), np.int64)
        codes, examples = _code(offsets, 0, data)
    return Column(codes, Texts(values.gather(examples).to_list()))


def _buffers(values: Any, offset_type: type) -> tuple[Array, Array]:
    _, offsets, data = values.buffers()
    own: Array = np.frombuffer(offsets, offset_type)[values.offset : values.offset + len(values) + 1]
    return own, np.frombuffer(data or b"", np.uint8)


def _code(offsets: Array, gap: int, data: Array) -> tuple[Array, Array]:
    """Each string's code, and a row for each code."""
    compile_kernels()
    interner = Interner(_DISTINCT)
    codes = interner.run(text.intern, len(offsets) - 1, offsets, gap, data)
    return tighten(codes, len(interner))


@functools.cache
def _compile_kernels() -> None:
    """Before the first column, which may be too short to need them."""
    _code(np.zeros(1, np.int64), 0, np.zeros(0, np.uint8))
