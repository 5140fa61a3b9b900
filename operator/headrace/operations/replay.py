"""Replays error records with a Pipeline and a Job of its own, which go when it has ended.

The Checkpoint stays. By it the same replay takes only errors that it has not seen, and another one
is refused if their times overlap. So no record is fed in twice.
"""

from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from pydantic import TypeAdapter, ValidationError

from headrace.analysis.replay import ORIGIN, CannotReplayError, replay_pipeline
from headrace.api.checkpoint import Checkpoint
from headrace.api.job import Job, PipelineRef
from headrace.api.model import Duration, digest, seconds
from headrace.api.pipeline import Pipeline
from headrace.api.resource import REPLAY_LABEL
from headrace.operations.answer import Answer, CommandError, UsageError
from headrace.operations.client import NamespaceClient
from headrace.operations.lookup import checkpoints_of, find, parsed, require, revisions_of
from headrace.operations.one_off import Notify, await_verdict, create, delete, wanted_pipeline
from headrace.reconcile.job.copies import one_off
from headrace.stages.connectors.replay.config import describe_window, read_window

_TAG_LENGTH = 8


@dataclass(frozen=True)
class Window:
    stage: str
    since: datetime | None
    until: datetime | None

    @classmethod
    def parse(cls, stage: str, since: str | None, until: str | None, now: datetime) -> "Window":
        window = cls(stage, _moment(since, now), _moment(until, now))
        if not window.overlaps(window):
            raise UsageError("--since is not before --until")
        return window

    def overlaps(self, other: "Window") -> bool:
        pairs = ((self.since, other.until), (other.since, self.until))
        return self.stage == other.stage and all(not (start and end) or start < end for start, end in pairs)

    def options(self) -> str:
        bounds = {"since": self.since, "until": self.until}
        return " ".join(
            [
                f"--stage {self.stage}",
                *(f"--{name} {at:%Y-%m-%dT%H:%M:%S}" for name, at in bounds.items() if at),
            ]
        )


def _moment(text: str | None, now: datetime) -> datetime | None:
    if text is None:
        return None
    with suppress(ValidationError, OverflowError):
        return (now - timedelta(seconds=seconds(TypeAdapter(Duration).validate_python(text)))).replace(
            microsecond=0
        )
    try:
        moment = datetime.fromisoformat(text).replace(microsecond=0)
    except ValueError:
        raise UsageError(f"'{text}' is no date, time or age, such as 2026-12-01T08:00 or 12h") from None
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


async def run_replay(client: NamespaceClient, name: str, window: Window, notify: Notify) -> Answer:
    original = await require(client, Job, name)
    tag = digest(describe_window(window.stage, window.since, window.until))[-_TAG_LENGTH:]
    job = one_off(original, f"-replay-{tag}", REPLAY_LABEL)
    job = job.but(spec=job.spec.but(pipeline=PipelineRef(name=job.name), instances=1))
    others = await _other_replays(client, job.name)
    for earlier in filter(window.overlaps, others.values()):
        raise CommandError(
            f"some of these errors were replayed before, with {earlier.options()}. Give exactly that to "
            "replay what has failed since, or times outside it"
        )
    # What a replay at another stage got past that stage may have failed at this one.
    jobs = [name, *(each for each, earlier in others.items() if earlier.stage != window.stage)]
    bounds = {key: at.isoformat() for key, at in (("since", window.since), ("until", window.until)) if at}
    selection = {"stage": window.stage, "jobs": jobs, "retries": job.name, **bounds}
    _, wanted = await wanted_pipeline(client, original)
    revisions = await revisions_of(client, original.spec.pipeline_name)
    history = {each.spec.version: each.spec.pipeline for each in revisions if each.spec.pipeline}
    try:
        spec = replay_pipeline(wanted, job.spec.parameters, selection, history)
    except CannotReplayError as error:
        raise CommandError(str(error)) from None
    await _run(client, Pipeline(metadata=job.metadata, spec=spec), job, notify)
    records = (await checkpoints_of(client, job.name)).run_records
    text = f"Replayed {records.in_} error records at '{window.stage}': "
    text += f"{records.out} written, {records.errors} failed again."
    return Answer({"job": job.name, "stage": window.stage, **records.dump()}, text)


async def _other_replays(client: NamespaceClient, own: str) -> dict[str, Window]:
    specs = [
        parsed(Checkpoint, body).spec for body in await client.store.list("Checkpoint", client.namespace)
    ]
    return {
        spec.job: Window(*read_window(spec.state.sources[ORIGIN].value))
        for spec in specs
        if spec.job != own and spec.job[:-_TAG_LENGTH] == own[:-_TAG_LENGTH] and ORIGIN in spec.state.sources
    }


async def _run(client: NamespaceClient, pipeline: Pipeline, job: Job, notify: Notify) -> None:
    await _remove(client, job)
    try:
        await create(client, pipeline)
        _require_ready(await await_verdict(client, Pipeline, job.name, notify))
        await create(client, job)
        _require_ready(await await_verdict(client, Job, job.name, notify))
    finally:
        await _remove(client, job)


def _require_ready(resource: Job | Pipeline) -> None:
    if (ready := resource.status.condition("Ready")) and ready.status != "True":
        raise CommandError(ready.message)


async def _remove(client: NamespaceClient, job: Job) -> None:
    for found in (await find(client, Job, job.name), await find(client, Pipeline, job.name)):
        if found and found.metadata.labels.get(REPLAY_LABEL) != job.metadata.labels[REPLAY_LABEL]:
            raise CommandError(f"a {found.kind} named '{found.name}' exists, and is no replay")
        if found:
            await delete(client, found)
    for revision in await revisions_of(client, job.name):
        await delete(client, revision)
