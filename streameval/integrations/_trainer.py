"""What one evaluation of a Transformers `Trainer` hands to `compute_metrics`, as batches of real examples."""

import inspect
from collections.abc import Iterator, Sized
from types import FrameType
from typing import Any

import numpy as np

from streameval.errors import InputError


def running_loop() -> FrameType | None:
    """The running call of `Trainer.evaluation_loop`: the only sign that another evaluation has begun."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "evaluation_loop":
        frame = frame.f_back
    return frame


class Evaluation:
    """One call of `Trainer.evaluation_loop`. `loop` is its frame, or None outside a `Trainer`."""

    def __init__(self, loop: FrameType | None) -> None:
        names = {} if loop is None else loop.f_locals
        self.loop, self._examples = loop, 0
        self._loader: Any = names.get("dataloader")
        self.trainer: Any = names.get("self") if hasattr(names.get("self"), "label_names") else None
        if type(names) is dict:  # Before Python 3.13 it is a copy, which would keep this batch's logits.
            names.clear()
        _refuse_unordered(self._loader)

    def batches(self, labels: Any, outputs: Any, is_last: bool) -> Iterator[tuple[Any, Any]]:
        """The labels and logits of one call."""
        kinds = len(self.trainer.label_names) if self.trainer else 1
        if (kinds := len(labels) if isinstance(labels, tuple) else kinds) > 1:
            raise InputError(f"the model has {kinds} kinds of label: name one in label_names=", "y_true")
        # Hidden states may follow the logits.
        batches = [(y, p[0] if isinstance(p, tuple) else p) for y, p in self._regrouped(labels, outputs)]
        self._examples += sum(len(truth) for truth, _ in batches)
        repeats = self._repeats() if is_last else 0
        if is_last:
            self._refuse_miscount()
        yield from batches[:-1]
        for truth, logits in batches[-1:]:
            real = len(truth) - repeats
            yield (truth[:real], logits[:real]) if repeats else (truth, logits)

    def _regrouped(self, labels: Any, outputs: Any) -> list[tuple[Any, Any]]:
        """With eval_use_gather_object, a batch comes as a list of its examples."""
        if not isinstance(labels, list):
            return [(labels, outputs)]
        if self.trainer and self.trainer.args.batch_eval_metrics:
            return [_stacked(labels, outputs)]
        if self.trainer and self.trainer.args.eval_do_concat_batches:
            return [self._unzipped(labels, outputs)]
        return [
            _stacked(y, p) if isinstance(y, list) else (y, p) for y, p in zip(labels, outputs, strict=True)
        ]

    def _unzipped(self, labels: list[Any], outputs: Any) -> tuple[Any, Any]:
        """The Trainer joins such lists place by place, and drops the places that the last batch lacks."""
        labels, outputs = _stacked(labels, outputs)
        dataset = self._loader.dataset
        if isinstance(dataset, Sized) and len(dataset) == len(labels):  # There was a single batch.
            return labels, outputs
        if (
            not isinstance(dataset, Sized)
            or labels.shape[1:] != (len(self._loader),)
            or labels.size != len(dataset)
        ):
            raise InputError(
                "with eval_use_gather_object, the Trainer loses or mixes examples as it joins batches: set"
                " batch_eval_metrics=True or eval_do_concat_batches=False"
            )
        return labels.ravel(), outputs.reshape(labels.size, -1)

    def _repeats(self) -> int:
        """How many examples were repeated to fill the last batch of a sharded iterable dataset."""
        shard: Any = getattr(self._loader, "dataset", None)
        if type(shard).__name__ != "IterableDatasetShard" or shard.drop_last:
            return 0
        fix = 'leave "dispatch_batches" at its default'
        if self._loader.num_workers > 1:
            raise InputError(f"each of the loader's workers fills its last batch with repeats: {fix}")
        # Nothing marks the repeats, so a stream of unknown length is read once more.
        stream = shard.dataset
        real = len(stream) if isinstance(stream, Sized) else sum(1 for _ in stream)
        step = shard.batch_size * (1 if shard.split_batches else shard.num_processes)
        if not real or -(-real // step) * step != self._examples:
            raise InputError(
                f"{self._examples} examples were evaluated, repeats included, but the dataset now has {real},"
                f" so the repeats cannot be found: {fix}"
            )
        return self._examples - real

    def _refuse_miscount(self) -> None:
        """Accelerate drops repeats by the dataset's length, which fails unless each example is one row."""
        sampler: Any = getattr(self._loader, "sampler", None)
        shard: Any = getattr(self._loader, "batch_sampler", None)
        if hasattr(sampler, "total_size"):  # A DistributedSampler, in a loader of the user's own.
            real, filled = len(sampler.dataset), sampler.total_size
        elif getattr(shard, "num_processes", 1) > 1 and hasattr(shard.batch_sampler, "sampler"):
            real, step = len(shard.batch_sampler.sampler), self._loader.total_batch_size
            filled = real if shard.drop_last else -(-real // step) * step
        else:
            return
        if filled > real != self._examples and not self._loader.drop_last:
            raise InputError(
                f"the Trainer gave {self._examples} rows for {real} examples, so those that it repeated to"
                " even out the ranks cannot be found: use its own evaluation loader, with a collator that"
                " makes one row of each example"
            )


def _refuse_unordered(loader: Any) -> None:
    """Refuse unordered batches: Accelerate trims whichever arrives last, as if it held the repeats."""
    if not getattr(loader, "in_order", True) and loader.num_workers > 1 and not hasattr(loader, "slice_fn"):
        is_cut = isinstance(loader.dataset, Sized) and len(loader.dataset) % loader.total_batch_size
        if is_cut and not loader._drop_last:
            raise InputError(
                "with dataloader_in_order=False, the Trainer may drop real examples and keep repeats: set it"
                " to True"
            )


def _stacked(labels: list[Any], outputs: Any) -> tuple[Any, Any]:
    shapes = {getattr(example, "shape", None) for example in outputs}
    if len(outputs) != len(labels) or len(shapes) != 1 or None in shapes:
        raise InputError(
            "with eval_use_gather_object, the Trainer mixes up the model's several outputs: return the logits"
            " alone from preprocess_logits_for_metrics=",
            "y_pred",
        )
    return _stack(labels), _stack(outputs)


def _stack(examples: list[Any]) -> Any:
    if isinstance(examples[0], np.ndarray):
        return np.stack(examples)
    import torch

    # Each rank's examples are still on that rank's device.
    return torch.stack([example.to(examples[0].device) for example in examples])
