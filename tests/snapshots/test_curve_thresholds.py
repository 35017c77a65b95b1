"""Thresholds that `Curves` returns, against plain comparisons of the kept scores."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.special import expit
from sklearn import metrics

import streameval as se
from streameval.state.score_keys import FLOAT_TYPES, bin_edges, from_keys, round_to, round_up, to_keys


def counted(accumulator, *batch, **options):
    accumulator.update(*batch, **options)
    return accumulator.compute()


def stream(scale, dtype, rows=600):
    random = np.random.default_rng(0)
    truth = random.integers(0, 2, rows)
    logits = random.normal(2.0 * truth - 1, 2)
    scores = {"probability": expit(logits), "logit": logits, "raw": 100 * logits}[scale]
    scores[:4] = [0, 1, 0.5, 1.001] if scale == "probability" else [-np.inf, np.inf, 0, -0.0]
    return truth, scores.astype(dtype)


@pytest.mark.parametrize("scale", ["probability", "logit", "raw"])
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("max_bins", [2, 5, 64, 400, None])
def test_a_returned_threshold_reproduces_the_counts(scale, dtype, max_bins):
    truth, scores = stream(scale, dtype)
    c = counted(se.Curves(scores=scale, max_bins=max_bins), truth, scores)
    asked = [0, 1e-9, 0.1, 0.3, 0.5, 0.7, 0.999, 1]
    points = [c.at(threshold) for threshold in asked]
    if c.exact:
        assert [point.threshold for point in points] == asked
    for point in [*points, c.best("f1"), c.best("accuracy"), c.best("precision", min_recall=0.5)]:
        again = counted(se.ConfusionMatrix(threshold=point.threshold, scores=scale), truth, scores)
        assert point.matrix.tolist() == again.matrix.tolist()
        assert (
            point.matrix.tolist() == metrics.confusion_matrix(truth, scores >= point.raw_threshold).tolist()
        )


@pytest.mark.parametrize("weighted", [False, True])
def test_best_is_the_best_of_all_thresholds(weighted):
    truth, scores = stream("probability", "float64", 80)
    weight = np.random.default_rng(1).random(80) if weighted else None
    c = counted(se.Curves(), truth, scores, sample_weight=weight)

    def every(function, **options):
        return np.array([function(truth, scores >= t, sample_weight=weight, **options) for t in scores])

    precision, recall = every(metrics.precision_score), every(metrics.recall_score)
    assert c.best("mcc").mcc() == pytest.approx(every(metrics.matthews_corrcoef).max())
    assert c.best("fbeta", beta=2).fbeta(2) == pytest.approx(every(metrics.fbeta_score, beta=2).max())
    point, most = c.best("recall", min_precision=0.7), recall[precision >= 0.7].max()
    assert (point.recall(), point.precision()) == pytest.approx((most, precision[recall == most].max()))
    assert c.best("fnr", min_precision=0.7).threshold == point.threshold


def test_the_cheapest_threshold_may_call_nothing_positive():
    c = counted(se.Curves(), [1, 0, 0], [0.2, 0.4, 0.6])
    assert c.best("cost", matrix=[[0, 1], [1, 0]]).matrix.tolist() == [[2, 0], [1, 0]]
    assert c.best("cost", matrix=[[0, 1], [5, 0]]).threshold == 0.2
    with pytest.raises(ValueError, match=r"no threshold meets min_precision=0\.9"):
        c.best("recall", min_precision=0.9)


def test_the_positive_class_may_come_first():
    c = counted(se.Curves(["spam", "ham"], pos_label="spam"), ["spam", "spam", "ham"], [0.9, 0.2, 0.1])
    assert c.at(0.5).matrix.tolist() == [[1, 1], [0, 1]]
    assert c.best("f1").threshold == 0.2


def test_one_class_of_many():
    c = counted(
        se.Curves(["a", "b", "c"]), ["a", "b", "c"], [[0.5, 0.4, 0.1], [0.1, 0.8, 0.1], [0.3, 0.2, 0.5]]
    )
    point = c.at(0.4, label="b")
    assert (point.labels, point.matrix.tolist()) == (("not b", "b"), [[1, 1], [0, 1]])
    with pytest.raises(ValueError, match="label="):
        c.at(0.4)


def test_huge_logits_have_only_a_raw_threshold():
    point = counted(se.Curves(scores="logit"), [0, 0, 1, 1], [40.0, 41, 42, 43]).best("f1")
    assert (point.f1(), point.raw_threshold) == (1, 42)
    assert "accuracy" in str(point)
    with pytest.raises(ValueError, match="raw_threshold"):
        _ = point.threshold


def test_an_empty_state():
    c = se.Curves().compute()
    assert (c.at(0.5).count, c.at(0.5).threshold) == (0, 0.5)
    with pytest.raises(ValueError, match="no threshold"):
        c.best("f1")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_saturated_scores_are_ties_and_not_doubt(dtype):
    random = np.random.default_rng(2)
    truth = random.integers(0, 2, 50_000)
    scores = np.clip(random.normal(0.4 + 0.2 * truth, 0.5), 0, 1).astype(dtype)
    c = counted(se.Curves(), truth, scores)
    assert not c.exact
    for name, exact in (
        ("roc_auc", metrics.roc_auc_score),
        ("average_precision", metrics.average_precision_score),
    ):
        low, high = c.bounds(name)
        assert low <= exact(truth, scores) <= high < low + 1e-3
        assert c[name] == pytest.approx(exact(truth, scores), abs=1e-5)


@pytest.mark.parametrize("scale", ["probability", "raw"])
@pytest.mark.parametrize("shift", [0, 1, 7, 30, 45, 53, 54, 60, 63])
def test_bin_edges_are_the_outermost_scores_of_the_type(scale, shift):
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    every = np.unique(every[~np.isnan(every)]).astype(np.float64)
    keys = to_keys(every[np.abs(every - 0.5) < 0.51] if scale == "probability" else every, scale)
    bins, first, counts = np.unique(keys >> shift << shift, return_index=True, return_counts=True)
    scores = from_keys(keys, scale)
    assert np.isin(scores, every).all() and (np.diff(scores) > 0).all()
    low, high = bin_edges(bins, np.full(len(bins), shift), scale, "float16")
    np.testing.assert_array_equal(low[1:], scores[first][1:])
    np.testing.assert_array_equal(high[:-1], scores[first + counts - 1][:-1])
    assert low[0] <= scores[0] and scores[-1] <= high[-1]


@pytest.mark.parametrize("float_type", FLOAT_TYPES)
def test_rounding_up(float_type):
    values = np.random.default_rng(3).normal(size=200) * np.logspace(-50, 50, 200)
    for value, up in zip(values, round_up(values, float_type), strict=True):
        nearest = round_to(value, float_type)
        assert value <= up == round_to(up, float_type)
        assert nearest < value or nearest == up


def test_the_example_meets_its_precision():
    example = Path(__file__).parents[2] / "examples" / "threshold.py"
    output = subprocess.run([sys.executable, example], capture_output=True, text=True, check=True).stdout
    (_, fp), (fn, tp) = json.loads(output[output.index("[[") :])
    assert tp / (tp + fp) >= 0.9 and tp + fn == 174
    assert f"recall {tp / 174:.3f}" in output
