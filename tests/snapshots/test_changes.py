"""`series().changes(name)` on rows, through each kind and nesting."""

import pickle
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from sklearn import metrics

import streameval as se

HOUR = 3600
START = datetime(2023, 1, 1, tzinfo=UTC)
pytestmark = pytest.mark.filterwarnings("error")


def at(hour):
    return START + timedelta(hours=hour)


def traffic(rows, broken=lambda hour, group: False, positives=0.3, seed=0):
    """`rows` in each hour. A broken row's score says nothing about its truth."""
    random = np.random.default_rng(seed)
    hour = np.repeat(np.arange(len(rows)), rows)
    group = random.choice(np.array(["de", "fr", "it"]), len(hour))
    truth = random.random(len(hour)) < positives
    seen = np.where(broken(hour, group), random.random(len(hour)) < positives, truth)
    score = 1 / (1 + np.exp(-2 * random.normal(2.0 * seen - 1, 1)))
    return {"y_true": truth, "y_pred": score, "time": START.timestamp() + hour * HOUR, "group": group}


def matrix():
    return se.ConfusionMatrix(threshold=0.5)


def hourly(inner):
    return se.Window(inner, span="60d", step="1h")


def series(accumulator, rows, grouped=True):
    accumulator.update(**{name: column for name, column in rows.items() if grouped or name != "group"})
    return accumulator.series("occupied", end="latest")


@pytest.fixture(scope="module")
def french_fault():
    return traffic([900] * 70, lambda hour, group: (hour >= 50) & (group == "fr"))


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: hourly(se.Grouped(matrix())), "recall"),
        (lambda: se.Grouped(hourly(matrix())), "recall"),
        (lambda: se.Collection(recent=hourly(se.Grouped(matrix())), life=matrix()), "recent/recall"),
        (lambda: hourly(se.Collection(b=se.Grouped(matrix()), a=se.Curves())), "recall"),
        (lambda: hourly(se.Grouped(se.Collection(b=matrix(), a=se.Curves()))), "b/recall"),
    ],
)
def test_it_names_the_start_and_the_group(french_fault, make, name):
    steps = series(make(), french_fault)
    found = {change.group: change for change in steps.changes(name)}
    assert set(found) == {None, "fr"}
    assert found["fr"][:3] == (at(50), at(50), None) and found[None].start == at(50)
    truth, score, time, group = french_fault.values()
    for value, late in (found["fr"].before, False), (found["fr"].after, True):
        own = (group == "fr") & ((time >= at(50).timestamp()) == late)
        assert value == pytest.approx(metrics.recall_score(truth[own], score[own] >= 0.5))
    assert pickle.loads(pickle.dumps(steps)).changes(name) == steps.changes(name)
    assert steps[:50].changes(name) == [] and steps[20:].changes(name)[0].start == at(50)


@pytest.mark.parametrize(
    ("make", "name"),
    [(matrix, name) for name in ("accuracy", "mcc", "f1_macro", "fpr", "precision/1", "fp")]
    + [(se.Curves, name) for name in ("roc_auc", "average_precision", "ks")]
    + [(se.Calibration, name) for name in ("ece", "brier", "log_loss")],
)
def test_any_metric(french_fault, make, name):
    found = series(hourly(se.Grouped(make())), french_fault).changes(name)
    (french,) = [change for change in found if change.group == "fr"]
    assert (french.start, french.ended) == (at(50), None)


@pytest.mark.usefixtures("own_metrics")
def test_a_users_metric(french_fault):
    @se.metric(se.ConfusionMatrix, direction="higher")
    def profit_per_row(m):
        return (5 * m.tp() - m.fp()) / m.count

    found = series(hourly(se.Grouped(matrix())), french_fault).changes("profit_per_row")
    assert {(change.start, change.ended) for change in found if change.group == "fr"} == {(at(50), None)}


@pytest.mark.parametrize(
    "name", ["recall", "precision", "f1", "f1_macro", "mcc", "balanced_accuracy", "count"]
)
def test_small_steps_with_rare_positives_and_a_daily_cycle(name, quiet_runs):
    assert sum(len(steps.changes(name)) for steps in quiet_runs) <= len(quiet_runs)


@pytest.fixture(scope="module")
def quiet_runs():
    random, cycle = np.random.default_rng(0), 1 + 0.8 * np.sin(np.arange(1000) * 2 * np.pi / 24)
    runs = (traffic(random.poisson(300 * cycle), positives=0.02, seed=seed) for seed in range(30))
    return [series(hourly(se.Grouped(matrix())), rows) for rows in runs]


def test_weights_with_a_long_tail():
    alarms = 0
    for seed in range(8):
        rows = traffic([300] * 1000, seed=seed)
        rows["sample_weight"] = np.random.default_rng(seed).lognormal(0, 2, 300_000)
        steps = series(hourly(matrix()), rows, grouped=False)
        alarms += len(steps.changes("recall")) + len(steps.changes("accuracy"))
    assert alarms <= 16


@pytest.mark.parametrize("rows", [1, 5, 40, 200, 390])
def test_the_unfinished_step(rows):
    window = hourly(se.Collection(m=matrix(), c=se.Calibration(), s=se.Curves()))
    steps = series(window, traffic([400] * 40 + [rows]), grouped=False)
    names = ["m/count", "m/tp", "m/recall", "m/f1_macro", "m/mcc", "c/ece", "c/mce", "s/average_precision"]
    assert [change for name in names for change in steps.changes(name) if change.detected == at(40)] == []


