"""All three methods agree on what a table's rows are, and none makes the application's writes fail."""

import random
import re

import pytest

from headrace.engines.masking.errors import consent_token
from tests.stages.postgres.harness import LARGE_TEXT, LOGGED, Pair
from tests.support.pair import replayed, to_files
from tests.support.waiting import eventually

pytestmark = pytest.mark.server("postgres")

_KEYED = {"tables": [{"name": "t", "method": "LogBased", "keys": ["id"]}]}
_RISING = {"tables": [{"name": "t", "replicationKey": "id"}]}
_WHOLE = {"tables": [{"name": "t"}]}
_PARTS = """
    CREATE TABLE t (id int {}, n int) PARTITION BY RANGE (id);
    CREATE TABLE low PARTITION OF t FOR VALUES FROM (0) TO (10);
    CREATE TABLE high (n int, id int NOT NULL);
    ALTER TABLE t ATTACH PARTITION high FOR VALUES FROM (10) TO (20);
    INSERT INTO t VALUES (1, 0), (2, 0), (11, 0);
"""
_FULL = "ALTER TABLE low REPLICA IDENTITY FULL; ALTER TABLE high REPLICA IDENTITY FULL"
_NEW = "CREATE TABLE late PARTITION OF t FOR VALUES FROM (20) TO (30); INSERT INTO t VALUES (21, 0)"
_ATTACH = "ALTER TABLE t ATTACH PARTITION late FOR VALUES FROM (20) TO (30)"


@pytest.fixture
def either(either_postgres, tmp_path):
    with Pair.on(either_postgres, tmp_path) as both:
        yield both


@pytest.fixture
def newest(newest_postgres, tmp_path):
    with Pair.on(newest_postgres, tmp_path) as both:
        yield both


def after(pair, *statements):
    """Each in a transaction. Returns how many records make the replica equal again."""
    for each in statements:
        pair.source.run(each)
    count = pair.run()
    pair.assert_equal("t")
    return count


def take_advice(pair):
    pair.source.run(re.search(r"ALTER TABLE \w+ REPLICA IDENTITY FULL", pair.failure().message)[0])


def test_partitions_are_published_only_once_each_has_an_identity(either):
    either.source.run(_PARTS.format("") + "ALTER TABLE t REPLICA IDENTITY FULL")
    either.wire(_KEYED)
    for _ in ("low", "high"):
        take_advice(either)
        either.source.run("UPDATE t SET n = n + 1")
    after(either)
    moves = "UPDATE t SET id = 12 WHERE id = 1; UPDATE t SET id = 1 WHERE id = 12"
    assert after(either, moves, "UPDATE t SET n = 7 WHERE id = 11") == 3
    either.source.run(f"{_NEW}; UPDATE t SET n = 8")
    take_advice(either)
    after(either, "DELETE FROM t WHERE id = 2")
    assert after(either, "UPDATE t SET n = 9 WHERE id = 21") == 1


def test_partitions_may_each_have_the_primary_key_that_their_table_lacks(pair):
    pair.source.run(
        _PARTS.format("") + "ALTER TABLE low ADD PRIMARY KEY (id); ALTER TABLE high ADD PRIMARY KEY (id)"
    )
    pair.wire(_KEYED).run()
    assert after(pair, f"CREATE TABLE late (id int PRIMARY KEY, n int); {_ATTACH}") == 0
    assert after(pair, "INSERT INTO t VALUES (21, 0)", "UPDATE t SET id = 13 WHERE id = 1") == 3
    after(pair, "TRUNCATE high")


@pytest.mark.parametrize(
    "loss",
    ["ALTER TABLE t DROP CONSTRAINT t_pkey", "ALTER TABLE t REPLICA IDENTITY USING INDEX u; DROP INDEX u"],
)
def test_a_table_that_loses_its_identity_is_given_up_whatever_else_fails(pair, loss):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY, n int); CREATE UNIQUE INDEX u ON t (id)")
    pair.source.run("INSERT INTO t VALUES (1, 0)")
    pair.wire(LOGGED).run()
    pair.source.run(loss)
    assert (
        pair.wire("tables: [{name: t, method: LogBased}, {name: gone}]").failure().reason == "TableNotFound"
    )
    pair.source.run("UPDATE t SET n = 1; ALTER TABLE t REPLICA IDENTITY FULL")
    after(pair.wire(_KEYED))


