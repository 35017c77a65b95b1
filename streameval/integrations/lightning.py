"""Pooled training, validation and test metrics for Lightning."""

import math
import tempfile
import uuid
import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgpack

from streameval.accumulators import Accumulator, from_bytes, merge, template_of
from streameval.atomic import write_atomically
from streameval.errors import InputError, require
from streameval.snapshots import UnknownName
from streameval.snapshots.short_names import checked_names, named_values

lightning = require("lightning.pytorch", "lightning")

from streameval.integrations._passes import LoaderPass  # noqa: E402
from streameval.integrations.torch import torch  # noqa: E402

_NEEDS_A_DICT = 'PooledMetrics needs the step to return a dict with "y_true" and "y_pred"'


class PooledMetrics(lightning.Callback):  # type: ignore[name-defined]
    """Counts what the training, validation and test steps return: a dict of the arguments of `update`.

    At the epoch's end the ranks are merged, and `names` are logged as `train_NAME`, `val_NAME` or
    `test_NAME`, with `prefix` before NAME; with several loaders, as `val_0_NAME` and so on. `totals` then
    holds the merged accumulators, and checkpoints keep them. With `recent=n`, the progress bar shows the
    last n training steps of all ranks as `recent_NAME`.
    """

    def __init__(
        self,
        accumulator: Accumulator,
        names: Sequence[str] | None = None,
        *,
        prefix: str = "",
        per_class: bool = False,
        prog_bar: bool = False,
        recent: int | None = None,
    ) -> None:
        if recent is not None and (type(recent) is not int or recent < 1):
            raise ValueError(f"recent must be a number of steps, such as 100, not {recent!r}")
        self._template = template_of(accumulator)
        self._names = checked_names(self._template.compute(), names)
        self._prefix, self._per_class, self._prog_bar = prefix, per_class, prog_bar
        self._totals: dict[str, Accumulator] = {}
        self._handover = _Handover()
        self._evaluation: list[LoaderPass] = []
        self._training: LoaderPass | None = None
        self._recent: deque[Accumulator] = deque(maxlen=recent or 0)

    @property
    def totals(self) -> dict[str, Accumulator]:
        """The merged accumulators of each stage's last epoch, under "train", "val", "test", "val_0", …"""
        if not self._handover.is_sender:
            self._totals |= self._handover.read()
        return self._totals

    def setup(self, trainer: Any, module: Any, stage: str) -> None:
        # Of Lightning's launchers, only that of ddp_fork and ddp_spawn returns results to another process.
        self._handover.is_sender = hasattr(trainer.strategy.launcher, "get_extra_results")
        self._totals |= self._handover.read()
        self._training = None
        self._recent.clear()

    def teardown(self, trainer: Any, module: Any, stage: str) -> None:
        self._training, self._evaluation = None, []
        if self._handover.is_sender and trainer.local_rank == 0:
            self._handover.send(self._totals)

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        self._training = self._training_pass(trainer)

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self._training is None:  # Resumed within an epoch, where the loader may have started over.
            self._training = self._training_pass(trainer)
            self._training.masks = ()
        has_predictions = _has_predictions(outputs)
        if not self._recent.maxlen:
            if has_predictions:
                self._training.add(outputs, batch, batch_idx, self._training.counts)
            return
        if outputs and not has_predictions:
            raise InputError(_NEEDS_A_DICT)
        self._recent.append(step := self._template.empty_copy())
        if has_predictions:
            self._training.add(outputs, batch, batch_idx, step)
            self._training.counts.merge(step)
        if (batch_idx + 1) % (trainer.log_every_n_steps or math.inf) == 0 or trainer.is_last_batch:
            self._log_recent(module, self._training.pooled(merge(self._recent)))

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        finished, self._training = self._training, None
        if finished is not None:
            self._log_total(module, "train", finished)

    def on_validation_epoch_start(self, trainer: Any, module: Any) -> None:
        # Only the loop knows how the loaders are combined.
        loop = trainer._active_loop
        combined, limits = loop._combined_loader, loop.max_batches
        loaders = combined.flattened
        if combined._mode == "sequential":
            shares = [([loader], steps) for loader, steps in zip(loaders, limits, strict=True)]
        elif combined._mode == "max_size_cycle" and len(set(limits)) > 1:
            raise ValueError(
                'mode="max_size_cycle" repeats the shorter loaders: use "sequential" or "max_size"'
            )
        else:
            shares = [(loaders, min(limits) if combined._mode == "min_size" else max(limits))]
        _require_process_group(trainer)
        self._evaluation = [LoaderPass(self._template, *share, is_training=False) for share in shares]
        if any(running.needs_order for running in self._evaluation):
            # Repeats are found by position, so restart the loaders in order. No batch has been used yet.
            for loader in loaders:
                if not getattr(loader, "in_order", True):
                    loader.in_order, loader._iterator = True, None
            iter(loop._data_fetcher)

    def on_validation_batch_end(
        self, trainer: Any, module: Any, outputs: Any, batch: Any, batch_idx: int, dataloader_idx: int = 0
    ) -> None:
        if outputs is None:
            return
        if not _has_predictions(outputs):
            raise InputError(_NEEDS_A_DICT)
        running = self._evaluation[dataloader_idx]
        running.add(outputs, batch, batch_idx, running.counts)

    def on_validation_epoch_end(self, trainer: Any, module: Any) -> None:
        finished, self._evaluation = self._evaluation, []
        if trainer.sanity_checking:  # The sanity check's batches were counted only to raise errors early.
            for running in finished:
                running.pooled(running.counts)
            return
        stage = "test" if trainer.testing else "val"
        keys = [f"{stage}_{index}" for index in range(len(finished))] if len(finished) > 1 else [stage]
        logged = [self._log_total(module, key, running) for key, running in zip(keys, finished, strict=True)]
        if not any(logged) and not self._counts_training():
            raise InputError(f"{_NEEDS_A_DICT}, but every step returned None")

    on_test_epoch_start = on_validation_epoch_start
    on_test_batch_end = on_validation_batch_end
    on_test_epoch_end = on_validation_epoch_end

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
        self.totals.clear()
        self._totals |= {name: from_bytes(data.cpu().numpy().tobytes()) for name, data in state_dict.items()}

    def _training_pass(self, trainer: Any) -> LoaderPass:
        _require_process_group(trainer)
        loaders = lightning.utilities.CombinedLoader(trainer.train_dataloader).flattened
        return LoaderPass(self._template, loaders, trainer.num_training_batches, is_training=True)

    def _counts_training(self) -> bool:
        return self._training is not None and self._training.pooled(self._template) is not None

    def _log_total(self, module: Any, key: str, finished: LoaderPass) -> bool:
        """False if there was nothing to log."""
        total = finished.pooled(finished.counts)
        if total is None:
            self._totals.pop(key, None)
            return False
        self._totals[key] = total
        values = named_values(total.compute(), self._names, self._per_class)
        # The ranks agree already. Lightning warns unless it may sync, and "max" changes no digit.
        module.log_dict(self._keyed(key, values), prog_bar=self._prog_bar, sync_dist=True, reduce_fx="max")
        return True

    def _log_recent(self, module: Any, recent: Accumulator | None) -> None:
        if recent is None:
            return
        snapshot = recent.compute()
        values: dict[str, float] = {}
        for name in snapshot.headlines() if self._names is None else self._names:
            with suppress(UnknownName):  # These steps may lack a learnt label.
                values |= named_values(snapshot, [name])
        module.log_dict(self._keyed("recent", values), prog_bar=True, on_step=True, on_epoch=False)

    def _keyed(self, key: str, values: dict[str, float]) -> dict[str, float]:
        return {f"{key}_{self._prefix}{name}": float(value) for name, value in values.items()}


