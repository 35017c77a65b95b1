"""Fold the keys of publishers that have ended into one, with no lock and no compare-and-swap."""

import math
import secrets
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from typing import Any

from streameval.accumulators.versions import as_of
from streameval.store.catalog import Writer, by_store_time, describe_writer, merge_records, sort_by_settings
from streameval.store.cover import last_number
from streameval.store.keys import DELETION, HEARTBEAT, PREVIEW, Key, owner_of
from streameval.store.ledger import Ledger, Listing, Survey
from streameval.store.records import COMPACTED, REMEMBERED_FOR, Fold, Mark, Record

CLOCK = ".clock"  # A key that is written only to learn the store's time.
# Upkeep leaves the writers that ended last, so that they can still be read or deleted one by one.
MOST_ENDED, LEFT_ENDED, LEFT_FOR = 20, 10, 86_400
ACTIVE_WITHIN = 60  # Seconds.

Choice = Callable[[Mapping[str, Writer]], list[str]]  # From the publishers that can be folded, by stem.


def compact(ledger: Ledger) -> int:
    """Fold every publisher that has closed or is silent, and say how many."""
    return _compact(ledger, list, attempts=None)


def keep_up(ledger: Ledger, own_stem: str) -> None:
    """What a publisher does now and then. Of those that are active, only the first by stem does the work."""
    publishers, foldable = _publishers(ledger, ledger.listing(), {})
    active = [stem for stem, one in publishers.items() if not _has_ended(one) and one.age < ACTIVE_WITHIN]
    if own_stem <= min(active, default=own_stem) and (_overdue(foldable) or len(ledger.fold_times()) > 1):
        _compact(ledger, _overdue, attempts=3)


def drop_from_fold(ledger: Ledger, settings: Sequence[str]) -> None:
    """The request is itself a key, so that a fold that was made without it can never be chosen again."""
    for digest in settings:
        ledger.put(Key.of(f"{digest}+{secrets.token_hex(8)}", 1, DELETION), Record(COMPACTED, time.time()))
    _compact(ledger, lambda _: [], attempts=None)
    survey = ledger.survey({})
    if not survey.listing.publishers:  # Or the name would be listed with nothing to read.
        ledger.backend.delete(ledger.folds, [key for key, fold in survey.folds.items() if not fold.sums])


def _has_ended(writer: Writer) -> bool:
    return writer.closed or writer.silent


def _overdue(ended: Mapping[str, Writer]) -> list[str]:
    stems = sorted(ended, key=lambda stem: ended[stem].age)
    left = LEFT_ENDED if len(stems) > MOST_ENDED else MOST_ENDED
    return [stem for rank, stem in enumerate(stems) if rank >= left or ended[stem].age > LEFT_FOR]


def _publishers(
    ledger: Ledger, listing: Listing, known: dict[str, Any]
) -> tuple[dict[str, Writer], dict[str, Writer]]:
    """All publishers, and those that can be folded. Only the last records of each are fetched."""
    last = {stem: _last_keys(keys) for stem, keys in listing.publishers.items() if keys[0].role != DELETION}
    records = ledger.records([key for keys in last.values() for key in keys], listing, known)
    publishers, foldable = {}, {}
    for stem, keys in last.items():
        if own := {key: records[key] for key in keys if key in records}:
            publishers[stem] = writer = describe_writer(own, listing.times)
            can_resume = all(record.incremental and key.role != PREVIEW for key, record in own.items())
            if writer.closed or (writer.silent and can_resume):
                foldable[stem] = writer
    return publishers, foldable


def _last_keys(keys: Sequence[Key]) -> list[Key]:
    """The heartbeat, and the last rows. A preview comes before the increment that replaces it."""
    rows = sorted(
        (key for key in keys if key.role != HEARTBEAT), key=lambda key: (key.number, key.role != PREVIEW)
    )
    return rows[-1:] + [key for key in keys if key.role == HEARTBEAT]


