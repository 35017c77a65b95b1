"""Intervals against closed forms, and by simulation against populations whose values are known."""

import math

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

import streameval as se

BINARY = ["accuracy", "precision", "recall", "specificity", "f1", "mcc", "kappa", "f1_macro"]


def counted(accumulator, *batch, **options):
    accumulator.update(*batch, **options)
    return accumulator.compute()


def population(prior, recall):
    """The chance of each (truth, prediction), where mistakes go to classes by their size."""
    prior = np.divide(prior, sum(prior))
    wrong = prior * (1 - np.eye(len(prior)))
    return prior[:, None] * (recall * np.eye(len(prior)) + (1 - recall) * wrong / wrong.sum(1, keepdims=True))


def true_value(name, chances):
    truth, pred = np.divmod(np.arange(chances.size), len(chances))
    function, options = {
        "accuracy": (metrics.accuracy_score, {}),
        "precision": (metrics.precision_score, {}),
        "recall": (metrics.recall_score, {}),
        "specificity": (metrics.recall_score, {"pos_label": 0}),
        "f1": (metrics.f1_score, {}),
        "f1_macro": (metrics.f1_score, {"average": "macro"}),
        "balanced_accuracy": (metrics.balanced_accuracy_score, {}),
        "mcc": (metrics.matthews_corrcoef, {}),
        "kappa": (metrics.cohen_kappa_score, {}),
        "kappa_quadratic": (metrics.cohen_kappa_score, {"weights": "quadratic"}),
    }[name]
    return function(truth, pred, sample_weight=chances.ravel(), **options)


def check(snapshots, name, truth, widest):
    """`widest` is a multiple of the width that knowing the estimate's true spread would give."""
    values, lows, highs = np.array([(m[name], *m.interval(name)) for m in snapshots if m[name] == m[name]]).T
    assert ((lows <= truth) & (truth <= highs)).mean() >= 0.93, name
    assert (highs - lows).mean() <= widest * 3.92 * np.sqrt(np.mean((values - truth) ** 2)), name


@pytest.mark.parametrize(
    ("prior", "rows", "weights", "names", "widest"),
    [
        ([1, 1], 50, None, ["recall", "f1", "mcc", "kappa", "f1_macro"], 1.25),
        ([99, 1], 50, None, BINARY, 1.5),  # Most samples lack the rare class, and must allow for it.
        ([99, 1], 2000, None, ["recall", "f1", "mcc"], 1.25),
        ([1, 1], 50, "uneven", BINARY, 1.3),
        ([99, 1], 2000, "by class", ["accuracy", "precision", "mcc"], 1.25),
        ([70, 29, 1], 50, None, ["f1_macro", "balanced_accuracy", "kappa_quadratic"], 1.5),
    ],
)
def test_coverage_and_width(prior, rows, weights, names, widest):
    random, chances = np.random.default_rng(1), population(prior, 0.85)
    by_class = 1 / chances.sum(1) if weights == "by class" else np.ones(len(prior))
    snapshots = []
    for _ in range(120):
        truth, pred = np.divmod(random.choice(chances.size, rows, p=chances.ravel()), len(prior))
        weight = {None: None, "uneven": random.lognormal(size=rows), "by class": by_class[truth]}[weights]
        snapshots.append(counted(se.ConfusionMatrix(len(prior)), truth, pred, sample_weight=weight))
    for name in names:
        check(snapshots, name, true_value(name, chances * by_class[:, None]), widest)


@pytest.mark.parametrize(
    ("prior", "rows", "names", "runs"),
    [
        # Proportions of this many rows are checked exactly, against Clopper and Pearson.
        ([99, 1], 100_000, ["f1", "mcc"], 1000),
        ([1] * 30, 300, ["f1_macro"], 120),
    ],
)
def test_coverage_with_many_rows_or_classes(prior, rows, names, runs):
    chances = population(prior, 0.85)
    tables = np.random.default_rng(2).multinomial(rows, chances.ravel(), runs).reshape(runs, *chances.shape)
    snapshots = [se.ConfusionMatrix.from_counts(table).compute() for table in tables]
    for name in names:
        check(snapshots, name, true_value(name, chances), 1.1 if rows > 1000 else 1.3)


