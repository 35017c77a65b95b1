"""Writers, compactors and readers in seeded random orders, with deaths, and writes that fail or come late."""

import random
from collections import Counter
from contextlib import suppress

import pytest

import streameval as se
from streameval.store import sender
from streameval.store.ledger import Ledger
from tests.store.test_store import interleave, keys, rows_of, tally

ALWAYS_SILENT = -10.0  # As `every`: compactors fold writers in the middle of their work.


@pytest.fixture
def store(tmp_path):
    return se.Store(tmp_path / "store")


@pytest.fixture
def effort():
    return 40


class Unreliable:
    """A backend whose writes may be dropped, lose their reply, or time out and arrive at any later moment."""

    def __init__(self, backend, chance, late):
        self.backend, self.chance, self.late = backend, chance, late

    def __getattr__(self, name):
        return getattr(self.backend, name)

    def put(self, *write):
        fate = self.chance.choices(["fine", "dropped", "no reply", "late"], [12, 1, 1, 2])[0]
        if fate in ("fine", "no reply"):
            self.backend.put(*write)
        if fate == "late":
            self.late.append(write)
        if fate != "fine":
            raise ConnectionError(fate)


def test_no_row_is_lost_or_counted_twice(store, effort, monkeypatch):
    monkeypatch.setattr(sender, "FEWEST_INCREMENTS", 2)
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    for seed in range(effort):
        check_one_history(store, f"m{seed}", random.Random(seed), check_each_step=effort > 30)


def check_one_history(store, name, chance, check_each_step):
    late, counted, confirmed = [], Counter(), Counter()

    def seen(reader):
        """Each writer's rows lie between those confirmed before the read and those counted after it."""
        least, found = confirmed.copy(), {}
        with suppress(KeyError):
            found = tally(reader, name)
        assert all(least[label] <= found.get(label, 0) <= counted[label] for label in counted), (name, found)
        return found

    def unreliable(twin):
        twin._backend = Unreliable(twin._backend, chance, late)
        return twin

    def publisher(label):
        def run(twin):
            ledger = Ledger(unreliable(twin)._backend, name)
            own = sender.Sender(ledger, label, se.ConfusionMatrix(), ALWAYS_SILENT, announce=True)
            for turn in range(40):
                if turn < 8 and chance.random() < 0.8:
                    counted[label] += 1
                    if chance.random() < 0.1:
                        with suppress(ConnectionError):
                            own.send_preview(rows_of(label))
                            confirmed[label] = counted[label]
                    own.add(rows_of(label))
                with suppress(ConnectionError):
                    own.send(closing=turn >= 8)
                    confirmed[label] = counted[label]
                if own.finished:
                    return

        return run

    def consumer(twin):
        unreliable(twin)
        for _ in range(4):
            counted["shard"] += 1
            with suppress(ConnectionError):
                twin.write(name, rows_of("shard", counted["shard"]), writer="shard")
                confirmed["shard"] = counted["shard"]

    def compactor(twin):
        unreliable(twin)
        for _ in range(4):
            with suppress(ConnectionError, TimeoutError):
                twin.compact(name)

    def reader(twin):
        for _ in range(4):
            seen(twin)

    def between_steps():
        if late and chance.random() < 0.05:
            store._backend.put(*late.pop(chance.randrange(len(late))))
        if chance.random() < (0.3 if check_each_step else 0.02):
            seen(store)

    tasks = [publisher("a"), publisher("b"), consumer, compactor, compactor, reader]
    interleave(store, tasks, chance, between_steps, mortality=0.004)
    for write in late:
        store._backend.put(*write)
        seen(store)
    before = seen(store)
    store.compact(name)
    assert seen(store) == before
    assert len(keys(store, f"{name}.folds")) <= 1
