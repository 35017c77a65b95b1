"""Merge across the ranks of `torch.distributed`."""

import copy
import os
from typing import Any

import numpy as np

from streameval.accumulators import Accumulator
from streameval.errors import require
from streameval.store.merging import merge_from

torch = require("torch", "torch")

# The modules whose samplers deal the rows to the ranks in turn, with the repeats last.
_DEAL_IN_TURN = {
    "torch.utils.data.distributed",
    "lightning.fabric.utilities.distributed",
    "lightning_fabric.utilities.distributed",
}


def all_merge(accumulator: Accumulator, group: Any = None) -> Accumulator:
    """The sum of every rank's accumulator, as a new one, on every rank. All the ranks must call it.

    Ranks whose settings differ make every rank raise `MergeError`. In a script that runs as a single
    process, the sum is a copy.
    """
    if not (torch.distributed.is_available() and torch.distributed.is_initialized()):
        if int(os.environ.get("WORLD_SIZE", "1")) > 1:
            raise RuntimeError("this is one of several ranks: call all_merge after init_process_group")
        return accumulator.copy()
    if torch.distributed.get_rank(group) < 0:
        raise ValueError(f"rank {torch.distributed.get_rank()} is not in this group")
    state = accumulator.to_bytes()
    sizes = [int.from_bytes(size) for size in all_gather_bytes(len(state).to_bytes(8), group)]
    padded = all_gather_bytes(state.ljust(max(sizes), b"\0"), group)
    ranks = torch.distributed.get_process_group_ranks(group or torch.distributed.group.WORLD)
    return merge_from([(r, row[:size]) for r, row, size in zip(ranks, padded, sizes, strict=True)], "rank")


def all_gather_bytes(message: bytes, group: Any = None) -> list[bytes]:
    """Gather every rank's message. All messages must have the same length."""
    # The configuration reads like "cuda:nccl" or "cpu:gloo,cuda:nccl".
    devices = [pair.split(":")[0] for pair in torch.distributed.get_backend_config(group).split(",")]
    ours = torch.frombuffer(bytearray(message), dtype=torch.uint8).to(
        "cpu" if "cpu" in devices else devices[0]
    )
    theirs = ours.new_empty((torch.distributed.get_world_size(group), len(message)))
    torch.distributed.all_gather(list(theirs), ours, group)
    return [row.tobytes() for row in np.asarray(theirs.cpu())]


def padding_mask(sampler: Any) -> Any:
    """For each row that a `DistributedSampler` gives this rank, in order: false if it is a repeat.

    The sampler repeats rows to give every rank as many. `padding_mask(sampler).split(batch_size)` is a
    `mask=` for each batch.
    """
    if not isinstance(sampler, torch.utils.data.DistributedSampler):
        raise TypeError(f"padding_mask takes a DistributedSampler, not {type(sampler).__name__}")
    if type(sampler).__iter__.__module__ not in _DEAL_IN_TURN and sampler.total_size > len(sampler.dataset):
        return _first_occurrences(sampler)
    positions = sampler.rank + sampler.num_replicas * torch.arange(len(sampler), device="cpu")
    return positions < len(sampler.dataset)


def _first_occurrences(sampler: Any) -> Any:
    """The mask of a subclass that deals the rows in its own way, from what it gives each rank."""
    seen: set[int] = set()
    masks = []
    for rank in range(sampler.num_replicas):
        theirs = copy.copy(sampler)
        theirs.rank = rank
        mask = []
        for index in map(int, theirs):
            mask.append(index not in seen)
            seen.add(index)
        masks.append(mask)
    if len(seen) != len(sampler.dataset):
        raise ValueError(
            f"a {type(sampler).__name__} does not deal out every example, so its repeats cannot be found:"
            " use a plain DistributedSampler"
        )
    return torch.tensor(masks[sampler.rank], dtype=torch.bool, device="cpu")
