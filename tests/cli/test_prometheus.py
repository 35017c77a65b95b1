"""The collector, and the routes of `streameval serve`. Real Prometheus and Chromium are in integrations/."""

import json
import math
import os
import re
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from html import unescape
from http.client import HTTPConnection
from urllib.parse import urlencode

import numpy as np
import pytest
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from scipy.stats import binomtest
from sklearn import metrics as sk

import streameval as se
from streameval.cli.site import create_site
from streameval.integrations import _poller
from streameval.integrations.prometheus import Collector
from tests.streams import LEAVES, NESTINGS, build, draw_rows, fed

AWKWARD = ["<script>alert(1)</script>", 'a"b\n', "$x^2$", "[red]", "\x1b[31m", "back\\slash\\n", "", "猫"]
TRUTH, PREDICTED = list("aaabbbccc"), list("aabbbcccc")


@pytest.fixture(autouse=True)
def every_scrape_reads(monkeypatch):
    monkeypatch.setattr(_poller, "FRESH_FOR", 0)
    monkeypatch.setattr(_poller, "PATIENCE", 60)


class Scrape:
    """The text that a scrape gives, parsed."""

    def __init__(self, source):
        if isinstance(source, Collector):
            registry = CollectorRegistry()
            registry.register(source)
            source = generate_latest(registry).decode()
        families = list(text_string_to_metric_families(source))
        self.samples = [sample for family in families for sample in family.samples]
        self.types = {sample.name: family.type for family in families for sample in family.samples}
        series = [(sample.name, *sorted(sample.labels.items())) for sample in self.samples]
        assert len(series) == len(set(series))

    def by(self, label, metric, /, **labels):
        return {
            sample.labels.get(label): sample.value
            for sample in self.samples
            if sample.name == f"streameval_{metric}" and labels.items() <= sample.labels.items()
        }

    def __call__(self, metric, /, **labels):
        [value] = self.by("name", metric, **labels).values()
        return value


def counted(accumulator=None, truth=TRUTH, predicted=PREDICTED, **options):
    accumulator = se.ConfusionMatrix() if accumulator is None else accumulator
    accumulator.update(truth, predicted, **options)
    return accumulator


def client_of(store, **options):
    return create_site(_poller.Poller(store, **options), 1000, None).test_client()


def test_a_live_accumulator_is_read_at_each_scrape():
    matrix = se.ConfusionMatrix(list("abc"))
    collector = Collector(matrix, name="fraud")
    assert Scrape(collector)("rows") == 0
    assert math.isnan(Scrape(collector)("accuracy"))
    counted(matrix)
    scrape = Scrape(collector)
    assert scrape("accuracy", name="fraud") == 7 / 9
    assert scrape("f1_macro") == pytest.approx(sk.f1_score(TRUTH, PREDICTED, average="macro"))
    assert scrape("mcc") == pytest.approx(sk.matthews_corrcoef(TRUTH, PREDICTED))
    assert scrape.by("class", "cumulative_tp_total") == {"a": 2, "b": 2, "c": 3}
    assert scrape.by("class", "cumulative_fp_total") == {"a": 0, "b": 1, "c": 1}
    assert scrape.by("class", "cumulative_fn_total") == {"a": 1, "b": 1, "c": 0}


def test_only_totals_that_never_fall_are_counters(store):
    def counters(source):
        scrape = Scrape(Collector(source))
        return {name.removeprefix("streameval_") for name, kind in scrape.types.items() if kind == "counter"}

    every = {f"cumulative_{name}_total" for name in ("rows", "tp", "fp", "fn")}
    assert counters(counted()) == every
    assert counters(counted(sample_weight=np.full(9, 0.1))) == {"cumulative_rows_total"}
    assert counters(counted(se.Window(se.ConfusionMatrix(), span="1h", step="1m"))) == set()
    assert counters(counted(se.Window(se.ConfusionMatrix(), span=4, step=2))) == set()
    with store.publish("m", matrix := se.ConfusionMatrix()):
        counted(matrix)
    assert counters(store) == every
    store.write("m", counted(), writer="may be written again")
    assert counters(store) == set()
    assert Scrape(Collector(store)).by("class", "tp") == {"a": 4, "b": 4, "c": 6}


