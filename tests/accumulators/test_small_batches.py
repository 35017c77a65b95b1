"""Small batches take a shortcut or wait in the backlog. Counts and refusals must be the general route's."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import streameval as se
from tests.streams import (
    LEAVES,
    NESTINGS,
    NOW,
    Leaf,
    Opaque,
    binary,
    build,
    close,
    draw_rows,
    figures,
    labels,
    logits,
    refuses,
    words,
)

PLAIN = {name: leaf for name, leaf in LEAVES.items() if name not in ("named", "learnt-text")} | {
    "learnt": Leaf(lambda: se.ConfusionMatrix(max_labels=5), labels(3)),
    "learnt-columns": Leaf(se.ConfusionMatrix, logits(4)),
    "ignoring": Leaf(lambda: se.ConfusionMatrix(3, ignore_index=-100), labels(4, np.array([0, 1, 2, 2]))),
    "from-one": Leaf(lambda: se.ConfusionMatrix([1, 2, 3]), labels(3, np.array([1, 2, 3]))),
    "logit-curves": Leaf(lambda: se.Curves(scores="logit", pos_label=0), binary()),
}
ODD_VALUES = [-100, -1, 0, 1, 2, 3, 4, 7, 0.5, 1.005, 1.5, np.nan, np.inf, NOW + 301, 1e300]
CALLS = st.tuples(
    st.integers(0, 1000),
    st.sampled_from([1, 2, 9]),
    st.none() | st.tuples(st.integers(0, 5), st.sampled_from(ODD_VALUES)),
    st.booleans(),
)


def outcome(accumulator, rows):
    try:
        accumulator.update(**rows)
    except se.InputError as error:
        return error.argument, error.row


@pytest.mark.parametrize("leaf", PLAIN.values(), ids=PLAIN)
@settings(max_examples=25)
@given(
    st.sampled_from(NESTINGS),
    st.booleans(),
    st.booleans(),
    st.booleans(),
    st.lists(CALLS, min_size=6, max_size=14),
)
def test_equal_the_general_route(leaf, nesting, weighted, masked, as_floats, calls):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("time.time", lambda: float(NOW))
        fast, plain = build(nesting, leaf), build(nesting, leaf)
        for seed, count, odd, one_key in calls:
            rows = draw_rows(nesting, leaf, seed, count, weighted)
            if masked:
                rows["mask"] = np.random.default_rng(seed).integers(4, size=count).clip(0, 1)
            if "group" in rows:
                rows["group"] = np.random.default_rng(seed).integers(3, size=count)
            if as_floats:
                rows = {name: column.astype(float) for name, column in rows.items()}
            if odd:
                column = list(rows.values())[odd[0] % len(rows)]
                column.flat[-1] = odd[1] if column.dtype.kind == "f" or abs(odd[1]) < 2**40 else 0
            if one_key:
                rows |= {name: rows[name][0].item() for name in ("group", "time") if name in rows}
            assert outcome(fast, rows) == outcome(plain, rows | {"y_true": Opaque(rows["y_true"])})
            for column in rows.values():
                if isinstance(column, np.ndarray):
                    column.fill(0)  # Loaders reuse their buffers.
        assert figures(fast.compute()) == close(figures(plain.compute()), 1e-9)
        assert weighted or leaf.sums_floats or fast == plain


@pytest.mark.parametrize("nesting", [n for n in NESTINGS if "minutes" not in words(n)], ids=str)
def test_many_small_batches_equal_one_large(nesting):
    rows = draw_rows(nesting, LEAVES["matrix"], 0, 100_000)
    if "group" in rows:
        rows["group"] = np.arange(rows.count) % 7
    many, one = build(nesting, LEAVES["matrix"]), build(nesting, LEAVES["matrix"])
    for start in range(0, rows.count, 250):
        many.update(**rows.take(slice(start, start + 250)))
    one.update(**rows)
    assert many == one


def test_64_bit_ids_in_a_list_stay_apart():
    ids = [-1, 2**63 + 1, 2**63 + 2]
    matrix = se.ConfusionMatrix()
    matrix.update(ids, ids)
    assert matrix.compute().labels == tuple(ids)


def test_half_precision_is_remembered_by_a_waiting_batch():
    matrix = se.Grouped(se.ConfusionMatrix(threshold=0.1))
    for _ in range(3):
        matrix.update(np.array([1]), np.array([0.1], np.float16), group=0)  # Below 0.1 in any wider type.
    assert matrix.compute().total.matrix.tolist() == [[0, 0], [0, 3]]


@pytest.mark.parametrize("label", [-(2**62), -1, 0, 2, 4, 5, 6, 7, 2**62])
def test_a_label_between_or_beyond_declared_ids(label):
    matrix = se.ConfusionMatrix([1, 3])
    matrix.update(np.array([1, 3]), np.array([3, 3]))
    refuses(matrix, ["y_true", str(label)], np.array([1, label]), np.array([3, 3]))
    refuses(matrix, ["y_pred", str(label)], np.array([1, 3]), np.array([3, label]))


WORDS = st.lists(st.sampled_from(["a", "a", "b", "b", "c", "skip", None, 1]), min_size=2, max_size=2)


@pytest.mark.parametrize(
    "make",
    [
        lambda: se.ConfusionMatrix(max_labels=3),
        lambda: se.ConfusionMatrix(["a", "b"], ignore_index="skip"),
        lambda: se.ConfusionMatrix(["a", "b"], unknown="miss"),
    ],
)
@given(st.sampled_from(NESTINGS), st.lists(st.tuples(WORDS, WORDS, st.sampled_from("xy")), min_size=8))
def test_lists_of_text_equal_the_general_route(make, nesting, calls):
    fast, plain = (build(nesting, Leaf(make, None)) for _ in range(2))
    for number, (truth, predicted, group) in enumerate(calls):
        options = {"group": group} if "grouped" in words(nesting) else {}
        options |= {"time": 20 * number} if "minutes" in words(nesting) else {}
        rows = {"y_true": truth[:], "y_pred": predicted[:], **options}
        assert outcome(fast, rows) == outcome(plain, rows | {"y_true": Opaque(np.array(truth, object))})
        rows["y_true"].clear()
    assert fast == plain


def test_a_prediction_on_an_ignored_row_is_still_refused_on_another():
    matrix = se.ConfusionMatrix(["a"], ignore_index="skip")
    matrix.update(["a", "skip"], ["a", "junk"])
    refuses(matrix, ["junk"], ["a"], ["junk"])


def test_the_default_columns_of_a_frame_are_positions():
    matrix = se.ConfusionMatrix([1, 0])
    matrix.update([1], pd.DataFrame([[0.9, 0.1]]))
    assert matrix.compute().accuracy() == 1


@pytest.mark.parametrize("first", [np.nan, 1.0, np.int64(1)])
def test_64_bit_ids_that_wait_beside_floats(first):
    grouped = se.Grouped(se.ConfusionMatrix(2))
    for key in [first, 2**60 + 1, 2.0] * 3:
        grouped.update(1, 1, group=key)
    assert grouped.compute()[2**60 + 1].count == 3


@pytest.mark.parametrize("hold", [lambda key: key, lambda key: np.array([key])], ids=["scalars", "arrays"])
def test_a_rounded_id_is_refused_although_it_equals_a_known_one(hold):
    matrix = se.ConfusionMatrix()
    for key in [2**60, 1.0] * 3:
        matrix.update(hold(key), hold(1))
    refuses(matrix, ["too large"], hold(float(2**60 + 1)), hold(1))


def test_a_list_of_huge_scores_for_one_truth():
    matrix = se.ConfusionMatrix(2)
    matrix.update(1, [0.0, 1e18])
    assert matrix.compute().accuracy() == 1
