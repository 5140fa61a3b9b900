"""What can be wrong with how stages are named and joined."""

from collections.abc import Iterator

from headrace.analysis.graph import ALL_ERRORS, Graph, downstream, parse_lane
from headrace.analysis.issues import listed
from headrace.analysis.stages import Node
from headrace.api.pipeline import Issue
from headrace.api.plan import ERRORS, EVENTS, Lane
from headrace.api.wording import did_you_mean
from headrace.plugin.config import DestinationConfig
from headrace.sql.flow import fields_in
from headrace.sql.relational import DEFAULT


def check_lanes(graph: Graph) -> Iterator[Issue]:
    # An input that is misspelt or missing leaves a lane unread too, and that is the same mistake.
    every_input_is_sound = True
    for found in (each for node in graph.written for each in _check_inputs(node, graph)):
        every_input_is_sound &= found.code not in ("UnknownInput", "MissingInput")
        yield found
    for node in graph.written:
        yield from _check_name(node, graph)
        if every_input_is_sound and len(graph.written) == len(graph.nodes):
            yield from _check_outputs(node, graph)
    for cycle in graph.cycles:
        message = f"records would flow in a circle: {' -> '.join(cycle)}"
        yield graph.nodes[cycle[0]].issue("Cycle", ("inputs",), message)


def _check_name(node: Node, graph: Graph) -> Iterator[Issue]:
    if graph.nodes[node.name] is not node:
        yield node.issue("DuplicateStage", ("name",), "an earlier stage has the same name")
    if (earlier := node.stage.renamed_from) is None:
        return
    rivals = [each for each in graph.written[: node.index] if each.stage.renamed_from == earlier]
    if earlier == node.name:
        message = "renamedFrom must be the name that the stage had before, not the one that it has"
    elif earlier in graph.nodes:
        message = f"renamedFrom names '{earlier}', but that stage still exists and keeps its own offsets"
    elif rivals:
        message = (
            f"'{rivals[0].name}' is also renamed from '{earlier}', and only one can take over its offsets"
        )
    else:
        return
    yield node.issue("InvalidRename", ("renamedFrom",), message)


def _check_inputs(node: Node, graph: Graph) -> Iterator[Issue]:
    inputs = node.stage.inputs
    if node.is_origin and inputs:
        yield node.issue(
            "OriginWithInput", ("inputs",), f"{node.stage.type} is an origin and takes no inputs"
        )
        return
    if node.kind is not None and not node.is_origin and not inputs:
        yield node.issue("MissingInput", (), f"{node.stage.type} needs inputs: the lanes that it reads")
    first: dict[str, int] = {}
    for index, text in enumerate(inputs):
        at = ("inputs", index)
        if first.setdefault(text, index) < index:
            yield node.issue("DuplicateInput", at, f"the input '{text}' is listed twice")
        elif text != ALL_ERRORS and (problem := _why_no_lane(text, node, graph)):
            yield node.issue("UnknownInput", at, problem)
        elif problem := _why_empty(text, node, graph):
            yield node.issue("EmptyInput", at, problem, "Warning")


def _why_no_lane(text: str, reader: Node, graph: Graph) -> str | None:
    lane = parse_lane(text)
    if lane.stage == "*":
        return f"the input '{text}' is no lane; the only wildcard is '{ALL_ERRORS}'"
    if lane.stage not in graph.nodes:
        others = [name for name in graph.nodes if name != reader.name]
        return f"the input '{text}' names no stage{did_you_mean(lane.stage, others)}"
    lanes = graph.nodes[lane.stage].lanes()
    if lanes is None or (lane.name in (*lanes, ERRORS) and str(lane) == text):
        return None
    names = [str(Lane(lane.stage, name)) for name in (*lanes, ERRORS)]
    if set(lanes) <= {EVENTS}:
        return f"'{lane.stage}' is a destination, so it has only {listed(names)}"
    return f"there is no lane '{text}'; '{lane.stage}' has {listed(names)}"


def _why_empty(text: str, reader: Node, graph: Graph) -> str | None:
    if text == ALL_ERRORS:
        named = set(map(parse_lane, reader.stage.inputs))
        if named.issuperset(graph.inputs[reader.name]) and graph.nodes[reader.name] is reader:
            return f"'{ALL_ERRORS}' carries nothing, since every error lane is read by name"
        return None
    lane = parse_lane(text)
    on_error = graph.nodes[lane.stage].stage.on_error
    if lane.name == ERRORS and on_error in ("Discard", "Fail"):
        return f"'{text}' carries nothing, since '{lane.stage}' has onError: {on_error}"
    return None


def _check_outputs(node: Node, graph: Graph) -> Iterator[Issue]:
    errors = Lane(node.name, ERRORS)
    if node.stage.on_error == "Route" and errors not in graph.readers:
        yield node.issue(
            "UnreadErrors",
            ("onError",),
            f"onError is Route, but no stage reads '{errors}'; give it a reader, or choose Discard or Fail",
        )
    for name in node.lanes() or ():
        lane = Lane(node.name, name)
        if lane in graph.readers or name in (node.config.optional_lanes() if node.config else (EVENTS,)):
            continue
        lost = "records that match no lane are dropped" if name == DEFAULT else "its records would vanish"
        message = f"no stage reads '{lane}', so {lost}; read it with a discard stage if that is meant"
        yield node.issue("UnreadLane", (), message)


def check_events(graph: Graph) -> Iterator[Issue]:
    actions = graph.actions()
    after_commit = set(downstream(_reading_destination_events(graph), graph.inputs))
    for name, node in graph.nodes.items():
        if name in actions and (others := [lane for lane in graph.inputs[name] if lane.stage not in actions]):
            message = f"it acts before or after the run, so it cannot also read '{others[0]}'"
            yield node.issue("MixedInputs", ("inputs",), message)
        if name in after_commit and node.config and node.config.needs_whole_run():
            message = "it waits for the end of the run, but a destination's events come after that"
            yield node.issue("NeverEnds", (), message)
        guards = node.guards.model
        if guards and guards.run_if and (fields := fields_in(guards.run_if)):
            message = (
                f"runIf is decided before any record is read, so it cannot use '{min(fields)}'; use a filter"
            )
            yield node.issue("InvalidCondition", ("runIf",), message)


def _reading_destination_events(graph: Graph) -> Iterator[str]:
    for lane, readers in graph.readers.items():
        if lane.name == EVENTS and isinstance(graph.nodes[lane.stage].config, DestinationConfig):
            yield from readers
