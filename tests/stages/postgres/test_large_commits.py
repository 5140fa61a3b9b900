"""Commits with many segments, on a server with room for few locks."""

import pytest

from tests.stages.postgres.harness import LOGGED
from tests.support.postgres import postgres_server

pytestmark = pytest.mark.server("postgres")

STAGING_TABLES = "SELECT count(*) FROM pg_tables WHERE schemaname = '_headrace' AND tablename ~ '^s'"


@pytest.fixture(scope="module")
def postgres():
    with postgres_server(max_locks_per_transaction=10, max_connections=20) as server:
        yield server


def in_one_transaction(database, times, statements):
    database.run(f"DO $$ BEGIN FOR i IN 1..{times} LOOP {statements}; END LOOP; END $$")


def test_hundreds_of_truncates_are_one_commit(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY, note text); INSERT INTO t VALUES (0, 'x')")
    pair.wire(LOGGED).run()
    in_one_transaction(pair.source, 300, "TRUNCATE t; INSERT INTO t VALUES (i, 'x'), (-i, 'y')")
    pair.source.run("DELETE FROM t WHERE id < 0")
    pair.run()
    assert pair.target.rows("SELECT * FROM t") == [(300, "x")]
    assert pair.target.value(STAGING_TABLES) == 0


def test_soft_deletes_keep_the_rows_between_truncates(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY)")
    pair.wire(LOGGED, write="deletes: Soft").run()
    in_one_transaction(pair.source, 3, "TRUNCATE t; INSERT INTO t VALUES (i)")
    pair.run()
    rows = pair.target.rows("SELECT id, _sdc_deleted_at IS NULL FROM t ORDER BY id")
    assert rows == [(1, False), (2, False), (3, True)]


def test_tables_that_take_turns_keep_their_order_and_refuse_the_right_rows(pair):
    tables = "CREATE TABLE a (id int PRIMARY KEY, n int {0}); CREATE TABLE b (id int PRIMARY KEY, n int {0})"
    pair.source.run(tables.format(""))
    pair.target.run(tables.format("CHECK (n <> 77)"))
    pair.wire("tables: [{name: '*', method: LogBased}]", batch={"size": 2})
    pair.run()
    changes = "INSERT INTO a VALUES (i, i); INSERT INTO b VALUES (0, i) ON CONFLICT (id) DO UPDATE SET n = i"
    in_one_transaction(pair.source, 150, changes)
    pair.run()
    assert pair.target.rows("SELECT count(*), count(*) FILTER (WHERE id = 77) FROM a") == [(149, 0)]
    assert pair.target.rows("SELECT * FROM b") == [(0, 150)]
    assert len(pair.errors) == 2
