"""The options that say where a command acts."""

from collections.abc import Awaitable, Callable, Coroutine
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from headrace.operations.target import NamespaceClient as NamespaceClient
from headrace.operations.target import Where as Where
from headrace.operations.target import open_target

T = TypeVar("T")

StateOption = Annotated[
    Path | None, typer.Option("--state", help="The state folder of `headrace up`, in place of a cluster.")
]
NamespaceOption = Annotated[str | None, typer.Option("--namespace", "-n", help="The namespace.")]
AllNamespacesOption = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Every namespace.")]
ContextOption = Annotated[str | None, typer.Option("--context", help="The kubeconfig context.")]
KubeconfigOption = Annotated[Path | None, typer.Option("--kubeconfig", help="The kubeconfig file.")]


def run_on(where: Where, command: Callable[[NamespaceClient], Awaitable[T]]) -> T:
    if where.state and (where.context or where.kubeconfig):
        raise typer.BadParameter("--state is in place of a cluster: leave out --context and --kubeconfig")

    async def run() -> T:
        async with open_target(where) as target:
            return await command(target)

    return run_or_exit(run())


def run_or_exit(work: Coroutine[None, None, T]) -> T:
    """If a back end fails or refuses, says why and exits with 1."""
    import asyncio

    from headrace.control.ports import StoreError

    try:
        return asyncio.run(work)
    except (StoreError, ExceptionGroup) as raised:
        error: Exception = raised
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        if not isinstance(error, StoreError):
            raise
        typer.echo(f"error: {error}", err=True)
        raise typer.Exit(1) from None
