"""`update` against a plain NumPy model, and proof that each way into the tables is really taken."""

from collections import Counter
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import log_softmax
from sklearn.metrics import roc_auc_score

import streameval as se
from streameval.accumulators import counts, large, limits, row_loop
from streameval.state import table
from tests import streams
from tests.streams import NOW, close, refuses


def matrix_of(truth, predicted, weights, classes=4):
    return np.bincount(truth * classes + predicted, weights, classes**2).reshape(classes, classes)


def reciprocal_rank(truth, scores, weights):
    ranks = (scores > scores[np.arange(len(truth)), truth][:, None]).sum(axis=1)
    return np.average((ranks < 2) / (ranks + 1), weights=weights)


def label_outcomes(truth, scores, weights):
    outcomes = 2 * truth + (scores >= 0.5)
    return np.array([np.bincount(column, weights, 4).reshape(2, 2) for column in outcomes.T])


def proper_scores(truth, scores, weights):
    bins = np.searchsorted(np.linspace(0, 1, 16)[1:-1], scores)
    losses = (scores - truth) ** 2, -np.log(np.where(truth, scores, 1 - scores))
    ece = np.abs(np.bincount(bins, weights * (scores - truth))).sum() / weights.sum()
    return [ece, *(np.average(loss, weights=weights) for loss in losses)]


def area(truth, scores, weights):
    return roc_auc_score(truth, scores, sample_weight=weights) if 0 < truth.sum() < len(truth) else np.nan


def learnt_matrix(snapshot):
    matrix = np.zeros((4, 4))
    matrix[np.ix_(snapshot.labels, snapshot.labels)] = snapshot.matrix
    return matrix


# The accumulator, its rows, what is read from its snapshot, and the same from the rows that count.
MODELS = {
    "labels": (partial(se.ConfusionMatrix, 4), streams.labels(4), lambda m: m.matrix, matrix_of),
    "learnt": (se.ConfusionMatrix, streams.labels(4), learnt_matrix, matrix_of),
    "argmax": (
        partial(se.ConfusionMatrix, 4),
        streams.logits(4),
        lambda m: m.matrix,
        lambda truth, scores, weights: matrix_of(truth, scores.argmax(axis=1), weights),
    ),
    "threshold": (
        partial(se.ConfusionMatrix, threshold=0.4),
        streams.binary(),
        lambda m: m.matrix,
        lambda truth, scores, weights: matrix_of(truth, scores >= 0.4, weights, 2),
    ),
    "top-k": (partial(se.TopK, 2), streams.logits(4), lambda m: m.mrr(), reciprocal_rank),
    "multilabel": (
        partial(se.MultilabelConfusionMatrix, 3, threshold=0.5),
        streams.binary(3),
        lambda m: m.matrix,
        label_outcomes,
    ),
    "curves": (se.Curves, streams.binary(decimals=3), lambda m: m.roc_auc(), area),
    "calibration": (
        se.Calibration,
        streams.binary(),
        lambda m: [m.ece(), m.brier(), m.log_loss()],
        proper_scores,
    ),
    "class-calibration": (
        partial(se.Calibration, 4, scores="logit"),
        streams.logits(4),
        lambda m: m.log_loss(),
        lambda truth, logits, weights: (
            -np.average(log_softmax(logits, 1)[range(len(truth)), truth], weights=weights)
        ),
    ),
}
BATCHES = st.fixed_dictionaries(
    {
        "size": st.sampled_from([1, 1, 2, 9, 9, 300, 20_000, 50_000]),
        "options": st.sets(st.sampled_from(["sample_weight", "mask", "time", "one group", "read"])),
        "spoilt": st.sampled_from([None, None, "y_true", "y_pred", "sample_weight", "time"]),
    }
)


