"""However a batch is held, it counts the same."""

import gc
import itertools
import weakref
from datetime import UTC, datetime, timedelta, timezone
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from sklearn import metrics as sk

import streameval as se
from tests import streams
from tests.streams import ANIMALS, LEAVES, NOW, close, counted, figures, refuses


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def unaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


def sliced(make):
    return lambda array: make(np.concatenate([array[-3:], array, array[:2]]))[3:-2]


def chunked(make):
    return lambda array: pa.chunked_array([make(part) for part in (array[:7], array[:0], array[7:])])


def dictionary(array):
    return pa.array(array).dictionary_encode()


def shuffled_index(array):
    return pd.Series(array, index=np.arange(len(array))[::-1])


LAYOUTS = {
    "lists": np.ndarray.tolist,
    "tuples": lambda a: tuple(a.tolist()),
    "list of NumPy items": list,
    "objects": lambda a: a.astype(object),
    "read-only": read_only,
    "unaligned": unaligned,
    "big-endian": lambda a: a.astype(a.dtype.newbyteorder(">")),
    "strided": lambda a: a.repeat(2, axis=0)[::2],
    "backwards": lambda a: a[::-1].copy()[::-1],
    "column-major": np.asfortranarray,
}
COLUMNS = {
    "(N, 1)": lambda a: a[:, None],
    "pandas": shuffled_index,
    "pandas index": pd.Index,
    "pandas nullable": lambda a: pd.Series(pd.array(a)),
    "pandas objects": lambda a: pd.Series(a, dtype=object),
    "pandas on Arrow": lambda a: pd.Series(pd.arrays.ArrowExtensionArray(pa.array(a))),
    "pandas categories": lambda a: pd.Series(pd.Categorical(a, categories=np.unique(a)[::-1])),
    "pandas frame": pd.DataFrame,
    "Polars": pl.Series,
    "Polars sliced": sliced(pl.Series),
    "Polars chunks": lambda a: pl.concat([pl.Series(a[:7]), pl.Series(a[7:])], rechunk=False),
    "Arrow": pa.array,
    "Arrow sliced": sliced(pa.array),
    "Arrow chunks": chunked(pa.array),
    "Arrow dictionary": sliced(dictionary),
    "Arrow chunks of dictionaries": chunked(dictionary),
}
TEXT = {
    "NumPy StringDType": lambda a: a.astype(np.dtypes.StringDType()),
    "Arrow large strings": sliced(lambda a: pa.array(a.tolist(), pa.large_string())),
    "Arrow string views": sliced(lambda a: pa.array(a.tolist(), pa.string_view())),
    "Polars categories": lambda a: pl.Series(a, dtype=pl.Categorical),
    "Polars enum": lambda a: pl.Series(a, dtype=pl.Enum(["unused", *np.unique(a)[::-1]])),
    "pandas unused category": lambda a: pd.Series(pd.Categorical(a, categories=["unused", *np.unique(a)])),
}
MATRICES = {
    "pandas frame": pd.DataFrame,
    "pandas column of rows": lambda a: pd.Series(list(a)),
    "Polars frame": lambda a: pl.DataFrame(a, orient="row"),
    "Polars arrays": pl.Series,
    "Polars lists": lambda a: pl.Series(a.tolist()),
    "Arrow lists": sliced(lambda a: pa.array(a.tolist())),
    "Arrow fixed lists": sliced(lambda a: pa.FixedSizeListArray.from_arrays(a.ravel(), a.shape[1])),
}
FORMS = LAYOUTS | COLUMNS | TEXT | MATRICES


def each(forms):
    return pytest.mark.parametrize("form", forms.values(), ids=forms.keys())


def drawn(name, rows=40):
    return LEAVES[name].draw(np.random.default_rng(0), rows)


def same(name, plain, held, plain_options=None, held_options=None):
    expected = counted(LEAVES[name].make(), *plain, **plain_options or {})
    actual = counted(LEAVES[name].make(), *held, **held_options or {})
    assert figures(actual.compute()) == close(figures(expected.compute()))
    assert LEAVES[name].sums_floats or actual == expected