def test_a_count_is_watched_both_ways_and_silence_counts():
    rows = traffic([600] * 40 + [1200] * 5 + [600] * 20)
    kept = (rows["group"] != "it") | (rows["time"] < at(58).timestamp())
    window = hourly(se.Grouped(matrix()))
    window.update(**{name: column[kept] for name, column in rows.items()})
    found = [change for change in window.series(end="latest").changes("count") if change.group == "it"]
    assert [(change.start, change.ended) for change in found] == [(at(40), at(45)), (at(58), None)]
    assert found[1].after == 0


def test_the_group_without_a_key_is_not_the_total(french_fault):
    rows = french_fault | {"group": [None if key == "fr" else key for key in french_fault["group"].tolist()]}
    found = series(hourly(se.Grouped(matrix())), rows).changes("recall")
    assert {change.group for change in found} == {None, (None,)}


def test_a_window_of_rows(french_fault):
    window = se.Window(matrix(), span=90_000, step=900)
    window.update(french_fault["y_true"], french_fault["y_pred"])
    assert [change.start for change in window.series().changes("accuracy")] == [45_000]


def test_named_groups_and_units(french_fault):
    window = hourly(se.Grouped(se.Clustered(matrix()), by=["country", "device"]))
    number = np.arange(len(french_fault["time"]))
    rows = french_fault | {"group": (french_fault["group"], number % 2), "unit": number // 5}
    steps = series(window, rows)
    found = {change.group: change.start for change in steps.changes("recall") if change.ended is None}
    assert found == dict.fromkeys([None, ("fr", 0), ("fr", 1)], at(50))
    assert [(change.group, change.start) for change in steps.changes("country/gap/recall")] == [
        (None, at(50))
    ]


@pytest.mark.parametrize("name", ["psi", "selection_rate", "recall", "roc_auc"])
def test_estimates_without_labels(name):
    reference, past = se.Curves(), traffic([50_000], seed=1)
    reference.update(past["y_true"], past["y_pred"])
    rows = traffic(np.tile([300, 1500, 3000, 1500], 18))
    shifted = (rows["group"] == "fr") & (rows["time"] >= at(50).timestamp())
    rows |= {"y_true": None, "y_pred": np.where(shifted, 0.55 * rows["y_pred"], rows["y_pred"])}
    found = series(hourly(se.Grouped(se.Estimated(reference.compute(), threshold=0.5))), rows).changes(name)
    assert {change.group: change.start for change in found if change.group} == {"fr": at(50)}


def test_labels_that_come_late(clock, tmp_path):
    truth, score, time, group = traffic([150] * 40, lambda hour, _: hour >= 30).values()
    clock.now = at(40 + 24).timestamp()
    with se.Join(hourly(se.Grouped(matrix())), tmp_path / "labels.db", wait="1d") as join:
        join.predictions(np.arange(len(truth)), score, time=time, group=group)
        join.labels(np.arange(len(truth)), truth)
        found = join.read().series().changes("accuracy")
    assert [(change.start, change.ended) for change in found if change.group is None] == [(at(30), None)]


@pytest.mark.parametrize("name", ["accuracy", "fp", "mcc"])
def test_judging_groups_together_loses_no_alarm(name, monkeypatch):
    random = np.random.default_rng(0)
    truth, hour, group = random.integers([2, 100, 40], size=(200_000, 3)).T
    broken = (group % 8 == 0) & (hour >= 65 + group // 2) & (hour < 95)
    predicted = np.where(random.random(len(truth)) < np.where(broken, 0.4, 0.85), truth, 1 - truth)
    window = se.Window(se.Grouped(se.ConfusionMatrix(2)), span="100h", step="1h")
    window.update(truth, predicted, time=hour * 3600, group=group, mask=hour >= group % 5)
    together = window.series(end="latest").changes(name)
    assert {change.group for change in together} >= {0, 8, 16, 24, 32}
    monkeypatch.setattr("streameval.snapshots.series._restless", lambda tracks, rules: tracks)
    assert window.series(end="latest").changes(name) == together


def test_nothing_to_judge():
    window = hourly(se.Grouped(matrix()))
    assert window.series().changes("recall") == window.series("occupied").changes("recall") == []
    assert series(window, traffic([500] * 12, lambda hour, _: hour > 9)).changes("recall") == []


@pytest.mark.parametrize(("name", "reason"), [("recal", "no metric is named"), ("recall", "positive class")])
def test_a_wrong_name(name, reason):
    with pytest.raises(ValueError, match=reason):
        hourly(se.ConfusionMatrix(3)).series().changes(name)


def test_sharp_drops_that_have_ended_are_found_in_a_short_window_of_many_groups():
    random = np.random.default_rng(0)
    truth, hour, group = random.integers([2, 60, 40], size=(60_000, 3)).T
    broken = (group % 8 == 0) & (hour >= 25 + group // 2) & (hour < 55)
    predicted = np.where(random.random(len(truth)) < np.where(broken, 0.4, 0.85), truth, 1 - truth)
    window = se.Window(se.Grouped(se.ConfusionMatrix(2)), span="60h", step="1h")
    window.update(truth, predicted, time=hour * 3600, group=group)
    found = [one for one in window.series(end="latest").changes("accuracy") if one.group is not None]
    starts = {one.group: one.start.timestamp() / 3600 for one in found}
    assert starts == pytest.approx({key: 25 + key // 2 for key in range(0, 40, 8)}, abs=1)
