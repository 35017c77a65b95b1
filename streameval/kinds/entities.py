"""Entities: runs of tagged tokens, which are right if their type and both ends are."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from streameval.accumulators.arguments import one_of, whole_number
from streameval.accumulators.base import Accumulator
from streameval.accumulators.kind import Encoder, Kind
from streameval.errors import InputError, show
from streameval.inputs import device
from streameval.inputs.backends import Remote
from streameval.inputs.label_values import to_integers, to_key, to_keys
from streameval.inputs.labels import Labels
from streameval.inputs.numbers import value_at
from streameval.inputs.refusals import why_no_score
from streameval.inputs.scores import best_of_planes
from streameval.inputs.sequences import Sequences, check_lengths, offsets_of, per_token, place_of, tokens_of
from streameval.kernels.compiler import Array, helper, int64, kernel, uint64
from streameval.kernels.rules import SKIPPED, TruthRule, is_below, is_ignored
from streameval.snapshots import EntitiesSnapshot, Period
from streameval.snapshots.entities import (
    INVENTED,
    MISPLACED,
    MISSED,
    OUTCOMES,
    RIGHT,
    WRONG_BOUNDARY,
    WRONG_TYPE,
    entities_of,
)
from streameval.state.classes import Classes
from streameval.state.keys import Column, KeyIndex, distinct, power_of_two
from streameval.state.layout import TableSpec
from streameval.state.log import Log, LogType
from streameval.state.table import Addition, Slots
from streameval.state.tally import Tally, have_same_outcomes
from streameval.state.view import View

MAX_TOKENS = 1_000_000  # In one sequence, so that its three counts fit one cell of the first table.
MAX_TYPES = 100_000

_SIDE = 2**20
_TP, _FP, _FN = _SIDE**2, _SIDE, 1  # What one entity adds to its sequence's cell.
_LOG = LogType(rows=2**14)


class Entities(Accumulator[EntitiesSnapshot]):
    """Counts the entities in sequences of tags such as "B-PER", by their type. A row is one sequence.

    `labels` is a mapping from id to tag, a list of tags, or None to learn them from text. `y_pred` holds
    tags, their ids, or (N, T, C) scores. Without a `scheme` the rule is conlleval's; with one, a run of tags
    that breaks the scheme is no entity. Ignored and masked tokens are removed before entities are formed.
    """

    snapshot_type = EntitiesSnapshot

    def __init__(
        self,
        labels: Any = None,
        *,
        scheme: Literal["IOB2", "IOE2", "IOBES", "BILOU"] | None = None,
        max_labels: int = 10_000,
        ignore_index: int | str | None = None,
    ) -> None:
        settings = {
            "scheme": None if scheme is None else one_of(scheme, "scheme", *filter(None, _SCHEMES)),
            "max_labels": whole_number(max_labels, "max_labels", 1, MAX_TYPES),
        }
        super().__init__(_EntitiesKind(Labels(labels, None, ignore_index), settings))


class _Scheme(NamedTuple):
    """The letters that a tag may start with, and those that an entity may start and end with."""

    letters: str
    first: str
    last: str


_SCHEMES = {
    None: _Scheme("BIES", "BIES", "BIES"),
    "IOB2": _Scheme("BI", "B", "BI"),
    "IOE2": _Scheme("IE", "IE", "E"),
    "IOBES": _Scheme("BIES", "BS", "ES"),
    "BILOU": _Scheme("BILU", "BU", "LU"),
}

# For the kernels, a tag is its type's number × _PER_TYPE plus these flags. "O" has none.
_MAY_BE_FIRST, _MAY_BE_LAST, _JOINS_PREVIOUS, _JOINS_NEXT, _PER_TYPE = 1, 2, 4, 8, 16
_OUTSIDE, _NO_TAG = 0, -1


def _split(tag: Any, scheme: _Scheme) -> tuple[str, str] | None:
    """The letter and the type of a tag other than "O". Like seqeval, a letter alone has the type "_"."""
    if isinstance(tag, str) and tag and tag[0] in scheme.letters and tag[1:2] in ("", "-"):
        return tag[0], tag[2:] or "_"
    return None


def _flags(letter: str, scheme: _Scheme) -> int:
    return (
        _MAY_BE_FIRST * (letter in scheme.first)
        + _MAY_BE_LAST * (letter in scheme.last)
        + _JOINS_PREVIOUS * (letter in "IEL")
        + _JOINS_NEXT * (letter in "BI")
    )


class _Tokens(NamedTuple):
    """Each token's code, and for each code the tag as the kernels know it."""

    codes: Array
    tags: Array


_POSITION, _SEQUENCE, _TRUE_TAG, _PREDICTED_TAG = range(4)  # The columns of a tagged token.
_START, _END, _TYPE = 0, 2, 3  # With `_SEQUENCE`, those of an entity.