@each(LAYOUTS | COLUMNS)
@pytest.mark.parametrize("name", ["matrix", "learnt-numbers", "threshold", "curves", "calibration"])
def test_columns_of_numbers(name, form):
    batch = drawn(name)
    same(name, batch, map(form, batch))


@each(LAYOUTS | COLUMNS | TEXT)
@pytest.mark.parametrize("name", ["named", "learnt-text"])
def test_columns_of_text(name, form):
    truth, predicted = drawn(name)
    same(name, (truth.tolist(), predicted.tolist()), (form(truth), form(predicted)))
    same(name, (truth, predicted), (truth.tolist(), form(predicted)))


@each(LAYOUTS | MATRICES)
@pytest.mark.parametrize("name", ["panel", "multilabel", "label-curves"])
def test_matrices(name, form):
    truth, scores = drawn(name)
    same(name, (truth, scores), (form(truth) if truth.ndim == 2 else truth, form(scores)))


@each(LAYOUTS | COLUMNS)
def test_weights_masks_groups_and_times(form, clock):
    random = np.random.default_rng(1)
    options = {
        "sample_weight": random.integers(1, 9, 40) / 4,
        "mask": random.random(40) < 0.8,
        "group": random.choice(ANIMALS, 40),
        "time": NOW - random.integers(600, size=40),
    }
    template = se.Window(se.Grouped(se.ConfusionMatrix(3)), span="1h", step="1m")
    held = {name: form(column) for name, column in options.items()}
    if isinstance(held["group"], tuple):
        held["group"] = options["group"]  # A tuple is one key of many parts.
    assert counted(template.copy(), *drawn("matrix"), **held) == counted(
        template.copy(), *drawn("matrix"), **options
    )


@pytest.mark.parametrize("dtype", ["i1", "i2", "i4", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "g"])
def test_labels_of_any_dtype(dtype):
    truth, predicted = streams.labels(120)(np.random.default_rng(0), 3000)  # Cells overflow a narrow type.
    for labels in 120, None:
        m = counted(se.ConfusionMatrix(labels), truth.astype(dtype), predicted.astype(dtype)).compute()
        assert np.array_equal(m.matrix, sk.confusion_matrix(truth, predicted))


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i8", "f2", "f4", "g"])
def test_scores_of_any_dtype(dtype):
    truth, scores = drawn("argmax")
    scores = (scores * 3).round().clip(0 if dtype in "?u1" else -9).astype(dtype)
    top = se.Collection(matrix=se.ConfusionMatrix(4), top=se.TopK(2))
    m = counted(top, truth, scores).compute()
    assert np.array_equal(m["matrix"].matrix, sk.confusion_matrix(truth, scores.argmax(axis=1)))
    order = np.argsort(-scores.astype(float), axis=1, kind="stable")
    assert m["top"].accuracy(2) == close((order[:, :2] == truth[:, None]).any(axis=1).mean())
    area = counted(se.Curves(scores="raw"), truth == 1, scores[:, 1]).compute().roc_auc()
    assert area == close(sk.roc_auc_score(truth == 1, scores[:, 1].astype(float)))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
@pytest.mark.parametrize("classes", [3, 70])
def test_signed_zeros_tie_and_infinities_rank(dtype, classes):
    scores = np.random.default_rng(0).choice([-np.inf, -1, -0.0, 0.0], (200, classes)).astype(dtype)
    scores[::7, -2:], scores[1] = np.inf, -np.inf
    m = counted(
        se.Collection(matrix=se.ConfusionMatrix(classes), top=se.TopK(1)), scores.argmax(axis=1), scores
    ).compute()
    assert m["matrix"].accuracy() == m["top"].accuracy(1) == 1
    assert counted(se.Curves(scores="raw"), [1, 0], np.array([-0.0, 0.0], dtype)).compute().roc_auc() == 0.5


def test_labels_keep_their_identity():
    numbers = [-(2**63), 2**53, 2**53 + 1, 2**63 - 1]
    texts = ["", " ", "007", "7", "A", "NA", "a", "a\0", "a\0b", "nan", "x" * 70, "x" * 70 + "y", "é", "😀"]
    for labels in numbers, texts:
        for form in list, pa.array, pl.Series, pd.Series:
            m = se.from_bytes(
                counted(se.ConfusionMatrix(), form(labels), form(labels[::-1])).to_bytes()
            ).compute()
            assert list(m.labels) == labels
            assert np.array_equal(m.matrix, np.eye(len(labels))[::-1])


