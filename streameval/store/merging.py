"""Merge the bytes of many workers, and say whose are at fault."""

from collections.abc import Sequence

from streameval.accumulators import Accumulator, from_bytes, merge_bytes
from streameval.errors import MergeError, StateError


def merge_from(states: Sequence[tuple[object, bytes]], noun: str) -> Accumulator:
    """Merge (owner, bytes) pairs. `noun` is what the owners are: "writer" or "rank"."""
    try:
        return merge_bytes([state for _, state in states])
    except (MergeError, StateError) as error:
        raise _blame(states, noun) or error from None


def _blame(states: Sequence[tuple[object, bytes]], noun: str) -> ValueError | None:
    total, misfits, reason = None, [], None
    for owner, state in states:
        try:
            total = from_bytes(state) if total is None else total.merge(from_bytes(state))
        except StateError as error:
            return StateError(f"the state of {noun} {owner!r} cannot be read: {error}")
        except MergeError as error:
            misfits.append(repr(owner))
            reason = reason or error
    if not misfits:
        return None
    return MergeError(f"{noun} {states[0][0]!r} does not merge with {noun} {some_of(misfits)}: {reason}")


def some_of(texts: Sequence[str], limit: int = 20) -> str:
    return ", ".join(texts[:limit]) + (f" and {len(texts) - limit} more" if len(texts) > limit else "")
