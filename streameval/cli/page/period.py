"""Which steps of a window an address asks for, and which lengths of period to offer."""

from datetime import datetime, timedelta
from typing import Any

from streameval.accumulators.polling import NearestSpan
from streameval.cli.failures import Failure
from streameval.cli.page.address import PERIOD, Address
from streameval.durations import to_timedelta
from streameval.integrations._poller import checked_span

SPANS = ("10s", "1m", "5m", "15m", "1h", "6h", "24h", "7d", "30d", "90d")


def chosen_period(address: Address, window: Any, now: Any) -> tuple[NearestSpan | None, Any] | None:
    """The `span` and `end` to read a window with, which ends at `now`; None if none is chosen in its unit."""
    if not any(address[field] for field in PERIOD):
        return None
    if address["end"] == "latest":
        return None, "latest"
    start, end = address.moment("start"), address.moment("end")
    if any(moment is not None and type(moment) is not type(now) for moment in (start, end)):
        return None
    if isinstance(end, datetime):
        end = min(end, now)  # Or a long period would hold nothing but steps to come.
    elif end is None and isinstance(now, int) and (steps := window.series()):
        end = steps[-1].end  # As in the charts. Groups with their own windows end at different rows.
    if start is None:
        span = int(address["span"]) if address["span"].isdecimal() else address["span"]
        return (None if span in ("", "all") else NearestSpan(checked_span(span))), end
    last: Any = now if end is None else end
    if start >= last:
        raise Failure("A period must start before it ends, and not in the future.")
    end_of_step = window.series(None, last)[-1].end
    return NearestSpan(end_of_step - start), end


def offered_spans(window: Any) -> list[str]:
    """From two steps to half the window."""
    steps = window.series()
    if not (steps and isinstance(step := (last := steps[-1]).end - last.start, timedelta)):
        return []
    return [span for span in SPANS if 2 * step <= to_timedelta(span, "span") <= len(steps) * step / 2]
