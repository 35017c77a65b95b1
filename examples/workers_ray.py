"""Evaluate a Ray Dataset as a model scores it: python examples/workers_ray.py"""

import os
import tempfile
from pathlib import Path

# Ray reads these as it is imported. They keep it to the loopback address, and stop its usage reports.
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
os.environ.update(AWS_EC2_METADATA_DISABLED="true")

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
with tempfile.TemporaryDirectory() as home:
    # Without this file in its home, a new cluster asks the clouds' metadata addresses where it runs.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    os.environ.update(HOME=home, USERPROFILE=home)
    with ray.init(address="local", include_dashboard=False):
        dataset = ray.data.from_items(rows, override_num_blocks=4).map_batches(score)
        m = evaluate(dataset, se.ConfusionMatrix(10), y_true="digit", y_pred="scores").compute()
print(f"{m.count} rows, accuracy {m.accuracy():.4f}, macro F1 {m.f1(average='macro'):.4f}")
