"""Source values that travel as text, since Arrow has no type that holds them all: a plain `numeric`, say.

As text they are copied exactly. Where SQL computes with one, it is cast first, so that 100 is more than 9.5.
Some are text in all but how they compare: see `Collation`.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Literal

from headrace import sql
from headrace.api.model import Json
from headrace.sql import expressions
from headrace.sql.expressions import Node

if TYPE_CHECKING:
    import pyarrow as pa

_MARK = b"headrace.type"
_TYPE = re.compile(
    r"(?P<kind>numeric|decimal|money(?!\()|interval|time(?=(\(\d\))? with time zone))"
    r"(\(\d+,(?P<scale>-?\d+)\))?[^\[]*(?P<list>\[\])?"
)
# Padded: spaces at the end do not count. Caseless: case does not. Unordered: its spelling has another order.
Collation = Literal["Padded", "Caseless", "Unordered"]
_COLLATIONS: dict[Collation, str] = {
    "Padded": r"character\(\d+\)|bpchar",
    "Caseless": "citext",
    "Unordered": r"custom type|inet|cidr|pg_lsn|tid|xid8|tsvector|tsquery"
    r"|(int[48]|num|ts|tstz|date)(multi)?range",
}
# PostgreSQL gives an ordinary quotient up to 20 decimals.
DIGITS, SCALE = 38, 20
# The scales of a product add up, and must leave digits before the point.
_SCALE_OF_PRODUCT = 24
# A number without the zeros that do not change it, as a pattern and its replacement.
TRAILING_ZEROS = (r"^(-?\d+)(?:\.0*|(\.\d*[1-9])0*)$", r"\1\2")
# These take any type, and want no number. DuckDB's catalog tells of the others.
_OF_TEXT = frozenset(
    {"||", "concat", "concat_ws", "hash", "to_json", "json_object", "string_agg", "group_concat", "listagg"}
    | {"array_to_string", "to_text", "to_number", "to_time", "leading_number", "leading_integer"}
)
_PARAMETERS = """
    SELECT lower(function_name), parameter_types || [varargs] FROM duckdb_functions()
    WHERE function_type IN ('scalar', 'aggregate')
