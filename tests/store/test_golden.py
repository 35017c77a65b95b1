"""A store of format 2 opens whole, and can be carried on. The integrations rerun these on Redis and S3.

Its file is never made again. In "service", each publisher counted a label that says what became of it.
"""

import hashlib
import zlib

import msgpack
import pytest
from sklearn.metrics import confusion_matrix, roc_auc_score

import streameval as se
from tests.fuzz import golden
from tests.store.test_store import NEVER, keys, rows_of, tally

SERVICE = {"forgotten": 2, "folded": 3, "returned": 4, "closed": 5, "totalled": 11, "previewed": 7}
SHARDS = {  # Each writer's rows and position.
    0: (2, 2**40),
    "Part/1": (3, "17-0"),
    "x" * 300: (4, b"\0\xff"),
    "é": (5, {"topic": [1, 2.5], 3: None}),
    "plain": (6, None),
}
VERSIONS = {"04f66e9e9da7": 0.5, "c5ab72a357a2": 0.7, "591595d1e845": 0.9}  # Each one's threshold.


@pytest.fixture
def store(tmp_path):
    return se.Store(tmp_path / "store")


def load(store, *stems):
    for folder, values in golden("store-2").items():
        for key, value in values.items() if not stems or folder.partition(".")[0] in stems else ():
            store._backend.put(folder, key, value)


def test_the_golden_store_reads_the_same_before_and_after_compacting(store):
    load(store)
    names = ["Eval 1", "deleting", "restored", "rows", "service", "versions", "widened", "window"]
    assert store.names() == names
    assert [(each.state, each.folded) for each in store.writers("service")] == [
        ("compacted", 3),
        *[("running", 0)] * 3,
        ("closed", 0),
    ]
    assert [each.restored for each in store.writers("restored")] == [True]
    for _ in range(2):
        assert store.read("service", expect=6) and tally(store, "service") == SERVICE
        assert store.read("Eval 1", expect=5).compute().count == 20
        assert tally(store, "restored") == {"restored": 3}
        assert store.read("rows").compute().accuracy() == 1
        assert store.read("widened").compute().matrix.tolist() == [[2, 0, 0], [2, 0, 0], [1, 0, 0]]
        shops = store.read("window").compute(end="latest")
        assert shops.key_names == ("shop",) and list(shops) == ["a", "b"]
        assert shops.total.roc_auc() == roc_auc_score([0, 1, 0, 1], [0.1, 0.35, 0.4, 0.8])
        assert [version.id for version in store.versions("versions")] == list(VERSIONS)
        for version, threshold in VERSIONS.items():
            expected = confusion_matrix([1, 1, 1, 0], [s >= threshold for s in (0.6, 0.8, 0.95, 0.55)])
            assert store.read("versions", version=version).compute().matrix.tolist() == expected.tolist()
        for name in names:
            store.compact(name)
    # A process had asked for the version with the threshold 0.7 to be deleted, and died.
    assert store.read("deleting").compute().matrix.tolist() == [[0, 0], [0, 2]]


def test_the_golden_store_is_added_to(store):
    load(store, "service", "versions", "%45val%201")
    with store.publish("service", matrix := se.ConfusionMatrix(), every=NEVER):
        matrix.update("new", "new")
    assert tally(store, "service") == SERVICE | {"new": 1}

    with store.publish("versions", matrix := se.ConfusionMatrix(threshold=0.7), every=NEVER):
        matrix.update(1, 0.8)
    assert store.read("versions", version="c5ab72a357a2", expect=2).compute().count == 5

    for writer, (rows, position) in SHARDS.items():
        counts, found = store.resume("Eval 1", se.ConfusionMatrix(), writer=writer)
        assert (counts.compute().count, found) == (rows, position)
        store.write("Eval 1", rows_of("again"), writer=writer)
    assert tally(store, "Eval 1") == {"again": 5}


def test_records_are_written_as_the_protocol_says(store, clock):
    def fields(folder, key):
        (value,) = store._backend.get(folder, [key])
        assert zlib.crc32(value[4:]).to_bytes(4, "little") == value[:4]
        version, own_key, *rest = msgpack.unpackb(value[4:])
        assert (version, own_key) == (2, key)
        return rest

    state, now = rows_of("a").to_bytes(), clock.now
    header = msgpack.unpackb(state)
    digest = hashlib.sha256(msgpack.packb([header["kind"], header["settings"]])).hexdigest()[:12]
    store.write("M", rows_of("a"), writer="é", position=[7])
    (key,) = keys(store, "%4D.writers")
    assert fields("%4D.writers", key) == ["é", now, state, digest, now, True, 0.0, False, False, b"\x91\x07"]
    assert (key[:7], key[-1]) == ("%C3%A9.", "s")
    assert store._backend.get("%4D.numbers", ["%C3%A9"]) == [b"%d 1" % int(key[7:-1], 16)]

    with store.publish("m", matrix := se.ConfusionMatrix(), every=NEVER) as publisher:
        publisher.flush()
        matrix.update("a", "a")
    idle, heartbeat, _, last = keys(store)
    stem, record = last.partition(".")[0], [now, state, digest, now, True, 3600.0, True, False, b""]
    assert [idle, heartbeat, last] == [f"{stem}.000000000000{end}" for end in ("0h", "1h", "2i")]
    assert fields("m.writers", heartbeat) == [publisher.id, now, b"", "", None, False, *record[5:]]
    assert fields("m.writers", last) == [publisher.id, *record]

    store.compact("m")
    folded_at, sums, forgotten, marks = fields("m.folds", *keys(store, "m.folds"))
    assert (sums, forgotten) == ([["compacted", *record]], {})
    assert msgpack.unpackb(marks) == {stem: [2, folded_at, digest]}
