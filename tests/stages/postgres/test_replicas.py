"""A replica behind lanes, computed keys and hashes, and one that is moved and moved back."""

import re

import pytest

from tests.analysis.impact.builders import compute, stage

pytestmark = pytest.mark.server("postgres")
METHODS = {"LogBased": {"method": "LogBased"}, "Incremental": {"replicationKey": "n"}}


@pytest.fixture
def shop(pair):
    pair.source.run(
        "CREATE TABLE t (name text PRIMARY KEY, email text, land text, n int);"
        "INSERT INTO t VALUES ('a', 'a@example.com', 'eu', 1), ('b', 'b@example.com', 'us', 2)"
    )
    return pair


def reading(method="LogBased"):
    return {"tables": [{"name": "public.t"}], **METHODS[method]}


def agree(pair, report):
    pair.rig.job["discardOffsets"] = [re.search(r"add '(\S+)'", report.message)[1]]


@pytest.mark.parametrize("way", ["reset", "consent"])
@pytest.mark.parametrize("method", METHODS)
def test_a_replica_does_not_go_on_in_a_table_that_it_has_left(shop, method, way):
    shop.wire(reading(method)).run()
    shop.source.run("UPDATE t SET n = 3 WHERE name = 'a'")
    shop.wire(reading(method), write={"schema": "other"})
    if way == "reset":
        shop.rig.job["resetTables"] = {"public.t": "1"}
    else:
        agree(shop, shop.failure())
    shop.run()
    assert shop.wire(reading(method)).failure().reason == "TargetMissing"
    shop.rig.job["resetTables"] = {"public.t": "2"}
    shop.run()
    shop.run()
    shop.assert_equal("t")


@pytest.mark.parametrize("method", METHODS)
def test_a_row_that_changes_lanes_keeps_no_value_of_the_earlier_one(shop, method):
    shop.wire(
        reading(method),
        stage("route", lanes=[{"name": "eu", "where": "land = 'eu'"}]),
        stage("select", drop=["email"]) | {"inputs": ["s0.eu"]},
        compute(tax="n * 2"),
        write=stage("postgres.write", connection="target") | {"inputs": ["s2", "s0.default"]},
    ).run()
    for name, land, n in [("b", "eu", 3), ("a", "us", 4)]:
        shop.source.run(f"UPDATE t SET land = '{land}', n = {n} WHERE name = '{name}'")
        shop.run()
    rows = shop.target.rows("SELECT name, email, tax FROM t ORDER BY name")
    assert rows == [("a", "a@example.com", None), ("b", None, 6)]


@pytest.mark.parametrize("way", ["resetTables", "resetToken", "consent"])
@pytest.mark.parametrize("method", METHODS)
def test_a_new_key_for_a_mask_stalls_until_the_table_is_loaded_anew(shop, method, way):
    key = shop.rig.mounts.secrets / "masking/key"
    key.parent.mkdir()
    key.write_text("one")
    shop.rig.connections["keys"] = {"type": "generic", "secrets": {"key": {"name": "masking", "key": "key"}}}
    shop.wire(reading(method), stage("mask", connection="keys", fields=[{"name": "name", "method": "Hmac"}]))
    shop.run()
    shop.run()
    key.write_text("two")
    shop.source.run("UPDATE t SET n = 3 WHERE name = 'a'")
    report = shop.failure()
    assert (report.reason, "new key" in report.message) == ("ResyncNeeded", True)
    if way == "consent":
        agree(shop, report)
    elif way == "resetTables":
        shop.rig.job["resetTables"] = {"public.t": "1"}
    shop.run(reset=way == "resetToken")
    shop.run()
    assert shop.target.rows("SELECT n FROM t ORDER BY n") == [(1,)] * (way == "consent") + [(2,), (3,)]


def test_a_snapshot_merges_no_rows_by_a_computed_key(shop):
    shop.source.run("INSERT INTO t VALUES ('A', NULL, NULL, 3)")
    assert shop.wire(reading(), compute(name="lower(name)")).failure().reason == "KeyNotUnique"
    shop.source.run("DELETE FROM t WHERE name = 'A'")
    shop.run()
    shop.source.run(
        "INSERT INTO t VALUES ('C', NULL, NULL, 4); UPDATE t SET name = 'c', n = 5 WHERE name = 'C'"
    )
    shop.run()
    shop.assert_equal("t")


def test_a_table_that_is_excluded_and_then_renamed_is_not_read(shop):
    shop.source.run("CREATE TABLE secrets AS SELECT 'hunter2' AS password")
    everything = {"tables": [{"name": "public.*"}]}
    shop.wire(everything | {"excludeTables": ["secrets"]}).run()
    shop.source.run("ALTER TABLE secrets RENAME TO logins")
    assert "excludeTables names 'public.secrets'" in shop.failure().message
    shop.wire(everything | {"excludeTables": ["logins", "secrets*"]}).run()
    assert not shop.target.columns("logins")


def test_a_product_that_outgrows_its_type_names_the_cast_that_holds_it(pair):
    pair.source.run("CREATE TABLE t AS SELECT 2500::numeric(18,6) AS price, 500::numeric(18,6) AS amount")
    read = {"tables": [{"name": "public.t"}]}
    assert "x::DECIMAL(38,6)" in pair.wire(read, compute(total="price * amount")).failure().message
    pair.wire(read, compute(total="price::DECIMAL(38,6) * amount")).run()
    assert pair.target.value("SELECT total FROM t") == 1_250_000


