"""Walks a pipeline's graph. Its connections carry records, errors, a branch, or only an order."""

from contextlib import suppress
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

from headrace.api.model import Json
from headrace.api.pipeline import UNSUPPORTED
from headrace.importers.cdap import storage
from headrace.importers.cdap.catalogue import SCRIPTS, translator
from headrace.importers.cdap.chain import Chain, Feed, Setting
from headrace.importers.cdap.export import Edge, Node
from headrace.importers.cdap.macros import Macros
from headrace.importers.cdap.schemas import Shape, read_schema
from headrace.importers.draft import SourceError, Stage
from headrace.importers.names import slug
from headrace.translate import GapError
from headrace.translate.jexl.translation import translate
from headrace.translate.jexl.values import Scope, Value
from headrace.translate.quoting import bare

_POST_ACTION_LANES = {"completion": ("success", "failure"), "success": ("success",), "failure": ("failure",)}


@dataclass
class _Done:
    chain: Chain
    # What must hold for it to run.
    guards: list[str]
    # Whether records are read at or before it.
    follows_data: bool
    # The actions that have run by its end.
    actions: list[Stage] = field(default_factory=list)
    # A condition's own SQL.
    test: str | None = None


class Translation:
    def __init__(self, setting: Setting) -> None:
        self._setting, self._export, self._pipeline = setting, setting.export, setting.pipeline
        self._nodes = {each.name: each for each in self._export.nodes}
        self._done: dict[str, _Done] = {}
        self._actions = _Actions(setting)

    def run(self) -> None:
        """Raises SourceError."""
        edges = self._export.edges
        graph = {name: [each.start for each in edges if each.end == name] for name in self._nodes}
        try:
            order = list(TopologicalSorter(graph).static_order())
        except CycleError as error:
            raise SourceError(f"its connections form a cycle through '{error.args[1][0]}'") from None
        for name in order:
            self._visit(self._nodes[name], [each for each in edges if each.end == name])
        for node in self._export.post_actions:
            self._post_action(node)
        for done in self._done.values():
            self._finish(done.chain)
        parameters = self._setting.macros.declarations()
        self._pipeline.spec = {"description": self._export.description or None, "parameters": parameters}
        self._setting.migration.add_job(self._setting.source, self._pipeline).spec = self._job()

    def _visit(self, node: Node, edges: list[Edge]) -> None:
        before = [self._done[each.start] for each in edges]
        feeds = [feed for each in edges for feed in self._feeds(each, node)]
        has_collector = any(self._nodes[it.end].role == "collector" for it in self._leaving(node))
        chain = Chain(node, self._setting, feeds, has_collector)
        guards = list(dict.fromkeys(guard for each in edges for guard in self._guards(each)))
        if len({tuple(self._guards(each)) for each in edges}) > 1 and node.role != "source":
            # Branches meet again, and it runs after whichever was taken.
            ways = [" AND ".join(self._guards(each)) or "true" for each in edges]
            guards = [f"({' OR '.join(ways)})"]
        follows_data = node.role == "source" or any(each.follows_data for each in before)
        done = _Done(chain, guards, follows_data, [it for each in before for it in each.actions])
        self._done[node.name] = done
        if node.role == "condition":
            self._condition(done)
            return
        if node.role == "action":
            chain.feeds = [self._actions.feed("success" if follows_data else "start")]
        self._translate(chain)
        is_guarded_above = bool(feeds) and all(
            self._guards(it) == self._done[it.start].guards for it in edges
        )
        if chain.stages and guards and not is_guarded_above:
            chain.stages[0].run_if = bare(guards[0]) if len(guards) == 1 else " AND ".join(guards)
        if node.role == "action":
            done.actions = [self._actions.after(done.actions, chain)]

    def _feeds(self, edge: Edge, reader: Node) -> list[Feed]:
        chain = self._done[edge.start].chain
        node = chain.node
        if reader.role in ("source", "action") or node.role in ("sink", "action"):
            return []
        if node.role == "condition":
            return chain.feeds
        if reader.role == "collector":
            if not chain.stages:
                return []
            rejecting = [each for each in chain.stages if each.on_error == "Route"] or chain.stages[-1:]
            rejecting[-1].on_error = rejecting[-1].on_error or "Route"
            shape = chain.feeds[0].shape if chain.feeds else chain.shape
            return [Feed(node.name, [f"{each.name}.errors" for each in rejecting], shape)]
        if edge.port or chain.ports:
            lane = chain.ports.get(edge.port) or slug(edge.port, "port")
            return [Feed(node.name, [f"{each}.{lane}" for each in chain.lanes], chain.shape)]
        first = chain.stages[0] if len(chain.stages) == 1 == len(self._leaving(node)) else None
        is_raw = first and first.type == "files.read" and first.config["format"] in ("text", "blob")
        return [Feed(node.name, chain.lanes, chain.shape, first if is_raw else None)]

    def _guards(self, edge: Edge) -> list[str]:
        done = self._done[edge.start]
        if done.test is None:
            return done.guards
        return [*done.guards, done.test if edge.branch else f"(NOT {done.test})"]

    def _leaving(self, node: Node) -> list[Edge]:
        return [each for each in self._export.edges if each.start == node.name]

    def _condition(self, done: _Done) -> None:
        chain = done.chain
        try:
            done.test = _run_if(chain.node, self._setting.macros)
        except GapError as error:
            edges = self._leaving(chain.node)
            branches = {str(each.branch).lower(): each.end for each in edges}
            self._gap(chain, str(error), branches=branches)
            self._name(chain)
            chain.feeds = [Feed(each.sender, chain.lanes, each.shape) for each in chain.feeds]
        self._setting.source.count("conditions", done.test is not None)

    def _post_action(self, node: Node) -> None:
        when = node.properties.get("runCondition", "").lower() or "completion"
        lanes = _POST_ACTION_LANES.get(when, ())
        chain = Chain(node, self._setting, [self._actions.feed(each) for each in lanes])
        chain.properties.raw("runCondition")
        if lanes:
            self._translate(chain)
        else:
            self._gap(chain, f"runCondition '{when}' is not translated")
        if "failure" in lanes:
            chain.remark("it runs after each failed attempt, also one that is tried again")
        if "success" in lanes and any(
            it.follows_data and it.chain.node.role == "action" for it in self._done.values()
        ):
            chain.remark("it runs beside the pipeline's last actions, not after them")
        self._finish(chain)

    def _translate(self, chain: Chain) -> None:
        try:
            translate = translator(chain.node)
            if not chain.feeds and chain.node.role != "source":
                raise GapError("no stage feeds it")
            translate(chain)
            if unread := chain.properties.unread():
                chain.remark(f"these properties are not carried over: {', '.join(unread)}")
        except GapError as error:
            self._gap(chain, str(error))
        self._name(chain)

    def _gap(self, chain: Chain, reason: str, **more: Json) -> None:
        node = chain.node
        chain.take_back()
        chain.add_gap(reason, _original(node) | more)
        chain.shape, chain.ports, chain.remarks = Shape(is_open=True), {}, []
        with suppress(GapError):
            schema = read_schema(chain.macros.filled(node.properties.get("schema") or node.output_schema))
            chain.shape = Shape(schema.types, is_open=not schema.types)

    def _name(self, chain: Chain) -> None:
        """Offsets go by the name of an origin, and the others read the last stage."""
        if not chain.stages or (chain.stages[-1].type == UNSUPPORTED and len(chain.stages) > 1):
            return
        main = chain.stages[0 if chain.node.role == "source" else -1]
        old, main.name = main.name, self._pipeline.stage_name(chain.node.name)
        for stage in chain.stages:
            stage.inputs = [main.name if each == old else each for each in stage.inputs]

    def _finish(self, chain: Chain) -> None:
        source, node = self._setting.source, chain.node
        for origin in (each for each in chain.stages if each.type == "files.read"):
            try:
                storage.as_lines(origin.config)
            except GapError as error:
                origin.make_gap(str(error), _original(node))
        self._close_ports(chain)
        main = chain.stages[0 if node.role == "source" else -1].name if chain.stages else slug(node.name)
        for remark in chain.remarks:
            source.note(f"{self._pipeline.name}/{main}", remark)
        if node.role in ("processor", "collector"):
            source.count(
                "scripts" if node.plugin in SCRIPTS else "processors",
                True,
                self._pipeline.places(chain.stages),
            )

    def _close_ports(self, chain: Chain) -> None:
        """CDAP drops what leaves by a port that nothing reads."""
        read = {each.port for each in self._leaving(chain.node)}
        if unread := [f"{chain.lanes[0]}.{lane}" for port, lane in chain.ports.items() if port not in read]:
            name = self._pipeline.stage_name(f"{chain.node.name[:40]} others")
            self._pipeline.stages.append(Stage(name, "discard", unread))

    def _job(self) -> dict[str, Json]:
        settings, place = self._export.settings, self._pipeline.name
        if str(settings.get("maxConcurrentRuns") or 1) != "1":
            self._setting.source.note(place, "runs do not overlap here, whatever maxConcurrentRuns allowed")
        if self._export.is_streaming or not (cron := settings.get("schedule")):
            return {}
        self._setting.source.note(
            place, "its schedule is in force once the Job is applied; in CDAP it had to be started first"
        )
        return {"schedule": {"cron": " ".join(str(cron).split())}}


