"""Runs in the record of commits, and bookmarks in history. PostgreSQL and MySQL each run these."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from typing import NamedTuple

import pytest

from headrace.api.errors import StageError
from headrace.stages.connectors.mysql.write.destination import MySqlDestination
from headrace.stages.connectors.postgres.write.destination import PostgresDestination
from tests.support.history import counts, load_of


class FirstRelease(NamedTuple):
    """The statements of release 0.1.0."""

    table: str
    create: str
    advance: str
    destination: type


_SYSTEMS = {
    "postgres": FirstRelease(
        "_headrace.commits",
        """CREATE SCHEMA _headrace; CREATE TABLE IF NOT EXISTS _headrace.commits (
        checkpoint_id text, stage text, instance integer, epoch bigint NOT NULL, sequence bigint NOT NULL,
        committed_at timestamptz NOT NULL DEFAULT now(), PRIMARY KEY (checkpoint_id, stage, instance))""",
        """INSERT INTO _headrace.commits AS c VALUES ('old', 'out', 0, 2, {})
        ON CONFLICT (checkpoint_id, stage, instance) DO UPDATE
        SET epoch = excluded.epoch, sequence = excluded.sequence, committed_at = now()
        WHERE (c.epoch, c.sequence) < (excluded.epoch, excluded.sequence) RETURNING true""",
        PostgresDestination,
    ),
    "mysql": FirstRelease(
        "_hr_commits",
        """CREATE TABLE IF NOT EXISTS _hr_commits (checkpoint_id varchar(255), stage varchar(255),
        instance int, epoch bigint NOT NULL, sequence bigint NOT NULL, committed_at datetime NOT NULL,
        PRIMARY KEY (checkpoint_id, stage, instance))""",
        "REPLACE INTO _hr_commits VALUES ('old', 'out', 0, 2, {}, now())",
        MySqlDestination,
    ),
}


@pytest.fixture
def old(pair):
    release = _SYSTEMS[pair.system]
    pair.target.run(release.create)
    pair.target.run(release.advance.format(0))
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    pair.wire("tables: [{name: t}]")
    return release


def commits(pair, release):
    rows = pair.target.rows(f"SELECT checkpoint_id, job, run_id FROM {release.table}")
    return {checkpoint: (job, run) for checkpoint, job, run in rows}


def own(rig):
    return {rig.lineage: ("default/job", rig.checkpoints.terms.run.id)}


def test_two_jobs_migrate_the_commit_table_at_once_and_an_old_engine_writes_on(pair, old, tmp_path):
    pair.source.run("CREATE TABLE u (id int PRIMARY KEY); INSERT INTO u VALUES (1)")
    other = replace(pair, rig=replace(pair.rig, folder=tmp_path / "other", lineage="other"))
    other.write_password(other.rig.mounts.secrets)
    other.wire("tables: [{name: u}]")

    def run(each):
        each.rig.use_state("state")
        each.run()

    with ThreadPoolExecutor(2) as threads:
        list(threads.map(run, (pair, other)))
    pair.assert_equal("t", "u")
    pair.target.run(old.advance.format(1))
    pair.run()
    other.run()

    assert commits(pair, old) == {"old": (None, None), **own(pair.rig), **own(other.rig)}
    assert pair.target.value(f"SELECT sequence FROM {old.table} WHERE checkpoint_id = 'old'") == 1


def test_an_old_engine_can_write_to_a_new_commit_table(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    pair.wire("tables: [{name: t}]").run()
    pair.target.run(_SYSTEMS[pair.system].advance.format(0))
    assert commits(pair, _SYSTEMS[pair.system]) == {"old": (None, None), **own(pair.rig)}


def test_a_long_commit_of_another_job_puts_the_migration_off_and_holds_up_no_run(pair, old):
    with closing(pair.target.connect()) as session, session.cursor() as cursor:
        cursor.execute("BEGIN")
        cursor.execute(old.advance.format(1))
        pair.run()
        pair.assert_equal("t")
        cursor.execute("COMMIT")
    with pytest.raises(Exception, match="job"):
        commits(pair, old)

    pair.run()
    assert commits(pair, old) == {"old": (None, None), **own(pair.rig)}


@pytest.mark.parametrize("is_of_first_release", [True, False])
def test_a_pending_commit_names_the_run_that_prepared_it(pair, old, monkeypatch, is_of_first_release):
    seal = old.destination.seal

    def as_then(destination, segments):
        return {
            name: value for name, value in seal(destination, segments).items() if name not in ("job", "run")
        }

    def die(*_):
        raise StageError("killed", reason="Killed")

    pair.wire(
        {"method": "Incremental", "tables": [{"name": "t", "replicationKey": "id"}]}, write="mode: Append"
    )
    with monkeypatch.context() as patch:
        patch.setattr(old.destination, "commit", die)
        if is_of_first_release:
            patch.setattr(old.destination, "seal", as_then)
            patch.setattr("headrace.stages.database.write.staging.StagingArea._migrate", lambda _: None)
        pair.failure()
    prepared_by = {pair.rig.lineage: (None, None)} if is_of_first_release else own(pair.rig)

    assert pair.run() == 0
    pair.assert_equal("t")
    assert commits(pair, old) == {"old": (None, None), **prepared_by}


@pytest.fixture
def user(pair, old):
    """One who may not alter the record of commits."""
    user = f"u{pair.target.name[-20:]}"
    if pair.system == "postgres":
        pair.target.add_role(user)
        pair.target.run(
            f"GRANT ALL ON SCHEMA _headrace, public TO {user}; GRANT ALL ON {old.table} TO {user}"
        )
        yield user
        return
    with pair.target.server.user(
        user, f"SELECT, INSERT, UPDATE, DELETE, CREATE, DROP ON {pair.target.name}.*"
    ):
        yield user


def test_a_user_who_may_not_alter_the_commit_table_commits_all_the_same(pair, old, user):
    pair.rig.connections["target"] = pair.target.spec(user=user)

    pair.run()
    pair.assert_equal("t")
    assert pair.target.value(f"SELECT count(*) FROM {old.table}") == 2
    with pytest.raises(Exception, match="job"):
        commits(pair, old)


def ranges(rig):
    return {each.name.rpartition(".")[2]: (each.from_, each.to) for each in load_of(rig).bookmarks}


def test_each_table_has_its_count_and_its_range_and_a_masked_cursor_is_left_out(pair):
    pair.source.run(
        "CREATE TABLE a (id int PRIMARY KEY, badge int); INSERT INTO a VALUES (1, 0), (2, 0);"
        "CREATE TABLE b (id int PRIMARY KEY, badge int); INSERT INTO b VALUES (1, 770001)"
    )
    tables = [{"name": "a", "replicationKey": "id"}, {"name": "b", "replicationKey": "badge"}]
    mask = "{type: mask, config: {fields: [{name: badge, method: SetNull}]}}"
    pair.wire({"method": "Incremental", "tables": tables}, mask).run()
    assert ranges(pair.rig) == {"a": (None, "2"), "b": (None, "***")}

    pair.source.run("INSERT INTO a VALUES (3, 0), (5, 0), (8, 0); INSERT INTO b VALUES (2, 770002)")
    pair.run(instances=2)

    assert ranges(pair.rig) == {"a": ("2", "8"), "b": ("***", "***")}
    by_table = {(action, table.rpartition(".")[2]): n for (_, action, table), n in counts(pair.rig).items()}
    assert by_table == {("Read", "a"): 3, ("Read", "b"): 1, ("Written", "a"): 3, ("Written", "b"): 1}
    load = load_of(pair.rig)
    assert {each.target.rpartition(".")[2] for each in load.datasets if each.target} == {"a", "b"}
    assert "77000" not in load.model_dump_json()


def test_a_run_of_a_log_begins_where_the_last_one_ended_and_rows_name_the_run_that_wrote_them(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0), (3, 0)")
    pair.wire("{method: LogBased, tables: [{name: t}]}", write="includeMetadata: [_hr_run]").run()
    first, (start, middle) = pair.rig.checkpoints.terms.run.id, ranges(pair.rig)["(log)"]

    pair.source.run("UPDATE t SET n = 1 WHERE id = 2; DELETE FROM t WHERE id = 3")
    pair.run()

    assert (start, ranges(pair.rig)["(log)"][0]) == (None, middle) and ranges(pair.rig)["(log)"][1] != middle
    rows = pair.target.rows("SELECT id, _hr_run FROM t ORDER BY id")
    assert list(rows) == [(1, first), (2, pair.rig.checkpoints.terms.run.id)]
