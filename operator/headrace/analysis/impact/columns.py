"""Judges each use of a column by what has become of the handovers that it depends on.

A use is held against what its writers will write. Where it also meets what they wrote earlier, it is held
against that too: see `rereading`.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

from headrace.analysis.discovery import Access
from headrace.analysis.impact.findings import EARLIER_DATA, Affected, Finding, change_name, for_whom
from headrace.analysis.impact.handovers import Handovers
from headrace.analysis.impact.rereading import config_behind, reads_again
from headrace.analysis.impact.retyping import (
    TEXT,
    Change,
    Verdict,
    still_inferred,
    still_suits_any_code,
    still_works,
    still_works_inside,
)
from headrace.analysis.lineage import Column, Columns, Deployment, Mark, Use
from headrace.analysis.lineage.flows import StageTrace
from headrace.analysis.lineage.tasks import TaskTrace, TaskUse
from headrace.analysis.lineage.types import Types, family
from headrace.plugin.config import DestinationConfig, OriginConfig, does_only, operations_in
from headrace.plugin.contract import Scan
from headrace.sql import relational
from headrace.sql.fields import fields_named


class _Hit(NamedTuple):
    code: str
    handover: Mark
    # For a breaking change: the verb in its name.
    verb: str = ""


_Hits = Iterator[tuple[_Hit, Affected]]
_LATE = "LateColumn"
_CLASH = "ColumnClash"


def column_findings(
    handovers: Handovers,
    after: Mapping[str, Deployment],
    rereaders: Mapping[tuple[str, str], Sequence[Access]],
) -> Iterator[Finding]:
    affected: dict[_Hit, dict[Affected, None]] = {}
    for hit, victim in _Uses(handovers, after, rereaders).hits():
        # A Job that stays as it is can only have lost or gained a writer, which is told by itself.
        if hit.handover.job in handovers.changed:
            affected.setdefault(hit, {})[victim] = None
    for (code, handover, verb), victims in sorted(affected.items()):
        yield Finding(
            severity="Breaking" if verb else "Warning" if code == _LATE else "Unknown",
            code=code,
            job=handover.job,
            message=_message(code, handover, handovers),
            dataset=handover.place,
            column=handovers.old(handover).name or None,
            affected=list(victims),
            name=change_name(after[handover.job].subject, verb, handover.name) if verb else None,
        )


@dataclass
class _Uses:
    handovers: Handovers
    after: Mapping[str, Deployment]
    rereaders: Mapping[tuple[str, str], Sequence[Access]]

    def hits(self) -> _Hits:
        handovers = self.handovers
        for use in handovers.after.uses:
            needed = () if use.requirement and use.requirement.is_optional else use.columns
            lost = [each for column in needed for each in self._losses(use, column)]
            retypings = self._retypings_for_task(use) if isinstance(use, TaskUse) else self._retypings(use)
            yield from lost or [
                *(list(self._blankings(use)) or retypings),
                *(x for each in needed for x in self._gains(use, each)),
            ]
        yield from self._inferences()
        yield from self._clashes()
        for stage in handovers.after.stages:
            reaching = {each for columns in stage.swallowed for each in handovers.within(columns)}
            whom = for_whom(stage.used_by) if isinstance(stage, TaskTrace) else ""
            guess = Affected(
                job=stage.job, stage=stage.stage, how=f"may use it{whom}: its columns cannot be known"
            )
            for applies in (handovers.is_lost, partial(self._may_mind_type, stage), handovers.is_obscured):
                yield from ((_Hit("UnknownUse", each), guess) for each in handovers.first(reaching, applies))
            reaching = {each for columns in stage.taken_whole for each in handovers.within(columns)}
            guess = guess.but(how="may depend on which columns there are, or on their order")
            for applies in (handovers.is_gained, handovers.is_moved) if self._is_old(stage) else ():
                yield from ((_Hit("UnknownUse", each), guess) for each in handovers.first(reaching, applies))

    def _may_mind_type(self, stage: StageTrace, handover: Mark) -> bool:
        """For a stage that works on every column without naming it."""
        handovers = self.handovers
        if not handovers.is_surely_retyped(handover):
            return False
        if isinstance(stage, TaskTrace):
            return True
        config = self.after[stage.job].resolved[0].nodes[stage.stage].config
        old, new = handovers.old(handover), handovers.new(handover)
        if does_only(config, relational.Flatten):
            return not all(each.type and family(each.type) != "STRUCT" for each in (old, new))
        if does_only(config, relational.Distinct):
            # The same values in another type still tell the same records apart.
            forms = {(each.identity, each.masking(), each.unnested, each.is_blank) for each in (old, new)}
            return len(forms) > 1 or handovers.is_recomputed(handover)
        return True

    def _clashes(self) -> _Hits:
        for stage in self.handovers.after.stages:
            ways = [(x, True, f"makes a column '{x.name}' of its own") for x in stage.in_the_way if x.present]
            for one, other, name in stage.rivals if self._is_old(stage) else ():
                if self.handovers.was_there(other, name):
                    ways.append((one.get(name), True, f"takes '{name}' from another input"))
                elif other.get(name).present and (stage.refuses_rivals or self._passes_unnamed(stage.job)):
                    how = f"may get '{name}' from another input too, whose columns are not declared"
                    ways.append((one.get(name), False, how))
            for column, is_sure, how in ways:
                own = (each for each in column.marks("Written") if each.name == column.name.lower())
                for each in self.handovers.first(list(own), self.handovers.is_gained):
                    hit = _Hit(_CLASH, each, "add") if is_sure else _Hit("UnknownUse", each)
                    yield hit, Affected(job=stage.job, stage=stage.stage, how=how)

    def _passes_unnamed(self, job: str) -> bool:
        """Whether a column that the Job does not name may reach a destination, or bear on what does."""
        lineage = self.handovers.after
        stages = (each for each in lineage.stages if each.job == job)
        ends = [columns for (its, _), columns in lineage.destinations.items() if its == job]
        ends += [columns for each in stages for columns in (*each.swallowed, *each.taken_whole)]
        named = (x for use in lineage.uses if use.job == job for x in use.columns)
        return any(each.others.present for each in ends) or any(each.is_optional for each in named)

    def _is_old(self, stage: StageTrace) -> bool:
        """A new stage is written for the new columns."""
        return (stage.job, stage.stage) in self._old_stages

    @cached_property
    def _old_stages(self) -> set[tuple[str, str]]:
        return {(each.job, each.stage) for each in self.handovers.before.stages}

    def _inferences(self) -> _Hits:
        """An origin that infers a column's type depends on it, even if its Job only passes the column on."""
        handovers = self.handovers
        known = {(each.reader.job, each.reader.stage, each.system) for each in handovers.before.feeds}
        for reader, system, writers in handovers.after.feeds:
            scan = (
                _inferring_scan(reader, self.after) if (reader.job, reader.stage, system) in known else None
            )
            for job in sorted({each.job for each in writers}) if scan else ():
                # One that reads everything infers anew in each run.
                is_anew = reads_again(reader, self.after) and reader not in self.rereaders.get(
                    (job, system), ()
                )
                for name in handovers.after.outputs.get((job, system), Columns()).known:
                    if scan and not fields_named(name, [*scan.types, *scan.excluded]):
                        handover = Mark("Written", job, system, name)
                        hits = [] if is_anew else list(self._inferred(reader, handover))
                        yield from hits or self._taken_for_a_number(reader, handover)

    def _taken_for_a_number(self, reader: Access, handover: Mark) -> _Hits:
        """CSV does not say which columns are text, so `1.10` may come back as 1.1."""
        handovers = self.handovers
        old, new = handovers.old(handover), handovers.new(handover)
        was_text = old.present and old.type == "VARCHAR" and old.stored_as in ("All", "Json")
        if not (
            was_text and new.present and (new.stored_as, new.type, new.text_of) == ("Csv", None, "VARCHAR")
        ):
            return
        if new.constant and not any(map(str.isdigit, new.constant)):
            return
        lineage = handovers.after
        ends = [columns for (job, _), columns in lineage.destinations.items() if job == reader.job]
        ends += [x for each in lineage.stages if each.job == reader.job for x in each.swallowed]
        is_used = any(handover in met for (job, _), met in self._met_by.items() if job == reader.job)
        if is_used or any(handover in handovers.within(each) for each in ends):
            how = f"may take text in '{new.name}' for a number. Give it a type in columnTypes"
            yield _retyped(handover, None), Affected(job=reader.job, stage=reader.stage or "", how=how)

    def _inferred(self, reader: Access, handover: Mark) -> _Hits:
        handovers = self.handovers
        old, new = handovers.old(handover), handovers.new(handover)

        def differs(each: Mark) -> bool:
            return handovers.is_retyped(each) or handovers.is_replaced(each)

        # No type is settled for a new column, and none is asked of one that has gone.
        if not differs(handover) or handovers.is_gained(handover) or handovers.is_lost(handover):
            return
        if not (verdict := still_inferred(self._change(new, handover))):
            settled = old.type or "of another shape"
            how = f"has inferred that '{new.name}' is {settled}. Give it a type in columnTypes"
            for each in handovers.first({handover, *new.history}, differs):
                yield _retyped(each, verdict), Affected(job=reader.job, stage=reader.stage or "", how=how)

    def _losses(self, use: Use, column: Column) -> _Hits:
        handovers = self.handovers
        lost = handovers.first(column.history, handovers.is_lost)
        for each in (each for each in lost if not self._takes_either(use, each)):
            indirectly = "" if each.name == column.name.lower() else ", which comes from it"
            yield _Hit("ColumnDropped", each, "drop"), _affected(use, f"uses '{column.name}'{indirectly}")
        for each in () if lost else handovers.first(column.history, handovers.is_obscured):
            cause = each if handovers.has_lost_a_side(each) else each._replace(name="")
            yield _Hit("UnknownColumns", cause), _affected(use, f"uses '{column.name}'")

    def _takes_either(self, use: Use, lost: Mark) -> bool:
        """Whether the stage also reads a new column from there, and the old one is said to be optional."""
        if isinstance(use, TaskUse):
            return False
        met = self._met_by[use.job, use.stage]
        if not any(self._is_optional(job, lost.name) for job in {use.job, *(each.job for each in met)}):
            return False
        return any(each[:3] == lost[:3] and self.handovers.is_gained(each) for each in met)

    def _gains(self, use: Use, column: Column) -> _Hits:
        """What was written earlier lacks a new column."""
        handovers = self.handovers
        if not any(handovers.is_gained(each) for each in self._read_again(use, column)):
            return
        is_optional = any(self._is_optional(job, column.name) for job in _jobs_on_the_way(use, column))
        for each in handovers.first(column.history, handovers.is_gained):
            # A task has no optionalFields by which to say that it takes both names.
            lost = [] if isinstance(use, TaskUse) else handovers.lost_beside(each)
            if not self._met_by[use.job, use.stage].isdisjoint(lost):
                continue
            how = f"uses '{column.name}', which the earlier data lacks"
            if lost and not (is_optional or self._is_optional(use.job, each.name)):
                both = f"coalesce({handovers.new(each).name}, {handovers.old(lost[0]).name})"
                how += f". Use {both}, and list both in optionalFields"
                yield _Hit(EARLIER_DATA, lost[0], "drop"), _affected(use, how)
            else:
                yield _Hit(_LATE, each), _affected(use, how)

    def _blankings(self, use: Use) -> _Hits:
        """A column that is set to a constant can be carried on, but no longer tells records apart."""
        for column in use.columns:
            own = [x for x in column.marks("Written") if self.handovers.new(x).identity & column.identity]
            for each in self.handovers.first(own, self.handovers.is_blanked):
                if not self._only_carries(use):
                    yield _retyped(each, False), _affected(use, f"needs the values of '{column.name}'")
            for each in self.handovers.first(own, self.handovers.is_made_constant):
                if isinstance(use, TaskUse):
                    yield _retyped(each, False), _affected(use, f"needs the values of '{column.name}'")
                elif self._is_key(use, column):
                    yield _retyped(each, False), _affected(use, f"tells records apart by '{column.name}'")

    def _is_key(self, use: Use, column: Column) -> bool:
        config = self.after[use.job].resolved[0].nodes[use.stage].config
        write = config.table_write(None) if isinstance(config, DestinationConfig) else None
        keys = [x for each in operations_in(config, relational.Aggregate) for x in each.group_by]
        keys += write.keys if write else ()
        return bool(fields_named(column.name, keys) or (use.requirement and use.requirement.kind == "Key"))

    def _only_carries(self, use: Use) -> bool:
        if isinstance(use, TaskUse):
            return False
        node = self.after[use.job].resolved[0].nodes[use.stage]
        config, required = node.config, node.guards.model.required_fields if node.guards.model else []
        if any(fields_named(each.name, required) for each in use.columns):
            return False
        carrying = (relational.Project, relational.Rename, relational.Drop, relational.Mask)
        is_carrier = isinstance(config, OriginConfig) or any(operations_in(config, x) for x in carrying)
        return is_carrier and not (use.expression or use.requirement)

    def _retypings_for_task(self, use: TaskUse) -> _Hits:
        for column in use.columns:
            for each in self.handovers.first(column.unchanged_since, self.handovers.may_differ):
                verdict = self.handovers.is_gained(each) or still_suits_any_code(self._change(column, each))
                if not verdict:
                    yield _retyped(each, verdict), _affected(use, f"uses '{column.name}'")

    def _retypings(self, use: Use) -> _Hits:
        if not (use.expression or use.converted_to or use.requirement):
            return
        changes = {
            (column, each): self._change(column, each)
            for column in use.columns
            for each in self.handovers.first(column.unchanged_since, self.handovers.may_differ)
        }
        types = {column.name: column.type for column in use.columns}
        before = types | {each.name: each.old.type for each in changes.values()}
        after = types | {each.name: each.new.type for each in changes.values()}
        peers = self._peers(use)
        for (column, each), change in changes.items():
            how = _how(use, column.name)
            if not (verdict := still_works(use, change, (before, after), peers)):
                yield _retyped(each, verdict), _affected(use, how)
            elif self._in_earlier_files(use, column) and _fails_on_earlier(
                use, change, (after, before), peers
            ):
                yield _Hit(EARLIER_DATA, each, "retype"), _affected(use, f"{how}, also in the earlier data")
        for column in (each for each in use.columns if each.type in TEXT):
            # A reader that takes a column as JSON has declared nothing of what is in it.
            behind = {
                each
                for each in column.marks("Written")
                if self.handovers.new(each).identity & column.identity
            }
            for each in self.handovers.first(behind - column.unchanged_since, self.handovers.may_differ):
                if not (verdict := still_works_inside(use, self._change(column, each), peers)):
                    yield _retyped(each, verdict), _affected(use, _how(use, column.name))

    def _change(self, column: Column, handover: Mark) -> Change:
        handovers = self.handovers
        old, new = handovers.old(handover), handovers.new(handover)
        is_replaced = handovers.is_replaced(handover) and not handovers.is_gained(handover)
        return Change(column.name, old, new, handovers.is_recomputed(handover), is_replaced)

    def _peers(self, use: Use) -> list[Column]:
        """The keys of the stage's other inputs that this one is matched with."""
        own = use.requirement
        if own is None or own.kind != "Key":
            return []
        others = (each for each in self._by_stage[use.job, use.stage] if each is not use and each.requirement)
        return [
            each.columns[0]
            for each in others
            if each.requirement and each.requirement.is_key_at(own.position)
        ]

    def _read_again(self, use: Use, column: Column) -> list[Mark]:
        """The handovers on its way at which earlier data is read again."""
        jobs = _jobs_on_the_way(use, column)
        return [
            mark
            for mark in column.marks("Written")
            if mark.name and any(each.job in jobs for each in self.rereaders.get((mark.job, mark.place), ()))
        ]

    def _in_earlier_files(self, use: Use, column: Column) -> bool:
        """A database converts the rows that it has when a column's type changes."""
        readers = (x for each in self._read_again(use, column) for x in self.rereaders[each.job, each.place])
        return any(each.dataset.layout for each in readers)

    def _is_optional(self, job: str, name: str) -> bool:
        return job in self.after and name.lower() in map(str.lower, self.after[job].pipeline.optional_fields)

    @cached_property
    def _by_stage(self) -> dict[tuple[str, str], list[Use]]:
        return {(each.job, each.stage): each.uses for each in self.handovers.after.stages}

    @cached_property
    def _met_by(self) -> dict[tuple[str, str], set[Mark]]:
        """For each stage, the handovers that go into anything that it uses."""
        return {
            key: {
                mark
                for use in uses
                for column in use.columns
                for mark in column.history
                if mark.kind == "Written"
            }
            for key, uses in self._by_stage.items()
        }


