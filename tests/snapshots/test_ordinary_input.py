"""Ordinary questions whose answers are easy to get wrong: undefined classes, order, counts and weights."""

import numpy as np
import pytest
from sklearn import metrics as sk

import streameval as se
from tests.command import refusal, report, run
from tests.streams import close, counted

RANDOM = np.random.default_rng(0)
LEVELS = ["low", "mid", "high"]
GRADE = RANDOM.integers(0, 3, 200)
GUESS = np.clip(GRADE + RANDOM.integers(-1, 2, 200), 0, 2)
TRUTH, PREDICTED = np.array(LEVELS)[GRADE], np.array(LEVELS)[GUESS]
FLAG = RANDOM.integers(0, 2, 200)
SCORE = (RANDOM.random(200) * 0.7 + 0.3 * FLAG).round(2)
AMOUNT = RANDOM.integers(1, 500, 200)


@pytest.mark.parametrize("labels", [None, 10])
def test_stray_mistakes_do_not_improve_an_average(labels, tmp_path):
    groups = se.Grouped(se.ConfusionMatrix(labels))
    groups.update([0] * 90, np.arange(90) % 9 + 1, group="a")
    m = groups.compute()["a"]
    assert m["fnr_macro"] == m["fnr_weighted"] == m["fnr_micro"] == 1
    assert m.interval("fnr_macro").low > 0.85
    assert m["fpr_macro"] == close((1 + 9 / 9) / 10)  # Class 0 has no negatives, and nine have 1/9 each.
    assert m["fpr_weighted"] == 1
    assert m.fnr(average="macro", zero_division=0) == close(0.1)
    groups.save(tmp_path / "state")
    assert run("show", tmp_path / "state", "--require 'fnr_macro<=0.1'").exit_code == 1


@pytest.mark.parametrize("average", ["macro", "weighted", "micro", "samples"])
def test_error_rates_are_the_complements_of_scikit_learns_recall(average):
    truth = np.array([[1, 0, 0], [0, 0, 0], [1, 1, 0], [0, 1, 0]])
    predicted = np.array([[1, 0, 1], [0, 1, 0], [0, 1, 0], [1, 0, 1]])
    m = counted(se.MultilabelConfusionMatrix(3), truth, predicted).compute()
    missed = 1 - sk.recall_score(truth, predicted, average=average, zero_division=0)
    assert m.fnr(average=average) == close(missed)
    assert m.interval(f"fnr_{average}") == pytest.approx(
        1 - np.array(m.interval(f"recall_{average}")[::-1]), abs=0.03
    )
    if average != "weighted":  # Which weighs by the other side.
        flipped = counted(se.MultilabelConfusionMatrix(3), 1 - truth, 1 - predicted).compute()
        assert flipped.fpr(average=average) == close(missed)


@pytest.mark.parametrize("weights", ["linear", "quadratic"])
def test_weighted_kappa_needs_an_order(weights, tmp_path):
    learnt, name = counted(se.ConfusionMatrix(), TRUTH, PREDICTED).compute(), f"kappa_{weights}"
    for read in lambda: learnt.kappa(weights), lambda: learnt[name], lambda: learnt.interval(name):
        with pytest.raises(ValueError, match="labels="):
            read()
    right = close(sk.cohen_kappa_score(GRADE, GUESS, weights=weights))
    assert counted(se.ConfusionMatrix(LEVELS), TRUTH, PREDICTED).compute()[name] == right
    assert counted(se.ConfusionMatrix(), GRADE, GUESS).compute()[name] == right

    file = tmp_path / "grades.csv"
    file.write_text("y,p\n" + "".join(f"{y},{p}\n" for y, p in zip(TRUTH, PREDICTED, strict=True)))
    command = "evaluate", file, f"--truth y --pred p --require '{name}>0'"
    assert "--labels" in refusal(*command)
    assert report(*command, "--labels low,mid,high")["gates"][0]["value"] == right


