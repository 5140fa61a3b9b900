"""The functions and methods that Wrangler's expressions have."""

from collections.abc import Callable, Sequence

from headrace.translate import GapError, java
from headrace.translate.jexl.values import INTEGERS, Scope, Value, of_one_type, truth
from headrace.translate.quoting import bare, quoted
from headrace.translate.templates import templates

ON_NULL = (
    "where an expression throws in CDAP, on a null or an index out of range, it gives a value or NULL here"
)
BLANKS = "' ' || chr(9) || chr(10) || chr(11) || chr(12) || chr(13)"
_TYPES = {"t": "VARCHAR", "i": "BIGINT", "n": "DOUBLE", "b": "BOOLEAN", "d": "DATE", "s": "TIMESTAMP"}
_TRIM = f"trim({{0}}, {BLANKS})"
_IS_EMPTY = "(coalesce({0}, '') = '')"
_IS_BLANK = r"(NOT regexp_matches(coalesce({0}, ''), '\S'))"
_PAD = "repeat({2}, greatest({1} - length({0}), 0))"

# What String and the namespace `string` both have, beside Java's own rows.
_OF_TEXTS = {
    "trim(t)t": _TRIM,
    "equals(tt)b": "({0} IS NOT DISTINCT FROM {1})",
    "equalsIgnoreCase(tt)b": "(lower({0}) IS NOT DISTINCT FROM lower({1}))",
    "isEmpty(t)b": _IS_EMPTY,
}
_METHODS = {
    **java.STRING_METHODS,
    **_OF_TEXTS,
    "toString(t)t": "{0}",
    "concat(tt)t": "({0} || {1})",
    "intValue(n)i": "CAST(trunc({0}) AS BIGINT)",
    "longValue(n)i": "CAST(trunc({0}) AS BIGINT)",
    "doubleValue(n)n": "CAST({0} AS DOUBLE)",
    "getYear(s)i": "year({0})",
    "getMonthValue(s)i": "month({0})",
    "getDayOfMonth(s)i": "day({0})",
    "getHour(s)i": "hour({0})",
    "toLocalDate(s)d": "CAST({0} AS DATE)",
}
_FROM_END = "if({0} < 0, greatest(length({{0}}) + {0}, 0), {0})"
_START, _END = _FROM_END.format("{1}"), _FROM_END.format("{2}")
_FOUND_AT = "coalesce(nullif(strpos({0}, {1}), 0), length({0}) + 1)"
_STRING = {
    **java.string_methods("contains", "startsWith", "endsWith", "replace"),
    **_OF_TEXTS,
    "length(t)i": "coalesce(length({0}), 0)",
    "indexOf(tt)i": "(coalesce(strpos({0}, {1}), 0) - 1)",
    "upperCase(t)t": "upper({0})",
    "lowerCase(t)t": "lower({0})",
    "capitalize(t)t": "(upper(left({0}, 1)) || substr({0}, 2))",
    "reverse(t)t": "reverse({0})",
    "strip(t)t": _TRIM,
    "trimToEmpty(t)t": f"coalesce({_TRIM}, '')",
    "trimToNull(t)t": f"nullif({_TRIM}, '')",
    "left(ti)t": "left({0}, greatest({1}, 0))",
    "right(ti)t": "right({0}, greatest({1}, 0))",
    "substring(ti)t": f"substr({{0}}, {_START} + 1)",
    "substring(tii)t": f"substr(left({{0}}, {_END}), {_START} + 1)",
    "substringBefore(tt)t": "if({1} = '', left({0}, 0), split_part({0}, {1}, 1))",
    "substringAfter(tt)t": f"substr({{0}}, {_FOUND_AT} + length({{1}}))",
    "leftPad(tit)t": f"(left({_PAD}, greatest({{1}} - length({{0}}), 0)) || {{0}})",
    "rightPad(tit)t": f"({{0}} || left({_PAD}, greatest({{1}} - length({{0}}), 0)))",
    "remove(tt)t": "replace({0}, {1}, '')",
    "repeat(ti)t": "repeat({0}, greatest({1}, 0))",
    "deleteWhitespace(t)t": r"regexp_replace({0}, '\s', '', 'g')",
    "defaultString(t)t": "coalesce({0}, '')",
    "defaultString(tt)t": "coalesce({0}, {1})",
    "defaultIfEmpty(tt)t": "coalesce(nullif({0}, ''), {1})",
    "containsIgnoreCase(tt)b": "contains(lower({0}), lower({1}))",
    "isNotEmpty(t)b": f"(NOT {_IS_EMPTY})",
    "isBlank(t)b": _IS_BLANK,
    "isNotBlank(t)b": f"(NOT {_IS_BLANK})",
    "isNumeric(t)b": r"regexp_full_match({0}, '\p{{Nd}}*')",
}
_MATH = {
    **{f"{it}(n)n": f"{it}({{0}}::DOUBLE)" for it in ("ceil", "floor", "sqrt", "cbrt", "exp", "log10")},
    **{f"{it}(n)n": f"{it}({{0}})" for it in ("sin", "cos", "tan", "asin", "acos", "atan")},
    "log(n)n": "ln({0})",
    "pow(nn)n": "pow({0}, {1})",
    "round(n)i": java.ROUND,
    "random()n": "random()",
}
_DATE = {
    f"{name}(s)i": f"{function}({{0}})"
    for name, function in {"YEAR": "year", "MONTH": "month", "DAY_OF_YEAR": "dayofyear"}.items()
} | {
    "DAY_OF_WEEK(s)i": "isodow({0})",
    "UNIXTIMESTAMP_TO_DATE(i)s": "epoch_ms({0} * 1000)",
    "DAYS_BETWEEN(ss)i": "date_sub('day', {0}, {1})",
}
_OTHERS = {
    "concat(tt)t": "coalesce({0} || {1}, {0}, {1})",
    "concat(ttt)t": "concat({0}, {1}, {2})",
    "toDouble(t)n": "CAST({0} AS DOUBLE)",
    "toFloat(t)n": "CAST({0} AS DOUBLE)",
    "toInteger(t)i": "CAST(regexp_extract({0}, '^[+-]?[0-9]+$') AS INTEGER)",
    "toLong(t)i": "CAST(regexp_extract({0}, '^[+-]?[0-9]+$') AS BIGINT)",
    "padAtStart(tit)t": f"({_PAD} || {{0}})",
    "padAtEnd(tit)t": f"({{0}} || {_PAD})",
    "strings:isNullOrEmpty(t)b": _IS_EMPTY,
    "strings:nullToEmpty(t)t": "coalesce({0}, '')",
    "strings:emptyToNull(t)t": "nullif({0}, '')",
    "dq:isnull(t)b": "({0} IS NULL)",
    "dq:isempty(t)b": "({0} = '')",
    "dq:inrange(nnn)b": "({0} BETWEEN {1} AND {2})",
    "dq:strlen(t)i": "coalesce(length({0}), 0)",
    "dq:isInteger(t)b": "regexp_full_match({0}, '[+-]?[0-9]+')",
    "dq:isNumber(t)b": r"regexp_full_match({0}, '[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?')",
    "dq:isBoolean(t)b": "(lower({0}) IN ('true', 'false'))",
    "datetime:CurrentDate()d": "CAST(now() AS DATE)",
    "datetime:CurrentDateTime()s": "CAST(now() AS TIMESTAMP)",
}
_TABLES = {".": _METHODS, "string:": _STRING, "math:": _MATH, "date:": _DATE, "": _OTHERS}
_FUNCTIONS = templates({prefix + each: sql for prefix, rows in _TABLES.items() for each, sql in rows.items()})


