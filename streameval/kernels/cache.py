"""numba's disk cache, made safe for workers that start together and for files that get damaged."""

import contextlib
import gc
import hashlib
import sys
import types
from pathlib import Path
from typing import Any

import numba
from llvmlite import binding

from streameval.atomic import write_atomically


def _digest(*parts: bytes) -> str:
    return hashlib.blake2b(b"".join(parts), digest_size=8).hexdigest()


# numba watches only a kernel's own file, but kernels call helpers in others.
_SOURCES = _digest(*(file.read_bytes() for file in sorted(Path(__file__).parent.glob("*.py"))))
_MACHINE = (
    sys.version,
    numba.__version__,
    numba.config.CPU_NAME or binding.get_host_cpu_name(),
    numba.config.CPU_FEATURES or numba.core.codegen.get_host_cpu_features(),
)


def compile_one(function: Any, signature: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """The compiled function for one signature, from the cache if its files are sound."""
    # Processes that cache two variants under one name at once can end up with each other's machine code.
    variant = _digest(repr((function.__name__, signature, options, _SOURCES, _MACHINE)).encode())
    twin = types.FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ = f"{function.__name__}_{variant}"
    with contextlib.suppress(Exception):  # With no usable cache, whatever the cause, compile without one.
        dispatcher = numba.njit(cache=True, **options)(twin)
        folder = Path(dispatcher.stats.cache_path)
        files, seal = sorted(folder.glob(f"*_{variant}-*.nb[ic]")), folder / f"{variant}.seal"
        # numba would run damaged machine code.
        if files and not (seal.exists() and seal.read_bytes() == _seal_of(files)):
            for file in files:
                file.unlink(missing_ok=True)
        dispatcher.compile(signature)
        if not dispatcher.stats.cache_hits:
            with contextlib.suppress(OSError):
                write_atomically(seal, _seal_of(sorted(folder.glob(f"*_{variant}-*.nb[ic]"))))
            gc.collect()  # Compiling leaves cycles that hold the callers' frames, and so the user's batch.
        return dispatcher.overloads[signature]
    compiled = numba.njit(signature, **options)(twin).overloads[signature]
    gc.collect()
    return compiled


def _seal_of(files: list[Path]) -> bytes:
    return _digest(*(file.read_bytes() for file in files)).encode()