def test_unsigned_labels_do_not_wrap():
    hashes = np.array([2**63, 2**64 - 1], np.uint64)
    restored = se.from_bytes(counted(se.ConfusionMatrix(), hashes, hashes).to_bytes())
    assert list(restored.compute().labels) == hashes.tolist()
    refuses(se.ConfusionMatrix([-1, 1]), ["y_pred", str(2**64 - 1)], [1], hashes[1:])


def test_no_input_is_kept_even_until_the_next_garbage_collection(clock):
    gc.disable()
    try:
        for (name, leaf), nesting in itertools.product(LEAVES.items(), streams.NESTINGS):
            accumulator, rows = streams.build(nesting, leaf), streams.draw_rows(nesting, leaf, 0, 9, True)
            streams.fed(streams.build(nesting, leaf), rows.take(np.arange(9)))  # Compiling leaves cycles.
            accumulator.update(**rows)
            held = {argument: weakref.ref(rows.pop(argument)) for argument in list(rows)}
            assert [argument for argument in held if held[argument]() is not None] == [], (name, nesting)
    finally:
        gc.enable()


def test_ids_come_in_and_names_go_out():
    road = se.ConfusionMatrix({7: "road", 26: "car", 0: "void"})
    m = counted(counted(road, [7, 26, 26], [7, 7, 26]), [0], [[0.1, 0.7, 0.2]]).compute()
    assert list(m.labels) == ["road", "car", "void"]
    assert m.matrix.tolist() == [[1, 0, 0], [1, 1, 0], [0, 1, 0]]
    assert m["recall/car"] == 0.5


@pytest.mark.parametrize("labels", [[0, 1], [-1, 1], [False, True], [1, 0]])
def test_the_positive_class_defaults_to_one(labels):
    negative = min(labels)
    for accumulator in se.ConfusionMatrix(labels), se.ConfusionMatrix():
        assert counted(accumulator, [1, 1, negative], [1, negative, negative]).compute().recall() == 0.5
    assert counted(se.Curves(labels), [1, negative], [0.9, 0.1]).compute().roc_auc() == 1


def test_other_labels_need_a_positive_class():
    with pytest.raises(ValueError, match="pos_label"):
        counted(se.ConfusionMatrix(), [1, 2], [1, 2]).compute().recall()
    for make in se.Curves, se.Calibration, partial(se.ConfusionMatrix, threshold=0.5):
        with pytest.raises(ValueError, match="pos_label"):
            counted(make(["ham", "spam"]), ["ham"], [0.1]).compute()


@pytest.mark.parametrize("make", [se.Curves, se.Calibration, partial(se.ConfusionMatrix, threshold=0.4)])
@pytest.mark.parametrize("positive", [0, 1])
def test_two_columns_mean_the_positive_one(make, positive):
    truth, scores = streams.probabilities(2)(np.random.default_rng(0), 50)
    names = ["ham", "spam"]
    named = counted(make(names, pos_label=names[positive]), np.take(names, truth), scores).compute()
    plain = counted(make(2), truth == positive, scores[:, positive]).compute()
    assert named.to_dict(plain.headlines()) == close(plain.to_dict(plain.headlines()))


def test_two_logits_mean_a_softmax():
    truth, scores = streams.logits(2)(np.random.default_rng(0), 50)
    for make in se.Curves, se.Calibration, partial(se.ConfusionMatrix, threshold=0.4):
        both = counted(make(scores="logit"), truth, scores).compute()
        margin = counted(make(scores="logit"), truth, scores[:, 1] - scores[:, 0]).compute()
        assert figures(both) == close(figures(margin))


@pytest.mark.parametrize("form", [list, np.array, pa.array, pl.Series, pd.Series])
def test_an_abstention_is_a_miss(form):
    m = counted(
        se.ConfusionMatrix(["a", "b"], unknown="miss"), ["a", "a", "b", "b"], form(["a", None, "Sure!", "b"])
    ).compute()
    assert (m.accuracy(), m.coverage(), m.recall(label="a"), m.precision(label="a")) == (0.5, 0.5, 0.5, 1)
    assert m.matrix.tolist() == [[1, 0], [0, 1]]


