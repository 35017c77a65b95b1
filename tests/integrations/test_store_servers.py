"""The store's guarantees on real Redis and S3 servers, under gunicorn, and on a full disk."""

import logging
import os
import pickle
import secrets
import signal
import subprocess
import sys
import traceback
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis

import streameval as se
from tests.integrations import local
from tests.store.test_store import *  # noqa: F403
from tests.store.test_store import eventually, rows_of, tally


@pytest.fixture(params=["redis", "s3"])
def store(request):
    return open_store(request, request.param)


def open_store(request, kind):
    if kind == "s3":
        return se.Store(f"s3://metrics/{secrets.token_hex(4)}", **request.getfixturevalue("s3_options"))
    if kind == "redis":
        return se.Store(f"redis://127.0.0.1:{request.getfixturevalue('redis_server').port}")
    return se.Store(request.getfixturevalue("tmp_path") / "store")


@pytest.fixture
def effort(store):
    return 3 if store.location.startswith("s3") else 30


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
from tests.store.test_store import eventually, publish_and_close, rows_of, tally

store, matrix = se.Store(os.environ["DISK"]), se.ConfusionMatrix()
publish_and_close(store, "closed")
with store.publish("m", matrix, every="10ms") as publisher:
    matrix.update("before", "before")
    publisher.flush()
    with pytest.raises(OSError), publisher._lock, open(store.location + "/filler", "wb", 0) as filler:
        while True:
            filler.write(bytes(4096))
    matrix.update("during", "during")
    for write in [publisher.flush, lambda: store.compact("m"), lambda: store.write("new", matrix, writer=0)]:
        with pytest.raises(OSError) as raised:
            write()
        assert raised.value.errno == errno.ENOSPC
    assert (store.names(), tally(store)) == (["m"], {"closed": 1, "before": 1})
    os.remove(filler.name)
    eventually(lambda: tally(store) == {"closed": 1, "before": 1, "during": 1})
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
