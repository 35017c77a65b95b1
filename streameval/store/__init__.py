"""A place where workers leave their counts and readers merge them."""

from streameval.store.catalog import Version, Writer
from streameval.store.publisher import Publisher
from streameval.store.store import Store

__all__ = ["Publisher", "Store", "Version", "Writer"]
