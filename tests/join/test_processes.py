"""Real processes that write at once, are killed, fork and exit. These run on PostgreSQL too."""

import signal
import subprocess
import sys
import time

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix

import streameval as se

ROWS, BATCH = 3000, 100
STREAM = f"""
import numpy as np
random = np.random.default_rng(0)
ids = np.array([f"order-{{at}}" for at in random.permutation({ROWS})])
predicted, first, corrected = random.integers(3, size=(3, {ROWS}))
"""
# The parent imports and compiles once, and then forks each worker again as soon as it has killed it.
SUPERVISOR = f"""
import os, signal, sys, time
import streameval as se
from streameval.join import arrivals, ledger
{STREAM}
ledger.BLOCK_ROWS, arrivals.MOST_ROWS = 50, 200
join = se.Join(se.ConfusionMatrix(3), sys.argv[1], wait="1m", keep="1d", default=0)
join.predictions(ids[:2], predicted[:2], time=1e9), join.read()
batches = np.arange({ROWS}).reshape(-1, {BATCH})

def predict(order):
    for rows in order:
        join.predictions(ids[rows], predicted[rows], time=1e9)

def label():
    for truth, order in (first, batches.T.reshape(-1, {BATCH})), (corrected, batches[::2]):
        for rows in order:
            join.labels(ids[rows], truth[rows])

def read(provisional):
    for _ in range(20):
        assert join.read(provisional=provisional).compute().count <= {ROWS}

def start(work):
    if pid := os.fork():
        return pid
    work()
    os._exit(0)

jobs = [lambda: predict(batches), lambda: predict(batches.T[::-1]), label]
jobs += [lambda: read(False), lambda: read(True)]
workers = list(map(start, jobs))
for _ in range(40):
    time.sleep(random.random() / 20)
    victim = random.integers(len(jobs))
    os.kill(workers[victim], signal.SIGKILL)
    assert os.waitstatus_to_exitcode(os.waitpid(workers[victim], 0)[1]) in (0, -signal.SIGKILL)
    workers[victim] = start(jobs[victim])
assert [os.waitpid(pid, 0)[1] for pid in workers] == [0] * len(jobs)
"""


def test_killed_writers_and_readers_lose_nothing_after_a_replay(database):
    subprocess.run([sys.executable, "-c", SUPERVISOR, database], check=True, timeout=240)
    stream = {}
    exec(STREAM, stream)
    truth = np.where(np.arange(ROWS) // BATCH % 2, stream["first"], stream["corrected"])
    with se.Join.open(database) as join:
        for counts in join.read(), join.read(provisional=True):
            assert counts.compute().matrix.tolist() == confusion_matrix(truth, stream["predicted"]).tolist()
        assert join.status()[:7] == (0, ROWS, 0, 0, 0, 0, 0)


SINGLE_ROWS = """
import gc, multiprocessing, os, signal, sys, time
import streameval as se
from streameval.join import session
session.FLUSH_EVERY = 3600
join = se.Join(se.ConfusionMatrix(2), sys.argv[1], wait="1h")
join.labels("a", 1), join.labels("b", 1)
"""
ENDINGS = {
    "returning": ("", 0, 2),
    "SIGTERM": ("os.kill(os.getpid(), signal.SIGTERM); time.sleep(60)", -signal.SIGTERM, 2),
    "SIGTERM in a batch": (
        "signal.signal(signal.SIGALRM, lambda *_: os.kill(os.getpid(), signal.SIGTERM))\n"
        "join.labels('c', 1), signal.setitimer(signal.ITIMER_REAL, 0.05)\n"
        "while True: join.labels(['a'], [1])",
        -signal.SIGTERM,
        3,
    ),
    "being collected": ("del join; gc.collect()", 0, 2),
    "a forked worker": (
        "worker = multiprocessing.get_context('fork').Process(target=join.labels, args=('c', 1))\n"
        "worker.start(), worker.join(), join.labels('d', 1)",
        0,
        4,
    ),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_buffered_rows_are_written_when_a_process_ends(database, ending):
    code, status, rows = ENDINGS[ending]
    done = subprocess.run(
        [sys.executable, "-c", SINGLE_ROWS + code, database], capture_output=True, timeout=120
    )
    assert (done.returncode, done.stderr) == (status, b"")
    with se.Join.open(database) as join:
        assert join.status().unmatched == rows


def test_buffered_rows_are_written_unasked(database):
    with se.Join(se.ConfusionMatrix(2), database, wait="1h") as join, se.Join.open(database) as other:
        join.predictions("a", 1)
        deadline = time.monotonic() + 60
        while not other.status().waiting:
            assert time.monotonic() < deadline
            time.sleep(0.05)
