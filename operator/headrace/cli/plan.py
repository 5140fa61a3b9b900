"""`headrace plan`: what applying manifests would change, restart and break."""

from typing import Annotated, Literal

import typer

from headrace.cli.command import run_on
from headrace.cli.options import (
    ContextOption,
    KubeconfigOption,
    ManifestsArgument,
    NamespaceOption,
    StateOption,
)
from headrace.operations.client import Where


def register(app: typer.Typer) -> None:
    app.command()(plan)


def plan(
    paths: ManifestsArgument,
    base: Annotated[
        str | None,
        typer.Option(
            metavar="DIR|GIT-REF", help="Compare with a folder or a git ref, in place of a cluster."
        ),
    ] = None,
    prune: Annotated[
        bool | None,
        typer.Option(
            "--prune/--no-prune",
            show_default=False,
            help="Whether what PATH lacks is deleted. By default, what came from a given folder is.",
        ),
    ] = None,
    output: Annotated[
        Literal["text", "json", "markdown"], typer.Option("--output", "-o", help="The format.")
    ] = "text",
    state: StateOption = None,
    namespace: NamespaceOption = None,
    context: ContextOption = None,
    kubeconfig: KubeconfigOption = None,
) -> None:
    """Show what manifests would change, restart and break. Exits with 1 if they are breaking or invalid."""
    from headrace.cli.plan_formats import FORMATS
    from headrace.operations.plan import Request, plan_against_files, plan_against_store

    if base is not None and (state or context or kubeconfig):
        raise typer.BadParameter(
            "--base is in place of a cluster: leave out --state, --context and --kubeconfig"
        )
    request = Request(paths, prune)
    if base is None:
        where = Where(state, namespace, context=context, kubeconfig=kubeconfig)
        title = f"the state in {state}" if state else "the cluster"
        report = run_on(where, lambda client: plan_against_store(request, client, title))
    else:
        report = plan_against_files(request, base, namespace or "default")
    typer.echo(FORMATS[output](report))
    raise typer.Exit(1 if report.is_breaking or not report.is_valid else 0)
