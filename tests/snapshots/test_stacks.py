"""Reading all steps and groups at once gives what each step's own snapshot gives."""

import math
import pickle
from functools import partial

import numpy as np
import pytest
from sklearn import metrics

import streameval as se
from streameval.cli import json_text
from streameval.snapshots import Series, stacks, walk
from tests.streams import LEAVES, NESTINGS, build, draw_rows, fed, named, words

WINDOWS = [nesting for nesting in NESTINGS if {"minutes", "rows"} & set(words(nesting))]


def assert_same_rows(ours, theirs):
    assert [list(row) for row in ours] == [list(row) for row in theirs]
    for row, expected in zip(ours, theirs, strict=True):
        for column, value in expected.items():
            if isinstance(value, float):
                assert row[column] == pytest.approx(value, rel=1e-9, abs=1e-12, nan_ok=True), column
            else:
                assert row[column] == value, column


@pytest.mark.usefixtures("clock")
@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("leaf", LEAVES)
def test_every_name_of_every_kind_and_nesting(leaf, weighted):
    for nesting in WINDOWS:
        rows = draw_rows(nesting, LEAVES[leaf], 0, 14, weighted)
        series = fed(build(nesting, LEAVES[leaf]), rows).series()
        per_class = leaf != "sparse" and named(nesting) == "minutes-grouped-leaf"
        assert_same_rows(
            series.to_rows(per_class=per_class), Series(list(series)).to_rows(per_class=per_class)
        )


@pytest.mark.usefixtures("clock")
@pytest.mark.parametrize("leaf", LEAVES)
def test_windows_without_rows(leaf):
    for nesting in WINDOWS:
        series = build(nesting, LEAVES[leaf]).series()
        assert_same_rows(series.to_rows(), Series(list(series)).to_rows())


@pytest.mark.usefixtures("clock")
@pytest.mark.parametrize("leaf", LEAVES)
def test_groups_at_once_are_as_each_alone(leaf):
    for weighted, nesting in enumerate(nesting for nesting in NESTINGS if "grouped" in words(nesting)):
        rows = draw_rows(nesting, LEAVES[leaf], 0, 14, weighted % 2 == 1)
        members = walk(fed(build(nesting, LEAVES[leaf]), rows).compute())
        groups = next(member.snapshot for member in members if member.grouped)
        each = pickle.loads(pickle.dumps(groups))  # It keeps the groups' snapshots, not their shared tables.
        assert_same_rows(groups.to_rows(), each.to_rows())
        for name in groups.headlines()[:: 1 + weighted]:
            ours, theirs = ({one.group: one[1:] for one in own.worst(name, 99)} for own in (groups, each))
            assert ours == {key: pytest.approx(found) for key, found in theirs.items()}
            assert groups.bounds(f"mean/{name}") == pytest.approx(each.bounds(f"mean/{name}"), nan_ok=True)


@pytest.mark.parametrize("leaf", [leaf for leaf in LEAVES if leaf != "sparse"])
def test_all_classes_at_once_are_as_each_alone(leaf):
    nesting = ("grouped", ("collection", ("leaf",), ("leaf",)))
    whole = fed(build(nesting, LEAVES[leaf]), draw_rows(nesting, LEAVES[leaf], 0, 14, False)).compute()
    each = {f"x{name}": whole.value(name) for name in whole.names(per_class=True)}
    at_once = whole.to_dict(per_class=True, prefix="x")
    assert_same_rows([at_once], [each])
    assert list(map(type, at_once.values())) == list(map(type, each.values()))


