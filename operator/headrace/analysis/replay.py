"""Derives the pipeline that feeds a stage's stored error records back in at that stage."""

import json
import re
from collections.abc import Mapping

from headrace.analysis.arrivals import arrivals
from headrace.analysis.graph import ALL_ERRORS, Graph, build_graph, downstream, parse_lane
from headrace.analysis.parameters import ANY_RUN, all_values
from headrace.analysis.stages import Node
from headrace.api.model import Json
from headrace.api.pipeline import PipelineSpec, Stage
from headrace.api.plan import ERRORS, Lane
from headrace.api.wording import did_you_mean
from headrace.plugin.config import ProcessorConfig
from headrace.plugin.hiding import hidden_by
from headrace.sql.fields import fields_named
from headrace.sql.flow import fields_in
from headrace.stages.connectors.files.config import FilesWrite

ORIGIN = "stored-errors"


class CannotReplayError(Exception):
    pass


def replay_pipeline(
    spec: PipelineSpec,
    parameters: Mapping[str, Json],
    selection: Mapping[str, Json],
    history: Mapping[int, PipelineSpec] | None = None,
) -> PipelineSpec:
    """`selection` has the options of `errors.read` that say which records, `stage` among them."""
    name = selection["stage"]
    graph = build_graph(spec, all_values(spec, parameters, ANY_RUN))
    if name not in graph.nodes:
        raise CannotReplayError(f"the pipeline has no stage '{name}'{did_you_mean(name, graph.nodes)}")
    if graph.nodes[name].is_origin:
        raise CannotReplayError(
            f"'{name}' is an origin, and what it could not read never became a record. "
            "Correct that input and deliver it again, as a new file or row"
        )
    kept = set(downstream([name], graph.inputs))
    options = {**_stored_at(graph, name), **selection}
    if unneeded := _only_dropped(graph, name, kept):
        options["unneeded"] = unneeded
    arriving = arrivals(graph)[name]
    if arriving.removed:
        options["removed"] = arriving.removed.dump()
    if arriving.masks:
        options["masks"] = dict(arriving.masks)
        options["alikeVersions"] = [
            version
            for version, earlier in (history or {}).items()
            if _masks_at(earlier, parameters, name) == arriving.masks
        ]
    origin = Stage(name=ORIGIN, type="errors.read", config=options)
    stages = [origin]
    for node in (node for each, node in graph.nodes.items() if each in kept):
        _require_appending(node)
        inputs = [lane for lane in node.stage.inputs if lane == ALL_ERRORS or parse_lane(lane).stage in kept]
        stages.append(node.stage.but(inputs=[ORIGIN] if node.name == name else inputs, renamed_from=None))
    return spec.but(stages=stages, description=f"Replays the error records of '{name}'.")


def _masks_at(spec: PipelineSpec, parameters: Mapping[str, Json], stage: str) -> Mapping[str, list[str]]:
    arriving = arrivals(build_graph(spec, all_values(spec, parameters, ANY_RUN))).get(stage)
    return arriving.masks if arriving else {}


def _only_dropped(graph: Graph, start: str, below: set[str]) -> list[str]:
    """The fields that a stage drops, and that none reads or writes on the way. A replay can do without."""
    configs = (graph.nodes[name].config for name in below)
    hidden = [each for config in configs for each in hidden_by(config)]
    return sorted(
        {each.name for each in hidden if each.is_dropped and not _is_needed(graph, start, each.name)}
    )


def _is_needed(graph: Graph, start: str, field: str) -> bool:
    reached = {start}
    for name, node in ((name, node) for name, node in graph.nodes.items() if name in reached):
        flow, guards = node.config and node.config.column_flow(), node.guards.model
        if not (flow and guards) or flow.reads_any:
            return True
        read = flow.used | flow.masked | fields_in(*guards.preconditions) | set(guards.required_fields)
        passes = flow.keeps_others and not fields_named(field, flow.dropped)
        if fields_named(field, read) or (passes and not isinstance(node.config, ProcessorConfig)):
            return True
        for lane, readers in graph.readers.items() if passes else ():
            reached.update(readers if lane.stage == name and lane.carries_data else ())
    return False


def _stored_at(graph: Graph, stage: str) -> dict[str, Json]:
    for reader in graph.readers.get(Lane(stage, ERRORS), []):
        node = graph.nodes[reader]
        if isinstance(node.config, FilesWrite) and not node.config.partition_by:
            written = node.stage.config
            # The errors of every run, wherever each run put them.
            folder = re.sub(r"(?<!\$)\$\{run\.\w+\}", "*", written["path"]).rstrip("/")
            connection = {"connection": written["connection"]} if written.get("connection") else {}
            return {**connection, "path": f"{folder}/*.{node.config.extension()}"}
    raise CannotReplayError(
        f"the error records of '{stage}' are not stored whole: that takes a files.write without partitionBy "
        f"which reads {Lane(stage, ERRORS)} or {ALL_ERRORS} directly"
    )


def _require_appending(node: Node) -> None:
    config = node.config
    if "${run." in json.dumps(node.stage.config.get("scope")):
        raise CannotReplayError(
            f"'{node.name}' has a scope for each run, and would write the records into today's. "
            "Run their dates again instead, with `headrace backfill`"
        )
    if config and (
        config.needs_whole_run() or (isinstance(config, ProcessorConfig) and config.keys() is not None)
    ):
        raise CannotReplayError(
            f"'{node.name}' would see only the replayed records, and give a wrong result. "
            "Read the source again instead, with `headrace rerun`, `backfill` or `reset`"
        )
