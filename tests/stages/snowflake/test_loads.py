"""What a load must not merge or wipe, and an Incremental pass must not miss."""

import pytest

from headrace.stages.connectors.snowflake.session import Session
from headrace.stages.database.read import incremental
from tests.stages.snowflake.warehouse import batch, more

pytestmark = pytest.mark.server("fakesnow")


def test_a_primary_key_that_snowflake_does_not_enforce_is_checked(snow):
    flow = snow.writer(batch({"id": 1, "v": "a"}, {"id": 1, "v": "b"}, keys=("id",), load="a"))
    assert flow.failure().reason == "KeyNotUnique"


def test_a_load_keeps_the_users_column_and_none_of_its_own_old_values(snow, monkeypatch):
    execute = Session.execute
    # fakesnow cannot MERGE inside a transaction.
    monkeypatch.setattr(Session, "execute", lambda self, text: text == "BEGIN" or execute(self, text))
    flow = snow.writer(batch({"id": 1, "pin": 4711}, {"id": 2, "pin": 4711}, keys=("id",), load="a")).run()
    snow.run("ALTER TABLE shop.orders ADD COLUMN mine VARCHAR", "UPDATE shop.orders SET mine = 'kept'")
    more(batch({"id": 1, "pin": "hidden"}, keys=("id",), load="b"))
    flow.run()
    assert snow.run("SELECT * FROM shop.orders") == [(1, "kept", "hidden")]


def test_a_row_far_below_the_bookmark_stalls_an_append(snow, monkeypatch):
    monkeypatch.setattr(incremental, "_ROWS_IN_DOUBT", 1)
    snow.run("CREATE TABLE t (id INT)", "INSERT INTO t VALUES (1), (3), (4), (5), (6), (7)")
    flow = snow.reader(tables=[{"name": "t", "replicationKey": "id"}]).run()
    snow.run("INSERT INTO t VALUES (2)")
    assert flow.failure().reason == "ResyncNeeded"
