"""Reports in Chromium: on a phone, in dark mode, on paper, and as they are sent to others."""

import functools
import re
import subprocess
import threading
from datetime import UTC, datetime
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pandas as pd
import pytest
from matplotlib.image import imread
from playwright.sync_api import sync_playwright

import streameval as se
from streameval.snapshots import html
from tests.command import run
from tests.integrations import local
from tests.report_subjects import KINDS, subjects

A4_WIDTH, MARGIN = 595, 34  # In points.
PHONE = {"width": 390, "height": 800}
JAPANESE = ["猫と犬の写真", "自動車", "スポーツニュース", "経済と金融の記事"]
COMMANDS = {
    "hpc_cv.csv.gz": "--truth obs --score VF --score F --score M --score L --by Resample",
    "soybean.csv": "--truth truth --pred response",
    "california_housing.csv.gz": "--truth clf_target --score y_pred_proba --time timestamp --step 7d",
}

# Texts that are too small, reach past their figure, or lie on another tick. A matrix may scroll.
ILLEGIBLE = """() => [...document.querySelectorAll("text, th, td, dt, dd, small, figcaption")].filter(e => {
    const box = e.getBoundingClientRect();
    const figure = (e.closest("figure") ?? document.body).getBoundingClientRect();
    const overlaps = e.matches("text") && [...e.parentNode.querySelectorAll("text")].some(other => {
        const own = other.getBoundingClientRect();
        return other !== e && own.left < box.right && box.left < own.right
            && Math.abs(own.top - box.top) < box.height - 4;
    });
    const isCut = (box.left < figure.left - 1 || box.right > figure.right + 1) && !e.closest(".heat");
    const isSmall = box.height < 11 || parseFloat(getComputedStyle(e).fontSize) < 11;
    return box.width && (isCut || overlaps || isSmall);
}).map(e => e.textContent)"""


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=local.program("chromium"), args=local.QUIET_CHROMIUM
        )
        yield browser
        browser.close()


@pytest.fixture
def opened(browser):
    pages = []

    def open_page(source, **options):
        pages.append(browser.new_page(**options))
        pages[-1].set_content(source)
        return pages[-1]

    yield open_page
    for page in pages:
        page.close()


def written(data, tmp_path, file, options):
    assert run("evaluate", data / file, options, "--html", tmp_path / "report.html").exit_code == 0
    return (tmp_path / "report.html").read_text(encoding="utf-8")


def printed(page, tmp_path, *options):
    """The text of each sheet."""
    page.pdf(path=tmp_path / "report.pdf", format="A4")
    command = [local.program("pdftotext"), *options, tmp_path / "report.pdf", "-"]
    return subprocess.check_output(command, encoding="utf-8").split("\f")


def large_matrix():
    counts = np.arange(400).reshape(20, 20) + 1000 + np.eye(20, dtype=int) * 1_234_567
    return se.ConfusionMatrix.from_counts(
        counts, [f"the class with the number {i}" for i in range(20)]
    ).compute()


@pytest.mark.parametrize("file", [*COMMANDS, "large matrix"])
def test_every_figure_is_printed_whole_and_on_the_sheet_of_its_title(opened, data, tmp_path, file):
    page = opened(
        written(data, tmp_path, file, COMMANDS[file]) if file in COMMANDS else large_matrix().to_html()
    )
    sheets = [" ".join(sheet.split()) for sheet in printed(page, tmp_path, "-raw")]
    for figure in page.locator("figure").all():
        title, *_ = figure.locator("figcaption").all_text_contents() or [""]
        for position, part in enumerate(figure.locator("table, .across").all()):
            texts = {
                text for text in part.locator("tbody td:not(.strip)").all_text_contents() if text not in "·"
            }
            texts = texts or {part.text_content()}
            wanted = texts | ({title} if position == 0 else set())
            assert any(all(text in sheet for text in wanted) for sheet in sheets), title
    boxes = re.findall(
        r'yMin="([\d.]+)" xMax="([\d.]+)" yMax="([\d.]+)">[\d,.]{3,}<', printed(page, tmp_path, "-bbox")[0]
    )
    top, right, bottom = np.array(boxes, float).T
    assert right.max() <= A4_WIDTH - MARGIN + 1 and (bottom - top).min() > 5.5


def test_the_largest_count_is_printed_white_on_dark(opened, tmp_path):
    page = opened(
        se.ConfusionMatrix.from_counts([[7777, 1], [2, 3]]).compute().to_html(), color_scheme="dark"
    )
    found = re.search(
        r'xMin="(.*)" yMin="(.*)" xMax="(.*)" yMax="(.*)">7,777<', printed(page, tmp_path, "-bbox")[0]
    )
    left, top, right, bottom = (round(4 * float(edge)) for edge in found.groups())
    command = [local.program("pdftoppm"), "-r", "288", "-png", "-singlefile", "report.pdf", "sheet"]
    subprocess.run(command, cwd=tmp_path, check=True)
    sheet = imread(tmp_path / "sheet.png").mean(-1)
    cell = sheet[top:bottom, left:right]
    assert sheet[5, 5] == 1 and np.median(cell) < 0.45 and cell.max() > 0.95


