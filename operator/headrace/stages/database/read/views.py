"""Which columns of which tables go into each column of a view. It sends no query."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import NamedTuple

# A table's full name, and one of its columns.
Input = tuple[str, str]
_Tables = tuple[tuple[str, tuple[str, ...]], ...]


class Definition(NamedTuple):
    columns: Sequence[str]
    # The inputs of a table's generated columns.
    made_of: Mapping[str, Sequence[str]] = {}
    # A view's SELECT, and the full names of the tables and views that it reads.
    query: str = ""
    reads: Sequence[str] = ()


def view_inputs(view: str, define: Callable[[str], Definition], dialect: str) -> dict[str, set[Input]]:
    """Through further views and generated columns too."""
    defined = lru_cache(maxsize=None)(define)

    @cache
    def direct(name: str) -> dict[str, frozenset[Input]]:
        own = defined(name)
        if not own.query:
            return {column: frozenset((name, each) for each in some) for column, some in own.made_of.items()}
        tables = tuple((each, tuple(defined(each).columns)) for each in own.reads)
        return dict(zip(own.columns, _selected(own.query, len(own.columns), tables, dialect), strict=True))

    found = {column: set(inputs) for column, inputs in direct(view).items()}
    for inputs in found.values():
        while more := {each for table, column in inputs for each in direct(table).get(column, ())} - inputs:
            inputs |= more
    return found


@lru_cache(maxsize=256)
def _selected(query: str, width: int, tables: _Tables, dialect: str) -> list[frozenset[Input]]:
    """For each column in turn. One that cannot be traced may hold any column that the query names."""
    from sqlglot import exp, parse_one
    from sqlglot.errors import SqlglotError
    from sqlglot.lineage import Node, lineage
    from sqlglot.optimizer.qualify import qualify
    from sqlglot.optimizer.scope import build_scope

    every = frozenset((table, column) for table, columns in tables for column in columns)
    text = query.lower()
    named = every if ".*" in text else frozenset(each for each in every if each[1].lower() in text)
    # A query need not say a table's schema, so tables of one name count as one.
    schema: dict[str, dict[str, str]] = {}
    for table, column in every:
        schema.setdefault(table.partition(".")[2].lower(), {})[column.lower()] = "text"

    def traced(root: Node) -> Iterator[Input]:
        for node in root.walk():
            is_table = isinstance(node.expression, exp.Table)
            used = [] if is_table else list(node.expression.find_all(exp.Column))
            if any(each.is_star for each in used):
                yield from every
            elif is_table and node.expression.name in schema:
                own = [each for each in every if each[0].partition(".")[2].lower() == node.expression.name]
                # An alias can give a table's columns other names.
                name = exp.to_column(node.name, dialect=dialect).name
                is_renamed = node.expression.alias_column_names
                yield from [each for each in own if each[1].lower() == name and not is_renamed] or own
            elif is_table or (not node.downstream and (used or isinstance(node.expression, exp.Placeholder))):
                yield from named

    try:
        tree = parse_one(text, dialect=dialect)
        for each in tree.find_all(exp.Table, exp.Column):
            each.set("db", None)
        tree = qualify(
            tree, dialect=dialect, schema=dict(schema), validate_qualify_columns=False, identify=False
        )
        names, scope = tree.named_selects if isinstance(tree, exp.Query) else [], build_scope(tree)
        if len(names) == len(set(names)) == width:
            columns = (exp.column(each, quoted=True) for each in names)
            roots = (
                lineage(each, tree, schema={}, dialect=dialect, scope=scope, trim_selects=False, copy=False)
                for each in columns
            )
            return [frozenset(traced(each)) for each in roots]
    except (SqlglotError, RecursionError):
        pass
    return [named] * width
