"""Windows by time and by rows. test_model.py compares them with kept rows on generated streams."""

import gc
import tracemalloc
from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn import metrics as sk

import streameval as se
from tests import streams
from tests.streams import NOW, close, counted

pytestmark = pytest.mark.usefixtures("clock")


def minutes(inner=None):
    return se.Window(inner or se.ConfusionMatrix(2), span="3m", step="1m")


def with_rows_at(*offsets):
    return counted(
        minutes(), [1] * len(offsets), [1] * len(offsets), time=[NOW + offset for offset in offsets]
    )


def utc(offset):
    return datetime.fromtimestamp(NOW + offset, UTC)


def test_an_idle_window_empties(clock):
    window = counted(minutes(), [1, 1], [1, 0])
    for offset, count in (0, 2), (179.999, 2), (180, 0), (10**6, 0):
        clock.now = NOW + offset
        assert window.compute().count == count
    assert np.isnan(window.compute().accuracy())
    assert window.compute(end="latest").accuracy() == 0.5


def test_the_span_holds_the_running_step(clock):
    clock.now = NOW + 10
    m = with_rows_at(-121, -120, 5).compute()
    assert (m.start, m.end, m.count) == (utc(-120), utc(60), 2)


def test_steps_hold_their_start_and_not_their_end():
    window = with_rows_at(-60.001, -60, -0.001, 0)
    for end, start, count in (-60, -120, 1), (-59, -60, 2), (0, -60, 2), (0.001, 0, 1):
        for form in NOW + end, utc(end), np.datetime64(utc(end).replace(tzinfo=None)):
            m = window.compute(span=timedelta(minutes=1), end=form)
            assert (m.start, m.count) == (utc(start), count)


def test_steps_shorter_than_a_second_and_times_before_1970():
    window = counted(
        se.Window(se.ConfusionMatrix(2), span="1s", step="100ms"),
        [1] * 4,
        [1] * 4,
        time=[-0.05, 0.1, 0.3, 0.7],
    )
    assert [m.count for m in window.series(end=0.8)] == [0, 1, 0, 1, 0, 1, 0, 0, 0, 1]


@pytest.mark.parametrize("stray", [-NOW, 299])
def test_a_stray_timestamp_cannot_wipe_the_window(stray):
    window = counted(with_rows_at(-60, 0), 1, 0, time=NOW + stray)
    assert (window.compute().count, window.compute().accuracy(), window.expired) == (2, 1, 0)


def test_expired_counts_what_is_no_longer_kept():
    window = with_rows_at(-600, -600, -120, -60)
    assert window.expired == 0
    window.update(1, 1)
    window.update(1, 1, time=NOW - 900)
    assert window.expired == window.compute().expired == se.from_bytes(window.to_bytes()).expired == 3
    assert (window + with_rows_at(60, -900)).expired == 4
    window.reset()
    assert window.expired == 0


def test_a_clock_that_steps_back_loses_nothing(clock):
    window = minutes()
    for offset in 60, 0, 61:
        clock.now = NOW + offset
        window.update(np.array([1]), np.array([1]))
    assert [m.count for m in window.series()] == [0, 1, 2]


def test_workers_whose_clocks_differ_merge(clock):
    blobs = []
    for offset in -70, 0, 3600:
        clock.now = NOW + offset
        blobs.append(counted(minutes(), 1, 1).to_bytes())
    clock.now = NOW
    total = se.merge(map(se.from_bytes, blobs))
    assert (total.compute().count, total.compute(end="latest").count, total.expired) == (2, 1, 0)


def test_a_huge_weight_leaves_no_trace_when_it_goes(clock):
    window = counted(minutes(), 1, 1, sample_weight=1e200)
    for minute in 1, 2, 3:
        clock.now = NOW + 60 * minute
        window.update([1, 1], [1, 0], sample_weight=[1e-9, 3e-9])
    assert window.compute().accuracy() == close(0.25)


def test_a_series_has_every_step_and_goes_into_a_frame():
    window = counted(minutes(), [1, 1, 0], [1, 0, 0], time=[NOW - 120, NOW - 61, NOW])
    assert [(m.start, m.end, m.count) for m in window.series()] == [
        (utc(-120), utc(-60), 2),
        (utc(-60), utc(0), 0),
        (utc(0), utc(60), 1),
    ]
    assert [m.count for m in window.series(span="2m", end=NOW)] == [2, 0]
    for frame in pd.DataFrame, pl.DataFrame:
        table = frame(window.series().to_rows(["accuracy"]))
        assert list(table["accuracy"]) == close([0.5, np.nan, 1])
        assert table["start"][0] == utc(-120)


