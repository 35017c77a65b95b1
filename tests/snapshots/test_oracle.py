"""Every metric against scikit-learn, in the middle of a stream and at its end. A new metric is one row."""

from functools import partial

import numpy as np
import pytest
from scipy.special import expit, softmax
from scipy.stats import rankdata
from sklearn import metrics as sk

import streameval as se
from tests import streams
from tests.streams import close

COSTS = np.arange(16.0).reshape(4, 4) % 5
AVERAGES = ["macro", "micro", "weighted", None]


def call(name, *arguments, **options):
    return lambda snapshot: getattr(snapshot, name)(*arguments, **options)


def from_cells(formula, average):
    """A ratio that scikit-learn lacks, from its one-against-the-rest matrices."""

    def oracle(truth, predicted, sample_weight):
        cells = sk.multilabel_confusion_matrix(truth, predicted, sample_weight=sample_weight).reshape(-1, 4).T
        values = formula(*cells)
        return {
            "binary": values[1],
            "macro": values.mean(),
            "micro": formula(*cells.sum(axis=1)),
            "weighted": np.average(values, weights=cells[2] + cells[3]),
            None: values,
        }[average]

    return oracle


def per_class(averages):
    for average in averages:
        ours = {} if average == "binary" else {"average": average}
        theirs = {"average": average, "zero_division": 0}
        yield f"precision-{average}", call("precision", **ours), partial(sk.precision_score, **theirs)
        yield f"recall-{average}", call("recall", **ours), partial(sk.recall_score, **theirs)
        yield f"f1-{average}", call("f1", **ours), partial(sk.f1_score, **theirs)
        yield f"fbeta-{average}", call("fbeta", 2, **ours), partial(sk.fbeta_score, beta=2, **theirs)
        yield f"jaccard-{average}", call("jaccard", **ours), partial(sk.jaccard_score, **theirs)


def rates(averages):
    formulas = {
        "specificity": lambda tn, fp, fn, tp: tn / (tn + fp),
        "npv": lambda tn, fp, fn, tp: tn / (tn + fn),
        "selection_rate": lambda tn, fp, fn, tp: (tp + fp) / (tn + fp + fn + tp),
        "fpr": lambda tn, fp, fn, tp: fp / (tn + fp),
        "fnr": lambda tn, fp, fn, tp: fn / (tp + fn),
    }
    for place, name in enumerate(["tn", "fp", "fn", "tp"]):
        yield name, call(name, average=None), from_cells(lambda *cells, place=place: cells[place], None)
    for name, formula in formulas.items():
        for average in averages:
            ours = {} if average == "binary" else {"average": average}
            yield f"{name}-{average}", call(name, **ours), from_cells(formula, average)


def on(convert, rows):
    """The same rows, where the oracle needs the scores converted first."""
    for name, ours, theirs in rows:
        yield name, ours, lambda t, s, sample_weight, f=theirs: f(t, convert(s), sample_weight=sample_weight)


def mean_of(per_row):
    return lambda truth, predicted, sample_weight: np.average(
        per_row(truth, predicted), weights=sample_weight
    )


def reciprocal_rank(truth, scores, k):
    rank = rankdata(-scores, axis=1)[np.arange(len(truth)), truth]
    return np.where(rank <= k, 1 / rank, 0)


def ks(truth, scores, sample_weight):
    fpr, tpr, _ = sk.roc_curve(truth, scores, sample_weight=sample_weight)
    return np.abs(tpr - fpr).max()


def gain(truth, scores, sample_weight, share):
    """Along scikit-learn's ROC curve, where a tie is a straight line."""
    fpr, tpr, _ = sk.roc_curve(truth, scores, sample_weight=sample_weight)
    prevalence = np.average(truth, weights=sample_weight)
    return np.interp(share, prevalence * tpr + (1 - prevalence) * fpr, tpr)


