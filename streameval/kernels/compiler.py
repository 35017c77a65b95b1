"""Compiles kernels safely: a cache file for each signature, and the GIL kept for short runs."""

import hashlib
import types
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numpy.typing import NDArray

from streameval import kernels

Array = NDArray[Any]

# Kernels allocate nothing, so they do without reference counts. A zero divisor is never passed.
_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
# Beside a busy thread, getting the GIL back costs far more than a short kernel does.
_RELEASE_GIL_FROM = 2**15
# numba watches only a kernel's own file, but kernels call helpers in other files.
_SOURCE_HASH = zlib.crc32(b"".join(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))))


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


class Kernel:
    """A compiled loop over contiguous, native arrays. The first argument's size says how long it runs.

    `short` and `long` are the bare dispatchers. They raise TypeError for a signature not yet compiled.
    """

    def __init__(self, function: Any, writes: tuple[str, ...]) -> None:
        self._function = function
        code = function.__code__
        self._written = [name in writes for name in code.co_varnames[: code.co_argcount]]
        self.short, self.long = numba.njit(function), numba.njit(function)

    def __call__(self, *arguments: Any) -> Any:
        dispatcher = self.long if arguments[0].size >= _RELEASE_GIL_FROM else self.short
        if dispatcher.overloads:
            try:
                return dispatcher(*arguments)
            except TypeError:
                pass
        self._compile(dispatcher, arguments)
        return dispatcher(*arguments)

    def prepare(self, idle: tuple[Any, ...], size: int) -> Callable[..., Any]:
        """The dispatcher for `size` items, ready to run no Python code. `idle` arguments do no work."""
        dispatcher = self.long if size >= _RELEASE_GIL_FROM else self.short
        if dispatcher.overloads:
            try:
                dispatcher(*idle)
                return dispatcher
            except TypeError:
                pass
        self._compile(dispatcher, idle)
        dispatcher(*idle)
        return dispatcher

    def _compile(self, dispatcher: Any, arguments: tuple[Any, ...]) -> None:
        signature = tuple(map(_type_of, arguments, self._written))
        nogil = dispatcher is self.long
        with kernels.compiling:
            if signature in dispatcher.overloads:
                return
            # Processes that cache two signatures under one name at once can swap their machine code.
            twin = types.FunctionType(self._function.__code__, self._function.__globals__)
            described = f"{signature}{nogil}{_SOURCE_HASH}"
            twin.__qualname__ = f"{twin.__name__}_{_digest(described)}"
            try:
                compiled = numba.njit(signature, cache=True, nogil=nogil, **_OPTIONS)(twin)
            except Exception:  # A damaged or unwritable cache raises whatever pickle or the disk does.
                compiled = numba.njit(signature, nogil=nogil, **_OPTIONS)(twin)
            dispatcher.add_overload(compiled.overloads[signature])
            dispatcher.disable_compile()


def kernel(*writes: str) -> Callable[[Callable[..., Any]], Kernel]:
    """Make a `Kernel` that writes to the named arrays. It takes the others read-only."""
    return lambda function: Kernel(function, writes)


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def _type_of(value: Any, written: bool) -> Any:
    found = numba.typeof(value)
    if not isinstance(found, numba.types.Array):
        return found
    return numba.types.Array(found.dtype, found.ndim, "C", readonly=not written)
