"""Charts over time: which steps they draw, their ticks, and what they say about each point."""

import pickle
import re
from datetime import UTC, datetime, timedelta
from html import unescape

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy.stats import binomtest

import streameval as se
from streameval.reports import charts, html, plots
from streameval.reports.axes import Axis
from streameval.reports.blocks import TimeMark
from streameval.snapshots import Series

START = datetime(2021, 3, 5, tzinfo=UTC)
DAY = 86_400


def daily(hits, rows=10):
    """A step for each number of right answers; None is a day without rows."""
    days = [day for day, own in enumerate(hits) if own is not None]
    window = se.Window(se.ConfusionMatrix(2), span=f"{len(hits)}d", step="1d")
    guesses = np.concatenate([np.arange(rows) < hits[day] for day in days])
    window.update(np.ones(len(guesses), int), guesses, time=START.timestamp() + DAY * np.repeat(days, rows))
    return window.series(end=START + timedelta(days=len(hits)))


def tips(chart):
    return [unescape(tip).split("\n") for tip in re.findall(r"<title>(.*?)<", html.block(chart), re.S)]


def days_of(line):
    return ((line.x - START.timestamp()) / DAY).tolist()


def test_a_long_series_keeps_its_one_bad_step_and_its_one_empty_step():
    hits = np.random.default_rng(0).integers(7, 10, 1440).tolist()
    hits[17], hits[901], hits[1200] = 0, None, 10
    (line,) = charts.over_time(daily(hits), "accuracy", None).lines
    drawn = dict(zip(days_of(line), line.y.tolist(), strict=True))
    assert len(drawn) < 210 and {0, 17, 901, 1200, 1439} <= set(drawn)
    np.testing.assert_equal(drawn, {day: (hits[int(day)] or 0) / 10 for day in drawn} | {901: np.nan})


def test_a_long_series_with_few_rows_keeps_them_all():
    hits = [5, 6, *[None] * 900, 7, *[None] * 900]
    (line,) = charts.over_time(daily(hits), "accuracy", None).lines
    np.testing.assert_equal(line.y[:5], [0.5, 0.6, np.nan, 0.7, np.nan])
    assert days_of(line)[-1] == len(hits) - 1


def test_steps_that_a_series_skips_are_a_gap():
    series = pickle.loads(pickle.dumps(daily([5, 6, 7, 8])))
    (line,) = charts.over_time(Series([series[0], series[3]]), "accuracy").lines
    np.testing.assert_equal(line.y, [0.5, np.nan, 0.8])


def test_a_label_that_only_some_steps_have():
    window = se.Window(se.ConfusionMatrix(), span="3d", step="1d")
    window.update(["a", "c", "a", "b"], ["a", "c", "b", "b"], time=[0, 0, DAY, 2 * DAY])
    series = window.series(end="latest")
    for own in series, pickle.loads(pickle.dumps(series)):
        np.testing.assert_equal(charts.over_time(own, "recall/c").lines[0].y, [1, np.nan, np.nan])


def test_a_point_tells_its_time_name_value_interval_and_rows():
    when, value, rows = tips(charts.over_time(daily([900, 700], 1000), "accuracy"))[1]
    assert (when, rows) == ("2021-03-06 to 2021-03-07 UTC", "1,000 rows")
    found = re.fullmatch(r"accuracy: 0.7000 \((.*) to (.*)\)", value).groups()
    assert list(map(float, found)) == pytest.approx(binomtest(700, 1000).proportion_ci(), abs=2e-3)


def test_known_intervals_follow_the_rows_of_a_step():
    known = {}
    for hits in [5, 6, 7], [5, 9]:
        fresh, cached = (charts.over_time(daily(hits), known_intervals=own) for own in (None, known))
        np.testing.assert_equal(cached.lines[0].band, fresh.lines[0].band)
    assert len(known) == 2


