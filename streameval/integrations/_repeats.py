"""Where a `DataLoader` puts the examples that its `DistributedSampler` repeats to even out the ranks."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from streameval.integrations.torch import padding_mask, torch

data = torch.utils.data


def distributed_sampler(loader: Any, depth: int = 3) -> Any:
    """Find the `DistributedSampler` behind a loader, its batch sampler or its wrappers, or return None."""
    if isinstance(loader, data.DistributedSampler):
        return loader
    if depth and not isinstance(loader, data.Dataset) and hasattr(loader, "__iter__"):
        for part in getattr(loader, "__dict__", {}).values():
            if (found := distributed_sampler(part, depth - 1)) is not None:
                return found
    return None


def batch_masks(loader: Any) -> Sequence[Any]:
    """For each batch, a mask in the sampler's order that is false on repeats. Empty if no rank has any."""
    sampler = distributed_sampler(loader)
    if sampler is None or sampler.total_size <= len(sampler.dataset):
        return ()
    batches = getattr(loader, "batch_sampler", None) or getattr(loader, "sampler", loader)
    if batches is sampler:
        return padding_mask(sampler).split(1)
    if type(batches).__iter__ is not data.BatchSampler.__iter__ or batches.sampler is not sampler:
        raise ValueError(
            f"the sampler repeats examples to even out the ranks, and a {type(batches).__name__} hides"
            " where they are: use a DataLoader with a plain BatchSampler, or a sampler that repeats none"
        )
    return padding_mask(sampler).split(batches.batch_size)


def is_unordered(loader: Any) -> bool:
    """Whether its workers hand over their batches as they finish them."""
    return not getattr(loader, "in_order", True) and loader.num_workers > 1


def as_collated(loader: Any, batch_index: int, real: Any) -> Any:
    """A batch's mask in the order of its rows, which a `collate_fn` may have sorted.

    The batch is loaded again with and without its repeat, to see which row that adds.
    """
    is_own_collate = isinstance(loader, data.DataLoader) and loader.collate_fn is not data.default_collate
    if not is_own_collate or loader.batch_sampler is None or (~real).sum() != 1:
        return real
    sampler, start = loader.batch_sampler.sampler, batch_index * loader.batch_sampler.batch_size
    with torch.random.fork_rng(devices=[]):
        if hasattr(sampler.dataset, "_sampler_list"):  # Lightning's wrapper, which draws anew when iterated.
            indices = [sampler.dataset[index] for index in data.DistributedSampler.__iter__(sampler)]
        else:
            indices = list(sampler)
        indices = indices[start : start + len(real)]
        whole, without = data.DataLoader(
            loader.dataset,
            batch_sampler=[indices, [index for index, keep in zip(indices, real, strict=True) if keep]],
            collate_fn=loader.collate_fn,
            num_workers=min(loader.num_workers, 1),
            worker_init_fn=loader.worker_init_fn,
            multiprocessing_context=loader.multiprocessing_context,
        )
    candidates = set(range(len(real)))
    for longer, shorter in zip(leaves(whole), leaves(without), strict=False):
        # Ignore a tensor that matches no row: it is random, or has the examples on another axis.
        candidates = candidates & _added_rows(longer, shorter, len(real)) or candidates
    return real if int(real.int().argmin()) in candidates else torch.arange(len(real)) != max(candidates)


def leaves(batch: Any) -> Iterator[Any]:
    """The tensors and other values in a batch of nested lists and mappings."""
    if isinstance(batch, Mapping | list | tuple):
        for part in batch.values() if isinstance(batch, Mapping) else batch:
            yield from leaves(part)
    else:
        yield batch


def _added_rows(longer: Any, shorter: Any, rows: int) -> set[int]:
    """Each row whose removal would turn `longer` into `shorter`, ignoring padding."""
    if not (torch.is_tensor(longer) and torch.is_tensor(shorter)) or longer.ndim != shorter.ndim:
        return set()
    if longer.shape[:1] != (rows,) or len(shorter) != rows - 1:
        return set()
    common = (
        slice(None),
        *(slice(min(sizes)) for sizes in zip(longer.shape[1:], shorter.shape[1:], strict=True)),
    )
    longer, shorter = longer[common], shorter[common]
    return {
        row
        for row in range(rows)
        if torch.equal(longer[:row], shorter[:row]) and torch.equal(longer[row + 1 :], shorter[row:])
    }
