"""What a logged change carries: its position, its time, and the values that the log leaves out."""

import random
import signal
from datetime import datetime

import pytest

from headrace.stages.connectors.postgres.read.log import Log
from headrace.stages.connectors.postgres.read.table import Reader
from tests.stages.postgres.harness import LARGE_TEXT, LOGGED, configured
from tests.support.chaos import Engine
from tests.support.pair import MEANWHILE, history, replayed, to_files
from tests.support.victim import Trap
from tests.support.waiting import eventually

pytestmark = pytest.mark.server("postgres")

_TABLE = f"CREATE TABLE t (id int PRIMARY KEY, n int, body text); INSERT INTO t VALUES (1, 0, {LARGE_TEXT})"


def bodies(pair):
    """Each change after the copy, with the length of its text."""
    changes = history(pair)[2:]
    return [(row["_hr_op"], row["id"], row["n"], row["body"] and len(row["body"])) for row in changes]


def test_positions_sort_as_the_commits_do_through_restarts_and_new_copies(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (2, 0)")
    pair.wire(LOGGED, write=to_files(), batch={"size": 2}).run()
    with pair.source.connect() as slow, slow.transaction():
        slow.execute("UPDATE t SET n = 2 WHERE id = 1; UPDATE t SET id = 7 WHERE id = 1")
        pair.source.run("UPDATE t SET n = 1 WHERE id = 2")
    pair.run()
    pair.source.run("DELETE FROM t WHERE id = 2; TRUNCATE t; INSERT INTO t SELECT generate_series(11, 22)")
    pair.source.run("DELETE FROM t WHERE id > 11")
    pair.run()
    for token in "ab":
        pair.rig.job["resetTables"] = {"public.t": token}
        pair.run()
    pair.run(reset=True)
    pair.source.run("DELETE FROM t")
    pair.run()
    assert [f"{row['_hr_op'][0]}{row['id'] or ''}" for row in history(pair)] == [
        *["t", "i1", "i2", "u2", "u1", "d1", "i7", "d2", "t"],
        *(f"i{key}" for key in range(11, 23)),
        *(f"d{key}" for key in range(12, 23)),
        *["t", "i11"] * 3,
        "d11",
    ]


def test_a_large_backlog_is_numbered_in_order_and_expressions_read_it(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY)")
    copied = "[{name: place, expr: _hr_position}, {name: at, expr: _HR_COMMITTED_AT}]"
    stage = f"{{type: compute, config: {{fields: {copied}}}}}"
    pair.wire(LOGGED, stage, write="{mode: Append, includeMetadata: [_hr_op]}").run()
    with pair.source.connect() as connection, connection.transaction():
        connection.execute("INSERT INTO t SELECT generate_series(1, 4000); DELETE FROM t WHERE id = 9")
        (before,) = connection.execute("SELECT clock_timestamp()").fetchone()
    after = pair.source.value("SELECT now()")
    pair.run()
    rows = pair.target.rows("SELECT id, at FROM t ORDER BY place OFFSET 1")
    assert [key for key, _ in rows] == [*range(1, 4001), 9]
    (moment,) = {at for _, at in rows}
    assert before <= moment <= after


@pytest.mark.parametrize("size", [1, 1000])
def test_a_history_has_the_large_value_of_each_moment(pair, size):
    pair.source.run(_TABLE)
    pair.wire(LOGGED, write=to_files(), batch={"size": size}).run()
    pair.source.run("BEGIN; UPDATE t SET n = 1; SAVEPOINT part; UPDATE t SET n = 2; COMMIT")
    pair.source.run(f"UPDATE t SET id = 2; INSERT INTO t VALUES (1, 9, {LARGE_TEXT} || 'x')")
    pair.source.run("SET synchronous_commit = off; UPDATE t SET n = n + 1 WHERE id = 2")
    pair.source.run("UPDATE t SET n = n + 1 WHERE id = 1")
    pair.run()
    assert bodies(pair) == [
        ("update", 1, 1, 20_000),
        ("update", 1, 2, 20_000),
        ("delete", 1, None, None),
        ("insert", 2, 2, 20_000),
        ("insert", 1, 9, 20_001),
        ("update", 2, 3, 20_000),
        ("update", 1, 10, 20_001),
    ]
    times = [datetime.fromisoformat(row["_hr_committed_at"]) for row in history(pair)]
    assert times == sorted(times)


@pytest.mark.parametrize(
    "later",
    [
        "UPDATE t SET body = body || 'x'",
        "UPDATE t SET id = 2; UPDATE t SET body = body || 'x'",
        f"DELETE FROM t; INSERT INTO t VALUES (1, 1, {LARGE_TEXT} || 'x')",
        f"TRUNCATE t; INSERT INTO t VALUES (1, 1, {LARGE_TEXT} || 'x')",
    ],
)
def test_a_value_that_is_gone_for_good_fails_the_run_until_the_destination_names_it(pair, later):
    pair.source.run(_TABLE)
    pair.wire(LOGGED, write=to_files()).run()
    pair.source.run("UPDATE t SET n = 1")
    pair.source.run(later)
    report = pair.failure()
    assert (report.reason, "Add _hr_unchanged" in report.message, bodies(pair)) == ("ValueNotInLog", True, [])
    pair.wire(LOGGED, write=to_files("_hr_unchanged")).run()
    first, *_, last = history(pair)[2:]
    assert (first["n"], first["body"], first["_hr_unchanged"]) == (1, None, ["body"])
    assert (len(last["body"]), last["_hr_unchanged"]) == (20_001, [])


def test_a_table_names_unchanged_values_by_their_new_names(pair):
    pair.source.run(_TABLE)
    renaming = "{type: select, config: {rename: [{from: body, to: text}]}}"
    pair.wire(LOGGED, renaming, write="{mode: Append, includeMetadata: [_hr_op, _hr_unchanged]}").run()
    pair.source.run("UPDATE t SET n = 1")
    pair.run()
    assert pair.target.rows("SELECT text, _hr_unchanged FROM t WHERE n = 1") == [(None, ["text"])]


def test_a_replica_that_lacks_the_row_gets_its_large_value(pair):
    pair.source.run(f"{_TABLE}, (2, 5, 'short')")
    pair.wire(LOGGED, "{type: filter, config: {where: 'true'}, preconditions: [n > 0]}").run()
    pair.source.run("UPDATE t SET n = 1")
    pair.run()
    assert pair.is_equal("t")


def test_a_replica_never_holds_a_null_for_a_value_that_is_gone(pair):
    pair.source.run(_TABLE)
    pair.wire(LOGGED, write="{deletes: Soft}").run()
    pair.source.run("UPDATE t SET id = 2; DELETE FROM t")
    pair.run()
    assert pair.target.rows("SELECT id, length(body), _sdc_deleted_at IS NULL FROM t") == [(1, 20_000, False)]


@pytest.mark.parametrize(("seed", "where"), [(1, "true"), (2, "n % 3 > 0 AND length(body) > 0"), (3, None)])
def test_random_edits_of_large_rows_give_right_values_or_name_them(pair, seed, where):
    """A replica ends up equal, and a history has no value that the row did not have at that moment."""
    pair.source.run("""
        CREATE TABLE t (id int PRIMARY KEY, n int, body text, other text);
        ALTER TABLE t ALTER body SET STORAGE EXTERNAL, ALTER other SET STORAGE EXTERNAL
    """)
    stage = {"type": "filter", "config": {"where": where or "true"}}
    pair.wire(LOGGED, stage, write="{}" if where else to_files("_hr_unchanged"), batch={"size": 3}).run()
    chance, rows, versions = random.Random(seed), {}, {}
    with pair.source.connect() as source:
        for n in range(1, 121):
            key, new_key, text = chance.randrange(4), chance.randrange(4), f"{n:04}" * 800
            if key not in rows:
                source.execute("INSERT INTO t VALUES (%s, %s, %s, %s)", [key, n, text, text])
                rows[key] = {"body": text, "other": text}
            elif chance.random() < 0.1:
                source.execute("DELETE FROM t WHERE id = %s", [key])
                del rows[key]
                continue
            else:
                changed = {name: text for name in ("body", "other") if chance.random() < 0.15}
                new_key = key if new_key in rows else new_key
                sets = "".join(f", {name} = '{text}'" for name in changed)
                source.execute(f"UPDATE t SET id = {new_key}, n = {n}{sets} WHERE id = {key}")
                rows[new_key], key = rows.pop(key) | changed, new_key
            versions[n] = rows[key]
            if n % 12 == 0:
                pair.run()
                expected = pair.source.rows(f"SELECT * FROM t WHERE {where or 'true'} ORDER BY id")
                assert not where or pair.target.rows("SELECT * FROM t ORDER BY id") == expected
    pair.run()
    written = [] if where else [row for row in history(pair) if row["n"]]
    assert where or [row["n"] for row in written] == list(versions)
    for row in written:
        for name, value in versions[row["n"]].items():
            assert row[name] == (None if name in row["_hr_unchanged"] else value)


def kill_at_commit(pair):
    pair.rig.arrange(new_run=True)
    engine = Engine(pair.rig, 0, Trap("commit", True, 0, signal.SIGKILL))
    assert engine.until("sprung")
    engine.kill()


@pytest.mark.parametrize("truncates", [False, True])
def test_a_copy_that_is_resumed_repeats_no_change(pair, truncates):
    pair.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 900), 0"
    )
    pair.rig.job["checkpointInterval"] = "1s"
    kill_at_commit(pair.wire(LOGGED | {"rateLimit": 100}, write=to_files()))
    assert 2 < len(history(pair)) < 800
    pair.source.run("TRUNCATE t; INSERT INTO t SELECT generate_series(1, 900), 0" if truncates else "")
    pair.source.run(MEANWHILE)
    pair.wire(LOGGED, write=to_files()).run()
    assert replayed(pair) == dict(pair.source.rows("SELECT id, n FROM t"))


