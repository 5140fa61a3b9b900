"""Rows that are on their way raise no alarm, and hide no difference."""

from contextlib import closing

import pyarrow as pa
import pytest

from headrace.operations.verify.suspects import Suspects
from tests.operations.verify.harness import findings, numbers
from tests.support.waiting import eventually

pytestmark = pytest.mark.server("verify")

TABLE = "CREATE TABLE t (id bigint PRIMARY KEY, v bigint, version bigint)"
# A hot row, updates all over the table, inserts and deletes.
UPSERTS = (
    "UPDATE t SET v = v + 1, version = {n} WHERE id = 1",
    "UPDATE t SET v = -{n}, version = {n} WHERE id = 100 + {n} * 7919 % 800",
    "INSERT INTO t VALUES (2000000 + {n}, 0, {n})",
)
WRITES = (*UPSERTS, "DELETE FROM t WHERE id = 2000000 + {n} - 50")
LOGGED = "{tables: [{name: t, method: LogBased}], follow: true}"
POLLED = "{tables: [{name: t, replicationKey: version}], follow: true, pollInterval: 200ms}"
NIGHTLY = "{schedule: {cron: '0 3 * * *'}}"


def fill(database, rows=1000):
    database.run(f"{TABLE}; INSERT INTO t SELECT n, n, -n FROM {numbers(database, rows)}")


def test_a_following_job_under_writes_is_found_by_its_slot(between):
    pair = between("postgres")
    fill(pair.source)
    with pair.wire(LOGGED).following():
        eventually(lambda: pair.target.columns("t"))
        with pair.writing(*WRITES):
            assert pair.found(state=False) == {}
            pair.target.run("UPDATE t SET v = 0 WHERE id = 50; DELETE FROM t WHERE id = 51")
            assert pair.found(state=False) == {"missing": [51], "different": [50]}


def test_a_row_that_keeps_changing_hides_no_column_that_stays_wrong(pg):
    fill(pg.source, 3)
    with pg.wire(LOGGED).following():
        eventually(lambda: pg.target.columns("t") and pg.target.value("SELECT count(*) FROM t"))
        pg.target.run(
            "CREATE FUNCTION spoil() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN NEW.v = 0; RETURN NEW; END';"
            "CREATE TRIGGER spoil BEFORE INSERT OR UPDATE ON t FOR EACH ROW EXECUTE FUNCTION spoil()"
        )
        with pg.writing("UPDATE t SET version = {n} WHERE id = 1"):
            eventually(lambda: pg.target.value("SELECT v FROM t WHERE id = 1") == 0)
            table = pg.table("--wait", "3")
    assert (table["verdict"], findings(table)) == ("CannotJudge", {"unsettled": [1]})


def test_the_column_that_stays_wrong_is_known(tmp_path):
    with closing(Suspects(tmp_path, is_keyed=True)) as suspects:
        for n in range(4):
            for is_source, counts, owners in ((True, n + 10, ["a", "a"]), (False, n, ["a", "b"])):
                others = [pa.array([str(counts)] * 2), pa.array(owners)]
                suspects.add([pa.array(["1", "2"])], others, is_source=is_source)
            suspects.end_look()
        assert (suspects.hot, suspects.values(0), suspects.never_same()) == (1, ["2"], [2])


@pytest.mark.parametrize("system", ["postgres", "mysql"])
def test_a_job_that_lags_leaves_rows_unsettled_until_it_has_caught_up(between, system):
    pair = between(system)
    fill(pair.source)
    with pair.wire(LOGGED).following():
        eventually(lambda: pair.target.columns("t") and pair.target.value("SELECT count(*) FROM t"))
        with pair.target.connect() as blocker, blocker.cursor() as cursor:
            cursor.execute("BEGIN")
            cursor.execute("SELECT * FROM t WHERE id = 1 FOR UPDATE")
            pair.source.run("BEGIN; UPDATE t SET v = 0 WHERE id = 1; DELETE FROM t WHERE id = 2; COMMIT")
            table = pair.table("--wait", "0.2", "--repair")
            assert (table["verdict"], sorted(findings(table)["unsettled"])) == ("CannotJudge", [1, 2])
            cursor.execute("ROLLBACK")
        pair.target.run("INSERT INTO t VALUES (5000, 0, 0)")
        assert pair.found() == {"extra": [5000]}


