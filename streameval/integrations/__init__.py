"""Frameworks and engines, one a module. Each imports its library, which an extra of its name installs."""
