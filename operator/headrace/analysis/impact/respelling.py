"""Finds readers that go by the text of a column whose values keep their meaning, but get another text.

Such a reader runs on, and finds no match or splits one key in two. See `lineage.spellings` for what changes
a text. A reader that only carries the text on is not harmed, and nor is one that meets only the new text.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from headrace import sql
from headrace.analysis.discovery import Access
from headrace.analysis.impact.findings import Affected, Finding, change_name, merged
from headrace.analysis.impact.handovers import Handovers
from headrace.analysis.impact.rereading import keeps_earlier, reads_again
from headrace.analysis.impact.retyping import FOR_ANY_TEXT, TEXT, Verdict, all_of
from headrace.analysis.lineage import Column, Deployment, Mark
from headrace.analysis.lineage.flows import StageTrace
from headrace.analysis.lineage.spellings import (
    Spelling,
    Spellings,
    function_of,
    is_text,
    of_expression,
    of_times,
    operands,
    takes_the_date,
    type_of,
)
from headrace.plugin.config import DestinationConfig, StageConfig, operations_in
from headrace.sql import relational
from headrace.sql.casts import is_number
from headrace.sql.comparisons import is_equality, matched, parts, peers
from headrace.sql.expressions import Node, parse, render, walk
from headrace.sql.queries.query import Query

_RECOMPUTED = Spelling("another formula")
# A time sorts as its date does, but for a value on the very day.
_BY_DAY = ("COMPARE_GREATERTHANOREQUALTO", "COMPARE_LESSTHAN")


def mask_keys(deployment: Deployment) -> dict[str, str]:
    """For each Connection that holds the key of one of its masks, the Secret that this comes from."""
    nodes = deployment.resolved[0].nodes.values() if deployment.pipeline.stages else ()
    names = {each.connection for node in nodes for each in operations_in(node.config, relational.Mask)}
    known = ((name, deployment.connections.get(name)) for name in names if name)
    return {name: repr(each.secrets.get("key")) if each else name for name, each in known}


def respelt_columns(
    handovers: Handovers,
    before: Mapping[str, Deployment],
    after: Mapping[str, Deployment],
    rereaders: Mapping[tuple[str, str], Sequence[Access]],
) -> list[Finding]:
    judge = _Judge(handovers, (before, after), rereaders)
    earlier = {(each.job, each.stage): each for each in handovers.before.stages}
    # A task has no stage, and does not say what it does with a column.
    stages = (each for each in handovers.after.stages if each.stage and (each.job, each.stage) in earlier)
    return merged(x for each in stages for x in judge.findings(earlier[each.job, each.stage], each))


@dataclass
class _Judge:
    handovers: Handovers
    sides: tuple[Mapping[str, Deployment], Mapping[str, Deployment]]
    rereaders: Mapping[tuple[str, str], Sequence[Access]]

    def findings(self, earlier: StageTrace, stage: StageTrace) -> Iterator[Finding]:
        handovers, after = self.handovers, self.sides[1]
        for column in _used(stage):
            causes = [x for x in handovers.first(column.history, self._differs) if x.job in handovers.changed]
            namesakes = [each for each in _used(earlier) if each.name.lower() == column.name.lower()]
            if not (causes and namesakes):
                continue
            old = max(namesakes, key=lambda each: len(each.history & column.history))
            new = self._keyed(column, 1)
            if any(map(self._is_recomputed, causes)):
                new = replace(new, spellings=new.spellings | {_RECOMPUTED})
            reader = _Reader(
                stage,
                after[stage.job].resolved[0].nodes[stage.stage].config,
                self._keyed(old, 0),
                new,
                [self._keyed(each, 1) for each in _used(stage) if each != column],
                is_adapted=not {x.expression for x in stage.uses} <= {x.expression for x in earlier.uses},
                meets_earlier=any(self._readers(stage, column, self.rereaders)),
            )
            is_split = reader.meets_earlier or self._keeps_keys(stage, column)
            if not (verdict := all_of(reader.verdicts(is_split=is_split))):
                yield from (self._finding(each, stage, column, verdict) for each in causes)

    def _differs(self, handover: Mark) -> bool:
        old, new = self._texts(handover)
        is_masked = [any(each.is_mask for each in side) for side in (old, new)]
        # A mask that comes or goes is judged as such.
        if is_masked[0] != is_masked[1] or not (old != new or self._is_recomputed(handover)):
            return False
        handovers = self.handovers
        told_elsewhere = (handovers.is_lost, handovers.is_gained, handovers.is_blanked, handovers.is_obscured)
        return handovers.old(handover).present and not any(each(handover) for each in told_elsewhere)

    def _is_recomputed(self, handover: Mark) -> bool:
        """Whether a mask that stays as it is hides the result of another formula, such as one with a salt."""
        old, new = self._texts(handover)
        return old == new and any(each.is_mask for each in new) and self.handovers.is_recomputed(handover)

    def _texts(self, handover: Mark) -> tuple[Spellings, Spellings]:
        old, new = self.handovers.old(handover), self.handovers.new(handover)
        old, new = self._keyed(old, 0), self._keyed(new, 1)
        # A format that keeps no types has lost the one that was written out.
        is_untyped = "None" in (old.stored_as, new.stored_as)
        return (old.spellings, new.spellings) if is_untyped else (old.as_text, new.as_text)

    def _is_certain(self, handover: Mark) -> bool:
        old, new = self._texts(handover)
        if any(each.is_mask for each in old ^ new):
            return True
        columns = (self.handovers.old(handover), self.handovers.new(handover))
        # Which type a number in JSON or CSV comes back with is inferred.
        is_inferred = columns[1].stored_as != "All" and is_number(columns[1].type or "")
        return not is_inferred and all((each.text_of or each.type) not in (None, *TEXT) for each in columns)

    def _keyed(self, column: Column, side: int) -> Column:
        """With the Secret in place of a Connection's name, which has no bearing on a hash."""
        if not any(each.connection for each in column.spellings):
            return column
        keys = self._keys[side]
        named = (each._replace(connection=keys.get(each.connection or "")) for each in column.spellings)
        return replace(column, spellings=frozenset(named))

    @cached_property
    def _keys(self) -> list[dict[str, str]]:
        return [
            {name: key for x in side.values() for name, key in mask_keys(x).items()} for side in self.sides
        ]

    def _keeps_keys(self, stage: StageTrace, column: Column) -> bool:
        """Whether the keys of earlier runs stay, in the stage's state or in what its Job has written."""
        after, feeds = self.sides[1], dict[tuple[str, str], list[Access]]()
        for reader, system, writers in self.handovers.after.feeds:
            for writer in writers:
                feeds.setdefault((writer.job, system), []).append(reader)
        own = (x for x in after[stage.job].footprint.accesses if x.writes and x.stage == stage.stage)
        is_incremental = not all(reads_again(each, after) for each in self._readers(stage, column, feeds))
        return is_incremental or any(keeps_earlier(each, after) for each in own)

    @staticmethod
    def _readers(
        stage: StageTrace, column: Column, among: Mapping[tuple[str, str], Sequence[Access]]
    ) -> Iterator[Access]:
        """Those through which the column comes to the stage."""
        marks = column.marks("Written")
        jobs = {stage.job, *(each.job for each in marks)}
        return (x for each in marks for x in among.get((each.job, each.place), ()) if x.job in jobs)

    def _finding(self, handover: Mark, stage: StageTrace, column: Column, verdict: Verdict) -> Finding:
        old, new = self.handovers.old(handover), self.handovers.new(handover)
        was, now = old.text_of or old.type, new.text_of or new.type
        is_masked = any(each.is_mask for each in new.as_text)
        how = "masked in another way" if is_masked else f"as {now or 'another type'}"
        how += f", not {was}" if was and not is_masked else ""
        breaks = verdict is False and self._is_certain(handover)
        subject = self.sides[1][handover.job].subject
        return Finding(
            severity="Breaking" if breaks else "Unknown",
            code="ColumnRetyped" if breaks else "UnknownType",
            job=handover.job,
            message=f"{handover.job} now writes '{old.name}' to {handover.place} {how}",
            dataset=handover.place,
            column=old.name or None,
            affected=[Affected(job=stage.job, stage=stage.stage, how=f"goes by the text of '{column.name}'")],
            name=change_name(subject, "retype", handover.name) if breaks else None,
        )