def call(name: str, arguments: Sequence[Value], scope: Scope) -> Value:
    if name.startswith("."):
        scope.remark(ON_NULL)
    if value := _by_type(name, arguments):
        return value
    if (name, len(arguments)) not in _FUNCTIONS:
        what = (
            "an array" if name == "[]" else f"{name}() with {len(arguments) - name.startswith('.')} arguments"
        )
        raise GapError(f"{what} is not translated")
    template = _FUNCTIONS[name, len(arguments)]
    sql = template.filled(arguments, _COERCIONS)
    return (
        truth(f"coalesce({bare(sql)}, false)")
        if template.gives == "b"
        else Value(sql, _TYPES[template.gives])
    )


def _by_type(name: str, arguments: Sequence[Value]) -> Value | None:
    match name, arguments:
        case "empty", [value] if value.is_number:
            return truth(f"(coalesce({value.result}, 0) = 0)")
        case "empty", [value]:
            return truth(f"(coalesce({_size(value)}, 0) = 0)")
        case "size" | ".size", [value]:
            return Value(f"coalesce({_size(value)}, 0)", "BIGINT")
        case "coalesce", [_, *_]:
            choices, type_ = of_one_type(*arguments)
            return Value(f"coalesce({', '.join(choices)})", type_)
        case "math:abs", [value]:
            return Value(f"abs({value.number})", value.type if value.is_number else "DOUBLE")
        case "math:max" | "math:min", [first, second]:
            type_ = "BIGINT" if {first.type, second.type} <= {*INTEGERS} else "DOUBLE"
            return Value(
                f"{'greatest' if 'max' in name else 'least'}({first.number}, {second.number})", type_
            )
        case ".split", [value, pattern]:
            return Value(java.split(value.text, _written(pattern)), "VARCHAR[]")
    return None


def _size(value: Value) -> str:
    if value.type.endswith("[]"):
        return f"len({value.result})"
    return f"cardinality({value.result})" if value.type.startswith("MAP") else f"length({value.text})"


def _written(value: Value) -> str:
    if value.literal is None:
        raise GapError("a pattern or a replacement is translated only if it is written out")
    return value.literal


_COERCIONS: dict[str, Callable[[Value], str]] = {
    "t": lambda value: value.text,
    "n": lambda value: value.number,
    "i": lambda value: value.sql if value.type in INTEGERS else f"CAST({value.number} AS BIGINT)",
    "s": lambda value: value.sql if value.type.startswith(("DATE", "TIME")) else f"to_time({value.result})",
    "r": lambda value: quoted(java.regex(_written(value))),
    "$": lambda value: quoted(java.replacement(_written(value))),
}
