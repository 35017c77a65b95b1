"""Count stored rows with the template's own `update`, and set aside those that it refuses."""

from collections import defaultdict
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import msgpack
import numpy as np

from streameval.accumulators import Accumulator, from_bytes
from streameval.accumulators.cells import Cell, form_of, stack
from streameval.accumulators.halves import ARGUMENTS, Halves, Samples, with_keys_of

Pair = tuple[str, int, bytes, bytes]  # An id, a time, a packed prediction and a packed truth.
_Row = tuple[Cell, ...]  # An id, a time, the truth, and then `ARGUMENTS`.


class RowCounter:
    """`key_samples` shows what types of labels and groups have been counted so far, which all must share."""

    def __init__(self, template: bytes, key_samples: bytes | None) -> None:
        self._template, self._halves = _opened(template)
        self._samples: Samples = msgpack.unpackb(key_samples, use_list=False) if key_samples else []

    @property
    def key_samples(self) -> bytes:
        return msgpack.packb(self._samples)

    def count(self, pairs: Sequence[Pair], refusals: dict[str, str]) -> Accumulator[Any]:
        """Adds to `refusals` the id of each row that is left out, with the reason."""
        total = self._template.empty_copy()
        if not pairs:
            return total
        ids, times, predictions, truths = zip(*pairs, strict=True)
        columns = [_unpacked(truths), *zip(*_unpacked(predictions), strict=True)]
        forms = zip(*(map(form_of, column) for column in columns if not _is_uniform(column)), strict=True)
        rows = list(zip(ids, times, *columns, strict=True))
        by_form = defaultdict(list)
        for form, row in zip(forms, rows, strict=False):
            by_form[form].append(row)
        for alike in by_form.values() or [rows]:
            self._sift(alike, total, refusals)
        return total

    def _sift(self, rows: list[_Row], total: Accumulator[Any], refusals: dict[str, str]) -> None:
        """Halve a refused batch until the bad rows stand alone, or it is within the limits on keys."""
        try:
            counts = self._counted(rows)
            self._samples = with_keys_of(counts, self._samples)
        except (ValueError, TypeError) as error:
            if len(rows) == 1:
                argument, reason = getattr(error, "argument", None), getattr(error, "reason", error)
                refusals[rows[0][0]] = f"{argument}: {reason}" if argument else str(reason)
            else:
                self._sift(rows[: len(rows) // 2], total, refusals)
                self._sift(rows[len(rows) // 2 :], total, refusals)
        else:
            total.merge(counts)

    def _counted(self, rows: list[_Row]) -> Accumulator[Any]:
        ids, times, truths, *columns = zip(*rows, strict=True)
        counts, halves = self._template.empty_copy(), self._halves
        options = {
            name: stack(column, name)
            for name, column in zip(ARGUMENTS, columns, strict=True)
            if column[0] is not None or name == "y_pred" or (name == "group" and halves.is_grouped)
        }
        if halves.is_timed:
            options["time"] = np.array(times, "M8[us]")
        if halves.has_units:
            options.setdefault("unit", list(ids))
        counts.update(stack(truths, "y_true"), **options)
        return counts


@lru_cache(8)
def _opened(template: bytes) -> tuple[Accumulator[Any], Halves]:
    opened = from_bytes(template)
    return opened, Halves(opened)


def _unpacked(packed: Sequence[bytes]) -> tuple[Cell, ...]:
    return msgpack.unpackb(msgpack.Packer().pack_array_header(len(packed)) + b"".join(packed), use_list=False)


def _is_uniform(column: Sequence[Cell]) -> bool:
    return type(column[0]) not in (bytes, dict) and len(set(map(type, column))) == 1
