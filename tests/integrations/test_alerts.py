"""examples/alerts.yml under promtool, on what a collector exports while simulated traffic goes by."""

import json
import subprocess

import numpy as np
import pytest

import streameval as se
from streameval.integrations import _findings, _poller
from streameval.integrations.prometheus import Collector
from tests.integrations import local

WEEK, WATCHED = 168, 48  # Hours. Each watched one is a scrape, which promtool takes for five minutes.


@pytest.fixture(autouse=True)
def every_scrape_is_fresh(monkeypatch):
    monkeypatch.setattr(_poller, "FRESH_FOR", 0)
    monkeypatch.setattr(_poller, "PATIENCE", 60)
    monkeypatch.setattr(_findings, "REST", 0)


def assert_fired(scrapes, expected, tmp_path):
    """`expected` are the alerts that fire at any time, each with its country if it has one."""
    series = {}
    for position, families in enumerate(scrapes):
        for sample in (sample for family in families for sample in family.samples):
            labels = ",".join(f"{label}={json.dumps(value)}" for label, value in sample.labels.items())
            values = series.setdefault(f"{sample.name}{{{labels}}}", ["stale"] * len(scrapes))
            values[position] = "NaN" if np.isnan(sample.value) else repr(sample.value)
    fired = [
        f'{{alertname="{alert}",country="{country}"}}'.replace(',country=""', "")
        for alert, country in expected
    ]
    query = {
        "expr": 'max by (alertname, country) (max_over_time(ALERTS{alertstate="firing"}[1d]))',
        "eval_time": f"{5 * len(scrapes) - 1}m",
        "exp_samples": [{"labels": labels, "value": 1} for labels in fired],
    }
    inputs = [{"series": name, "values": " ".join(values)} for name, values in series.items()]
    case = {"interval": "5m", "input_series": inputs, "promql_expr_test": [query]}
    rules = [str(local.ROOT / "examples/alerts.yml")]
    (tmp_path / "case.yml").write_text(json.dumps({"rule_files": rules, "tests": [case]}))
    subprocess.run([local.program("promtool"), "test", "rules", tmp_path / "case.yml"], check=True)


def fraud(clock, rows, recall, positives=0.02, seed=0):
    """A healthy week and two more days. `rows` is of the hour, and `recall` of the hour and the country.

    Five names over two days raise a false alarm for about one seed in eight. Their rate has tests of its own.
    """
    random = np.random.default_rng(seed)
    window = se.Window(se.Grouped(se.ConfusionMatrix(2), by=["country"]), span="14d", step="1h")
    collector, scrapes = Collector(window, span="1h"), []
    for hour in range(-WEEK, WATCHED):
        clock.now += 3600
        size = random.poisson(rows(hour))
        truth, country = random.random(size) < positives, random.choice(["de", "fr", "it"], size)
        predicted = random.random(size) < np.where(truth, recall(hour, country), 0.01)
        window.update(truth, predicted, group={"country": country})
        if hour >= 0:
            scrapes.append(collector.collect())
    return scrapes


def test_healthy_traffic_with_rare_positives(clock, tmp_path):
    assert_fired(fraud(clock, lambda hour: 300, lambda hour, _: 0.5), [], tmp_path)


def test_quiet_nights(clock, tmp_path):
    def rows(hour):
        return 0 if hour % 24 < 3 else 5 if hour % 24 < 7 else 1000

    assert_fired(fraud(clock, rows, lambda hour, _: 0.5, seed=1), [], tmp_path)


def test_recall_halves_while_accuracy_stays(clock, tmp_path):
    scrapes = fraud(clock, lambda hour: 3000, lambda hour, _: 0.5 if hour < 10 else 0.25)
    groups = [("GroupChanged", country) for country in ("de", "fr", "it")]
    assert_fired(scrapes, [("MetricChanged", ""), *groups], tmp_path)


def test_one_country_breaks(clock, tmp_path):
    def recall(hour, country):
        return np.where((country == "fr") & (hour >= 10), 0.1, 0.9)

    expected = [("MetricChanged", ""), ("GroupChanged", "fr"), ("GroupFallsBehind", "fr")]
    assert_fired(fraud(clock, lambda hour: 3000, recall, positives=0.5), expected, tmp_path)


def test_a_model_that_never_worked(clock, tmp_path):
    scrapes = fraud(clock, lambda hour: 3000, lambda hour, _: 0.01, positives=0.2)
    assert_fired(scrapes, [("ModelCollapsed", "")], tmp_path)


@pytest.mark.parametrize("has_publisher", [False, True])
def test_a_backfill_does_not_stand_in_for_a_service(has_publisher, clock, tmp_path):
    store, matrix, scrapes = se.Store(tmp_path / "store"), se.ConfusionMatrix(2), []
    if has_publisher:
        store.publish("fraud", se.ConfusionMatrix(2)).close()
    matrix.update([0, 1], [0, 1])
    for scrape in range(8):
        if scrape == 0 or has_publisher:
            store.write("fraud", matrix, writer="backfill")
        scrapes.append(Collector(store).collect())
        clock.now += 300
    assert_fired(scrapes, [("AllWritersSilent", "")] * has_publisher, tmp_path)
