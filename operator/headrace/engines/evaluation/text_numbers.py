"""Follows a source's numbers that travel as text, and casts them where they are computed with.

Intervals, amounts of money and times with a zone travel in the same way. See `headrace.sql.typed_text`.
Text with a collation is followed too, to be compared without its padding or else refused. So are the
numbers that files or the names of folders give as text, which are refused where their order matters.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import TypeVar

from headrace import sql
from headrace.api.errors import StageError
from headrace.api.model import Json
from headrace.api.plan import PlannedStage
from headrace.plugin.batch import Batch
from headrace.plugin.config import ProcessorConfig
from headrace.plugin.processor import BatchProcessor
from headrace.plugin.tables import Fields, SourceTables, TableInfo, table_of
from headrace.sql import expressions
from headrace.sql.comparisons import peers, references
from headrace.sql.expressions import Node
from headrace.sql.fields import fields_named
from headrace.sql.flow import ColumnFlow
from headrace.sql.relational import input_name
from headrace.sql.steps import Assign, Attempt, Branch, Failure, Keep, Project, Require, Step
from headrace.sql.typed_text import (
    TypedText,
    factors_in,
    marked,
    marks_in,
    operands,
    passed_on,
    results_of,
    typed_text,
)
from headrace.stages.registry import config_of

Typed = dict[str, TypedText]
S = TypeVar("S", bound=Assign | Attempt | Keep | Require)
# The kind of such a field from files. Its `type` says what is wrong.
_MISORDERED = "misordered"


class TextNumbers:
    """A table's batches say their source's types. A copy of a field, or the output of a join, does not."""

    def __init__(self, catalog: SourceTables) -> None:
        self._catalog = catalog
        # By stage and table: such fields after its steps, and in what it emits.
        self._stepped: defaultdict[tuple[str, str], Typed] = defaultdict(dict)
        self._emitted: defaultdict[tuple[str, str], Typed] = defaultdict(dict)
        # By stage, table and input: all the fields that it has been given, with None for the ordinary ones.
        self._given: defaultdict[tuple[str, str], dict[str, dict[str, TypedText | None]]] = defaultdict(dict)

    def _arriving(self, stage: PlannedStage, fields: Fields) -> Typed:
        table, found = fields.table, Typed()
        for lane in (lane for lane in stage.inputs if lane.carries_data):
            found |= self._emitted[lane.stage, _name(table)]
        for (origin, key), problem in () if stage.inputs else self._catalog.misordered.copy().items():
            text = TypedText(problem, _MISORDERED, False, None, "Unordered")
            found |= dict.fromkeys(fields_named(key, fields) if origin == stage.name else (), text)
        own = {name: typed_text(type_) for name, type_ in table.own_types().items()} if table else {}
        return {
            name: each
            for name, each in (found | own).items()
            if each and fields.get(name) == each.travels_as and not (table and name in table.odd)
        }

    def steps(
        self, stage: PlannedStage, running: object, fields: Fields, steps: Sequence[Step]
    ) -> list[Step]:
        """The stage's steps, with the casts that they and the stage itself need."""
        typed, table = self._arriving(stage, fields), fields.table
        if not typed and not (table and table.odd):
            return list(steps)
        config, present = config_of(stage), set(fields)
        flow = config.column_flow()
        cast = [_follow(step, typed, present, is_mask=bool(flow and flow.masked)) for step in steps]
        if isinstance(running, BatchProcessor) and isinstance(config, ProcessorConfig):
            cast += _before_batches(config, running, typed, table)
        for memory in (self._stepped, *([] if isinstance(running, BatchProcessor) else [self._emitted])):
            memory[stage.name, _name(table)].update(typed)
        return cast

    def for_destination(self, stage: str, batch: Batch) -> Batch:
        """With a mark on each such field of which its table says nothing."""
        table = table_of(batch)
        typed, known = self._stepped[stage, _name(table)], dict(table.types) if table else {}
        return _marked(batch, {name: each for name, each in typed.items() if name not in known})

    def entering(self, stage: str, batch: Batch, input_: str) -> Batch:
        """With a mark on each such field, for a stage that works on whole batches."""
        table = table_of(batch)
        typed = self._stepped[stage, _name(table)]
        # Held beside an odd value, a whole column of decimals turns into text.
        odd = {name: typed_text(type_) for name, type_ in table.types if name in table.odd} if table else {}
        # Its output may be of this table, or of none.
        for of_table in (_name(table), ""):
            given = self._given[stage, of_table].setdefault(input_, {})
            given |= {
                name: typed.get(name) or odd.get(name) or given.get(name) for name in batch.column_names
            }
        return _marked(batch, typed)

    def leaving(self, stage: PlannedStage, batch: Batch) -> None:
        """Notes what a stage that works on whole batches has emitted."""
        place = (stage.name, _name(table_of(batch)))
        if any(any(each.values()) for each in self._given[place].values()):
            # An origin with an event time is such a stage too, and changes no field.
            self._emitted[place] |= (
                _passed(stage, self._given[place]) if stage.inputs else self._stepped[place]
            )
        self._emitted[place] |= marks_in(batch.schema)