@helper
def _tag_of(code: int, tags: Array) -> int:
    return tags[uint64(code)] if is_below(code, len(tags)) else _NO_TAG


@kernel("cells", "tagged")
def _find_tagged(
    actual: Array,
    true_tags: Array,
    predicted: Array,
    predicted_tags: Array,
    rule: TruthRule,
    mask: Array,
    offsets: Array,
    cells: Array,
    tagged: Array,
) -> int:
    """List the counted tokens that either side has tagged, and return how many, or ~position of a bad one."""
    found = position = 0
    for sequence in range(len(cells)):
        first = position
        for token in range(uint64(offsets[sequence]), uint64(offsets[sequence + 1])):
            if is_ignored(actual[token], rule) or (len(mask) and not mask[token]):
                continue
            true, pred = _tag_of(actual[token], true_tags), _tag_of(predicted[token], predicted_tags)
            if true | pred == _NO_TAG:
                return ~int64(token)
            place = uint64(found)  # Written in any case, which costs less than a mispredicted branch.
            tagged[place, _POSITION], tagged[place, _SEQUENCE] = position, sequence
            tagged[place, _TRUE_TAG], tagged[place, _PREDICTED_TAG] = true, pred
            found += (true | pred) != _OUTSIDE
            position += 1
        cells[sequence] = 0 if position > first else SKIPPED
        position += 1  # A gap, so that no entity goes on into the next sequence.
    return found


