"""Turns the arguments of `update` into a checked batch. The error messages for bad input are here too."""
