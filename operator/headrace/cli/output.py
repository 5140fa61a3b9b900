"""How commands show results and progress.

A result goes to stdout, and all else to stderr. Tables are in the manner of kubectl: one line a row, never
wrapped, so that grep and awk can read them. A progress bar shows only on a terminal, and vanishes at the end.
"""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

import typer

from headrace.api.wording import printable
from headrace.operations.answer import Answer


@dataclass(frozen=True)
class Table(Answer):
    """An answer whose text is followed by a table."""

    headings: Sequence[str] = field(kw_only=True)
    rows: Sequence[Sequence[object]] = field(kw_only=True)


def finish(answer: Answer, output: str) -> NoReturn:
    """Prints the answer and exits, with 1 unless it is done."""
    if output == "json":
        typer.echo(json.dumps(answer.data, indent=2))
    else:
        for line in answer.text.split("\n") if answer.text else ():
            typer.echo(printable(line))
        if isinstance(answer, Table) and answer.rows:
            print_table(answer.headings, answer.rows)
    raise typer.Exit(0 if answer.is_done else 1)


def note(text: str) -> None:
    typer.echo(printable(text), err=True)


def print_table(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    typer.echo("\n".join(table_lines(headings, rows)))


def table_lines(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> list[str]:
    lines = [[printable(str(cell)) for cell in row] for row in (headings, *rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return ["   ".join(map(str.ljust, line, widths)).rstrip() for line in lines]


class Reading(NamedTuple):
    # From 0 to 1, or None if the whole is not known.
    share: float | None
    text: str


@contextmanager
def progress_bar(title: str, read: Callable[[], Reading]) -> Iterator[None]:
    """`read` is called on another thread, a few times a second."""
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

    console = Console(stderr=True)
    columns = (BarColumn(24), TaskProgressColumn(), TextColumn("{task.fields[text]}", markup=False))
    bar = Progress(TextColumn(printable(title), markup=False), *columns, TimeElapsedColumn(), console=console)
    task = bar.add_task("", total=None, text="")

    def draw() -> Progress:
        share, text = read()
        bar.update(task, total=None if share is None else 1, completed=share or 0, text=text)
        return bar

    with Live(get_renderable=draw, console=console, transient=True, redirect_stdout=False):
        yield
