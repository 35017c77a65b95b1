"""Whatever goes wrong becomes one line of plain text, without secrets."""

import re
from collections.abc import Iterable, Sequence
from urllib.parse import unquote

GATE_FAILED, BAD_INPUT = 1, 2  # Exit statuses.

# Greedy on purpose: people leave @ and / unescaped in passwords.
_CREDENTIALS = re.compile(r"(?<=://)(\S+)@")
_QUERY = re.compile(r"(://[^\s?]*\?)([^\s'\"]+)")


class Failure(Exception):
    """Bad usage or input, worded for the person at the terminal."""


def shortened(text: object, most: int = 80) -> str:
    return repr(text[:most] + "…" if isinstance(text, str) and len(text) > most else text)


def listed(items: Sequence[object], most: int = 20) -> str:
    rest = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(map(shortened, items[:most])) + rest


def printable(text: str) -> str:
    """Text that cannot move a terminal's cursor or break a line."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def without_secrets(text: str, urls: Iterable[str] = ()) -> str:
    """Hide the credentials and query of each URL in the text, and the passwords of `urls` anywhere in it."""
    for url in urls:
        if found := re.search(r"://[^:/]*:(.+)@", url, re.DOTALL):
            for password in (found[1], unquote(found[1])):
                text = re.sub(rf"(?<!\w){re.escape(password)}(?!\w)", "***", text)
    return _QUERY.sub(r"\1***", _CREDENTIALS.sub("***@", text))


def one_line(error: BaseException, urls: Iterable[str] = ()) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        text = f"{error.filename}: {error.strerror}"
    elif isinstance(error, KeyError) and error.args:
        text = str(error.args[0])
    elif isinstance(error, Failure | ValueError | OSError | ImportError):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error}"
    return printable(" ".join(without_secrets(text, urls).splitlines()))
