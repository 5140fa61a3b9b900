"""`headrace graph`: how Jobs connect, from files or from what runs."""

import json
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from headrace.api.wording import printable
from headrace.cli.command import run_on
from headrace.cli.options import ContextOption, KubeconfigOption, NamespaceOption, StateOption
from headrace.operations.client import Where

if TYPE_CHECKING:
    from headrace.operations.graph import Found

Format = Literal["text", "json", "mermaid", "dot", "svg"]
_COLUMNS_OF_A_PIPE = 160


def register(app: typer.Typer) -> None:
    app.command()(graph)


def graph(
    paths: Annotated[
        list[Path] | None,
        typer.Argument(metavar="[PATH]...", readable=False, help="Manifests. Without any, the cluster."),
    ] = None,
    topology: Annotated[
        str | None, typer.Option("--topology", "-t", help="One Topology.", show_default="all Jobs")
    ] = None,
    version: Annotated[str | None, typer.Option(help="A published version of that Topology.")] = None,
    output: Annotated[Format, typer.Option("--output", "-o", help="The format.")] = "text",
    state: StateOption = None,
    namespace: NamespaceOption = None,
    context: ContextOption = None,
    kubeconfig: KubeconfigOption = None,
) -> None:
    """Draw the Jobs, and the systems through which they connect."""
    from headrace.operations.graph import in_files, in_store

    if paths and (state or context or kubeconfig or version):
        raise typer.BadParameter(
            "PATH is read offline: leave out --state, --context, --kubeconfig and --version, "
            "or name a Topology with --topology"
        )
    if version and not topology:
        raise typer.BadParameter("--version needs --topology")
    where = Where(state, namespace, False, context, kubeconfig)
    if paths:
        found = in_files(paths, namespace, topology)
    else:
        found = run_on(where, lambda client: in_store(client, topology, version))
    typer.echo(_drawn(found, output))
    for issue in found.issues if output != "json" else ():
        typer.echo(f"note: {printable(issue.message)}", err=True)


def _drawn(found: "Found", output: Format) -> str:
    from headrace.cli import graph_svg, graph_text

    if output == "json":
        return json.dumps({**found.graph.dump(), "issues": [each.dump() for each in found.issues]}, indent=2)
    if output == "text":
        columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else _COLUMNS_OF_A_PIPE
        return graph_text.terminal(found.graph, columns) or "There are no Jobs."
    return {"mermaid": graph_text.mermaid, "dot": graph_text.dot, "svg": graph_svg.svg}[output](found.graph)
