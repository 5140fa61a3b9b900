"""Incremental: rows that commit late, rows without a key, and edits that outdate what was delivered."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from headrace.stages.connectors.mysql.read import snapshot
from headrace.stages.database.read import incremental
from tests.stages.mysql.harness import numbers
from tests.support.waiting import eventually

pytestmark = pytest.mark.server("mysql")

_TABLE = """
    CREATE TABLE t (id int AUTO_INCREMENT PRIMARY KEY, at datetime(6) DEFAULT NOW(6), v varchar(9), KEY (at))
"""
_APPEND = "{mode: Append, table: t}"


@pytest.fixture
def pair(pair, mysql, monkeypatch):
    monkeypatch.setattr(incremental, "_PATIENCE_SECONDS", 0)
    pair.source.run(_TABLE)
    pair.source.run(add(2))
    with mysql.user("reader", f"SELECT ON {pair.source.name}.*"):
        yield pair


def add(count):
    return f"INSERT INTO t (v) SELECT n FROM {numbers(count)}"


def table(key="at", **options):
    return {"tables": [{"name": "t", "replicationKey": key, **options}]}


@pytest.mark.parametrize(("key", "options"), [("at", {}), ("id", {}), ("at", {"query": "SELECT * FROM t"})])
def test_a_transaction_that_is_open_over_several_runs_is_appended_once(pair, key, options):
    pair.rig.connections["source"] = pair.source.spec(user="reader")
    pair.wire(table(key, **options), write=_APPEND)
    with pair.source.connect() as slow, slow.cursor() as cursor:
        slow.begin()
        for expected in (1502, 1500):
            cursor.execute(add(600))
            pair.source.run(add(1500))
            assert pair.run() == expected
        slow.commit()
    assert [pair.run(), pair.run()] == [1200, 0]
    pair.assert_equal("t")


@pytest.mark.parametrize("user", ["headrace", "reader"])
def test_a_statement_that_waits_for_a_lock_is_not_missed(pair, user):
    pair.rig.connections["source"] = pair.source.spec(user=user)
    pair.wire(table()).run()
    waiting = "SELECT count(*) FROM information_schema.PROCESSLIST WHERE INFO LIKE 'UPDATE t%'"
    with ThreadPoolExecutor(1) as thread, pair.source.connect() as holder, holder.cursor() as cursor:
        holder.begin()
        cursor.execute("SELECT * FROM t WHERE id = 1 FOR UPDATE")
        thread.submit(pair.source.run, "UPDATE t SET v = 'late', at = NOW(6) WHERE id = 1")
        eventually(lambda: pair.source.value(waiting))
        pair.source.run(add(1))
        assert pair.run() == 1
    assert pair.run() == 1
    pair.assert_equal("t")


def test_a_row_with_a_null_key_comes_once(pair):
    pair.wire(table(), write=_APPEND).run()
    pair.source.run("INSERT INTO t (at) VALUES (NULL), (NULL)")
    assert [pair.run(), pair.run()] == [2, 0]
    pair.assert_equal("t")


@pytest.mark.parametrize("method", ["Incremental", "LogBased"])
def test_more_columns_a_default_and_another_type_reach_the_rows_that_were_delivered(pair, method):
    key = "at" if method == "Incremental" else None
    pair.wire(table(key, method=method, excludeColumns=["v"])).run()
    pair.wire(table(key, method=method))
    for change in ("COMMENT 'more columns'", "ADD n int DEFAULT 7", "MODIFY v decimal(5,2)"):
        pair.source.run(f"ALTER TABLE t {change}")
        pair.run()
        pair.assert_equal("t")


def test_a_row_that_leaves_where_leaves_the_replica(pair):
    pair.wire(table(where="v <> 'gone'")).run()
    pair.source.run("UPDATE t SET v = 'gone', at = NOW(6) WHERE id = 1")
    pair.run()
    assert pair.target.rows("SELECT id FROM t") == [(2,)]


def test_a_row_that_appears_far_below_the_bookmark_of_a_replica_is_delivered(pair, monkeypatch):
    monkeypatch.setattr(incremental, "_ROWS_IN_DOUBT", 10)
    monkeypatch.setattr(snapshot, "running_statements", lambda _: {incremental.UNSEEN})
    pair.source.run(add(100))
    pair.source.run("DELETE FROM t WHERE id = 50")
    pair.wire(table("id")).run()
    pair.source.run("INSERT INTO t (id) VALUES (50)")
    pair.run()
    pair.assert_equal("t")


def test_a_row_that_another_table_lets_in_later_is_appended_once(pair):
    pair.source.run("CREATE TABLE held AS SELECT 1 AS id")
    pair.wire(table("id", where="id > 0 AND id NOT IN (SELECT id FROM held)"), write=_APPEND).run()
    pair.source.run("DELETE FROM held")
    assert [pair.run(), pair.run()] == [1, 0]
    pair.assert_equal("t")


@pytest.mark.parametrize("then", ["", ", ADD more int"])
def test_a_column_that_is_dropped_and_added_between_two_passes_is_read_again(pair, then):
    if then:
        pair.source.run("ALTER TABLE t ADD last int")
    pair.source.run(add(1))
    pair.wire(table()).run()
    # The server tells the time of a definition in whole seconds.
    made = "SELECT CREATE_TIME < NOW() FROM information_schema.TABLES WHERE TABLE_SCHEMA = DATABASE()"
    eventually(lambda: then or pair.source.rows(made) == [(1,)])
    pair.source.run(f"ALTER TABLE t DROP v; ALTER TABLE t ADD v varchar(9){then}")
    assert [pair.run(), pair.run()] == [3, 0]
    assert pair.target.rows("SELECT v FROM t") == [(None,)] * 3


def test_a_lock_that_outlasts_the_wait_is_explained(pair):
    with pair.source.connect() as holder, holder.cursor() as cursor:
        holder.begin()
        cursor.execute("UPDATE t SET v = 'held'")
        sql = "UPDATE t SET v = 'x' WHERE id = :id"
        write = {"type": "mysql.execute", "config": {"connection": "source", "sql": sql}}
        pair.source.run("SET GLOBAL innodb_lock_wait_timeout = 1")
        try:
            message = pair.wire(table(), write=write).failure().message
        finally:
            pair.source.run("SET GLOBAL innodb_lock_wait_timeout = DEFAULT")
    assert "(error 1205). Another session holds a lock" in message