def likelihood_ratio(which, label):
    return lambda t, p, sample_weight: sk.class_likelihood_ratios(
        t == label, p == label, sample_weight=sample_weight
    )[which]


def one_hot(metric, **options):
    return lambda t, s, sample_weight: metric(
        np.eye(s.shape[1])[t], s, sample_weight=sample_weight, **options
    )


def calibration_error(worst):
    def oracle(truth, scores, sample_weight):
        if scores.ndim == 2:
            truth, scores = scores.argmax(axis=1) == truth, scores.max(axis=1)
        weights = np.ones(len(truth)) if sample_weight is None else sample_weight
        bins = np.searchsorted(np.linspace(0, 1, 16)[1:-1], scores)
        members = [bins == index for index in np.unique(bins)]
        gaps = [abs(np.average(truth[m] - scores[m], weights=weights[m])) for m in members]
        return max(gaps) if worst else np.average(gaps, weights=[weights[m].sum() for m in members])

    return oracle


def perplexity(truth, scores, sample_weight):
    return np.exp(sk.log_loss(truth, scores, sample_weight=sample_weight))


def normalized_entropy(truth, scores, sample_weight):
    prior = np.bincount(truth, sample_weight)
    constant = np.tile(prior / prior.sum(), (len(truth), 1))
    loss = partial(sk.log_loss, truth, sample_weight=sample_weight)
    return loss(scores) / loss(constant)


def calibration_ratio(truth, scores, sample_weight):
    return np.average(scores, weights=sample_weight) / np.average(truth, weights=sample_weight)


MATRIX = [
    ("matrix", lambda m: m.matrix, sk.confusion_matrix),
    ("accuracy", call("accuracy"), sk.accuracy_score),
    ("balanced_accuracy", call("balanced_accuracy"), sk.balanced_accuracy_score),
    ("mcc", call("mcc"), sk.matthews_corrcoef),
    *(
        (f"kappa-{w}", call("kappa", weights=w), partial(sk.cohen_kappa_score, weights=w))
        for w in (None, "linear", "quadratic")
    ),
    *(
        (f"normalized-{by}", call("normalized", by), partial(sk.confusion_matrix, normalize=by))
        for by in ("true", "pred", "all")
    ),
    ("support", call("support", average=None), lambda *a, **k: sk.confusion_matrix(*a, **k).sum(axis=1)),
    *per_class(AVERAGES),
    *rates(AVERAGES),
]
UNORDERED = [row for row in MATRIX if row[0] not in ("kappa-linear", "kappa-quadratic")]
BINARY = [*MATRIX[:4], *per_class(["binary"]), *rates(["binary"])]
LIKELIHOODS = ["positive_likelihood_ratio", "negative_likelihood_ratio"]
BINARY += [(name, call(name), likelihood_ratio(which, 1)) for which, name in enumerate(LIKELIHOODS)]
FOUR_CLASSES = [
    *MATRIX,
    ("cost", call("cost", COSTS), mean_of(lambda truth, predicted: COSTS[truth, predicted])),
    ("total_cost", call("total_cost", COSTS), lambda *a, **k: (sk.confusion_matrix(*a, **k) * COSTS).sum()),
    *((name, call(name, label=2), likelihood_ratio(which, 2)) for which, name in enumerate(LIKELIHOODS)),
    ("one-label", call("f1", label=2), partial(sk.f1_score, labels=[2], average="macro")),
    *(
        (
            f"select-{a}",
            lambda m, a=a: m.select(exclude=[1]).f1(average=a),
            partial(sk.f1_score, labels=[0, 2, 3], average=a),
        )
        for a in AVERAGES
    ),
]
ABSTAINING = [
    ("accuracy", call("accuracy"), sk.accuracy_score),
    ("coverage", call("coverage"), mean_of(lambda truth, predicted: np.isin(predicted, [0, 1, 2]))),
    ("matrix", lambda m: m.matrix, partial(sk.confusion_matrix, labels=[0, 1, 2])),
    *((name, ours, partial(theirs, labels=[0, 1, 2])) for name, ours, theirs in per_class(AVERAGES)),
]
MULTILABEL = [
    ("exact_match", call("exact_match"), sk.accuracy_score),
    ("hamming_loss", call("hamming_loss"), sk.hamming_loss),
    *per_class([*AVERAGES, "samples"]),
    *rates(AVERAGES),
]
TOP_K = [
    *((f"accuracy-top{k}", call("accuracy", k), partial(sk.top_k_accuracy_score, k=k)) for k in (1, 2, 3)),
    ("mrr", call("mrr"), mean_of(partial(reciprocal_rank, k=3))),
]
CURVES = [
    ("roc_auc", call("roc_auc"), sk.roc_auc_score),
    ("average_precision", call("average_precision"), sk.average_precision_score),
    ("ks", call("ks"), ks),
    *(
        (f"roc_auc-{fpr}", call("roc_auc", max_fpr=fpr), partial(sk.roc_auc_score, max_fpr=fpr))
        for fpr in (0.001, 0.25, 1)
    ),
    *((f"gain-{share}", call("gain", share), partial(gain, share=share)) for share in (0.001, 0.55, 1)),
    ("lift", call("lift", 0.4), lambda *a, **k: gain(*a, **k, share=0.4) / 0.4),
]
ROC = ("roc_curve", lambda m: np.array(m.roc_curve()), lambda *a, **k: np.array(sk.roc_curve(*a, **k)))
PR = (
    "pr_curve",
    lambda m: np.concatenate(m.pr_curve()),
    lambda *a, **k: np.concatenate(sk.precision_recall_curve(*a, **k)),
)


