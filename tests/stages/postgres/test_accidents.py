"""What has gone wrong in other replication tools."""

import signal
from decimal import Decimal

import pyarrow as pa
import pytest

from tests.stages.postgres.harness import LARGE_TEXT, LOGGED
from tests.support.chaos import Engine
from tests.support.engine import TABLES, with_test_stages
from tests.support.victim import Trap
from tests.support.waiting import eventually

pytestmark = pytest.mark.server("postgres")

_BODIES = "CREATE TABLE t (id int PRIMARY KEY, n int, body text);"
_HASHED = "{type: mask, config: {fields: [{name: body, method: Hash}]}}"
_POSITIVE = "{type: filter, config: {where: n > 0}}"


def test_large_text_survives_an_update_of_another_column(pair):
    pair.source.run(f"{_BODIES} INSERT INTO t VALUES (1, 0, {LARGE_TEXT})")
    pair.wire(LOGGED).run()
    pair.source.run(f"INSERT INTO t VALUES (2, 0, {LARGE_TEXT} || 'x'); UPDATE t SET n = 1")
    pair.run()
    pair.assert_equal("t")
    assert pair.target.rows("SELECT n, length(body) FROM t ORDER BY id") == [(1, 20_000), (1, 20_001)]


def test_large_text_survives_an_update_through_a_mask(pair):
    pair.source.run(f"{_BODIES} INSERT INTO t VALUES (1, 0, {LARGE_TEXT})")
    pair.wire(LOGGED, _HASHED).run()
    pair.source.run("UPDATE t SET n = 1")
    pair.run()
    hashed = pair.source.value("SELECT encode(sha256(body::bytea), 'hex') FROM t")
    assert pair.target.rows("SELECT n, body FROM t") == [(1, hashed)]


def test_large_text_follows_a_key_that_changes_twice_while_another_row_takes_the_first(pair):
    pair.source.run(f"{_BODIES} INSERT INTO t VALUES (1, 0, {LARGE_TEXT}), (9, 0, {LARGE_TEXT} || 'x')")
    pair.wire(LOGGED).run()
    for old, new in [(1, 2), (2, 3), (9, 2), (3, 4)]:
        pair.source.run(f"UPDATE t SET id = {new} WHERE id = {old}; UPDATE t SET n = n + 1")
    pair.run()
    pair.assert_equal("t")


@pytest.mark.parametrize("masks", [[], ["{type: mask, config: {fields: [{name: pin, method: SetNull}]}}"]])
def test_large_text_comes_with_a_row_that_starts_to_match_a_filter(pair, masks):
    pair.source.run(f"""
        {_BODIES} ALTER TABLE t ADD pin int, ADD doc json DEFAULT '{{}}', ADD gone bool DEFAULT true;
        INSERT INTO t VALUES (1, 0, {LARGE_TEXT})
    """)
    pair.wire(LOGGED, _POSITIVE, *masks).run()
    pair.source.run("UPDATE t SET n = 1; ALTER TABLE t DROP gone")
    pair.run()
    pair.assert_equal("t")


def test_only_the_new_row_remains_when_a_primary_key_changes(pair):
    pair.source.run(
        "CREATE TABLE t (a int, b int, v text, PRIMARY KEY (a, b)); INSERT INTO t VALUES (2, 5, 'x')"
    )
    pair.wire(LOGGED).run()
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
    pair.source.run("CREATE TABLE t (at timestamptz, v text); INSERT INTO t VALUES ('2026-01-01 10:01', 'a')")
    pair.wire("tables: [{name: t, replicationKey: at, lookback: 10m}]")
    with pair.source.connect() as slow, slow.transaction():
        slow.execute("INSERT INTO t VALUES ('2026-01-01 10:00', 'late')")
        pair.source.run("INSERT INTO t VALUES ('2026-01-01 10:05', 'b')")
        assert pair.run() == 2
    assert [pair.run(), pair.run()] == [1, 0]
    pair.assert_equal("t")


@pytest.mark.parametrize(
    ("type_", "key", "next_key"),
    [
        ("timestamp", "2026-01-01 10:30:33.614", "2026-01-01 10:30:33.614001"),
        ("bigint", "0", "1"),
        ("numeric", "0.10000000000000000000001", "0.10000000000000000000002"),
    ],
)
def test_the_bookmark_keeps_a_replication_key_exactly(pair, type_, key, next_key):
    pair.source.run(f"CREATE TABLE t (at {type_}); INSERT INTO t VALUES ('{key}')")
    assert [pair.wire("tables: [{name: t, replicationKey: at}]").run(), pair.run()] == [1, 0]
    assert pair.source.value(f"SELECT at = '{pair.offsets['public.t']['bookmark']}' FROM t")
    pair.source.run(f"INSERT INTO t VALUES ('{next_key}')")
    assert pair.run() == 1
    pair.assert_equal("t")


