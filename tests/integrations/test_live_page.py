"""The live page in Chromium, served by the real command."""

import json
import os
import re
import secrets
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright
from sklearn import metrics as sk

import streameval as se
from tests.cli.test_page import Payments
from tests.integrations import local
from tests.integrations.test_monitoring import AWKWARD, collapsed, eventually, get, healthy, serve
from tests.integrations.test_report_pages import ILLEGIBLE
from tests.streams import counted

PHONE = {"viewport": {"width": 390, "height": 760}, "has_touch": True, "is_mobile": True}

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=local.program("chromium"), args=local.QUIET_CHROMIUM)


@contextmanager
def tab(browser, **options):
    """The test fails if it shows a dialog, raises, breaks the page's policy or leaves the host."""
    with browser.new_page(**options) as page:
        faults, requests = [], []
        page.on("dialog", lambda dialog: (faults.append(dialog.message), dialog.dismiss()))
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: "Security Policy" in message.text and faults.append(message.text))
        page.on("request", lambda request: requests.append((request.method, request.url)))
        yield page
    assert faults == []
    assert [one for one in requests if one[0] != "GET" or not one[1].startswith("http://127.0.0.1:")] == []


@pytest.fixture
def page(browser):
    with tab(browser) as page:
        yield page


@pytest.fixture
def store(tmp_path):
    store = se.Store(tmp_path / "store")
    store.write("fraud", healthy(), writer="w")
    return store


@pytest.fixture(scope="module")
def payments(tmp_path_factory):
    """Rows with an open alarm, and long names beside them, at `url`."""
    rows, store = Payments(time.time()), se.Store(tmp_path_factory.mktemp("payments"))
    store.write("payments", rows.counts, writer="w")
    names = np.array([f"A label that is {word} and much too long for any phone" for word in ("red", "blue")])
    truth, predicted, group = names[np.random.default_rng(0).integers(2, size=(3, 20_000))]
    store.write(
        names[0], counted(se.Grouped(se.ConfusionMatrix()), truth, predicted, group=group), writer=names[1]
    )
    with serve(store.location) as server:
        rows.url, rows.long = f"http://127.0.0.1:{server.port}/", names[0]
        eventually(lambda: "2 problems" in get(server, "/"), True)
        yield rows


def tile(page, name, section="values"):
    tiles = page.locator(f'[data-key="{section}"] dl > div')
    return tiles.filter(has=page.locator("dt").get_by_text(name, exact=True)).locator("dd").first


def shows(locator, value):
    expect(locator).to_contain_text(re.compile(f"^{value:.4f}"))


def refreshed(page):
    """Wait until a page that was asked for after this moment has been drawn."""
    for _ in range(2):
        page.wait_for_event("request", lambda request: request.resource_type == "fetch")


def centre(locator):
    locator.scroll_into_view_if_needed()
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


def test_from_an_alarm_to_its_cause(payments, page):
    page.goto(payments.url)
    page.locator("header p").get_by_role("link").click()
    expect(page).to_have_title("(2) fr, web · matrix · payments · streameval")
    shows(tile(page, "accuracy"), payments.accuracy(payments.broken))

    steps = page.locator(".history .point")
    page.mouse.move(*centre(steps.nth(25)))
    page.mouse.down()
    page.mouse.move(*centre(steps.nth(28)), steps=3)
    page.mouse.up()
    chosen = (payments.age <= 4) & (payments.age >= 1)
    shows(tile(page, "accuracy"), payments.accuracy(payments.broken & chosen))

    page.get_by_text("a group", exact=True).click()
    page.get_by_role("link", name="fr, app").click()
    other = payments.accuracy((payments.country == "fr") & ~payments.broken & chosen)
    expect(page.get_by_role("row", name=f"accuracy {other:.4f}")).to_contain_text("worse")

    page.get_by_text("a period", exact=True).click()
    page.locator("[name=vs_end]").fill(time.strftime("%Y-%m-%dT%H:%M", time.gmtime(payments.hour - 9 * 3600)))
    page.get_by_role("button", name="Compare").click()
    before = payments.accuracy(payments.broken & (payments.age > 9))
    expect(page.get_by_role("row", name=f"accuracy {before:.4f}")).to_contain_text("worse")
    page.reload()
    expect(page.get_by_role("row", name=f"accuracy {before:.4f}")).to_be_visible()
    page.go_back()
    expect(page.get_by_role("row", name=f"accuracy {other:.4f}")).to_be_visible()


