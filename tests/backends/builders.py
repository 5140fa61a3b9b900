"""Small manifests and orders for the tests of this folder."""

import asyncio
import time
from datetime import UTC, datetime

from headrace.api.checkpoint import Checkpoint, CheckpointSpec, Run, checkpoint_name
from headrace.api.job import Job
from headrace.api.plan import Lane, Launch, Plan, PlannedStage
from headrace.api.resource import API_VERSION, Metadata
from headrace.reconcile.outcome import StartEngine

NOW = datetime(2026, 12, 1, tzinfo=UTC)
RUN = Run(id="r1", trigger="Created", first_epoch=1, started_at=NOW, scheduled_time=NOW, date="2026-12-01")


def manifest(kind, name, spec, namespace=None, **metadata):
    metadata = {"name": name, **({"namespace": namespace} if namespace else {}), **metadata}
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": metadata, "spec": spec}


def job(name, pipeline="copy", namespace=None, **spec):
    return manifest("Job", name, {"pipeline": {"name": pipeline}, **spec}, namespace)


def pipeline(name="copy", namespace=None, origin=None):
    origin = origin or {"type": "inline", "config": {"records": [{"id": 1}]}}
    stages = [{"name": "source", **origin}, {"name": "sink", "type": "discard", "inputs": ["source"]}]
    return manifest("Pipeline", name, {"stages": stages}, namespace)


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


def ready(body):
    """The Ready condition, or nothing yet."""
    return next(
        (each for each in body.get("status", {}).get("conditions", []) if each["type"] == "Ready"), {}
    )


async def until(check, timeout=60):
    """Like `eventually`, but the event loop goes on."""
    deadline = time.monotonic() + timeout
    while not (result := check()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        await asyncio.sleep(0.01)
    return result
