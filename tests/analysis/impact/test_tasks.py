"""A task is in the graph by what it says that it reads and writes, and its columns are protected."""

import json
from datetime import timedelta

import pytest
import yaml

from tests.analysis.impact.builders import (
    LAKE,
    columns,
    compute,
    convert,
    findings,
    job,
    manifest,
    mask,
    read,
    rename,
    stage,
    verdicts,
    where,
    write,
)
from tests.analysis.impact.shop import writer
from tests.support.command import headrace

USERS = {"usedBy": ["days", "revenue"], "columnUsers": [{"column": "total", "usedBy": ["revenue"]}]}


def a(*stages, to="orders"):
    return job("a", read("raw", columns=columns(id="INT", total="INT", note="VARCHAR")), *stages, write(to))


def task(*needed, path="orders", to="marts", image="dbt:1", **more):
    reads = [{"connection": "lake", "path": path, "columns": list(needed), **more}]
    spec = {"image": image, "reads": reads, "writes": [{"connection": "lake", "path": to}]}
    return [manifest("Job", "t", {"task": spec})]


def drop(name):
    return stage("select", drop=[name])


def breaking(before, after):
    return {each.name for each in findings(before, after) if each.blocks}


@pytest.mark.parametrize(
    ("edit", "told"),
    [
        (a(drop("total")), "t (task) uses 'total' for revenue"),
        (a(drop("id")), "t (task) uses 'id' for days, revenue"),
        (a(rename("total", "amount")), "t (task) uses 'total' for revenue"),
        (a(convert(total="VARCHAR")), "t (task) uses 'total' for revenue"),
        (a(convert(total="DOUBLE")), "t (task) uses 'total' for revenue"),
        (a(compute(total="0")), "t (task) needs the values of 'total' for revenue"),
        (a(to="elsewhere"), "t (task) reads it for days, revenue"),
        ([], "t (task) reads it for days, revenue"),
        (a(drop("note")), None),
        (a(convert(total="BIGINT")), None),
        (a(compute(more="1")), None),
    ],
)
def test_a_change_is_breaking_for_exactly_those_that_need_the_column(edit, told):
    t = task("id", "TOTAL", **USERS)
    found = findings([a(), t], [edit, t])
    assert [(x.severity, *map(str, x.affected)) for x in found] == ([("Breaking", told)] if told else [])


@pytest.mark.parametrize("edit", [drop("note"), convert(note="INT")])
def test_a_read_without_columns_is_unknown(edit):
    t = task(usedBy=["script"])
    (found,) = findings([a(), t], [a(edit), t])
    assert (found.severity, found.column) == ("Unknown", "note") and "for script" in str(found)


def test_an_edit_of_the_task_in_the_same_push_counts():
    before = [a(), task("total")]
    assert not breaking(before, [a(rename("total", "amount")), task("amount")])
    assert not breaking(before, [a(drop("total"))])
    assert breaking(before, [a(drop("note")), task("note")]) == {"a:drop:note"}


def test_what_a_task_writes_has_a_writer_and_unknown_columns():
    b = job("b", read("marts"), where("revenue > 0"), write("report"))
    assert verdicts([task(), b], [task(to="other"), b]) == {"t:stop:lake/marts": ["b"]}
    assert verdicts([task(), b], [task(image="dbt:2"), b]) == {"UnknownColumns": ["b"]}


def test_a_task_is_unknown_code_to_a_mask():
    masking = job("a", read("raw"), mask("email"), write("orders"))
    assert breaking([masking], [task(path="raw", to="orders")]) == {"t:unmask:email"}
    assert breaking([masking, task()], [masking, task(path="raw")]) == {"t:unmask:email"}
    assert not breaking([masking, task()], [masking, task(image="dbt:2")])
    after_it = job("b", read("marts"), mask("email"), write("report"))
    assert breaking([task(), after_it], [task(image="dbt:2"), after_it]) == {"t:unmask:email"}
    assert not breaking([task(), after_it], [task("id"), after_it])


def test_the_operator_holds_a_writer_back_until_the_task_follows(shop):
    shop.delete("Job", "b")
    shop.apply("Job", "t", task("total", **USERS)[0]["spec"])
    shop.deploy("a", writer("amount"))
    assert shop.ready("a") == ("Stalled", "BreakingChange")
    assert "t (task) uses 'total' for revenue" in shop.message("a")
    shop.apply("Job", "t", task("amount")[0]["spec"])
    shop.come_to_rest()
    assert shop.status("a").version == 2


def test_graph_and_plan_show_a_task(tmp_path):
    for name, image in (("old", "dbt:1"), ("new", "dbt:2")):
        (tmp_path / name).mkdir()
        (tmp_path / name / "all.yaml").write_text(yaml.safe_dump_all([LAKE, *a(), *task(image=image)]))
    edges = json.loads(headrace("graph", tmp_path / "new", "-o", "json").stdout)["edges"]
    assert {(each["from"], each["to"]) for each in edges if "job/t" in each.values()} == {
        ("volume://lake/orders", "job/t"),
        ("job/t", "volume://lake/marts"),
    }
    planned = headrace("plan", tmp_path / "new", "--base", tmp_path / "old").stdout
    assert "takes the change at its next run" in planned


def test_a_replica_keeps_the_tables_and_columns_that_a_task_reads():
    def database(name):
        config = {"host": "localhost", "database": name, "user": "u"}
        return manifest("Connection", name, {"type": "postgres", "config": config})

    def namespace(*tables):
        origin = stage("postgres.read", connection="shop", tables=list(tables))
        reads = [{"connection": "dwh", "schema": "raw", "table": "orders", "columns": ["total"]}]
        return [
            [
                database("shop"),
                database("dwh"),
                manifest("Job", "t", {"task": {"image": "x", "reads": reads}}),
            ],
            job("a", origin, stage("postgres.write", connection="dwh", schema="raw")),
        ]

    orders, items = {"name": "orders"}, {"name": "items"}
    before = namespace(orders, items)
    assert not breaking(before, namespace(orders, items | {"excludeColumns": ["total"]}))
    assert breaking(before, namespace(orders | {"excludeColumns": ["total"]}, items)) == {"a:drop:total"}
    assert breaking(before, namespace(items)) == {"a:stop:localhost:5432/dwh.raw.orders"}


def test_a_topology_and_a_late_task_s_sla_know_what_it_writes(shop):
    shop.apply("Job", "t", task("total")[0]["spec"] | {"schedule": {"cron": "0 0 1 1 *"}})
    shop.apply("Topology", "all", {"jobs": ["a", "t"]})
    shop.apply("DataSLA", "fresh", {"job": "t", "metric": "Freshness", "max": 60})
    shop.come_to_rest()
    shop.reconcile("Topology", "all")
    shop.reconcile("DataSLA", "fresh")
    shop.now += timedelta(minutes=10)
    shop.reconcile("DataSLA", "fresh")
    edges = {(each.from_, each.to) for each in shop.status("all", "Topology").edges}
    assert edges >= {("volume://lake/orders", "job/t"), ("job/t", "volume://lake/marts")}
    status = shop.status("fresh", "DataSLA")
    assert status.cause == "job/a" and {"job/t", "volume://lake/marts"} <= set(status.impact)
