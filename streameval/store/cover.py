"""Which keys count: the choice that has each publisher's increments exactly once."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from streameval.store.keys import DELETION, FORMAT_1, HEARTBEAT, INCREMENT, PREVIEW, TOTAL, Key
from streameval.store.records import REMEMBERED_FOR, Fold


class Cover(NamedTuple):
    fold: Fold | None
    keys: dict[str, list[Key]]  # By stem: what to add to the fold, in order.
    gaps: list[str]  # The stems of which some increment is nowhere.


def find_cover(publishers: Mapping[str, Sequence[Key]], folds: Sequence[Fold]) -> Cover:
    """With the newest fold that leaves no gap. There are several only if compactors race, or one died."""
    candidates: list[Fold | None] = [*sorted(folds, key=lambda fold: -fold.time)]
    if not any(fold.forgotten for fold in folds):  # Or the marks would not show all that is missed without.
        candidates.append(None)
    covers = (_cover_with(fold, publishers, folds) for fold in candidates)
    first = next(covers)
    return next((cover for cover in covers if not cover.gaps), first) if first.gaps else first


def last_number(keys: Sequence[Key]) -> int:
    """The last increment that these keys show to have been written."""
    return max((key.number - (key.role == PREVIEW) for key in keys), default=0)


def _cover_with(fold: Fold | None, publishers: Mapping[str, Sequence[Key]], folds: Sequence[Fold]) -> Cover:
    needed = {stem: last_number(keys) for stem, keys in publishers.items()}
    for other in folds:
        for stem, mark in other.marks.items() if other is not fold else ():
            if fold is None or mark.time >= fold.time - REMEMBERED_FOR:  # It has all older ones, unmarked.
                needed[stem] = max(needed.get(stem, 0), mark.number)
    cover = Cover(fold, {}, [])
    for stem, last in needed.items():
        own = publishers.get(stem, ())
        if fold and stem in fold.marks:  # A total would repeat what the fold has.
            chosen, first = [], fold.marks[stem].number + 1
        else:
            chosen = sorted(key for key in own if key.role in (TOTAL, FORMAT_1))[-1:]
            first = last_number(chosen) + 1
        increments = sorted(key for key in own if key.role in (INCREMENT, DELETION) and key.number >= first)
        if len(increments) < last + 1 - first:
            cover.gaps.append(stem)
        extras = [key for key in own if key.role == PREVIEW and key.number > max(last, first - 1)]
        extras += sorted(key for key in own if key.role == HEARTBEAT)[:1]  # Number 0 is the later one.
        cover.keys[stem] = chosen + increments + extras
    return cover