"""


@dataclass(frozen=True)
class TypedText:
    # As its source spells it.
    type: str
    kind: str
    is_list: bool
    scale: int | None
    # With one, it is never cast.
    collation: Collation | None = None

    @property
    def travels_as(self) -> str:
        return "VARCHAR[]" if self.is_list else "VARCHAR"

    @property
    def is_number(self) -> bool:
        return self.kind in ("numeric", "decimal") and not self.is_list

    def cast(self, value: str, factors: int = 1) -> str:
        """SQL that throws for a value which does not fit. `factors` is how many fields are multiplied."""
        if self.is_list:
            return f"list_transform({value}, lambda _hr_item: {self._cast('_hr_item', factors)})"
        return self._cast(value, factors)

    def limit(self, name: str, factors: int = 1) -> str:
        if self.kind not in ("numeric", "decimal"):
            return f"'{name}' must be a valid {self.kind}"
        scale = self._scale(factors)
        return (
            f"'{name}' must be a number with at most {DIGITS - scale} digits before the point and {scale} "
            "after it, unless you cast it to a type of your choice"
        )

    def _cast(self, value: str, factors: int) -> str:
        if self.kind == "interval":
            return f"CAST(replace({value}, '+', '') AS INTERVAL)"
        if self.kind == "time":
            return f"CAST({value} AS TIMETZ)"
        if self.kind == "money":
            return f"CAST(translate({value}, '$,', '') AS DECIMAL(19, 2))"
        scale = self._scale(factors)
        # A cast alone would round.
        is_too_fine = rf"regexp_matches({value}, '\.\d{{{scale}}}\d*[1-9]')"
        return f"CAST(CASE WHEN {is_too_fine} THEN 'too fine' ELSE {value} END AS DECIMAL({DIGITS}, {scale}))"

    def _scale(self, factors: int) -> int:
        most = min(SCALE, _SCALE_OF_PRODUCT // factors)
        return most if self.scale is None else max(0, min(most, self.scale))


@lru_cache(maxsize=1024)
def typed_text(source_type: str) -> TypedText | None:
    if not (found := _TYPE.fullmatch(source_type)):
        collations = (name for name, types in _COLLATIONS.items() if re.fullmatch(types, source_type))
        return next((TypedText(source_type, "text", False, None, each) for each in collations), None)
    scale = int(found["scale"]) if found["scale"] else None
    return TypedText(source_type, found["kind"], bool(found["list"]), scale)


def marked(batch: pa.Table, fields: Mapping[str, TypedText]) -> pa.Table:
    """With a note on each of these fields that is still text, for a stage that works on whole batches."""
    for index, field in enumerate(batch.schema if fields else ()):
        if field.name in fields and "string" in str(field.type):
            batch = batch.set_column(
                index, field.with_metadata({_MARK: fields[field.name].type}), batch[index]
            )
    return batch


def marks_in(schema: pa.Schema) -> dict[str, TypedText]:
    marks = ((field.name, (field.metadata or {}).get(_MARK)) for field in schema)
    return {name: found for name, mark in marks if mark and (found := typed_text(mark.decode()))}


def numbers_in(schema: pa.Schema) -> dict[str, TypedText]:
    return {name: each for name, each in marks_in(schema).items() if each.is_number}


def operands(tree: Json) -> Iterator[Node]:
    """Each reference to a column whose value is computed with: not cast, spelt out or tested for NULL."""
    nodes = list(expressions.walk(tree))
    spared = {id(child) for node in nodes for child in _taken_as_text(node)}
    return (node for node in nodes if node["class"] == "COLUMN_REF" and id(node) not in spared)


def passed_on(node: Node) -> list[Node]:
    """The references of which the expression gives one unchanged, if it gives nothing else but NULL."""
    if node["class"] == "COLUMN_REF":
        return [node]
    results = [passed_on(each) for each in _results(node) if _literal(each).get("kind") != "NULL_LITERAL"]
    return [each for some in results for each in some] if all(results) else []


def results_of(node: Node) -> list[Node]:
    """What the expression may give, looking through each CASE."""
    return [leaf for each in _results(node) for leaf in results_of(each)] or [node]


def factors_in(tree: Json) -> int:
    """The most fields that are multiplied with each other."""
    return max([1, *map(_factors, expressions.walk(tree))])


def _factors(node: Node) -> int:
    if node["class"] == "COLUMN_REF":
        return 1
    counts = [_factors(each["expression"]) for each in node.get("arguments", ())]
    counts += map(_factors, [*node.get("children", ()), *_results(node)])
    return sum(counts) if node.get("function_name") == "*" else max(counts, default=0)


def _results(node: Node) -> list[Node]:
    if node["class"] != "CASE":
        return []
    return [*(each["then_expr"] for each in node["case_checks"]), node["else_expr"]]


def _literal(node: Node) -> Node:
    return node["literal"] if node["class"] == "CONSTANT" else {}


def _taken_as_text(node: Node) -> list[Node]:
    if node["class"] == "CAST":
        return [node["child"]]
    if node["type"] in ("OPERATOR_IS_NULL", "OPERATOR_IS_NOT_NULL"):
        return list(node["children"])
    if node["class"] == "FUNCTION":
        name, arguments = node["function_name"].lower(), [each["expression"] for each in node["arguments"]]
        if name in _OF_TEXT or (name == "count" and not node["distinct"]):
            return arguments
        if name != "nullif":
            return [each for place, each in enumerate(arguments) if _wants_text(name, place)]
        peers = arguments
    elif node["type"] in ("COMPARE_EQUAL", "COMPARE_NOTEQUAL") and node["class"] == "COMPARISON":
        peers = [node["left"], node["right"]]
    else:
        peers = list(node.get("children", ())) if node["class"] == "OPERATOR" else _results(node)
    # Beside a word, as in `amount <> 'NaN'`, it is text.
    texts = (_literal(each)["text"] for each in peers if _literal(each).get("kind") == "STRING")
    return peers if any(not re.match(r"\s*[-+.]?\d", text) for text in texts) else []


def _wants_text(function: str, place: int) -> bool:
    overloads = _parameters().get(function, ())
    types = {each[min(place, len(each) - 1)] for each in overloads}
    return "VARCHAR" in types and types.isdisjoint({"DECIMAL", "DOUBLE", "INTERVAL"})


@cache
def _parameters() -> dict[str, list[list[str | None]]]:
    found: dict[str, list[list[str | None]]] = {}
    with sql.parser() as connection:
        for name, types in connection.execute(_PARAMETERS).fetchall():
            found.setdefault(name, []).append(types)
    return found
