"""The manual's service under real servers that are stopped, and its consumer, killed again and again."""

import os
import random
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import ProxyHandler, build_opener

import pytest
import redis
from sklearn.metrics import confusion_matrix

import streameval as se
from tests.integrations import local
from tests.store.test_store import eventually

MORE_ROUTES = """
import asyncio, pathlib

@app.post("/async")
async def count_in_the_loop():
    recent.update("fraud", "fine")

@app.post("/slow")
async def count_during_shutdown():
    pathlib.Path("began").touch()
    await asyncio.sleep(1.5)
    recent.update("fine", "fine")

app.router.on_shutdown.append(lambda: pathlib.Path("stopped").touch())

if __name__ == "__main__":
    import sys, uvicorn
    uvicorn.run(app, port=int(sys.argv[1]))
"""
GUNICORN = "-m gunicorn service:app -k uvicorn_worker.UvicornWorker --workers 2 --bind 127.0.0.1:{port}"


@pytest.mark.parametrize(
    ("command", "status"),  # The status that each has without streameval.
    [
        ("-m uvicorn service:app --port {port}", -signal.SIGTERM),
        ("-m uvicorn service:app --port {port} --workers 2", 0),
        ("service.py {port}", -signal.SIGTERM),
        (GUNICORN, 0),
        (f"{GUNICORN} --preload", 0),
    ],
)
def test_a_graceful_stop_loses_nothing(command, status, tmp_path):
    code = local.recipe("store.md", "FastAPI()").replace('"5s"', '"1h"')
    assert '"1h")' in code
    (tmp_path / "service.py").write_text(code + MORE_ROUTES)
    port, opener = local.free_port(), build_opener(ProxyHandler({}))

    def post(path):
        with opener.open(f"http://127.0.0.1:{port}{path}", b"", timeout=60) as response:
            return response.status

    arguments = [sys.executable, *command.format(port=port).split()]
    options = {"cwd": tmp_path, "env": os.environ | {"HOME": str(tmp_path)}, "stdout": subprocess.DEVNULL}
    with ThreadPoolExecutor(4) as pool:
        with local.Server(arguments, port, **options) as server:
            assert set(pool.map(post, ["/outcome?truth=fraud&predicted=fraud", "/async"] * 100)) == {200}
            draining = pool.submit(post, "/slow")
            eventually((tmp_path / "began").exists)
        assert draining.result() == 200
    store = se.Store(tmp_path / "metrics")
    assert store.read("payments").compute().matrix.tolist() == [[100, 100], [0, 1]]
    assert all(writer.closed for writer in store.writers("payments"))
    assert (server.process.returncode, (tmp_path / "stopped").exists()) == (status, True)


def test_a_consumer_that_is_killed_counts_each_message_once(redis_server, tmp_path):
    url, chance = f"redis://127.0.0.1:{redis_server.port}", random.Random(0)
    code = (
        local.recipe("store.md", "xread").replace("redis://localhost", url).replace("count=1000", "count=10")
    )
    rows = [(chance.choice(["fraud", "fine"]), chance.choice(["fraud", "fine"])) for _ in range(3000)]
    with redis.Redis.from_url(url) as client:
        ids = [client.xadd("outcomes", {"truth": truth, "predicted": predicted}) for truth, predicted in rows]
    store = se.Store(tmp_path / "metrics")
    for least in 300, 1000, 3000:
        with subprocess.Popen([sys.executable, "-c", code], cwd=tmp_path) as consumer:
            try:
                eventually(lambda least=least: store.read("outcomes").compute().count >= least)
                time.sleep(chance.uniform(0, 0.01))
            finally:
                consumer.kill()
    expected = confusion_matrix(*zip(*rows, strict=True), labels=["fraud", "fine"])
    assert store.read("outcomes").compute().matrix.tolist() == expected.tolist()
    assert [writer.position for writer in store.writers("outcomes")] == [ids[-1].decode()]
