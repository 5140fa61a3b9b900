"""A row that is read without a log leaves an upserted table once it stops matching."""

import pytest

pytestmark = pytest.mark.server("postgres")

_READ = "tables: [{name: t, replicationKey: at}]"
_ALIVE = "{type: filter, config: {where: NOT gone}}"
_LOOKUP = "{type: lookup, config: {records: [{k: 1, colour: red}], keys: [{field: kind, column: k}]}}"
_PYTHON = {
    "type": "python",
    "config": {"code": "def transform(record, emit):\n    emit({**record, 'id': record['id'] + 0})\n"},
}


@pytest.fixture
def pair(pair):
    pair.source.run("""
        CREATE TABLE t (id int PRIMARY KEY, at serial, gone bool, kind int);
        INSERT INTO t (id, gone, kind) VALUES (1, false, 1), (2, false, 1), (3, true, 1)
    """)
    return pair


def change(pair, key, values):
    pair.source.run(f"UPDATE t SET at = DEFAULT, {values} WHERE id = {key}")


def ids(pair, table="t"):
    return [key for (key,) in pair.target.rows(f"SELECT id FROM {table} ORDER BY 1")]


@pytest.mark.parametrize(
    "stages",
    [
        [_ALIVE],
        ["""{type: sql, config: {query: 'SELECT id, 6 // kind AS part FROM "in" WHERE NOT gone'}}"""],
        [_ALIVE, _LOOKUP, "{type: compute, config: {fields: [{name: shade, expr: upper(colour)}]}}"],
        [_ALIVE, "{type: dedupe, config: {keys: [id, at]}}"],
        [_PYTHON, _ALIVE],
    ],
)
def test_a_row_goes_when_it_stops_matching_and_comes_back_when_it_matches_again(pair, stages):
    pair.wire(_READ, *stages).run()
    columns = pair.target.columns("t")
    change(pair, 1, "gone = true")
    pair.run()
    assert ids(pair) == [2]
    change(pair, 1, "gone = false")
    change(pair, 2, "gone = NULL")
    pair.run()
    assert (ids(pair), pair.target.columns("t"), pair.errors) == ([1], columns, [])
    assert pair.rig.totals.out == 3


def test_a_row_goes_when_a_lookup_discards_it(pair):
    pair.wire(_READ, _LOOKUP.replace("records:", "onMissing: Discard, records:")).run()
    change(pair, 2, "kind = 2")
    pair.run()
    assert ids(pair) == [1, 3]


def test_the_key_is_masked_and_renamed_on_its_way_and_a_soft_delete_keeps_the_row(pair):
    renaming = "{type: select, config: {rename: [{from: id, to: key}]}}"
    mask = "{type: mask, config: {fields: [{name: key, method: Hash}]}}"
    pair.wire(_READ, _ALIVE, renaming, mask, write="{deletes: Soft}").run()
    change(pair, 1, "gone = true")
    pair.run()
    deleted = "SELECT key = encode(sha256('1'), 'hex'), _sdc_deleted_at IS NOT NULL FROM t ORDER BY 1"
    assert pair.target.rows(deleted) == [(False, False), (True, True)]


def test_a_row_moves_between_lanes_and_only_upserts_hear_that_it_left(pair):
    def table(name, *inputs, **options):
        config = {"connection": "target", "table": name, **options}
        return {"name": name, "type": "postgres.write", "inputs": list(inputs), "config": config}

    pair.wire(_READ, "{type: route, config: {lanes: [{name: gone, where: gone}]}}")
    pair.rig.pipeline["stages"][2:3] = [
        table("alive", "s0.default"),
        table("dead", "s0.gone"),
        table("either", "s0.default", "s0.gone"),
        table("seen", "s0.default", mode="Append"),
        table("kinds", "s0.default", keys=["kind"], mode="Upsert"),
        {"name": "lake", "type": "files.write", "inputs": ["s0.default"], "config": {"path": "lake"}},
    ]
    pair.run()
    pair.target.run("ALTER TABLE either ADD remark text; UPDATE either SET remark = 'mine'")
    change(pair, 2, "gone = true")
    pair.run()
    found = {name: ids(pair, name) for name in ("alive", "dead", "either", "seen", "kinds")}
    assert found == {"alive": [1], "dead": [2, 3], "either": [1, 2, 3], "seen": [1, 2], "kinds": [2]}
    assert pair.target.rows("SELECT DISTINCT remark FROM either") == [("mine",)]
    assert [row["id"] for row in pair.rig.lines("lake")] == [1, 2]


def test_a_row_that_fails_is_not_deleted(pair):
    pair.wire(_READ, "{type: filter, config: {where: NOT gone}, preconditions: [kind > 0]}").run()
    change(pair, 1, "kind = 0")
    change(pair, 2, "kind = 2")
    pair.run()
    assert (ids(pair), len(pair.errors)) == ([1, 2], 1)


def test_tables_that_are_merged_by_their_names_keep_each_others_rows(pair):
    pair.source.run("CREATE TABLE u (LIKE t INCLUDING ALL); INSERT INTO u TABLE t")
    merged = "{table: t, mode: Upsert, keys: [_hr_table, id], includeMetadata: [_hr_table]}"
    pair.wire("{tables: [{name: t}, {name: u}], replicationKey: at}", _ALIVE, write=merged).run()
    change(pair, 1, "gone = true")
    pair.run()
    rows = pair.target.rows("SELECT _hr_table, id FROM t ORDER BY 1, 2")
    assert rows == [("public.t", 2), ("public.u", 1), ("public.u", 2)]