@pytest.mark.parametrize(
    ("where", "kept"),
    [
        ("land = 'eu'", None),
        ("lower(land) LIKE 'e%' AND n > 0", None),
        ("land IN ('eu') OR NOT land::VARCHAR BETWEEN 'f' AND 'z'", None),
        ("land IS NOT NULL", None),
        ("land = 'eu' OR _hr_table = 'public.u'", [(1,)]),
        ("land = 'eu' AND _hr_table = 'public.t'", []),
        ("coalesce(land, 'eu') = 'eu'", [(1,)]),
        ("land IS DISTINCT FROM 'us'", [(1,)]),
        ("land = 'eu' OR n = 1", [(1,)]),
    ],
)
def test_a_filter_does_not_empty_a_table_that_lacks_its_column(shop, where, kept):
    shop.source.run("CREATE TABLE u (n int PRIMARY KEY); INSERT INTO u VALUES (1)")
    shop.wire({"tables": [{"name": "public.*"}], "method": "FullTable"}, stage("filter", where=where))
    if kept is None:
        assert "add OR _hr_table = 'public.u'" in shop.failure().message
        assert not shop.target.rows("SELECT 1 FROM pg_tables WHERE schemaname = 'public'")
    else:
        shop.run()
        exists = shop.target.rows("SELECT 1 FROM pg_tables WHERE tablename = 'u'")
        assert (exists and shop.target.rows("SELECT n FROM u")) == kept


@pytest.mark.parametrize("gone", ["land = 'us'", "true"])
@pytest.mark.parametrize("mode", ["Replace", "Upsert"])
def test_totals_of_a_full_load_keep_a_group_that_is_gone_only_if_told_to(shop, mode, gone):
    read, write = {"tables": [{"name": "public.t"}]}, {"table": "totals", "keys": ["land"]}
    totals = stage("sql", query='SELECT land, sum(n) AS n FROM "in" GROUP BY land')
    shop.wire(read, totals, write=write).run()
    shop.source.run("INSERT INTO t VALUES ('c', NULL, 'eu', 3)")
    shop.run()
    shop.source.run(f"DELETE FROM t WHERE {gone}")
    assert shop.failure().reason == "RowsLeft"
    shop.wire(read, totals, write=write | {"mode": mode}).run()
    expected = [("eu", 4), ("us", 2)][: 2 if mode == "Upsert" else gone != "true"]
    assert shop.target.rows("SELECT land, n FROM totals ORDER BY land") == expected


def test_a_row_that_moves_is_not_left_in_its_earlier_partition(shop):
    files = stage("files.write", path="out", mode="ReplacePartitions", partitionBy=["land"])
    shop.wire(reading("Incremental"), write=files).run()
    shop.source.run("UPDATE t SET land = 'jp', n = 3 WHERE name = 'a'")
    assert shop.failure().reason == "OnlyNewRecords"
    shop.wire(reading("Incremental") | {"read": "All"}, write=files)
    # The next check finds the partition that has lost its last row.
    assert shop.failure().reason == "PartitionsLeft"
    shop.source.run("INSERT INTO t VALUES ('c', NULL, 'eu', 4)")
    shop.run()
    names = {land: [row["name"] for row in shop.rig.lines(f"out/land={land}")] for land in ("eu", "jp", "us")}
    assert names == {"eu": ["c"], "jp": ["a"], "us": ["b"]}


@pytest.mark.parametrize(
    ("between", "keys"),
    [
        ([], ["email"]),
        ([stage("sql", query='SELECT name, unnest([land, email]) AS tag FROM "in"')], ["name", "tag"]),
    ],
)
def test_updates_are_upserted_by_other_keys_only_if_that_is_stated(shop, between, keys):
    assert shop.wire(reading("Incremental"), *between, write={"keys": keys}).failure().reason == "NoKey"
    assert not shop.target.columns("t")
    shop.wire(reading("Incremental"), *between, write={"keys": keys, "mode": "Upsert"}).run()
    assert shop.target.value("SELECT count(DISTINCT name) FROM t") == 2


def test_a_table_without_a_key_is_upserted_by_the_destinations(shop):
    shop.source.run("ALTER TABLE t DROP CONSTRAINT t_pkey")
    shop.wire(reading("Incremental"), write={"keys": ["email"]}).run()
    shop.source.run("UPDATE t SET n = 3 WHERE name = 'a'")
    shop.run()
    shop.assert_equal("t")


_TAGS = stage("sql", query='SELECT name, unnest([land, email]) AS tag FROM "in"')


def test_updates_that_lose_their_key_are_appended_only_if_that_is_stated(shop):
    assert shop.wire(reading("Incremental"), _TAGS).failure().reason == "NoKey"
    assert not shop.target.columns("t")
    shop.wire(reading("Incremental"), _TAGS, write={"mode": "Append"}).run()
    assert shop.target.value("SELECT count(*) FROM t") == 4


def test_rows_that_never_come_again_need_no_key(shop):
    shop.wire({"tables": [{"name": "t"}], "replicationKey": "n", "keys": ["n"]}, _TAGS).run()
    assert shop.target.value("SELECT count(*) FROM t") == 4


def test_an_empty_lookup_still_adds_its_columns(shop):
    shop.source.run("CREATE TABLE lands (land text, tax int)")
    lands = stage("lookup", table={"connection": "source", "name": "lands"}, keys=[{"field": "land"}])
    shop.wire({"tables": [{"name": "t"}]}, lands).run()
    assert shop.target.rows("SELECT name, tax FROM t ORDER BY 1") == [("a", None), ("b", None)]


def test_a_column_that_comes_back_empty_does_not_show_its_old_values(shop):
    shop.wire(reading("Incremental")).run()
    shop.source.run("ALTER TABLE t DROP email; UPDATE t SET n = 3 WHERE name = 'b'")
    shop.run()
    shop.run()
    shop.source.run("ALTER TABLE t ADD email text")
    shop.run()
    assert shop.target.rows("SELECT name, email FROM t ORDER BY name") == [("a", None), ("b", None)]
