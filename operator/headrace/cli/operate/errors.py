"""All that has gone wrong in one Job: what stalls it, failed engines and runs, and refused records."""

from collections.abc import Iterator, Sequence

from headrace.analysis.discovery import footprint
from headrace.api.checkpoint import CheckpointSpec
from headrace.api.connection import Connection
from headrace.api.job import Job, Records
from headrace.api.model import Json
from headrace.operations.answer import Answer
from headrace.operations.lookup import checkpoints_of, parsed, require, revisions_of
from headrace.operations.target import NamespaceClient
from headrace.reconcile.revisions import find_revision


async def show_errors(target: NamespaceClient, name: str) -> Answer:
    job = await require(target, Job, name)
    specs = (await checkpoints_of(target, name)).specs
    status, stall, ready = job.status, job.status.condition("Stalled"), job.status.condition("Ready")
    refusals = (spec.state.last_error for spec in specs if spec.state.last_error)
    last = max(refusals, key=lambda each: each.time, default=None)
    found = {
        "job": name,
        "run": specs[0].run.id if specs else None,
        "stalled": stall.message if stall and stall.status == "True" else None,
        "waiting": ready.message if ready and ready.status != "True" and status.phase == "Pending" else None,
        "failures": [each.dump() for each in status.failures],
        "failedRuns": [each.dump() for each in status.runs if each.phase == "Failed"],
        "warnings": status.warnings,
        "refused": sum(spec.state.totals.errors for spec in specs),
        "lastError": last.dump() if last else None,
        "storedIn": await _stored_in(target, job),
        "stages": [
            {"stage": stage, **each.dump()} for stage, each in _by_stage(specs).items() if each.errors
        ],
    }
    return _answer(found)


def _by_stage(specs: Sequence[CheckpointSpec]) -> dict[str, Records]:
    counts: dict[str, Records] = {}
    for spec in (each for each in specs if each.state.run_id == each.run.id):
        for stage, counted in spec.state.stages.items():
            counts[stage] = counts.get(stage, Records()) + counted.records
    return counts


async def _stored_in(target: NamespaceClient, job: Job) -> list[str]:
    revision = find_revision(await revisions_of(target, job.spec.pipeline.name), job.status.version or 0)
    if revision is None or revision.spec.pipeline is None:
        return []
    bodies = await target.store.list("Connection", target.namespace)
    connections = {each.name: each.spec for each in (parsed(Connection, body) for body in bodies)}
    accesses = footprint(job, revision.spec.pipeline, connections).accesses
    return sorted({each.dataset.id for each in accesses if each.errors_only})


def _answer(found: dict[str, Json]) -> Answer:
    lines = [" ".join(line.split("\n")) for line in _lines(found)] or [f"'{found['job']}' has had no errors."]
    rows = [
        (each["stage"], each["in"], each["errors"], f"{each['errors'] / max(each['in'], 1):.1%}")
        for each in found["stages"]
    ]
    lines += ["", f"In run {found['run']}:"] if rows else []
    return Answer(found, "\n".join(lines), ("STAGE", "IN", "ERRORS", "SHARE"), rows)


def _lines(found: dict[str, Json]) -> Iterator[str]:
    if found["stalled"] and all(each.get("retryAt") for each in found["failures"]):
        yield f"Stalled: {found['stalled']}"
    elif found["waiting"] and not found["failures"]:
        yield f"Waiting: {found['waiting']}"
    for each in found["failures"]:
        where = f" at '{each['stage']}'" if each.get("stage") else ""
        retry = f"; it starts again at {each['retryAt']}" if each.get("retryAt") else ""
        yield (
            f"Instance {each['instance']} failed{where} ({each['reason']}, {each['count']} in a row{retry}): "
            f"{each.get('message', '')}"
        )
    for each in (each for each in found["failedRuns"] if each["id"] != found["run"] or not found["failures"]):
        yield f"Run {each['id']} failed: {each.get('message', '')}"
    yield from (f"Warning: {each}" for each in found["warnings"])
    if found["refused"]:
        stored = f", stored in {', '.join(found['storedIn'])}" if found["storedIn"] else ""
        yield f"Records refused in all runs: {found['refused']:,}{stored}"
    if last := found["lastError"]:
        yield f"The latest, by '{last['stage']}' at {last['time'][:19]}Z ({last['code']}): {last['message']}"
