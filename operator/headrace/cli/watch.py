"""`headrace status --watch`. A terminal is drawn anew; anything else gets only what has changed."""

import asyncio
import json
import shutil
import sys
from collections.abc import Callable, Mapping

import typer

from headrace.api.kinds import USER_KINDS
from headrace.api.resource import Key
from headrace.cli.status import HEADINGS, status_row
from headrace.cli.table import table_lines
from headrace.control.ports import Body, RefusedError, StoreError, key_of
from headrace.control.summary import everything
from headrace.operations.target import NamespaceClient

Bodies = Mapping[Key, Body]
_HOME, _CLEAR_LINE, _CLEAR_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"


async def watch_status(target: NamespaceClient, output: str, interval: float) -> None:
    """Until cancelled. Only the first look must succeed."""
    show: Callable[[NamespaceClient, Bodies | None, Bodies], None]
    show = _print_events if output == "json" else _draw if sys.stdout.isatty() else _print_changes
    before: Bodies | None = None
    trouble = ""
    while True:
        try:
            now = {key_of(body): body for body in await everything(target.store, target.scope, USER_KINDS)}
        except StoreError as error:
            if before is None or isinstance(error, RefusedError):
                raise
            if trouble != (trouble := str(error)):
                typer.echo(f"warning: {trouble}; trying again", err=True)
        else:
            if now != before or trouble:
                show(target, before, now)
            before, trouble = now, ""
        await asyncio.sleep(interval)


def _print_events(_: NamespaceClient, before: Bodies | None, now: Bodies) -> None:
    before = before or {}
    for key, body in {**before, **now}.items():
        if before.get(key) != now.get(key):
            change = "ADDED" if key not in before else "MODIFIED" if key in now else "DELETED"
            typer.echo(json.dumps({"type": change, "object": body}))


def _print_changes(target: NamespaceClient, before: Bodies | None, now: Bodies) -> None:
    old = {key: status_row(body) for key, body in (before or {}).items()}
    rows = {key: [*row[:3], "Deleted", *[""] * (len(row) - 4)] for key, row in old.items()}
    rows |= {key: status_row(body) for key, body in now.items()}
    heading, *lines = _table(target, list(rows.values()))
    changed = [line for key, line in zip(rows, lines, strict=True) if rows[key] != old.get(key)]
    for line in [heading, *changed] if before is None else changed:
        typer.echo(line)


def _draw(target: NamespaceClient, _: Bodies | None, now: Bodies) -> None:
    columns, height = shutil.get_terminal_size()
    lines = _table(target, sorted(map(status_row, now.values()), key=lambda row: row[0]))
    if len(lines) >= height:
        lines[height - 2 :] = [f"... and {len(lines) - height + 2} more"]
    typer.echo(_HOME + "".join(f"{_CLEAR_LINE}{line[:columns]}\n" for line in lines) + _CLEAR_BELOW, nl=False)


def _table(target: NamespaceClient, rows: list[list[str]]) -> list[str]:
    first = 1 if target.scope else 0
    return table_lines(HEADINGS[first:], [row[first:] for row in rows])
