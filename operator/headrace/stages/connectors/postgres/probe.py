"""What `headrace check`, `discover` and `slots` say of a database."""

from collections.abc import Iterator
from contextlib import closing

from headrace.api.errors import StageError
from headrace.api.wording import did_you_mean
from headrace.plugin.context import OpenConnection
from headrace.plugin.probe import Check, Found, FoundColumn
from headrace.stages.connectors.postgres.catalog import PostgresCatalog, Table
from headrace.stages.connectors.postgres.read.logged_table import LoggedTable
from headrace.stages.connectors.postgres.session import Session, explaining
from headrace.stages.connectors.postgres.slots import Slot, drop_slot, list_slots, own_names
from headrace.stages.database.read_options import SourceTable, matches

_KINDS = {"r": "table", "p": "partitioned table", "v": "view", "m": "materialized view", "f": "foreign table"}
_WAL_LIMITS = """
    SELECT current_setting('max_slot_wal_keep_size') <> '-1', pg_size_bytes(current_setting('max_wal_size'))
"""
# For each use: what must be true, and what to say if it is not.
_NEEDS = {
    "write": {
        "NOT pg_is_in_recovery()": "the server is a standby",
        "has_database_privilege(current_database(), 'CREATE')": (
            "the user cannot create schemas, so the target and staging schemas must exist"
        ),
    },
    "LogBased": {
        "NOT pg_is_in_recovery()": "the server is a standby",
        "current_setting('wal_level') = 'logical'": "wal_level is not logical",
        "(SELECT bool_or(rolsuper OR rolreplication OR rolname = 'rds_replication') FROM pg_roles"
        " WHERE rolname = current_user OR rolname = 'rds_replication' AND pg_has_role(oid, 'MEMBER'))": (
            "the user lacks REPLICATION"
        ),
        "(SELECT count(*) FROM pg_replication_slots) < current_setting('max_replication_slots')::int": (
            "all of max_replication_slots are taken"
        ),
    },
}


def check(connection: OpenConnection) -> Iterator[Check]:
    with closing(Session(connection)) as session, explaining("ask the server"):
        version = session.value("SHOW server_version").split()[0]
        tls = "with" if session.driver.pgconn.ssl_in_use else "without"
        yield Check(name="connect", detail=f"PostgreSQL {version}, {tls} TLS")
        relations = PostgresCatalog(session).relations().values()
        readable = sum(each.readable for each in relations)
        yield Check(name="read", detail=f"{readable} of {len(relations)} tables and views")
        for use, needs in _NEEDS.items():
            lacks = [text for test, text in needs.items() if not session.value(f"SELECT {test}")]
            yield Check(name=use, result="Limited" if lacks else "Passed", detail="; ".join(lacks))
        ((is_bounded, usual_bytes),) = session.rows(_WAL_LIMITS)
        for slot in () if session.value("SELECT pg_is_in_recovery()") else list_slots(session).values():
            yield _judge_slot(slot, connection.name, is_bounded=is_bounded, usual_bytes=usual_bytes)


def _judge_slot(slot: Slot, connection: str, *, is_bounded: bool, usual_bytes: int) -> Check:
    """It fails once it takes more of the disk than the server would by itself."""
    detail = f"{slot.name} {slot.retention}"
    if slot.lost or is_bounded:
        return Check(name="slot", result="Limited" if slot.lost else "Passed", detail=detail)
    detail += ", and can fill the disk: set max_slot_wal_keep_size"
    if slot.active:
        return Check(name="slot", result="Limited", detail=detail)
    drop = f"headrace slots PATH --connection {connection} --drop {slot.name}"
    detail += f". Nothing reads it now. Run its Job, or else: {drop}"
    is_large = (slot.retained_bytes or 0) > usual_bytes
    return Check(name="slot", result="Failed" if is_large else "Limited", detail=detail)


def slots_after_dropping(connection: OpenConnection, name: str | None) -> list[Slot]:
    with closing(Session(connection)) as session, explaining("drop the slot" if name else "list the slots"):
        if name is not None:
            if name not in (names := own_names(session)):
                raise StageError(f"no Job keeps a slot '{name}' in this database{did_you_mean(name, names)}")
            drop_slot(session, name, patience=2)
        return list(list_slots(session).values())


def discover(connection: OpenConnection, pattern: str) -> Iterator[Found]:
    with closing(Session(connection)) as session, explaining("list the tables"):
        catalog = PostgresCatalog(session)
        for name, relation in catalog.relations().items():
            if name == pattern or (matches(pattern, name) and not relation.is_partition):
                yield _found(session, catalog.describe(relation))


def _can_follow(session: Session, table: Table) -> bool:
    try:
        LoggedTable.of(session, table, SourceTable(name=table.relation.name, method="LogBased"))
    except StageError:
        return False
    return True


def _found(session: Session, table: Table) -> Found:
    relation = table.relation
    methods = ["FullTable", "Incremental", *(["LogBased"] if _can_follow(session, table) else [])]
    return Found(
        name=relation.name,
        kind=_KINDS[relation.kind],
        columns=[
            FoundColumn(name=each.name, type=each.type.declared, nullable=not each.not_null)
            for each in table.columns.values()
        ],
        keys=list(table.primary_key or table.log_keys),
        rows=relation.rows if relation.rows > 0 else None,
        methods=methods if relation.readable and not table.hides_rows else [],
    )
