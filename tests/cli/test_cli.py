"""`streameval show` and `streameval merge`, the gates, and how errors reach the user."""

import json
import math
import os
import resource
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

import streameval as se
from streameval.cli.failures import one_line
from tests.command import COMMAND, refusal, report, run, spawn, words

IRIS = Path(__file__).parents[2] / "examples" / "iris_predictions.csv"
HOSTILE = ["<script>", 'a"b\n', "$x^2$", "[red]", "\x1b[31m"]


def counted(truth, predicted, accumulator=None, **options):
    accumulator = se.ConfusionMatrix() if accumulator is None else accumulator
    accumulator.update(truth, predicted, **options)
    return accumulator


@pytest.fixture
def save(tmp_path):
    def save(accumulator, name="a.state"):
        accumulator.save(tmp_path / name)
        return tmp_path / name

    return save


@pytest.fixture
def pets(save):
    """Accuracy 3/4; the recall of '>5kg' is 1/2, and that of 'bird' is NaN."""
    labels = se.ConfusionMatrix(["cat", ">5kg", "bird"])
    return save(counted(["cat", "cat", ">5kg", ">5kg"], ["cat", "cat", ">5kg", "cat"], labels))


def test_show_prints_the_report(pets):
    assert run("show", pets).stdout == f"{se.load(pets).compute()}\n"


def test_json_has_null_for_nan(pets):
    result = report("show", pets)
    assert (result["count"], result["metrics"]["accuracy"], result["metrics"]["recall/bird"]) == (
        4,
        0.75,
        None,
    )


@pytest.mark.parametrize(
    ("conditions", "status"),
    [
        (["accuracy>=0.75", "accuracy <= .75", "count==4", "recall/>5kg<0.6"], 0),
        (["accuracy>0.75"], 1),
        (["accuracy>=0.5", "recall/>5kg>=0.6"], 1),
        (["recall/bird>=0"], 1),
        (["recall/bird<=1"], 1),
        (["acuracy>=0.5"], 2),
        (["accuracy"], 2),
        (["accuracy>=nan"], 2),
        (["accuracy>=0,5"], 2),
        (["f1>=0.5"], 2),
    ],
)
def test_gates(conditions, status, pets):
    gates = [f"--require '{condition}'" for condition in conditions]
    assert run("show", pets, *gates).exit_code == status
    if status < 2:
        verdicts = json.loads(run("show", pets, *gates, "--json").stdout)["gates"]
        assert [verdict["require"] for verdict in verdicts] == conditions
        assert all(verdict["holds"] for verdict in verdicts) == (status == 0)


def test_a_gate_may_leave_out_the_only_member_with_that_metric(save):
    members = {"low": se.ConfusionMatrix(threshold=0.1), "high": se.ConfusionMatrix(threshold=0.5)}
    path = save(counted([0, 1], [0.25, 0.75], se.Collection(curves=se.Curves(), **members)))
    assert run("show", path, "--require roc_auc==1 --require low/accuracy==0.5").exit_code == 0
    assert "low/accuracy" in refusal("show", path, "--require accuracy>0")


def test_windows(save, clock):
    window = se.Window(se.ConfusionMatrix(), span="1h", step="10m")
    path = save(counted([1, 1, 1], [0, 1, 1], window, time=[clock.now - 1800, clock.now - 600, clock.now]))
    assert report("show", path)["count"] == 3
    assert report("show", path, "--span 20m")["metrics"]["accuracy"] == 1
    assert report("show", path, f"--end {int(clock.now) - 600}")["metrics"]["accuracy"] == 0
    assert [step["metrics"]["accuracy"] for step in report("show", path, "--series")["series"]] == [0, 1, 1]
    assert "whole number of steps" in refusal("show", path, "--span 15m")
    assert "--end takes" in refusal("show", path, "--end yesterday")

    clock.now += 86_400
    stalled = run("show", path, "--require accuracy>=0")
    assert (stalled.exit_code, "--end latest" in stalled.stdout) == (1, True)
    assert report("show", path, "--end latest")["count"] == 3


def test_windows_of_rows(save, pets):
    path = save(counted([1, 1, 1], [0, 1, 1], se.Window(se.ConfusionMatrix(), span=3, step=1)), "rows")
    assert report("show", path, "--span 2")["metrics"]["accuracy"] == 1
    assert len(report("show", path, "--series --end latest")["series"]) == 3
    assert "Window" in refusal("show", pets, "--span 1h")


def test_groups_inside_a_collection(save):
    both = se.Collection(all=se.ConfusionMatrix(), sites=se.Grouped(se.ConfusionMatrix()))
    groups = report("show", save(counted([1, 1], [1, 0], both, group=["a", "b"])))["groups"]
    assert [(g["member"], g["key"], g["metrics"]["accuracy"]) for g in groups] == [
        ("sites", "a", 1),
        ("sites", "b", 0),
    ]


def test_stores(tmp_path):
    assert "is empty" in refusal("show", tmp_path)
    store = se.Store(tmp_path)
    store.write("eval", counted([1], [1]), writer=1)
    store.write("eval", counted([1], [0]), writer=2)
    assert report("show", tmp_path)["metrics"]["accuracy"] == 0.5
    store.write("other", counted([1], [1]), writer=1)
    assert report("show", tmp_path, "--name other")["count"] == 1
    for options in "", "--name typo":
        assert "'eval', 'other'" in refusal("show", tmp_path, options)


