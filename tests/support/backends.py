"""A back end behind its ports, and the Checkpoints and orders that it is given."""

import asyncio
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest

from headrace.api.checkpoint import Checkpoint, CheckpointSpec, Run, checkpoint_name
from headrace.api.job import Job
from headrace.api.plan import Lane, Launch, Plan, PlannedStage
from headrace.api.resource import Metadata
from headrace.backends.embedded.database import Database
from headrace.backends.embedded.engines import StateLogs
from headrace.backends.embedded.launcher import ProcessLauncher
from headrace.backends.embedded.store import SqliteStore
from headrace.backends.kube.pod import EngineImage, engine_pod
from headrace.control.ports import Launcher, Logs, Store
from headrace.reconcile.outcome import StartEngine
from tests.support.manifests import job

NOW = datetime(2026, 12, 1, tzinfo=UTC)
RUN = Run(id="r1", trigger="Created", first_epoch=1, started_at=NOW, scheduled_time=NOW, date="2026-12-01")


def checkpoint(job_name, namespace, instance=0):
    spec = CheckpointSpec(id="c1", job=job_name, instance=instance, instances=1, epoch=1, run=RUN)
    return Checkpoint(
        metadata=Metadata(name=checkpoint_name(job_name, instance), namespace=namespace), spec=spec
    )


def order(stored_job, epoch=1, connections=None):
    parsed = Job.model_validate(stored_job)
    stages = [
        PlannedStage(name="source", type="inline", config={"records": [{"id": 1}]}),
        PlannedStage(name="sink", type="discard", inputs=[Lane("source")]),
    ]
    plan = Plan(
        namespace=parsed.metadata.namespace,
        job=parsed.name,
        pipeline="copy",
        version=3,
        stages=stages,
        connections=connections or {},
    )
    return StartEngine(parsed, Launch(plan=plan, run=RUN, epoch=epoch), "hash", (f"{parsed.name}-0",))


def order_of(template=None, connections=None):
    stored = job("a", podTemplate=template)
    stored["metadata"]["uid"] = "0123-4567-89ab"
    return order(stored, connections=connections)


def pod_of(template=None, connections=None):
    return engine_pod(order_of(template, connections), EngineImage("headrace:1"))


@dataclass
class BackEnd:
    store: Store
    launcher: Launcher
    logs: Logs
    namespace: str


@pytest.fixture
async def embedded(tmp_path):
    with (
        closing(Database(tmp_path)) as database,
        closing(ProcessLauncher(database, tmp_path, tmp_path)) as launcher,
    ):
        yield BackEnd(SqliteStore(database), launcher, StateLogs(tmp_path, database), "default")


@pytest.fixture
async def background():
    """Runs coroutines until the test ends, and fails it if one of them failed."""
    tasks = []
    yield lambda coroutine: tasks.append(asyncio.create_task(coroutine))
    for task in tasks:
        task.cancel()
    for result in await asyncio.gather(*tasks, return_exceptions=True):
        assert isinstance(result, asyncio.CancelledError), result
