"""Input as people really have it gives the right number, or a refusal whose advice does."""

import json
import math
import time
import uuid
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import scipy.sparse
from scipy.special import log_expit, log_softmax
from sklearn import metrics as sk

import streameval as se
from tests import streams
from tests.streams import NOW, close, counted, refuses

ONE_SCORE = [se.Curves, se.Calibration, partial(se.ConfusionMatrix, threshold=0.5)]


@pytest.mark.parametrize("make", ONE_SCORE)
@pytest.mark.parametrize("rows", [1, 8, 1000, 300_000])
def test_a_one_hot_truth_with_a_softmax(make, rows):
    truth, scores = streams.probabilities(2)(np.random.default_rng(0), rows)
    refuses(make(), ["y_true", "one-hot", "class_axis=1"], np.eye(2)[truth], scores.astype("f4"))
    refuses(se.Grouped(make()), ["one-hot"], np.eye(2, dtype=int)[truth], scores, group="a")
    assert counted(make(class_axis=1), np.eye(2)[truth], scores) == counted(make(class_axis=1), truth, scores)


def test_other_one_hot_truths():
    random = np.random.default_rng(0)
    truth, logits = streams.logits(2)(random, 40)
    refuses(se.Curves(scores="logit"), ["one-hot"], np.eye(2)[truth], logits)
    images = np.moveaxis(np.eye(2)[truth].reshape(2, 4, 5, 2), -1, 1)
    refuses(se.ConfusionMatrix(threshold=0.5), ["class_axis=1"], images, random.random(images.shape))
    truth, scores = streams.probabilities(3)(random, 40)
    refuses(se.Curves(), ["one-hot"], np.eye(3)[truth], scores)
    for labels in 3, None:
        refuses(se.ConfusionMatrix(labels), ["argmax(1)"], np.eye(3)[truth], np.eye(3)[scores.argmax(1)])


def test_small_batches_of_one_hot_logits_are_soon_refused():
    curves = se.Curves(scores="logit")
    with pytest.raises(se.InputError, match="one-hot"):
        for _ in range(4):
            curves.update(np.eye(2)[[0, 1] * 4], np.ones((8, 2)))


@pytest.mark.parametrize("seed", range(30))
def test_short_sequences_are_never_taken_for_one_hot(seed):
    random, curves, rows = np.random.default_rng(seed), se.Curves(), 0
    for _ in range(100):
        shape = random.integers(1, 3), random.integers(2, 4)
        curves.update(random.integers(2, size=shape), random.random(shape))
        rows += math.prod(shape)
    assert curves.compute().count == rows


@pytest.mark.parametrize("ids", [range(12), range(1, 13), range(0, 36, 3), list(map(str, range(12)))])
def test_the_columns_of_a_mapping_from_json_follow_its_ids(ids):
    ids = list(ids)
    config = json.loads(json.dumps(dict(zip(map(str, ids), "abcdefghijkl", strict=True)), sort_keys=True))
    mapping, scores = {type(ids[0])(key): name for key, name in config.items()}, np.eye(12)
    panel = se.Collection(
        matrix=se.ConfusionMatrix(mapping),
        top=se.TopK(1, mapping),
        curves=se.Curves(mapping),
        sure=se.Calibration(mapping),
    )
    m = counted(panel, ids, scores).compute()
    assert [m[name] for name in ("matrix/accuracy", "top/top1_accuracy", "curves/roc_auc", "sure/brier")] == [
        1,
        1,
        1,
        0,
    ]
    assert "".join(m["matrix"].labels) == "abcdefghijkl"
    tags = counted(se.MultilabelConfusionMatrix(mapping), [{ids[2]}], scores[2:3]).compute()
    assert (tags.exact_match(), tags.recall(label="c")) == (1, 1)


def test_the_columns_of_a_mapping_from_names_to_numbers_follow_the_numbers():
    matrix = counted(se.ConfusionMatrix({"cat": 1, "dog": 2, "fox": 0}), ["fox", "cat", "dog"], np.eye(3))
    assert se.from_bytes(matrix.to_bytes()).compute().accuracy() == 1


@pytest.mark.parametrize("labels", [12, dict(enumerate("abcdefghijkl"))])
def test_a_frame_whose_columns_are_ids_sorted_as_text(labels):
    frame = pl.DataFrame(np.eye(12), schema=list(map(str, range(12))))
    assert counted(se.ConfusionMatrix(labels), np.arange(12), frame).compute().accuracy() == 1
    refuses(se.ConfusionMatrix(labels), ["order"], np.arange(12), frame.select(sorted(frame.columns)))


def test_counts_are_in_the_order_in_which_their_mapping_is_written():
    m = se.ConfusionMatrix.from_counts([[5, 1], [0, 2]], {1: "b", 0: "a"}).compute()
    assert (m.support(label="b"), m.support(label="a"), m.fn(label="b")) == (6, 2, 1)


