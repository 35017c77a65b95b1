"""What publishers write and tidy over time, on a folder whose clock the tests move."""

import os
import random
from pathlib import Path

import numpy as np
import pytest

import streameval as se
from streameval.store.backends import Folder
from tests.store.test_store import eventually, keys, kill, publish_and_close, rows_of, tally

DAY = 86_400


class Watched(Folder):
    """It stamps files by the stopped clock plus `lead`, counts the bytes that pass, and can be cut off."""

    def __init__(self, path, clock):
        super().__init__(path)
        self.clock, self.lead, self.written, self.fetched, self.fate = clock, 0, [], [], None

    def put(self, folder, key, value):
        if self.fate != "dropped":
            super().put(folder, key, value)
            os.utime(os.path.join(self.location, folder, key), (self.clock.now + self.lead,) * 2)
            self.written.append(len(value))
        if self.fate:
            raise ConnectionError(self.fate)

    def get(self, folder, keys):
        values = super().get(folder, keys)
        self.fetched += [len(value) for value in values if value]
        return values


@pytest.fixture
def connect(tmp_path, clock):
    def connect():
        store = se.Store(tmp_path)
        store._backend = Watched(str(tmp_path), clock)
        return store

    return connect


@pytest.fixture
def store(connect):
    return connect()


def files(store):
    return [file.stat().st_size for file in Path(store.location).rglob("*") if file.is_file()]


def test_a_year_of_restarts_and_kills_needs_no_upkeep(store, connect, clock):
    chance, days = random.Random(0), []
    for _ in range(365):
        for _ in range(2):
            window = se.Window(se.ConfusionMatrix(2), span="7d", step="1d")
            publisher = store.publish("m", window, every="1h")
            window.update([0, 1, 1], [0, 1, 0])
            publisher.flush()
            kill(publisher) if chance.random() < 0.5 else publisher.close()
        reader = connect()
        total = reader.read("m", expect=2 * len(days) + 2)
        assert total.compute().count == 6 * min(len(days) + 1, 7)
        days.append((len(files(store)), sum(files(store)), len(reader._backend.fetched)))
        clock.now += DAY
    assert total.expired == 6 * (365 - 7)
    assert (np.max(days[300:], axis=0) <= 1.05 * np.max(days[40:100], axis=0)).all()


def test_a_burst_of_restarts_is_folded_but_for_the_last_few(store):
    for _ in range(100):
        publish_and_close(store, "a")
    assert tally(store) == {"a": 100}
    assert 10 < len(store.writers("m")) <= 22


def test_killed_publishers_are_folded_once_they_are_silent(store, clock):
    for _ in range(5):
        publisher = store.publish("m", matrix := se.ConfusionMatrix(), every="1h")
        matrix.update("a", "a")
        publisher.flush()
        kill(publisher)
    clock.now += 2 * 3600
    assert (store.compact("m"), {writer.silent for writer in store.writers("m")}) == (0, {False})
    clock.now += 2 * 3600
    assert ({writer.silent for writer in store.writers("m")}, store.compact("m")) == ({True}, 5)
    assert (tally(store), keys(store)) == ({"a": 5}, [])


@pytest.mark.parametrize("fate", [None, "dropped", "no reply"])
@pytest.mark.parametrize("days", [1, 29.5, 100])
def test_a_publisher_that_was_cut_off_and_folded_comes_back(store, connect, clock, caplog, fate, days):
    own, matrix = connect(), se.ConfusionMatrix()
    with own.publish("m", matrix, every="1h") as publisher:
        matrix.update("before", "before")
        publisher.flush()
        matrix.update("in doubt", "in doubt")
        if fate:
            own._backend.fate = fate
            with pytest.raises(OSError, match=fate):
                publisher.flush()
        for pause in 0.5, days - 0.5:
            clock.now += pause * DAY
            publish_and_close(store, "other")
            store.compact("m")
        assert keys(store) == []
        own._backend.fate = None
        for _ in range(20):
            matrix.update("after", "after")
            publisher.flush()
        assert [writer.id for writer in store.writers("m")] == ["compacted", publisher.id]
    expected = {"before": 1, "in doubt": 1, "other": 2, "after": 20}
    if days > 30 and fate:  # The fold has forgotten it, and cannot say whether that write arrived.
        eventually(lambda: "of 1 rows, is not repeated" in caplog.text)
        if fate == "dropped":
            del expected["in doubt"]
    assert tally(store) == expected


