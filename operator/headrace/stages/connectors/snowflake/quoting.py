"""Names and values as Snowflake's SQL has them."""

import json
import re
from collections.abc import Iterable

from headrace.api.model import Json

_PART = re.compile(r'"[^"]*"|[^.]+')


def folded(name: str) -> str:
    """What a user's name stands for: itself in upper case, unless it is in double quotes."""
    return name[1:-1] if len(name) > 2 and name[0] == name[-1] == '"' else name.upper()


def parts_of(name: str) -> list[str]:
    return [folded(each) for each in _PART.findall(name)]


def quote(*parts: str) -> str:
    return ".".join('"' + part.replace('"', '""') + '"' for part in parts)


def listed(names: Iterable[str]) -> str:
    return ", ".join(map(quote, names))


def literal(value: Json) -> str:
    if value is None or isinstance(value, bool):
        return json.dumps(value).upper()
    if isinstance(value, int | float):
        # After a minus, a negative number would start a comment.
        return f"({value})"
    if not isinstance(value, str):
        return f"PARSE_JSON({literal(json.dumps(value))})"
    return "'" + value.replace("\\", "\\\\").replace("'", "''") + "'"
