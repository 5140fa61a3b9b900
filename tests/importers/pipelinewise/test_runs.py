"""Imported projects on real servers."""

import hashlib
import os
from datetime import datetime

import pytest

from headrace.stages.connectors.postgres.slots import lsn_number
from tests.importers.pipelinewise.projects import imported, table, tap, target
from tests.stages.messages.mock_kafka import Cluster
from tests.support import mysql
from tests.support.postgres import PASSWORD, postgres_server


@pytest.fixture(scope="module")
def server():
    with postgres_server() as running:
        yield running


@pytest.fixture
def shop(server):
    return server.database()


@pytest.fixture
def dwh(server):
    return server.database()


def login(database, password=PASSWORD):
    config = database.spec()["config"]
    return {key: config[key] for key in ("host", "port", "user")} | {
        "dbname": database.name,
        "password": password,
    }


def rig_for(folder, document, dwh, bookmarks=None, **connections):
    result = imported(folder, document, target(db_conn=login(dwh)), "--write-secrets", bookmarks=bookmarks)
    return result.rig(**connections)


def sha(text):
    return hashlib.sha256(text.encode()).hexdigest()


def test_the_three_methods_with_grants_and_indexes(tmp_path, shop, dwh):
    names = ("whole", "rising", '"Logged-Rows"')
    for name in names:
        shop.run(f"CREATE TABLE {name} (id int PRIMARY KEY, n int); INSERT INTO {name} VALUES (1, 1), (2, 2)")
    dwh.add_role(reader := f"reader_{dwh.name}")
    tables = [
        table("whole", "FULL_TABLE"),
        table("rising", "INCREMENTAL", replication_key="n", indices=["n"]),
        table("Logged-Rows"),
    ]
    grants = {"target_schema_select_permissions": [reader]}
    rig = rig_for(tmp_path, tap(*tables, db_conn=login(shop), schema=grants), dwh).run()
    for name in names:
        shop.run(f"DELETE FROM {name} WHERE id = 1; UPDATE {name} SET n = 5")
    rig.run()
    found = [
        dwh.rows(f"SELECT id, n FROM clear.{name} ORDER BY 1") for name in ("whole", "rising", "logged_rows")
    ]
    assert found == [[(2, 5)], [(1, 1), (2, 5)], [(2, 5)]]
    assert list(dwh.columns("clear.whole"))[2:] == ["_sdc_extracted_at", "_sdc_batched_at", "_sdc_deleted_at"]
    assert dwh.value(f"SELECT has_table_privilege('{reader}', 'clear.logged_rows', 'SELECT')")
    assert (
        dwh.value("SELECT count(*) FROM pg_indexes WHERE tablename = 'rising' AND indexdef LIKE '%(n)'") == 1
    )


def test_each_transformation(tmp_path, shop, dwh):
    shop.run(
        "CREATE TABLE t (id int PRIMARY KEY, a text, b text, c text, d timestamp, e float, f text, g text);"
        "INSERT INTO t VALUES (1, 'x', 'John', 'John', '2021-07-19T10:30:00', 42.5, 'abc', 'abcdefg');"
        "INSERT INTO t (id, g) VALUES (2, 'abcd')"
    )
    kinds = [
        "SET-NULL",
        "HASH",
        "HASH-SKIP-FIRST-2",
        "MASK-DATE",
        "MASK-NUMBER",
        "MASK-HIDDEN",
        "MASK-STRING-SKIP-ENDS-2",
    ]
    masks = [{"column": column, "type": kind} for column, kind in zip("abcdefg", kinds, strict=True)]
    rig_for(tmp_path, tap(table("t", "FULL_TABLE", transformations=masks), db_conn=login(shop)), dwh).run()
    new_year = datetime.fromisoformat("2021-01-01T10:30:00")
    assert dwh.rows("SELECT a, b, c, d, e, f, g FROM clear.t ORDER BY id") == [
        (None, sha("John"), "Jo" + sha("hn"), new_year, 0, "hidden", "ab***fg"),
        (None, None, None, None, 0, "hidden", "****"),
    ]