def test_members_groups_and_span(clock):
    recent = se.Window(se.Grouped(se.ConfusionMatrix()), span="10m", step="1m")
    both = se.Collection(ever=se.ConfusionMatrix(), recent=recent)
    counted(both, ["a", "b"], ["b", "a"], group="old", time=clock.now - 300)
    counted(both, group=["null"] * 3 + [""] * 3 + [None] * 3)
    scrape = Scrape(Collector({"x": both, "y": counted()}, span="1m"))
    assert scrape.by("member", "accuracy", name="x") == {"ever": 7 / 11, "recent": 7 / 9}
    assert scrape.by("member", "rows", name="x") == {"ever": 11, "recent": 9}
    assert scrape("group_accuracy", member="recent", group="null") == 2 / 3
    assert scrape.by("missing", "group_accuracy", group="") == {None: 2 / 3, "true": 1}
    assert scrape("accuracy", name="y") == 7 / 9


@pytest.mark.usefixtures("clock")
@pytest.mark.parametrize("leaf", LEAVES)
def test_every_kind_and_nesting_is_served(leaf, store, rough_intervals):
    """One kind is served in every nesting. The others share the nestings out, so each meets a third."""
    expected, turn = {}, list(LEAVES).index(leaf) % 3
    for index, nesting in enumerate(NESTINGS):
        if leaf != "learnt-text" and index != 4 and index % 3 != turn:
            continue
        empty = build(nesting, LEAVES[leaf])
        full = fed(empty.copy(), draw_rows(nesting, LEAVES[leaf], 0, 8))
        for name, accumulator in (f"empty {index}", empty), (f"full {index}", full):
            store.write(name, accumulator, writer=0)
            expected[name] = accumulator.compute().count
    client = client_of(store)
    scrape = Scrape(client.get("/metrics").text)
    assert scrape.by("name", "read_success") == dict.fromkeys(expected, 1)
    assert {name: max(scrape.by("member", "rows", name=name).values()) for name in expected} == expected
    assert {name: entry["count"] for name, entry in client.get("/json").json["names"].items()} == expected
    for name in expected if leaf == "learnt-text" else ["empty 4", "full 4"]:
        page = client.get("/", query_string={"name": name}).text
        assert re.search(f"{expected[name]} (row|sequence)", page)


def test_the_cap_keeps_the_largest_and_says_what_it_left_out():
    sizes = np.repeat(np.arange(300), np.arange(300) + 1)
    groups = counted(se.Grouped(se.ConfusionMatrix(1000)), sizes, sizes, group=sizes)
    scrape = Scrape(Collector(groups, max_series=90))
    assert list(scrape.by("group", "group_rows")) == ["299", "298", "297", "296", "295", None]
    assert list(scrape.by("class", "cumulative_tp_total")) == [str(c) for c in range(299, 284, -1)]
    assert sum("class" in sample.labels or "group" in sample.labels for sample in scrape.samples) == 90
    assert scrape("omitted_series") == 3 * 1000 + 9 * 300 - 90
    for metric in "group_rows", "group_tp":
        assert sum(scrape.by("group", metric).values()) == len(sizes)
    assert Scrape(Collector(groups, max_series=0))("accuracy") == 1


