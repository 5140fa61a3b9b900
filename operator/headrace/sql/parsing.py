"""Parses JSON, CSV and patterns in SQL, so that a Parse fuses with its neighbours."""

import re
from collections.abc import Collection, Iterator

import duckdb

from headrace import sql
from headrace.sql import json_sql
from headrace.sql.casts import strict_cast
from headrace.sql.expressions import canonical_type
from headrace.sql.fields import find_field
from headrace.sql.relational import Parse, ParsedColumn, drops_text
from headrace.sql.steps import Assign, Failure, Project, Require, Step

_PARTS = "_hr_parts"


def check_pattern(pattern: str, groups: int) -> None:
    try:
        with sql.parser() as connection:
            connection.execute(f"SELECT regexp_extract_all('x', {sql.literal(f'(?:{pattern})|x')}, {groups})")
            connection.execute(f"SELECT regexp_matches('x', {sql.literal(pattern)})")
    except duckdb.Error as error:
        raise ValueError(
            f"the pattern must be valid and have {groups} groups: {sql.first_line(error)}"
        ) from None


def malformed(parse: Parse) -> Failure:
    what = {"regex": "does not match the pattern", "csv": f"is not {len(parse.columns)} values of CSV"}
    return Failure(
        "ParseFailed", f"'{parse.field}' {what.get(parse.format, f'is not {parse.format.upper()}')}"
    )


def misfit(column: ParsedColumn) -> Failure:
    return Failure("ConversionFailed", f"'{column.name}' cannot be converted to {column.type} without loss")


def column_in_json(document: str, column: ParsedColumn) -> tuple[str, str]:
    """SQL for a column's part of an opened document, and that part's type."""
    path = column.path or column.name
    if canonical_type(column.type) == "JSON":
        part = f"nullif({document} -> {json_sql.pointer(path)}, 'null')"
        return f"CAST({json_sql.closed(part)} AS JSON)", "JSON"
    return json_sql.text_at(document, path), "VARCHAR"


def parse_steps(parse: Parse, fields: Collection[str]) -> Iterator[Step]:
    text, failure = f"CAST({sql.identifier(parse.field)} AS VARCHAR)", malformed(parse)
    if not parse.columns:
        yield Assign(parse.field, f"CAST({text} AS JSON)", failure)
        return
    yield from _split(parse, text, failure)
    names = [find_field(column.name, fields) or column.name for column in parse.columns]
    parts = [_part(parse, index) for index in range(len(names))]
    for name, (part, _) in zip(names, parts, strict=True):
        yield Assign(name, part, failure)
    for name, column, (_, type_) in zip(names, parse.columns, parts, strict=True):
        if (target := canonical_type(column.type)) != type_:
            yield Assign(
                name, strict_cast(sql.identifier(name), type_, target), misfit(column), keeps_values=True
            )
    gone = find_field(parse.field, fields) if drops_text(parse) else None
    yield Project(tuple((name, name) for name in dict.fromkeys([*fields, *names]) if name != gone))


def _split(parse: Parse, text: str, failure: Failure) -> Iterator[Step]:
    if parse.format == "json":
        yield Assign(_PARTS, json_sql.opened(text, "VARCHAR"), failure)
    elif parse.pattern is not None:
        pattern, groups = sql.literal(parse.pattern), [f"g{index}" for index in range(len(parse.columns))]
        yield Require(f"regexp_matches({text}, {pattern}) IS NOT FALSE", failure)
        yield Assign(_PARTS, f"regexp_extract({text}, {pattern}, {groups})", failure)
    else:
        mark = (
            re.escape(parse.delimiter) if parse.delimiter.isprintable() else rf"\x{ord(parse.delimiter):02x}"
        )
        value = rf'("(?:[^"]|"")*"|(?:[^"{mark}][^{mark}]*)?){mark}'
        line = rf"(regexp_replace({text}, '\r?\n$', '') || {sql.literal(parse.delimiter)})"
        yield Assign(_PARTS, f"regexp_extract_all({line}, {sql.literal(value)}, 1)", failure)
        is_whole = f"regexp_full_match({line}, {sql.literal(f'(?:{value})*')})"
        yield Require(f"({is_whole} AND len({_PARTS}) = {len(parse.columns)}) IS NOT FALSE", failure)


def _part(parse: Parse, index: int) -> tuple[str, str]:
    if parse.format == "json":
        return column_in_json(_PARTS, parse.columns[index])
    if parse.format == "regex":
        return f"nullif({_PARTS}.g{index}, '')", "VARCHAR"
    value = f"{_PARTS}[{index + 1}]"
    unquoted = f"""replace({value}[2:-2], '""', '"')"""
    return f"""CASE WHEN starts_with({value}, '"') THEN {unquoted} ELSE nullif({value}, '') END""", "VARCHAR"
