"""The routes of `streameval serve`."""

import threading
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any
from urllib.parse import urlsplit

from flask import Flask, Response, abort, request
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from werkzeug.exceptions import HTTPException

from streameval.cli import page
from streameval.cli.failures import shortened
from streameval.cli.json_text import to_document, to_json
from streameval.cli.page import health, views
from streameval.cli.page.address import Address
from streameval.cli.store import inventory
from streameval.integrations._findings import Analyst
from streameval.integrations._poller import Poll, Poller, Reading
from streameval.integrations.prometheus import store_families

PAGE_PATIENCE = 0.5  # Seconds to wait for alarms. If they take longer, a refresh brings them.
HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; connect-src 'self'; style-src 'self' 'unsafe-inline';"
        " img-src data:; base-uri 'none'; form-action 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
}


class _Rendered:
    """One route's text, drawn once for each read of the store and name, however many ask."""

    def __init__(self, render: Callable[[Poll, str | None], str | bytes]) -> None:
        self._render, self._lock = render, threading.Lock()
        self._poll: Poll | None = None
        self._texts: dict[str | None, str | bytes] = {}

    def __call__(self, poll: Poll, name: str | None = None) -> str | bytes:
        with self._lock:
            if poll is not self._poll:
                self._poll, self._texts = poll, {}
            if name not in self._texts:
                self._texts[name] = self._render(poll, name)
            return self._texts[name]


def create_site(poller: Poller, max_series: int, hosts: Sequence[str] | None) -> Flask:
    """`hosts` are the only host names to answer to, or None for any."""
    site, location = Flask(page.__name__), poller.store.location
    site.jinja_options = {"trim_blocks": True, "lstrip_blocks": True}
    site.jinja_env.globals |= views.TEMPLATE_GLOBALS
    documents = _Rendered(lambda poll, name: to_json(_document(location, poll, name)))
    analyst = Analyst()
    exposition = _Rendered(lambda poll, _: _exposition(store_families(poll, max_series, analyst)))

    @site.before_request
    def check_host() -> None:
        # Or a web page could point its own name at 127.0.0.1, and read this one.
        if hosts and urlsplit(f"//{request.host}").hostname not in [host.lower() for host in hosts]:
            abort(403, "this host name is not served; --allow-host adds one")

    @site.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(HEADERS)
        return response

    @site.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> Response:
        return Response(to_json({"error": error.description}), error.code, mimetype="application/json")

    @site.get("/")
    def show_page() -> Response:
        poll = poller.latest()
        findings = analyst.latest(poll.readings, PAGE_PATIENCE)
        if health.unchecked(poll, findings) and analyst.is_worth_waiting_for:  # As after a pause.
            findings = analyst.latest(poll.readings)
        return Response(*views.render(location, poll, findings, Address(request.args)))

    @site.get("/json")
    def show_json() -> Response:
        poll, name = poller.latest(), request.args.get("name")
        if name is not None and name not in poll.readings:
            abort(503 if poll.error else 404, poll.error or f"the store has no {shortened(name)}")
        failed = poll.error if name is None else poll.readings[name].error
        return Response(documents(poll, name), 503 if failed else 200, mimetype="application/json")

    @site.get("/metrics")
    def show_metrics() -> Response:
        return Response(exposition(poller.latest()), content_type=CONTENT_TYPE_PLAIN_0_0_4)

    return site


def _exposition(families: list[Any]) -> bytes:
    collector: Any = SimpleNamespace(collect=lambda: families)
    return generate_latest(collector)


def _document(location: str, poll: Poll, name: str | None) -> dict[str, Any]:
    if name is not None:
        return {"name": name, "time": poll.time, **_of_name(poll.readings[name], in_full=True)}
    names = {name: _of_name(reading, in_full=False) for name, reading in poll.readings.items()}
    return {"store": location, "time": poll.time, "error": poll.error, "names": names}


def _of_name(reading: Reading, in_full: bool) -> dict[str, Any]:
    document = {"error": reading.error, "notes": reading.remarks} | inventory(
        reading.writers, reading.versions
    )
    if (snapshot := reading.snapshot) is None:
        return document
    if reading.status:
        document |= {"status": reading.status._asdict(), "provisional": snapshot.provisional}
    if in_full:
        return document | to_document(snapshot)
    return document | {"count": snapshot.count, "metrics": snapshot.to_dict(snapshot.headlines())}
