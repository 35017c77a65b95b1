"""Changes of settings, single writers, positions, and stores of format 1. The integrations rerun these."""

import zlib
from pathlib import Path

import msgpack
import pytest

import streameval as se
from tests.store.test_store import NEVER, eventually, keys, kill, publish_and_close, rows_of, tally


@pytest.fixture
def store(tmp_path):
    return se.Store(tmp_path / "store")


def deploy(store, accumulator, *rows, **options):
    with store.publish("m", accumulator, every=NEVER) as publisher:
        if rows:
            accumulator.update(*rows, **options)
    return publisher.id


def cut(threshold):
    return se.ConfusionMatrix(threshold=threshold)


@pytest.mark.parametrize("compacted", [False, True])
def test_a_canary_that_counted_nothing_changes_nothing(store, compacted):
    deploy(store, cut(0.5), [1, 0], [0.6, 0.6])
    before = store.read("m")
    deploy(store, cut(0.7))
    assert not compacted or store.compact("m") == 2
    assert store.read("m") == store.read("m", version="latest") == before
    assert len(store.versions("m")) == 1


@pytest.mark.parametrize("compacted", [False, True])
def test_versions_are_listed_read_and_deleted(store, compacted):
    first, second = deploy(store, cut(0.5), [1, 0], [0.6, 0.6]), deploy(store, cut(0.7), [1], [0.6])
    store.write("m", store.read("m", writer=first), writer="backfill")
    assert not compacted or store.compact("m") == 2
    old, new = store.versions("m")
    assert ("threshold=0.5" in old.settings, "threshold=0.7" in new.settings) == (True, True)
    assert old.first <= new.first <= new.last <= old.last
    assert (old.writers, new.writers) == (
        (("compacted", "backfill"), ("compacted",)) if compacted else ((first, "backfill"), (second,))
    )
    with pytest.raises(
        se.MergeError, match=f"2 versions: {old.id} .*'backfill'.*{new.id} .*threshold differs"
    ):
        store.read("m")
    assert store.read("m", version=old, expect=2).compute().matrix.tolist() == [[0, 2], [0, 2]]
    assert store.read("m", version="latest") == store.read("m", version=new.id, expect=1)
    assert store.read("m", version="latest").compute().matrix.tolist() == [[0, 0], [1, 0]]
    with pytest.raises(KeyError, match=f"no version 'v9'; it has '{old.id}', '{new.id}'"):
        store.read("m", version="v9")

    store.delete("m", version=new)
    assert store.read("m", expect=2).compute().count == 4
    deploy(store, cut(0.7), [0], [0.9])
    store.compact("m")
    assert store.read("m", version="latest", expect=1).compute().matrix.tolist() == [[0, 1], [0, 0]]
    for version in store.versions("m"):
        store.delete("m", version=version.id)
    assert store.names() == []


def test_a_fold_that_arrives_late_brings_no_deleted_version_back(store):
    deploy(store, cut(0.5), [1], [0.6])
    deploy(store, cut(0.7), [1], [0.6])
    store.compact("m")
    (key,) = keys(store, "m.folds")
    (value,) = store._backend.get("m.folds", [key])
    store.delete("m", version="latest")
    store._backend.put("m.folds", key, value)
    for _ in range(2):
        assert store.read("m").compute().accuracy() == 1
        store.compact("m")
    assert len(keys(store, "m.folds")) == 1


def test_a_redeploy_with_an_added_class_and_other_limits_is_the_same_version(store):
    def audit(labels, groups):
        return se.Grouped(se.ConfusionMatrix(labels), max_groups=groups)

    deploy(store, audit(["cat", "dog"], 5), ["cat", "dog"], ["dog", "dog"], group="x")
    deploy(store, audit(["bird", "cat", "dog"], 2), ["bird"], ["cat"], group="y")
    for _ in range(2):
        total = store.read("m", expect=2)
        assert total.empty_copy() == audit(["bird", "cat", "dog"], 5)
        assert total.compute().total.matrix.tolist() == [[0, 1, 0], [0, 0, 1], [0, 0, 1]]
        assert len(store.versions("m")) == 1
        store.compact("m")


def test_one_writer_is_read_and_deleted(store):
    ids = [deploy(store, se.ConfusionMatrix(), label, label) for label in "ab"]
    store.write("m", rows_of("c"), writer=7)
    assert (store.read("m", writer=ids[1]), store.read("m", writer=7)) == (rows_of("b"), rows_of("c"))
    store.delete("m", writer=ids[1])
    store.compact("m")
    for refused in store.read, store.delete:
        with pytest.raises(KeyError, match="has been compacted"):
            refused("m", writer=ids[0])
    assert (tally(store), store.read("m", writer="compacted")) == ({"a": 1, "c": 1}, rows_of("a"))
    store.delete("m", writer="compacted")
    assert tally(store) == {"c": 1}
    store.delete("m", writer=7)
    assert store.names() == []


