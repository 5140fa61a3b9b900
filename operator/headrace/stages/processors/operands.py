"""Which fields a stage that works on whole batches computes with, as opposed to passing them on."""

from collections.abc import Collection, Iterable

from headrace.plugin.config import ProcessorConfig
from headrace.sql import expressions, relational
from headrace.sql.comparisons import matched, ordered, parts, peers, references
from headrace.sql.expressions import Node
from headrace.sql.fields import fields_named
from headrace.sql.flow import ColumnFlow
from headrace.sql.queries.query import Query
from headrace.sql.typed_text import Collation, factors_in, operands


def computed_by(config: ProcessorConfig, fields: Collection[str]) -> tuple[list[str], int]:
    """Those of the fields that it needs as values of their type, and the most that it multiplies.

    Keys that are only tested for equality are not among them: see `typed_text.marked`. What a stage holds
    from one run to the next is, since text that comes out of stored state could not be told from other text.
    """
    match config.relational_plan():
        case [relational.Distinct() | relational.Lookup() | relational.Join(within=None)]:
            return [], 1
        case [relational.Aggregate() as aggregate]:
            trees = [expressions.parse(each.expr) for each in aggregate.fields]
            used = [*aggregate.group_by, *map(_name, operands(trees))]
            return [name for name in fields if fields_named(name, used)], factors_in(trees)
        case [relational.Query(text)]:
            tree = Query.of(text).tree
            is_exact = not config.uses_time() and config.input_flows(config.named_inputs() or ()) is not None
            return [name for name in fields if _is_computed(name, tree, may_pass=is_exact)], factors_in(tree)
    by_input = config.input_flows(config.named_inputs() or ())
    flows: list[ColumnFlow | None] = [*by_input.values()] if by_input else [config.column_flow()]
    if any(not flow or flow.reads_any or (flow.keeps_others and config.state_layout()) for flow in flows):
        return list(fields), 1
    return [name for name in fields if any(flow and fields_named(name, flow.used) for flow in flows)], 1


def compares(config: ProcessorConfig, field: str, collation: Collation) -> bool:
    """Whether it compares the field in a way that its collation bears on. See `sql.matching` for keys."""
    match config.relational_plan():
        case [relational.Distinct()]:
            return collation == "Caseless" and bool(fields_named(field, config.keys() or ()))
        case [relational.Aggregate(group_by, results)]:
            is_key = collation == "Caseless" and bool(fields_named(field, group_by))
            return is_key or is_compared(field, collation, [expressions.parse(each.expr) for each in results])
        case [relational.Query(text)]:
            return is_compared(field, collation, [Query.of(text).tree])
    return False


def is_compared(field: str, collation: Collation, trees: list[Node]) -> bool:
    """Under its own name or an alias."""
    nodes, names = list(parts(trees)), {field.lower()}

    def has_it(node: Node) -> bool:
        # A star with `columns` is ORDER BY ALL, which stands for the items.
        found = references(node)
        return any(
            not each.get("columns") if each["class"] == "STAR" else _name(each) in names for each in found
        )

    aliased = [each for node in nodes for each in node.get("select_list", ()) if each["alias"]]
    for _ in aliased:
        names |= {each["alias"].lower() for each in aliased if has_it(each)}
    if collation == "Unordered":
        return any(map(has_it, ordered(trees)))
    if not names.isdisjoint(name.lower() for node in nodes for name in node.get("using_columns", ())):
        return True
    # Values of one padded column group and sort alike with their padding.
    operands: Iterable[Node] = (each for node in nodes for each in peers(node))
    return any(map(has_it, operands if collation == "Padded" else [*ordered(trees), *matched(trees)]))


def _is_computed(field: str, tree: Node, *, may_pass: bool) -> bool:
    """It is passed on only if the query has it, under any alias, as nothing but a whole item."""
    nodes = list(parts(tree))
    items = [each for part in nodes for each in part.get("select_list", ())]
    bare, names = [each for each in items if each["class"] == "COLUMN_REF"], {field.lower()}
    for _ in bare:
        names |= {each["alias"].lower() for each in bare if each["alias"] and _name(each) in names}
    mentions = [each for each in operands(tree) if _name(each) in names]
    joined = (name.lower() for part in nodes for name in part.get("using_columns", ()))
    if names.intersection(joined) or any(all(each is not item for item in bare) for each in mentions):
        return True
    is_selected = bool(mentions) or any(part.get("class") == "STAR" for part in nodes)
    return is_selected and (not may_pass or any(map(_compares_unnamed_columns, nodes)))


def _compares_unnamed_columns(part: Node) -> bool:
    """Such as DISTINCT, UNION, GROUP BY ALL and ORDER BY 1, or what gives columns other names."""
    keys = [*part.get("group_expressions", ()), *(each["expression"] for each in part.get("orders", ()))]
    return bool(
        part.get("type") in ("DISTINCT_MODIFIER", "SET_OPERATION_NODE", "RECURSIVE_CTE_NODE", "PIVOT")
        or part.get("class") in ("SUBQUERY", "POSITIONAL_REFERENCE")
        or part.get("ref_type") == "NATURAL"
        or part.get("aggregate_handling") == "FORCE_AGGREGATES"
        or any(part.get(option) for option in ("column_name_alias", "aliases", "columns", "rename_list"))
        or any(each["class"] == "CONSTANT" for each in keys)
    )


def _name(reference: Node) -> str:
    return str(reference["column_names"][-1]).lower()