def test_a_later_copy_leaves_the_target_whole_until_it_is_done(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 200)")
    pair.wire(LOGGED).run()
    pair.source.run("ALTER TABLE t ADD n int DEFAULT 1")
    counts = set()
    with pair.wire(LOGGED | {"rateLimit": 80, "follow": True}).following():
        eventually(lambda: counts.add(pair.target.value("SELECT count(*) FROM t")) or pair.is_equal("t"))
    assert counts == {200}


def test_a_run_catches_up_with_commits_that_were_not_flushed_when_it_began(pair, postgres):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY)")
    pair.wire(LOGGED, write=to_files()).run()
    with configured(postgres, wal_writer_delay="2s"):
        for key in range(3):
            pair.source.run(f"SET synchronous_commit = off; INSERT INTO t VALUES ({key})")
            assert pair.run() == 1


def told(pair):
    """What was recorded after the first copy of two rows."""
    return [(row["_hr_op"][0], row.get("id"), row.get("n")) for row in history(pair)[3:]]


_TWO = "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL); INSERT INTO t VALUES (1, 0), (2, 0)"


@pytest.mark.parametrize(
    "edit",
    [
        "ALTER TABLE t ADD w int DEFAULT 0",
        "ALTER TABLE t ALTER n TYPE bigint",
        "ALTER TABLE t DROP CONSTRAINT t_pkey, ADD w int DEFAULT 0, ADD PRIMARY KEY (id, w)",
    ],
)
def test_the_changes_before_a_new_copy_are_recorded(pair, edit):
    pair.source.run(_TWO)
    pair.wire(LOGGED, write=to_files()).run()
    pair.source.run(
        f"UPDATE t SET n = 1 WHERE id = 1; DELETE FROM t WHERE id = 2; {edit}; UPDATE t SET n = 2"
    )
    pair.run()
    pair.source.run("UPDATE t SET n = 3")
    pair.run()
    changes = [("u", 1, 1), ("d", 2, None), ("u", 1, 2)]
    assert told(pair) == [*changes, ("t", None, None), ("i", 1, 2), ("u", 1, 3)]


