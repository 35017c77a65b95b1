"""Collections of windows whose steps differ, and members read alone."""

from datetime import timedelta

import numpy as np
import pytest

import streameval as se
from tests.command import report, run

MINUTE, HOUR, DAY = 60, 3600, 86_400


def window(span, step, inner=None):
    return se.Window(inner or se.ConfusionMatrix(2), span=span, step=step)


@pytest.fixture
def history(clock):
    """One row per minute for ten days, up to the middle of an hour. Only the last five are wrong."""
    clock.now = 1_700_001_000.0
    history = se.Collection(month=window("30d", "1h"), hour=window("1h", "1m"), ever=se.ConfusionMatrix(2))
    back = np.arange(10 * DAY // MINUTE)
    history.update(np.ones(len(back), int), (back >= 5).astype(int), time=clock.now - MINUTE * back)
    return history


@pytest.mark.parametrize(
    ("span", "hour", "month"), [("5m", 5, 31), ("90m", 60, 91), ("7d", 60, 167 * 60 + 31), (None, 60, 14_400)]
)
def test_each_member_reads_as_much_of_a_span_as_it_can(history, span, hour, month):
    read = history.compute(span=span)
    assert [read[name].count for name in ("hour", "month", "ever")] == [hour, month, 14_400]
    assert read["hour"].end - read["hour"].start == timedelta(minutes=hour)
    steps = history.series(span=span)
    assert {name: sum(step.count for step in own) for name, own in steps.items()} == {
        "month": month,
        "hour": hour,
    }


def test_an_end_in_the_past(history, clock):
    read = history.compute(span="2h", end=clock.now - 30 * MINUTE)
    assert (read["hour"].count, read["month"].count, read["month"].accuracy()) == (29, 120, 1)
    rows = history.series(span="2h", end=clock.now - 30 * MINUTE).to_rows(["accuracy"])
    assert [(row["count"], row["accuracy"]) for row in rows if row["member"] == "month"] == [(60, 1)] * 2


@pytest.mark.parametrize("span", ["90s", "31d"])
def test_a_span_that_suits_no_member_is_refused(history, span):
    for read in history.compute, history.series:
        with pytest.raises(ValueError, match="whole number of steps of 1m, and at most 30d"):
            read(span=span)


def test_windows_of_rows_beside_windows_of_time(clock):
    both = se.Collection(rows=window(4, 1), time=window("1h", "1m"))
    both.update([1] * 6, [1] * 6, time=clock.now - MINUTE * np.arange(6))
    for options, counts in [({"span": 2}, [2, 6]), ({"span": "3m"}, [4, 3]), ({"end": clock.now}, [4, 5])]:
        assert [member.count for member in both.compute(**options).values()] == counts
        assert [sum(step.count for step in own) for own in both.series(**options).values()] == counts


def test_one_step_and_two_spans(clock):
    both = se.Collection(short=window("30m", "1m"), long=window("24h", "1m"))
    assert (len(both.series()), len(both.series("10m"))) == (30, 10)
    assert {name: len(own) for name, own in both.series("2h").items()} == {"short": 30, "long": 120}


def test_a_member_alone_keeps_the_wrappers_around_it(clock):
    inner = se.Collection(z=window("1h", "1m", se.Curves()), a=se.Calibration())
    whole = se.Grouped(
        se.Collection(scores=inner, matrix=window("2h", "1h", se.ConfusionMatrix(threshold=0.5)))
    )
    alone = {
        "scores": se.Grouped(inner),
        "scores/z": se.Grouped(window("1h", "1m", se.Curves())),
        "scores/a": se.Grouped(se.Calibration()),
    }
    for accumulator in whole, *alone.values():
        accumulator.update([0, 1, 1], [0.2, 0.4, 0.9], group=["x", "y", "y"])
    assert {path: whole.member(path) for path in alone} == alone
    assert list(whole.series()) == ["scores/z", "matrix"]
    with pytest.raises(KeyError, match="no member 'b'; this Collection has 'z', 'a'"):
        whole.member("scores/b")


def test_the_command_shows_each_members_series(history, tmp_path):
    history.save(tmp_path / "state")
    series = report("show", tmp_path / "state", "--series --span 2h")["series"]
    assert {name: len(steps) for name, steps in series.items()} == {"month": 2, "hour": 60}
    text = run("show", tmp_path / "state", "--series --span 2h --html", tmp_path / "page").stdout
    for shown in text, (tmp_path / "page").read_text():
        assert "2 steps" in shown and "60 steps" in shown
