"""What `streameval evaluate` counts, against published values, scikit-learn and the library."""

import os
import pty
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import streameval as se
from tests.command import COMMAND, refusal, report, run, spawn, words

ROOT = Path(__file__).parents[2]
IRIS = ROOT / "examples" / "iris_predictions.csv"
HPC_SCORES = "--truth obs --score VF --score F --score M --score L"
SCORE_METRICS = {
    "roc_auc": "curves",
    "average_precision": "curves",
    "brier": "calibration",
    "log_loss": "calibration",
}


@pytest.fixture
def state(tmp_path):
    def state(*parts):
        report("evaluate", *parts, "--save", tmp_path / "out.state")
        return se.load(tmp_path / "out.state")

    return state


def command_for(file, metric, options):
    scored = metric in SCORE_METRICS
    label = options.get("label")
    return {
        "california_housing.csv.gz": "--truth clf_target --score y_pred_proba --by partition",
        "ecg_multilabel.csv": f"--truth true_{label} --pred pred_{label}",
        "hpc_cv.csv.gz": HPC_SCORES if scored else "--truth obs --pred pred --labels VF,F,M,L",
        "imagenet_resnext101.csv.gz": "--truth true_label --pred pred_label",
        "pathology.csv": "--truth pathology --pred scan --pos-label abnorm",
        "two_class_example.csv": "--truth truth --pos-label Class1 "
        + ("--score Class1" if scored else "--pred predicted"),
    }[file] + " --weight weight" * ("sample_weight" in options)


def test_published_values(data, state):
    published = pd.read_csv(data / "published.csv", keep_default_na=False)
    # ImageNet's other values are of "the prediction was right", which no column holds.
    published = published[~published.file.str.startswith("imagenet") | (published.metric == "accuracy")]
    snapshots = {}
    for row in published.itertuples():
        options = dict(option.split("=") for option in row.options.split(";") if option)
        key = data / row.file, command_for(row.file, row.metric, options)
        if key not in snapshots:
            snapshots[key] = state(*key).compute()
        snapshot = snapshots[key][row.subset.partition("=")[2]] if row.subset else snapshots[key]
        snapshot = snapshot[SCORE_METRICS[row.metric]] if row.metric in SCORE_METRICS else snapshot
        arguments = {name: options[name] for name in ("average", "weights") if name in options}
        value = getattr(snapshot, row.metric)(
            *[float(options["beta"])] if "beta" in options else [], **arguments
        )
        value /= 2 if "scale" in options else 1
        assert abs(value - row.value) <= 0.5 * 10.0**-row.decimals, row
    assert len(published) > 100


