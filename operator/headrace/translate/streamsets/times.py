"""Reading and printing times by Java's patterns."""

import re
from functools import cache

from headrace import sql
from headrace.translate import GapError, java
from headrace.translate.quoting import quoted
from headrace.translate.streamsets.scope import Scope
from headrace.translate.streamsets.values import Value


def printed(scope: Scope, time: Value, pattern: str, zone: str = "UTC") -> Value:
    letters, moment = _letters(scope, pattern), time.as_time()
    if not _is_utc(zone):
        if letters & set("ZXz"):
            raise GapError(f"printing the zone or offset of {zone} is not translated")
        moment = f"timezone({quoted(zone)}, {moment})"
    return Value(f"strftime({moment}, {quoted(java.date_format(pattern, printing=True))})", "text")


def parsed(scope: Scope, text: Value, pattern: str, zone: str = "UTC", function: str = "strptime") -> Value:
    letters, format_, subject = _letters(scope, pattern), java.date_format(pattern), text.as_text()
    if "X" in letters:
        subject = f"regexp_replace({subject}, 'Z$', '+00')"
    if "y" not in letters:
        subject, format_ = f"'1970 ' || {subject}", f"%Y {format_}"
    if "z" in letters:
        scope.remark("a zone's name is read as a region: PST follows daylight saving, and PDT fails the run")
    local = f"{function}({subject}, {quoted(format_)})"
    if _is_utc(zone) or letters & set("ZXz"):
        return Value(f"CAST({local} AS TIMESTAMPTZ)", "time")
    return Value(f"timezone({quoted(zone)}, CAST({local} AS TIMESTAMP))", "time")


def converted(scope: Scope, value: Value, pattern: str) -> Value:
    """Text by the pattern. A time stays as it is, and a number counts milliseconds."""
    from_text, format_ = parsed(scope, value, pattern).sql, quoted(java.date_format(pattern))
    if from_text == f"CAST(strptime({value.as_text()}, {format_}) AS TIMESTAMPTZ)":
        return Value(f"to_time({value.sql}, {format_})", "time")
    is_text = f"typeof({value.sql}) IN ('VARCHAR', 'JSON')"
    return Value(f"CASE WHEN {is_text} THEN {from_text} ELSE {value.as_time()} END", "time")


def _letters(scope: Scope, pattern: str) -> set[str]:
    runs = java.date_letters(pattern)
    if any(run.startswith("SSSS") for run in runs):
        scope.remark(f"the S in '{pattern}' is a fraction of a second here; Java takes it for milliseconds")
    if {"HH", "a"} <= runs:
        scope.remark(f"when '{pattern}' is read, PM adds 12 hours here; Java goes by HH alone")
    return {run[0] for run in runs}


def _is_utc(zone: str) -> bool:
    if zone not in _zones() and not re.fullmatch(r"GMT[+-][0-9]{1,2}(:?[0-9]{2})?", zone):
        raise GapError(f"there is no time zone '{zone}'")
    return zone in ("UTC", "GMT", "Etc/UTC", "Etc/GMT")


@cache
def _zones() -> frozenset[str]:
    with sql.parser() as connection:
        return frozenset(
            name for (name,) in connection.execute("SELECT name FROM pg_timezone_names()").fetchall()
        )
