"""Match the columns that were asked for with those that a file has."""

import unicodedata
from collections.abc import Iterable, Sequence

from streameval.cli.failures import Failure, listed


def folded(name: str) -> str:
    return unicodedata.normalize("NFC", name).strip().casefold()


def locate(file: str, wanted: Iterable[str], present: Sequence[str]) -> dict[str, int]:
    """The position of each wanted column. An exact name wins over one in another letter case."""
    alike: dict[str, list[int]] = {}
    for position, name in enumerate(present):
        alike.setdefault(folded(name), []).append(position)
    positions = {}
    for name in wanted:
        found = alike.get(folded(name), [])
        found = [position for position in found if present[position].strip() == name] or found
        if not found:
            raise Failure(f"{file} has no column {name!r}; its columns are {listed(present, most=60)}")
        if len(found) > 1:
            numbers = " and ".join(str(position + 1) for position in found)
            raise Failure(f"{file} has more than one column {name!r} (columns {numbers}); rename one")
        positions[name] = found[0]
    return positions