def test_ids_that_share_a_name():
    birds = counted(
        se.ConfusionMatrix({134: "crane", 517: "crane", 7: "cock"}), [134, 517, 517], [134, 134, 517]
    )
    m = se.from_bytes(birds.to_bytes()).compute()
    assert m.labels == ("cock", "crane (134)", "crane (517)")
    assert (m["recall/crane (134)"], m.recall(label=517)) == (1, 0.5)


def counts_by_group(*batch, group):
    return {
        key: m.count
        for key, m in counted(se.Grouped(se.ConfusionMatrix(2)), *batch, group=group).compute().items()
    }


@pytest.mark.parametrize("times", [1, 50])
def test_columns_from_zip(times):
    truth, pred, country, age = zip(*[(1, 1, "fr", 3), (0, 1, "de", 3), (1, 0, "fr", 4)] * times, strict=True)
    assert counts_by_group(truth, pred, group=country) == {"fr": 2 * times, "de": times}
    assert counts_by_group(truth, pred, group=(country, age)) == dict.fromkeys(
        [("de", 3), ("fr", 3), ("fr", 4)], times
    )
    assert counts_by_group(list(truth), pred, group=("eu", 1, "v2")) == {("eu", 1, "v2"): 3 * times}


def test_a_long_tuple_is_no_key():
    refuses(
        se.Grouped(se.ConfusionMatrix(2)),
        ["list(group)"],
        np.ones(8, int),
        np.ones(8, int),
        group=("fr", "de") * 4,
    )


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("each", [1, 0.1])
def test_probabilities_that_are_no_distribution(classes, each):
    scores = np.array([[1 / classes] * classes, [each] * classes])
    refuses(se.Calibration(classes), ["y_pred", "row 1", "summing to 1"], [0, 1], scores)


def test_a_vocabulary_in_bfloat16_is_a_distribution():
    truth, scores = streams.probabilities(50_257)(np.random.default_rng(0), 8)
    cut_short = (scores.astype("f4").view("u4") & 0xFFFF0000).view("f4")
    expected = -np.log(cut_short[range(8), truth].astype(float)).mean()
    assert counted(se.Calibration(50_257), truth, cut_short).compute().log_loss() == close(expected)


@pytest.mark.parametrize("logit", [-100.0, -5000.0, 3.0])
def test_the_log_loss_of_logits_is_not_clipped(logit):
    assert counted(se.Calibration(scores="logit"), 1, logit).compute().log_loss() == close(-log_expit(logit))
    for logits in [0, logit], [0, logit, 1]:
        m = counted(se.Calibration(len(logits), scores="logit"), [1], [logits]).compute()
        assert m.log_loss() == close(-log_softmax(logits)[1])


def test_an_infinitely_wrong_logit_can_be_saved():
    saved = counted(se.Calibration(3, scores="logit"), [1], [[0, -np.inf, 1]]).to_bytes()
    assert se.from_bytes(saved).compute().log_loss() == 1e9


@pytest.fixture(params=["EST5EDT", "JST-9"])
def local_zone(request, monkeypatch):
    monkeypatch.setenv("TZ", request.param)
    time.tzset()
    yield
    monkeypatch.undo()
    time.tzset()


@pytest.mark.usefixtures("local_zone", "clock")
def test_naive_datetimes_are_local_and_columns_are_utc():
    local, utc = datetime.fromtimestamp(NOW), datetime(1970, 1, 1) + timedelta(seconds=NOW)
    columns = [hold([utc]) for hold in (pd.Series, pl.Series, pa.array, partial(np.array, dtype="M8[s]"))]
    texts = [local.isoformat(), [str(local)], f"{utc.isoformat()}Z", pd.Series([utc.isoformat()])]
    for moment in local, [local], pd.Timestamp(utc), *columns, *texts:
        window = counted(se.Window(se.ConfusionMatrix(2), span="1h", step="1s"), [1], [1], time=moment)
        assert window.compute(span="1s").count == 1, moment
    assert window.compute(span="1s", end=local + timedelta(seconds=1)).count == 1
    refuses(window, ["time", "ISO"], [1], [1], time="yesterday")


@pytest.mark.usefixtures("clock")
def test_an_extension_type_is_not_its_storage():
    days = pd.Series(pd.period_range(end=pd.Timestamp(NOW, unit="s"), periods=3, freq="D"))
    for column in days, pa.Table.from_pandas(days.to_frame("day"))["day"]:
        window = counted(
            se.Window(se.ConfusionMatrix(2), span="7d", step="1d"), [1] * 3, [1] * 3, time=column
        )
        assert [step.count for step in window.series()] == [0, 0, 0, 0, 1, 1, 1]
    cents = pa.ExtensionArray.from_storage(pa.opaque(pa.int64(), "cents", "shop"), pa.array([1, 2, 3]))
    refuses(window, ["time", "extension"], [1] * 3, [1] * 3, time=cents)
    refuses(window, ["time", "durations"], [1] * 3, [1] * 3, time=pd.Series(pd.to_timedelta([1, 2, 3], "ns")))


