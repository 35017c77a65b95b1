"""Calls a kernel on a small plain batch, with as little Python as can be."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy import ascontiguousarray, ndarray

from streameval.inputs.arrays import FLOATS, KERNEL_TYPES, READY, for_kernels
from streameval.kernels import AT_ONCE

Add = Callable[[Any, Any, Any, Any], bool]
Arguments = Callable[[tuple[int, ...], Any], tuple[Any, ...] | None]

_MASKS = READY.difference(FLOATS)
_MOST_BYTES = 2**21  # The kernel keeps the GIL.


def direct_call(kernel: Any, arguments: Arguments, weighted: bool, otherwise: Add = lambda *_: False) -> Add:
    """A shortcut that calls `kernel(truth, pred, weights, mask, *arguments(shape, dtype))`.

    `shape` is that of one row's prediction, () or (C,), and `arguments` gives None for what it cannot
    take. Batches of other types and shapes, and larger ones, go to `otherwise`.
    """
    known: dict[Any, tuple[Any, ...]] = {}

    def add(truth: Any, pred: Any, weights: Any, mask: Any) -> bool:
        if type(truth) is not ndarray or type(pred) is not ndarray or truth.size > AT_ONCE:
            return otherwise(truth, pred, weights, mask)
        if truth.shape == pred.shape:
            width, rows = 0, pred.ravel()
        elif pred.ndim == 2 and truth.shape == (len(pred),) and 0 < pred.nbytes < _MOST_BYTES:
            width, rows = pred.shape[1], ascontiguousarray(pred)
        else:
            return otherwise(truth, pred, weights, mask)
        if weights is mask is None:
            types: tuple[Any, ...] = truth.dtype, pred.dtype, width
            batch = truth.ravel(), rows, None, None
        elif extras := flat_extras(truth.shape, weights, mask, weighted):
            types = (
                truth.dtype,
                pred.dtype,
                width,
                weights is None or weights.dtype,
                mask is None or mask.dtype,
            )
            batch = truth.ravel(), rows, extras[0], extras[1]
        else:
            return False
        found = known.get(types)
        if found is None:
            found = known[types] = prepare(*batch, (width,) if width else ())
        return found[0](*(batch + found[1])) if found else otherwise(truth, pred, weights, mask)

    def prepare(truth: Any, pred: Any, weights: Any, mask: Any, shape: tuple[int, ...]) -> tuple[Any, ...]:
        rest = arguments(shape, pred.dtype) if truth.dtype in KERNEL_TYPES else None
        if rest is None:
            return ()
        call = kernel.entry(for_kernels(truth), for_kernels(pred), weights, mask, *rest)
        if truth.dtype in READY and pred.dtype in READY:
            return call, rest
        return lambda truth, pred, *others: call(for_kernels(truth), for_kernels(pred), *others), rest

    return add


def flat_extras(shape: tuple[int, ...], weights: Any, mask: Any, weighted: bool) -> tuple[Any, Any] | None:
    """Weights and mask as the kernels take them, or None. Weights need a `weighted` table."""
    if weights is not None:
        if (
            not weighted
            or type(weights) is not ndarray
            or weights.shape != shape
            or weights.dtype not in FLOATS
        ):
            return None
        weights = (weights if weights.dtype in READY else for_kernels(weights)).ravel()
    if mask is not None:
        if type(mask) is not ndarray or mask.shape != shape or mask.dtype not in _MASKS:
            return None
        if mask.dtype.kind != "b" and np.bitwise_or.reduce(mask, axis=None) >> 1:
            return None
        mask = mask.ravel()
    return weights, mask
