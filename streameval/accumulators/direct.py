"""Calls a kernel on a small plain batch, with as little Python as can be."""

from collections.abc import Callable
from typing import Any

from numpy import ascontiguousarray, ndarray

from streameval.inputs.arrays import INTEGERS, as_plain
from streameval.kernels import AT_ONCE

Add = Callable[[Any, Any, Any, Any], bool]
Arguments = Callable[[tuple[int, ...], Any], tuple[Any, ...] | None]

_MOST_BYTES = 2**21  # The kernel keeps the GIL.


def direct_call(kernel: Any, arguments: Arguments, weighted: bool, otherwise: Add = lambda *_: False) -> Add:
    """A shortcut that calls `kernel(truth, pred, weights, mask, *arguments(shape, dtype))`.

    `shape` is that of one row's prediction, () or (C,), and `arguments` gives None for what it cannot
    take. Plain batches of other shapes, and larger ones, go to `otherwise`.
    """
    known: dict[Any, tuple[Any, ...]] = {}

    def add(truth: Any, pred: Any, weights: Any, mask: Any) -> bool:
        extras = None
        if type(truth) is not ndarray or type(pred) is not ndarray or weights is not None or mask is not None:
            if (plain := as_plain(truth, pred, weights, mask, weighted)) is None:
                return False
            truth, pred, weights, mask = plain
            extras = None if weights is None else weights.dtype.num, None if mask is None else mask.dtype.num
        if truth.size > AT_ONCE:
            return otherwise(truth, pred, weights, mask)
        if truth.shape == pred.shape:
            width, rows = 0, pred.ravel()
        elif pred.ndim == 2 and truth.shape == (len(pred),) and 0 < pred.nbytes < _MOST_BYTES:
            width, rows = pred.shape[1], ascontiguousarray(pred)
        else:
            return otherwise(truth, pred, weights, mask)
        types = truth.dtype, pred.dtype, width, extras
        if (found := known.get(types)) is None:
            rest = arguments((width,) if width else (), pred.dtype) if truth.dtype in INTEGERS else None
            found = () if rest is None else (kernel.entry(truth.ravel(), rows, weights, mask, *rest), rest)
            known[types] = found
        if not found:
            return otherwise(truth, pred, weights, mask)
        return found[0](*((truth.ravel(), rows, weights, mask) + found[1]))

    return add
