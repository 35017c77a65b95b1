import numpy as np
import pytest

import streameval as se
from tests.command import refusal, report, run

ROW = np.arange(2000)


@pytest.fixture
def states(tmp_path):
    """B finds a tenth more of the north's rows."""
    paths = tmp_path / "a.state", tmp_path / "b.state"
    for path, found in zip(paths, (ROW % 20 < 12, (ROW % 20 < 12) | (ROW % 20 == 13)), strict=True):
        counts = se.Clustered(se.Grouped(se.ConfusionMatrix(2), by="region"))
        counts.update(np.ones(2000, int), found, group=np.where(ROW % 2, "north", "south"))
        counts.save(path)
    return paths


def test_a_gate_needs_the_whole_interval(states, tmp_path):
    found = report(
        "compare", *states, "--metric recall --require 'recall>0.03' --html", tmp_path / "page.html"
    )
    (recall,), (gate,) = found["comparisons"], found["gates"]
    assert recall["difference"] == pytest.approx(0.05) and recall["paired"]
    assert gate["interval"] == [recall["low"], recall["high"]]
    assert "b - a is 0.05" in (tmp_path / "page.html").read_text()
    assert run("compare", *states, "--require 'recall>0.045'").exit_code == 1
    assert run("compare", *states, "--require 'recall>0.045' --level 0.5").exit_code == 0


def test_a_gate_on_each_group(states):
    result = run("compare", *states, "--require-each 'recall>0'")
    assert result.exit_code == 1 and "in group 'south'" in result.stdout and "north" not in result.stdout
    assert run("compare", *states, "--require-each 'recall>-0.02'").exit_code == 0


def test_names_in_a_store(states, tmp_path):
    store = se.Store(tmp_path / "store")
    for name, path in zip(("old", "new"), states, strict=True):
        store.write(name, se.load(path), writer="test")
    assert report("compare old new --store", tmp_path / "store") == report("compare", *states)
    assert "has no 'newer'" in refusal("compare old newer --store", tmp_path / "store")


def test_a_gate_on_a_gap(states):
    (gate,) = report("show", states[1], "--require 'region/gap/recall<0.2'")["gates"]
    assert gate["value"] == pytest.approx(0.1)
    assert "did you mean" in refusal("compare", *states, "--metric recal")
