"""`headrace status`: one table of all resources, printed once or kept up to date."""

import json
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from headrace.cli.command import run_on
from headrace.cli.options import (
    AllNamespacesOption,
    ContextOption,
    KubeconfigOption,
    NamespaceOption,
    OutputOption,
    StateOption,
)
from headrace.cli.output import print_table, table_lines
from headrace.operations.client import NamespaceClient, Where

if TYPE_CHECKING:
    from headrace.control.ports import Body
    from headrace.operations.status import Bodies

_HEADINGS = ("NAMESPACE", "KIND", "NAME", "STATUS", "PHASE", "VERSION", "IN", "OUT", "ERRORS", "MESSAGE")
_HOME, _CLEAR_LINE, _CLEAR_BELOW = "\x1b[H", "\x1b[K", "\x1b[J"


def register(app: typer.Typer) -> None:
    app.command()(status)


def status(
    state: StateOption = None,
    namespace: NamespaceOption = None,
    all_namespaces: AllNamespacesOption = False,
    context: ContextOption = None,
    kubeconfig: KubeconfigOption = None,
    watch: Annotated[bool, typer.Option("--watch", "-w", help="Go on, and show each change.")] = False,
    output: OutputOption = "text",
) -> None:
    """Show how every resource stands, in a cluster or in the state of `headrace up`."""
    from headrace.backends.embedded.state import find_state, is_up
    from headrace.control.health import list_all

    where = Where(state, namespace, all_namespaces, context, kubeconfig)
    if watch:
        with suppress(KeyboardInterrupt):
            run_on(where, lambda client: watch_status(client, output, 0.5 if state else 2))
        return
    print_status(run_on(where, lambda client: list_all(client.store, client.scope)), output, all_namespaces)
    if state and output == "text" and not is_up(find_state(state)):
        typer.echo("`headrace up` is not running: this is how it left things.", err=True)


def print_status(resources: Sequence["Body"], output: str, with_namespace: bool = False) -> None:
    from headrace.api.kinds import USER_KINDS
    from headrace.control.health import without_offsets

    if output == "json":
        resources = [without_offsets(each) for each in resources]
        typer.echo(
            json.dumps({"apiVersion": "v1", "kind": "List", "metadata": {}, "items": resources}, indent=2)
        )
        return
    rows = sorted((_row(body) for body in resources if body["kind"] in USER_KINDS), key=lambda row: row[0])
    if not rows:
        typer.echo("No resources found.", err=True)
        return
    first = 0 if with_namespace or len({row[0] for row in rows}) > 1 else 1
    print_table(_HEADINGS[first:], [row[first:] for row in rows])


def _row(body: "Body") -> list[str]:
    from headrace.control.health import health_of, phase_of
    from headrace.control.ports import key_of

    key, health, status = key_of(body), health_of(body), body.get("status", {})
    records = {} if body.get("spec", {}).get("task") else status.get("records", {})
    counts = [records.get(name, "") for name in ("in", "out", "errors")]
    cells = [
        key.namespace,
        key.kind,
        key.name,
        health.verdict,
        phase_of(body),
        status.get("version", ""),
    ]
    return [*map(str, cells), *map(str, counts), health.message]


async def watch_status(client: NamespaceClient, output: str, interval: float) -> None:
    """Until cancelled. A terminal is drawn anew; anything else gets only what has changed."""
    from headrace.operations.status import watch_resources

    def warn(outage: str) -> None:
        typer.echo(f"warning: {outage}; trying again", err=True)

    show: Callable[[NamespaceClient, Bodies | None, Bodies], None]
    show = _print_events if output == "json" else _draw if sys.stdout.isatty() else _print_changes
    before = None
    async for now in watch_resources(client, interval, warn):
        show(client, before, now)
        before = now


def _print_events(_: NamespaceClient, before: "Bodies | None", now: "Bodies") -> None:
    before = before or {}
    for key, body in {**before, **now}.items():
        if before.get(key) != now.get(key):
            change = "ADDED" if key not in before else "MODIFIED" if key in now else "DELETED"
            typer.echo(json.dumps({"type": change, "object": body}))


def _print_changes(client: NamespaceClient, before: "Bodies | None", now: "Bodies") -> None:
    old = {key: _row(body) for key, body in (before or {}).items()}
    rows = {key: [*row[:3], "Deleted", *[""] * (len(row) - 4)] for key, row in old.items()}
    rows |= {key: _row(body) for key, body in now.items()}
    heading, *lines = _table(client, list(rows.values()))
    changed = [line for key, line in zip(rows, lines, strict=True) if rows[key] != old.get(key)]
    for line in [heading, *changed] if before is None else changed:
        typer.echo(line)


def _draw(client: NamespaceClient, _: "Bodies | None", now: "Bodies") -> None:
    columns, height = shutil.get_terminal_size()
    lines = _table(client, sorted(map(_row, now.values()), key=lambda row: row[0]))
    if len(lines) >= height:
        lines[height - 2 :] = [f"... and {len(lines) - height + 2} more"]
    typer.echo(_HOME + "".join(f"{_CLEAR_LINE}{line[:columns]}\n" for line in lines) + _CLEAR_BELOW, nl=False)


def _table(client: NamespaceClient, rows: list[list[str]]) -> list[str]:
    first = 1 if client.scope else 0
    return table_lines(_HEADINGS[first:], [row[first:] for row in rows])
