"""What decides the text of a value, besides the value: its type, and the masks and hashes that it has met.

The number 7 is `7` as a BIGINT and `7.00` as a DECIMAL(18,2), and it has another hash for each method, salt
and key. Two texts can stand for the same value only if they have the same spellings.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple, Protocol

from headrace.analysis.lineage.types import result_type
from headrace.api.model import Json
from headrace.sql.disclosure import HASHES
from headrace.sql.expressions import Node, render, walk

# The functions that write out an argument of any type.
_TAKING_TEXT = frozenset({"||", "concat", "concat_ws", "to_text", "format", "string_agg", *HASHES})
_DATE_ONLY = re.compile(r"""(?i)"?(left"?\(.*|substr(ing)?"?\(.*, 1), (\d|10)\)""")
_TEXT_OR_UNKNOWN = ("VARCHAR", "JSON", None)


class Spelling(NamedTuple):
    how: str
    is_mask: bool = False
    # The Connection that holds the mask's key.
    connection: str | None = None


Spellings = frozenset[Spelling]


class _Value(Protocol):
    @property
    def type(self) -> str | None: ...

    @property
    def as_text(self) -> Spellings: ...


def of_type(type_: str | None) -> Spellings:
    """Text, whole numbers and dates have one spelling only, so they need none."""
    if found := re.fullmatch(r"DECIMAL\(\d+,([1-9]\d*)\)", type_ or ""):
        return frozenset({Spelling(f"{found[1]} decimals")})
    if type_ in ("DOUBLE", "FLOAT"):
        return frozenset({Spelling("DOUBLE")})
    is_time = type_ and type_.startswith("TIMESTAMP") and not type_.endswith("]")
    return frozenset({Spelling(type_)} if type_ and is_time else ())


def of_mask(method: str, keep: int, connection: str | None, entering: _Value) -> Spellings:
    """A mask writes 7.0 as `7`."""
    given = Spellings() if entering.type in ("DOUBLE", "FLOAT") else entering.as_text
    return given | {Spelling("sha256" if method == "Hash" else f"{method} {keep}", True, connection)}


def of_expression(node: Node, fields: Mapping[str, _Value]) -> Spellings:
    """Of its result, were that written out. `fields` are by lower-case name."""
    if node["class"] == "COLUMN_REF":
        field = fields.get(node["column_names"][-1].lower())
        return field.as_text if field else Spellings()
    function = function_of(node)
    if function not in HASHES and not is_text(node, fields):
        return of_type(type_of(node, fields))
    takes_any = node["class"] == "CAST" or function in _TAKING_TEXT
    parts = (each for each in operands(node) if takes_any or is_text(each, fields))
    found = Spellings().union(*(of_expression(each, fields) for each in parts))
    if function in HASHES:
        words = (render(x) if x["class"] == "CONSTANT" else function_of(x) for x in walk(node))
        return found | {Spelling(" ".join(filter(None, words)), is_mask=True)}
    return found - of_times(found) if found and takes_the_date(node) else found


def of_times(spellings: Spellings) -> Spellings:
    return frozenset(each for each in spellings if each.how.startswith("TIMESTAMP"))


def takes_the_date(node: Node) -> bool:
    """The first ten characters of a time are those of its date."""
    return function_of(node) in ("left", "substr", "substring") and bool(_DATE_ONLY.fullmatch(render(node)))


def is_text(node: Node, fields: Mapping[str, _Value]) -> bool:
    """True also where its type is not known."""
    return type_of(node, fields) in _TEXT_OR_UNKNOWN


def type_of(node: Node, fields: Mapping[str, _Value]) -> str | None:
    if node["class"] == "COLUMN_REF":
        field = fields.get(node["column_names"][-1].lower())
        return field.type if field else None
    if any(each["class"] in ("SUBQUERY", "STAR", "LAMBDA") for each in walk(node)):
        return None
    return result_type(render(node), {name: each.type for name, each in fields.items()})


def function_of(node: Node) -> str:
    return str(node.get("function_name", "")).lower()


def operands(node: Node) -> Iterator[Node]:
    def nearest(tree: Json) -> Iterator[Node]:
        if isinstance(tree, dict) and "class" in tree:
            yield tree
        elif isinstance(tree, dict | list):
            for each in tree.values() if isinstance(tree, dict) else tree:
                yield from nearest(each)

    return nearest(list(node.values()))