@dataclass
class _Reader:
    """One stage, and one of its columns before and after."""

    stage: StageTrace
    config: StageConfig | None
    old: Column
    new: Column
    others: list[Column]
    # Whether it has new expressions, which are taken to be written for the new text.
    is_adapted: bool
    meets_earlier: bool

    def verdicts(self, *, is_split: bool) -> Iterator[Verdict]:
        """`is_split` says whether a key's new text would stand beside its old one."""
        trees = [parse(each.expression) for each in self.stage.uses if each.expression]
        trees += [Query.of(each.text).tree for each in operations_in(self.config, relational.Query)]
        positions: dict[int, list[Node]] = {}
        for use in self.stage.uses:
            if use.requirement and use.requirement.kind == "Key":
                positions.setdefault(use.requirement.position, []).append(_field(use.columns[0].name))
        keys = [*(x[0] for x in positions.values() if len(x) == 1), *self._keys(), *_grouped(trees)]
        yield not (is_split and any(self._changes(each) and self._is_text(each) for each in keys))
        for one, other in (pair for each in positions.values() for pair in _pairs(each)):
            yield self._still_matches(one, other, spells_numbers=True)
        for node in parts(trees):
            yield from (self._still_matches(_field(x), _field(x)) for x in node.get("using_columns", ()))
            yield from (self._still_compares(node, one, other) for one, other in _pairs(peers(node)))
            if node.get("class") == "FUNCTION":
                yield self._still_reads(node)

    def _keys(self) -> list[Node]:
        write = self.config.table_write(None) if isinstance(self.config, DestinationConfig) else None
        grouped = (x for each in operations_in(self.config, relational.Aggregate) for x in each.group_by)
        return [_field(name) for name in (*grouped, *(write.keys if write else ()))]

    def _still_compares(self, comparison: Node, one: Node, other: Node) -> Verdict:
        if not (change := self._changes(one)):
            return True
        if any(each["class"] == "COLUMN_REF" for each in walk(other)):
            return self._still_matches(one, other) or (False if is_equality(comparison) else None)
        is_text_ = self._is_text(one) and self._is_text(other)
        if not (is_text_ and self._minds_constants) or other["class"] != "CONSTANT" or render(other) == "''":
            return True
        if is_equality(comparison):
            return False
        is_by_day = comparison["type"] in _BY_DAY and comparison["left"] is one
        return (
            is_by_day and change == of_times(change) and len(render(other)) <= len("'2026-01-01'")
        ) or None

    def _still_matches(self, one: Node, other: Node, *, spells_numbers: bool = False) -> Verdict:
        """Beside text, the key of a `join` or a `lookup` is compared by its spelling, whatever its type."""
        if not self._changes(one):
            return True
        # Where both sides have one name, the other side's is the other column.
        theirs = {each.name.lower(): each for each in (self.new, *self.others)}
        if not self._is_text(one):
            if not (spells_numbers and is_text(other, theirs)):
                return True
        elif not is_text(other, theirs) and not spells_numbers:
            return True
        if of_expression(other, theirs) == of_expression(one, self._with(self.new)):
            return not self.meets_earlier
        return False if self._is_text(one) or type_of(other, theirs) else None

    def _still_reads(self, call: Node) -> Verdict:
        """Only the data can tell what a function makes of another text, unless that was a hash already."""
        texts = (each for each in operands(call) if self._changes(each) and self._is_text(each))
        change = Spellings().union(*map(self._changes, texts))
        if not (change and self._minds_constants) or function_of(call) in FOR_ANY_TEXT:
            return True
        if any(each.is_mask for each in self.new.as_text):
            return True
        is_prefix = function_of(call) == "~~" and _is_start_of_a_date(render(list(operands(call))[-1]))
        return (change == of_times(change) and (is_prefix or takes_the_date(call))) or None

    @property
    def _minds_constants(self) -> bool:
        return self.meets_earlier or not self.is_adapted

    def _changes(self, node: Node) -> Spellings:
        names = (each["column_names"][-1].lower() for each in walk(node) if each["class"] == "COLUMN_REF")
        if self.new.name.lower() not in names:
            return Spellings()
        return of_expression(node, self._with(self.old)) ^ of_expression(node, self._with(self.new))

    def _is_text(self, node: Node) -> bool:
        return is_text(node, self._with(self.new)) or function_of(node) == "hash"

    def _with(self, column: Column) -> dict[str, Column]:
        return {each.name.lower(): each for each in (*self.others, column)}


def _used(stage: StageTrace) -> list[Column]:
    return list(dict.fromkeys(each for use in stage.uses for each in use.columns))


def _field(name: str) -> Node:
    return parse(sql.identifier(name))


def _pairs(nodes: Sequence[Node]) -> list[tuple[Node, Node]]:
    """The first with each of the others, both ways."""
    return [pair for each in nodes[1:] for pair in ((nodes[0], each), (each, nodes[0]))]


def _grouped(trees: list[Node]) -> Iterator[Node]:
    """What SQL groups by or makes distinct, and what an alias among those stands for."""
    is_test = {"~~", "!~~", "like_escape", "not_like_escape"}
    tested = {id(x) for n in parts(trees) for x in (operands(n) if function_of(n) in is_test else peers(n))}
    aliases = {each["alias"].lower(): each for each in walk(trees) if each.get("alias")}
    for key in (each for each in matched(trees) if id(each) not in tested):
        yield key
        if key["class"] == "COLUMN_REF" and (named := aliases.get(key["column_names"][-1].lower())):
            yield named


def _is_start_of_a_date(pattern: str) -> bool:
    return pattern.endswith("%'") and pattern.count("%") == 1 and len(pattern) <= len("'2026-01-01%'")