@pytest.mark.parametrize(("hits", "rows"), [(0, 10), (10, 10), (8, 11), (45, 50), (90_000, 100_000)])
@pytest.mark.parametrize("level", [0.8, 0.95, 0.999])
def test_a_proportion_has_the_clopper_pearson_interval(hits, rows, level):
    low, high = stats.binomtest(hits, rows).proportion_ci(level)
    recall = se.ConfusionMatrix.from_counts([[7, 5], [rows - hits, hits]]).compute().interval("recall", level)
    top = counted(se.TopK(1), np.arange(rows) < hits, np.tile([0.0, 1.0], (rows, 1)))
    for ends in recall, top.interval("top1_accuracy", level):
        assert ends == pytest.approx((low, high), abs=(0.05 if level < 0.99 else 0.15) * (high - low))


@pytest.mark.parametrize(
    ("rows", "share", "weighted", "widest"),
    [(50, 0.5, False, 1.2), (50, 0.01, False, 1.3), (1000, 0.01, False, 1.3), (200, 0.3, True, 1.2)],
)
def test_roc_auc_coverage(rows, share, weighted, widest):
    random, snapshots = np.random.default_rng(3), []
    for _ in range(600):
        truth, weight = random.random(rows) < share, random.lognormal(size=rows) if weighted else None
        snapshots.append(
            counted(se.Curves(scores="raw"), truth, random.normal(1.2 * truth), sample_weight=weight)
        )
    check(snapshots, "roc_auc", stats.norm.cdf(1.2 / math.sqrt(2)), widest)


def test_roc_auc_has_delongs_interval_at_many_rows():
    random = np.random.default_rng(4)
    truth = random.random(100_000) < 0.1
    scores = random.normal(truth * 1.0, 1 + truth)
    positive, negative = np.sort(scores[truth]), np.sort(scores[~truth])
    sides = (positive, negative), (negative, positive)
    deviation = math.sqrt(sum(np.var(np.searchsorted(b, a) / len(b), ddof=1) / len(a) for a, b in sides))
    expected = metrics.roc_auc_score(truth, scores) + np.array([-1.96, 1.96]) * deviation
    ends = counted(se.Curves(scores="raw"), truth, scores).interval("roc_auc")
    assert ends == pytest.approx(expected, abs=0.1 * deviation)


def test_multiclass_roc_auc_coverage():
    random, snapshots = np.random.default_rng(5), []
    for truth in random.integers(0, 4, (300, 200)):
        scores = random.normal(np.eye(4)[truth])
        snapshots.append(counted(se.Curves(4, scores="raw"), truth, scores - scores.mean(1, keepdims=True)))
    for name in "roc_auc_macro", "roc_auc_micro":
        check(snapshots, name, stats.norm.cdf(1 / math.sqrt(1.5)), 2)


@pytest.mark.parametrize("together", [False, True])
def test_multilabel_coverage_when_labels_err_together(together):
    random, snapshots = np.random.default_rng(6), []
    for _ in range(100):
        truth, wrong = random.random((150, 6)) < 0.5, random.random((150, 1 if together else 6)) < 0.2
        snapshots.append(counted(se.MultilabelConfusionMatrix(6), truth, truth ^ wrong))
    expected = {"f1_micro": 0.8, "f1_macro": 0.8, "recall_samples": 0.8, "recall/2": 0.8, "hamming_loss": 0.2}
    if not together:
        del expected["recall_samples"]  # Rows with nothing true but something predicted count as 0.
    for name, truth in (expected | {"exact_match": 0.8 if together else 0.8**6}).items():
        check(snapshots, name, truth * (63 / 64 / (1 - 0.8 / 64) if "samples" in name else 1), 1.4)


@pytest.mark.parametrize("scale", [1e-290, 1e-100, 1000, 1e290])
def test_the_scale_of_weights_does_not_matter(scale):
    truth, pred = np.random.default_rng(7).integers(0, 3, (2, 200))
    plain = counted(se.ConfusionMatrix(3), truth, pred)
    scaled = counted(se.ConfusionMatrix(3), truth, pred, sample_weight=np.full(200, scale))
    for name in "accuracy", "mcc", "f1_macro", "specificity/1", "kappa_linear":
        assert scaled.interval(name) == pytest.approx(plain.interval(name), abs=0.01)


