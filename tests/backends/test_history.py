"""Pages of history in both back ends, and the commands that read them."""

import asyncio
import json
from contextlib import suppress
from datetime import timedelta
from itertools import count

import pytest

from headrace.api.history import DatasetCount, FileList, Load, RunRecord, RunVersion
from headrace.api.job import Job, Records
from headrace.api.kinds import KINDS
from headrace.control import history
from headrace.control.history import Pages
from headrace.control.loop import metrics
from headrace.control.ports import RefusedError
from headrace.operations.client import NamespaceClient
from headrace.operations.history import runs_of
from tests.support.backends import NOW
from tests.support.folder import Folder
from tests.support.manifests import job, pipeline
from tests.support.replicas import Operator
from tests.support.waiting import eventually, until


def record(number, **fields):
    """A night of 20 tables and 100 files."""
    started = NOW - timedelta(days=2000 - number)
    load = Load(
        datasets=[
            DatasetCount(stage="in", action="Read", table=f"shop.t{n}", records=n * number) for n in range(20)
        ],
        files=[FileList(stage="in", action="Read", paths=[f"in/{started:%F}/{n}.csv" for n in range(100)])],
    )
    run = {"id": f"r{number}", "trigger": "Schedule", "phase": "Succeeded", "finished_at": started}
    return RunRecord(job="a", started_at=started, records=Records.of(number), load=load, **run | fields)


async def created(end, **spec):
    body = job("a", **spec)
    body["metadata"]["namespace"] = end.namespace
    return Job.model_validate(await end.store.create(body))


async def test_400_runs_fit_and_an_idle_job_causes_no_write_and_no_larger_list(kube, kubernetes, monkeypatch):
    store = kubernetes.store
    kube.apply(pipeline())
    owner = await created(kubernetes, schedule={"cron": "0 0 29 2 *"})

    async def listed():
        return json.dumps([await store.list(kind, kube.name) for kind in KINDS])

    async with Operator(kubernetes) as operator:
        await operator.reports("a", "Scheduled")
        await operator.rests()
        before, pages = await listed(), Pages(store, owner, "runs")
        for start in range(0, 480, 5):
            await pages.write([record(number) for number in range(start, start + 5)])
        stored = await store.list("RunHistory", kube.name)
        writes, asked = [each.value for each in metrics.WRITES.collect()[0].samples], []
        for method in ("get", "list"):
            ask = getattr(store, method)
            monkeypatch.setattr(store, method, lambda *what, ask=ask: asked.append(what) or ask(*what))

        await operator.controller.relist()
        operator.controller.reconsider()
        await operator.rests()

        assert asked and "RunHistory" not in str(asked)
        assert [each.value for each in metrics.WRITES.collect()[0].samples] == writes
        assert (await listed(), await store.list("RunHistory", kube.name)) == (before, stored)
    runs = await runs_of(NamespaceClient(store, kubernetes.logs, kube.name, kube.name), owner)
    assert 400 < len(runs) <= 435 and runs == [record(number) for number in range(480 - len(runs), 480)]
    assert len(json.dumps(stored)) < 400_000

    await store.delete(owner.key, owner.metadata.uid)
    await until(lambda: not kube.list("runhistories", None))


