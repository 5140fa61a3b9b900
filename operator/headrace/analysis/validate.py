"""Everything that can be said about one resource without looking at another."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import chain
from zoneinfo import available_timezones

from headrace.analysis.connections import check_fixed_names, resolve_connection
from headrace.analysis.graph import Graph, build_graph
from headrace.analysis.issues import issue, limited
from headrace.analysis.parameters import ANY_RUN, all_values, check_declarations
from headrace.analysis.rules.changelogs import check_changelogs
from headrace.analysis.rules.clock import check_clock_conditions
from headrace.analysis.rules.fields import check_fields, check_grouping
from headrace.analysis.rules.files import check_own_files, check_replaced_files
from headrace.analysis.rules.lanes import check_events, check_lanes
from headrace.analysis.rules.runs import check_whole_runs
from headrace.analysis.rules.state import check_named_inputs, check_times
from headrace.analysis.rules.tables import check_table_writers
from headrace.analysis.stages import Node
from headrace.api.connection import ConnectionSpec
from headrace.api.cron import schedule_problem
from headrace.api.job import Job, JobSpec, Port, Schedule
from headrace.api.model import seconds
from headrace.api.pipeline import Issue, PipelineSpec
from headrace.api.wording import did_you_mean
from headrace.plugin.config import OriginConfig
from headrace.stages.connectors.amqp.config import AmqpRead


def validate_pipeline(spec: PipelineSpec) -> list[Issue]:
    """Parameters have their defaults. What depends on one that has none is left to each Job."""
    return list(_pipeline_issues(spec.model_dump_json()))


@lru_cache(maxsize=8192)
def _pipeline_issues(text: str) -> tuple[Issue, ...]:
    spec = PipelineSpec.model_validate_json(text)
    graph = build_graph(spec, all_values(spec, {}, ANY_RUN))
    return tuple(limited(chain(check_declarations(spec), check_graph(graph))))


def check_graph(graph: Graph) -> Iterator[Issue]:
    for node in graph.written:
        yield from node.own_issues()
    yield from check_lanes(graph)
    yield from check_fields(graph)
    yield from check_grouping(graph)
    yield from check_whole_runs(graph)
    yield from _check_ports(graph)
    yield from _check_queues(graph)
    yield from check_named_inputs(graph)
    yield from check_times(graph)
    yield from check_changelogs(graph)
    yield from check_clock_conditions(graph)
    yield from check_table_writers(graph)
    yield from check_events(graph)
    yield from check_fixed_names(graph)
    yield from check_replaced_files(graph)
    yield from check_own_files(graph)


def validate_connection(spec: ConnectionSpec) -> list[Issue]:
    return resolve_connection(spec).issues


def validate_job(job: Job) -> list[Issue]:
    issues = [*_check_version(job.spec.pinned_version), *_check_durations(job.spec)]
    if schedule := job.spec.schedule:
        issues += _schedule_issues(schedule.cron, schedule.time_zone)
    if job.name in job.spec.after:
        at = ("spec", "after", job.spec.after.index(job.name))
        issues.append(issue("AfterCycle", at, "the Job waits for itself, so it would never start"))
    return issues


def _check_version(version: int | str | None) -> Iterator[Issue]:
    at = ("spec", "pipeline", "version")
    if isinstance(version, int) and version < 1:
        yield issue("InvalidVersion", at, "versions count from 1")
    elif isinstance(version, str) and not version.startswith("sha256:"):
        message = "version must be a number without quotes or a sha256: digest; leave it out for the latest"
        yield issue("InvalidVersion", at, message)


def _check_durations(spec: JobSpec) -> Iterator[Issue]:
    if seconds(spec.checkpoint_interval) < 1:
        yield issue("InvalidValue", ("spec", "checkpointInterval"), "checkpointInterval must be at least 1s")
    if seconds(spec.retry.backoff) > seconds(spec.retry.max_backoff):
        message = f"retry.backoff is longer than retry.maxBackoff, so every wait is {spec.retry.max_backoff}"
        yield issue("InvalidValue", ("spec", "retry", "backoff"), message, "Warning")


@lru_cache(maxsize=2048)
def _schedule_issues(cron: str, time_zone: str) -> tuple[Issue, ...]:
    issues = []
    if problem := schedule_problem(Schedule(cron=cron)):
        issues.append(issue("InvalidSchedule", ("spec", "schedule", "cron"), problem))
    if problem := schedule_problem(Schedule(cron="@daily", time_zone=time_zone)):
        hint = did_you_mean(time_zone, available_timezones() - {"localtime"})
        issues.append(issue("InvalidSchedule", ("spec", "schedule", "timeZone"), problem + hint))
    return tuple(issues)


def _check_queues(graph: Graph) -> Iterator[Issue]:
    """A queue gives each message to one reader."""
    readers: dict[tuple[str, str], str] = {}
    for name, node in graph.nodes.items():
        # Stages with a runIf may take turns.
        if isinstance(config := node.config, AmqpRead) and not node.stage.run_if:
            first = readers.setdefault((config.connection, config.queue), name)
            if first != name:
                message = (
                    f"the stage '{first}' reads this queue too, so each would get only some of its messages. "
                    f"Remove this stage, and name '{first}' in the inputs that name it"
                )
                yield node.issue("QueueTaken", ("config", "queue"), message)


def listening(graph: Graph) -> Iterator[tuple[Node, Port]]:
    for node in graph.nodes.values():
        if isinstance(node.config, OriginConfig):
            yield from ((node, port) for port in node.config.ports())


def _check_ports(graph: Graph) -> Iterator[Issue]:
    owners: dict[Port, str] = {}
    for node, port in listening(graph):
        if (owner := owners.setdefault(port, node.name)) != node.name:
            message = f"the stage '{owner}' listens on {port.protocol} port {port.port} too"
            yield node.issue("PortTaken", ("config", "port"), message)
