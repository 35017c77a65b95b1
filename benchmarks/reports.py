"""Reports.

Both sides start from the same rows. With so many classes, our page has an interval for accuracy alone, and
scikit-learn's text has none.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np
from sklearn.metrics import classification_report

import streameval as se
from benchmarks import data
from benchmarks.harness import Contender, Race

CLASSES, ROWS = 50_257, 2_000_000


def _words() -> data.Pair:
    """Classes as uneven as a vocabulary's, and 40% right."""
    random, chance = np.random.default_rng(0), 1 / np.arange(1, CLASSES + 1)
    truth, guess = random.choice(CLASSES, (2, ROWS), p=chance / chance.sum())
    return truth, np.where(random.random(ROWS) < 0.4, truth, guess)


def _macro_f1_of_page(page: str) -> float:
    return float(page.partition("f1_macro</dt><dd>")[2].partition("<")[0])


def _contenders(rows) -> list[Contender]:
    truth, pred = rows()
    return [
        Contender(
            "streameval",
            lambda: se.evaluate(se.ConfusionMatrix(CLASSES), truth, pred).to_html(),
            _macro_f1_of_page,
        ),
        Contender(
            "classification_report",
            partial(classification_report, truth, pred, digits=4, zero_division=0),
            lambda text: float(text.partition("macro avg")[2].split()[2]),
        ),
    ]


def workloads() -> Iterator[Race]:
    for name, rows in ("even", partial(data.labels, ROWS, CLASSES)), ("Zipf's law", _words):
        yield Race(
            f"Count 2M rows and `to_html()`, 50,257 classes, {name}",
            partial(_contenders, rows),
            {"classification_report": 5},
        )
