"""Whatever `update` takes, a join counts the same; and what it refuses of a prediction, a join refuses."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn.metrics import roc_auc_score

import streameval as se
from streameval.join import join as join_module

N = 24
random = np.random.default_rng(0)
BITS, CLASSES, SCORE = random.integers(2, size=N), random.integers(3, size=N), random.random(N)
SCORES, IMAGES = random.dirichlet([1, 1, 1], N), random.random((N, 3, 4, 5)).astype(np.float32)
PIXELS, INDICATORS = random.integers(3, size=(N, 4, 5)), random.integers(2, size=(2, N, 3))
WORDS, COUNTRY = np.array(["cat", "dog", "owl"]), random.choice(["de", "fr", None], N).tolist()
TAGS = [[{*WORDS[row > 0].tolist()} for row in rows] for rows in INDICATORS]
LENGTHS, BIO = random.integers(6, size=N), ["O", "B-PER", "I-PER"]
TOKENS = [
    [row[:length].tolist() for row, length in zip(rows, LENGTHS, strict=True)]
    for rows in (PIXELS[:, 0], PIXELS[:, 1])
]
SENTENCES = [[[BIO[token] for token in row] for row in rows] for rows in TOKENS]

CASES = {
    "labels": (se.ConfusionMatrix(3), CLASSES, CLASSES[::-1], {}),
    "learnt text": (se.ConfusionMatrix(), pl.Series(WORDS[CLASSES]), pa.array(WORDS[CLASSES[::-1]]), {}),
    "learnt columns": (se.ConfusionMatrix(), CLASSES, SCORES, {}),
    "misses": (se.ConfusionMatrix(["de", "es"], unknown="miss"), ["de"] * N, COUNTRY, {}),
    "float32 threshold": (se.ConfusionMatrix(threshold=0.7), BITS, np.full(N, 0.7, np.float32), {}),
    "float16 logits": (se.Curves(3, scores="logit"), CLASSES, SCORES.astype(np.float16), {}),
    "ignored class": (se.ConfusionMatrix(3, ignore_index=0), CLASSES, CLASSES[::-1], {}),
    "frame": (se.TopK(2, WORDS.tolist()), WORDS[CLASSES], pd.DataFrame(SCORES, columns=WORDS), {}),
    "images": (se.ConfusionMatrix(3, class_axis=1), PIXELS, IMAGES, {"mask": PIXELS[::-1] > 0}),
    "label images": (se.ConfusionMatrix(3), PIXELS, PIXELS[::-1], {"sample_weight": SCORE}),
    "indicators": (se.MultilabelConfusionMatrix(3), *INDICATORS, {}),
    "multilabel scores": (se.Curves(3, multilabel=True), INDICATORS[0], SCORES, {}),
    "tags": (se.MultilabelConfusionMatrix(WORDS.tolist()), TAGS[0], [sorted(row) for row in TAGS[1]], {}),
    "sparse": (se.MultilabelConfusionMatrix(3), *map(sparse.csr_array, INDICATORS), {}),
    "tokens": (se.ConfusionMatrix(3), TOKENS[0], pa.array(TOKENS[1]), {}),
    "entities": (se.Entities(), *SENTENCES, {}),
    "entity scores": (
        se.Entities(dict(enumerate(BIO))),
        PIXELS[:, 0],
        IMAGES[:, :, 0].transpose(0, 2, 1),
        {},
    ),
    "two keys": (se.Grouped(se.Calibration()), BITS, SCORE, {"group": (COUNTRY, CLASSES)}),
    "named keys": (
        se.Grouped(se.ConfusionMatrix(3), by=["country", "bit"]),
        CLASSES,
        SCORES,
        {"group": pd.DataFrame({"bit": BITS, "country": COUNTRY})},
    ),
    "one named key": (se.Grouped(se.TopK(2), by=["word"]), CLASSES, SCORES, {"group": {"word": WORDS[BITS]}}),
    "units": (se.Clustered(se.Curves()), BITS, SCORE, {"unit": WORDS[CLASSES]}),
    "everything": (
        se.Window(
            se.Grouped(se.Collection(m=se.ConfusionMatrix(threshold=0.5), c=se.Curves())),
            span="9d",
            step="1d",
        ),
        BITS,
        SCORE,
        {"group": COUNTRY, "sample_weight": CLASSES / 2, "mask": SCORE < 0.9},
    ),
}


def row_of(values, at):
    if isinstance(values, tuple):
        return tuple(row_of(column, at) for column in values)
    if isinstance(values, dict):
        return {name: column[at] for name, column in values.items()}
    if isinstance(values, pd.DataFrame):
        return values.iloc[at].to_dict() if "country" in values else values.iloc[at]
    return values[at]


@pytest.mark.parametrize("one_by_one", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_a_join_counts_as_update_does(database, clock, case, one_by_one):
    template, truth, predicted, options = CASES[case]
    times = clock.now - 3600 * (1 + 7 * np.arange(N))
    with se.Join(template, database, wait="1m") as join:
        if one_by_one:
            for at in range(N):
                own = {name: row_of(values, at) for name, values in options.items()}
                join.predictions(at, row_of(predicted, at), time=times[at], **own)
                join.labels(at, row_of(truth, at))
        else:
            join.predictions(np.arange(N), predicted, time=times, **options)
            join.labels(pd.Series(range(N)).astype(str), truth)
        assert join.refused() == {}
        joined = join.read()
    direct = template.empty_copy()
    direct.update(truth, predicted, **options, **({"time": times} if template.windowed else {}))
    assert joined.compute().count == direct.compute().count > 0
    assert joined.compute().to_dict() == pytest.approx(direct.compute().to_dict(), nan_ok=True, rel=1e-12)
    assert joined == direct or case in ("two keys", "label images")  # Those add floats in another order.


def test_without_a_unit_each_id_is_one(database):
    """So two joins pair for a comparison, whatever the order in which their rows came."""
    template, ids = se.Clustered(se.Curves()), [f"row {at}" for at in range(N)]
    with se.Join(template, database, wait="1m") as join:
        join.predictions(ids, SCORE, time=0)
        for key, label in zip(ids, BITS, strict=True):
            join.labels(key, label)
            joined = join.read()
    direct = template.empty_copy()
    direct.update(BITS, SCORE, unit=ids)
    assert joined == direct


def test_real_scores_with_weights(database, clock, data):
    frame = pd.read_csv(data / "two_class_example.csv")
    truth, weights = frame["truth"], 1 + np.arange(len(frame)) % 3
    with se.Join(
        se.Curves(["Class1", "Class2"], pos_label="Class1"), database, wait="1h", default="Class2"
    ) as join:
        join.predictions(frame.index, frame["Class1"], sample_weight=weights)
        join.labels(frame.index[truth == "Class1"], "Class1")
        clock.now += 3600
        expected = roc_auc_score(truth == "Class1", frame["Class1"], sample_weight=weights)
        assert join.read().compute().roc_auc() == pytest.approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("template", "ids", "predicted", "options", "message"),
    [
        (se.ConfusionMatrix(2), [1, 2], [0, 2], {}, "y_pred, row 1: 2 is not among the labels"),
        (se.ConfusionMatrix(2), "a", 0.3, {}, "pass threshold="),
        (se.ConfusionMatrix(2, ignore_index=0), "a", 5, {}, "5 is not among the labels"),
        (se.ConfusionMatrix(), [1, 2], ["a", None], {}, "y_pred, row 1: None is a missing value"),
        (se.ConfusionMatrix(), "a", 0.3, {}, "y_pred.*pass threshold="),
        (se.ConfusionMatrix(4), [1], SCORES[:1], {}, "3 scores per row, but there are 4 classes"),
        (se.Curves(), [1, 2], [0.5, np.nan], {}, "y_pred, row 1: a score is NaN"),
        (se.Curves(), "a", 7.0, {}, "not a probability"),
        (se.Curves(), "a", None, {}, "y_pred"),
        (se.Curves(), "a", object(), {}, "y_pred"),
        (se.Curves(), [1, 2, 3], [0.5, 0.5], {}, "2 rows, but there are 3 ids"),
        (se.Curves(), [1, 2], 0.5, {}, "one value, but there are 2 ids"),
        (se.Curves(), [1], [0.5], {"sample_weight": [-1]}, "sample_weight, row 0"),
        (se.Curves(), [1], [0.5], {"time": 1.7e12}, "not milliseconds"),
        (se.Curves(), [1, 2], [0.5, 0.5], {"time": [1.0, None]}, "time, row 1"),
        (se.Curves(), "a", 0.5, {"group": "fr"}, "wrap the accumulator in Grouped"),
        (se.Grouped(se.Curves()), "a", 0.5, {}, "Grouped needs group="),
        (se.Grouped(se.Curves()), [1], [0.5], {"group": [0.5]}, "group, row 0"),
        (se.MultilabelConfusionMatrix(["a"]), [1], [{"b"}], {}, "y_pred, row 0: 'b' is not among"),
        (se.MultilabelConfusionMatrix(3), [1], SCORES[:1], {}, "y_pred.*pass threshold="),
        (se.Entities(), [1, 2], [["O"], ["O", "person"]], {}, "y_pred, row 1.*'person'"),
        (se.TopK(1, ["a", "b"]), [1], pd.DataFrame({"b": [0.1], "a": [0.9]}), {}, "not in the labels' order"),
        (se.Curves(), ["a", None], [0.5, 0.5], {}, "ids, row 1: None is a missing value"),
        (se.Curves(), [1.5], [0.5], {}, "ids, row 0: 1.5 is not a whole number"),
        (se.Curves(), np.array([2**24 + 1], np.float32), [0.5], {}, "ids are integers or strings"),
        (se.Curves(), "a" * 501, 0.5, {}, "at most 500 characters"),
        (se.Curves(), ["a", "a\0"], [0.5, 0.5], {}, "ids, row 1"),
        (se.Curves(), "\ud800", 0.5, {}, "not valid Unicode"),
    ],
)
def test_a_bad_prediction_is_refused_at_the_call(database, template, ids, predicted, options, message):
    with se.Join(template, database, wait="1h") as join:
        with pytest.raises(se.InputError, match=message):
            join.predictions(ids, predicted, **options)
        assert join.status().waiting == 0


ODD_LABELS = [
    *(2**70, -1, np.inf, 1j, b"1", "\ud800", "\0", object(), np.datetime64(1, "s"), np.timedelta64(1, "s")),
    *([], [[]], [1, [0]], [None, "a"], {1, "a"}, {(1, 2)}, {0.5}, {"a": 1}, np.zeros((2, 0, 2)), np.eye(5)),
]


@pytest.mark.parametrize("case", ["labels", "learnt text", "images", "tags", "sparse", "everything"])
def test_no_label_stops_a_read(database, case):
    template, truth, predicted, options = CASES[case]
    with se.Join(template, database, wait="1m") as join:
        join.predictions(range(N), predicted, time=0, **options)
        join.predictions([], [], time=[], **({"group": []} if "group" in options else {}))
        join.labels(range(N), truth)
        join.labels(range(len(ODD_LABELS)), ODD_LABELS)
        join.labels([], [])
        status = join.status()
    assert status.refused + status.labelled == N and 14 <= status.refused <= len(ODD_LABELS)


def test_a_row_that_is_too_large_is_refused(database, monkeypatch):
    monkeypatch.setattr(join_module, "MAX_ROW_BYTES", 100)
    with se.Join(se.ConfusionMatrix(3, class_axis=1), database, wait="1h") as join:
        for call, rows in (join.predictions, IMAGES), (join.labels, PIXELS):
            with pytest.raises(se.InputError, match="over the limit of 100"):
                call(range(N), rows)


@pytest.mark.parametrize(
    ("template", "settings", "message"),
    [
        (se.ConfusionMatrix(2), {"wait": 30}, "wait must be a duration"),
        (se.ConfusionMatrix(2), {"wait": "2d", "keep": "1d"}, "keep must be at least as long as wait"),
        (se.ConfusionMatrix(2), {"wait": "1d", "default": "no"}, "default: 'no' is not among the labels"),
        (se.ConfusionMatrix(2), {"wait": "1d", "name": ""}, "name must be printable"),
        (se.Window(se.Curves(), span=10, step=1), {"wait": "1d"}, "use a Window of time"),
    ],
)
def test_bad_settings(database, template, settings, message):
    with pytest.raises(ValueError, match=message):
        se.Join(template, database, **settings)


def test_bad_locations(tmp_path):
    (tmp_path / "notes.txt").write_text("These are not the rows of a database.\n" * 9)
    with pytest.raises(OSError, match="file is not a database"):
        se.Join(se.Curves(), tmp_path / "notes.txt", wait="1h")
    with pytest.raises(OSError, match="unable to open"):
        se.Join.open(tmp_path / "absent.db")
    with pytest.raises(ValueError, match=r"not 'mysql://\*\*\*@localhost/x'"):
        se.Join(se.Curves(), "mysql://me:secret@localhost/x", wait="1h")
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]
