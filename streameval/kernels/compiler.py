"""Kernels compile for each signature that they meet, and keep the GIL for short runs."""

from collections.abc import Callable
from typing import Any

import numba
from numpy.typing import NDArray

from streameval import kernels
from streameval.kernels.cache import compile_one

Array = NDArray[Any]

# Kernels allocate nothing, so they do without reference counts. A zero divisor is never passed.
_OPTIONS = {"_nrt": False, "error_model": "numpy"}
# Beside a busy thread, getting the GIL back costs far more than a short kernel does.
_RELEASE_GIL_FROM = 2**15


def helper(function: Callable[..., Any]) -> Any:
    """A function that only kernels call."""
    return numba.njit(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)(function)


class Kernel:
    """A compiled loop over contiguous, native arrays. The first argument's size says how long it runs."""

    def __init__(self, function: Any, writes: tuple[str, ...], in_any_order: bool) -> None:
        self._options = _OPTIONS | ({"fastmath": {"reassoc", "contract"}} if in_any_order else {})
        self._function, code = function, function.__code__
        self._written = [name in writes for name in code.co_varnames[: code.co_argcount]]
        self.inline = helper(function)  # For other kernels to call.
        # They raise TypeError for a signature that is not compiled yet.
        self._short, self._long = numba.njit(function), numba.njit(function)
        self._short._can_compile = self._long._can_compile = False

    def __call__(self, *arguments: Any) -> Any:
        dispatcher = self._long if arguments[0].size >= _RELEASE_GIL_FROM else self._short
        try:
            return dispatcher(*arguments)
        except TypeError:
            return self._compile(dispatcher, arguments)(*arguments)

    def prepare(self, idle: tuple[Any, ...], size: int) -> Callable[..., Any]:
        """The dispatcher for `size` items, ready to run no Python code. `idle` arguments do no work."""
        dispatcher = self._long if size >= _RELEASE_GIL_FROM else self._short
        try:
            dispatcher(*idle)
        except TypeError:
            self._compile(dispatcher, idle)(*idle)
        return dispatcher

    def entry(self, *arguments: Any) -> Callable[..., Any]:
        """The short kernel for exactly these types. It skips dispatch, so it must get no others."""
        return self._compile(self._short, arguments).get_overload(
            tuple(map(_type_of, arguments, self._written))
        )

    def _compile(self, dispatcher: Any, arguments: tuple[Any, ...]) -> Any:
        signature = tuple(map(_type_of, arguments, self._written))
        with kernels.compiling:
            if signature not in dispatcher.overloads:
                options = self._options | {"nogil": dispatcher is self._long}
                dispatcher.add_overload(compile_one(self._function, signature, options))
        return dispatcher


def kernel(*writes: str, in_any_order: bool = False) -> Callable[[Callable[..., Any]], Kernel]:
    """Make a `Kernel` that writes to the named arrays. It takes the others read-only.

    `in_any_order` lets float sums be vectorised. Unlike the rest of fastmath, it keeps NaN checks.
    """
    return lambda function: Kernel(function, writes, in_any_order)


def _type_of(value: Any, written: bool) -> Any:
    found = numba.typeof(value)
    if not isinstance(found, numba.types.Array):
        return found
    return numba.types.Array(found.dtype, found.ndim, "C", readonly=not written)
