"""`headrace status`: one table of everything."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from headrace.cli.options import OutputOption
from headrace.cli.table import print_table
from headrace.cli.target import (
    AllNamespacesOption,
    ContextOption,
    KubeconfigOption,
    NamespaceOption,
    StateOption,
    Where,
    run_on,
)

if TYPE_CHECKING:
    from headrace.control.ports import Body

HEADINGS = ("NAMESPACE", "KIND", "NAME", "STATUS", "PHASE", "VERSION", "IN", "OUT", "ERRORS", "MESSAGE")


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
    from headrace.control.summary import everything

    where = Where(state, namespace, all_namespaces, context, kubeconfig)
    if watch:
        from headrace.cli.watch import watch_status

        with suppress(KeyboardInterrupt):
            run_on(where, lambda target: watch_status(target, output, 0.5 if state else 2))
        return
    print_status(run_on(where, lambda target: everything(target.store, target.scope)), output, all_namespaces)
    if state and output == "text" and not is_up(find_state(state)):
        typer.echo("`headrace up` is not running: this is how it left things.", err=True)


def print_status(resources: Sequence["Body"], output: str, with_namespace: bool = False) -> None:
    from headrace.api.kinds import USER_KINDS

    if output == "json":
        typer.echo(
            json.dumps({"apiVersion": "v1", "kind": "List", "metadata": {}, "items": resources}, indent=2)
        )
        return
    rows = sorted(
        (status_row(body) for body in resources if body["kind"] in USER_KINDS), key=lambda row: row[0]
    )
    if not rows:
        typer.echo("No resources found.", err=True)
        return
    first = 0 if with_namespace or len({row[0] for row in rows}) > 1 else 1
    print_table(HEADINGS[first:], [row[first:] for row in rows])


def status_row(body: "Body") -> list[str]:
    from headrace.control.ports import key_of
    from headrace.control.summary import standing

    key, stands, status = key_of(body), standing(body), body.get("status", {})
    counts = [status.get("records", {}).get(name, "") for name in ("in", "out", "errors")]
    cells = [
        key.namespace,
        key.kind,
        key.name,
        stands.verdict,
        status.get("state" if key.kind == "DataSLA" else "phase", ""),
        status.get("version", ""),
    ]
    return [*map(str, cells), *map(str, counts), stands.message]
