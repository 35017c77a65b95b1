"""What each view of the live page says. How it behaves in a browser is in integrations/."""

import re
import time
from collections import Counter
from datetime import UTC, datetime
from html import unescape
from urllib.parse import parse_qsl, urlencode

import numpy as np
import pytest
from sklearn import metrics as sk

import streameval as se
from streameval.cli import site
from streameval.integrations import _findings, _poller
from tests.streams import LEAVES, NESTINGS, NOW, build, counted, draw_rows, fed, named

HOUR = 3600


@pytest.fixture(autouse=True)
def every_request_waits_for_a_read(monkeypatch):
    monkeypatch.setattr(_poller, "FRESH_FOR", 0)
    monkeypatch.setattr(_poller, "PATIENCE", 60)
    monkeypatch.setattr(_findings, "REST", 0)
    monkeypatch.setattr(site, "PAGE_PATIENCE", 60)


def plain(html):
    return " ".join(unescape(re.sub(r"<[^>]*>", " ", html)).split())


class Shown:
    """One view. `go` follows the first link with that text."""

    def __init__(self, client, query):
        response = client.get(f"/{query}")
        self.client, self.status, self.html = client, response.status_code, response.text
        self.fields = dict(parse_qsl(query[1:]))
        self.text = plain(self.html.partition("<main>")[2])
        self.bar = plain(re.search(r"<header>(.*)</header>", self.html, re.DOTALL)[1])
        self.title = unescape(re.search("<title>(.*?)</title>", self.html)[1])
        found = re.findall(r'<a [^>]*?href="(\?[^"#]*)[^>]*>(.*?)</a>', self.html, re.DOTALL)
        self.links = [(plain(text), unescape(link)) for link, text in found]

    def go(self, text):
        return Shown(self.client, next(link for own, link in self.links if re.fullmatch(text, own)))

    def but(self, **fields):
        return Shown(self.client, f"?{urlencode(self.fields | fields)}")

    def tiles(self, section="values"):
        html = self.html.partition(f'<section data-key="{section}">')[2].partition("</section>")[0]
        found = re.findall(r"<div><dt>([^<]*)</dt><dd>([-\d.,]+)", html)
        return {plain(name): float(value.replace(",", "")) for name, value in found}

    def table(self, marker):
        """The rows of the first table after `marker`, or of the listing of those things."""
        html = self.html.partition(f'<table aria-label="{marker}"')[2] or self.html.partition(marker)[2]
        rows = re.findall(r"<tr>(.*?)</tr>", html.partition("<tbody>")[2].partition("</tbody>")[0], re.DOTALL)
        return [list(map(plain, re.findall(r"<t[hd][^>]*>(.*?)</t[hd]>", row, re.DOTALL))) for row in rows]

    def tips(self, kind="point"):
        """Of the first time chart."""
        chart = self.html.partition('class="chart time"')[2].partition("</figure>")[0]
        return list(map(unescape, re.findall(rf'class="{kind}"[^>]*><title>(.*?)</title>', chart, re.DOTALL)))


def view(store, serve_span=None, **fields):
    client = site.create_site(_poller.Poller(store, span=serve_span), 10, None).test_client()
    return Shown(client, f"?{urlencode(fields)}")


def rounded(value):
    return pytest.approx(value, abs=5.1e-5)


def iso(seconds):
    return datetime.fromtimestamp(seconds, UTC).isoformat()


class Payments:
    """Thirty hours of rows. In the last five, the scores for France on the web say nothing."""

    def __init__(self, now):
        random, size = np.random.default_rng(0), 24_000
        self.hour = now // HOUR * HOUR
        self.age, self.truth = random.integers(30, size=size), random.random(size) < 0.4
        self.country, self.device = random.choice(["de", "fr"], size), random.choice(["app", "web"], size)
        self.broken = (self.country == "fr") & (self.device == "web")
        lead = np.where(self.broken & (self.age < 5), 0, 0.35)
        self.scores = (lead * self.truth + 0.65 * random.random(size)).round(2)
        members = se.Collection(matrix=se.ConfusionMatrix(threshold=0.5), curves=se.Curves())
        self.counts = se.Window(se.Grouped(members, by=["country", "device"]), span="2d", step="1h")
        times, groups = self.hour - HOUR * self.age, (self.country, self.device)
        self.counts.update(self.truth, self.scores, time=times, group=groups)

    def accuracy(self, rows):
        return sk.accuracy_score(self.truth[rows], self.scores[rows] >= 0.5)


