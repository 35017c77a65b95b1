"""Most of the time that `evaluate` takes goes on imports, so it is spared those that it does not use."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

# pyarrow and numba import these wherever they are installed, and work without them. URLs go through fsspec.
_UNUSED = ("pandas", "scipy", "pyarrow._azurefs", "pyarrow._gcsfs", "pyarrow._hdfs", "pyarrow._s3fs")


class _Refusal:
    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if name in _UNUSED:
            raise ModuleNotFoundError(f"{name} is not used to read files", name=name)


@contextmanager
def without_unused_imports() -> Iterator[None]:
    """Only for a while, since a user's metrics may need them."""
    sys.meta_path.insert(0, _Refusal)
    try:
        yield
    finally:
        sys.meta_path.remove(_Refusal)


@contextmanager
def without_collecting() -> Iterator[None]:
    """For imports. Their objects all live to the end, so the garbage collector need never look at them."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
