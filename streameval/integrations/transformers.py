"""A `compute_metrics` for the `Trainer` of Hugging Face Transformers."""

from collections.abc import Sequence
from typing import Any

from streameval.accumulators import Accumulator, template_of
from streameval.errors import InputError
from streameval.integrations._causal import has_integers, predicts_next_token
from streameval.integrations._trainer import Evaluation, running_loop
from streameval.snapshots.short_names import checked_names, named_values

PADDING = -100


class ComputeMetrics:
    """Pass one as `compute_metrics=`, with or without `batch_eval_metrics`. Labels of -100 are left out.

    `total` is the accumulator of the last finished evaluation. The `Trainer` has already gathered the
    ranks' batches, so nothing is merged here. With `shift`, each position is scored against the next label,
    as a causal language model's loss does; by default the `Trainer`'s model decides.
    """

    def __init__(
        self,
        accumulator: Accumulator,
        names: Sequence[str] | None = None,
        *,
        per_class: bool = False,
        shift: bool | None = None,
    ) -> None:
        if shift not in (None, True, False):
            raise ValueError(f"shift must be True, False or None, not {shift!r}")
        self.total, self._running = template_of(accumulator), accumulator.empty_copy()
        self._names = checked_names(self.total.compute(), names)
        self._per_class, self._shift = per_class, shift
        self._evaluation: Evaluation | None = None  # The one that `_running` belongs to.

    def __call__(self, prediction: Any, compute_result: bool = True) -> dict[str, float]:
        loop = running_loop()
        try:
            if self._evaluation is None or self._evaluation.loop is not loop:
                self.reset()
                self._evaluation = Evaluation(loop)
            for batch in self._evaluation.batches(
                prediction.label_ids, prediction.predictions, compute_result
            ):
                self._count(self._evaluation.trainer, *batch)
        except BaseException:
            self.reset()  # The evaluation ends here, and the next must not inherit its rows.
            raise
        if not compute_result:
            return {}
        self.total, self._evaluation = self._running.drain(), None
        return named_values(self.total.compute(), self._names, self._per_class)

    def reset(self) -> None:
        """Forget the batches of an unfinished evaluation. Under a `Trainer` there is no need."""
        self._running.reset()
        self._evaluation = None

    def _count(self, trainer: Any, labels: Any, logits: Any) -> None:
        if predicts_next_token(trainer, labels, logits) if self._shift is None else self._shift:
            labels = _next_labels(labels)
        self._running.update(labels, logits, mask=labels != PADDING if has_integers(labels) else None)


def _next_labels(labels: Any) -> Any:
    """The labels move, and the last position gets none, so the logits need no copy."""
    if labels.ndim != 2 or not has_integers(labels):
        raise InputError(f"shift=True needs token ids of shape (N, T), not {tuple(labels.shape)}", "y_true")
    shifted = labels * 0 + PADDING
    shifted[:, :-1] = labels[:, 1:]
    return shifted
