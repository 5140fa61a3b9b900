"""A table and its partitions. The server keeps rows and replica identities for each on its own."""

from collections.abc import Iterable
from typing import NamedTuple

from headrace.stages.connectors.postgres.session import Session

# ATTACH updates the catalog's row of each column, but not those of system columns.
_PARTS = """
    WITH RECURSIVE tree(root, oid, attached, is_born) AS (
        SELECT oid, oid, '', true FROM unnest(%s::oid[]) oid
        UNION ALL
        SELECT root, inhrelid, i.xmin::text, is_born AND EXISTS (
            SELECT FROM pg_attribute own JOIN pg_attribute system USING (attrelid)
            WHERE attrelid = inhrelid AND own.attnum > 0 AND system.attnum = -1
              AND own.xmin = system.xmin AND own.cmin = system.cmin)
        FROM tree JOIN pg_inherits i ON inhparent = tree.oid JOIN pg_class c ON c.oid = inhrelid
        WHERE relispartition)
    SELECT root, oid, oid::regclass::text, relkind <> 'p', relkind = 'r' AND relpersistence = 'p',
           relreplident = 'f',
           ARRAY(SELECT attname::text FROM pg_index JOIN pg_attribute ON attrelid = indrelid
                 WHERE indrelid = oid AND attnum = ANY ((indkey::int2[])[0:indnkeyatts - 1])
                   AND indisvalid AND indimmediate
                   AND CASE relreplident WHEN 'd' THEN indisprimary WHEN 'i' THEN indisreplident END),
           ARRAY(SELECT attname::text FROM pg_attribute
                 WHERE attrelid = oid AND attgenerated = 'v' AND NOT attisdropped),
           (SELECT coalesce(json_object_agg(attname, pg_get_expr(adbin, adrelid)), '{}')
            FROM pg_attribute JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
            WHERE attrelid = c.oid AND attgenerated <> ''),
           pg_has_role(relowner, 'USAGE'), relfilenode, attached, is_born
    FROM tree JOIN pg_class c USING (oid) ORDER BY c.oid
"""


class Part(NamedTuple):
    root: int
    oid: int
    # As SQL names it.
    name: str
    has_rows: bool
    is_logged: bool
    # What the log says of a deleted row: all of it, or these columns.
    is_full: bool
    identity: list[str]
    virtual: list[str]
    expressions: dict[str, str]
    is_owned: bool
    file: int
    # The transaction that made it a partition, and whether it was one from its creation.
    attached: str
    is_born: bool

    @property
    def fails_if_published(self) -> bool:
        """Whether the server would then refuse each UPDATE and DELETE of it."""
        return self.has_rows and (bool(self.virtual) if self.is_full else not self.identity)


def parts_of(session: Session, tables: Iterable[int]) -> list[Part]:
    return [Part(*row) for row in session.rows(_PARTS, list(tables))]


def is_empty(session: Session, part: Part) -> bool:
    """Also of rows that are not committed yet."""
    return not session.value("SELECT pg_relation_size(%s::oid)", part.oid)
