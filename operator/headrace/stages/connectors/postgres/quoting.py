"""Names and values as SQL."""

import json
from collections.abc import Iterable

from headrace.api.errors import StageError
from headrace.api.model import Json

LONGEST_NAME = 63


def quote(*parts: str) -> str:
    """PostgreSQL would cut a long name short without a word, and two could then be the same."""
    for part in parts:
        if not 0 < len(part.encode()) <= LONGEST_NAME or "\0" in part:
            message = f"{part[:80]!r} cannot be a name in PostgreSQL, which takes 1 to {LONGEST_NAME} bytes"
            raise StageError(message, reason="InvalidName")
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(quote, names))


def literal(value: Json) -> str:
    """Text has no type of its own, so it takes that of the column which it meets."""
    if value is None:
        return "NULL"
    if isinstance(value, bool) or (isinstance(value, int | float) and abs(value) < float("inf")):
        return f"({json.dumps(value)})"
    text = value if isinstance(value, str) else json.dumps(value)
    if "\0" in text:
        raise StageError("a value holds a NUL character, which PostgreSQL cannot take", reason="InvalidValue")
    return " E'" + text.replace("\\", "\\\\").replace("'", "''") + "'"
