"""A Connection's options, and whether the Connections that a Job uses are what it needs."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from headrace.analysis.graph import Graph
from headrace.analysis.issues import Steps, below, issue, listed
from headrace.analysis.options import Resolved, resolve_options
from headrace.api.connection import ConnectionSpec
from headrace.api.installed import BrokenPluginError
from headrace.api.job import StateStore
from headrace.api.pipeline import Issue
from headrace.api.wording import did_you_mean
from headrace.plugin.config import ConnectionConfig
from headrace.stages.registry import connection_type, connection_type_names

_STATE_STORE_TYPES = ("volume", "s3")


@dataclass(frozen=True)
class Use:
    """One place that names a Connection."""

    name: str
    types: tuple[str, ...]
    user: str
    steps: Steps


def resolve_connection(spec: ConnectionSpec) -> Resolved[ConnectionConfig]:
    try:
        kind = connection_type(spec.type)
    except BrokenPluginError as error:
        return Resolved(None, {}, [issue(error.reason, ("spec", "type"), str(error))])
    except KeyError:
        known = connection_type_names()
        hint = did_you_mean(spec.type, known) or f"; the types are {listed(known)}"
        unknown = issue("UnknownType", ("spec", "type"), f"unknown Connection type '{spec.type}'{hint}")
        return Resolved(None, {}, [unknown])
    misplaced = _plain_secrets(spec, kind)
    plain = {key: value for key, value in spec.config.items() if key not in misplaced}
    resolved = resolve_options(kind, plain, None, ("config",))
    issues = [*(below(("spec",), each) for each in resolved.issues), *_check_secrets(spec, kind)]
    if resolved.model and not issues and (problem := resolved.model.secrets_problem(spec.secrets)):
        issues.append(issue("InvalidValue", ("spec",), problem))
    return Resolved(None if issues else resolved.model, resolved.options, issues)


def _secret_names(spec: ConnectionSpec, kind: type[ConnectionConfig]) -> tuple[str, ...]:
    return tuple(spec.secrets) if kind.secret_options is None else kind.secret_options


def _plain_secrets(spec: ConnectionSpec, kind: type[ConnectionConfig]) -> dict[str, str]:
    """The keys of config that are a secret option in some spelling, each with that option."""
    only_secret = (option for option in _secret_names(spec, kind) if option not in kind.model_fields)
    secret = {_squeezed(option): option for option in only_secret}
    return {key: secret[_squeezed(key)] for key in spec.config if _squeezed(key) in secret}


def _squeezed(name: str) -> str:
    return name.lower().replace("_", "").replace("-", "")


def _check_secrets(spec: ConnectionSpec, kind: type[ConnectionConfig]) -> Iterator[Issue]:
    allowed = _secret_names(spec, kind)
    for key, option in _plain_secrets(spec, kind).items():
        message = (
            f"'{key}' is secret and must not stand in config; put it in a Secret, "
            f"and name that as secrets: {{{option}: {{name: SECRET, key: KEY}}}}"
        )
        yield issue("PlainSecret", ("spec", "config", key), message)
    for option in spec.secrets:
        if option not in allowed:
            hint = did_you_mean(option, allowed) or f"; it has {listed(allowed) or 'none'}"
            message = f"the type {spec.type} has no secret option '{option}'{hint}"
            yield issue("UnknownOption", ("spec", "secrets", option), message)


def connection_uses(graph: Graph, state_store: StateStore | None = None) -> list[Use]:
    uses = []
    for node in graph.nodes.values():
        for name, types in (node.config.connections() if node.config else {}).items():
            option = [key for key, value in node.resolved.options.items() if value == name][:1]
            uses.append(
                Use(name, types, f"stage '{node.name}'", ("spec", "stages", node.index, "config", *option))
            )
    if state_store:
        at = ("spec", "stateStore", "connection")
        uses.append(Use(state_store.connection, _STATE_STORE_TYPES, "stateStore", at))
    return uses


def check_fixed_names(graph: Graph) -> Iterator[Issue]:
    """A pod's mounts and a Job's offsets go by Connection, so that cannot change from run to run."""
    for node in graph.nodes.values():
        names = node.config.connections() if node.config else {}
        for option, value in node.resolved.options.items():
            if isinstance(value, str) and value in names and "${run." in str(node.stage.config[option]):
                yield node.issue(
                    "InvalidValue", ("config", option), "a Connection's name cannot depend on the run"
                )


def check_use(use: Use, connections: Mapping[str, ConnectionSpec]) -> Iterator[Issue]:
    spec = connections.get(use.name)
    if spec is None:
        message = f"{use.user}: there is no Connection '{use.name}'{did_you_mean(use.name, connections)}"
        yield issue("ConnectionNotFound", use.steps, message)
    elif problems := resolve_connection(spec).issues:
        message = f"{use.user}: the Connection '{use.name}' is not valid: {problems[0].message}"
        yield issue("ConnectionInvalid", use.steps, message)
    elif use.types and spec.type not in use.types:
        wanted = " or ".join(use.types)
        message = f"{use.user}: the Connection '{use.name}' has the type {spec.type}, but {wanted} is needed"
        yield issue("ConnectionType", use.steps, message)