@pytest.fixture
def payments(store, clock):
    rows = Payments(clock.now)
    store.write("payments", rows.counts, writer="w")
    return rows


def test_an_alarm_leads_to_its_group_and_to_what_changed(store, payments):
    overview = view(store)
    assert re.match(r"2 problems alarm payments : matrix/accuracy of fr, web fell", overview.bar)
    group = overview.go("payments : matrix/accuracy of fr, web.*")
    assert group.title == "(2) fr, web · matrix · payments · streameval"
    assert group.tiles()["accuracy"] == rounded(payments.accuracy(payments.broken))
    steps = [payments.broken & (payments.age == age) for age in range(29, -1, -1)]
    for tip, rows in zip(group.tips(), steps, strict=True):
        assert f"accuracy: {payments.accuracy(rows):.4f}" in tip and f"{rows.sum()} rows" in tip
    assert "accuracy of fr, web fell" in group.tips("mark")[0]

    [metric, before, after, *_, verdict] = group.go("compare with before").table(
        "Differences, as independent"
    )[0]
    expected = (payments.accuracy(payments.broken & rows) for rows in (payments.age >= 5, payments.age < 5))
    assert (metric, float(before), float(after), verdict) == ("accuracy", *map(rounded, expected), "worse")


def test_one_key_of_named_groups(store, payments):
    by_country = view(store, name="payments", member="matrix").go("country")
    assert [row[:2] for row in by_country.table("groups")] == [["fr", "alarm"], ["de", ""]]
    france, rows = by_country.go("fr"), payments.country == "fr"
    assert france.tiles()["accuracy"] == rounded(payments.accuracy(rows))
    assert f"accuracy: {payments.accuracy(rows & (payments.age == 29)):.4f}" in france.tips()[0]
    assert [row[0] for row in france.table("groups")] == ["fr, web", "fr, app"]
    assert france.go("fr, app").tiles()["accuracy"] == rounded(payments.accuracy(rows & ~payments.broken))
    auc = sk.roc_auc_score(payments.truth[rows], payments.scores[rows])
    assert france.go("curves").tiles()["roc_auc"] == rounded(auc)


def test_periods(store, payments):
    recent = view(store, "2h", name="payments", member="matrix")
    assert recent.tiles()["accuracy"] == rounded(payments.accuracy(payments.age < 2))
    assert len(recent.tips()) == 30
    assert recent.go("whole window").tiles()["accuracy"] == rounded(payments.accuracy(payments.age < 30))
    start, end = (iso(payments.hour - HOUR * age) for age in (9, 3))
    for chosen, first, last in (
        (recent.go("6h"), 5, 0),
        (recent.but(start=start), 9, 0),
        (recent.but(start=start, end=iso(payments.hour + 99 * HOUR)), 9, 0),
        (recent.but(end=end), 29, 4),
        (recent.but(start=start, end=end), 9, 4),
        (recent.but(start=iso(payments.hour - 8.5 * HOUR), end=iso(payments.hour - 3.9 * HOUR)), 9, 4),
    ):
        rows = (payments.age <= first) & (payments.age >= last)
        assert chosen.tiles()["accuracy"] == rounded(payments.accuracy(rows))
        assert len(chosen.tips()) == first - last + 1


def test_comparisons(store, payments):
    def sides(shown):
        return tuple(map(float, shown.table("Differences, as independent")[0][1:3]))

    group = view(store, name="payments", member="matrix", group='["fr", "web"]', span="5h")
    recent, germany = payments.age < 5, (payments.country == "de") & (payments.device == "app")
    b = payments.accuracy(payments.broken & recent)
    for text, rows in (
        ("all other groups", ~payments.broken & recent),
        ("de, app", germany & recent),
        ("the period before", payments.broken & ~recent & (payments.age < 10)),
    ):
        assert sides(group.go(text)) == rounded((payments.accuracy(rows), b))
    assert re.search("fr, web.*all groups but fr, web", group.go("all other groups").tips()[0], re.DOTALL)
    for same_rows in {"vs_start": iso(payments.hour - 9 * HOUR)}, {"vs_group": '["fr", "web"]'}:
        assert "The two share rows" in group.but(**same_rows).text


