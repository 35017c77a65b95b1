"""Where states come from: a file, or a store's folder or URL."""

import os
from collections.abc import Callable
from typing import Any

import streameval as se
from streameval.cli.failures import Failure, listed


def is_store(source: str) -> bool:
    return "://" in source or os.path.isdir(source)


def open_store(source: str) -> "se.Store":
    if not is_store(source):
        raise Failure(f"{source} is not a store: give a folder or a URL")
    return se.Store(source)


def load_file(path: str) -> Any:
    try:
        return se.load(path)
    except se.StateError as error:
        raise Failure(f"{path}: {error}") from None


def open_source(
    source: str, name: str | None, version: str | None = None, writer: str | None = None
) -> Callable[[], tuple[Any, list[str]]]:
    """A function that reads the source afresh: its accumulator, and remarks on what else a store holds.

    A store with one name needs no `name`. Of several versions, the newest is read.
    """
    if not is_store(source):
        for option, value in ("--name", name), ("--version", version), ("--writer", writer):
            if value is not None and os.path.exists(source):
                raise Failure(f"{option} picks from a store, and {source} is a file")
        return lambda: (load_file(source), [])
    store = open_store(source)

    def read() -> tuple[Any, list[str]]:
        nonlocal name
        if name is None or not (catalog := store.catalog(name)):
            name = pick_name(store, name)
            catalog = store.catalog(name)
        if writer is not None:
            return catalog.read(version, writer), []
        return catalog.read(version or "latest"), catalog.remarks(version or "latest")

    return read


def pick_name(store: "se.Store", name: str | None) -> str:
    """`name` if the store has it, or the only one that it has."""
    names = store.names()
    if name in names or (name is None and len(names) == 1):
        return name or names[0]
    lacking = "" if name is None else f" has no {name!r}; it"
    holds = f"holds {listed(names)}: pick one with --name" if names else "is empty"
    raise Failure(f"the store {store.location}{lacking} {holds}")