def test_a_running_engine_records_the_changes_before_a_new_copy(pair):
    pair.source.run(_TWO)
    pair.wire(LOGGED, write=to_files()).run()
    pair.wire("{tables: [{name: public.t}], method: LogBased, follow: true}", write=to_files())
    with pair.following():
        pair.source.run("DELETE FROM t WHERE id = 2")
        eventually(lambda: len(told(pair)) == 1)
        pair.source.run("ALTER TABLE t ADD w int DEFAULT 0; UPDATE t SET n = 1")
        eventually(lambda: len(told(pair)) >= 4)
    assert told(pair) == [("d", 2, None), ("u", 1, 1), ("t", None, None), ("i", 1, 1)]


def test_a_change_on_either_side_of_a_new_copys_snapshot_is_recorded_once(pair, monkeypatch):
    pair.source.run(_TWO)
    pair.wire(LOGGED, write=to_files()).run()
    pair.source.run("ALTER TABLE t ADD w int DEFAULT 0")
    begin, read_ahead = Reader.begin, Log._read_ahead

    def late(reader, relation):
        pair.source.run("DELETE FROM t WHERE id = 2")
        return begin(reader, relation)

    def later(log, table):
        pair.source.run("UPDATE t SET n = 1")
        return read_ahead(log, table)

    monkeypatch.setattr(Reader, "begin", late)
    monkeypatch.setattr(Log, "_read_ahead", later)
    pair.run()
    pair.run()
    assert told(pair) == [("d", 2, None), ("t", None, None), ("i", 1, 0), ("u", 1, 1)]


def test_changes_from_before_a_rename_have_the_new_name(pair):
    pair.source.run(_TWO)
    pair.wire(LOGGED, write=to_files()).run()
    pair.source.run("UPDATE t SET n = 1 WHERE id = 1; ALTER TABLE t RENAME n TO m")
    pair.run()
    change = history(pair)[3]
    assert (change["_hr_op"], change["m"], "n" in change) == ("update", 1, False)


def test_the_last_changes_of_a_table_that_was_made_anew_are_recorded(pair):
    pair.source.run(_TWO)
    pair.wire(LOGGED, write=to_files()).run()
    pair.source.run("UPDATE t SET n = 1 WHERE id = 1")
    pair.source.run(f"DROP TABLE t; {_TWO}")
    pair.run()
    assert told(pair) == [("u", 1, 1), ("t", None, None), ("i", 1, 0), ("i", 2, 0)]


def test_a_replica_beside_a_history_follows_a_new_key(pair):
    pair.source.run(_TWO)
    pair.wire(LOGGED).rig.pipeline["stages"].append({"name": "kept", "inputs": ["in"], **to_files()})
    pair.run()
    pair.source.run(
        "DELETE FROM t WHERE id = 2; ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id, n)"
    )
    pair.source.run("INSERT INTO t VALUES (1, 1)")
    pair.run()
    assert told(pair)[:3] == [("d", 2, None), ("i", 1, 1), ("t", None, None)]
    pair.assert_equal("t")
