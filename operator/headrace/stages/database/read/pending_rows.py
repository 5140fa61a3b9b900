"""Finds the parts of a `where` that a row can come to meet while it stays as it is. No I/O."""

import re
from collections.abc import Iterator
from functools import lru_cache

import sqlglot
from sqlglot import exp
from sqlglot.tokenizer_core import Token, TokenType

_CLOCK = re.compile(
    r"\b(now|getdate|curdate|curtime|unix_timestamp|age|timeofday)\s*\(|'(now|today|yesterday|tomorrow)'"
    r"|\b((current|utc)_(date|time|timestamp)|local(time|timestamp)|sys(date|timestamp)"
    r"|(clock|statement|transaction)_timestamp)\b",
    re.IGNORECASE,
)
_DEPTH = {
    **dict.fromkeys([TokenType.L_PAREN, TokenType.L_BRACKET, TokenType.CASE], 1),
    **dict.fromkeys([TokenType.R_PAREN, TokenType.R_BRACKET, TokenType.END], -1),
}


def reads_clock(text: str) -> bool:
    return bool(_CLOCK.search(text))


@lru_cache(maxsize=256)
def pending_rows(where: str, key: str, dialect: str) -> str | None:
    """The condition for rows that `where` leaves out and may yet let in. None if there can be none.

    `where` is in brackets.
    """
    try:
        parts = list(_conjuncts(where[1:-1], dialect))
        settled = [each for each in parts if _is_settled(sqlglot.parse_one(each, read=dialect), key, dialect)]
    except sqlglot.errors.SqlglotError:
        parts, settled = [where], []
    if len(settled) == len(parts):
        return None
    return " AND ".join([*(f"({each}\n)" for each in settled), f"NOT COALESCE({where}, FALSE)"])


def _conjuncts(text: str, dialect: str) -> Iterator[str]:
    """As they are written, so that each means to the database what it did."""
    depth, is_between, cuts = 0, False, list[Token]()
    for token in sqlglot.tokenize(text, read=dialect):
        kind = token.token_type
        depth += _DEPTH.get(kind, 0)
        # In MySQL, || is OR.
        if not depth and kind in (TokenType.OR, TokenType.XOR, TokenType.DPIPE):
            cuts = []
            break
        if not depth and kind in (TokenType.AND, TokenType.BETWEEN):
            cuts += [token] if kind == TokenType.AND and not is_between else []
            is_between = kind == TokenType.BETWEEN
    start = 0
    for cut in cuts:
        yield text[start : cut.start]
        start = cut.end + 1
    yield text[start:]


def _is_settled(test: exp.Expr, key: str, dialect: str) -> bool:
    """Whether a row that fails it, and that the bookmark has passed, goes on failing it."""

    def is_timely(node: exp.Expr) -> bool:
        return reads_clock(node.sql(dialect=dialect, comments=False))

    test = test.unnest()
    # A function that is not known may read anything.
    unknown = (each for each in test.find_all(exp.Anonymous) if not reads_clock(f"{each.name}("))
    if test.find(exp.Query) or any(unknown):
        return False
    if not is_timely(test):
        return True
    if not isinstance(test, exp.LT | exp.LTE | exp.GT | exp.GTE):
        return False
    low, high = (test.left, test.right) if isinstance(test, exp.LT | exp.LTE) else (test.right, test.left)
    # Rows only grow too old for the first. The second holds the bookmark itself back.
    if not (low.find(exp.Column, exp.Extract) or is_timely(high)):
        return True
    return isinstance(low, exp.Column) and low.name.lower() == key.lower() and not high.find(exp.Column)
