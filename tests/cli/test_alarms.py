"""`streameval show --alarms`."""

import json

import numpy as np
import pytest

import streameval as se
from tests.command import refusal, report, run

HOUR = 3600


def hourly(inner):
    return se.Window(inner, span="3d", step="1h")


@pytest.fixture
def state(tmp_path):
    def state(accumulator, bad=range(0), hours=50):
        """In the `bad` hours, one group's recall is 0.5 and not 1."""
        row = np.arange(hours * 400)
        hour, truth, is_french = row // 400, row % 2, row % 8 < 4
        predicted = truth * ~(np.isin(hour, bad) & is_french & (row % 4 == 1))
        accumulator.update(truth, predicted, time=hour * HOUR, group=np.where(is_french, "f\x1br", "de"))
        accumulator.save(tmp_path / "state")
        return tmp_path / "state"

    return state


def test_an_open_alarm_fails(state):
    path = state(hourly(se.Grouped(se.ConfusionMatrix(2))), range(45, 50))
    result = run("show", path, "--alarms --end latest --span 1h")
    assert result.exit_code == 1 and "\x1b" not in result.stdout
    assert r"ALARM   recall in 'f\x1br': 1 before, 0.5 since 1970-01-02 21:00:00 UTC" in result.stdout
    assert "ALARM   recall: 1 before, 0.75 since" in result.stdout and "in 'de'" not in result.stdout
    assert run("show", path, "--end latest").exit_code == 0
    assert run("show", path, "--alarm-on precision --end latest").exit_code == 0
    assert run("show", path, "--alarms --end 1970-01-02T20:00").exit_code == 0


def test_an_alarm_that_ended_is_listed_and_passes(state):
    path = state(hourly(se.Grouped(se.ConfusionMatrix(2))), range(20, 25))
    document = report("show", path, "--alarm-on recall --end latest")
    start, ended = "1970-01-01T20:00:00+00:00", "1970-01-02T01:00:00+00:00"
    common = {"metric": "recall", "start": start, "detected": start, "ended": ended, "before": 1}
    assert document["alarms"] == [
        common | {"after": 0.75, "group": None},
        common | {"after": 0.5, "group": "f\x1br"},
    ]
    assert document["notes"] == ["No alarm is open."]


def test_each_window_of_a_collection(state):
    matrix = se.ConfusionMatrix(2)
    daily = se.Window(matrix, span="30d", step="1d")
    path = state(se.Collection(hours=hourly(se.Grouped(matrix)), days=daily, ever=matrix), range(45, 50))
    result = run("show", path, "--alarms --json --end latest")
    document = json.loads(result.stdout)
    assert result.exit_code == 1
    assert {alarm["metric"] for alarm in document["alarms"]} == {
        f"hours/{name}" for name in ("accuracy", "recall", "f1", "mcc")
    }
    assert document["notes"] == ["Alarms need over 12 steps with rows; the window of days has 3."]
    assert "outside every Window" in refusal("show", path, "--alarm-on ever/recall --end latest")
    assert "name one" in refusal("show", path, "--alarm-on recall")


def test_a_step_that_a_publisher_has_only_begun_to_write_is_not_judged(tmp_path, clock):
    random, window = np.random.default_rng(0), se.Window(se.ConfusionMatrix(2), span="1h", step="1m")
    with se.Store(tmp_path).publish("m", window, every="5m") as publisher:
        times = clock.now - random.uniform(0, 1800, 9000)
        window.update(np.ones(9000, int), random.random(9000) < 0.99, time=times)
        window.update([1] * 3, [0] * 3)
        publisher.flush()
        clock.now += 150
        assert report("show", tmp_path, "--alarms")["alarms"] == []
    assert run("show", tmp_path, "--alarms").exit_code == 1  # The step is complete, and all of it is wrong.


def test_refusals(state, tmp_path):
    se.ConfusionMatrix(2).save(tmp_path / "plain")
    assert "this state has none" in refusal("show", tmp_path / "plain", "--alarms")
    assert "recal" in refusal("show", state(hourly(se.Grouped(se.ConfusionMatrix(2)))), "--alarm-on recal")
