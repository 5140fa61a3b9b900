"""How the records of a lane here relate to those that StreamSets would have there.

A record of StreamSets is a tree with a header of attributes, and one here is a row. An attribute is therefore
SQL on the row, or a working field that is dropped before a destination. A field that StreamSets nests, as in
a change record, may be at the top here. Each stage reads its paths through the Flow of its input.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from headrace.importers.draft import HEADER_PREFIX
from headrace.translate import GapError
from headrace.translate.streamsets.scope import OPERATION, Path, by_operation
from headrace.translate.streamsets.values import Value

TABLE_NAME = Value("split_part(_hr_table, '.', -1)", "text")
SCHEMA_NAME = Value("split_part(_hr_table, '.', 1)", "text")
OF_TABLES = {"jdbc.tables": TABLE_NAME, OPERATION: by_operation("1", "3", "2")}


class NoFieldError(GapError):
    """It names the field, so it need not quote the expression that reads it."""


@dataclass(frozen=True)
class Flow:
    # The header attributes that can be read.
    attributes: Mapping[str, Value] = field(default_factory=dict)
    # Fields that hold attributes, which no destination is to write.
    carriers: frozenset[str] = frozenset()
    # Fields that StreamSets has, and that here are made from others.
    derived: Mapping[str, Value] = field(default_factory=dict)
    # Where StreamSets has the fields that here are at the top.
    roots: tuple[Path, ...] = ((),)
    # Fields that stages have set outside those.
    added: frozenset[str] = frozenset()
    # Fields that are known to be JSON.
    documents: frozenset[str] = frozenset()
    # Whether code has made fields, whose names only the data tells, of which any may be JSON.
    has_unnamed_documents: bool = False
    is_changelog: bool = False
    is_events: bool = False
    # What a gap emits is up to whoever closes it.
    follows_gap: bool = False

    def may_be_document(self, name: str) -> bool:
        return self.has_unnamed_documents or name in self.documents

    def located(self, path: Path) -> Path:
        if path and path[0] in self.added:
            return path
        for root in self.roots:
            if path[: len(root)] == root:
                return path[len(root) :]
        raise NoFieldError(f"the records here have no counterpart of /{'/'.join(map(str, path))}")


def carrier(attribute: str) -> str:
    return f"{HEADER_PREFIX}{re.sub(r'[^a-z0-9]+', '_', attribute.lower())}"


def events() -> Flow:
    derived = {
        "filepath": Value("path", "text"),
        "record-count": Value("records", "number"),
        "objectKey": Value("path", "text"),
        "filename": Value("parse_filename(path)", "text"),
        "table": Value("""split_part("table", '.', -1)""", "text"),
        "schema": Value("""split_part("table", '.', 1)""", "text"),
        "reason": Value(
            "CASE outcome WHEN 'Failed' THEN 'error' WHEN 'Drained' THEN 'user' ELSE 'finished' END", "text"
        ),
    }
    return Flow({"sdc.event.type": Value("type", "text")}, derived=derived, roots=(), is_events=True)


def behind_gap(before: Flow) -> Flow:
    tables = dict.fromkeys(("oracle.cdc.table", "jdbc.cdc.source_name"), TABLE_NAME)
    attributes = {**OF_TABLES, **tables, **before.attributes}
    return Flow(attributes, before.carriers, is_changelog=before.is_changelog, follows_gap=True)


def united(flows: Sequence[Flow]) -> Flow:
    """Only what holds for every input can be relied on."""
    if len(flows) < 2:
        return flows[0] if flows else Flow()
    first, attributes = flows[0], {name: value for each in flows for name, value in each.attributes.items()}
    return Flow(
        attributes={
            name: value
            for name, value in attributes.items()
            if all(each.attributes.get(name, value) == value for each in flows)
        },
        carriers=frozenset().union(*(each.carriers for each in flows)),
        derived={
            name: it for name, it in first.derived.items() if all(name in each.derived for each in flows)
        },
        roots=tuple(root for root in first.roots if all(root in each.roots for each in flows)),
        added=frozenset().union(*(each.added for each in flows)),
        documents=frozenset().union(*(each.documents for each in flows)),
        has_unnamed_documents=any(each.has_unnamed_documents for each in flows),
        is_changelog=any(each.is_changelog for each in flows),
        is_events=all(each.is_events for each in flows),
        follows_gap=any(each.follows_gap for each in flows),
    )
