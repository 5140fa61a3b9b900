"""Texts and names as they stand in a manifest's SQL, where `${` would begin a parameter."""

import re
from collections.abc import Iterable
from functools import lru_cache

from headrace.sql import expressions, identifier, literal


def escaped(text: str) -> str:
    """Text for a stage's config."""
    return text.replace("${", "$${")


def quoted(text: str) -> str:
    if "\0" in text:
        return f"concat({', chr(0), '.join(map(quoted, text.split(chr(0))))})"
    return escaped(literal(text))


@lru_cache(maxsize=4096)
def column(name: str) -> str:
    """In quotes only if it needs them."""
    try:
        is_plain = re.fullmatch(r"[A-Za-z_]\w*", name) and expressions.referenced_fields(name) == (name,)
    except expressions.InvalidSqlError:
        is_plain = False
    is_keyword = name.lower() in ("user", "default") or name.lower().startswith(("current_", "session_"))
    return name if is_plain and not is_keyword else escaped(identifier(name))


def pointer(path: Iterable[str | int]) -> str:
    """A JSON pointer, as a literal."""
    return quoted("".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path))


def bare(operand: str) -> str:
    """An operand that opens with a bracket is all inside it."""
    return operand[1:-1] if operand.startswith("(") else operand
