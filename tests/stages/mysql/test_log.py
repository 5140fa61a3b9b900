"""The method LogBased."""

import threading
from itertools import count

import pytest

from headrace.stages.connectors.mysql.binlog.statements import parse_statement
from headrace.stages.connectors.mysql.catalog import Relation
from tests.stages.mysql.harness import numbers
from tests.support.waiting import eventually

pytestmark = pytest.mark.server("mysql")

_TABLE = (
    "CREATE TABLE t (id int PRIMARY KEY, v varchar(9)); INSERT INTO t VALUES (1, '1'), (2, '2'), (3, '2')"
)


@pytest.fixture
def copied(pair):
    pair.source.run(_TABLE)
    assert pair.logged().run() == 4, "a truncate and the rows"
    return pair


def test_a_truncate_is_applied_in_its_place(copied):
    copied.source.run("INSERT INTO t VALUES (4, 'gone'); TRUNCATE t; INSERT INTO t VALUES (5, 'kept')")
    assert copied.run() == 3
    assert copied.target.rows("SELECT * FROM t") == [(5, "kept")]


def test_an_added_column_is_followed_without_a_new_copy_and_a_dropped_one_stays(copied):
    copied.source.run("""
        INSERT INTO t VALUES (4, 'before'); ALTER TABLE t ADD n int FIRST, ADD INDEX (n);
        INSERT INTO t VALUES (7, 5, 'between'); ALTER TABLE t DROP v; INSERT INTO t VALUES (8, 6)
    """)
    assert copied.run() == 3
    copied.assert_equal("t")
    assert copied.target.rows("SELECT v FROM t WHERE id > 3 ORDER BY id") == [
        ("before",),
        ("between",),
        (None,),
    ]


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE t ADD n int DEFAULT 7",
        "ALTER TABLE t MODIFY v int",
        "ALTER TABLE t DROP v; ALTER TABLE t ADD v varchar(9)",
        "ALTER TABLE t RENAME COLUMN v TO w",
        "ALTER TABLE t MODIFY id varchar(9); UPDATE t SET id = concat('k', id)",
        "DELETE FROM t WHERE id = 3; ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (v); UPDATE t SET id=0",
        "CREATE TABLE new LIKE t; INSERT INTO new VALUES (9, 'n'); RENAME TABLE t TO old, new TO t",
        "SET binlog_format = STATEMENT; DELETE FROM t WHERE id = 1",
        "SET binlog_row_image = MINIMAL; UPDATE t SET id = id + 10",
        "XA START 'x'; INSERT INTO t VALUES (9, 'x'); XA END 'x'; XA PREPARE 'x'; XA ROLLBACK 'x'",
    ],
)
def test_what_the_log_has_no_true_rows_for_copies_the_table_again(copied, change):
    copied.source.run(change)
    copied.run()
    copied.assert_equal("t")
    assert "copied again" in str(copied.warnings)


def test_savepoints_xa_and_compressed_events_need_no_new_copy(copied, mysql):
    compressing = "log_bin_compress" if mysql.is_mariadb else "binlog_transaction_compression"
    with mysql.setting(compressing, 1):
        copied.source.run(f"""
            INSERT INTO t SELECT n + 10, 'same' FROM {numbers(100)};
            BEGIN; DELETE FROM t WHERE id = 1; SAVEPOINT s; DELETE FROM t; ROLLBACK TO s; COMMIT;
            XA START 'y'; DELETE FROM t WHERE id = 2; XA END 'y'; XA PREPARE 'y'; XA COMMIT 'y';
            ALTER TABLE t COMMENT '{"long " * 100}'
        """)
    assert copied.run() == 102
    copied.assert_equal("t")


def test_generated_invisible_and_the_servers_hidden_columns_are_as_a_query_has_them(pair, mysql):
    hidden = "UNIQUE (v)" if mysql.is_mariadb else "INDEX ((n + 1))"
    pair.source.run(f"""
        CREATE TABLE t (id int PRIMARY KEY, twice int AS (n * 2), n int, thrice int AS (n * 3) STORED,
                        unseen int INVISIBLE DEFAULT 5, v text, {hidden});
        INSERT INTO t (id, n, v) VALUES (1, 1, 'a')
    """)
    pair.logged().run()
    pair.source.run("INSERT INTO t (id, n, v) VALUES (2, 2, 'b'); UPDATE t SET v = 'c' WHERE id = 1")
    assert pair.run() == 2
    pair.assert_equal("t")
    assert list(pair.target.columns("t")) == list(pair.source.columns("t"))


def test_a_table_that_is_added_or_synced_anew_is_copied_alone(copied):
    copied.source.run(
        "CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1); DELETE FROM t WHERE id = 1"
    )
    assert copied.logged(tables=["*"]).run() == 1 + 2
    copied.target.run("INSERT INTO u VALUES (99)")
    copied.rig.job["resetTables"] = {f"{copied.source.name}.u": "1"}
    assert [copied.run(), copied.run()] == [2, 0]
    copied.assert_equal("t", "u")


