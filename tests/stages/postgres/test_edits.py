"""A replica when the manifests change: masks that come late, targets that go, and tokens that come back."""

import re

import pytest

from tests.analysis.impact.builders import compute, mask, rename, stage, where

pytestmark = pytest.mark.server("postgres")
METHODS = {
    "LogBased": {"method": "LogBased"},
    "Incremental": {"replicationKey": "n"},
    "FullTable": {"method": "FullTable"},
}
HIDING = [stage("select", drop=["phone"], optional=True), mask("ssn", "Hidden", table="public.people")]
CLEAR = re.compile("12345|555-")


@pytest.fixture
def shop(pair):
    pair.source.run(
        "CREATE TABLE people (id int PRIMARY KEY, ssn bigint, phone text, n int);"
        "INSERT INTO people VALUES (1, 123451, '555-1', 1), (2, 123452, '555-2', 2);"
        "CREATE TABLE items (id int PRIMARY KEY, n int); INSERT INTO items VALUES (1, 1)"
    )
    return pair


def reading(method="LogBased", **people):
    return {"tables": [{"name": "public.people", **people}, {"name": "public.items"}], **METHODS[method]}


def everything(pair, table="people"):
    return pair.target.value(f"SELECT json_agg(t ORDER BY id)::text FROM {table} t")


def token(report):
    return re.search(r"add '(\S+)'", report.message)[1]


@pytest.mark.parametrize("way", ["resetTables", "resetToken"])
@pytest.mark.parametrize(
    ("method", "write"),
    [("LogBased", {"deletes": "Soft"}), ("Incremental", {}), ("FullTable", {"mode": "Upsert"})],
)
def test_a_late_mask_stalls_until_the_table_is_loaded_anew_and_then_nothing_is_left(shop, method, write, way):
    shop.wire(reading(method), write=write).run()
    shop.source.run("DELETE FROM people WHERE id = 2")
    shop.run()
    report = shop.wire(reading(method), *HIDING, write=write).failure()
    assert (report.reason, report.retryable) == ("ResyncNeeded", False)
    assert "'phone', 'ssn'" in report.message
    assert "`headrace reset job --table public.people`" in report.message
    if way == "resetTables":
        shop.rig.job["resetTables"] = {"public.people": "1"}
    shop.run(reset=way == "resetToken")
    assert not CLEAR.search(everything(shop))
    assert shop.target.rows("SELECT id, ssn FROM people") == [(1, "hidden")]
    assert shop.is_equal("items")
    shop.source.run("INSERT INTO people VALUES (3, 123453, '555-3', 3)")
    shop.run()
    assert shop.target.rows("SELECT id, ssn FROM people ORDER BY id") == [(1, "hidden"), (3, "hidden")]


@pytest.mark.parametrize(
    ("people", "between"),
    [
        ({"excludeColumns": ["phone"]}, []),
        ({"columns": ["id", "n"]}, []),
        ({}, [stage("select", keep=["id", "n"])]),
        ({}, [rename("phone", "tel"), mask("tel", table="public.people")]),
    ],
)
def test_every_way_of_hiding_stalls_and_the_user_may_clean_up_instead(shop, people, between):
    shop.wire(reading("Incremental")).run()
    report = shop.wire(reading("Incremental", **people), *between).failure()
    assert (report.reason, "public.items" in report.message) == ("ResyncNeeded", False)
    shop.rig.job["discardOffsets"] = [token(report)]
    shop.run()


def test_nothing_stalls_where_no_old_value_stays(shop):
    shop.wire(reading("FullTable")).run()
    shop.wire(reading("FullTable"), *HIDING).run()
    assert not CLEAR.search(everything(shop))
    shop.wire(reading("Incremental"), *HIDING, compute(twice="n * 2")).run()
    shop.source.run("ALTER TABLE people ADD email text")
    shop.wire(
        reading("Incremental"), *HIDING, compute(twice="n * 2"), mask("email", table="public.people")
    ).run()


def test_appended_rows_stay_with_a_warning(shop):
    shop.wire(reading("Incremental"), write={"mode": "Append"}).run()
    shop.wire(reading("Incremental"), *HIDING, write={"mode": "Append"}).run()
    assert any("has appended values of 'phone', 'ssn'" in each for each in shop.warnings)


def test_a_job_without_a_record_of_its_masks_goes_on_and_is_judged_from_then_on(shop):
    shop.wire(reading(), HIDING[1]).run()
    stored = shop.rig.store.load(0)
    shop.rig.store.swap(stored.but(spec=stored.spec.but(state=stored.spec.state.but(delivery=None))))
    assert shop.run() == 0
    assert shop.wire(reading(), HIDING[1], stage("select", drop=["phone"])).failure().reason == "ResyncNeeded"


