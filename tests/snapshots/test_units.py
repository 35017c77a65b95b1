"""Intervals over units, and comparisons. The simulations are seeded."""

import math
import pickle

import numpy as np
import pytest
from scipy import stats

import streameval as se
from streameval.metrics import jackknife

MATRIX = se.ConfusionMatrix(2, threshold=0.5)
KINDS = se.Collection(m=MATRIX, c=se.Curves(), k=se.Calibration())


def draw(random, units, share=0.3, weighted=False):
    """Two equal models, on units that differ in size, prevalence and difficulty."""
    unit = np.arange(units).repeat(np.ceil(random.lognormal(2, 1, units)).astype(int))
    y = random.random(len(unit)) < share * random.gamma(2, 0.5, units)[unit]
    skill = (1 + 0.6 * random.normal(size=units) + 0.3 * random.normal(size=(2, units)))[:, unit]
    scores = 1 / (1 + np.exp(0.5 - (2 * y - 1) * skill + random.normal(size=skill.shape)))
    weights = random.lognormal(0, 0.7, len(y)) if weighted else None
    return y, scores, {"unit": unit + random.integers(10**9), "sample_weight": weights}


def both(template, y, scores, options):
    return [se.evaluate(se.Clustered(template), y, own, **options) for own in scores]


@pytest.mark.parametrize("freedom", [1, 2, 3, 10, 63])
def test_students_t(freedom):
    assert jackknife.t_quantile(0.95, freedom) == pytest.approx(stats.t.ppf(0.975, freedom))
    assert jackknife.t_tails(2.5, freedom) == pytest.approx(2 * stats.t.sf(2.5, freedom))


@pytest.mark.parametrize(("share", "weighted"), [(0.3, False), (0.08, True)])
def test_intervals_of_thirty_uneven_units_cover(share, weighted):
    random, names = np.random.default_rng(0), ["m/recall", "c/average_precision", "k/log_loss", "k/ece"]
    y, scores, _ = draw(random, 20_000, share)
    truth, covered = se.evaluate(KINDS, y, scores[0]).to_dict(names), []
    for _ in range(60):
        y, scores, options = draw(random, 30, share, weighted)
        m = se.evaluate(se.Clustered(KINDS), y, scores[0], **options)
        ends = {name: m.interval(name) for name in names}
        covered += [low <= truth[name] <= high for name, (low, high) in ends.items() if not math.isnan(low)]
    assert len(covered) > 160 and np.mean(covered) >= 0.92


def test_equal_models_are_seldom_called_different():
    random = np.random.default_rng(0)
    found = [se.compare(*both(MATRIX, *draw(random, 30, weighted=True)), "f1") for _ in range(200)]
    assert np.mean([one.p_value < 0.05 for one in found]) <= 0.07
    assert all((one.p_value < 0.05) == (one.verdict != "unclear") for one in found)


def test_the_power_is_near_mcnemars():
    random, ours, theirs = np.random.default_rng(0), [], []
    for _ in range(150):
        case = random.choice(4, 1000, p=[0.8, 0.14, 0.02, 0.04])  # Both right, neither, only a, only b.
        found = se.compare(*both(MATRIX, np.ones(1000, int), [case % 2 == 0, case % 3 == 0], {}), "recall")
        ours.append(found.p_value < 0.05)
        theirs.append(stats.binomtest(int(sum(case == 3)), int(sum(case >= 2))).pvalue < 0.05)
    assert np.mean(ours) >= np.mean(theirs) - 0.05 > 0.5


def test_paired_auc_agrees_with_delong():
    y, scores, _ = draw(np.random.default_rng(0), 200)
    wins = (scores[:, y, None] > scores[:, None, ~y]).astype(float)
    gain = wins[1] - wins[0]
    error = math.sqrt(sum(gain.mean(axis).var(ddof=1) / gain.shape[1 - axis] for axis in (0, 1)))
    a, b = (se.evaluate(se.Clustered(se.Curves(), buckets=512), y, own) for own in scores)
    found = se.compare(a, b, "roc_auc")
    assert found.difference == pytest.approx(gain.mean())
    assert (found.high - found.low) / 2 == pytest.approx(1.96 * error, rel=0.1)