def test_a_large_state_costs_its_writer_and_its_reader_only_what_is_new(store, connect, clock):
    random, reader = np.random.default_rng(0), connect()
    window = se.Window(se.ConfusionMatrix(1000), span="1h", step="1m")
    with store.publish("m", window, every="1h") as publisher:
        window.update(*random.integers(1000, size=(2, 300_000)))
        publisher.flush()
        size, written = len(window.to_bytes()), store._backend.written
        for _ in range(10):  # Past the first total.
            window.update(1, 1)
            publisher.flush()
        reader.read("m"), reader.read("m")
        written.clear(), reader._backend.fetched.clear()
        for _ in range(20):
            window.update(*random.integers(1000, size=(2, 100)))
            publisher.flush()
            assert reader.read("m") == window
        assert max(sum(written), sum(reader._backend.fetched)) < size / 50

        publisher.flush()
        written.clear()
        before = keys(store)
        publisher.flush()
        assert (len(written), keys(store)) == (1, before)
        assert written[0] < 200


def test_one_publishers_keys_stay_few(store):
    with store.publish("m", matrix := se.ConfusionMatrix(), every="1h") as publisher:
        for _ in range(100):
            matrix.update("a", "a")
            publisher.flush()
            assert len(keys(store)) <= 10
        assert store.read("m", writer=publisher.id) == rows_of("a", 100)


@pytest.mark.parametrize(
    ("build", "options"),
    [
        (lambda classes: se.Clustered(se.ConfusionMatrix(classes), buckets=16), {}),
        (lambda classes: se.Clustered(se.ConfusionMatrix(classes)), {"unit": [5, 5, 6]}),
        (
            lambda classes: se.Grouped(se.Window(se.ConfusionMatrix(classes), span="5m", step="1m")),
            {"group": "g"},
        ),
        (lambda classes: se.Collection(b=se.ConfusionMatrix(classes), a=se.ConfusionMatrix()), {}),
    ],
)
def test_increments_add_up_to_the_accumulator_within_wrappers(store, clock, build, options):
    with store.publish("m", fewer := build(["a", "c"]), every="1h") as publisher:
        more = build(["a", "b", "c"])
        for _ in range(20):
            clock.now += 60
            for accumulator in fewer, more:
                accumulator.update(["a", "c", "c"], ["a", "a", "c"], **options)
            publisher.flush()
    assert store.read("m") == fewer
    with store.publish("m", redeployed := more.empty_copy()):
        redeployed.update(["b"] * 3, ["c"] * 3, **options)
    store.compact("m")
    assert store.read("m") == more + redeployed


def test_groups_that_come_and_go_never_pass_the_limit_together(store, clock):
    window = se.Window(se.Grouped(se.ConfusionMatrix(2), max_groups=3), span="2m", step="1m")
    with store.publish("m", window, every="1h") as publisher:
        for minute in range(30):
            clock.now += 60
            window.update(1, 1, group=minute)
            publisher.flush()
            assert store.read("m") == window


def test_a_clock_that_is_ahead_is_named_and_displaces_nothing(store, connect, clock):
    def window():
        return se.Window(se.ConfusionMatrix(2), span="1m", step="1s")

    ones, back = np.ones(60, int), np.arange(60)
    with store.publish("m", current := window(), every="1h"):
        current.update(ones, ones, time=clock.now - back)
    fast, start = connect(), clock.now
    clock.now, fast._backend.lead = start + 3600, -3600
    with fast.publish("m", early := window(), every="1h") as publisher:
        early.update(ones, 1 - ones, time=clock.now - back)
    clock.now = start
    assert {writer.id: writer.ahead for writer in store.writers("m") if writer.ahead} == {publisher.id: 3600}
    assert f"{publisher.id!r} (3,600 s)" in store.catalog("m").remarks()[0]
    assert (store.read("m").compute().count, store.read("m").compute().accuracy()) == (60, 1)

    clock.now = start + 3600
    assert fast.compact("m") == 2
    clock.now = start
    assert (store.read("m").compute().count, store.read("m").compute().accuracy()) == (60, 1)


def test_a_version_that_was_rolled_back_is_no_longer_the_latest(store, clock):
    main, canary = se.ConfusionMatrix(threshold=0.5), se.ConfusionMatrix(threshold=0.7)
    with store.publish("m", main, every="1h") as publisher:

        def latest_after(seconds):
            clock.now += seconds
            main.update(1, 0.6)
            publisher.flush()
            return store.read("m", version="latest").empty_copy()

        latest_after(0)
        clock.now += 1
        with store.publish("m", canary, every="1h") as trial:
            canary.update(1, 0.6)
            trial.flush()
            assert latest_after(600) == canary.empty_copy()
        assert latest_after(600) == main.empty_copy()
