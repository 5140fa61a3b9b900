"""mysql.write and mysql.execute."""

import re
import signal
from decimal import Decimal

import pyarrow as pa
import pytest

from headrace.plugin.tables import TableInfo
from headrace.stages.connectors.mysql.write.destination import MySqlDestination
from headrace.stages.database.read.source import labelled
from tests.support.chaos import Engine
from tests.support.exact_values import CASES, table_and_records
from tests.support.victim import Trap

pytestmark = pytest.mark.server("mysql")

_OWN = ["_hr_commits", "_hr_segments", "_hr_writers"]


def test_records_are_appended_or_with_keys_upserted_and_only_equal_keys_match(pair, send):
    records = [{"k": key, "n": number} for number, key in enumerate(["a", "A", "a ", "á", "a"])]
    for _ in range(2):
        send("table: appended", records).run()
        send("{table: upserted, keys: [k]}", records).run()
    assert pair.target.value("SELECT count(*) FROM appended") == 10
    assert pair.target.rows("SELECT * FROM upserted ORDER BY n") == [("A", 1), ("a ", 2), ("á", 3), ("a", 4)]
    assert pair.target.tables == [*_OWN, "appended", "upserted"]


def test_a_table_that_was_appended_to_can_be_given_keys(pair, send):
    send("table: t", [{"k": "a", "n": 1}]).run()
    send("{table: t, keys: [k]}", [{"k": "a", "n": 2}], [{"k": "long" * 200, "n": 3}]).run()
    assert (pair.target.rows("SELECT * FROM t"), len(pair.errors)) == ([("a", 2)], 1)


def test_a_replace_keeps_grants_and_views_and_an_earlier_reader_sees_the_old_rows(pair, mysql, send):
    with mysql.user("analyst"), pair.target.connect() as reader, reader.cursor() as cursor:
        send("{table: t, mode: Replace, grantSelect: ['analyst@%']}", [{"n": 1}, {"n": 2}]).run()
        pair.target.run("CREATE VIEW total AS SELECT sum(n) FROM t")
        cursor.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")
        send("{table: t, mode: Replace}", [{"n": 10}], [{"n": 20}]).run()
        cursor.execute("SELECT * FROM total")
        assert (cursor.fetchone()[0], pair.target.value("SELECT * FROM total")) == (3, 30)
        grants = [
            grant for (grant,) in pair.target.rows("SHOW GRANTS FOR analyst@'%'") if "USAGE" not in grant
        ]
        assert grants == [f"GRANT SELECT ON `{pair.target.name}`.`t` TO `analyst`@`%`"]
    send("{table: t, mode: Replace}").run()
    assert pair.target.rows("SELECT * FROM t") == []


def test_odd_names_are_mapped_into_a_new_schema_and_indexed_once(pair, mysql):
    pair.source.run(
        "CREATE TABLE `a``b %s` (`select` int PRIMARY KEY, `x'; y` text);"
        "INSERT INTO `a``b %s` VALUES (1, 'v')"
    )
    schema = f"{pair.target.name} copy"
    mapping = {"source": "a`b *", "schema": schema, "table": "c`d", "indexes": [["x'; y", "select"]]}
    try:
        for _ in range(2):
            pair.wire("tables: [{name: '*'}]", write={"tables": [mapping]}).run()
        assert pair.target.rows(f"SELECT * FROM `{schema}`.`c``d`") == [(1, "v")]
        indexed = [each[4] for each in pair.target.rows(f"SHOW INDEX FROM `{schema}`.`c``d`")]
        assert indexed == ["select", "x'; y", "select"]
    finally:
        mysql.run(f"DROP DATABASE IF EXISTS `{schema}`")


def test_drift_adds_widens_keeps_and_sets_aside_also_within_one_commit(pair, send):
    first = pa.table({"id": [1], "n": pa.array([1], pa.int8()), "v": [1.5], "gone": ["g"]})
    second = pa.table({"id": [2], "n": [Decimal("2.25")], "v": ["text"], "new": [True]})
    send("{table: t, keys: [id]}", first, second).run()
    names = [re.sub(r"\d{8}_\d{4}", "TIME", name) for name in pair.target.columns("t")]
    assert names == ["id", "n", "v_TIME", "gone", "v", "new"]
    assert pair.target.rows("SELECT * FROM t ORDER BY id") == [
        (1, Decimal("1.00"), 1.5, "g", None, None),
        (2, Decimal("2.25"), None, None, "text", 1),
    ]
    assert "has no column 'other'" in send("{table: t, drift: Fail}", [{"other": 1}]).failure().message


