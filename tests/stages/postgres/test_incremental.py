"""Incremental: rows that commit late, rows without a key, and edits that outdate what was delivered."""

import shutil
import subprocess
from contextlib import contextmanager

import pytest

from headrace.stages.database.read import copying, incremental, window
from headrace.stages.database.read.pending_rows import pending_rows
from tests.support import postgres as support
from tests.support.servers import free_port, serving
from tests.support.waiting import eventually

pytestmark = pytest.mark.server("postgres")

_TABLE = """
    CREATE TABLE t (id serial PRIMARY KEY, began timestamptz DEFAULT now(),
                    clock timestamptz DEFAULT clock_timestamp(), v text);
    CREATE VIEW seen AS SELECT * FROM t; INSERT INTO t (v) VALUES ('first');
"""
_APPEND = "{mode: Append, table: t}"


@pytest.fixture(scope="module")
def postgres():
    with support.postgres_server(max_prepared_transactions=2) as server:
        yield server


@pytest.fixture
def pair(pair, monkeypatch):
    monkeypatch.setattr(incremental, "_PATIENCE_SECONDS", 0)
    pair.source.run(_TABLE)
    return pair


def add(count):
    return f"INSERT INTO t (v) SELECT n FROM generate_series(1, {count}) n"


def table(key="clock", **options):
    return {"tables": [{"name": "t", "replicationKey": key, **options}]}


@pytest.mark.parametrize(
    ("key", "entry"),
    [
        ("began", {"name": "t"}),
        ("clock", {"name": "t"}),
        ("id", {"name": "t"}),
        ("began", {"name": "seen"}),
        ("id", {"name": "q", "query": "SELECT * FROM t"}),
    ],
)
def test_a_transaction_that_is_open_over_several_runs_is_appended_once(pair, key, entry):
    role = f"reader_{pair.source.name}"
    pair.source.add_role(role)
    pair.source.run(f"GRANT SELECT ON t, seen TO {role}")
    pair.rig.connections["source"] = pair.source.spec(user=role)
    pair.wire({"tables": [entry | {"replicationKey": key}]}, write=_APPEND, batch={"size": 700})
    with pair.source.connect() as slow, slow.transaction():
        pair.source.run(add(1500))
        assert pair.run() == 1501
        for _ in range(2):
            with slow.transaction():
                slow.execute(add(600))
            pair.source.run(add(1100))
            assert pair.run() == 1100
    assert [pair.run(), pair.run()] == [1200, 0]
    pair.assert_equal("t")
    state = next(iter(pair.offsets.values()))
    assert (state["floor"], state.get("held")) == (state["bookmark"], None)


def test_a_transaction_is_followed_into_its_prepared_state(pair):
    pair.wire(table("began"), write=_APPEND).run()
    with pair.source.connect() as slow:
        slow.execute(f"BEGIN; {add(1)}")
        pair.source.run(add(2))
        pair.run()
        slow.execute("PREPARE TRANSACTION 'late'")
    pair.source.run(add(2))
    pair.run()
    pair.source.run("COMMIT PREPARED 'late'")
    assert pair.run() == 1
    pair.assert_equal("t")


@contextmanager
def standby_of(server):
    folder, port = server.folder / "standby", free_port()
    as_user = {"cwd": server.folder, **support._AS_USER}
    primary = f"host=127.0.0.1 port={server.port} user=postgres"
    backup = [server.programs / "pg_basebackup", "-d", primary, "-D", folder, "-R", "-N", "-c", "fast"]
    subprocess.run(backup, check=True, env={"PGPASSWORD": support.PASSWORD}, **as_user)
    settings = [f"--port={port}", "--listen_addresses=127.0.0.1", "--unix_socket_directories="]
    command = [server.programs / "postgres", "-D", folder, *settings, "--max_prepared_transactions=2"]
    with serving(command, port, server.folder / "standby.log", **as_user) as process:
        standby = support.Server(server.programs, folder, port, process.pid)
        try:
            eventually(lambda: support._answers(standby))
            yield standby
        finally:
            process.send_signal(3)
            process.wait()
    shutil.rmtree(folder)


