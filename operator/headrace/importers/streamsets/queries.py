"""Stages whose SQL has expressions pasted into it. Here each is a value that is bound, and never text."""

import re

from headrace.api.model import Json
from headrace.importers.streamsets import systems
from headrace.importers.streamsets.chain import Chain
from headrace.importers.streamsets.flow import carrier
from headrace.translate import GapError
from headrace.translate.quoting import escaped
from headrace.translate.streamsets.values import Value

_EXPRESSION = r"""\$\{(?:'[^']*'|"[^"]*"|[^}'"])*\}"""
_PASTED = re.compile(rf"'(?P<quoted>(?:{_EXPRESSION}|''|[^'])*+)'|(?P<bare>{_EXPRESSION})")
_BEFORE_A_VALUE = re.compile(r"(?:[=<>,(+*/-]|\b(?:LIKE|BETWEEN|AND|THEN|ELSE))\s*$", re.IGNORECASE)
_NAME = r"""[\w."`]+"""
_LOOKUP = re.compile(
    rf"\s*SELECT\s+(?P<columns>.+?)\s+FROM\s+(?P<table>{_NAME})\s+WHERE\s+(?P<keys>.+?)[\s;]*",
    re.IGNORECASE | re.DOTALL,
)
_KEY = re.compile(rf"(\w+)\s*=\s*('?)({_EXPRESSION})\2")


def _as_field(chain: Chain, value: Value, hint: str) -> str:
    if value.sql.isidentifier():
        return value.sql
    chain.assign_attribute(hint, value)
    return carrier(hint)


def executor(chain: Chain) -> None:
    options = chain.options
    connection, database = systems.database(chain)
    count = 0

    def bound(found: re.Match[str]) -> str:
        nonlocal count
        text = found["bare"] or found["quoted"]
        if "${" not in text:
            return found[0]
        if not re.search(r"(record|time|uuid):", text):
            return escaped(options.parameters.fixed(found[0], chain.remark))
        is_inside_name = re.match(r"[\w.]", found.string[found.end() :])
        if found["bare"] and (is_inside_name or not _BEFORE_A_VALUE.search(found.string[: found.start()])):
            raise GapError(f"{text} stands for a name or for SQL, and only values are bound here")
        count += 1
        value = chain.value(re.sub(rf"({_EXPRESSION})|''", lambda part: part[1] or "'", text))
        if value.sql.isidentifier():
            return f":{value.sql}"
        chain.compute(f"value_{count}", value.as_result())
        return f":value_{count}"

    statements = [
        _PASTED.sub(bound, each).strip().removesuffix(";") for each in options.texts("queries", "query")
    ]
    options.pass_over("queryResultCount|parallel")
    chain.add(f"{database.type}.execute", {"connection": connection, "sql": ";\n".join(statements)})


def lookup(chain: Chain) -> None:
    options = chain.options
    connection, _ = systems.database(chain)
    found = _LOOKUP.fullmatch(options.written("query"))
    keys = [_KEY.fullmatch(each) for each in re.split(r"(?i)\s+AND\s+", found["keys"])] if found else []
    columns = (
        [re.fullmatch(r"(?i)\s*(\w+|\*)(?:\s+AS\s+(\w+))?\s*", each) for each in found["columns"].split(",")]
        if found
        else []
    )
    if not found or not all(keys) or not all(columns):
        raise GapError("its query is not of the form SELECT columns FROM table WHERE column = ${...}")
    fields: dict[str, dict[str, Json]] = {
        (each[2] or each[1]).lower(): {"name": each[2] or each[1], "column": each[1]}
        for each in columns
        if each
    }
    for each in options.entries("columnMappings"):
        if name := each.fixed("columnName").lower():
            each.only("dataType", "USE_COLUMN_TYPE")
            if name not in fields:
                raise GapError(f"it maps the column {name}, which its query does not name")
            fields[name] |= {
                "name": chain.name_of(each.path("field")),
                "default": each.fixed("defaultValue") or None,
            }
    matched = [
        {"field": _as_field(chain, chain.value(each[3]), f"key {each[1]}"), "column": each[1]}
        for each in keys
        if each
    ]
    config = {
        "table": {"connection": connection, "name": re.sub('["`]', "", found["table"])},
        "keys": matched,
        "fields": [] if "*" in fields else list(fields.values()),
        "refresh": "1m",
        "onMissing": options.choice(
            "missingValuesBehavior", {"PASS_RECORD_ON": "Pass", "SEND_TO_ERROR": "Error"}
        ),
        "onMultiple": options.choice(
            "multipleValuesBehavior", {"FIRST_ONLY": "First", "SPLIT_INTO_MULTIPLE_RECORDS": "All"}
        ),
    }
    options.pass_over("unknownTypeAction|validateColumnMappings")
    chain.remark("the whole table is held in memory, and read again each minute")
    chain.add("lookup", config)
