"""Predictions meet a truth that stands in another file: row by row, or by id."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streameval.cli.failures import Failure, shortened
from streameval.cli.files.columns import Chunk, FileColumn, concatenate, rows_in, take_rows
from streameval.cli.files.selection import CHUNK_VALUES

_BETWEEN_KEYS = "\x1f"


@dataclass(frozen=True)
class IdRules:
    """The columns that hold the ids, and what to do with ids that do not pair up. None refuses them."""

    in_predictions: Sequence[str]
    in_truth: Sequence[str]
    missing: str | None
    extra: str | None
    repeated: str | None


def join_by_row(predictions: Iterator[Chunk], truths: Iterator[Chunk]) -> Iterator[tuple[Chunk, Chunk]]:
    streams, done = (predictions, truths), 0
    held = [next(stream, {}) for stream in streams]
    while size := min(map(rows_in, held)):
        yield take_rows(held[0], np.arange(size)), take_rows(held[1], np.arange(size))
        done += size
        held = [
            take_rows(chunk, np.arange(size, rows_in(chunk))) if size < rows_in(chunk) else next(stream, {})
            for chunk, stream in zip(held, streams, strict=True)
        ]
    if any(held):
        totals = (
            done + rows_in(own) + sum(map(rows_in, rest)) for own, rest in zip(held, streams, strict=True)
        )
        raise Failure(
            "there are {:,} predictions and {:,} rows in --truth-file; row by row they must agree,"
            " or pass --on to pair them by id".format(*totals)
        )


def join_by_id(
    predictions: Iterator[Chunk], truths: Iterator[Chunk], rules: IdRules, counts: Counter[str]
) -> Iterator[tuple[Chunk, Chunk]]:
    """The wanted columns of both sides are held, as either may be in any order."""
    chunks, truth_chunks = list(predictions), list(truths)
    if not chunks or not truth_chunks:
        raise Failure(f"there is no row in {'--truth-file' if chunks else 'the predictions'}")
    truth = {key: concatenate([chunk[key] for chunk in truth_chunks]) for key in truth_chunks[0]}
    truth_chunks.clear()
    ids = concatenate([_ids(chunk, rules.in_predictions) for chunk in chunks]), _ids(truth, rules.in_truth)
    partners, missing = _pair_up(*ids, rules, counts)
    starts = np.cumsum([0, *map(rows_in, chunks)])
    for chunk, start, stop in zip(chunks, starts, starts[1:], strict=False):
        if len(kept := np.flatnonzero(partners[start:stop] >= 0)):
            yield take_rows(chunk, kept), take_rows(truth, partners[start:stop][kept])
    for start in range(0, len(missing) if rules.missing == "miss" else 0, CHUNK_VALUES):
        unanswered = take_rows(truth, missing[start : start + CHUNK_VALUES])
        model = unanswered[rules.in_truth[0]]
        nothing = replace(model, values=pa.nulls(len(model), pa.string()))
        yield (
            {key: replace(nothing, name=key) for key in chunks[0] if key not in rules.in_predictions},
            unanswered,
        )


def _ids(chunk: Chunk, names: Sequence[str]) -> FileColumn:
    """As text, so that the numbers of one format meet the digits of another."""
    parts = [pc.utf8_trim_whitespace(chunk[name].decoded().cast(pa.string())).fill_null("") for name in names]
    for name, part in zip(names, parts, strict=True):
        if (index := pc.index(part, "").as_py()) >= 0:
            raise chunk[name].refuse(index, "the id is empty")
    return replace(chunk[names[0]], values=pc.binary_join_element_wise(*parts, _BETWEEN_KEYS))


def _pair_up(
    predicted: FileColumn, true: FileColumn, rules: IdRules, counts: Counter[str]
) -> tuple[np.ndarray, np.ndarray]:
    """For each prediction its row of the truth, or -1; and the rows of the truth that have none."""
    encoded = pa.concat_arrays([predicted.values, true.values]).dictionary_encode()
    codes, true_codes = np.split(encoded.indices.to_numpy(), [len(predicted)])
    faults = []

    def report(column: FileColumn, rows: np.ndarray, what: str, choice: str | None, fix: str) -> None:
        if rows.any() and choice:
            outcome = {"miss": "counted as misses", "all": "counted"}.get(choice, "left out")
            counts[f"{what.capitalize()}, {outcome}"] += int(rows.sum())
        elif rows.any():
            index = int(rows.argmax())
            first = shortened(column.values[index].as_py().replace(_BETWEEN_KEYS, ", "))
            faults.append(f"{what}: {rows.sum():,}, such as {first} in {column.row(index)} ({fix})")

    def chosen_rows(own: np.ndarray) -> np.ndarray:
        """For each id, the first or last row that has it, or -1."""
        last = rules.repeated == "last"
        rows = np.full(len(encoded.dictionary), -1 if last else len(own))
        (np.maximum if last else np.minimum).at(rows, own, np.arange(len(own)))
        return np.where(rows < len(own), rows, -1)

    row_of, true_row_of = chosen_rows(codes), chosen_rows(true_codes)
    repeated = row_of[codes] != np.arange(len(codes))
    true_repeated = true_row_of[true_codes] != np.arange(len(true_codes))
    missing, partners = (row_of[true_codes] < 0) & ~true_repeated, true_row_of[codes]
    keep_one = "--repeated-ids first or last keeps one"
    report(true, missing, "ids with no prediction", rules.missing, "see --missing-ids")
    report(
        predicted, partners < 0, "predictions with no truth", rules.extra, "--extra-ids skip leaves them out"
    )
    report(
        predicted,
        repeated & (partners >= 0),
        "predictions that repeat an id",
        rules.repeated,
        f"{keep_one}, all counts each",
    )
    one_truth = None if rules.repeated == "all" else rules.repeated
    report(true, true_repeated, "truths that repeat an id", one_truth, keep_one)
    if (partners < 0).all():
        examples = " and ".join(shortened(column.values[0].as_py()) for column in (predicted, true))
        raise Failure(f"the predictions and --truth-file share no id; their first are {examples}")
    if faults:
        raise Failure("the ids do not pair up; " + "; ".join(faults))
    return np.where(repeated & (rules.repeated != "all"), -1, partners), np.flatnonzero(missing)
