"""Tables with some buckets left out, for the jackknife."""

from collections.abc import Iterable

import numpy as np

from streameval.state.entries import Array, Entries, positions_in
from streameval.state.layout import TableSpec


class BucketedTable:
    """`total` is the sum of `table` over its first axis, the bucket. Leaving buckets out keeps its bins."""

    def __init__(self, spec: TableSpec, table: Entries, total: Entries) -> None:
        self._table, self._total = table, total.widened()
        axes = len(total.coords) - bool(spec.max_bins)  # A bin starts at its key, whatever its shift.
        self._places: Array = positions_in(total.coords[:axes], table.coords[1 : 1 + axes])

    def without(self, buckets: Iterable[int]) -> Entries:
        values = self._total.values.copy()
        for bucket in buckets:
            rows = self._table.rows_between(bucket, bucket + 1)
            for column, own in zip(values.T, self._table.values[rows].T, strict=True):
                np.subtract.at(column, self._places[rows], own.astype(values.dtype, copy=False))
        if self._total.weighted:  # Rounding may give negative values, and infinite squares give NaN.
            np.fmax(values, 0, out=values)
        left = Entries(self._total.coords, values).take(values[:, 0] > 0)
        return left if left.size else Entries.empty(len(left.coords))
