"""The error and the memory of `Curves`."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy.special import softmax
from sklearn.metrics import average_precision_score, roc_auc_score

import streameval as se
from benchmarks.harness import Gauge
from benchmarks.report import ROOT
from tests.score_shapes import BEYOND_REACH, ORDINARY, WITH_OUTLIERS, Shape, log_odds_of, of_classes

ORACLES = {"roc_auc": roc_auc_score, "average_precision": average_precision_score}


def judged(errors: np.ndarray, are_bounded: bool, limits: tuple[float, float]) -> tuple[str, bool]:
    return f"AUC {errors[0]:.0e}, AP {errors[1]:.0e}", are_bounded and bool((errors <= limits).all())


def two_classes(shapes: dict[str, Shape], limits: tuple[float, float]) -> tuple[str, bool]:
    """The worst errors on two million rows. The state does not depend on their order."""
    errors, are_bounded = np.zeros(2), True
    for shape in shapes.values():
        truth, scores = shape.draw(2_000_000)
        curves = se.Curves(scores=shape.scale)
        curves.update(truth, scores)
        m = curves.compute()
        for at, (name, oracle) in enumerate(ORACLES.items()):
            exact, (low, high) = oracle(truth, scores), m.bounds(name)
            errors[at] = max(errors[at], abs(m[name] - exact))
            are_bounded &= low - 1e-12 <= exact <= high + 1e-12
    return judged(errors, are_bounded, limits)


def many_classes(rows: int, classes: int, scale: str, limits: tuple[float, float]) -> tuple[str, bool]:
    """The mean error of one class's value, over the first hundred classes that have rows."""
    curves, truths, kept = se.Curves(classes, scores=scale), [], []
    for seed in range(rows // 1000):
        truth, logits = of_classes(1000, classes, seed)
        scores = log_odds_of(logits) if scale == "logit" else softmax(logits, axis=1)
        curves.update(truth, logits if scale == "logit" else scores)
        truths.append(truth)
        kept.append(scores[:, :200].copy())
    m, truth, scores = curves.compute(), np.concatenate(truths), np.concatenate(kept)
    errors, are_bounded = np.zeros(2), True
    for label in np.unique(truth)[:100].tolist():
        for at, (name, oracle) in enumerate(ORACLES.items()):
            exact, (low, high) = oracle(truth == label, scores[:, label]), m.bounds(name, label=label)
            errors[at] += abs(m[f"{name}/{label}"] - exact) / 100
            are_bounded &= low - 1e-12 <= exact <= high + 1e-12
    return judged(errors, are_bounded, limits)


def a_day(rows: int) -> tuple[str, bool]:
    printed = subprocess.check_output([sys.executable, "-m", "tests.day_of_curves", str(rows)], cwd=ROOT)
    state, peak, error = map(float, printed.split())
    return f"{state:.0f} MB, peak {peak:.0f} MB; AUC {error:.0e} from the model's", peak <= 3 * state


def workloads() -> Iterator[Gauge]:
    for name, shapes, limits in (
        ("ordinary scores", ORDINARY, (1e-6, 1e-4)),
        ("narrow bulks among outliers", WITH_OUTLIERS, (1e-4, 1e-3)),
    ):
        target = f"{limits[0]:.0e} and {limits[1]:.0e}"
        yield Gauge(
            f"Worst error on {len(shapes)} shapes of {name}", partial(two_classes, shapes, limits), target
        )
    for name, shape in BEYOND_REACH.items():
        yield Gauge(f"Error on {name}", partial(two_classes, {name: shape}, (1, 1)), "within the bounds")
    for rows, classes in (50_000, 1000), (20_000, 10_000):
        for scale in "logit", "probability":
            measure = partial(many_classes, rows, classes, scale, (1, 1))
            yield Gauge(
                f"Mean error of a class, {rows:,} × {classes:,}, {scale}", measure, "within the bounds"
            )
    for rows in 30, 300:
        name = f"`Window(Grouped(Curves()))`, 1,440 steps × 200 groups × {rows} rows"
        yield Gauge(name, partial(a_day, rows), "a peak within 3× of the bytes")
