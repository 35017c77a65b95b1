"""numba's disk cache, made safe for workers that start together and for files that get damaged."""

import contextlib
import hashlib
import sys
from pathlib import Path
from typing import Any

import numba

from streameval.atomic import write_atomically
from streameval.kernels.numba_internals import MACHINE


def _digest(*parts: bytes) -> str:
    return hashlib.blake2b(b"".join(parts), digest_size=8).hexdigest()


# These write machine code directly. What Python's kernels depend on is in each one's `identity`.
_SOURCES = _digest(
    *(Path(__file__).with_name(f"{name}.py").read_bytes() for name in ("intrinsics", "jit", "simd"))
)
_ENVIRONMENT = sys.version, numba.__version__, MACHINE, _SOURCES


def compile_cached(
    function: Any, name: str, identity: Any, signature: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    """A dispatcher for one signature, from the cache if its files are sound."""
    # Processes that cache two variants under one name at once can end up with each other's machine code.
    fields = [getattr(argument, "fields", ()) for argument in signature]
    variant = _digest(repr((identity, signature, fields, _ENVIRONMENT)).encode())
    function.__qualname__ = f"{name}_{variant}"
    with contextlib.suppress(Exception):  # With no usable cache, whatever the cause, compile without one.
        dispatcher = numba.njit(cache=True, **options)(function)
        folder = Path(dispatcher.stats.cache_path)
        files, seal = sorted(folder.glob(f"*_{variant}-*.nb[ic]")), folder / f"{variant}.seal"
        # Check the files against their checksum, since numba would run damaged machine code.
        if files and not (seal.exists() and seal.read_bytes() == _seal_of(files)):
            for file in files:
                file.unlink(missing_ok=True)
        dispatcher.compile(signature)
        if not dispatcher.stats.cache_hits:
            with contextlib.suppress(OSError):
                write_atomically(seal, _seal_of(sorted(folder.glob(f"*_{variant}-*.nb[ic]"))))
        return dispatcher
    return numba.njit(signature, **options)(function)


def _seal_of(files: list[Path]) -> bytes:
    return _digest(*(file.read_bytes() for file in files)).encode()
