"""Targets with policies, triggers and collations of their own."""

import pytest

pytestmark = pytest.mark.server("postgres")


def _as_loader(pair):
    pair.target.add_role(role := f"loader_{pair.target.name}")
    pair.target.run(
        f"GRANT CREATE ON DATABASE {pair.target.name} TO {role}; GRANT ALL ON t TO {role}; "
        "ALTER TABLE t ENABLE ROW LEVEL SECURITY"
    )
    pair.rig.connections["target"] = pair.target.spec(user=role)


@pytest.mark.parametrize(("method", "key"), [("FullTable", ""), ("LogBased", "PRIMARY KEY")])
def test_a_policy_that_would_keep_deleted_rows_stops_the_run(pair, method, key):
    pair.source.run(f"CREATE TABLE t (id int {key}); INSERT INTO t VALUES (1), (2)")
    pair.target.run(f"CREATE TABLE t (id int {key}); CREATE POLICY p ON t USING (true) WITH CHECK (true)")
    _as_loader(pair)
    pair.wire(f"tables: [{{name: t, method: {method}}}]").run()
    pair.target.run("CREATE POLICY keep ON t AS RESTRICTIVE FOR DELETE USING (id > 1)")
    pair.source.run("DELETE FROM t WHERE id = 1")
    assert pair.failure().reason == "RowsHidden"
    assert pair.target.rows("SELECT id FROM t ORDER BY id") == [(1,), (2,)]
    pair.target.run("DROP POLICY keep ON t")
    pair.run()
    pair.assert_equal("t")


def test_a_trigger_or_a_rule_that_skips_deletes_repeats_no_row(pair):
    pair.source.run("CREATE TABLE t (id int); INSERT INTO t VALUES (1)")
    pair.wire("tables: [{name: t}]").run()
    function = "CREATE OR REPLACE FUNCTION f() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN {}; END'"
    pair.target.run(function.format("NULL"))
    pair.target.run("CREATE TRIGGER keep BEFORE DELETE ON t FOR EACH ROW EXECUTE FUNCTION f()")
    assert pair.failure().reason == "DeleteSkipped"
    pair.target.run(function.format("OLD") + "; CREATE RULE hold AS ON DELETE TO t DO INSTEAD NOTHING")
    assert "rule hold" in pair.failure().message
    pair.target.run("DROP RULE hold ON t")
    pair.run()
    pair.assert_equal("t")


def test_a_citext_key_merges_no_rows(pair):
    pair.source.run("CREATE TABLE t (id text PRIMARY KEY, at serial); INSERT INTO t VALUES ('a')")
    pair.target.run("CREATE EXTENSION citext; CREATE TABLE t (id citext PRIMARY KEY, at int)")
    pair.wire("tables: [{name: t, method: Incremental, replicationKey: at}]").run()
    pair.source.run("INSERT INTO t VALUES ('A')")
    assert pair.failure().reason == "KeyNotUnique"
    pair.target.run("ALTER TABLE t ALTER id TYPE text")
    pair.run()
    pair.assert_equal("t")
