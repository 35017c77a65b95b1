"""Predictions and labels that arrive apart, matched by id in a database and counted."""

from streameval.join.join import Join
from streameval.join.ledger import Status

__all__ = ["Join", "Status"]
