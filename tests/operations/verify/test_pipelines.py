"""`verify` follows what the Pipeline does, hides what it hides, and says what it cannot judge."""

import shutil
import subprocess

import pytest

from headrace.backends.embedded.checkpoints import SqliteCheckpoints
from tests.operations.verify.harness import findings
from tests.support.command import HEADRACE, invoke
from tests.support.waiting import eventually

pytestmark = pytest.mark.server("verify")

PEOPLE = """
    CREATE TABLE t (id int PRIMARY KEY, email varchar(40), age int, ssn varchar(20), version int);
    INSERT INTO t VALUES (1, 'ada@example.com', 36, 'secret-1', 1), (2, 'bob@example.com', 12, 'secret-2', 2),
                         (3, 'eve@example.com', 51, 'secret-3', 3)
"""


@pytest.mark.parametrize(
    ("system", "method"), [("postgres", "Incremental, replicationKey: version"), ("mysql", "LogBased")]
)
def test_a_transformed_table_is_verified_and_repaired(between, system, method):
    pair = between(system)
    pair.source.run(PEOPLE)
    pair.wire(
        f"{{tables: [{{name: t, method: {method}}}]}}",
        "{type: filter, config: {where: age >= 18}}",
        "{type: compute, config: {fields: [{name: months, expr: age * 12.5}]}}",
        "{type: mask, config: {connection: masking, fields: [{name: email, method: Hmac}]}}",
        "{type: sql, config: {query: 'SELECT *, upper(email) AS loud FROM s2'}}",
        "{type: select, config: {drop: [ssn], rename: [{from: id, to: person}]}}",
        write="{table: people, sdcColumns: true, includeMetadata: [_hr_table, _hr_run]}",
    ).run()
    assert pair.found() == {}

    pair.target.run(
        "UPDATE people SET email = 'ada@example.com' WHERE person = 1;"
        "UPDATE people SET person = 2 WHERE person = 3"
    )
    store = SqliteCheckpoints(pair.state, "default", "copy")
    stored = store.load(0)
    done = pair.command()
    assert done.exit_code == 1
    assert done.stdout.splitlines()[1:4] == [
        "  1 missing: person=3",
        "  1 extra: person=2",
        "  1 different: person=1",
    ]
    assert "example.com" not in done.output
    assert store.load(0) == stored

    result = pair.verify("--repair")
    assert result["equal"]
    assert list(map(findings, result["repair"]["found"])) == [
        {"missing": [3], "extra": [2], "different": [1]}
    ]
    pair.source.run("UPDATE t SET age = 40, version = 9 WHERE id = 2")
    assert pair.run().found() == {}


def test_a_masked_key_is_never_shown_in_clear(pg):
    pg.source.run(f"{PEOPLE}; ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (email)")
    pg.wire().run()
    pg.wire("{tables: [{name: t}]}", "{type: mask, config: {fields: [{name: email, method: Hash}]}}")
    hashes = sorted(each for (each,) in pg.source.rows("SELECT encode(sha256(email::bytea), 'hex') FROM t"))
    assert pg.found() == {"missing": hashes, "extra": ["***"] * 3}
    assert "example.com" not in pg.command().output


@pytest.mark.parametrize(
    "wiring",
    [
        ["{tables: [{name: t}]}", "{type: compute, config: {fields: [{name: email, expr: md5(email)}]}}"],
        [
            "{tables: [{name: t}]}",
            """{type: sql, config: {query: 'SELECT * REPLACE (md5(email) AS email) FROM "in"'}}""",
        ],
        ["{query: 'SELECT md5(email) AS email FROM t', keys: [email]}"],
        [
            "{tables: [{name: t}]}",
            "{type: compute, requiredFields: [id], config: {fields: [{name: EMAIL, expr: md5(email)}]}}",
        ],
    ],
    ids=["compute", "sql", "query", "without-lineage"],
)
def test_nor_is_a_key_that_sql_hashes(pg, wiring):
    for database in (pg.source, pg.target):
        database.run(f"{PEOPLE}; ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (email)")
    pg.wire(*wiring, write="{table: t, mode: Upsert, keys: [email]}")
    hashes = sorted(each for (each,) in pg.source.rows("SELECT md5(email) FROM t"))
    assert pg.found() == {"missing": hashes, "extra": ["***"] * 3}


