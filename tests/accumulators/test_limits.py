"""Each limit is refused by name; below it, memory follows what has been counted."""

import functools
import os
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import streameval as se
from tests import streams
from tests.streams import counted, refuses


def test_learnt_labels():
    labels = np.arange(100_000) * 7
    accumulator = counted(se.ConfusionMatrix(), labels, labels)
    refuses(accumulator, ["100,000", "max_labels="], [0, 1], [0, 0])
    assert counted(accumulator, [7], [0]).compute().count == 100_001
    assert (
        len(counted(se.ConfusionMatrix(max_labels=100_001), labels, np.ones_like(labels)).compute().labels)
        == 100_001
    )


def test_groups():
    ones = np.ones(10_000, int)
    accumulator = counted(se.Grouped(se.Curves()), ones, ones / 2, group=np.arange(10_000))
    refuses(accumulator, ["10,000", "max_groups="], 1, 0.5, group=-1)
    assert counted(accumulator, 1, 0.5, group=3).compute()[3].count == 2


def test_merging_and_loading_pass_the_limits_on_update():
    template = se.Grouped(se.ConfusionMatrix(max_labels=2), max_groups=2)
    total = se.merge(counted(template.copy(), [n, n + 1], [n, n], group=[n, n + 1]) for n in (0, 10, 20))
    total = counted(se.from_bytes(total.to_bytes()), 0, 21, group=11)
    assert (len(total.compute()), len(total.compute().total.labels), total.compute().count) == (6, 6, 7)
    refuses(total, ["max_groups="], 0, 0, group=99)


def nested(depth):
    return functools.reduce(lambda inner, _: se.Collection(a=inner), range(depth), se.ConfusionMatrix(2))


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (se.ConfusionMatrix, 10_000_000),
        (lambda n: se.Window(se.ConfusionMatrix(), span=n, step=1), 100_000),
        (lambda n: se.Window(se.ConfusionMatrix(), span=f"{n}s", step="1s"), 100_000),
        (nested, 8),
    ],
    ids=["labels", "steps of rows", "steps of time", "depth"],
)
def test_limits_of_settings(make, limit):
    assert se.from_bytes(counted(make(limit), 1, 1).to_bytes()).compute().count == 1
    with pytest.raises(ValueError, match=f"{limit:,}"):
        make(limit + 1)


def megabytes(work):
    work()  # Compile first.
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("leaf", "draw"),
    [
        (se.ConfusionMatrix(1000), streams.labels(1000)),
        (se.Curves(), streams.binary()),
        (se.MultilabelConfusionMatrix(500, threshold=0.5), streams.binary(500)),
    ],
    ids=["matrix", "curves", "multilabel"],
)
def test_memory_follows_the_rows_not_the_steps_times_groups_times_cells(leaf, draw):
    batch, index = draw(np.random.default_rng(0), 1000), np.arange(1000)

    def work():
        window = se.Window(se.Grouped(leaf), span="1000s", step="1s")
        window.update(*batch, group=index, time=index)
        assert se.from_bytes(window.to_bytes()).compute(end="latest").count == 1000

    assert megabytes(work) < 150


def test_curves_of_many_classes_stay_under_64_megabytes():
    random = np.random.default_rng(0)
    counted(se.Curves(3), *streams.probabilities(3)(random, 20_000))
    tracemalloc.start()
    curves = se.Curves(200)
    for _ in range(10):
        curves.update(*streams.probabilities(200)(random, 2000))
    held = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert held < 64e6


def test_five_thousand_labels_are_ordinary():
    truth = [{row, 4999} for row in range(4000)]
    m = counted(se.MultilabelConfusionMatrix(5000), truth, [{4999}] * 4000).compute()
    assert (m.recall(average="micro"), m.precision(label=4999), m.hamming_loss()) == (0.5, 1, 1 / 5000)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on address space")
def test_large_jobs_under_a_cap_on_memory():
    environment = os.environ | {"STREAMEVAL_THREADS": "1"}  # A thread's stack and heap count against the cap.
    subprocess.run(
        [sys.executable, "-m", "tests.capped"], cwd=Path(__file__).parents[2], env=environment, check=True
    )
