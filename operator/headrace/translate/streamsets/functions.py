"""The functions that are translated. To add one, add a row to FUNCTIONS."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from headrace.translate import java
from headrace.translate.java import UntranslatableError
from headrace.translate.streamsets import times
from headrace.translate.streamsets.paths import parse_path
from headrace.translate.streamsets.scope import Scope
from headrace.translate.streamsets.values import Kind, Value, of_one_type, quoted

_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f"}
_CLOCK = {"YYYY": "%Y", "YY": "%y", "MM": "%m", "DD": "%d", "hh": "%H", "mm": "%M", "ss": "%S"}


@dataclass(frozen=True)
class Function:
    arity: int
    # Takes the Scope, and then a Value for each argument.
    translate: Callable[..., Value]


def _regex(pattern: Value) -> str:
    return quoted(java.regex(pattern.constant)) if isinstance(pattern.constant, str) else pattern.as_string()


def _utf8(charset: Value) -> str:
    if charset.written("a character set").upper().replace("-", "") != "UTF8":
        raise UntranslatableError(f"the character set {charset.sql} is not translated, only UTF-8")
    return ""


_COERCIONS: dict[str, Callable[[Value], str]] = {
    "s": Value.as_string,
    "i": Value.as_integer,
    "p": lambda value: (
        str(value.numeral + 1) if isinstance(value.numeral, int) else f"{value.as_integer()} + 1"
    ),
    "n": Value.as_operand,
    "t": Value.as_time,
    "j": Value.as_json,
    "v": Value.as_result,
    "r": _regex,
    "$": lambda value: quoted(java.replacement(value.written("a replacement"))),
    "u": _utf8,
}


def _template(kind: Kind, sql: str, takes: str = "") -> Function:
    """`takes` has a key of _COERCIONS for each argument."""

    def translate(_: Scope, *arguments: Value) -> Value:
        coerced = [_COERCIONS[letter](each) for each, letter in zip(arguments, takes, strict=True)]
        return Value(sql.format(*coerced), kind)

    return Function(len(takes), translate)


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
        return chr(int(found[1], 16)) if found[1] else _ESCAPES.get(found[2], found[2])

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


def split(text: str, pattern: str) -> str:
    """As Java does, which leaves out empty parts at the end."""
    return f"regexp_split_to_array(regexp_replace({text}, concat('(?:', {pattern}, ')+$'), ''), {pattern})"


_UTC = Value.of("UTC")
_JOIN = "coalesce(array_to_string(list_transform({} ->> '$[*]', lambda item: %s), {}), '')"

FUNCTIONS = {
    "record:value": Function(1, _field),
    "record:valueOrDefault": Function(2, lambda scope, path, or_: _or_default(_field(scope, path), or_)),
    "record:exists": Function(1, _exists),
    "record:attribute": Function(1, _attribute),
    "record:attributeOrDefault": Function(
        2, lambda scope, name, or_: _or_default(_attribute(scope, name), or_)
    ),
    "record:eventType": _template("text", "type"),
    "record:errorCode": _template("text", "code"),
    "record:errorMessage": _template("text", "message"),
    "record:errorStage": _template("text", "stage"),
    "str:toUpper": _template("text", "upper({})", "s"),
    "str:toLower": _template("text", "lower({})", "s"),
    "str:trim": _template("text", r"regexp_replace({}, '^[\x00- ]+|[\x00- ]+$', '', 'g')", "s"),
    "str:length": _template("number", "length({})", "s"),
    "str:isNullOrEmpty": _template("boolean", "({} = '')", "s"),
    "str:contains": _template("boolean", "contains({}, {})", "ss"),
    "str:startsWith": _template("boolean", "starts_with({}, {})", "ss"),
    "str:endsWith": _template("boolean", "ends_with({}, {})", "ss"),
    "str:matches": _template("boolean", "regexp_full_match({}, {})", "sr"),
    "str:indexOf": _template("number", "(strpos({}, {}) - 1)", "ss"),
    "str:lastIndexOf": _template(
        "number",
        "CASE WHEN contains({0}, {1}) "
        "THEN length({0}) - length({1}) + 1 - strpos(reverse({0}), reverse({1})) ELSE -1 END",
        "ss",
    ),
    "str:concat": _template("text", "concat({}, {})", "ss"),
    "str:replace": _template("text", "replace({}, {}, {})", "sss"),
    "str:replaceAll": _template("text", "regexp_replace({}, {}, {}, 'g')", "sr$"),
    "str:regExCapture": _template(
        "text", "CASE WHEN regexp_matches({0}, {1}) THEN regexp_extract({0}, {1}, {2}) END", "sri"
    ),
    "str:substring": _template("text", "array_slice({}, {}, {})", "spi"),
    "str:truncate": _template("text", "left({}, {})", "si"),
    "str:split": _template("field", split("{0}", "{1}"), "sr"),
    "str:unescapeJava": Function(1, _unescaped),
    "str:urlEncode": _template(
        "text", "replace(replace(replace(url_encode({}), '%20', '+'), '%2A', '*'), '~', '%7E')", "su"
    ),
    "str:urlDecode": _template("text", "url_decode(replace({}, '+', ' '))", "su"),
    "base64:encodeString": _template(
        "text",
        "CASE WHEN {1} THEN translate(base64(encode({0})), '+/=', '-_') ELSE base64(encode({0})) END",
        "svu",
    ),
    "base64:decodeString": _template("text", "decode(from_base64({}))", "su"),
    "list:join": _template("text", _JOIN % "coalesce(item, 'null')", "js"),
    "list:joinSkipNulls": _template("text", _JOIN % "item", "js"),
    "length": _template("number", "coalesce(json_array_length({}), 0)::BIGINT", "j"),
    "size": _template("number", "coalesce(len(json_keys({})), 0)", "j"),
    "isEmptyList": _template("boolean", "(coalesce(json_array_length({}), 0) = 0)", "j"),
    "isEmptyMap": _template("boolean", "(coalesce(len(json_keys({})), 0) = 0)", "j"),
    "emptyList": _template("document", "'[]'::JSON"),
    "emptyMap": _template("document", "'{{}}'::JSON"),
    "file:fileName": _template("text", "regexp_extract({}, '[^/]*$')", "s"),
    "file:fileExtension": _template("text", r"nullif(regexp_extract({}, '\.([^./]*)$', 1), '')", "s"),
    "file:removeExtension": _template("text", r"regexp_replace({}, '\.[^./]*$', '')", "s"),
    "file:parentPath": _template("text", "regexp_replace({}, '/[^/]*$', '')", "s"),
    "file:pathElement": _template(
        "text", "string_split(trim({0}, '/'), '/')[CASE WHEN {1} < 0 THEN {1} ELSE {1} + 1 END]", "si"
    ),
    "math:abs": _template("number", "abs({})", "n"),
    "math:ceil": _template("number", "ceil({}::DOUBLE)", "n"),
    "math:floor": _template("number", "floor({}::DOUBLE)", "n"),
    "math:round": _template("number", "CAST(floor({} + 0.5) AS BIGINT)", "n"),
    "math:max": _template("number", "greatest({}, {})", "nn"),
    "math:min": _template("number", "least({}, {})", "nn"),
    "time:now": _template("time", "now()"),
    "timestamp:nowDate": _template("time", "now()"),
    "timestamp:nowMillis": _template("number", "epoch_ms(now())"),
    "time:millisecondsToDateTime": _template("time", "to_time({})", "i"),
    "time:dateTimeToMilliseconds": _template("number", "coalesce(epoch_ms({}), 0)", "t"),
    "time:trimTime": _template("time", "date_trunc('day', {})", "t"),
    "time:trimDate": _template("time", "to_time(epoch_ms({0}) - epoch_ms(date_trunc('day', {0})))", "t"),
    "time:extractStringFromDate": Function(2, lambda scope, time, as_: _printed(scope, time, _UTC, as_)),
    "time:extractStringFromDateTZ": Function(3, _printed),
    "time:extractLongFromDate": Function(2, _digits),
    "time:extractDateFromString": Function(
        2, lambda scope, text, pattern: times.parsed(scope, text, pattern.written("a date pattern"))
    ),
    "time:createDateFromStringTZ": Function(3, _parsed),
    "uuid:uuid": _template("text", "uuid()::VARCHAR"),
    "uuid": _template("text", "uuid()::VARCHAR"),
    **{name: _template("text", f"strftime(now(), '{format_}')") for name, format_ in _CLOCK.items()},
}
