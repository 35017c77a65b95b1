"""Users' text as a report shows it: on one line, short, and never the same for two different things."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from os.path import commonprefix
from typing import Any, Self

MISSING, EMPTY = "(missing)", "(empty)"
NAME_LIMIT = 32  # In characters, for classes and groups.


class Name(str):
    """The text to show. If `kind` is "class" or "group", `key` is its label or key."""

    full: str
    kind: str
    key: Any
    link: str | None

    def __new__(
        cls, shown: str, full: str | None = None, kind: str = "", key: Any = None, link: str | None = None
    ) -> Self:
        name = super().__new__(cls, shown)
        name.full, name.kind, name.key, name.link = str(shown if full is None else full), kind, key, link
        return name


def words(value: object, limit: int = 48) -> Name:
    """A user's text on one line, with control characters spelt out, and shortened in the middle."""
    if isinstance(value, Name):
        return value
    text = one_line(value)
    return Name(_shortened(text, limit), text)


def one_line(value: object) -> str:
    text = str(value)
    return text if text.isprintable() else "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def linked(value: object, link: str) -> Name:
    name = words(value)
    return Name(name, name.full, name.kind, name.key, link)


def class_names(snapshot: Any, labels: Iterable[Any]) -> list[Name]:
    return distinct(labels, "class", snapshot.labels)


def group_names(grouped: Any, keys: Iterable[Any]) -> list[Name]:
    return distinct(keys, "group", grouped)


def distinct(
    values: Iterable[Any], kind: str = "", among: Collection[Any] | None = None, limit: int = NAME_LIMIT
) -> list[Name]:
    """A short name for each value. It differs from that of every other in `among`, shown or not."""
    values = list(values)
    among = () if among is None or _look_unique(values, set(map(type, among)), limit) else among
    full = {value: _spelt(value) for value in (*values, *among)}
    uses = Counter(full.values())
    full = {value: _spelt(value, quoted=True) if uses[text] > 1 else text for value, text in full.items()}
    short = _shortened_apart([text for text in full.values() if len(text) > limit], limit)
    return [Name(short.get(full[value], full[value]), full[value], kind, value) for value in values]


def _look_unique(values: Sequence[Any], types: set[type], limit: int) -> bool:
    """Whether no other value of these types could look like one of these, so that none need be read."""
    if types == {str}:
        return all(len(value) <= limit and _spelt(value) == value and "\\" not in value for value in values)
    return types == {int}


def _spelt(value: Any, quoted: bool = False) -> str:
    if isinstance(value, tuple):
        return ", ".join(_spelt(part, quoted) for part in value)
    if not isinstance(value, str):
        return MISSING if value is None else str(value)
    is_hard_to_see = value != value.strip(" ") or value in (MISSING, EMPTY)
    return repr(str(value)) if quoted or is_hard_to_see else one_line(value) or EMPTY


def _shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[len(text) - (limit - 1) // 2 :]}"


def _shortened_apart(texts: Sequence[str], limit: int) -> dict[str, str]:
    """Texts with the same two ends keep the place where each differs from the one most like it."""
    alike = defaultdict(list)
    for text in sorted(texts):
        alike[_shortened(text, limit)].append(text)
    found, uses = {}, Counter[str]()
    for plain, own in alike.items():
        for i, text in enumerate(own):
            neighbours = own[max(i - 1, 0) : i] + own[i + 1 : i + 2]
            shared = [len(commonprefix([text, other])) for other in neighbours]  # noqa: RUF071
            short = _around(text, max(shared), limit) if shared else plain
            uses[short] += 1
            found[text] = short if uses[short] == 1 else f"{short} #{uses[short]}"
    return found


def _around(text: str, position: int, limit: int) -> str:
    head = limit // 4
    room = limit - head - 2
    start = min(max(position - room // 2, head + 1), len(text) - room - 1)
    rest = text[start:]
    return f"{text[:head]}…{rest if len(rest) <= room + 1 else rest[:room] + '…'}"
