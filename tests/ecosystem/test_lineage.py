"""OpenLineage events."""

import asyncio
import copy
import json
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from headrace.analysis.lineage import Deployment
from headrace.api.connection import ConnectionSpec
from headrace.api.job import Job
from headrace.control.lineage import reporter
from headrace.control.lineage.events import dataset_name, next_due, run_event, with_told
from headrace.control.loop.controller import Controller, Settings
from headrace.control.loop.entries import Stored
from headrace.reconcile.sla.outbox import Receipt
from tests.support.backends import NOW
from tests.support.cluster import run
from tests.support.manifests import job
from tests.support.receiver import receiving
from tests.support.tools import tool
from tests.support.waiting import until

pytestmark = [pytest.mark.xdist_group("starter"), pytest.mark.slow]


def events_of(starter, name):
    return [each.body for each in starter.requests if each.status == 200 and each.body["job"]["name"] == name]


def test_each_run_is_told_once_from_start_to_end_though_the_back_end_failed(starter):
    assert starter.requests[0].status == 503
    assert {(each.path, each.headers["Authorization"]) for each in starter.requests} == {
        ("/api/v1/lineage", "Bearer canary")
    }
    for name, ending in {"orders": "COMPLETE", "revenue": "COMPLETE", "broken": "FAIL"}.items():
        start, end = events_of(starter, name)
        assert (start["eventType"], end["eventType"]) == ("START", ending)
        assert start["run"]["runId"] == end["run"]["runId"]
        assert end["run"]["facets"]["headrace_run"]["id"] == starter.jobs[name]["status"]["runs"][0]["id"]
    assert len({each.body["run"]["runId"] for each in starter.requests}) == 3
    assert "cannot be converted" in end["run"]["facets"]["errorMessage"]["message"]
    assert "canary" not in starter.log


def test_events_meet_the_published_schemas(starter):
    events = [each.body for each in starter.requests]
    spoilt = [copy.deepcopy(events_of(starter, "orders")[-1]) for _ in range(4)]
    spoilt[0]["run"]["runId"] = "run-1"
    spoilt[1]["eventType"] = "DONE"
    del spoilt[2]["outputs"][0]["facets"]["columnLineage"]["fields"]["total"]["inputFields"][0]["field"]
    spoilt[3]["outputs"][0]["facets"]["schema"]["fields"][0]["name"] = 1
    check = Path(__file__).with_name("openlineage_check.py")
    problems = json.loads(run(tool("openlineage") / "python", "-I", check, stdin=json.dumps(events + spoilt)))
    assert problems[: len(events)] == [None] * len(events)
    assert None not in problems[len(events) :]


def test_columns_lead_back_to_the_jobs_own_input(starter):
    orders, revenue = (events_of(starter, name)[-1] for name in ("orders", "revenue"))
    names = {
        part: [(each["namespace"], each["name"]) for each in (*orders[part], *revenue[part])]
        for part in ("inputs", "outputs")
    }
    assert names == {
        "inputs": [("volume://landing", "orders"), ("volume://lake", "orders")],
        "outputs": [("volume://lake", "orders"), ("volume://lake", "rejects"), ("volume://lake", "revenue")],
    }
    facets = orders["outputs"][0]["facets"]
    types = {each["name"]: each.get("type") for each in facets["schema"]["fields"]}
    assert (types["quantity"], types["price"]) == ("INTEGER", "DECIMAL(10,2)")
    sources = {
        name: [
            (each["name"], each["field"], each["transformations"][0]["masking"]) for each in of["inputFields"]
        ]
        for name, of in facets["columnLineage"]["fields"].items()
    }
    assert sources["total"] == [("orders", "price", False), ("orders", "quantity", False)]
    assert sources["email"] == [("orders", "email", True)]
    assert sources["status"] == [("orders", "status", False)]


async def test_no_event_goes_to_a_host_that_is_not_allowed(starter, monkeypatch):
    monkeypatch.setattr("headrace.control.lineage.reporter._LONGEST_PAUSE_SECONDS", 0.01)

    class Secrets:
        async def read_secret(self, namespace, name):
            return {"token": b"canary"}

    async def post_all(backend, allowed):
        controller = Controller(None, Secrets(), {}, Settings(allowed_hosts=[allowed]))
        for body in copy.deepcopy(starter.items):
            if body["metadata"]["name"] == "lineage":
                body["spec"]["config"]["url"] = backend.url
            for each in body.get("status", {}).get("runs", []):
                each.pop("finishedAt")
            controller.cache.put(Stored(body))
        controller.listed.set()
        running = asyncio.create_task(controller.reporter.run())
        await until(lambda: controller.reporter.is_idle)
        running.cancel()
        return len(backend.requests)

    with receiving() as backend:
        assert await post_all(backend, "lineage.example.com") == 0
        assert await post_all(backend, "127.0.0.1") == 3


def told_in_turn(*histories):
    """Each history is a status's runs, newest first, as (id, phase, version, minutes since its end)."""
    told, types = set(), []
    for history in histories:
        runs = [
            {
                "id": id_,
                "trigger": "Tick",
                "phase": phase,
                "version": version,
                "startedAt": NOW - timedelta(1),
            }
            | ({} if ago is None else {"finishedAt": NOW - timedelta(minutes=ago)})
            for id_, phase, version, ago in history
        ]
        subject = Job.model_validate({**job("a"), "status": {"runs": runs}})
        while due := next_due(subject, told, NOW - timedelta(minutes=10), NOW):
            told = with_told(told, due[0])
            types.append(f"{due[0].run} {due[0].type}")
    return types


