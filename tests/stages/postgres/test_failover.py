"""LogBased while its server is shut down, waits for standbys, or fails over to one."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest

from headrace.engines.standard.run import run_engine
from headrace.stages.connectors.postgres.read import replication
from tests.stages.postgres.harness import LOGGED
from tests.support.postgres import Database, in_place_of, postgres_server, standby_of
from tests.support.waiting import eventually

pytestmark = pytest.mark.server("postgres")

_FOLLOWED = LOGGED | {"follow": True, "pollInterval": "200ms"}
_TABLE = "CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a')"
_MANY = "INSERT INTO t SELECT generate_series(2, 20000), repeat('x', 1000)"
_WAITING = "SELECT count(*) FROM pg_locks WHERE NOT granted"
_SLOT = "FROM pg_replication_slots WHERE database = current_database()"


def read_from(pair, database):
    pair.source, pair.rig.connections["source"] = database, database.spec()


@contextmanager
def target_locked(pair):
    """With more changes on their way than the engine and the network hold."""
    with pair.target.connect(autocommit=False) as holder:
        holder.execute("LOCK TABLE t")
        pair.source.run("UPDATE t SET v = 'b'")
        eventually(lambda: pair.target.value(_WAITING), interval=0.05)
        pair.source.run(_MANY)
        yield


@pytest.mark.parametrize("version", ["debian", "newest"])
def test_a_locked_target_does_not_hold_up_the_sources_shutdown(pair, version):
    with postgres_server(version) as server, ThreadPoolExecutor(1) as thread:
        read_from(pair, server.database())
        pair.source.run(_TABLE)
        pair.wire(_FOLLOWED, batch={"size": 100}).rig.job["checkpointInterval"] = "1s"
        pair.rig.arrange(new_run=True)
        stop = threading.Event()
        report = thread.submit(run_engine, pair.rig.grant(), pair.rig.open_store(), pair.rig.mounts, stop)
        try:
            eventually(lambda: pair.is_equal("t"))
            with target_locked(pair):
                server.stop()
            assert (report.result(60).outcome, report.result().retryable) == ("Failed", True)
        finally:
            stop.set()


def test_the_stream_outlasts_a_locked_target_and_the_end_of_its_idle_session(pair, monkeypatch):
    monkeypatch.setattr(replication, "_BEAT_SECONDS", 0.05)
    pair.source.run(_TABLE)
    newest = "SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend' AND datname = "
    newest += "current_database() AND application_name ^@ 'headrace' ORDER BY backend_start DESC LIMIT 1"
    replied = "SELECT reply_time FROM pg_stat_replication"
    with pair.wire(_FOLLOWED, batch={"size": 500}).following():
        eventually(lambda: pair.is_equal("t"))
        with target_locked(pair):
            pair.source.run(f"SELECT pg_terminate_backend(({newest}), 5000)")
            for _ in range(5):
                last = pair.source.value(replied)
                eventually(lambda last=last: pair.source.value(replied) > last, interval=0.02)
        eventually(lambda: pair.target.value("SELECT count(*) FROM t") == 20000)


def test_no_commit_ever_waits_for_the_job_as_for_a_synchronous_standby(pair):
    def has_moved():
        assert pair.source.rows("SELECT FROM pg_stat_replication WHERE flush_lsn IS NOT NULL") == []
        return pair.source.value(f"SELECT confirmed_flush_lsn >= '{end}' {_SLOT}")

    with postgres_server(synchronous_commit="local", synchronous_standby_names="*") as server:
        read_from(pair, server.database())
        pair.source.run(_TABLE)
        with pair.wire(_FOLLOWED).following():
            eventually(lambda: pair.is_equal("t"))
            pair.source.run("UPDATE t SET v = 'b'")
            end = pair.source.value("SELECT pg_current_wal_lsn()")
            eventually(has_moved, interval=0.05)
        pair.assert_equal("t")


@pytest.fixture
def standby(pair):
    """Of the pair's source, once it has a copy of the Job's slot."""
    with postgres_server("newest") as primary, standby_of(primary, hot_standby_feedback="on") as server:
        read_from(pair, primary.database())
        pair.source.run(_TABLE)
        copy = Database(server, pair.source.name)

        def has_slot():
            # The copy lasts once the slot has moved past all that the standby may have cleaned up.
            pair.source.run("UPDATE t SET v = v")
            pair.source.run("SELECT pg_log_standby_snapshot()")
            pair.wire(LOGGED).run()
            catch_up(primary, server)
            syncing.execute("SELECT pg_sync_replication_slots()")
            return copy.rows(f"SELECT slot_name {_SLOT} AND synced AND NOT temporary")

        catch_up(primary, server)
        with copy.connect() as syncing:
            eventually(has_slot)
        yield copy


def catch_up(primary, standby):
    end = Database(primary, "postgres").value("SELECT pg_current_wal_flush_lsn()")
    replayed = f"SELECT pg_last_wal_replay_lsn() >= '{end}'"
    eventually(lambda: Database(standby, "postgres").value(replayed), interval=0.02)


def test_after_a_failover_it_goes_on_from_its_checkpoint(pair, standby):
    pair.source.run("INSERT INTO t VALUES (2, 'read before')")
    assert pair.run() == 1
    pair.source.run("INSERT INTO t VALUES (3, 'written before')")
    with in_place_of(pair.source.server, standby.server):
        standby.run("SELECT pg_promote()")
        standby.run("DELETE FROM t WHERE id = 1")
        assert (pair.run(), pair.run()) == (2, 0)
        pair.assert_equal("t")


def test_a_standby_that_lacks_what_was_read_is_not_taken_for_the_same_server(pair, standby):
    standby.run("SELECT pg_promote()")
    pair.source.run("INSERT INTO t VALUES (2, 'lost in the failover')")
    pair.run()
    with in_place_of(pair.source.server, standby.server):
        standby.run("INSERT INTO t SELECT generate_series(3, 2000), 'beyond the checkpoint'")
        report = pair.failure()
        assert (report.reason, "was promoted" in report.message) == ("SlotLost", True)
        pair.run(reset=True)
        pair.assert_equal("t")
