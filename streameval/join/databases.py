"""All that differs between SQLite and PostgreSQL. Statements mark their parameters with `?`."""

import json
import os
import re
import sqlite3
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from streameval.durations import SECOND
from streameval.errors import require
from streameval.store.backends.urls import without_secrets

PATIENCE = 60  # Seconds for which a transaction waits for its turn.

_POSTGRES_URL = ("postgresql://", "postgres://")
_SQLITE_HEADER = b"SQLite format 3\0"
# By default SQLite copies its log to the file every 1,000 pages, which one batch of scattered ids fills.
SQLITE_SETTINGS = (
    "journal_mode = WAL",
    "synchronous = FULL",
    "cache_size = -32768",
    "wal_autocheckpoint = 16384",
)


class Database(ABC):
    """One connection, which is opened when it is needed."""

    location: str  # Without secrets.
    blob: str  # The type of a column of bytes.
    text: str  # That of a column of text, compared byte by byte.
    id_is_among: str  # A condition whose parameter is `id_list(ids)`.
    table_exists: str  # A query whose parameter is a table's name.
    pause = 0.0  # Seconds to leave between exclusive transactions, for others to get a turn.
    _failure: type[Exception]
    _connection: Any = None

    @contextmanager
    def transaction(self, lock: int, *, exclusive: bool) -> Iterator[int]:
        """Gives the database's time in microseconds. An exclusive one runs beside no other with its lock."""
        try:
            yield self._begin(lock, exclusive)
            self._connection.execute("COMMIT")
        except BaseException as error:
            self.close()  # It rolls back.
            if isinstance(error, self._failure):
                cause = without_secrets(" ".join(str(error).split()))
                raise OSError(f"the database at {self.location} failed: {cause}") from None
            raise

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def all(self, statement: str, *parameters: Any) -> list[Any]:
        return self.run(statement, *parameters).fetchall()

    @abstractmethod
    def run(self, statement: str, *parameters: Any) -> Any: ...

    @abstractmethod
    def insert(self, statement: str, rows: Sequence[tuple[Any, ...]], types: Sequence[str]) -> None:
        """Run an INSERT whose source is written `<rows>`."""

    @abstractmethod
    def id_list(self, ids: list[str]) -> Any: ...

    @abstractmethod
    def _begin(self, lock: int, exclusive: bool) -> int: ...


def is_database(location: str) -> bool:
    """Whether this is a PostgreSQL URL or an SQLite file."""
    if not os.path.isfile(location):
        return location.startswith(_POSTGRES_URL)
    with open(location, "rb") as file:
        return file.read(len(_SQLITE_HEADER)) == _SQLITE_HEADER


def database_at(location: str | os.PathLike[str], *, create: bool) -> Database:
    location = os.fspath(location)
    if location.startswith(_POSTGRES_URL):
        return Postgres(location)
    if "://" in location or location in ("", ":memory:"):
        raise ValueError(
            f"a join needs an SQLite file's path or a postgresql:// URL, not {without_secrets(location)!r}"
        )
    return Sqlite(location, create)


class Sqlite(Database):
    """SQLite has one writer at a time, so every transaction is exclusive."""

    blob, text = "BLOB", "TEXT"
    id_is_among = "id IN (SELECT value FROM json_each(?))"
    table_exists = "SELECT 1 FROM sqlite_master WHERE name = ?"
    pause = 0.005
    _failure = sqlite3.Error

    def __init__(self, path: str, create: bool) -> None:
        self.location, self._uri, self._create = path, Path(path).absolute().as_uri(), create

    def run(self, statement: str, *parameters: Any) -> Any:
        return self._connection.execute(statement, parameters)

    def insert(self, statement: str, rows: Sequence[tuple[Any, ...]], types: Sequence[str]) -> None:
        self._connection.executemany(
            statement.replace("<rows>", f"VALUES ({', '.join('?' * len(types))})"), rows
        )

    def id_list(self, ids: list[str]) -> Any:
        return json.dumps(ids, ensure_ascii=False)

    def _begin(self, lock: int, exclusive: bool) -> int:
        # SQLite's own waiting backs off to 100 ms, and would miss the pauses of a busy process.
        deadline = time.monotonic() + PATIENCE
        while True:
            try:
                self._connection = self._connection or self._connect()
                self.run("BEGIN IMMEDIATE")
                return round(time.time() * SECOND)
            except sqlite3.OperationalError as error:
                if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                    raise
                time.sleep(self.pause / 2)

    def _connect(self) -> sqlite3.Connection:
        uri = f"{self._uri}?mode={'rwc' if self._create else 'rw'}"
        connection = sqlite3.connect(uri, 0, isolation_level=None, check_same_thread=False, uri=True)
        try:
            for setting in SQLITE_SETTINGS:
                connection.execute(f"PRAGMA {setting}")
        except sqlite3.Error:
            connection.close()
            raise
        self._create = False  # A file that is deleted later must not come back empty.
        return connection


