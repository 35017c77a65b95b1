"""Signals, in real processes. Web servers are among the integrations."""

import signal
import subprocess
import sys
import threading
from unittest.mock import Mock

import pytest

import streameval as se
from tests.store.test_store import tally

START = """
import multiprocessing, os, signal, sys, threading, time
import streameval as se

store, matrix = se.Store(sys.argv[1]), se.ConfusionMatrix()
"""


@pytest.fixture
def store(tmp_path):
    return se.Store(tmp_path / "store")


@pytest.fixture
def run(store, tmp_path):
    def run(code, status=0):
        (tmp_path / "script.py").write_text(START + code)
        command = [sys.executable, tmp_path / "script.py", store.location]
        done = subprocess.run(command, capture_output=True, text=True, timeout=120)
        assert done.returncode == status, done.stderr
        return done

    return run


@pytest.mark.parametrize(
    "then", ["time.sleep(100)", "import hashlib; hashlib.pbkdf2_hmac('sha1', b'', b'', 2**31 - 1)"]
)
def test_sigterm_closes_and_then_kills_even_deep_in_c(run, store, then):
    code = f"""
store.publish("m", matrix, every="1h")
matrix.update("a", "a")
threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGTERM)).start()
{then}
"""
    assert run(code, -signal.SIGTERM).stderr == ""
    assert (tally(store), [writer.closed for writer in store.writers("m")]) == ({"a": 1}, [True])


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_pool_that_terminates_its_workers(run, store, method):
    run(f"""
store.publish("m", matrix, every="1h")

def work(_):
    matrix.update(["a"] * 100, ["a"] * 100)

if __name__ == "__main__":
    context = multiprocessing.get_context("{method}")
    with context.Pool(2) as pool:
        pool.map(work, range(40))
    for _ in range({30 * (method == "fork")}):  # Terminated before they have begun to run.
        with context.Pool(2):
            pass
""")
    assert tally(store) == {"a": 4000}


def test_the_programs_own_handler_decides(run, store):
    code = """
store.publish("m", matrix, every="1h")
ours = signal.signal(signal.SIGTERM, lambda *arguments: ours(*arguments))
os.kill(os.getpid(), signal.SIGTERM)
time.sleep(1.2)
matrix.update("after", "after")
sys.exit(3)
"""
    run(code, 3)
    assert tally(store) == {"after": 1}


def test_publishing_outside_the_main_thread_names_the_line_that_works(run, store):
    code = """
thread = threading.Thread(target=store.publish, args=("m", matrix), kwargs={"every": "1h"})
thread.start()
thread.join()
"""
    line = run(code).stderr.strip().rpartition(": ")[0].partition("there: ")[2] + ": sys.exit())"
    done = run(f"{line}{code}matrix.update('a', 'a')\nos.kill(os.getpid(), signal.SIGTERM)\ntime.sleep(100)")
    assert (done.stderr, tally(store)) == ("", {"a": 1})


@pytest.mark.parametrize("ending", ["publisher.close()", "publisher.flush()"])
def test_a_handler_may_close_or_flush_at_any_moment(run, store, ending):
    """Each fork is stopped in the middle of its updates and flushes, and reports the rows that it had."""
    done = run(f"""
import random
se.ConfusionMatrix().update(["a"] * 3, ["a"] * 3)

def stop(*_):
    {ending}
    print(matrix.compute().count, flush=True)
    os._exit(0)

for turn in range(25):
    if os.fork() == 0:
        publisher = store.publish("m", matrix, every="10ms")
        matrix.update(["a"] * 3, ["a"] * 3)
        signal.signal(signal.SIGALRM, stop)
        signal.setitimer(signal.ITIMER_REAL, random.Random(turn).uniform(0.001, 0.04))
        while True:
            matrix.update(["a"] * 3000, ["a"] * 3000)
            turn % 5 or publisher.flush()
    assert os.wait()[1] == 0
""")
    assert tally(store) == {"a": sum(map(int, done.stdout.split()))}


def test_flushing_in_a_handler_and_going_on_counts_each_row_once(run, store):
    done = run("""
publisher = store.publish("m", matrix, every="10ms")
matrix.update(["a"] * 3000, ["a"] * 3000)
flushes = []

def flush(*_):
    publisher.flush()
    assert store.read("m").compute().count == matrix.compute().count
    flushes.append(signal.setitimer(signal.ITIMER_REAL, 0.003 * (len(flushes) < 40)))

signal.signal(signal.SIGALRM, flush)
flush()
while len(flushes) <= 40:
    matrix.update(["a"] * 3000, ["a"] * 3000)
print(matrix.compute().count)
""")
    assert tally(store) == {"a": int(done.stdout)}


def test_a_close_in_a_handler_that_is_itself_interrupted_counts_each_row_once(store, monkeypatch):
    matrix, put, freed = se.ConfusionMatrix(), store._backend.put, threading.Event()
    publisher = store.publish("m", matrix, every="1h")
    monkeypatch.setattr(store._backend, "put", lambda *write: freed.wait() and put(*write))
    with pytest.raises(TimeoutError):
        publisher._publish(closing=False, patience=0.2)  # The sending thread is now stuck on a write.
    matrix.update("a", "a")
    with monkeypatch.context() as patch, pytest.raises(TimeoutError):
        patch.setattr(publisher._unpublished, "take", Mock(side_effect=RuntimeError))  # As in mid-update.
        publisher._close(patience=0)
    threading.Timer(0.2, freed.set).start()
    publisher.close()
    assert tally(store) == {"a": 1}
