"""The shapes that an export comes in, as one: wrapped or bare, old or new, with fragments put in place."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from headrace.api.model import Json
from headrace.importers.draft import SourceError

_STUBS = ("FragmentSource", "FragmentProcessor", "FragmentTarget")
_DEEPEST_FRAGMENT = 20
_RULES = ("metricsRuleDefinitions", "dataRuleDefinitions", "driftRuleDefinitions")


@dataclass(frozen=True)
class Node:
    """A stage of the export."""

    title: str
    description: str
    # The last part of its class, such as SelectorDProcessor.
    kind: str
    is_processor: bool
    options: dict[str, Json] = field(repr=False)
    inputs: list[str]
    outputs: list[str]
    events: list[str]
    version: str


@dataclass(frozen=True)
class Export:
    title: str
    description: str
    is_fragment: bool
    options: dict[str, Json] = field(repr=False)
    constants: dict[str, Json] = field(repr=False)
    nodes: list[Node]
    on_errors: list[Node]
    on_start: list[Node]
    on_stop: list[Node]
    # The names of the rules that are switched on.
    rules: list[str]

    def all_nodes(self) -> list[Node]:
        return [*self.nodes, *self.on_errors, *self.on_start, *self.on_stop]


def read_export(document: Json, fallback_title: str) -> Export | None:
    """None for JSON of another kind. Raises SourceError."""
    if not isinstance(document, dict):
        return None
    config = document.get("pipelineConfig") or document.get("pipelineFragmentConfig") or document
    if not isinstance(config, dict) or not {"stages", "configuration"} <= config.keys():
        return None
    info, rules = _mapping(config, "info"), _mapping(document, "pipelineRules")
    if not (nodes := list(_nodes(config, config, 0))):
        raise SourceError("the pipeline has no stages")
    title = str(config.get("title") or info.get("title") or info.get("name") or fallback_title)
    return Export(
        title=title,
        description=_description(config, title),
        is_fragment="pipelineFragmentConfig" in document or bool(config.get("fragmentId")),
        options=_pairs(config),
        constants={
            str(each["key"]): each.get("value")
            for part in (*_fragments(config), config)
            for each in _items(_pairs(part), "constants")
            if each.get("key")
        },
        nodes=nodes,
        on_errors=[_node(each)] if (each := _mapping(config, "errorStage")) else [],
        on_start=list(map(_node, _items(config, "startEventStages"))),
        on_stop=list(map(_node, _items(config, "stopEventStages"))),
        rules=[
            str(rule.get("alertText") or rule.get("label") or rule.get("id"))
            for kind in _RULES
            for rule in _items(rules, kind)
            if rule.get("enabled")
        ],
    )


def _fragments(config: Json) -> Iterator[Json]:
    for fragment in _items(config, "fragments"):
        yield from (*_fragments(fragment), fragment)


def _nodes(part: Json, config: Json, depth: int) -> Iterator[Node]:
    """A fragment's stages have the outer lanes' names already. A stub without its fragment stays."""
    for node in map(_node, _items(part, "stages")):
        instance = (
            node.kind in _STUBS and depth < _DEEPEST_FRAGMENT and node.options.get("conf.fragmentInstanceId")
        )
        candidates = (*_fragments(part), *_fragments(config)) if instance else ()
        fragment = next((each for each in candidates if each.get("fragmentInstanceId") == instance), None)
        yield from _nodes(fragment, config, depth + 1) if fragment else [node]


def _node(stage: Json) -> Node:
    shown, options = _mapping(stage, "uiInfo"), _pairs(stage)
    for service in _items(stage, "services"):
        options |= _pairs(service)
    kind = str(stage.get("stageName")).rpartition("_")[2]
    inputs, outputs, events = (_lanes(stage, f"{each}Lanes") for each in ("input", "output", "event"))
    title = str(shown.get("label") or stage.get("instanceName") or kind)
    return Node(
        title=title,
        description=_description(shown, title),
        kind=kind,
        is_processor=shown.get("stageType", "PROCESSOR" if inputs and outputs else "") == "PROCESSOR",
        options=options,
        inputs=inputs,
        outputs=outputs,
        events=events,
        version=str(stage.get("stageVersion")),
    )


def _description(holder: Json, title: str) -> str:
    """With the title, if a name cannot hold its letters."""
    parts = ("" if title.isascii() else title, str(holder.get("description") or "").strip())
    return ": ".join(filter(None, parts))


def _pairs(holder: Json) -> dict[str, Json]:
    return {
        str(each["name"]): each.get("value") for each in _items(holder, "configuration") if "name" in each
    }


def _mapping(holder: Json, name: str) -> dict[str, Json]:
    if not isinstance(found := holder.get(name) or {}, dict):
        raise SourceError(f"'{name}' is not an object, as it is in an export")
    return found


def _items(holder: Json, name: str) -> list[Json]:
    found = holder.get(name) or []
    if not isinstance(found, list) or not all(isinstance(each, dict | None) for each in found):
        raise SourceError(f"'{name}' is not a list of objects, as it is in an export")
    return [each for each in found if each]


def _lanes(stage: Json, name: str) -> list[str]:
    if not isinstance(found := stage.get(name) or [], list):
        raise SourceError(f"'{name}' is not a list, as it is in an export")
    return [str(each) for each in found]


def opened(nodes: list[Node]) -> list[Node]:
    """To turn Avro files into Parquet whole is here to read and write their records.

    Only where no other processor is there, since one would see files as records.
    """
    processors = [each for each in nodes if each.is_processor]
    if [each.options.get("jobConfig.jobType") for each in processors] != ["AVRO_PARQUET"]:
        return nodes
    (converter,) = processors
    readers = [each for each in nodes if each is not converter and set(each.inputs) & set(converter.inputs)]
    return nodes if readers else [_opened(each, converter) for each in nodes]


def _opened(node: Node, converter: Node) -> Node:
    if node is converter:
        return replace(node, kind="AvroToParquet")
    format_ = "PARQUET" if node.inputs else "AVRO"
    options = {
        name: ("TEXT" if name.endswith("fileType") else format_) if value == "WHOLE_FILE" else value
        for name, value in node.options.items()
    }
    return replace(node, options=options)
