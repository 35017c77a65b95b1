"""The decorators for kernels and their helpers."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streameval import forks

Array = NDArray[Any]

# Inside a kernel these convert machine numbers. They are not the NumPy scalars that the stubs describe.
float32: Any = np.float32
float64: Any = np.float64
int32: Any = np.int32
int64: Any = np.int64
uint8: Any = np.uint8
uint32: Any = np.uint32
uint64: Any = np.uint64


class LateModule:
    """Stands for a module that imports numba. Only kernels can use its functions."""

    def __init__(self, name: str) -> None:
        self.name = name


intrinsics: Any = LateModule("streameval.kernels.intrinsics")
simd: Any = LateModule("streameval.kernels.simd")


def helper(function: Callable[..., Any]) -> Any:
    """Mark a function that kernels call. It is inlined there, and Python can still call it."""
    vars(function)["is_helper"] = True
    return function


def in_any_order(function: Callable[..., Any]) -> Any:
    """Mark a helper whose float sums may be reordered. Unlike full fastmath, this keeps NaN checks."""
    vars(function)["fastmath"] = {"reassoc", "contract"}
    return helper(function)


class Kernel:
    """A loop over contiguous arrays, compiled once for each combination of argument types."""

    def __init__(self, function: Any, writes: tuple[str, ...], sized_by: str) -> None:
        self.function, self.writes, self.sized_by = function, writes, sized_by
        self.helpers: dict[str, Any] = {}  # They take the place of the globals with these names.
        self._dispatch: Any = _not_compiled
        self._entries: dict[Any, Callable[..., Any]] = {}

    def __call__(self, *arguments: Any) -> Any:
        try:
            return self._dispatch(*arguments)
        except TypeError:
            self.entry(*arguments)
            return self._dispatch(*arguments)

    def prepare(self, *idle: Any) -> Callable[..., Any]:
        """A C function that takes arguments of the same types. The `idle` ones must give it no work."""
        self(*idle)
        return self._dispatch

    def entry(self, *arguments: Any) -> Callable[..., Any]:
        """The machine code for exactly these types. It does not check them, so it must get no others."""
        types = _types_of(arguments)
        if types not in self._entries:
            with forks.loading, _collecting_afterwards():
                jit = forks.import_late("streameval.kernels.jit")
                earlier = None if self._dispatch is _not_compiled else self._dispatch
                self._dispatch, self._entries[types] = jit.compile_kernel(self, arguments, earlier)
        return self._entries[types]

    def using(self, **helpers: Any) -> "Kernel":
        """A new kernel, which calls these helpers instead of the ones of the same names."""
        other = Kernel(self.function, self.writes, self.sized_by)
        other.helpers = helpers
        return other


def kernel(*writes: str, sized_by: str = "") -> Callable[[Callable[..., Any]], Kernel]:
    """Make a `Kernel` that writes to the named arguments, and takes the other arrays read-only.

    It releases the GIL if the array `sized_by`, by default the first, is long.
    """
    return lambda function: Kernel(function, writes, sized_by or function.__code__.co_varnames[0])


@contextmanager
def _collecting_afterwards() -> Iterator[None]:
    """Compiling leaves cycles that hold the callers' frames, and so the user's batch.

    With the collector off they stay in its youngest generation, which is far cheaper to collect than all.
    """
    was_enabled = gc.isenabled()
    try:
        gc.disable()
        yield
    finally:
        if was_enabled:
            gc.enable()
            gc.collect(0)


def _not_compiled(*_: Any) -> Any:
    raise TypeError


def _types_of(value: Any) -> Any:
    if isinstance(value, np.ndarray):
        return value.dtype, value.ndim
    return (type(value), *map(_types_of, value)) if isinstance(value, tuple) else type(value)
