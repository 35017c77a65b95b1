"""The live page."""

import itertools
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any
from urllib.request import ProxyHandler, build_opener

import numpy as np

import streameval as se
from benchmarks import data
from benchmarks.harness import Gauge, duration
from tests.integrations import local

ROWS, STEPS, SECONDS = 2_000_000, 60, 45
TARGET = "a median under one second"


def workloads() -> Iterator[Gauge]:
    views = ["", "&groups_search=77", "&groups_sort=f1", "&group=77", "&group=77&vs=others"]
    yield Gauge(f"Views of {STEPS} steps × 10,000 groups", partial(browsed, 2, 10_000, views), TARGET)
    views = ["", "&classes_search=77", "&classes_sort=recall", "&label=77", "&span=6h&vs=before"]
    yield Gauge(f"Views of {STEPS} steps × 50,000 classes", partial(browsed, 50_000, 0, views), TARGET)


def window(classes: int, groups: int) -> Any:
    matrix, random = se.ConfusionMatrix(classes), np.random.default_rng(0)
    counts = se.Window(se.Grouped(matrix) if groups else matrix, span="3d", step="1h")
    keys = {"group": random.integers(groups, size=ROWS)} if groups else {}
    counts.update(
        *data.labels(ROWS, classes), time=time.time() - random.uniform(0, 3600 * STEPS, ROWS), **keys
    )
    return counts


def browsed(classes: int, groups: int, views: Sequence[str]) -> tuple[str, bool]:
    """From a cold start, so the server is working out alarms for much of the time."""
    counts, port, opener = window(classes, groups), local.free_port(), build_opener(ProxyHandler({}))
    accuracy, waits = f"{counts.compute().value('accuracy'):.4f}", []
    with tempfile.TemporaryDirectory() as folder:
        se.Store(folder).write("model", counts, writer=0)
        command = [sys.executable, "-m", "streameval", "serve", folder, "--port", port]
        with local.Server(command, port, stdout=subprocess.DEVNULL):
            end = time.monotonic() + SECONDS
            for view in itertools.takewhile(lambda _: time.monotonic() < end, itertools.cycle(views)):
                began = time.perf_counter()
                with opener.open(f"http://127.0.0.1:{port}/?name=model{view}") as response:
                    page = response.read().decode()
                waits.append(time.perf_counter() - began)
                assert view or f"<dd>{accuracy}" in page
                time.sleep(1)  # So that each view reads the store afresh.
    median = float(np.median(waits))
    return f"median {duration(median)}, slowest {duration(max(waits))}", median < 1
