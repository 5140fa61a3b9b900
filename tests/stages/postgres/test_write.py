"""postgres.write and postgres.execute."""

import re

import pyarrow as pa
import pytest

from tests.stages.postgres.harness import LOGGED
from tests.support.engine import TABLES, with_test_stages
from tests.support.exact_values import CASES, table_and_records

pytestmark = pytest.mark.server("postgres")


@pytest.fixture
def send(pair, monkeypatch):
    """Runs batches of records of no table into the target."""
    with_test_stages(monkeypatch)

    def send(write, *batches, fails=False):
        TABLES["in"] = [pa.Table.from_pylist(each) for each in batches]
        pair.wire("{type: test.emit, config: {read: All}}", write=write)
        return pair.failure().message if fails else pair.run()

    return send


def test_records_are_appended_or_with_keys_upserted_and_the_last_wins(pair, send):
    for write in ("{table: appended, mode: Append}", "{table: upserted, keys: [a, b]}"):
        send(
            write,
            [{"a": "x,y", "b": "z", "n": 1}, {"a": "x", "b": "y,z", "n": 2}, {"a": "x", "b": "y,z", "n": 3}],
        )
        send(write, [{"a": "x,y", "b": "z", "n": 4}])
    assert pair.target.rows("SELECT n FROM appended ORDER BY n") == [(1,), (2,), (3,), (4,)]
    assert pair.target.rows("SELECT n FROM upserted ORDER BY n") == [(3,), (4,)]


def test_a_replace_keeps_grants_and_views_and_an_earlier_reader_sees_the_old_rows(pair, send):
    pair.target.add_role(role := f"analyst_{pair.target.name}")
    write = "{table: t, mode: Replace, keys: [n]}"
    send(write, [{"n": 1}])
    pair.target.run(f"CREATE VIEW v AS SELECT n FROM t; GRANT SELECT ON t TO {role}")
    with pair.target.connect(user=role) as reader:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM t")
        send(write, [{"n": 2}], [{"n": 3}, {"n": 3}])
        assert reader.execute("SELECT n FROM t").fetchall() == [(1,)]
        reader.execute("COMMIT")
        assert reader.execute("SELECT count(*) FROM t").fetchall() == [(2,)]
    assert pair.target.rows("SELECT n FROM v ORDER BY n") == [(2,), (3,)]
    send(write)
    assert pair.target.rows("SELECT n FROM v") == []


def test_tables_are_mapped_indexed_and_granted(pair):
    pair.target.add_role(role := f"analyst_{pair.target.name}")
    pair.source.run("CREATE SCHEMA s; CREATE TABLE s.a (x int, y int); CREATE TABLE b AS SELECT 1 AS z")
    mapping = {"source": "s.a", "schema": "Own", "table": "renamed", "indexes": [["y", "x"]]}
    pair.wire("tables: [{name: '*.*'}]", write={"schema": "rest", "grantSelect": [role], "tables": [mapping]})
    pair.run()
    pair.run()
    with pair.target.connect(user=role) as reader:
        assert reader.execute('SELECT z FROM rest.b UNION SELECT x FROM "Own".renamed').fetchall() == [(1,)]
    ((index,),) = pair.target.rows("SELECT indexdef FROM pg_indexes WHERE tablename = 'renamed'")
    assert index.endswith("(y, x)")


def test_two_tables_of_one_name_do_not_empty_each_other(pair):
    pair.source.run("CREATE SCHEMA s; CREATE TABLE s.t (x int); CREATE TABLE t (x int)")
    assert pair.wire("tables: [{name: '*.t'}]", write="schema: one").failure().reason == "TablesCollide"


@pytest.mark.parametrize(("type_", "value"), [("bigint", "7"), ("date", "2026-12-01"), ("boolean", "true")])
def test_earlier_rows_keep_their_values_when_a_column_turns_to_text(pair, type_, value):
    pair.source.run(f"CREATE TABLE t AS SELECT 1 AS id, '{value}'::{type_} AS v")
    pair.wire("tables: [{name: t, replicationKey: id, keys: [id]}]").run()
    pair.source.run("ALTER TABLE t ALTER v TYPE varchar(10); UPDATE t SET id = 2, v = 'A7'")
    pair.run()
    assert pair.target.rows("SELECT * FROM t ORDER BY id") == [(1, value), (2, "A7")]


def test_drift_adds_widens_keeps_and_sets_aside(pair):
    pair.source.run("CREATE TABLE t AS SELECT 1 AS id, 2 AS grows, 3 AS turns, 4 AS goes")
    pair.wire("tables: [{name: t, replicationKey: id, keys: [id]}]").run()
    pair.source.run("""
        ALTER TABLE t ALTER grows TYPE bigint, ALTER turns TYPE bool USING true, DROP goes, ADD comes bool;
        DELETE FROM t; INSERT INTO t VALUES (2, 5000000000, false, true)
    """)
    assert (
        pair.wire("tables: [{name: t, replicationKey: id, keys: [id]}]", write="drift: Fail").failure().reason
        == "SchemaDrift"
    )
    pair.wire("tables: [{name: t, replicationKey: id, keys: [id]}]").run()
    assert re.fullmatch(r"id grows turns_\d{8}_\d{4} goes turns comes", " ".join(pair.target.columns("t")))
    assert pair.target.rows("SELECT * FROM t ORDER BY id") == [
        (1, 2, 3, 4, None, None),
        (2, 5_000_000_000, None, None, False, True),
    ]


