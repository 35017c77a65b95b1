"""The store's guarantees on real Redis and S3 servers, under gunicorn, and on a full disk."""

import logging
import os
import pickle
import secrets
import signal
import subprocess
import sys
import tempfile
import time
import traceback
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from types import SimpleNamespace
from urllib.parse import urlsplit

import pytest
import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

import streameval as se
from streameval.integrations._poller import Poller
from streameval.store import records
from tests.integrations import local
from tests.integrations.proxy import Proxy
from tests.store.test_changes import *  # noqa: F403
from tests.store.test_golden import *  # noqa: F403
from tests.store.test_model import test_no_row_is_lost_or_counted_twice  # noqa: F401
from tests.store.test_store import *  # noqa: F403
from tests.store.test_store import eventually, keys, publish_and_close, rows_of, tally


@pytest.fixture(params=["redis", "cluster", "s3"])
def store(request):
    return open_store(request, request.param)


def open_store(request, kind):
    if kind == "s3":
        return se.Store(f"s3://metrics/{secrets.token_hex(4)}", **request.getfixturevalue("s3_options"))
    if kind == "cluster":
        ports = request.getfixturevalue("redis_cluster")
        return se.Store(f"redis+cluster://127.0.0.1:{ports[0]}")
    if kind == "redis":
        return se.Store(f"redis://127.0.0.1:{request.getfixturevalue('redis_server').port}")
    return se.Store(request.getfixturevalue("tmp_path") / "store")


@pytest.fixture
def effort(store):
    return {"s3": 2, "redis+cluster": 5}.get(store.location.partition(":")[0], 30)


APP = """
import pathlib, pickle, streameval as se

matrix = se.ConfusionMatrix()
pickle.loads(pathlib.Path("store.pickle").read_bytes()).publish("m", matrix, every="50ms")
matrix.update("warm-up", "warm-up")

def app(environ, start_response):
    matrix.update("request", "request")
    start_response("200 OK", [])
    return [b""]
"""


@pytest.mark.parametrize("kind", ["folder", "redis", "s3"])
def test_gunicorn_with_preload(request, kind, tmp_path):
    store, port = open_store(request, kind), local.free_port()
    (tmp_path / "store.pickle").write_bytes(pickle.dumps(store))
    (tmp_path / "service.py").write_text(APP)
    command = [sys.executable, "-m", "gunicorn", "--preload", "--workers=3", "--max-requests=25"]

    def ask(_):
        with urllib.request.urlopen(f"http://127.0.0.1:{port}", timeout=60) as response:
            return response.status

    with local.Server(
        [*command, f"--bind=127.0.0.1:{port}", "service:app"],
        port,
        cwd=tmp_path,
        env={**os.environ, "HOME": str(tmp_path)},
    ):
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(ask, range(110))) == {200}
        eventually(lambda: tally(store) == {"warm-up": 1, "request": 110})
        store.compact("m")
        ask(None)
    assert all(writer.closed for writer in store.writers("m"))
    store.compact("m")
    assert tally(store) == {"warm-up": 1, "request": 111}
    assert [writer.folded > 5 for writer in store.writers("m")] == [True]


@pytest.mark.parametrize("persistent", [True, False])
def test_redis_killed_and_started_again(tmp_path, caplog, persistent):
    arguments = ["--appendonly", "yes", "--appendfsync", "always"] * persistent
    with local.redis_server(tmp_path, *arguments) as server, caplog.at_level(logging.WARNING):
        store, matrix = se.Store(f"redis://127.0.0.1:{server.port}"), se.ConfusionMatrix()
        store.write("m", rows_of("shard"), writer="w")
        with store.publish("m", matrix, every="20ms"):
            matrix.update("before", "before")
            eventually(lambda: "before" in tally(store))
            server.process.send_signal(signal.SIGKILL)
            server.process.wait()
            matrix.update("during", "during")
            eventually(lambda: "will retry" in caplog.text)
            with pytest.raises(OSError, match=r"the store at redis://127\.0\.0\.1"):
                store.read("m")
            server.start()
            expected = {"before": 1, "during": 1} | ({"shard": 1} if persistent else {})
            eventually(lambda: tally(store) == expected)
            assert store.names() == ["m"]


