"""Turns the programs of adjacent stages into one query.

The query drops no row. It gives each a tag: 0 while the record goes on, and otherwise the number of
the first step that failed it or, negated, that dropped it. Later steps are evaluated only where the tag
is 0. The query returns the tag and every computed column, and receives only the columns that it reads:
the others never leave Arrow. So the record as it entered any stage can be put together afterwards.

A guard makes an expression report its failure instead of throwing. `TRY` alone cannot tell a failure from a
NULL, so the value goes in a struct, and only a failure makes the struct itself NULL. When one row of a vector
throws, `TRY` evaluates all 2,048 again one by one, which is up to 160 times slower. So the rows that a cheap
test suspects get a `TRY` of their own. The user's casts are never rewritten: a wrong guess only costs time.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from headrace.plugin.batch import ROW
from headrace.plugin.binding import Evaluation, Program, Projection, Term
from headrace.sql import expressions
from headrace.sql.expressions import Node
from headrace.sql.steps import Failure

TAG = "_hr_tag"
# Each field and the column that holds it, or None for NULL.
Layout = Mapping[str, str | None]


@dataclass(frozen=True)
class Refusal:
    stage: str
    failure: Failure
    entered: Layout


@dataclass
class FusedQuery:
    # The column of each input field, and of each output field.
    inputs: Mapping[str, str]
    layout: Layout
    guards: bool
    sql: str = ""
    # The input columns that the query reads, and the columns that it computes.
    reads: set[str] = field(default_factory=set)
    computes: list[str] = field(default_factory=list)
    # What the tags from 1 up mean.
    refusals: list[Refusal] = field(default_factory=list)


@dataclass
class _Layer:
    """Terms that are evaluated side by side."""

    # The columns that it reads, and the names under which its terms know them.
    reads: set[str] = field(default_factory=set)
    aliases: dict[str, str] = field(default_factory=dict)
    # Each term's value in a box, what the boxes mean for the tag, and the columns taken out of them.
    boxes: list[str] = field(default_factory=list)
    verdicts: list[str] = field(default_factory=list)
    values: dict[str, str] = field(default_factory=dict)


def fuse(programs: Sequence[Program], fields: Sequence[str], *, guards: bool) -> FusedQuery:
    """Without guards the query is cheaper, and throws where it would have tagged a term's failure."""
    inputs = {name: f"_hr_in{index}" for index, name in enumerate(fields)}
    query = FusedQuery(inputs, layout=inputs, guards=guards, reads={inputs[ROW]})
    layers = []
    for program in programs:
        entered = query.layout
        for group in _independent_groups(program.operations):
            if isinstance(group, Projection):
                query.layout = {
                    name: source and query.layout[source] for name, source in group.fields.items()
                }
            else:
                layers.append(_layer(query, group, program.stage, entered))
    query.reads |= set(inputs.values()) & set().union(*(layer.reads for layer in layers))
    query.computes = [column for layer in layers for column in layer.values]
    query.sql = _render(layers, query)
    return query


def _independent_groups(
    operations: Sequence[Evaluation | Projection],
) -> Iterator[list[Evaluation] | Projection]:
    """Assignments that do not read each other share a layer, which keeps a wide stage's query shallow."""
    group: list[Evaluation] = []
    for operation in operations:
        if group and not (isinstance(operation, Evaluation) and _can_join(group, operation)):
            yield group
            group = []
        if isinstance(operation, Projection):
            yield operation
        else:
            group.append(operation)
    if group:
        yield group


def _can_join(group: list[Evaluation], operation: Evaluation) -> bool:
    touched = {operation.target, *operation.term.fields.values()}
    return all(
        each.target and operation.target and each.target not in touched and _same_scope(each, operation)
        for each in group
    )


def _same_scope(first: Evaluation, second: Evaluation) -> bool:
    """Whether no name means one thing in one term, and another in the other."""
    meanings = {
        name.lower(): meaning for name, meaning in {**first.term.fields, **first.term.constants}.items()
    }
    theirs = {**second.term.fields, **second.term.constants}
    return all(meanings.get(name.lower(), meaning) == meaning for name, meaning in theirs.items())


