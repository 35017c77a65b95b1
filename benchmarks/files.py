"""Prediction files.

Both sides are whole processes, timed from start to exit, as a user at a terminal would see them.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Container, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from benchmarks import data
from benchmarks.harness import Contender, Gauge, Race

PEER = "pandas with scikit-learn"
PEER_PROGRAM = """
import json, sys
import pandas as pd
from sklearn import metrics

path, output = sys.argv[1:]
columns = ["truth", output]
frame = pd.read_csv(path, usecols=columns) if path.endswith("csv") else pd.read_parquet(path, columns=columns)
predicted = frame["pred"] if output == "pred" else (frame["score"] >= 0.5).astype(int)
report = metrics.classification_report(frame["truth"], predicted, output_dict=True)
answer = [report["accuracy"], report["macro avg"]["f1-score"]]
if output == "score":
    answer.append(metrics.roc_auc_score(frame["truth"], frame["score"]))
print(json.dumps(answer))
"""
# What a user with a large file would write instead. They check nothing.
GROUP_BY = "the faster of a Polars and a DuckDB group-by"
GROUP_BY_PROGRAMS = {
    "Polars": """
import polars as pl
frame = (pl.scan_csv if path.endswith("csv") else pl.scan_parquet)(path)
cells = frame.group_by("truth", "pred").len().collect(engine="streaming").rows()
""",
    "DuckDB": """
import duckdb
duckdb.sql("set enable_progress_bar = false")
cells = duckdb.sql(f"select truth, pred, count(*) from '{path}' group by all").fetchall()
""",
}
FROM_CELLS = """
import json, sys
path = sys.argv[1]
{}
right = {{truth: rows for truth, pred, rows in cells if truth == pred}}
f1 = [2 * right[own] / sum(rows * ((t == own) + (p == own)) for t, p, rows in cells) for own in right]
print(json.dumps([sum(right.values()) / sum(rows for *_, rows in cells), sum(f1) / len(f1)]))
"""
SCORS = "Polars and scors"
SCORS_PROGRAM = """
import json, sys
import polars as pl
import scors

path = sys.argv[1]
frame = (pl.read_csv if path.endswith("csv") else pl.read_parquet)(path, columns=["truth", "score"])
truth, score = frame["truth"].cast(pl.UInt8).to_numpy(), frame["score"].to_numpy()
right = (score >= 0.5) == truth
hits, wrong = (right & (truth == 1)).sum(), len(truth) - right.sum()
f1 = [2 * own / (2 * own + wrong) for own in (hits, right.sum() - hits)]
print(json.dumps([right.mean(), sum(f1) / 2, scors.roc_auc(truth, score)]))
"""
# A child's peak starts from its parent's size, so a small process has to stand between.
PEAK_PROGRAM = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1 if sys.platform == "darwin" else 1024))
"""
FORMATS = {"CSV": "csv", "Parquet": "parquet"}


def _run(*arguments: str) -> object:
    # An installed package has its bytecode, as pandas has; a checkout must be allowed to write its own.
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}
    done = subprocess.run([sys.executable, *arguments], check=True, stdout=subprocess.PIPE, env=environment)
    return json.loads(done.stdout)


@cache
def _file(folder: str, millions: int, form: str, content: str) -> str:
    rows = millions * 1_000_000
    if content == "scores":
        columns = dict(zip(("truth", "score"), data.binary(rows), strict=True))
    else:
        labels = pa.array(data.names(10) if content == "text labels" else np.arange(10))
        columns = dict(zip(("truth", "pred"), map(labels.take, data.labels(rows, 10)), strict=True))
    table = pa.table({"id": np.arange(rows), **columns})
    path = str(Path(folder, f"{millions}M {content}.{FORMATS[form]}"))
    (pyarrow.csv.write_csv if form == "CSV" else pyarrow.parquet.write_table)(table, path)
    return path


def _command(path: str, output: str) -> list[str]:
    return ["-m", "streameval", "evaluate", path, "--truth", "truth", f"--{output}", output, "--json"]


@cache
def _warm_up_peer() -> None:
    """It is timed only once, so its libraries must not have to come from the disk."""
    _run("-c", "import pandas, pyarrow.parquet, sklearn.metrics; print(0)")


def _contenders(
    folder: str, millions: int, form: str, content: str, roles: Container[str]
) -> Iterator[Contender]:
    path, output, names = _file(folder, millions, form, content), "pred", ["accuracy", "f1_macro"]
    if content == "scores":
        output, names = "score", ["confusion/accuracy", "confusion/f1_macro", "curves/roc_auc"]
    yield Contender(
        "streameval",
        partial(_run, *_command(path, output)),
        lambda report: [report["metrics"][name] for name in names],
    )
    if PEER in roles:
        _warm_up_peer()
        yield Contender(
            PEER, partial(_run, "-c", PEER_PROGRAM, path, output), once=millions > 1 or "text" in content
        )
    if content == "scores":
        yield Contender(SCORS, partial(_run, "-c", SCORS_PROGRAM, path))
        return
    for name, program in GROUP_BY_PROGRAMS.items():
        yield Contender(name, partial(_run, "-c", FROM_CELLS.format(program), path), role=GROUP_BY)


def _peaks(folder: str, form: str, content: str) -> tuple[str, bool]:
    peaks = []
    for millions in (1, 10):
        command = _command(_file(folder, millions, form, content), "score" if content == "scores" else "pred")
        peaks.append(_run("-c", PEAK_PROGRAM, sys.executable, *command) / 1e6)
    short, long = peaks
    return f"{short:.0f} MB, and {long:.0f} MB", long < 500 and long <= 1.15 * short


def workloads() -> Iterator[Race | Gauge]:
    for form in FORMATS:
        # For text labels, scikit-learn needs a quarter of a minute per million, whatever the format.
        races = [
            (1, "integer labels", {PEER: 10}),
            (10, "integer labels", {PEER: 10}),
            *[(1, "text labels", {PEER: 10})] * (form == "CSV"),
            (10, "text labels", {GROUP_BY: 0.9}),
            (10, "scores", {PEER: 10, SCORS: 1.3 if form == "CSV" else 1.7}),
        ]
        with tempfile.TemporaryDirectory() as folder:
            for millions, content, targets in races:
                name = f"`evaluate`, {millions}M rows of {form}, {content}"
                contenders = partial(_contenders, folder, millions, form, content, targets)
                yield Race(name, contenders, targets, rounds=7, sample=0, budget=3)
            for content in ("integer labels", "scores"):
                name = f"`evaluate`, peak memory at 1M and 10M rows of {form}, {content}"
                target = "under 500 MB, and within 15% of each other"
                yield Gauge(name, partial(_peaks, folder, form, content), target)
