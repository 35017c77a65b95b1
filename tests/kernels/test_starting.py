"""Compiling: all of it happens at the first update of an input type, and nothing hangs on it."""

import os
import subprocess
import sys

import pytest

from streameval.kernels import threads


def run(code, *arguments, **environment):
    return subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=300,
    )


ONE_TYPE_AT_EVERY_SIZE = """
import ast, multiprocessing, sys, numba
from streameval.kernels import jit
from tests.streams import LEAVES, NESTINGS, build, draw_rows

compiled, compile_kernel = [], jit.compile_kernel
jit.compile_kernel = lambda *given: compiled.append(given[0].function.__name__) or compile_kernel(*given)

def check(index, name, form, first):
    nesting, leaf = NESTINGS[index], LEAVES[name]
    accumulator = build(nesting, leaf)

    def update(seed, size):
        rows = draw_rows(nesting, leaf, seed, size, form == "weighted")
        accumulator.update(**({key: own.tolist() for key, own in rows.items()} if form == "lists" else rows))

    update(0, first)
    assert compiled, name
    compiled.clear()
    for seed, size in enumerate([2, 300, *[1500] * 60, 40_000, 100_000 if form == "lists" else 1_200_000, 1]):
        update(seed, size)
        if size != 1500:
            str(accumulator.compute()), accumulator.to_bytes(), accumulator.copy().drain()
    assert not compiled, (name, compiled)

# Each case gets a fork that has none of our kernels yet, but in which numba has already started.
numba.njit(lambda: 0)()
with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
    pool.starmap(check, ast.literal_eval(sys.argv[1]), chunksize=1)
"""


def test_nothing_is_compiled_after_the_first_update():
    cases = [
        (0, "matrix", "arrays", 1),
        (0, "argmax", "arrays", 600_000),
        (0, "sparse", "weighted", 1),
        (0, "named", "lists", 20_000),
        (2, "learnt-numbers", "lists", 1),
        (0, "coarse-curves", "arrays", 1),
        (3, "multilabel", "arrays", 1),
        (4, "panel", "weighted", 1),
        (5, "calibration", "arrays", 1),
    ]
    done = run(ONE_TYPE_AT_EVERY_SIZE, cases)
    assert done.returncode == 0, done.stderr


FORKS_WHILE_STARTING = """
import faulthandler, os, random, signal, sys, threading, time
import streameval as se
import logging  # Its hook for forks runs before those that were registered earlier.

def use(accumulator):
    accumulator.update([0, 1.0, 1], [0.2, 0.7, 0.4], group=["a", "b", "a"])
    str(accumulator.compute()), accumulator.compute().interval("matrix/accuracy")

def new():
    return se.Grouped(se.Collection(matrix=se.ConfusionMatrix(threshold=0.5), curves=se.Curves()))

faulthandler.dump_traceback_later(200, exit=True)
random.seed(sys.argv[1])
shared = new()
first = threading.Thread(target=use, args=[shared])
first.start()
children = []
while first.is_alive() and len(children) < int(sys.argv[3]):
    time.sleep(random.expovariate(1 / float(sys.argv[2])))
    if not (child := os.fork()):
        faulthandler.register(signal.SIGALRM, chain=True)
        signal.alarm(100)
        use(shared), use(new())
        os._exit(int(shared.compute().count not in (3, 6)))
    children.append(child)
first.join()
assert [os.waitpid(child, 0)[1] for child in children] == [0] * len(children)
"""


@pytest.mark.parametrize(("seed", "pause"), [(0, 0.0005), (1, 0.002), (2, 0.05), (3, 0.2)])
def test_a_fork_during_the_first_update(seed, pause):
    done = run(FORKS_WHILE_STARTING, seed, pause, 3)
    assert done.returncode == 0, done.stderr


ACCURACY = "import streameval as se; m = se.ConfusionMatrix(2); m.update([0, 1], [[1, 0.0], [1, 0]]); print(m.compute().accuracy())"  # noqa: E501


def test_a_fork_while_the_compiler_runs(tmp_path):
    quicker_to_compile = FORKS_WHILE_STARTING.replace(", curves=se.Curves()", "").replace(
        '["a", "b", "a"]', '"a"'
    )
    done = run(quicker_to_compile, 0, 0.6, 1, NUMBA_CACHE_DIR=str(tmp_path))
    assert done.returncode == 0, done.stderr


def test_numba_disable_jit_is_for_the_users_own_kernels(tmp_path):
    done = run(ACCURACY, NUMBA_DISABLE_JIT="1", NUMBA_CACHE_DIR=str(tmp_path))
    assert done.stdout == "0.5\n", done.stderr


def test_a_numba_that_lacks_a_private_name_is_named():
    done = run("import numba.core.codegen as c; del c.get_host_cpu_features; " + ACCURACY)
    assert "streameval does not work with numba" in done.stderr


@pytest.mark.parametrize(
    ("files", "cores"),
    [
        ({"cpu.max": "150000 100000\n"}, 2),
        ({"cpu.max": "max 100000\n"}, 8),
        ({"cpu/cpu.cfs_quota_us": "50000\n", "cpu/cpu.cfs_period_us": "100000\n"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1\n", "cpu/cpu.cfs_period_us": "100000\n"}, 8),
        ({}, 8),
    ],
)
def test_a_containers_quota_limits_the_threads(files, cores, tmp_path):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    assert threads._cores_in_quota(tmp_path) == cores