def test_one_shard_of_a_cluster_needs_no_special_url(tmp_path):
    with local.redis_cluster(tmp_path, shards=1) as (port,):
        store = se.Store(f"redis://127.0.0.1:{port}")
        publish_and_close(store, "a")
        assert (store.compact("m"), tally(store)) == (1, {"a": 1})
        store.delete("m")
        assert store.names() == []


def test_a_unix_socket_and_a_client_that_decodes():
    with (
        tempfile.TemporaryDirectory() as folder,
        local.redis_server(folder, "--unixsocket", f"{folder}/s") as server,
    ):
        url = f"redis://127.0.0.1:{server.port}"
        stores = se.Store(f"unix://{folder}/s"), se.Store(url, decode_responses=True)
        for writer, store in enumerate([*stores, se.Store(f"{url}?decode_responses=True&db=0")], 1):
            store.write("m", rows_of("a"), writer=writer)
            assert (store.names(), tally(store)) == (["m"], {"a": writer})


@pytest.mark.parametrize("url", ["s3://mistyped", "s3://mistyped/metrics"])
def test_a_missing_bucket_is_an_outage(s3_options, url):
    store = se.Store(url, **s3_options)
    for call in store.names, lambda: store.read("m"), lambda: store.write("m", rows_of("a"), writer=0):
        with pytest.raises(OSError, match="bucket does not exist"):
            call()
    assert "bucket does not exist" in Poller(store).latest().error


@pytest.mark.parametrize("kind", ["redis", "s3"])
def test_the_stores_clock_shows_up_a_fast_one(request, kind, monkeypatch):
    store = open_store(request, kind)
    store.write("m", rows_of("a"), writer="right")
    monkeypatch.setattr(records, "time", SimpleNamespace(time=lambda: time.time() + 3600))
    store.write("m", rows_of("a"), writer="fast")
    assert [writer.ahead for writer in store.writers("m")] == [pytest.approx(3600, abs=5), 0]


@pytest.fixture(params=["redis", "s3"])
def proxied(request):
    """A store that is reached directly, the same through a proxy, and the proxy."""
    store = open_store(request, request.param)
    if request.param == "redis":
        with Proxy(request.getfixturevalue("redis_server").port) as proxy:
            yield store, se.Store(f"redis://127.0.0.1:{proxy.port}", retry=Retry(NoBackoff(), 0)), proxy
    else:
        options = request.getfixturevalue("s3_options")
        with Proxy(urlsplit(options["endpoint_url"]).port) as proxy:
            through = {**options, "endpoint_url": f"http://127.0.0.1:{proxy.port}"}
            yield store, se.Store(store.location, **through), proxy


@pytest.mark.parametrize("fate", ["delayed", "dropped"])
@pytest.mark.parametrize("verb", ["publish", "write"])
def test_a_write_that_times_out_and_arrives_after_later_ones(proxied, fate, verb):
    (direct, store, proxy), matrix = proxied, se.ConfusionMatrix()
    publisher = store.publish("m", matrix, every="1h") if verb == "publish" else None

    def count_and_write(rows):
        matrix.update(["lateness"] * rows, ["lateness"] * rows)
        publisher.flush() if publisher else store.write("m", matrix, writer="w")

    proxy.hold_next(b"lateness")
    with suppress(OSError):  # The S3 client tries again by itself.
        count_and_write(10)
    for _ in range(10):
        count_and_write(99)
    if publisher:
        publisher.close()
    direct.compact("m")
    before = keys(direct)
    proxy.release(deliver=fate == "delayed")
    if fate == "delayed":
        eventually(lambda: keys(direct) != before)
    for _ in range(2):
        assert tally(direct) == {"lateness": 1000}
        direct.compact("m")
    assert keys(direct) == before


def test_a_poll_lists_little_and_fetches_only_what_is_new(proxied, monkeypatch):
    direct, store, proxy = proxied
    monkeypatch.setattr("streameval.integrations._poller.FRESH_FOR", 0)
    monkeypatch.setattr("streameval.integrations._poller.PATIENCE", 60)
    for name in range(10):
        direct.write(f"name-{name}", rows_of("a"), writer="unchanged")
    poller = Poller(store)
    for _ in range(4):
        proxy.sent.clear()
        assert [reading.snapshot.count for reading in poller.latest().readings.values()] == [1] * 10
    assert b"unchanged" not in proxy.sent
    assert proxy.sent.count(b"list-type=2") + proxy.sent.count(b"HKEYS") <= 31


