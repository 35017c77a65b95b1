"""Seeded predictions that are about 80% right."""

import numpy as np
from numpy.typing import DTypeLike

Pair = tuple[np.ndarray, np.ndarray]


def labels(rows: int, classes: int, dtype: DTypeLike = np.int64, seed: int = 0) -> Pair:
    """True and predicted labels."""
    random = np.random.default_rng(seed)
    truth, guess = random.integers(classes, size=(2, rows), dtype=np.int32)
    wrong = random.random(rows, dtype=np.float32) < 0.2 * classes / (classes - 1)
    return truth.astype(dtype), np.where(wrong, guess, truth).astype(dtype)


def logits(rows: int, classes: int, seed: int = 0) -> Pair:
    """True labels, and float32 scores of shape (rows, classes)."""
    truth, predicted = labels(rows, classes, seed=seed)
    scores = np.random.default_rng(seed + 1).standard_normal((rows, classes), dtype=np.float32)
    scores[np.arange(rows), truth] += 3
    scores[np.arange(rows), predicted] += 7
    return truth, scores


def probabilities(rows: int, classes: int, seed: int = 0) -> Pair:
    truth, scores = logits(rows, classes, seed)
    np.exp(scores, out=scores)
    scores /= scores.sum(axis=1, keepdims=True)
    return truth, scores


def binary(*shape: int, seed: int = 0) -> Pair:
    """Zeros and ones, and the float32 probability of a one."""
    random = np.random.default_rng(seed)
    truth = random.integers(2, size=shape)
    log_odds = 1.7 * random.standard_normal(shape, dtype=np.float32) + np.float32(2.9) * truth - 1.45
    return truth, (1 / (1 + np.exp(-log_odds))).astype(np.float32)


def names(count: int, stem: str = "class") -> np.ndarray:
    """Strings that sort in the order of their indices."""
    return np.array([f"{stem}-{index:04}" for index in range(count)])