@pytest.mark.parametrize("system", ["postgres", "mysql"])
def test_rows_beyond_the_bookmark_of_a_scheduled_job_are_in_flight(between, system):
    pair = between(system)
    fill(pair.source)
    read = "{tables: [{name: t, replicationKey: version, where: v >= 0}]}"
    pair.wire(read, job=NIGHTLY).run()
    pair.source.run("UPDATE t SET v = -1, version = 0 WHERE id = 2")
    with pair.writing(*UPSERTS):
        table = pair.table()
        assert table["verdict"] == "Equal"
        assert table["inFlight"] >= 4
        pair.target.run("UPDATE t SET v = 0 WHERE id = 50")
        assert pair.found() == {"different": [50]}
    # Nothing is on its way if no run is to come.
    assert pair.wire(read).table()["verdict"] == "Different"


@pytest.mark.parametrize("method", ["FullTable", "LogBased"])
def test_rows_written_since_a_scheduled_run_are_no_difference(pg, method):
    fill(pg.source)
    pg.wire(f"{{tables: [{{name: t, method: {method}}}]}}", job=NIGHTLY).run()
    pg.source.run("UPDATE t SET v = 0 WHERE id = 1; DELETE FROM t WHERE id = 2")
    pg.target.run("UPDATE t SET v = 0 WHERE id = 50")
    assert pg.found() == {"different": [50], "unsettled": [1, 2]}


@pytest.mark.parametrize("system", ["postgres", "mysql"])
def test_nor_is_a_row_that_was_deleted_since(between, system):
    pair = between(system)
    fill(pair.source)
    pair.wire(job=NIGHTLY).run()
    pair.target.run("INSERT INTO t VALUES (5000, 0, 0)")
    assert pair.found() == {"extra": [5000]}
    pair.source.run("DELETE FROM t WHERE id = 2")
    if system == "postgres":
        eventually(lambda: pair.source.value("SELECT pg_stat_get_tuples_deleted('t'::regclass)"))
    # Without the state, the run is taken to be of the last tick, and not of this very second.
    assert pair.found(state=False) == {"unsettled": [2, 5000]}


def test_nor_are_rows_that_were_truncated_since(pg):
    fill(pg.source, 2)
    pg.wire(job=NIGHTLY).run()
    pg.source.run("TRUNCATE t")
    assert pg.found() == {"unsettled": [1, 2]}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("system", "read", "writes", "unlogged"),
    [("postgres", POLLED, UPSERTS, ""), ("mysql9", LOGGED, WRITES, "SET sql_log_bin = 0;")],
    ids=["postgres", "mysql"],
)
def test_one_changed_value_among_a_million_rows_under_live_writes(between, system, read, writes, unlogged):
    pair = between(system)
    fill(pair.source)
    pair.wire(read.replace("follow: true", "follow: false")).run()
    # Below the bookmark or past the log, since the servers fill both sides far sooner than a Job would.
    for database in (pair.source, pair.target):
        database.run(f"{unlogged} INSERT INTO t SELECT n + 1000, n, -1000 FROM {numbers(database, 999_000)}")
    if system == "postgres":
        pair.source.run("CREATE INDEX ON t (version); ANALYZE t")
    pair.target.run("UPDATE t SET v = v + 1 WHERE id = 654321")
    with pair.wire(read).following(), pair.writing(*writes):
        eventually(lambda: pair.target.value("SELECT v > 1 FROM t WHERE id = 1"))
        table = pair.table()
    assert (findings(table), table["comparedBy"]) == ({"different": [654321]}, "Checksums")
    assert table["rows"] >= 1_000_000
    assert table["rowsRead"] < 20_000
