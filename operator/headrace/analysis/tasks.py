"""Checks a Job that has a task, and compiles it into the Plan that a launcher starts.

A task learns of its run and its Connections through variables. The plan names the Secret key or the claim
behind a variable, and only the launcher's side ever has the value.
"""

import json
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from headrace.analysis.connections import Use, resolve_connection
from headrace.analysis.issues import Steps, issue, listed
from headrace.analysis.parameters import ANY_RUN, run_values
from headrace.api.checkpoint import Run
from headrace.api.connection import ConnectionSpec, SecretKeyRef
from headrace.api.job import ENGINE_CONTAINER, Job
from headrace.api.model import Json, digest
from headrace.api.pipeline import Issue
from headrace.api.plan import Plan, PlannedTask
from headrace.api.task import Task
from headrace.api.wording import did_you_mean

_AT = ("spec", "task")
_RUN_VARIABLES = {
    "HEADRACE_RUN_ID": "run.id",
    "HEADRACE_RUN_DATE": "run.date",
    "HEADRACE_RUN_SCHEDULED_TIME": "run.scheduledTime",
}
# To a shell this is a syntax error, so no script means anything else by it.
_RUN_PLACEHOLDER = re.compile(r"\$\{(run\.[^${}]*)\}")
_WORD_BREAK = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9]")
_FOR_PIPELINES = {
    "parameters": "a task has no parameters. Give it task.env",
    "resetTables": "a task has no offsets to reset",
    "discardOffsets": "a task has no offsets to discard",
    "stateStore": "a task has no state to store",
    "rollout": "a task has no versions to put on probation",
}
_NOT_IN_THE_TEMPLATE = {
    "image": "give the image as task.image",
    "command": "give the command as task.command",
    "args": "give the arguments in task.command",
    # The task would get a SIGTERM of which its pod keeps no trace, and might then exit with 0.
    "livenessProbe": "a probe must not end a task. Give the Job a timeout",
    "startupProbe": "a probe must not end a task. Give the Job a timeout",
}


class _Claim(NamedTuple):
    name: str


class _Variable(NamedTuple):
    name: str
    value: str | SecretKeyRef | _Claim
    # Where it comes from, for a message.
    origin: str
    at: Steps


def task_uses(task: Task) -> list[Use]:
    """The first place that names each Connection."""
    uses: dict[str, Use] = {}
    for field, datasets in (("reads", task.reads), ("writes", task.writes)):
        for index, each in enumerate(datasets):
            at = (*_AT, field, index, "connection")
            uses.setdefault(each.connection, Use(each.connection, (), "the task", at))
    return list(uses.values())


def variable_name(connection: str, option: str) -> str:
    """`sslMode` of the Connection `eu-db` is EU_DB_SSL_MODE. In a shell no name starts with a digit."""
    name = _WORD_BREAK.sub("_", f"{connection}_{option}").upper()
    return f"_{name}" if name[0].isdigit() else name


def check_task(job: Job, connections: Mapping[str, ConnectionSpec]) -> list[Issue]:
    """A Connection that is missing or not valid is passed over."""
    task = job.spec.task
    assert task
    return [*_check_fields(job), *_check_placeholders(task), *_check_names(job, task, connections)]


def compile_task(job: Job, connections: Mapping[str, ConnectionSpec], run: Run) -> Plan:
    """For a Job that `check_task` has passed, with all of its Connections."""
    task, values = job.spec.task, run_values(run)
    assert task

    def filled(text: str) -> str:
        return _RUN_PLACEHOLDER.sub(lambda found: values[found[1]], text)

    variables = {each.name: each.value for each in _connection_variables(task, connections)}
    return Plan(
        namespace=job.metadata.namespace,
        job=job.name,
        parent_job=job.parent,
        pipeline="",
        stages=[],
        connections={name: connections[name] for name in task.connections},
        guarantee="AtLeastOnce",
        task=PlannedTask(
            image=task.image,
            command=[filled(each) for each in task.command],
            env={name: values[key] for name, key in _RUN_VARIABLES.items()}
            | {name: value for name, value in variables.items() if isinstance(value, str)}
            | {each.name: filled(each.value) for each in task.env},
            secrets={name: value for name, value in variables.items() if isinstance(value, SecretKeyRef)},
            claims={name: value.name for name, value in variables.items() if isinstance(value, _Claim)},
        ),
    )