@pytest.fixture
def forty_shops(clock):
    """Shop 0, the smallest, is always wrong. Shop 1 fell from best to middling five steps ago."""
    random = np.random.default_rng(0)
    shop = np.tile(np.repeat(np.arange(40), np.r_[2, 300, [400] * 38]), 30)
    age, truth = np.repeat(np.arange(30), len(shop) // 30), random.random(len(shop)) < 0.5
    chance = np.select([shop == 0, (shop == 1) & (age >= 5)], [0, 0.99], 0.8)
    predicted = np.where(random.random(len(shop)) < chance, truth, ~truth)
    window = se.Window(se.Grouped(se.ConfusionMatrix(2)), span="1h", step="1m")
    return counted(window, truth, predicted, group=shop, time=clock.now - 60 * age)


def test_the_cap_keeps_alarmed_and_worst_groups_first(forty_shops):
    scrape = Scrape(Collector(forty_shops, max_series=45))
    assert list(scrape.by("group", "group_accuracy"))[:2] == ["1", "0"]
    assert scrape("group_accuracy", group="0") == 0 and scrape("omitted_series") > 300
    assert scrape.by("group", "group_alarm", metric="accuracy") == {"1": 1}
    assert Scrape(Collector(forty_shops, max_series=0))("alarmed_groups", metric="accuracy") == 1


def test_alarms_read_the_whole_window_and_intervals_the_span(clock):
    truth, age = np.arange(6000) % 2, np.arange(6000) // 200
    predicted = truth * ((age >= 3) | (np.arange(6000) % 4 == 1))
    hour, day = (se.Window(se.ConfusionMatrix(2), span=span, step="1m") for span in ("5m", "1d"))
    both = se.Collection(short=hour, long=day, ever=se.ConfusionMatrix(2))
    scrape = Scrape(Collector(counted(both, truth, predicted, time=clock.now - 60 * age), span="2m"))
    assert scrape.by("member", "alarm", metric="recall") == {"short": 0, "long": 1}
    assert scrape("alarm", metric="precision", member="long") == 0
    ends = [scrape(f"interval_{end}", metric="recall", member="long") for end in ("low", "high")]
    assert ends == pytest.approx(binomtest(100, 200).proportion_ci(), abs=0.005)


def test_each_named_key_is_a_label():
    groups = se.Grouped(se.ConfusionMatrix(list("ab"), pos_label="a"), by=["country", "name", "age band"])
    keys = {"country": ["fr", "fr", "de", None], "name": ["x", "y", "x", "x"], "age band": [1, 2, 1, 1]}
    scrape = Scrape(Collector(counted(groups, list("aaab"), list("abab"), group=keys), name="m"))
    assert scrape.by("country", "group_tp", name="m", group_name="x", age_band="1") == {
        "fr": 1,
        "de": 1,
        "": 0,
    }
    assert scrape("group_fn", country="fr", group_name="y", **{"class": "a"}) == 1
    assert scrape("group_tn", country="") == 1


@pytest.mark.usefixtures("own_metrics")
def test_slow_findings_hold_up_no_scrape(forty_shops, monkeypatch):
    release = threading.Event()

    @se.metric(se.ConfusionMatrix, interval=False, vectorized=True)
    def slow(m):
        return threading.current_thread().name != "streameval-analyst" or release.wait(60)

    monkeypatch.setattr(_poller, "PATIENCE", 0.01)
    collector = Collector(forty_shops)
    scrape = Scrape(collector)
    assert scrape("rows") > 0 and scrape.by("metric", "alarm") == {}
    release.set()
    monkeypatch.setattr(_poller, "PATIENCE", 60)
    assert Scrape(collector)("alarmed_groups", metric="accuracy") == 1


def test_labels_stay_text(store):
    name = "".join(AWKWARD[:5])
    store.write(name, counted(se.Grouped(se.ConfusionMatrix()), AWKWARD, AWKWARD, group=AWKWARD), writer=name)
    client = client_of(store)
    scrape = Scrape(client.get("/metrics").text)
    assert scrape.by("class", "tp", name=name) == dict.fromkeys(AWKWARD, 1)
    assert scrape.by("group", "group_rows") == dict.fromkeys(AWKWARD, 1)
    assert list(scrape.by("writer", "writer_age_seconds")) == [name]
    document = client.get("/json", query_string={"name": name}).json
    assert {group["key"] for group in document["groups"]} == set(AWKWARD)
    for asked in name, f"{name} and more":
        page = client.get("/", query_string={"name": asked}).text
        assert page.count("<script") == 1
        assert "\x1b" not in page
        assert AWKWARD[0] in unescape(page)


def test_writers_and_their_ages(store, clock):
    with store.publish("m", se.ConfusionMatrix()):
        pass
    store.compact("m")
    clock.now += 100
    with store.publish("m", se.ConfusionMatrix(), every="20s") as running:
        clock.now += 70
        store.write("m", counted(), writer="compacted")
        clock.now += 5
        scrape = Scrape(Collector(store))
        assert "silent" in client_of(store).get("/").text
    assert scrape.by("state", "writer_age_seconds") == {"compacted": 175, "running": 75, "shard": 5}
    assert scrape.by("state", "writers") == {"compacted": 1, "running": 1, "shard": 1}
    assert scrape("writer_age_seconds", writer=running.id) == 75
    assert scrape("last_write_age_seconds") == 5


def test_a_damaged_name_leaves_the_others_served(store, tmp_path, caplog):
    for name in "damaged", "fine":
        store.write(name, counted(), writer="w")
    next((tmp_path / "store/damaged.writers").iterdir()).write_bytes(b"junk")
    client = client_of(store)
    scrape = Scrape(client.get("/metrics").text)
    assert scrape.by("name", "read_success") == {"damaged": 0, "fine": 1}
    assert scrape.by("name", "accuracy") == {"fine": 7 / 9}
    assert scrape("store_up") == 1
    assert "checksum" in client.get("/?name=damaged").text
    assert "0.7778" in client.get("/?name=fine").text
    statuses = [client.get(f"/json?name={name}").status_code for name in ("fine", "damaged", "absent")]
    assert statuses == [200, 503, 404]
    assert len(caplog.records) == 1  # Once, not at every read.


def test_the_newest_version_is_served_and_the_others_are_listed(store):
    for writer, threshold in ("old", 0.5), ("new", 0.7):
        store.write("m", counted(se.ConfusionMatrix(threshold=threshold), [1], [0.6]), writer=writer)
    store.write("m", se.ConfusionMatrix(threshold=0.9), writer="canary")
    (old, new), client = store.versions("m"), client_of(store)
    scrape = Scrape(client.get("/metrics").text)
    assert (scrape("read_success"), scrape("accuracy"), scrape("versions")) == (1, 0, 2)
    assert list(scrape.by("version", "version_last_rows_timestamp_seconds", shown="true")) == [new.id]
    document = client.get("/json?name=m").json
    assert [version["writers"] for version in document["versions"]] == [["old"], ["new"]]
    notes = " ".join(document["notes"])
    assert re.search(f"version {new.id}, the newest.*Not shown: version {old.id}.*threshold=0.5", notes)


def test_a_writer_whose_clock_is_ahead_is_named(store, monkeypatch):
    store.write("m", counted(), writer="right")
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: time.time_ns() / 1e9 + 3600)
        store.write("m", counted(), writer="fast")
    client = client_of(store)
    ahead = Scrape(client.get("/metrics").text).by("writer", "writer_clock_ahead_seconds")
    assert ahead == {"fast": pytest.approx(3600, abs=1)}
    assert "ahead of the store's for writer 'fast'" in client.get("/json?name=m").json["notes"][0]


