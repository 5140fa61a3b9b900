"""LogBased on tables whose rows are changed by foreign keys."""

import pytest

from tests.support.waiting import eventually

pytestmark = pytest.mark.server("mysql")

SHOP = """
    CREATE TABLE customers (id int PRIMARY KEY, name text);
    CREATE TABLE orders (id int PRIMARY KEY, customer int, code int UNIQUE,
        FOREIGN KEY (customer) REFERENCES customers (id) ON DELETE CASCADE ON UPDATE CASCADE);
    CREATE TABLE items (id int PRIMARY KEY, code int,
        FOREIGN KEY (code) REFERENCES orders (code) ON DELETE CASCADE ON UPDATE SET NULL);
    CREATE TABLE staff (id int PRIMARY KEY, boss int,
        FOREIGN KEY (boss) REFERENCES staff (id) ON DELETE SET NULL);
    INSERT INTO customers VALUES (1, 'a'), (2, 'b'); INSERT INTO orders VALUES (1, 1, 10), (2, 2, 20);
    INSERT INTO items VALUES (1, 10), (2, 20); INSERT INTO staff VALUES (1, NULL), (2, 1)
"""
LOG_RIGHTS = "REPLICATION SLAVE, REPLICATION CLIENT ON *.*"


@pytest.mark.parametrize(
    ("table", "change"),
    [
        ("orders", "UPDATE customers SET id = 3 WHERE id = 1"),
        ("items", "DELETE FROM customers WHERE id = 1"),
        ("items", "UPDATE orders SET code = 11 WHERE id = 1"),
        ("items", "SET binlog_format = STATEMENT; DELETE FROM customers WHERE id = 1"),
        ("items", "DELETE FROM customers WHERE id = 1; ALTER TABLE orders DROP FOREIGN KEY orders_ibfk_1"),
        ("staff", "DELETE FROM staff WHERE id = 1"),
    ],
)
def test_the_replica_gets_what_a_foreign_key_changed(pair, table, change):
    pair.source.run(SHOP)
    pair.logged(tables=[table]).run()
    pair.source.run(change)
    assert not pair.is_equal(table)
    pair.run()
    pair.assert_equal(table)
    assert pair.run() == 0


def test_a_parent_that_is_replaced_counts_as_deleted_where_the_server_cascades_that(pair):
    pair.source.run(SHOP)
    pair.logged(tables=["items"]).run()
    pair.source.run("REPLACE INTO customers VALUES (1, 'c')")
    pair.run()
    pair.assert_equal("items")


def test_changes_that_cannot_cascade_cost_no_copy(pair):
    pair.source.run(SHOP)
    pair.logged(tables=["orders", "items"]).run()
    pair.source.run("""
        UPDATE customers SET name = 'c'; INSERT INTO customers VALUES (3, 'd');
        UPDATE orders SET customer = 3 WHERE id = 1; DELETE FROM items WHERE id = 2
    """)
    assert pair.run() == 2
    pair.assert_equal("orders", "items")


def test_a_job_that_follows_gets_them_too(pair):
    pair.source.run(SHOP)
    with pair.logged(tables=["items"], follow=True, pollInterval="1s").following():
        eventually(lambda: pair.is_equal("items"))
        pair.source.run("DELETE FROM customers WHERE id = 1")
        eventually(lambda: pair.is_equal("items"))


def test_a_user_who_may_only_read_gets_them_once_the_parents_can_be_seen(pair, mysql):
    pair.source.run(SHOP)
    name = pair.source.name
    with mysql.user("reader", LOG_RIGHTS, f"SELECT ON {name}.orders", f"LOCK TABLES ON {name}.*"):
        pair.rig.connections["source"]["config"]["user"] = "reader"
        pair.logged(tables=["orders"])
        if not pair.source.rows(
            "SHOW VARIABLES WHERE Variable_name LIKE '%native_foreign%' AND Value = 'OFF'"
        ):
            assert f"REFERENCES or SELECT on {name}.customers" in pair.failure().message
            mysql.run(f"GRANT REFERENCES ON {name}.customers TO reader")
        pair.run()
        pair.source.run("DELETE FROM customers WHERE id = 1")
        pair.run()
    pair.assert_equal("orders")
