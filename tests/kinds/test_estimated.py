"""Estimates are checked against scikit-learn on the labels that they were not shown."""

import math
import pickle

import msgpack
import numpy as np
import pytest
from prometheus_client import CollectorRegistry
from sklearn import metrics
from sklearn.isotonic import IsotonicRegression

import streameval as se
from streameval.accumulators import codec
from streameval.integrations.prometheus import Collector
from streameval.metrics.estimates import isotonic
from tests.streams import close, counted, refuses


def two_classes(random, rows, mean=0.0, spread=2.0):
    """Overconfident and biased scores."""
    log_odds = random.normal(mean, spread, rows)
    return (random.logistic(size=rows) < log_odds) * 1, 1 / (1 + np.exp(-2 * log_odds - 0.7))


def many_classes(random, rows, classes=3, spread=3.0, sharpness=1.5):
    logits = random.normal(0, spread, (rows, classes))
    logits[:, 0] += 3 - spread
    odds = np.exp(sharpness * logits + np.linspace(0, 0.5, classes))
    return (logits + random.gumbel(size=logits.shape)).argmax(1), odds / odds.sum(1, keepdims=True)


def fitted(truth, scores, **settings):
    return se.Estimated(
        se.evaluate(se.Curves(2 if scores.ndim == 1 else scores.shape[1]), truth, scores), **settings
    )


def real(truth, scores, threshold=0.5):
    if scores.ndim == 1:
        predicted, average, suffix, area = (
            scores >= threshold,
            "binary",
            "",
            metrics.roc_auc_score(truth, scores),
        )
    else:
        predicted, average, suffix = scores.argmax(1), "macro", "_macro"
        area = metrics.roc_auc_score(truth, scores, multi_class="ovr")
    precision, recall, *_ = metrics.precision_recall_fscore_support(truth, predicted, average=average)
    values = {"precision": precision, "recall": recall, "roc_auc": area}
    return {"accuracy": np.mean(truth == predicted)} | {name + suffix: values[name] for name in values}


@pytest.fixture
def random():
    return np.random.default_rng(0)


@pytest.fixture
def template(random):
    return fitted(*two_classes(random, 2000))


@pytest.mark.parametrize(
    ("before", "after", "threshold", "error"),
    # The rare case's reference has few rows above the threshold: their own precision is unsure by 0.01.
    [((0, 2), (0, 1), 0.5, 0.01), ((0, 2), (1.5, 1.3), 0.8, 0.01), ((-5, 2), (-3.5, 2), 0.2, 0.02)],
    ids=["harder", "more-positives", "rare-positives"],
)
def test_two_classes_under_a_shift(random, before, after, threshold, error):
    template = fitted(*two_classes(random, 100_000, *before), threshold=threshold)
    truth, scores = two_classes(random, 200_000, *after)
    expected = real(truth, scores, threshold)
    assert se.evaluate(template, None, scores).to_dict(expected) == pytest.approx(expected, abs=error)


@pytest.mark.parametrize(("classes", "sharpness"), [(3, 1.5), (3, 0.7), (10, 1.5)])
def test_many_classes_under_a_shift(random, classes, sharpness):
    template = fitted(*many_classes(random, 100_000, classes, 3, sharpness))
    truth, scores = many_classes(random, 60_000, classes, 2, sharpness)
    expected, e = real(truth, scores), se.evaluate(template, None, scores)
    assert e.to_dict(expected) == pytest.approx(expected, abs=0.01)
    assert e.matrix.sum(0) == close(np.bincount(scores.argmax(1)))


def test_few_distinct_scores_give_the_sums_of_scikit_learns_isotonic_fit(random):
    truth, scores = two_classes(random, 400)
    scores, weights = scores.round(1), random.choice([0.5, 1, 4], 400)
    reference = se.evaluate(se.Curves(), truth, scores, sample_weight=weights)
    live, live_weights = random.choice(scores, 300), random.random(300)
    chance = IsotonicRegression().fit(scores, truth, weights).predict(live)
    # Each row counts as a negative and as a positive, with their chances as weights.
    both = {
        "y_true": np.repeat([0, 1], 300),
        "sample_weight": np.r_[1 - chance, chance] * np.tile(live_weights, 2),
    }
    for float_type in np.float64, np.float32, np.float16:
        e = se.evaluate(
            se.Estimated(reference, threshold=0.7), None, live.astype(float_type), sample_weight=live_weights
        )
        assert e.matrix == close(metrics.confusion_matrix(y_pred=np.tile(live >= 0.7, 2), **both))
        assert e.roc_auc() == close(metrics.roc_auc_score(y_score=np.tile(live, 2), **both))
        assert (e.count, e.selection_rate()) == close((300, np.average(live >= 0.7, weights=live_weights)))


