"""Turns a Job, a pipeline version and Connections into the Plan that an engine runs."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import get_args

from headrace.analysis.arrivals import Arrival, arrivals
from headrace.analysis.connections import check_use, connection_uses, resolve_connection
from headrace.analysis.graph import Graph, build_graph
from headrace.analysis.issues import InvalidError, errors_in, issue, limited
from headrace.analysis.parameters import (
    ANY_RUN,
    all_values,
    check_declarations,
    check_given,
    given_values,
    run_values,
)
from headrace.analysis.redaction import Concealment, concealments, redactions
from headrace.analysis.rules.runs import check_later_runs, continuous_origins, is_dated
from headrace.analysis.rules.scaling import check_instances
from headrace.analysis.rules.state import (
    at_end,
    check_open_state,
    check_replaced_state,
    reading_anew,
    timed_origins,
)
from headrace.analysis.shown_parameters import shown_parameters
from headrace.analysis.stages import Node, resolve_stage
from headrace.analysis.validate import check_graph, listening, validate_job
from headrace.api.checkpoint import Run
from headrace.api.connection import ConnectionSpec
from headrace.api.job import Guarantee, Job
from headrace.api.model import Json, digest, seconds
from headrace.api.pipeline import Issue, PipelineSpec, Stage
from headrace.api.plan import LAYOUT_BY_OPTIONS, Plan, PlannedStage
from headrace.api.wording import did_you_mean
from headrace.plugin.config import Connections, OriginConfig, ProcessorConfig
from headrace.stages.connectors.lifecycle import Lifecycle


@dataclass(frozen=True)
class _Bound:
    """A pipeline with one Job's parameters. Jobs and passes share it, so nothing in it may be changed."""

    graph: Graph
    issues: tuple[Issue, ...]
    covered: Mapping[str, list[str]]
    concealments: Mapping[str, Concealment]
    redacts: bool
    arrivals: Mapping[str, Arrival]
    shown_parameters: list[str]


def compile_plan(
    job: Job, pipeline: PipelineSpec, version: int | None, connections: Mapping[str, ConnectionSpec], run: Run
) -> Plan:
    """Raises InvalidError. A path in `spec.stages` points into the pipeline, and others into the Job."""
    of_run = run_values(run)
    bound = _bind(job, pipeline, of_run)
    if errors := errors_in(_job_issues(job, bound, connections)):
        raise InvalidError(errors)
    graph, spec = bound.graph, job.spec
    used = {use.name: connections[use.name] for use in connection_uses(graph, spec.state_store)}
    opened = {name: config for name, each in used.items() if (config := resolve_connection(each).model)}
    values = given_values(pipeline, spec.parameters)
    guarantees = {node.config.guarantee() for node in graph.written if node.config}
    anew, timed = reading_anew(graph), timed_origins(graph)
    endings = at_end(graph, spec)
    return Plan(
        namespace=job.metadata.namespace,
        job=job.name,
        parent_job=job.parent,
        pipeline=spec.pipeline_name,
        version=version,
        stages=[
            _planned(node, bound, _source(node, values, opened)).but(
                state_layout=_state_layout(node, values, spec.instances),
                state_ends_with_run=node.name in anew,
                is_timed=node.name in timed,
                digest=stage_digest(node.stage, values),
                at_end=endings.get(node.name, "Forget"),
                is_dated=is_dated(node),
            )
            for node in graph.nodes.values()
        ],
        parameters=values | of_run,
        shown_parameters=bound.shown_parameters,
        connections=used,
        optional_fields=pipeline.optional_fields,
        batch=pipeline.batch,
        checkpoint_interval=spec.checkpoint_interval,
        state_store=spec.state_store,
        discard_offsets=spec.discard_offsets,
        reset_tables=spec.reset_tables,
        guarantee=max(guarantees, key=get_args(Guarantee).index, default="ExactlyOnce"),
        continuous=bool(continuous_origins(graph)),
        ports=[port for _, port in listening(graph)],
    )


def check_job(job: Job, pipeline: PipelineSpec, connections: Mapping[str, ConnectionSpec]) -> list[Issue]:
    """All that `compile_plan` would object to in any run, and the warnings."""
    return _job_issues(job, _bind(job, pipeline, ANY_RUN), connections)


def connection_names(job: Job, pipeline: PipelineSpec) -> set[str]:
    """The Connections that the Job uses, as far as its mistakes let that be known."""
    return {use.name for use in connection_uses(_bind(job, pipeline, ANY_RUN).graph, job.spec.state_store)}


def restart_hash(job: Job, pipeline: PipelineSpec, connections: Mapping[str, ConnectionSpec]) -> str:
    """Changes when, and only when, a running engine no longer does what the resources ask for."""
    spec = job.spec
    stages = {
        stage.name: stage.but(description=None, renamed_from=None, inputs=sorted(stage.inputs)).dump()
        for stage in pipeline.stages
    }
    used = connection_names(job, pipeline) & connections.keys()
    return digest(
        {
            "stages": stages,
            "parameters": given_values(pipeline, spec.parameters),
            "connections": {name: connections[name].but(aliases=[]).dump() for name in used},
            "batch": [pipeline.batch.size, seconds(pipeline.batch.linger)],
            "errorRecords": pipeline.error_records,
            "checkpointInterval": seconds(spec.checkpoint_interval),
            "stateStore": spec.state_store and spec.state_store.dump(),
            "podTemplate": spec.pod_template or None,
            **({"optionalFields": pipeline.optional_fields} if pipeline.optional_fields else {}),
            **({"resetTables": spec.reset_tables} if spec.reset_tables else {}),
        }
    )


