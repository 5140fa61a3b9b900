"""SQL as DuckDB reads it: the sandbox that evaluates it, exact casts, and a stage's relational plan."""

from headrace.sql.sandbox import (
    SHARE_OF_MEMORY,
    connect,
    enclosed,
    fetch,
    first_line,
    identifier,
    literal,
    parser,
    query,
    stream,
)

__all__ = [
    "SHARE_OF_MEMORY",
    "connect",
    "enclosed",
    "fetch",
    "first_line",
    "identifier",
    "literal",
    "parser",
    "query",
    "stream",
]
