"""`streameval serve` under a real Prometheus and promtool."""

import json
import math
import re
import shutil
import subprocess
import sys
import time
from string import Template
from urllib.error import HTTPError
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
from sklearn.metrics import recall_score

import streameval as se
from tests.integrations import local

RULES = local.ROOT / "examples/alerts.yml"
AWKWARD = ["<script>alert(1)</script>", "<img src=x onerror=alert(1)>", 'a"b\n', "$x^2$", "[red]", "\x1b[31m"]


def get(server, path):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{server.port}{path}", timeout=60) as response:
        return response.read().decode()


def serve(location, *options, **popen):
    port = local.free_port()
    return local.Server(
        [sys.executable, "-m", "streameval", "serve", location, "--port", port, *options], port, **popen
    )


def eventually(read, expected):
    deadline = time.monotonic() + 60
    while (found := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.2)
    assert found == expected


def model(truth, predicted):
    window = se.Window(se.ConfusionMatrix(2), span="1h", step="1m")
    window.update(truth, predicted)
    return window


def healthy():
    return model([0] * 100 + [1] * 100, [0] * 90 + [1] * 110)


def collapsed():
    return model([0] * 100 + [1] * 100, [0] * 200)


@pytest.fixture
def store(tmp_path):
    store, awkward = se.Store(tmp_path / "store"), se.Grouped(se.ConfusionMatrix())
    awkward.update(AWKWARD, AWKWARD, group=AWKWARD)
    store.write(AWKWARD[0], awkward, writer=AWKWARD[1])
    store.write("fraud", healthy(), writer="w")
    return store


def test_promtool_accepts_every_kind_of_series(store):
    keys = ["name", "país", "pa_s", "2nd", "__x", "le"]
    named = se.Window(se.Grouped(se.ConfusionMatrix(2), by=keys), span="1h", step="1m")
    named.update([0, 1], [0, 1], group=dict.fromkeys(keys, AWKWARD[:2]))
    store.write("named", named, writer=0)
    scores = {"curves": se.Curves(3), "top": se.TopK(2), "calibration": se.Calibration(3)}
    every = se.Grouped(se.Collection(matrix=se.ConfusionMatrix(3, unknown="miss"), **scores))
    with store.publish("every", every), store.publish("tags", se.MultilabelConfusionMatrix(3)):
        every.update([0, 1], [[0.5, 0.3, 0.2], [0.1, 0.2, 0.7]], group=["a", None])
    with serve(store.location) as server:
        text = get(server, "/metrics")
    assert "streameval_cumulative_tp_total" in text
    assert "streameval_group_top2_accuracy" in text
    subprocess.run([local.program("promtool"), "check", "metrics"], input=text, text=True, check=True)


# For each alert: the series of a name that must set it off, and of one that must not.
ALERTS = {
    "MetricChanged": ({"alarm": "0x90 1x9"}, {"alarm": "1x90 0x9"}),
    "GroupChanged": ({"group_alarm": "1x99"}, {"group_alarm": "1x90 stale"}),
    "ModelCollapsed": (
        {'interval_high,metric="mcc"': "0.1x99"},
        {'interval_high,metric="mcc"': "NaN " * 100},
    ),
    "GroupFallsBehind": (
        {"accuracy": "0.9x99", 'group_accuracy,group="g"': "0.5x99", 'group_rows,group="g"': "500x99"},
        {"accuracy": "0.9x99", 'group_accuracy,group="g"': "0.5x99", 'group_rows,group="g"': "4x99"},
    ),
    "NoRows": ({"rows": "0x99"}, {"rows": "5x85 0x14"}),
    "WriterSilent": (
        {'writer_age_seconds,state="running"': "90x99"},
        {'writer_age_seconds,state="running"': "3x99", 'writer_age_seconds,state="closed"': "90x99"},
    ),
    "AllWritersSilent": (
        {"last_publish_age_seconds": "400x99", "live_writers": "0x99"},
        {"last_publish_age_seconds": "400x99", "live_writers": "1x99"},
    ),
    "ClockAhead": ({"writer_clock_ahead_seconds": "3600x99"}, {"writer_clock_ahead_seconds": "8x99"}),
    "KeysWereLost": ({"restored_writers": "0x90 2x9"}, {"restored_writers": "2x99"}),
    "NameUnreadable": ({"read_success": "0x99"}, {"read_success": "0x99", "store_up": "0x99"}),
    "StoreDown": ({"store_up": "0x99"}, {"store_up": "1x99"}),
}