@pytest.mark.parametrize("name", ["t", "seen"])
def test_a_standby_cannot_see_a_transaction_and_still_delivers_its_rows(pair, postgres, name):
    def run():
        eventually(lambda: copy.text("t", ["id"]) == pair.source.text("t", ["id"]))
        return pair.run()

    with standby_of(postgres) as standby:
        copy = support.Database(standby, pair.source.name)
        pair.rig.connections["source"] = copy.spec()
        pair.wire(table("began", name=name), write=_APPEND)
        with pair.source.connect() as slow, slow.transaction():
            pair.source.run(add(1500))
            assert run() == 1501
            slow.execute(add(3))
            pair.source.run(add(2))
            assert run() == 2
        assert [run(), run()] == [3, 0]
    pair.assert_equal("t")


@pytest.mark.parametrize("upserts", [True, False])
def test_a_row_that_appears_far_below_the_bookmark_of_a_blind_source_is_noticed(pair, monkeypatch, upserts):
    monkeypatch.setattr(incremental, "_ROWS_IN_DOUBT", 10)
    monkeypatch.setattr(window, "_MOST_SPANS", 4)
    pair.source.run(f"{add(500)}; CREATE MATERIALIZED VIEW m AS SELECT * FROM t")
    pair.wire(table(name="m", keys=["id"]), write="table: t" if upserts else _APPEND).run()
    with pair.source.connect() as slow, slow.transaction():
        slow.execute(add(1))
        pair.source.run(f"{add(50)}; DELETE FROM t WHERE id = 3; REFRESH MATERIALIZED VIEW m")
        assert pair.run() == 50
    pair.source.run("UPDATE t SET clock = now() WHERE id = 2; REFRESH MATERIALIZED VIEW m")
    if not upserts:
        assert pair.failure().reason == "ResyncNeeded"
        return
    assert (pair.run() < 100, pair.run()) == (True, 0)
    pair.target.run("DELETE FROM t WHERE id = 3")
    pair.assert_equal("t")


@pytest.mark.parametrize("write", ["table: t", _APPEND])
@pytest.mark.parametrize(
    "where",
    ["id BETWEEN 1 AND 9999 AND due < now() -- late", "id NOT IN (SELECT id FROM held)", "is_free(id)"],
)
def test_a_row_that_comes_to_match_where_without_changing_is_delivered_once(pair, where, write):
    pair.source.run(f"""
        {add(2000)}; CREATE TABLE held AS SELECT unnest(ARRAY[2, 700, 1900]) AS id;
        CREATE FUNCTION is_free(int) RETURNS bool AS 'SELECT $1 NOT IN (SELECT id FROM held)' LANGUAGE sql;
        ALTER TABLE t ADD due timestamptz DEFAULT '2000-01-01';
        UPDATE t SET due = '2999-01-01' WHERE id IN (SELECT id FROM held);
        CREATE FUNCTION public.now() RETURNS timestamptz LANGUAGE sql
            AS 'SELECT CASE WHEN EXISTS (SELECT FROM public.held) THEN ''2001-01-01''::date
                ELSE ''3000-01-01'' END'
    """)
    read = table("id", where=where.replace("now", "public.now"))
    assert [pair.wire(read, write=write).run(), pair.run()] == [1998, 0]
    pair.source.run(f"DELETE FROM held; {add(1)}")
    assert [pair.run(), pair.run()] == [4, 0]
    pair.assert_equal("t")
    assert pair.offsets["public.t"]["floor"] == "2002"


@pytest.mark.parametrize(
    ("where", "waits"),
    [
        ("lower(v) = 'a' OR id > 3", False),
        ("made > now() - interval '30 days' AND id > 3", False),
        ("at < current_date", False),
        ("made < current_date", True),
        ("now() - made > interval '1 day'", True),
        ("age(made) > interval '1 day'", True),
        ("id = 1 OR made > now() AND at < now()", True),
        ("this is ( no SQL", True),
    ],
)
def test_only_a_where_that_can_let_old_rows_in_holds_the_window_open(where, waits):
    assert bool(pending_rows(f"({where})", "at", "postgres")) == waits


