"""Names and values as SQL."""

import json
import math
import re
from collections.abc import Iterable
from decimal import Decimal

from headrace.api.errors import StageError

LONGEST_NAME = 64
_NAME = re.compile(rf"[\x01-\uffff]{{1,{LONGEST_NAME}}}(?<! )")


def quote(*parts: str) -> str:
    for part in parts:
        if not _NAME.fullmatch(part):
            message = (
                f"{part[:80]!r} cannot be a name in MySQL, which takes 1 to {LONGEST_NAME} characters, "
                "no emoji, and no space at the end"
            )
            raise StageError(message, reason="InvalidName")
    return ".".join("`" + part.replace("`", "``") + "`" for part in parts)


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(quote, names))


def account(name: str) -> str:
    """A role, or `user@host`."""
    return "@".join(map(quote, name.rsplit("@", 1)))


def literal(value: object) -> str:
    """Text is spelt in hexadecimal, which no sql_mode or character set can make anything else of."""
    match value:
        case None:
            return "NULL"
        case bool():
            return str(value).upper()
        case float() if math.isfinite(value):
            return f"({value:.17e})"
        case int() | Decimal():
            return f"({Decimal(value):f})" if value < 0 else f"{Decimal(value):f}"
        case bytes():
            return f"_binary X'{value.hex()}'"
        case list() | dict():
            return literal(json.dumps(value))
    return f"_utf8mb4 X'{str(value).encode().hex()}'"