def _original(node: Node) -> dict[str, Json]:
    stated = {name: value for name, value in node.properties.items() if value}
    return {"plugin": node.plugin, "type": node.type, "properties": stated}


@dataclass
class _Actions:
    """They read the lanes of one `lifecycle` stage."""

    setting: Setting
    _lifecycle: Stage | None = None

    def feed(self, lane: str) -> Feed:
        if self._lifecycle is None:
            pipeline = self.setting.pipeline
            self._lifecycle = Stage(pipeline.stage_name("run"), "lifecycle")
            pipeline.stages.append(self._lifecycle)
        return Feed("run", [f"{self._lifecycle.name}.{lane}"], Shape(is_open=True))

    def after(self, earlier: list[Stage], chain: Chain) -> Stage:
        """The stage that does the chain's action. Only within one stage do actions keep their order."""
        stage = chain.stages[-1]
        waited_for = list({each.name: each for each in earlier if each.inputs == stage.inputs}.values())
        if not waited_for or stage.type == UNSUPPORTED:
            return stage
        first = waited_for[0]
        if len(waited_for) == 1 and stage.type.endswith(".execute") and _setup(first) == _setup(stage):
            first.config["sql"] = f"{first.config['sql'].rstrip().rstrip(';')}\n;\n{stage.config['sql']}"
            chain.take_back()
            chain.remark(f"its SQL follows that of {first.name}, in one transaction")
            return first
        reason = f"it must wait for {first.name}, but actions run side by side; give it a Job with after"
        original = {"plugin": chain.node.plugin, "stage": {"type": stage.type, "config": stage.config}}
        stage.make_gap(reason, original)
        return stage


def _setup(stage: Stage) -> tuple[str, str | None, str | None]:
    return stage.type, stage.config.get("connection"), stage.run_if


@dataclass
class _Run(Scope):
    macros: Macros

    def get(self, name: str) -> Value:
        if name != "runtime":
            raise GapError(f"it reads '{name}', but runIf is decided before a run, on parameters alone")
        return Value("NULL", "ARGUMENTS")


def _run_if(node: Node, macros: Macros) -> str:
    """For a `runIf`: SQL that is never NULL, as an operand."""
    if node.plugin != "Conditional":
        raise GapError(f"the condition {node.plugin} has no counterpart")
    return translate(node.properties.get("expression", ""), _Run(macros)).truth
