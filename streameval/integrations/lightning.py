"""Pooled validation and test metrics for Lightning."""

from collections.abc import Mapping, Sequence
from typing import Any

from streameval.accumulators import Accumulator, from_bytes, template_of
from streameval.errors import InputError, require

lightning = require("lightning.pytorch", "lightning")

from streameval.integrations.torch import all_merge, padding_mask, torch  # noqa: E402

_ARGUMENTS = ("y_true", "y_pred", "sample_weight", "mask", "time", "group")


class PooledMetrics(lightning.Callback):  # type: ignore[name-defined]
    """Counts what `validation_step` and `test_step` return: a dict of the arguments of `update`.

    At the epoch's end the ranks are merged, and `names` are logged as `val_NAME` or `test_NAME`, with
    `prefix` before NAME; with several loaders, as `val_0_NAME` and so on. `totals` then holds the merged
    accumulators, and checkpoints keep them.
    """

    def __init__(
        self,
        accumulator: Accumulator,
        names: Sequence[str] | None = None,
        *,
        prefix: str = "",
        per_class: bool = False,
        prog_bar: bool = False,
    ) -> None:
        self.totals: dict[str, Accumulator] = {}
        self._template, self._names = template_of(accumulator), names
        self._prefix, self._per_class, self._prog_bar = prefix, per_class, prog_bar
        self._running: list[tuple[Accumulator, Sequence[Any]]] = []  # With its masks, for each loader.

    def on_validation_epoch_start(self, trainer: Any, module: Any) -> None:
        self._start(trainer, trainer.val_dataloaders)

    def on_test_epoch_start(self, trainer: Any, module: Any) -> None:
        self._start(trainer, trainer.test_dataloaders)

    def on_validation_batch_end(
        self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if not isinstance(outputs, Mapping) or not {"y_true", "y_pred"} <= outputs.keys():
            raise InputError('PooledMetrics needs the step to return a dict with "y_true" and "y_pred"')
        accumulator, masks = self._running[dataloader_idx]
        arguments = {name: outputs[name] for name in _ARGUMENTS if name in outputs}
        if not masks:
            accumulator.update(**arguments)
        elif masks[batch_idx].any():
            accumulator.update(**arguments | {"mask": _without_repeats(arguments, masks[batch_idx])})

    on_test_batch_end = on_validation_batch_end

    def on_validation_epoch_end(self, trainer: Any, module: Any) -> None:
        if not trainer.sanity_checking:  # Its batches were fed only to find mistakes early.
            self._finish(module, "val")

    def on_test_epoch_end(self, trainer: Any, module: Any) -> None:
        self._finish(module, "test")

    def _start(self, trainer: Any, loaders: Any) -> None:
        if trainer.world_size > 1 and not torch.distributed.is_initialized():
            raise RuntimeError("PooledMetrics merges ranks through torch.distributed, which is not in use")
        flat = lightning.utilities.CombinedLoader(loaders).flattened
        self._running = [(self._template.empty_copy(), _padding_masks(loader)) for loader in flat]

    def _finish(self, module: Any, stage: str) -> None:
        running, self._running = self._running, []
        for index, (accumulator, _) in enumerate(running):
            key = f"{stage}_{index}" if len(running) > 1 else stage
            total = self.totals[key] = all_merge(accumulator)
            values = total.compute().to_dict(
                self._names, prefix=f"{key}_{self._prefix}", per_class=self._per_class
            )
            # The ranks agree already. Lightning warns unless it may sync, and "max" changes no digit.
            logged = {name: float(value) for name, value in values.items()}
            module.log_dict(logged, prog_bar=self._prog_bar, sync_dist=True, reduce_fx="max")

    @property
    def state_key(self) -> str:
        return self._generate_state_key(prefix=self._prefix)

    def state_dict(self) -> dict[str, Any]:
        """As uint8 tensors, which `torch.load(weights_only=True)` takes."""
        return {
            name: torch.frombuffer(bytearray(total.to_bytes()), dtype=torch.uint8)
            for name, total in self.totals.items()
        }

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.totals = {name: from_bytes(data.cpu().numpy().tobytes()) for name, data in state_dict.items()}


def _padding_masks(loader: Any) -> Sequence[Any]:
    """For each batch, which examples are no repeats. Empty if no rank has any."""
    batches, data = getattr(loader, "batch_sampler", None), torch.utils.data
    sampler = getattr(batches, "sampler", getattr(loader, "sampler", None))
    if not isinstance(sampler, data.DistributedSampler) or sampler.total_size <= len(sampler.dataset):
        return ()
    if batches is None:
        return padding_mask(sampler).split(1)
    if type(batches).__iter__ is not data.BatchSampler.__iter__:
        raise ValueError(
            f"the sampler repeats examples to even out the ranks, and a {type(batches).__name__} hides"
            " where they are: use a plain BatchSampler, or a sampler that repeats none"
        )
    return padding_mask(sampler).split(batches.batch_size)


def _without_repeats(arguments: dict[str, Any], real: Any) -> Any:
    """The step's own mask, and false for the examples that are not `real`."""
    mask, rows = arguments.get("mask"), len(arguments["y_true"])
    if rows != len(real) > 1:
        raise InputError(
            f"it has {rows} rows for a batch of {len(real)} examples, so the sampler's repeats cannot be left"
            " out: keep the examples on the first axis, and use class_axis= and mask= in place of reshaping",
            "y_true",
        )
    if real.all():
        return mask
    if mask is None:
        return real
    mask = torch.atleast_1d(torch.as_tensor(mask))
    return mask * real.to(mask.device).reshape(-1, *[1] * (mask.ndim - 1))
