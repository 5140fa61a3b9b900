"""Whose rows postgres.write may remove, and what it does when they are gone."""

import pytest

from headrace.stages.connectors.postgres.write.destination import PostgresDestination
from tests.stages.postgres.harness import LOGGED
from tests.support.writers import another_job, reset_table, with_stages

pytestmark = pytest.mark.server("postgres")

_METHODS = {
    "FullTable": "method: FullTable",
    "Incremental": "replicationKey: id",
    "LogBased": "method: LogBased",
}
_BOTH = [("eu", 1), ("eu", 2), ("us", 2), ("us", 3)]


@pytest.fixture
def shards(pair):
    pair.source.run("""
        CREATE TABLE eu (id int PRIMARY KEY, v text); INSERT INTO eu VALUES (1, 'eu'), (2, 'eu');
        CREATE TABLE us (id int PRIMARY KEY, v text); INSERT INTO us VALUES (2, 'us'), (3, 'us')
    """)
    return pair


def read(shard, method):
    return f"tables: [{{name: {shard}, {_METHODS[method]}}}]"


def scope(value):
    return f"scope: [{{name: region, value: {value}}}]"


def origin(shard, method):
    return (
        f"- {{name: {shard}, type: postgres.read, config: {{connection: source, {read(shard, method)}}}}}\n"
    )


def writer(name, inputs, options=""):
    config = f"{{connection: target, table: t, {options}}}"
    return f"- {{name: {name}, type: postgres.write, inputs: [{inputs}], config: {config}}}\n"


def rows(pair, column="v"):
    return pair.target.rows(f"SELECT {column}, id FROM t ORDER BY 1, 2")


def forget_owners(pair):
    """As release 0.1.0 leaves a database."""
    pair.target.run("DROP TABLE _headrace.writers")
    if pair.target.value("SELECT obj_description('t'::regclass)"):
        pair.target.run("COMMENT ON TABLE t IS 'Written by Headrace'")


@pytest.mark.parametrize("method", _METHODS)
def test_a_second_job_is_refused_and_scopes_then_merge_both(shards, method):
    eu, us = shards, another_job(shards, "us")
    eu.wire(read("eu", method), write="table: t").run()
    report = us.wire(read("us", method), write="table: t").failure()
    assert (report.reason, "the Job 'job'" in report.message) == ("TablesCollide", True)
    assert (
        "let it run first"
        in us.wire(read("us", method), write=f"{{table: t, {scope('us')}}}").failure().message
    )
    assert rows(eu) == _BOTH[:2]
    eu.wire(read("eu", method), write=f"{{table: t, {scope('eu')}}}").run()
    us.run()
    eu.run()
    assert rows(eu) == rows(eu, "region") == _BOTH


@pytest.mark.parametrize("is_upgraded", [False, True])
def test_a_shard_that_is_added_later_is_refused_and_then_joins_the_rows_from_before(shards, is_upgraded):
    eu, us = origin("eu", "LogBased"), origin("us", "LogBased")
    with_stages(shards, eu + writer("w", "eu")).run()
    if is_upgraded:
        forget_owners(shards)
    else:
        # A pattern keeps validation from knowing.
        hidden = us.replace("name: us, method", "name: 'u*', method")
        assert with_stages(shards, eu + hidden + writer("w", "eu, us")).failure().reason == "TablesCollide"
    with_stages(shards, eu + us + writer("b", "us", scope("us")) + writer("a", "eu", scope("eu"))).run()
    assert rows(shards) == rows(shards, "region") == _BOTH


@pytest.mark.parametrize("deletes", ["Hard", "Soft"])
def test_deletes_and_truncates_stay_within_their_scope(shards, deletes):
    stages = (
        origin(each, "LogBased") + writer(f"w-{each}", each, f"deletes: {deletes}, {scope(each)}")
        for each in ("eu", "us")
    )
    with_stages(shards, "".join(stages)).run()
    alive = f"SELECT region, id FROM t {'WHERE _sdc_deleted_at IS NULL' * (deletes == 'Soft')} ORDER BY 1, 2"
    shards.source.run("DELETE FROM eu WHERE id = 2")
    shards.run()
    assert shards.target.rows(alive) == [("eu", 1), ("us", 2), ("us", 3)]
    shards.source.run("TRUNCATE us")
    shards.run()
    assert shards.target.rows(alive) == [("eu", 1)]


