"""Columns whose type an engine changes on the way to the workers."""

from datetime import date
from decimal import Decimal
from fractions import Fraction

import dask
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from seqeval.metrics import f1_score
from sklearn import metrics as sk

import streameval as se
from streameval.integrations.dask import evaluate as on_dask
from streameval.integrations.ray import evaluate as on_ray
from streameval.integrations.spark import evaluate as on_spark
from tests.integrations import local
from tests.streams import TAGS, close

pytestmark = pytest.mark.filterwarnings("ignore:PySpark does not yet fully support")
RANDOM = np.random.default_rng(0)
TRUTH, SCORES = RANDOM.integers(3, size=40), RANDOM.dirichlet(np.ones(3), 40)
PREDICTED = SCORES.argmax(1)
MATRIX = sk.confusion_matrix(TRUTH, PREDICTED).tolist()


def matrix_of(total):
    return total.compute().matrix.tolist()


def rows(container=np.array):
    scores = [container(row) for row in SCORES.tolist()]
    return pd.DataFrame({"y": TRUTH, "p": scores, "id": pd.Series(range(40), dtype=object)})


def assert_counts_sentences(evaluate, make_frame):
    true, pred = (
        [own.tolist() for own in np.split(np.take(TAGS, ids), [3, 4, 11, 18, 30])]
        for ids in (TRUTH, PREDICTED)
    )
    template = se.Collection(entities=se.Entities(), tokens=se.ConfusionMatrix(TAGS[:3]))
    m = evaluate(make_frame(pd.DataFrame({"y": true, "p": pred})), template, "y", "p").compute()
    assert (m["entities/f1"], m["tokens"].matrix.tolist()) == (close(f1_score(true, pred)), MATRIX)


FRAMES = {
    "from_pandas": lambda rows: dd.from_pandas(rows, 3),
    "from_delayed": lambda rows: dd.from_delayed([dask.delayed(rows[:9]), dask.delayed(rows[9:])]),
    "from_map": lambda rows: dd.from_map(lambda start: rows[start : start + 20], [0, 20]),
    "concat": lambda rows: dd.concat([dd.from_pandas(rows[:9], 1), dd.from_pandas(rows[9:], 2)]),
    "reshaped": lambda rows: dd.from_pandas(rows, 3).assign(z=1).dropna().repartition(npartitions=2),
    "joined": lambda rows: dd.from_pandas(rows[["id", "y"]], 2).merge(
        dd.from_pandas(rows[["id", "p"]], 3), on="id"
    ),
    "sorted": lambda rows: dd.from_pandas(rows, 3).sort_values("y").reset_index(drop=True),
}


@pytest.mark.parametrize("container", [np.array, list])
@pytest.mark.parametrize("make", FRAMES.values(), ids=FRAMES)
def test_dask_keeps_arrays_of_scores(make, container):
    assert matrix_of(on_dask(make(rows(container)), se.ConfusionMatrix(), "y", "p")) == MATRIX


def test_dask_counts_sentences():
    assert_counts_sentences(on_dask, lambda rows: dd.from_pandas(rows, 3))


def test_dask_filters_still_see_text():
    frame = dd.from_pandas(rows(), 3)
    total = on_dask(frame[frame.id.str.len() == 2], se.Grouped(se.ConfusionMatrix()), "y", "p", group="id")
    assert total.compute().total.matrix.tolist() == sk.confusion_matrix(TRUTH[10:], PREDICTED[10:]).tolist()


def test_dask_keeps_other_objects():
    columns = {
        "y": [0, 1, None, 1],
        "p": [0.0, 1.0, 1.0, 0.0],
        "ok": [True, True, False, True],
        "w": [Decimal("0.5"), 1, 1, 2.5],
        "shop": [7, 7, 8, 8],
        "day": [date(2024, 1, day) for day in (1, 1, 2, 2)],
    }
    frame = dd.from_pandas(pd.DataFrame(columns, dtype=object), 2)
    template = se.Window(se.Grouped(se.ConfusionMatrix()), span="7d", step="1d")
    total = on_dask(frame, template, "y", "p", mask="ok", sample_weight="w", group="shop", time="day")
    groups = total.compute(end=pd.Timestamp("2024-01-04"))
    assert (list(groups), groups.total.matrix.tolist()) == ([7, 8], [[0.5, 0], [2.5, 1]])


@pytest.mark.parametrize(
    "container",
    [np.array, list, lambda row: list(np.float32(row)), lambda row: np.eye(3, dtype=int)[np.argmax(row)]],
)
@pytest.mark.parametrize(
    "step", [lambda frame: frame.persist(), lambda frame: frame.map_partitions(lambda x: x)]
)
def test_dask_refuses_scores_that_are_text_for_good(step, container):
    with pytest.raises(se.InputError, match=r"dataframe\.convert-string"):
        on_dask(step(dd.from_pandas(rows(container), 3)), se.ConfusionMatrix(), "y", "p")
    with dask.config.set({"dataframe.convert-string": False}):
        frame = step(dd.from_pandas(rows(container), 3))
    assert matrix_of(on_dask(frame, se.ConfusionMatrix(), "y", "p")) == MATRIX


