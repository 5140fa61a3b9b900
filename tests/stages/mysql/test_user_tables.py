"""Targets with collations of their own, and with tables of other databases that refer to them."""

import pytest

pytestmark = pytest.mark.server("mysql")

_EXACT = "CREATE TABLE t (id varchar(9) COLLATE utf8mb4_bin PRIMARY KEY, v int)"
_LOOSE = "CREATE TABLE t (id varchar(9) COLLATE utf8mb4_general_ci PRIMARY KEY, v int)"


@pytest.mark.parametrize("method", ["FullTable", "LogBased"])
def test_keys_that_the_targets_collation_would_merge_stop_the_run(pair, method):
    pair.source.run(f"{_EXACT}; INSERT INTO t VALUES ('a', 1), ('e', 2)")
    pair.target.run(_LOOSE)
    pair.wire(f"tables: [{{name: t, method: {method}}}]").run()
    pair.source.run("UPDATE t SET id = 'A' WHERE id = 'a'; UPDATE t SET v = 5")
    pair.run()
    pair.assert_equal("t")
    pair.source.run("INSERT INTO t VALUES ('é', 3)")
    assert pair.failure().reason == "KeyNotUnique"
    assert pair.target.rows("SELECT * FROM t ORDER BY id") == [("A", 5), ("e", 5)]
    exact = "utf8mb4_nopad_bin" if pair.target.server.is_mariadb else "utf8mb4_0900_bin"
    pair.target.run(f"ALTER TABLE t MODIFY id varchar(9) COLLATE {exact}")
    pair.run()
    pair.assert_equal("t")


@pytest.mark.parametrize("is_shown", [True, False])
def test_a_load_does_not_cascade_into_another_database(pair, mysql, is_shown):
    parents = "CREATE TABLE t (id int PRIMARY KEY, v int)"
    pair.source.run(f"{parents}; INSERT INTO t VALUES (1, 1), (2, 2)")
    pair.target.run(parents)
    other = mysql.database()
    other.run(
        "CREATE TABLE notes (id int, "
        f"FOREIGN KEY (id) REFERENCES {pair.target.name}.t (id) ON DELETE CASCADE)"
    )
    try:
        with mysql.user("loader", f"ALL ON {'*' if is_shown else pair.target.name}.*") as user:
            pair.rig.connections["target"] = pair.target.spec(user=user)
            pair.wire("tables: [{name: t}]").run()
            other.run("INSERT INTO notes VALUES (1), (2)")
            pair.source.run("UPDATE t SET v = 7; DELETE FROM t WHERE id = 2")
            pair.run()
        pair.assert_equal("t")
        assert other.rows("SELECT * FROM notes") == [(1,)]
    finally:
        other.drop()


def test_a_number_becomes_no_other_label_and_no_other_year(pair, send):
    pair.target.run("CREATE TABLE t (id int, e enum('a','b','7'), s set('a','b'), y year)")
    good = {"id": 0, "e": "7", "s": "a,b", "y": 1999}
    bad = [good | {"id": 1} | each for each in ({"e": "2"}, {"s": "3"}, {"y": 20})]
    send("{table: t, mode: Append}", [good, *bad]).run()
    assert pair.target.rows("SELECT * FROM t") == [(0, "7", "a,b", 1999)]
    assert len(pair.errors) == 3