def _marked(batch: Batch, typed: Typed) -> Batch:
    return marked(batch, {name: each for name, each in typed.items() if each.kind != _MISORDERED})


def _name(table: TableInfo | None) -> str:
    return table.name if table else ""


def _follow(step: Step, typed: Typed, present: set[str], *, is_mask: bool) -> Step:
    """The step with its casts. `typed` and `present` become what they are after it."""
    match step:
        case Project():
            sources = {name: _find(source, typed) for name, source in step.fields}
            typed.clear()
            typed.update({name: each for name, each in sources.items() if each})
            present.update(sources)
            return step
        case Branch():
            return replace(step, lanes=tuple((lane, _with_casts(test, typed)) for lane, test in step.lanes))
        case Assign():
            tree = expressions.parse(step.sql)
            copied = {_find(each["column_names"][0], typed) for each in passed_on(tree)}
            copy = copied.pop() if len(copied) == 1 else None
            # What a mask leaves as it is stays text, like what it hides.
            cast = _with_casts(step, typed, keeps_results=bool(copy) or is_mask)
            name = (
                step.name if step.name in present else next(iter(fields_named(step.name, present)), step.name)
            )
            present.add(name)
            typed.pop(name, None)
            # To convert it to text is to ask for text.
            typed.update({name: copy} if copy and not step.keeps_values else {})
            return cast
        case _:
            return _with_casts(step, typed)


def _find(name: str, typed: Typed) -> TypedText | None:
    return next((typed[each] for each in fields_named(name, typed)), None)


def _with_casts(step: S, typed: Typed, *, keeps_results: bool = False) -> S:
    if not any(_find(name, typed) for name in expressions.referenced_fields(step.sql)):
        return step
    tree = deepcopy(expressions.parse(step.sql))
    factors, spared = factors_in(tree), set(map(id, results_of(tree) if keeps_results else ()))
    casts, limits = {}, {}
    for node in operands(tree):
        name, *members = node["column_names"]
        if (each := _find(name, typed)) and not (members or each.collation) and id(node) not in spared:
            casts[id(node)] = expressions.parse(each.cast(sql.identifier(name), factors)) | {
                "alias": node["alias"]
            }
            limits[name.lower()] = each.limit(name, factors)
    is_trimmed = _collate(tree, typed)
    if not (casts or is_trimmed):
        return step
    failure = replace(step.failure, message="; ".join([step.failure.message, *limits.values()]))
    return replace(step, sql=expressions.render(_replaced(tree, casts)), failure=failure)


def _collate(tree: Node, typed: Typed) -> bool:
    """Trims, in place, all that is compared with padded text. Returns whether there was any."""
    from headrace.stages.processors.operands import is_compared

    for name, each in typed.items():
        if each.collation in ("Caseless", "Unordered") and is_compared(name, each.collation, [tree]):
            raise _not_by_spelling(name, each)
    padded = [name for name, each in typed.items() if each.collation == "Padded"]

    def is_padded(node: Node) -> bool:
        return any(
            fields_named(each["column_names"][-1], padded)
            for each in references(node)
            if "column_names" in each
        )

    # Beside a number, text is cast, which takes no notice of spaces.
    groups = [group for group in map(peers, expressions.walk(tree)) if any(map(is_padded, group))]
    texts = [each for group in groups for each in group if is_padded(each) or _is_word(each)]
    for node in texts:
        trimmed = deepcopy(expressions.parse("rtrim(x, ' ')"))
        trimmed["arguments"][0]["expression"] = dict(node)
        node.clear()
        node.update(trimmed)
    return bool(texts)


