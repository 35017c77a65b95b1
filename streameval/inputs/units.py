"""Units, such as users or images, as buckets. The hash is part of the format, so it can never change."""

import zlib
from typing import Any

import numpy as np

from streameval.inputs.arrays import to_values
from streameval.inputs.label_values import NotALabel, to_integers, to_key, to_keys
from streameval.kernels.compiler import kernel, uint64
from streameval.state.entries import Array
from streameval.state.keys import Column, distinct


@kernel("out")
def hash_into(ids: Array, buckets: int, out: Array) -> None:
    """Pick buckets by the high bits of SplitMix64, so that regular ids spread as evenly as random ones."""
    for row in range(min(len(ids), len(out))):
        mixed = uint64(ids[row]) + uint64(0x9E3779B97F4A7C15)
        mixed = (mixed ^ (mixed >> uint64(30))) * uint64(0xBF58476D1CE4E5B9)
        mixed = (mixed ^ (mixed >> uint64(27))) * uint64(0x94D049BB133111EB)
        out[row] = (mixed >> uint64(32)) * uint64(buckets) >> uint64(32)


def read_units(unit: Any) -> tuple[Array, Column | None]:
    """An integer per unit. If some are invalid, also the units as given, to check those of counted rows."""
    given = to_integers(to_values(unit, "unit"))
    if not isinstance(given, Column):
        return given.astype(np.int64, copy=False), None
    codes, found = distinct(given)
    keys = to_keys(found)
    ids = np.array([_id_of(key) for key in keys], np.uint64).view(np.int64)
    all_valid = keys is found or all(map(_is_unit, keys))
    return ids.take(codes).reshape(given.shape), None if all_valid else given


def are_no_units(given: Column) -> Array:
    codes, keys = distinct(given)
    return ~np.array([_is_unit(key) for key in to_keys(keys)]).take(codes).reshape(given.shape)


def why_no_unit(value: Any) -> str:
    return getattr(to_key(value), "reason", "it is missing: give the row a unit of its own, or mask it")


def _is_unit(key: Any) -> bool:
    return not (key is None or isinstance(key, NotALabel))


def _id_of(key: Any) -> int:
    return zlib.crc32(key.encode()) if type(key) is str else key % 2**64 if _is_unit(key) else 0
