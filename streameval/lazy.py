"""Attributes that are worked out when first read."""

from typing import TYPE_CHECKING

__all__ = ["lazy"]

if TYPE_CHECKING:
    from functools import cached_property as lazy
else:

    class lazy:
        """Like `cached_property`, but without Python 3.11's shared lock, which a fork could leave held."""

        def __init__(self, function):
            self.function, self.__doc__ = function, function.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            value = instance.__dict__[self.function.__name__] = self.function(instance)
            return value
