"""What the page of `--html` says before its figures."""

import re
from html import unescape

import numpy as np
import pytest

import streameval as se
from tests.command import refusal, run


@pytest.fixture
def written(tmp_path):
    """Run a command, and return its page's source and its texts, from the heading on."""

    def write(*parts, status=0):
        result = run(*parts, "--html", tmp_path / "report.html")
        assert result.exit_code == status, result.output
        source = (tmp_path / "report.html").read_text(encoding="utf-8").partition("<body>")[2]
        return source, [" ".join(unescape(text).split()) for text in re.findall(r">([^<]+)<", source)]

    return write


@pytest.fixture
def table(tmp_path):
    rows = [f"{i % 2},{i // 2 % 2},shop{i // 4}" for i in range(60)]  # Each shop is right half of the time.
    (tmp_path / "nightly.csv").write_text("\n".join(["y,guess,shop", *rows]))
    return tmp_path / "nightly.csv"


def test_failed_gates_come_first_and_then_the_source_and_options(written, table):
    gates = "--require 'recall>0' --require 'accuracy>0.9'"
    source, texts = written("evaluate", table, "--truth y --pred guess --by shop", gates, status=1)
    assert texts[0] == "Classification report: nightly.csv"
    assert texts[1].startswith("FAILED accuracy>0.9") and texts[2].startswith("ok recall>0")
    assert re.findall('class="notice (.*?)"', source) == ["failed", "passed"]
    assert texts[3:8] == [
        "Source",
        str(table),
        "Options",
        f"--truth y --pred guess --by shop {gates}",
        "Made",
    ]


def test_many_failures_are_all_listed_but_do_not_bury_the_report(written, table):
    options = "--truth y --pred guess --by shop --require-each 'accuracy>0.9'"
    source, texts = written("evaluate", table, options, status=1)
    assert source.count("notice failed") == 11
    assert sum("accuracy>0.9 in group" in text for text in texts) == 15


def test_a_title_heads_the_page_and_the_text(written, table):
    command = "evaluate", table, "--truth y --pred guess --title '<i>May</i>'"
    assert written(*command)[1][0] == run(*command).stdout.splitlines()[0] == "<i>May</i>"


def test_show_compare_and_merge_name_their_sources(written, table, tmp_path):
    a, b, store = tmp_path / "a.state", tmp_path / "b.state", tmp_path / "store"
    for state in a, b:
        run("evaluate", table, "--truth y --pred guess --save", state)
    se.Store(store).write("fraud", se.load(a), writer="test")
    assert written("show", store)[1][:5] == [
        "Classification report: store, fraud",
        "Source",
        str(store),
        "Name",
        "fraud",
    ]
    assert written("compare", a, b)[1][:5] == ["Comparison: a.state, b.state", "a", str(a), "b", str(b)]
    _, texts = written("merge", a, b, "-o", tmp_path / "all.state")
    assert texts[:3] == ["Classification report: a.state and 1 more", "Sources", f"{a} {b}"]
    assert any(text.startswith("120 rows") for text in texts)
    assert "goes with --html" in refusal("merge", a, b, "--title x -o", tmp_path / "other.state")


def test_an_open_alarm_leads_and_is_shaded_in_its_own_chart(written, tmp_path):
    rows = np.arange(40 * 500)
    truth, is_missed = rows % 2, (rows >= 30 * 500) & (rows % 4 == 1)
    window = se.Window(se.ConfusionMatrix(2), span="40d", step="1d")
    window.update(truth, truth & ~is_missed, time=rows // 500 * 86_400)
    window.save(tmp_path / "live.state")
    source, texts = written(
        "show", tmp_path / "live.state", "--end latest --series --alarm-on recall", status=1
    )
    assert texts[1].startswith("ALARM recall") and "since 1970-01-31" in texts[1]
    marked = [chart for chart in source.split("<figcaption>") if 'class="mark"' in chart]
    assert [chart.partition(",")[0] for chart in marked] == ["recall"]
