"""Units and groups, against the libraries that people use for them."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import torch
from fairlearn import metrics as fair
from statsmodels.stats.contingency_tables import mcnemar
from torchmetrics.functional.segmentation import dice_score

import streameval as se
from streameval.integrations.dask import evaluate

RANDOM = np.random.default_rng(0)
USER = RANDOM.integers(3000, size=30_000)
Y = RANDOM.integers(2, size=30_000)
RIGHT = RANDOM.random(30_000) < RANDOM.beta(2, 1, 3000)[USER]
PRED = np.where(RIGHT, Y, 1 - Y)
FINE = se.Clustered(se.ConfusionMatrix(2), buckets=1024)


def test_cluster_robust_errors():
    fit = sm.OLS(RIGHT.astype(float), np.ones(len(Y))).fit(cov_type="cluster", cov_kwds={"groups": USER})
    low, high = se.evaluate(FINE, Y, PRED, unit=USER).interval("accuracy")
    assert high - low == pytest.approx(np.ptp(fit.conf_int()), rel=0.07)


def test_mcnemar():
    right = RIGHT ^ (np.random.default_rng(1).random(len(Y)) < 0.003)
    found = se.compare(*(se.evaluate(FINE, Y, np.where(own, Y, 1 - Y)) for own in (RIGHT, right)), "accuracy")
    theirs = mcnemar(pd.crosstab(RIGHT, right), exact=False, correction=False).pvalue
    assert np.log(found.p_value) == pytest.approx(np.log(theirs), rel=0.25)


def test_fairlearns_gaps():
    people = pd.DataFrame({"sex": USER % 2, "age": USER % 3})
    g = se.evaluate(se.Grouped(se.ConfusionMatrix(2), by=["sex", "age"]), Y, PRED, group=people)
    for groups, features in (g, people), (g.by("age"), people.age):
        for ours, theirs in (
            (groups.gap("selection_rate"), fair.demographic_parity_difference),
            (groups.gap("selection_rate", ratio=True), fair.demographic_parity_ratio),
            (max(groups.gap("recall"), groups.gap("fpr")), fair.equalized_odds_difference),
        ):
            assert ours == pytest.approx(theirs(Y, PRED, sensitive_features=features))


def test_per_image_dice():
    truth, pred = (torch.tensor(own.reshape(300, 10, 10)) for own in (Y, PRED))
    theirs = dice_score(pred, truth, 2, include_background=False, average="macro", input_format="index")
    g = se.evaluate(se.Grouped(se.ConfusionMatrix(2)), truth, pred, group=torch.arange(300))
    assert g.mean("dice/1") == pytest.approx(theirs.nanmean().item())


def test_an_engine_takes_units_and_named_groups():
    frame = pd.DataFrame({"y": Y, "p": PRED, "user": [f"u{user}" for user in USER], "sex": USER % 2})
    counts = se.Clustered(se.Grouped(se.ConfusionMatrix(2), by="sex"))
    total = evaluate(dd.from_pandas(frame, 3), counts, y_true="y", y_pred="p", group="sex", unit="user")
    counts.update(Y, PRED, group=frame, unit=frame.user)
    assert total == counts