def test_changes_of_partitions_that_the_log_leaves_out(either):
    either.source.run(_PARTS.format("PRIMARY KEY"))
    either.wire(LOGGED).run()
    assert after(either, _NEW) == 1
    after(either, "TRUNCATE low")
    after(either, "ALTER TABLE t DETACH PARTITION late")
    after(either, _ATTACH)
    after(either, "ALTER TABLE t DETACH PARTITION late", "UPDATE late SET n = 5", _ATTACH)
    after(either, "DROP TABLE late")
    after(either, _NEW, "DROP TABLE late")
    after(either, _NEW, "TRUNCATE late")
    after(either, f"DROP TABLE late; CREATE TABLE late (LIKE t); INSERT INTO late VALUES (22, 0); {_ATTACH}")
    assert after(either, "ANALYZE t") == 0


def test_a_follower_notices_them_too_and_a_history_stays_whole(pair):
    pair.source.run(_PARTS.format("") + _FULL)
    with pair.wire(_KEYED | {"follow": True, "pollInterval": "100ms"}, write=to_files()).following():
        for change in ("UPDATE t SET n = 1", "UPDATE t SET n = 2; TRUNCATE low", "DROP TABLE high"):
            eventually(lambda: replayed(pair) == dict(pair.source.rows("SELECT * FROM t")))
            pair.source.run(change)
        eventually(lambda: replayed(pair) == {})


def test_a_partition_with_only_its_key_in_the_log_keeps_large_values_under_a_full_table(pair):
    pair.source.run(_PARTS.format("PRIMARY KEY") + "ALTER TABLE t REPLICA IDENTITY FULL, ADD body text")
    pair.source.run(f"UPDATE t SET body = {LARGE_TEXT}")
    pair.wire(LOGGED).run()
    assert after(pair, "UPDATE t SET id = 3 WHERE id = 1") == 2


def test_incremental_reads_the_old_rows_of_an_attached_partition(pair):
    pair.source.run(_PARTS.format("PRIMARY KEY") + "ALTER TABLE t DETACH PARTITION low")
    pair.wire(_RISING).run()
    after(pair, "ALTER TABLE t ATTACH PARTITION low FOR VALUES FROM (0) TO (10)")


def test_a_table_with_heirs_has_their_rows_or_is_refused(pair):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0)")
    pair.wire(LOGGED).run()
    pair.source.run("CREATE TABLE heir () INHERITS (t); INSERT INTO heir VALUES (2, 0); UPDATE t SET n = 1")
    assert "Give it the method FullTable or Incremental" in pair.failure().message
    after(pair.wire(_WHOLE))
    pair.source.run("INSERT INTO heir VALUES (1, 5)")
    assert pair.failure().reason == "KeyNotUnique"


@pytest.mark.parametrize("identity", ["DEFAULT", "FULL"])
def test_generated_columns_have_the_values_of_their_time(either, identity):
    either.source.run(f"""
        CREATE TABLE t (
            id int PRIMARY KEY, third numeric(6,2) GENERATED ALWAYS AS (100.0 / coalesce(n, 0)) STORED, n int,
            body text, size int GENERATED ALWAYS AS (length(body) + n) STORED,
            "Name" text COLLATE "und-x-icu", loud text GENERATED ALWAYS AS (upper("Name")) STORED);
        ALTER TABLE t REPLICA IDENTITY {identity};
        INSERT INTO t (id, n, body, "Name") VALUES (1, 3, {LARGE_TEXT}, 'é''\\'), (2, 1, NULL, NULL)
    """)
    either.wire(LOGGED).run()
    assert after(either, "UPDATE t SET n = 7", "DELETE FROM t WHERE id = 2", "UPDATE t SET id = 3") == 5
    assert after(either, "INSERT INTO t (id, n) SELECT n, n FROM generate_series(10, 3109) n") == 3100


