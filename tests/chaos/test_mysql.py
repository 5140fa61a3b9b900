"""Random inserts, updates, deletes and DDL, with kills, leave the target equal to the source."""

import os
from contextlib import contextmanager, suppress

import pymysql
import pytest

from tests.stages.mysql.harness import Pair
from tests.support.chaos import Chaos
from tests.support.mysql import mysql_server
from tests.support.workload import Dialect, Workload

KILLS = int(os.environ.get("CHAOS_KILLS", "10"))
SEED = int(os.environ.get("CHAOS_SEED", "1"))
pytestmark = [pytest.mark.slow, pytest.mark.server("mysql"), pytest.mark.timeout(300 + 10 * KILLS)]

_TABLES = [
    {"name": "log_*", "method": "LogBased"},
    {"name": "journal", "replicationKey": "id"},
    {"name": "lookup"},
]
_RETYPE = "ALTER TABLE {table} MODIFY {column} {type}"


@pytest.fixture
def pair(tmp_path):
    with mysql_server() as server, Pair.on(server, tmp_path) as both:
        yield both


@contextmanager
def cut(database):
    sessions = f"information_schema.PROCESSLIST WHERE USER = 'headrace' AND DB = '{database.name}'"
    for (session,) in database.rows(f"SELECT ID FROM {sessions}"):
        with suppress(pymysql.OperationalError):
            database.run(f"KILL {session}")
    yield


def test_kills_among_changes_and_ddl_leave_the_target_equal_to_the_source(pair):
    read = {"tables": _TABLES, "pollInterval": "300ms", "useGtid": SEED % 2 == 0}
    with pair.source.connect() as session:
        # A strict server would not round '7.00' when the column becomes an integer again.
        session.query("SET sql_mode = ''")
        workload = Workload(Dialect(lambda each: list(map(session.query, each)), _RETYPE), SEED)
        pair.wire(read | {"follow": True}, batch={"size": 200, "linger": "5ms"})
        outages = {"source cut": lambda: cut(pair.source), "target cut": lambda: cut(pair.target)}
        chaos = Chaos(pair.rig, workload, SEED, outages=outages)
        chaos.torment(KILLS)
        workload.touch()
    # A new run, which loads the FullTable table again.
    pair.wire(read).run()
    print(f"\n{pair.rig.totals.in_} records, {chaos.kills} kills: {dict(sorted(chaos.faults.items()))}")
    print(dict(sorted(workload.done.items())))
    for table in workload.tables:
        # A target's column is never narrowed, so it may spell the source's 7 as 7.00.
        for name, type_ in pair.target.columns(table).items():
            if type_.startswith("decimal") and name in pair.source.columns(table):
                pair.source.run(_RETYPE.format(table=table, column=name, type="decimal(40,2)"))
    pair.assert_equal(*workload.tables)
    assert pair.target.tables == sorted(["_hr_commits", "_hr_segments", "_hr_writers", *workload.tables])