def test_ranges_are_labels():
    ranges = np.array(["(0.5, 1.0]", "(1.0, 2.0]", "[0.0, 0.5]"])
    frame = dd.from_pandas(pd.DataFrame({"y": ranges[TRUTH], "p": ranges[PREDICTED]}), 40).persist()
    assert matrix_of(on_dask(frame, se.ConfusionMatrix(), "y", "p")) == MATRIX


def test_two_columns_of_one_name_are_not_scores():
    frame = dd.from_pandas(pd.DataFrame([[1, 1, 1]], columns=["y", "p", "p"]), 1)
    with pytest.raises(se.InputError, match="several columns are named 'p'"):
        on_dask(frame, se.ConfusionMatrix(), "y", "p")


class TestRay:
    @pytest.fixture(scope="class")
    @classmethod
    def ray(cls):
        with local.ray_cluster() as ray:
            yield ray

    def test_sentences(self, ray):
        assert_counts_sentences(on_ray, lambda rows: ray.data.from_items(rows.to_dict("records")))

    def test_tensors_keep_their_shape(self, ray):
        masks, logits = TRUTH.reshape(5, 2, 4), np.moveaxis(SCORES.reshape(5, 2, 4, 3), -1, 1)
        items = [{"y": y, "p": p} for y, p in zip(masks, logits, strict=True)]
        frame = ray.data.from_items(items, override_num_blocks=2)
        assert matrix_of(on_ray(frame, se.ConfusionMatrix(3, class_axis=1), "y", "p")) == MATRIX

    def test_pickled_objects_are_unpickled(self, ray):
        columns = zip(TRUTH.tolist(), PREDICTED.tolist(), strict=True)
        items = [{"y": y, "p": p, "w": Fraction(y + 1, 4)} for y, p in columns]  # Arrow has no fractions.
        frame = ray.data.from_items(items, override_num_blocks=2)
        total = on_ray(frame, se.ConfusionMatrix(), "y", "p", sample_weight="w")
        assert (
            matrix_of(total) == sk.confusion_matrix(TRUTH, PREDICTED, sample_weight=(TRUTH + 1) / 4).tolist()
        )

    def test_a_pandas_column_of_arrays(self, ray):
        frame = ray.data.from_pandas([rows()[:9], rows()[9:]])
        assert matrix_of(on_ray(frame, se.ConfusionMatrix(), "y", "p")) == MATRIX


class TestSpark:
    @pytest.fixture(scope="class")
    @classmethod
    def spark(cls):
        with local.spark_session() as spark:
            yield spark

    @pytest.fixture
    def frame(self, spark):
        return spark.createDataFrame(zip(TRUTH.tolist(), PREDICTED.tolist(), strict=True), ["y", "p"])

    def test_sentences(self, spark):
        assert_counts_sentences(on_spark, spark.createDataFrame)

    def test_large_types(self, spark, frame):
        spark.conf.set("spark.sql.execution.arrow.useLargeVarTypes", "true")
        try:
            names = frame.selectExpr("concat('c', y) y", "concat('c', p) p")
            assert matrix_of(on_spark(names, se.ConfusionMatrix(), "y", "p")) == MATRIX
        finally:
            spark.conf.unset("spark.sql.execution.arrow.useLargeVarTypes")

    @pytest.mark.parametrize("kind", ["decimal(38,0)", "decimal(5,2)", "tinyint", "float"])
    def test_labels_of_every_type_of_number(self, frame, kind):
        frame = frame.withColumn("y", frame.y.cast(kind))
        assert matrix_of(on_spark(frame, se.ConfusionMatrix(3), "y", "p")) == MATRIX

    def test_decimal_scores_and_weights(self, frame):
        frame = frame.selectExpr(
            "y = 1 y", "cast(p * 0.35 as decimal(5,2)) p", "cast(y + 0.5 as decimal(3,1)) w"
        )
        total = on_spark(frame, se.ConfusionMatrix(threshold=0.7), "y", "p", sample_weight="w")
        expected = sk.confusion_matrix(TRUTH == 1, PREDICTED == 2, sample_weight=TRUTH + 0.5)
        assert matrix_of(total) == expected.tolist()

    def test_times_in_a_session_far_from_utc(self, spark, frame):
        spark.conf.set("spark.sql.session.timeZone", "America/New_York")
        try:
            template = se.Window(se.ConfusionMatrix(3), span="1h", step="1m")
            total = on_spark(frame.selectExpr("*", "now() at"), template, "y", "p", time="at")
        finally:
            spark.conf.unset("spark.sql.session.timeZone")
        assert matrix_of(total) == MATRIX