@pytest.mark.parametrize("system", ["postgres", "mysql"])
def test_scope_where_and_columns_bound_the_checksums(between, system):
    pair = between(system)
    pair.source.run(PEOPLE)
    pair.wire(
        "{tables: [{name: t, where: age > 18, excludeColumns: [ssn]}]}",
        "{type: select, config: {rename: [{from: age, to: years}]}}",
        write="{tables: [{source: t, table: everyone, scope: [{name: region, value: eu}]}]}",
    ).run()
    pair.target.run("INSERT INTO everyone (region, id) VALUES ('us', 1), ('us', 9)")
    table = pair.table()
    assert (table["verdict"], table["comparedBy"], table["rows"], table["rowsRead"]) == (
        "Equal",
        "Checksums",
        2,
        0,
    )
    pair.target.run(
        "UPDATE everyone SET years = 0 WHERE id = 3; INSERT INTO everyone (region, id) VALUES ('eu', 2)"
    )
    assert pair.found() == {"extra": [2], "different": [3]}


def test_rows_that_are_marked_as_deleted_do_not_count(pg):
    pg.source.run(PEOPLE)
    pg.wire("{tables: [{name: t, method: LogBased}]}", write="{deletes: Soft}").run()
    pg.source.run("DELETE FROM t WHERE id = 1")
    assert pg.run().found() == {}
    pg.target.run("UPDATE t SET _sdc_deleted_at = CASE WHEN id = 2 THEN now() END")
    slots = pg.source.rows("SELECT * FROM pg_replication_slots")
    assert pg.found() == {"missing": [2], "extra": [1]}
    assert [each[0] for each in pg.source.rows("SELECT * FROM pg_replication_slots")] == [
        each[0] for each in slots
    ]


@pytest.mark.parametrize("system", ["postgres", "mysql"])
def test_a_target_that_keeps_what_the_pipeline_hides_is_not_equal(between, system):
    pair = between(system)
    pair.source.run(PEOPLE)
    pair.wire("{tables: [{name: t, method: LogBased}]}").run()
    read = "{tables: [{name: t, method: LogBased, excludeColumns: [ssn]}]}"
    table = pair.wire(read, "{type: select, config: {drop: [EMAIL]}}").table()
    assert table["verdict"] == "Different"
    assert "has values of 'email', 'ssn'" in table["reason"]
    assert pair.verify("--repair")["equal"]
    assert "secret-" not in str(pair.target.rows("SELECT * FROM t"))
    # One that the database fills is the owner's, whatever its name.
    pair.target.run(
        "DROP TABLE t; CREATE TABLE t (id int, age int, version int, ssn int DEFAULT 0, email text)"
    )
    pair.target.run("INSERT INTO t (id, age, version) VALUES (1, 36, 1), (2, 12, 2), (3, 51, 3)")
    assert pair.found() == {}


def test_nor_is_one_with_an_unlisted_column_or_the_earlier_form_of_a_hidden_one(pg):
    pg.source.run(PEOPLE)
    pg.wire().run().target.run("ALTER TABLE t RENAME ssn TO ssn_20261225_0630")
    table = pg.wire("{tables: [{name: t, columns: [id, age, version]}]}").table()
    assert "has values of 'email', 'ssn_20261225_0630'" in table["reason"]


def test_repair_repeats_no_row_in_files_beside_the_replica(pg):
    pg.source.run(PEOPLE)
    lake = pg.folder / "lake"
    files = {"name": "lake", "type": "files.write", "inputs": ["in"], "config": {"path": str(lake)}}
    pg.wire("{tables: [{name: t, replicationKey: version}]}", more=[files]).run()
    pg.target.run("DELETE FROM t WHERE id = 1")
    message = pg.verify("--repair")["repair"]["message"]
    assert "would repeat the rows of public.t in the output of 'lake'" in message
    assert "Append" not in message
    shutil.rmtree(lake)
    pg.wire(
        "{tables: [{name: t, replicationKey: version}]}", more=[files], job="{resetTables: {public.t: a}}"
    ).run()
    assert pg.target.value("SELECT count(*) FROM t") == 3
    assert sum(len(each.read_text().splitlines()) for each in lake.rglob("*.jsonl")) == 3


