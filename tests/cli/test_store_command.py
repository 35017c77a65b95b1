"""`streameval store`, and `show` on a name with several versions."""

import pytest

import streameval as se
from tests.command import refusal, report, run


@pytest.fixture
def store(tmp_path):
    store = se.Store(tmp_path)
    with store.publish("fraud", old := se.ConfusionMatrix(threshold=0.5)):
        old.update([1, 1], [0.6, 0.6])
    new = se.ConfusionMatrix(threshold=0.7)
    new.update(1, 0.6)
    store.write("fraud", new, writer="\x1b[31m", position={0: 17})
    store.write("other", new, writer="w")
    return store


def test_show_reads_the_newest_version_and_lists_the_others(store, tmp_path):
    old, new = store.versions("fraud")
    shown = report("show", tmp_path, "--name fraud")
    assert (shown["count"], shown["metrics"]["accuracy"]) == (1, 0)
    assert f"version {new.id}, the newest" in shown["notes"][0]
    assert f"Not shown: version {old.id}" in run("show", tmp_path, "--name fraud").stdout
    assert report("show", tmp_path, f"--name fraud --version {old.id}")["count"] == 2
    assert report("show", tmp_path, f"--name fraud --writer {old.writers[0]}")["count"] == 2
    assert "has no version 'x'" in refusal("show", tmp_path, "--name fraud --version x")


def test_list(store, tmp_path):
    listed = report("store list", tmp_path)
    assert [writer["state"] for writer in listed["fraud"]["writers"]] == ["closed", "shard"]
    assert [version["id"] for version in listed["fraud"]["versions"]] == [
        v.id for v in store.versions("fraud")
    ]
    next((tmp_path / "other.writers").iterdir()).write_bytes(b"junk")
    done = run("store list", tmp_path)
    assert done.exit_code == 2
    for words in "threshold=0.5", r"writer \x1b[31m: shard", "at position {0: 17}", "other: damaged keys":
        assert words in done.stdout


def test_compact_and_delete(store, tmp_path):
    assert run("store compact", tmp_path).stdout == "fraud: folded 1\nother: folded 0\n"
    assert "--name" in refusal("store delete", tmp_path)
    assert "has no 'fruad'" in refusal("store delete", tmp_path, "--name fruad")
    assert "by 'nobody'" in refusal("store delete", tmp_path, "--name fraud --writer nobody")
    assert run("store delete", tmp_path, "--name fraud --version latest").exit_code == 0
    assert store.read("fraud").compute().count == 2
    assert run("store delete", tmp_path, "--name other --writer w").exit_code == 0
    assert run("store delete", tmp_path, "--name fraud").exit_code == 0
    assert run("store list", tmp_path).stdout == "The store is empty.\n"