def _inferring_scan(reader: Access, deployments: Mapping[str, Deployment]) -> Scan | None:
    config, layout = config_behind(reader, deployments), reader.dataset.layout
    scan = config.table_scan(reader.dataset.table) if isinstance(config, OriginConfig) else None
    return scan if scan and scan.columns is None and layout and layout.infers_types else None


def _fails_on_earlier(use: Use, change: Change, types: tuple[Types, Types], peers: Sequence[Column]) -> bool:
    are_known = bool(change.old.type and change.new.type)
    return are_known and still_works(use, change.reversed(), types, peers) is False


def _jobs_on_the_way(use: Use, column: Column) -> set[str]:
    return {use.job, *(each.job for each in column.marks("Written"))}


def _retyped(handover: Mark, verdict: Verdict) -> _Hit:
    return _Hit("UnknownType", handover) if verdict is None else _Hit("ColumnRetyped", handover, "retype")


def _how(use: Use, name: str) -> str:
    if use.requirement:
        return use.requirement.in_words(name)
    return f"evaluates {use.expression}" if use.expression else f"reads '{name}' as {use.converted_to}"


def _affected(use: Use, how: str) -> Affected:
    whom = for_whom(use.used_by) if isinstance(use, TaskUse) else ""
    return Affected(job=use.job, stage=use.stage, how=how + whom)


