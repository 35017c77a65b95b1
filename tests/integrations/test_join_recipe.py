"""The manual's join on Spark gives what `se.Join` and scikit-learn give."""

import time

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import confusion_matrix

import streameval as se
from tests.integrations import local


@pytest.mark.filterwarnings("ignore:PySpark does not yet fully support")
def test_the_recipe_for_logs_too_large_for_a_database(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    random = np.random.default_rng(0)
    ids = [f"{number:04}" for number in random.integers(1500, size=3000)]
    logged = pd.DataFrame({"id": ids, "logged_at": range(3000)})
    age = random.choice([1, 20, 31, 40, 55], 2000) * 86_400
    predictions = logged[:2000].assign(score=random.random(2000), time=time.time() - age)
    labels = logged[2000:].assign(label=random.integers(2, size=1000))
    predictions.to_parquet("predictions.parquet")
    labels.to_parquet("labels.parquet")

    # Java outlives a session, and keeps the working folder of the first.
    code = local.recipe("late-labels.md", "SparkSession").replace('latest("', f'latest("{tmp_path}/')
    recipe = {}
    with local.spark_session():
        exec(code, recipe)

    table = predictions.groupby("id").last().join(labels.groupby("id")["label"].last()).fillna(0)
    table = table[table["time"] <= recipe["until"]]
    expected = confusion_matrix(table["label"], table["score"] >= 0.5).tolist()
    assert recipe["month"].matrix.tolist() == expected
    with se.Join(recipe["template"], "labels.db", wait="30d", default=0) as join:
        join.predictions(predictions["id"], predictions["score"], time=predictions["time"])
        join.labels(labels["id"], labels["label"])
        assert join.read().compute().matrix.tolist() == expected