@pytest.mark.parametrize(
    "options", [{"span": "4m"}, {"span": "90s"}, {"span": 2}, {"end": "newest"}], ids=str
)
def test_a_span_or_end_that_cannot_be_read(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        with_rows_at(0).compute(**options)


def test_span_and_end_need_a_window():
    for accumulator in se.Curves(), se.Grouped(se.Curves()), se.Collection(a=se.Curves()):
        with pytest.raises((TypeError, ValueError), match="span"):
            accumulator.compute(span="1m")


def test_an_exact_rolling_window():
    truth, scores = streams.binary()(np.random.default_rng(0), 1000)
    window, start = se.Window(se.Curves(), span=100, step=1), 0
    for stop in 60, 61, 150, 400, 401, 1000:
        window.update(truth[start:stop], scores[start:stop])
        start, kept = stop, slice(max(0, stop - 100), stop)
        assert window.compute().roc_auc() == close(sk.roc_auc_score(truth[kept], scores[kept]))
        assert window.expired == kept.start
    assert window.compute(span=30).roc_auc() == close(sk.roc_auc_score(truth[-30:], scores[-30:]))


def test_row_windows_count_only_kept_rows():
    window = se.Window(se.ConfusionMatrix(2, ignore_index=-1), span=2, step=1)
    window.update([0, 1, 1, -1, 0], [1, 1, 1, 0, 1], mask=[True, True, True, True, False])
    assert (window.compute().accuracy(), window.compute().count, window.expired) == (1, 2, 1)


def test_groups_that_have_left_free_their_memory_and_their_places():
    window = minutes(se.Grouped(se.ConfusionMatrix(), max_groups=400))
    ones = np.ones(100, int)

    def held_after(steps):
        for minute in steps:
            window.update(ones, ones, group=[f"user-{minute}-{n}" for n in range(100)], time=60 * minute)
        gc.collect()  # It also empties the interpreter's free lists, which fill slowly.
        return tracemalloc.get_traced_memory()[0]

    held_after(range(5))
    tracemalloc.start()
    early, late = held_after(range(5, 50)), held_after(range(50, 500))
    tracemalloc.stop()
    assert len(window.compute(end="latest")) == 300
    assert late < 2 * early + 100_000


def test_a_series_of_windows_with_different_spans_has_its_times():
    both = se.Collection(
        short=se.Window(se.ConfusionMatrix(2), span="2m", step="1m"),
        long=se.Grouped(se.Window(se.ConfusionMatrix(2), span="5m", step="1m")),
    )
    both.update([1, 1], [1, 0], time=[0, 60], group="a")
    steps = both.series(end="latest")
    assert [(step.start.timestamp(), step["long/accuracy"]) for step in steps] == [(0, 1), (60, 0)]
    assert both.compute(end="latest").start is None


def current_and_ahead(clock, seconds_ahead):
    """Two workers' windows of a minute: 5,000 current rows, and 60 rows from a clock that is ahead."""
    current, ahead = (se.Window(se.Grouped(se.ConfusionMatrix(2)), span="1m", step="1s") for _ in range(2))
    current.update([1] * 5000, [1] * 5000, time=NOW - np.arange(5000) % 60, group="a")
    clock.now = NOW + seconds_ahead
    ahead.update([1] * 60, [0] * 60, time=clock.now + np.arange(60), group="a")
    clock.now = NOW
    return current, ahead


@pytest.mark.parametrize("seconds_ahead", [120, 3600])
def test_a_clock_that_is_ahead_displaces_no_current_row(clock, seconds_ahead):
    current, ahead = current_and_ahead(clock, seconds_ahead)
    for total in current + ahead, ahead + current, se.from_bytes((ahead + current).to_bytes()):
        assert (total.compute().count, total.compute()["a"].accuracy(), total.expired) == (5000, 1, 0)


@pytest.mark.parametrize("by_group", [False, True])
def test_rows_stamped_ahead_displace_no_current_row_and_stay_bounded(clock, by_group):
    window = se.Window(se.ConfusionMatrix(2), span="1m", step="1s")
    window, options = (se.Grouped(window), {"group": "a"}) if by_group else (window, {})
    window.update([1] * 5000, [1] * 5000, time=NOW - np.arange(5000) % 60, **options)
    window.update([1] * 200, [0] * 200, time=NOW + 100 + np.arange(200), **options)
    assert window.compute().count == 5000
    saved = window.to_bytes()
    clock.now = NOW + 159  # The nearest 60 were kept, and count when their time comes.
    for later in window, se.from_bytes(saved):
        assert later.compute().count == 60
        assert later.compute(end=NOW + 300).count == 0
    assert window == se.from_bytes(saved) == window + window.empty_copy()