def test_by_keyboard_alone(payments, page):
    def tab_to(target):
        for _ in range(100):
            page.keyboard.press("Tab")
            if target.evaluate("element => element === document.activeElement"):
                return
        pytest.fail(f"Tab does not reach {target}")

    page.goto(f"{payments.url}?name=payments")
    tab_to(page.get_by_role("link", name="curves", exact=True))
    page.keyboard.press("Enter")
    expect(page).to_have_title(re.compile("curves"))
    tab_to(page.locator("svg.plot").first)
    for key in "Home", "ArrowRight":
        page.keyboard.press(key)
    rows = payments.age == 28
    when = time.strftime("%Y-%m-%d %H:%M", time.gmtime(payments.hour - 28 * 3600))
    auc = sk.roc_auc_score(payments.truth[rows], payments.scores[rows])
    expect(page.locator("#tip")).to_have_text(
        re.compile(rf"{when}.*roc_auc: {auc:.4f}.* to .*{rows.sum()} rows", re.DOTALL)
    )

    tab_to(slider := page.get_by_role("slider"))
    for _ in range(20):
        page.keyboard.press("ArrowLeft")
    shows(tile(page, "recall", "threshold"), sk.recall_score(payments.truth, payments.scores >= 0.4))
    expect(slider).to_be_focused()
    expect(page.get_by_role("spinbutton")).to_have_value("0.4")
    assert "threshold=0.4" in page.url


def test_a_slider_is_answered_while_it_is_held(payments, page):
    page.goto(f"{payments.url}?name=payments&member=curves")
    x, y = centre(page.get_by_role("slider"))
    page.mouse.move(x, y)
    page.mouse.down()
    page.mouse.move(x + 50, y, steps=5)
    threshold = float(page.get_by_role("slider").input_value())
    assert threshold > 0.6
    shows(tile(page, "recall", "threshold"), sk.recall_score(payments.truth, payments.scores >= threshold))


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_on_a_phone(payments, browser, scheme):
    group = '&group=["fr","web"]&span=6h&vs=others'
    views = ["", "name=payments", f"name=payments{group}", f"name={payments.long}&label={payments.long}"]
    with tab(browser, color_scheme=scheme, **PHONE) as page:
        for query in [*views, f"name={payments.long}"]:
            page.goto(f"{payments.url}?{query}")
            assert page.evaluate("document.documentElement.scrollWidth") == 390
            assert page.evaluate(ILLEGIBLE) == []
            expect(page.get_by_role("heading", level=1)).to_be_in_viewport(ratio=1)
            page.evaluate("scrollTo(0, 1e6)")
            expect(page.get_by_text("2 problems")).to_be_in_viewport(ratio=1)
        paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (int(re.search(r"\d+", paper)[0]) < 50) == (scheme == "dark")
        page.goto(f"{payments.url}?name=payments")
        page.locator(".history .point").nth(15).tap()
        expect(page.locator("#tip")).to_contain_text(f"accuracy: {payments.accuracy(payments.age == 14):.4f}")
        expect(page.locator("#tip")).to_be_in_viewport(ratio=1)


def shops(wrong):
    """Shop i has 100 rows in each of three hours, of which `wrong[i]` are wrong."""
    hour, shop, row = np.indices((3, len(wrong), 100)).reshape(3, -1)
    window = se.Window(se.Grouped(se.ConfusionMatrix(2)), span="1d", step="1h")
    keys, times = [f"shop {number}" for number in shop], time.time() - 3600 * hour
    return counted(window, np.ones(len(row), int), row >= np.array(wrong)[shop], group=keys, time=times)


