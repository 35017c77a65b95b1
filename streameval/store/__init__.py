"""A place where workers leave their counts and readers merge them."""

from streameval.store.publisher import Publisher
from streameval.store.store import Store, Writer

__all__ = ["Publisher", "Store", "Writer"]
