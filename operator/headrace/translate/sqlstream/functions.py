"""SQLstream's functions of one record, in DuckDB's SQL."""

import re
from collections.abc import Callable, Sequence

from headrace.sql import literal
from headrace.translate import GapError, java
from headrace.translate.sqlstream.tree import Call, Expr, Form, Interval, Text, Type
from headrace.translate.templates import templates

_ALIKE = (
    "ABS EXP LN LOG10 SQRT SIN COS TAN ASIN ACOS ATAN DEGREES RADIANS UPPER LOWER FLOOR CEIL CEILING ROUND"
)
# SQL coerces its own operands, so each is `v`, for any value.
_ROWS = {
    **{f"{name}(v)": f"{name.lower()}({{0}})" for name in _ALIKE.split()},
    **{
        f"{name}(vv)": f"{name.lower()}({{0}}, {{1}})"
        for name in ("MOD", "POWER", "POW", "NULLIF", "ATAN2", "ROUND")
    },
    "CHAR_LENGTH(v)": "length({0})",
    "CHARACTER_LENGTH(v)": "length({0})",
    "CURRENT_ROW_TIMESTAMP()": "CAST(now() AS TIMESTAMP)",
    "CURRENT_TIMESTAMP()": "CAST(now() AS TIMESTAMP)",
    "LOCALTIMESTAMP()": "CAST(now() AS TIMESTAMP)",
    "CURRENT_DATE()": "CAST(now() AS DATE)",
    "INITCAP(v)": (
        "array_to_string(list_transform(regexp_extract_all(lower({0}), '[a-z0-9]+|[^a-z0-9]+'), "
        "lambda word: upper(word[1]) || word[2:]), '')"
    ),
    "MONOTONIC(v)": "({0})",
    "POSITION(vv)": "instr({1}, {0})",
    "SUBSTRING(vv)": "substring({0}, {1})",
    "SUBSTRING(vvv)": "substring({0}, {1}, {2})",
    "REPLACE(vvv)": "replace({0}, {1}, {2})",
    "OVERLAY(vvv)": "(left({0}, ({2}) - 1) || {1} || substring({0}, ({2}) + length({1})))",
    "OVERLAY(vvvv)": "(left({0}, ({2}) - 1) || {1} || substring({0}, ({2}) + ({3})))",
    "STEP(vv)": "(({0}) - (({0}) % ({1}) + ({1})) % ({1}))",
    "TO_TIMESTAMP(v)": "epoch_ms(CAST({0} AS BIGINT))",
    "UNIX_TIMESTAMP(v)": "epoch_ms({0})",
}
_TEMPLATES = templates(_ROWS)
_WITH_UNIT = {
    "FLOOR": "date_trunc('{unit}', {0})",
    "CEIL": "(date_trunc('{unit}', {0} - INTERVAL 1 MICROSECOND) + INTERVAL 1 {unit})",
    "EXTRACT": "date_part('{unit}', {0})",
}
_READING = {"CHAR_TO_TIMESTAMP": "TIMESTAMP", "CHAR_TO_DATE": "DATE", "CHAR_TO_TIME": "TIME"}
_PRINTING = ("TIMESTAMP_TO_CHAR", "DATE_TO_CHAR")
_FIXED_AT_START = ("CURRENT_TIMESTAMP", "LOCALTIMESTAMP", "CURRENT_DATE")
_REFUSED = {
    "ELAPSED": "a difference of times is translated only where it is cast to an integer",
    "TSDIFF": "manual and practice disagree on the sign of TSDIFF; write a difference of UNIX_TIMESTAMP",
}


def scalar(call: Call, args: Sequence[str], note: Callable[[str], None]) -> str:
    """`args` are its arguments as SQL. Raises GapError."""
    name = call.name.removeprefix("SYS_BOOT.MGMT.").replace("CEILING", "CEIL")
    if name in _FIXED_AT_START:
        note("the current time is that of each batch, and not that of the query's start")
    if call.unit and name in _WITH_UNIT and len(args) == 1:
        return _WITH_UNIT[name].format(*args, unit=call.unit.lower())
    if name in _REFUSED:
        raise GapError(_REFUSED[name])
    if name == "COALESCE" and args:
        return f"coalesce({', '.join(args)})"
    if name == "STEP" and len(args) == 2 and isinstance(call.args[1], Interval):
        return f"time_bucket({args[1]}, {args[0]}, TIMESTAMP '1970-01-01')"
    has_pattern = name == "SUBSTRING" and any(isinstance(each, Text) for each in call.args[1:])
    if (name, len(args)) in _TEMPLATES and not (call.unit or has_pattern):
        return _TEMPLATES[name, len(args)].filled(args, {"v": str})
    return _with_pattern(name, call.args, args)


def _with_pattern(name: str, given: Sequence[Expr], args: Sequence[str]) -> str:
    match given:
        case [Text(pattern), _] if name in _READING:
            return f"CAST(strptime({args[1]}, {literal(java.date_format(pattern))}) AS {_READING[name]})"
        case [Text(pattern), _] if name in _PRINTING:
            return f"strftime({args[1]}, {literal(java.date_format(pattern, printing=True))})"
        case [_, Text(pattern)] if name == "SIMILAR TO":
            return f"regexp_full_match({args[0]}, {literal(java.regex(_similar(pattern)))}, 's')"
        case [_, Text(pattern), Text(new), Form("1"), Form("0" | "1" as which)] if name == "REGEX_REPLACE":
            texts = [java.regex(pattern), java.replacement(new), *["g"] * (which == "0")]
            return f"regexp_replace({args[0]}, {', '.join(map(literal, texts))})"
    raise GapError(f"the function {name} is not translated, or not with these arguments")


def _similar(pattern: str) -> str:
    spelt = {"%": ".*", "_": ".", ".": r"\.", "$": r"\$", "\\": "\\\\"}
    return re.sub(r"\[[^\]]*\]+|[%_.$\\]", lambda found: spelt.get(found[0], found[0]), pattern)


def cast(value: str, type_: Type) -> str:
    """Text that is too long is cut off."""
    converted = f"CAST({value} AS {type_.name})"
    return converted if type_.length is None else f"left({converted}, {type_.length})"
