"""The manual's address for the parts of an HTML page. Nothing in the package imports this module."""

from streameval.reports.html import STYLE, fragment, page, series_fragment

__all__ = ["STYLE", "fragment", "page", "series_fragment"]
