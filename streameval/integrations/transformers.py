"""A `compute_metrics` for the `Trainer` of Hugging Face Transformers."""

import inspect
from collections.abc import Sequence
from types import FrameType
from typing import Any

from streameval.accumulators import Accumulator, template_of
from streameval.errors import InputError

PADDING = -100


class ComputeMetrics:
    """Pass one as `compute_metrics=`, with or without `batch_eval_metrics`. Labels of -100 are left out.

    `total` is the accumulator of the last finished evaluation. The `Trainer` has already gathered the
    ranks' batches, so nothing is merged here.
    """

    def __init__(
        self, accumulator: Accumulator, names: Sequence[str] | None = None, *, per_class: bool = False
    ) -> None:
        self.total, self._running = template_of(accumulator), accumulator.empty_copy()
        self._names, self._per_class = names, per_class
        self._loop: FrameType | None = None  # Of the evaluation that `_running` belongs to.

    def __call__(self, prediction: Any, compute_result: bool = True) -> dict[str, float]:
        labels, outputs = prediction.label_ids, prediction.predictions
        if (loop := _evaluation_loop()) is not self._loop:
            self.reset()
            self._loop = loop
        in_batches = isinstance(labels, list)  # With eval_do_concat_batches=False.
        try:
            for batch in zip(labels, outputs, strict=True) if in_batches else [(labels, outputs)]:
                self._count(*batch)
        except BaseException:
            self.reset()  # The evaluation ends here, and the next must not inherit its rows.
            raise
        if not compute_result:
            return {}
        self.total, self._loop = self._running.drain(), None
        return self.total.compute().to_dict(self._names, per_class=self._per_class)

    def reset(self) -> None:
        """Forget the batches of an unfinished evaluation. Under a `Trainer` there is no need."""
        self._running.reset()
        self._loop = None

    def _count(self, labels: Any, outputs: Any) -> None:
        if isinstance(labels, tuple):
            raise InputError(
                f"the model has {len(labels)} kinds of label: name one in label_names=", "y_true"
            )
        logits = outputs[0] if isinstance(outputs, tuple) else outputs  # Hidden states may follow.
        can_be_padded = str(labels.dtype).removeprefix("torch.").startswith("int")
        self._running.update(labels, logits, mask=labels != PADDING if can_be_padded else None)


def _evaluation_loop() -> FrameType | None:
    """The running call of `Trainer.evaluation_loop`: the only sign that another evaluation has begun."""
    frame = inspect.currentframe()
    while frame is not None and frame.f_code.co_name != "evaluation_loop":
        frame = frame.f_back
    return frame