def test_each_example_rule_fires_and_keeps_quiet(tmp_path):
    def case(alert, series, firing):
        return {
            "interval": "1m",
            "input_series": [
                {"series": "streameval_" + f"{name},".replace(",", '{name="m",', 1) + "}", "values": values}
                for name, values in series.items()
            ],
            "promql_expr_test": [
                {
                    "expr": f'count(ALERTS{{alertname="{alert}",alertstate="firing"}}) or vector(0)',
                    "eval_time": "95m",
                    "exp_samples": [{"labels": "{}", "value": firing}],
                }
            ],
        }

    assert re.findall(r"- alert: (\w+)", RULES.read_text()) == list(ALERTS)
    cases = [case(alert, pair[i], 1 - i) for alert, pair in ALERTS.items() for i in (0, 1)]
    (tmp_path / "cases.yml").write_text(json.dumps({"rule_files": [str(RULES)], "tests": cases}))
    subprocess.run([local.program("promtool"), "check", "rules", "--lint-fatal", RULES], check=True)
    subprocess.run([local.program("promtool"), "test", "rules", tmp_path / "cases.yml"], check=True)


def prometheus_for(server, tmp_path):
    (tmp_path / "alerts.yml").write_text(re.sub(r" +for: .*\n", "", RULES.read_text()))  # With no waiting.
    job = {"job_name": "streameval", "static_configs": [{"targets": [f"127.0.0.1:{server.port}"]}]}
    pace = {"scrape_interval": "2s", "evaluation_interval": "250ms"}
    config, port = tmp_path / "prometheus.yml", local.free_port()
    config.write_text(json.dumps({"global": pace, "rule_files": ["alerts.yml"], "scrape_configs": [job]}))
    options = [f"--config.file={config}", f"--storage.tsdb.path={tmp_path / 'data'}", "--log.level=warn"]
    return local.Server(
        [local.program("prometheus"), *options, f"--web.listen-address=127.0.0.1:{port}"], port
    )


def ask(prometheus, expression, label="name"):
    try:
        answer = json.loads(get(prometheus, f"/api/v1/query?{urlencode({'query': expression})}"))
    except HTTPError as error:
        assert error.code == 503, error.read()  # It is still starting.
        return None
    return {row["metric"].get(label): float(row["value"][1]) for row in answer["data"]["result"]}