@pytest.mark.parametrize(("make", "draw", "read", "model"), MODELS.values(), ids=MODELS)
@settings(max_examples=20)
@given(st.booleans(), st.booleans(), st.lists(BATCHES, min_size=3, max_size=7), st.randoms())
def test_any_batches_equal_the_model(make, draw, read, model, grouped, windowed, batches, seeds):
    accumulator = se.Grouped(make(ignore_index=-100)) if grouped else make(ignore_index=-100)
    accumulator = se.Window(accumulator, span="3m", step="1m") if windowed else accumulator
    random, kept = np.random.default_rng(seeds.getrandbits(32)), []
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("time.time", lambda: float(NOW))
        for size, options, spoilt in map(
            dict.values, ({k: b[k] for k in ("size", "options", "spoilt")} for b in batches)
        ):
            truth, pred = draw(random, size)
            truth[random.random(size) < 0.1] = -100
            rows = {
                "y_true": truth,
                "y_pred": pred,
                "sample_weight": random.uniform(0.5, 2, size)
                if "sample_weight" in options
                else np.ones(size),
                "mask": random.random(size) < (0.7 if "mask" in options else 1),
                "time": NOW - 60.0 * random.integers(3, size=size) * ("time" in options),
                "group": random.integers(1 if "one group" in options else 3, size=size),
            }
            names = {
                "y_true",
                "y_pred",
                *options & ({"sample_weight", "mask"} | {"time"} if windowed else {"sample_weight", "mask"}),
            }
            batch = {name: rows[name].copy() for name in names}
            batch |= {"group": 0 if "one group" in options else rows["group"].copy()} if grouped else {}
            counts_ = rows["mask"] & (truth.reshape(size, -1)[:, 0] != -100)
            if spoilt in batch:  # It matters only if the row counts.
                row = random.integers(size)
                batch[spoilt] = batch[spoilt].astype(float)
                batch[spoilt][row] = np.nan
                if counts_[row] or (spoilt == "y_true" and rows["mask"][row]):
                    refuses(accumulator, [spoilt, f"row {row}"], **batch)
                    continue
            accumulator.update(**batch)
            kept.append({name: column[counts_] for name, column in rows.items()})
            for column in batch.values():
                if isinstance(column, np.ndarray):
                    column.fill(0)  # Loaders reuse their buffers.
            if "read" in options:
                accumulator.compute()
        snapshots = list(accumulator.series()) if windowed else [accumulator.compute()]

    rows = {name: np.concatenate([batch[name] for batch in kept]) for name in (kept[0] if kept else ())}
    assert sum(snapshot.count for snapshot in snapshots) == len(rows.get("mask", ()))
    for snapshot in filter(lambda snapshot: snapshot.count, snapshots):
        for key, own in snapshot.items() if grouped else [(None, snapshot)]:
            mine = (rows["group"] == key) | (not grouped)
            mine &= (rows["time"] == snapshot.start.timestamp()) if windowed else True
            expected = model(*(rows[name][mine] for name in ("y_true", "y_pred", "sample_weight")))
            assert (own.count, np.array(read(own))) == (mine.sum(), close(np.array(expected), 1e-9))


@pytest.fixture
def taken(monkeypatch):
    """How often each way into the tables is taken."""
    calls = Counter()

    def spy(owner, name, way):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *given: calls.update([way]) or original(*given))

    spy(row_loop.RowLoop, "encode", "log")
    spy(row_loop.RowLoop, "encode_in_blocks", "log, by threads")
    spy(large, "add_counts", "dense kernel")
    spy(large, "_count_share", "shares")
    spy(table.Table, "hashed_for", "hash table")
    spy(counts.Counts, "_tried", "trial")
    spy(limits, "check", "limits")
    monkeypatch.setenv("STREAMEVAL_THREADS", "2")
    return calls


@pytest.mark.parametrize(
    ("classes", "size", "scored", "weighted", "ways"),
    [
        (4, 1, False, False, {"log"}),
        (4, 5000, False, True, {"log"}),
        (4, 5000, True, False, {"log"}),
        (4, 700_000, False, False, {"dense kernel"}),
        (100, 700_000, False, False, {"dense kernel"}),
        (4, 700_000, True, False, {"dense kernel"}),
        (4, 700_000, False, True, {"shares", "log"}),
        (1000, 3000, True, False, {"log, by threads"}),
        (2000, 3000, False, False, {"log", "hash table"}),
    ],
)
def test_each_way_is_taken(classes, size, scored, weighted, ways, taken):
    random = np.random.default_rng(0)
    truth, pred = (streams.logits if scored else streams.labels)(classes)(random, size)
    weights = random.integers(4, size=size).astype(float) if weighted else None
    matrix = streams.counted(se.ConfusionMatrix(classes), truth, pred, sample_weight=weights).compute().matrix
    assert np.array_equal(matrix, matrix_of(truth, pred.argmax(axis=1) if scored else pred, weights, classes))
    assert set(taken) == ways


