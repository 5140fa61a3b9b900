"""Finds the parts of a condition that metadata decides.

A delete has no values to test, so it passes any condition on them. It does have a table, an operation and a
place in the log. A condition on those selects tables or changes, deletes and truncates included.
"""

from collections.abc import Callable, Collection, Iterable
from dataclasses import replace

import duckdb

from headrace import sql
from headrace.api.plan import MAIN
from headrace.plugin.tables import DELETE, UPDATE
from headrace.sql import expressions
from headrace.sql.expressions import Node
from headrace.sql.metadata import COMMITTED_AT, OP, POSITION, TABLE
from headrace.sql.queries.syntax import column_name, rewritten
from headrace.sql.steps import Branch, Keep, Step

_TRUE, _FALSE, _UNKNOWN = "true", "false", "CAST(NULL AS BOOLEAN)"
_OF_EVERY_CHANGE = (TABLE, OP, POSITION, COMMITTED_AT)


def for_table(
    steps: Iterable[Step], table: str, connection: duckdb.DuckDBPyConnection
) -> tuple[list[Step], frozenset[str]]:
    """The steps with what `_hr_table` decides worked out, and the lanes that never take this table."""

    def value_of(node: Node) -> str:
        text = expressions.render(node)
        if not _follows_from(node, [TABLE]):
            return text
        query = f"SELECT CAST({sql.enclosed(text)} AS BOOLEAN) FROM (SELECT CAST(? AS VARCHAR) AS {TABLE})"
        try:
            ((value,),) = connection.execute(query, [table]).fetchall()
        except duckdb.Error:
            # The records then fail on it, and say so.
            return text
        return {True: _TRUE, False: _FALSE, None: _UNKNOWN}[value]

    def decided(test: Keep) -> Keep:
        if not reads_any(test.sql, [TABLE]):
            return test
        text = _folded(expressions.parse(test.sql), value_of)
        return replace(test, sql=_FALSE if text == _UNKNOWN else text)

    found: list[Step] = []
    for step in steps:
        if isinstance(step, Keep) and (test := decided(step)) is not step:
            found.append(test)
            if test.sql == _FALSE:
                return found, frozenset([MAIN])
        elif isinstance(step, Branch) and any(reads_any(test.sql, [TABLE]) for _, test in step.lanes):
            branch = replace(step, lanes=tuple((lane, decided(test)) for lane, test in step.lanes))
            return [*found, branch], _closed_lanes(branch)
        else:
            found.append(step)
    return found, frozenset()


def _closed_lanes(branch: Branch) -> frozenset[str]:
    closed, is_taken = set(), False
    for lane, test in branch.lanes:
        if test.sql == _FALSE or (is_taken and branch.first_match_only):
            closed.add(lane)
        is_taken |= test.sql == _TRUE
    return frozenset(closed | {branch.otherwise} if is_taken else closed)


def selector(condition: str) -> str | None:
    """SQL that is true or false where a change's metadata settles the condition, and otherwise NULL."""
    if not reads_any(condition, _OF_EVERY_CHANGE):
        return None

    def known(node: Node) -> str:
        return expressions.render(node) if _follows_from(node, _OF_EVERY_CHANGE) else _UNKNOWN

    tree, delete = expressions.parse(condition), expressions.parse(f"'{DELETE}'")
    as_delete = rewritten(tree, lambda node: delete if (column_name(node) or "").lower() == OP else None)
    # An update whose values do not match becomes a delete, so the condition must let a delete through.
    leaves = f"CASE WHEN {OP} = '{UPDATE}' AND NOT {sql.enclosed(_folded(as_delete, known))} THEN false END"
    return f"coalesce(CAST({sql.enclosed(_folded(tree, known))} AS BOOLEAN), {leaves})"


def reads_any(expression: str, names: Collection[str]) -> bool:
    return any(name.lower() in names for name in expressions.referenced_fields(expression))


def _follows_from(node: Node, names: Collection[str]) -> bool:
    """Whether it has one value wherever these fields do."""
    read = {name.lower() for name in expressions.names_in(node)}
    text = expressions.render(node)
    return read.issubset(names) and not expressions.is_volatile(text) and bool(read or _is_constant(node))


def _is_constant(node: Node) -> bool:
    """Not `now()` or `current_date`, which go on while an engine runs."""
    return all(
        each["class"] != "COLUMN_REF" and each.get("function_name", "getvariable") == "getvariable"
        for each in expressions.walk(node)
    )


def _folded(node: Node, leaf: Callable[[Node], str]) -> str:
    """The condition with each of its tests replaced, and without the parts that then make no difference."""
    match node["type"]:
        case "CONJUNCTION_AND" | "CONJUNCTION_OR":
            word = node["type"].removeprefix("CONJUNCTION_")
            settling, neutral = (_FALSE, _TRUE) if word == "AND" else (_TRUE, _FALSE)
            parts = [part for each in node["children"] if (part := _folded(each, leaf)) != neutral]
            if settling in parts or not parts:
                return settling if parts else neutral
            return parts[0] if len(parts) == 1 else f" {word} ".join(map(sql.enclosed, parts))
        case "OPERATOR_NOT":
            inner = _folded(node["children"][0], leaf)
            return {_TRUE: _FALSE, _FALSE: _TRUE}.get(inner, f"NOT {sql.enclosed(inner)}")
        case "CASE_EXPR":
            for check in node["case_checks"]:
                if (applies := _folded(check["when_expr"], leaf)) != _FALSE:
                    return _folded(check["then_expr"], leaf) if applies == _TRUE else leaf(node)
            return _folded(node["else_expr"], leaf)
        case _:
            return leaf(node)