def test_a_threshold(store, payments):
    curves = view(store, name="payments", member="curves")
    for shown, threshold in (curves, 0.5), (curves.but(threshold=0.37), 0.37):
        predicted = payments.scores >= threshold
        assert shown.tiles("threshold")["recall"] == rounded(sk.recall_score(payments.truth, predicted))
        cells = [[int(n.replace(",", "")) for n in row[1:]] for row in shown.table("Confusion matrix")]
        assert cells == sk.confusion_matrix(payments.truth, predicted).tolist()
    best = max(sk.f1_score(payments.truth, payments.scores >= at / 100) for at in range(25, 70))
    assert curves.go("Best F1").tiles("threshold")["f1"] == rounded(best)


def test_the_threshold_of_one_class_of_raw_scores(store):
    truth, scores = LEAVES["argmax"].draw(np.random.default_rng(0), 300)
    store.write("m", counted(se.Curves(4, scores="raw"), truth, 10 * scores), writer=0)
    shown = view(store, name="m").go("2").but(threshold=12)
    precision = sk.precision_score(truth == 2, 10 * scores[:, 2] >= 12)
    assert shown.tiles("threshold")["precision"] == rounded(precision)
    low, high = map(float, re.search(r'type="range".* min="(.*?)" max="(.*?)"', shown.html).groups())
    assert low <= 10 * scores[:, 2].min() < 10 * scores[:, 2].max() <= high


def test_any_of_many_groups_can_be_found(store):
    random = np.random.default_rng(0)
    shop, right = random.integers(500, size=20_000), random.random(20_000) < 0.8
    keys = [f"Shop {number}" for number in shop]
    store.write(
        "m", counted(se.Grouped(se.ConfusionMatrix(2)), np.ones(20_000, int), right, group=keys), writer=0
    )
    rows, accuracy = Counter(keys), np.bincount(shop, right) / np.bincount(shop)
    first = view(store, name="m")
    assert "500 groups" in first.text
    found = first.but(groups_search="sHOP 49", groups_sort="group")
    assert [row[0] for row in found.table("groups") + found.go("›").table("groups")] == sorted(
        key for key in rows if "49" in key
    )
    largest = first.go("rows")
    assert [int(row[1]) for row in largest.table("groups")] == sorted(rows.values(), reverse=True)[:12]
    assert [int(row[1]) for row in largest.go("rows").table("groups")] == sorted(rows.values())[:12]
    assert largest.go("rows").go("rows").table("groups") == first.table("groups")
    last = first.but(groups_sort="accuracy", groups_page=999)
    assert [float(row[2]) for row in last.table("groups")] == rounded(np.sort(accuracy)[-8:])
    assert found.go("Shop 249").tiles()["accuracy"] == rounded(accuracy[249])


def test_a_class_shows_what_it_is_confused_with(store):
    truth, guess = np.random.default_rng(0).integers(1000, size=(2, 50_000))
    predicted = np.where(guess % 3, truth, (truth + guess % 7) % 1000)
    store.write("m", counted(se.ConfusionMatrix(1000), truth, predicted), writer=0)
    shown = view(store, name="m", classes_search="777").go("777")
    assert shown.title.startswith("777 · m")
    assert shown.tiles()["recall/777"] == rounded(sk.recall_score(truth == 777, predicted == 777))
    for title, own, other in (
        ("Class 777 was predicted as", truth, predicted),
        ("Predicted as 777", predicted, truth),
    ):
        mistakes = Counter(other[(own == 777) & (other != 777)].tolist())
        expected = {str(label): [str(n), f"{n / (own == 777).sum():.1%}"] for label, n in mistakes.items()}
        assert {label: rest for label, *rest in shown.table(title)} == expected