def test_each_window_of_a_long_history_has_its_own_span(store, clock):
    steps = {"hour": ("1h", "1m"), "month": ("30d", "1h")}
    windows = {
        key: se.Window(se.ConfusionMatrix(), span=span, step=step) for key, (span, step) in steps.items()
    }
    store.write("m", counted(se.Collection(**windows), time=clock.now - 120 * np.arange(9)), writer=0)
    store.write("coarse", counted(windows["month"]), writer=0)
    client = client_of(store, span="5m")
    scrape = Scrape(client.get("/metrics").text)
    assert scrape.by("member", "rows") == {"hour": 3, "month": 9, None: 9}


@pytest.mark.parametrize("pattern", ["*", "*/*"])
def test_a_folder_that_is_emptied_under_a_running_writer(store, tmp_path, pattern):
    with store.publish("m", matrix := se.ConfusionMatrix(), every="1h") as publisher:
        counted(matrix)
        publisher.flush()
        collectors = Collector(store), Collector(se.Store(store.location), name="m")
        assert [Scrape(each)("store_up") for each in collectors] == [1, 1]
        for path in list((tmp_path / "store").glob(pattern)):
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        for scrape in map(Scrape, collectors * 2):
            assert (scrape("store_up"), scrape("read_success", name="m")) == (0, 0)
        publisher.flush()
        for scrape in map(Scrape, collectors):
            assert (scrape("store_up"), scrape("rows"), scrape("restored_writers")) == (1, 9, 1)


def test_a_folder_that_goes_and_comes_back(store, tmp_path):
    store.write("m", counted(), writer=0)
    collector = Collector(store)
    assert Scrape(collector)("store_up") == 1
    shutil.move(store.location, tmp_path / "away")
    for _ in range(2):
        scrape = Scrape(collector)
        assert (scrape("store_up"), scrape("read_success", name="m")) == (0, 0)
        assert scrape.by("name", "accuracy") == {}
    shutil.move(tmp_path / "away", store.location)
    assert Scrape(collector)("accuracy") == 7 / 9
    assert Scrape(Collector(store, name="awaited")).by("name", "read_success") == {"awaited": 0}
    store.delete("m")
    assert Scrape(collector).by("name", "read_success") == {}


