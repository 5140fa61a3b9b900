"""The reference pages: every field of every kind, and every option of every stage and Connection type."""

import inspect
import re
from collections.abc import Iterator

from headrace.analysis.reference import ROLES, Option, options_of
from headrace.api.kinds import INSTALLED_KINDS
from headrace.api.schema import Schema, resource_schema, strict_schema
from headrace.stages.registry import CONNECTION_TYPES, STAGE_TYPES, connection_type, stage_type

_NOTICE = "<!-- Written by `make generate`. Edit the descriptions in the source instead. -->"


def reference_pages() -> dict[str, str]:
    pages = {"fields": _fields_page(), "stages": _stages_page()}
    return {
        f"docs/reference/{name}.md": "\n\n".join([_NOTICE, *blocks]) + "\n" for name, blocks in pages.items()
    }


def _fields_page() -> Iterator[str]:
    yield "# Fields"
    yield (
        "Every field of every kind in `headrace.dev/v1`. `kubectl explain hjob.spec` gives the same text. "
        "A duration is written as `500ms`, `30s` or `1h30m`, in the units `ms`, `s`, `m`, `h` and `d`. "
        "What goes in `config` is in [Stages and Connections](stages.md)."
    )
    for name, kind in INSTALLED_KINDS.items():
        schema = resource_schema(kind)
        yield f"## {name}"
        yield f"{schema['description']} Short name: `{kind.short_name}`."
        if rules := [f"- {rule[0].upper()}{rule[1:]}." for rule in _rules(schema)]:
            yield "\n".join(rules)
        for part in ("spec", "status"):
            if part in schema["properties"]:
                yield _table(f"`{part}`", schema["properties"][part])


def _rules(schema: Schema) -> Iterator[str]:
    for holder in (schema, schema["properties"]["spec"]):
        yield from (rule["message"] for rule in holder.get("x-kubernetes-validations", []))


def _stages_page() -> Iterator[str]:
    yield "# Stages and Connections"
    yield "The options that go in `config`, for each `type`. In a stage, any value may be a `${parameter}`."
    for role, base in ROLES.items():
        yield f"## {role}s"
        for name in STAGE_TYPES:
            if issubclass(model := stage_type(name), base):
                yield from _type_section(name, strict_schema(model))
    yield "## Connections"
    for name in CONNECTION_TYPES:
        connection = connection_type(name)
        yield from _type_section(name, strict_schema(connection))
        if connection.secret_options:
            yield "Keys of `secrets`: " + ", ".join(f"`{key}`" for key in connection.secret_options) + "."


def _type_section(name: str, schema: Schema) -> Iterator[str]:
    yield f"### `{name}`"
    yield inspect.cleandoc(schema["description"])
    if schema["properties"]:
        yield _table("Option", schema)


def _table(heading: str, schema: Schema) -> str:
    rows = [(heading, "Type", "Default", "Description"), ("---",) * 4, *map(_row, options_of(schema))]
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in row) + " |" for row in rows)


def _row(option: Option) -> tuple[str, ...]:
    return f"`{option.path}`", option.type, option.default, _escaped(option.description)


def _escaped(text: str) -> str:
    """Outside code spans, Markdown would take these characters for emphasis, HTML or mathematics."""
    parts = text.split("`")
    parts[::2] = [re.sub(r"([*<$])", r"\\\1", part) for part in parts[::2]]
    return "`".join(parts)
