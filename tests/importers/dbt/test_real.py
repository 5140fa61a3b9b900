"""The real dbt compiles a project, and builds it on PostgreSQL as the task that the import wrote."""

import json
import os
import shutil

import psycopg
import pytest
import yaml

from tests.importers.imported import Imported
from tests.support.command import as_process, headrace
from tests.support.dbt import NO_TRACKING, SOURCES, dbt, path_with_dbt, write_project
from tests.support.manifests import job, manifest
from tests.support.postgres import PASSWORD

pytestmark = [pytest.mark.server("postgres"), pytest.mark.slow]

ORDERS = [
    {"id": id_, "customer_id": 7, "total": total, "status": status, "note": "none"}
    for id_, total, status in ((1, 10, "paid"), (2, 5, "paid"), (3, 99, "cancelled"))
]
OTHER_ROWS = """
INSERT INTO raw."Customers" VALUES (7, 'A', 'NZ', '2026-01-01', NULL);
INSERT INTO raw.payments VALUES (1, 10, 'card', 'r1', NULL);
"""


def write_load(folder, database, *dropped):
    days = [{"name": name, "expr": "DATE '2026-01-01'"} for name in ("placed_at", "synced_at")]
    into = {"connection": "warehouse", "schema": "raw", "table": "orders"}
    stages = [
        {"name": "in", "type": "inline", "config": {"records": ORDERS}},
        {"name": "dated", "type": "compute", "inputs": ["in"], "config": {"fields": days}},
        *(
            [{"name": "less", "type": "select", "inputs": ["dated"], "config": {"drop": list(dropped)}}]
            * bool(dropped)
        ),
    ]
    stages.append({"name": "out", "type": "postgres.write", "inputs": [stages[-1]["name"]], "config": into})
    connection = manifest("Connection", "warehouse", database.spec())
    folder.mkdir(exist_ok=True)
    bodies = [connection, manifest("Pipeline", "load", {"stages": stages}), job("load", "load")]
    (folder / "load.yaml").write_text(yaml.safe_dump_all(bodies))


def users_by_postgresql(database, project):
    """Drops each column in turn, and sees which of the queries then fail."""
    nodes = json.loads((project / "target/manifest.json").read_text())["nodes"].values()
    queries = {each["name"]: each["compiled_code"] for each in nodes}
    found = {}
    for table in ("orders", "Customers", "payments"):
        for column in database.columns(f'raw."{table}"'):
            with database.connect(autocommit=False) as connection:
                connection.execute(f'ALTER TABLE raw."{table}" DROP COLUMN "{column}" CASCADE')
                connection.execute(f"CREATE OR REPLACE VIEW analytics.stg_orders AS {queries['stg_orders']}")
                for name, query in queries.items():
                    try:
                        with connection.transaction():
                            connection.execute(query)
                    except psycopg.errors.UndefinedColumn:
                        found.setdefault((table, column), set()).add(name)
                connection.rollback()
    return found


def test_a_project_is_imported_runs_after_its_load_and_is_protected(tmp_path, server):
    database, folder = server.database(), tmp_path / "manifests"
    database.run(SOURCES + OTHER_ROWS)
    project = write_project(tmp_path / "project")
    dbt(project, database, "compile")
    write_load(folder, database)
    shutil.copy(project / "target/manifest.json", tmp_path)
    result = Imported.by("dbt", tmp_path / "manifest.json", "--jobs", folder, "--project-dir", project)
    spec = result.spec("job-shop")
    assert spec["after"] == ["load"]

    built = tmp_path / "built"
    env = {"DBT_TARGET_PATH": str(built), "DBT_LOG_PATH": str(built), **NO_TRACKING}
    spec["task"]["env"] = [{"name": name, "value": value} for name, value in env.items()]
    (folder / "job-shop.yaml").write_text(yaml.safe_dump(manifest("Job", "shop", spec)))
    outside = os.environ | {"PATH": path_with_dbt(), "POSTGRES_PASSWORD": PASSWORD}
    as_process("up", folder, "--once", "--env-secrets", code=0, env=outside, timeout=300)
    assert database.rows("SELECT * FROM analytics.revenue") == [("NZ", "A", 15, 10)]

    # Now that its table is there, the incremental model is compiled with its other branch.
    dbt(project, database, "compile")
    found = {}
    for read in spec["task"]["reads"]:
        own = {each["column"]: each["usedBy"] for each in read.get("columnUsers", ())}
        found |= {(read["table"], name): set(own.get(name, read["usedBy"])) for name in read["columns"]}
    assert found == users_by_postgresql(database, project)

    changed = shutil.copytree(folder, tmp_path / "changed", ignore=shutil.ignore_patterns(".*"))
    write_load(changed, database, "note")
    headrace("plan", changed, "--base", folder)
    write_load(changed, database, "synced_at")
    refused = headrace("plan", changed, "--base", folder, code=1).stdout
    assert "uses 'synced_at' for order_days" in refused and "revenue" not in refused
