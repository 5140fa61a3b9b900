"""Finds columns that a mask or a drop hid, and of which a destination would now get more."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

from headrace.analysis.compile import stage_digest
from headrace.analysis.discovery import TASK_STAGE, Access, Flow, job_id, job_names
from headrace.analysis.impact.findings import UNMASKED, Affected, Finding, change_name
from headrace.analysis.lineage import Deployment, feeds_in
from headrace.analysis.lineage.types import spelled
from headrace.analysis.redaction import redactions
from headrace.api.job import Failure
from headrace.api.model import digest
from headrace.api.plan import ERRORS, Lane
from headrace.edits.exposure import (
    ANYWHERE,
    NOWHERE,
    UNNAMED,
    Exposure,
    Hiding,
    Subject,
    beyond,
    counted,
    follow,
    hidings,
    is_other_member,
    keep_lists,
    member_lists,
    sources,
)
from headrace.edits.outline import Outline, OutlinedStage, reads, tables_told_apart, upstream
from headrace.plugin.config import DestinationConfig, OriginConfig, StageConfig
from headrace.sql.casts import is_number
from headrace.sql.disclosure import is_extreme
from headrace.sql.fields import FieldSet, lowered
from headrace.sql.flow import ColumnFlow
from headrace.stages.connectors.files.config import FilesRead
from headrace.stages.processors.lookup.config import Lookup

_NO_SUCH_FIELD = ("MaskMatchesNothing", "ColumnNotFound")


class _TaskRead(StageConfig):
    """Hands a task all that there is in a System, whichever columns it says that it needs."""

    def column_flow(self) -> ColumnFlow:
        return ColumnFlow()


def _stage_of(access: Access, system: str) -> str:
    """A task is one stage of unknown code that writes, after a stage for each System that it reads."""
    is_task_read = access.stage == TASK_STAGE and not access.writes
    return f"{access.job}/{system if is_task_read else access.stage}"


@dataclass
class _Side:
    """The Jobs before a change, or after it. Stages are named JOB/STAGE."""

    deployments: Mapping[str, Deployment]
    flow: Flow
    _stages: dict[str, Outline] = field(default_factory=dict)

    def outline(self, job: str) -> Outline:
        """The Job's stages, and those of other Jobs that feed them."""
        feeding = {job, *job_names(self.flow.upstream(job_id(job)))} & self.deployments.keys()
        whole = {
            name: each for one in sorted(feeding, key=self.place) for name, each in self._own(one).items()
        }
        return upstream(whole, self._own(job))

    def destinations(self, job: str) -> list[str]:
        if self.deployments[job].job.spec.task:
            return [f"{job}/{TASK_STAGE}"]
        return [name for name, each in self._own(job).items() if isinstance(each.config, DestinationConfig)]

    def failures(self, job: str) -> list[Failure]:
        return self.deployments[job].job.status.failures

    def place(self, job: str) -> int:
        return self._order.get(job, 0)

    @cached_property
    def systems(self) -> dict[str, set[str]]:
        """What each stage reads or writes."""
        found: dict[str, set[str]] = {}
        for system, accesses in (*self.flow.readers.items(), *self.flow.writers.items()):
            for each in accesses:
                found.setdefault(_stage_of(each, system), set()).add(system)
        return found

    def sharing(self, stages: Collection[str], systems: Collection[str]) -> list[str]:
        return [name for name in stages if not self.systems.get(name, set()).isdisjoint(systems)]

    @cached_property
    def _order(self) -> dict[str, int]:
        names = (name for group in self.flow.in_order() for name in job_names(group))
        return {name: index for index, name in enumerate(names)}

    @cached_property
    def _writers(self) -> dict[str, list[Lane]]:
        found: dict[str, list[Lane]] = {}
        for reader, system, writers in feeds_in(self.flow):
            earlier = (each for each in writers if self.place(each.job) < self.place(reader.job))
            found.setdefault(_stage_of(reader, system), []).extend(
                Lane(f"{each.job}/{each.stage}") for each in earlier if each.job in self.deployments
            )
        return found

    def _own(self, job: str) -> Outline:
        if job not in self._stages:
            self._stages[job] = {each.name: each for each in self._outlined(job)}
        return self._stages[job]

    def _outlined(self, job: str) -> Iterator[OutlinedStage]:
        deployment = self.deployments[job]
        if task := deployment.job.spec.task:
            origins = sorted(name for name in self._writers if name.startswith(f"{job}/")) or [f"{job}/*"]
            for name in origins:
                yield OutlinedStage(name, list(dict.fromkeys(self._writers.get(name, []))), _TaskRead(), name)
            code = digest(task.but(reads=[], writes=[]).dump())
            yield OutlinedStage(f"{job}/{TASK_STAGE}", list(map(Lane, origins)), None, code)
            return
        graph, values = deployment.resolved
        covered = {} if deployment.pipeline.error_records == "Full" else redactions(graph)
        for name, node in graph.nodes.items():
            lanes = [Lane(f"{job}/{lane.stage}", lane.name) for lane in graph.inputs[name]]
            yield OutlinedStage(
                f"{job}/{name}",
                list(dict.fromkeys(self._writers.get(f"{job}/{name}", []))) if node.is_origin else lanes,
                node.config,
                stage_digest(node.stage, values),
                values,
                node.guards.options.get("runIf"),
                FieldSet.load(covered[name]) if covered else None,
            )


