"""What a run may replace or repeat in a real table."""

import pytest

from tests.stages.postgres.harness import LOGGED

pytestmark = pytest.mark.server("postgres")

RISING = "tables: [{name: t, replicationKey: id}]"
TYPED = "{type: convert, config: {fields: [{name: v, type: INTEGER}]}}"
COUNT = "{type: aggregate, config: {fields: [{name: id, expr: 'count(*) * 0'}, {name: n, expr: 'count(*)'}]}}"


@pytest.fixture(autouse=True)
def source(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, '1'), (2, '2')")


def ids(pair, table="t"):
    return [each for (each,) in pair.target.rows(f"SELECT id FROM {table} ORDER BY id")]


def test_incremental_rows_do_not_replace_the_table_until_all_are_read(pair):
    write = "{table: t, mode: Replace}"
    pair.wire(RISING, write=write).run()
    pair.run()
    pair.source.run("INSERT INTO t VALUES (3, '3')")
    assert (pair.failure().reason, ids(pair)) == ("OnlyNewRecords", [1, 2])
    pair.wire(f"{RISING}\nread: All", write=write).run()
    assert ids(pair) == [1, 2, 3]


def test_a_count_of_the_new_rows_is_not_upserted_over_that_of_all(pair):
    write = "{table: counts, keys: [id]}"
    pair.wire(RISING, COUNT, write=write).run()
    pair.run()
    pair.source.run("INSERT INTO t VALUES (3, '3')")
    assert pair.failure().reason == "OnlyNewRecords"
    assert pair.target.rows("SELECT n FROM counts") == [(2,)]
    pair.wire(f"{RISING}\nread: All", COUNT, write=write).run()
    assert pair.target.rows("SELECT n FROM counts") == [(3,)]


def test_a_full_load_that_is_all_rejected_leaves_its_table_and_an_empty_one_empties_it(pair):
    pair.source.run("CREATE TABLE other AS SELECT * FROM t")
    pair.wire("tables: [{name: other}, {name: t}]", TYPED).run()
    pair.source.run("UPDATE t SET v = 'x'")
    assert (pair.failure().reason, ids(pair)) == ("AllRejected", [1, 2])
    pair.source.run("DELETE FROM t")
    pair.run()
    assert ids(pair) == []


def test_a_full_load_that_the_target_refuses_whole_leaves_its_rows(pair):
    pair.target.run("CREATE TABLE t (id int PRIMARY KEY, v text CHECK (v <> 'x'))")
    pair.wire("tables: [{name: t}]").run()
    pair.source.run("UPDATE t SET v = 'x'")
    assert (pair.failure().reason, ids(pair)) == ("AllRejected", [1, 2])


def test_a_snapshot_that_is_all_rejected_leaves_the_replica(pair):
    pair.wire(LOGGED, TYPED).run()
    pair.source.run("UPDATE t SET v = 'x'")
    pair.rig.job["resetTables"] = {"public.t": "again"}
    assert (pair.failure().reason, ids(pair)) == ("AllRejected", [1, 2])


def test_a_result_without_keys_is_not_appended_a_second_time(pair):
    pair.wire("tables: [{name: t}]", COUNT, write="table: counts").run()
    assert (pair.failure().reason, ids(pair, "counts")) == ("RepeatedRecords", [0])


@pytest.mark.parametrize("columns", [None, "id bigint, n bigint", "id bigint, n bigint CHECK (n > 0)"])
def test_a_table_that_was_emptied_may_be_filled_again(pair, columns):
    if columns:
        pair.target.run(f"CREATE TABLE counts ({columns})")
    pair.wire("tables: [{name: t}]", COUNT, write="table: counts").run()
    pair.target.run("TRUNCATE counts")
    pair.run()
    assert ids(pair, "counts") == [0]


@pytest.mark.parametrize("method", ["method: FullTable", "replicationKey: id"])
def test_a_table_is_copied_again_into_files_only_once_mode_is_stated(pair, method):
    read, config = f"tables: [{{name: t, {method}}}]", {"path": "out"}
    pair.wire(read, write={"type": "files.write", "config": config}).run()
    first = pair.rig.lines("out")
    pair.rig.job["resetTables"] = {"public.t": "again"}
    assert (pair.failure().reason, pair.rig.lines("out")) == ("RepeatedRecords", first)
    pair.wire(read, write={"type": "files.write", "config": config | {"mode": "Append"}}).run()
    assert len(pair.rig.lines("out")) == 2 * len(first)


def test_a_new_snapshot_in_a_file_of_changes_follows_a_truncate_and_is_no_repeat(pair):
    write = {"type": "files.write", "config": {"path": "out", "includeMetadata": ["_hr_op"]}}
    pair.wire(LOGGED, write=write).run()
    pair.source.run("ALTER TABLE t ADD tier int DEFAULT 7")
    pair.run()
    assert [each["_hr_op"] for each in pair.rig.lines("out")] == ["truncate", "insert", "insert"] * 2
