"""Explains the driver's errors. The server's own words can quote a row, so most are not passed on."""

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import psycopg

from headrace.api.errors import StageError

# SQLSTATE classes whose messages speak only of connections, objects, rights and resources.
_QUOTES_NO_ROW = ("08", "0A", "25", "28", "2B", "3D", "3F", "40", "42", "53", "55", "57", "58")
# Data errors, broken constraints, values beyond a limit, and what a trigger raises.
_BLAMES_THE_ROW = ("22", "23", "54", "P0")


def blames_the_row(error: psycopg.Error) -> bool:
    return (error.sqlstate or "").startswith(_BLAMES_THE_ROW)


def cause(error: psycopg.Error, columns: Iterable[str] = ()) -> str:
    if error.sqlstate is None:
        return " ".join(str(error).partition("\n")[0].split())
    if "max_locks_per_transaction" in (error.diag.message_hint or ""):
        return "the server has no room for a lock on each table. Raise its max_locks_per_transaction"
    if error.sqlstate.startswith(_QUOTES_NO_ROW):
        return f"{error.diag.message_primary} (SQLSTATE {error.sqlstate})"
    return discreet_cause(error, columns)


def discreet_cause(error: psycopg.Error, columns: Iterable[str] = ()) -> str:
    """Only the kind of error, and the column or constraint."""
    diag = error.diag
    kind = re.sub(r"(?<!^)(?=[A-Z])", " ", type(error).__name__).lower()
    copying = re.search(r"^COPY \w+, line \d+, column (.*)", diag.context or "", re.MULTILINE)
    named = (name for name in columns if copying and copying[1].startswith(f"{name}: "))
    if column := diag.column_name or next(named, None):
        kind += f" in the column '{column}'"
    elif diag.constraint_name:
        kind += f" of '{diag.constraint_name}'"
    return f"{kind} (SQLSTATE {error.sqlstate})"


@contextmanager
def explaining(action: str) -> Iterator[None]:
    """Whatever the database refuses, its owner may mend, so trying again can always help."""
    try:
        yield
    except psycopg.Error as error:
        raise StageError(
            f"cannot {action}: {cause(error)}", reason="DatabaseFailed", retryable=True
        ) from None