def test_a_publisher_that_starts_and_closes_while_redis_is_full(redis_server):
    store, matrix = se.Store(f"redis://127.0.0.1:{redis_server.port}"), se.ConfusionMatrix()
    with redis.Redis("127.0.0.1", redis_server.port) as admin:
        admin.config_set("maxmemory", 1)
        publisher = store.publish("m", matrix, every="20ms")
        matrix.update("a", "a")
        with pytest.raises(OSError, match="maxmemory"):
            publisher.close()
        admin.config_set("maxmemory", 0)
    eventually(lambda: tally(store) == {"a": 1})


def test_passwords_are_never_shown(tmp_path, caplog):
    right, wrong = "hunter" + "2", "sesame" + "7"
    with local.redis_server(tmp_path, "--requirepass", right) as server:
        address = f"127.0.0.1:{server.port}"
        good = se.Store(f"redis://default:{right}@{address}/1")
        good.write("m", rows_of("a"), writer="w")
        assert repr(good) == f"Store('redis://***@{address}/1')"
        shown = []
        for open_and_read in [
            lambda: good.read("unknown"),
            lambda: se.Store(f"redis://:{wrong}@{address}").read("m"),
            lambda: se.Store(f"redis://{address}?password={wrong}").read("m"),
            lambda: se.Store(f"redis://{address}?password=x@{wrong}").read("m"),
            lambda: se.Store(f"redis://{address}", password=wrong).read("m"),
            lambda: se.Store(f"redis://default:{wrong}/x@{address}"),
            lambda: se.Store(f"redis://:{wrong}?x=y@{address}"),
            lambda: se.Store(f"rediz://:{wrong}@{address}"),
        ]:
            with pytest.raises((KeyError, OSError, ValueError)) as raised:
                open_and_read()
            shown += traceback.format_exception(raised.value)
        with good.publish("m", se.ConfusionMatrix(), every="10ms") as publisher:
            server.stop()
            eventually(lambda: "will retry" in caplog.text)
            server.start()
        shown += [caplog.text, repr(publisher)]
    assert [text for text in shown if right in text or wrong in text] == []


FULL_DISK = """
import errno, os, pytest, streameval as se
from tests.store.test_store import publish_and_close, rows_of, tally

store, matrix = se.Store(os.environ["DISK"]), se.ConfusionMatrix()
publish_and_close(store, "closed")
with store.publish("m", matrix, every="1h") as publisher:
    matrix.update("before", "before")
    publisher.flush()
    with pytest.raises(OSError), open(store.location + "/filler", "wb", 0) as filler:
        while True:
            filler.write(bytes(4096))
    matrix.update("during", "during")
    for write in [publisher.flush, lambda: store.compact("m"), lambda: store.write("new", matrix, writer=0)]:
        with pytest.raises(OSError) as raised:
            write()
        assert raised.value.errno == errno.ENOSPC
    assert (store.names(), tally(store)) == (["m"], {"closed": 1, "before": 1})
    os.remove(filler.name)
assert tally(store) == {"closed": 1, "before": 1, "during": 1}
"""


def test_a_full_disk(tmp_path):
    private = [local.program("unshare"), "--map-root-user", "--mount"]  # The mount dies with the process.
    if subprocess.run([*private, "true"]).returncode:
        local.unavailable("permission for a private mount")
    script = 'mount -t tmpfs -o size=256k none "$DISK" && exec "$0" -c "$1"'
    done = subprocess.run(
        [*private, "sh", "-c", script, sys.executable, FULL_DISK],
        env={**os.environ, "DISK": str(tmp_path)},
        cwd=local.ROOT,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr


def test_counts_that_are_too_large_for_redis_are_refused_by_name(request):
    store = open_store(request, "redis")
    store.write("m", rows_of("kept"), writer=0)
    with pytest.raises(OSError, match="at most 512 MB in one key"):
        store._backend.put("m.writers", *keys(store), bytes(2**29 + 1))
    assert tally(store) == {"kept": 1}
