"""The snapshot of a new kind, defined here and nowhere else."""

import math
import pickle

import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import stats

import streameval as se
from streameval.cli.gates import Gate
from streameval.cli.json_text import to_document
from streameval.integrations._findings import Findings
from streameval.integrations.prometheus import _of_snapshot
from streameval.snapshots import CollectionSnapshot, GroupedSnapshot, TableSnapshot
from streameval.state.entries import Entries


class MissesSnapshot(TableSnapshot):
    """Rows by how far off they were, from 0 to `farthest`; and words by their length."""

    @se.metric(range=(0, math.inf))
    def words(self):
        return self.tables[1].weight.sum()

    @se.metric(direction="higher", range=(0, 1))
    def near(self):
        """The share of rows that were off by one at most."""
        (distance,), weight = self.tables[0].coords, self.tables[0].weight
        return float(weight[distance <= 1].sum()) / float(weight.sum())

    def extreme_cells(self):
        return [(0,), (self.farthest,)]


class UndirectedSnapshot(TableSnapshot):
    @se.metric(range=(0, 5))
    def distance(self):
        return np.average(self.tables[0].coords[0], weights=self.tables[0].weight)


def table(distances):
    cells, rows = np.unique(np.array(distances, int), return_counts=True)
    return Entries((cells,), rows[:, None])


def misses(distances):
    return MissesSnapshot((table(distances), table([3] * 7)), None, farthest=5)


SOME = [0] * 20 + [1] * 10 + [4] * 10


def test_names_and_values():
    m = pickle.loads(pickle.dumps(misses(SOME)))
    assert m.to_dict() == {"count": 40, "words": 7, "near": 0.75}
    assert m.headlines() == ["near", "words"]
    assert math.isnan(misses([])["near"]) and "0 rows" in misses([]).to_html()


@pytest.mark.parametrize(("distances", "near"), [(SOME, 30), ([0] * 40, 40), ([3] * 40, 0)])
def test_the_interval_is_that_of_the_function(distances, near):
    exact = tuple(stats.binomtest(near, 40).proportion_ci())
    assert misses(distances).interval("near") == pytest.approx(exact, abs=0.02)


def test_no_interval_is_made_up():
    assert np.isnan(misses(SOME).interval("words")).all()
    assert UndirectedSnapshot([table([2] * 9)]).interval("distance") == (0, 5)


def test_reports_plots_gates_json_and_series():
    m = misses(SOME)
    assert str(m).split() == ["40", "rows", "near", "0.7500", "words", "7"]
    assert "<dt>near</dt><dd>0.7500<small>95%" in m.to_html()
    assert list(m.plot(ax=Figure().subplots()).lines[0].get_xdata()) == [0.75, 7]
    nested = CollectionSnapshot({"a": GroupedSnapshot(["x"], lambda at: m, lambda: m)})
    assert [Gate(f"near>{limit}").judge(nested).holds for limit in (0.7, 0.8)] == [True, False]
    assert to_document(nested)["groups"][0]["metrics"]["near"] == 0.75
    samples = list(_of_snapshot(nested, True, Findings(0.0, {}, {}, {})))
    assert ("near", MissesSnapshot.near.__doc__, {"member": "a"}, 0.75) in samples


def test_groups_of_a_kind_with_no_direction_are_shown_by_size():
    groups = [UndirectedSnapshot([table([1] * rows)]) for rows in range(1, 23)]
    grouped = GroupedSnapshot(range(22), groups.__getitem__, lambda: groups[0])
    assert "The 20 largest of 22 groups" in str(grouped)
    assert "The 10 largest of 22 groups" in grouped.to_html()
