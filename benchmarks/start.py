"""A cold start."""

import compileall
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import streameval as se
from benchmarks.harness import Contender, Race

BASELINE = "import sklearn.metrics"
STREAM = """
import numpy as np, streameval as se
metrics, random = {accumulator}, np.random.default_rng(0)
for rows in 1, *[256] * 60, 5000, 300_000:
    metrics.update({batch})
assert metrics.compute().to_dict()
"""
MATRIX = STREAM.format(accumulator="se.ConfusionMatrix(10)", batch="*random.integers(10, size=(2, rows))")
MONITOR = STREAM.format(
    accumulator="""se.Window(se.Grouped(se.Collection(
        matrix=se.ConfusionMatrix(threshold=0.5), curves=se.Curves(), calibration=se.Calibration()
    )), span="1h", step="1m")""",
    batch="""random.integers(2, size=rows), random.random(rows, np.float32),
        group=random.integers(20, size=rows)""",
)


def with_no_kernels(code: str) -> None:
    with tempfile.TemporaryDirectory() as cache:
        subprocess.run([sys.executable, "-c", code], env=os.environ | {"NUMBA_CACHE_DIR": cache}, check=True)


def cold(code: str) -> Iterator[Contender]:
    compileall.compile_dir(Path(se.__file__).parent, quiet=1)  # As pip does when it installs.
    yield Contender("streameval", partial(with_no_kernels, code), answer=None)
    yield Contender(BASELINE, partial(with_no_kernels, BASELINE), answer=None)


def workloads() -> Iterator[Race]:
    for name, code, slower in (
        ("A matrix", MATRIX, 1.3),
        ("`Window(Grouped(Collection(matrix, curves, calibration)))`", MONITOR, 4),
    ):
        name += ", in a new process with no cached kernels, fed batches of 1 to 300,000 rows"
        yield Race(name, partial(cold, code), {BASELINE: round(1 / slower, 2)}, budget=10)
