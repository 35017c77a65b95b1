"""Seeded scores that are hard on a histogram. The benchmarks use them too."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, log_softmax, logsumexp

Scores = Callable[[np.ndarray], np.ndarray]


class Shape(NamedTuple):
    """`bulk` makes scores of a normal margin, 1.5 higher for positives. Outliers ignore the truth."""

    bulk: Scores
    outliers: Scores | None = None  # From numbers uniform in [0, 1].
    outlier_share: float = 0.02
    scale: str = "probability"
    positives: float = 0.5
    dtype: str = "float64"

    def draw(self, rows: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng(seed)
        truth = random.random(rows) < self.positives
        scores = self.bulk(random.normal(size=rows) + 1.5 * truth - 0.75)
        if self.outliers:
            chosen = random.random(rows) < self.outlier_share
            scores[chosen] = self.outliers(random.random(chosen.sum()))
        return truth, scores.astype(self.dtype)


def around(centre: float, deviation: float) -> Scores:
    return lambda margin: centre + deviation * margin


def tiny(uniform: np.ndarray) -> np.ndarray:
    return np.exp(-700 * uniform)


def confident(uniform: np.ndarray) -> np.ndarray:
    return expit(60 * uniform - 30)


def everywhere(uniform: np.ndarray) -> np.ndarray:
    return np.choose(np.arange(len(uniform)) % 3, [tiny(uniform), confident(uniform), uniform])


def any_size(uniform: np.ndarray) -> np.ndarray:
    return np.exp(1200 * uniform - 600) * (-1) ** np.arange(len(uniform))


ORDINARY = {
    "ordinary": Shape(expit, positives=0.4),
    "float32": Shape(expit, dtype="float32"),
    "float16": Shape(expit, dtype="float16"),
    "very rare": Shape(lambda margin: expit(margin - 8), positives=0.001),
    "overconfident": Shape(lambda margin: expit(6 * margin)),
    "overconfident float32": Shape(lambda margin: expit(12 * margin), dtype="float32"),
    "nearly constant": Shape(lambda margin: 0.5 + 1e-4 * np.tanh(margin / 2)),
    "logit": Shape(around(0, 20), scale="logit", positives=0.3),
    "raw": Shape(around(5000, 100), scale="raw", positives=0.3),
}

# Each bulk's standard deviation is 1% or more of its distance from 0, 0.5 and 1.
WITH_OUTLIERS = {
    "0.3 ± 0.01": Shape(around(0.3, 0.01), tiny),
    "within 0.002 of 0.5": Shape(lambda margin: 0.5 + 0.002 * np.tanh(margin / 2), confident),
    "0.3 ± 0.002, a third outliers": Shape(around(0.3, 0.002), everywhere, 1 / 3),
    "0.501 ± 1e-5": Shape(around(0.501, 1e-5), lambda uniform: uniform),
    "0.9 ± 0.001, float32": Shape(around(0.9, 0.001), confident, dtype="float32"),
    "0.999 ± 1e-5": Shape(around(0.999, 1e-5), confident),
    "1e-3 ± 1e-5, a third outliers": Shape(around(1e-3, 1e-5), everywhere, 1 / 3),
    "1e-5 ± 1e-7": Shape(around(1e-5, 1e-7), tiny),
    "1e-8 ± 1e-10": Shape(around(1e-8, 1e-10), confident),
    "1e-30 ± 1e-32": Shape(around(1e-30, 1e-32), tiny),
    "rare, 0.02 ± 2e-4": Shape(around(0.02, 2e-4), everywhere, positives=0.01),
    "logits of -3 ± 0.03": Shape(around(-3, 0.03), lambda uniform: -700 * uniform, scale="logit"),
    "logits of 0 ± 0.004": Shape(around(0, 0.004), any_size, scale="logit"),
    "raw 5000 ± 50": Shape(around(5000, 50), any_size, scale="raw"),
    "raw -1e9 ± 1e7": Shape(around(-1e9, 1e7), any_size, scale="raw"),
    "a third on ten tied scores": Shape(expit, lambda uniform: np.round(uniform, 1), 1 / 3),
}

BEYOND_REACH = {
    "0.3 ± 2e-4, a third outliers": Shape(around(0.3, 2e-4), everywhere, 1 / 3),
    "0.3 ± 1e-6": Shape(around(0.3, 1e-6), lambda uniform: uniform),
    "1e-100 ± 1e-102": Shape(around(1e-100, 1e-102), tiny),
}


def of_classes(rows: int, classes: int, seed: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Logits whose true class leads by 2. One row in fifty is a hundred times as confident."""
    random = np.random.default_rng(seed)
    truth, logits = random.integers(classes, size=rows), random.standard_normal((rows, classes), np.float32)
    logits[np.arange(rows), truth] += 2
    logits[random.random(rows) < 0.02] *= 100
    return truth, logits


def log_odds_of(logits: np.ndarray) -> np.ndarray:
    """Of each class against the rest."""
    logits = logits.astype(np.float64)
    is_top = logits == logits.max(axis=1, keepdims=True)
    others = logsumexp(np.where(is_top, -np.inf, logits), axis=1, keepdims=True)
    logs = log_softmax(logits, axis=1)
    return np.where(is_top, logits - others, logs - np.log1p(-np.exp(np.where(is_top, -1, logs))))
