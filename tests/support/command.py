"""The `headrace` command, in the test's process or in one of its own."""

import subprocess
import sys

from typer.testing import CliRunner

from headrace.cli.main import build_app

HEADRACE = [sys.executable, "-m", "headrace"]


def invoke(*arguments, stdin=None):
    return CliRunner().invoke(build_app(), list(map(str, arguments)), input=stdin, catch_exceptions=False)


def headrace(*arguments, code=0, stdin=None):
    """It must end with that code."""
    result = invoke(*arguments, stdin=stdin)
    assert result.exit_code == code, result.output
    return result


def as_process(*arguments, code=None, **options):
    """It must end without a traceback, and with the code if one is given."""
    done = subprocess.run([*HEADRACE, *map(str, arguments)], capture_output=True, text=True, **options)
    assert "Traceback" not in done.stderr, done.stderr
    assert code in (None, done.returncode), done.stdout + done.stderr
    return done
