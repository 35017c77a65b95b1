"""Evaluating predictions that are all at hand."""

from typing import Any

from streameval.accumulators.base import Accumulator, Result, template_of


def evaluate(accumulator: Accumulator[Result], y_true: Any, y_pred: Any, **arguments: Any) -> Result:
    """The snapshot of one batch. The accumulator gives the settings, and stays empty.

    Other keywords go to `update`: `sample_weight`, `mask`, `time`, `group` and `unit`.
    """
    counts = template_of(accumulator)
    counts.update(y_true, y_pred, **arguments)
    return counts.compute()
