"""What the commands on one resource share: the options that say where it is, and how they answer."""

import inspect
import json
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import Annotated, Any

import typer

from headrace.api.wording import printable
from headrace.cli.completion import names_of
from headrace.cli.options import OutputOption
from headrace.cli.table import print_table
from headrace.cli.target import ContextOption, KubeconfigOption, NamespaceOption, StateOption, Where, run_on
from headrace.operations.answer import Answer as Answer
from headrace.operations.answer import CommandError as CommandError

JobArgument = Annotated[
    str, typer.Argument(metavar="JOB", help="The Job's name.", autocompletion=names_of("Job"))
]
_WHERE = {
    "state": StateOption,
    "namespace": NamespaceOption,
    "context": ContextOption,
    "kubeconfig": KubeconfigOption,
}


def on_target(command: Callable[..., Awaitable[Answer | None]]) -> Callable[..., None]:
    """Makes a typer command of `async def (target, ...)`. One that returns an Answer also gets `-o`."""

    @wraps(command)
    def run(output: str = "text", **options: Any) -> None:
        where = Where(**{name: options.pop(name) for name in _WHERE})
        answer_with(lambda: run_on(where, lambda target: command(target, **options)), output)

    signature = inspect.signature(command)
    parameters = list(signature.parameters.values())[1:]
    parameters += [_keyword(name, option, None) for name, option in _WHERE.items()]
    if signature.return_annotation is Answer:
        parameters.append(_keyword("output", OutputOption, "text"))
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def answer_with(work: Callable[[], Answer | None], output: str) -> None:
    try:
        answer = work()
    except CommandError as error:
        typer.echo(f"error: {printable(str(error))}", err=True)
        raise typer.Exit(1) from None
    if answer:
        _print(answer, output)
        raise typer.Exit(0 if answer.is_done else 1)


def _keyword(name: str, annotation: object, default: object) -> inspect.Parameter:
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def _print(answer: Answer, output: str) -> None:
    if output == "json":
        typer.echo(json.dumps(answer.data, indent=2))
        return
    for line in answer.text.split("\n") if answer.text else ():
        typer.echo(printable(line))
    if answer.rows:
        print_table(answer.headings, answer.rows)
