"""What every store guarantees. These run on a folder here, and on Redis and S3 among the integrations."""

import logging
import multiprocessing
import os
import pickle
import queue
import random
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pytest
from sklearn.metrics import confusion_matrix

import streameval as se

NEVER = "1h"
fork = multiprocessing.get_context("fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def store(tmp_path):
    return se.Store(tmp_path / "store")


@pytest.fixture
def effort():
    """How many rounds the races get; servers get fewer."""
    return 30


def rows_of(label, rows=1):
    """Each writer counts a label of its own, so a total shows whose rows were lost or doubled."""
    matrix = se.ConfusionMatrix()
    matrix.update([label] * rows, [label] * rows)
    return matrix


def tally(store, name="m"):
    snapshot = store.read(name).compute()
    return dict(zip(snapshot.labels, snapshot.matrix.diagonal().tolist(), strict=True))


def publish_and_close(store, label, rows=1):
    matrix = se.ConfusionMatrix()
    with store.publish("m", matrix, every=NEVER):
        matrix.merge(rows_of(label, rows))


def keys(store, folder="m.writers"):
    return sorted(key for key in store._backend.keys(folder) if not key.startswith("."))


def kill(publisher):
    """Stop it where it is, as `kill -9` would, and free its threads."""
    publisher._sender.finished = True
    publisher._tasks.put((False, queue.SimpleQueue()))


def eventually(holds):
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(KeyError, OSError):
            if holds():
                return
        time.sleep(0.01)
    assert holds()


def run_script(store, code):
    """Run `code` in a new interpreter, in which `store` is ours."""
    prelude = "import pickle, sys, streameval as se; store = pickle.load(sys.stdin.buffer)\n"
    done = subprocess.run(
        [sys.executable, "-c", prelude + code], input=pickle.dumps(store), capture_output=True, timeout=120
    )
    assert done.returncode == 0, done.stderr.decode()
    return done.stderr.decode()


def test_shards_add_up_and_a_retry_replaces(store):
    truth, predicted = [0, 1, 2, 2, 1, 0, 2], [0, 2, 2, 1, 1, 0, 2]
    for shard in [0, 1, 2, 1, "1"]:
        matrix = se.ConfusionMatrix(3)
        matrix.update(truth[int(shard) :: 3], predicted[int(shard) :: 3])
        store.write("eval", matrix, writer=shard)
    assert store.compact("eval") == 0
    assert (
        store.read("eval", expect=3).compute().matrix.tolist() == confusion_matrix(truth, predicted).tolist()
    )
    assert [(writer.id, writer.closed) for writer in store.writers("eval")] == [(id, True) for id in "012"]
    for wrong in (2, 4):
        with pytest.raises(se.MergeError, match=f"expected {wrong} writers of 'eval' .* found 3"):
            store.read("eval", expect=wrong)


def test_an_unknown_name(store):
    assert (store.names(), store.writers("m"), store.compact("m"), store.delete("m")) == ([], [], 0, None)
    with pytest.raises(KeyError, match="nothing has been written to 'm'"):
        store.read("m")


def test_names_and_writers_are_text(store):
    texts = [
        "a",
        "A",
        "%41",
        "a/b",
        "..",
        "../out",
        "/abs",
        "*",
        "[ab]?",
        "a.writers",
        ".x",
        "é 猫\n",
        "a\\b\0",
    ]
    for text in texts:
        store.write(text, rows_of(text.strip("\0")), writer="w")
        store.write("all", rows_of("x"), writer=text)
    long_ids = ["s3://bucket/" + "x" * 400 + end for end in "12"]
    for text in long_ids:
        store.write("all", rows_of("x"), writer=text)
    assert store.names() == sorted([*texts, "all"])
    assert sorted(writer.id for writer in store.writers("all")) == sorted(texts + long_ids)
    store.delete("*")
    assert store.names() == sorted({*texts, "all"} - {"*"})
    assert all(tally(store, text) == {text.strip("\0"): 1} for text in texts if text != "*")


def test_damaged_keys_name_their_writers_and_can_be_deleted(store):
    for writer in ["good", "Cut/1", "flipped"]:
        store.write("m", rows_of("x"), writer=writer)
    backend = store._backend
    cut, flipped, good = keys(store)
    values = backend.get("m.writers", [cut, flipped, good])
    backend.put("m.writers", cut, values[0][:-9])
    backend.put("m.writers", flipped, values[1].replace(b"labels", b"lapels"))
    backend.put("m.writers", good.replace("good", "backup"), values[2])
    with pytest.raises(se.StateError, match=r"'Cut/1' .*'backup' \(it is a copy of 'good'\), 'flipped'"):
        store.read("m")
    for writer in ["Cut/1", "backup", "flipped"]:
        store.delete("m", writer=writer)
    assert tally(store) == {"x": 1}
    store.delete("m")
    assert store.names() == []


def test_files_that_are_not_ours_are_ignored(store):
    publish_and_close(store, "a")
    store.compact("m")
    for folder in "m.writers", "m.folds", "other.writers":
        for stranger in "Thumbs.db", "desktop.ini", "notes":
            store._backend.put(folder, stranger, b"mine")
    assert (store.names(), tally(store), store.compact("m")) == (["m"], {"a": 1}, 0)


def test_a_publisher_from_start_to_close(store):
    matrix = se.ConfusionMatrix()
    with store.publish("m", matrix, every="10ms") as publisher:
        eventually(lambda: store.read("m").is_empty)
        matrix.update("a", "a")
        eventually(lambda: tally(store) == {"a": 1})
        assert [(writer.id, writer.closed) for writer in store.writers("m")] == [(publisher.id, False)]
        for refused in (matrix.reset, matrix.drain, lambda: store.publish("other", matrix)):
            with pytest.raises(RuntimeError):
                refused()
        assert store.compact("m") == 0
        matrix.update("a", "a")
    matrix.update("a", "a")
    publisher.close()
    assert tally(store) == {"a": 2}
    assert [writer.closed for writer in store.writers("m")] == [True]
    with pytest.raises(ValueError, match="counted twice"):
        store.publish("m", matrix)
    matrix.reset()
    assert matrix.is_empty


def test_restarts_do_not_pile_up(store):
    store.write("m", rows_of("shard"), writer="compacted")
    for generation in (1, 2):
        for _ in range(3):
            publish_and_close(store, "restarted")
        before = store.read("m", expect=1 + 3 * generation)
        assert (store.compact("m"), store.compact("m")) == (3, 0)
        assert store.read("m", expect=1 + 3 * generation) == before
    store.write("m", rows_of("shard", 2), writer="compacted")
    assert tally(store) == {"restarted": 6, "shard": 2}
    assert [writer.folded for writer in store.writers("m")] == [6, 0]
    assert len(keys(store)) == len(keys(store, "m.folds")) == 1


def test_a_last_write_that_arrives_again_after_compaction(store, monkeypatch):
    matrix, put = rows_of("a").empty_copy(), store._backend.put
    publisher = store.publish("m", matrix, every=NEVER)
    publisher.flush()
    matrix.update("a", "a")

    def put_but_lose_the_reply(*arguments):
        put(*arguments)
        raise OSError("timed out")

    with monkeypatch.context() as patch, pytest.raises(OSError, match="timed out"):
        patch.setattr(store._backend, "put", put_but_lose_the_reply)
        publisher.close()
    assert store.compact("m") == 1
    publish_and_close(store, "b")
    assert store.compact("m") == 1
    publisher.close()
    assert tally(store) == {"a": 1, "b": 1}
    store.compact("m")
    assert tally(store) == {"a": 1, "b": 1}
    assert keys(store) == []


def test_exit_closes_the_publishers_of_a_process_and_its_forks(store):
    errors = run_script(
        store,
        """
import multiprocessing, os, threading, time
matrix = se.ConfusionMatrix()
store.publish("m", matrix, every="1h")
matrix.update("parent", "parent")
for label in ["fork", None]:
    if os.fork() == 0:
        label and matrix.update(label, label)
        sys.exit()
    os.wait()
worker = multiprocessing.get_context("fork").Process(target=matrix.update, args=("worker", "worker"))
worker.start()
worker.join()
threading.Timer(0.2, matrix.update, ("late", "late")).start()
""",
    )
    assert "Publisher" not in errors and "Traceback" not in errors
    assert tally(store) == {"parent": 1, "fork": 1, "worker": 1, "late": 1}
    assert [writer.closed for writer in store.writers("m")] == [True] * 3  # An idle fork leaves no key.


def test_an_outage_never_reaches_update(store, monkeypatch, caplog):
    matrix, stuck, freed = se.ConfusionMatrix(), threading.Event(), threading.Event()

    def hang_then_fail(*arguments):
        stuck.set()
        freed.wait()
        raise OSError("no route")

    with store.publish("m", matrix, every="10ms"), caplog.at_level(logging.WARNING):
        with monkeypatch.context() as patch:
            patch.setattr(store._backend, "put", hang_then_fail)
            stuck.wait()
            matrix.update("a", "a")
            freed.set()
            eventually(lambda: "will retry: no route" in caplog.text)
        eventually(lambda: "caught up" in caplog.text)
        assert tally(store) == {"a": 1}
    assert len(caplog.records) == 2


class Stepped:
    """A real backend that calls `pause` before it touches each key."""

    def __init__(self, backend, pause):
        self.backend, self.pause, self.location = backend, pause, backend.location

    def keys(self, folder):
        self.pause()
        return dict(self.backend.keys(folder))

    def get(self, folder, keys):
        return [self.pause() or self.backend.get(folder, [key])[0] for key in keys]

    def put(self, folder, key, value):
        self.pause()
        self.backend.put(folder, key, value)

    def delete(self, folder, keys):
        for key in keys:
            self.pause()
            self.backend.delete(folder, [key])

    def folders(self):
        return self.backend.folders()


def stepped(store, pause):
    twin = se.Store(".")
    twin._backend = Stepped(store._backend, pause)
    return twin


class Died(BaseException):
    pass


def test_a_compactor_that_dies_at_each_step(store):
    for last_step in count():
        store.delete("m")
        publish_and_close(store, "old")
        store.compact("m")
        publish_and_close(store, "a", 2)
        publish_and_close(store, "b", 3)
        steps = count()

        def die_in_the_end(steps=steps, last_step=last_step):
            if next(steps) == last_step:
                raise Died

        with suppress(Died):
            assert stepped(store, die_in_the_end).compact("m") == 2
            break
        assert tally(store) == {"old": 1, "a": 2, "b": 3}
        store.compact("m")
        assert tally(store) == {"old": 1, "a": 2, "b": 3}
        assert (keys(store), len(keys(store, "m.folds"))) == ([], 1)
    assert last_step > 15


def interleave(store, tasks, chance, between_steps, mortality=0.01):
    """Run `tasks` one key operation at a time, in a seeded order, with long stalls and sudden deaths."""
    turns, yielded, fate = [threading.Semaphore(0) for _ in tasks], threading.Semaphore(0), []
    alive = list(range(len(tasks)))

    def run(index):
        def pause():
            yielded.release()
            turns[index].acquire()
            if fate.pop():
                raise Died

        try:
            with suppress(Died):
                tasks[index](stepped(store, pause))
        finally:
            alive.remove(index)
            yielded.release()

    with ThreadPoolExecutor(len(tasks)) as pool:
        futures = [pool.submit(run, index) for index in list(alive)]
        for _ in tasks:
            yielded.acquire()
        current, faults = 0, []
        while alive:
            if current not in alive or chance.random() < 0.3:
                current = chance.choice(alive)
            fate.append(bool(faults) or chance.random() < mortality)
            turns[current].release()
            yielded.acquire()
            try:
                between_steps()
            except Exception as fault:
                faults.append(fault)
    for fault in faults + [future.exception() for future in futures]:
        if fault:
            raise fault


def test_compactors_readers_and_publishers_in_any_order(store, effort, monkeypatch):
    # `interleave` decides who runs next, so a pause before a retry would only waste time.
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    for seed in range(effort):
        chance, running, closed = random.Random(seed), [], []
        store.delete("m")
        for label in "abcde":
            matrix = se.ConfusionMatrix()
            running.append((label, matrix, store.publish("m", matrix, every=NEVER)))
            matrix.update(label, label)
            running[-1][2].flush()

        def truth(closed=closed):
            return {label: 1 + (label in closed) for label in "abcde"}

        def close_one(running=running, closed=closed):
            label, matrix, publisher = running.pop()
            matrix.update(label, label)
            publisher.close()
            closed.append(label)

        def between_steps(chance=chance, running=running):
            if running and chance.random() < 0.1:
                close_one()
            if chance.random() < (0.25 if effort > 10 else 0.1):
                assert tally(store) == truth()

        def read(twin):
            before, seen, after = truth(), tally(twin), truth()
            assert all(before[label] <= seen[label] <= after[label] for label in before)

        close_one()
        interleave(store, [lambda twin: twin.compact("m")] * 3 + [read] * 2, chance, between_steps)
        while running:
            close_one()
        store.compact("m")
        assert tally(store) == truth(), seed
        assert [writer.folded for writer in store.writers("m")] == [5]


def keep_restarting(store, label, started, published):
    for rows in count(1):
        matrix = se.ConfusionMatrix()
        with store.publish("m", matrix, every="1ms") as publisher:
            started.value = rows
            matrix.merge(ONE_ROW[label])
            publisher.flush()
        published.value = rows


def keep_compacting(store, *_):
    while True:
        store.compact("m")


ONE_ROW = {}


def test_kill_9_of_writers_and_compactors(store, effort):
    chance, processes, progress = random.Random(0), [], {}
    publish_and_close(store, "first")

    def start(target):
        label = f"process-{next(serial)}"
        ONE_ROW[label] = rows_of(label)
        progress[label] = fork.RawValue("q"), fork.RawValue("q")
        processes.append((target, fork.Process(target=target, args=(store, label, *progress[label]))))
        processes[-1][1].start()

    def kill(index):
        target, process = processes.pop(index)
        os.kill(process.pid, signal.SIGKILL)
        process.join()
        assert process.exitcode == -signal.SIGKILL
        return target

    def check():
        least = {label: published.value for label, (_, published) in progress.items()}
        seen = tally(store)
        for label, (started, _) in progress.items():
            assert least[label] <= seen.get(label, 0) <= started.value
        return seen

    serial = count()
    try:
        for target in [keep_restarting, keep_compacting] * 2:
            start(target)
        for _ in range(max(effort // 2, 6)):
            goal = sum(check().values()) + 2
            eventually(lambda goal=goal: sum(check().values()) >= goal)
            start(kill(chance.randrange(4)))
    finally:
        while processes:
            kill(0)
    before = check()
    store.compact("m")
    assert check() == before
    assert [writer for writer in store.writers("m") if writer.closed and not writer.folded] == []
