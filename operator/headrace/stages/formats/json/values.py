"""One JSON record at a time, exactly: for the lines that Arrow's reader would refuse or misread."""

import json
from decimal import Decimal
from typing import Any

from headrace.stages.formats.decoder import NOT_UTF8
from headrace.stages.formats.kinds import BIGINT, BOOLEAN, DOUBLE, JSON, VARCHAR, Kind, Number

_DEEPEST = 200
# As files.write spells them.
_NOT_FINITE = ("NaN", "Infinity", "-Infinity")
_quoted = json.JSONEncoder(ensure_ascii=False).encode


class MisfitError(Exception):
    def __init__(self, kind: Kind) -> None:
        self.kind = kind
        self.path: list[str] = []


class _RepeatedKeyError(Exception):
    pass


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs) and any(record[key] != value for key, value in pairs):
        raise _RepeatedKeyError
    return record


# Python writes NaN and Infinity, which JSON lacks. They are read as doubles.
_DECODER = json.JSONDecoder(
    parse_int=Number, parse_float=Number, parse_constant=Number, object_pairs_hook=_object
)


def loads(text: str) -> Any:
    """Any JSON value, with its numbers as written. Raises ValueError, whose message quotes no value."""
    try:
        value = _DECODER.decode(text.lstrip("\ufeff"))
        json_text(value)
    except json.JSONDecodeError as error:
        raise ValueError(f"not valid JSON at line {error.lineno}, column {error.colno}") from None
    except _RepeatedKeyError:
        raise ValueError("JSON in which an object has one key twice, with different values") from None
    except RecursionError:
        raise ValueError(f"JSON that is nested more than {_DEEPEST} levels deep") from None
    return value


def as_bytes(value: Any) -> bytes:
    """What `loads` gave, as JSON again. Half a surrogate pair stays a fault, for `parse` to find."""
    return json_text(value).encode(errors="backslashreplace")


def parse(line: bytes) -> dict[str, Any] | str:
    """The record, or why the line is none."""
    try:
        record = _DECODER.decode(line.decode().lstrip("\ufeff"))
        if not isinstance(record, dict):
            hint = "; for an array of them, set format: json" * isinstance(record, list)
            return f"a record must be a JSON object{hint}"
        if b"\\ud" in line or b"\\uD" in line or line.count(b"[") + line.count(b"{") > _DEEPEST:
            json_text(record).encode()
    except UnicodeDecodeError:
        return NOT_UTF8
    except UnicodeEncodeError:
        return "a string holds half of a surrogate pair, which is no character"
    except json.JSONDecodeError as error:
        hint = "; if records span several lines, set format: json" * (line.strip() in (b"[", b"{"))
        return f"not valid JSON: {error.msg.removesuffix(' at').lower()} at column {error.pos + 1}{hint}"
    except _RepeatedKeyError:
        return "an object has one key twice, with different values"
    except RecursionError:
        return f"the record is nested more than {_DEEPEST} levels deep"
    return record


def json_text(value: Any, depth: int = 0) -> str:
    if depth > _DEEPEST:
        raise RecursionError
    if type(value) is dict:
        return (
            "{"
            + ",".join([f"{_quoted(key)}:{json_text(item, depth + 1)}" for key, item in value.items()])
            + "}"
        )
    if type(value) is list:
        return "[" + ",".join([json_text(item, depth + 1) for item in value]) + "]"
    return str(value) if type(value) is Number else _quoted(value)


def as_text(value: Any) -> str | None:
    return value if value is None or type(value) is str else json_text(value)


def held(value: Any, kind: Kind) -> Any:
    """The value as Arrow takes it for this kind. Raises MisfitError if anything would be lost."""
    sort = type(value)
    if value is None or (sort is bool and kind == BOOLEAN):
        return value
    if kind == VARCHAR and sort not in (dict, list):
        return as_text(value)
    if kind == JSON:
        return json_text(value)
    if (sort is Number and value.fits(kind)) or (kind == DOUBLE and value in _NOT_FINITE):
        return int(value) if kind == BIGINT else float(value) if kind == DOUBLE else Decimal(value)
    if sort is list and isinstance(kind, list):
        return [held(item, kind[0]) for item in value]
    if sort is dict and isinstance(kind, dict):
        return {name: _held_field(name, item, kind[name]) for name, item in value.items()}
    raise MisfitError(kind)


def _held_field(name: str, value: Any, kind: Kind) -> Any:
    try:
        return held(value, kind)
    except MisfitError as error:
        error.path.insert(0, name)
        raise
