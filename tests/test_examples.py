"""The example scripts, run as a user would."""

import io
import subprocess
import sys
from pathlib import Path

import pandas as pd
from sklearn import metrics as sk
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from tests.streams import close

EXAMPLES = Path(__file__).parent.parent / "examples"


def run(script, *arguments):
    return subprocess.check_output([sys.executable, EXAMPLES / script, *arguments], text=True)


def test_quickstart():
    images, digits = load_digits(return_X_y=True)
    predicted = (
        LogisticRegression(max_iter=1000).fit(images[:900] / 16, digits[:900]).predict(images[900:] / 16)
    )
    accuracy, f1 = (
        sk.accuracy_score(digits[900:], predicted),
        sk.f1_score(digits[900:], predicted, average="macro"),
    )
    progress, report = run("quickstart.py").split("\n\n", 1)
    assert progress.count("worker 0") == progress.count("worker 1") == 5
    assert progress.endswith(f"897 rows in all, accuracy {accuracy:.3f}, macro F1 {f1:.3f}")
    assert "recall" in report


def test_replay(data):
    file = data / "california_housing.csv.gz"
    printed = run(
        "replay.py",
        file,
        "--time=timestamp",
        "--truth=clf_target",
        "--score=y_pred_proba",
        "--step=30d",
        "--threshold=0.8",
    )
    series, rows = pd.read_csv(io.StringIO(printed), parse_dates=["start", "end"]), pd.read_csv(file)
    times = pd.to_datetime(rows.timestamp, utc=True)
    assert series["count"].sum() == len(rows)
    for step in series.to_dict("records"):
        inside = rows[(step["start"] <= times) & (times < step["end"])]
        expected = {
            "curves/roc_auc": sk.roc_auc_score(inside.clf_target, inside.y_pred_proba),
            "matrix/precision": sk.precision_score(inside.clf_target, inside.y_pred, zero_division=0),
            "matrix/recall": sk.recall_score(inside.clf_target, inside.y_pred),
        }
        for name, value in expected.items():
            assert step[name] == close(value)
            assert step[f"{name}_low"] <= step[name] <= step[f"{name}_high"]


def test_replay_of_unix_times_out_of_order_with_a_gap(tmp_path):
    (tmp_path / "log.csv").write_text("time,truth,score\n125,1,0.2\n0,1,0.9\n59.5,0,0.7\n")
    series = pd.read_csv(io.StringIO(run("replay.py", tmp_path / "log.csv", "--step=1m")))
    assert list(series["count"]) == [2, 0, 1]
    assert list(series["matrix/precision"]) == close([0.5, float("nan"), 0])
