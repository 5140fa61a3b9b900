"""Small manifests and orders for the tests of this folder."""

from datetime import UTC, datetime

from headrace.api.checkpoint import Checkpoint, CheckpointSpec, Run, checkpoint_name
from headrace.api.job import Job
from headrace.api.plan import Lane, Launch, Plan, PlannedStage
from headrace.api.resource import Metadata
from headrace.reconcile.outcome import StartEngine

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
