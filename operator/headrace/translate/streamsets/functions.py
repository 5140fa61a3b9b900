"""The functions that are translated. To add one, add a row to _ROWS, or to _FUNCTIONS if it needs code."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from headrace.api.wording import did_you_mean
from headrace.translate import GapError, java
from headrace.translate.quoting import quoted
from headrace.translate.streamsets import times
from headrace.translate.streamsets.scope import Scope, parse_path
from headrace.translate.streamsets.values import Kind, Value, of_one_type
from headrace.translate.templates import Template, templates

_CLOCK = {"YYYY": "%Y", "YY": "%y", "MM": "%m", "DD": "%d", "hh": "%H", "mm": "%M", "ss": "%S"}


@dataclass(frozen=True)
class _Function:
    arity: int
    # Takes the Scope, and then a Value for each argument.
    translate: Callable[..., Value]


def call(name: str, arguments: Sequence[Value], scope: Scope) -> Value:
    if own := scope.call(name, arguments):
        return own
    if (function := _FUNCTIONS.get(name)) is None:
        raise GapError(f"the function {name} is not translated{did_you_mean(name, _FUNCTIONS)}")
    if len(arguments) != function.arity:
        raise GapError(f"{name} takes {function.arity} arguments, not {len(arguments)}")
    return function.translate(scope, *arguments)


def _regex(pattern: Value) -> str:
    return quoted(java.regex(pattern.constant)) if isinstance(pattern.constant, str) else pattern.as_string()


def _utf8(charset: Value) -> str:
    if charset.written("a character set").upper().replace("-", "") != "UTF8":
        raise GapError(f"the character set {charset.sql} is not translated, only UTF-8")
    return ""


# Its own letters: a position from 0, JSON, any value, and a character set that must be UTF-8.
_COERCIONS: dict[str, Callable[[Value], str]] = {
    "t": Value.as_string,
    "i": Value.as_integer,
    "p": lambda value: (
        str(value.numeral + 1) if isinstance(value.numeral, int) else f"{value.as_integer()} + 1"
    ),
    "n": Value.as_operand,
    "s": Value.as_time,
    "j": Value.as_json,
    "v": Value.as_result,
    "r": _regex,
    "$": lambda value: quoted(java.replacement(value.written("a replacement"))),
    "u": _utf8,
}
_KINDS: dict[str, Kind] = {"t": "text", "i": "number", "n": "number", "b": "boolean", "s": "time"}
_KINDS |= {"v": "field", "j": "document"}


def _of_template(template: Template) -> _Function:
    def translate(_: Scope, *arguments: Value) -> Value:
        return Value(template.filled(arguments, _COERCIONS), _KINDS[template.gives])

    return _Function(len(template.takes), translate)


def _field(scope: Scope, path: Value) -> Value:
    return scope.field(parse_path(path.written("a field path")))


def _attribute(scope: Scope, name: Value) -> Value:
    return scope.attribute(name.written("an attribute's name"))


def _or_default(value: Value, default: Value) -> Value:
    first, second, kind = of_one_type(value, default)
    return Value(f"coalesce({first}, {second})", kind)


def _exists(scope: Scope, path: Value) -> Value:
    scope.remark("record:exists is false for a field that is null, since that is also what an absent one is")
    return Value(f"({_field(scope, path).sql} IS NOT NULL)", "boolean")


def _unescaped(_: Scope, text: Value) -> Value:
    def character(found: re.Match[str]) -> str:
        return chr(int(found[1], 16)) if found[1] else java.ESCAPES.get(found[2], found[2])

    plain = re.sub(r"\\(?:u([0-9a-fA-F]{4})|(.))", character, text.written("the text of str:unescapeJava"))
    return Value.of(plain.encode("utf-16", "surrogatepass").decode("utf-16", "replace"))


def _parsed(scope: Scope, text: Value, zone: Value, pattern: Value) -> Value:
    """What does not parse is null."""
    return times.parsed(
        scope, text, pattern.written("a date pattern"), zone.written("a zone"), "try_strptime"
    )


def _printed(scope: Scope, time: Value, zone: Value, pattern: Value) -> Value:
    text = times.printed(scope, time, pattern.written("a date pattern"), zone.written("a zone"))
    return text if time.sql == "now()" else Value(text.as_string(), "text")


def _digits(scope: Scope, time: Value, pattern: Value) -> Value:
    digits = f"regexp_replace({_printed(scope, time, _UTC, pattern).sql}, '[^0-9]', '', 'g')"
    return Value(f"CAST({digits} AS BIGINT)", "number")


_AS_IN_JAVA = ("length", "contains", "startsWith", "endsWith", "matches", "indexOf", "replace", "replaceAll")
_UTC = Value.of("UTC")
_JOIN = "coalesce(array_to_string(list_transform({} ->> '$[*]', lambda item: %s), {}), '')"

_ROWS = {
    "record:eventType()t": "type",
    "record:errorCode()t": "code",
    "record:errorMessage()t": "message",
    "record:errorStage()t": "stage",
    **{f"str:{each}": sql for each, sql in java.string_methods(*_AS_IN_JAVA).items()},
    "str:toUpper(t)t": "upper({})",
    "str:toLower(t)t": "lower({})",
    "str:trim(t)t": r"regexp_replace({}, '^[\x00- ]+|[\x00- ]+$', '', 'g')",
    "str:isNullOrEmpty(t)b": "({} = '')",
    "str:lastIndexOf(tt)n": (
        "CASE WHEN contains({0}, {1}) "
        "THEN length({0}) - length({1}) + 1 - strpos(reverse({0}), reverse({1})) ELSE -1 END"
    ),
    "str:concat(tt)t": "concat({}, {})",
    "str:regExCapture(tri)t": "CASE WHEN regexp_matches({0}, {1}) THEN regexp_extract({0}, {1}, {2}) END",
    "str:substring(tpi)t": "array_slice({}, {}, {})",
    "str:truncate(ti)t": "left({}, {})",
    "str:split(tr)v": java.split_by_sql("{0}", "{1}"),
    "str:urlEncode(tu)t": "replace(replace(replace(url_encode({}), '%20', '+'), '%2A', '*'), '~', '%7E')",
    "str:urlDecode(tu)t": "url_decode(replace({}, '+', ' '))",
    "base64:encodeString(tvu)t": (
        "CASE WHEN {1} THEN translate(base64(encode({0})), '+/=', '-_') ELSE base64(encode({0})) END"
    ),
    "base64:decodeString(tu)t": "decode(from_base64({}))",
    "list:join(jt)t": _JOIN % "coalesce(item, 'null')",
    "list:joinSkipNulls(jt)t": _JOIN % "item",
    "length(j)n": "coalesce(json_array_length({}), 0)::BIGINT",
    "size(j)n": "coalesce(len(json_keys({})), 0)",
    "isEmptyList(j)b": "(coalesce(json_array_length({}), 0) = 0)",
    "isEmptyMap(j)b": "(coalesce(len(json_keys({})), 0) = 0)",
    "emptyList()j": "'[]'::JSON",
    "emptyMap()j": "'{{}}'::JSON",
    "file:fileName(t)t": "regexp_extract({}, '[^/]*$')",
    "file:fileExtension(t)t": r"nullif(regexp_extract({}, '\.([^./]*)$', 1), '')",
    "file:removeExtension(t)t": r"regexp_replace({}, '\.[^./]*$', '')",
    "file:parentPath(t)t": "regexp_replace({}, '/[^/]*$', '')",
    "file:pathElement(ti)t": (
        "string_split(trim({0}, '/'), '/')[CASE WHEN {1} < 0 THEN {1} ELSE {1} + 1 END]"
    ),
    "math:abs(n)n": "abs({})",
    "math:ceil(n)n": "ceil({}::DOUBLE)",
    "math:floor(n)n": "floor({}::DOUBLE)",
    "math:round(n)n": java.ROUND,
    "math:max(nn)n": "greatest({}, {})",
    "math:min(nn)n": "least({}, {})",
    "time:now()s": "now()",
    "timestamp:nowDate()s": "now()",
    "timestamp:nowMillis()n": "epoch_ms(now())",
    "time:millisecondsToDateTime(i)s": "to_time({})",
    "time:dateTimeToMilliseconds(s)n": "coalesce(epoch_ms({}), 0)",
    "time:trimTime(s)s": "date_trunc('day', {})",
    "time:trimDate(s)s": "to_time(epoch_ms({0}) - epoch_ms(date_trunc('day', {0})))",
    "uuid:uuid()t": "uuid()::VARCHAR",
    "uuid()t": "uuid()::VARCHAR",
    **{f"{name}()t": f"strftime(now(), '{format_}')" for name, format_ in _CLOCK.items()},
}
_FUNCTIONS = {
    **{name: _of_template(template) for (name, _), template in templates(_ROWS).items()},
    "record:value": _Function(1, _field),
    "record:valueOrDefault": _Function(2, lambda scope, path, or_: _or_default(_field(scope, path), or_)),
    "record:exists": _Function(1, _exists),
    "record:attribute": _Function(1, _attribute),
    "record:attributeOrDefault": _Function(
        2, lambda scope, name, or_: _or_default(_attribute(scope, name), or_)
    ),
    "str:unescapeJava": _Function(1, _unescaped),
    "time:extractStringFromDate": _Function(2, lambda scope, time, as_: _printed(scope, time, _UTC, as_)),
    "time:extractStringFromDateTZ": _Function(3, _printed),
    "time:extractLongFromDate": _Function(2, _digits),
    "time:extractDateFromString": _Function(
        2, lambda scope, text, pattern: times.parsed(scope, text, pattern.written("a date pattern"))
    ),
    "time:createDateFromStringTZ": _Function(3, _parsed),
}
