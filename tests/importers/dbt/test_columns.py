"""The columns that an import finds in SQL, held against those that PostgreSQL says a view depends on."""

import json

import pytest
import yaml

from tests.importers.imported import Imported
from tests.support.command import headrace
from tests.support.manifests import manifest

TABLES = """
CREATE SCHEMA raw; CREATE SCHEMA marts;
CREATE TABLE raw.o (id int, c_id int, total int, status text, tags text[], day date, spare int);
CREATE TABLE raw.c (id int, "Name" text, country text, boss int, unused int);
"""
DEPENDED_ON = """
SELECT DISTINCT relname::text, attname::text FROM pg_depend
JOIN pg_class ON pg_class.oid = refobjid JOIN pg_attribute ON attrelid = refobjid AND attnum = refobjsubid
WHERE classid = 'pg_rewrite'::regclass AND relnamespace = 'raw'::regnamespace
"""
OF_ORDERS = {"nodes": ["source.p.raw.o"]}


def model(code, **fields):
    return {"resource_type": "model", "compiled_code": code, "config": {"materialized": "view"}} | fields


def written(tmp_path, version=12, **models):
    def placed(name, schema, **fields):
        return {
            "name": name,
            "schema": schema,
            "database": "db",
            "relation_name": f"db.{schema}.{name}",
        } | fields

    document = {
        "metadata": {
            "dbt_schema_version": f"https://schemas.getdbt.com/dbt/manifest/v{version}.json",
            "adapter_type": "postgres",
            "project_name": "p",
            "env": {"TOKEN": "hunter22"},
        },
        "sources": {f"source.p.raw.{name}": placed(name, "raw", resource_type="source") for name in "oc"},
        "nodes": {f"model.p.{name}": placed(name, "marts", **each) for name, each in models.items()},
    }
    (tmp_path / "manifest.json").write_text(json.dumps(document))
    return tmp_path / "manifest.json"


def imported(tmp_path, *arguments, code=0, **models):
    return Imported.by("dbt", written(tmp_path, **models), *arguments, code=code)


def needed(result):
    """With `*` where a read has no columns."""
    reads = result.spec("job-p")["task"].get("reads", [])
    return {(each["table"], name) for each in reads for name in each.get("columns", "*")}


@pytest.mark.server("postgres")
@pytest.mark.parametrize(
    "query",
    [
        "select ID, sum(Total) as spare from raw.o where status = 'x' group by 1 order by spare",
        'select x."Name", o.total from raw.o join raw.c x on x.id = o.c_id',
        "with a as (select id, total as spare from raw.o), b as (select id from a) select * from b",
        "with c as (select status as country from raw.o) select country from c",
        "select id, c.country from raw.o join raw.c using (id)",
        "select total from raw.o where c_id in (select boss from raw.c)",
        "select total from raw.o where exists (select 1 from raw.c where c.boss = o.c_id)",
        "select (select max(boss) from raw.c where c.id = o.c_id) as m from raw.o",
        "select tag from raw.o, unnest(tags) as tag",
        "select l.n from raw.o, lateral (select count(*) as n from raw.c where c.id = o.c_id) l",
        "select id from raw.o union all select boss from raw.c order by id",
        "select distinct on (day) id from raw.o order by day, total",
        "select rank() over w as r from raw.o window w as (partition by status order by day)",
        "select sum(total) filter (where status = 'x') as s from raw.o having max(day) > now()",
        "select max(id) as status from raw.o group by status",
        "select max(id) as m, 1 as status from raw.o group by status",
        "select total as status from raw.o group by total, status",
        "select total + 1 as more from raw.o group by more",
        "select o.total from (raw.o join raw.c on c.id = o.c_id) join raw.c b on b.id = c.boss",
        "select v.k, total from raw.o join (values (1)) v(k) on k = id; -- done",
        "with recursive t(n) as (select id from raw.c union select c.id from raw.c join t on boss = n) "
        "select n from t",
    ],
)
def test_it_finds_the_columns_that_postgresql_depends_on(tmp_path, postgres, query):
    with postgres.connect(autocommit=False) as connection:
        connection.execute(f"{TABLES} CREATE VIEW marts.m AS {query}")
        expected = set(connection.execute(DEPENDED_ON).fetchall())
        connection.rollback()
    assert needed(imported(tmp_path, m=model(query))) == expected


def test_a_star_passes_on_the_needs_of_those_after_it_also_without_ref(tmp_path):
    result = imported(
        tmp_path,
        first=model("with s as (select b.* from marts.b b) select total from s"),
        second=model("select id from db.marts.b", depends_on={"nodes": ["model.p.b"]}),
        b=model("select *, 1 as made from db.marts.a where day > now()", depends_on={"nodes": ["model.p.a"]}),
        a=model("select * from raw.o"),
        off=model("select spare from raw.o", config={"enabled": False}),
    )
    (read,) = result.spec("job-p")["task"]["reads"]
    users = {each["column"]: each["usedBy"] for each in read["columnUsers"]}
    assert users == {"total": ["first"], "id": ["second"], "day": ["b"]}


def incremental(raw, compiled="select id from raw.o"):
    return model(compiled, raw_code=raw, config={"materialized": "incremental"}, depends_on=OF_ORDERS)


