"""Evaluate a Spark DataFrame with a vector column of scores: python examples/workers_spark.py"""

import os
import sys

from pyspark.ml.linalg import Vectors
from pyspark.sql import SparkSession
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier

import streameval as se
from streameval.integrations.spark import evaluate

images, digits = load_digits(return_X_y=True)
model = RidgeClassifier().fit(images[:1000], digits[:1000])
rows = zip(digits[1000:].tolist(), map(Vectors.dense, model.decision_function(images[1000:])), strict=True)

os.environ.setdefault("PYSPARK_PYTHON", sys.executable)  # The executors need streameval too.
with SparkSession.builder.master("local[2]").config("spark.ui.enabled", "false").getOrCreate() as spark:
    frame = spark.createDataFrame(rows, ["digit", "scores"])
    m = evaluate(frame, se.ConfusionMatrix(10), y_true="digit", y_pred="scores").compute()
print(f"{m.count} rows, accuracy {m.accuracy():.4f}, macro F1 {m.f1(average='macro'):.4f}")
