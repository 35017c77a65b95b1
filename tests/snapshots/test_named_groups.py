import math
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn import metrics

import streameval as se
from streameval.snapshots.short_names import named_values

RANDOM = np.random.default_rng(0)
Y, P = RANDOM.integers(0, 2, (2, 600))
KEYS = {"sex": RANDOM.choice(["F", "M"], 600), "age": RANDOM.integers(0, 3, 600)}


def audit(group=KEYS, inner=None, by=("sex", "age")):
    counts = se.Grouped(inner or se.ConfusionMatrix(2), by=by)
    counts.update(Y, P, group=group)
    return counts


@pytest.mark.parametrize(
    "form",
    [
        lambda keys: dict(reversed(keys.items())) | {"other": 1},
        pd.DataFrame,
        pl.DataFrame,
        pa.table,
        lambda keys: tuple(keys.values()),
        lambda keys: list(zip(*keys.values(), strict=True)),
    ],
)
def test_every_form_of_named_keys_counts_alike(form):
    g = audit(form(KEYS)).compute()
    rows = (KEYS["sex"] == "F") & (KEYS["age"] == 1)
    assert g["F", 1].matrix.tolist() == metrics.confusion_matrix(Y[rows], P[rows]).tolist()
    assert audit(form(KEYS)) == audit()


@pytest.mark.parametrize("group", [KEYS, KEYS["sex"], (KEYS["sex"],), pd.DataFrame(KEYS)])
def test_one_name_gives_plain_keys(group):
    assert list(audit(group, by="sex").compute()) == ["F", "M"]


@pytest.mark.parametrize(
    ("group", "says"),
    [({"sex": "F"}, "no 'age'"), ("F", "each of"), (KEYS["age"], "each of"), (("F", 1, 2), "each of")],
)
def test_keys_that_do_not_fit_the_names_are_refused(group, says):
    with pytest.raises(se.InputError, match=says):
        audit(group)


def test_names_are_settings():
    assert se.from_bytes(audit().to_bytes()).compute().key_names == ("sex", "age")
    with pytest.raises(se.MergeError, match="by differs"):
        audit() + audit(by=["age", "sex"])
    unnamed = audit(tuple(KEYS.values()), by=None)
    assert (audit() + unnamed, unnamed + audit()) == (audit() + audit(), unnamed + unnamed)
    with pytest.raises(se.MergeError, match="one part for each"):
        audit() + audit(KEYS["sex"], by=None)
    with pytest.raises(ValueError, match="same by="):
        se.Collection(a=audit().empty_copy(), b=audit(by="sex").empty_copy())


@pytest.mark.parametrize("inner", [se.ConfusionMatrix(), se.Window(se.Curves(), span="1h", step="1m")])
def test_by_sums_over_the_other_keys_also_after_pickling(inner):
    g = pickle.loads(pickle.dumps(audit(inner=inner).compute()))
    for key in KEYS:
        alone = audit(inner=inner, by=key).compute()
        assert g.by(key).to_rows(g.headlines()) == alone.to_rows(g.headlines())
    assert g.by("age", "sex")[1, "F"].count == g["F", 1].count


def test_gaps_and_means_have_flat_names():
    g = audit().compute()
    rates = pd.Series(P).groupby(KEYS["sex"]).mean()
    assert g.by("sex").gap("selection_rate") == pytest.approx(rates.max() - rates.min())
    assert g.value("sex/ratio/selection_rate") == pytest.approx(rates.min() / rates.max())
    f1 = [metrics.f1_score(Y[KEYS["age"] == age], P[KEYS["age"] == age]) for age in range(3)]
    assert g.by("age").mean("dice/1") == g.value("age/mean/f1") == pytest.approx(np.mean(f1))
    assert g.by("age").mean("fbeta", beta=1) == pytest.approx(np.mean(f1))
    assert g.total.iou() == g.value("iou") == pytest.approx(metrics.jaccard_score(Y, P))
    assert g.describe("gap/recall").direction == "lower"
    assert math.isnan(audit().empty_copy().compute().gap("recall"))


def test_a_member_named_gap_keeps_its_names():
    g = audit(inner=se.Collection(gap=se.ConfusionMatrix(2))).compute()
    assert g.value("gap/recall") == metrics.recall_score(Y, P)
    assert g.value("gap/gap/recall") == g.gap("gap/recall") > 0


@pytest.mark.parametrize("rates", [(0.3, 0.3, 0.3, 0.3), (0.05, 0.3)])
def test_intervals_of_gaps_cover(rates):
    random, covered = np.random.default_rng(1), []
    for _ in range(60):
        group = random.integers(0, len(rates), 400)
        selected = random.random(400) < np.take(rates, group)
        g = se.evaluate(se.Grouped(se.ConfusionMatrix(2)), Y[:400], selected, group=group)
        gap, ratio = g.interval("gap/selection_rate"), g.interval("ratio/selection_rate")
        covered.append(
            [gap.low <= np.ptp(rates) <= gap.high, ratio.low <= rates[0] / rates[-1] <= ratio.high]
        )
        assert gap.high - gap.low < 0.45
    assert np.mean(covered, 0).min() >= 0.92


def test_gaps_in_short_names_and_series():
    window = se.Window(
        se.Grouped(se.Collection(m=se.ConfusionMatrix(2)), by=["sex", "age"]), span=600, step=300
    )
    window.update(Y, P, group=KEYS)
    gap = window.compute().by("sex").gap("m/f1")
    assert named_values(window.compute(), ["sex/gap/f1"], per_class=True) == {"sex/gap/f1": gap}
    found = [row["sex/gap/m/f1"] for row in window.series().to_rows(["sex/gap/m/f1"])]
    assert found == [step.by("sex").gap("m/f1") for step in window.series()]
    assert "too few" in window.compute().interval("mean/m/f1").reason


def test_rows_and_reports_use_the_names():
    g = audit().compute()
    assert list(g.to_rows(["recall"])[0]) == ["sex", "age", "count", "recall"]
    assert "sex, age" in str(g) and "Groups by sex, age" in g.to_html()
    clashing = audit(tuple(KEYS.values()), by=["count", "coverage"]).compute().to_rows(["coverage"])
    assert list(clashing[0]) == ["group_count", "group_coverage", "count", "coverage"]


def test_an_unknown_name_suggests_the_nearest():
    g = audit().compute()
    with pytest.raises(ValueError, match="did you mean 'sex'"):
        g.by("sx")
    with pytest.raises(ValueError, match="did you mean 'recall'"):
        g.gap("recal")
