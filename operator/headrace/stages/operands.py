"""Which fields a stage that works on whole batches computes with, as opposed to passing them on."""

from collections.abc import Collection, Iterator

from headrace.api.model import Json
from headrace.plugin import expressions
from headrace.plugin.config import ColumnFlow, ProcessorConfig
from headrace.plugin.expressions import Node
from headrace.plugin.fields import fields_named
from headrace.plugin.typed_text import factors_in, operands
from headrace.stages.aggregate.config import Aggregate
from headrace.stages.dedupe.config import Dedupe
from headrace.stages.join.config import Join
from headrace.stages.lookup.config import Lookup
from headrace.stages.sql.config import Sql
from headrace.stages.sql.query import Query


def computed_by(config: ProcessorConfig, fields: Collection[str]) -> tuple[list[str], int]:
    """Those of the fields that it needs as values of their type, and the most that it multiplies.

    Keys that are only tested for equality are not among them: see `typed_text.marked`. What a stage holds
    from one run to the next is, since text that comes out of stored state could not be told from other text.
    """
    if isinstance(config, Dedupe | Lookup) or (isinstance(config, Join) and not config.uses_time()):
        return [], 1
    if isinstance(config, Aggregate):
        trees = [expressions.parse(each.expr) for each in config.fields]
        used = [*config.group_by, *map(_name, operands(trees))]
        return [name for name in fields if fields_named(name, used)], factors_in(trees)
    if isinstance(config, Sql):
        tree = Query.of(config.query).tree
        is_exact = not config.uses_time() and config.input_flows(config.named_inputs()) is not None
        return [name for name in fields if _is_computed(name, tree, may_pass=is_exact)], factors_in(tree)
    by_input = config.input_flows(config.named_inputs() or ())
    flows: list[ColumnFlow | None] = [*by_input.values()] if by_input else [config.column_flow()]
    if any(not flow or flow.reads_any or (flow.keeps_others and config.state_layout()) for flow in flows):
        return list(fields), 1
    return [name for name in fields if any(flow and fields_named(name, flow.used) for flow in flows)], 1


def _is_computed(field: str, tree: Node, *, may_pass: bool) -> bool:
    """It is passed on only if the query has it, under any alias, as nothing but a whole item."""
    parts = list(_parts(tree))
    items = [each for part in parts for each in part.get("select_list", ())]
    bare, names = [each for each in items if each["class"] == "COLUMN_REF"], {field.lower()}
    for _ in bare:
        names |= {each["alias"].lower() for each in bare if each["alias"] and _name(each) in names}
    mentions = [each for each in operands(tree) if _name(each) in names]
    joined = (name.lower() for part in parts for name in part.get("using_columns", ()))
    if names.intersection(joined) or any(all(each is not item for item in bare) for each in mentions):
        return True
    is_selected = bool(mentions) or any(part.get("class") == "STAR" for part in parts)
    return is_selected and (not may_pass or any(map(_compares_unnamed_columns, parts)))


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


def _parts(tree: Json) -> Iterator[Node]:
    if isinstance(tree, dict):
        yield tree
        tree = list(tree.values())
    for child in tree if isinstance(tree, list) else ():
        yield from _parts(child)


def _name(reference: Node) -> str:
    return str(reference["column_names"][-1]).lower()
