"""The publication that LogBased reads through: the stage's own, or one that someone else keeps.

The server refuses to update or delete in a published table that has no replica identity. So the stage's own
publication takes no such table, and gives up one that has become so.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from headrace.api.errors import StageError
from headrace.stages.connectors.postgres.catalog import PostgresCatalog, Relation
from headrace.stages.connectors.postgres.quoting import quote
from headrace.stages.connectors.postgres.read.logged_table import (
    FIRST_TO_LOG_GENERATED,
    LoggedTable,
    partitions_of,
    unfit,
)
from headrace.stages.connectors.postgres.session import Session
from headrace.stages.database.read_options import SourceTable

START_OVER = "Start over with `headrace reset`, which copies every table again"
# Row filters and column lists came with version 15, so they are looked for by name.
_OWN = """
    SELECT prrelid, r.oid, coalesce(to_jsonb(r) ->> 'prqual', to_jsonb(r) ->> 'prattrs') IS NOT NULL, NULL
    FROM pg_publication p JOIN pg_publication_rel r ON prpubid = p.oid WHERE pubname = %s
"""
_GIVEN = """
    SELECT c.oid, (SELECT max(r.oid) FROM pg_publication_rel r WHERE prpubid = p.oid
                   AND prrelid = ANY (ARRAY(SELECT relid::oid FROM pg_partition_ancestors(c.oid)) || c.oid)),
           to_jsonb(t) ->> 'rowfilter' IS NOT NULL, to_jsonb(t) -> 'attnames'
    FROM pg_publication p JOIN pg_publication_tables t USING (pubname)
    JOIN pg_namespace n ON n.nspname = t.schemaname
    JOIN pg_class c ON c.relnamespace = n.oid AND c.relname = t.tablename
    WHERE pubname = %s
"""
_IS_WHOLE = (
    "SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate FROM pg_publication WHERE pubname = %s"
)
_VERSION = "SELECT xmin::text FROM pg_publication WHERE pubname = %s"
_PLACES = """
    SELECT c.oid, concat_ws(' ', relfilenode, d.xmin) FROM pg_class c JOIN pg_depend d
        ON (classid, objid, refclassid) = ('pg_class'::regclass, c.oid, 'pg_namespace'::regclass)
    WHERE c.oid = ANY (%s::oid[])
"""
_SCHEMAS = """
    SELECT nspname, s.oid FROM pg_publication p JOIN pg_publication_namespace s ON pnpubid = p.oid
    JOIN pg_namespace n ON n.oid = pnnspid WHERE pubname = %s
