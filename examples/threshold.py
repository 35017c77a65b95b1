"""Pick the threshold that finds the most eights at a required precision, from workers' merged states."""

import argparse

import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_predict

import streameval as se

WORKERS = 4


def evaluate_shard(truth: np.ndarray, scores: np.ndarray) -> bytes:
    """What each worker does. It needs no threshold, and sends only its state."""
    curves = se.Curves()
    curves.update(truth, scores)
    return curves.to_bytes()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--precision", type=float, default=0.9)
    required = parser.parse_args().precision

    images, digits = load_digits(return_X_y=True)
    truth = digits == 8
    scores = cross_val_predict(LogisticRegression(), images / 16, truth, method="predict_proba")[:, 1]
    states = [evaluate_shard(truth[worker::WORKERS], scores[worker::WORKERS]) for worker in range(WORKERS)]

    curves = se.merge(se.from_bytes(state) for state in states).compute()
    try:
        point = curves.best("recall", min_precision=required)
    except ValueError as error:
        raise SystemExit(str(error)) from None

    print(f"{curves.count:,} rows from {WORKERS} workers, ROC AUC {curves.roc_auc():.3f}")
    print(f"threshold {point.threshold!r}")
    for name in "precision", "recall":
        low, high = point.interval(name)
        print(f"{name} {point[name]:.3f} (95% interval {low:.3f} to {high:.3f})")

    deployed = se.ConfusionMatrix(threshold=point.threshold)
    deployed.update(truth, scores)
    print("A ConfusionMatrix with this threshold counts", deployed.compute().matrix.tolist())


if __name__ == "__main__":
    main()
