"""One rank's pass over a Lightning loader, and its sum over the ranks with each example counted once."""

import hashlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from streameval.accumulators import Accumulator
from streameval.errors import InputError
from streameval.integrations import _repeats
from streameval.integrations.torch import all_gather_bytes, all_merge, torch
from streameval.lazy import lazy

_ARGUMENTS = ("y_true", "y_pred", "sample_weight", "mask", "time", "group", "unit")


class LoaderPass:
    """The counts of the steps over one loader, or over several whose batches come to the step together.

    An evaluation refuses repeats that it cannot find. Training counts them, since the model learnt from them.
    """

    def __init__(
        self, template: Accumulator, loaders: Sequence[Any], steps: float, is_training: bool
    ) -> None:
        self.counts = template.empty_copy()
        self._loaders, self._steps, self._is_training = loaders, steps, is_training
        self._samplers = [_repeats.distributed_sampler(loader) for loader in loaders]
        self._first_batch: bytes | None = None  # A digest, once a step has been counted.

    @lazy
    def masks(self) -> Sequence[Any]:
        """For each step, a mask that is false on repeated examples. Empty if there are none."""
        if not self._is_training:
            return _shared_masks(self._loaders, self._steps)
        with suppress(ValueError):
            if not any(map(_repeats.is_unordered, self._loaders)):
                return _shared_masks(self._loaders, self._steps)
        return ()

    @property
    def needs_order(self) -> bool:
        return bool(self.masks) and any(map(_repeats.is_unordered, self._loaders))

    def add(self, outputs: Mapping[str, Any], batch: Any, batch_index: int, into: Accumulator) -> None:
        if self._first_batch is None:
            self._first_batch = _digest(*_repeats.leaves(batch)) if self._may_be_shared else b""
        arguments = {name: outputs[name] for name in _ARGUMENTS if name in outputs}
        if batch_index < len(self.masks):
            real, rows = self.masks[batch_index], len(arguments["y_true"])
            if not real.any():
                return
            if len(real) == 1 or rows in (len(real), len(real) * len(self._loaders)):
                if not real.all():
                    real = _repeats.as_collated(self._loaders[0], batch_index, real)
                    arguments["mask"] = _both_masks(arguments.get("mask"), real.repeat(rows // len(real)))
            elif not self._is_training:
                raise InputError(
                    f"it has {rows} rows for a batch of {len(real)} examples, so the sampler's repeats"
                    " cannot be left out: keep the examples on the first axis, and use class_axis= and mask="
                    " in place of reshaping",
                    "y_true",
                )
        into.update(**arguments)

    def pooled(self, counts: Accumulator) -> Accumulator | None:
        """The ranks' sum of `counts`, or None if no rank had a step to count. All the ranks must call it."""
        if _world_size() == 1:
            return None if self._first_batch is None else counts.copy()
        if not any(flag == b"\1" for flag in all_gather_bytes(bytes([self._first_batch is not None]))):
            return None
        if not self._is_training and len(set(all_gather_bytes(_digest(*map(_order, self._samplers))))) > 1:
            raise ValueError(
                "the ranks take their shares of differently ordered examples, so some are repeated and others"
                " left out: do not shuffle them, or give every rank the same seed_everything(); for a sampler"
                " that splits them itself, set use_distributed_sampler=False"
            )
        rank = torch.distributed.get_rank()
        examples = _digest(self._first_batch, counts.to_bytes()) if self._may_be_shared else _digest(rank)
        is_copy = examples in all_gather_bytes(examples)[:rank]  # The same inputs gave the same counts.
        return all_merge(counts.empty_copy() if is_copy else counts)

    @property
    def _may_be_shared(self) -> bool:
        """Whether other ranks may have these very examples, as with an iterable dataset that is not split."""
        shares = max((sampler.num_replicas for sampler in self._samplers if sampler is not None), default=1)
        return shares < _world_size()


def _shared_masks(loaders: Sequence[Any], steps: float) -> Sequence[Any]:
    """The mask of each step's batch, on which all the loaders must agree."""
    each = [_repeats.batch_masks(loader) for loader in loaders]
    if len(loaders) == 1:
        return each[0]
    # Repeats come in a loader's last batch. Only sizes are compared here, so that all ranks decide alike.
    if not any(0 < len(masks) <= steps for masks in each):
        return ()
    sizes = {
        masks and (len(masks[0]), len(_repeats.distributed_sampler(loader).dataset))
        for loader, masks in zip(loaders, each, strict=True)
    }
    if len(sizes) > 1:
        raise ValueError(
            "the loaders of this CombinedLoader repeat examples in different places to even out the ranks,"
            ' and the step mixes them: use mode="sequential"'
        )
    return each[0]


def _both_masks(mask: Any, real: Any) -> Any:
    """Combine the step's own mask with `real`, which is false on repeated examples."""
    if mask is None:
        return real
    mask = torch.atleast_1d(torch.as_tensor(mask))
    return mask * real.to(mask.device).reshape(-1, *[1] * (mask.ndim - 1))


def _order(sampler: Any) -> Any:
    """The values that fix a `DistributedSampler`'s order of examples. The ranks must agree on them."""
    if sampler is None or sampler.num_replicas < _world_size():
        return None
    wrapped = getattr(sampler.dataset, "_sampler", None)  # Lightning wraps other samplers as a dataset.
    drawn = (
        None if getattr(wrapped, "replacement", False) else getattr(sampler.dataset, "_sampler_list", None)
    )
    return sampler.shuffle and sampler.seed + sampler.epoch, drawn


def _digest(*values: Any) -> bytes:
    digest = hashlib.sha256()
    for value in values:
        if torch.is_tensor(value) and value.layout == torch.strided and not value.is_nested:
            value = value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().tobytes()
        digest.update(value if isinstance(value, bytes) else repr(value).encode())
    return digest.digest()


def _world_size() -> int:
    distributed = torch.distributed
    return distributed.get_world_size() if distributed.is_available() and distributed.is_initialized() else 1
