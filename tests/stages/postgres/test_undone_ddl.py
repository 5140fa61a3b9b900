"""DDL that keeps changes out of the log, also if it is undone before the next run."""

import pytest

from tests.stages.postgres.harness import LOGGED

pytestmark = pytest.mark.server("postgres")

_ROWS = "CREATE TABLE t (id int PRIMARY KEY, n int NOT NULL UNIQUE); INSERT INTO t VALUES (1, 1), (2, 2)"
_PUBLISH = "ALTER PUBLICATION p SET (publish = '{}')"
_SCHEMA = "TABLES IN SCHEMA public"


@pytest.mark.parametrize(
    ("published", "do", "undo"),
    [
        ("TABLE t", _PUBLISH.format("insert"), _PUBLISH.format("insert, update, delete, truncate")),
        ("ALL TABLES", "ALTER TABLE t SET UNLOGGED", "ALTER TABLE t SET LOGGED"),
        (_SCHEMA, "ALTER TABLE t SET SCHEMA other", "ALTER TABLE t SET SCHEMA public"),
        (_SCHEMA, f"ALTER PUBLICATION p DROP {_SCHEMA}", f"ALTER PUBLICATION p ADD {_SCHEMA}"),
        (
            "TABLE t",
            "ALTER TABLE t REPLICA IDENTITY USING INDEX t_n_key",
            "ALTER TABLE t REPLICA IDENTITY DEFAULT",
        ),
    ],
)
def test_the_table_is_copied_again(pair, published, do, undo):
    pair.source.run(f"{_ROWS}; CREATE SCHEMA other; CREATE PUBLICATION p FOR {published}")
    pair.wire(LOGGED | {"publication": "p"}).run()
    for statement in (do, "UPDATE t SET id = 3 WHERE id = 1", undo):
        pair.source.run(f"SET search_path = public, other; {statement}")
    pair.run()
    pair.assert_equal("t")
    pair.source.run("INSERT INTO t VALUES (4, 4); GRANT SELECT ON t TO PUBLIC; ANALYZE t")
    assert pair.run() == 1


def test_rows_logged_before_an_expression_was_dropped_have_its_value(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY, n int GENERATED ALWAYS AS (id * 2) STORED)")
    pair.wire(LOGGED).run()
    pair.source.run("INSERT INTO t VALUES (1)")
    pair.source.run("ALTER TABLE t ALTER n DROP EXPRESSION")
    pair.run()
    assert pair.target.rows("SELECT * FROM t") == [(1, 2)]


def test_a_label_is_renamed_inside_a_multirange(pair):
    pair.source.run("""
        CREATE TYPE size AS ENUM ('s', 'm'); CREATE TYPE sizes AS RANGE (subtype = size);
        CREATE TABLE t (id int PRIMARY KEY, fits sizes_multirange); INSERT INTO t VALUES (1, '{[s,m]}')
    """)
    pair.wire(LOGGED).run()
    pair.source.run("ALTER TYPE size RENAME VALUE 's' TO 'xs'")
    pair.run()
    assert pair.target.value("SELECT fits FROM t") == "{[xs,m]}"
