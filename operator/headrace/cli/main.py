"""The entry point. Command modules import what they need inside the command, so that help is quick."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import NoReturn

import typer

from headrace import __version__
from headrace.api.wording import printable
from headrace.cli.help import WIDTH, Commands
from headrace.cli.tuning import collect_garbage_rarely
from headrace.operations.answer import CommandError, ManifestError, RunError, UsageError

# Modules of this package, each with a `register(app)`. `help.SECTIONS` puts their commands in order.
COMMAND_MODULES = [
    "init",
    "stages",
    "validate",
    "plan",
    "run",
    "preview",
    "connections",
    "verify",
    "up",
    "status",
    "ui",
    "jobs",
    "offsets",
    "versions",
    "graph",
    "topologies",
    "imports",
    "doctor",
    "operator",
    "engine",
]
# These have a module to themselves, and no other is loaded for them. Each engine's start would pay for that.
_ALONE = ("engine", "run", "up", "validate", "verify", "plan", "status", "graph", "operator")


def _print_version(wanted: bool) -> None:
    if wanted:
        typer.echo(f"headrace {__version__}")
        raise typer.Exit


def _root(
    version: bool = typer.Option(False, "--version", callback=_print_version, help="Print the version."),
) -> None:
    """Data pipelines as Kubernetes resources."""


@contextmanager
def _reporting_errors() -> Iterator[None]:
    """Around each command, not the whole app, so that a usage error shows the usage of its own command."""
    try:
        yield
    except UsageError as error:
        raise typer.BadParameter(str(error), param_hint=error.option) from None
    except ManifestError as error:
        _fail(str(error))
    except RunError as error:
        _fail(f"error: {error}")
    except CommandError as error:
        _fail(f"error: {printable(str(error))}")


def _fail(message: str) -> NoReturn:
    typer.echo(message, err=True)
    raise typer.Exit(1) from None


def build_app(command: str | None = None) -> typer.Typer:
    app = typer.Typer(
        cls=Commands,
        epilog="To begin: headrace init data && headrace up data",
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "terminal_width": WIDTH},
    )
    app.callback()(_root)
    for module in [command] if command in _ALONE else COMMAND_MODULES:
        import_module(f"headrace.cli.{module}").register(app)
    for group in (app, *(each.typer_instance for each in app.registered_groups)):
        for each in group.registered_commands if group else ():
            each.callback = each.callback and _reporting_errors()(each.callback)
    return app


def main() -> None:
    collect_garbage_rarely()
    build_app(next(iter(sys.argv[1:]), None))()
