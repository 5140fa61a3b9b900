"""What a load must not merge or wipe."""

import pytest

pytestmark = pytest.mark.server("mysql")


@pytest.fixture
def pair(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY, kind int, pin int, v varchar(9))")
    pair.source.run("INSERT INTO t VALUES (1, 1, 4711, 'a'), (2, 1, 4711, 'A')")
    return pair


@pytest.mark.parametrize(("origin", "write"), [({"keys": ["kind"]}, {}), ({}, {"keys": ["kind"]})])
def test_different_rows_that_share_a_key_stop_a_load(pair, origin, write):
    read = {"tables": [{"name": "t", "excludeColumns": ["id"], **origin}]}
    assert pair.wire(read, write=write).failure().reason == "KeyNotUnique"


def test_a_load_keeps_the_users_column_and_none_of_its_own_old_values(pair):
    pair.wire("tables: [{name: t}]").run()
    pair.target.run("ALTER TABLE t ADD note text")
    pair.target.run("UPDATE t SET note = 'mine'")
    pair.source.run("DELETE FROM t WHERE id = 2")
    pair.source.run("ALTER TABLE t DROP kind, DROP pin, ADD pin varchar(9) DEFAULT 'hidden'")
    pair.run()
    assert set(pair.target.columns("t")) == {"id", "pin", "v", "note"}
    assert pair.target.rows("SELECT id, pin, note FROM t") == [(1, "hidden", "mine")]