@pytest.mark.parametrize("seed", range(12))
def test_every_interval_holds_its_value_and_repeats_after_a_merge(seed):
    random = np.random.default_rng(seed)
    rows, classes = [0, 1, 2, 30][seed % 4], [2, 3, 6][seed % 3]
    truth, scores = random.integers(0, classes, rows), random.dirichlet(np.ones(classes), rows)
    weight = 10.0 ** random.integers(-200, 200, rows) * (random.random(rows) < 0.8) if seed > 5 else None
    for accumulator, y_true, y_pred in [
        (se.ConfusionMatrix(classes), truth, scores),
        (se.ConfusionMatrix(classes, ignore_index=0), truth, scores),
        (se.ConfusionMatrix(classes, unknown="miss"), truth, scores.argmax(1) + 1),
        (se.MultilabelConfusionMatrix(classes, threshold=0.3), np.eye(classes, dtype=int)[truth], scores),
        (se.TopK(2), truth, scores),
        (se.Curves(classes, max_bins=8), truth, scores),
    ]:
        empty = accumulator.copy()
        m = counted(accumulator, y_true, y_pred, sample_weight=weight)
        merged = (empty + se.from_bytes(accumulator.to_bytes())).compute()
        names = [name for name in m.names(per_class=True) if m.describe(name).has_interval]
        for name in random.permutation(names)[:15]:
            (low, high), (least, most) = m.interval(name), m.describe(name).range
            assert least <= low <= m[name] <= high <= most or np.isnan([low, m[name], high]).all(), name
            np.testing.assert_equal(merged.interval(name), (low, high))


def test_a_label_whose_cells_are_all_ignored_changes_nothing():
    m = counted(se.MultilabelConfusionMatrix(2, ignore_index=-1), [[-1, 1]] * 10, [[0, 1]] * 10)
    assert m.interval("recall_macro") == pytest.approx(stats.binomtest(10, 10).proportion_ci(), abs=0.02)


def test_metrics_with_arguments():
    m = se.ConfusionMatrix.from_counts([[80, 10], [5, 30]]).compute()
    assert m.interval("fbeta", beta=1) == pytest.approx(m.interval("f1"))
    low, high = m.interval("accuracy")
    assert m.interval("cost", matrix=[[0, 1], [1, 0]]) == pytest.approx((1 - high, 1 - low), abs=0.005)


def test_a_million_classes():
    m = counted(se.ConfusionMatrix(1_000_000), [7, 999_999], [7, 3])
    for name in "f1_macro", "mcc", "kappa_quadratic", "recall/7":
        low, high = m.interval(name)
        assert low <= m[name] <= high and high - low > 0.3


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("accuracy", {"level": 95}, "such as 0.95"),
        ("support", {}, "no interval"),
        ("f1", {"average": None}, "one number"),
        ("f11", {}, "no metric is named 'f11'"),
    ],
)
def test_refusals(name, options, message):
    with pytest.raises(ValueError, match=message):
        se.ConfusionMatrix(2).compute().interval(name, **options)


@pytest.mark.parametrize("name", ["accuracy", "recall", "fnr", "f1", "mcc"])
def test_worst_follows_the_direction_and_does_not_crown_a_tiny_group(name):
    grouped = se.Grouped(se.ConfusionMatrix(2))
    grouped.update([1, 1, 0], [0, 0, 1], group="tiny")
    for key, wrong in {"good": 10, "bad": 100, "fair": 50}.items():
        truth = np.arange(1000) % 2
        grouped.update(truth, truth ^ (np.arange(1000) < wrong), group=key)
    assert [ranked.group for ranked in grouped.compute().worst(name)] == ["bad", "fair", "good", "tiny"]


def test_worst_counts_the_rows_that_a_metric_rests_on():
    grouped = se.Grouped(se.ConfusionMatrix(2))
    grouped.update([0] * 999 + [1], [0] * 1000, group="one positive")
    grouped.update([0] * 50, [0] * 50, group="no positive")
    grouped.update([1] * 100, [1] * 80 + [0] * 20, group="many")
    assert grouped.compute().worst("recall") == [("many", 0.8, 100), ("one positive", 0.0, 1000)]


def test_copies_of_a_label_add_no_certainty_and_independent_labels_do():
    truth, guess = np.random.default_rng(0).random((2, 4000, 9)) < np.array([0.5, 0.8])[:, None, None]

    def width(truth, predicted):
        multilabel = se.MultilabelConfusionMatrix(truth.shape[1])
        multilabel.update(truth, predicted)
        return np.diff(multilabel.compute().interval("recall_micro"))[0]

    one = width(truth[:, :1], guess[:, :1])
    assert width(truth[:, [0] * 9], guess[:, [0] * 9]) == pytest.approx(one, rel=0.1)
    assert width(truth, guess) == pytest.approx(one / 3, rel=0.1)
    assert width(truth[:, [0, 1, 2] * 3], guess[:, [0, 1, 2] * 3]) == pytest.approx(one / 3**0.5, rel=0.1)
