"""What a database says of its tables. Only a view's definition takes a lock, as a read of it does."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

from headrace.api.errors import StageError
from headrace.stages.connectors.postgres.config import STAGING_SCHEMA
from headrace.stages.connectors.postgres.quoting import quote
from headrace.stages.connectors.postgres.session import Session
from headrace.stages.database.read.views import Definition, Input, view_inputs

_RELATIONS = r"""
    SELECT c.oid, n.nspname, c.relname, c.relkind, c.relispartition, c.reltuples::bigint,
           has_schema_privilege(n.oid, 'USAGE') AND has_any_column_privilege(c.oid, 'SELECT')
    FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f')
"""
_OF_USERS = " AND n.nspname !~ '^pg_' AND n.nspname NOT IN ('information_schema', %s) ORDER BY 2, 3"
# Whether the policies of the table `c` may keep a row from this role.
HIDES_ROWS = """
    row_security_active(c.oid) AND NOT (
        SELECT coalesce(bool_or(polpermissive AND is_open) AND bool_and(polpermissive OR is_open), false)
        FROM pg_policy, LATERAL (SELECT pg_get_expr(polqual, polrelid) = 'true' AS is_open) AS qual
        WHERE polrelid = c.oid AND polcmd IN ('r', '*') AND EXISTS (
            SELECT FROM unnest(polroles) role
            WHERE CASE role WHEN 0 THEN true ELSE pg_has_role(role, 'USAGE') END))
"""
_TABLE = f"""
    SELECT relreplident, relfilenode, relnatts,
           (SELECT sum(xmin::text::bigint)::bigint FROM pg_attribute WHERE attrelid = c.oid),
           relpersistence = 'p', obj_description(oid, 'pg_class'),
           has_table_privilege(oid, 'SELECT'),
           relkind = 'p' OR relchecks > 0 OR relrowsecurity OR relhasrules
               OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid),
           relkind <> 'p' AND EXISTS (SELECT FROM pg_inherits WHERE inhparent = c.oid), {HIDES_ROWS}
    FROM pg_class c WHERE oid = %s
"""
_COLUMNS = """
    SELECT attname, attnum, attnotnull, atthasdef OR atthasmissing OR attidentity <> '', attgenerated <> '',
           atttypid, atttypmod
    FROM pg_attribute WHERE attrelid = %s AND attnum > 0 AND NOT attisdropped ORDER BY attnum
"""
# A partition or a child may have an expression of its own.
_MADE_OF = r"""
    WITH RECURSIVE tree(oid) AS (
        SELECT %s::oid UNION SELECT inhrelid FROM tree JOIN pg_inherits ON inhparent = tree.oid)
    SELECT own.attname, array_agg(DISTINCT input.attname::text)
    FROM tree JOIN pg_attribute own ON own.attrelid = tree.oid AND own.attgenerated <> ''
    JOIN pg_attrdef ON (adrelid, adnum) = (own.attrelid, own.attnum)
    JOIN pg_attribute input
        ON input.attrelid = adrelid AND adbin::text ~ (':varattno ' || input.attnum || '\M')
    GROUP BY 1
"""
_READS = """
    AND c.oid <> %s AND c.oid IN (
        SELECT refobjid FROM pg_depend JOIN pg_rewrite r ON r.oid = objid
        WHERE classid = 'pg_rewrite'::regclass AND refclassid = 'pg_class'::regclass AND ev_class = %s)
"""
_INDEXES = """
    SELECT (indkey::int2[])[0:indnkeyatts - 1], indisprimary, indisreplident, indisunique OR indisexclusion,
           indisvalid AND indimmediate AND indpred IS NULL AND indexprs IS NULL AND NOT indisexclusion
    FROM pg_index WHERE indrelid = %s
"""
_TYPE = """
    SELECT format_type(oid, %s), typtype, typbasetype, typtypmod, CASE WHEN typlen = -1 THEN typelem END,
           typnamespace = 'pg_catalog'::regnamespace AND typtype IN ('b', 'r', 'm') AND typname !~ '^_?reg'
    FROM pg_type WHERE oid = %s
"""


class Type(NamedTuple):
    declared: str
    # Without its domain.
    base: str
    # One that any database has: an enum, or a type of an extension, is text.
    portable: str

    @property
    def custom(self) -> str | None:
        """What `typed_text` calls it, if it is text only for portability's sake."""
        if self.portable != "text" or self.base == "text":
            return None
        return "citext" if self.base.rpartition(".")[2] == "citext" else "custom type"


class Column(NamedTuple):
    name: str
    type: Type
    number: int = 0
    not_null: bool = False
    has_default: bool = False
    generated: bool = False
    made_of: tuple[str, ...] = ()


class Index(NamedTuple):
    columns: tuple[str, ...]
    primary: bool
    identity: bool
    unique: bool
    # Whole, on bare columns, and checked at once.
    plain: bool