def averaged_curves(adapt):
    for average in AVERAGES:
        for name, oracle in ("roc_auc", sk.roc_auc_score), ("average_precision", sk.average_precision_score):
            yield f"{name}-{average}", call(name, average=average), adapt(oracle, average=average)
        yield (
            f"partial-{average}",
            call("roc_auc", average=average, max_fpr=0.2),
            adapt(sk.roc_auc_score, average=average, max_fpr=0.2),
        )


CALIBRATION = [
    ("ece", call("ece"), calibration_error(worst=False)),
    ("mce", call("mce"), calibration_error(worst=True)),
    ("brier", call("brier"), sk.brier_score_loss),
    ("log_loss", call("log_loss"), sk.log_loss),
    ("perplexity", call("perplexity"), perplexity),
    ("normalized_entropy", call("normalized_entropy"), normalized_entropy),
]
BINARY_CALIBRATION = [*CALIBRATION, ("calibration_ratio", call("calibration_ratio"), calibration_ratio)]


def tagged_rows(random, rows):
    """Each row has a true label: scikit-learn's sample average differs from ours on empty rows."""
    truth, scores = streams.binary(4)(random, rows)
    truth[np.arange(rows), random.integers(4, size=rows)] = 1
    return truth, scores


def margins(random, rows):
    truth, scores = streams.binary()(random, rows)
    return truth, 8 * scores - 4


