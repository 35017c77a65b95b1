"""Loops that numba compiles. They are plain Python until first called, so readers never import numba."""