def test_the_dashboard_queries(tmp_path):
    random, now = np.random.default_rng(0), time.time()
    age, country, device = random.integers([30, 2, 2], size=(30_000, 3)).T
    truth = random.random(30_000) < 0.5
    predicted = truth & (random.random(30_000) < np.where((age < 5) & (country == 1), 0.3, 0.9))
    window = se.Window(se.Grouped(se.ConfusionMatrix(2), by=["country", "device"]), span="2d", step="1h")
    window.update(truth, predicted, time=now - 3600 * age, group=(np.array(["de", "fr"])[country], device))
    se.Store(tmp_path / "store").write("fraud", window, writer=0)

    dashboard = json.loads((local.ROOT / "examples/grafana.json").read_text())
    chosen = {"name": "fraud", "metric": "recall", "key": "country"}
    queries = {
        (panel["title"], target["refId"]): Template(target["expr"]).substitute(chosen)
        for panel in dashboard["panels"]
        for target in panel["targets"]
    }
    with serve(tmp_path / "store") as server, prometheus_for(server, tmp_path) as prometheus:
        eventually(lambda: ask(prometheus, 'streameval_alarm{metric="recall"}'), {"fraud": 1})
        assert [place for place, query in queries.items() if not ask(prometheus, query)] == []
        recalls = {
            key: recall_score(truth[country == i], predicted[country == i])
            for i, key in enumerate(["de", "fr"])
        }
        assert ask(prometheus, queries["Recall by $key", "A"], "country") == pytest.approx(recalls)
        assert set(ask(prometheus, queries["Alarms", "B"], "country")) == {"fr"}
        for variable in dashboard["templating"]["list"]:
            if variable["type"] == "query":
                series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
                assert chosen[variable["name"]] in ask(prometheus, Template(series).substitute(chosen), label)
        firing = 'ALERTS{alertname="GroupChanged",alertstate="firing"}'
        eventually(lambda: ask(prometheus, firing, "country"), {"fr": 1})
        alerts = json.loads(get(prometheus, "/api/v1/alerts"))["data"]["alerts"]
        assert {alert["labels"]["alertname"] for alert in alerts} >= {"MetricChanged", "GroupChanged"}
        for alert in alerts:
            labels, link = alert["labels"], alert["annotations"]["page"]
            shown = get(server, link.removeprefix(f"http://127.0.0.1:{server.port}"))
            group = ", ".join(labels[key] for key in ("country", "device") if key in labels)
            assert f") {group + ' · ' if group else ''}fraud · streameval</title>" in shown
            assert f"<option selected>{labels.get('metric', 'accuracy')}<" in shown


def test_prometheus_scrapes_and_alerts(store, tmp_path):
    def query(expression, label="name"):
        return ask(prometheus, expression, label)

    def firing():
        return query('ALERTS{alertstate="firing"}', "alertname")

    with serve(store.location) as server, prometheus_for(server, tmp_path) as prometheus:
        eventually(lambda: query("streameval_accuracy"), {"fraud": 0.95, AWKWARD[0]: 1})
        assert query('streameval_mcc{name="fraud"}')["fraud"] == pytest.approx(9000 / math.sqrt(99_000_000))
        assert query('streameval_fp{name="fraud"}', "class") == {"0": 0, "1": 10}
        assert query("streameval_group_rows", "group") == dict.fromkeys(AWKWARD, 1)
        eventually(firing, {})

        store.write("fraud", collapsed(), writer="w")
        eventually(firing, {"ModelCollapsed": 1})
        next((tmp_path / "store/fraud.writers").iterdir()).write_bytes(b"junk")
        eventually(firing, {"NameUnreadable": 1})
        assert query("streameval_accuracy") == {AWKWARD[0]: 1}
        shutil.rmtree(store.location)
        eventually(firing, {"StoreDown": 1})


def test_an_outage_of_redis_is_shown_without_its_password(tmp_path):
    password, shown = "made-up-for-this-test", []

    def is_up():
        shown.extend(get(server, path) for path in ("/", "/metrics"))
        return "streameval_store_up 1.0" in shown[-1]

    redis = local.redis_server(tmp_path, "--requirepass", password, "--appendonly", "yes")
    url = f"redis://:{password}@127.0.0.1:{redis.port}"
    with open(tmp_path / "log", "w") as log, serve(url, stdout=log, stderr=log) as server:
        with redis:
            se.Store(url).write("fraud", healthy(), writer="w")
            eventually(lambda: 'streameval_accuracy{name="fraud"} 0.95' in get(server, "/metrics"), True)
        eventually(is_up, False)
        assert 'streameval_read_success{name="fraud"} 0.0' in shown[-1]
        assert "The store is unavailable" in get(server, "/")
        with pytest.raises(HTTPError, match="503") as refusal:
            get(server, "/json")
        shown.append(refusal.value.read().decode())
        with redis:
            eventually(is_up, True)
    logged = (tmp_path / "log").read_text()
    assert "failed" in logged
    assert "Traceback" not in logged
    assert password not in "".join([*shown, logged])
