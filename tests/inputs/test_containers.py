"""A stream of batches in any container is counted, and refused, as plain arrays are."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import confusion_matrix

import streameval as se
from tests.streams import (
    ANIMALS,
    LEAVES,
    NESTINGS,
    Leaf,
    build,
    close,
    draw_rows,
    figures,
    named,
    refuses,
)

pytestmark = pytest.mark.usefixtures("clock")


def numbers(change):
    return lambda a: change(a) if a.dtype.kind in "if" else a


def vectors(change):
    return lambda a: change(a) if a.ndim == 1 else a


def keys(change):
    return vectors(lambda a: change(a) if a.dtype.kind in "iU" else a)


FORMS = {
    "lists": np.ndarray.tolist,
    "objects": vectors(lambda a: a.astype(object)),
    "big-endian": numbers(lambda a: a.astype(a.dtype.newbyteorder(">"))),
    "half": numbers(lambda a: a.astype("f2") if not (np.abs(a) > 2000).any() else a),
    "column-major": np.asfortranarray,
    "pandas": lambda a: pd.Series(a) if a.ndim == 1 else pd.DataFrame(a),
    "nullable": vectors(lambda a: pd.Series(pd.array(a))),
    "categories": keys(lambda a: pd.Series(a).astype("category")),
    "Polars": lambda a: pl.Series(a) if a.ndim == 1 else pl.DataFrame(a, orient="row"),
    "Arrow": vectors(lambda a: pa.chunked_array([a[:1], a[1:]])),
    "dictionaries": keys(lambda a: pa.array(a).dictionary_encode()),
}
NAMES = ["matrix", "named", "learnt-text", "learnt-numbers", "abstaining", "argmax", "threshold"]
NAMES += ["multilabel", "top-k", "curves", "calibration"]
SPOILERS = {"i": [-7, 9], "f": [np.nan, 0.5, -3], "U": ["yak"]}


def outcome(accumulator, rows):
    try:
        accumulator.update(**rows)
    except se.InputError as error:
        return error.argument, error.row


def plainly(column, form):
    return form(column) if form is FORMS["half"] else column


def assert_alike(ours, plain):
    assert figures(ours.compute()) == close(figures(plain.compute()), 1e-9)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
def test_batches(form, name):
    nesting = NESTINGS[4]
    random, (ours, plain) = np.random.default_rng(0), (build(nesting, LEAVES[name]) for _ in range(2))
    for call in range(24):
        rows = draw_rows(nesting, LEAVES[name], call, [1, 3, 70][call % 3], weighted=call > 15)
        if call % 4 == 3:
            column = list(rows.values())[random.integers(len(rows))]
            column.flat[-1] = random.choice(SPOILERS[column.dtype.kind])
        held = {argument: form(column) for argument, column in rows.items()}
        assert outcome(ours, held) == outcome(
            plain, {name: plainly(column, form) for name, column in rows.items()}
        ), call
    assert_alike(ours, plain)


@pytest.mark.parametrize("nesting", NESTINGS[:4], ids=named)
@pytest.mark.parametrize("name", ["argmax", "top-k", "class-curves", "panel"])
def test_one_truth_and_its_scores(name, nesting):
    ours, plain = (build(nesting, LEAVES[name]) for _ in range(2))
    rows = draw_rows(nesting, LEAVES[name], 0, 40)
    rows["y_true"][20], rows["y_pred"][30, 1] = 9, np.nan
    for row in range(rows.count):
        batch = rows.take(slice(row, row + 1))
        found = outcome(plain, batch)
        assert outcome(ours, rows.take(row)) == found
        assert (found is not None) == (row in (20, 30))
    assert_alike(ours, plain)


def test_sets_of_tags():
    tags = se.MultilabelConfusionMatrix(["a", "b"])
    for _ in range(3):
        truth = {"a"}
        tags.update(truth, {"a", "b"})
        tags.update([set(), {"b"}], [{"a"}, frozenset("b")])
        truth.add("b")
    refuses(tags, ["'c'"], {"a"}, {"c"})
    m = tags.compute()
    assert (m.count, m.tp(average=None).tolist(), m.fp(average=None).tolist()) == (9, [3, 3], [3, 3])
    assert m.fn(average="micro") == 0


def test_a_tuple_as_the_group_of_a_batch():
    grouped = se.Grouped(se.ConfusionMatrix(2))
    for key in [("eu", 1), ("us", None), ("eu", 1)] * 3:
        grouped.update(np.array([0, 1]), np.array([1, 1]), group=key)
    assert {key: m.count for key, m in grouped.compute().items()} == {("eu", 1): 12, ("us", None): 6}


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("nesting", NESTINGS[:3], ids=named)
def test_columns_in_another_order_are_refused_after_good_ones(frame, nesting):
    matrix = build(nesting, Leaf(lambda: se.ConfusionMatrix({0: "a", 1: "b"}), None))
    for _ in range(3):
        matrix.update([0], frame({"a": [0.9], "b": [0.1]}))
    refuses(matrix, ["order"], [0], frame({"b": [0.1], "a": [0.9]}))


CATEGORIES = {
    "pandas": lambda names, order: pd.Series(pd.Categorical(names, order)),
    "Polars": lambda names, order: pl.Series(names, dtype=pl.Enum(order)),
}


@pytest.mark.parametrize("rows", [50, 5000, 300_000])
@pytest.mark.parametrize("declared", [False, True])
@pytest.mark.parametrize("column", CATEGORIES.values(), ids=CATEGORIES)
def test_categories_are_read_by_value(column, declared, rows):
    random, names = np.random.default_rng(0), sorted(ANIMALS.tolist())
    matrix = se.ConfusionMatrix(names if declared else None, ignore_index="skip")
    truth, predicted = random.choice([*names, "skip"], rows), random.choice(names, rows)
    for _ in range(4):
        orders = (random.permutation([*names, "skip", "unused"]).tolist() for _ in range(2))
        matrix.update(*map(column, (truth.tolist(), predicted.tolist()), orders))
    assert np.array_equal(matrix.compute().matrix, 4 * confusion_matrix(truth, predicted, labels=names))
    spoilt = column([*["cat"] * (rows - 1), None], names)
    refuses(matrix, ["y_true", "missing"], spoilt, column(predicted.tolist(), names))


@pytest.mark.parametrize("rows", [3, 5000, 300_000])
@pytest.mark.parametrize("value", [0.5, -1, np.nan, np.inf, 2.0**64, -(2.0**63)])
@pytest.mark.parametrize("name", ["matrix", "threshold", "top-k", "curves"])
def test_a_float_that_is_no_label(name, value, rows):
    leaf = LEAVES[name]
    truth, predicted = leaf.draw(np.random.default_rng(0), rows)
    as_floats, as_integers = leaf.make(), leaf.make()
    for _ in range(2):
        as_floats.update(truth.astype("f4"), predicted), as_integers.update(truth, predicted)
    assert as_floats == as_integers
    refuses(as_floats, ["y_true"], np.append(truth[1:], value).astype("f4"), predicted)