@pytest.mark.parametrize("form", [list, pa.array, pl.Series, pd.Series, pd.array, pd.Categorical, dictionary])
@pytest.mark.parametrize("labels", [[0, 1], ["a", "b"]])
def test_a_missing_label_is_refused_unless_it_is_masked(labels, form):
    holed, whole = form([labels[1], None, labels[0]]), [labels[1], labels[0], labels[0]]
    for declared in labels, None:
        refuses(se.ConfusionMatrix(declared), ["y_true", "row 1"], holed, whole)
        refuses(se.ConfusionMatrix(declared), ["y_pred", "row 1"], whole, holed)
        m = counted(se.ConfusionMatrix(declared), holed, holed, mask=[True, False, True]).compute()
        assert (list(m.labels), m.matrix.tolist()) == (labels, [[1, 0], [0, 1]])


@pytest.mark.parametrize("name", LEAVES)
def test_masked_rows_are_not_looked_at(name):
    truth, predicted = drawn(name)
    mask, weights = np.arange(40) % 3 > 0, np.arange(40.0)
    spoilt = [
        column.astype(object if column.dtype.kind == "U" else float) for column in (truth, predicted, weights)
    ]
    for column in spoilt:
        column[~mask] = np.nan
    same(
        name,
        (truth[mask], predicted[mask]),
        spoilt[:2],
        {"sample_weight": weights[mask]},
        {"sample_weight": spoilt[2], "mask": mask},
    )


def test_a_masked_array_does_not_count_what_it_hides():
    refuses(se.ConfusionMatrix(2), ["y_true"], np.ma.array([0, 1], mask=[False, True]), [0, 1])


@pytest.mark.parametrize("name", LEAVES)
def test_an_empty_batch_changes_nothing(name):
    truth, predicted = drawn(name)
    accumulator = counted(LEAVES[name].make(), truth, predicted)
    before = accumulator.to_bytes()
    accumulator.update(truth[:0], predicted[:0])
    accumulator.update([], [])
    accumulator.update(truth, predicted, mask=np.zeros(40, bool), sample_weight=np.ones(40))
    assert accumulator.to_bytes() == before


def test_inputs_are_left_as_they_were():
    for name, leaf in LEAVES.items():
        batch, weights = drawn(name), np.arange(40.0)
        leaf.make().update(*batch, sample_weight=weights)
        assert all(map(np.array_equal, (*batch, weights), (*drawn(name), np.arange(40.0))))


SCORE_READERS = [
    se.ConfusionMatrix,
    lambda classes, **k: se.TopK(2, labels=classes, **k),
    partial(se.Curves, scores="logit"),
    partial(se.Calibration, scores="logit"),
]


@pytest.mark.parametrize("make", SCORE_READERS)
@pytest.mark.parametrize("axis", [1, -1])
@pytest.mark.parametrize("truth_form", ["labels", "length one", "one-hot"])
def test_images_and_tokens(make, axis, truth_form):
    truth, scores = drawn("argmax", 3 * 5 * 7)
    weights = np.array([1, 2, 0.5])
    expected = counted(make(4), truth, scores, sample_weight=weights.repeat(35))
    held = {"labels": truth[:, None], "length one": truth[:, None], "one-hot": np.eye(4)[truth]}[truth_form]
    held, scores = (np.moveaxis(array.reshape(3, 5, 7, -1), -1, axis).copy() for array in (held, scores))
    held = held.squeeze(axis) if truth_form == "labels" else held
    actual = counted(make(4, class_axis=axis), held, scores, sample_weight=weights)
    assert figures(actual.compute()) == close(figures(expected.compute()))


@pytest.mark.parametrize("make", SCORE_READERS)
def test_padding_tokens(make):
    truth, scores = drawn("argmax", 24)
    padding = np.arange(24) % 8 > 4
    expected = counted(make(4), truth[~padding], scores[~padding])
    truth[padding], scores[padding] = -100, np.nan
    actual = counted(make(4, class_axis=-1, ignore_index=-100), truth.reshape(3, 8), scores.reshape(3, 8, 4))
    assert figures(actual.compute()) == close(figures(expected.compute()))