class _Version:
    """One Job as its Checkpoints or its plan have it, where only its options tell what a stage accesses."""

    def __init__(self, job: str, outline: Outline) -> None:
        self._stages = {
            f"{job}/{name}": replace(
                each,
                name=f"{job}/{name}",
                inputs=[Lane(f"{job}/{lane.stage}", lane.name) for lane in each.inputs],
            )
            for name, each in outline.items()
        }
        self.systems = {name: {each.digest} for name, each in self._stages.items()}

    def outline(self, _job: str) -> Outline:
        return self._stages

    def destinations(self, _job: str) -> list[str]:
        return [name for name, each in self._stages.items() if isinstance(each.config, DestinationConfig)]

    def failures(self, _job: str) -> list[Failure]:
        return []

    def sharing(self, stages: Collection[str], systems: Collection[str]) -> list[str]:
        return [name for name in stages if name in self._stages and self._stages[name].digest in systems]


def unmasked_since(
    job: str, pipeline: str, versions: tuple[Outline, Outline], allowed: Collection[str]
) -> list[Finding]:
    """What a Job would show that it hid when it last ran, unless all of that is allowed."""
    old, new = (_Version(job, each) for each in versions)
    found: dict[str, tuple[Hiding, dict[Affected, None]]] = {}
    for hiding, leak in _Comparison(old, job, new, job, is_successor=True).leaks():
        found.setdefault(hiding.field, (hiding, {}))[1][leak] = None
    findings = [_finding(job, pipeline, hiding, leaks, breaks=True) for hiding, leaks in found.values()]
    findings = [each.but(excused_by="Annotation") if each.name in allowed else each for each in findings]
    return findings if any(each.blocks for each in findings) else []


def unmasked_columns(
    before: Mapping[str, Deployment],
    after: Mapping[str, Deployment],
    flows: tuple[Flow, Flow],
    changed: Collection[str],
) -> Iterator[Finding]:
    old, new = _Side(before, flows[0]), _Side(after, flows[1])
    reached = {*changed, *job_names(new.flow.downstream(*map(job_id, changed)))} & after.keys()
    found: dict[tuple[str, str, bool], tuple[Hiding, dict[Affected, None]]] = {}
    for job in sorted(reached, key=new.place):
        feeding = [job, *job_names(new.flow.upstream(job_id(job)))]
        for model, is_successor in _models(job, old, new).items():
            for hiding, leak in _Comparison(old, model, new, job, is_successor).leaks():
                # What one Job lets out is its doing, however many others pass it on.
                told = (each for each in feeding if (each, hiding.field, is_successor) in found)
                cause = next(told, None) or next((each for each in feeding if each in changed), job)
                found.setdefault((cause, hiding.field, is_successor), (hiding, {}))[1][leak] = None
    for (job, column, breaks), (hiding, leaks) in sorted(found.items()):
        if breaks or (job, column, True) not in found:
            yield _finding(job, after[job].subject, hiding, leaks, breaks=breaks)


def _finding(job: str, pipeline: str, hiding: Hiding, leaks: Iterable[Affected], *, breaks: bool) -> Finding:
    column, place = hiding.field, hiding.stage.partition("/")[0]
    was = "masked" if hiding.is_mask else "left out"
    message = f"'{column}' was {was} in {place}, and more of it would now reach a destination"
    if column == UNNAMED:
        column, message = (
            "*",
            f"a list of columns in {place} left out every other column, and they would now get through",
        )
    return Finding(
        severity="Breaking" if breaks else "Warning",
        code=UNMASKED,
        job=job,
        message=message,
        column=column,
        affected=list(leaks),
        name=change_name(pipeline, "unmask", column) if breaks else None,
    )


def _models(job: str, old: _Side, new: _Side) -> dict[str, bool]:
    """The earlier Jobs that tell what this one should hide, each with whether it takes their place."""

    def newly(now: Flow, then: Flow, side: str) -> set[str]:
        found = set()
        for system, accesses in getattr(now, side).items():
            earlier = {each.job for each in getattr(then, side).get(system, ())}
            if job not in earlier and any(each.job == job for each in accesses):
                found |= earlier
        return found & old.deployments.keys()

    readers, writers = (newly(new.flow, old.flow, side) for side in ("readers", "writers"))
    models = {name: name in writers or name not in new.deployments for name in sorted(readers)}
    models |= dict.fromkeys(sorted(writers - new.deployments.keys()), True)
    return models | ({job: True} if job in old.deployments else {})