def test_soft_deletes_keep_the_values_and_a_row_can_come_back(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    pair.wire(LOGGED, write="{deletes: Soft, sdcColumns: true}").run()
    state = (
        "SELECT v, _sdc_deleted_at IS NOT NULL FROM t WHERE _sdc_extracted_at <= _sdc_batched_at ORDER BY id"
    )
    pair.source.run("INSERT INTO t VALUES (3, 'c'); DELETE FROM t WHERE id <> 2")
    pair.run()
    assert pair.target.rows(state) == [("a", True), ("b", False), ("c", True)]
    pair.source.run("TRUNCATE t; INSERT INTO t VALUES (1, 'back')")
    pair.run()
    assert pair.target.rows(state) == [("back", False), ("b", True), ("c", True)]


def test_rows_that_the_table_refuses_are_error_records_and_the_rest_load(pair, send):
    pair.target.run("""
        CREATE TABLE parents AS SELECT 1 AS id; ALTER TABLE parents ADD PRIMARY KEY (id);
        CREATE TABLE t (id int PRIMARY KEY, code varchar(6) NOT NULL UNIQUE CHECK (code <> 'secret'),
                        parent int REFERENCES parents, serial int GENERATED ALWAYS AS IDENTITY)
    """)
    rows = [
        (1, "a", 1),
        (2, None, 1),
        (3, "a", 1),
        (4, "secret", 1),
        (5, "secrets", 1),
        (6, "f", 2),
        (None, "g", 1),
    ]
    rows += [(2**40, "h", 1), (9, "i", None), (1, None, 1)]
    send("{table: t, mode: Upsert}", [dict(zip(["id", "code", "parent"], row, strict=True)) for row in rows])
    assert pair.target.rows("SELECT id, code FROM t ORDER BY id") == [(1, "a"), (9, "i")]
    messages = " ".join(each["message"] for each in pair.errors)
    assert (len(pair.errors), pair.rig.totals.out, "secret" in messages) == (8, 2, False)


def test_a_deferred_constraint_refuses_its_row_and_not_the_commit(pair, send):
    pair.target.run("""
        CREATE TABLE t (id int PRIMARY KEY, parent int REFERENCES t DEFERRABLE INITIALLY DEFERRED)
    """)
    send("table: t", [{"id": 1, "parent": None}, {"id": 2, "parent": 1}, {"id": 3, "parent": 9}])
    assert pair.target.rows("SELECT id FROM t ORDER BY id") == [(1,), (2,)]
    assert [each["record"]["id"] for each in pair.errors] == [3]


@pytest.mark.parametrize(
    ("write", "message"),
    [
        ("{}", "the option table is needed"),
        ("{table: t, mode: Upsert}", "without the option keys"),
        ("{table: t, keys: [n]}", "needs a primary key or a unique index on (n)"),
        ("{table: u, keys: [id]}", "lack the key 'id'"),
        ("{table: u, indexes: [[id]]}", "has no column 'id'"),
        ("{table: u, grantSelect: [nobody]}", "there is no role 'nobody'"),
        ("{table: v}", "public.v is not a table"),
        (f"{{table: {'x' * 64}}}", "takes 1 to 63 bytes"),
    ],
)
def test_a_mistake_is_named(pair, send, write, message):
    pair.target.run("CREATE TABLE t (n int); CREATE VIEW v AS SELECT 1 AS n")
    assert message in send(write, [{"n": 1}], fails=True)


def test_a_deferred_foreign_key_between_replicas_takes_changes_in_any_order(pair):
    tables = """
        CREATE TABLE parents (id int PRIMARY KEY);
        CREATE TABLE children (id int PRIMARY KEY, parent int REFERENCES parents INITIALLY DEFERRED)
    """
    pair.source.run(tables)
    pair.target.run(tables)
    pair.wire("{tables: [{name: '*'}], method: LogBased}").run()
    pair.source.run("INSERT INTO children VALUES (1, 1); INSERT INTO parents VALUES (1)")
    pair.run()
    pair.assert_equal("parents", "children")


def test_a_commit_that_a_view_blocks_waits_for_the_table_to_be_mended_and_loses_nothing(pair):
    pair.source.run("CREATE TABLE t AS SELECT 1 AS n")
    pair.wire("tables: [{name: t, replicationKey: n}]").run()
    pair.target.run("CREATE VIEW v AS SELECT n FROM t")
    pair.source.run("ALTER TABLE t ALTER n TYPE bigint; INSERT INTO t VALUES (5000000000)")
    report = pair.failure()
    assert ("used by a view" in report.message, report.retryable) == (True, True)
    pair.target.run("DROP VIEW v")
    assert pair.run() == 0
    pair.assert_equal("t")


def _executing(sql, **options):
    return {"type": "postgres.execute", "config": {"connection": "target", "sql": sql, **options}}


def test_execute_binds_each_records_fields_as_values(pair, send):
    pair.target.run("CREATE TABLE t (n int CHECK (n > 0), v text); CREATE TABLE tally (n int)")
    text = "'); DROP TABLE t; -- \\ :n %s"
    sql = "INSERT INTO tally VALUES (1); INSERT INTO t VALUES (:n::int + 1, :\"a b\" || ':n')"
    send(_executing(sql), [{"n": 1, "a b": text}, {"n": -5, "a b": "x"}, {"n": 2, "a b": None}])
    assert pair.target.rows("SELECT * FROM t ORDER BY n") == [(2, f"{text}:n"), (3, None)]
    assert pair.target.value("SELECT count(*) FROM tally") == 2
    assert [each["record"]["n"] for each in pair.errors] == [-5]


def test_execute_after_a_run_sees_all_of_it(pair):
    pair.source.run("CREATE TABLE t AS SELECT generate_series(1, 5) AS n")
    after = _executing("CREATE TABLE total AS SELECT sum(n) FROM t", when="AfterRun")
    pair.wire("tables: [{name: t}]").rig.pipeline["stages"].append({"name": "sum", "inputs": ["in"], **after})
    pair.run()
    assert pair.target.value("SELECT * FROM total") == 15


def test_whole_numbers_and_fractions_share_a_column_unless_a_double_would_round_one(pair, send):
    send("table: t", [{"id": 1, "price": 10, "huge": 2**53 + 1}], [{"id": 2, "price": 2.5, "huge": 0.5}])
    send("{table: t, mode: Append}", [{"id": 3, "price": 7, "huge": 8}])
    assert re.fullmatch(r"id price huge_\d{8}_\d{4} huge", " ".join(pair.target.columns("t")))
    rows = [(1, 10, 2**53 + 1, None), (2, 2.5, None, 0.5), (3, 7, None, 8)]
    assert pair.target.rows("SELECT * FROM t ORDER BY id") == rows


@pytest.mark.parametrize(
    ("stage", "other", "ids"),
    [
        ("{type: dedupe, config: {keys: [v]}}", "", [2, 4]),
        ("{type: dedupe, config: {keys: [v]}}", ", {name: rising, replicationKey: id}", [2, 4]),
        (
            "{type: sql, config: {query: 'SELECT id, unnest([1, 2]) AS part FROM \"in\"'}}",
            "",
            [2, 2, 3, 3, 4, 4],
        ),
        (
            "{type: lookup, config: {keys: [{field: v}], onMultiple: All, "
            "records: [{v: 1, x: a}, {v: 1, x: b}]}}",
            "",
            [2, 2, 3, 3, 4],
        ),
    ],
)
def test_a_second_full_load_through_a_stage_neither_loses_nor_doubles_rows(pair, stage, other, ids):
    pair.source.run("""
        CREATE TABLE t (id int PRIMARY KEY, v int); CREATE TABLE rising (LIKE t);
        INSERT INTO t VALUES (1, 1), (2, 1), (3, 1), (4, 2)
    """)
    pair.wire(f"tables: [{{name: t}}{other}]", stage).run()
    pair.source.run("DELETE FROM t WHERE id = 1")
    pair.run()
    assert [row for (row,) in pair.target.rows("SELECT id FROM t ORDER BY id")] == ids


def test_a_checkpoint_from_an_old_back_up_is_refused_and_not_taken_as_committed(pair, send):
    send("{table: t, mode: Append}", [{"n": 1}])
    pair.run()
    pair.rig.use_state("restored")
    assert "restored from an old back-up" in send("table: t", [{"n": 2}], fails=True)


def test_a_users_table_refuses_what_it_would_round_or_cut_off(pair, monkeypatch):
    own = [
        ("timestamp", "2026-03-01T12:00:00+00:00", "2026-03-01T12:00:00+02:00"),
        ("timestamp", "2026-03-01 12:00:00 UTC", "2026-03-01 12:00:00 Europe/Paris"),
        ("timestamptz", "2026-03-01T12:00:00+02:00", "now"),
        ("numeric(10,1)[]", [1.5, None], [1.5, 1.55]),
        ("numeric(10)", 20.0, 19.5),
        ("money", 1.25, 1.255),
    ]
    table, records = table_and_records([*CASES, *own])
    pair.target.run(table)
    with_test_stages(monkeypatch)
    TABLES["in"] = [records]
    pair.wire("{type: test.emit}", write="table: t").run()
    assert pair.target.rows("SELECT id FROM t") == [(0,)]
    assert [each["code"] for each in pair.errors] == ["RowRefused"] * (records.num_rows - 1)