"""
_FIRST_WITH_SCHEMAS = 150000
_LACKS_GENERATED = "SELECT pubgencols <> 's' FROM pg_publication WHERE pubname = %s"
_NAME = "SELECT %s::oid::regclass::text"


class Member(NamedTuple):
    # The id of its entry. With another one, the log has left the table out for a while.
    entry: int | None
    is_filtered: bool
    columns: list[str] | None


class Publication:
    def __init__(self, session: Session, name: str, *, own: bool) -> None:
        self._session = session
        self._name = name
        self._own = own

    def create(self) -> None:
        self._session.run(f"CREATE PUBLICATION {quote(self._name)} WITH (publish_via_partition_root = true)")
        self.protect()

    def require(self) -> None:
        if not self._session.value(_IS_WHOLE, self._name):
            problem = f"the publication {self._name} does not exist, or leaves out some kind of change"
            message = f"{problem}. {START_OVER}" if self._own else problem
            raise StageError(message, reason="PublicationLost", retryable=not self._own)

    def members(self) -> dict[int, Member]:
        rows = self._session.rows(_OWN if self._own else _GIVEN, self._name)
        return {oid: Member(*rest) for oid, *rest in rows}

    def protect(self) -> None:
        """Ends whatever in the stage's own publication would make the application's writes fail."""
        session = self._session
        logs_generated = session.driver.info.server_version >= FIRST_TO_LOG_GENERATED
        if logs_generated and session.value(_LACKS_GENERATED, self._name):
            self._alter("SET (publish_generated_columns = stored)")
        members = self.members()
        failing = {each.root for each in partitions_of(session, members) if each.fails_if_published}
        self._drop(failing | {oid for oid, each in members.items() if each.is_filtered})

    def examine(
        self, catalog: PostgresCatalog, tables: Mapping[Relation, SourceTable]
    ) -> tuple[dict[Relation, LoggedTable], dict[Relation, StageError]]:
        """The tables that can be followed through it, and why the others cannot. It changes nothing."""
        members, fit, problems = self.members(), {}, {}
        for relation, entry in tables.items():
            try:
                logged = LoggedTable.of(self._session, catalog.describe(relation), entry)
                (self._require_owner if self._own else self._require_whole)(logged, members)
                fit[relation] = logged
            except StageError as error:
                problems[relation] = error
        roots = {part.oid: each for each in fit for part in fit[each].parts if part.oid != part.root}
        for relation in [each for each in fit if each.oid in roots]:
            del fit[relation]
            message = f"{relation.name} is a partition of {roots[relation.oid].name}, also followed"
            problems[relation] = unfit(f"{message}. Give one of them another stage", "NotInLog")
        return fit, problems

    def require_published(self, handed_over: Iterable[Relation]) -> None:
        """Such a table is not copied, so it must have been in the publication all along."""
        for table in handed_over:
            if table.oid not in self.members():
                raise StageError(
                    f"{table.name} was handed over, but the publication {self._name} lacks it, so changes "
                    f"are missing. Copy it with `headrace reset --table {table.name}`",
                    reason="PublicationIncomplete",
                )

    def publish(self, tables: Collection[LoggedTable]) -> dict[int, int | None]:
        """Sees to it that it has the tables or their partitions. Returns the entry of each, by its oid."""
        self.require()
        members = self.members()
        if self._own:
            wanted = {oid: name for each in tables for oid, name in self._carriers(each, members).items()}
            for oid in wanted.keys() - members.keys():
                self._alter(f"ADD TABLE ONLY {wanted[oid]}")
            self._drop(members.keys() - wanted.keys())
            members = self.members()
        return {oid: each.entry for oid, each in members.items()}

    def versions(self, tables: Collection[Relation], entries: Mapping[int, int | None]) -> dict[int, str]:
        """For each table, a text that changes if the publication may have left out some of its changes.

        One that is published with its schema or database has no entry. It can be unlogged for a while, which
        gives it a new file, or be moved to another schema and back.
        """
        session = self._session
        found = dict.fromkeys((each.oid for each in tables), session.value(_VERSION, self._name))
        if implied := [each for each in tables if entries.get(each.oid, 0) is None]:
            has_schemas = session.driver.info.server_version >= _FIRST_WITH_SCHEMAS
            schemas = dict(session.rows(_SCHEMAS, self._name)) if has_schemas else {}
            places = dict(session.rows(_PLACES, [each.oid for each in implied]))
            for each in implied:
                found[each.oid] += f" {schemas.get(each.schema)} {places.get(each.oid)}"
        return found

    def _carriers(self, logged: LoggedTable, members: Collection[int]) -> dict[int, str]:
        """What the log has a table's changes under."""
        root = logged.table.relation
        if logged.can_publish_root if self._own else root.oid in members or root.kind != "p":
            return {root.oid: root.name if not self._own else root.quoted}
        return {each.oid: each.name for each in logged.leaves}

    def _require_owner(self, logged: LoggedTable, members: Collection[int]) -> None:
        missing = self._carriers(logged, members).keys() - members
        if part := next((each for each in logged.parts if each.oid in missing and not each.is_owned), None):
            raise unfit(
                f"permission denied: only its owner can publish {part.name}. Make the role a member of the "
                "owner, or name a publication that has the table in the option publication",
                "NotPermitted",
            )

    def _require_whole(self, logged: LoggedTable, members: Mapping[int, Member]) -> None:
        for oid, name in self._carriers(logged, members).items():
            if (member := members.get(oid)) is None:
                raise unfit(f"the publication {self._name} lacks {name}", "PublicationIncomplete")
            if member.is_filtered:
                raise unfit(
                    f"the publication {self._name} has a row filter on {name}, so the other rows would go "
                    "stale. Publish it without WHERE, and put the condition in a filter stage",
                    "PublicationIncomplete",
                )
            if lacking := [each for each in logged.needs_in_log() if each not in (member.columns or [each])]:
                raise unfit(
                    f"the publication {self._name} leaves out the column '{lacking[0]}' of {name}. "
                    "Publish it, or put it and what is generated from it in excludeColumns",
                    "PublicationIncomplete",
                )

    def _drop(self, tables: Iterable[int]) -> None:
        for oid in tables:
            self._alter(f"DROP TABLE ONLY {self._session.value(_NAME, oid)}")

    def _alter(self, change: str) -> None:
        self._session.run(f"ALTER PUBLICATION {quote(self._name)} {change}")
