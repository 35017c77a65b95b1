"""Every kind of snapshot, for the tests of reports and plots."""

import functools

import numpy as np
from scipy.special import softmax

import streameval as se

AWKWARD = ["<script>alert(1)</script>", 'a"b\n', "$x^2$", "$\\oops$", "[red]", "\x1b[31m", "_x", "long " * 60]
CASES = {"two": (2, 300), "nineteen": (19, 300), "thousand": (1000, 60), "empty": (3, 0), "awkward": (8, 300)}
KINDS = ["confusion", "curves", "calibration", "top_k", "multilabel", "grouped", "series"]


@functools.cache
def subjects(case):
    classes, rows = CASES[case]
    labels = dict(enumerate(AWKWARD)) if case == "awkward" else classes
    random = np.random.default_rng(0)
    truth = random.integers(0, classes, rows)
    indicators = np.eye(classes, dtype=int)[truth]
    scores = softmax(random.normal(2 * indicators), 1)
    collection = se.Collection(
        confusion=se.ConfusionMatrix(labels),
        curves=se.Curves(labels, max_bins=128),
        calibration=se.Calibration(labels),
        top_k=se.TopK(2),
    )
    collection.update(truth, scores)
    multilabel = se.MultilabelConfusionMatrix(labels, threshold=1 / classes)
    multilabel.update(indicators, scores)
    window = se.Window(se.Grouped(se.ConfusionMatrix(labels)), span="4m", step="1m")
    groups = np.array(AWKWARD)[truth] if case == "awkward" else truth
    window.update(truth, scores, group=groups, time=1_700_000_040 + 60 * random.choice([0, 1, 3], rows))
    return {
        **collection.compute(),
        "collection": collection.compute(),
        "multilabel": multilabel.compute(),
        "grouped": window.compute(end="latest"),
        "series": window.series(end="latest"),
    }