def test_the_slot_advances_while_the_chosen_tables_are_idle(pair):
    def has_passed(lsn):
        slots = "pg_replication_slots WHERE database = current_database()"
        return pair.source.value(f"SELECT bool_and(confirmed_flush_lsn >= '{lsn}') FROM {slots}")

    def keep_others_busy():
        pair.source.run("INSERT INTO busy SELECT generate_series(1, 1000)")
        return pair.source.value("SELECT pg_current_wal_flush_lsn()::text")

    pair.source.run("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE busy (n int)")
    pair.wire(LOGGED).run()
    lsn = keep_others_busy()
    assert pair.run() == 0
    assert has_passed(lsn)
    with pair.wire(LOGGED | {"follow": True}).following():
        later = keep_others_busy()
        eventually(lambda: has_passed(later))


def test_a_nul_byte_in_text_or_json_is_an_error_record_and_other_rows_load(pair, monkeypatch):
    with_test_stages(monkeypatch)
    documents = pa.array(["{}", "{}", '{"a": "\\u0000"}', "[]"]).cast(pa.json_())
    TABLES["in"] = [pa.table({"id": [1, 2, 3, 4], "text": ["a", "b\0", "c", "\\u0000"], "doc": documents})]
    pair.wire("type: test.emit", write="table: t").run()
    assert pair.target.rows("SELECT id, text FROM t ORDER BY id") == [(1, "a"), (4, "\\u0000")]
    errors = {each["record"]["id"]: each["message"] for each in pair.errors}
    assert errors.keys() == {2, 3}
    assert "'text'" in errors[2] and "'doc'" in errors[3]


def test_decimals_empty_keys_tabs_and_line_feeds_arrive_exactly(pair):
    pair.source.run("""
        CREATE TABLE t (k text PRIMARY KEY, d decimal(38,20), v text);
        INSERT INTO t VALUES ('', 123.456, E'a\\tb\\nc')
    """)
    pair.wire(LOGGED).run()
    pair.source.run(
        "INSERT INTO t VALUES (E'\\t\\n', 0.001, ''); UPDATE t SET v = v || E'\\r\\n' WHERE k = ''"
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
    pair.wire(LOGGED, write=f"deletes: {deletes}").run()
    pair.source.run("DELETE FROM t WHERE id = 1")
    pair.run()
    assert (pair.target.rows("SELECT id, v FROM t ORDER BY id"), pair.errors) == (left, [])


def test_a_kill_inside_a_large_transaction_loses_none_of_it(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY)")
    pair.wire(LOGGED, batch={"size": 500}).run()
    pair.source.run("INSERT INTO t SELECT generate_series(1, 4000)")
    pair.rig.arrange(new_run=True)
    engine = Engine(pair.rig, 0, Trap("write", True, 3, signal.SIGKILL))
    assert engine.until("sprung")
    engine.kill()
    assert pair.target.value("SELECT count(*) FROM t") == 0
    assert pair.run() == 4000
    pair.assert_equal("t")


def test_a_row_deleted_between_full_loads_is_gone_and_an_empty_source_empties_the_target(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    pair.source.run("CREATE TABLE never_filled (v text)")
    pair.wire("tables: [{name: '*'}]").run()
    for gone, left in [(1, [(2,)]), (2, [])]:
        pair.source.run(f"DELETE FROM t WHERE id = {gone}")
        pair.run()
        assert pair.target.rows("SELECT id FROM t") == left
    assert pair.target.columns("never_filled") == {"v": "text"}


def test_behind_a_filter_a_row_that_is_deleted_or_stops_matching_leaves_the_replica(pair):
    pair.source.run(f"{_BODIES} INSERT INTO t VALUES (1, 1), (2, 1), (3, 1), (4, 0)")
    pair.wire(LOGGED, _POSITIVE).run()
    pair.source.run("DELETE FROM t WHERE id = 1; UPDATE t SET n = 1 - n WHERE id IN (2, 4)")
    pair.run()
    assert pair.target.rows("SELECT id FROM t ORDER BY id") == [(3,), (4,)]


@pytest.mark.parametrize(
    ("when", "rows", "errors"),
    [
        ("CAST(word AS INTEGER) > 0", 0, 2),
        ("n = 0", 2, 0),
        ("flag = false", 2, 0),
        ("word = ''", 2, 0),
        ("nothing = NULL", 2, 0),
    ],
)
def test_a_masks_odd_condition_never_lets_the_value_reach_the_target(pair, when, rows, errors):
    # The target's own log has everything that was ever staged there.
    pair.target.run("SELECT pg_create_logical_replication_slot(current_database(), 'test_decoding')")
    pair.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, email text, n int, flag bool, word text, nothing int)"
    )
    mask = {"type": "mask", "config": {"fields": [{"name": "email", "method": "Hidden", "when": when}]}}
    # A snapshot of which every row is rejected would fail the run.
    pair.source.run("INSERT INTO t (id, word) VALUES (0, '0')")
    pair.wire(LOGGED, mask)
    for number in (1, 2):
        pair.source.run(f"INSERT INTO t VALUES ({number}, 'ann@example.com', 0, false, '')")
        pair.run()
    assert (pair.target.rows("SELECT email FROM t WHERE id > 0"), len(pair.errors)) == (
        [("hidden",)] * rows,
        errors,
    )
    written = str(
        pair.target.rows("SELECT data FROM pg_logical_slot_get_changes(current_database(), NULL, NULL)")
    )
    assert ("hidden" in written) == bool(rows)
    assert "ann@" not in written + str(pair.errors)
