"""`streameval serve`."""

import ipaddress
import logging
import socket
from typing import Any

import click

from streameval.cli.failures import Failure, one_line, printable
from streameval.cli.gates import metrics_option
from streameval.cli.output import span_option
from streameval.cli.sources import open_joins, open_store, provisional_option
from streameval.errors import require


@click.command()
@click.argument("store")
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8787, show_default=True, help="0 picks one.")
@span_option
@provisional_option
@metrics_option
@click.option(
    "--max-series",
    type=click.IntRange(0),
    default=2500,
    show_default=True,
    metavar="N",
    help="The most Prometheus series of classes, groups and writers for each name.",
)
@click.option(
    "--allow-host",
    multiple=True,
    metavar="NAME",
    help="On loopback, also answer requests for this host name, as a proxy may send. Repeatable.",
)
def serve(
    store: str,
    host: str,
    port: int,
    span: Any,
    provisional: bool,
    max_series: int,
    allow_host: tuple[str, ...],
) -> None:
    """Serve a store or a join's database: a live page at /, JSON at /json, and Prometheus' /metrics."""
    for module in "flask", "prometheus_client":
        require(module, "cli")
    from streameval.cli.site import create_site
    from streameval.integrations._poller import Poller

    source = open_joins(store, provisional) or open_store(store)
    poller = Poller(source, span=span, describe=lambda error: one_line(error, [store]))
    listener = _listen(host, port)
    address, port = listener.getsockname()[:2]
    private = ipaddress.ip_address(address).is_loopback
    hosts = ["localhost", "127.0.0.1", "::1", host, *allow_host]
    site = create_site(poller, max_series, hosts if private else None)

    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine())
    logging.basicConfig(handlers=[handler])
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # It warns whenever a request waits.
    server = require("waitress", "cli").create_server(
        site, sockets=[listener], threads=8, max_request_body_size=1024, ident="streameval"
    )
    url = f"http://[{address}]:{port}/" if ":" in address else f"http://{address}:{port}/"
    audience = "" if private else ", to anyone who can reach it"
    click.echo(f"Serving {printable(poller.store.location)} at {url}{audience}")
    server.run()


def _listen(host: str, port: int) -> socket.socket:
    if not host:  # An unset variable must not open every interface.
        raise Failure("--host is empty; 0.0.0.0 listens on every interface")
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        reason = str(error.strerror).partition(" (while")[0]
        raise Failure(f"cannot listen on {host} port {port}: {reason}") from None


class _OneLine(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        cause = f": {one_line(record.exc_info[1])}" if record.exc_info and record.exc_info[1] else ""
        return f"streameval: {printable(record.getMessage())}{cause}"
