"""`headrace export`, `topology fix|update|delete` and `sla ack`."""

from pathlib import Path
from typing import Annotated

import typer

from headrace.cli.command import with_client
from headrace.cli.completion import names_of
from headrace.operations.answer import Answer
from headrace.operations.client import NamespaceClient

NameArgument = Annotated[
    str, typer.Argument(metavar="TOPOLOGY", help="The Topology's name.", autocompletion=names_of("Topology"))
]


def register(app: typer.Typer) -> None:
    app.command()(with_client(export))
    for name, about, commands in (
        ("topology", "Repair, update or delete a Topology.", (fix, update, delete)),
        ("sla", "Act on a DataSLA.", (ack,)),
    ):
        group = typer.Typer(no_args_is_help=True, help=about)
        for command in commands:
            group.command()(with_client(command))
        app.add_typer(group, name=name)


async def export(
    client: NamespaceClient,
    out: Annotated[Path, typer.Option(help="A new or empty folder, or a new file that ends in .zip.")],
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[TOPOLOGY]...", help="By default, all of the namespace.")
    ] = None,
) -> Answer:
    """Write Topologies and all that they need, without secret values, for another cluster."""
    from headrace.operations.export import export_topologies

    return await export_topologies(client, names or [], out)


async def fix(client: NamespaceClient, name: NameArgument) -> Answer:
    """Publish the repair that waits because autoFix is false."""
    from headrace.operations.topologies import fix_topology

    return await fix_topology(client, name)


async def update(client: NamespaceClient, name: NameArgument) -> Answer:
    """Move its pinned Jobs to the latest versions of their Pipelines."""
    from headrace.operations.topologies import update_jobs

    return await update_jobs(client, name)


async def delete(
    client: NamespaceClient,
    name: NameArgument,
    version: Annotated[str | None, typer.Option(help="Only this version or digest.")] = None,
    everything: Annotated[bool, typer.Option("--all", help="The Topology and all its versions.")] = False,
) -> Answer:
    """Delete one version of a Topology, or all of it. Its Jobs stay."""
    from headrace.operations.topologies import delete_topology

    if everything == (version is not None):
        raise typer.BadParameter("give either --version or --all")
    return await delete_topology(client, name, version)


async def ack(
    client: NamespaceClient,
    name: Annotated[
        str, typer.Argument(metavar="SLA", help="The DataSLA's name.", autocompletion=names_of("DataSLA"))
    ],
) -> Answer:
    """Acknowledge the present breach."""
    from headrace.operations.topologies import acknowledge

    return await acknowledge(client, name)