def _is_word(node: Node) -> bool:
    return bool(node["class"] == "CONSTANT" and node["literal"]["kind"] == "STRING")


def _not_by_spelling(name: str, typed: TypedText) -> StageError:
    as_text = f"write {name}::VARCHAR, or convert the field to VARCHAR first"
    if typed.kind == _MISORDERED:
        return StageError(typed.type, reason="NotComparable")
    if typed.collation == "Caseless":
        problem = f"'{name}' is a citext, which its source compares without case, and a stage does not"
        advice = f"Use lower({name}), or compute a field with that first. To heed the case, {as_text}"
    else:
        problem = (
            f"'{name}' has a type, such as an enum or inet, that its source does not order by its spelling"
        )
        advice = f"Rank it with a CASE, or in the origin's query. To go by its spelling, {as_text}"
    return StageError(f"{problem}. {advice}", reason="NotComparable")


def _replaced(tree: Json, nodes: Mapping[int, Json]) -> Json:
    if isinstance(tree, dict):
        return nodes.get(id(tree)) or {key: _replaced(child, nodes) for key, child in tree.items()}
    return [_replaced(child, nodes) for child in tree] if isinstance(tree, list) else tree


def _before_batches(
    config: ProcessorConfig, running: BatchProcessor, typed: Typed, table: TableInfo | None
) -> Iterator[Step]:
    from headrace.plugin.code.running import RunningCode
    from headrace.plugin.code.transforms import EachRecord
    from headrace.stages.processors.operands import compares, computed_by

    if isinstance(running, EachRecord):
        # It makes a Decimal of each number, which holds them all.
        return
    is_code = isinstance(running, RunningCode)
    for name, each in list(typed.items()):
        if each.collation and compares(config, name, each.collation):
            if each.collation != "Padded":
                raise _not_by_spelling(name, each)
            yield Assign(
                name, trimmed := f"rtrim({sql.identifier(name)}, ' ')", Failure.of_expression(trimmed)
            )
    cast = [name for name, each in typed.items() if each.is_number or not (is_code or each.collation)]
    names, factors = computed_by(config, cast)
    for name in names:
        each = typed.pop(name)
        failure = Failure("ConversionFailed", each.limit(name, factors))
        yield Assign(name, each.cast(sql.identifier(name), factors), failure)
    # One odd value would make the stage compare all the others as text.
    if table and table.odd and not is_code:
        for name in computed_by(config, table.odd)[0]:
            yield Require("false", Failure("OddValue", f"'{name}' has a value that only its source can hold"))


def _passed(stage: PlannedStage, given: Mapping[str, Mapping[str, TypedText | None]]) -> Typed:
    """The fields that come out of a stage as they went in."""
    config = config_of(stage)
    assert isinstance(config, ProcessorConfig)
    names = config.named_inputs() or ()
    flows: Mapping[str, ColumnFlow | None] = config.input_flows(names) or dict.fromkeys(
        given, config.column_flow()
    )
    output: dict[str, TypedText | None] = {}
    for input_, flow in flows.items():
        fields = given.get(input_name(input_), {})
        if flow is None or flow.reads_any:
            continue
        for name in flow.copied:
            sources = (each for source in flow.assigned[name] for each in fields_named(source, fields))
            output[name] = output.get(name) or next((fields[each] for each in sources), None)
        for name, each in fields.items() if flow.keeps_others else ():
            if not fields_named(name, [*flow.assigned, *flow.dropped]):
                # A join and a query each have their own name for a field that an earlier input has too.
                others = [f"{input_name(input_).replace('.', '_')}_{name}", f"{name}_1"]
                output |= dict.fromkeys(others if name in output else [name], each)
    return {name: each for name, each in output.items() if each}
