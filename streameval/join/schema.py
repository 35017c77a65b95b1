"""The tables, and a join's fixed settings. docs/format.md specifies them."""

from contextlib import closing
from typing import Any, NamedTuple

from streameval.errors import StateError
from streameval.join.databases import Database

FORMAT = 1
CATALOG_LOCK = 0

_CATALOG = """
CREATE TABLE streameval_joins (
    name {text} PRIMARY KEY, number INTEGER NOT NULL UNIQUE, format INTEGER NOT NULL,
    template {blob} NOT NULL, wait BIGINT NOT NULL, keep BIGINT NOT NULL, default_label {blob},
    key_samples {blob}, widest BIGINT NOT NULL DEFAULT 0,
    counted_to BIGINT NOT NULL DEFAULT 0, last_block BIGINT NOT NULL DEFAULT 0,
    closed_cohort BIGINT NOT NULL DEFAULT 0, deleted_from BIGINT, deleted_to BIGINT,
    labelled BIGINT NOT NULL DEFAULT 0, unlabelled BIGINT NOT NULL DEFAULT 0,
    expired BIGINT NOT NULL DEFAULT 0, too_late BIGINT NOT NULL DEFAULT 0, refused BIGINT NOT NULL DEFAULT 0
)
"""
# Each index holds only the rows that need it, so a write touches the primary key and at most one other.
_TABLES = """
CREATE TABLE {rows} (
    id {text} PRIMARY KEY, arrived BIGINT NOT NULL, time BIGINT, timed INTEGER,
    prediction {blob}, label {blob},
    matures BIGINT, cohort BIGINT, outcome INTEGER, refusal TEXT,
    due BIGINT, block BIGINT, counted {blob},
    provisional_due BIGINT, provisional_block BIGINT, provisional_counted {blob}
);
CREATE INDEX {rows}_matures ON {rows} (matures) WHERE matures IS NOT NULL;
CREATE INDEX {rows}_due ON {rows} (due) WHERE due IS NOT NULL;
CREATE INDEX {rows}_block ON {rows} (block) WHERE block IS NOT NULL;
CREATE INDEX {rows}_provisional_due ON {rows} (provisional_due) WHERE provisional_due IS NOT NULL;
CREATE INDEX {rows}_provisional_block ON {rows} (provisional_block) WHERE provisional_block IS NOT NULL;
CREATE INDEX {rows}_cohort ON {rows} (cohort) WHERE cohort IS NOT NULL;
CREATE INDEX {rows}_unmatched ON {rows} (arrived) WHERE prediction IS NULL;
CREATE INDEX {rows}_refused ON {rows} (id) WHERE refusal IS NOT NULL;
CREATE TABLE {blocks} (
    number BIGINT PRIMARY KEY, provisional INTEGER NOT NULL, cohort BIGINT NOT NULL,
    stage INTEGER NOT NULL, size INTEGER NOT NULL, state {blob} NOT NULL
);
CREATE INDEX {blocks}_stage ON {blocks} (provisional, stage, cohort);
CREATE TABLE {sums} (
    provisional INTEGER NOT NULL, cohort BIGINT NOT NULL, state {blob} NOT NULL,
    PRIMARY KEY (provisional, cohort)
)
"""


class Settings(NamedTuple):
    """Durations are in microseconds. Tables are named by `number`, so no name enters a statement."""

    template: bytes
    wait: int
    keep: int
    default: bytes | None
    number: int = 0

    @property
    def rows(self) -> str:
        return f"streameval_rows_{self.number:d}"

    @property
    def blocks(self) -> str:
        return f"streameval_blocks_{self.number:d}"

    @property
    def sums(self) -> str:
        return f"streameval_sums_{self.number:d}"


def names(database: Database) -> list[str]:
    with closing(database), database.transaction(CATALOG_LOCK, exclusive=False):
        if not database.all(database.table_exists, "streameval_joins"):
            return []
        return sorted(name for (name,) in database.all("SELECT name FROM streameval_joins"))


def find_or_create(database: Database, name: str, wanted: Settings | None) -> Settings | None:
    """The settings of the join with this name. If there is none, it is made with `wanted`, where given."""
    types = {"text": database.text, "blob": database.blob}
    with closing(database), database.transaction(CATALOG_LOCK, exclusive=True):
        if not database.all(database.table_exists, "streameval_joins"):
            if wanted is None:
                return None
            database.run(_CATALOG.format(**types))
        columns = "template, wait, keep, default_label, number"
        for version, *found in database.all(
            f"SELECT format, {columns} FROM streameval_joins WHERE name = ?", name
        ):
            if version != FORMAT:
                raise StateError(f"this join is newer than format {FORMAT}: upgrade streameval to use it")
            return Settings(*found)
        if wanted is None:
            return None
        made = wanted._replace(
            number=1 + (database.all("SELECT max(number) FROM streameval_joins")[0][0] or 0)
        )
        database.run(
            f"INSERT INTO streameval_joins (name, format, {columns}) VALUES (?, ?, ?, ?, ?, ?, ?)",
            name,
            FORMAT,
            *made,
        )
        for statement in _TABLES.format(rows=made.rows, blocks=made.blocks, sums=made.sums, **types).split(
            ";"
        ):
            database.run(statement)
        return made


def fetch(database: Database, settings: Settings, columns: str) -> Any:
    """These columns of the join's entry in the catalog."""
    return database.all(f"SELECT {columns} FROM streameval_joins WHERE number = ?", settings.number)[0]


def change(database: Database, settings: Settings, assignments: str, *parameters: Any) -> None:
    database.run(f"UPDATE streameval_joins SET {assignments} WHERE number = ?", *parameters, settings.number)