@pytest.mark.parametrize("name", ["t", "seen"])
def test_rows_with_a_null_or_infinite_key_come_once_whenever_they_are_written(pair, name):
    keyless = "INSERT INTO t (clock) SELECT NULL FROM generate_series(1, 1500)"
    pair.source.run(keyless)
    pair.wire(table(name=name), write=_APPEND).run()
    pair.source.run(f"{keyless}; INSERT INTO t (clock) VALUES ('infinity'), ('-infinity'), (now())")
    assert [pair.run(), pair.run()] == [1503, 0]
    pair.assert_equal("t")


@pytest.mark.parametrize("name", ["t", "seen"])
def test_updates_among_thousands_with_one_key_repeat_no_other_row(pair, name):
    pair.source.run(add(3000))
    pair.wire(table("began", name=name), write=_APPEND).run()
    pair.source.run("UPDATE t SET began = now() WHERE id % 10 = 0")
    assert [pair.run(), pair.run()] == [300, 0]


def test_a_window_without_room_finds_one_statement_and_stalls_on_what_it_cannot_tell(pair, monkeypatch):
    monkeypatch.setattr(incremental, "_ROOM", 0)
    pair.wire(table("id", name="seen"), write=_APPEND).run()
    with pair.source.connect() as slow, slow.transaction():
        slow.execute(add(500))
        pair.source.run(add(2000))
        pair.run()
    assert pair.run() == 500
    with pair.source.connect() as slow, slow.transaction():
        slow.execute(add(1))
        pair.source.run(add(2000))
        pair.run()
    pair.source.run("DELETE FROM t WHERE id % 2 = 0")
    assert pair.failure().reason == "ResyncNeeded"


def test_an_ordinary_pass_scans_no_indexed_table(pair):
    scanned = "SELECT seq_tup_read + idx_tup_fetch FROM pg_stat_user_tables WHERE relname = 't'"
    alone = "SELECT count(*) = 1 FROM pg_stat_activity WHERE datname = current_database()"
    pair.source.run(f"{add(20000)}; CREATE INDEX ON t (clock); ANALYZE t")
    pair.wire(table()).run()
    eventually(lambda: pair.source.value(alone))
    before = pair.source.value(scanned)
    with pair.source.connect() as slow, slow.transaction():
        slow.execute(add(1))
        pair.source.run(add(1))
        pair.run()
    assert pair.run() == 1
    eventually(lambda: pair.source.value(alone))
    assert pair.source.value(scanned) - before < 100


def test_a_bookmark_of_release_0_1_0_goes_on_without_a_repeat(pair, monkeypatch):
    stored = {"replicationKey": "at", "bookmark": "2", "floor": "2", "seen": {"rows": "SuIKqQjy4V0="}}
    pair.source.run("CREATE TABLE u (at int, v text); INSERT INTO u VALUES (NULL, 'a'), (1, 'b'), (2, 'c')")
    pair.source.run("INSERT INTO u VALUES (2, 'tie'), (3, 'new')")
    pair.wire(table("at", name="u"))
    with monkeypatch.context() as first_run:
        first_run.setattr(copying, "resumed", lambda *_: stored)
        assert pair.run() == 2
    pair.source.run("INSERT INTO u VALUES (NULL, 'keyless')")
    pair.run()
    assert pair.target.rows("SELECT v FROM u ORDER BY v") == [("keyless",), ("new",), ("tie",)]


_EDITS = {
    "where": (table(where="id > 2"), "SELECT", table(where="id > 0")),
    "columns": (table(columns=["id", "clock"]), "SELECT", table()),
    "excludeColumns": (table(excludeColumns=["v"]), "SELECT", table()),
    "replicationKey": (table("id"), "SELECT", table()),
    "default": (table(), "ALTER TABLE t ADD n int DEFAULT 7", table()),
    "type": (table(), "ALTER TABLE t ALTER v TYPE int USING length(v)", table()),
    "again": (table(), "ALTER TABLE t DROP v, ADD v text DEFAULT 'new'", table()),
    "values": (table(), "ALTER TABLE t ALTER v TYPE text USING v || '!'", table()),
}