def test_soft_deletes_keep_the_values_and_a_row_can_come_back(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    pair.logged(write="{deletes: Soft, sdcColumns: true}").run()
    state = "SELECT id, v, _sdc_deleted_at IS NOT NULL FROM t WHERE _sdc_batched_at IS NOT NULL ORDER BY id"
    pair.source.run("UPDATE t SET v = 'last' WHERE id = 1; DELETE FROM t WHERE id = 1")
    pair.run()
    assert pair.target.rows(state) == [(1, "last", 1), (2, "b", 0)]
    pair.source.run("TRUNCATE t; INSERT INTO t VALUES (1, 'back')")
    pair.run()
    assert pair.target.rows(state) == [(1, "back", 0), (2, "b", 1)]


def test_a_column_that_another_databases_log_left_out_keeps_its_value(pair, send):
    def changes(op, rows, absent=()):
        info = TableInfo(name="public.t", keys=("id",), changelog=True, absent=absent)
        return labelled(
            pa.Table.from_pylist(rows, pa.schema({"id": "int32", "body": "string", "n": "int32"})), info, op
        )

    send("{}", changes("insert", [{"id": 1, "body": "old"}])).run()
    updates = changes("update", [{"id": 1, "n": 5}, {"id": 2, "n": 6}], ("body",))
    send("{}", changes("insert", [{"id": 2, "body": "new"}]), updates).run()
    assert pair.target.rows("SELECT * FROM t ORDER BY id") == [(1, "old", 5), (2, "new", 6)]


@pytest.mark.parametrize("local_infile", [1, 0])
def test_rows_that_the_table_refuses_are_error_records_and_the_rest_load(pair, mysql, send, local_infile):
    pair.target.run("""
        CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1);
        CREATE TABLE t (
            id int PRIMARY KEY, code varchar(6) CHARACTER SET latin1 NOT NULL UNIQUE,
            n tinyint CHECK (n <> 13), parent int, x double, twice int AS (n * 2),
            FOREIGN KEY (parent) REFERENCES parent (id)
        )
    """)
    faults = [
        {},
        {"code": "too secret"},
        {"code": None},
        {"n": 300},
        {"n": 13},
        {"parent": 2},
        {"code": "日本"},
    ]
    faults += [{"x": float("nan")}, {"id": None}, {"code": "c0"}, {"added": "é日"}]
    good = {"n": 1, "parent": 1, "x": 0.5, "twice": 0, "added": None}
    records = [{"id": number, "code": f"c{number}", **good, **fault} for number, fault in enumerate(faults)]
    with mysql.setting("local_infile", local_infile):
        send("{table: t, mode: Upsert}", records[:9], records[9:]).run()
    assert pair.target.rows("SELECT id, twice, added FROM t ORDER BY id") == [(0, 2, None), (10, 2, "é日")]
    messages = {each["record"]["id"]: each["message"] for each in pair.errors}
    assert messages.keys() == {*range(1, 8), None, 9}
    assert "'code'" in messages[1] and "duplicate" in messages[9]
    assert not re.search("secret|c0|日本|xE6", str(messages))


def test_a_row_too_large_for_a_statement_is_an_error_record(pair, mysql, send):
    with mysql.setting("local_infile", 0), mysql.setting("max_allowed_packet", 2**20):
        send("table: t", [{"v": "a"}, {"v": "x" * 2**20}, {"v": "y" * 900_000}, {"v": "z" * 900_000}]).run()
    assert pair.target.rows("SELECT left(v, 1) FROM t") == [("a",), ("y",), ("z",)]
    assert ["max_allowed_packet" in each["message"] for each in pair.errors] == [True]


def test_a_frozen_engine_that_holds_rows_of_the_target_does_not_hold_up_its_successor(pair):
    table = "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL)"
    pair.source.run(f"{table}; INSERT INTO t VALUES (1, 1)")
    pair.target.run(table)
    pair.wire("tables: [{name: t}]").rig.arrange(new_run=True)
    zombie = Engine(pair.rig, 0, Trap("write", True, 0, signal.SIGSTOP))
    try:
        assert zombie.until("sprung")
        assert pair.rig.engine().outcome == "Succeeded"
    finally:
        zombie.kill()
    pair.assert_equal("t")
    assert pair.target.tables == [*_OWN, "t"]


def test_staged_rows_that_someone_dropped_are_an_error_and_not_a_gap(pair):
    pair.source.run("CREATE TABLE t (id int); INSERT INTO t VALUES (1)")
    pair.wire("tables: [{name: t}]").killed("commit", after=False)
    (staging,) = set(pair.target.tables) - set(_OWN)
    pair.target.run(f"DROP TABLE {staging}")
    assert pair.rig.engine().reason == "StagedRowsLost"


@pytest.mark.parametrize(
    ("write", "message"),
    [
        ("table: plain", "Make it InnoDB"),
        ("table: seen", "is not a table"),
        ("{table: keyless, keys: [id]}", "needs a primary key or a unique index on (id)"),
        ("{table: new, grantSelect: [nobody]}", "there is no role or user 'nobody'"),
        ("{table: new, indexes: [[a, b, c, d, e]]}", "key was too long"),
        (f"table: {'n' * 65}", "cannot be a name in MySQL"),
    ],
)
def test_a_mistake_is_named_before_anything_is_checkpointed(pair, send, write, message):
    pair.target.run(
        "CREATE TABLE plain (id int) ENGINE=MyISAM; CREATE TABLE keyless (id int);"
        "CREATE VIEW seen AS SELECT 1 id"
    )
    assert message in send(write, [{"id": 1, **dict.fromkeys("abcde", "text")}]).failure().message
    assert pair.target.tables == [*_OWN, "keyless", "plain", "seen"]


def execute(sql, **options):
    return {"type": "mysql.execute", "config": {"connection": "target", "sql": sql, **options}}


def test_execute_binds_each_records_fields_as_values_in_one_transaction(pair, send):
    pair.target.run("CREATE TABLE seen (v text); CREATE TABLE t (n int PRIMARY KEY, v text)")
    tricky = "'); DROP TABLE t; -- \\"
    sql = 'INSERT INTO seen VALUES (:"the v"); INSERT INTO t VALUES (1 -:n, concat(:"the v", \':n\'))'
    send(
        execute(sql), [{"n": -1, "the v": tricky}, {"n": -1, "the v": "secret"}, {"n": 0, "the v": None}]
    ).run()
    assert pair.target.rows("SELECT * FROM t ORDER BY n") == [(1, None), (2, tricky + ":n")]
    assert pair.target.rows("SELECT * FROM seen") == [(tricky,), (None,)]
    assert [each["record"]["the v"] for each in pair.errors] == ["secret"]
    report = send(execute("INSERT INTO WHERE :v"), [{"v": "secret"}]).failure()
    assert (report.message.endswith("a syntax error (error 1064)"), report.retryable) == (True, False)


def test_execute_after_a_run_sees_all_of_it(pair, send):
    after = execute("CREATE TABLE total AS SELECT sum(n) n FROM t", when="AfterRun")
    send("table: t", [{"n": 1}], [{"n": 2}]).rig.pipeline["stages"].append(
        {"name": "sum", "inputs": ["in"], **after}
    )
    pair.run()
    assert pair.target.value("SELECT n FROM total") == 3


def test_whole_numbers_and_fractions_share_a_column_unless_a_double_would_round_one(pair, send):
    send(
        "table: t", [{"id": 1, "price": 10, "huge": 2**53 + 1}], [{"id": 2, "price": 2.5, "huge": 0.5}]
    ).run()
    send("table: t", [{"id": 3, "price": 7, "huge": 8}]).run()
    rows = [(1, 10, 2**53 + 1, None), (2, 2.5, None, 0.5), (3, 7, None, 8)]
    assert pair.target.rows("SELECT * FROM t ORDER BY id") == rows


def test_a_checkpoint_from_an_old_back_up_is_refused_and_not_taken_as_committed(pair, send):
    send("table: t", [{"n": 1}]).run()
    pair.run()
    pair.rig.use_state("restored")
    assert send("table: t", [{"n": 2}]).failure().reason == "CheckpointTurnedBack"


def test_an_engine_that_hangs_in_its_own_transaction_does_not_hold_up_its_successor(pair, send, monkeypatch):
    hanging = []

    def hang(destination):
        destination._session.run("BEGIN")
        destination._session.run(f"INSERT INTO _hr_segments VALUES ('{tables.pop()}', '')")
        hanging.append(destination)

    def fail(_, segments):
        tables.append(segments[0].staging.strip("`"))
        raise OSError

    tables = []
    with monkeypatch.context() as patch:
        patch.setattr(MySqlDestination, "seal", fail)
        patch.setattr(MySqlDestination, "close", hang)
        send("table: t", [{"n": 1}]).failure()
    pair.run()
    assert (len(hanging), pair.target.rows("SELECT n FROM t")) == (1, [(1,)])


def test_a_users_table_refuses_what_it_would_round_or_cut_off(pair, send):
    table, records = table_and_records([*CASES, ("int", 2.0, 2.5), ("double(8,2)", 1.25, 1.255)])
    pair.target.run(table)
    send("table: t", records).run()
    assert pair.target.rows("SELECT id FROM t") == [(0,)]
    assert [each["code"] for each in pair.errors] == ["RowRefused"] * (records.num_rows - 1)