def test_two_lanes_of_one_table_need_scopes_and_a_row_then_moves_between_them(shards):
    route = "- {name: r, type: route, inputs: [eu], config: {lanes: [{name: a, where: \"v = 'eu'\"}]}}\n"
    source = origin("eu", "LogBased").replace("name: eu, method", "name: 'e*', method") + route
    assert (
        with_stages(shards, source + writer("a", "r.a") + writer("b", "r.default", "keys: [id]"))
        .failure()
        .reason
        == "TablesCollide"
    )
    with_stages(shards, source + writer("a", "r.a", scope("a")) + writer("b", "r.default", scope("b"))).run()
    shards.source.run("UPDATE eu SET v = 'other' WHERE id = 2")
    shards.run()
    assert rows(shards, "region") == [("a", 1), ("b", 2)]


def test_tables_replace_one_table_together_unless_they_share_a_key(shards):
    shards.wire("tables: [{name: '*'}]", write="{table: t, mode: Replace}")
    assert shards.failure().reason == "TablesCollide"
    shards.source.run("DELETE FROM us WHERE id = 2")
    shards.run()
    assert rows(shards) == [("eu", 1), ("eu", 2), ("us", 3)]


def test_tables_are_merged_by_a_key_that_tells_them_apart_or_by_scopes_of_their_own(shards):
    merged = "{table: t, mode: Upsert, keys: [_hr_table, id], includeMetadata: [_hr_table]}"
    shards.wire("tables: [{name: '*'}]", write=merged).run()
    assert rows(shards) == _BOTH
    shards.target.run("DROP TABLE t")
    entries = ", ".join(f"{{source: {each}, {scope(each)}}}" for each in ("eu", "us"))
    shards.wire("tables: [{name: '*'}]", write=f"{{table: t, tables: [{entries}]}}").run()
    shards.run()
    assert rows(shards, "region") == _BOTH


def test_jobs_may_append_together_but_none_may_replace_until_it_takes_over(shards):
    eu, us = shards, another_job(shards, "us")
    for job, shard in ((eu, "eu"), (us, "us")):
        job.wire(read(shard, "Incremental"), write="{table: t, mode: Append}").run()
    report = us.wire(read("us", "FullTable"), write="{table: t, mode: Replace}").failure()
    assert ("takeOverFrom: [job]" in report.message, rows(eu)) == (True, _BOTH)
    us.wire(read("us", "FullTable"), write="{table: t, mode: Replace, takeOverFrom: [job]}").run()
    us.wire(read("us", "FullTable"), write="{table: t, mode: Replace}").run()
    assert rows(eu) == _BOTH[2:]


def test_a_job_with_another_staging_schema_is_refused_too(shards):
    shards.wire(read("eu", "FullTable"), write="table: t").run()
    us = another_job(shards, "us").wire(read("us", "FullTable"), write="{table: t, stagingSchema: mine}")
    assert us.failure().reason == "TablesCollide"


def test_a_job_keeps_its_table_when_its_stages_or_its_source_are_renamed(shards):
    with_stages(shards, origin("eu", "FullTable") + writer("w", "eu")).run()
    with_stages(shards, origin("eu", "FullTable") + writer("renamed", "eu")).run()
    with_stages(shards, origin("us", "FullTable") + writer("renamed", "us")).run(reset=True)
    assert rows(shards) == _BOTH[2:]


@pytest.mark.parametrize("method", ["FullTable", "LogBased"])
def test_rows_of_unknown_origin_go_only_when_that_is_asked_for(shards, method):
    shards.target.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (9, 'mine')")
    report = shards.wire(read("eu", method), write="table: t").failure()
    assert (report.reason, rows(shards)) == ("TablesCollide", [("mine", 9)])
    if method == "LogBased":
        shards.target.run("DELETE FROM t")
    else:
        shards.wire(read("eu", method), write="{table: t, mode: Replace}").run()
    shards.wire(read("eu", method), write="table: t").run()
    reset_table(shards, "public.eu")
    shards.run()
    assert rows(shards) == _BOTH[:2]


def test_upserting_among_unknown_rows_gives_no_right_to_delete_them(shards):
    shards.target.run("CREATE TABLE t (id int PRIMARY KEY, v text); INSERT INTO t VALUES (9, 'mine')")
    shards.wire(read("eu", "FullTable"), write="{table: t, mode: Upsert}").run()
    assert shards.wire(read("eu", "FullTable"), write="table: t").failure().reason == "TablesCollide"


