"""Lists and describes stage and Connection types."""

import inspect

from headrace.analysis.reference import ROLES
from headrace.api.installed import BrokenPluginError
from headrace.api.model import Json
from headrace.api.schema import strict_schema
from headrace.api.wording import did_you_mean
from headrace.operations.answer import CommandError
from headrace.plugin.config import ConnectionConfig, Options
from headrace.stages.registry import connection_type, connection_type_names, stage_type, stage_type_names

_ROLES: dict[str, type[Options]] = {**ROLES, "Connection": ConnectionConfig}


def list_types() -> list[dict[str, str]]:
    """For each: its `type`, `role` and `description`."""
    entries = []
    for names, load in ((stage_type_names(), stage_type), (connection_type_names(), connection_type)):
        for name in names:
            try:
                entries.append(_entry(name, load(name)))
            except BrokenPluginError as error:
                entries.append({"type": name, "role": "Broken", "description": str(error)})
    return sorted(entries, key=lambda each: [*_ROLES, "Broken"].index(each["role"]))


def describe_type(name: str) -> dict[str, Json]:
    """As in the list, with the `schema` of its options, and the keys of its `secrets` if it has any."""
    model = _model(name)
    entry: dict[str, Json] = {**_entry(name, model), "schema": strict_schema(model)}
    if issubclass(model, ConnectionConfig) and model.secret_options:
        entry["secrets"] = list(model.secret_options)
    return entry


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
