"""What is particular to a store in a folder, or needs checking on only one kind of store."""

import os
import pickle
import random
import signal
import subprocess
import sys
from datetime import timedelta

import numpy as np
import pytest

import streameval as se
from tests.fuzz import golden_records, mutated_record, use_store_or_refuse
from tests.store.test_store import (
    NEVER,
    eventually,
    fork,
    keys,
    publish_and_close,
    rows_of,
    run_script,
    tally,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")


@pytest.fixture
def store(tmp_path):
    return se.Store(tmp_path / "store")


def test_nothing_escapes_the_folder_and_strangers_are_left_alone(store, tmp_path):
    for text in ["..", "../x", str(tmp_path / "x"), "A", "a"]:
        store.write(text, rows_of("x"), writer=text)
    assert os.listdir(tmp_path) == ["store"]
    assert len({name.lower() for name in os.listdir(store.location) if name.endswith("writers")}) == 5
    for stranger in ["notes.txt", "a.writers/.DS_Store"]:
        (tmp_path / "store" / stranger).write_text("mine")
    assert len(store.names()) == 5
    assert tally(store, "a") == {"x": 1}


def test_one_broken_name_leaves_the_others_readable(store, tmp_path):
    store.write("m", rows_of("x"), writer="w")
    (tmp_path / "store" / "broken.writers").touch()
    assert (store.names(), tally(store)) == (["broken", "m"], {"x": 1})
    with pytest.raises(OSError, match=r"broken\.writers"):
        store.read("broken")


def test_a_store_stays_where_it_was_opened(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store = se.Store("metrics/")
    monkeypatch.chdir("/")
    pickle.loads(pickle.dumps(store)).write("m", rows_of("x"), writer="w")
    assert tally(store) == tally(se.Store(f"file://{tmp_path}/metrics")) == {"x": 1}


def test_a_file_url_is_percent_decoded(tmp_path):
    se.Store((tmp_path / "my métrics 100%").as_uri()).write("m", rows_of("x"), writer="w")
    assert tally(se.Store(tmp_path / "my métrics 100%")) == {"x": 1}


def test_a_file_that_a_reader_holds_is_replaced_once_it_is_let_go(store, monkeypatch):
    refusals, replace = [PermissionError(13, "Access is denied")] * 2, os.replace

    def as_on_windows(*paths):
        if refusals:
            raise refusals.pop()
        replace(*paths)

    monkeypatch.setattr(os, "replace", as_on_windows)
    store.write("m", rows_of("x"), writer="w")
    assert tally(store) == {"x": 1}


def test_ages(store, clock):
    store.write("m", rows_of("x"), writer="old")
    clock.now += 60
    with store.publish("m", se.ConfusionMatrix(), every=timedelta(hours=1)) as publisher:
        publisher.flush()
        clock.now += 5
        assert [writer[:5] for writer in store.writers("m")] == [
            (publisher.id, 5, False, 0, False),
            ("old", 65, True, 0, True),
        ]


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda store: store.read(""), ValueError, "1 to 240 bytes"),
        (lambda store: store.read("x" * 241), ValueError, "1 to 240 bytes"),
        (lambda store: store.read(7), TypeError, "is a string"),
        (lambda store: store.write("m", rows_of("x"), writer=None), ValueError, "writer="),
        (lambda store: store.write("m", rows_of("x"), writer=""), ValueError, "writer="),
        (lambda store: store.write("m", rows_of("x"), writer=0, position={1, 2}), ValueError, "position="),
        (lambda store: store.write("m", rows_of("x"), writer=0, position=(1, 2)), ValueError, "position="),
        (lambda store: store.delete("m", writer="a", version="latest"), ValueError, "not both"),
        (lambda store: store.delete("m", writer="a"), KeyError, "nothing has been written"),
        (lambda store: store.delete("m", version="latest"), KeyError, "no version"),
        (lambda store: store.publish("m", se.ConfusionMatrix(), every="0s"), ValueError, "every"),
        (lambda store: store.publish("m", se.ConfusionMatrix(), every="soon"), ValueError, "every"),
        (lambda store: se.Store(store.location, password="x"), TypeError, "no options"),
    ],
)
def test_refusals(store, call, error, words):
    with pytest.raises(error, match=words):
        call(store)
    assert store.names() == []


def test_a_lone_row_window_can_be_read(store):
    window = se.Window(se.ConfusionMatrix(2), span=2, step=1)
    with store.publish("m", window, every=NEVER):
        window.update([0, 1, 1], [1, 1, 1])
    assert store.read("m").compute().accuracy() == 1


def test_a_write_that_is_cut_short_keeps_the_old_value(store):
    store.write("m", rows_of("a"), writer="w")
    code = """
import resource
resource.setrlimit(resource.RLIMIT_FSIZE, (40, 40))
try:
    store.write("m", se.ConfusionMatrix(), writer="w")
except OSError as error:
    sys.stderr.write(str(error))
"""
    assert "File too large" in run_script(store, code)
    assert tally(store) == {"a": 1}
    assert len(os.listdir(f"{store.location}/m.writers")) == 1


def test_kill_9_in_mid_write_and_the_litter_it_leaves(store):
    large = se.ConfusionMatrix.from_counts(np.random.default_rng(0).integers(1, 2**40, size=(300, 300)))
    store.write("m", large, writer="w")

    def die_before_the_rename():
        os.fsync = lambda file: os.fstat(file).st_size > 10**5 and os.kill(os.getpid(), signal.SIGKILL)
        store.write("m", large + large, writer="w")

    process = fork.Process(target=die_before_the_rename)
    process.start()
    process.join()
    assert store.read("m", expect=1) == large
    folder = f"{store.location}/m.writers"
    (litter,) = set(os.listdir(folder)) - set(keys(store))
    os.utime(f"{folder}/{litter}", (0, 0))
    store.publish("m", large.empty_copy()).close()
    store.compact("m")
    assert len(os.listdir(folder)) == 1


def test_a_forked_child_publishes_by_itself(store):
    matrix, seen = se.ConfusionMatrix(), fork.Event()

    def child():
        matrix.update("child", "child")
        seen.wait(60)

    with store.publish("m", matrix, every="10ms"):
        matrix.update("parent", "parent")
        process = fork.Process(target=child)
        process.start()
        eventually(lambda: tally(store) == {"parent": 1, "child": 1})
        assert [writer.closed for writer in store.writers("m")] == [False, False]
        seen.set()
        process.join()
    assert tally(store) == {"parent": 1, "child": 1}


def test_a_reader_never_imports_numba(store):
    publish_and_close(store, "a")
    code = "import streameval as se, sys; s = se.Store(sys.argv[1]); s.compact('m'); s.read('m').compute()"
    subprocess.run(
        [sys.executable, "-c", f"{code}; assert 'numba' not in sys.modules", store.location], check=True
    )


def test_a_changed_record_gives_counts_or_an_error_that_the_manual_names():
    chance = random.Random(0)
    read = [use_store_or_refuse(mutated_record(data, chance)) for data in 2 * golden_records()]
    assert 10 < sum(read) < len(read) - 10
