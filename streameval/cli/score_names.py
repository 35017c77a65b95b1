"""Which class each column of scores stands for. A name that says its class is never overruled by position."""

import itertools
import re
from collections.abc import Iterator, Sequence

from streameval.cli.failures import Failure, listed
from streameval.cli.files.labels import Label, LabelCoder
from streameval.cli.files.selection import folded

_OF_ONE_CLASS = re.compile(
    r"(?:p|prob|proba|probs|probability)[_ .(]?(\d+)\)?|(?:\.pred|p|prob\w*?|score)[_ .(](\D.*?)\)?|(\D.*)"
)


def _stems(names: Sequence[str]) -> Iterator[list[str]]:
    """The names without each start and each end that they all share."""
    lengths = range(min(map(len, names)))
    starts = [cut for cut in lengths if len({name[:cut] for name in names}) == 1]
    ends = [cut for cut in lengths if len({name[len(name) - cut :] for name in names}) == 1]
    for end, start in itertools.product(ends, starts):
        if all(stems := [name[start : len(name) - end] for name in names]):
            yield stems


def labels_of_columns(names: Sequence[str], width: int, met: LabelCoder) -> list[str]:
    """The labels that the names hold, if they cover those met so far; otherwise 0, 1, 2, …"""
    for stems in _stems(names) if len(names) > 1 else ():
        if set(met.values) <= set(map(met.label, stems)):
            return stems
    if met.numeric and (len(names) < 2 or not any(name[-1].isdigit() for name in names)):
        return [str(position) for position in range(width)]
    raise Failure(
        f"the scores are not named after the labels {listed(met.values)};"
        " give their labels, in the order of the scores, with --labels"
    )


def in_label_order(names: Sequence[str], coder: LabelCoder) -> list[str]:
    """The columns, sorted as the declared labels are."""
    positions: dict[Label, int] = {folded(str(label)): at for at, label in enumerate(coder.values)}
    positions |= {label: at for at, label in enumerate(coder.values)}

    def position(stem: str) -> int | None:
        return positions.get(coder.label(stem), positions.get(folded(stem)))

    readings = ([position(stem) for stem in stems] for stems in _stems(names))
    named = max(readings, key=lambda found: len(set(found) - {None}), default=[])
    if set(named) == set(range(len(names))):
        return [names[named.index(at)] for at in range(len(names))]
    for at, found in enumerate(named):
        # Numbers that fit only some of the labels are no labels: s1 and s2 may well stand for 0 and 1.
        if found not in (at, None) and not coder.numeric:
            raise Failure(
                f"the column {names[at]!r} is named after {coder.values[found or 0]!r}, and stands where"
                f" --labels has {coder.values[at]!r}; give both in the same order"
            )
    return list(names)


def check_positive(name: str, positive: Label, coder: LabelCoder) -> None:
    """Refuse a lone column that is named after the negative class."""
    negative = next(label for label in coder.values if label != positive)
    found = _OF_ONE_CLASS.fullmatch(folded(name))
    if found and found[found.lastindex or 0] == folded(str(negative)) != folded(str(positive)):
        raise Failure(
            f"the column {name!r} is named after {negative!r}, and one --score is that of the positive class,"
            f" {positive!r}; give that class's column, or pass --pos-label {negative!r}"
        )
