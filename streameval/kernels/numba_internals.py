"""Every name of numba's that is outside its public interface."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numba
from llvmlite import binding

try:
    from numba.core import cgutils
    from numba.core.codegen import get_host_cpu_features
    from numba.core.dispatcher import Dispatcher

    add_overload = Dispatcher.add_overload
except (ImportError, AttributeError) as error:
    raise ImportError(
        f"streameval does not work with numba {numba.__version__} ({error}):"
        " upgrade streameval, or install an older numba"
    ) from error

__all__ = ["MACHINE", "WITHOUT_REFERENCE_COUNTS", "add_overload", "cgutils", "jit_enabled"]

WITHOUT_REFERENCE_COUNTS = {"_nrt": False}  # Kernels allocate nothing.
MACHINE = (
    numba.config.CPU_NAME or binding.get_host_cpu_name(),
    numba.config.CPU_FEATURES or get_host_cpu_features(),
)


@contextlib.contextmanager
def jit_enabled() -> Iterator[None]:
    """NUMBA_DISABLE_JIT is for debugging the user's own kernels. Ours use instructions that Python lacks."""
    disabled: Any = numba.config.DISABLE_JIT
    numba.config.DISABLE_JIT = 0
    try:
        yield
    finally:
        numba.config.DISABLE_JIT = disabled
