"""Run the streameval command: in this process where that will do, else in a new one."""

import json
import shlex
import subprocess
import sys

from click.testing import CliRunner

from streameval.cli.app import app

COMMAND = [sys.executable, "-m", "streameval"]


def words(*parts):
    """Strings are split as a shell would; paths stay whole."""
    return [word for part in parts for word in (shlex.split(part) if isinstance(part, str) else [str(part)])]


def run(*parts):
    return CliRunner().invoke(app, words(*parts), catch_exceptions=False)


def spawn(*parts, **options):
    return subprocess.run([*COMMAND, *words(*parts)], capture_output=True, timeout=100, **options)


def report(*parts):
    result = run(*parts, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout, parse_constant=_not_json)


def refusal(*parts):
    """The one line of a command that must end with status 2."""
    result = run(*parts)
    assert (result.exit_code, result.stdout) == (2, ""), result.output
    (line,) = result.stderr.splitlines()
    assert "Error:" not in line  # The mark of an exception that nobody worded.
    return line


def _not_json(constant):
    raise AssertionError(f"{constant} is not JSON")
