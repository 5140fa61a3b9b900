"""What has gone wrong in other replication tools."""

from decimal import Decimal

import pytest

from tests.stages.mysql.harness import numbers
from tests.support.waiting import eventually

pytestmark = pytest.mark.server("mysql")

_ROWS = "CREATE TABLE t (id int PRIMARY KEY, n int, body text);"
_LARGE_TEXT = f"(SELECT GROUP_CONCAT(LEFT(SHA2(n, 256), 32) SEPARATOR '') FROM {numbers(625)})"


def test_large_text_survives_an_update_of_another_column(pair):
    room = "SET group_concat_max_len = 100000;"
    pair.source.run(f"{_ROWS} {room} INSERT INTO t VALUES (1, 0, {_LARGE_TEXT})")
    pair.logged().run()
    pair.source.run(f"{room} INSERT INTO t VALUES (2, 0, {_LARGE_TEXT}); UPDATE t SET n = 1")
    pair.run()
    pair.assert_equal("t")
    assert pair.target.rows("SELECT n, length(body) FROM t") == [(1, 20_000)] * 2


def test_only_the_new_row_remains_when_a_primary_key_changes(pair):
    pair.source.run(
        "CREATE TABLE t (a int, b int, v text, PRIMARY KEY (a, b)); INSERT INTO t VALUES (2, 5, 'x')"
    )
    pair.logged().run()
    pair.source.run("UPDATE t SET b = 10")
    pair.run()
    assert pair.target.rows("SELECT * FROM t") == [(2, 10, "x")]


