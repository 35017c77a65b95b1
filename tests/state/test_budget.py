"""Groups of histograms level off in size, whatever the order of their rows."""

import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

import streameval as se
from streameval.kinds import curves
from streameval.state import blocks, part
from tests.score_shapes import ORDINARY
from tests.streams import close, counted, figures, uneven_batches

START = 1_700_000_000
GOLDEN_AUC = 0.8423579251604729  # Of its 900 rows, which release 0.1.0 kept exactly.
NESTINGS = {
    "alone": lambda kind: kind,
    "groups": se.Grouped,
    "window": lambda kind: se.Window(kind, span="6s", step="1s"),
    "window of groups": lambda kind: se.Window(se.Grouped(kind), span="6s", step="1s"),
    "groups of windows": lambda kind: se.Grouped(se.Window(kind, span="6s", step="1s")),
    "groups of windows of rows": lambda kind: se.Grouped(se.Window(kind, span=900, step=300)),
}


def long_window(steps, **settings):
    """With a budget that leaves 167 bins to each of so many steps."""
    with mock.patch.object(curves, "_SHARED_BINS", 167 * steps):
        return se.Window(se.Grouped(se.Curves(**settings)), span="100000s", step="1s")


def rows_of(count, steps, groups, seed=0):
    random = np.random.default_rng(seed)
    truth, scores = ORDINARY["ordinary"].draw(count, seed)
    time, group = START + random.integers(steps, size=count), random.integers(groups, size=count)
    return {"y_true": truth, "y_pred": scores, "time": time, "group": group}


def in_batches(accumulator, rows, batches):
    for chosen in batches:
        accumulator.update(**{name: values[chosen] for name, values in rows.items()})
    return accumulator


def test_a_window_of_groups_levels_off_and_stays_close():
    sizes = []
    for count in 30_000, 300_000:
        rows = rows_of(count, steps=20, groups=3)
        window = in_batches(long_window(20), rows, [slice(None)])
        m, exact = window.compute(end="latest").total, roc_auc_score(rows["y_true"], rows["y_pred"])
        assert m.count == count and abs(m.roc_auc() - exact) < 2e-3
        assert m.bounds("roc_auc").low <= exact <= m.bounds("roc_auc").high
        sizes.append(len(window.to_bytes()))
    assert sizes[1] < 1.5 * sizes[0] < 1.5 * 20 * 167 * 2 * 18  # Twice the budget, at 18 bytes per bin.


def test_small_groups_leave_their_share_to_a_large_one():
    truth, scores = (np.tile(own, 5) for own in ORDINARY["ordinary"].draw(50))
    window = counted(long_window(1), truth, scores, time=START, group=0)
    window.update(truth[:40], scores[:40], time=START, group=np.arange(1, 41))
    m = window.compute(end="latest")
    assert m[0].exact and m[0].roc_auc() == close(roc_auc_score(truth, scores))


@pytest.mark.parametrize("grouped", [False, True])
def test_a_long_window_is_exact_while_it_is_small(grouped):
    rows, inner = rows_of(10_000, steps=10, groups=3), se.Grouped(se.Curves()) if grouped else se.Curves()
    if not grouped:
        del rows["group"]
    m = counted(se.Window(inner, span="100000s", step="1s"), **rows).compute(end="latest")
    m = m.total if grouped else m
    assert m.exact and m.roc_auc() == close(roc_auc_score(rows["y_true"], rows["y_pred"]))


def test_more_bins_raise_the_budget():
    rows = rows_of(1000, steps=1, groups=2)
    for max_bins, exact in (None, False), (2**18, True):
        assert (
            in_batches(long_window(1, max_bins=max_bins), rows, [slice(None)]).compute(end="latest")[0].exact
            == exact
        )


@pytest.mark.parametrize("name", ["groups", "window", "window of groups", "groups of windows"])
def test_order_and_sharding_do_not_matter(name, monkeypatch):
    monkeypatch.setattr(curves, "_SHARED_BINS", 20_000)
    template, rows = NESTINGS[name](se.Curves()), rows_of(100_000, steps=10, groups=30)
    rows["group"] = rows["group"] ** 2 // 30  # Of many sizes.
    if not template.windowed:
        del rows["time"]
    order = np.argsort(rows["group"] if "group" in name else rows.pop("group"))
    whole = in_batches(template.copy(), rows, [slice(None)])
    assert len(whole.to_bytes()) < 2 * 20_000 * 18
    workers = [in_batches(template.copy(), rows, [order[own]]) for own in uneven_batches(len(order), 5, 0)]
    assert whole == se.merge(workers) == sum(workers[::-1], template)
    assert whole == in_batches(template.copy(), rows, np.array_split(np.argsort(rows["y_pred"]), 9))


def test_a_format_1_state_over_the_budget_opens_whole_and_merges(monkeypatch):
    monkeypatch.setattr(curves, "_SHARED_BINS", 167)
    window = se.load(Path(__file__).parents[1] / "golden/format-1-grouped-curves.msgpack")
    m = se.from_bytes(window.to_bytes()).compute(end="latest").total
    assert m.exact and m.count == 900 and m.roc_auc() == close(GOLDEN_AUC)
    merged = window + counted(long_window(1), [0, 1], [0.2, 0.7], time=START, group=5)
    m = merged.compute(end="latest").total
    assert m.count == 902 and abs(m.roc_auc() - GOLDEN_AUC) < 5e-3


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize("name", NESTINGS)
def test_summing_in_blocks_changes_nothing(name, weighted, monkeypatch):
    def result():
        accumulator, rows = NESTINGS[name](se.Curves(3, max_bins=100)), rows_of(20_000, steps=10, groups=7)
        rows["y_pred"] = np.stack([rows["y_pred"], 1 - rows["y_pred"], 0 * rows["y_pred"]], axis=1)
        rows["time"], rows["group"] = (
            np.sort(rows["time"]) - START - 7,
            np.array(list("gfedcba"))[rows["group"]],
        )
        unused = ["time"] * (not accumulator.windowed or "rows" in name) + ["group"] * ("group" not in name)
        rows = {key: values for key, values in rows.items() if key not in unused}
        for turn, batch in enumerate(np.array_split(np.arange(20_000), 10)):
            weights = {"sample_weight": np.arange(20_000) % 3} if weighted and turn == 6 else {}
            in_batches(accumulator, rows | weights, [batch])
            m = accumulator.compute(end="latest") if accumulator.windowed else accumulator.compute()
            accumulator = se.from_bytes(accumulator.to_bytes()) if turn % 4 == 1 else accumulator
        return accumulator.to_bytes(), figures(m) | figures(getattr(m, "total", m), ["total"])

    data, said = result()
    monkeypatch.setattr(blocks, "LARGE", 300)
    monkeypatch.setattr(blocks, "_LEAST_BLOCK", 512)
    monkeypatch.setattr(part, "LARGE", 300)
    assert result() == (data, close(said))


def test_a_day_of_groups_peaks_below_three_times_its_bytes():
    script = Path(__file__).parents[1] / "day_of_curves.py"
    state, peak, _ = map(float, subprocess.check_output([sys.executable, script, "30"]).split())
    assert 100 < state < 160 and peak < 3 * state
