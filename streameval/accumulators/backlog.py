"""Scalar rows and small batches wait here, to be counted as one batch before anything else happens.

Only what cannot be refused may wait: a call of a form that the general route has accepted, whose values
that form's lanes take.
"""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from streameval.accumulators import staging
from streameval.accumulators.forms import GROUP, PRED, TRUTH, Form, name_of
from streameval.accumulators.lanes import OneKey
from streameval.accumulators.plan import Plan
from streameval.inputs.batch import ABSENT, Batch
from streameval.state.part import Part, Reading
from streameval.state.table import Operation

_MOST_FORMS = 16
_HAS_GIL = getattr(sys, "_is_gil_enabled", lambda: True)


class Backlog:
    """Guarded by its accumulator's lock, but for one thing.

    A pair in `repeats` may be counted by `repeats[truth][prediction] += 1` without the lock: the
    interpreter does not switch threads within that statement. Only a bare matrix of labels has any.
    """

    def __init__(self, plan: Plan) -> None:
        self.repeats: dict[Any, dict[Any, int]] = {}
        self._closed_repeats: list[dict[Any, dict[Any, int]]] = []
        self._waiting: list[Form] = []
        self._plan = plan
        self.forget()

    def __bool__(self) -> bool:
        return bool(self._waiting or self.repeats or self._closed_repeats)

    def forget(self) -> None:
        # By name: each form, and the counts of keys that its spans were made for.
        self._forms: dict[Any, tuple[Form | None, Any]] = {}
        self._latest: Form | None = None
        self._takes_pairs = False

    def remember(self, arguments: Sequence[Any], parts: Sequence[Part], rows: int) -> None:
        """Learn from a call of which every member has counted at least `rows` rows. Nothing may wait."""
        if (name := name_of(arguments)) is None:
            return
        form, made_for = self._forms.get(name, (None, None))
        if made_for != (key_counts := [part.key_counts for part in parts]):
            if len(self._forms) >= _MOST_FORMS:
                self.forget()
            form = Form.of(self._plan, parts, arguments, form)
            self._forms[name], self._latest = (form, key_counts), None
        # A row that was dropped was not judged.
        if form and (type(form.lanes[TRUTH]) is OneKey or rows == len(arguments[TRUTH])):
            form.learn(arguments)

    def hold(self, arguments: Sequence[Any], now: float) -> bool:
        group, form = arguments[GROUP], self._latest
        if not (group is ABSENT or group is None or self._plan.grouped):
            return False
        if form is None or not form.hold(arguments, now):
            form = self._switch(arguments)
            if form is None or not form.hold(arguments, now):
                return False
        if self._takes_pairs:
            self.repeats.setdefault(arguments[TRUTH], {}).setdefault(arguments[PRED], 0)
        return True

    def _switch(self, arguments: Sequence[Any]) -> Form | None:
        """The call's form, if that is another one and may take it."""
        form = self._forms.get(name_of(arguments), (None,))[0] if self._forms else None
        if form is None or form is self._latest or (self._plan.in_order and self._waiting):
            return None
        if form not in self._waiting:
            self._waiting.append(form)
        only_labels = [type(lane) for lane in form.lanes.values()] == [OneKey, OneKey]
        takes_pairs = only_labels and self._plan.kind == "ConfusionMatrix" and _HAS_GIL()
        self._latest, self._takes_pairs = form, takes_pairs
        return form

    def close(self) -> None:
        """Before it is counted: from here on nothing is added without the lock."""
        self._latest, self._waiting = None, [form for form in self._waiting if form.rows]
        if self.repeats:
            self._closed_repeats, self.repeats = [*self._closed_repeats, self.repeats], {}

    def readings(self) -> Iterator[tuple[list[Reading], list[Operation]]]:
        """Each waiting batch, and the operations that remove it from a closed backlog."""
        plan = self._plan
        for counts in filter(None, [self.repeats, *reversed(self._closed_repeats)]):
            pairs = [(truth, pred, n) for truth, row in counts.items() for pred, n in row.items()]
            truths, predictions, repeats = zip(*pairs, strict=True) if pairs else ((), (), ())
            [reading] = staging.read(plan, Batch(truths, predictions, None, None, None, ABSENT), 0)
            tables = [cells._replace(amounts=np.array(repeats)[:, None]) for cells in reading.tables]
            yield [reading._replace(tables=tables)], [(self._closed_repeats.pop,)]
        for form in [form for form in self._waiting if form.rows]:
            batch = form.batch()
            latest = float(batch.time.max()) if plan.timed else 0.0  # The clock may have been set back since.
            yield (
                staging.read(plan, batch, latest),
                [(setattr, form, "rows", 0), (self._waiting.remove, form)],
            )