@pytest.mark.parametrize(
    ("unresolved", "reason"),
    [
        (model("select total from raw.o, raw.c"), "'total' may be a column of several tables"),
        (
            model("select o.id from raw.o where exists (select 1 from raw.c where day > now())"),
            "'day' may be",
        ),
        (model("select to_json(o) as j from raw.o"), "whole row"),
        (model("select count(o.*) as n from raw.o"), "whole row"),
        (model("select 1 as n from raw.o natural join raw.c"), "NATURAL"),
        (model("select * from raw.o union select * from raw.o"), "set operation"),
        (model("select distinct * from raw.o"), "DISTINCT"),
        (model("select a from raw.o t(a)"), "position"),
        (model("select 'hunter22' from from (", depends_on=OF_ORDERS), "cannot be parsed at line 1"),
        (model("call f('hunter22')", depends_on=OF_ORDERS), "not a query"),
        (model("select " + "(" * 3000, depends_on=OF_ORDERS), "its SQL"),
        (model("def model(dbt): 'hunter22'", language="python", depends_on=OF_ORDERS), "Python"),
        (model(None, depends_on=OF_ORDERS), "dbt compile"),
        (model("select 1 as n", depends_on=OF_ORDERS), "does not name"),
        (model("select 1 as n", config={"post-hook": [{"sql": "select day from raw.o"}]}), "hook"),
        (model("select 1 as n", config={"pre-hook": [{"sql": "select day from {{ var('t') }}"}]}), "hook"),
        (model("select 1 as n", raw_code="{% set r = run_query('select day from raw.o') %}"), "run_query"),
        (
            model("select 1 as n", raw_code="{% call statement('x') %} table {{ source('raw', 'o') }}"),
            "statement",
        ),
        (model("delete from raw.o where day > now()", resource_type="operation"), "not a query"),
        (incremental("", "select * from raw.o"), "a table that it keeps"),
        (incremental("{{ f() }} {% if is_incremental() %} where day > 1 {% endif %}"), "first run"),
        (incremental("{{ f() }} {% if is_incremental() %} a {% else %} b {% endif %}"), "one side"),
    ],
)
def test_what_cannot_be_resolved_is_unknown_and_the_rest_stays_protected(tmp_path, unresolved, reason):
    result = imported(tmp_path, code=3, m=unresolved, other=model("select status from raw.o"))
    assert needed(result) >= {("o", "*"), ("o", "status")}
    assert any(each.startswith("m: ") and reason in each for each in result.said("gaps"))
    assert "hunter22" not in json.dumps([result.report, result.spec("job-p")])


def test_a_column_that_one_table_is_known_to_have_is_not_ambiguous(tmp_path):
    joined = model("select total from raw.o join raw.c on c.id = c_id")
    result = imported(tmp_path, m=joined, other=model("select total, c_id from raw.o"))
    assert needed(result) == {("o", "total"), ("o", "c_id"), ("c", "id")}


def test_sql_in_a_macro_and_the_options_of_a_source_count_and_a_grant_does_not(tmp_path):
    granting = model("select id from raw.o", config={"post-hook": [{"sql": "grant select on raw.o to x"}]})
    path = written(tmp_path, m=granting, n=model("select 1 as n", depends_on={"macros": ["macro.p.f"]}))
    document = json.loads(path.read_text())
    document["macros"] = {"macro.p.f": {"macro_sql": "{{ run_query('select x from raw.undeclared') }}"}}
    document["sources"]["source.p.raw.o"] |= {"config": {"event_time": "day"}, "loaded_at_field": "at::date"}
    path.write_text(json.dumps(document))
    found = needed(Imported.by("dbt", path, code=3))
    assert found == {("o", "id"), ("o", "day"), ("o", "at"), ("undeclared", "*")}


def test_a_last_model_that_ends_in_a_star_may_need_any_column(tmp_path):
    result = imported(tmp_path, m=model("select * from raw.o", config={"unique_key": "id"}))
    assert needed(result) == {("o", "id"), ("o", "*")}
    assert any("every column of raw.o" in each for each in result.said("notes"))


@pytest.mark.parametrize(
    ("version", "node", "said"),
    [
        (12, model(None), "run `dbt compile`"),
        (6, model("select 1"), "version v6"),
        (13, model("select 1"), "version v13"),
        (12, model(["hunter22"]), "nodes/model.p.m/compiled_code"),
    ],
)
def test_a_manifest_that_cannot_be_read_is_refused_by_name(tmp_path, version, node, said):
    path = written(tmp_path, version, m=node)
    output = headrace("import", "dbt", path, "--out", tmp_path / "out", code=1).output
    assert said in output and "hunter22" not in output and not (tmp_path / "out").exists()


def test_another_database_needs_a_connection_of_its_own(tmp_path):
    elsewhere = model("select id from lake.raw.o")
    assert "--database lake=CONNECTION" in imported(tmp_path, code=3, m=elsewhere).said("gaps")[0]
    result = imported(tmp_path, "--database", "lake=far", "--force", m=elsewhere)
    assert result.spec("job-p")["task"]["reads"][0]["connection"] == "far"


def test_a_scheduled_task_is_told_to_follow_its_writer_and_jobs_finds_that(tmp_path):
    def writing(name, table):
        task = {"image": "x", "writes": [{"connection": "warehouse", "schema": "raw", "table": table}]}
        return manifest("Job", name, {"task": task, "schedule": {"cron": "0 1 * * *"}})

    config = {"host": "localhost", "database": "db", "user": "u"}
    warehouse = manifest("Connection", "warehouse", {"type": "postgres", "config": config})
    (folder := tmp_path / "manifests").mkdir()
    (folder / "load.yaml").write_text(
        yaml.safe_dump_all([warehouse, writing("load", "o"), writing("x", "c")])
    )
    reading = model("select id from raw.o")
    imported(tmp_path, "--schedule", "0 2 * * *", m=reading)
    assert "Add 'load' to after" in headrace("validate", folder).output
    assert imported(tmp_path, "--jobs", folder, "--force", m=reading).spec("job-p")["after"] == ["load"]
