"""The recipes in docs/frameworks.md. Run as a script, this file is one of Accelerate's two ranks."""

import os
import sys

import numpy as np
import torch
from sklearn import metrics as sk

import streameval as se
from tests.integrations import local
from tests.integrations.manual import run_blocks
from tests.integrations.ranks import join, run_on_two_ranks
from tests.streams import close


def run(needs):
    names = {}
    exec(local.recipe("frameworks.md", "load_wine"), names)
    return run_blocks("frameworks.md", needs, **names)


def weighted(names):
    """Validation rows with weights, and scores that are right half the time."""
    truth, random = names["y_valid"], np.random.default_rng(0)
    scores = (random.dirichlet(np.ones(3), len(truth)) + np.eye(3)[truth] / 4) / 1.25
    weights = random.integers(1, 9, len(truth))
    return weights, scores, sk.f1_score(truth, scores.argmax(1), average="macro", sample_weight=weights)


def test_xgboost():
    names = run("xgboost")
    booster, matrix, truth = names["booster"], names["xgboost"].DMatrix, names["y_valid"]
    rounds = range(1, booster.num_boosted_rounds() + 1)
    predicted = [booster.predict(matrix(names["X_valid"]), iteration_range=(0, end)) for end in rounds]
    history = [sk.f1_score(truth, scores.argmax(1), average="macro") for scores in predicted]
    assert (booster.best_iteration, booster.best_score) == close((np.argmax(history), max(history)), 1e-5)
    assert len(history) == booster.best_iteration + 6
    weights, scores, expected = weighted(names)
    assert dict(names["metrics"](scores, matrix(names["X_valid"], truth, weight=weights)))[
        "f1_macro"
    ] == close(expected)


def test_lightgbm():
    names = run("lightgbm")
    booster, truth = names["booster"], names["y_valid"]
    rounds = range(1, booster.best_iteration + 1)
    predicted = [booster.predict(names["X_valid"], num_iteration=end) for end in rounds]
    history = [sk.f1_score(truth, scores.argmax(1), average="macro") for scores in predicted]
    assert booster.best_score["valid_0"]["matrix/f1_macro"] == close(history[-1]) == max(history)
    weights, scores, expected = weighted(names)
    rows = names["lightgbm"].Dataset(names["X_valid"], truth, weight=weights).construct()
    assert names["metrics"](scores, rows)[0] == ("matrix/f1_macro", close(expected), True)


FEATURES = torch.randn(21, 3, generator=torch.Generator().manual_seed(0))
TRUTH = torch.arange(21) % 3


def on_two_ranks(folder):
    rank = join(folder)
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", ACCELERATE_USE_CPU="true")
    os.environ.update(MASTER_ADDR="127.0.0.1")
    loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(FEATURES, TRUTH), 4)
    # PReLU keeps the order of the features, and has the parameter that DDP needs.
    names = run_blocks("frameworks.md", "accelerate", se=se, model=torch.nn.PReLU(), loader=loader)
    assert len(names["loader"]) == 3
    names["matrix"].save(f"{folder}/rank-{rank}")


def test_accelerate_on_two_ranks(tmp_path):
    run_on_two_ranks("tests.integrations.test_training_recipes", tmp_path)
    for rank in range(2):
        found = se.load(tmp_path / f"rank-{rank}").compute().matrix
        assert found.tolist() == sk.confusion_matrix(TRUTH, FEATURES.argmax(1)).tolist()


if __name__ == "__main__":
    on_two_ranks(sys.argv[1])
