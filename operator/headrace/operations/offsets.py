"""Reads a Job's offsets out of its Checkpoints, and replaces them in one write."""

import json
import zlib
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

from pydantic import ValidationError

from headrace.api.checkpoint import CheckpointSpec, Payload, PendingCommit, StageState, Stamped
from headrace.api.errors import StageError
from headrace.api.history import CONCEALED
from headrace.api.job import Job
from headrace.api.model import Json, Model
from headrace.engines.checkpoint.offsets import newest
from headrace.engines.checkpoint.payload import pack, unpack
from headrace.engines.checkpoint.state_archive import StateArchive
from headrace.operations.answer import Answer, CommandError
from headrace.operations.client import NamespaceClient
from headrace.operations.lookup import cause, checkpoints_of, find, require
from headrace.reconcile.checkpoints import JobCheckpoints
from headrace.reconcile.job.requests import asks_to_reset
from headrace.reconcile.job.runs import terms_for_import
from headrace.reconcile.job.triggers import wants_reset
from headrace.reconcile.outcome import Create
from headrace.reconcile.stops import is_held
from headrace.stages.storage.disk import Disk


class OriginOffsets(Model, extra="forbid"):
    # What the offsets refer to. If the origin reads anything else, the Job stalls.
    source: str
    splits: dict[str, Json]
    memory: Json = None


class Offsets(Model, extra="forbid"):
    format_version: Literal[1]
    origins: dict[str, OriginOffsets]


async def read_offsets(client: NamespaceClient, name: str, stored: Path | None) -> Offsets:
    """`stored` is the Job's folder of its stateStore, or a copy: a command can mount no volume."""
    checkpoints = await checkpoints_of(client, name)
    if job := await (find if checkpoints.terms else require)(client, Job, name):
        _require_pipeline(job)
    floor = checkpoints.terms.reset.epoch if checkpoints.terms else 0
    stamped = [
        entry for spec in checkpoints.specs for entry in spec.state.sources.items() if entry[1].epoch >= floor
    ]
    sources = {stage: source.value for stage, source in sorted(stamped, key=lambda entry: entry[1].epoch)}
    merged = newest(_valid(spec, _payload(spec, stored), sources, floor) for spec in checkpoints.specs)
    origins = {
        stage: OriginOffsets(
            source=sources[stage],
            splits={split: offset.value for split, offset in sorted(state.splits.items())},
            memory=state.memory and state.memory.value,
        )
        for stage, state in sorted(merged.items())
    }
    return Offsets(format_version=1, origins=origins)


async def shown_offsets(client: NamespaceClient, name: str, stored: Path | None) -> Offsets:
    """Without the values that a mask or a drop covers."""
    offsets, checkpoints = await read_offsets(client, name, stored), await checkpoints_of(client, name)
    hidden = {stage for spec in checkpoints.specs for stage in spec.state.hidden_offsets}
    origins = {
        stage: each.but(splits=dict.fromkeys(each.splits, CONCEALED), memory=None)
        if stage in hidden
        else each
        for stage, each in offsets.origins.items()
    }
    return offsets.but(origins=origins)


def parse_offsets(file: str, content: bytes) -> Offsets:
    try:
        # From bytes, json finds the encoding itself: PowerShell's `>` writes UTF-16.
        return Offsets.model_validate(json.loads(content))
    except ValidationError as error:
        raise CommandError(f"{file} is not an export of offsets: {cause(error)}") from None
    except json.JSONDecodeError as error:
        raise CommandError(f"{file}:{error.lineno}: not JSON: {error.msg}") from None
    except UnicodeDecodeError:
        raise CommandError(f"{file} is not UTF-8 or UTF-16 text") from None


