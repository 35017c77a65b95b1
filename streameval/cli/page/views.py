"""From an address to a whole page."""

from collections.abc import Mapping
from typing import Any

from flask import render_template

from streameval.cli.failures import Failure, one_line, printable
from streameval.cli.page import comparison, health
from streameval.cli.page.address import Address, key_spelt
from streameval.cli.page.drawing import shown
from streameval.cli.page.name import name_view
from streameval.cli.page.overview import overview
from streameval.cli.page.writers import writer_listing
from streameval.integrations._findings import Findings
from streameval.integrations._poller import Poll
from streameval.reports import html
from streameval.reports.names import words

TEMPLATE_GLOBALS = {
    "Address": Address,
    "COMPARISON_FIELDS": comparison.FIELDS,
    "REPORT_STYLE": html.STYLE,
    "ago": health.ago,
    "badge": health.badge,
    "key_spelt": key_spelt,
    "moment": health.moment,
    "printable": printable,
    "shown": shown,
    "words": words,
}


def render(location: str, poll: Poll, findings: Mapping[str, Findings], address: Address) -> tuple[str, int]:
    """With its status. A view that cannot be shown is still a live page, since its counts may yet come."""
    name, problems = address["name"], health.problems(poll, findings)
    context: dict[str, Any] = {
        "address": address,
        "location": location,
        "poll": poll,
        "problems": sorted(problems, key=lambda problem: problem.name != name) if name else problems,
        "unchecked": health.unchecked(poll, findings),
    }
    if not name:
        return render_template("overview.html", **context, **overview(poll, findings, problems, address)), 200
    reading, status = poll.readings.get(name), 200
    if reading is None:
        context["refusal"], status = poll.error or "Nothing has been published under this name yet.", 404
    elif reading.error:
        context["refusal"] = f"This name cannot be read: {reading.error}"
    else:
        try:
            context |= name_view(reading, findings.get(name), address)
        except (Failure, ValueError) as error:
            context["refusal"], status = one_line(error), 400
        except Exception as error:  # A user's metric may raise anything, and the health must still show.
            context["refusal"], status = f"This view cannot be drawn: {one_line(error)}", 500
    if reading and reading.writers:
        context["writers"] = writer_listing(reading.writers, address)
    return render_template("name.html", reading=reading, **context), status