def test_json_of_many_groups_and_steps(day, monkeypatch):
    monkeypatch.setattr(json_text, "_NAMES_PER_SNAPSHOT", 1000)
    series, truth, predicted, hour, group = day
    for document, own in (
        (json_text.step_documents(series)[10], hour == 12),
        (json_text.to_document(series[12])["groups"][1], (hour == 12) & (group == "b")),
    ):
        assert (document["count"], document["start"].hour) == (own.sum(), 12)
        recalls = [document["metrics"][f"recall/{label}"] for label in range(3)]
        assert recalls == pytest.approx(metrics.recall_score(truth[own], predicted[own], average=None))
    monkeypatch.setattr(json_text, "MOST_VALUES", 100)
    whole = json_text.to_document(series[12])
    first = whole["groups"][0]
    assert first["per_class"] is False and list(first["metrics"]) == series[12].names()
    assert "recall/0" in whole["metrics"]


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("weighted", [False, True])
def test_uneven_groups_of_a_vocabulary_against_scikit_learn(weighted, monkeypatch):
    monkeypatch.setattr(stacks, "BLOCK_CELLS", 200)
    random = np.random.default_rng(0)
    truth, other, group = (np.minimum(random.zipf(1.4, 1500), most) for most in (49_999, 49_999, 12))
    predicted = np.where(random.random(1500) < 0.6, truth, other)
    weight = random.random(1500) if weighted else None
    groups = se.evaluate(
        se.Grouped(se.ConfusionMatrix(50_000)), truth, predicted, group=group, sample_weight=weight
    )
    oracles = {
        "f1_macro": partial(metrics.f1_score, average="macro"),
        "precision_weighted": partial(metrics.precision_score, average="weighted"),
        "mcc": metrics.matthews_corrcoef,
        "recall/2": partial(metrics.recall_score, labels=[2], average="macro", zero_division=np.nan),
        "tn/49998": lambda y, p, sample_weight: len(y) if sample_weight is None else sample_weight.sum(),
        "tn/3": lambda y, p, **how: metrics.multilabel_confusion_matrix(y, p, labels=[3], **how)[0, 0, 0],
    }
    for row in groups.to_rows([*oracles, "kappa_quadratic"]):
        own = group == row["group"]
        for name, oracle in oracles.items():
            expected = oracle(truth[own], predicted[own], sample_weight=weight[own] if weighted else None)
            assert row[name] == pytest.approx(expected, nan_ok=True), name
        assert row["kappa_quadratic"] == pytest.approx(groups[row["group"]].kappa("quadratic"))


@pytest.mark.usefixtures("own_metrics")
@pytest.mark.parametrize("weighted", [False, True])
def test_groups_with_few_of_many_tags_against_scikit_learn(weighted):
    @se.metric(se.MultilabelConfusionMatrix, vectorized=True)
    def last_true_negatives(m):
        return m.select([5, 0, 999]).matrix[..., -1, 0, 0]

    random = np.random.default_rng(0)
    truth, noise = random.random((2, 60, 1000)) < 1 / np.arange(2, 1002) ** 1.3
    predicted, group = truth ^ noise, random.choice(5, 60, p=[0.5, 0.2, 0.1, 0.1, 0.1])
    weight = random.random(60) if weighted else None
    groups = se.Grouped(se.MultilabelConfusionMatrix(1000))
    groups.update(truth, predicted, group=group, sample_weight=weight)
    names = ["f1_micro", "f1_macro", "hamming_loss", "exact_match", "fp/1", "last_true_negatives"]
    for row in groups.compute().to_rows(names):
        y, p = (side[group == row["group"]] for side in (truth, predicted))
        how = {"sample_weight": weight[group == row["group"]] if weighted else None}
        cells = metrics.multilabel_confusion_matrix(y, p, **how)
        assert [row[name] for name in names] == pytest.approx(
            [
                metrics.f1_score(y, p, average="micro", zero_division=0, **how),
                metrics.f1_score(y, p, average="macro", labels=np.flatnonzero((y | p).any(0)), **how),
                metrics.hamming_loss(y, p, **how),
                metrics.accuracy_score(y, p, **how),
                cells[1, 0, 1],
                cells[999, 0, 0],
            ]
        )


def test_gaps_of_every_step():
    random = np.random.default_rng(0)
    truth, predicted, hour, sex, age = random.integers([2, 2, 6, 2, 3], size=(900, 5)).T
    window = se.Window(se.Grouped(se.ConfusionMatrix(2), by=["sex", "age"]), span="8h", step="1h")
    window.update(truth, predicted, time=hour * 3600, group=(sex, age))
    series, right = window.series(end="latest"), truth == predicted
    rows = series.to_rows(["age/gap/accuracy", "sex/ratio/accuracy", "mean/tp"])
    assert [row["count"] for row in rows] == [0, 0, *np.bincount(hour)] and math.isnan(rows[0]["mean/tp"])
    for at, row in enumerate(rows[2:]):
        by_age, by_sex = (
            [right[(hour == at) & (key == one)].mean() for one in set(key)] for key in (age, sex)
        )
        assert row["age/gap/accuracy"] == pytest.approx(np.ptp(by_age))
        assert row["sex/ratio/accuracy"] == pytest.approx(min(by_sex) / max(by_sex))
        assert row["mean/tp"] == pytest.approx((right & (truth == 1))[hour == at].sum() / 6)


@pytest.fixture
def day():
    random = np.random.default_rng(0)
    truth, other = random.integers(3, size=(2, 3000))
    predicted = np.where(random.random(3000) < 0.7, truth, other)
    hour, group = random.choice(np.r_[0:10, 12:24], 3000), random.choice(["a", "b", "c"], 3000)
    window = se.Window(se.Grouped(se.ConfusionMatrix(3)), span="1d", step="1h")
    window.update(truth, predicted, time=hour * 3600, group=group)
    return window.series(end="latest"), truth, predicted, hour, group


