"""What a column's values depend on besides its rows: an enum's labels, a composite's fields, an expression.

An edit of these changes every row, with no trace in the log and none in a replication key.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from headrace.plugin.batch import Batch
from headrace.stages.connectors.postgres.catalog import Table
from headrace.stages.connectors.postgres.session import Session
from headrace.stages.database.read.source import digests, redefined

# Built-in types have lower oids. A new label has a higher one than the others, and so comes last.
_TERMS = """
    WITH RECURSIVE used(name, type, is_whole) AS (
        SELECT attname::text, atttypid, true FROM pg_attribute WHERE attrelid = %s AND atttypid >= 16384
        UNION
        SELECT name, part, is_whole AND typtype = 'd' FROM used JOIN pg_type t ON t.oid = type, LATERAL (
            SELECT typbasetype UNION SELECT typelem
            UNION SELECT atttypid FROM pg_attribute WHERE attrelid = typrelid
            UNION SELECT rngsubtype FROM pg_range WHERE rngtypid = t.oid
            UNION SELECT rngtypid FROM pg_range r
            WHERE t.typtype = 'm' AND to_jsonb(r) ->> 'rngmultitypid' = t.oid::text) parts(part)
        WHERE part >= 16384)
    SELECT name, enumlabel::text, is_whole, e.oid FROM used JOIN pg_enum e ON enumtypid = type
    UNION ALL
    SELECT name, array_agg(attnum ORDER BY attnum)::text, false, 0
    FROM used JOIN pg_type t ON t.oid = type JOIN pg_attribute ON attrelid = typrelid
    WHERE attnum > 0 AND NOT attisdropped GROUP BY name, type
    UNION ALL
    SELECT attname::text, pg_get_expr(adbin, adrelid), false, 0
    FROM pg_attribute JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
    WHERE attrelid = %s AND attgenerated <> ''
    ORDER BY 4, 2
"""

# For each column: how many terms it had, and their digest.
Stored = Mapping[str, Sequence[int | str]]


@dataclass(frozen=True)
class ValueDefinitions:
    terms: dict[str, list[str]]
    # The values that each column of an enum can have.
    labels: dict[str, set[str]]

    @classmethod
    def of(cls, session: Session, table: Table, read: Collection[str]) -> ValueDefinitions:
        found, oid = cls({}, {}), table.relation.oid
        is_plain = not any(
            each.generated or each.type.base != each.type.portable for each in table.columns.values()
        )
        for name, term, is_label, _ in () if is_plain else session.rows(_TERMS, oid, oid):
            if name in read:
                found.terms.setdefault(name, []).append(term)
                if is_label:
                    found.labels.setdefault(name, set()).add(term)
        return found

    def lacks_label_in(self, texts: Batch) -> bool:
        return any(
            not labels.issuperset(texts[name].unique().drop_null().to_pylist())
            for name, labels in self.labels.items()
            if name in texts.column_names
        )

    def dump(self) -> dict[str, list[int | str]]:
        return digests(self.terms)

    def changed_since(self, stored: Stored) -> list[str]:
        return redefined(self.terms, stored)