def _layer(query: FusedQuery, group: list[Evaluation], stage: str, entered: Layout) -> _Layer:
    columns = {name: column or "NULL" for name, column in query.layout.items()}
    layer = _Layer()
    for operation in group:
        layer.reads |= {columns[name] for name in operation.term.fields.values()}
        layer.aliases |= {alias.lower(): alias for alias in operation.term.aliases(columns)}
        query.refusals.append(Refusal(stage, operation.failure, entered))
        tag = len(query.refusals)
        box, column = f"_hr_box{tag}", f"_hr_value{tag}"
        value = _guarded(operation.term) if query.guards else _boxed(operation.term)
        layer.boxes.append(f"CASE WHEN {TAG} = 0 THEN {value} END AS {box}")
        layer.verdicts.append(f"WHEN {box} IS NULL THEN {tag}")
        if operation.test == "KeepsValues":
            before = columns[operation.target or ""]
            layer.reads.add(before)
            layer.verdicts.append(f"WHEN {box}.value IS NULL AND {before} IS NOT NULL THEN {tag}")
        elif operation.test:
            layer.verdicts.append(f"WHEN NOT {box}.value THEN {tag if operation.test == 'Require' else -tag}")
        if operation.target:
            layer.values[column] = f"{box}.value AS {column}"
            query.layout = {**query.layout, operation.target: column}
    return layer


def _render(layers: Sequence[_Layer], query: FusedQuery) -> str:
    """Two selects for each layer, carrying only what is still needed: binding is paid for in every batch."""
    source, held, items = "batch", sorted(query.reads), [f"0 AS {TAG}"]
    computed: list[str] = []
    for index, layer in enumerate(layers):
        needed = set(query.computes).union(*(later.reads for later in layers[index:]))
        held = [column for column in held if column in needed]
        source = f"(SELECT {', '.join([*held, *items, *layer.aliases.values()])} FROM {source})"
        held += computed
        source = f"(SELECT {', '.join([*held, TAG, *layer.boxes])} FROM {source})"
        tag = f"CASE WHEN {TAG} <> 0 THEN {TAG} {' '.join(layer.verdicts)} ELSE 0 END AS {TAG}"
        items, computed = [tag, *layer.values.values()], list(layer.values)
    earlier = [column for column in held if column in query.computes]
    return f"SELECT {', '.join([*earlier, *items])} FROM {source}"


def _boxed(term: Term) -> str:
    """SQL for a struct with the field `value`."""
    return f"struct_pack(value := {term.sql})"


def _guarded(term: Term) -> str:
    """The same, but NULL where the term throws."""
    box = _boxed(term)
    if expressions.is_volatile(term.source):
        # TRY refuses these. If one throws, the batch is evaluated stepwise.
        return box
    suspect = " OR ".join(dict.fromkeys(_suspicions(expressions.parse(term.source), term)))
    return f"CASE WHEN {suspect} THEN TRY({box}) ELSE TRY({box}) END" if suspect else f"TRY({box})"


def _suspicions(tree: Node, term: Term) -> Iterator[str]:
    for node in expressions.walk(tree):
        if node["class"] == "CAST" and _can_fail(node) and _is_field(node["child"], term):
            yield _gives_null(node["child"], {**node, "try_cast": True})
        elif node["class"] == "FUNCTION" and node["function_name"].lower() == "strptime":
            text, *rest = (argument["expression"] for argument in node["arguments"])
            if _is_field(text, term) and all(each["class"] == "CONSTANT" for each in rest):
                yield _gives_null(
                    text,
                    {**node, "function_name": "try_strptime", "qualified_name": {"path": ["try_strptime"]}},
                )


def _can_fail(cast: Node) -> bool:
    return not cast["try_cast"] and cast["type_expr"].get("type_name") != "VARCHAR"


def _is_field(node: Node, term: Term) -> bool:
    return node["class"] == "COLUMN_REF" and node["column_names"][0] in term.fields


def _gives_null(operand: Node, lenient: Node) -> str:
    return f"({expressions.render(operand)} IS NOT NULL AND {expressions.render(lenient)} IS NULL)"
