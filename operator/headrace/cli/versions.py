"""`headrace history`, `diff` and `rollback`."""

from typing import Annotated

import typer

from headrace.cli.command import Answer, on_target
from headrace.cli.completion import names_of
from headrace.cli.target import NamespaceClient

_PIPELINES = names_of("Pipeline")
NameArgument = Annotated[
    str, typer.Argument(metavar="PIPELINE|job/JOB", help="A Pipeline, or a Job.", autocompletion=_PIPELINES)
]


def register(app: typer.Typer) -> None:
    for command in (history, diff, rollback):
        app.command()(on_target(command))


async def history(target: NamespaceClient, name: NameArgument) -> Answer:
    """List a Pipeline's versions, or a Job's runs."""
    from headrace.cli.operate.versions import show_history

    return await show_history(target, name)


async def diff(
    target: NamespaceClient,
    pipeline: Annotated[str, typer.Argument(help="The Pipeline's name.", autocompletion=_PIPELINES)],
    before: Annotated[str | None, typer.Argument(metavar="[FROM]", help="A version or digest.")] = None,
    after: Annotated[str | None, typer.Argument(metavar="[TO]", help="By default, the spec.")] = None,
) -> Answer:
    """Show how two versions differ. Without versions: the unpublished edit, or else the latest change."""
    from headrace.cli.operate.versions import show_diff

    return await show_diff(target, pipeline, before, after)


async def rollback(
    target: NamespaceClient,
    name: NameArgument,
    to: Annotated[str | None, typer.Option(help="A version or digest. By default, the one before.")] = None,
) -> Answer:
    """Publish an earlier version of a Pipeline again, or pin one Job to it."""
    from headrace.cli.operate.versions import roll_back

    return await roll_back(target, name, to)