@pytest.mark.parametrize(
    ("file", "options"),
    [
        ("imagenet_resnext101.csv.gz", "--truth true_label --pred pred_label"),  # Sorted: the labels differ.
        ("hpc_cv.csv.gz", "--truth obs --pred pred --by Resample"),
        ("hpc_cv.csv.gz", HPC_SCORES),
        ("imdb.csv.gz", "--truth label --score p1"),  # Sorted: each half has one class.
        (
            "california_housing.csv.gz",
            "--truth clf_target --pred y_pred --by partition --time timestamp --step 7d",
        ),
    ],
)
def test_halves_merge_into_the_whole(file, options, data, state, tmp_path):
    frame = pd.read_csv(data / file, dtype=str)
    frame[: len(frame) // 2].to_csv(first := tmp_path / "a.csv", index=False)
    frame[len(frame) // 2 :].to_parquet(second := tmp_path / "b.parquet")
    for half in first, second:
        report("evaluate", half, options, "--save", half.with_suffix(".state"))
    assert run("merge", *tmp_path.glob("*.state"), "-o", tmp_path / "all").exit_code == 0
    whole = state(data / file, options)
    for total in se.load(tmp_path / "all"), state(first, second, options):
        if total.kind == "Collection":  # Calibration sums floats.
            assert total.compute().to_dict() == pytest.approx(whole.compute().to_dict(), rel=1e-12)
        else:
            assert total.to_bytes() == whole.to_bytes()


@pytest.mark.parametrize("classes", [3, 3_000])
@pytest.mark.parametrize("form", ["{}", "class {}"])
def test_the_state_is_the_one_that_python_gives(classes, form, tmp_path, state):
    truth = np.sort(np.random.default_rng(0).integers(classes, size=400_000))
    frame = pd.DataFrame({"truth": truth, "pred": truth - truth % 2})
    frame = frame if form == "{}" else frame.map(form.format)
    frame[:9_000].to_csv(tmp_path / "a.csv")
    frame[9_000:].to_csv(tmp_path / "b.csv")
    expected = se.ConfusionMatrix()
    expected.update(frame.truth, frame.pred)
    assert state(tmp_path / "a.csv", tmp_path / "b.csv", "--truth truth --pred pred") == expected


@pytest.mark.parametrize(
    "columns",
    [
        "--score p_setosa --score p_versicolor --score p_virginica",
        "--score P_virginica --score P_setosa --score P_versicolor",
        "--score p_virginica --score p_setosa --score p_versicolor --labels virginica,setosa,versicolor",
    ],
)
def test_score_columns_find_their_classes(columns):
    frame = pd.read_csv(IRIS)
    values = report("evaluate", IRIS, "--truth species", columns)["metrics"]
    area = metrics.roc_auc_score(pd.get_dummies(frame.species), frame.iloc[:, 2:])
    assert values["curves/roc_auc_macro"] == pytest.approx(area)
    assert values["confusion/accuracy"] == metrics.accuracy_score(frame.species, frame.predicted)


def test_numbered_score_columns_in_any_order(tmp_path):
    (path := tmp_path / "p.csv").write_text(
        "y,p0,p1,no,yes,s1,s2\n0,.9,.1,.9,.1,.9,.1\n1,.2,.8,.2,.8,.2,.8\n"
    )
    for columns in "--score p1 --score p0", "--score no --score yes":
        assert report("evaluate", path, "--truth y", columns)["metrics"]["confusion/accuracy"] == 1
    assert "--labels" in refusal("evaluate", path, "--truth y --score s1 --score s2")


def test_logits_and_threshold(tmp_path):
    (path := tmp_path / "p.csv").write_text("y,z\n-1,-2\n-1,0.5\n1,1\n1,40\n")
    values = report("evaluate", path, "--truth y --score z --logits --threshold 0.7")["metrics"]
    assert values["confusion/accuracy"] == 1  # The sigmoid of 0.5 is 0.62, and that of 1 is 0.73.
    assert values["calibration/log_loss"] == pytest.approx(np.log1p(np.exp([-2, 0.5, -1, -40])).mean())


def test_the_second_label_may_come_late(tmp_path):
    (path := tmp_path / "p.csv").write_text("y,p\n" + "spam,0.75\n" * 300_000 + "ham,0.25\n")
    result = report("evaluate", path, "--truth y --score p --pos-label spam")
    assert (result["count"], result["metrics"]["confusion/recall/ham"]) == (300_001, 1)
    assert (
        b"--labels"
        in spawn("evaluate - --truth y --score p --pos-label spam", input=path.read_bytes()).stderr
    )


def test_steps_and_groups_match_pandas(data):
    path = data / "california_housing.csv.gz"
    frame = pd.read_csv(path, parse_dates=["timestamp"]).eval("right = clf_target == y_pred")
    options = "--truth clf_target --pred y_pred --by partition --time timestamp --step 1d"
    result = report("evaluate", path, options)
    daily = frame.groupby(frame.timestamp.dt.date).right.mean()
    assert {step["start"][:10]: step["metrics"]["accuracy"] for step in result["series"]} == daily.rename(
        str
    ).to_dict()
    by_group = {group["key"]: group["metrics"]["accuracy"] for group in result["groups"]}
    assert by_group == frame.groupby("partition").right.mean().to_dict()
    assert report("evaluate", path, options, "--span 2d --end 2020-10-05")["count"] == 48


def test_more_steps_than_a_window_keeps_are_refused(tmp_path):
    (path := tmp_path / "p.csv").write_text("y,p,t\n1,1,2024-01-01\n1,0,2024-01-03\n")
    assert "100,000 steps" in refusal("evaluate", path, "--truth y --pred p --time t --step 1s")


def test_a_file_with_no_rows_fails_a_gate(tmp_path):
    (path := tmp_path / "p.csv").write_text("y,p\n")
    assert run("evaluate", path, "--truth y --pred p --require accuracy>=0").exit_code == 1


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", "either --pred"),
        ("--pred predicted --score p_setosa", "either --pred"),
        ("--pred species", "different column"),
        ("--pred SPECIES", "different column"),
        ("--pred predicted --logits", "go with --score"),
        ("--pred predicted --time t", "--step"),
        ("--pred predicted --time t --step soon", "--step must be a duration"),
        ("--pred predicted --span 1h", "--time"),
        ("--pred predicted --encoding klingon", "--encoding"),
        ("--pred predicted --labels a,a", "must be different"),
        ("--pred predicted --max-labels 2", "--max-labels"),
        ("--pred predicted --by predicted --max-groups 2", "--max-groups"),
        ("--pred predicted --save no/such/folder", "cannot write"),
        ("--score p_setosa --threshold 7", "--threshold"),
        ("--score p_setosa --labels a,b,c", "do not fit"),
    ],
)
def test_bad_options(options, expected):
    assert expected in refusal("evaluate", IRIS, "--truth species", options)


def test_inputs_are_never_counted_twice_or_overwritten(tmp_path):
    (path := tmp_path / "p.csv").write_text("y,p\n1,1\n")
    assert "same file" in refusal("evaluate", path, path, "--truth y --pred p")
    for option in "--save", "--html":
        assert "overwrite" in refusal("evaluate", path, "--truth y --pred p", option, path)
    assert path.read_text() == "y,p\n1,1\n"


def test_a_terminal_gets_a_progress_bar(tmp_path):
    (tmp_path / "[red]p.csv").write_text("y,p\n1,1\n")
    screen, terminal = pty.openpty()
    command = [*COMMAND, *words("evaluate [red]p.csv --truth y --pred p")]
    environment = os.environ | {"TERM": "xterm"}
    done = subprocess.run(command, stdout=subprocess.PIPE, stderr=terminal, cwd=tmp_path, env=environment)
    drawn = os.read(screen, 1 << 16).decode()
    os.close(screen)
    os.close(terminal)
    assert "[red]p.csv" in drawn
    assert "100%" in drawn
    assert done.stdout.startswith(b"1 row")


@pytest.mark.parametrize("page", ["README.md", "docs/cli.md"])
def test_the_manual_shows_true_output(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    text = (ROOT / page).read_text(encoding="utf-8")
    sessions = [part.partition("```")[0] for part in text.split("```console\n$ streameval ")[1:]]
    for session in sessions:
        command, _, shown = session.replace("\\\n", "").partition("\n")
        assert run(command).output == shown
    assert sessions