def test_one_value_an_image_covers_its_pixels():
    truth, predicted = (column.reshape(4, 4, 4).astype(np.uint8) for column in drawn("matrix", 64))
    truth[:, 0] = 255
    options = {
        "group": np.array(["a", "b", "a", "c"]),
        "mask": np.array([True, True, True, False]),
        "sample_weight": np.arange(1.0, 5),
    }
    template = se.Grouped(se.ConfusionMatrix(3, ignore_index=255))
    by_pixel = {name: column.repeat(16) for name, column in options.items()}
    by_image = counted(template.copy(), truth, predicted, **options)
    assert by_image == counted(template.copy(), truth.ravel(), predicted.ravel(), **by_pixel)
    assert {key: m.count for key, m in by_image.compute().items()} == {"a": 24, "b": 12}


def tag_sets(indicators, kind=set):
    return [kind(ANIMALS[:4][row > 0].tolist()) for row in indicators]


def with_explicit_zeros(indicators):
    matrix = scipy.sparse.csr_array(np.ones_like(indicators))
    matrix.data[:] = indicators.ravel()
    return matrix


@each(
    {
        "booleans": lambda a: a > 0,
        "floats": lambda a: a.astype("f4"),
        "CSR": scipy.sparse.csr_array,
        "CSC": scipy.sparse.csc_matrix,
        "COO": scipy.sparse.coo_array,
        "explicit zeros": with_explicit_zeros,
        "sets": tag_sets,
        "lists of strings": partial(tag_sets, kind=list),
        "repeated tags": partial(tag_sets, kind=lambda tags: tags * 2),
        "pandas sets": lambda a: pd.Series(tag_sets(a)),
        "Arrow lists of strings": lambda a: pa.array(tag_sets(a, list)),
        "Polars lists of strings": lambda a: pl.Series(tag_sets(a, list)),
    }
)
def test_multilabel_forms(form):
    truth, predicted = np.random.default_rng(0).integers(2, size=(2, 60, 4))
    truth[0] = predicted[0] = 0
    template = se.MultilabelConfusionMatrix(ANIMALS[:4].tolist())
    expected = figures(counted(template.copy(), truth, predicted).compute())
    assert expected["f1_macro",] == close(sk.f1_score(truth, predicted, average="macro"))
    for batch in (form(truth), form(predicted)), (form(truth), predicted), (truth, form(predicted)):
        assert figures(counted(template.copy(), *batch).compute()) == close(expected)
    curves = se.Curves(ANIMALS[:4].tolist(), multilabel=True)
    assert counted(curves.copy(), form(truth), predicted / 2) == counted(curves.copy(), truth, predicted / 2)


INSTANT = datetime.fromtimestamp(NOW - 90, UTC)
NAIVE, EASTERN = INSTANT.replace(tzinfo=None), INSTANT.astimezone(timezone(timedelta(hours=-5)))


@pytest.mark.parametrize(
    "time",
    [
        NOW - 90, np.int32(NOW - 90), INSTANT, NAIVE, EASTERN, np.datetime64(NAIVE), pd.Timestamp(EASTERN),
        [INSTANT, NAIVE], [EASTERN, EASTERN], np.array([NAIVE] * 2, "M8[s]"), np.array([NAIVE] * 2, "M8[ns]"),
        pd.Series([EASTERN] * 2), pd.Series([NAIVE] * 2), pd.DatetimeIndex([EASTERN] * 2),
        pl.Series([NAIVE] * 2), pl.Series([INSTANT] * 2).dt.convert_time_zone("Asia/Tokyo"),
        pa.array([EASTERN] * 2),
    ],
    ids=lambda time: type(time).__name__,
)  # fmt: skip
def test_forms_of_time(time, clock):
    window = counted(se.Window(se.ConfusionMatrix(2), span="1h", step="1s"), [0, 1], [0, 1], time=time)
    m = window.compute(span="1s", end="latest")
    assert (m.start, m.count) == (INSTANT, 2)
