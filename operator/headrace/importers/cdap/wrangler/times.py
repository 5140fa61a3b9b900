"""Directives for dates and times. A timestamp is an instant, and a datetime has no zone."""

import re

from headrace.importers.cdap.wrangler.recipe import Recipe
from headrace.translate import GapError
from headrace.translate.java import date_format, date_letters
from headrace.translate.jexl.values import Value
from headrace.translate.quoting import quoted
from headrace.translate.wrangler import Arguments

_ZONE_AT_END = re.compile(r"(?:X+|Z+)(?:'\['(?:z|VV)'\]')?$")
_MICROSECONDS = {"seconds": " * 1000000", "milliseconds": " * 1000", "microseconds": ""}


def parse_date(recipe: Recipe, arguments: Arguments) -> None:
    value = recipe.get(name := arguments.column())
    pattern = quoted(date_format(arguments.rest()))
    if not value.type.startswith(("DATE", "TIME")):
        recipe.chain.set(
            name, Value(f"CAST(strptime({value.text}, {pattern}) AS TIMESTAMPTZ)", "TIMESTAMPTZ")
        )


def parse_datetime(recipe: Recipe, arguments: Arguments) -> None:
    """It keeps the time as it is written, whatever offset follows."""
    text, pattern = recipe.get(name := arguments.column()).text, arguments.rest()
    if (local := _ZONE_AT_END.sub("", pattern)) != pattern:
        text = rf"regexp_replace({text}, '(Z|[+-][0-9]{{2}}(:?[0-9]{{2}})?)(\[.*\])?$', '')"
    if any(each[0] in "XZz" for each in date_letters(local)):
        raise GapError("a zone is translated only as an offset at the pattern's end")
    recipe.chain.set(name, Value(f"strptime({text}, {quoted(date_format(local))})", "TIMESTAMP"))


def parse_timestamp(recipe: Recipe, arguments: Arguments) -> None:
    name, unit = arguments.column(), arguments.word("milliseconds").lower()
    if unit not in _MICROSECONDS:
        raise GapError(f"there is no unit '{unit}'")
    instant = f"CAST(make_timestamp(CAST({{}} AS BIGINT){_MICROSECONDS[unit]}) AS TIMESTAMPTZ)"
    recipe.change(name, instant, "TIMESTAMPTZ")


def format_date(recipe: Recipe, arguments: Arguments) -> None:
    value = recipe.get(name := arguments.column())
    pattern = quoted(date_format(arguments.rest(), printing=True))
    recipe.chain.set(name, Value(f"strftime({_time(value)}, {pattern})"))


def diff_date(recipe: Recipe, arguments: Arguments) -> None:
    names = arguments.column(), arguments.column()
    first, second = ("now()" if it.lower() == "now" else _time(recipe.get(it)) for it in names)
    recipe.chain.set(arguments.column(), Value(f"(epoch_ms({first}) - epoch_ms({second}))", "BIGINT"))


def current_datetime(recipe: Recipe, arguments: Arguments) -> None:
    recipe.chain.set(arguments.column(), Value(f"timezone({_zone(arguments)}, now())", "TIMESTAMP"))


def to_timestamp(recipe: Recipe, arguments: Arguments) -> None:
    value = recipe.get(name := arguments.column())
    recipe.chain.set(
        name, Value(f"timezone({_zone(arguments)}, CAST({value.sql} AS TIMESTAMP))", "TIMESTAMPTZ")
    )


def to_datetime(recipe: Recipe, arguments: Arguments) -> None:
    value = recipe.get(name := arguments.column())
    recipe.chain.set(name, Value(f"CAST({value.sql} AS TIMESTAMP)", "TIMESTAMP"))


def _zone(arguments: Arguments) -> str:
    if not re.fullmatch(r"UTC|GMT|\w+(/[\w+-]+)+", zone := arguments.word("UTC")):
        raise GapError(f"'{zone}' is no time zone like Europe/Oslo")
    return quoted(zone)


def _time(value: Value) -> str:
    if value.is_untyped:
        return f"to_time({value.sql})"
    if not value.type.startswith(("DATE", "TIMESTAMP")):
        raise GapError("its column is no date or time")
    return value.sql