def test_conditions_and_paths(tmp_path, shop, dwh):
    shop.run(
        "CREATE TABLE t (id int PRIMARY KEY, kind text, n int, doc jsonb, a text DEFAULT 'a', "
        "b text DEFAULT 'b', c text DEFAULT 'c', d text DEFAULT 'd');"
        """INSERT INTO t VALUES (1, 'it''s ${x}', 0, '{"to": [{"zip": 7}], "pin": "1"}'),"""
        """(2, 'other', 0, '{}'), (3, NULL, NULL, NULL)"""
    )
    conditions = {
        "a": [{"column": "kind", "equals": "it's ${x}"}, {"column": "n", "equals": 0}],
        "b": [{"column": "kind", "regex_match": "th"}],
        "c": [{"column": "doc", "field_path": "to/0/zip", "equals": 7}],
        "d": [{"column": "n", "equals": None}],
    }
    masks = [{"column": name, "type": "SET-NULL", "when": when} for name, when in conditions.items()]
    masks.append({"column": "doc", "type": "MASK-HIDDEN", "field_paths": ["pin"]})
    rig_for(tmp_path, tap(table("t", "FULL_TABLE", transformations=masks), db_conn=login(shop)), dwh).run()
    kept = dwh.rows("SELECT concat(a, b, c, d), doc ->> 'pin' FROM clear.t ORDER BY id")
    assert kept == [("bd", "hidden"), ("acd", None), ("ac", None)]


def test_without_hard_delete_a_row_stays_flagged(tmp_path, shop, dwh):
    shop.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)")
    rig = rig_for(tmp_path, tap(table("t"), db_conn=login(shop), hard_delete=False), dwh).run()
    shop.run("DELETE FROM t WHERE id = 1")
    rig.run()
    assert dwh.rows("SELECT id, _sdc_deleted_at IS NULL FROM clear.t ORDER BY 1") == [(1, False), (2, True)]


def as_pipelinewise_left_it(dwh, *names):
    dwh.run("CREATE SCHEMA clear")
    for name in names:
        dwh.run(
            f"CREATE TABLE clear.{name} (id numeric PRIMARY KEY, at timestamp, _sdc_extracted_at timestamp, "
            "_sdc_batched_at timestamp, _sdc_deleted_at varchar);"
            f"INSERT INTO clear.{name} (id) VALUES (1), (2), (3)"
        )


def history(shop, kind):
    for name in ("rising", "logged"):
        shop.run(f"CREATE TABLE {name} (id int PRIMARY KEY, at {kind})")
        shop.run(f"INSERT INTO {name} VALUES (1, '2026-01-01'), (2, '2026-01-02'), (3, '2026-01-03')")
    return [table("rising", "INCREMENTAL", replication_key="at"), table("logged")]


RISEN = {"replication_key": "at", "replication_key_value": "2026-01-03T00:00:00+00:00", "version": 1}


def assert_goes_on(rig, shop, dwh):
    for name in ("rising", "logged"):
        shop.run(f"INSERT INTO {name} VALUES (4, '2026-01-04')")
    shop.run("DELETE FROM logged WHERE id = 2")
    assert rig.run().totals.in_ == 4
    # What was not read again still lacks its time.
    found = "SELECT id, at IS NOT NULL FROM clear.{} ORDER BY 1"
    assert dwh.rows(found.format("rising")) == [(1, False), (2, False), (3, True), (4, True)]
    assert dwh.rows(found.format("logged")) == [(1, False), (3, False), (4, True)]
    shop.run("DELETE FROM logged WHERE id = 3")
    assert rig.run().totals.in_ == 5


def handed_over(folder, shop, dwh, *, in_time):
    document = tap(*history(shop, "timestamp"), db_conn=login(shop))
    as_pipelinewise_left_it(dwh, "rising", "logged")
    imported(folder, document, bookmarks={})
    lsn = shop.value("SELECT pg_current_wal_lsn()::text")
    for statement in (folder / "manifests/shop-source.handover.sql").read_text().splitlines():
        shop.run(statement)
    shop.run("UPDATE logged SET at = at")
    lsn = shop.value("SELECT pg_current_wal_insert_lsn()::text") if in_time else lsn
    return rig_for(folder, document, dwh, {"public-rising": RISEN, "public-logged": {"lsn": lsn_number(lsn)}})


