"""The numba loops. Each module is imported when first used, so that readers never load numba."""

import importlib
import os
import threading
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streameval.kernels import calibration, curves, multilabel, pairs, scores, tables, text

__all__ = ["calibration", "curves", "multilabel", "pairs", "scores", "tables", "text"]

# Kernels share these with the NumPy code above them.
AT_ONCE = 4096  # So many rows can be checked on the stack before any of them is added.
MAX_WEIGHT = 1e290  # Sums of such weights stay finite.
EPSILON = 2.0**-52  # Where log loss clips.
PROBABILITIES = -0.01, 1.01  # With room for rounding.
HALF_BITS = 0x3FE0000000000000
ZERO_GAP = 2**53  # Keeps the key of exactly 0 out of the bin of the tiniest probabilities.

# A fork waits for imports and compilation: numba's own locks would stay held in the child.
compiling = threading.RLock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=compiling.acquire,
        after_in_parent=compiling.release,
        after_in_child=compiling._at_fork_reinit,  # type: ignore[attr-defined]
    )


def __getattr__(name: str) -> ModuleType:
    if name not in __all__:
        raise AttributeError(name)
    with compiling:
        return importlib.import_module(f"{__name__}.{name}")
