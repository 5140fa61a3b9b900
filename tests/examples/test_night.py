"""examples/night as docs/night.md goes through it. Only its ports and dbt's scratch folder are changed."""

import asyncio
import json
import os
import re
import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from headrace.api.kinds import parse
from headrace.api.resource import Key
from headrace.operations.client import Where, open_client
from tests.support import ROOT
from tests.support.command import HEADRACE, headrace
from tests.support.dbt import path_with_dbt
from tests.support.git import Repository
from tests.support.postgres import PASSWORD, postgres_server
from tests.support.servers import free_port, serving
from tests.support.waiting import eventually

pytestmark = [pytest.mark.server("postgres"), pytest.mark.slow]

DAY = timedelta(days=1)
MART = "SELECT placed_on, revenue, tickets FROM analytics.days ORDER BY 1"
FROM_THE_SOURCES = """
SELECT placed_on, sum(total), sum((SELECT count(*) FROM json_array_elements($${}$$) t
                                   WHERE (t ->> 'order_id')::bigint = orders.id))
FROM orders GROUP BY 1 ORDER BY 1
"""


@contextmanager
def following(repository, env):
    command = [*HEADRACE, "up", repository.url, "--path=manifests", "--env-secrets", "--no-web"]
    log = repository.tree.parent / "up.log"
    with log.open("w") as output:
        process = subprocess.Popen(command, cwd=repository.tree, env=env, stdout=output, stderr=output)
    try:
        eventually(lambda: "applied" in log.read_text(), 120)
        yield
    finally:
        process.terminate()
        process.wait(60)
        print(log.read_text())
    assert "Traceback" not in log.read_text()


async def status_of(folder, name):
    async with open_client(Where(folder)) as target:
        return (await target.store.get(Key("Job", "default", name))).get("status", {})


async def backdate(folder, name, since):
    """As if the schedule had been set then, and `up` had been down ever since."""
    async with open_client(Where(folder)) as target:
        job = await target.store.get(key := Key("Job", "default", name))
        job["status"]["schedule"]["since"] = f"{since:%Y-%m-%dT%H:%M:%SZ}"
        await target.store.write_status(key, job["metadata"]["uid"], job["status"])


def latest_tick():
    """That of 01:00 UTC. If the next would come during the test, it waits for that."""
    tick = (datetime.now(UTC) - timedelta(minutes=50)).replace(hour=1, minute=0, second=0, microsecond=0)
    time.sleep(max((tick - datetime.now(UTC)).total_seconds(), 0))
    return tick


def test_a_night_is_lost_repaired_and_backfilled_without_a_commit(tmp_path):
    tick, port, repository = latest_tick(), free_port(), Repository.create(tmp_path / "night.git")
    folder = shutil.copytree(ROOT / "examples/night", repository.tree, dirs_exist_ok=True)
    secrets = {"POSTGRES_PASSWORD": PASSWORD, "HELPDESK_SECRET": "helpdesk-secret-1"}
    env, state = os.environ | secrets | {"PATH": path_with_dbt()}, ("--state", folder)

    def status(name):
        return asyncio.run(status_of(folder, name))

    def phases(name):
        return [run["phase"] for run in status(name).get("runs", [])]

    def history(name):
        return json.loads(headrace("history", f"job/{name}", "-o", "json", *state).stdout)

    with (
        postgres_server() as server,
        serving([sys.executable, folder / "helpdesk.py", port], port, tmp_path / "helpdesk.log", env=env),
    ):
        shop, warehouse = server.database("shop"), server.database("warehouse")
        shop.run((folder / "shop.sql").read_text())
        # Before 01:00, today's night is yet to come.
        shop.run(f"DELETE FROM orders WHERE placed_on >= '{tick.date()}'")
        expected = shop.rows(FROM_THE_SOURCES.format((folder / "tickets.json").read_text()))
        local = {"5432": server.port, "8099": port, "/tmp/dbt-marts": folder / "dbt/target"}
        for file in (folder / "manifests").iterdir():
            file.write_text(re.sub("|".join(local), lambda found: str(local[found[0]]), file.read_text()))
        headrace("validate", folder / "manifests", "--strict")
        commit = repository.push({})

        (folder / "tickets.json").rename(folder / "away.json")
        with following(repository, env):
            for name in ("orders", "tickets"):
                eventually(lambda name=name: "first tick" in json.dumps(status(name)))
                asyncio.run(backdate(folder, name, tick - 3.5 * DAY))
            eventually(lambda: (phases("orders"), phases("tickets")) == (["Succeeded"], ["Failed"]), 240)
            eventually(lambda: "waiting for a success of tickets" in json.dumps(status("marts")))
            assert phases("marts") == []

            (folder / "away.json").rename(folder / "tickets.json")
            headrace("rerun", "tickets", *state)
            eventually(lambda: phases("marts") == ["Succeeded"], 240)
            assert warehouse.rows(MART) == expected[-1:]

            (warning,) = status("orders")["warnings"]
            headrace(*re.search("`headrace (.*)`", warning)[1].split(), "--downstream", *state)
            assert warehouse.rows(MART) == expected and len(expected) >= 3
            eventually(lambda: not status("orders").get("warnings"))
            assert (phases("marts"), status("marts").get("warnings", [])) == (["Succeeded"] * 2, [])

        runs = history("orders")
        assert Counter(run["trigger"] for run in runs) == {"Schedule": 1, "Backfill": 3}
        assert sorted(run["date"] for run in runs) == [str((tick - n * DAY).date()) for n in (3, 2, 1, 0)]
        assert {run["commit"]["id"] for run in runs} == {commit}
        assert {run["date"] for run in history("marts")} == {str(tick.date())}

    options = ("--jobs", folder / "manifests", "--project-dir", "dbt", "--out", tmp_path / "imported")
    headrace("import", "dbt", folder / "dbt/target/manifest.json", *options)
    written = (tmp_path / "imported/job-marts.yaml", ROOT / "examples/night/manifests/job-marts.yaml")
    imported, example = (parse(yaml.safe_load(each.read_text())).spec for each in written)
    assert imported == example
