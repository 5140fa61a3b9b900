"""Random inserts, updates, deletes and DDL, with kills, leave the target equal to the source."""

import os
from contextlib import contextmanager

import pytest

from tests.stages.postgres.harness import Pair
from tests.support.chaos import Chaos
from tests.support.postgres import postgres_server
from tests.support.workload import Dialect, Workload

KILLS = int(os.environ.get("CHAOS_KILLS", "10"))
SEED = int(os.environ.get("CHAOS_SEED", "1"))
pytestmark = [pytest.mark.slow, pytest.mark.server("postgres"), pytest.mark.timeout(300 + 10 * KILLS)]

_TABLES = [
    {"name": "log_*", "method": "LogBased"},
    {"name": "journal", "replicationKey": "id"},
    {"name": "lookup"},
]
_RETYPE = "ALTER TABLE {table} ALTER {column} TYPE {type} USING {column}::numeric"
_CUT = """
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND application_name LIKE 'headrace%'
"""


@pytest.fixture
def pair(tmp_path):
    with postgres_server() as server, Pair.on(server, tmp_path) as both:
        yield both


def test_kills_among_changes_and_ddl_leave_the_target_equal_to_the_source(pair):
    @contextmanager
    def cut(database):
        database.run(_CUT)
        yield

    with pair.source.connect() as session:
        workload = Workload(Dialect(lambda each: list(map(session.execute, each)), _RETYPE), SEED)
        read = {"tables": _TABLES, "follow": True, "pollInterval": "300ms"}
        pair.wire(read, batch={"size": 200, "linger": "5ms"})
        outages = {"source cut": lambda: cut(pair.source), "target cut": lambda: cut(pair.target)}
        chaos = Chaos(pair.rig, workload, SEED, outages=outages)
        chaos.torment(KILLS)
        workload.touch()
    pair.wire({"tables": _TABLES}).run()
    print(f"\n{pair.rig.totals.in_} records, {chaos.kills} kills: {dict(sorted(chaos.faults.items()))}")
    print(dict(sorted(workload.done.items())))
    for table in workload.tables:
        # A target's column is never narrowed, so it may spell the source's 7 as 7.00.
        for name, type_ in pair.target.columns(table).items():
            if type_.startswith("numeric") and pair.source.columns(table).get(name) == "bigint":
                pair.target.run(f"ALTER TABLE {table} ALTER {name} TYPE numeric USING trim_scale({name})")
    pair.assert_equal(*workload.tables)
    assert len(pair.slots) == 1
    staging = pair.target.rows("SELECT tablename FROM pg_tables WHERE schemaname = '_headrace'")
    assert sorted(staging) == [("commits",), ("writers",)]