@kernel("entities")
def _form_entities(tagged: Array, side: int, entities: Array) -> int:
    """List the runs of joined tags that start and end as the scheme asks, and say how many."""
    found = start = first = previous = previous_position = 0
    for token in range(uint64(len(tagged))):
        tag, position = int64(tagged[token, side]), int64(tagged[token, _POSITION])
        joins = (
            (tag & _JOINS_PREVIOUS != 0)
            & (previous & _JOINS_NEXT != 0)
            & (tag // _PER_TYPE == previous // _PER_TYPE)
            & (position == previous_position + 1)
        )
        found += (not joins) & _is_entity(first, previous)
        start, first = start if joins else position, first if joins else tag
        place = uint64(found)  # The run so far. The next one overwrites it, unless it is an entity.
        entities[place, _START], entities[place, _END] = start, position
        entities[place, _SEQUENCE], entities[place, _TYPE] = tagged[token, _SEQUENCE], tag // _PER_TYPE
        previous, previous_position = tag, position
    return found + _is_entity(first, previous)


@helper
def _is_entity(first: int, last: int) -> bool:
    return (first & _MAY_BE_FIRST != 0) & (last & _MAY_BE_LAST != 0)


@helper
def _record(entities: Array, at: int, outcome: int, cells: Array, judged: Array, place: int) -> None:
    sequence = uint64(entities[at, _SEQUENCE])
    cells[sequence] += _TP if outcome == RIGHT else _FN if outcome <= MISSED else _FP
    judged[0, place], judged[1, place] = sequence, entities[at, _TYPE] * OUTCOMES + outcome


@kernel("cells", "judged")
def _judge(true: Array, pred: Array, cells: Array, judged: Array) -> int:
    """List each entity's sequence and cell in the second table, and say how many. A match counts once."""
    t = p = found = 0
    true_end = pred_end = -1  # Of the last entities judged, which may reach into the next of the other side.
    while t < len(true) or p < len(pred):
        has_both = t < len(true) and p < len(pred)
        overlap = has_both and true[t, _START] <= pred[p, _END] and pred[p, _START] <= true[t, _END]
        if has_both and true[t, _START] == pred[p, _START] and true[t, _END] == pred[p, _END]:
            is_right = true[t, _TYPE] == pred[p, _TYPE]
            _record(true, t, RIGHT if is_right else WRONG_TYPE, cells, judged, found)
            if not is_right:
                found += 1
                _record(pred, p, MISPLACED, cells, judged, found)
            t, p = t + 1, p + 1
        elif p == len(pred) or (has_both and true[t, _END] <= pred[p, _END]):
            is_touched = overlap or true[t, _START] <= pred_end
            _record(true, t, WRONG_BOUNDARY if is_touched else MISSED, cells, judged, found)
            true_end, t = true[t, _END], t + 1
        else:
            is_touched = overlap or pred[p, _START] <= true_end
            _record(pred, p, MISPLACED if is_touched else INVENTED, cells, judged, found)
            pred_end, p = pred[p, _END], p + 1
        found += 1
    return found


class _EntitiesKind(Kind):
    """The sequences by their tp, fp and fn; and the entities by type and outcome."""

    takes_sequences = True

    def __init__(self, labels: Labels, settings: dict[str, Any]) -> None:
        self.scheme = _SCHEMES[settings["scheme"]]
        self.types: tuple[str, ...] | None = None
        if labels.ids is not None:
            self._declare(labels, settings["scheme"])
        tables = TableSpec((_SIDE,) * 3), TableSpec((self.types and len(self.types), OUTCOMES))
        max_labels = 0 if self.types else settings["max_labels"]
        super().__init__("Entities", labels, settings, tables, max_labels=max_labels)

    def _declare(self, labels: Labels, scheme: str | None) -> None:
        names, ignored = labels.classes().labels, labels.classes().ignored
        if len(names) > 4 * MAX_TYPES + 2:
            raise ValueError(f"labels has {len(names):,} tags, and the limit is {MAX_TYPES:,} entity types")
        tags = ["O" if at == ignored else tag for at, tag in enumerate(names)]  # Predicting it finds nothing.
        for tag in tags:
            if tag != "O" and not _split(tag, self.scheme):
                raise ValueError(f"among the labels, {_why_no_tag(tag, scheme)}")
        self.types = tuple(sorted({split[1] for tag in tags if (split := _split(tag, self.scheme))}))
        if not 0 < len(self.types) <= MAX_TYPES:
            raise ValueError(
                f"labels must name from 1 to {MAX_TYPES:,} entity types, not {len(self.types):,}"
            )
        self.tags = self._numbered(tags, KeyIndex(self.types, len(self.types), 0))

    def _numbered(self, tags: Sequence[Any], types: KeyIndex) -> Array:
        numbers = np.array([_OUTSIDE if tag == "O" else _NO_TAG for tag in tags], np.int64)
        splits = {at: split for at, tag in enumerate(tags) if (split := _split(tag, self.scheme))}
        flags = np.array([_flags(letter, self.scheme) for letter, _ in splits.values()], np.int64)
        numbers[list(splits)] = types.learn([name for _, name in splits.values()]) * _PER_TYPE + flags
        return numbers

    def encoder(self, truth: Any, pred: Any, mask_shape: Any) -> Encoder:
        if not isinstance(truth, Sequences) and len(truth.shape) != 2:
            raise InputError(
                f"its shape is {truth.shape}, but entities need a list of sequences, or ids of shape (N, T);"
                " put a single sequence in a list",
                "y_true",
            )
        if not isinstance(pred, Sequences) and len(pred.shape) < 2:
            raise InputError(
                f"its shape is {pred.shape}, but it needs a sequence for each true one", "y_pred"
            )
        if isinstance(truth, Sequences) and len(truth.items.shape) > 1:
            raise InputError("each token needs one tag; are the arguments swapped?", "y_true")
        if scores := pred.items.shape[1:] if isinstance(pred, Sequences) else pred.shape[2:]:
            if self.types is None:
                raise InputError("scores need labels=, to say which tag each column is", "y_pred")
            if scores != (len(self.tags),):
                reason = f"each token has scores of shape {scores}, but there are {len(self.tags)} tags"
                raise InputError(f"{reason}; the classes must be on the last axis", "y_pred")
        return Encoder(truth.shape[:1], self._encode, None, _LOG, applies_mask=True)

    def _encode(self, truth: Any, pred: Any, log: Log, at: int, extras: Any) -> int:
        check_lengths(truth, pred, "y_pred")
        offsets = offsets_of(truth)
        if offsets[-1] > MAX_TOKENS and (too_long := np.diff(offsets) > MAX_TOKENS).any():
            reason = (
                f"a sequence may have at most {MAX_TOKENS:,} tokens: split it into documents or sentences"
            )
            raise InputError(reason, "y_true", (int(too_long.argmax()),))
        actual, predicted, rule = self._read(truth, pred, log.label_index)
        log.side = max(log.side, power_of_two(len(log.label_index)))
        mask = _mask_of(extras, truth, len(actual.codes))
        narrow = np.int32 if offsets[-1] + len(offsets) < 2**31 else np.int64  # Half the memory to touch.
        cells, tagged = log.arrays[0][at : at + len(offsets) - 1], np.empty((offsets[-1] + 1, 4), narrow)
        if (size := _find_tagged(*actual, *predicted, rule, mask, offsets, cells, tagged)) < 0:
            if _tag_of(actual.codes[~size], actual.tags) == _NO_TAG:
                raise self._refusal(truth, ~size, "y_true")
            raise self._refusal(pred, ~size, "y_pred")
        tagged, (true, found) = tagged[:size], np.empty((2, size, 4), narrow)
        true = true[: _form_entities(tagged, _TRUE_TAG, true)]
        found = found[: _form_entities(tagged, _PREDICTED_TAG, found)]
        judged = np.empty((2, len(true) + len(found)), np.int64)
        log.keep_ragged(at, judged[:, : _judge(true, found, cells, judged)])
        return SKIPPED  # No cell is lower: a bad token has been refused.

    def _read(self, truth: Any, pred: Any, types: KeyIndex) -> tuple[_Tokens, _Tokens, TruthRule]:
        actual = tokens_of(truth)
        if self.types is None:
            (true_codes, true_keys), (codes, keys) = (
                distinct(to_integers(own)) for own in (actual, tokens_of(pred))
            )
            true_keys, ignored = list(to_keys(true_keys)), self.labels.ignore_index
            is_there = ignored is not None and ignored in true_keys
            return (
                _Tokens(true_codes, self._numbered(true_keys, types)),
                _Tokens(codes, self._numbered(to_keys(keys), types)),
                TruthRule.of(len(true_keys), true_keys.index(ignored) if is_there else None),
            )
        if isinstance(pred, device.Reduced):
            codes = pred.by_kind[self].astype(np.int64).ravel()
        elif len((predicted := tokens_of(pred)).shape) == 1:
            codes = self.labels.codes(predicted)
        elif isinstance(predicted, Column):
            raise InputError("its scores are not all numbers", "y_pred")
        else:
            codes = best_of_planes(1, predicted).astype(np.int64)
        return (
            _Tokens(self.labels.codes(actual), self.tags),
            _Tokens(codes, self.tags),
            self.labels.truth_rule,
        )

    def _refusal(self, values: Any, token: int, argument: str) -> InputError:
        if isinstance(values, device.Reduced):  # The host retries the batch, and reports the error.
            return InputError("refused")
        tokens, at = tokens_of(values), place_of(token, offsets_of(values))
        if len(tokens.shape) == 1:
            return InputError(self._why_refused(value_at(tokens, (token,)), argument), argument, at)
        scores = (value_at(tokens, (token, column)) for column in range(tokens.shape[1]))
        return InputError(next(why for score in scores if (why := why_no_score(score, "raw"))), argument, at)

    def _why_refused(self, value: Any, argument: str) -> str:
        key, ids = to_key(value), self.labels.ids
        is_padding = argument == "y_true" and isinstance(key, int | str)
        fix = f"; if it marks tokens to leave out, pass ignore_index={show(key)}" * is_padding
        if ids is None:
            return _why_no_tag(value, self.settings["scheme"]) + fix
        if isinstance(key, int) and key >= 0 and isinstance(ids[0], str):
            fix = "; to pass ids, declare the labels as dict(enumerate(tags))"
        elif key in (self.labels.names or ()):
            fix = "; with a mapping the ids come in, so to pass text, declare a list of tags or none"
        return f"{show(value)} is not among the labels, {self.labels.describe()}{fix}"

    def additions(self, log: Log, rows: slice, slots: Slots, weights: Array | None) -> list[Addition]:
        row, cells = log.ragged_in(rows)
        own_slots = slots if isinstance(slots, int) else slots.take(row)
        return [
            Addition(log.arrays[0][rows], slots, weights),
            Addition(cells, own_slots, None if weights is None else weights.take(row)),
        ]

    def reduce(self, batch: device.DeviceBatch) -> Remote:
        """Each token's best tag."""
        if len(batch.y_pred.shape) != 3:
            raise device.NotReducible
        return batch.shared(device.best_class, 2)

    def snapshot(self, view: View, period: Period | None) -> EntitiesSnapshot:
        classes = Classes(self.types or view.labels, learnt=self.types is None)
        return EntitiesSnapshot(classes, *view.tables, scheme=self.settings["scheme"], period=period)

    def is_consistent(self, tally: Tally, leading: int) -> bool:
        sequences, entities = tally.tables
        each = entities_of(np.eye(OUTCOMES))  # What each outcome counts as.
        chosen = [(counts > 0)[entities.coords[-1]] for counts in (each.tp, each.fp, each.fn)]
        are_types = all(isinstance(name, str) and name for name in tally.labels)
        return are_types and have_same_outcomes(sequences, entities, leading, chosen)


def _mask_of(extras: Any, truth: Any, tokens: int) -> Array:
    """One flag for each token, or none at all."""
    if extras is None or extras.mask is None:
        return np.zeros(0, bool)
    mask = per_token(extras.mask, truth, "mask")
    if mask.ndim > 1:
        raise InputError("it needs one flag for each sequence or each token", "mask")
    return np.ascontiguousarray(np.broadcast_to(mask, tokens))


def _why_no_tag(value: Any, scheme: str | None) -> str:
    if not isinstance(value, str):
        fix = "; for ids, pass labels= with the tag of each, such as a model's id2label"
        return f"{show(value)} is not a tag" + fix * isinstance(to_key(value), int)
    letters = ", ".join(f"{letter}-" for letter in _SCHEMES[scheme].letters)
    reason = (
        f"{show(value)} is not a tag{f' of {scheme}' if scheme else ''}: one is O, or a type after {letters}"
    )
    return reason + '; for L- and U-, pass scheme="BILOU"' * (value[:2] in ("L-", "U-"))