def test_without_job_it_does_not_judge_by_other_parameters_than_the_jobs(pg):
    pg.source.run(PEOPLE)
    pg.wire("{tables: [{name: t, where: 'age > ${age}'}]}", job="{parameters: {age: 0}}")
    manifests = pg.folder / "copy.yaml"
    declared = "  parameters: [{name: age, default: 40}]\n  stages:"
    manifests.write_text(manifests.read_text().replace("  stages:", declared))
    pg.run()
    words = ["verify", str(pg.folder), "--repair"]
    done = invoke(*words)
    assert (done.exit_code, pg.target.value("SELECT count(*) FROM t")) == (1, 3)
    assert "sets 'age'. Give --job copy" in done.stderr
    assert invoke(*words, "--param", "age=0").exit_code == 0


def test_repair_erases_no_row_that_is_marked_as_deleted(pg):
    pg.source.run(f"{PEOPLE}; CREATE TABLE u (n int PRIMARY KEY); INSERT INTO u VALUES (1)")
    config = {"connection": "target", "schema": "s", "deletes": "Soft"}
    soft = {"name": "soft", "type": "postgres.write", "inputs": ["in"], "config": config}
    pg.wire("{tables: [{name: t}, {name: u}], method: LogBased}", more=[soft]).run()
    pg.source.run("DELETE FROM t WHERE id = 1")
    pg.run().target.run("DELETE FROM t WHERE id = 2; UPDATE u SET n = 2")
    repair = pg.verify("--repair")["repair"]
    assert (repair["done"], repair["tables"]) == (True, ["public.u"])
    assert "--reset-table public.t" in repair["message"]
    assert "Not repaired: a new load would erase" in pg.command("--repair").stdout
    assert pg.target.rows("SELECT id FROM s.t WHERE _sdc_deleted_at IS NOT NULL") == [(1,)]


def test_each_table_is_compared_where_its_route_leads(pg):
    pg.source.run(f"{PEOPLE}; CREATE TABLE u AS SELECT 1 AS n")
    pg.wire(
        "{tables: [{name: 'public.*'}]}",
        "{type: route, config: {lanes: [{name: small, where: \"_hr_table = 'public.u'\"}]}}",
        "{type: mask, inputs: [s0.default], "
        "config: {fields: [{table: public.t, name: ssn, method: Hidden}]}}",
        more=[
            "{name: other, type: postgres.write, inputs: [s0.small], config: {connection: target, schema: b}}"
        ],
    ).run()
    found = {each["target"]: (each["verdict"], each["comparedBy"]) for each in pg.verify()["tables"]}
    assert found == {"public.t": ("Equal", "Checksums"), "b.u": ("Equal", "Checksums")}


def test_a_lookup_a_query_and_records_that_fail(pg):
    pg.source.run(PEOPLE)
    pg.wire(
        "{query: 'SELECT id, age FROM t', keys: [id]}",
        "{type: lookup, config: {records: [{id: 1, team: red}, {id: 3, team: blue}], keys: [{field: id}], "
        "onMissing: Error}}",
        write="{table: t}",
        more=["{name: errors, type: files.write, inputs: ['*.errors'], config: {path: /dev/null/x}}"],
    )
    pg.target.run(
        "CREATE TABLE t (id int, age int, team text); INSERT INTO t VALUES (1, 36, 'red'), (3, 51, 'red')"
    )
    assert pg.found() == {"different": [3]}


def test_a_dated_load_is_compared_as_of_its_last_run(pg):
    pg.source.run(PEOPLE)
    pg.wire(write="{scope: [{name: day, value: '${run.date}'}]}").run()
    assert pg.found() == {}
    assert "give --state" in pg.table(state=False)["reason"]


