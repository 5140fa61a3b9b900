"""Whose rows mysql.write may remove. The cases that do not depend on the server are PostgreSQL's."""

import pytest

from tests.support.writers import another_job, reset_table

pytestmark = pytest.mark.server("mysql")


def _scoped(region, **options):
    return {"table": "t", "scope": [{"name": "region", "value": region}], **options}


@pytest.mark.parametrize(("deletes", "key"), [("Hard", "int"), ("Soft", "varchar(20)")])
def test_a_second_job_is_refused_and_scopes_then_bound_what_each_removes(pair, deletes, key):
    for shard in ("eu", "us"):
        pair.source.run(f"CREATE TABLE {shard} (id {key} PRIMARY KEY); INSERT INTO {shard} VALUES (1), (2)")
    eu, us = pair, another_job(pair, "us")
    eu.logged(tables=["eu"], write={"table": "t", "deletes": deletes}).run()
    assert us.logged(tables=["us"], write="table: t").failure().reason == "TablesCollide"
    eu.logged(tables=["eu"], write=_scoped("eu", deletes=deletes)).run()
    us.logged(tables=["us"], write=_scoped("us", deletes=deletes)).run()
    alive = "SELECT concat(region, id) FROM t" + " WHERE _sdc_deleted_at IS NULL" * (deletes == "Soft")
    pair.source.run("DELETE FROM eu WHERE id = 2")
    eu.run()
    assert sorted(pair.target.rows(alive)) == [("eu1",), ("us1",), ("us2",)]
    pair.source.run("TRUNCATE us")
    us.run()
    assert pair.target.rows(alive) == [("eu1",)]


def test_rows_of_unknown_origin_stay_and_a_dropped_table_is_noticed(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
    pair.target.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (9)")
    assert pair.logged().failure().reason == "TablesCollide"
    pair.target.run("DELETE FROM t")
    pair.run()
    pair.target.run("DROP TABLE t")
    pair.source.run("INSERT INTO t VALUES (2)")
    assert pair.failure().reason == "TargetMissing"
    reset_table(pair, f"{pair.source.name}.t")
    pair.run()
    pair.assert_equal("t")


def test_a_load_leaves_only_its_own_shape_and_what_a_view_needs(pair, send):
    send("{table: t, mode: Replace}", [{"id": 1, "turns": 2, "goes": 3, "seen": 4}]).run()
    pair.target.run("CREATE VIEW v AS SELECT id, seen FROM t")
    send("{table: t, mode: Replace}", [{"id": 1, "turns": "two"}]).run()
    assert set(pair.target.columns("t")) == {"id", "turns", "seen"}
    assert pair.target.rows("SELECT * FROM v") == [(1, None)]