def test_windows_of_rows_are_a_version_for_each_writer(store):
    for predicted in [1, 1, 1], [1, 1, 0]:
        deploy(store, se.Window(se.ConfusionMatrix(2), span=2, step=1), [0, 1, 1], predicted)
    for _ in range(2):
        with pytest.raises(se.MergeError, match="Window of rows cannot merge"):
            store.read("m")
        assert [store.read("m", version=each).compute().accuracy() for each in store.versions("m")] == [
            1,
            0.5,
        ]
        store.compact("m")


def test_a_position_is_kept_with_its_counts(store):
    assert store.resume("m", se.ConfusionMatrix(), writer="p") == (se.ConfusionMatrix(), None)
    for rows, position in enumerate([0, "1700000000-5", {3: 2**40, "orders": [b"\xff", None]}], 1):
        store.write("m", rows_of("a", rows), writer="p", position=position)
        assert [writer.position for writer in store.writers("m")] == [position]
        assert store.resume("m", se.ConfusionMatrix(), writer="p") == (rows_of("a", rows), position)
    with pytest.raises(se.MergeError, match="other settings"):
        store.resume("m", cut(0.5), writer="p")
    assert len(keys(store)) == 1


def test_a_running_publisher_restores_its_rows_and_says_so(store, caplog):
    matrix = se.ConfusionMatrix()
    publish_and_close(store, "gone")
    with store.publish("m", matrix, every="20ms") as publisher:
        matrix.update("a", "a")
        publisher.flush()
        store.delete("m")
        eventually(lambda: tally(store) == {"a": 1} and "keys removed" in caplog.text)
        matrix.update("a", "a")
    assert tally(store) == {"a": 2}
    assert [writer.restored for writer in store.writers("m")] == [True]


def test_keys_that_are_removed_just_before_a_heartbeat_are_restored_too(store, monkeypatch):
    matrix, put = se.ConfusionMatrix(), store._backend.put

    def put_after_deletion(*arguments):
        monkeypatch.undo()
        store.delete("m")
        put(*arguments)

    with store.publish("m", matrix, every=NEVER) as publisher:
        matrix.update("a", "a")
        publisher.flush()
        monkeypatch.setattr(store._backend, "put", put_after_deletion)
        publisher.flush()
    assert tally(store) == {"a": 1}


def test_a_store_that_was_emptied_is_an_outage(store):
    publish_and_close(store, "a")
    assert tally(store) == {"a": 1}
    store._backend.delete("m.writers", keys(store))
    for read in store.names, lambda: store.read("m"), lambda: store.writers("m"):
        with pytest.raises(OSError, match="emptied"):
            read()


def test_a_missing_increment_is_never_read_as_a_smaller_total(store):
    matrix = se.ConfusionMatrix()
    publisher = store.publish("m", matrix, every=NEVER)
    for _ in range(2):
        matrix.update("a", "a")
        publisher.flush()
    kill(publisher)
    publish_and_close(store, "b")
    store._backend.delete("m.writers", [key for key in keys(store) if publisher.id[-12:] in key][-2:-1])
    with pytest.raises(OSError, match=f"{publisher.id}' .* has lost some keys"):
        store.read("m")
    store.delete("m", writer=publisher.id)
    assert tally(store) == {"b": 1}


def test_a_store_of_format_1_opens_whole_and_is_added_to(store):
    golden = (Path(__file__).parents[1] / "golden" / "store-1.msgpack.z").read_bytes()
    for folder, files in msgpack.unpackb(zlib.decompress(golden)).items():
        for key, value in files.items():
            if store.location.startswith("redis"):  # Format 1 kept no times beside its keys.
                store._backend._connect().hset(f"streameval:{folder}", key, value)
                store._backend._connect().sadd("streameval", folder)
            else:
                store._backend.put(folder, key, value)
    assert store.names() == ["Eval 1", "canary", "rows", "service", "window"]
    for _ in range(2):
        assert store.read("service", expect=4) and store.read("Eval 1", expect=3).compute().count == 21
        assert tally(store, "service") == {"folded": 3, "closed": 4, "killed": 5}
        assert store.read("canary").compute().matrix.tolist() == [[0, 1], [1, 1]]
        assert store.read("window").compute(end="latest").total.roc_auc() == 0.75
        assert store.read("rows").compute().accuracy() == 1
        for name in store.names():
            store.compact(name)

    with store.publish("service", matrix := se.ConfusionMatrix(), every=NEVER):
        matrix.update("new", "new")
    for writer in "Part/1", "x" * 300:
        store.write("Eval 1", rows_of("again"), writer=writer)
    for _ in range(2):
        assert store.read("service", expect=5)
        assert tally(store, "service") == {"folded": 3, "closed": 4, "killed": 5, "new": 1}
        assert tally(store, "Eval 1") == {"shard": 6, "again": 2}
        store.compact("service"), store.compact("Eval 1")
