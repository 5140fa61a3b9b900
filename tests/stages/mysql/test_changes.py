"""What a change carries, when MySQL is its source or its target."""

from datetime import UTC, datetime, timedelta

import pytest

from headrace.stages.connectors.mysql.read.log import Log
from tests.stages.mysql.harness import numbers
from tests.support.pair import MEANWHILE, history, replayed, to_files
from tests.support.stages import of_table

pytestmark = pytest.mark.server("mysql")


@pytest.mark.parametrize("by_gtid", [False, True])
def test_positions_sort_as_the_commits_do_through_files_restarts_and_new_copies(pair, by_gtid):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0)")
    pair.logged(write=to_files(), useGtid=by_gtid, spec={"batch": {"size": 2}}).run()
    with pair.source.connect() as slow, slow.cursor() as cursor:
        for statement in ("BEGIN", "UPDATE t SET n = 2 WHERE id = 1", "UPDATE t SET id = 7 WHERE id = 1"):
            cursor.execute(statement)
        pair.source.run("UPDATE t SET n = 1 WHERE id = 2")
        cursor.execute("COMMIT")
    pair.run()
    pair.source.run("DELETE FROM t WHERE id = 2; FLUSH BINARY LOGS; TRUNCATE t; INSERT INTO t VALUES (8, 0)")
    pair.run()
    pair.source.run("ALTER TABLE t ADD m int DEFAULT 1")
    pair.run()
    pair.run(reset=True)
    pair.source.run("DELETE FROM t")
    pair.run()
    changes = history(pair)
    told = " ".join(f"{row['_hr_op'][0]}{row['id'] or ''}" for row in changes)
    assert told == "t i1 i2 u2 u1 d1 i7 d2 t i8 u8 t i8 d8"
    times = [datetime.fromisoformat(row["_hr_committed_at"]) for row in changes]
    assert times == sorted(times)
    assert datetime.now(UTC) - timedelta(hours=1) < times[0] and times[-1] <= datetime.now(UTC)


def test_a_copy_after_the_log_was_reset_sorts_after_all_before_it(pair, mysql):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1); FLUSH BINARY LOGS")
    pair.logged(write=to_files()).run()
    mysql.run("RESET MASTER" if mysql.is_mariadb else "RESET BINARY LOGS AND GTIDS")
    pair.source.run("UPDATE t SET id = 2")
    pair.run(reset=True)
    assert [row["id"] for row in history(pair)] == [None, 1, None, 2]


def test_a_row_that_stops_matching_leaves_an_incremental_replica(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY, at int, n int NOT NULL)")
    pair.source.run("INSERT INTO t VALUES (1, 1, 1), (2, 1, 1)")
    pair.wire("tables: [{name: t, replicationKey: at}]", "{type: filter, config: {where: n > 0}}").run()
    pair.source.run("UPDATE t SET at = 2, n = 0 WHERE id = 1")
    pair.run()
    assert pair.target.rows("SELECT id FROM t") == [(2,)]


def test_a_copy_that_is_resumed_repeats_no_change(pair):
    pair.source.run(
        f"CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT n, 0 FROM {numbers(900)}"
    )
    pair.rig.job["checkpointInterval"] = "1s"
    pair.logged(write=to_files(), rateLimit=100).killed("commit")
    assert 2 < len(history(pair)) < 800
    pair.source.run(MEANWHILE)
    pair.logged(write=to_files()).run()
    assert replayed(pair) == dict(pair.source.rows("SELECT id, n FROM t"))


def test_offsets_without_an_era_go_on(pair, monkeypatch):
    """Release 0.1.0 stored none."""
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    with monkeypatch.context() as earlier:
        earlier.setattr(Log, "_begin_era", lambda _: None)
        pair.logged(write=to_files()).run()
    assert "era" not in pair.offsets["binlog"]
    pair.source.run("UPDATE t SET id = 2")
    pair.run()
    assert [row["id"] for row in history(pair)] == [None, 1, 1, 2]


def test_a_value_that_was_left_out_is_kept_and_makes_no_row_of_nulls(pair, send):
    lacking = of_table("public.t", ("update", 1, 6), ("update", 2, 7), absent=("note",))
    send("{}", of_table("public.t", ("insert", 1, 5)), lacking)
    assert pair.rig.engine().outcome == "Succeeded"
    assert pair.target.rows("SELECT id, v, note FROM t") == [(1, 6, "note 5")]


def test_the_changes_before_a_new_copy_are_recorded(pair):
    pair.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL); INSERT INTO t VALUES (1, 0), (2, 0)"
    )
    pair.logged(write=to_files()).run()
    pair.source.run("DELETE FROM t WHERE id = 2; ALTER TABLE t DROP PRIMARY KEY, ADD PRIMARY KEY (id, n)")
    pair.source.run("INSERT INTO t VALUES (3, 0)")
    pair.run()
    assert (
        " ".join(f"{row['_hr_op'][0]}{row['id'] or ''}" for row in history(pair)) == "t i1 i2 d2 i3 t i1 i3"
    )


def test_a_computed_key_does_not_merge_two_rows_unasked(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    pair.logged("{type: compute, config: {fields: [{name: id, expr: abs(id)}]}}").run()
    pair.source.run("UPDATE t SET id = -1 WHERE id = 1; INSERT INTO t VALUES (3)")
    pair.run()
    pair.source.run("INSERT INTO t VALUES (-2)")
    assert pair.failure().reason == "KeyNotUnique"
    assert list(pair.target.rows("SELECT id FROM t ORDER BY id")) == [(1,), (2,), (3,)]
