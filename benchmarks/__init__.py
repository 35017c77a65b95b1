"""Timings of the public interface beside its peers. Run `python -m benchmarks --help`.

A section is any module here but the support modules that `__main__` lists. The first line of its
docstring is its title, and `workloads()` yields `harness.Race`s and `harness.Gauge`s. It may also
define `table(results)` to lay out its part of docs/speed.md.
"""
