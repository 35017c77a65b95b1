"""The limits on labels, groups and rows, judged on the counts themselves."""

from streameval.errors import InputError, MergeError, show
from streameval.state.keys import kinds_of
from streameval.state.layout import MAX_ROWS, Layout
from streameval.state.tally import Tally


def check(layout: Layout, before: Tally, after: Tally, merging: bool, spare: tuple[int, int]) -> None:
    """Merging may pass the limits on labels and groups. An update may then have as many, or `spare`."""
    error = MergeError if merging else InputError
    for name, keys in (("labels", after.labels), ("group keys", after.groups)):
        if len(kinds_of(keys)) > 1:
            other = next(key for key in reversed(keys) if len(kinds_of([keys[0], key])) > 1)
            rule = "tuples must be alike" if isinstance(other, tuple) else "text cannot be mixed with numbers"
            raise error(f"the {name} would hold both {show(keys[0])} and {show(other)}: {rule}")
    if after.rows >= MAX_ROWS:
        raise error(f"the total would pass the limit of {MAX_ROWS:,} rows")
    limits = (
        ()
        if merging
        else zip(("labels", "groups"), (layout.max_labels, layout.max_groups), spare, strict=True)
    )
    for name, limit, allowed in limits:
        if len(getattr(after, name)) > max(limit, allowed, len(getattr(before, name))):
            raise InputError(
                f"this batch would pass the limit of {limit:,} {name}; if they are really {name},"
                f" and not ids or scores, raise max_{name}="
            )