@dataclass
class _Comparison:
    """What one Job would write, against what an earlier one hid."""

    old: _Side | _Version
    model: str
    new: _Side | _Version
    job: str
    is_successor: bool

    def leaks(self) -> Iterator[tuple[Hiding, Affected]]:
        for table in tables_told_apart(self._before, self._after):
            for subject, (hiding, is_masked) in self._hidden(table).items():
                if self._is_corrected(hiding, table):
                    continue
                for name, exposure in self._shown(subject, table, hiding, is_masked):
                    stage = name.partition("/")[2]
                    yield hiding, Affected(job=self.job, stage=stage, how=_how(exposure, hiding))
            if self.is_successor and reads(self._before, table):
                yield from self._no_longer_kept_out(table)
                yield from self._more_members(table)

    def _more_members(self, table: str | None) -> Iterator[tuple[Hiding, Affected]]:
        """A list of a struct's members is like a list of columns."""

        def is_entire(way: Exposure) -> bool:
            return way.shows and way.has_all_members and way.is_whole and not way.covers

        for hiding in member_lists(self._before, table):
            found = sources(self._before, hiding.stage, hiding.field, table, hiding.part)
            for subject in sorted(each.subject for each in found if each.is_itself):
                was, now = follow(self._before, subject, table), follow(self._after, subject, table)
                for name in self.new.destinations(self.job):
                    there = [each for one in self._predecessors(name) for each in was[one]]
                    listed = {x.origin for x in there if not x.has_all_members}
                    listed -= {x.origin for x in there if is_entire(x)}
                    if any(is_entire(each) and each.origin in listed for each in now[name]):
                        how = "writes all of its members"
                        yield hiding, Affected(job=self.job, stage=name.partition("/")[2], how=how)

    def _no_longer_kept_out(self, table: str | None) -> Iterator[tuple[Hiding, Affected]]:
        """To list a column in a keep is to publish it knowingly. To take the list away is not."""
        before, after = self._before, self._after
        if not (keeper := next((stage for stage, _ in keep_lists(before, table)), None)):
            return
        flows = (flow for each in before.values() if not each.inputs for _, flow in each.flows(table))
        declared = {name for flow in flows if flow for name in lowered(flow.copied | flow.used)}
        lists = (names for stage, names in keep_lists(after, table) if not after[stage].is_origin)
        listed = {name for names in lists for name in names}
        for subject in map(Subject, sorted({UNNAMED, *declared} - listed)):
            was, now = follow(before, subject, table), follow(after, subject, table)
            kept_out = {
                each.origin
                for stage, _ in keep_lists(before, table)
                for lane in before[stage].inputs
                for each in was[lane.stage]
                if each.field == subject.name and not each.covers
            }
            kept_out |= {
                stage
                for stage, names in keep_lists(before, table)
                if not before[stage].inputs and subject.name not in names
            }
            for name in self.new.destinations(self.job):
                there = [each for one in self._predecessors(name) for each in was[one]]
                had_none = all(each.field != subject.name for each in there)
                is_behind = any(each.origin in kept_out for each in there)
                shown = (each for each in now[name] if each.field == subject.name and not each.covers)
                if had_none and is_behind and any(self._stands_for(x.origin, kept_out, there) for x in shown):
                    affected = Affected(job=self.job, stage=name.partition("/")[2], how="writes them")
                    yield Hiding(keeper, UNNAMED, is_mask=False), affected

    def _is_corrected(self, hiding: Hiding, table: str | None) -> bool:
        """Whether the Job fails because there is no such field, and the stage now hides another instead."""
        failures = self.old.failures(self.model)
        if not any(
            each.reason in _NO_SUCH_FIELD and f"'{hiding.field}'" in each.message.lower() for each in failures
        ):
            return False
        old, new = (
            {each for each in hidings(outline, table) if each.stage == hiding.stage}
            for outline in (self._before, self._after)
        )
        return hiding not in new and len(new) >= len(old)

    def _shown(
        self, subject: Subject, table: str | None, hiding: Hiding, is_masked: bool
    ) -> Iterator[tuple[str, Exposure]]:
        was, now = follow(self._before, subject, table), follow(self._after, subject, table)
        origins = {each.origin for each in was[hiding.stage]}
        if lookups := self._rereading(self.new, self._after, origins):
            was = follow(self._before, subject, table, self._rereading(self.old, self._before, origins))
            now = follow(self._after, subject, table, lookups)
        everywhere = [each for one in self.old.destinations(self.model) for each in was[one]]
        for name in self.new.destinations(self.job):
            allowed = there = [each for one in self._predecessors(name) for each in was[one]]
            if all(each.field == NOWHERE for each in there):
                # A destination that had none of it may have what was good enough elsewhere.
                allowed = [each for ways in was.values() for each in ways if each.covers]
                allowed += [each for each in everywhere if not there and (each.via or not is_masked)]
            shown = [each for each in now[name] if is_masked or each.is_column(subject)]
            if not is_masked:
                extremes = self._extremes_of_number(hiding, table)
                shown = [each for each in shown if extremes.isdisjoint(each.via)]
                allowed = [each for each in allowed if each.is_column(subject)]
            found = beyond(shown, allowed, among=everywhere if is_masked else there, is_strict=is_masked)
            found = [each for each in found if not is_other_member(each, subject, there)]
            # An error record may hold what gets past the mask anyway.
            passing = [each for each in everywhere if each.covers or each.via]
            found = [each for each in found if ERRORS not in each.via or beyond([each], passing)]
            for each in sorted(found, key=lambda each: (each.field, bool(each.covers))):
                if each.origin in lookups or self._stands_for(each.origin, origins, there):
                    yield name, each

    def _extremes_of_number(self, hiding: Hiding, table: str | None) -> set[str]:
        """Of a number that was only counted, the least and the greatest tell no more than the sum may."""
        if hiding not in counted(self._before, table):
            return set()
        stages = upstream(self._after, [hiding.stage]).values() if hiding.stage in self._after else ()
        flows = [(stage, flow) for stage in stages for _, flow in stage.flows(table) if flow]
        types = [x for _, flow in flows for name, x in flow.types.items() if name.lower() == hiding.field]
        if not (types and all(is_number(spelled(each) or "") for each in types)):
            return set()
        return {stage.meaning(x) for stage, flow in flows for _, x in flow.formulas if is_extreme(x)}

    def _rereading(self, side: _Side | _Version, outline: Outline, origins: set[str]) -> list[str]:
        """The lookups that look in what these earlier origins read."""
        read = {place for name in origins if name for place in _places(self._before[name].config)}
        return [
            name
            for name, each in outline.items()
            if each.looks_up
            and (read & _places(each.config) or self.old.sharing(origins, side.systems.get(name, ())))
        ]

    def _hidden(self, table: str | None) -> dict[Subject, tuple[Hiding, bool]]:
        """Of a masked column, nothing more may be shown. Of others, only the column itself counts."""
        found: dict[Subject, tuple[Hiding, bool]] = {}
        before = self._before
        for hiding in (*hidings(before, table), *counted(before, table)) if reads(before, table) else ():
            for subject, is_itself, is_formula in sorted(
                sources(before, hiding.stage, hiding.field, table, hiding.part)
            ):
                if hiding.is_mask and is_itself:
                    found[subject] = hiding, True
                elif self.is_successor and (hiding.is_mask or (is_itself and not is_formula)):
                    found.setdefault(subject, (hiding, False))
        return found

    def _predecessors(self, name: str) -> list[str]:
        """Who wrote where this destination does, or else the stage of its name."""
        earlier = self.old.destinations(self.model)
        same = [
            each for each in earlier if each.partition("/")[2] == name.partition("/")[2] and self.is_successor
        ]
        there = self.old.sharing(earlier, self.new.systems.get(name, ()))
        return [each for each in there if each in same] or there or same

    def _stands_for(self, origin: str, hidden: set[str], there: Iterable[Exposure]) -> bool:
        """Whether an origin's column is the one that was hidden, and does not just have its name."""
        if origin in hidden or self.old.sharing(hidden, self.new.systems.get(origin, ())):
            return True
        if not origin or (origin in self._before and not self._before[origin].inputs):
            return False
        joins_it = any(each.origin in hidden for each in there)
        return self.is_successor and (joins_it or bool(hidden - {"", *self._after}))

    @cached_property
    def _before(self) -> Outline:
        return self.old.outline(self.model)

    @cached_property
    def _after(self) -> Outline:
        return self.new.outline(self.job)


def _places(config: StageConfig | None) -> set[tuple[str | None, str]]:
    """What it reads, by its options alone, since a Checkpoint keeps no Connections."""
    if isinstance(config, Lookup):
        return {(config.table.connection, config.table.name)} if config.table else _places(config.file)
    if isinstance(config, FilesRead):
        return {(config.connection, config.path)}
    tables = config.table_names() if isinstance(config, OriginConfig) else ()
    return {(name, table) for table in tables for name in config.connections()} if config else set()


def _how(exposure: Exposure, hiding: Hiding) -> str:
    if exposure.field == ANYWHERE:
        return "may write it: a stage before the mask changes, and what that does with it cannot be known"
    place = "" if exposure.field == hiding.field else f" in '{exposure.field}'"
    return f"writes it{place}{' under a weaker mask' if exposure.covers else ''}"