def test_no_line_leads_to_an_unfinished_step():
    now = START + timedelta(days=3, hours=1)
    chart = charts.over_time(daily([9, 9, 8, 1]), now=now, provisional_from=START + timedelta(days=2))
    assert chart.lines[0].states == ["", "", "provisional", "unfinished"]
    assert tips(chart)[-1][1].endswith("unfinished")
    joined = re.findall(r'<polyline points="([^"]*)" fill="none"([^>]*)>', html.block(chart))
    assert [(len(points.split()), "dasharray" in style) for points, style in joined] == [
        (2, False),
        (2, True),
    ]
    plt.switch_backend("agg")
    ax = plots._draw(chart, None)
    plt.close(ax.figure)
    assert [line.get_linestyle() for line in ax.lines if 0.1 in line.get_ydata()] == ["None"]
    assert [text.get_text().strip() for text in ax.get_legend().get_texts()] == ["provisional", "unfinished"]


def test_estimates_are_told_from_the_measured_values_beside_them():
    truth, scores = [0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9]
    estimated = se.Estimated(se.evaluate(se.Curves(), truth, scores))
    both = se.Window(
        se.Collection(guess=estimated, real=se.ConfusionMatrix(2, threshold=0.5)), span=4, step=2
    )
    both.update(truth, scores)
    chart = charts.over_time(both.series(), ["guess/accuracy", "real/accuracy"], None)
    assert [line.states for line in chart.lines] == [["estimated"] * 2, [""] * 2]
    assert chart.title.endswith("estimated") and html.block(chart).count("dasharray") == 2  # With its key.


def test_the_last_step_of_a_window_of_rows_is_unfinished_until_it_is_full():
    window = se.Window(se.ConfusionMatrix(2), span=30, step=10)
    window.update([1] * 25, [1] * 25)
    assert charts.over_time(window.series(), "count").lines[0].states == ["", "", "unfinished"]
    assert str(window.series()).startswith("3 steps, the last unfinished")
    window.update([1] * 5, [1] * 5)
    assert "unfinished" not in window.series().to_html().partition("<body>")[2]


def test_marks_are_clipped_to_the_chart_and_named_at_their_steps():
    day = [START + timedelta(days=n) for n in range(-5, 9)][5:]
    marks = [
        TimeMark(day[2], None, "<fell>"),
        TimeMark(day[1], None, "v2", "version"),
        TimeMark(START - timedelta(days=5), START - timedelta(days=2), "long ago"),
    ]
    chart = charts.over_time(daily([9, 9, 3, 3]), level=None, marks=marks)
    edges = [(start, end) for _, start, end in chart.placed_marks()]
    assert edges == [(day[2].timestamp(), day[4].timestamp()), (day[1].timestamp(),) * 2]
    assert [tip[3:] for tip in tips(chart)[:4]] == [[], ["v2"], ["<fell>"], ["<fell>"]]


def test_every_line_is_drawn_however_many_there_are():
    series = daily([5, 6])
    names = [name for name in series[0].names() if np.isfinite(series[0].value(name))][:12]
    assert html.block(charts.over_time(series, names, None)).count("<polyline") == 12


@pytest.mark.parametrize("start", [START, datetime(1969, 12, 29, 3, tzinfo=UTC)])
def test_a_time_tick_stands_where_its_label_says(start):
    forms = {"%Y": 1, "%b %Y": 2, "%d %b": 3, "%H:%M": 5, "%H:%M:%S": 6, "%M:%S.%f": 7}  # Fields that count.
    for seconds in np.geomspace(0.02, 100 * 365 * DAY, 300):
        ticks = Axis(start.timestamp(), start.timestamp() + seconds).time_ticks()
        assert 1 <= len(ticks) <= 8
        for at, label in ticks:
            time = datetime(1970, 1, 1) + timedelta(seconds=at)
            spelt = {form: time.strftime(form) for form in forms}
            spelt |= {"%d %b": spelt["%d %b"].lstrip("0"), "%M:%S.%f": spelt["%M:%S.%f"][:-3]}
            (known,) = {forms[form] for form, text in spelt.items() if text == label} - {7} or {7}
            assert (*time.timetuple()[:6], time.microsecond)[known:] == (0, 1, 1, 0, 0, 0, 0)[known:]


@pytest.mark.parametrize(
    "ends", [(0, 1.6e6), (0.99991, 0.99999), (-3e-9, 2e-9), (5e14, 7e17), (1e9, 1e9 + 3)]
)
def test_a_number_tick_stands_where_its_label_says(ends):
    ticks = Axis(*ends).number_ticks()
    assert len(ticks) >= 2
    for at, label in ticks:
        assert abs(float(label.replace(",", "")) - at) < 1e-6 * (ends[1] - ends[0])