@pytest.mark.parametrize(
    "keys",
    [
        [None, "None", "null", "(missing)", "", " ", '""', "7", "a&b=c#d", "<b>", "x" * 40 + "1" + "x" * 40],
        [None, 7, -1, 0],
        ["true", "1.5", "[1]", "x" * 40 + "1" + "x" * 40, "x" * 40 + "2" + "x" * 40],
        [("a", None), ("a", "None"), ("a, b", "c"), ("a", "b, c")],
    ],
)
def test_each_group_has_a_name_and_a_link_of_its_own(store, keys):
    groups = se.Grouped(se.ConfusionMatrix(2))
    for rows, key in enumerate(keys, 2):
        groups.update([1] * rows, [1] * rows, group=[key] * rows)
    store.write("m", groups, writer=0)
    shown = view(store, name="m", groups_sort="rows")
    names = [row[0] for row in shown.table("groups")]
    assert len(set(names)) == len(keys)
    for rows, name in enumerate(names, 2):
        assert f" {rows} rows, 2 classes" in shown.go(re.escape(name)).text


def test_a_link_may_spell_a_group_as_prometheus_does(store):
    store.write(
        "m", counted(se.Grouped(se.ConfusionMatrix(2)), [1, 1, 1], [1, 1, 0], group=["7", "7", "8"]), writer=0
    )
    assert view(store, name="m", group="7", member="", metric="recall").tiles()["recall"] == 1


def test_health(store, clock, tmp_path, monkeypatch):
    matrix = se.ConfusionMatrix(2)
    store.write("fine", counted(matrix.copy(), [1], [1]), writer=0)
    with store.publish("slow", matrix.copy(), every="2m"):
        clock.now += 200
        assert view(store).bar == "No problems"
        with store.publish("killed", matrix.copy(), every="10s") as killed:
            clock.now += 40
            store.write("damaged", matrix, writer=0)
            next((tmp_path / "store/damaged.writers").iterdir()).write_bytes(b"junk")
            with monkeypatch.context() as patch:
                patch.setattr(time, "time", lambda: time.time_ns() / 1e9 + HOUR)
                store.write("early", matrix, writer="fast")
            overview, elsewhere = view(store), view(store, name="fine")
    assert [row[:2] for row in overview.table("names")] == [
        ["damaged", "unreadable"],
        ["killed", "silent"],
        ["early", "clock ahead"],
        ["fine", "fine"],
        ["slow", "fine"],
    ]
    assert elsewhere.bar == overview.bar
    assert f"Writer {killed.id} stopped without closing, 40 s ago. None is running" in overview.bar


def test_alarms_that_are_not_yet_known_do_not_pass_for_health(store, payments, monkeypatch):
    monkeypatch.setattr(_findings.Analyst, "_refresh", lambda analyst: None)
    overview = view(store)
    assert overview.bar == "Checking for alarms They are still being worked out."
    assert overview.table("names")[0][1] == "checking"


def test_steps_that_a_publisher_has_yet_to_write_are_unfinished(store, clock):
    """Its last write has three rows of a step that has since ended, and they happen to be wrong."""
    random, window = np.random.default_rng(0), se.Window(se.ConfusionMatrix(2), span="1h", step="1m")
    with store.publish("m", window, every="5m") as publisher:
        window.update(
            np.ones(9000, int), random.random(9000) < 0.99, time=clock.now - random.uniform(0, 1800, 9000)
        )
        window.update([1] * 3, [0] * 3)
        publisher.flush()
        clock.now += 150
        shown = view(store, name="m")
    assert shown.bar == "No problems"
    assert ["unfinished" in tip for tip in shown.tips() if "accuracy: 0" in tip or "accuracy: 1" in tip] == [
        False
    ] * 30 + [True]


def test_a_change_of_version(store, clock):
    for writer, threshold in ("old", 0.5), ("new", 0.7):
        window = se.Window(se.ConfusionMatrix(threshold=threshold), span="1h", step="1m")
        store.write("m", counted(window, [1] * 50, [0.6] * 40 + [0.9] * 10), writer=writer)
        clock.now += 120
    (old, new), shown = store.versions("m"), view(store, name="m")
    assert shown.tiles()["recall"] == 0.2
    assert f"version {new.id}" in shown.tips("mark")[0]
    assert f"version {old.id}: 1.0000" in shown.tips()[0]
    assert shown.go(old.id).tiles()["recall"] == 1
    assert shown.go("Compare with it.").table("Differences, as")[0][:3] == ["accuracy", "1.0000", "0.2000"]


