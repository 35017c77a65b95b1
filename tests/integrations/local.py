"""Real servers and engines that stay on this machine's loopback, for tests, examples and benchmarks."""

import atexit
import functools
import os
import re
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path
from unittest import mock

import pytest

ROOT = Path(__file__).parents[2]
ENVIRONMENT = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "PYSPARK_PYTHON": sys.executable,
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # On any system, this keeps Ray to loopback.
    "RAY_USAGE_STATS_ENABLED": "0",
    "SPARK_LOCAL_HOSTNAME": "127.0.0.1",
    "SPARK_LOCAL_IP": "127.0.0.1",
}
QUIET_CHROMIUM = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]


def unavailable(what):
    (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing")


def program(name):
    """The path of a program that `.ci/system-packages` installs."""
    return shutil.which(name) or unavailable(name)


def recipe(page, words):
    """The block of code in the manual that holds `words`."""
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)
    return next(block for block in blocks if words in block)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class Server:
    """A process that listens on `port`, and can be stopped and started again."""

    def __init__(self, command, port, **popen):
        self.command, self.port, self.popen = [str(word) for word in command], port, popen

    def start(self):
        self.process = subprocess.Popen(self.command, **self.popen)
        deadline = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < deadline:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    return self
            time.sleep(0.05)
        self.process.kill()
        raise RuntimeError(f"{self.command} did not start")

    def stop(self, *exception):
        self.process.terminate()
        self.process.wait(60)

    __enter__, __exit__ = start, stop


def redis_server(folder, *arguments):
    port = free_port()
    command = [program("redis-server"), "--bind", "127.0.0.1", "--port", port, "--dir", folder, "--save", ""]
    return Server([*command, *arguments], port, stdout=subprocess.DEVNULL)


class Postgres(Server):
    """It listens before it is ready, and SIGTERM would wait for its clients."""

    def start(self):
        super().start()
        ready = [Path(self.command[0]).with_name("pg_isready"), "-q", "-h", "127.0.0.1", "-p", str(self.port)]
        while subprocess.run(ready).returncode:
            assert self.process.poll() is None, "PostgreSQL did not start"
            time.sleep(0.05)
        return self

    def stop(self, *exception):
        self.process.send_signal(signal.SIGINT)
        self.process.wait(60)

    __enter__, __exit__ = start, stop

    def url(self, database="postgres"):
        return f"postgresql://tester:not-a-real-secret@127.0.0.1:{self.port}/{database}"


@contextmanager
def postgres_server():
    """A new cluster. Debian keeps the programs off the PATH, and they refuse to run as root."""
    found = [shutil.which("initdb"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"), reverse=True)]
    initdb = Path(next(filter(None, found), None) or unavailable("PostgreSQL")).resolve()
    popen = {"user": "postgres" if os.getuid() == 0 else None, "cwd": "/", "stdout": subprocess.DEVNULL}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "password").write_text("not-a-real-secret")
        if popen["user"]:
            shutil.chown(folder, popen["user"])
        data, port = f"{folder}/data", free_port()
        login = ["-U", "tester", "-A", "scram-sha-256", "--pwfile", f"{folder}/password"]
        subprocess.run(
            [initdb, "-D", data, "-E", "UTF8", "--no-locale", "--no-sync", *login], check=True, **popen
        )
        command = [initdb.with_name("postgres"), "-D", data, "-h", "127.0.0.1", "-p", port, "-k", ""]
        with Postgres(command, port, stderr=subprocess.DEVNULL, **popen) as server:
            yield server


@contextmanager
def redis_cluster(folder, shards):
    """Gives the ports of a Redis Cluster whose slots are shared evenly."""
    import redis

    with ExitStack() as servers:
        ports, buses, size = [], [free_port() for _ in range(shards)], 16384 // shards
        for shard, bus in enumerate(buses):
            options = ["--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-config-file", bus]
            ports.append(servers.enter_context(redis_server(folder, *options)).port)
            with redis.Redis("127.0.0.1", ports[-1]) as node:
                node.execute_command("CLUSTER", "ADDSLOTSRANGE", shard * size, (shard + 1) * size - 1)
                node.execute_command("CLUSTER", "MEET", "127.0.0.1", ports[0], buses[0])
        deadline = time.monotonic() + 60
        for port in ports:
            with redis.Redis("127.0.0.1", port) as node:
                while (
                    b"state:ok" not in node.execute_command("CLUSTER", "INFO") and time.monotonic() < deadline
                ):
                    time.sleep(0.1)
        yield ports


@contextmanager
def s3_server():
    """Gives the options that reach a server with a bucket called "metrics"."""
    import s3fs

    port = free_port()
    command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", port]
    options = {
        "key": "testing",
        "secret": "not-a-real-secret",
        "endpoint_url": f"http://localhost:{port}",  # A name, so that clients resolve it as they would AWS's.
        "client_kwargs": {"region_name": "us-east-1"},
    }
    with mock.patch.dict(os.environ, ENVIRONMENT), Server(command, port, stderr=subprocess.DEVNULL):
        s3fs.S3FileSystem(**options).call_s3("create_bucket", Bucket="metrics")
        yield options


@functools.cache
def engine_home():
    """One for the whole process, since Ray remembers the token that it has written there."""
    home = tempfile.TemporaryDirectory(ignore_cleanup_errors=True)
    atexit.register(home.cleanup)
    # Without this file Ray asks the clouds' metadata addresses where it is, usage statistics or not.
    Path(home.name, "ray_bootstrap_config.yaml").write_text("{}")
    return home.name


def engine_environment():
    """The environment in which to start an engine, here or in a child process."""
    home = engine_home()
    return mock.patch.dict(os.environ, ENVIRONMENT, HOME=home, RAY_TMPDIR=home, PYTHONPATH=str(ROOT))


@contextmanager
def dask_cluster():
    from dask.distributed import Client, LocalCluster

    with (
        engine_environment(),
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as cluster,
        Client(cluster) as client,
    ):
        yield client


@contextmanager
def ray_cluster():
    with engine_environment():
        import ray

        assert not ray._private.ray_constants.ENABLE_RAY_CLUSTER, (
            "Ray was imported before ENVIRONMENT was set"
        )
        ray.init(address="local", num_cpus=2, include_dashboard=False, object_store_memory=2**31)
        ray.data.DataContext.get_current().enable_progress_bars = False
        try:
            yield ray
        finally:
            ray.shutdown()


@contextmanager
def spark_session():
    from pyspark.sql import SparkSession

    program("java")
    with engine_environment():
        builder = SparkSession.builder.master("local[2,2]")  # Two cores; a task gets two tries.
        settings = {
            "spark.driver.host": "127.0.0.1",
            "spark.driver.memory": "4g",
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.sql.warehouse.dir": os.environ["HOME"],
        }
        with builder.config(map=settings).getOrCreate() as spark:
            yield spark