def test_independent_samples_agree_with_newcombe():
    a, b = (
        se.ConfusionMatrix.from_counts([[0, 0], [n - k, k]]).compute() for k, n in ((480, 800), (560, 800))
    )
    found = se.compare(a, b, "recall")
    error = math.sqrt((0.6 * 0.4 + 0.7 * 0.3) / 800)
    assert not found.paired and found.verdict == "better"
    assert found[4:6] == pytest.approx((0.1 - 1.96 * error, 0.1 + 1.96 * error), abs=0.004)


def test_models_that_never_differ_are_not_proved_equal():
    y = np.arange(100) % 2
    found = se.compare(*both(MATRIX, y, [y, y], {}), "accuracy")
    assert found.p_value == 1 and found.low < -0.02 and found.high > 0.02
    assert se.compare(*both(MATRIX, y, [y, 1 - y], {}), "accuracy").verdict == "worse"


def test_too_few_units_give_a_reason():
    y = np.arange(5000) % 2
    a, b = both(MATRIX, y, [y, y * 0], {"unit": np.where(y, np.arange(5000) % 6, np.arange(5000))})
    assert math.isnan(a.interval("recall").low) and "rests on about 3" in a.interval("recall").reason
    assert "too few units" in se.compare(a, b, "recall").reason
    assert a.interval("specificity").reason is None and "too few units" in str(se.compare(a, b))


def test_derived_and_pickled_snapshots_keep_their_units():
    m = pickle.loads(pickle.dumps(both(KINDS, *draw(np.random.default_rng(0), 100))[0]))
    assert m["c"].at(0.5).interval("recall") == pytest.approx(m["m"].interval("recall"))
    assert m["m"].select([1]).interval("recall_micro") == pytest.approx(m["m"].interval("recall"), abs=0.02)
    assert [
        name for name in m.names() if m.describe(name).direction and not m.describe(name).has_interval
    ] == ["k/mce"]


@pytest.mark.parametrize("side", [4, 300])
def test_plain_images_have_no_intervals(side):
    truth, pred = np.random.default_rng(0).integers(2, size=(2, 3, side, side))
    images, rows = (se.Grouped(se.ConfusionMatrix(2)) for _ in range(2))
    rows.update([0, 1], [1, 1], group=1)
    images.update([0, 1], [1, 1], group=0)
    images.update(truth, pred, group=0)
    m = se.from_bytes((rows + images).to_bytes()).compute()
    for snapshot, name in (m, "f1"), (m[0], "f1"), (m, "gap/f1"):
        with pytest.raises(ValueError, match="Clustered"):
            snapshot.interval(name)
    assert "95%" not in m.to_html() and "f1_low" not in m.to_rows(intervals=True)[0]
    assert "Clustered" in se.compare(m, m, "f1").reason
    images.reset()
    assert (rows + images).compute().interval("accuracy").low < 0.5


def test_a_cut_of_plain_sequences_has_no_interval():
    m = se.evaluate(se.Curves(), [[0, 1, 1], [1, 0, 0]], [[0.1, 0.9, 0.4], [0.7, 0.6, 0.2]])
    with pytest.raises(ValueError, match="Clustered"):
        m.best("f1").interval("recall")


def test_means_of_groups_are_paired_by_group():
    random = np.random.default_rng(0)
    truth = random.integers(2, size=(40, 200))
    wrong = random.random((2, 40, 200)) < random.uniform(0, 0.4, (40, 1)) + np.reshape([0.03, 0], (2, 1, 1))
    a, b = (se.evaluate(se.Grouped(MATRIX), truth, truth ^ own, group=np.arange(40)) for own in wrong)
    theirs = stats.ttest_rel(
        *([group.f1() for group in own.values()] for own in (b, a))
    ).confidence_interval()
    found = se.compare(a, b, "mean/dice")
    assert found.paired and found[4:6] == pytest.approx(theirs, abs=0.001)


def test_the_table_prints_and_plots():
    table = se.compare(*both(KINDS, *draw(np.random.default_rng(0), 50)), ["recall", "log_loss"])
    assert "paired by unit" in str(table) and "<svg" in table.to_html()
    assert [label.get_text() for label in table.plot().get_yticklabels()] == ["recall", "log_loss"]
    assert table.to_rows()[0]["difference"] == table["recall"].b - table["recall"].a