def test_bad_sources(tmp_path, pets):
    assert "No such file" in refusal("show", tmp_path / "missing")
    assert "iris_predictions.csv" in refusal("show", IRIS)
    assert "is a file" in refusal("show", pets, "--name eval")
    pets.write_bytes(pets.read_bytes()[:-1])
    assert "a.state" in refusal("show", pets)


@pytest.mark.parametrize("password", ["hunter2", "hun@ter2", "hun/ter2", "hun%20ter2", "hun#ter2"])
def test_passwords_are_never_shown(password):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))  # Ours, and not listening.
        url = f"redis://me:{password}@127.0.0.1:{closed.getsockname()[1]}/0"
        for command in f"merge {url} -o out", f"show a {url}", f"evaluate {url} --truth a --pred b":
            assert "ter2" not in refusal(command)
        assert "ter2" not in one_line(OSError(f"{password} failed at {url}?password=x-ter2"), [url])
        if password == "hunter2":  # The others could be read as naming another host.
            assert "ter2" not in run("show", url, "--name eval").stderr


def test_hostile_labels_stay_text(save, tmp_path):
    path = save(counted(HOSTILE, HOSTILE, se.Grouped(se.ConfusionMatrix()), group=HOSTILE))
    gates = [f"--require 'recall/{label}>=1'" for label in HOSTILE]
    shown = spawn("show", path, *gates, "--html", tmp_path / "r.html")
    assert (shown.returncode, b"\x1b" in shown.stdout, b"[red]" in shown.stdout) == (0, False, True)
    page = (tmp_path / "r.html").read_text(encoding="utf-8")
    assert ("<script" in page, "&lt;script&gt;" in page) == (False, True)
    assert [group["key"] for group in report("show", path)["groups"]] == sorted(HOSTILE)
    assert b"\x1b" not in spawn("show", tmp_path / "\x1b[31m").stderr


def test_labels_outside_the_locale(save):
    environment = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    shown = spawn("show", save(counted(["猫"], ["猫"])), env=environment)
    assert (shown.returncode, shown.stderr) == (0, b"")


def test_watch_follows_a_store_through_damage(tmp_path):
    store = se.Store(tmp_path)
    store.write("eval", counted([1], [1]), writer=1)
    command = [*COMMAND, *words("show", tmp_path, "--watch --every 0.05 --json")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as watcher:

        def shows(condition):
            return any(condition(json.loads(watcher.stdout.readline())) for _ in range(200))

        try:
            assert shows(lambda update: update.get("count") == 1)
            for key in filter(Path.is_file, tmp_path.rglob("*")):
                key.write_bytes(b"damage")
            assert shows(lambda update: "error" in update)
            store.write("eval", counted([1, 1], [1, 0]), writer=1)
            assert shows(lambda update: update.get("count") == 2)
        finally:
            watcher.send_signal(signal.SIGINT)
            try:
                _, errors = watcher.communicate(timeout=30)
            finally:
                watcher.kill()
    assert (watcher.returncode, errors.strip()) == (130, b"")


def test_merge(save, tmp_path):
    first, second = save(counted(["a", "b"], ["a", "a"])), save(counted(["c", "b"], ["c", "b"]), "b.state")
    assert run("merge", first, second, "-o", tmp_path / "all").exit_code == 0
    assert se.load(tmp_path / "all").compute().matrix.tolist() == [[1, 0, 0], [1, 1, 0], [0, 0, 1]]


def test_merge_refuses_and_leaves_the_output_alone(save, tmp_path):
    good, other = save(counted([1], [1])), save(se.ConfusionMatrix(threshold=0.3), "other.state")
    (out := tmp_path / "out").write_bytes(b"before")
    (tmp_path / "soft").symlink_to(good)
    (tmp_path / "hard").hardlink_to(good)
    for again in good, tmp_path / "soft", tmp_path / "hard":
        assert "same file" in refusal("merge", good, again, "-o", out)
    assert "other.state does not merge" in refusal("merge", good, other, "-o", out)
    assert "iris_predictions.csv" in refusal("merge", good, IRIS, "-o", out)
    assert "overwrite" in refusal("merge", good, out, "-o", out)

    before = sorted(tmp_path.iterdir())
    full = spawn(
        "merge",
        good,
        "-o",
        out,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20)),
        env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert (full.returncode, full.stderr.count(b"\n")) == (2, 1)
    assert (out.read_bytes(), sorted(tmp_path.iterdir())) == (b"before", before)


def without(modules, *parts):
    """Run the command where these modules are not installed."""
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({modules})); from streameval.cli import main; main()"
    )
    return subprocess.run([sys.executable, "-c", program, *words(*parts)], capture_output=True, text=True)


def test_commands_import_only_what_they_need(pets, tmp_path):
    heavy = ["numba", "pyarrow", "matplotlib", "rich", "flask"]
    assert without(heavy, "show", pets, "--html", tmp_path / "r.html").returncode == 0
    assert without(heavy, "merge", pets, "-o", tmp_path / "out").returncode == 0
    result = without(["numba"], "evaluate", IRIS, "--truth species --pred predicted --json")
    assert math.isclose(json.loads(result.stdout)["metrics"]["accuracy"], 122 / 150)


@pytest.mark.parametrize("module", ["click", "pyarrow"])
def test_a_missing_extra_is_named_in_one_line(module):
    result = without([module], "evaluate", IRIS, "--truth species --pred predicted")
    (line,) = result.stderr.splitlines()
    assert (result.returncode, ".[cli]" in line) == (2, True)


def test_a_closed_pipe_is_quiet(pets):
    reader, writer = os.pipe()
    os.close(reader)
    result = subprocess.run([*COMMAND, "show", pets], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (result.returncode, result.stderr) == (141, b"")