def test_which_events_a_history_calls_for():
    assert told_in_turn([("a", "Pending", None, None)]) == []
    assert told_in_turn([("b", "Succeeded", 1, 5), ("a", "Succeeded", 1, 11)]) == ["b START", "b COMPLETE"]
    assert told_in_turn(
        [("a", "Running", 1, None)],
        [("a", "Stopped", 1, None)],
        [("a", "Running", 2, None)],
        [("b", "Running", 2, None), ("a", "Stopped", 2, 0)],
    ) == ["a START", "a RUNNING", "a ABORT", "b START"]


def test_a_task_is_told_with_the_columns_that_it_reads_and_none_that_it_writes():
    task = {
        "image": "x",
        "reads": [{"connection": "lake", "path": "orders", "columns": ["id"]}],
        "writes": [{"connection": "lake", "path": "marts"}],
    }

    def in_phase(phase):
        run = {"id": "a", "trigger": "Created", "phase": phase, "startedAt": NOW}
        return Job.model_validate({**job("a"), "spec": {"task": task}, "status": {"runs": [run]}})

    assert next_due(in_phase("Pending"), set(), NOW, NOW) is None
    running, lake = in_phase("Running"), ConnectionSpec(type="volume", config={"claimName": "lake"})
    event = run_event(
        *next_due(running, set(), NOW, NOW), Deployment.of_task(running, {"lake": lake}), None, NOW
    )
    assert event["eventType"] == "START"
    assert event["inputs"][0]["facets"]["schema"]["fields"] == [{"name": "id"}]
    assert event["outputs"] == [{"namespace": "volume://lake", "name": "marts", "facets": {}}]


def told_at(*moments):
    """Each moment is the minutes since a run began, its phase, and how often it has been resumed."""
    told, types = set(), []
    for minutes, phase, resumes in moments:
        now = NOW + timedelta(minutes=minutes)
        run = {
            "id": "a",
            "trigger": "Created",
            "phase": phase,
            "version": 1,
            "startedAt": NOW,
            "resumes": resumes,
        }
        run |= {"finishedAt": now} if phase in ("Failed", "Succeeded") else {}
        subject = Job.model_validate({**job("a"), "status": {"runs": [run]}})
        while due := next_due(subject, told, NOW, now):
            told = with_told(told, due[0])
            types.append(f"{minutes} {due[0].type} {due[0].resumes}")
    assert len(told) <= 4
    return types


def test_a_run_that_goes_on_has_a_heartbeat():
    moments = [(minutes, "Running", 0) for minutes in (0, 0.5, 1, 2, 6, 600, 700, 800)]
    assert told_at(*moments, (900, "Stopped", 0)) == ["0 START 0"] + [
        f"{m} RUNNING 0" for m in (1, 6, 600, 700, 800)
    ]


def test_a_run_ends_once_however_it_is_resumed():
    assert told_at((0, "Running", 0), (1, "Succeeded", 1)) == [
        "0 START 0",
        "1 FAIL 0",
        "1 START 1",
        "1 COMPLETE 1",
    ]
    assert told_at((0, "Failed", 0), (1, "Stopped", 1), (9, "Stopped", 1)) == ["0 START 0", "0 FAIL 0"]


async def test_a_resumed_run_has_another_id_and_tells_that_it_goes_on(starter, monkeypatch):
    class Later(datetime):
        @classmethod
        def now(cls, tz):
            return datetime.now(tz) + timedelta(minutes=2)

    async def send(_, event, key):
        events.append(event)
        return Receipt()

    def put(**changes):
        body = copy.deepcopy(starter.jobs["broken"])
        body["metadata"]["resourceVersion"] = str(10**9 + len(events))
        body["status"]["phase"] = changes["phase"]
        body["status"]["runs"][0] |= {"resumes": 1, "resumedAt": datetime.now(UTC).isoformat(), **changes}
        controller.cache.put(Stored(body))

    monkeypatch.setattr(reporter, "_LOOK_AGAIN_SECONDS", 0.01)
    controller, events = Controller(None, None, {}, Settings()), []
    controller.reporter._send = send
    for body in starter.items:
        if body["kind"] != "Job":
            controller.cache.put(Stored(body))
    controller.listed.set()
    running = asyncio.create_task(controller.reporter.run())
    put(phase="Running", finishedAt=None)
    await until(lambda: events and controller.reporter.is_idle)
    monkeypatch.setattr(reporter, "datetime", Later)
    await until(lambda: len(events) == 2)
    put(phase="Succeeded", finishedAt=datetime.now(UTC).isoformat())
    await until(lambda: len(events) == 3)
    running.cancel()
    assert [each["eventType"] for each in events] == ["START", "RUNNING", "COMPLETE"]
    (run_id,) = {each["run"]["runId"] for each in events}
    assert run_id != events_of(starter, "broken")[-1]["run"]["runId"]


@pytest.mark.parametrize(
    ("system", "namespace", "name"),
    [
        ("postgres://db:5432/shop.public.orders", "postgres://db:5432", "shop.public.orders"),
        ("s3://bucket/a/b", "s3://bucket", "a/b"),
        ("volume://lake", "volume://lake", "/"),
        ("file:///data/in", "file", "/data/in"),
    ],
)
def test_dataset_names(system, namespace, name):
    assert dataset_name(system) == {"namespace": namespace, "name": name}
