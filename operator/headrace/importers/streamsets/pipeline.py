"""One export as a Pipeline and a Job: each node in the order of the flow, and then what surrounds them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from headrace.analysis.graph import ALL_ERRORS, sort_with_cycles
from headrace.analysis.issues import listed
from headrace.api.model import Json
from headrace.api.pipeline import UNSUPPORTED, OnError
from headrace.api.plan import EVENTS
from headrace.importers.draft import Migration, Source, Stage, unsupported
from headrace.importers.streamsets import flow
from headrace.importers.streamsets.catalogue import SCRIPTS, translator
from headrace.importers.streamsets.chain import Chain, Setting
from headrace.importers.streamsets.export import Export, Node, opened
from headrace.importers.streamsets.flow import Flow
from headrace.importers.streamsets.options import Options, is_set
from headrace.importers.streamsets.parameters import ELSEWHERE, OF_PIPELINE, Parameters
from headrace.translate import GapError
from headrace.translate.streamsets.scope import Scope
from headrace.translate.streamsets.translation import translate_text
from headrace.translate.streamsets.values import Value

_ON_ERROR: dict[str, OnError | None] = {"TO_ERROR": None, "DISCARD": "Discard", "STOP_PIPELINE": "Fail"}
_NOWHERE = "ToErrorNullDTarget"
_OF_PLACE = (*ELSEWHERE, *OF_PIPELINE, "f:name", "f:value")


@dataclass(frozen=True)
class _Lane:
    # Several where a stage with several inputs came to nothing.
    names: list[str]
    flow: Flow = field(default_factory=Flow)


class Translation:
    def __init__(
        self,
        migration: Migration,
        source: Source,
        export: Export,
        given: Mapping[str, str],
        volume: str | None,
    ) -> None:
        self.parameters = Parameters(export, given)
        self._source, self._export = source, export
        self._pipeline = migration.add_pipeline(source, export.title)
        self._note = partial(source.note, self._pipeline.name)
        self._options = Options(export.options, self.parameters, self._note)
        self._setting = Setting(
            migration, self._pipeline.stage_name, volume, follows=True, starts_over=False, rate_limit=0
        )
        self._lanes: dict[str, _Lane] = {}

    def run(self) -> None:
        try:
            job = self._read_settings()
        except GapError as error:
            job = {}
            self._gap("settings", str(error), _stated(self._export.options))
        nodes = opened(self._export.nodes)
        makers = {
            lane: str(index) for index, node in enumerate(nodes) for lane in (*node.outputs, *node.events)
        }
        feeders = {
            str(at): [makers[it] for it in node.inputs if it in makers] for at, node in enumerate(nodes)
        }
        for index in sort_with_cycles(feeders)[0]:
            node = nodes[int(index)]
            self._translate(node, [self._lane(each) for each in node.inputs])
        self._close_open_ends()
        self._surround()
        self._time_by_arrival()

        self._setting.migration.hidden |= self.parameters.hidden
        parameters = list(self.parameters.declarations())
        self._pipeline.spec = {"description": self._export.description or None, "parameters": parameters}
        self._pipeline.spec["optionalFields"] = sorted(self._setting.fields_read)
        if not self._export.is_fragment:
            self._setting.migration.add_job(self._source, self._pipeline).spec = job
        _count_expressions(self._export, self._source)

    def _read_settings(self) -> dict[str, Json]:
        """Gives the Job's spec."""
        options = self._options
        finishers = [each for each in self._export.nodes if each.kind == "PipelineFinisherDExecutor"]
        self._setting = replace(
            self._setting,
            follows=options.fixed("executionMode") != "BATCH" and not any(map(self._ends_input, finishers)),
            starts_over=any(replace(options, values=each.options).flag("resetOffset") for each in finishers),
            rate_limit=options.number("rateLimit"),
        )
        if options.fixed("deliveryGuarantee") == "AT_MOST_ONCE":
            self._note(
                "it was at most once; here no record is lost, and the Job's status gives the guarantee"
            )
        if self._export.rules:
            self._note(
                f"the rules {listed(self._export.rules)} are left out; a DataSLA can watch for the same"
            )
        if any(is_set(options.raw(each)) for each in ("emailIDs", "webhookConfigs")):
            self._note("its notifications are left out; a lifecycle stage or a DataSLA can call a webhook")
        limit = (
            options.number("retryAttempts", default=-1) if options.flag("shouldRetry", default=True) else 0
        )
        return {"retry": {"limit": limit}} if limit >= 0 else {}

    def _ends_input(self, finisher: Node) -> bool:
        """Whether it waits for an origin's no-more-data, and nothing else decides."""
        origin_events = {lane for node in self._export.nodes if not node.inputs for lane in node.events}
        conditions = str(finisher.options.get("stageRecordPreconditions"))
        is_chosen = finisher.options.get("config.reactToEvents") is True
        awaited = conditions + str(finisher.options.get("config.eventType")) * is_chosen
        return (
            "no-more-data" in awaited
            and "!=" not in awaited
            and not origin_events.isdisjoint(finisher.inputs)
        )

    def _lane(self, name: str) -> _Lane:
        if name not in self._lanes:
            gap = self._gap(
                "open input", "no stage before it feeds this lane; put an origin here", {"lane": name}
            )
            self._lanes[name] = _Lane([gap.name], flow.behind_gap(Flow()))
        return self._lanes[name]

    def _translate(self, node: Node, lanes: list[_Lane]) -> None:
        inputs = list(dict.fromkeys(name for each in lanes for name in each.names))
        before, name = flow.united([each.flow for each in lanes]), self._pipeline.stage_name(node.title)
        remarks: list[str] = []
        chain = Chain(
            node, Options(node.options, self.parameters, remarks.append), self._setting, before, inputs
        )
        try:
            _fill(chain)
        except GapError as error:
            stages = [unsupported(name, str(error), {"stage": node.kind, "options": _stated(node.options)})]
            outputs = [""] if len(node.outputs) < 2 else [f"lane-{at + 1}" for at in range(len(node.outputs))]
            chain, remarks = replace(chain, stages=stages, lanes=outputs, flow=flow.behind_gap(before)), []
        for stage in chain.stages:
            # Offsets go by the name of an origin, and the others read the last stage.
            is_main = stage is chain.stages[-1 if node.inputs else 0]
            stage.name = stage.name or (
                name if is_main else self._pipeline.stage_name(f"{name[:45]} {stage.type}")
            )
            stage.inputs, inputs = inputs, [stage.name]
            stage.description = node.description if is_main else None
            self._pipeline.stages.append(stage)
        for output, lane in zip(node.outputs, chain.lanes, strict=False):
            is_events = lane == EVENTS
            names = [f"{name if is_events else inputs[0]}.{lane}"] if lane else inputs
            self._lanes[output] = _Lane(names, flow.events() if is_events else chain.flow)
        self._name_events(node, chain)
        for remark in remarks:
            self._source.note(f"{self._pipeline.name}/{name}", remark)
        if node.is_processor:
            places = self._pipeline.places(chain.stages)
            self._source.count("scripts" if node.kind in SCRIPTS else "processors", True, places)

    def _name_events(self, node: Node, chain: Chain) -> None:
        for lane in node.events if chain.stages else ():
            teller = chain.stages[-1 if node.inputs else 0]
            kind = flow.behind_gap(Flow()) if teller.type == UNSUPPORTED else flow.events()
            self._lanes[lane] = _Lane([f"{teller.name}.events"], kind)

    def _close_open_ends(self) -> None:
        read = {lane for node in self._export.nodes for lane in node.inputs}
        for lane in (each for node in self._export.nodes for each in node.outputs if each not in read):
            reason = "no stage reads this lane; put a destination here"
            self._gap("open output", reason, {"lane": lane}).inputs = self._lanes[lane].names

    def _time_by_arrival(self) -> None:
        """A Record Deduplicator's time is the clock's."""
        if any(each.type == "dedupe" and each.config.get("within") for each in self._pipeline.stages):
            for stage in self._pipeline.stages:
                if not stage.inputs and stage.type not in (UNSUPPORTED, "lifecycle"):
                    stage.config.setdefault("eventTime", {})

    def _surround(self) -> None:
        export = self._export
        for node in export.on_errors:
            self._translate(replace(node, title="errors", inputs=[ALL_ERRORS]), [_Lane([ALL_ERRORS])])
            if node.kind != _NOWHERE:
                self._note("error records have Headrace's form, and hold the record as it entered the stage")
        actions = [(node, "start") for node in export.on_start] + [(node, "stop") for node in export.on_stop]
        if actions := [(node, lane) for node, lane in actions if node.kind != _NOWHERE]:
            self._pipeline.stages.append(run := Stage(self._pipeline.stage_name("run"), "lifecycle"))
            for node, lane in actions:
                self._translate(replace(node, inputs=[lane]), [_Lane([f"{run.name}.{lane}"], flow.events())])

    def _gap(self, title: str, reason: str, original: Json) -> Stage:
        self._pipeline.stages.append(unsupported(self._pipeline.stage_name(title), reason, original))
        return self._pipeline.stages[-1]