def test_a_refresh_changes_figures_and_nothing_else(store, page):
    def write(wrong):
        store.write("shops", shops(wrong), writer="w")
        shows(tile(page, "accuracy"), 1 - np.mean(wrong) / 100)

    rising, names = list(range(10, 30)), page.locator("[aria-label=groups] tbody th")
    store.write("shops", shops(rising), writer="w")
    with serve(store.location) as server:
        page.goto(f"http://127.0.0.1:{server.port}/?name=shops")
        page.evaluate("window.notReloaded = true")
        page.get_by_role("searchbox").press_sequentially("shop 1")
        page.locator("[aria-label=groups]").get_by_role("link", name="accuracy").click()
        order = [f"shop {number}" for number in (*range(19, 9, -1), 1)]
        expect(names).to_have_text(order)

        # A selected number, and a point under the pointer.
        tile(page, "accuracy").dblclick(position={"x": 30, "y": 12})
        page.mouse.move(*centre(page.locator(".history .point").first))
        scrolled, when = page.evaluate("scrollY"), page.locator("#tip").inner_text().splitlines()[0]
        write([wrong + 1 for wrong in rising])
        assert (page.evaluate("getSelection().toString()"), page.evaluate("scrollY")) == ("0.7950", scrolled)
        expect(page.locator("#tip")).to_have_text(re.compile(f"{when}.*accuracy: 0.7950", re.DOTALL))

        # Rows stay where they are while one has the focus, and are sorted again afterwards.
        (link := page.locator("[aria-label=groups]").get_by_role("link", name="shop 15")).focus()
        write(rising[::-1])
        expect(link).to_be_focused()
        assert names.all_inner_texts() == order
        (search := page.get_by_role("searchbox")).focus()
        search.press("End"), search.press("ArrowLeft")
        expect(names).to_have_text(order[::-1])
        assert search.evaluate("box => [box.value, box.selectionStart]") == ["shop 1", 5]

        # A menu that is open, with a time half typed; and a click that spans a refresh.
        page.get_by_text("from and to").click()
        page.locator("[name=start]").fill("2020-01-02T03:04")
        write([*rising[:-1], 90])
        expect(page.locator("[name=start]")).to_be_visible()
        expect(page.locator("[name=start]")).to_have_value("2020-01-02T03:04")
        page.keyboard.press("Escape")
        assert page.evaluate("window.notReloaded")
        page.mouse.move(*centre(page.locator(".ranking").get_by_role("link", name="shop 19")))
        page.mouse.down()
        store.write("shops", shops([90, *rising[1:]]), writer="w")
        eventually(lambda: "0.7650" in get(server, "/?name=shops"), True)
        page.wait_for_timeout(3000)
        page.mouse.up()
        expect(page).to_have_title("shop 19 · shops · streameval")


def test_users_text_stays_text(store, page):
    awkward = counted(se.Grouped(se.ConfusionMatrix()), AWKWARD, AWKWARD, group=AWKWARD)
    store.write(AWKWARD[0], awkward, writer=AWKWARD[1])
    with serve(store.location) as server:
        page.goto(f"http://127.0.0.1:{server.port}/")
        page.get_by_role("link", name=AWKWARD[0]).click()
        for text in AWKWARD:
            for things in "groups", "classes":
                page.locator(f"[aria-label={things}]").get_by_role("link", name=repr(text)[1:-1]).click()
            assert page.locator("h1").inner_text().count(repr(text)[1:-1]) >= 2
            shows(tile(page, f"recall/{repr(text)[1:-1]}"), 1)
            assert page.locator("body script, body img").count() == 0
            page.get_by_role("link", name=AWKWARD[0]).first.click()
        refreshed(page)


def test_the_page_follows_the_store_and_says_when_it_cannot(store, browser, tmp_path):
    with tab(browser, viewport={"width": 800, "height": 300}) as page:
        accuracy, bar, offline = tile(page, "accuracy"), page.locator("#health"), page.get_by_role("alert")
        with serve(store.location) as server:
            page.goto(f"http://127.0.0.1:{server.port}/?name=fraud")
            page.evaluate("window.notReloaded = true; scrollTo(0, 1e6)")
            store.write("fraud", collapsed(), writer="w")
            store.write("earlier", healthy(), writer="w")
            shows(accuracy, 0.5)

            server.process.send_signal(signal.SIGSTOP)
            try:
                expect(offline).to_contain_text("slow to answer", timeout=15_000)
                expect(offline).to_be_in_viewport(ratio=1)
            finally:
                server.process.send_signal(signal.SIGCONT)
            expect(offline).to_have_count(0)

            next((tmp_path / "store/earlier.writers").iterdir()).write_bytes(b"junk")
            expect(bar).to_contain_text(re.compile("earlier.*checksum"))
            expect(bar).to_be_in_viewport(ratio=1)
            shutil.move(store.location, tmp_path / "away")
            expect(bar).to_contain_text("does not exist")
            shutil.move(tmp_path / "away", store.location)
        expect(offline).to_contain_text("does not answer")

        store.write("fraud", healthy(), writer="w")
        with server:
            shows(accuracy, 0.95)
            expect(offline).to_have_count(0)
        assert page.evaluate("window.notReloaded")