class Postgres(Database):
    """Writers share an advisory lock, and whoever counts takes it alone."""

    blob, text = "BYTEA", 'TEXT COLLATE "C"'
    id_is_among = "id = ANY(?::text[])"
    table_exists = "SELECT 1 WHERE to_regclass(?) IS NOT NULL"
    _LOCK_SPACE = 0x73747265
    # A client that hangs must not hold up the others for good. Every statement here has an index, which
    # the planner would pass over until it has statistics on a table that grows by millions of rows an hour.
    _BEGIN = (
        f"BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL lock_timeout = '{PATIENCE}s';"
        f" SET LOCAL idle_in_transaction_session_timeout = '{PATIENCE}s';"
        " SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off; SET LOCAL jit = off"
    )

    def __init__(self, url: str) -> None:
        self._driver = require("psycopg", "postgres")
        self.location, self._failure = without_secrets(url), self._driver.Error
        # The driver's messages quote what it could not parse or reach, which may be part of the password.
        malformed = ValueError(
            f"{self.location} is not a valid URL; percent-encode any / ? @ or % in a password"
        )
        if not re.fullmatch(r"\w+://([^@/?]*@)?[^@]*", url):
            raise malformed
        try:
            given = self._driver.conninfo.conninfo_to_dict(url)
        except self._driver.Error:
            raise malformed from None
        self._options = {"connect_timeout": 10, "keepalives_idle": 30, "tcp_user_timeout": 60_000} | given

    def run(self, statement: str, *parameters: Any) -> Any:
        return self._connection.execute(statement.replace("?", "%b"), parameters, binary=True)

    def insert(self, statement: str, rows: Sequence[tuple[Any, ...]], types: Sequence[str]) -> None:
        """A column of one value, as a batch's times mostly are, is sent once. The first never is."""
        sources: list[str] = []
        parameters = []
        for column, kind in zip(zip(*rows, strict=True), types, strict=True):
            is_constant = bool(sources) and column.count(column[0]) == len(column)
            sources.append(f"?::{kind}" if is_constant else f"unnest(?::{kind}[])")
            parameters.append(column[0] if is_constant else list(column))
        self.run(statement.replace("<rows>", f"SELECT {', '.join(sources)}"), *parameters)

    def id_list(self, ids: list[str]) -> Any:
        return ids

    def _begin(self, lock: int, exclusive: bool) -> int:
        if self._connection is not None:
            try:
                self._connection.execute(self._BEGIN)
            except self._failure:  # The server has restarted, or has dropped an idle connection.
                self.close()
        if self._connection is None:
            # Without prepared statements, which a pool in front of the server may not keep.
            self._connection = self._driver.connect(autocommit=True, prepare_threshold=None, **self._options)
            self._connection.execute(self._BEGIN)
        take = f"pg_advisory_xact_lock{'' if exclusive else '_shared'}({self._LOCK_SPACE}, {lock:d})"
        microseconds = f"(extract(epoch FROM clock_timestamp()) * {SECOND})::bigint"
        return self.all(f"SELECT {microseconds} FROM {take}")[0][0]
