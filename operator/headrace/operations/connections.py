"""Opens the Connections of some manifests, and asks their systems what works and what they hold."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from headrace.analysis.connections import resolve_connection
from headrace.analysis.graph import build_graph
from headrace.analysis.issues import errors_in, listed
from headrace.analysis.manifests import Manifests, load_manifests
from headrace.analysis.parameters import ANY_RUN, all_values, given_values
from headrace.api.connection import Connection
from headrace.api.errors import StageError, blaming
from headrace.api.job import Job
from headrace.api.model import Json
from headrace.api.pipeline import Pipeline
from headrace.api.wording import did_you_mean
from headrace.backends.embedded.secrets import new_private_path, remove_secrets, write_secrets
from headrace.operations.answer import CommandError, UsageError
from headrace.operations.selection import refuse, secrets_for, volumes_beside
from headrace.plugin.config import OriginConfig
from headrace.plugin.context import Context, Mounts, OpenConnection, Writer
from headrace.plugin.probe import Check, Found
from headrace.stages.connectors.postgres.config import Postgres
from headrace.stages.connectors.postgres.slots import Slot


@contextmanager
def opened(path: Path, name: str | None, *, env_secrets: bool) -> Iterator[list[OpenConnection]]:
    manifests = load_manifests([path])
    refuse(manifests.errors)
    everyone = manifests.of_kind(Connection)
    if not (chosen := [each for each in everyone if name in (None, each.name)]):
        hint = f" named '{name}'{did_you_mean(name, [each.name for each in everyone])}" if name else ""
        raise CommandError(f"found no Connection{hint}")
    connections: list[OpenConnection] = []
    (private := new_private_path()).mkdir(mode=0o700)
    try:
        for each in chosen:
            resolved, namespace = resolve_connection(each.spec), each.metadata.namespace
            refuse(manifests.problem(each, issue) for issue in errors_in(resolved.issues))
            assert resolved.model is not None
            mounts = Mounts(volumes_beside(path), private / str(len(connections)))
            secrets = secrets_for(manifests, namespace, [each.spec] if env_secrets else ())
            for ref in each.spec.secrets.values():
                write_secrets(mounts.secrets, namespace, {ref.name: [ref.key]}, secrets)
            connections.append(OpenConnection(each.name, resolved.model, each.spec.secrets, mounts))
        yield connections
    finally:
        remove_secrets(private)


def only(connections: Sequence[OpenConnection]) -> OpenConnection:
    names = sorted({each.name for each in connections})
    if len(names) > 1:
        raise UsageError(f"choose one of {listed(names, 'or')}", option="--connection")
    if len(connections) > 1:
        raise CommandError(f"several namespaces have a Connection '{names[0]}'; give the file that holds one")
    return connections[0]


def check_all(path: Path, connections: Sequence[OpenConnection]) -> list[tuple[str, Check]]:
    """Each check, with the name of its Connection."""
    manifests, results = load_manifests([path]), []
    for each in connections:
        checks = _checks(each)
        if all(check.result != "Failed" or check.name == "slot" for check in checks):
            checks += _origin_checks(manifests, each)
        results += [(each.name, check) for check in checks]
    return results


def _checks(connection: OpenConnection) -> list[Check]:
    checks: list[Check] = []
    try:
        with blaming(connection.name):
            for option in connection.secrets:
                connection.secret(option)
            checks.extend(connection.config.check(connection))
    except StageError as error:
        checks.append(Check(name=error.reason, result="Failed", detail=str(error)))
    return checks or [Check(name="options", detail="this type is not tried, only validated")]


def _origin_checks(manifests: Manifests, connection: OpenConnection) -> Iterator[Check]:
    for title, config, values in _origins(manifests, connection):
        own = {connection.name: connection}
        context = Context(title, Writer("check"), "check", connection.mounts, Path(), own, values)
        found: list[StageError] = []
        try:
            with blaming(title):
                if (problems := config.problems(context)) is None:
                    continue
                found.extend(problems)
        except StageError as error:
            found.append(error)
        failed = [Check(name=title, result="Failed", detail=f"{each.reason}: {each}") for each in found]
        yield from failed or [Check(name=title)]


def _origins(
    manifests: Manifests, connection: OpenConnection
) -> Iterator[tuple[str, OriginConfig, dict[str, Json]]]:
    """Those that read through the Connection, as each Job would run them, with its parameters."""
    namespaces = {
        each.metadata.namespace
        for each in manifests.of_kind(Connection)
        if each.name == connection.name and resolve_connection(each.spec).model == connection.config
    }
    for pipeline in (each for each in manifests.of_kind(Pipeline) if each.metadata.namespace in namespaces):
        jobs = {
            job.name: job.spec.parameters
            for job in manifests.of_kind(Job)
            if (job.metadata.namespace, job.spec.pipeline_name)
            == (pipeline.metadata.namespace, pipeline.name)
        }
        for name, given in (jobs or {pipeline.name: {}}).items():
            values = all_values(pipeline.spec, given, ANY_RUN)
            if values.keys() - given_values(pipeline.spec, given).keys() - ANY_RUN.keys():
                continue
            for node in build_graph(pipeline.spec, values).nodes.values():
                config = node.config
                if (
                    isinstance(config, OriginConfig)
                    and getattr(config, "connection", None) == connection.name
                ):
                    yield f"{name}/{node.name}", config, values


def discover_in(connection: OpenConnection, pattern: str | None) -> list[Found]:
    with _asking(connection):
        if (listing := connection.config.discover(connection, pattern)) is not None:
            return list(listing)
    raise CommandError(f"the type of the Connection '{connection.name}' cannot list what it has")


def slots_in(connection: OpenConnection, drop: str | None) -> list[Slot]:
    if not isinstance(connection.config, Postgres):
        raise CommandError(
            f"the Connection '{connection.name}' is not of the type postgres, so it has no slots"
        )
    with _asking(connection):
        return connection.config.slots(connection, drop)


@contextmanager
def _asking(connection: OpenConnection) -> Iterator[None]:
    try:
        with blaming(connection.name):
            yield
    except StageError as error:
        raise CommandError(str(error)) from None
