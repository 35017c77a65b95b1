"""`show`, `serve` and the collector on a join. These run on PostgreSQL too."""

import json
import time
from types import SimpleNamespace

import pytest
from prometheus_client import CollectorRegistry

import streameval as se
from streameval.integrations import _poller
from streameval.integrations.prometheus import Collector
from tests.cli.test_prometheus import served
from tests.command import refusal, report, run

STATUS = {
    "waiting": 1,
    "labelled": 2,
    "unlabelled": 1,
    "unmatched": 1,
    "expired": 0,
    "too_late": 0,
    "refused": 0,
}


@pytest.fixture
def fraud(database):
    """Its recall is 1/2, and provisionally 1. Its window would be empty if it ended now."""
    template = se.Collection(
        week=se.Window(se.ConfusionMatrix(2), span="7d", step="1d"), ever=se.ConfusionMatrix(2)
    )
    with se.Join(template, database, wait="30d", default=0, name="fraud") as join:
        join.predictions(["a", "b", "c"], [1, 0, 0], time=time.time() - 31 * 86_400)
        join.predictions(["d"], [1])
        join.labels(["a", "b", "d", "e"], 1)
        yield join


def test_show(database, fraud):
    shown = report("show", database)
    assert shown["metrics"]["week/recall"] == 0.5 and STATUS.items() < shown["status"].items()
    assert "provisional" not in shown
    early = report("show", database, "--provisional --name fraud")
    assert early["provisional"] and early["metrics"]["week/recall"] == 1
    gated = run("show", database, "--series --require week/recall>0.6")
    assert gated.exit_code == 1 and "1 waiting, 2 labelled, 1 unlabelled, 1 unmatched" in gated.stdout
    assert (
        "has no 'x'; it holds 'fraud'" in (line := refusal("show", database, "--name x"))
        and "secret" not in line
    )
    assert "--provisional is for a join" in refusal("show a.state --provisional")


def test_the_collector(fraud, monkeypatch):
    monkeypatch.setattr(_poller, "PATIENCE", 60)
    registry = CollectorRegistry()
    registry.register(Collector(fraud))
    value = registry.get_sample_value
    assert value("streameval_recall", {"name": "fraud", "member": "week"}) == 0.5
    assert {
        state: value("streameval_join_rows", {"name": "fraud", "state": state}) for state in STATUS
    } == STATUS
    assert [family.name for family in registry.collect() if family.type == "counter"] == []


def test_serve(database, fraud, tmp_path):
    source = SimpleNamespace(location=database)
    with open(tmp_path / "log", "w") as log, served(source, log, "--provisional") as request:
        deadline = time.monotonic() + 60
        while (answer := request("/json"))[0] != 200:  # The first read may have to compile.
            assert time.monotonic() < deadline
        page, metrics = request("/")[1], request("/metrics")[1]
    document = json.loads(answer[1])["names"]["fraud"]
    assert document["provisional"] and STATUS.items() < document["status"].items()
    assert "1 waiting, 2 labelled" in page and "provisional" in page
    assert 'streameval_recall{member="week",name="fraud",provisional="true"} 1.0' in metrics
    assert "secret" not in page + metrics + answer[1]
