"""Keep the passwords in URLs out of everything that is shown."""

import re
from collections.abc import Iterator
from contextlib import contextmanager


def without_secrets(text: str) -> str:
    """Blank the credentials and the query of any URL in `text`."""
    text = re.sub(r"://.*\?.*@.*", "://***", text)  # Either mark may be within a password.
    return re.sub(r"(://[^?]*)\?.*", r"\1", re.sub(r"://.*@", "://***@", text))


@contextmanager
def parsing(location: str) -> Iterator[None]:
    try:
        yield
    except ValueError:  # A parser's message quotes the piece that it choked on, which may be the password.
        raise ValueError(
            f"{location} is not a URL of Redis or of a file system that fsspec knows;"
            " percent-encode any / ? # or @ in a password"
        ) from None


@contextmanager
def reaching(location: str) -> Iterator[None]:
    """Give every client's failures one type, and keep the URL's secrets out of them."""
    try:
        yield
    except Exception as error:
        cause = without_secrets(f"{type(error).__name__}: {error}")
        raise OSError(f"the store at {location} failed: {cause}") from None
