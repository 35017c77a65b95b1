"""A view's query string. It holds all that a reader has chosen, so every view has a link."""

import json
from collections.abc import Container, Mapping
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from streameval.cli.failures import Failure, shortened

PERIOD = ("span", "start", "end")
PLACE = ("name", "version", "member", "by", "group", "label", "metric", "threshold", *PERIOD)


class Address:
    """Fields that are absent read as ""."""

    def __init__(self, fields: Mapping[str, object]) -> None:
        self.fields = {field: _text(value) for field, value in fields.items() if value not in (None, "")}

    def __getitem__(self, field: str) -> str:
        return self.fields.get(field, "")

    def __str__(self) -> str:
        return f"?{urlencode(self.fields, safe=':,/')}"

    def changed(self, **fields: object) -> "Address":
        """The same view with other values; None removes a field."""
        return Address(self.fields | fields)

    def moved(self, **fields: object) -> "Address":
        """Another view, which leaves this one's searches, orders and comparison behind."""
        kept = {field: self[field] for field in PLACE}
        if fields.get("label") and not self["label"]:  # A class has other metrics than the whole.
            kept["metric"] = ""
        return Address(kept | fields)

    def during(self, span: object = None, start: object = None, end: object = None) -> "Address":
        return self.changed(span=span, start=start, end=end)

    def moment(self, field: str) -> datetime | int | None:
        """A time, in UTC unless it has an offset; or a row's number."""
        text = self[field]
        if not text or text.isdecimal():
            return int(text) if text else None
        try:
            time = datetime.fromisoformat(text)
        except ValueError:
            raise Failure(f"A time is written as 2026-01-31T14:00, not {shortened(text)}.") from None
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)

    def for_input(self, field: str) -> str:
        """A moment as a form's field takes it."""
        try:
            return _text(self.moment(field) or "")
        except Failure:
            return ""


def _text(value: object) -> str:
    return value.replace(tzinfo=None).isoformat() if isinstance(value, datetime) else str(value)


def spelt(key: Any) -> str:
    """A group's key or a class's label in a link: JSON, but plain text wherever that cannot be misread."""
    if isinstance(key, str) and key and _parsed(key) == key:
        return key
    return json.dumps(key, ensure_ascii=False)


def key_spelt(text: str, known: Container[Any]) -> Any:
    """The reverse of `spelt`. It also takes Prometheus' labels, in which the text "7" has no quotes."""
    key = _parsed(text)
    return text if key not in known and text in known else key


def _parsed(text: str) -> Any:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return text
    parts = value if isinstance(value, list) else [value]
    if not all(isinstance(part, int | str | None) for part in parts):
        return text
    return tuple(value) if isinstance(value, list) else value
