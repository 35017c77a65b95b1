"""`Curves` is exact while it can be, close after that, and honest about how close."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import softmax
from sklearn import metrics as sk

import streameval as se
from tests.score_shapes import BEYOND_REACH, ORDINARY, WITH_OUTLIERS, log_odds_of, of_classes
from tests.streams import close, counted, uneven_batches

ORACLES = {"roc_auc": sk.roc_auc_score, "average_precision": sk.average_precision_score}
ERRORS = {"roc_auc": 1e-4, "average_precision": 1e-3}


def draw(name, rows):
    shape = (ORDINARY | WITH_OUTLIERS | BEYOND_REACH)[name]
    # As many outliers as among two million rows, so that they crowd the bins as much.
    share = max(shape.outlier_share, min(1 / 3, shape.outlier_share * 2_000_000 / rows))
    return shape.scale, *shape._replace(outlier_share=share).draw(rows)


def assert_close(snapshot, truth, scores, errors=ERRORS, **options):
    order = np.argsort(scores)  # scikit-learn's own sort is far slower, except on sorted input.
    truth, scores = truth[order], scores[order]
    for metric, error in errors.items():
        exact, (low, high) = ORACLES[metric](truth, scores), snapshot.bounds(metric, **options)
        assert abs(getattr(snapshot, metric)(**options) - exact) < error
        assert low - 1e-12 <= exact <= high + 1e-12


@pytest.mark.parametrize("name", ORDINARY)
def test_exact_up_to_max_bins(name):
    kind, truth, scores = draw(name, 16_384)
    m = counted(se.Curves(scores=kind), truth, scores).compute()
    for metric, oracle in ORACLES.items():
        assert [m[metric], *m.bounds(metric)] == close([oracle(truth, scores)] * 3)


@pytest.mark.parametrize(
    "name", ["ordinary", "very rare", "overconfident", "nearly constant", "logit", "raw"]
)
def test_close_on_two_million_rows(name):
    kind, truth, scores = draw(name, 2_000_000)
    curves = counted(se.Curves(scores=kind), truth, scores)
    assert_close(curves.compute(), truth, scores, {"roc_auc": 1e-6, "average_precision": 1e-5})
    assert len(curves.to_bytes()) < 1e6


@pytest.mark.parametrize("name", WITH_OUTLIERS)
def test_outliers_do_not_take_the_bins_of_the_bulk(name):
    kind, truth, scores = draw(name, 2_000_000 if name in ("0.3 ± 0.01", "within 0.002 of 0.5") else 300_000)
    assert_close(counted(se.Curves(scores=kind), truth, scores).compute(), truth, scores)


@pytest.mark.parametrize("name", BEYOND_REACH)
def test_the_bounds_hold_for_a_bulk_that_is_too_narrow(name):
    kind, truth, scores = draw(name, 300_000)
    m = counted(se.Curves(scores=kind), truth, scores).compute()
    assert_close(m, truth, scores, dict.fromkeys(ORACLES, 1))


@pytest.mark.parametrize("multilabel", [False, True])
def test_outliers_among_several_classes(multilabel):
    _, truth, scores = draw("0.3 ± 0.01", 300_000)
    columns = np.stack([scores, (1 - scores) / 2, (1 - scores) / 2], axis=1)
    labels = np.stack([truth, ~truth, ~truth], axis=1) if multilabel else np.where(truth, 0, 1)
    m = counted(se.Curves(3, multilabel=multilabel), labels, columns).compute()
    assert_close(m, truth, scores, label=0)
    assert_close(
        m, labels.ravel() if multilabel else np.eye(3)[labels].ravel(), columns.ravel(), average="micro"
    )


def test_outliers_in_a_window_of_groups():
    _, truth, scores = draw("0.3 ± 0.01", 600_000)
    rows = np.arange(len(truth))
    window = se.Window(se.Grouped(se.Curves()), span="3m", step="1m")
    m = counted(window, truth, scores, time=rows // 200_000 * 60, group=rows % 2).compute(end="latest")
    assert_close(m.total, truth, scores)
    assert_close(m[1], truth[1::2], scores[1::2])


@pytest.mark.parametrize("scale", ["logit", "probability"])
def test_a_thousand_classes(scale):
    truth, logits = of_classes(4000, 1000)
    exact = log_odds_of(logits) if scale == "logit" else softmax(logits, axis=1)
    m = counted(se.Curves(1000, scores=scale), truth, logits if scale == "logit" else exact).compute()
    for label in truth[:10].tolist():
        assert_close(m, truth == label, exact[:, label], {"roc_auc": 2e-3}, label=label)


SCORES = {
    "probability": st.floats(-0.009, 1.009) | st.sampled_from([0.0, 0.5, 1.0]),
    "logit": st.floats(allow_nan=False) | st.floats(-5, 5),
    "raw": st.floats(allow_nan=False, allow_infinity=False) | st.integers(-3, 3).map(float),
}


@st.composite
def generated(draw):
    kind = draw(st.sampled_from(list(SCORES)))
    rows = draw(
        st.lists(
            st.tuples(st.booleans(), SCORES[kind], st.sampled_from([0.01, 1, 30])), min_size=2, max_size=60
        )
    )
    truth, scores, weights = map(np.array, zip(*rows, strict=True))
    truth[:2] = False, True
    return se.Curves(scores=kind, max_bins=draw(st.sampled_from([2, 3, 4, 16, 64]))), truth, scores, weights


@settings(max_examples=300)
@given(generated(), st.booleans())
def test_bounds_contain_the_exact_value(case, weighted):
    curves, truth, scores, weights = case
    weights = weights if weighted else None
    m = counted(curves, truth, scores, sample_weight=weights).compute()
    ranks = np.unique(scores, return_inverse=True)[1]
    for metric, oracle in ORACLES.items():
        low, high = m.bounds(metric)
        assert low - 1e-12 <= oracle(truth, ranks, sample_weight=weights) <= high + 1e-12
        assert low - 1e-12 <= m[metric] <= high + 1e-12


def sharded(template, truth, scores, seed):
    order, workers = np.random.default_rng(seed).permutation(len(truth)), [template.copy() for _ in range(3)]
    for turn, rows in enumerate(uneven_batches(len(truth), 7, seed)):
        workers[turn % 3].update(truth[order[rows]], scores[order[rows]])
    return se.merge(se.from_bytes(worker.to_bytes()) for worker in workers)


@settings(max_examples=200)
@given(generated(), st.integers(0, 1000))
def test_any_order_or_sharding_gives_the_same_bytes(case, seed):
    template, truth, scores, _ = case
    assert sharded(template, truth, scores, seed).to_bytes() == counted(template, truth, scores).to_bytes()


@pytest.mark.parametrize(
    "name", ["float32", "float16", "very rare", "0.3 ± 0.01", "logits of -3 ± 0.03", "raw 5000 ± 50"]
)
def test_long_streams_give_the_same_bytes_however_they_come(name):
    kind, truth, scores = draw(name, 400_000)
    template = se.Curves(scores=kind)
    ascending = template.copy()
    for rows in np.array_split(np.argsort(scores), 100):
        ascending.update(truth[rows], scores[rows])
    assert ascending == sharded(template, truth, scores, 0) == counted(template, truth, scores)


def test_many_classes_are_exact_up_to_their_default_bins():
    random = np.random.default_rng(0)
    truth, scores = random.integers(1000, size=400), random.random((400, 1000))
    m = counted(se.Curves(1000), truth, scores).compute()
    assert m.exact
    assert m.roc_auc(label=truth[0]) == close(sk.roc_auc_score(truth == truth[0], scores[:, truth[0]]))