def test_a_table_of_keyed_records_must_be_dropped_before_it_is_filled_anew(pair):
    origin = stage("inline", records=[{"id": 1, "phone": "555-1"}])
    write = {"table": "people", "keys": ["id"]}
    pair.wire(origin, write=write).run()
    assert "drop it and change" in pair.wire(origin, HIDING[0], write=write).failure().message
    pair.rig.arrange(reset=True)
    assert pair.rig.engine().reason == "ResyncNeeded"
    pair.target.run("DROP TABLE people")
    pair.run()
    assert list(pair.target.columns("people")) == ["id"]


def test_a_token_that_a_revert_brings_back_loads_nothing(shop):
    shop.wire(reading("Incremental")).run()
    counts = []
    for each in ("a", "b", "a", None, "b", "c"):
        shop.rig.job["resetTables"] = {"public.people": each} if each else {}
        counts.append(shop.run())
    assert counts == [2, 2, 0, 0, 0, 2]


def test_a_token_for_a_table_that_is_not_read_fails_before_anything_is_written(shop):
    shop.wire({"tables": [{"name": "public.*"}]})
    shop.rig.job["resetTables"] = {"public.peple": "1"}
    assert "'public.peple', which is not read; did you mean 'public.people'?" in shop.failure().message
    assert not shop.target.columns("people")


@pytest.mark.parametrize("change", ["dropped", "moved", "added"])
def test_a_replica_does_not_go_on_into_a_table_that_lacks_the_earlier_rows(shop, change):
    shop.wire(reading()).run()
    elsewhere = {"connection": "target", "schema": "other"}
    if change == "dropped":
        shop.target.run("DROP TABLE people, items")
    elif change == "moved":
        shop.wire(reading(), write=elsewhere)
    else:
        shop.rig.pipeline["stages"].append(
            stage("postgres.write", **elsewhere) | {"name": "b", "inputs": ["in"]}
        )
    report = shop.failure()
    assert (report.reason, "--table public.items --table public.people`" in report.message) == (
        "TargetMissing",
        True,
    )
    shop.rig.job["resetTables"] = {"public.people": "1", "public.items": "1"}
    shop.run()
    assert everything(shop, "people" if change == "dropped" else "other.people").count("555-") == 2


@pytest.mark.parametrize("instances", [1, 2])
def test_a_late_mask_is_settled_once_whichever_instance_wrote_the_table(shop, instances):
    shop.wire(reading("Incremental")).run(instances=2)
    assert shop.wire(reading("Incremental"), *HIDING).failure().reason == "ResyncNeeded"
    shop.run(instances=instances, reset=True)
    assert not CLEAR.search(everything(shop))
    assert shop.run(instances=instances) == 0