async def test_a_write_that_is_cut_short_anywhere_loses_and_doubles_no_run(embedded, monkeypatch):
    monkeypatch.setattr(history, "RUNS_KEPT", 8)
    monkeypatch.setattr(history, "_RUNS_A_PAGE", 3)
    monkeypatch.setattr(history, "_RUNS_STAYING", 1)
    store, owner, lives = embedded.store, await created(embedded), [0]

    def mortal(write):
        async def dying(*arguments):
            await write(*arguments)
            lives[0] -= 1
            if not lives[0]:
                raise RefusedError("killed")

        return dying

    for method in ("create", "replace", "delete"):
        monkeypatch.setattr(store, method, mortal(getattr(store, method)))
    pages = Pages(store, owner, "runs")
    for number in range(30):
        for lives[0] in count(1):
            with suppress(RefusedError):
                await pages.write([record(number, engines=1, last_epoch=1, versions=[RunVersion(version=1)])])
                break
            assert {each.id for each in await pages.read()} >= {f"r{n}" for n in range(number)[-8:]}
    lives[0] = -1
    # As when a failed backfill is resumed long after.
    await pages.write([record(24, message="again")])

    runs = await pages.read()
    assert [each.id for each in runs] == [f"r{n}" for n in range(30 - len(runs), 30)] and 8 < len(runs) < 13
    assert {(each.engines, len(each.versions)) for each in runs} == {(1, 1)} and runs[-6].message == "again"
    assert sum(each["spec"]["runs"] for each in await store.list("RunHistory")) == len(runs)
    await store.delete(owner.key, owner.metadata.uid)
    assert await store.list("RunHistory") == []


@pytest.mark.parametrize("trouble", ["refuses", "hangs"])
async def test_trouble_with_history_stops_no_run_and_it_is_stored_later(embedded, monkeypatch, trouble):
    store, get = embedded.store, embedded.store.get

    async def troubled(key):
        if key.kind == "RunHistory":
            if trouble == "hangs":
                await asyncio.Event().wait()
            raise RefusedError("forbidden")
        return await get(key)

    monkeypatch.setattr(history, "_PATIENCE_SECONDS", 0.05)
    monkeypatch.setattr(history, "_RETRY_SECONDS", 0.2)
    monkeypatch.setattr(store, "get", troubled)
    await store.create(pipeline())
    owner = await created(embedded)
    async with Operator(embedded) as operator:
        await operator.reports("a", "Succeeded")
        assert await store.list("RunHistory") == []
        monkeypatch.setattr(store, "get", get)
        await until(lambda: store._database.all("RunHistory"))

    (run,) = await Pages(store, owner, "runs").read()
    assert (run.phase, run.engines, run.versions[0].version) == ("Succeeded", 1, 1)
    assert run.load.datasets[0].records == run.records.in_ > 0


def test_history_and_logs_of_runs_and_backfills_under_up(tmp_path):
    folder = Folder(tmp_path)
    folder.write(reads={"read": "All"}, writes={"path": "out/${run.date}", "mode": "Replace"})
    folder.land(1, 2)
    with folder.up():
        folder.await_reason("Succeeded")
        folder.command("backfill", "copy", "--from", "2026-01-05", "--to", "2026-01-05")
        folder.land(3)
        folder.command("rerun", "copy")
        eventually(lambda: [each["phase"] for each in folder.status()["runs"]] == ["Succeeded"] * 2)

    first, backfill, last = folder.json("history", "job/copy")
    assert [each["records"]["in"] for each in (first, backfill, last)] == [2, 2, 3]
    assert (backfill["job"], backfill["date"], backfill["phase"]) == (
        "copy-backfill-20260105",
        "2026-01-05",
        "Succeeded",
    )
    assert folder.json("history", "job/copy", "--run", last["id"]) == last and last["complete"]
    paths = [f"in/{number}.jsonl" for number in (1, 2, 3)]
    assert last["files"][0] == {"stage": "numbers", "action": "Read", "paths": paths, "leftOut": 0}
    assert f"copy-backfill-20260105/{backfill['id']}" in folder.command("history", "job/copy").stdout
    assert "  in/1.jsonl" in folder.command("history", "job/copy", "--run", f"copy/{first['id']}").stdout

    log = folder.command("logs", "copy", "--run", f"copy/{first['id']}").stdout
    assert first["id"] in log and last["id"] not in log
    gone = folder.command("logs", "copy", "--run", f"{backfill['job']}/{backfill['id']}", code=1)
    assert "is gone" in gone.stderr and "2026-01-05" in gone.stdout
    assert "has no run 'nope'" in folder.command("history", "job/copy", "--run", "nope", code=1).stderr
