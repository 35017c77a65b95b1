"""The few device operations that differ between array libraries. Only `fetch` waits for the device."""

import functools
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import numpy as np

from streameval.forks import import_late
from streameval.state.entries import Array

Remote = Any  # An array on a device.


class Backend:
    """Operations on an array's device, through the array API. Subclasses cover libraries that differ."""

    has_float64 = True

    def __init__(self, array: Remote) -> None:
        self.xp, self.place = array.__array_namespace__(), array.device
        self.has_float64 = "float64" in self.xp.__array_namespace_info__().dtypes(device=self.place)

    @staticmethod
    def is_remote(array: Any) -> bool:
        return array.__dlpack_device__()[0] != 1

    def scope(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def holds(self, array: Remote) -> bool:
        return array.device == self.place

    def constant(self, array: Remote) -> Remote:
        """Without a gradient."""
        return array

    def upload(self, values: Array) -> Remote:
        return self.xp.asarray(values, device=self.place)

    def arange(self, size: int) -> Remote:
        return self.xp.arange(size, device=self.place)

    def cast(self, array: Remote, dtype: Any) -> Remote:
        return self.xp.astype(array, dtype, copy=False)

    def argmax(self, scores: Remote) -> Remote:
        """Along the last axis: the first of the largest, or -1 where there is a NaN."""
        has_nan = self.xp.any(self.xp.isnan(scores), axis=-1)  # JAX's `max` can lose a NaN.
        return self.xp.where(has_nan, -1, self.xp.argmax(scores, axis=-1))

    def largest(self, scores: Remote) -> Remote:
        return self.xp.max(scores, axis=-1)

    def gather(self, scores: Remote, columns: Remote) -> Remote:
        return self.xp.take_along_axis(scores, columns, axis=-1)

    def count(self, cells: Remote, size: int) -> Remote:
        """How often each of 0 to `size` − 1 occurs in a vector that holds nothing else."""
        edges = self.xp.searchsorted(self.xp.sort(cells), self.arange(size + 1))
        return edges[1:] - edges[:-1]

    def fetch(self, arrays: Sequence[Remote]) -> list[Any]:
        """Copies on the host, of the same types."""
        return [np.from_dlpack(array, device="cpu") for array in arrays]


class Torch(Backend):
    def __init__(self, array: Remote) -> None:
        self.xp, self.place, self.has_float64 = sys.modules["torch"], array.device, not array.is_mps

    @staticmethod
    def is_remote(array: Any) -> bool:
        if array.is_cpu or hasattr(array, "full_tensor"):  # The host's reader knows about DTensors.
            return False
        return array.layout is sys.modules["torch"].strided

    def constant(self, array: Remote) -> Remote:
        return array.detach() if array.requires_grad else array

    def upload(self, values: Array) -> Remote:
        return self.xp.from_numpy(values.copy()).to(self.place, non_blocking=True)

    def cast(self, array: Remote, dtype: Any) -> Remote:
        return array if array.dtype is dtype else array.to(dtype)

    def argmax(self, scores: Remote) -> Remote:
        largest, column = scores.max(-1)
        return column.masked_fill_(largest.isnan(), -1)

    def largest(self, scores: Remote) -> Remote:
        return scores.amax(-1)

    def gather(self, scores: Remote, columns: Remote) -> Remote:
        return scores.gather(-1, columns)

    def count(self, cells: Remote, size: int) -> Remote:
        # `bincount` would wait to learn the range. Older releases deny `histc` in deterministic mode.
        if cells.is_cuda and not self.xp.are_deterministic_algorithms_enabled():
            return (cells if len(cells) < 2**31 else cells.long()).histc(
                size, 0, size
            )  # It counts in their type.
        return self.xp.searchsorted(cells.msort(), self.arange(size + 1)).diff()

    def fetch(self, arrays: Sequence[Remote]) -> list[Any]:
        # Without blocking they land in pinned memory, which is also several times faster to fill.
        is_cuda = self.place.type == "cuda"
        copies = [self.constant(array).to("cpu", non_blocking=is_cuda) for array in arrays]
        if is_cuda:
            self.xp.cuda.current_stream(self.place).synchronize()
        return copies


class Jax(Backend):
    def __init__(self, array: Remote) -> None:
        self._jax = sys.modules["jax"]
        self.xp, self.place, self._devices = self._jax.numpy, None, array.devices()

    @staticmethod
    def is_remote(array: Any) -> bool:
        try:
            return next(iter(array.sharding.device_set)).platform != "cpu"
        except (TypeError, AttributeError):  # Inside `jit` it is nowhere, and the host says so.
            return False

    def scope(self) -> AbstractContextManager[Any]:
        return (self._jax if hasattr(self._jax, "enable_x64") else self._jax.experimental).enable_x64(True)

    def holds(self, array: Remote) -> bool:
        return array.devices() == self._devices

    def count(self, cells: Remote, size: int) -> Remote:
        return self.xp.bincount(cells, length=size)

    def fetch(self, arrays: Sequence[Remote]) -> list[Any]:
        return self._jax.device_get(list(arrays))


class CuPy(Backend):
    def __init__(self, array: Remote) -> None:
        self.xp, self.place = sys.modules["cupy"], array.device

    def scope(self) -> AbstractContextManager[Any]:
        return self.xp.cuda.Device(self.place.id)

    def upload(self, values: Array) -> Remote:
        return self.xp.asarray(values)

    def arange(self, size: int) -> Remote:
        return self.xp.arange(size)

    def cast(self, array: Remote, dtype: Any) -> Remote:
        return array.astype(dtype, copy=False)

    def fetch(self, arrays: Sequence[Remote]) -> list[Any]:
        pinned = import_late("cupyx").empty_pinned  # A copy to other memory would wait.
        copies = [array.get(out=pinned(array.shape, array.dtype), blocking=False) for array in arrays]
        self.xp.cuda.get_current_stream().synchronize()
        return copies


def backend_of(value: Any) -> type[Backend] | None:
    """None unless the value is an array that is not in the host's memory."""
    backend = backend_for(value.__class__)
    return backend if backend is not None and backend.is_remote(value) else None


@functools.lru_cache(256)
def backend_for(kind: type) -> type[Backend] | None:
    """None for a type that is never on a device."""
    packages = {base.__module__.partition(".")[0] for base in kind.__mro__}
    if "numpy" in packages or not hasattr(kind, "__dlpack_device__"):
        return None
    for package, backend in (("torch", Torch), ("jaxlib", Jax), ("jax", Jax), ("cupy", CuPy)):
        if package in packages:
            return backend
    return Backend if hasattr(kind, "__array_namespace__") else None