EDITS = {
    "filter": ([where("n > 1")], [where("n < 2")], "SELECT id, n FROM people WHERE n < 2"),
    "table": ([where("_hr_table = 'public.items'")], [], "SELECT id, n FROM people"),
    "formula": ([compute(n="n * 2")], [compute(n="n * 3")], "SELECT id, n * 3 FROM people"),
    "key": ([], [compute(id="id + 1000")], "SELECT id + 1000, n FROM people"),
    "renamed": ([rename("n", "m")], [], "SELECT id, n FROM people"),
    "kept": ([stage("select", keep=["id"])], [stage("select", keep=["id", "n"])], "SELECT id, n FROM people"),
    "unmasked": ([mask("n", "Number")], [], "SELECT id, n FROM people"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_above_a_log_based_replica_copies_it_again_once(shop, edit):
    before, after, query = EDITS[edit]
    shop.wire(reading(), *before).run()
    shop.wire(reading(), *after).run()
    assert sorted(shop.target.rows("SELECT id, n FROM people")) == sorted(shop.source.rows(query))
    assert shop.run() == 0


@pytest.mark.parametrize("way", ["resetTables", "resetToken", "discardOffsets"])
@pytest.mark.parametrize(("method", "write"), [("Incremental", {}), ("LogBased", {"deletes": "Soft"})])
def test_an_edit_stalls_where_a_new_load_would_take_away_deleted_rows(shop, method, write, way):
    shop.wire(reading(method), where("n > 1"), write=write).run()
    report = shop.wire(reading(method), where("n < 2"), write=write).failure()
    assert (report.reason, "--table public.people`" in report.message) == ("ResyncNeeded", True)
    if way == "resetTables":
        shop.rig.job[way] = {"public.people": "1", "public.items": "1"}
    elif way == "discardOffsets":
        shop.rig.job[way] = [token(report)]
    shop.run(reset=way == "resetToken")
    assert shop.target.rows("SELECT id FROM people") == [(2 if way == "discardOffsets" else 1,)]
    assert shop.run() == 0


def test_an_edit_above_a_replica_does_not_repeat_a_history_beside_it(shop):
    history = stage(
        "postgres.write", connection="target", schema="log", mode="Append", includeMetadata=["_hr_op"]
    )
    for condition in ("n > 1", "n < 2"):
        shop.wire(reading(), where(condition))
        shop.rig.pipeline["stages"].append(history | {"name": "history", "inputs": ["in"]})
        if condition == "n > 1":
            shop.run()
    assert shop.failure().reason == "ResyncNeeded"


@pytest.mark.parametrize("method", ["LogBased", "Incremental"])
def test_a_replica_that_someone_emptied_is_not_gone_on_with(shop, method):
    shop.wire(reading(method)).run()
    shop.target.run("TRUNCATE people")
    report = shop.failure()
    assert (report.reason, "job --table public.people`" in report.message) == ("TargetMissing", True)
    shop.rig.job["resetTables"] = {"public.people": "1"}
    shop.run()
    assert shop.is_equal("people")


@pytest.mark.parametrize("statement", ["TRUNCATE people", "DELETE FROM people"])
def test_a_replica_that_its_source_emptied_goes_on(shop, statement):
    shop.wire(reading()).run()
    shop.source.run(statement)
    shop.run()
    shop.source.run("INSERT INTO people VALUES (3, 3, '', 3)")
    assert shop.run() == 1


def test_a_replica_that_was_left_out_of_a_run_must_be_loaded_anew(shop):
    second = stage("postgres.write", connection="target", schema="other") | {"name": "b", "inputs": ["in"]}
    shop.wire(reading()).rig.pipeline["stages"].append(second)
    shop.run()
    shop.source.run("DELETE FROM people WHERE id = 1")
    shop.wire(reading()).run()
    shop.rig.pipeline["stages"].append(second)
    assert shop.failure().reason == "TargetMissing"
    shop.run(reset=True)
    assert everything(shop, "other.people") == everything(shop)


REFILLS = [
    "TRUNCATE people; INSERT INTO people VALUES (7, 7, '', 1)",
    "CREATE TABLE next (LIKE people INCLUDING ALL); INSERT INTO next VALUES (7, 7, '', 1);"
    "DROP TABLE people; ALTER TABLE next RENAME TO people",
]


@pytest.mark.parametrize("statement", REFILLS)
def test_a_refilled_incremental_table_is_upserted_again(shop, statement):
    shop.wire(reading("Incremental")).run()
    shop.source.run(statement)
    shop.run()
    assert shop.target.rows("SELECT id FROM people ORDER BY id") == [(1,), (2,), (7,)]
    assert shop.run() == 0


@pytest.mark.parametrize("statement", REFILLS)
def test_a_refilled_incremental_table_stalls_an_append_and_a_vacuum_does_not(shop, statement):
    shop.wire(reading("Incremental"), write={"mode": "Append"}).run()
    shop.source.run("VACUUM FULL people")
    assert shop.run() == 0
    shop.source.run(statement)
    assert shop.failure().reason == "ResyncNeeded"


@pytest.mark.parametrize("type_", ["timestamptz", "timestamp", "date"])
def test_a_row_that_is_dated_in_the_future_hides_no_later_row(pair, type_):
    pair.source.run(
        f"CREATE TABLE t (id int, at {type_}); INSERT INTO t VALUES (1, now()), (2, '2999-01-01')"
    )
    pair.wire({"tables": [{"name": "public.t"}], "replicationKey": "at"}).run()
    for id_ in (3, 4):
        pair.source.run(f"INSERT INTO t VALUES ({id_}, now())")
        assert pair.run() == 1
    assert pair.is_equal("t")


def test_a_key_that_a_session_had_cached_arrives_once(pair):
    pair.source.run("CREATE TABLE t (id int GENERATED BY DEFAULT AS IDENTITY (CACHE 20))")
    pair.source.run("INSERT INTO t VALUES (1), (21)")
    pair.wire({"tables": [{"name": "public.t"}], "replicationKey": "id"}).run()
    pair.run()
    pair.source.run("INSERT INTO t VALUES (2)")
    assert [pair.run(), pair.run()] == [1, 0]
    assert pair.is_equal("t")