def _message(code: str, handover: Mark, handovers: Handovers) -> str:
    old, new, job, place = handovers.old(handover), handovers.new(handover), handover.job, handover.place
    if code in ("UnknownColumns", "UnknownUse") and handovers.has_lost_a_side(handover):
        what = f"'{old.name}'" if old.name else "some columns"
        return f"{job} no longer takes {what} from one input of a join, and the others declare no columns"
    if code == "UnknownColumns" or (handovers.is_obscured(handover) and code == "UnknownUse"):
        stage = next(
            (each.place for each in (*new.marks("Opaque"), *old.marks("Opaque")) if each.job == job), None
        )
        where = f"its stage {stage}" if stage else "one of its stages" if stage is None else "its task"
        return f"{job} changes, and the columns that {where} passes on to {place} cannot be known"
    if not handover.name:
        return f"{job} now writes only the columns that it names to {place}"
    if code == _CLASH or (code == "UnknownUse" and handovers.is_gained(handover)):
        return f"{job} now writes '{new.name}' to {place}"
    if code == "UnknownUse" and handovers.is_moved(handover) and not handovers.is_retyped(handover):
        return f"{job} now writes '{new.name}' to {place} in another position"
    if code == _LATE:
        return (
            f"{job} now writes '{new.name}' to {place}, where what it wrote earlier stays and is read again"
        )
    stays = ", and what it wrote earlier stays and is read again" * (code == EARLIER_DATA)
    if handovers.is_blanked(handover) or handovers.is_made_constant(handover):
        return f"{job} now writes '{old.name}' to {place} with the same value in each record"
    if not handovers.is_lost(handover):
        if old.type == new.type:
            how = (
                "in a form that keeps other types" if old.stored_as != new.stored_as else "with other values"
            )
            how = "from another column" if handovers.is_replaced(handover) else how
            return f"{job} now writes '{old.name}' to {place} {how}"
        was = f", not {old.type}" if old.type else ""
        now = new.type or "whatever type the data has"
        return f"{job} now writes '{old.name}' to {place} as {now}{was}{stays}"
    successor = handovers.successor(handover)
    renamed = f" (it is now '{successor}')" if successor else ""
    return f"{job} no longer writes '{old.name}' to {place}{renamed}{stays}"