def test_the_advice_on_a_mask_of_0_and_255_gives_both_readings():
    mask = np.array([[0, 255], [255, 0]], np.uint8)
    refuses(se.ConfusionMatrix(2), ["foreground", "labels=", "only if", "ignore_index=255"], mask, mask * 0)
    refuses(se.ConfusionMatrix(2), ["foreground", "labels=", "no answer"], mask * 0, mask)
    m = counted(se.ConfusionMatrix([0, 255]), mask, mask * 0).compute()
    assert m.jaccard(average="macro") == sk.jaccard_score(mask.ravel(), [0] * 4, average="macro") == 0.25
    refuses(se.Curves(), ["only if these are logits", 'scores="raw"'], [0, 1], [3, 9])


def test_the_order_of_members_survives_saving_and_does_not_hinder_merging():
    members = {"matrix": se.ConfusionMatrix(threshold=0.5), "curves": se.Curves(), "bins": se.Calibration()}
    ours, backwards = (
        counted(
            se.Grouped(se.Collection(**dict(list(members.items())[::order]))), [0, 1], [0.2, 0.9], group="a"
        )
        for order in (1, -1)
    )
    loaded = se.from_bytes(ours.to_bytes())
    assert loaded.compute().headlines()[0] == "matrix/accuracy"
    assert list((loaded + backwards).compute()["a"]) == ["matrix", "curves", "bins"]
    assert loaded == backwards and (loaded + backwards).compute()["a"]["curves"].count == 4


@pytest.mark.parametrize(
    "form", [np.asarray, scipy.sparse.csr_array, lambda a: [{*row.nonzero()[0].tolist()} for row in a]]
)
@pytest.mark.parametrize("labels", [1, 3, 37])
def test_weighted_true_negatives_are_exact_beside_a_huge_weight(form, labels):
    random = np.random.default_rng(0)
    (truth, pred), weights = random.random((2, 300, labels)) < 0.3, random.random(300)
    truth[0], weights[0], weights[200:] = True, 1e18, 1
    tags = se.Grouped(se.MultilabelConfusionMatrix(labels))
    tags.update(form(truth[:200]), form(pred[:200]), sample_weight=weights[:200], group=np.arange(200) % 3)
    tags += counted(tags.empty_copy(), form(truth[200:]), form(pred[200:]), group=0)
    exact = [float(sum(map(Fraction, weights[column]))) for column in (~truth & ~pred).T]
    assert se.from_bytes(tags.to_bytes()).compute().total.tn(average=None) == pytest.approx(exact, rel=1e-14)


@pytest.mark.parametrize("make", ONE_SCORE)
def test_logits_with_one_channel(make):
    truth, scores = streams.binary(4, 5)(np.random.default_rng(0), 3)
    expected = counted(make(scores="logit"), truth.ravel(), scores.ravel(), mask=scores.ravel() > 0.1)
    assert counted(make(scores="logit"), truth, scores[:, None], mask=scores[:, None] > 0.1) == expected


def test_top_k_takes_its_labels_second():
    assert counted(se.TopK(1, ["a", "b"]), ["b"], [[0.2, 0.8]]).compute().accuracy() == 1


def test_bins_uuids_and_decimals_as_keys():
    bins = pd.cut(pd.Series([5, 20, 25, 99]), [0, 18, 65])
    for column in bins, bins.astype(object), pa.Table.from_pandas(bins.to_frame("bin"))["bin"]:
        assert counts_by_group([1] * 4, [1] * 4, group=column) == {"(0, 18]": 1, "(18, 65]": 2, None: 1}
    user = uuid.UUID(int=7)
    assert counts_by_group([1], [1], group=pa.array([user.bytes], pa.uuid())) == {str(user): 1}
    whole = pa.array([Decimal(0), Decimal(1), Decimal(1)], pa.decimal128(38, 0))
    assert counted(se.ConfusionMatrix(2), whole, [Decimal(0), Decimal("1.0"), 0]).compute().recall() == 0.5
    refuses(se.ConfusionMatrix(2), ["whole number"], [Decimal("0.5")], [0])


def test_chunks_of_dictionaries_whose_union_overflows_their_codes():
    chunks = [
        pa.DictionaryArray.from_arrays(pa.array(range(100), pa.int8()), [f"{part}-{n}" for n in range(100)])
        for part in "ab"
    ]
    m = counted(se.ConfusionMatrix(), pa.chunked_array(chunks), pa.chunked_array(chunks)).compute()
    assert (len(m.labels), m.accuracy()) == (200, 1)
