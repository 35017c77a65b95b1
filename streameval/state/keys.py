"""Keys as small integers: one index type serves learnt labels and groups."""

import functools
import operator
import struct
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from streameval.kernels import keys as kernels
from streameval.state.entries import Array

_NO_MAJOR = np.zeros(1, np.int64)


class Column:
    """Dictionary-coded values: `codes` are positions in `keys`. If `tight`, every key occurs in some row."""

    __slots__ = ("codes", "keys", "shape", "tight")
    dtype = np.dtype([("key", object)])  # A marker that equals no real array's dtype.

    def __init__(self, codes: Array, keys: Sequence[Any], tight: bool = True) -> None:
        self.codes, self.keys, self.shape, self.tight = codes, keys, codes.shape, tight

    def __getitem__(self, rows: Any) -> "Column":
        return Column(self.codes[rows], self.keys, tight=False)

    def reshape(self, shape: tuple[int, ...]) -> "Column":
        return Column(self.codes.reshape(shape), self.keys, self.tight)


class Distinct(NamedTuple):
    """The keys that occur, and each row's position among them."""

    codes: Array
    keys: Sequence[Any]


class Texts(list[str]):
    """Keys that are known to be valid strings."""


def distinct(values: Array | Column) -> Distinct:
    """Of a column or of integers. The codes are flat."""
    if not isinstance(values, Column):
        interner = Interner()
        return Distinct(interner.number(to_int64(values)), interner.pairs()[1].tolist())
    if values.tight:
        return Distinct(values.codes.ravel(), values.keys)
    codes, examples = tighten(to_int64(values.codes), len(values.keys))
    return Distinct(codes, [values.keys[code] for code in values.codes.take(examples).tolist()])


def to_int64(integers: Array) -> Array:
    """Flat. With one type, the kernels for keys are compiled once."""
    return integers.astype(np.int64, copy=False).ravel()


def look_up(codes: dict[Any, int], keys: Sequence[Any]) -> Array:
    """Each key's code, in half the time of np.fromiter. Raises KeyError."""
    found = operator.itemgetter(*keys)(codes) if len(keys) > 1 else [codes[key] for key in keys]
    return np.frombuffer(struct.pack(f"{len(keys)}q", *found), np.int64)


def tighten(codes: Array, count: int) -> tuple[Array, Array]:
    """Codes below `count`, renumbered in order without gaps, and a row for each."""
    examples = np.full(count, -1)
    kernels.find_examples(codes, examples)
    used = examples >= 0
    return (codes, examples) if used.all() else (translate(codes, used.cumsum() - 1), examples[used])


def translate(codes: Array, table: Array, first: int = 0) -> Array:
    """`table[codes - first]`, several times faster. Codes beyond either end get the last item."""
    out = np.empty(codes.size, np.int64)
    kernels.translate(codes.ravel(), first, table, out)
    return out


@functools.cache
def compile_kernels() -> None:
    """Compile all the key kernels up front, since which of them a batch needs depends on its values."""
    codes = Interner().number(_NO_MAJOR)
    kernels.extent(translate(tighten(codes, 1)[0], codes))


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

    def number(self, minors: Array, majors: Array = _NO_MAJOR) -> Array:
        """There is one major for each minor, or one for all."""
        return self.run(kernels.intern, len(minors), minors, majors)

    def run(self, kernel: Callable[..., int], size: int, *arguments: Any) -> Array:
        """Run an interning kernel to the end, growing whenever it stops for room."""
        numbers, done = np.empty(size, np.int64), 0
        while (done := kernel(*arguments, *self.arrays, numbers, done)) < size:
            if done < 0:
                raise ValueError("a string column's offsets point outside its data")
            self.grow(self.capacity * (4 if self.capacity < 2**14 else 2))
        return numbers

    def grow(self, capacity: int) -> None:
        arrays, (majors, minors) = _hash_arrays(capacity), self.pairs()
        kernels.intern(minors, majors, *arrays, np.empty(len(minors), np.int64), 0)
        self.arrays = arrays


def _hash_arrays(capacity: int) -> tuple[Array, Array]:
    """A collision costs a mispredicted branch, so buckets are mostly empty while they fit the cache."""
    buckets = capacity * (4 if capacity <= 2**14 else 2)
    return np.zeros(buckets, np.int32), np.zeros((capacity, 2), np.int64)


class KeyIndex:
    """Codes for keys, in order of learning. A key that nothing was counted for is never reported.

    So learning changes nothing that can be seen, and while all keys are integers below `small`, each can be
    its own code.
    """

    def __init__(self, keys: Sequence[Any], limit: int, small: int) -> None:
        self._small = min(small, limit)
        self._codes: dict[Any, int] | range = range(0)
        self._kinds: set[Any] = set()
        self.learn(keys)
        self._most = max(limit, len(self))  # Merging may have passed the limit.

    def __len__(self) -> int:
        return len(self._codes)

    @property
    def keys(self) -> Sequence[Any]:
        return self._codes if isinstance(self._codes, range) else list(self._codes)

    @property
    def is_full(self) -> bool:
        return len(self._codes) > self._most

    @property
    def is_mixed(self) -> bool:
        return len(self._kinds) > 1

    def code_of(self, key: Any) -> int | None:
        if isinstance(self._codes, range):
            return key if type(key) is int and key in self._codes else None
        return self._codes.get(key)

    def learn(self, keys: Sequence[Any]) -> Array:
        """Each key's code."""
        if not keys:
            return np.zeros(0, np.int64)
        if isinstance(self._codes, range):
            if set(map(type, keys)) == {int} and self.learn_range(min(keys), max(keys)):
                return np.array(keys, np.int64)
            self._codes = dict(zip(self._codes, self._codes, strict=True))
        codes = self._codes
        try:
            return look_up(codes, keys)
        except KeyError:
            self._kinds |= kinds_of(keys)
            return np.array([codes.setdefault(key, len(codes)) for key in keys], np.int64)

    def learn_range(self, low: int, high: int) -> bool:
        """Make the integers from `low` to `high` their own codes, if they can be."""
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


def has_parts(key: Any, parts: int) -> bool:
    """Whether the key has this many parts. A key of one part is not a tuple."""
    return len(key) == parts > 1 if type(key) is tuple else parts == 1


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
