"""Lists and describes stage and Connection types."""

import inspect
import textwrap
from collections.abc import Iterator

from headrace.analysis.reference import ROLES, Option, options_of
from headrace.api.installed import BrokenPluginError
from headrace.api.model import Json
from headrace.api.schema import strict_schema
from headrace.api.suggest import did_you_mean
from headrace.cli.help import WIDTH
from headrace.operations.answer import Answer, CommandError
from headrace.plugin.config import ConnectionConfig, Options
from headrace.stages.registry import connection_type, connection_type_names, stage_type, stage_type_names

_ROLES: dict[str, type[Options]] = {**ROLES, "Connection": ConnectionConfig}


def list_types() -> Answer:
    entries = []
    for names, load in ((stage_type_names(), stage_type), (connection_type_names(), connection_type)):
        for name in names:
            try:
                entries.append(_entry(name, load(name)))
            except BrokenPluginError as error:
                entries.append({"type": name, "role": "Broken", "description": str(error)})
    entries.sort(key=lambda each: [*_ROLES, "Broken"].index(each["role"]))
    rows = [(each["type"], each["role"], _first_sentence(each["description"])) for each in entries]
    return Answer(entries, headings=("TYPE", "ROLE", "DESCRIPTION"), rows=rows)


def describe_type(name: str) -> Answer:
    model = _model(name)
    schema = strict_schema(model)
    entry: dict[str, Json] = {**_entry(name, model), "schema": schema}
    lines = [f"{name} ({entry['role']})", "", *_wrapped(entry["description"], 0)]
    if issubclass(model, ConnectionConfig) and model.secret_options:
        entry["secrets"] = list(model.secret_options)
        lines += ["", *_wrapped(f"Keys of secrets: {', '.join(model.secret_options)}.", 0)]
    lines += ["", "Options, in config:" if schema["properties"] else "It has no options."]
    lines += [line for option in options_of(schema) for line in _option_lines(option)]
    return Answer(entry, "\n".join(lines))


def _model(name: str) -> type[Options]:
    try:
        if name in stage_type_names():
            return stage_type(name)
        if name in connection_type_names():
            return connection_type(name)
    except BrokenPluginError as error:
        raise CommandError(str(error)) from None
    hint = did_you_mean(name, [*stage_type_names(), *connection_type_names()])
    raise CommandError(f"there is no stage or Connection type '{name}'{hint}")


def _entry(name: str, model: type[Options]) -> dict[str, str]:
    role = next(role for role, base in _ROLES.items() if issubclass(model, base))
    return {
        "type": name,
        "role": role,
        "description": " ".join(inspect.cleandoc(model.__doc__ or "").split()),
    }


def _first_sentence(text: str) -> str:
    return text.partition(". ")[0].removesuffix(".").replace("`", "")


def _option_lines(option: Option) -> Iterator[str]:
    default = option.default if option.default in ("", "required") else f"default {option.default}"
    yield f"  {option.path}  <{option.type}>  {default}".replace("`", "").rstrip()
    yield from _wrapped(option.description, 6)


def _wrapped(text: str, indent: int) -> list[str]:
    return textwrap.wrap(text, WIDTH, initial_indent=" " * indent, subsequent_indent=" " * indent)
