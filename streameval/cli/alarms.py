"""The alarms that `show --alarms` reports."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any, NamedTuple

from streameval.cli.failures import Failure, printable
from streameval.integrations._findings import end_of_writes, series_by_prefix, watched_names
from streameval.integrations._poller import last_writes_of
from streameval.snapshots import Change
from streameval.snapshots.series import LEAST_HISTORY
from streameval.snapshots.short_names import full_name


class Alarm(NamedTuple):
    metric: str
    change: Change

    @property
    def is_open(self) -> bool:
        return self.change.ended is None

    def __str__(self) -> str:
        start, _, ended, before, after, group = self.change
        where = "" if group is None else " without a group" if group == (None,) else f" in {group!r}"
        when = f"since {_when(start)}" if ended is None else f"from {_when(start)} to {_when(ended)}"
        word = "ALARM " if self.is_open else "ended "
        return printable(f"{word}  {self.metric}{where}: {before:.4g} before, {after:.4g} {when}")

    def to_document(self) -> dict[str, Any]:
        return {"metric": self.metric, **self.change._asdict()}


def find_alarms(
    accumulator: Any, names: Sequence[str], end: Any, writers: Sequence[Any]
) -> tuple[list[Alarm], list[str]]:
    """The alarms on these names, or by default on the headlines; and notes on what could not be judged."""
    if not accumulator.windowed:
        raise Failure("--alarms compares the steps of a Window, and this state has none")
    end = end_of_writes(accumulator, last_writes_of(writers)) if end is None else end
    whole = accumulator.compute(end=end)
    asked = list(dict.fromkeys(full_name(whole, name) for name in names))
    for name in asked:
        whole.value(name)
    alarms, notes, answered = [], [], set()
    for prefix, steps in series_by_prefix(accumulator, end).items():
        own = [name.removeprefix(prefix) for name in asked if name.startswith(prefix)]
        for name in own if asked else watched_names(steps[-1]):
            alarms += [Alarm(prefix + name, change) for change in steps.changes(name)]
            answered.add(prefix + name)
        if (occupied := int((steps._stack.counts > 0).sum())) <= LEAST_HISTORY:
            where = f" of {prefix[:-1]}" if prefix else ""
            notes.append(
                f"Alarms need over {LEAST_HISTORY} steps with rows; the window{where} has {occupied}."
            )
    if outside := [name for name in asked if name not in answered and whole.count]:
        raise Failure(f"{outside[0]} is outside every Window, so it has no steps to compare")
    if not any(alarm.is_open for alarm in alarms):
        notes.append("No alarm is open.")
    return alarms, notes


def _when(moment: datetime | int) -> str:
    return f"row {moment:,}" if isinstance(moment, int) else f"{moment:%Y-%m-%d %H:%M:%S} UTC"
