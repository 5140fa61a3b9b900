"""The method LogBased."""

import signal
import threading

import pytest

from tests.stages.postgres.harness import LOGGED
from tests.support.chaos import Engine
from tests.support.victim import Trap
from tests.support.waiting import eventually

pytestmark = pytest.mark.server("postgres")

_ALL = {"tables": [{"name": "*"}], "method": "LogBased"}
_PUBLISHED = "SELECT tablename FROM pg_publication_tables ORDER BY 1"


@pytest.fixture
def pair(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    return pair


def test_a_truncate_is_applied_in_its_place(pair):
    pair.wire(LOGGED).run()
    pair.source.run("INSERT INTO t VALUES (3, 'c'); TRUNCATE t; INSERT INTO t VALUES (1, 'again')")
    assert pair.run() == 3
    assert pair.target.rows("SELECT * FROM t") == [(1, "again")]


def test_an_added_column_is_followed_without_a_new_copy_and_a_dropped_one_stays(pair):
    pair.wire(LOGGED).run()
    pair.source.run("""
        INSERT INTO t VALUES (3, 'c'); ALTER TABLE t ADD n int; UPDATE t SET n = 7 WHERE id = 1;
        ALTER TABLE t DROP v; INSERT INTO t VALUES (4, 8)
    """)
    assert pair.run() == 3
    rows = [(1, "a", 7), (2, "b", None), (3, "c", None), (4, None, 8)]
    assert pair.target.rows("SELECT id, v, n FROM t ORDER BY id") == rows


@pytest.mark.parametrize(
    "change",
    [
        "ALTER TABLE t ADD n int DEFAULT 7",
        "ALTER TABLE t RENAME v TO w",
        "ALTER TABLE t ALTER v TYPE text USING upper(v)",
        "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (v)",
        "DROP TABLE t; CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (5, 'e')",
    ],
)
def test_ddl_that_changes_rows_without_a_trace_in_the_log_copies_the_table_again(pair, change):
    pair.wire(LOGGED).run()
    pair.source.run(f"UPDATE t SET v = v || 'x'; {change}; UPDATE t SET id = id + 10 WHERE id = 1")
    pair.run()
    pair.assert_equal("t")


def test_a_table_added_later_is_copied_alone_and_one_taken_out_is_no_longer_published(pair):
    pair.wire(_ALL).run()
    pair.source.run(
        "CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1); DELETE FROM t WHERE id = 1"
    )
    assert pair.run() == len(["truncate u", "insert u", "delete t"])
    pair.assert_equal("t", "u")
    pair.wire(LOGGED).run()
    assert pair.source.rows(_PUBLISHED) == [("t",)]
    pair.source.run("INSERT INTO u VALUES (2)")
    pair.wire(_ALL).run()
    pair.assert_equal("u")


def test_following_picks_up_changes_columns_and_tables(pair):
    with pair.wire(_ALL | {"follow": True, "pollInterval": "200ms"}).following():
        eventually(lambda: pair.is_equal("t"))
        pair.source.run("ALTER TABLE t ADD n int; UPDATE t SET n = id; CREATE TABLE u (id int PRIMARY KEY)")
        pair.source.run("INSERT INTO u VALUES (1)")
        eventually(lambda: pair.is_equal("t") and pair.is_equal("u"))


def test_a_copy_that_is_killed_goes_on_from_its_last_key(pair):
    pair.source.run("INSERT INTO t SELECT generate_series(3, 3000), 'x'")
    pair.wire(LOGGED | {"rateLimit": 1000}, batch={"size": 100})
    engine = Engine(pair.rig, 0, Trap("commit", True, 2, signal.SIGKILL))
    assert engine.until("sprung")
    engine.kill()
    copied = pair.target.value("SELECT count(*) FROM t")
    assert 0 < copied < 3000
    pair.source.run("UPDATE t SET v = 'new' WHERE id IN (1, 3000); DELETE FROM t WHERE id IN (2, 2999)")
    assert pair.wire(LOGGED).run() == (3000 - copied - 1) + 2
    pair.assert_equal("t")


def test_writes_during_the_first_copy_arrive_once(pair):
    done = threading.Event()

    def write():
        with pair.source.connect() as connection:
            for number in range(3, 100_000):
                connection.execute("INSERT INTO t VALUES (%s)", [number])
                if done.wait(0.002):
                    return

    (writer := threading.Thread(target=write)).start()
    try:
        pair.wire(LOGGED, write="{mode: Append, includeMetadata: [_hr_op]}").run()
    finally:
        done.set()
        writer.join()
    pair.run()
    inserted = pair.target.rows("SELECT id FROM t WHERE _hr_op = 'insert' ORDER BY id")
    assert inserted == pair.source.rows("SELECT id FROM t ORDER BY id")


def test_a_partitioned_table_is_one_table(pair):
    pair.source.run("""
        CREATE TABLE p (id int PRIMARY KEY) PARTITION BY RANGE (id);
        CREATE TABLE low PARTITION OF p FOR VALUES FROM (0) TO (10); CREATE TABLE high PARTITION OF p DEFAULT;
        INSERT INTO p VALUES (1), (2), (11)
    """)
    pair.wire(_ALL).run()
    pair.source.run("UPDATE p SET id = 12 WHERE id = 1; DELETE FROM high WHERE id = 11")
    pair.run()
    pair.assert_equal("p")
    assert pair.target.columns("low") == {}


def test_a_table_without_a_key_is_refused_before_its_owners_updates_would_fail(pair):
    pair.source.run("CREATE TABLE u (code text NOT NULL, n int); INSERT INTO u VALUES ('a', 1)")
    named = "{tables: [{name: t}, {name: u}], method: LogBased}"
    assert "cannot tell the rows of public.u apart" in pair.wire(named).failure().message
    assert pair.slots == []
    pair.source.run("UPDATE u SET n = 2; ALTER TABLE u REPLICA IDENTITY FULL")
    pair.wire("tables: [{name: u, method: LogBased, keys: [code]}]").run()
    pair.source.run("UPDATE u SET n = 3; UPDATE u SET code = 'b'")
    pair.run()
    pair.assert_equal("u")


@pytest.mark.parametrize(
    ("harm", "reason"),
    [
        ("SELECT pg_drop_replication_slot('{slot}')", "SlotLost"),
        ("SELECT pg_replication_slot_advance('{slot}', pg_current_wal_lsn())", "SlotLost"),
        ("DROP PUBLICATION {slot}", "PublicationLost"),
    ],
)
def test_a_lost_slot_is_a_clear_error_and_a_reset_mends_it(pair, harm, reason):
    pair.wire(LOGGED).run()
    (old,) = pair.slots
    pair.source.run("DELETE FROM t WHERE id = 1")
    pair.source.run(harm.format(slot=old))
    report = pair.failure()
    assert (report.reason, report.retryable, "headrace reset" in report.message) == (reason, False, True)
    pair.run(reset=True)
    pair.assert_equal("t")
    (new,) = pair.slots
    assert new != old
    assert pair.source.rows("SELECT pubname FROM pg_publication") == [(new,)]


def test_the_slot_goes_when_no_table_is_log_based_any_more(pair):
    pair.wire(LOGGED).run()
    pair.wire("tables: [{name: t}]").run()
    assert (pair.slots, pair.source.rows(_PUBLISHED)) == ([], [])
    assert pair.rig.store.load(0).spec.state.left_behind == []


def test_a_role_that_owns_nothing_reads_through_a_given_publication(pair):
    role = f"reader_{pair.source.name}"
    pair.source.add_role(role, "REPLICATION")
    pair.source.run(f"GRANT SELECT ON t TO {role}; CREATE PUBLICATION theirs")
    pair.rig.connections["source"] = pair.source.spec(user=role)
    assert "permission denied" in pair.wire(LOGGED).failure().message
    assert "theirs lacks public.t" in pair.wire(LOGGED | {"publication": "theirs"}).failure().message
    pair.source.run("ALTER PUBLICATION theirs ADD TABLE t")
    pair.run()
    pair.source.run("DELETE FROM t WHERE id = 1")
    pair.run()
    pair.assert_equal("t")
    assert len(pair.slots) == 1