def test_each_window_has_a_chart_of_all_its_steps(store, clock):
    sizes = {"hour": ("30m", "1m"), "day": ("24h", "1m"), "month": ("30d", "1h")}
    windows = {
        key: se.Window(se.ConfusionMatrix(2), span=span, step=step) for key, (span, step) in sizes.items()
    }
    age, predicted = np.arange(1440), np.arange(1440) != 1000
    store.write(
        "m",
        counted(se.Collection(**windows), np.ones(1440, int), predicted, time=clock.now - 60 * age),
        writer=0,
    )
    shown = view(store, "5m", name="m")
    assert shown.html.count('class="history"') == 3
    assert (len(shown.go("hour").tips()), len(shown.go("month").tips())) == (30, 25)
    assert sum("accuracy: 0.0000" in tip for tip in shown.go("day").tips()) == 1


def test_an_empty_start_and_rows_that_have_left_the_span(store, clock):
    window = se.Window(se.ConfusionMatrix(2), span="1h", step="1m")
    store.write("new", window, writer=0)
    store.write("old", counted(window, [1, 1], [1, 0], time=clock.now - 2 * HOUR), writer=0)
    assert not re.search(r"\bnan\b", view(store, name="new").text + view(store).text)
    old = view(store, name="old")
    assert "no rows old" in old.bar
    assert old.go("Show the latest rows.").tiles()["accuracy"] == 0.5


@pytest.mark.parametrize(
    ("fields", "status", "words"),
    [
        ({"name": "absent"}, 404, "Nothing has been published under this name"),
        ({"member": "absent"}, 400, "There is no member 'absent'"),
        ({"label": "9"}, 400, "There is no class 9"),
        ({"version": "x"}, 400, "There is no version 'x'"),
        ({"by": "age"}, 400, "no key is named 'age'"),
        ({"span": "soon"}, 400, "must be a duration"),
        ({"start": "noon"}, 400, "A time is written as"),
        ({"start": "2020-01-02", "end": "2020-01-01"}, 400, "must start before it ends"),
        ({"threshold": "high"}, 400, "must be a number"),
        ({"vs_end": "noon"}, 200, "A time is written as"),
        ({"group": "gone"}, 200, "No row of this group"),
        ({"metric": "x", "groups_sort": "x", "groups_page": "-1"}, 200, "There is no metric “x” here"),
    ],
)
def test_a_bad_link_gets_a_reason_on_a_live_page(store, clock, fields, status, words):
    members = se.Collection(matrix=se.ConfusionMatrix(threshold=0.5), curves=se.Curves())
    window = se.Window(se.Grouped(members, by=["country", "device"]), span="1h", step="1m")
    store.write("m", counted(window, [0, 1] * 20, [0.2, 0.7] * 20, group=("de", "web")), writer=0)
    shown = view(store, **{"name": "m"} | fields)
    assert (shown.status, shown.bar) == (status, "No problems")
    assert words in shown.text


@pytest.mark.usefixtures("own_metrics")
def test_a_metric_of_ones_own(store):
    se.metric(se.ConfusionMatrix, name="misses", direction="lower", interval=False)(lambda m: m.fn())
    se.metric(se.ConfusionMatrix, name="broken", interval=False)(lambda m: {}["x"])
    store.write(
        "m", counted(se.Grouped(se.ConfusionMatrix(2)), [1, 1, 1], [0, 0, 1], group=list("aab")), writer=0
    )
    shown = view(store, name="m", metric="misses")
    assert shown.tiles()["misses"] == 2
    assert shown.table("groups")[0][:3] == ["a", "2", "2"]
    assert shown.but(metric="broken").status == 500


@pytest.mark.usefixtures("clock")
@pytest.mark.parametrize("leaf", LEAVES)
def test_every_kind_and_nesting_can_be_drilled_into(store, leaf, rough_intervals):
    """Follows links that narrow the view, until none does."""
    nesting = NESTINGS[list(LEAVES).index(leaf) % len(NESTINGS)]
    rows = draw_rows(nesting, LEAVES[leaf], 0, 40)
    store.write(
        "m", fed(build(nesting, LEAVES[leaf]), rows | {"time": NOW} if "time" in rows else rows), writer=0
    )
    shown = view(store).go("m")
    for field in "member", "group", "label", "vs":
        narrower = [link for _, link in shown.links if field in dict(parse_qsl(link[1:]))]
        shown = Shown(shown.client, narrower[0]) if narrower else shown
        assert shown.status == 200 and shown.tiles(), (named(nesting), shown.fields, shown.text[:300])
