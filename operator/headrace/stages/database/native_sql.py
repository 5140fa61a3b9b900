"""Users' SQL in a database's own dialect: where values go into it, and which tables it names."""

import re
from collections.abc import Callable, Mapping
from functools import lru_cache

from headrace.api.model import Json

_PARAMETER = r"getvariable\('(?P<parameter>[^']*)'\)"
# Quoted text and comments are matched only to be passed over.
_TOKEN = re.compile(
    rf"""{_PARAMETER} | --[^\n]* | /\*.*?\*/ | \b[eE]'(?:[^'\\]|\\.|'')*' | '[^']*' | "[^"]*" | `[^`]*`
      | (?P<fence>\$(?:[^\W\d]\w*)?\$).*?(?P=fence) | (?<![:\w\]]):(?P<field>[^\W\d]\w*|"[^"]+")""",
    re.VERBOSE | re.DOTALL,
)
# There a backslash escapes in any text, # begins a comment, and -- does so only before a space.
_MYSQL_TOKEN = re.compile(
    rf"""{_PARAMETER} | (?:--\s|\#)[^\n]* | /\*.*?\*/ | '(?:[^'\\]|\\.)*' | "(?:[^"\\]|\\.)*" | `[^`]*`
      | (?<![:\w]):(?P<field>[^\W\d]\w*|"[^"]+")""",
    re.VERBOSE | re.DOTALL,
)
_TOKENS = {"postgres": _TOKEN, "mysql": _MYSQL_TOKEN}


def fields_bound(text: str, dialect: str = "postgres") -> list[str]:
    """The fields that the text reads as `:name` or `:"Two words"`."""
    names = (found["field"].strip('"') for found in _TOKENS[dialect].finditer(text) if found["field"])
    return list(dict.fromkeys(names))


def bound(
    text: str,
    parameters: Mapping[str, Json],
    literal: Callable[[Json], str],
    fields: Mapping[str, str] | None = None,
    dialect: str = "postgres",
) -> str:
    """With each parameter as a literal of the dialect, and each field as the SQL that `fields` gives it."""

    def value(found: re.Match[str]) -> str:
        if found["parameter"] in parameters:
            return literal(parameters[found["parameter"]])
        return fields[found["field"].strip('"')] if fields and found["field"] else found[0]

    return _TOKENS[dialect].sub(value, text)


def tables_named(query: str, dialect: str) -> list[str]:
    """The tables that a query reads, as far as that can be told."""
    import sqlglot
    from sqlglot import exp

    try:
        tree = sqlglot.parse_one(query, read=dialect)
    except sqlglot.errors.SqlglotError:
        return []
    own = {each.alias for each in tree.find_all(exp.CTE)}
    tables = (each for each in tree.find_all(exp.Table) if each.name and (each.db or each.name not in own))
    return list(dict.fromkeys(".".join(filter(None, [each.db, each.name])) for each in tables))


@lru_cache(maxsize=1024)
def columns_named(condition: str, dialect: str) -> tuple[str, ...]:
    """The columns of its own table that a condition reads, as far as that can be told."""
    import sqlglot
    from sqlglot import exp

    try:
        tree = sqlglot.parse_one(condition, read=dialect)
    except (sqlglot.errors.SqlglotError, RecursionError):
        return ()
    return tuple(dict.fromkeys(each.name for each in tree.find_all(exp.Column) if not each.parent_select))


def without_row_choice(query: str, dialect: str) -> str:
    """The query without the outermost clauses that only choose or order its rows."""
    import sqlglot

    try:
        tree = sqlglot.parse_one(query, read=dialect)
    except sqlglot.errors.SqlglotError:
        return query
    for clause in ("where", "having", "order", "limit", "offset"):
        tree.set(clause, None)
    return tree.sql(comments=False)