@pytest.mark.parametrize("method", ["FullTable", "LogBased"])
def test_a_users_table_that_was_filled_before_owners_were_registered_goes_on(shards, method):
    shards.target.run("CREATE TABLE t (id int PRIMARY KEY, v text)")
    shards.wire(read("eu", method), write="table: t").run()
    forget_owners(shards)
    shards.run()
    assert (
        another_job(shards, "us").wire(read("us", method), write="table: t").failure().reason
        == "TablesCollide"
    )
    shards.source.run("TRUNCATE eu; INSERT INTO eu VALUES (5, 'new')")
    shards.run()
    assert rows(shards) == [("new", 5)]


def test_each_date_replaces_only_its_own_rows(pair):
    pair.source.run(
        "CREATE TABLE s AS SELECT 1 AS id, date '2026-01-01' + n AS day FROM generate_series(0, 1) n"
    )

    def load(day, columns="id, day"):
        query = {"query": f"SELECT {columns} FROM s WHERE day = '{day}'", "keys": ["id"]}
        pair.wire(query, write={"table": "t", "scope": [{"name": "day", "value": day}]}).run()

    load("2026-01-01", "id")
    load("2026-01-02")
    load("2026-01-02")
    assert (rows(pair, "day::text"), pair.target.columns("t")["day"]) == (
        [("2026-01-01", 1), ("2026-01-02", 1)],
        "date",
    )
    pair.source.run("DELETE FROM s")
    load("2026-01-01")
    assert rows(pair, "day::text") == [("2026-01-02", 1)]


def test_a_record_outside_the_scope_is_refused(shards):
    shards.source.run("UPDATE eu SET v = 'us' WHERE id = 2")
    shards.wire(read("eu", "FullTable"), write="{table: t, scope: [{name: v, value: eu}]}").run()
    assert (rows(shards), [each["code"] for each in shards.errors]) == ([("eu", 1)], ["RowRefused"])


def test_a_replica_does_not_go_on_in_another_scope_with_only_its_changes(shards):
    shards.wire(read("eu", "LogBased"), write=f"{{table: t, {scope('eu')}}}").run()
    shards.source.run("INSERT INTO eu VALUES (7, 'eu')")
    shards.wire(read("eu", "LogBased"), write=f"{{table: t, {scope('europe')}}}")
    assert shards.failure().reason == "ScopeChanged"


@pytest.mark.parametrize("method", ["Incremental", "LogBased"])
def test_a_dropped_table_does_not_come_back_with_only_the_new_rows(shards, method):
    shards.wire(read("eu", method), write=f"{{table: t, {scope('eu')}}}").run()
    shards.target.run("DROP TABLE t")
    shards.source.run("INSERT INTO eu VALUES (7, 'eu')")
    report = shards.failure()
    assert (report.reason, "reset job --table public.eu" in report.message) == ("TargetMissing", True)
    another_job(shards, "us").wire(read("us", method), write=f"{{table: t, {scope('us')}}}").run()
    assert shards.failure().reason == "TargetMissing"
    reset_table(shards, "public.eu")
    shards.run()
    assert rows(shards) == sorted([*_BOTH, ("eu", 7)])


@pytest.mark.parametrize("step", ["prepare", "commit"])
def test_a_table_that_is_dropped_during_a_run_fails_it(shards, monkeypatch, step):
    shards.wire(read("eu", "Incremental"), write="table: t").run()
    shards.source.run("INSERT INTO eu VALUES (7, 'eu')")
    original = getattr(PostgresDestination, step)

    def after_dropping(destination, *staged):
        if staged or destination.segments:
            shards.target.run("DROP TABLE IF EXISTS t")
        return original(destination, *staged)

    with monkeypatch.context() as patch:
        patch.setattr(PostgresDestination, step, after_dropping)
        assert shards.failure().reason == "TargetMissing"
    shards.run(reset=True)
    assert rows(shards) == [("eu", 1), ("eu", 2), ("eu", 7)]


def test_a_load_leaves_only_its_own_shape_and_what_a_view_needs(pair):
    pair.source.run("CREATE TABLE t AS SELECT 1 AS id, 2 AS turns, 3 AS goes, 4 AS seen")
    pair.wire("tables: [{name: t}]").run()
    pair.target.run("CREATE VIEW v AS SELECT id, seen FROM t")
    pair.source.run("ALTER TABLE t ALTER turns TYPE text, DROP goes, DROP seen")
    pair.run()
    assert pair.target.rows("SELECT * FROM t") == [(1, "2", None)]
    assert pair.target.rows("SELECT * FROM v") == [(1, None)]


