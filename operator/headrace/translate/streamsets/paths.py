"""Field paths, such as `/order/lines[0]/'unit price'`."""

import re
from functools import lru_cache

from headrace.sql import expressions, identifier
from headrace.translate.java import UntranslatableError
from headrace.translate.streamsets.values import Value, quoted

Path = tuple[str | int, ...]

# JSON has a null of its own, which is not SQL's.
_OF_JSON = "nullif(json_extract("
_STEP = re.compile(
    r"""/(?:'(?P<single>(?:[^'\\]|\\.)+)'|"(?P<double>(?:[^"\\]|\\.)+)"|(?P<bare>[^/\[\]*?'"]+))"""
    r"|\[(?P<index>[0-9]{1,9})\]"
)


def parse_path(text: str) -> Path:
    """The record itself, `/`, has no steps."""
    steps = list(_STEP.finditer(text))
    is_whole = "".join(step[0] for step in steps) == text
    if text not in ("", "/") and (not is_whole or steps[0]["index"] or "${" in text):
        raise UntranslatableError(f"the field path '{text}' is not translated; name one field, as in /a/b[0]")
    return tuple(
        int(step["index"]) if step["index"] else re.sub(r"\\(.)", r"\1", step[step.lastgroup or 0])
        for step in steps
    )


def value_at(path: Path, *, in_json: bool = False) -> Value:
    if not path:
        raise UntranslatableError("the whole record is no value here; name a field")
    if len(path) == 1 or (not in_json and all(isinstance(step, str) for step in path)):
        return Value(".".join(column(str(step)) for step in path), "field")
    # JSON counts items from 0 and a list from 1, and the field may be either.
    return Value(f"{_OF_JSON}to_json({column(str(path[0]))}), {pointer(path[1:])}), 'null')", "field")


def is_json(value: Value) -> bool:
    return value.kind == "document" or value.sql.startswith(_OF_JSON)


def pointer(path: Path) -> str:
    return quoted("".join("/" + str(step).replace("~", "~0").replace("/", "~1") for step in path))


@lru_cache(maxsize=4096)
def column(name: str) -> str:
    """In quotes only if it needs them."""
    try:
        is_plain = re.fullmatch(r"[A-Za-z_]\w*", name) and expressions.referenced_fields(name) == (name,)
    except expressions.InvalidSqlError:
        is_plain = False
    is_keyword = name.lower() in ("user", "default") or name.lower().startswith(("current_", "session_"))
    return name if is_plain and not is_keyword else identifier(name).replace("${", "$${")
