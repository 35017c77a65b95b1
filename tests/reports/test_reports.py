"""Flat names, rows, text and HTML."""

import json
import math
import pickle
import runpy
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

import streameval as se
from streameval.snapshots import html
from tests.report_subjects import CASES, KINDS, subjects

DOCS = Path(__file__).parents[2] / "docs"
LEAVES = KINDS[:5]


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), [], []
        self.feed(source)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.texts.append(data)


def counted(accumulator, *batch, **options):
    accumulator.update(*batch, **options)
    return accumulator.compute()


def test_the_reference_page_is_current():
    expected = runpy.run_path(str(DOCS / "make_metrics.py"))["page"]()
    assert (DOCS / "metrics.md").read_text(encoding="utf-8") == expected, "run python docs/make_metrics.py"


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("kind", [*KINDS, "collection"])
def test_reports_are_short_and_inert(kind, case):
    subject = subjects(case)[kind]
    lines = str(subject).split("\n")
    assert all(line.isprintable() and len(line) <= 130 for line in lines)
    assert len(lines) < (160 if kind == "collection" else 90)
    source = subject.to_html("<b>é</b>")
    page = Page(source)
    assert source.isascii() and len(source) < 300_000 and "<b>é</b>" in page.texts
    assert not page.tags & {"script", "b", "img"}
    assert [value for name, value in page.attributes if name in ("src", "href")] == ["data:,"]
    assert not any("nan" in value or "inf" in value for name, value in page.attributes if name == "points")


@pytest.mark.parametrize("kind", ["confusion", "curves", "multilabel", "grouped"])
def test_labels_stay_text(kind):
    subject = subjects("awkward")[kind]
    texts = Page(subject._repr_html_()).texts
    for shown in "<script>alert(1)</script>", 'a"b\\n', "$x^2$", "[red]", "\\x1b[31m":
        assert shown in str(subject) and shown in texts


def test_a_wide_report_names_the_trouble():
    truth = np.arange(1000).repeat(5)
    text = str(counted(se.ConfusionMatrix(1000), truth, np.where(truth == 617, 42, truth)))
    rows = [line.split() for line in text.splitlines()]
    assert ["617", "42", "5"] in rows and ["617", "0.0000", "0.0000", "0.0000", "5"] in rows


def test_a_binned_report_shows_its_bounds():
    curves = subjects("two")["curves"]
    line = next(line for line in str(curves).splitlines() if "roc_auc would be" in line).rstrip(".").split()
    low, high = curves.bounds("roc_auc")
    assert low - 2e-6 < float(line[-3]) <= low < high <= float(line[-1]) < high + 2e-6


def test_a_series_fragment_has_a_chart_for_each_name():
    page = Page(html.series_fragment(subjects("two")["series"], ["recall", "count"]))
    labels = [value for name, value in page.attributes if name == "aria-label"]
    assert labels == ["recall, with 95% interval", "count"]