def test_against_scikit_learn_across_blocks(day, monkeypatch):
    monkeypatch.setattr(stacks, "BLOCK_CELLS", 100)
    series, truth, predicted, hour, group = day
    rows = series.to_rows(["f1_macro", "mcc", "tp/1"])
    assert len(rows) == 22 * 3
    for row in rows:
        own = (hour == row["start"].hour) & (group == row["group"])
        y, p = truth[own], predicted[own]
        assert row["f1_macro"] == pytest.approx(metrics.f1_score(y, p, average="macro"))
        assert row["mcc"] == pytest.approx(metrics.matthews_corrcoef(y, p))
        assert (row["count"], row["tp/1"]) == (len(y), ((y == 1) & (p == 1)).sum())
        assert type(row["count"]) is type(row["tp/1"]) is int and type(row["mcc"]) is float


@pytest.mark.parametrize("cells", [50, 2**18])
def test_scores_against_scikit_learn(cells, monkeypatch):
    monkeypatch.setattr(stacks, "BLOCK_CELLS", cells)
    random = np.random.default_rng(0)
    truth, hour, group = random.integers([2, 6, 3], size=(900, 3)).T
    score, weight = (0.3 * truth + 0.7 * random.random(900)).round(2), random.random(900)
    both = se.Collection(curves=se.Curves(), calibration=se.Calibration())
    window = se.Window(se.Grouped(both), span="1d", step="1h")
    window.update(truth, score, time=hour * 3600, group=group, sample_weight=weight)
    oracles = {
        "curves/roc_auc": metrics.roc_auc_score,
        "curves/average_precision": metrics.average_precision_score,
        "calibration/log_loss": metrics.log_loss,
    }
    rows = window.series(end="latest").to_rows(oracles)
    assert len(rows) == 18
    for row in rows:
        own = (hour == row["start"].hour) & (group == row["group"])
        for name, oracle in oracles.items():
            assert row[name] == pytest.approx(oracle(truth[own], score[own], sample_weight=weight[own]))


def test_curves_of_several_classes_against_scikit_learn():
    random = np.random.default_rng(0)
    truth, group = random.integers(3, size=600), random.choice(4, 600, p=[0.6, 0.2, 0.1, 0.1])
    hot = np.eye(3)[truth]
    scores = (0.2 * hot + 0.8 * random.dirichlet([1] * 3, 600)).round(2)
    groups = se.evaluate(se.Grouped(se.Curves(3, scores="raw")), truth, scores, group=group)
    oracles = {
        f"{name}_{average}": partial(oracle, average=average)
        for name, oracle in (
            ("roc_auc", metrics.roc_auc_score),
            ("average_precision", metrics.average_precision_score),
        )
        for average in ("macro", "micro", "weighted")
    }
    oracles["roc_auc/2"] = lambda y, s: metrics.roc_auc_score(y[:, 2], s[:, 2])
    assert len(groups._stack.at_once(list(map(stacks.StackColumn, oracles)))) == len(oracles)
    for row in groups.to_rows(oracles):
        own = group == row["group"]
        assert [row[name] for name in oracles] == pytest.approx(
            [f(hot[own], scores[own]) for f in oracles.values()]
        )


@pytest.mark.parametrize(
    "part", [slice(3, 15), slice(10, 12), slice(5, 5), slice(9, 2), slice(None, None, -5)]
)
def test_slices(day, part):
    assert_same_rows(day[0][part].to_rows("kappa"), Series(list(day[0])[part]).to_rows("kappa"))


def test_a_perfect_step_is_exactly_one():
    window = se.Window(se.ConfusionMatrix(2), span=700, step=7)
    truth = np.random.default_rng(0).integers(2, size=700)
    window.update(truth, truth)
    values = {row[name] for row in window.series().to_rows(["mcc", "kappa"]) for name in ("mcc", "kappa")}
    assert {value for value in values if not math.isnan(value)} == {1}


@pytest.mark.usefixtures("own_metrics")
def test_a_vectorized_function_is_called_for_many_steps_at_once(day):
    calls = []

    @se.metric(se.ConfusionMatrix, vectorized=True)
    def share_of_ones(m):
        calls.append(1)
        return m.support(label=1) / m.count

    @se.metric(se.ConfusionMatrix, vectorized=True)
    def recalls(m):
        return m.recall(average=None)

    series, truth, _, hour, group = day
    first = series.to_rows("share_of_ones")[0]
    assert len(calls) == 1
    assert first["share_of_ones"] == pytest.approx((truth[(hour == 0) & (group == "a")] == 1).mean())
    with pytest.raises(TypeError, match="one number"):
        series.to_rows("recalls")