def test_a_generated_column_is_read_without_the_column_that_it_is_made_of(pair):
    pair.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, raw int, n int GENERATED ALWAYS AS (raw * 2) STORED)"
    )
    pair.rig.job["discardOffsets"] = [consent_token("in", "public.t.n")]
    pair.wire("tables: [{name: t, method: LogBased, excludeColumns: [raw]}]", write=to_files()).run()
    pair.source.run("INSERT INTO t VALUES (1, 1); UPDATE t SET raw = 2")
    pair.run()
    assert replayed(pair) == {1: 4}
    assert not any("raw" in each for each in pair.rig.lines("out"))


def test_virtual_columns_and_generated_keys(newest):
    newest.source.run("""
        CREATE TABLE t (a int, id int GENERATED ALWAYS AS (a + 1) STORED PRIMARY KEY,
                        n int GENERATED ALWAYS AS (a * 2));
        ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1), (5)
    """)
    assert "the virtual column 'n'" in newest.wire(LOGGED).failure().message
    after(newest, "UPDATE t SET a = a + 1", "ALTER TABLE t REPLICA IDENTITY DEFAULT")
    assert after(newest, "UPDATE t SET a = 3 WHERE a = 2", "DELETE FROM t WHERE a = 6") == 3
    after(newest, "ALTER TABLE t ADD m int GENERATED ALWAYS AS (a * 3)", "UPDATE t SET a = 8")
    after(newest, "ALTER TABLE t ALTER id SET EXPRESSION AS (a + 2)")
    newest.source.run(f"ALTER PUBLICATION {newest.slots[0]} SET (publish_generated_columns = none)")
    newest.run()
    after(newest, "UPDATE t SET a = 4")


@pytest.mark.parametrize("key", ["PRIMARY KEY DEFERRABLE INITIALLY DEFERRED", ""])
def test_rows_may_share_a_key_inside_a_transaction(pair, key):
    pair.source.run(
        f"CREATE TABLE t (id int {key}, n int); INSERT INTO t SELECT n, n FROM generate_series(1, 6) n"
    )
    take_advice(pair.wire(LOGGED if key else _KEYED, batch={"size": 3}))
    pair.run()
    after(pair, "UPDATE t SET id = id + 1")
    after(pair, "UPDATE t SET id = 3 WHERE n = 1; UPDATE t SET id = 50 WHERE n = 1")
    after(
        pair,
        "INSERT INTO t SELECT * FROM t; DELETE FROM t WHERE ctid IN (SELECT max(ctid) FROM t GROUP BY id)",
    )
    chance = random.Random(1)
    for _ in range(3):
        moves = [
            f"UPDATE t SET id = {chance.randrange(4)} WHERE n % 10 = {chance.randint(1, 6)}" for _ in range(9)
        ]
        after(pair, "; ".join([*moves, "UPDATE t SET n = n + 10", "UPDATE t SET id = n % 10"]))
    after(
        pair,
        "INSERT INTO t VALUES (9, 9); SET CONSTRAINTS ALL IMMEDIATE; "
        "ALTER TABLE t ADD v int; UPDATE t SET v = 1",
    )


@pytest.mark.parametrize("read", [LOGGED, _RISING])
def test_a_renamed_label_or_a_new_field_changes_the_rows_and_a_new_label_does_not(pair, read):
    pair.source.run("""
        CREATE TYPE state AS ENUM ('new'); CREATE TYPE inner_ AS ENUM ('a'); CREATE TYPE both_ AS (x inner_);
        CREATE DOMAIN wrapped AS state; CREATE TABLE t (id int PRIMARY KEY, s wrapped, deep both_[]);
        INSERT INTO t SELECT generate_series(1, 2), 'new', ARRAY[ROW('a')::both_]
    """)
    pair.wire(read).run()
    assert after(pair, "ALTER TYPE state ADD VALUE 'x' BEFORE 'new'", "INSERT INTO t VALUES (3, 'x')") == 1
    after(pair, "ALTER TYPE state RENAME VALUE 'new' TO 'open'")
    after(pair, "ALTER TYPE inner_ RENAME VALUE 'a' TO 'b'")
    after(pair, "ALTER TYPE both_ ADD ATTRIBUTE y int")
    renamed = "ALTER TYPE state RENAME VALUE 'typo' TO 'right'"
    after(pair, "ALTER TYPE state ADD VALUE 'typo'", "INSERT INTO t VALUES (4, 'typo')", renamed)


