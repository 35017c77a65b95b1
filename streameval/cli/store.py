"""`streameval store`."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import click

from streameval.cli.failures import BAD_INPUT, Failure, one_line, printable
from streameval.cli.json_text import to_json
from streameval.cli.sources import open_store, pick_name

if TYPE_CHECKING:
    from streameval.store import Store, Version, Writer

_location = click.argument("location", metavar="STORE")
_any_name = click.option("--name", metavar="NAME", help="Only this name.  [default: all]")


@click.group()
def store() -> None:
    """List, compact or delete what a store holds."""


@store.command("list")
@_location
@_any_name
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def list_names(location: str, name: str | None, as_json: bool) -> int:
    """List each name with its versions and writers. Exits with 2 if one cannot be read."""
    opened = open_store(location)
    names = {each: _read(opened, each, location) for each in _chosen(opened, name)}
    if as_json:
        document = {each: {"error": error} | inventory(*held) for each, (error, *held) in names.items()}
        click.echo(to_json(document, indent=2))
    else:
        lines = (printable(line) for each, held in names.items() for line in _lines(each, *held))
        click.echo("\n".join(lines) or "The store is empty.")
    return BAD_INPUT if any(error for error, *_ in names.values()) else 0


@store.command()
@_location
@_any_name
def compact(location: str, name: str | None) -> None:
    """Fold the publishers that are closed or silent into one key. Safe at any time."""
    opened = open_store(location)
    for each in _chosen(opened, name):
        click.echo(f"{printable(each)}: folded {opened.compact(each):,}")


@store.command()
@_location
@click.option("--name", metavar="NAME", required=True, help="The name to delete, or to delete from.")
@click.option("--version", metavar="ID", help="Delete only this version.")
@click.option("--writer", metavar="ID", help="Delete only this writer.")
def delete(location: str, name: str, version: str | None, writer: str | None) -> None:
    """Delete a name, or one of its versions or writers. It cannot be undone."""
    if version is not None and writer is not None:
        raise Failure("give --version or --writer, not both")
    opened = open_store(location)
    opened.delete(pick_name(opened, name), version=version, writer=writer)


def inventory(writers: Sequence["Writer"], versions: Sequence["Version"]) -> dict[str, Any]:
    """The writers and versions of a name, for JSON."""
    return {
        "writers": [
            {
                "id": each.id,
                "state": each.state,
                "age": each.age,
                "silent": each.silent,
                "ahead": each.ahead,
                "position": None if each.position is None else repr(each.position),
            }
            for each in writers
        ],
        "versions": [version._asdict() for version in versions],
    }


def _chosen(opened: "Store", name: str | None) -> list[str]:
    return opened.names() if name is None else [pick_name(opened, name)]


def _read(opened: "Store", name: str, location: str) -> tuple[str | None, Any, Any]:
    """The error, if there is one, the writers and the versions."""
    try:
        catalog = opened.catalog(name)
        return None, catalog.writers, catalog.versions
    except (OSError, ValueError) as error:  # The other names may be sound.
        return one_line(error, [location]), [], []


def _lines(
    name: str, error: str | None, writers: Sequence["Writer"], versions: Sequence["Version"]
) -> Iterator[str]:
    yield f"{name}: {error}" if error else name
    yield from (f"  {version}" for version in versions)
    for writer in writers:
        facts = ["silent" if writer.silent else writer.state, f"wrote {writer.age:,.0f} s ago"]
        if writer.ahead:
            facts.append(f"clock {writer.ahead:,.0f} s ahead")
        if writer.position is not None:
            facts.append(f"at position {writer.position!r}")
        yield f"  writer {writer.id}: {', '.join(facts)}"
