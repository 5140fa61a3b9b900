"""`headrace stages`: the stage and Connection types of this installation, plugins included."""

import textwrap
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from headrace.cli.completion import type_names
from headrace.cli.help import WIDTH
from headrace.cli.options import OutputOption
from headrace.cli.output import Table, finish
from headrace.operations.answer import Answer

if TYPE_CHECKING:
    from headrace.analysis.reference import Option
    from headrace.api.model import Json


def register(app: typer.Typer) -> None:
    app.command()(stages)


def stages(
    name: Annotated[
        str | None,
        typer.Argument(metavar="[TYPE]", help="A stage or Connection type.", autocompletion=type_names),
    ] = None,
    output: OutputOption = "text",
) -> None:
    """List the stage and Connection types, or show the options of one."""
    from headrace.operations.stage_types import describe_type, list_types

    finish(_description(describe_type(name)) if name else _listing(list_types()), output)


def _listing(entries: list[dict[str, str]]) -> Table:
    rows = [(each["type"], each["role"], _first_sentence(each["description"])) for each in entries]
    return Table(entries, headings=("TYPE", "ROLE", "DESCRIPTION"), rows=rows)


def _description(entry: dict[str, "Json"]) -> Answer:
    from headrace.analysis.reference import options_of

    lines = [f"{entry['type']} ({entry['role']})", "", *_wrapped(entry["description"], 0)]
    if "secrets" in entry:
        lines += ["", *_wrapped(f"Keys of secrets: {', '.join(entry['secrets'])}.", 0)]
    lines += ["", "Options, in config:" if entry["schema"]["properties"] else "It has no options."]
    lines += [line for option in options_of(entry["schema"]) for line in _option_lines(option)]
    return Answer(entry, "\n".join(lines))


def _first_sentence(text: str) -> str:
    return text.partition(". ")[0].removesuffix(".").replace("`", "")


def _option_lines(option: "Option") -> Iterator[str]:
    default = option.default if option.default in ("", "required") else f"default {option.default}"
    yield f"  {option.path}  <{option.type}>  {default}".replace("`", "").rstrip()
    yield from _wrapped(option.description, 6)


def _wrapped(text: str, indent: int) -> list[str]:
    return textwrap.wrap(text, WIDTH, initial_indent=" " * indent, subsequent_indent=" " * indent)