def task_restart_hash(job: Job, connections: Mapping[str, ConnectionSpec]) -> str:
    """What the task says that it reads and writes may change while it runs, since it never learns of that."""
    task = job.spec.task
    assert task
    return digest(
        {
            "task": [task.image, task.command, {each.name: each.value for each in task.env}],
            "connections": {name: connections[name].but(aliases=[]).dump() for name in task.connections},
            "podTemplate": job.spec.pod_template or None,
        }
    )


def _connection_variables(task: Task, connections: Mapping[str, ConnectionSpec]) -> Iterator[_Variable]:
    for use in task_uses(task):
        spec = connections.get(use.name)
        if spec is None or (config := resolve_connection(spec).model) is None:
            continue
        options = config.model_dump(mode="json", by_alias=True) | config.implied_options(spec.secrets)
        values: list[tuple[str, str | SecretKeyRef | _Claim]] = [
            *((option, _as_text(value)) for option, value in options.items() if value is not None),
            *spec.secrets.items(),
        ]
        if spec.type == "volume":
            values = [("path", _Claim(options["claimName"]))]
        for option, value in values:
            origin = f"'{option}' of the Connection '{use.name}'"
            yield _Variable(variable_name(use.name, option), value, origin, use.steps)


def _as_text(value: Json) -> str:
    if isinstance(value, list) and all(isinstance(each, str) and "," not in each for each in value):
        return ",".join(value)
    return value if isinstance(value, str) else json.dumps(value)


def _check_fields(job: Job) -> Iterator[Issue]:
    given = job.spec.dump()
    for field, message in _FOR_PIPELINES.items():
        if given.get(field):
            yield issue("NotForTask", ("spec", field), message)
    if job.spec.instances > 1:
        yield issue("NotForTask", ("spec", "instances"), "a task is one process, so instances is at most 1")
    for at, container in _own_containers(job):
        for field, message in _NOT_IN_THE_TEMPLATE.items():
            if field in container:
                yield issue("NotForTask", (*at, field), message)


def _check_placeholders(task: Task) -> Iterator[Issue]:
    texts: list[tuple[Steps, str]] = [
        *(((*_AT, "command", index), text) for index, text in enumerate(task.command)),
        *(((*_AT, "env", index, "value"), each.value) for index, each in enumerate(task.env)),
    ]
    for at, text in texts:
        for name in sorted(set(_RUN_PLACEHOLDER.findall(text)) - ANY_RUN.keys()):
            hint = did_you_mean(name, ANY_RUN) or f"; there are {listed(ANY_RUN)}"
            yield issue("UnknownParameter", at, f"a run has no value '{name}'{hint}")


def _check_names(job: Job, task: Task, connections: Mapping[str, ConnectionSpec]) -> Iterator[Issue]:
    variables = [
        *_connection_variables(task, connections),
        *(_Variable(each.name, "", "task.env", (*_AT, "env", n, "name")) for n, each in enumerate(task.env)),
        *(
            _Variable(str(each.get("name")), "", "the podTemplate", (*at, "env", index))
            for at, container in _own_containers(job)
            for index, each in _maps(container.get("env"))
        ),
    ]
    origins = dict.fromkeys(_RUN_VARIABLES, "the run")
    for each in variables:
        if each.name in origins:
            message = f"the variable {each.name} would come from both {origins[each.name]} and {each.origin}"
            yield issue("VariableTaken", each.at, f"{message}. Rename one")
        origins.setdefault(each.name, each.origin)


def _own_containers(job: Job) -> Iterator[tuple[Steps, dict[str, Json]]]:
    """What the podTemplate says of the task's container. Its shape is checked elsewhere."""
    spec = (job.spec.pod_template or {}).get("spec")
    for index, container in _maps(spec.get("containers") if isinstance(spec, dict) else None):
        if container.get("name") == ENGINE_CONTAINER:
            yield ("spec", "podTemplate", "spec", "containers", index), container


def _maps(value: Json) -> list[tuple[int, dict[str, Json]]]:
    items = value if isinstance(value, list) else []
    return [(index, each) for index, each in enumerate(items) if isinstance(each, dict)]