def test_following_picks_up_changes_columns_and_tables(copied):
    with copied.logged(tables=["*"], follow=True).following():
        copied.source.run("""
            ALTER TABLE t ADD n int; UPDATE t SET n = id;
            CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)
        """)
        eventually(lambda: copied.is_equal("t") and copied.is_equal("u"))


def test_a_copy_that_is_stopped_goes_on_from_its_last_key(pair):
    pair.source.run(f"""
        CREATE TABLE t (kind enum('z', 'a'), id varbinary(9), n int, PRIMARY KEY (kind, id));
        INSERT INTO t SELECT 1 + n % 2, n, n FROM {numbers(10_000)}
    """)
    pair.logged(spec={"batch": {"size": 20, "linger": "1ms"}}).killed("commit")
    arrived = pair.target.value("SELECT count(*) FROM t")
    assert 0 < arrived < 10_000
    pair.source.run("DELETE FROM t WHERE n IN (2, 999)")
    assert pair.logged().run() <= 10_000 - arrived + 2
    pair.assert_equal("t")


def test_writes_during_the_first_copy_arrive_once(pair):
    def insert():
        with pair.source.connect() as session:
            for number in count(1):
                session.query(f"INSERT INTO t VALUES ({number})")
                if done.wait(0.001):
                    return

    pair.source.run("CREATE TABLE t (id int PRIMARY KEY)")
    done, writer = threading.Event(), threading.Thread(target=insert)
    writer.start()
    try:
        pair.logged(write="{mode: Append, includeMetadata: [_hr_op]}").run()
    finally:
        done.set()
        writer.join()
    pair.run()
    arrived = pair.target.rows("SELECT id FROM t WHERE _hr_op = 'insert' ORDER BY id")
    assert arrived == pair.source.rows("SELECT id FROM t ORDER BY id")


@pytest.mark.parametrize("gtid", [False, True])
def test_a_purged_log_is_a_clear_error_and_a_reset_mends_it(pair, gtid):
    def has_purged():
        newest = pair.source.rows("SHOW BINARY LOGS")[-1][0]
        pair.source.run(f"PURGE BINARY LOGS TO '{newest}'")
        return len(pair.source.rows("SHOW BINARY LOGS")) == 1

    pair.source.run(_TABLE)
    pair.logged(useGtid=gtid).run()
    pair.source.run("FLUSH BINARY LOGS; DELETE FROM t WHERE id = 1")
    assert pair.run() == 1
    pair.source.run("DELETE FROM t WHERE id = 2; FLUSH BINARY LOGS")
    eventually(has_purged)
    report = pair.failure()
    assert (report.reason, report.retryable) == ("LogPositionLost", False)
    assert "headrace reset" in report.message
    pair.run(reset=True)
    pair.assert_equal("t")


@pytest.mark.parametrize(
    ("table", "message"),
    [("bare", "needs a primary key"), ("seen", "whose type is VIEW"), ("tt", "there is no table")],
)
def test_a_table_that_cannot_be_followed_is_named(pair, table, message):
    pair.source.run("CREATE TABLE bare (id int); CREATE VIEW seen AS SELECT 1 id")
    assert message in pair.logged(tables=[table]).failure().message


@pytest.mark.parametrize(
    ("sql", "effects"),
    [
        ("/* tool */ TRUNCATE TABLE `shop`.`t`", {"Truncate"}),
        ("TRUNCATE other.t", set()),
        ("ALTER TABLE t ADD c text COMMENT 'NOT NULL, DROP id', ALGORITHM = INSTANT", {"AddColumn"}),
        ("ALTER TABLE t ADD c int NOT NULL, DROP COLUMN d", {"Refresh", "DropColumn"}),
        ("ALTER TABLE t ADD UNIQUE (c), ALTER c SET DEFAULT 1", set()),
        ("ALTER IGNORE TABLE t ADD UNIQUE (c)", {"Reload"}),
        ("ALTER TABLE t DROP PARTITION p0", {"Reload"}),
        ("ALTER TABLE t TRUNCATE PARTITION p0", {"Reload"}),
        ("ALTER TABLE big EXCHANGE PARTITION p0 WITH TABLE t", {"Reload"}),
        ("ALTER TABLE t CONVERT TO CHARACTER SET latin1", {"Reload"}),
        ("CREATE TABLE IF NOT EXISTS t (id int)", set()),
        ("CREATE OR REPLACE TABLE t (id int)", {"Reload"}),
        ("DROP TABLE IF EXISTS u, `t` /* generated by server */", {"Reload"}),
        ("DROP DATABASE shop", {"Reload"}),
        ("GRANT SELECT ON t TO someone", set()),
    ],
)
def test_what_a_statement_does_to_a_table(sql, effects):
    assert parse_statement(sql, "shop").effects(Relation("shop", "t"), ["id"]) == effects


def test_a_server_that_logs_too_little_is_refused_with_the_setting(pair, mysql):
    pair.source.run(_TABLE)
    with mysql.setting("binlog_row_metadata", "MINIMAL"):
        assert "needs binlog_row_metadata=FULL" in pair.logged().failure().message
