"""All that has gone wrong in one Job: what stalls it, failed engines and runs, and refused records."""

from collections.abc import Sequence

from headrace.analysis.discovery import footprint
from headrace.api.checkpoint import CheckpointSpec
from headrace.api.connection import Connection
from headrace.api.job import Job, Records
from headrace.api.model import Json
from headrace.operations.client import NamespaceClient
from headrace.operations.lookup import checkpoints_of, parsed, require, revisions_of
from headrace.reconcile.revisions import find_revision


async def read_errors(client: NamespaceClient, name: str) -> dict[str, Json]:
    job = await require(client, Job, name)
    specs = (await checkpoints_of(client, name)).specs
    status, stall, ready = job.status, job.status.condition("Stalled"), job.status.condition("Ready")
    refusals = (spec.state.last_error for spec in specs if spec.state.last_error)
    last = max(refusals, key=lambda each: each.time, default=None)
    return {
        "job": name,
        "run": specs[0].run.id if specs else None,
        "stalled": stall.message if stall and stall.status == "True" else None,
        "waiting": ready.message if ready and ready.status != "True" and status.phase == "Pending" else None,
        "failures": [each.dump() for each in status.failures],
        "failedRuns": [each.dump() for each in status.runs if each.phase == "Failed"],
        "warnings": status.warnings,
        "refused": sum(spec.state.totals.errors for spec in specs),
        "lastError": last.dump() if last else None,
        "storedIn": await _stored_in(client, job),
        "stages": [
            {"stage": stage, **each.dump()} for stage, each in _by_stage(specs).items() if each.errors
        ],
    }


def _by_stage(specs: Sequence[CheckpointSpec]) -> dict[str, Records]:
    counts: dict[str, Records] = {}
    for spec in (each for each in specs if each.state.run_id == each.run.id):
        for stage, counted in spec.state.stages.items():
            counts[stage] = counts.get(stage, Records()) + counted.records
    return counts


async def _stored_in(client: NamespaceClient, job: Job) -> list[str]:
    revision = find_revision(await revisions_of(client, job.spec.pipeline_name), job.status.version or 0)
    if revision is None or revision.spec.pipeline is None:
        return []
    bodies = await client.store.list("Connection", client.namespace)
    connections = {each.name: each.spec for each in (parsed(Connection, body) for body in bodies)}
    accesses = footprint(job, revision.spec.pipeline, connections).accesses
    return sorted({each.dataset.id for each in accesses if each.errors_only})