class Relation(NamedTuple):
    oid: int
    schema: str
    table: str
    kind: str
    is_partition: bool
    rows: int
    readable: bool

    @property
    def name(self) -> str:
        return f"{self.schema}.{self.table}"

    @property
    def quoted(self) -> str:
        return quote(self.schema, self.table)


@dataclass(frozen=True)
class Table:
    relation: Relation
    columns: dict[str, Column]
    indexes: tuple[Index, ...]
    replica_identity: str
    # Its file changes when the table is rewritten. `width` counts dropped columns too.
    file: int
    width: int
    # It changes whenever a column is altered.
    definition: int
    logged: bool
    comment: str | None
    lockable: bool
    # Whether it has checks, triggers, foreign keys, policies or partitions.
    has_rules: bool
    # Whether tables inherit from it. Their rows are its rows too, but its indexes do not cover them.
    has_children: bool
    hides_rows: bool

    @property
    def primary_key(self) -> tuple[str, ...]:
        return next((index.columns for index in self.indexes if index.primary), ())

    def is_unique(self, keys: Collection[str]) -> bool:
        return any(each.unique and each.plain and {*each.columns} <= {*keys} for each in self.indexes)

    @property
    def log_keys(self) -> tuple[str, ...]:
        """What the log says of a deleted row, if that identifies it."""
        if self.relation.kind not in "rp" or not self.logged or self.replica_identity == "n":
            return ()
        by_index = self.replica_identity == "i"
        fitting = (
            each for each in self.indexes if each.plain and (each.identity if by_index else each.primary)
        )
        return next((index.columns for index in fitting), ())


class PostgresCatalog:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._types: dict[tuple[int, int], Type] = {}

    def relations(self) -> dict[str, Relation]:
        found = (Relation(*row) for row in self._session.rows(_RELATIONS + _OF_USERS, STAGING_SCHEMA))
        return {relation.name: relation for relation in found}

    def find(self, schema: str, table: str) -> Table | None:
        rows = self._session.rows(_RELATIONS + " AND n.nspname = %s AND c.relname = %s", schema, table)
        return self.describe(Relation(*rows[0])) if rows else None

    def describe(self, relation: Relation) -> Table:
        if not (facts := self._session.rows(_TABLE, relation.oid)):
            raise StageError(f"{relation.name} was dropped just now", reason="TableNotFound", retryable=True)
        columns = [
            Column(name, self.type(oid, modifier), *rest)
            for name, *rest, oid, modifier in self._session.rows(_COLUMNS, relation.oid)
        ]
        names = {column.number: column.name for column in columns}
        indexes = tuple(
            Index(tuple(names.get(number, "") for number in numbers), *rest)
            for numbers, *rest in self._session.rows(_INDEXES, relation.oid)
        )
        table = Table(relation, {column.name: column for column in columns}, indexes, *facts[0])
        if table.has_children or any(column.generated for column in columns):
            for name, inputs in self._session.rows(_MADE_OF, relation.oid):
                if name in table.columns:
                    table.columns[name] = table.columns[name]._replace(made_of=tuple(inputs))
        return table

    def view_inputs(self, view: Relation) -> dict[str, set[Input]]:
        known = {view.name: view}

        def define(name: str) -> Definition:
            relation, columns = known[name], self.describe(known[name]).columns
            if relation.kind not in "vm":
                return Definition(list(columns), {each.name: each.made_of for each in columns.values()})
            reads = [
                Relation(*row) for row in self._session.rows(_RELATIONS + _READS, relation.oid, relation.oid)
            ]
            known.update({each.name: each for each in reads})
            query = self._session.value("SELECT pg_get_viewdef(%s::oid)", relation.oid)
            return Definition(list(columns), query=query, reads=[each.name for each in reads])

        return view_inputs(view.name, define, "postgres")

    def columns_of(self, query: str) -> list[Column]:
        result = self._session.raw(f"SELECT * FROM {query} LIMIT 0")
        return [
            Column((result.fname(index) or b"").decode(), self.type(result.ftype(index), result.fmod(index)))
            for index in range(result.nfields)
        ]

    def type(self, oid: int, modifier: int) -> Type:
        if (oid, modifier) not in self._types:
            self._types[oid, modifier] = self._look_up(oid, modifier)
        return self._types[oid, modifier]

    def _look_up(self, oid: int, modifier: int) -> Type:
        # The log may speak of a type that has been dropped since.
        if not (rows := self._session.rows(_TYPE, modifier, oid)):
            return Type("text", "text", "text")
        declared, kind, base, base_modifier, element, built_in = rows[0]
        if kind == "d":
            return self.type(base, base_modifier)._replace(declared=declared)
        if built_in:
            return Type(declared, declared, self._session.currency.source_type(declared))
        inner = self.type(element, modifier).portable if element else None
        return Type(declared, declared, f"{inner}[]" if inner and not inner.endswith("]") else "text")
