"""Runs a command on a cluster or on a state of `headrace up`, with the options that say which."""

import inspect
from collections.abc import Awaitable, Callable, Coroutine
from functools import wraps
from typing import Annotated, Any, TypeVar

import typer

from headrace.cli.completion import names_of
from headrace.cli.options import ContextOption, KubeconfigOption, NamespaceOption, OutputOption, StateOption
from headrace.cli.output import Table, finish
from headrace.operations.answer import Answer
from headrace.operations.client import NamespaceClient, Where, open_client

JobArgument = Annotated[
    str, typer.Argument(metavar="JOB", help="The Job's name.", autocompletion=names_of("Job"))
]
_WHERE = {
    "state": StateOption,
    "namespace": NamespaceOption,
    "context": ContextOption,
    "kubeconfig": KubeconfigOption,
}
T = TypeVar("T")


def with_client(command: Callable[..., Awaitable[Answer | None]]) -> Callable[..., None]:
    """Makes a typer command of `async def (client, ...)`. One that returns an Answer also gets `-o`."""

    @wraps(command)
    def run(output: str = "text", **options: Any) -> None:
        where = Where(**{name: options.pop(name) for name in _WHERE})
        if answer := run_on(where, lambda client: command(client, **options)):
            finish(answer, output)

    signature = inspect.signature(command)
    parameters = list(signature.parameters.values())[1:]
    parameters += [_keyword(name, option, None) for name, option in _WHERE.items()]
    if signature.return_annotation in (Answer, Table):
        parameters.append(_keyword("output", OutputOption, "text"))
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _keyword(name: str, annotation: object, default: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def run_on(where: Where, command: Callable[[NamespaceClient], Awaitable[T]]) -> T:
    if where.state and (where.context or where.kubeconfig):
        raise typer.BadParameter("--state is in place of a cluster: leave out --context and --kubeconfig")

    async def run() -> T:
        async with open_client(where) as client:
            return await command(client)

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
