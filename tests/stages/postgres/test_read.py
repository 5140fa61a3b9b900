"""Choosing tables, and what the methods have in common."""

import pytest

from tests.support.waiting import eventually

pytestmark = pytest.mark.server("postgres")

_MIXED = """
tables:
  - {name: whole}
  - {name: rising, replicationKey: id}
  - {name: logged, method: LogBased}
"""
_NAMES = ("whole", "rising", "logged")


@pytest.fixture
def pair(pair):
    for name in _NAMES:
        pair.source.run(
            f"CREATE TABLE {name} (id int PRIMARY KEY, v text); INSERT INTO {name} VALUES (1), (2)"
        )
    return pair


def test_each_table_says_when_it_is_finished(pair):
    told = {"name": "told", "type": "files.write", "inputs": ["in.events"], "config": {"path": "told"}}
    pair.wire(_MIXED).rig.pipeline["stages"].append(told)
    pair.run()
    finished = [each["table"] for each in pair.rig.lines("told") if each["type"] == "table-finished"]
    assert finished == [f"public.{name}" for name in _NAMES]


def test_one_table_is_synced_anew_alone_and_once(pair):
    pair.wire(_MIXED).run()
    for name in ("rising", "logged"):
        pair.target.run(f"UPDATE {name} SET v = 'spoilt'; INSERT INTO {name} VALUES (9)")
    pair.rig.job["resetTables"] = {"public.rising": "1"}
    pair.run()
    assert (pair.is_equal("rising"), pair.is_equal("logged")) == (True, False)
    pair.rig.job["resetTables"] |= {"public.logged": "1"}
    pair.run()
    pair.assert_equal(*_NAMES)
    assert pair.run() == pair.source.value("SELECT count(*) FROM whole")


def test_instances_share_the_tables(pair):
    pair.wire(_MIXED).run(instances=3)
    pair.source.run("; ".join(f"INSERT INTO {name} VALUES (3)" for name in _NAMES))
    assert pair.run(instances=2) == 3 + 1 + 1
    pair.assert_equal(*_NAMES)
    assert len(pair.slots) == 1


def test_following_polls_and_reloads(pair):
    pair.wire(f"{_MIXED}follow: true\npollInterval: 100ms\nreloadInterval: 1s")
    with pair.following():
        eventually(lambda: all(map(pair.is_equal, _NAMES)))
        pair.source.run("DELETE FROM whole WHERE id = 1; INSERT INTO rising VALUES (3)")
        eventually(lambda: all(map(pair.is_equal, _NAMES)))


def test_patterns_exclusions_columns_and_where(pair):
    pair.source.run("CREATE VIEW seen AS SELECT 1 AS one")
    pair.wire("""
        tables: [{name: '*', excludeColumns: [v]}, {name: whole, columns: [id], where: id > 1}]
        excludeTables: [log*]
    """).run()
    assert pair.target.rows("SELECT * FROM whole") == [(2,)]
    assert [list(pair.target.columns(name)) for name in ("rising", "logged", "seen")] == [["id"], [], []]


def test_a_query_takes_parameters_as_values(pair):
    text = "it's'); DROP TABLE whole; -- \\"
    read = {"query": "SELECT id, ${text} AS text FROM whole WHERE id % 2 = ${rest};", "replicationKey": "id"}
    parameters = [
        {"name": "text", "type": "string", "default": text},
        {"name": "rest", "type": "integer", "default": 1},
    ]
    pair.wire(read, write="table: odd", parameters=parameters).run()
    pair.source.run("INSERT INTO whole VALUES (3), (4)")
    assert pair.run() == 1
    assert pair.target.rows("SELECT * FROM odd ORDER BY id") == [(1, text), (3, text)]


@pytest.mark.parametrize(
    ("read", "message"),
    [
        ("tables: [{name: hole}]", "there is no table 'public.hole'"),
        ("tables: [{name: sales.*}]", "no table matches 'sales.*'"),
        ("tables: [{name: whole, excludeColumns: [w]}]", "public.whole has no column 'w'"),
        ("tables: [{name: whole, replicationKey: id, lookback: 1m}]", "an integer a number"),
        ("tables: [{name: 'w*', excludeColumns: [V]}]", "public.whole has no column 'V'; did you mean 'v'"),
        ("query: SELECT 1 AS _hr_op", "'_hr_op' of query has a name of record metadata"),
        ("query: SELECT nothing FROM whole", 'column "nothing" does not exist'),
    ],
)
def test_a_mistake_is_named(pair, read, message):
    assert message in pair.wire(read).failure().message


def test_a_mask_for_a_table_that_is_not_read_fails_before_anything_is_written(pair):
    mask = "{type: mask, config: {fields: [{table: public.loged, name: v, method: Hash}]}}"
    assert pair.wire(_MIXED, mask).failure().reason == "MaskMatchesNothing"
    assert pair.target.columns("whole") == {}


def test_a_masked_key_still_finds_its_row(pair):
    pair.source.run("CREATE TABLE t (email text PRIMARY KEY, n int); INSERT INTO t VALUES ('a', 1), ('b', 1)")
    mask = "{type: mask, config: {fields: [{name: email, method: Hash}]}}"
    pair.wire("tables: [{name: t, method: LogBased}]", mask).run()
    pair.source.run("DELETE FROM t WHERE email = 'a'; UPDATE t SET email = 'c', n = 2")
    pair.run()
    hashed = pair.source.rows("SELECT encode(sha256(email::bytea), 'hex'), n FROM t")
    assert pair.target.rows("SELECT * FROM t") == hashed


@pytest.mark.parametrize("lookback", [None, 5])
def test_a_late_row_among_thousands_with_one_key_is_delivered_alone(pair, lookback):
    pair.source.run("CREATE TABLE t AS SELECT n, least(n, 10) AS at FROM generate_series(1, 3000) n")
    pair.wire({"tables": [{"name": "t", "replicationKey": "at", "lookback": lookback}]}, batch={"size": 700})
    assert pair.run() == 3000
    pair.source.run("INSERT INTO t VALUES (0, 10), (0, 11)")
    assert [pair.run(), pair.run()] == [2, 0]
    pair.assert_equal("t")


def test_rows_with_a_null_or_infinite_key_are_loaded_first_and_hide_no_later_row(pair):
    pair.source.run("CREATE TABLE t (at date); INSERT INTO t VALUES (NULL), ('infinity'), ('2026-01-01')")
    pair.wire("tables: [{name: t, replicationKey: at}]").run()
    pair.source.run("INSERT INTO t VALUES ('2026-01-02')")
    assert pair.run() == 1
    pair.assert_equal("t")
