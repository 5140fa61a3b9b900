"""Whether the log can keep a copy of a table true. It is judged before the table is published.

The server keeps rows and replica identities for each partition on its own, so each is judged.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from headrace.api.errors import StageError
from headrace.plugin.tables import TableInfo
from headrace.stages.connectors.postgres.catalog import Table
from headrace.stages.connectors.postgres.read.definitions import ValueDefinitions
from headrace.stages.connectors.postgres.read.generated import Formula, formulas_of
from headrace.stages.connectors.postgres.read.table import rows_hidden, table_info
from headrace.stages.connectors.postgres.session import Session
from headrace.stages.database.read_options import SourceTable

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

FIRST_TO_LOG_GENERATED = 180000


class Partition(NamedTuple):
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


def partitions_of(session: Session, tables: Iterable[int]) -> list[Partition]:
    return [Partition(*row) for row in session.rows(_PARTS, list(tables))]


def is_empty(session: Session, part: Partition) -> bool:
    """Also of rows that are not committed yet."""
    return not session.value("SELECT pg_relation_size(%s::oid)", part.oid)


@dataclass(frozen=True)
class LoggedTable:
    table: Table
    info: TableInfo
    # The table itself is among them.
    parts: list[Partition]
    formulas: dict[str, Formula]
    definitions: ValueDefinitions

    @classmethod
    def of(cls, session: Session, table: Table, entry: SourceTable) -> "LoggedTable":
        relation = table.relation
        keys = entry.keys or table.log_keys or table.primary_key
        info = table_info(relation.name, entry, list(table.columns.values()), keys)
        read = dict(info.types)
        parts, formulas = partitions_of(session, [relation.oid]), formulas_of(session, table, read)
        found = cls(table, info, parts, formulas, ValueDefinitions.of(session, table, read))
        if problem := next(found._problems(session.driver.info.server_version), None):
            raise problem
        return found

    @property
    def leaves(self) -> list[Partition]:
        return [each for each in self.parts if each.has_rows]

    @property
    def can_publish_root(self) -> bool:
        """That publishes future partitions too. Of all identities, they inherit only the primary key."""
        table, key = self.table, self.table.primary_key
        return table.relation.kind != "p" or (set(key) == set(self.info.keys) and table.is_unique(key))

    @property
    def may_share_keys(self) -> bool:
        """Whether two rows can have one key inside a transaction, and the log tells them apart."""
        return not self.table.is_unique(self.info.keys) and all(each.is_full for each in self.leaves)

    def needs_in_log(self) -> Collection[str]:
        inputs = (name for each in self.formulas.values() for name in each.casts)
        return [*self.info.keys, *(name for name, _ in self.info.types if name not in self.formulas), *inputs]

    def _problems(self, version: int) -> Iterator[StageError]:
        table, name = self.table, self.info.name
        if not table.relation.readable:
            yield unfit(f"permission denied for {name}. Grant the role SELECT on it", "NotPermitted")
        if table.hides_rows:
            yield rows_hidden(name, can_accept=False)
        if table.has_children:
            yield unfit(
                f"other tables inherit from {name}, and its key does not tell their rows from its own. "
                "Give it the method FullTable or Incremental. Its children can be LogBased",
                "NotInLog",
            )
        for part in self.leaves:
            yield from self._part_problems(part)
        if not self.info.keys:
            yield unfit(f"{name} has no key. Give it a primary key, or set keys", "NoKey")
        for column, formula in self.formulas.items():
            if column in self.info.keys and version < FIRST_TO_LOG_GENERATED:
                message = f"the key of {name} has the generated column '{column}', which the log lacks"
                yield unfit(f"{message}. Give it other keys and REPLICA IDENTITY FULL", "NoKey")
            differs = len({each.expressions.get(column) for each in self.parts}) > 1
            if differs or not formula.casts.keys() <= table.columns.keys():
                message = f"the generated column '{column}' of {name} depends on where its row is stored"
                yield unfit(f"{message}. Put it in excludeColumns", "NotInLog")

    def _part_problems(self, part: Partition) -> Iterator[StageError]:
        name, keys = self.info.name, self.info.keys
        is_root = part.oid == part.root
        if not part.is_logged:
            yield unfit(
                f"the log lacks the rows of {name if is_root else part.name}, which is no logged table. "
                f"Give {name} the method FullTable or Incremental",
                "NotInLog",
            )
        if part.is_full and part.virtual:
            yield unfit(
                f"publishing {name} would make its updates fail, as {part.name} has REPLICA IDENTITY FULL "
                f"and the virtual column '{part.virtual[0]}'. Give it a primary key that is not deferrable, "
                "and REPLICA IDENTITY DEFAULT",
                "NoKey",
            )
        if keys and (part.is_full or set(part.identity) == set(keys)):
            return
        full = f"run ALTER TABLE {part.name} REPLICA IDENTITY FULL"
        if not keys:
            advice = "Give it a primary key, or set keys" + (
                "" if part.is_full or part.identity else f" and {full}"
            )
        elif is_root:
            advice = f"Its key is deferrable, or is not its replica identity, so {full}"
        else:
            advice = f"Each partition has its own replica identity, so {full}, and likewise for the others"
        yield unfit(f"the log cannot tell the rows of {name} apart. {advice}", "NoKey")


def unfit(message: str, reason: str) -> StageError:
    """The database's owner may mend it at any time."""
    return StageError(message, reason=reason, retryable=True)
