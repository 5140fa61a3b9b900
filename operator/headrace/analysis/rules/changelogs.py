"""Whether each stage that a changelog reaches can handle it, and gets the metadata that it asks for."""

from collections.abc import Iterator

from headrace.analysis.graph import Graph
from headrace.analysis.rules.state import timed_origins
from headrace.analysis.stages import Node
from headrace.api.pipeline import Issue
from headrace.plugin.config import DestinationConfig, OriginConfig, ProcessorConfig
from headrace.sql.metadata import (
    COMMITTED_AT,
    METADATA_FIELDS,
    OP,
    POSITION,
    RUN,
    SOURCE,
    TABLE,
    TIME,
    UNCHANGED,
    metadata_asked,
)

_WHO_GIVES = {
    SOURCE: "an origin of files or messages",
    TABLE: "an origin of tables",
    OP: "an origin that reads a log, as with the method LogBased",
    TIME: "an origin of messages, or one with eventTime",
    POSITION: "postgres.read or mysql.read with the method LogBased",
    COMMITTED_AT: "postgres.read or mysql.read with the method LogBased",
    UNCHANGED: "an origin that reads a log, as with the method LogBased",
}


def check_changelogs(graph: Graph) -> Iterator[Issue]:
    # For each stage whose output is a changelog, the origin that makes it one.
    changes_from: dict[str, str] = {}
    for name, node in graph.nodes.items():
        if isinstance(node.config, OriginConfig) and node.config.changelog():
            changes_from[name] = name
        lanes = [lane for lane in graph.inputs[name] if lane.carries_data]
        origin = next((changes_from[lane.stage] for lane in lanes if lane.stage in changes_from), None)
        if origin is None or node.config is None:
            continue
        if reason := node.config.refuses_changelog():
            yield node.issue("ChangelogRefused", (), f"'{origin}' sends it updates and deletes, but {reason}")
        else:
            changes_from[name] = origin
    yield from _check_metadata(graph)


def _check_metadata(graph: Graph) -> Iterator[Issue]:
    """One input that has a field is enough. The records of the others have NULL."""
    timed = timed_origins(graph)
    leaving: dict[str, frozenset[str]] = {}
    # For each stage: the metadata that was lost on the way there, and the stage that lost it.
    lost: dict[str, dict[str, str]] = {}
    for name, node in graph.nodes.items():
        above = [lane.stage for lane in graph.inputs[name] if lane.carries_data]
        entering = frozenset[str]().union(*(leaving.get(each, METADATA_FIELDS) for each in above))
        lost[name] = {field: stage for each in above for field, stage in lost.get(each, {}).items()}
        if graph.inputs[name] and len(graph.inputs[name]) >= len(node.stage.inputs):
            yield from _unmet(node, entering, lost[name])
        leaving[name] = _leaving(node, entering) | {RUN} | ({TIME} if name in timed else set())
        lost[name] |= dict.fromkeys(entering - leaving[name], name)


def _leaving(node: Node, entering: frozenset[str]) -> frozenset[str]:
    config, flow = node.config, node.flow()
    if isinstance(config, OriginConfig):
        given = config.metadata_given() | ({TIME} if config.event_time else set())
    elif isinstance(config, ProcessorConfig):
        given = config.metadata_kept(entering) | ({TIME} if config.uses_time() else set())
    else:
        return METADATA_FIELDS
    return given | METADATA_FIELDS.intersection(flow.assigned if flow else ())


def _unmet(node: Node, entering: frozenset[str], lost: dict[str, str]) -> Iterator[Issue]:
    def why(field: str) -> str:
        if field in lost:
            return f"'{lost[field]}' makes new records, which lack it"
        return f"it comes only from {_WHO_GIVES[field]}"

    asked = metadata_asked(node.config) if isinstance(node.config, DestinationConfig) else ()
    for index, field in enumerate(asked):
        if field in METADATA_FIELDS - entering:
            message = f"no record here has {field}: {why(field)}. Take it out of includeMetadata"
            yield node.issue("UnknownMetadata", ("config", "includeMetadata", index), message)
    used = {name.lower() for name in flow.used} if (flow := node.flow()) else set()
    for field in sorted(used & {POSITION, COMMITTED_AT} - entering):
        yield node.issue("UnknownMetadata", ("config",), f"no record here has {field}: {why(field)}")
    if UNCHANGED in used:
        message = f"{UNCHANGED} is made as a record is written, so only includeMetadata can name it"
        yield node.issue("UnknownMetadata", ("config",), message)