def test_a_cost_matrix_needs_an_order():
    costs = np.array([[0, 1, 2], [5, 0, 1], [20, 5, 0]])
    groups = se.Grouped(se.ConfusionMatrix())
    groups.update(TRUTH, PREDICTED, group=GRADE)
    m = groups.compute()
    with pytest.raises(ValueError, match="labels="):
        m.total.cost(costs)
    assert m.total.cost(costs, LEVELS) == close(costs[GRADE, GUESS].mean())
    assert m[0].total_cost(costs, LEVELS) == costs[0, GUESS[GRADE == 0]].sum()  # It never met "high".
    with pytest.raises(ValueError, match="lacks the class 'high'"):
        m.total.cost(costs[:2, :2], LEVELS[:2])


def test_cost_is_per_unit_of_weight_and_has_a_total():
    costs = np.array([[0, 0.1], [1, 0]])
    each = costs[FLAG, (SCORE >= 0.5).astype(int)]
    m = counted(se.ConfusionMatrix(threshold=0.5), FLAG, SCORE, sample_weight=AMOUNT).compute()
    assert m.cost(costs) == close(np.average(each, weights=AMOUNT))
    assert "unit of weight" in m.describe("cost").summary
    assert m.total_cost(costs) == close(each @ AMOUNT)
    cheapest = min(costs[FLAG, (cut <= SCORE).astype(int)] @ AMOUNT for cut in np.unique(SCORE))
    curves = counted(se.Curves(), FLAG, SCORE, sample_weight=AMOUNT).compute()
    assert curves.best("total_cost", matrix=costs).total_cost(costs) == close(cheapest)


@pytest.mark.parametrize("weight", [None, AMOUNT / 256])
@pytest.mark.parametrize(
    ("name", "limits", "allowed"),
    [
        ("recall", {"max_fp": 1}, lambda tn, fp, fn, tp: fp <= 1),
        ("precision", {"min_tp": 80}, lambda tn, fp, fn, tp: tp >= 80),
        ("precision", {"max_fn": 5, "min_tn": 9}, lambda tn, fp, fn, tp: fn <= 5 and tn >= 9),
        ("recall", {"max_fp_micro": 55, "min_count": 200}, lambda tn, fp, fn, tp: fp + fn <= 55),
        (
            "recall",
            {"max_total_cost": 99, "matrix": [[0, 3], [1, 0]]},
            lambda tn, fp, fn, tp: 3 * fp + fn <= 99,
        ),
    ],
)
def test_the_best_threshold_within_limits_on_counts(name, limits, allowed, weight):
    score = getattr(sk, f"{name}_score")
    best = max(
        score(FLAG, cut <= SCORE, sample_weight=weight)
        for cut in np.unique(SCORE)
        if allowed(*sk.confusion_matrix(FLAG, cut <= SCORE, sample_weight=weight).ravel())
    )
    threshold = (
        counted(se.Curves(), FLAG, SCORE, sample_weight=weight).compute().best(name, **limits).threshold
    )
    assert score(FLAG, threshold <= SCORE, sample_weight=weight) == close(best)
    assert allowed(*sk.confusion_matrix(FLAG, threshold <= SCORE, sample_weight=weight).ravel())


def test_a_label_that_never_occurs_has_its_part_in_multilabel_micro_averages():
    truth, predicted = np.array([[1, 0, 0], [0, 0, 0]] * 300), np.array([[1, 1, 0], [0, 0, 0]] * 300)
    m = se.evaluate(se.Grouped(se.MultilabelConfusionMatrix(3)), truth, predicted, group="a")
    assert m.total.fpr(average="micro") == pytest.approx(1 / 5) and m.total.tn(average="micro") == 1200
    assert m.to_rows(["specificity_micro"])[0]["specificity_micro"] == pytest.approx(4 / 5)
    low, high = m.total.interval("fpr_micro")
    assert 0.17 < low < 1 / 5 < high < 0.23