def test_html_needs_no_matplotlib():
    code = (
        "import sys; sys.modules['matplotlib'] = None; import streameval as se\n"
        "m = se.ConfusionMatrix.from_counts([[3, 1], [0, 2]]).compute()\n"
        "print('0.8333' in m.to_html(), 'numba' in sys.modules); m.plot()"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout == "True False\n" and "'plot' extra" in result.stderr


@pytest.mark.parametrize("case", ["two", "empty", "awkward"])
@pytest.mark.parametrize("kind", [*LEAVES, "grouped", "collection"])
def test_flat_names_give_plain_numbers_in_range_and_survive_pickling(kind, case):
    snapshot = subjects(case)[kind]
    values = snapshot.to_dict(per_class=True)
    assert set(snapshot.headlines()) <= set(values)
    for name, value in values.items():
        least, most = snapshot.describe(name).range
        assert type(value) in (int, float) and (least <= value <= most or math.isnan(value)), name
    assert json.dumps(pickle.loads(pickle.dumps(snapshot)).to_dict(per_class=True)) == json.dumps(values)


def test_flat_names_reach_awkward_labels_ids_and_members():
    collection = se.Collection(a=se.Grouped(se.ConfusionMatrix({5: "x/y", 7: "5", 9: "z_macro"})))
    m = counted(collection, [5, 5, 7, 9], [5, 7, 7, 5], group="g")
    assert [m[f"a/recall/{label}"] for label in ("x/y", "5", "z_macro", "7")] == [0.5, 1, 0, 1]
    assert m.to_dict("a/recall_macro", prefix="val/", per_class=True) == {
        "val/a/recall_macro": 0.5,
        "val/a/recall/x/y": 0.5,
        "val/a/recall/5": 1,
        "val/a/recall/z_macro": 0,
    }
    for name in "recall_macro", "a/recal", "a/recall/w", "a/accuracy_macro", "a/fbeta":
        with pytest.raises(KeyError):
            m[name]


def test_a_quiet_start_reads_nan():
    assert math.isnan(se.ConfusionMatrix().compute()["f1"])
    assert math.isnan(counted(se.ConfusionMatrix(), [0], [0])["recall"])
    assert math.isnan(counted(se.ConfusionMatrix(pos_label="spam"), ["ham"], ["ham"])["precision"])
    with pytest.raises(ValueError, match="no positive class"):
        counted(se.ConfusionMatrix(), ["ham"], ["ham"])["precision"]


def test_snapshots_are_immutable():
    m = subjects("two")["confusion"]
    for array in m.matrix, m.recall(average=None), pickle.loads(pickle.dumps(m)).matrix:
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
    with pytest.raises(AttributeError):
        m.matrix = None


def test_a_heavy_class_does_not_swallow_the_others():
    m = counted(se.ConfusionMatrix(3), [0, 1, 1, 2], [0, 0, 1, 2], sample_weight=[1e290, 1, 1, 2])
    assert (m.specificity(label=0), m.tn(label=0)) == (0.75, 3)
    assert m.mcc() == pytest.approx(7 / math.sqrt(8 * 6) - 1 / math.sqrt(48))


def test_a_million_classes_refuse_only_the_dense_matrix():
    m = counted(se.ConfusionMatrix(1_000_000), [7, 999_999], [7, 3])
    assert "1,000,000 classes" in str(m)
    assert m.select([3, 999_999]).matrix.tolist() == [[0, 0], [1, 0]]
    with pytest.raises(ValueError, match="most_confused"):
        _ = m.matrix


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_rows_go_into_frames(frame):
    window = se.Window(se.Grouped(se.Collection(cm=se.ConfusionMatrix())), span="3m", step="1m")
    window.update(["a", "b"], ["a", "a"], group=(["x", "y"], [1, 2]), time=0)
    window.update(["c"], ["c"], group=(["x"], [1]), time=120)
    table = frame(window.series(end="latest").to_rows(["cm/accuracy", "cm/recall/c"], intervals=True))
    assert list(table.columns)[:6] == ["start", "end", "group_0", "group_1", "count", "cm/accuracy"]
    assert list(table["group_0"]) == ["x", "y", "x"] and list(table["cm/accuracy"]) == [1, 0, 1]
    assert list(table["cm/accuracy_low"]) == pytest.approx([0.025, 0, 0.025], abs=0.01)
    np.testing.assert_equal(list(table["cm/recall/c"]), [np.nan, np.nan, 1])
    with pytest.raises(KeyError, match="acuracy"):
        window.series(end="latest").to_rows(["cm/acuracy"])


@pytest.mark.parametrize("kind", [*KINDS, "collection"])
def test_a_report_of_no_rows_shows_no_values(kind):
    subject = subjects("empty")[kind]
    assert "nan" not in str(subject) and "rows" in str(subject)
    assert not Page(subject._repr_html_()).tags & {"dd", "svg", "td"}


def test_a_page_says_what_it_is_about():
    texts = Page(subjects("two")["confusion"].to_html(about={"Model": "<v7>", "Seed": 0})).texts
    heading, *facts, made = texts[texts.index("Model") - 1 :][:7]
    assert (heading, facts) == ("Classification report", ["Model", "<v7>", "Seed", "0", "Made"])
    assert abs(datetime.now(UTC) - datetime.fromisoformat(made[:16] + "Z")) < timedelta(minutes=5)
