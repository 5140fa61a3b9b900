"""A catalog as Pipelines and Jobs: one for the pumps that run, and one for those that are stopped."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass

from headrace.api.model import Json
from headrace.api.pipeline import UNSUPPORTED
from headrace.importers.draft import Migration, Pipeline, Source, Stage
from headrace.importers.names import escaped_throughout
from headrace.importers.sqlstream.flows import Flows, Surroundings
from headrace.importers.sqlstream.relations import INPUTS, Node, gap
from headrace.importers.sqlstream.script import Defined, ScriptObjects
from headrace.sql.relational import input_name
from headrace.translate.sqlstream.tree import quoted

_MEASURES = {"PUMP": "pumps and views", "VIEW": "pumps and views"}


@dataclass
class Assembly:
    migration: Migration
    source: Source
    catalog: ScriptObjects
    given: Surroundings

    def run(self, title: str) -> None:
        pumps = self.catalog.of_kind("PUMP")
        # Kinesis Data Analytics starts all pumps with the application.
        started = [each for each in pumps if each.is_started or not self.catalog.is_for_server]
        strays = [gap(f"line {it.line}", reason, {"statement": it.text}) for it, reason in self.catalog.gaps]
        for statement, message in self.catalog.notes:
            self.source.note(f"line {statement.line}", message)
        ends = self._ends(pumps)
        if started and len(started) < len(pumps):
            places = self._add(title, [*self._ends(started), *strays], is_running=True)
            waiting = [
                end for end in ends if any(part not in places for it in end.upstream() for part in it.parts)
            ]
            places |= self._add(f"{title} stopped", waiting, is_running=False)
            self.source.note(
                title, "its stopped pumps have a Job of their own, with the stages that feed them"
            )
        else:
            places = self._add(title, ends + strays, is_running=len(started) == len(pumps))
        for each in self.catalog.objects.values():
            if each in places:
                self.source.count(_MEASURES.get(each.kind, "streams and tables"), True, places[each])
            else:
                self.source.note(each.name, each.problem or "no pump or view uses it, so it is left out")

    def _ends(self, pumps: Collection[Defined]) -> list[Node]:
        """The sinks, if only these pumps run."""
        catalog = self.catalog
        live = [each for each in catalog.of_kind("PUMP", "VIEW") if self._has_rows(each, pumps)]
        flows = Flows(self.migration, self.source, catalog, self.given, live)
        read = {it for each in catalog.of_kind("PUMP", "VIEW") for it in self._reads(each)}
        ends = []
        for each in catalog.objects.values():
            writers = [pump for pump in catalog.writers(each) if pump in live]
            is_wanted = each not in read or each.name.upper() in self.given.sinks
            if (writers and each.kind != "STREAM") or (
                is_wanted and (writers or (each.kind == "VIEW" and each in live))
            ):
                ends.append(flows.sink(each, writers))
        # These have no target, or feed only themselves.
        reached = {part for end in ends for node in end.upstream() for part in node.parts}
        for each in live if len(pumps) == len(catalog.of_kind("PUMP")) else ():
            if each not in reached:
                last = (flows.pumped(each, each.name) if each.kind == "PUMP" else flows.relation(each)).node
                ends.append(
                    last if last.type == UNSUPPORTED else Node(f"{each.name} end", "discard", {}, (last,))
                )
                reached.update(part for node in last.upstream() for part in node.parts)
        return ends

    def _reads(self, defined: Defined) -> Iterator[Defined | str]:
        return self.catalog.reads(defined, self.given.sources)

    def _has_rows(
        self, defined: Defined | str, running: Collection[Defined], path: tuple[Defined, ...] = ()
    ) -> bool:
        """False if a stopped pump lies on every way to it."""
        if isinstance(defined, str) or defined in path:
            return True
        path = (*path, defined)
        if defined.kind == "STREAM":
            writers = self.catalog.writers(defined)
            return not writers or any(self._has_rows(each, running, path) for each in writers)
        is_on = defined.kind != "PUMP" or defined in running
        return is_on and all(self._has_rows(each, running, path) for each in self._reads(defined))

    def _add(self, title: str, ends: list[Node], *, is_running: bool) -> dict[object, list[str]]:
        """Returns the stages that each statement became."""
        if not ends:
            return {}
        pipeline = self.migration.add_pipeline(self.source, title)
        nodes = list(Node("", "", inputs=tuple(ends)).upstream())[:-1]
        timed = {each for node in nodes if node.uses_time for each in node.upstream()}
        names: dict[Node, str] = {}
        places: dict[object, list[str]] = {}
        for node in nodes:
            names[node] = pipeline.stage_name(node.title)
            inputs = [names[each] for each in node.inputs]
            config = _config(node, inputs, is_timed=node in timed)
            pipeline.stages.append(
                Stage(names[node], node.type, list(dict.fromkeys(inputs)), config, node.description)
            )
            for part in node.parts:
                places.setdefault(part, []).append(f"{pipeline.name}/{names[node]}")
        self._keep_errors(pipeline)
        job = self.migration.add_job(self.source, pipeline)
        if not is_running:
            job.spec["state"] = "Stopped"
            self.source.note(
                job.name, f"the script does not start its pumps; `headrace start {job.name}` does"
            )
        return places

    def _keep_errors(self, pipeline: Pipeline) -> None:
        """In place of the error stream: a bad row stops nothing."""
        if all(each.type == UNSUPPORTED for each in pipeline.stages):
            return
        config: dict[str, Json] = {"path": f"errors/{pipeline.name}"}
        self.source.note(
            pipeline.name, f"rows that fail are written to {config['path']}, as its error stream"
        )
        if claim := self.given.volume:
            config["connection"] = self.migration.volume(claim)
        pipeline.stages.append(
            Stage(pipeline.stage_name("error-stream"), "files.write", ["*.errors"], config)
        )


def _config(node: Node, inputs: list[str], *, is_timed: bool) -> dict[str, Json]:
    config = dict(node.config)
    if node.type == UNSUPPORTED:
        return config
    if node.type == "sql":
        for mark, name in zip(INPUTS, inputs, strict=False):
            config["query"] = config["query"].replace(mark, quoted(input_name(name)))
    if is_timed and not inputs:
        # The time of arrival goes on while nothing arrives.
        config.setdefault("eventTime", {"idleAfter": "1s"})
    escaped: dict[str, Json] = escaped_throughout(config)
    return escaped
