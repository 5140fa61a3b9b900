"""SQLstream's functions of one record, in DuckDB's SQL."""

import re
from collections.abc import Callable, Sequence

from headrace.importers.draft import GapError
from headrace.importers.sqlstream.tree import Call, Expr, Form, Interval, Text, Type
from headrace.sql import literal
from headrace.translate import java

_ALIKE = (
    "ABS EXP LN LOG10 SQRT SIN COS TAN ASIN ACOS ATAN DEGREES RADIANS UPPER LOWER FLOOR CEIL CEILING ROUND"
)
# By name and number of arguments.
_TEMPLATES = {
    **{(name, 1): f"{name.lower()}({{0}})" for name in _ALIKE.split()},
    **{
        (name, 2): f"{name.lower()}({{0}}, {{1}})"
        for name in ("MOD", "POWER", "POW", "NULLIF", "ATAN2", "ROUND")
    },
    **{(name, 1): "length({0})" for name in ("CHAR_LENGTH", "CHARACTER_LENGTH")},
    **{
        (name, 0): "CAST(now() AS TIMESTAMP)"
        for name in ("CURRENT_ROW_TIMESTAMP", "CURRENT_TIMESTAMP", "LOCALTIMESTAMP")
    },
    ("CURRENT_DATE", 0): "CAST(now() AS DATE)",
    ("INITCAP", 1): (
        "array_to_string(list_transform(regexp_extract_all(lower({0}), '[a-z0-9]+|[^a-z0-9]+'), "
        "lambda word: upper(word[1]) || word[2:]), '')"
    ),
    ("MONOTONIC", 1): "({0})",
    ("POSITION", 2): "instr({1}, {0})",
    ("SUBSTRING", 2): "substring({0}, {1})",
    ("SUBSTRING", 3): "substring({0}, {1}, {2})",
    ("REPLACE", 3): "replace({0}, {1}, {2})",
    ("OVERLAY", 3): "(left({0}, ({2}) - 1) || {1} || substring({0}, ({2}) + length({1})))",
    ("OVERLAY", 4): "(left({0}, ({2}) - 1) || {1} || substring({0}, ({2}) + ({3})))",
    ("STEP", 2): "(({0}) - (({0}) % ({1}) + ({1})) % ({1}))",
    ("TO_TIMESTAMP", 1): "epoch_ms(CAST({0} AS BIGINT))",
    ("UNIX_TIMESTAMP", 1): "epoch_ms({0})",
}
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
        return _TEMPLATES[name, len(args)].format(*args)
    try:
        return _with_pattern(name, call.args, args)
    except java.UntranslatableError as error:
        raise GapError(str(error)) from None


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
