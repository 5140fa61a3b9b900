"""Aggregators and the joiner, which see all the records of a run."""

import re

from headrace.importers.cdap.chain import Chain, Feed
from headrace.importers.cdap.schemas import ABSENT, Shape
from headrace.translate import GapError
from headrace.translate.jexl.translation import translate
from headrace.translate.jexl.values import ANY, INTEGERS, Value
from headrace.translate.quoting import column, escaped

# SQL, and its type unless that is the field's.
_FUNCTIONS = {
    "count": ("count({0})", "BIGINT"),
    "countnulls": ("count(*) - count({0})", "BIGINT"),
    "countdistinct": ("count(DISTINCT [{0}])", "BIGINT"),
    "sum": ("sum({0})", None),
    "avg": ("avg({0})", "DOUBLE"),
    "min": ("min({0})", None),
    "max": ("max({0})", None),
    "first": ("first({0})", None),
    "last": ("last({0})", None),
    "any": ("any_value({0})", None),
    "stddev": ("stddev_pop({0})", "DOUBLE"),
    "variance": ("var_pop({0})", "DOUBLE"),
    "sumofsquares": ("sum(pow({0}, 2))", "DOUBLE"),
    "collectlist": ("list({0})", ANY),
    "collectset": ("list(DISTINCT {0})", ANY),
    "concat": ("string_agg({0}, ', ')", "VARCHAR"),
    "concatdistinct": ("string_agg(DISTINCT {0}, ', ')", "VARCHAR"),
    "logicaland": ("bool_and({0})", "BOOLEAN"),
    "logicalor": ("bool_or({0})", "BOOLEAN"),
    "longeststring": ("arg_max({0}, length({0}))", "VARCHAR"),
    "shorteststring": ("arg_min({0}, length({0}))", "VARCHAR"),
}
_AGGREGATE = re.compile(
    r"\s*([^:,]+?)\s*:\s*(\w+)\(\s*([^)]*?)\s*\)\s*(?::\s*condition\((.*)\)\s*)?", re.DOTALL
)


def group_by(chain: Chain) -> None:
    _require_batch(chain)
    keys = chain.properties.items("groupByFields")
    types, fields = {name: chain.get(name).type for name in keys}, []
    for text in re.split(r",(?=\s*\w+\s*:\s*\w+\()", chain.properties.needed("aggregates")):
        if not (found := _AGGREGATE.fullmatch(text)):
            raise GapError("aggregates is no list of NAME:FUNCTION(FIELD)")
        value = _aggregate(chain, found[2], found[3], found[4])
        fields.append({"name": escaped(found[1]), "expr": value.sql})
        types[found[1]] = value.type
    chain.add("aggregate", {"groupBy": chain.names(keys), "fields": fields})
    chain.shape = Shape(types)


def _aggregate(chain: Chain, function: str, field: str, condition: str | None) -> Value:
    if (
        known := _FUNCTIONS.get(function.lower().removesuffix("if") if condition else function.lower())
    ) is None:
        raise GapError(f"the function {function} is not translated")
    value = Value("*") if field == "*" else chain.get(field)
    sql, type_ = known[0].format(value.sql), known[1] or value.type
    if condition:
        if " - " in known[0]:
            raise GapError(f"the function {function} is not translated")
        sql += f" FILTER (WHERE {translate(condition, chain).truth})"
    if sql.startswith("sum(") and type_ in INTEGERS:
        return Value(f"CAST({sql} AS BIGINT)", "BIGINT")
    return Value(sql, type_)


def deduplicate(chain: Chain) -> None:
    _require_batch(chain)
    keys = chain.properties.items("uniqueFields")
    field, function = [*chain.properties.pairs("filterOperation"), ("", "any")][0]
    function = function.lower()
    if function not in ("any", "first", "last", "min", "max"):
        raise GapError(f"the function {function} is not translated")
    if function in ("first", "any") or not keys:
        chain.add("dedupe", {"keys": chain.names(keys), "nullsMatch": True})
        return
    rows, columns = chain.table(), "*"
    if function == "last":
        rows, columns = (
            f"(SELECT *, row_number() OVER () AS arrival_number FROM {rows})",
            "* EXCLUDE arrival_number",
        )
        order = "arrival_number DESC"
    else:
        order = f"{chain.get(field).sql} {'DESC' if function == 'max' else 'ASC'} NULLS LAST"
    window = f"PARTITION BY {', '.join(chain.get(each).sql for each in keys)} ORDER BY {order}"
    chain.add("sql", {"query": f"SELECT {columns} FROM {rows} QUALIFY row_number() OVER ({window}) = 1"})


def distinct(chain: Chain) -> None:
    _require_batch(chain)
    names = chain.properties.items("fields")
    chain.names(names or chain.shape.types)
    columns = ", ".join(map(column, names)) or "*"
    chain.add("sql", {"query": f"SELECT DISTINCT {columns} FROM {chain.table()}"})
    if names:
        chain.shape = Shape({name: chain.get(name).type for name in names})


def join(chain: Chain) -> None:
    _require_batch(chain)
    properties, feeds = chain.properties, {each.sender: each for each in chain.feeds}
    properties.choice("conditionType", {"basic": None}, "basic")
    properties.raw("conditionExpression", "inputAliases")
    if any(len(each.lanes) != 1 for each in chain.feeds):
        raise GapError("one of its inputs is a union of lanes")
    keys: dict[str, list[str]] = {name: [] for name in feeds}
    for text in properties.items("joinKeys", separator="&"):
        for feed, field in (_field(each, feeds) for each in text.split("=")):
            keys[feed.sender].append(escaped(field))
    required = properties.items("requiredInputs")
    if strays := [each for each in required if each not in feeds]:
        raise GapError(f"requiredInputs names '{strays[0]}', which is no input")
    fields, types = [], {}
    for text in properties.items("selectedFields"):
        source, *alias = re.split(r"\s+as\s+(?=\S+$)", text, flags=re.IGNORECASE)
        feed, field = _field(source, feeds)
        name = alias[0] if alias else field
        fields.append(
            {
                "name": escaped(name),
                "input": feed.lanes[0],
                "field": escaped(field) if name != field else None,
            }
        )
        types[name] = feed.shape.types.get(feed.shape.find(field) or "", ANY)
    inputs = [
        {"name": feeds[name].lanes[0], "keys": it, "required": name in required} for name, it in keys.items()
    ]
    matches = properties.flag("joinNullKeys", default=True)
    chain.add("join", {"inputs": inputs, "fields": fields, "nullsMatch": matches})
    chain.shape = Shape(types, is_open=not types)


def _field(text: str, feeds: dict[str, Feed]) -> tuple[Feed, str]:
    sender, _, field = (each.strip() for each in text.rpartition("."))
    if sender not in feeds:
        raise GapError(f"'{text.strip()}' is no field of one of its inputs")
    if feeds[sender].shape.types.get(field) == ABSENT:
        raise GapError(f"it uses '{field}', which the origin does not give here")
    return feeds[sender], field


def _require_batch(chain: Chain) -> None:
    if chain.setting.export.is_streaming:
        raise GapError("it worked on each micro-batch; choose a window of event time for it")
