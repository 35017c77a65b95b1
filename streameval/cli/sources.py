"""Where states come from: a file, a store's folder or URL, or a join's database."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import click

import streameval as se
from streameval.cli.failures import Failure, listed

if TYPE_CHECKING:
    from streameval.join.reader import JoinReader

provisional_option = click.option(
    "--provisional", is_flag=True, help="Of a join, also count the labelled rows that are still waiting."
)


class Opened(NamedTuple):
    accumulator: Any
    remarks: list[Any]  # A store's remarks, or a join's status.
    name: str | None = None  # Within a store or a database.
    writers: Sequence[Any] = ()


def is_store(source: str) -> bool:
    return "://" in source or os.path.isdir(source)


def open_store(source: str) -> "se.Store":
    if not is_store(source) and not os.path.exists(source):
        raise Failure(f"the folder {source} does not exist")
    if not is_store(source):
        raise Failure(f"{source} is not a store: give a folder or a URL")
    return se.Store(source)


def open_joins(source: str, provisional: bool) -> "JoinReader | None":
    """None unless the source is a database."""
    from streameval.join.databases import is_database  # `evaluate` is spared these imports.
    from streameval.join.reader import JoinReader

    if is_database(source):
        return JoinReader(source, provisional)
    if provisional:
        raise Failure("--provisional is for a join: give an SQLite file or a postgresql:// URL")
    return None


def load_file(path: str) -> Any:
    try:
        return se.load(path)
    except se.StateError as error:
        raise Failure(f"{path}: {error}") from None


def open_source(
    source: str,
    name: str | None,
    version: str | None = None,
    writer: str | None = None,
    provisional: bool = False,
) -> Callable[[], Opened]:
    """A function that reads the source afresh.

    A store with one name needs no `name`. Of several versions, the newest is read.
    """
    if joins := open_joins(source, provisional):
        if version is not None or writer is not None:
            raise Failure("--version and --writer pick from a store, and a join has neither")

        def read_join() -> Opened:
            counts, status = joins.read(picked := pick_name(joins, name))
            return Opened(counts, [status], picked)

        return read_join
    if not is_store(source):
        for option, value in ("--name", name), ("--version", version), ("--writer", writer):
            if value is not None and os.path.exists(source):
                raise Failure(f"{option} picks from a store, and {source} is a file")
        return lambda: Opened(load_file(source), [])
    store = open_store(source)

    def read() -> Opened:
        nonlocal name
        if name is None or not (catalog := store.catalog(name)):
            name = pick_name(store, name)
            catalog = store.catalog(name)
        if writer is not None:
            chosen = [own for own in catalog.writers if own.id == writer]
            return Opened(catalog.read(version, writer), [], name, chosen)
        shown = version or "latest"
        return Opened(catalog.read(shown), catalog.remarks(shown), name, catalog.writers)

    return read


def pick_name(store: "se.Store | JoinReader", name: str | None) -> str:
    """`name` if the store has it, or the only one that it has."""
    names = store.names()
    if name in names or (name is None and len(names) == 1):
        return name or names[0]
    lacking = "" if name is None else f" has no {name!r}; it"
    holds = f"holds {listed(names)}: pick one with --name" if names else "is empty"
    kind = "store" if isinstance(store, se.Store) else "database"
    raise Failure(f"the {kind} {store.location}{lacking} {holds}")