def test_a_store_that_hangs_blocks_no_scrape(store, tmp_path, monkeypatch):
    store.write("m", counted(), writer=0)
    collector = Collector(store)
    assert Scrape(collector)("store_up") == 1
    os.mkfifo(
        stuck := tmp_path / "store/m.writers/stuck.shard"
    )  # Opening it waits, as on a dead network disk.
    monkeypatch.setattr(_poller, "PATIENCE", 0.01)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda _: Scrape(collector)("accuracy"), range(8))) == {7 / 9}
    assert [thread.name for thread in threading.enumerate()].count("streameval-poller") == 1
    monkeypatch.setattr(_poller, "GIVE_UP_AFTER", 0)
    assert (Scrape(collector)("store_up"), Scrape(collector)("read_success")) == (0, 0)
    os.close(os.open(stuck, os.O_RDWR))


@pytest.mark.parametrize(
    ("source", "options", "words"),
    [
        ("metrics/", {}, "se.Store, not a str"),
        (se.ConfusionMatrix(2).compute(), {}, "not a ConfusionSnapshot"),
        ({"a": se.ConfusionMatrix(2)}, {"name": "b"}, "keys are its names"),
        ({1: se.ConfusionMatrix(2)}, {}, "must be a string"),
        (se.ConfusionMatrix(2), {"max_series": -1}, "max_series"),
        (se.ConfusionMatrix(2), {"span": "soon"}, "must be a duration"),
        (se.Window(se.ConfusionMatrix(2), span="1h", step="1m"), {"span": "90s"}, "whole number of steps"),
    ],
)
def test_bad_arguments(source, options, words):
    with pytest.raises((TypeError, ValueError), match=words):
        Collector(source, **options)


def test_a_registry_refuses_a_second_collector():
    registry = CollectorRegistry()
    registry.register(Collector(counted()))
    with pytest.raises(ValueError, match="Duplicated"):
        registry.register(Collector(counted()))


SERVE = [sys.executable, "-m", "streameval", "serve"]


@contextmanager
def served(store, log, *arguments):
    command = [*SERVE, store.location, "--port", "0", *arguments]
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=log, text=True, env=environment) as server:
        try:
            port = int(re.search(r"http://127\.0\.0\.1:(\d+)/$", server.stdout.readline())[1])

            def request(path, method="GET", **headers):
                connection = HTTPConnection("127.0.0.1", port, timeout=60)
                connection.request(method, path, headers=headers)
                response = connection.getresponse()
                return response.status, response.read().decode()

            yield request
        finally:
            server.terminate()


def test_the_command(store, tmp_path):
    store.write("a b", counted(se.Window(se.ConfusionMatrix(), span="1d", step="1h")), writer=0)
    store.write("empty", se.Window(se.ConfusionMatrix(), span="1d", step="1h"), writer=0)
    before = {file: file.stat().st_mtime_ns for file in (tmp_path / "store").rglob("*")}
    with open(tmp_path / "log", "w") as log, served(store, log, "--allow-host", "Proxy.test") as request:
        assert Scrape(request("/metrics")[1])("accuracy", name="a b") == 7 / 9
        assert json.loads(request(f"/json?{urlencode({'name': 'a b'})}")[1])["metrics"]["recall/c"] == 1
        assert json.loads(request("/json")[1])["names"]["empty"]["metrics"]["accuracy"] is None
        assert "0.7778" in request("/")[1]
        assert request("/static/page.js")[0] == 200
        assert [request("/json", method)[0] for method in ("POST", "PUT", "DELETE")] == [405] * 3
        hosts = ["localhost:1234", "[::1]:1234", "proxy.test", "other.test"]
        assert [request("/json", Host=host)[0] for host in hosts] == [200, 200, 200, 403]
    imported = (tmp_path / "log").read_text()
    assert "waitress" in imported
    assert "numba" not in imported
    assert before == {file: file.stat().st_mtime_ns for file in (tmp_path / "store").rglob("*")}


def test_the_command_refuses_in_one_line(store, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = str(taken.getsockname()[1])
        for arguments, words in [
            ([store.location], "already in use"),
            ([tmp_path / "absent"], "absent does not exist"),
            ([store.location, "--span", "soon"], "must be a duration"),
            ([store.location, "--host", ""], "--host is empty"),
        ]:
            done = subprocess.run([*SERVE, *arguments, "--port", port], capture_output=True, text=True)
            assert (done.returncode, done.stderr.count("\n")) == (2, 1)
            assert words in done.stderr