WORKER = """
import sys, time, streameval as se
window = se.Window(se.Grouped(se.ConfusionMatrix(2)), span="1h", step="1m")
with se.Store(sys.argv[1]).publish("model", window, every="1s"):
    window.update([1, 1, 1, 1], [1, 1, 1, 0], group=["a", "a", "b", "b"])
    time.sleep(300)
"""


@pytest.mark.parametrize("backend", ["redis", "s3"])
def test_a_killed_worker_over_a_server(backend, page, request):
    environment = dict(os.environ)
    if backend == "redis":
        url = f"redis://127.0.0.1:{request.getfixturevalue('redis_server').port}"
    else:
        url, options = f"s3://metrics/{secrets.token_hex(4)}", request.getfixturevalue("s3_options")
        names = {
            "key": "AWS_ACCESS_KEY_ID",
            "secret": "AWS_SECRET_ACCESS_KEY",
            "endpoint_url": "FSSPEC_S3_ENDPOINT_URL",
        }
        environment |= {variable: options[option] for option, variable in names.items()}
    with serve(url, env=environment) as server:
        page.goto(f"http://127.0.0.1:{server.port}/")
        with subprocess.Popen([sys.executable, "-c", WORKER, url], env=environment) as worker:
            try:
                expect(page.locator("#names")).to_contain_text("0.7500")
                page.locator("#names").get_by_role("link", name="model").click()
                page.locator("[aria-label=groups]").get_by_role("link", name="b", exact=True).click()
                shows(tile(page, "accuracy"), 0.5)
                expect(page.locator("#health")).to_contain_text("No problems")
            finally:
                worker.kill()
        expect(page.locator("#health")).to_contain_text(re.compile("silent.*None is running", re.DOTALL))


def test_a_join(page, tmp_path):
    database, days = tmp_path / "labels.db", np.repeat([5, 4, 3, 1], 10)
    with se.Join(
        se.Window(se.ConfusionMatrix(2), span="30d", step="1d"), database, wait="2d", name="fraud"
    ) as join:
        join.predictions(range(40), np.arange(40) % 10 < 7, time=time.time() - 86_400 * days)
        join.labels(range(35), 1)
    for options, accuracy in ((), 0.7), (("--provisional",), 26 / 35):
        with serve(database, *options) as server:
            page.goto(f"http://127.0.0.1:{server.port}/?name=fraud")
            shows(tile(page, "accuracy"), accuracy)
            expect(page.locator("#notes")).to_contain_text("10 waiting, 30 labelled")
            tips = page.locator(".history figure").first.locator(".point")
            tips = tips.evaluate_all("points => points.map(point => point.dataset.tip)")
            assert "0.7000" in tips[0] and "provisional" not in tips[0]
            assert any(re.search("1.0000.*provisional", tip) for tip in tips) == bool(options)


def test_the_drifting_example(page, tmp_path_factory):
    def alarms():
        return re.findall(r"Alarm: the (\w+) accuracy of warehouse", printed.read_text())

    def healthy_scanners(name):
        groups = json.loads(get(example, f"/json?name={name}"))["groups"]
        return {group["key"] for group in groups if group["metrics"]["accuracy"] > 0.8}

    port, tmp_path = local.free_port(), tmp_path_factory.mktemp("example")
    printed = tmp_path_factory.mktemp("output") / "printed"
    options = "--port", port, "--drift-after", 16, "--label-delay", 5
    command, environment = (
        [sys.executable, local.ROOT / "examples/drift.py", *options],
        {"TMPDIR": str(tmp_path)},
    )
    with (
        printed.open("w") as out,
        local.Server(command, port, env=os.environ | environment, stdout=out) as example,
    ):
        eventually(alarms, ["estimated", "labelled"])
        for name in "labelled", "estimated":
            eventually(lambda name=name: healthy_scanners(name), {"front desk", "mail room"})
        page.goto(f"http://127.0.0.1:{port}/")
        problem = page.locator("#problems").get_by_role("row", name="estimated")
        problem.get_by_role("link", name="accuracy of warehouse fell").click()
        expect(page.get_by_role("heading", level=1)).to_have_text("estimated group warehouse")
        expect(page.locator("main")).to_contain_text("the values are estimates")
    assert example.process.returncode == 0
    assert list(tmp_path.iterdir()) == []