def stage_digest(stage: Stage, values: Mapping[str, Json]) -> str:
    """Changes with a stage's type, its options and the parameters in them, but not from run to run."""
    text = json.dumps(stage.config)
    used = {name: value for name, value in values.items() if f"${{{name}}}" in text and name not in ANY_RUN}
    return digest([stage.type, stage.config, used])[-16:]


def _job_issues(job: Job, bound: _Bound, connections: Mapping[str, ConnectionSpec]) -> list[Issue]:
    uses = connection_uses(bound.graph, job.spec.state_store)
    return [
        *validate_job(job),
        *bound.issues,
        *(each for use in uses for each in check_use(use, connections)),
        *check_instances(bound.graph, job.spec.instances),
        *_check_reset_tables(bound.graph, job),
        *_check_timeout(bound.graph, job),
        *check_open_state(bound.graph, job.spec),
        *check_replaced_state(bound.graph, job.spec),
        *check_later_runs(bound.graph, job.spec),
    ]


def _check_timeout(graph: Graph, job: Job) -> Iterator[Issue]:
    if job.spec.timeout and continuous_origins(graph):
        message = "the pipeline is continuous, so its run never ends and would always time out"
        yield issue("InvalidValue", ("spec", "timeout"), message)


def _check_reset_tables(graph: Graph, job: Job) -> Iterator[Issue]:
    origins = [node.config for node in graph.nodes.values() if node.is_origin]
    known = [each for each in origins if isinstance(each, OriginConfig) and not isinstance(each, Lifecycle)]
    for table in job.spec.reset_tables if None not in origins else ():
        if not any(each.may_read(table) for each in known):
            hint = did_you_mean(table, [name for each in known for name in each.table_names()])
            yield issue(
                "UnknownTable", ("spec", "resetTables", table), f"no origin reads a table '{table}'{hint}"
            )


def _bind(job: Job, pipeline: PipelineSpec, of_run: Mapping[str, Json]) -> _Bound:
    text, given = pipeline.model_dump_json(), json.dumps(job.spec.parameters)
    # Most pipelines paste no run's value anywhere, so all their runs share one entry of the cache.
    return _bind_texts(text, given, json.dumps(of_run if "${run." in text else ANY_RUN))


@lru_cache(maxsize=128)
def _bind_texts(pipeline: str, parameters: str, of_run: str) -> _Bound:
    spec, given = PipelineSpec.model_validate_json(pipeline), json.loads(parameters)
    graph = build_graph(spec, all_values(spec, given, json.loads(of_run)))
    issues = tuple(limited(chain(check_declarations(spec), check_given(spec, given), check_graph(graph))))
    covered = redactions(graph)
    shown = shown_parameters(spec, given_values(spec, given), covered)
    return _Bound(
        graph, issues, covered, concealments(graph), spec.error_records != "Full", arrivals(graph), shown
    )


def _planned(node: Node, bound: _Bound, source: str | None) -> PlannedStage:
    concealment = bound.concealments.get(node.name, Concealment([], []))
    return PlannedStage(
        name=node.name,
        type=node.stage.type,
        config=node.resolved.options,
        inputs=bound.graph.inputs[node.name],
        on_error=bound.graph.on_error(node),
        required_fields=node.guards.options["requiredFields"],
        preconditions=node.guards.options["preconditions"],
        run_if=node.guards.options.get("runIf"),
        redact=bound.covered[node.name] if bound.redacts else [],
        covered=bound.covered[node.name],
        hidden_folders=concealment.folders,
        sees_folders=concealment.spared,
        masks=dict(bound.arrivals[node.name].masks),
        source=source,
        renamed_from=node.stage.renamed_from,
    )


def _state_layout(node: Node, values: Mapping[str, Json], instances: int) -> str | None:
    if not isinstance(config := node.config, ProcessorConfig):
        return None
    layout = config.state_layout()
    is_described = config.relational_plan() is not None or config.is_per_record()
    if not is_described and type(config).state_layout is ProcessorConfig.state_layout:
        # It may take snapshots, and any option may decide what they mean.
        layout = LAYOUT_BY_OPTIONS + stage_digest(node.stage, values)[-8:]
    return layout and f"{layout} with instances: {instances}"


def _source(node: Node, values: dict[str, Json], connections: Connections) -> str | None:
    """It must be the same in every run, or each day's `${run.date}` would orphan the offsets."""
    config = node.config
    if not isinstance(config, OriginConfig) or config.read == "All" or isinstance(config, Lifecycle):
        return None
    # An option that cannot hold a placeholder's text, such as a date, gets the same value in every run.
    for of_run in ({name: f"${{{name}}}" for name in ANY_RUN}, dict(ANY_RUN)):
        if isinstance(
            timeless := resolve_stage(node.index, node.stage, values | of_run).config, OriginConfig
        ):
            return timeless.source(connections)
    return config.source(connections)
