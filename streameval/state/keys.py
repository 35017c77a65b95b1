"""Keys as small integers: one index type serves learnt labels and groups."""

import math
import operator
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streameval import kernels
from streameval.state.entries import Array


class Column(NamedTuple):
    """One key a row: the integers in `codes` themselves, or positions in `keys`.

    A `tight` column lists no key that no row has.
    """

    codes: Array
    keys: Sequence[Any] | None = None
    tight: bool = True

    @property
    def shape(self) -> tuple[int, ...]:
        return self.codes.shape

    def distinct(self) -> tuple[Array, Sequence[Any]]:
        """The keys that occur, and each row's position among them. The column must be flat."""
        if self.keys is None:
            interner = Interner()
            codes = interner.number(self.codes)
            return codes, interner.pairs()[1].tolist()
        if self.tight:
            return self.codes, self.keys
        codes, examples = tighten(self.codes, len(self.keys))
        return codes, [self.keys[code] for code in self.codes.take(examples).tolist()]


class Texts(list[str]):
    """Keys that are known to be valid strings."""


def look_up(codes: dict[Any, int], keys: Sequence[Any]) -> bytes:
    """Each key's code as an int32, in half the time of np.fromiter. Raises KeyError."""
    found = operator.itemgetter(*keys)(codes) if len(keys) > 1 else [codes[key] for key in keys]
    return struct.pack(f"{len(keys)}i", *found)


def tighten(codes: Array, count: int) -> tuple[Array, Array]:
    """Codes below `count`, renumbered in order without gaps, and a row for each."""
    examples = np.full(count, -1)
    kernels.tables.find_examples(codes, examples)
    used = examples >= 0
    return (
        (codes, examples)
        if used.all()
        else (translate(codes, np.maximum(used.cumsum() - 1, 0)), examples[used])
    )


def translate(codes: Array, table: Array) -> Array:
    """`table[codes]`, without np.take's widening of the codes."""
    if len(codes) > 16 * len(table) and (table == np.arange(len(table))).all():
        return codes
    out = np.empty(len(codes), np.int32)
    kernels.tables.translate(codes, table.astype(np.int32, copy=False), out)
    return out


class Interner:
    """A hash table that numbers pairs of integers in order of first sight."""

    def __init__(self, capacity: int = 256) -> None:
        self.arrays = _hash_arrays(capacity)

    def __len__(self) -> int:
        return int(self.arrays[1][0, 0])

    @property
    def capacity(self) -> int:
        return len(self.arrays[1])

    def pairs(self) -> tuple[Array, Array]:
        """Copies of the major and minor halves."""
        stored = self.arrays[1][1 : len(self) + 1]
        return stored[:, 0].copy(), stored[:, 1].copy()

    def number(self, minors: Array, majors: Array | None = None) -> Array:
        return self.run(kernels.tables.intern, len(minors), minors, majors)

    def number_near(self, minors: Array, majors: Array | None = None) -> Array:
        """The same, and sooner where the pairs are few and close together. Majors are not negative."""
        low, high = kernels.tables.extent(minors)
        shape = high - low + 1, 1 if majors is None else kernels.tables.extent(majors)[1] + 1
        if math.prod(shape) > len(minors):
            return self.number(minors, majors)
        return self.run(
            kernels.tables.intern_near, len(minors), minors, majors, low, np.zeros(shape, np.int32)
        )

    def run(self, kernel: Callable[..., int], size: int, *arguments: Any) -> Array:
        """Run an interning kernel to the end, growing whenever it stops for room."""
        numbers, done = np.empty(size, np.int32), 0
        while (done := kernel(*arguments, *self.arrays, numbers, done)) < size:
            if done < 0:
                raise ValueError("a string column's offsets point outside its data")
            self.grow(self.capacity * (4 if self.capacity < 2**14 else 2))
        return numbers

    def grow(self, capacity: int) -> None:
        arrays, (majors, minors) = _hash_arrays(capacity), self.pairs()
        kernels.tables.intern(minors, majors, *arrays, np.empty(len(minors), np.int32), 0)
        self.arrays = arrays


def _hash_arrays(capacity: int) -> tuple[Array, Array]:
    """A collision costs a mispredicted branch, so buckets are mostly empty while they fit the cache."""
    buckets = capacity * (4 if capacity <= 2**14 else 2)
    return np.zeros(buckets, np.int32), np.zeros((capacity, 2), np.int64)


class KeyIndex:
    """Codes for keys, in order of learning. A key that nothing was counted for is never reported.

    That allows a shortcut: while all keys are integers below `small`, each is its own code.
    """

    def __init__(self, keys: Sequence[Any], limit: int, small: int) -> None:
        self._small = min(small, limit)
        self._codes: dict[Any, int] | range = range(0)
        self._kinds: set[Any] = set()
        self.learn(keys)
        self._ceiling = max(limit, len(self))

    def __len__(self) -> int:
        return len(self._codes)

    @property
    def keys(self) -> Sequence[Any]:
        return self._codes if isinstance(self._codes, range) else list(self._codes)

    @property
    def own_codes(self) -> range | None:
        """The keys, while each is its own code."""
        return self._codes if isinstance(self._codes, range) else None

    @property
    def is_full(self) -> bool:
        return len(self._codes) > self._ceiling

    @property
    def is_mixed(self) -> bool:
        return len(self._kinds) > 1

    def codes(self, column: Column) -> Array:
        if column.keys is None and self._covers(*kernels.tables.extent(column.codes)):
            return column.codes
        positions, keys = column.distinct()
        return translate(positions, self.learn(keys))

    def learn(self, keys: Sequence[Any]) -> Array:
        if not keys:
            return np.zeros(0, np.int64)
        if isinstance(self._codes, range):
            if kinds_of(keys) == {int} and None not in keys and self._covers(min(keys), max(keys)):
                return np.array(keys, np.int64)
            self._codes = dict(zip(self._codes, self._codes, strict=True))
        codes = self._codes
        try:
            return np.frombuffer(look_up(codes, keys), np.int32)
        except KeyError:
            self._kinds |= kinds_of(keys)
            return np.array([codes.setdefault(key, len(codes)) for key in keys], np.int64)

    def _covers(self, low: int, high: int) -> bool:
        if not isinstance(self._codes, range) or low < 0 or high >= self._small:
            return False
        if high >= len(self._codes):
            self._kinds.add(int)
            self._codes = range(min(power_of_two(high + 1), self._small))
        return True


def kinds_of(keys: Sequence[Any]) -> set[Any]:
    """`int`, `str`, or the length of a tuple. A missing key goes with any."""
    kinds: set[Any] = set(map(type, keys)) - {type(None)}
    if tuple in kinds:
        kinds = kinds - {tuple} | {len(key) for key in keys if type(key) is tuple}
    return kinds


def in_order(keys: Iterable[Any]) -> list[Any]:
    """Numbers, then text by code point, then tuples, then the missing key."""
    keys = list(keys)
    try:
        return sorted(keys)
    except TypeError:
        return sorted(keys, key=_order)


def _order(key: Any) -> tuple[int, Any]:
    if isinstance(key, tuple):
        return 2, tuple(map(_order, key))
    return (3, 0) if key is None else (int(isinstance(key, str)), key)


def power_of_two(size: int) -> int:
    return 1 << (size - 1).bit_length()