def _fill(chain: Chain) -> None:
    options, translate = chain.options, translator(chain.node.kind)
    on_error = options.choice("stageOnRecordError", _ON_ERROR)
    required = [chain.field(each).sql for each in options.paths("stageRequiredFields") if each]
    conditions = [chain.condition(each) for each in options.texts("stageRecordPreconditions")]
    names = [each for each in required if each.isidentifier()]
    if required:
        chain.remark("a required field that is null makes an error here, as an absent one does")
    if on_error == "Discard" and (required or conditions):
        # StreamSets does not count these as errors, and a filter says plainly what is meant.
        tests = [*(f"{each} IS NOT NULL" for each in required), *conditions]
        chain.add("filter", {"where": " AND ".join(f"({it})" if len(tests) > 1 else it for it in tests)})
        names, required, conditions = [], [], []
    translate(chain)
    if len(chain.node.outputs) > len(chain.lanes):
        raise GapError(
            f"it has {len(chain.node.outputs)} outputs, and only {len(chain.lanes)} are translated"
        )
    if conditions := [*(f"{each} IS NOT NULL" for each in required if each not in names), *conditions]:
        _first(chain).preconditions[:0] = conditions
    if names:
        _first(chain).required_fields[:0] = names
    for stage in chain.stages:
        stage.on_error = stage.on_error or on_error
    if unread := options.unread():
        chain.remark(f"these options are not carried over: {', '.join(unread)}")


def _first(chain: Chain) -> Stage:
    if not chain.stages:
        chain.add("filter", {"where": "true"})
    return chain.stages[0]


def _stated(options: Mapping[str, Json]) -> dict[str, Json]:
    return {name: value for name, value in options.items() if value is False or is_set(value)}


class _Anywhere(Scope):
    """Has each name that some place has."""

    def attribute(self, name: str) -> Value:
        return Value("header", "text")

    def call(self, function: str, arguments: Sequence[Value]) -> Value | None:
        return Value("given", "field") if function in _OF_PLACE else None


def _count_expressions(export: Export, source: Source) -> None:
    """Counts those that the language's translator takes, whatever becomes of their stage."""
    for node in export.all_nodes():
        for text in () if node.kind in SCRIPTS else _expressions(node.options):
            try:
                is_translated = bool(translate_text(text, _Anywhere()))
            except GapError:
                is_translated = False
            source.count("expressions", is_translated)
            if "record:" in text:
                source.count("expressions that read a record", is_translated)


def _expressions(value: Json) -> Iterator[str]:
    if isinstance(value, str) and "${" in value:
        yield value
    for each in value.values() if isinstance(value, dict) else value if isinstance(value, list) else ():
        yield from _expressions(each)