def test_a_given_publication_must_have_all_that_is_read(either):
    either.source.run("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t VALUES (1, 0), (20, 0)")
    either.source.run("CREATE PUBLICATION theirs FOR TABLE t WHERE (id < 10)")
    given = {"publication": "theirs"}
    assert "has a row filter on public.t" in either.wire(LOGGED | given).failure().message
    either.source.run("ALTER PUBLICATION theirs SET TABLE t (id)")
    assert "leaves out the column 'n'" in either.failure().message
    either.wire({"tables": [{"name": "t", "method": "LogBased", "excludeColumns": ["n"]}]} | given).run()
    assert either.target.rows("SELECT * FROM t ORDER BY 1") == [(1,), (20,)]


def test_a_given_publication_may_name_partitions_in_place_of_their_table(pair):
    pair.source.run(_PARTS.format("PRIMARY KEY") + "CREATE PUBLICATION theirs FOR ALL TABLES")
    pair.wire(LOGGED | {"publication": "theirs"}).run()
    assert after(pair, "UPDATE t SET id = 12, n = 1 WHERE id = 1") == 2
    after(pair, _NEW)


def test_a_table_without_a_key_under_a_pattern_is_named_while_the_others_go_on(pair):
    everything = {"tables": [{"name": "*"}], "method": "LogBased"}
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (id int); INSERT INTO u VALUES (1)")
    for number in (1, 2):
        pair.source.run(f"INSERT INTO t VALUES ({number}); UPDATE u SET id = id + 1")
        report = pair.wire(everything).failure()
        assert (report.reason, "public.u" in report.message, report.retryable) == ("NoKey", True, False)
        pair.assert_equal("t")

    def skipped():
        return pair.rig.store.load(0).spec.state.skipped

    with pair.wire(everything | {"follow": True, "pollInterval": "100ms"}).following():
        pair.source.run("ALTER TABLE u ADD PRIMARY KEY (id)")
        eventually(lambda: pair.is_equal("u") and not skipped())
        pair.source.run("ALTER TABLE u DROP CONSTRAINT u_pkey")
        eventually(lambda: "public.u" in "".join(skipped()))
        pair.source.run("UPDATE u SET id = 9; DELETE FROM t WHERE id = 1")
        eventually(lambda: pair.is_equal("t"))
        pair.source.run("ALTER TABLE u ADD PRIMARY KEY (id)")
        eventually(lambda: pair.is_equal("u"))


@pytest.fixture
def guarded(pair):
    role = f"reader_{pair.source.name}"
    pair.source.add_role(role, "REPLICATION")
    pair.source.run(f"""
        CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2);
        CREATE PUBLICATION theirs FOR TABLE t;
        CREATE VIEW v WITH (security_invoker) AS TABLE t; GRANT SELECT ON t, v TO {role};
        CREATE FUNCTION f() RETURNS SETOF t LANGUAGE plpgsql AS 'BEGIN RETURN QUERY TABLE t; END';
        ALTER TABLE t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON t USING (id = 1)
    """)
    pair.rig.connections["source"] = pair.source.spec(user=role)
    return pair


@pytest.mark.parametrize(
    "read",
    [_WHOLE, _RISING, LOGGED | {"publication": "theirs"}, {"tables": [{"name": "v"}]}, {"query": "TABLE t"}],
)
def test_row_security_stops_a_run_unless_it_shows_every_row(guarded, read):
    assert guarded.wire(read, write="table: t").failure().reason == "RowsHidden"
    after(guarded, "CREATE POLICY every ON t FOR SELECT USING (true)")
    guarded.source.run("CREATE POLICY but ON t AS RESTRICTIVE USING (id = 1)")
    assert guarded.failure().reason == "RowsHidden"
    assert guarded.target.value("SELECT count(*) FROM t") == 2


def test_the_visible_rows_can_be_asked_for(guarded):
    read = {"query": "SELECT * FROM f()"}
    assert "visibleRowsOnly: true" in guarded.wire(read, write="table: t").failure().message
    assert guarded.wire(read | {"visibleRowsOnly": True}, write="table: t").run() == 1