def test_a_set_aside_column_stays_while_another_scope_has_values_in_it(pair):
    for day, value in ((1, "1"), (2, "1"), (1, "true"), (2, "false")):
        write = {"table": "t", "scope": [{"name": "day", "value": f"2026-01-0{day}"}]}
        pair.wire({"query": f"SELECT {value} AS v"}, write=write).run()
        assert len(pair.target.columns("t")) == (3 if value == "true" else 2)
    assert pair.target.rows("SELECT extract(day FROM day), v FROM t ORDER BY day") == [(1, True), (2, False)]


@pytest.mark.parametrize(
    ("source", "write"),
    [(LOGGED, "deletes: Soft"), ("tables: [{name: t, replicationKey: id}]", "mode: Upsert")],
)
def test_a_table_that_is_reset_keeps_no_value_from_before(pair, source, write):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY, pin int); INSERT INTO t VALUES (1, 4711), (2, 4711)")
    pair.wire(source, write=write).run()
    pair.source.run("DELETE FROM t WHERE id = 2")
    pair.run()
    pair.source.run("ALTER TABLE t ALTER pin TYPE text USING 'hidden'")
    reset_table(pair, "public.t")
    pair.run()
    assert pair.target.rows("SELECT id, pin FROM t") == [(1, "hidden")]
    assert set(pair.target.columns("t")) <= {"id", "pin", "_sdc_deleted_at"}


def test_two_scopes_add_a_column_to_a_users_table_in_one_run_and_spare_its_other_rows(shards):
    shards.target.run("""
        CREATE TABLE t (region text, id int CHECK (id < 9), PRIMARY KEY (region, id));
        INSERT INTO t VALUES ('mine', 1)
    """)
    shards.source.run("INSERT INTO us VALUES (9, 'us')")
    stages = (origin(each, "FullTable") + writer(f"w-{each}", each, scope(each)) for each in ("eu", "us"))
    errors = "- {name: errors, type: files.write, inputs: ['*.errors'], config: {path: errors}}"
    with_stages(shards, "".join(stages) + errors).run()
    assert rows(shards) == [*_BOTH, (None, 1)]
    assert [each["record"]["id"] for each in shards.errors] == [9]


@pytest.mark.parametrize("step", ["prepare", "commit"])
def test_staged_rows_that_vanish_fail_the_run_and_are_read_again(shards, monkeypatch, step):
    original = getattr(PostgresDestination, step)

    def after_dropping(destination, *staged):
        if staged or destination.segments:
            shards.target.run("DROP SCHEMA _headrace CASCADE")
        return original(destination, *staged)

    with monkeypatch.context() as patch:
        patch.setattr(PostgresDestination, step, after_dropping)
        shards.wire(read("eu", "Incremental"), write="table: t").failure()
    shards.run(reset=step == "commit")
    assert rows(shards) == _BOTH[:2]


@pytest.mark.parametrize("method", _METHODS)
@pytest.mark.parametrize("numbered", ["eu", "us"])
def test_shards_with_text_and_with_numbers_share_one_column(shards, method, numbered):
    shards.source.run(
        f"UPDATE eu SET v = id; UPDATE us SET v = id; ALTER TABLE {numbered} ALTER v TYPE int USING id"
    )
    stages = (origin(each, method) + writer(f"to-{each}", each, scope(each)) for each in ("eu", "us"))
    with_stages(shards, "".join(stages)).run()
    assert rows(shards) == [("1", 1), ("2", 2), ("2", 2), ("3", 3)]
    shards.source.run(f"INSERT INTO {numbered} VALUES (4, '4')")
    shards.run()
    assert rows(shards) == [("1", 1), ("2", 2), ("2", 2), ("3", 3), ("4", 4)]


def test_a_renamed_job_does_not_append_its_input_again(shards):
    shards.source.run("ALTER TABLE eu DROP CONSTRAINT eu_pkey; ALTER TABLE us DROP CONSTRAINT us_pkey")
    shards.wire(read("eu", "Incremental"), write="table: t").run()
    another_job(shards, "us").wire(read("us", "Incremental"), write="table: t").run()
    renamed = another_job(shards, "renamed").wire(read("eu", "Incremental"), write="table: t")
    assert (renamed.failure().reason, rows(shards)) == ("RepeatedRecords", _BOTH)
    renamed.wire(read("eu", "Incremental"), write="{table: t, mode: Append}").run()
    assert len(rows(shards)) == 6
