"""Values that change, or get out, by another way than a write to their own column."""

import pytest

pytestmark = pytest.mark.server("mysql")

_ROWS = "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 1);"
_PEOPLE = "CREATE TABLE t (id int PRIMARY KEY, email text); INSERT INTO t VALUES (1, 'Clear');"
_GENERATED = "ALTER TABLE t ADD plain text AS (lower(email)), ADD short text AS (left(plain, 5));"
_STATEMENTS = "SET binlog_format = 'STATEMENT';"


def _excluding(names, method="method: LogBased"):
    return f"tables: [{{name: t, {method}, excludeColumns: [{names}]}}]"


@pytest.mark.parametrize("method", ["method: FullTable", "replicationKey: id", "method: LogBased"])
def test_what_is_generated_from_an_excluded_column_must_be_excluded_too(pair, method):
    pair.source.run(f"{_PEOPLE} {_GENERATED} ALTER TABLE t ADD tag text AS (concat('email', id))")
    assert "'plain' from 'email'" in pair.wire(_excluding("email", method)).failure().message
    assert "'short' from 'email'" in pair.wire(_excluding("email, plain", method)).failure().message
    assert "t" not in pair.target.tables
    pair.wire(_excluding("email, plain, short", method)).run()
    assert pair.target.rows("SELECT * FROM t") == [(1, "email1")]


def test_a_column_that_is_generated_later_does_not_come_through_the_log(pair):
    pair.source.run(_PEOPLE)
    pair.logged("{type: mask, config: {fields: [{name: email, method: Hidden}]}}").run()
    pair.source.run(f"{_GENERATED} INSERT INTO t (id, email) VALUES (2, 'Clear')")
    assert "'plain' from 'email'" in pair.failure().message
    assert pair.target.rows("SELECT * FROM t") == [(1, "hidden")]


def test_an_excluded_column_is_not_read_from_the_log_under_a_passing_name(pair):
    pair.source.run(_PEOPLE)
    pair.wire(_excluding("email")).run()
    pair.source.run("""
        ALTER TABLE t RENAME COLUMN email TO old; ALTER TABLE t ADD email text;
        INSERT INTO t VALUES (2, 'Clear', 'Clear'); ALTER TABLE t DROP old
    """)
    pair.run()
    assert sorted(pair.target.rows("SELECT * FROM t")) == [(1,), (2,)]


@pytest.mark.parametrize(
    "write",
    ["UPDATE outer_view SET n = 2", "INSERT INTO triggering VALUES (1)", "DO bump()"],
)
def test_a_logged_statement_writes_the_table_without_naming_it(pair, write):
    pair.source.run(f"""{_ROWS}
        CREATE VIEW inner_view AS SELECT * FROM t; CREATE VIEW outer_view AS SELECT * FROM inner_view;
        CREATE TABLE triggering (id int); CREATE TABLE unrelated (id int);
        CREATE TRIGGER bumps AFTER INSERT ON triggering FOR EACH ROW UPDATE t SET n = 2;
        CREATE FUNCTION bump() RETURNS int DETERMINISTIC BEGIN UPDATE t SET n = 2; RETURN 1; END
    """)
    pair.logged().run()
    pair.source.run(_STATEMENTS + write)
    pair.run()
    assert pair.target.rows("SELECT * FROM t") == [(1, 2)]
    pair.source.run(_STATEMENTS + "INSERT INTO unrelated VALUES (1)")
    assert pair.run() == 0


def test_a_temporary_table_of_the_same_name_is_truncated(pair):
    pair.source.run(_ROWS)
    pair.logged().run()
    pair.source.run(f"{_STATEMENTS} CREATE TEMPORARY TABLE t (id int); TRUNCATE t; DROP TEMPORARY TABLE t")
    pair.run()
    assert pair.target.rows("SELECT * FROM t") == [(1, 1)]


def test_one_statement_drops_a_column_and_adds_it_again(pair):
    pair.source.run(_ROWS)
    pair.logged().run()
    pair.source.run("ALTER TABLE t DROP n, ADD n int")
    pair.run()
    assert pair.target.rows("SELECT * FROM t") == [(1, None)]


def test_incremental_reads_again_after_a_new_expression_or_spelling(pair):
    pair.source.run(f"{_ROWS} INSERT INTO t VALUES (2, 2)")
    pair.source.run("ALTER TABLE t ADD more int AS (n * 2), ADD size enum('s', 'm') DEFAULT 's'")
    pair.wire("tables: [{name: t, replicationKey: id}]").run()
    for change, rows in [
        ("size enum('s', 'm', 'l')", 0),
        ("size enum('S', 'm')", 2),
        ("more int AS (n * 3)", 2),
    ]:
        pair.source.run(f"ALTER TABLE t MODIFY {change}")
        assert pair.run() == rows
        pair.assert_equal("t")


def test_what_a_view_makes_of_a_masked_column_must_be_hidden_too(pair):
    pair.source.run(f"{_PEOPLE} CREATE VIEW v AS SELECT id, email, lower(email) plain FROM t")
    mask = "{type: mask, config: {fields: [{name: email, method: Hidden}]}}"
    read = "{method: FullTable, tables: [{name: v, excludeColumns: [%s]}]}"
    assert "'plain' from" in pair.wire(read % "", mask).failure().message
    pair.wire(read % "plain", mask).run()
    assert pair.target.rows("SELECT * FROM v") == [(1, "hidden")]


def test_an_online_schema_change_of_a_masked_table_holds_up_nothing(pair):
    pair.source.run(_PEOPLE)
    field = {"table": f"{pair.source.name}.t", "name": "email", "method": "Hidden"}
    pair.logged({"type": "mask", "config": {"fields": [field]}}, tables=["*"]).run()
    pair.source.run(
        "CREATE TABLE _t_gho LIKE t; INSERT INTO _t_gho SELECT * FROM t; CREATE TABLE blank LIKE t"
    )
    pair.run()
    pair.source.run("RENAME TABLE t TO _t_del, _t_gho TO t; INSERT INTO t VALUES (2, 'Clear')")
    pair.run()
    assert sorted(pair.target.rows("SELECT * FROM t")) == [(1, "hidden"), (2, "hidden")]
    assert not {"_t_gho", "_t_del", "blank"} & set(pair.target.tables)
