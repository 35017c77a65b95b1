import io

import matplotlib.pyplot as plt
import numpy as np
import pytest
from sklearn import metrics

import streameval as se
from tests.report_subjects import CASES, KINDS, subjects

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


@pytest.fixture(autouse=True)
def _figures():
    plt.switch_backend("agg")
    yield
    plt.close("all")


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("kind", KINDS)
def test_every_plot_renders(kind, case, rough_intervals):
    ax = subjects(case)[kind].plot()
    ax.figure.savefig(io.BytesIO(), format="png", dpi=30)  # Invalid maths in a label would raise here.
    assert ax.get_title() and ax.get_xlabel()
    assert ("no data" in [text.get_text() for text in ax.texts]) == (case == "empty")
    assert case == "empty" or ax.images or np.isfinite(ax.lines[-1].get_xydata()).all(1).any()


def test_it_draws_on_the_axes_given():
    _, axes = plt.subplots(2, 2)
    two = subjects("two")
    assert two["curves"].plot("pr", ax=axes[0, 0]) is axes[0, 0]
    assert two["collection"].plot(ax=axes) == list(axes.flat)
    assert axes[1, 0].get_title() == "calibration: Reliability"
    assert len(plt.get_fignums()) == 1


def test_the_heat_map_has_truth_down_and_plain_labels():
    ax = se.ConfusionMatrix.from_counts([[1, 3], [0, 2]], ["$x^2$", "a\n"]).compute().plot()
    assert ax.images[0].get_array().tolist() == [[0.25, 0.75], [0, 1]]
    assert [(t.get_text(), t.get_parse_math()) for t in ax.get_yticklabels()] == [
        ("$x^2$", False),
        ("a\\n", False),
    ]


def test_many_classes_show_the_most_confused():
    cm = se.ConfusionMatrix(1_000_000)
    cm.update([5, 900_000, 900_000, 70], [5, 3, 3, 71])
    assert [text.get_text() for text in cm.compute().plot(n=4).get_yticklabels()] == [
        "900000",
        "3",
        "70",
        "71",
    ]


@pytest.mark.parametrize("rows", [40, 10_000])
def test_the_area_under_a_drawn_curve_is_its_metric(rows):
    truth = np.arange(rows) % 2
    scores = np.random.default_rng(0).normal(truth)
    curves = se.Curves(scores="raw")
    curves.update(truth, scores)
    for kind, metric in ("roc", metrics.roc_auc_score), ("pr", metrics.average_precision_score):
        x, y = curves.compute().plot(kind).lines[-1].get_data()
        assert abs(np.trapezoid(y, x)) == pytest.approx(metric(truth, scores), abs=1e-3)
    x, recall = curves.compute().plot("threshold").lines[1].get_data()
    assert recall[20] == np.mean(scores[truth == 1] >= x[20])


def test_a_series_has_a_band_and_a_gap():
    series = subjects("two")["series"]
    ax = series.plot("recall")
    np.testing.assert_equal(ax.lines[0].get_ydata(), [step.total.recall() for step in series])
    assert len(ax.collections[0].get_paths()) == 2


def test_the_time_axis_runs_on_through_an_outage():
    window = se.Window(se.ConfusionMatrix(2), span="10d", step="1d")
    window.update([1], [1], time=0)
    assert window.series(end=10 * 86400).plot().get_xlim()[1] >= 9  # In days.