def test_a_row_with_a_key_equal_to_the_bookmark_is_delivered_once(pair):
    pair.source.run("CREATE TABLE t (at int, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    assert pair.wire("tables: [{name: t, replicationKey: at}]").run() == 2
    pair.source.run("INSERT INTO t VALUES (2, 'c'), (2, 'b')")
    assert [pair.run(), pair.run()] == [2, 0]
    pair.assert_equal("t")


def test_a_row_that_commits_late_with_an_older_key_is_delivered_once_with_lookback(pair):
    pair.source.run(
        "CREATE TABLE t (at timestamp NULL, v text); INSERT INTO t VALUES ('2026-01-01 10:01', 'a')"
    )
    pair.wire("tables: [{name: t, replicationKey: at, lookback: 10m}]")
    with pair.source.connect() as slow:
        slow.begin()
        slow.query("INSERT INTO t VALUES ('2026-01-01 10:00', 'late')")
        pair.source.run("INSERT INTO t VALUES ('2026-01-01 10:05', 'b')")
        assert pair.run() == 2
        slow.commit()
    assert [pair.run(), pair.run()] == [1, 0]
    pair.assert_equal("t")


@pytest.mark.parametrize(
    ("type_", "key", "next_key"),
    [
        ("datetime(6)", "2026-01-01 10:30:33.614", "2026-01-01 10:30:33.614001"),
        ("bigint", "0", "1"),
        ("decimal(30,23)", "0.10000000000000000000001", "0.10000000000000000000002"),
    ],
)
def test_the_bookmark_keeps_a_replication_key_exactly(pair, type_, key, next_key):
    pair.source.run(f"CREATE TABLE t (at {type_}); INSERT INTO t VALUES ('{key}')")
    assert [pair.wire("tables: [{name: t, replicationKey: at}]").run(), pair.run()] == [1, 0]
    assert pair.offsets[f"{pair.source.name}.t"]["bookmark"].replace("T", " ") == key
    pair.source.run(f"INSERT INTO t VALUES ('{next_key}')")
    assert pair.run() == 1
    pair.assert_equal("t")


def test_the_binlog_position_advances_while_the_chosen_tables_are_idle(pair):
    def keep_others_busy():
        pair.source.run("INSERT INTO busy VALUES (1); FLUSH BINARY LOGS; INSERT INTO busy VALUES (2)")
        file, size, *_ = pair.source.rows("SHOW BINARY LOGS")[-1]
        return lambda: (pair.log_position["file"], pair.log_position["offset"]) >= (file, size)

    pair.source.run("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE busy (n int)")
    pair.logged().run()
    has_passed = keep_others_busy()
    assert not has_passed()
    assert pair.run() == 0
    assert has_passed()
    with pair.logged(follow=True).following():
        eventually(keep_others_busy())


def test_zero_dates_are_null_and_the_run_goes_on(pair):
    def insert(first):
        dates = enumerate(["0000-00-00", "2022-11-00", "2022-02-30", "2022-11-05"], first)
        rows = ", ".join(f"({number}, '{date}', '{date}', 0)" for number, date in dates)
        pair.source.run(f"SET sql_mode = 'ALLOW_INVALID_DATES'; INSERT INTO t VALUES {rows}")

    pair.source.run("CREATE TABLE t (id int PRIMARY KEY, day date, at datetime, stamp timestamp NULL)")
    insert(1)
    pair.logged().run()
    insert(5)
    pair.run()
    expected = [(None, None, None)] * 3 + [("2022-11-05", "2022-11-05 00:00:00", None)]
    assert pair.target.rows("SELECT concat(day), concat(at), stamp FROM t ORDER BY id") == expected * 2


def test_decimals_empty_keys_tabs_and_line_feeds_arrive_exactly(pair):
    pair.source.run(r"""
        CREATE TABLE t (k varchar(9) PRIMARY KEY, d decimal(38,20), v text);
        INSERT INTO t VALUES ('', 123.456, 'a\tb\nc')
    """)
    pair.logged().run()
    pair.source.run(
        r"INSERT INTO t VALUES ('\t\n', 0.001, ''); UPDATE t SET v = concat(v, '\r\n') WHERE d > 1"
    )
    pair.run()
    assert pair.target.rows("SELECT * FROM t ORDER BY k") == [
        ("", Decimal("123.456"), "a\tb\nc\r\n"),
        ("\t\n", Decimal("0.001"), ""),
    ]


@pytest.mark.parametrize(("deletes", "left"), [("Hard", [(2, "b")]), ("Soft", [(1, "a"), (2, "b")])])
def test_a_delete_with_only_its_key_passes_a_not_null_column(pair, deletes, left):
    table = "CREATE TABLE t (id int PRIMARY KEY, v text NOT NULL)"
    pair.source.run(f"{table}; INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    pair.target.run(table)
    pair.logged(write=f"deletes: {deletes}").run()
    pair.source.run("DELETE FROM t WHERE id = 1")
    pair.run()
    assert (pair.target.rows("SELECT id, v FROM t ORDER BY id"), pair.errors) == (left, [])


def test_a_kill_inside_a_large_transaction_loses_none_of_it(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY)")
    pair.logged(spec={"batch": {"size": 200}}).run()
    pair.source.run(f"INSERT INTO t SELECT n FROM {numbers(4000)}")
    pair.killed("write", spared=1)
    assert pair.target.value("SELECT count(*) FROM t") == 0
    assert pair.run() == 4000
    pair.assert_equal("t")


def test_a_row_deleted_between_full_loads_is_gone_and_an_empty_source_empties_the_target(pair):
    pair.source.run(
        "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2); CREATE TABLE bare (n int)"
    )
    pair.wire("tables: [{name: '*'}]").run()
    for gone, left in [(1, [(2,)]), (2, [])]:
        pair.source.run(f"DELETE FROM t WHERE id = {gone}")
        pair.run()
        assert pair.target.rows("SELECT id FROM t") == left
    assert pair.target.columns("bare") == pair.source.columns("bare")


def test_behind_a_filter_a_row_that_is_deleted_or_stops_matching_leaves_the_replica(pair):
    pair.source.run(f"{_ROWS} INSERT INTO t (id, n) VALUES (1, 1), (2, 1), (3, 1), (4, 0)")
    pair.logged("{type: filter, config: {where: n > 0}}").run()
    pair.source.run("DELETE FROM t WHERE id = 1; UPDATE t SET n = 1 - n WHERE id IN (2, 4)")
    pair.run()
    assert pair.target.rows("SELECT id FROM t ORDER BY id") == [(3,), (4,)]


@pytest.mark.parametrize(
    ("when", "rows", "errors"),
    [("CAST(word AS INTEGER) > 0", 0, 2), ("n = 0 AND flag = false AND word = '' AND nothing IS NULL", 2, 0)],
)
def test_a_masks_odd_condition_never_lets_the_value_reach_the_target(pair, mysql, when, rows, errors):
    def logged():
        return b"".join(file.read_bytes() for file in (mysql.folder / "data").glob("binlog.0*"))

    # The server's log has every row that was ever staged, and the source's own two.
    email = f"ann@{pair.source.name}.example"
    pair.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, email text, n int, flag bit, word text, nothing int)"
    )
    # A snapshot of which every row is rejected would fail the run.
    pair.source.run("INSERT INTO t (id, word) VALUES (0, '0')")
    pair.logged({"type": "mask", "config": {"fields": [{"name": "email", "method": "Hidden", "when": when}]}})
    for number in (1, 2):
        pair.source.run(f"INSERT INTO t VALUES ({number}, X'{email.encode().hex()}', 0, 0, '', NULL)")
        pair.run()
    assert (pair.target.rows("SELECT email FROM t WHERE id > 0"), len(pair.errors)) == (
        [("hidden",)] * rows,
        errors,
    )
    assert logged().count(email.encode()) == 2
    assert email not in str(pair.errors)