async def import_offsets(client: NamespaceClient, name: str, offsets: Offsets, stored: Path | None) -> Answer:
    """The offsets go into the first Checkpoint with a reset, which voids those in all the others."""
    job, checkpoints = await require(client, Job, name), await checkpoints_of(client, name)
    _require_pipeline(job)
    await _require_rest(client, job, checkpoints)
    epoch = checkpoints.next_epoch
    change = checkpoints.put(job, terms_for_import(job, checkpoints, datetime.now(UTC)), 0, epoch)
    body = change.resource.dump()
    spec = CheckpointSpec.model_validate(body["spec"])
    # Output that is staged and checkpointed must still be published.
    pending = _payload(spec, stored).pending if spec.state.has_pending else []
    body["spec"] = _with_offsets(spec, offsets, pending, epoch).dump()
    await (client.store.create if isinstance(change, Create) else client.store.replace)(body)
    count = sum(len(origin.splits) for origin in offsets.origins.values())
    when = "its next run" if checkpoints.run_succeeded else "it"
    text = f"imported {count} offsets into the Job '{name}'; {when} will go on from them"
    return Answer({"job": name, "origins": list(offsets.origins), "offsets": count}, text)


def _require_pipeline(job: Job) -> None:
    if job.spec.task:
        raise CommandError(f"the Job '{job.name}' runs a task, which has no offsets")


async def _require_rest(client: NamespaceClient, job: Job, checkpoints: JobCheckpoints) -> None:
    if job.spec.state != "Stopped" and job.spec.instances and not is_held(job):
        raise CommandError(f"the Job '{job.name}' must not run meanwhile: `headrace stop` or `hold` it first")
    if any(engine.state != "Ended" for engine in await client.logs.engines(client.namespace, job.name)):
        raise CommandError(f"an engine of the Job '{job.name}' has not ended yet: try again when it has")
    # The first Checkpoints consume the Job's resetToken, but no request.
    if wants_reset(job, checkpoints.terms) if checkpoints.terms else asks_to_reset(job, None):
        raise CommandError(
            f"the Job '{job.name}' has a new resetToken or a request for a reset, which would forget "
            "them: remove it"
        )


def _with_offsets(
    spec: CheckpointSpec, offsets: Offsets, pending: list[PendingCommit], epoch: int
) -> CheckpointSpec:
    stages = {
        stage: StageState(
            splits={split: Stamped(epoch=epoch, value=value) for split, value in origin.splits.items()},
            memory=None if origin.memory is None else Stamped(epoch=epoch, value=origin.memory),
        )
        for stage, origin in offsets.origins.items()
    }
    sources = {stage: Stamped(epoch=epoch, value=origin.source) for stage, origin in offsets.origins.items()}
    spec = spec.but(state=spec.state.but(epoch=epoch, sequence=spec.state.sequence + 1, sources=sources))
    try:
        return spec.but(state=pack(spec, Payload(stages=stages, pending=pending)))
    except StageError:
        raise CommandError(
            "the offsets are too large for a Checkpoint, and this cannot write a stateStore"
        ) from None


def _valid(
    spec: CheckpointSpec, payload: Payload, sources: dict[str, Json], floor: int
) -> dict[str, StageState]:
    return {
        stage: StageState(
            splits={split: offset for split, offset in state.splits.items() if offset.epoch >= floor},
            memory=state.memory if state.memory and state.memory.epoch >= floor else None,
        )
        for stage, state in payload.stages.items()
        if stage in sources
        and stage in spec.state.sources
        and spec.state.sources[stage].value == sources[stage]
    }


def _payload(spec: CheckpointSpec, stored: Path | None) -> Payload:
    blob = spec.state.blob
    if blob is None:
        return unpack(spec.state)
    if stored is None:
        raise CommandError(
            f"the state is too large for a Checkpoint, and lies in the stateStore as {blob}. Hold the Job, "
            f"and give --state-store its folder there, or a copy: PATH/NAMESPACE/{spec.job}"
        )
    try:
        return unpack(spec.state, StateArchive(Disk(stored, confined=True), "."))
    except FileNotFoundError:
        raise CommandError(f"{stored} lacks {blob}: it is another folder, or the Job has moved on") from None
    except (OSError, StageError, ValidationError, zlib.error) as error:
        raise CommandError(f"cannot read {stored / blob}: {str(error).splitlines()[0]}") from None