def test_a_column_from_the_clock_is_left_out_and_the_table_is_not_called_equal(pg):
    pg.source.run(PEOPLE)
    pg.wire("{tables: [{name: t}]}", "{type: compute, config: {fields: [{name: seen, expr: now()}]}}").run()
    table = pg.table()
    assert (table["verdict"], findings(table)) == ("CannotJudge", {})
    assert "all columns were compared but 'seen'" in table["reason"]
    pg.target.run("UPDATE t SET age = 0 WHERE id = 1")
    assert pg.found() == {"different": [1]}


@pytest.mark.parametrize(
    ("stages", "options", "reason"),
    [
        (["{type: filter, config: {where: random() < 2}}"], {}, "the stage 's0' does depends on"),
        (["{type: dedupe, config: {keys: [age]}}"], {}, "the dedupe stage 's0'"),
        (
            ["{type: compute, config: {fields: [{name: number, expr: 'ssn::INT'}]}}"],
            {},
            "stage 's0': cannot evaluate",
        ),
        (
            ["""{type: sql, config: {query: 'SELECT max(id) AS id FROM "in"'}}"""],
            {"write": "{table: t, mode: Replace}"},
            "the sql stage 's0'",
        ),
        ([], {"write": "{mode: Append}"}, "mode Append"),
        ([], {"write": "{mode: Upsert, keys: [one]}", "read": "{tables: [{name: u}]}"}, "the same key"),
        (
            [],
            {"write": "{table: x, mode: Replace}", "read": "{tables: [{name: t}, {name: u}]}"},
            "the same table",
        ),
        ([], {"read": "{tables: [{name: t, where: 'ssn::int > 0'}]}"}, "invalid text representation"),
        ([], {"read": "{tables: [{name: gone}]}"}, "there is no table 'public.gone'"),
        (
            [],
            {"more": ["{name: f, type: files.write, inputs: [in], config: {path: out}}"]},
            "writes no table",
        ),
    ],
)
def test_what_is_not_proved_is_not_equal(pg, stages, options, reason):
    pg.source.run(f"{PEOPLE}; CREATE TABLE u AS SELECT 1 AS one, id FROM t")
    pg.target.run(PEOPLE)
    options = {"read": "{tables: [{name: t}]}", **options}
    result = pg.wire(options.pop("read"), *stages, **options).verify()
    assert result["tables"][-1]["verdict"] == "CannotJudge"
    assert reason in result["tables"][-1]["reason"]
    assert "secret-" not in str(result)


def test_repair_loads_only_what_differs_and_needs_the_offsets(pg):
    pg.source.run(f"{PEOPLE}; CREATE TABLE u (n int PRIMARY KEY); INSERT INTO u VALUES (1)")
    pg.wire("{tables: [{name: t}, {name: u}], method: LogBased, follow: true}")
    with pg.following():
        eventually(lambda: pg.target.columns("u"))
    pg.target.run("DELETE FROM t WHERE id = 1")
    untouched = pg.target.rows("SELECT xmin::text FROM u")
    repair = pg.verify("--repair", state=False)["repair"]
    assert not repair["done"]
    assert "headrace reset copy --table public.t" in repair["message"]
    result = pg.verify("--repair")
    assert (result["equal"], result["repair"]["tables"]) == (True, ["public.t"])
    assert pg.target.rows("SELECT xmin::text FROM u") == untouched


@pytest.mark.slow
def test_under_up_the_operator_repairs(pg):
    pg.source.run(PEOPLE)
    pg.wire("{tables: [{name: t, method: LogBased}], follow: true}")
    with subprocess.Popen([*HEADRACE, "up", pg.folder]) as up:
        try:
            eventually(lambda: pg.target.columns("t"))
            pg.target.run("DELETE FROM t WHERE id = 1")
            result = pg.verify("--repair")
        finally:
            up.terminate()
    assert (result["equal"], findings(result["repair"]["found"][0])) == (True, {"missing": [1]})


def test_usage_and_a_state_of_another_job(pg):
    pg.wire()
    assert pg.command("--wait", "soon").exit_code == 2
    done = pg.command("--state", pg.folder / "nowhere")
    assert (done.exit_code, done.stdout) == (1, "")
    assert "holds no state" in done.stderr
    assert not (pg.folder / "nowhere").exists()