def missing_columns(handovers: Handovers) -> Iterator[Finding]:
    """What a Job would newly ask for in vain, without another Job having taken it away. That only warns."""
    missing_already = {
        (use.job, column.name.lower())
        for use in handovers.before.uses
        for column in use.columns
        if not column.present
    }
    made = _made_by_job(handovers)
    found: dict[tuple[str, str], dict[Affected, None]] = {}
    for use in handovers.after.uses:
        for column in () if use.requirement and use.requirement.is_optional else use.columns:
            name = column.name.lower()
            # An origin that declares a column says that the outside has it.
            was_made = (use.job, name) in made and (use.job, use.stage) not in handovers.origins
            is_gone = not column.present or (was_made and name in handovers.phantoms(column))
            is_news = (use.job, name) not in missing_already
            if is_gone and is_news and not handovers.first(column.history, handovers.is_lost):
                found.setdefault((use.job, column.name), {})[_affected(use, "uses it")] = None
    for (job, name), users in found.items():
        message = f"{job} needs '{name}', which nothing before it is known to provide"
        yield Finding(
            severity="Warning",
            code="MissingColumn",
            job=job,
            message=message,
            column=name,
            affected=list(users),
        )


def _made_by_job(handovers: Handovers) -> set[tuple[str, str]]:
    used = (column for use in handovers.before.uses for column in use.columns)
    return {(mark.job, mark.name) for column in used for mark in column.marks("Made")}