rowwise_softmax = partial(softmax, axis=1)
STREAMS = {
    "two-labels": (se.ConfusionMatrix(2), streams.labels(2), BINARY),
    "four-labels": (se.ConfusionMatrix(4), streams.labels(4), FOUR_CLASSES),
    "learnt-text": (se.ConfusionMatrix(), streams.labels(5, streams.ANIMALS), UNORDERED),
    "abstaining": (se.ConfusionMatrix(3, unknown="miss"), streams.LEAVES["abstaining"].draw, ABSTAINING),
    "unseen-classes": (se.ConfusionMatrix(5000), streams.labels(300), per_class(AVERAGES[:3])),
    "argmax": (se.ConfusionMatrix(4), streams.logits(4), on(partial(np.argmax, axis=1), MATRIX[:4])),
    "threshold": (
        se.ConfusionMatrix(threshold=0.4),
        streams.binary(decimals=1),
        on(lambda s: s >= 0.4, BINARY[:4]),
    ),
    "logit-threshold": (
        se.ConfusionMatrix(threshold=0.4, scores="logit"),
        margins,
        on(lambda s: expit(s) >= 0.4, BINARY[:4]),
    ),
    "multilabel": (
        se.MultilabelConfusionMatrix(4, threshold=0.5),
        tagged_rows,
        on(lambda s: s >= 0.5, MULTILABEL),
    ),
    "top-k": (se.TopK(3), streams.logits(6), TOP_K),
    "curves": (se.Curves(), streams.binary(), [*CURVES, ROC, PR]),
    "tied-curves": (se.Curves(), streams.binary(decimals=1), [*CURVES, ROC, PR]),
    "raw-curves": (se.Curves(scores="raw"), margins, [*CURVES, ROC, PR]),
    "logit-curves": (se.Curves(scores="logit"), margins, on(expit, [*CURVES, ROC, PR])),
    "class-curves": (se.Curves(4), streams.probabilities(4), averaged_curves(one_hot)),
    "class-logit-curves": (
        se.Curves(4, scores="logit"),
        streams.logits(4),
        on(rowwise_softmax, averaged_curves(one_hot)),
    ),
    "label-curves": (se.Curves(4, multilabel=True), streams.binary(4), averaged_curves(partial)),
    "calibration": (se.Calibration(), streams.binary(), BINARY_CALIBRATION),
    "logit-calibration": (se.Calibration(scores="logit"), margins, on(expit, BINARY_CALIBRATION)),
    "class-calibration": (se.Calibration(4), streams.probabilities(4), CALIBRATION),
    "class-logit-calibration": (
        se.Calibration(4, scores="logit"),
        streams.logits(4),
        on(rowwise_softmax, CALIBRATION),
    ),
}
ROWS = [
    pytest.param(template, draw, ours, theirs, id=f"{stream}-{name}")
    for stream, (template, draw, rows) in STREAMS.items()
    for name, ours, theirs in rows
]


@pytest.mark.filterwarnings("ignore::UserWarning:sklearn")
@pytest.mark.parametrize(("template", "draw", "ours", "theirs"), ROWS)
def test_equals_scikit_learn(template, draw, ours, theirs):
    random = np.random.default_rng(0)
    truth, predicted = draw(random, 400)
    for weights in None, random.exponential(size=400):
        accumulator, start = template.copy(), 0
        for stop in 90, 91, 400:
            given, so_far = (None, None) if weights is None else (weights[start:stop], weights[:stop])
            accumulator.update(truth[start:stop], predicted[start:stop], sample_weight=given)
            snapshot, start = accumulator.compute(), stop
            assert snapshot.count == stop
            assert ours(snapshot) == close(theirs(truth[:stop], predicted[:stop], sample_weight=so_far))


def test_every_metric_has_a_row():
    declared = {name for template, _, _ in STREAMS.values() for name in template.compute().metrics()}
    covered = {part for row in ROWS for part in row.id.split("-")}
    assert declared - covered == {"count"}


def test_where_a_ratio_has_no_denominator():
    """Class 0 is always predicted, though most rows are not it. Class 1 never is."""
    truth, predicted = [0, 1, 1], [0, 0, 0]
    m = streams.counted(se.ConfusionMatrix(2), truth, predicted).compute()
    assert m.npv(label=0) == 0
    for fill in 0, 1, np.nan:
        theirs = sk.precision_score(truth, predicted, average="macro", zero_division=fill)
        assert m.precision(average="macro", zero_division=fill) == close(theirs)


def test_true_negatives_beside_a_class_that_has_nearly_all_the_weight():
    matrix = streams.counted(se.ConfusionMatrix(3), [0, 1, 2, 1], [0, 1, 1, 0], sample_weight=[1e20, 3, 4, 2])
    assert matrix.compute().tn(label=0) == 7
    assert matrix.compute().specificity(label=0) == close(7 / 9)


