"""`Curves` is exact while it can be, close after that, and honest about how close."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit
from sklearn import metrics as sk

import streameval as se
from tests.streams import close, counted, uneven_batches

ORACLES = {"roc_auc": sk.roc_auc_score, "average_precision": sk.average_precision_score}
# The kind of score, the share of positives, and the score as a function of a normal margin.
DISTRIBUTIONS = {
    "ordinary": ("probability", 0.4, expit),
    "very rare": ("probability", 0.001, lambda margin: expit(margin - 8)),
    "overconfident": ("probability", 0.5, lambda margin: expit(6 * margin)),
    "nearly constant": ("probability", 0.5, lambda margin: 0.5 + 1e-4 * np.tanh(margin / 2)),
    "logit": ("logit", 0.3, lambda margin: 20 * margin),
    "raw": ("raw", 0.3, lambda margin: 5000 + 100 * margin),
}


def draw(name, rows):
    kind, share, score = DISTRIBUTIONS[name]
    random = np.random.default_rng(0)
    truth = random.random(rows) < share
    return kind, truth, score(random.normal(size=rows) + 1.5 * truth - 0.75)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_exact_up_to_max_bins(name):
    kind, truth, scores = draw(name, 16_384)
    m = counted(se.Curves(scores=kind), truth, scores).compute()
    for metric, oracle in ORACLES.items():
        assert [m[metric], *m.bounds(metric)] == close([oracle(truth, scores)] * 3)


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_close_on_two_million_rows(name):
    kind, truth, scores = draw(name, 2_000_000)
    curves = counted(se.Curves(scores=kind), truth, scores)
    m = curves.compute()
    for metric, error in ("roc_auc", 1e-6), ("average_precision", 2e-4):
        exact, (low, high) = ORACLES[metric](truth, scores), m.bounds(metric)
        assert abs(m[metric] - exact) < error
        assert low <= exact <= high
    assert len(curves.to_bytes()) < 1e6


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


@pytest.mark.parametrize("name", DISTRIBUTIONS)
@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_long_streams_give_the_same_bytes_however_they_come(name, dtype):
    kind, truth, scores = draw(name, 400_000)
    template, scores = se.Curves(scores=kind), scores.astype(dtype)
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
