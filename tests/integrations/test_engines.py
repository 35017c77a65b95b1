"""Dask, Ray and Spark give the bytes that one process gives."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import accuracy_score, f1_score

import streameval as se
from tests.integrations import local

pytestmark = pytest.mark.filterwarnings("ignore:PySpark does not yet fully support")


def fails_once(marker, die):
    def check():
        try:
            Path(marker).touch(exist_ok=False)
        except FileExistsError:
            return
        if die:
            os._exit(1)
        raise OSError("a passing fault")

    return check


class Dask:
    start = staticmethod(local.dask_cluster)

    def read(self, folder):
        import dask.dataframe

        return dask.dataframe.read_parquet(folder)

    def where_positive(self, frame, column):
        return frame[frame[column] > 0]

    def split(self, frame, partitions):
        return frame.repartition(npartitions=partitions)

    def unreliable(self, frame, marker):
        check = fails_once(marker, die=True)
        return frame.map_partitions(lambda part: check() or part, meta=frame._meta)


class Ray:
    start = staticmethod(local.ray_cluster)

    def read(self, folder):
        return self.session.data.read_parquet(str(folder))

    def where_positive(self, frame, column):
        return frame.map_batches(lambda part: part[part[column] > 0], batch_format="pandas", batch_size=None)

    def split(self, frame, partitions):
        return frame.repartition(partitions)

    def unreliable(self, frame, marker):
        check = fails_once(marker, die=True)
        return frame.map_batches(lambda part: check() or part, batch_format="pyarrow")


class Spark:
    start = staticmethod(local.spark_session)

    def read(self, folder):
        return self.session.read.parquet(str(folder))

    def where_positive(self, frame, column):
        return frame.where(frame[column] > 0)

    def split(self, frame, partitions):
        return frame.repartition(partitions)

    def unreliable(self, frame, marker):
        check = fails_once(marker, die=False)

        def fail_after_a_batch(batches):
            for batch in batches:
                yield batch
                check()

        return frame.mapInArrow(fail_after_a_batch, frame.schema)


@pytest.fixture(scope="module", params=[Dask, Ray, Spark], ids=["dask", "ray", "spark"])
def engine(request):
    engine = request.param()
    engine.name = request.param.__name__.lower()
    with engine.start() as engine.session:
        engine.evaluate = __import__(f"streameval.integrations.{engine.name}", fromlist=["*"]).evaluate
        yield engine


@pytest.fixture
def spread(engine, tmp_path):
    """From columns to the engine's frame, by way of four Parquet files."""

    def spread(columns):
        table, folder = pa.table(columns), tmp_path / "rows"
        folder.mkdir()
        size = -(-len(table) // 4)
        for part in range(4):
            pq.write_table(table.slice(part * size, size), folder / f"{part}.parquet")
        return engine.read(folder)

    return spread


@pytest.fixture(scope="module")
def imagenet(data):
    return pd.read_csv(data / "imagenet_resnext101.csv.gz")


def alone(template, *arguments, **keywords):
    accumulator = template.copy()
    accumulator.update(*arguments, **keywords)
    return accumulator


def test_imagenet_over_more_partitions_than_one_merge_takes(engine, spread, imagenet):
    template = se.ConfusionMatrix(1000)
    total = engine.evaluate(engine.split(spread(imagenet), 40), template, "true_label", "pred_label")
    assert total.to_bytes() == alone(template, imagenet.true_label, imagenet.pred_label).to_bytes()
    assert total.compute().accuracy() == accuracy_score(imagenet.true_label, imagenet.pred_label)
    assert template.is_empty


def test_learnt_string_labels_and_empty_partitions(engine, spread, imagenet):
    # The file is sorted by class, so partitions learn different labels, and the first keeps no row.
    rows = pd.DataFrame(
        {"a.b": "é" + imagenet.true_label.astype(str), "`c`": "é" + imagenet.pred_label.astype(str)}
    )
    rows["keep"] = imagenet.true_label - 300
    kept = rows[rows.keep > 0]
    frame = engine.where_positive(spread(rows), "keep")
    total = engine.evaluate(frame, se.ConfusionMatrix(), y_true="a.b", y_pred="`c`")
    assert total.to_bytes() == alone(se.ConfusionMatrix(), kept["a.b"], kept["`c`"]).to_bytes()
    assert total.compute().f1(average="macro") == pytest.approx(
        f1_score(kept["a.b"], kept["`c`"], average="macro")
    )


def test_the_recipe_in_the_manual(engine, spread):
    frame = spread({"label": [0, 1, 1, 0], "predicted": [0, 1, 0, 0], "country": ["fr", "fr", "jp", "jp"]})
    names = {"frame": frame, "se": se}
    exec(local.recipe("workers.md", "import evaluate").replace(".dask", f".{engine.name}"), names)
    assert {key: m.accuracy() for key, m in names["total"].compute().items()} == {"fr": 1, "jp": 0.5}


def test_no_rows(engine, spread):
    frame = engine.where_positive(spread({"y": [0, 0, 0, 0]}), "y")
    assert engine.evaluate(frame, se.ConfusionMatrix(2), "y", "y") == se.ConfusionMatrix(2)


def test_a_task_that_fails_and_is_retried(engine, spread, imagenet, tmp_path):
    frame = engine.unreliable(spread(imagenet), str(tmp_path / "failed"))
    total = engine.evaluate(frame, se.ConfusionMatrix(1000), "true_label", "pred_label")
    assert (tmp_path / "failed").exists()
    assert total == alone(se.ConfusionMatrix(1000), imagenet.true_label, imagenet.pred_label)


def test_score_columns_groups_times_weights_and_masks(engine, spread, data):
    rows = pd.read_csv(data / "hpc_cv.csv.gz")
    classes = ["VF", "F", "M", "L"]
    rows["at"] = (pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(rows.index, unit="min")).as_unit(
        "us"
    )
    rows["half"], rows["w"], rows["ok"] = rows.index % 2, rows.index % 4 / 4, rows.index % 7 > 0
    both = se.Collection(matrix=se.ConfusionMatrix(classes), top=se.TopK(2, labels=classes))
    template = se.Window(se.Grouped(both), span="7d", step="1d")
    named = {"sample_weight": "w", "mask": "ok", "time": "at"}
    total = engine.evaluate(spread(rows), template, "obs", classes, group=["Resample", "half"], **named)
    keywords = {argument: rows[column] for argument, column in named.items()}
    assert total == alone(template, rows.obs, rows[classes], group=(rows.Resample, rows.half), **keywords)


@pytest.fixture(scope="module")
def cifar(data):
    rows = pd.read_csv(data / "cifar10_probabilities.csv.gz", nrows=2000)
    return rows.label.to_numpy(), np.ascontiguousarray(rows.filter(regex=r"p\d"))


def test_a_column_of_arrays(engine, spread, cifar):
    truth, scores = cifar
    total = engine.evaluate(spread({"y": truth, "p": scores.tolist()}), se.Curves(10), "y", "p")
    assert total == alone(se.Curves(10), truth, scores)


def test_the_engines_own_kind_of_vector(engine, cifar):
    truth, scores = cifar
    if engine.name == "spark":
        from pyspark.ml.linalg import Vectors

        vectors = [
            Vectors.dense(p) if y % 2 else Vectors.sparse(10, enumerate(p))
            for y, p in zip(*cifar, strict=True)
        ]
        frame = engine.session.createDataFrame(zip(truth.tolist(), vectors, strict=True), ["y", "p"])
    elif engine.name == "ray":
        frame = engine.session.data.range(len(truth), override_num_blocks=3).map_batches(
            lambda rows: {"y": truth[rows["id"]], "p": scores[rows["id"]]}
        )
    else:
        import dask.dataframe

        frame = dask.dataframe.from_array(scores, chunksize=700)  # Its columns are named 0 to 9.
        frame["y"] = dask.dataframe.from_array(truth, chunksize=700)
    total = engine.evaluate(frame, se.TopK(3), "y", list(range(10)) if engine.name == "dask" else "p")
    assert total == alone(se.TopK(3), truth, scores)


def test_other_columns_are_not_read(engine, spread, tmp_path):
    spread({"y": [0, 1] * 50, "wide": np.random.default_rng(0).random(100)})
    for path in (tmp_path / "rows").iterdir():
        chunk, content = pq.read_metadata(path).row_group(0).column(1), bytearray(path.read_bytes())
        start = chunk.dictionary_page_offset or chunk.data_page_offset
        content[start : start + 40] = b"\xff" * 40
        if path.name != "0.parquet" or engine.name != "ray":  # Ray samples a whole file as it opens a folder.
            path.write_bytes(content)
    assert (
        engine.evaluate(engine.read(tmp_path / "rows"), se.ConfusionMatrix(2), "y", "y").compute().count
        == 100
    )


def test_refusals(engine, spread):
    frame = spread({"y": [0, 1, 1, 0], "guess": [0, 1, 7, 0]})
    with pytest.raises(se.InputError, match=r"y_pred.*7"):
        engine.evaluate(frame, se.ConfusionMatrix(2), "y", "guess")
    with pytest.raises(se.InputError, match=r"y_pred: no column 'gues' among \['y', 'guess'\]"):
        engine.evaluate(frame, se.ConfusionMatrix(2), "y", "gues")
    with pytest.raises(se.InputError, match="y_true= names a column"):
        engine.evaluate(frame, se.ConfusionMatrix(2), np.zeros(4), "guess")
    with pytest.raises(ValueError, match="holds counts"):
        engine.evaluate(frame, alone(se.ConfusionMatrix(2), 1, 1), "y", "y")
