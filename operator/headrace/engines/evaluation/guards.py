"""Makes an expression report its failure instead of throwing, without changing what it means.

`TRY` alone cannot tell a failure from a NULL, so the value goes in a struct, and only a failure
makes the struct itself NULL. When one row of a vector throws, `TRY` evaluates all 2,048 again one
by one, which is up to 160 times slower. So the rows that a cheap test suspects get a `TRY` of their
own. The user's casts are never rewritten: a wrong guess here costs time and nothing else.
"""

from collections.abc import Iterator

from headrace.plugin.binding import Term
from headrace.sql import expressions
from headrace.sql.expressions import Node


def boxed(term: Term) -> str:
    """SQL for a struct with the field `value`."""
    return f"struct_pack(value := {term.sql})"


def guarded(term: Term) -> str:
    """The same, but NULL where the term throws."""
    box = boxed(term)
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