def test_many_isotonic_fits_at_once(random):
    negative, positive = random.random((2, 20, 30)) * (np.arange(30) < 25)
    for fit, misses, hits in zip(
        isotonic(negative, positive), negative[:, :25], positive[:, :25], strict=True
    ):
        expected = IsotonicRegression().fit_transform(
            range(25), hits / (hits + misses), sample_weight=hits + misses
        )
        assert fit[:25] == close(expected)


def test_psi_is_the_textbooks(random):
    truth, usual = two_classes(random, 5000)
    template, moved = fitted(truth, usual), two_classes(random, 3000, 0.5)[1]
    deciles = np.quantile(usual, np.arange(1, 10) / 10, method="midpoint")
    shares = np.bincount(deciles.searchsorted(moved)) / 3000
    assert se.evaluate(template, None, moved).psi() == close(((shares - 0.1) * np.log(shares / 0.1)).sum())
    assert se.evaluate(template, None, usual).psi() == close(0)
    in_one_decile = 0.9 * math.log(10) + 9 * (0.005 - 0.1) * math.log(0.05)
    assert se.evaluate(template, None, np.ones(100)).psi() == close(in_one_decile)


@pytest.mark.parametrize(
    ("draw", "reference_rows", "rows"),
    [(two_classes, 100, 2000), (two_classes, 3000, 100), (many_classes, 300, 2000)],
)
def test_intervals_cover_the_real_values_and_are_not_much_wider_than_they_must_be(
    random, draw, reference_rows, rows
):
    trials = []
    for _ in range(60):
        truth, scores = draw(random, rows, spread=1.7)
        e = se.evaluate(fitted(*draw(random, reference_rows)), None, scores)
        trials.append([(value, e[name], *e.interval(name)) for name, value in real(truth, scores).items()])
    value, estimate, low, high = np.transpose(trials)
    assert ((low <= value) & (value <= high)).mean(1).min() >= 0.9
    assert ((high - low).mean(1) < 1.7 * 3.92 * np.sqrt(((estimate - value) ** 2).mean(1))).all()


def test_a_small_flawless_reference_promises_no_flawless_model():
    e = se.evaluate(fitted(np.repeat([0, 1], 10), np.linspace(0, 1, 20)), None, np.linspace(0, 1, 10_000))
    assert e.accuracy() == 1
    assert 0.6 < e.interval("accuracy").low < 0.87  # Clopper and Pearson give 0.83 for 20 of 20.


def test_two_small_references_make_no_sure_difference_between_the_same_scores(random):
    scores = two_classes(random, 50_000)[1]
    a, b = (se.evaluate(se.Clustered(fitted(*two_classes(random, 200))), None, scores) for _ in range(2))
    found = se.compare(a, b, "accuracy")
    assert abs(found.difference) > 0.005 and found.low < 0 < found.high


def test_a_users_metric_has_an_interval(template, random, own_metrics):
    se.metric(se.ConfusionMatrix, name="found")(lambda m: m.select([1]).recall(average="macro"))
    e = se.evaluate(template, None, two_classes(random, 500)[1])
    assert (e["found"], *e.interval("found")) == close((e.recall(), *e.interval("recall")))


def test_every_name_has_a_value_and_a_sound_interval(random):
    for draw in two_classes, many_classes:
        template = fitted(*draw(random, 500))
        e = pickle.loads(pickle.dumps(se.evaluate(template, None, draw(random, 200)[1])))
        for name in e.names(per_class=True):
            assert math.isfinite(e[name])
            if e.describe(name).has_interval:
                assert e.interval(name).low <= e[name] <= e.interval(name).high
        empty = template.compute()
        assert all(
            math.isnan(empty[name]) and math.isnan(empty.interval("accuracy").low) for name in e.headlines()
        )


def test_logits_named_classes_and_images_give_what_probabilities_do(random):
    (truth, scores), live = many_classes(random, 2000), many_classes(random, 600)[1]
    expected = se.evaluate(fitted(truth, scores), None, live).matrix
    names = np.array(["ox", "cat", "ant"])
    reference = se.evaluate(se.Curves(names.tolist(), scores="logit"), names[truth], np.log(scores) + 3)
    images = np.log(live).reshape(2, 15, 20, 3).transpose(0, 3, 1, 2)
    e = se.evaluate(se.Estimated(reference, class_axis=1), None, images)
    assert (e.labels, e.matrix) == (("ox", "cat", "ant"), close(expected, 1e-3))


def test_the_positive_class_may_come_first(random):
    truth, scores = two_classes(random, 500)
    curves = se.Curves({7: "fraud", 9: "fine"}, pos_label="fraud")
    first = se.Estimated(se.evaluate(curves, np.where(truth, 7, 9), scores))
    e = se.from_bytes(counted(first, None, np.c_[scores, 1 - scores]).to_bytes()).compute()
    expected = se.evaluate(fitted(truth, scores), None, scores)
    assert (e.pos_label, e.to_dict()) == ("fraud", close(expected.to_dict()))