def test_the_best_mcc_is_the_best_of_scikit_learn_at_every_threshold():
    truth, scores = streams.binary(decimals=1)(np.random.default_rng(0), 300)
    best = max(sk.matthews_corrcoef(truth, scores >= cut) for cut in np.unique(scores))
    curves = streams.counted(se.Curves(), truth, scores).compute()
    assert curves.best("mcc").mcc() == close(best)
    assert curves.best("recall", min_mcc=best - 1e-9).mcc() == close(best)


@pytest.mark.parametrize("max_bins", [16, 256])
@pytest.mark.parametrize("share", [0.003, 0.3, 0.99])
def test_binned_partial_auc_and_gain_lie_within_their_bounds(max_bins, share):
    random = np.random.default_rng(0)
    truth = random.random(20_000) < 0.2
    scores, weights = expit(random.normal(2 * truth - 1.0)), random.exponential(size=20_000)
    m = se.evaluate(se.Curves(max_bins=max_bins), truth, scores, sample_weight=weights)
    for name, options, exact in [
        (
            "roc_auc",
            {"max_fpr": share},
            sk.roc_auc_score(truth, scores, sample_weight=weights, max_fpr=share),
        ),
        ("gain", {"share": share}, gain(truth, scores, weights, share)),
        ("lift", {"share": share}, gain(truth, scores, weights, share) / share),
    ]:
        low, high = m.bounds(name, **options)
        assert low <= exact <= high and low <= getattr(m, name)(**options) <= high
        assert max_bins < 256 or high - low < 0.03 * exact


def test_the_intervals_of_partial_auc_and_a_likelihood_ratio_cover_the_truth():
    def draw(seed, rows):
        truth = np.arange(rows) % 3 == 0
        return truth, expit(np.random.default_rng(seed).normal(1.5 * truth - 1))

    truth, scores = draw(100, 300_000)
    area, ratio = (
        sk.roc_auc_score(truth, scores, max_fpr=0.1),
        sk.class_likelihood_ratios(truth, scores >= 0.5)[0],
    )
    curves = [se.evaluate(se.Curves(), *draw(seed, 600)) for seed in range(40)]
    areas = np.array([m.interval("roc_auc", max_fpr=0.1) for m in curves])
    ratios = np.array([m.at(0.5).interval("positive_likelihood_ratio") for m in curves])
    for (low, high), value in (areas.T, area), (ratios.T, ratio):
        assert ((low <= value) & (value <= high)).sum() >= 36
        assert np.mean(high - low) < 6 * np.std((high + low) / 2)


def test_where_partial_auc_gain_and_likelihood_ratios_are_undefined():
    m = se.evaluate(se.Curves(), [0, 0], [0.2, 0.6])
    assert np.isnan([m.roc_auc(max_fpr=0.1), m.gain(0.5), se.Curves().compute().lift(0.5)]).all()
    perfect = se.evaluate(se.ConfusionMatrix(2), [0, 1], [0, 1])
    assert np.isnan(perfect.positive_likelihood_ratio()) and perfect.negative_likelihood_ratio() == 0
    for share in 0, 10, np.nan, "0.1":
        with pytest.raises(ValueError, match="share must be above 0 and at most 1"):
            m.lift(share)
        with pytest.raises(ValueError, match="max_fpr must be"):
            m.roc_auc(max_fpr=share)


def test_probabilities_just_outside_are_clipped():
    m = streams.counted(se.Calibration(), [1, 0, 0], [1.005, -0.005, 1.005]).compute()
    assert (m.brier(), m.ece()) == close((1 / 3, 1 / 3))
    sure = streams.counted(se.Calibration(), [1, 0], [1.0, 0.0]).compute()
    assert 0 < sure.log_loss() < 1e-15
