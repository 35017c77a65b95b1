"""Evaluate a Ray Dataset as a model scores it: python examples/workers_ray.py"""

import ray
from sklearn.datasets import load_digits
from sklearn.linear_model import RidgeClassifier

import streameval as se
from streameval.integrations.ray import evaluate

images, digits = load_digits(return_X_y=True)
model = RidgeClassifier().fit(images[:1000], digits[:1000])


def score(batch):
    return {"digit": batch["digit"], "scores": model.decision_function(batch["image"])}


rows = [{"image": image, "digit": digit} for image, digit in zip(images[1000:], digits[1000:], strict=True)]
dataset = ray.data.from_items(rows, override_num_blocks=4).map_batches(score)
m = evaluate(dataset, se.ConfusionMatrix(10), y_true="digit", y_pred="scores").compute()
print(f"{m.count} rows, accuracy {m.accuracy():.4f}, macro F1 {m.f1(average='macro'):.4f}")