def test_the_truth_is_not_looked_at(template, random):
    scores = two_classes(random, 300_000)[1]
    expected = counted(template.copy(), None, scores)
    assert counted(template.copy(), np.full(3, np.nan), scores) == expected
    for score in scores[:5].tolist():
        template.update(None, score)
    assert counted(template, [[], [1]], scores[5:, None]) == expected


def test_kinds_that_need_the_truth_refuse_its_absence(template):
    both = se.Collection(expected=template, real=se.ConfusionMatrix(threshold=0.5))
    for accumulator in both, se.Curves(), se.ConfusionMatrix(), se.TopK(1):
        refuses(accumulator, ["y_true", "missing"], None, [0.1, 0.9])
    refuses(both, ["y_true", "missing"], None, 0.9)
    m = se.evaluate(both, [0, 0], [0.1, 0.9])
    assert (m["real/accuracy"], m["expected/count"]) == (0.5, 2)


def test_bad_scores_are_refused(template):
    refuses(template, ["y_pred", "NaN"], None, [0.1, np.nan])
    refuses(template, ["y_pred", "logit"], None, [0.1, 3.0])
    refuses(template, ["y_pred", "3 scores per row"], None, np.full((4, 3), 0.3))
    refuses(template, ["y_pred", "differ in length"], None, [[0.1], [0.9], []])
    refuses(template, ["y_pred"], None, None)


def test_references_that_cannot_serve_are_refused():
    with pytest.raises(TypeError, match="snapshot of a Curves"):
        se.Estimated(se.Curves())
    for curves, batch, settings, words in [
        (se.Curves(), ([], []), {}, "both classes"),
        (se.Curves(), ([1, 1], [0.2, 0.9]), {}, "both classes"),
        (se.Curves(3), ([0, 1], np.eye(3)[:2]), {}, "class 2"),
        (se.Curves(3), ([0, 1, 2], np.eye(3)), {"threshold": 0.5}, "for two classes"),
        (se.Curves(scores="raw"), ([0, 1], [-3, 8]), {}, "threshold"),
        (se.Curves(3, multilabel=True), ([], []), {}, "multilabel"),
        (se.Curves(101), ([], []), {}, "at most 100 classes"),
    ]:
        with pytest.raises(ValueError, match=words):
            se.Estimated(se.evaluate(curves, *batch), **settings)


def test_states_of_different_references_do_not_merge(template, random):
    with pytest.raises(se.MergeError, match="reference differs"):
        template.merge(fitted(*two_classes(random, 2000)))


@pytest.mark.parametrize(
    "damage",
    [{"edges": [0.9, 0.1]}, {"edges": [0.5]}, {"positive": [0.0, 2.0, -1.0]}, {"rows": [1.0, math.nan]}],
)
def test_a_saved_reference_is_checked(damage):
    settings = msgpack.unpackb(fitted(np.array([0, 1, 1]), np.array([0.1, 0.5, 0.9])).to_bytes())["settings"]
    assert codec._construct("Estimated", settings).is_empty
    settings["reference"][0] |= damage
    with pytest.raises(ValueError, match="reference is not valid"):
        codec._construct("Estimated", settings)


def test_alarms_name_the_group_whose_inputs_changed(template, random):
    hour, shop = np.repeat(np.arange(200), 600), np.tile(["a", "b", "c"], 40_000)
    scores = two_classes(random, len(hour), 0, np.where((hour >= 180) & (shop == "b"), 1, 2))[1]
    window = se.Window(se.Grouped(template), span="14d", step="1h")
    series = counted(window, None, scores, group=shop, time=hour * 3600).series(end="latest")
    for name in "accuracy", "recall", "roc_auc", "psi":
        found = {
            (change.group, change.start.timestamp() / 3600, change.ended) for change in series.changes(name)
        }
        assert {("b", 180, None)} <= found <= {("b", 180, None), (None, 180, None)}


def test_estimates_are_marked_wherever_they_are_shown(template):
    both = se.Collection(expected=template, real=se.ConfusionMatrix(threshold=0.5))
    window = counted(se.Window(se.Grouped(both), span="2h", step="1h"), [0, 1], [0.2, 0.7], group="a")
    whole, series = window.compute(), window.series()
    for subject in whole, series, series[::-1], whole["a"], whole["a"]["expected"]:
        assert subject.estimated and "estimates" in str(subject) and "estimates" in subject.to_html()
    assert not whole["a"]["real"].estimated and "estimate" not in str(whole["a"]["real"])
    for subject in whole, series, series[::-1]:
        assert subject.to_rows(["expected/recall"])[0]["estimated"]
        assert "estimated" not in subject.to_rows(["real/recall"])[0]
    registry = CollectorRegistry()
    registry.register(Collector(window))
    samples = [
        sample for family in registry.collect() for sample in family.samples if "member" in sample.labels
    ]
    marks = {(sample.labels["member"], sample.labels.get("estimated")) for sample in samples}
    assert marks == {("expected", "true"), ("real", None)}