def test_rows_wait_in_the_log_until_it_is_full_or_read(monkeypatch):
    added, stage = [], table.Table.stage
    monkeypatch.setattr(
        table.Table, "stage", lambda *given: added.append(len(given[2].cells)) or stage(*given)
    )
    matrix, ones = se.ConfusionMatrix(3), np.ones(1024, int)
    for _ in range(70):
        matrix.update(ones, ones)
    assert added == [64 * 1024]
    assert (matrix.compute().count, added) == (70 * 1024, [64 * 1024, 6 * 1024])


def test_limits_are_checked_on_a_copy_only_when_they_are_near(taken):
    grouped = streams.counted(
        se.Grouped(se.ConfusionMatrix(2), max_groups=2), [1, 1], [1, 1], group=["a", "b"]
    )
    assert set(taken) == {"log"}
    grouped.update([1, 1], [1, 1], group=["a", "c"], mask=[True, False])
    assert set(taken) == {"log", "trial", "limits"}
    assert {key: m.count for key, m in grouped.compute().items()} == {"a": 2, "b": 1}


def test_members_may_differ_on_what_a_row_is(clock):
    truth, scores = streams.binary(3)(np.random.default_rng(0), 50)
    members = {
        "cells": se.ConfusionMatrix(threshold=0.5),
        "rows": se.MultilabelConfusionMatrix(3, threshold=0.5),
    }
    both = se.Window(se.Grouped(se.Collection(**members)), span="1m", step="1m")
    for _ in range(2):
        both.update(truth, scores, group=np.arange(50) % 2, time=np.full(50, NOW))
    m, expected = both.compute()[1], 2 * label_outcomes(truth[1::2], scores[1::2], None)
    assert (m["rows"].matrix.tolist(), m["cells"].matrix.tolist()) == (
        expected.tolist(),
        expected.sum(0).tolist(),
    )


def test_a_refused_weighted_batch_leaves_the_counts_integers():
    both = se.Collection(a=se.ConfusionMatrix(), b=se.ConfusionMatrix(max_labels=2))
    refuses(both, ["max_labels"], [0, 1, 2], [0, 1, 2], sample_weight=[0.5, 1, 2])
    assert streams.counted(both, 1, 1).compute()["a"].matrix.dtype == np.int64


@pytest.mark.parametrize("nesting", streams.NESTINGS[:2] + streams.NESTINGS[3:6], ids=streams.named)
@pytest.mark.parametrize("name", ["learnt-text", "coarse-curves", "multilabel"])
def test_what_a_publisher_takes_adds_up_to_the_whole(nesting, name, clock):
    leaf, taken = streams.LEAVES[name], []
    accumulator, alone = streams.build(nesting, leaf), streams.build(nesting, leaf)
    with accumulator.published() as unpublished:
        for seed in range(12):
            rows = streams.draw_rows(nesting, leaf, seed, [3, 40_000, 30][seed % 3])
            alone.update(**rows)
            accumulator.update(**rows) if seed % 4 else accumulator.merge(
                streams.fed(alone.empty_copy(), rows)
            )
            if seed % 2:
                peeked = unpublished.peek()
                unpublished.take(taken)
                assert (taken[-1], unpublished.peek().is_empty) == (peeked, True)
    assert se.merge(taken) == accumulator == alone


def test_accumulators_with_the_same_settings_share_nothing_that_they_count():
    def new(**settings):
        return se.Grouped(se.ConfusionMatrix(threshold=0.5, **settings))

    first, second, other = new(), new(), new(pos_label=0)
    first.update([1, 1], [0.9, 0.8], group="a")
    second.update([1, 0], [0.1, 0.8], group="b")
    other.update([1, 1], [0.9, 0.8], group="a")
    found = [{key: m.matrix.tolist() for key, m in own.compute().items()} for own in (first, second, other)]
    assert found == [{"a": [[0, 0], [0, 2]]}, {"b": [[0, 1], [1, 0]]}, {"a": [[0, 0], [2, 0]]}]
