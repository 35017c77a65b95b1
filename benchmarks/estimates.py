"""Estimates.

NannyML pins old versions, so it runs in an environment of its own: .venv-nannyml, which `make bench` makes.
"""

import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
from sklearn import metrics

import streameval as se
from benchmarks.harness import Contender, Gauge, Race

PYTHON = os.environ.get("NANNYML_PYTHON", Path(__file__).parent.parent / ".venv-nannyml/bin/python")
CBPE = [PYTHON, "-I", Path(__file__).with_name("cbpe.py")]
PEER = "NannyML's CBPE"
METRICS = ("accuracy", "precision", "recall", "roc_auc")
DATA = ("employment", "california_housing", "car_loan", "credit_cards")


def _estimates(known: np.ndarray, before: np.ndarray, scores: np.ndarray, chunk: int) -> np.ndarray:
    """Each whole chunk's metrics."""
    classes, rows = 2 if scores.ndim == 1 else scores.shape[1], len(scores) // chunk * chunk
    estimated = se.Estimated(se.evaluate(se.Curves(classes), known, before))
    window = se.Window(estimated, span=rows, step=chunk)
    window.update(None, scores[:rows])
    names = [name if classes == 2 or name == "accuracy" else f"{name}_macro" for name in METRICS]
    return np.array([[row[name] for name in names] for row in window.series().to_rows(names)])


def _real(truth: np.ndarray, scores: np.ndarray) -> list[float]:
    predicted, average = (scores >= 0.5, "binary") if scores.ndim == 1 else (scores.argmax(1), "macro")
    precision, recall, *_ = metrics.precision_recall_fscore_support(truth, predicted, average=average)
    area = metrics.roc_auc_score(
        truth[:, None] == range(scores.shape[1]) if scores.ndim > 1 else truth, scores
    )
    return [np.mean(truth == predicted), precision, recall, area]


def _errors(name: str) -> tuple[str, bool]:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([*CBPE, name, f"{folder}/data.npz"], check=True)
        known, before, later, scores, chunk, theirs = np.load(f"{folder}/data.npz").values()
    ours = _estimates(known, before, scores, int(chunk))
    chunks = [slice(index * chunk, (index + 1) * chunk) for index in range(len(ours))]
    real = np.array([_real(later[rows], scores[rows]) for rows in chunks])
    ours, theirs = (np.nanmean(np.abs(own - real), 0) for own in (ours, theirs))
    figures = (f"{metric} {a:.4f} ({b:.4f})" for metric, a, b in zip(METRICS, ours, theirs, strict=True))
    return ", ".join(figures), bool((ours <= 1.1 * theirs).all())


@contextmanager
def _fit_and_estimate() -> Iterator[list[Contender]]:
    random = np.random.default_rng(0)
    log_odds = random.normal(0, np.repeat([2.0, 1.5], [100_000, 1_000_000]))
    truth = (random.logistic(size=100_000) < log_odds[:100_000]) * 1
    before, scores = np.split(1 / (1 + np.exp(-2 * log_odds)), [100_000])
    work = {"known": truth, "before": before, "scores": scores, "chunk": 10_000}
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/data.npz", **work)
        command = [*CBPE, "time", f"{folder}/data.npz"]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:

            def ask() -> object:
                print(file=peer.stdin, flush=True)
                return json.loads(peer.stdout.readline())

            yield [
                Contender("streameval", partial(_estimates, **work)),
                Contender(PEER, ask, tolerance=0.005),
            ]


def workloads() -> Iterator[Race | Gauge]:
    name = "`Estimated`: fit on 100,000 rows, then four metrics of 1M scores in 100 steps"
    yield Race(name, _fit_and_estimate, {PEER: 20}, one_thread=True, rounds=3)
    for data in DATA:
        name = f"Mean absolute error per chunk on NannyML's `{data}` (CBPE's in brackets)"
        yield Gauge(name, partial(_errors, data), "each at most 1.1× CBPE's")
