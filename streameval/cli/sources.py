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


def open_source(source: str, name: str | None) -> Callable[[], Any]:
    """A function that reads the source's accumulator afresh. A store with one name needs no `name`."""
    if not is_store(source):
        if name is not None and os.path.exists(source):
            raise Failure(f"--name picks from a store, and {source} is a file")
        return lambda: load_file(source)
    store = open_store(source)

    def read() -> Any:
        nonlocal name
        names = store.names()
        if name is None and len(names) == 1:
            name = names[0]
        if name is not None and name in names:
            return store.read(name)
        lacking = "" if name is None else f" has no {name!r}; it"
        holds = f"holds {listed(names)}: pick one with --name" if names else "is empty"
        raise Failure(f"the store {store.location}{lacking} {holds}")

    return read