@pytest.mark.parametrize("case", ["two", "nineteen", "awkward"])
def test_every_kind_is_legible_on_a_phone(opened, case):
    page = opened(html.page("".join(html.fragment(subjects(case)[kind]) for kind in KINDS)), viewport=PHONE)
    assert page.evaluate(ILLEGIBLE) == []
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]


@pytest.mark.parametrize("viewport", [PHONE, {"width": 1280, "height": 800}])
def test_large_numbers_and_wide_names_are_not_cut(opened, viewport):
    window = se.Window(se.ConfusionMatrix(2), span=16_000_000, step=1_600_000)
    window.update(np.ones(4_000_000, np.int8), np.ones(4_000_000, np.int8))
    rows = np.arange(17_152)
    sites = np.array(
        ["MÜNCHEN HAUPTWERK WAREN WEST", "WWWWWWWWWWWWWW", "東京都千代田区丸の内倉庫第一号", "W" * 90]
    )
    matrix = se.Grouped(se.ConfusionMatrix(dict(enumerate(JAPANESE))))
    groups = se.evaluate(matrix, rows % 4, rows % 7 % 4, group=sites[rows // 4288])
    page = opened(
        html.page(html.series_fragment(window.series(), "count") + html.fragment(groups)), viewport=viewport
    )
    assert "1,500,000" in page.locator("svg text").all_text_contents()
    assert page.evaluate(ILLEGIBLE) == []
    assert page.evaluate(
        "[...document.querySelectorAll('.scroll')].every(e => e.scrollWidth <= e.clientWidth)"
    )
    # Top to bottom, and not turned over, is the way in which such characters stand upright.
    label = page.locator(".heat thead span").first
    style = label.evaluate("e => ['writingMode', 'transform'].map(name => getComputedStyle(e)[name])")
    assert style == ["vertical-rl", "none"]


@pytest.mark.parametrize("scrolled", [0, 100, 5000])
def test_a_matrix_scrolls_by_whole_columns_on_a_phone(opened, scrolled):
    frame = opened(large_matrix().to_html(), viewport=PHONE).locator(".scroll").first
    frame.evaluate("(e, left) => e.scrollTo(left, 0)", scrolled)
    name, *counts = (cell.bounding_box() for cell in frame.locator("tbody tr").first.locator("th, td").all())
    view = frame.bounding_box()
    assert name["x"] == pytest.approx(view["x"], abs=1)
    for edge in name["x"] + name["width"], view["x"] + view["width"]:
        assert not [box for box in counts if box["x"] + 2 < edge < box["x"] + box["width"] - 2]


def test_the_pointer_finds_the_step_that_the_axis_names(opened, data, tmp_path):
    options = "--truth clf_target --pred y_pred --time timestamp --step 1d"
    page = opened(written(data, tmp_path, "california_housing.csv.gz", options))
    chart = page.locator(".time").first
    chart.scroll_into_view_if_needed()
    tick = chart.get_by_text("Jan 2022", exact=True).bounding_box()
    place = [tick["x"] + tick["width"] / 2, tick["y"] - 60]
    tip = page.evaluate(
        "([x, y]) => document.elementFromPoint(x, y).querySelector('title').textContent", place
    )
    day, value, rows = re.fullmatch(r"(\S+) to .*\naccuracy: (\S+) \(.*\)\n(\d+) rows", tip).groups()
    assert abs(datetime.fromisoformat(day).replace(tzinfo=UTC) - datetime(2022, 1, 1, tzinfo=UTC)).days <= 6
    frame = pd.read_csv(data / "california_housing.csv.gz")
    by_day = (frame.clf_target == frame.y_pred).groupby(frame.timestamp.str[:10])
    assert (value, int(rows)) == (f"{by_day.mean()[day]:.4f}", by_day.size()[day])
    assert (
        f"accuracy: {by_day.mean().min():.4f}" in chart.text_content()
        and "2020-10-01 to" in chart.text_content()
    )


def test_a_report_names_its_url_without_the_secrets(opened, data, tmp_path):
    handler = functools.partial(SimpleHTTPRequestHandler, directory=data)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://ann:hunter2@127.0.0.1:{server.server_port}/pathology.csv?signature=opensesame"
        run("evaluate", url, "--truth pathology --pred scan --html", tmp_path / "report.html")
        server.shutdown()
    source = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert opened(source).title() == "Classification report: pathology.csv"
    assert "hunter2" not in source and "opensesame" not in source