def _compact(ledger: Ledger, choose: Choice, attempts: int | None) -> int:
    backend, known = ledger.backend, dict[str, Any]()
    for _ in islice(ledger.attempts(), attempts):
        survey = ledger.survey(known)
        listing, cover = survey.listing, survey.cover
        ledger.remove(key for keys in listing.shards.values() for key in sorted(keys)[:-1])
        ended = choose(_publishers(ledger, listing, known)[1])
        # A new fold has all that any fold has, and carries out every deletion that is asked for.
        stems = {*ended, *(stem for fold in survey.folds.values() for stem in fold.marks)} & cover.keys.keys()
        stems |= {stem for stem, keys in cover.keys.items() if keys and keys[0].role == DELETION}
        previews = {key for stem in stems for key in cover.keys[stem] if key.role == PREVIEW}
        spent = {key for stem in stems for key in listing.publishers.get(stem, ())} - previews
        if not spent and len(survey.folds) <= 1:
            return 0
        chosen = {
            stem: [key for key in cover.keys[stem] if key.role not in (HEARTBEAT, PREVIEW)] for stem in stems
        }
        wanted = [key for keys in chosen.values() for key in keys if key.role != DELETION]
        records = ledger.records(wanted, listing, known)
        if len(records) < len(wanted):
            continue
        name = f"{COMPACTED}-{secrets.token_hex(8)}"
        known[name] = _next_fold(survey, chosen, records, _store_time(ledger))
        backend.put(ledger.folds, name, known[name].to_bytes(name))
        if not _is_unopposed(ledger, survey, stems, name):
            backend.delete(ledger.folds, [name])
            continue
        backend.delete(ledger.folds, sorted(survey.folds))
        ledger.remove(spent)
        return len({owner_of(stem) for stem in ended})
    return 0


def _store_time(ledger: Ledger) -> float:
    """Not this machine's time, which if it is fast would push current steps out of a window."""
    ledger.backend.put(ledger.folds, CLOCK, b"")
    now = ledger.backend.keys(ledger.folds).get(CLOCK, math.nan)
    return time.time() if math.isnan(now) else now


def _is_unopposed(ledger: Ledger, survey: Survey, stems: set[str], name: str) -> bool:
    """Whether nothing that the new fold replaces has changed. Of two rivals, the later sees the earlier."""
    before, after = survey.listing.publishers, ledger.listing().publishers
    unchanged = all(set(before.get(stem, ())) == set(after.get(stem, ())) for stem in stems)
    return unchanged and {name} <= ledger.fold_times().keys() <= {name, *survey.folds}


def _next_fold(
    survey: Survey, chosen: Mapping[str, Sequence[Key]], records: Mapping[Key, Record], now: float
) -> Fold:
    old = survey.cover.fold or Fold.of(now, (), {}, {})
    deleted = {owner_of(stem) for stem, keys in chosen.items() if keys and keys[0].role == DELETION}
    marks = {
        stem: mark._replace(settings="") if mark.settings in deleted else mark
        for stem, mark in old.marks.items()
    }
    added = []
    for stem, keys in chosen.items():
        own = [by_store_time(records[key], survey.listing.times[key.text]) for key in keys if key in records]
        added += own
        if keys or stem in survey.listing.publishers:
            before = marks.get(stem, Mark(0, now, ""))
            marks[stem] = Mark(
                last_number(keys) or before.number, now, own[0].settings if own else before.settings
            )

    remembered = {stem: mark for stem, mark in marks.items() if mark.time >= now - REMEMBERED_FOR}
    staying = set(map(owner_of, [*remembered, *survey.listing.publishers]))
    leaving = {owner_of(stem): mark.settings for stem, mark in marks.items() if owner_of(stem) not in staying}
    forgotten = Counter(old.forgotten) + Counter(leaving.values())

    sums = []
    for alike in sort_by_settings(
        [each for each in old.sums if each.settings not in deleted] + added
    ).values():
        with as_of(now):
            sums.append(merge_records(alike)._replace(writer=COMPACTED, closed=True, restored=False))
    # Settings without rows matter only while there are no others: they are what `read` then gives.
    sums = [each for each in sums if each.since is not None] or sorted(sums, key=lambda each: each.time)[-1:]
    held = {each.settings for each in sums}
    return Fold.of(now, tuple(sums), {key: n for key, n in forgotten.items() if key in held}, remembered)