def _has_predictions(outputs: Any) -> bool:
    return isinstance(outputs, Mapping) and {"y_true", "y_pred"} <= outputs.keys()


def _require_process_group(trainer: Any) -> None:
    if trainer.world_size > 1 and not torch.distributed.is_initialized():
        raise RuntimeError("PooledMetrics merges ranks through torch.distributed, which is not in use")


class _Handover:
    """Carries the totals from a rank back to its parent process; Lightning does not return callbacks."""

    def __init__(self) -> None:
        self._file, self.is_sender = Path(tempfile.gettempdir(), f"streameval-{uuid.uuid4().hex}"), False
        weakref.finalize(self, self._file.unlink, missing_ok=True)

    def __deepcopy__(self, memo: Any) -> "_Handover":
        return _Handover()

    def send(self, totals: dict[str, Accumulator]) -> None:
        self._file.touch(0o600)
        write_atomically(
            self._file, msgpack.packb({name: total.to_bytes() for name, total in totals.items()})
        )

    def read(self) -> dict[str, Accumulator]:
        """What the last ranks sent. Later ranks start from it too, unless their parent has taken it."""
        if not (self._file.exists() and self._file.stat().st_size):
            return {}
        states = msgpack.unpackb(self._file.read_bytes())
        if not self.is_sender:
            self._file.unlink()
        return {name: from_bytes(state) for name, state in states.items()}