@pytest.fixture
def no_slots(shop):
    yield
    shop.run("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE NOT active")


def test_postgres_goes_on_from_its_bookmarks(tmp_path, shop, dwh, no_slots):
    assert_goes_on(handed_over(tmp_path, shop, dwh, in_time=True), shop, dwh)


def test_a_slot_that_was_made_after_the_last_run_is_refused(tmp_path, shop, dwh, no_slots):
    assert handed_over(tmp_path, shop, dwh, in_time=False).engine().reason == "SlotLost"


def test_a_table_that_the_publication_lacks_is_refused(tmp_path, shop, dwh, no_slots):
    rig = handed_over(tmp_path, shop, dwh, in_time=True)
    shop.run(f"ALTER PUBLICATION {shop.value('SELECT pubname FROM pg_publication')} DROP TABLE logged")
    assert rig.engine().reason == "PublicationIncomplete"


def test_mysql_goes_on_from_its_bookmarks(tmp_path, dwh):
    with mysql.mysql_server() as running:
        shop = running.database()
        options = {"db_conn": login(shop, mysql.PASSWORD), "schema": {"source_schema": shop.name}}
        document = tap(*history(shop, "datetime"), kind="mysql", **options)
        as_pipelinewise_left_it(dwh, "rising", "logged")
        file, offset, *_ = shop.rows(f"SHOW {'MASTER' if running.is_mariadb else 'BINARY LOG'} STATUS")[0]
        marks = {
            f"{shop.name}-rising": RISEN,
            f"{shop.name}-logged": {"log_file": file, "log_pos": int(offset)},
        }
        assert_goes_on(rig_for(tmp_path, document, dwh, marks), shop, dwh)


def test_kafka_goes_on_from_its_bookmark(tmp_path, dwh):
    cluster = Cluster()
    try:
        cluster.create("pay")
        cluster.send("pay", [f'{{"to": {{"id": {n % 3}}}, "n": {n}}}'.encode() for n in range(5)])
        options = {"bootstrap_servers": cluster.broker, "topic": "pay", "primary_keys": {"id": "/to/id"}}
        marks = {"pay": {"partition_0": {"partition": 0, "offset": 0, "timestamp": 1}}}
        assert (
            rig_for(tmp_path, tap(table("pay"), kind="kafka", db_conn=options), dwh, marks).run().totals.in_
            == 4
        )
    finally:
        cluster.close()
    found = dwh.rows("SELECT id, message -> 'n', message_offset FROM clear.pay ORDER BY 1")
    assert found == [("0", 3, 3), ("1", 4, 4), ("2", 2, 2)]


@pytest.mark.parametrize("prefix", ["eu/fe", "eu/", "e"])
def test_csv_files_by_prefix_pattern_and_bookmark(tmp_path, dwh, prefix):
    """A volume stands in for the bucket."""
    files = {"eu/feed_1.csv": 2e9, "eu/feed_2.csv": 1e9, "eu/feed_x.csv": 2e9, "other_3.csv": 2e9}
    (tmp_path / "volumes/bucket/eu").mkdir(parents=True)
    for name, modified in files.items():
        (tmp_path / "volumes/bucket" / name).write_text(f"id;n\n{name[-5]};007\n")
        os.utime(tmp_path / "volumes/bucket" / name, (modified, modified))
    mapping = {
        "search_prefix": prefix,
        "search_pattern": r"_\d\.csv$",
        "delimiter": ";",
        "key_properties": ["id"],
    }
    document = tap(table("feed", s3_csv_mapping=mapping), kind="s3-csv", db_conn={"bucket": "drop"})
    volume = {"type": "volume", "config": {"claimName": "bucket"}}
    rig_for(
        tmp_path, document, dwh, {"feed": {"modified_since": "2020-01-01T00:00:00+00:00"}}, shop=volume
    ).run()
    assert dwh.rows("SELECT id, n, _sdc_source_file FROM clear.feed") == [("1", "007", "eu/feed_1.csv")]
