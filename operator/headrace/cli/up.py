"""`headrace up`: the whole operator with no cluster."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from headrace.cli.command import run_or_exit
from headrace.cli.options import OutputOption, PortOption
from headrace.cli.status import print_status

if TYPE_CHECKING:
    from headrace.control.ports import Store


def register(app: typer.Typer) -> None:
    app.command()(up)


def up(
    place: Annotated[str, typer.Argument(metavar="DIR|URL", help="A folder of manifests, or a git URL.")],
    once: Annotated[
        bool, typer.Option("--once", help="End when all is settled; exit with 1 unless all is ready.")
    ] = False,
    state: Annotated[
        Path | None,
        typer.Option(help="Where resources, offsets and logs are kept.", show_default="DIR/.headrace"),
    ] = None,
    env_secrets: Annotated[
        bool,
        typer.Option("--env-secrets", help="Fill the key KEY of the Secret NAME from the variable NAME_KEY."),
    ] = False,
    web: Annotated[bool, typer.Option(help="Serve the web page, unless with --once.")] = True,
    port: PortOption = None,
    ref: Annotated[
        str | None,
        typer.Option(help="With a URL: branch=NAME, tag=NAME or commit=HASH.", show_default="HEAD"),
    ] = None,
    path: Annotated[
        list[str] | None, typer.Option(help="With a URL: a path in the repository. Repeatable.")
    ] = None,
    interval: Annotated[str, typer.Option(help="With a URL: how often to poll.")] = "15s",
    namespace: Annotated[
        str, typer.Option("--namespace", "-n", help="With a URL: that of the manifests.")
    ] = "default",
    annotate: Annotated[
        list[str] | None, typer.Option(help="With a URL: KEY=VALUE, to confirm what a status asks.")
    ] = None,
    output: OutputOption = "text",
) -> None:
    """Run a folder of manifests or a git repository with no cluster, and follow its changes."""
    from headrace.backends.embedded.state import DEFAULT_STATE
    from headrace.backends.embedded.up import Options, run_up
    from headrace.cli.git_url import GitOptions, source_for
    from headrace.cli.logs import configure_logging

    configure_logging(as_json=False)
    source = source_for(place, GitOptions(ref, path or [], interval, namespace, annotate or []))
    folder = Path() if source else Path(place)
    options = Options(
        folder,
        state or folder / DEFAULT_STATE,
        once,
        env_secrets,
        lambda each: typer.echo(str(each), err=True),
        source,
        partial(_page, port) if web and not once else None,
    )
    ending = run_or_exit(run_up(options))
    if ending.resources is not None:
        print_status(ending.resources, output)
    raise typer.Exit(0 if ending.succeeded else 1)


@asynccontextmanager
async def _page(port: int | None, store: "Store") -> AsyncIterator[None]:
    from headrace.web.serving import serve_locally

    async with serve_locally(store, port) as url:
        typer.echo(f"The topology is at {url}", err=True)
        yield