@pytest.mark.parametrize("edit", _EDITS)
@pytest.mark.parametrize("keys", [True, False])
def test_an_edit_that_outdates_rows_reads_them_again_or_stalls_where_that_would_repeat_them(pair, edit, keys):
    before, statement, after = _EDITS[edit]
    pair.source.run(f"DROP VIEW seen; {add(3)}" + ("" if keys else "; ALTER TABLE t DROP CONSTRAINT t_pkey"))
    pair.wire(before).run()
    pair.source.run(statement)
    pair.wire(after)
    if not keys:
        assert "--table public.t" in pair.failure().message
        pair.rig.job["resetTables"] = {"public.t": "1"}
    assert [pair.run(), pair.run()] == [4, 0]
    pair.assert_equal("t")


def test_a_view_that_is_redefined_is_read_again(pair):
    pair.source.run(add(2))
    pair.wire(table(name="seen", keys=["id"]), write="table: t").run()
    pair.source.run("CREATE OR REPLACE VIEW seen AS SELECT id, began, clock, 'other'::text AS v FROM t")
    assert [pair.run(), pair.run()] == [3, 0]
    assert pair.target.rows("SELECT DISTINCT v FROM t") == [("other",)]


def test_reading_again_keeps_the_rows_that_the_source_has_purged(pair):
    pair.source.run(add(1))
    pair.wire(table()).run()
    pair.source.run("DELETE FROM t WHERE id = 1; ALTER TABLE t ADD n int DEFAULT 7")
    pair.run()
    assert pair.target.rows("SELECT id, n FROM t ORDER BY id") == [(1, None), (2, 7)]


@pytest.mark.parametrize("name", ["t", "q"])
def test_changes_that_outdate_no_row_repeat_none(pair, name):
    read = table(name=name, **({"query": "SELECT * FROM t"} if name == "q" else {}))
    pair.source.run("DROP VIEW seen; ALTER TABLE t ADD n int")
    pair.wire(read, write=_APPEND).run()
    for change in ("ADD note text", "ALTER n TYPE bigint", "DROP v"):
        pair.source.run(f"ALTER TABLE t {change}; INSERT INTO t DEFAULT VALUES")
        assert pair.run() == 1
    pair.assert_equal("t")


def test_a_parameter_is_part_of_a_query_and_the_date_of_the_run_is_not(pair):
    def wire(least):
        query = "SELECT * FROM t WHERE id >= ${least} AND ${run.id} <> ''"
        parameters = [{"name": "least", "type": "integer", "default": least}]
        return pair.wire({"query": query, "replicationKey": "id"}, write="table: t", parameters=parameters)

    pair.source.run(add(1))
    assert [wire(2).run(), pair.run()] == [1, 0]
    assert "its query has changed" in wire(1).failure().message
    pair.rig.job["resetTables"] = {"query": "1"}
    pair.run()
    pair.assert_equal("t")


def test_a_row_that_leaves_where_leaves_the_replica(pair):
    pair.source.run(add(3))
    pair.wire(table(where="v <> 'gone'")).run()
    pair.source.run("UPDATE t SET v = CASE id WHEN 1 THEN 'gone' END, clock = now() WHERE id < 3")
    pair.run()
    assert pair.target.rows("SELECT id FROM t ORDER BY id") == [(3,), (4,)]
    pair.wire(table(where="id <> 3")).run()
    assert pair.target.rows("SELECT id FROM t ORDER BY id") == [(1,), (2,), (4,)]


@pytest.mark.parametrize("edit", ["columns", "excludeColumns", "default", "type", "values"])
def test_log_based_copies_a_table_again_after_such_an_edit(pair, edit):
    def logged(read):
        return {"tables": [read["tables"][0] | {"replicationKey": None, "method": "LogBased"}]}

    before, statement, after = _EDITS[edit]
    pair.source.run("DROP VIEW seen")
    pair.wire(logged(before)).run()
    pair.source.run(statement)
    pair.wire(logged(after)).run()
    pair.assert_equal("t")
