"""What holds for PostgreSQL and MySQL alike. Each runs these tests with its own `pair`."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from headrace.engines.standard.run import run_engine
from headrace.stages.connectors.mysql.read.source import MySqlSource
from headrace.stages.connectors.postgres.read.table import PostgresSource
from headrace.stages.database.read import ddl_watch

# Where rows are fetched, and how long DDL waits for a lock.
_SYSTEMS = {
    "postgres": (PostgresSource, "select", "SET lock_timeout = '30s'"),
    "mysql": (MySqlSource, "_fetch", "SET lock_wait_timeout = 30"),
}


@pytest.mark.parametrize("method", ["FullTable", "LogBased"])
def test_a_copy_that_is_held_up_gives_way_to_ddl(pair, monkeypatch, method):
    """Held up as by a locked target, it must not hold up the source's DDL, and so its writers."""
    reader, fetch, patience = _SYSTEMS[pair.source.spec()["type"]]
    read, is_held, may_go_on = getattr(reader, fetch), threading.Event(), threading.Event()

    def held_up(*arguments, **options):
        for batch in read(*arguments, **options):
            is_held.set()
            may_go_on.wait()
            yield batch

    monkeypatch.setattr(ddl_watch, "_LOOK_SECONDS", 0.05)
    monkeypatch.setattr(reader, fetch, held_up)
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')")
    rig = pair.wire({"method": method, "tables": [{"name": "t"}]}).rig
    rig.arrange(new_run=True)
    with ThreadPoolExecutor(1) as thread:
        report = thread.submit(run_engine, rig.grant(), rig.open_store(), rig.mounts, threading.Event())
        try:
            assert is_held.wait(60)
            pair.source.run(f"{patience}; ALTER TABLE t ADD n int DEFAULT 7")
        finally:
            may_go_on.set()
    # All of so small a table has arrived, so a reader that needs its session no more may finish.
    assert report.result().outcome == "Succeeded" or "was waiting for it" in report.result().message
    assert report.result().retryable
    pair.run()
    pair.assert_equal("t")


def test_a_foreign_key_that_blocks_a_load_is_named_with_the_way_out(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    pair.wire("tables: [{name: t}]").run()
    pair.target.run("CREATE TABLE notes (id int, CONSTRAINT k FOREIGN KEY (id) REFERENCES t (id))")
    pair.target.run("INSERT INTO notes VALUES (1)")
    assert "Drop that foreign key" in pair.failure().message
    pair.target.run("ALTER TABLE notes DROP CONSTRAINT k")
    pair.run()
    pair.assert_equal("t")


def test_a_load_does_not_cascade_into_a_table_that_refers_to_it(pair):
    parents = "CREATE TABLE t (id int PRIMARY KEY, v text)"
    pair.source.run(f"{parents}; INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    pair.target.run(
        f"{parents}; CREATE TABLE notes (id int, FOREIGN KEY (id) REFERENCES t (id) ON DELETE CASCADE)"
    )
    pair.wire("tables: [{name: t}]").run()
    pair.target.run("INSERT INTO notes VALUES (1)")
    pair.source.run("UPDATE t SET v = 'new'; DELETE FROM t WHERE id = 2; INSERT INTO t VALUES (3, 'c')")
    pair.run()
    pair.assert_equal("t")
    pair.wire("tables: [{name: t, method: LogBased}]").rig.arrange(new_run=True, reset=True)
    assert pair.failure().reason == "DeleteCascades"
    assert pair.target.rows("SELECT * FROM notes") == [(1,)]


def test_a_load_without_the_tables_key_replaces_the_key_too(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 5), (2, 5)")
    pair.wire("tables: [{name: t}]").run()
    pair.wire("query: SELECT v FROM t", write="{table: t, mode: Replace}").run(reset=True)
    assert pair.target.rows("SELECT * FROM t") == [(5,), (5,)]
