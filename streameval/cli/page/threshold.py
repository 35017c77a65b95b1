"""The matrix and the metrics of curves at a threshold that the reader moves."""

import math
from contextlib import suppress

import numpy as np
from flask import render_template
from markupsafe import Markup

from streameval.cli.failures import Failure, shortened
from streameval.cli.page.drawing import drawn
from streameval.cli.page.scope import Scope
from streameval.reports import charts, contents
from streameval.reports.blocks import DataTable
from streameval.snapshots import CurvesSnapshot


def threshold_section(scope: Scope) -> Markup | None:
    """With several classes, only a class's own view has one."""
    curves, label, address = scope.snapshot, scope.label, scope.address
    if not (isinstance(curves, CurvesSnapshot) and curves.count and (curves.binary or label is not None)):
        return None
    low, high = _ends(curves.pr_curve(label=label).thresholds)
    try:
        threshold = float(address["threshold"] or (low + high) / 2)
    except ValueError:
        raise Failure(f"The threshold must be a number, not {shortened(address['threshold'])}.") from None
    best = None
    with suppress(ValueError):  # There is none until a row is positive.
        best = address.changed(threshold=curves.best("f1", label=label).threshold)
    report = contents.report(curves.at(threshold, label=label), True)
    blocks = [block for block in report if not isinstance(block, DataTable)]
    blocks += [charts.curves(curves, kind, label, at=threshold) for kind in ("roc", "pr", "threshold")]
    return Markup(
        render_template(
            "threshold.html",
            address=address,
            threshold=threshold,
            low=low,
            high=high,
            best=best,
            report=drawn(blocks),
        )
    )


def _ends(scores: np.ndarray) -> tuple[float, float]:
    """Of the slider. They are round, so that new rows seldom move them."""
    scores = scores[np.isfinite(scores)]
    if not len(scores) or 0 <= scores.min() <= scores.max() <= 1:
        return 0, 1
    low, high = float(scores.min()), float(scores.max())
    unit = 10.0 ** math.floor(math.log10(high / 2 - low / 2 or 1))
    return math.floor(low / unit) * unit, (math.floor(high / unit) + 1) * unit
