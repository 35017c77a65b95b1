"""The tests of joins again, on a real PostgreSQL; and what only a server can do to one."""

import itertools
import time

import psycopg
import pytest

import streameval as se
from streameval.join import session
from streameval.join.databases import Postgres
from tests.integrations import local
from tests.join.test_join import *  # noqa: F403
from tests.join.test_monitors import *  # noqa: F403
from tests.join.test_processes import *  # noqa: F403
from tests.join.test_templates import test_real_scores_with_weights  # noqa: F401

numbers = itertools.count()


@pytest.fixture(scope="module")
def server():
    with local.postgres_server() as started:
        yield started


@pytest.fixture
def database(server):
    """A schema of its own, which is made much sooner than a database."""
    name = f"test{next(numbers)}"
    with psycopg.connect(server.url()) as connection:
        connection.execute(f"CREATE SCHEMA {name}")
    return f"{server.url()}?options=-csearch_path%3D{name}"


@pytest.fixture
def clock(clock, monkeypatch):
    """The server's clock cannot be moved, so the stopped one stands in for its answer."""
    begin = Postgres._begin
    monkeypatch.setattr(Postgres, "_begin", lambda *given: begin(*given) and round(clock.now * 1e6))
    return clock


def test_a_reader_whose_clock_is_ahead_counts_and_deletes_nothing_early(database, monkeypatch):
    with se.Join(se.ConfusionMatrix(2), database, wait="1h", default=0) as join:
        join.predictions(["young", "old"], [1, 1], time=[time.time() - 60, time.time() - 7200])
        ahead = time.time() + 10**7
        monkeypatch.setattr(time, "time", lambda: ahead)
        assert join.read().compute().count == 1
        join.labels(["old"], [1])
        assert join.read().compute().accuracy() == 1 and join.status().waiting == 1


def test_an_outage_loses_nothing_and_shows_no_password(server, database, monkeypatch, caplog):
    monkeypatch.setattr(session, "MOST_BUFFERED", 10_000)
    monkeypatch.setattr(session, "FLUSH_EVERY", 0.05)
    with se.Join(se.ConfusionMatrix(2), database, wait="1h") as join, se.Join.open(database) as idle:
        idle.status()
        server.stop()
        try:
            taken = 0
            with pytest.raises(OSError, match=r"the database at postgresql://\*\*\*@127") as refusal:
                for taken in range(1000):
                    join.predictions(taken, 1)
            with pytest.raises(OSError):
                join.close()
            while "will retry" not in caplog.text:
                time.sleep(0.01)
        finally:
            server.start()
        join.flush()
        assert 20 < taken == idle.status().waiting
    assert "secret" not in f"{refusal.value} {caplog.text} {join!r}"


@pytest.mark.parametrize("password", ["wrong-secret", "se@cret", "se/cret", "se%cret", "se?cret"])
def test_a_bad_password_is_not_shown(server, password):
    with pytest.raises((OSError, ValueError)) as refusal:
        se.Join.open(server.url().replace("not-a-real-secret", password))
    assert "cret" not in str(refusal.value)
