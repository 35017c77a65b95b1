"""Hands a kernel and its helpers to numba."""

import importlib
import types
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np

from streameval.kernels import intrinsics
from streameval.kernels.cache import compile_cached
from streameval.kernels.compiler import Kernel, LateModule
from streameval.kernels.numba_internals import WITHOUT_REFERENCE_COUNTS, add_overload, jit_enabled

_OPTIONS = {**WITHOUT_REFERENCE_COUNTS, "error_model": "numpy", "no_cfunc_wrapper": True}
# Beside a busy thread, getting the GIL back costs far more than a short kernel does. numba's `nogil`
# is all or nothing, and would need every kernel to be compiled twice.
_WITH_GIL_RELEASE = """
def run({parameters}):
    thread = release_gil({sized_by}.size >= 2**15)
    result = body({parameters})
    take_gil(thread)
    return result
"""
_helpers: dict[Any, Any] = {}  # Kernels share them, so that each is compiled once for each type.


def compile_kernel(kernel: Kernel, arguments: tuple[Any, ...], dispatcher: Any) -> tuple[Any, Any]:
    """The dispatcher, which now takes these types too, and the machine code for them."""
    code = kernel.function.__code__
    names = code.co_varnames[: code.co_argcount]
    signature = tuple(map(_type_of, arguments, (name in kernel.writes for name in names)))
    if dispatcher is None or signature not in dispatcher.overloads:
        with jit_enabled():
            scope = {
                "__name__": __name__,
                "body": numba.njit(inline="always")(_with_compiled_helpers(kernel.function, kernel.helpers)),
                "release_gil": intrinsics.release_gil,
                "take_gil": intrinsics.take_gil,
            }
            source = _WITH_GIL_RELEASE.format(parameters=", ".join(names), sized_by=kernel.sized_by)
            exec(compile(source, __file__, "exec"), scope)
            identity = source, *_sources_of(kernel.function, kernel.helpers)
            compiled = compile_cached(scope["run"], code.co_name, identity, signature, _OPTIONS)
        if dispatcher is None:
            dispatcher = compiled
            dispatcher.disable_compile()  # It then raises TypeError for other types.
        else:
            add_overload(dispatcher, compiled.overloads[signature])
    return dispatcher, dispatcher.get_overload(signature)


def _globals_of(function: Any, helpers: dict[str, Any]) -> dict[str, Any]:
    scope = function.__globals__ | helpers
    return {name: scope[name] for name in function.__code__.co_names if name in scope}


def _with_compiled_helpers(function: Any, helpers: dict[str, Any]) -> Callable[..., Any]:
    scope = {"__name__": function.__module__}
    for name, value in _globals_of(function, helpers).items():
        if isinstance(value, LateModule):
            value = importlib.import_module(value.name)
        scope[name] = _compiled_helper(value, helpers) if hasattr(value, "is_helper") else value
    return types.FunctionType(function.__code__, scope)


def _compiled_helper(function: Any, helpers: dict[str, Any]) -> Any:
    """LLVM inlines it. numba's own inlining is far slower, and would lose its options."""
    key = function, repr(list(_sources_of(function, helpers)))
    if key not in _helpers:
        options = {**_OPTIONS, "fastmath": getattr(function, "fastmath", False)}
        jit = numba.njit(forceinline=True, no_cpython_wrapper=True, **options)
        _helpers[key] = jit(_with_compiled_helpers(function, helpers))
    return _helpers[key]


def _sources_of(function: Any, helpers: dict[str, Any]) -> Iterator[Any]:
    """All that the machine code depends on. numba's cache would watch only one file."""
    code = function.__code__
    yield code.co_code, code.co_consts, code.co_names, hasattr(function, "fastmath")
    for value in _globals_of(function, helpers).values():
        if hasattr(value, "is_helper"):
            yield from _sources_of(value, helpers)
        elif isinstance(value, np.ndarray | np.generic):
            yield value.tolist()
        elif isinstance(value, int | float | tuple):
            yield value


def _type_of(value: Any, written: bool) -> Any:
    if type(value) is tuple and written:
        return numba.types.Tuple([_type_of(item, written) for item in value])
    found = numba.typeof(value)
    if not isinstance(found, numba.types.Array):
        return found
    return numba.types.Array(found.dtype, found.ndim, "C", readonly=not written)
