"""Jobs that a command derives from another Job, waits for, and deletes."""

import asyncio
import time
from collections.abc import Callable
from typing import TypeVar

from headrace.api.job import Job
from headrace.api.pipeline import Pipeline, PipelineSpec
from headrace.api.resource import Resource
from headrace.control.health import health_of
from headrace.operations.answer import CommandError
from headrace.operations.client import NamespaceClient
from headrace.operations.lookup import find, revisions_of
from headrace.reconcile.job.breaking import BREAKING_CHANGE
from headrace.reconcile.revisions import pinned_or_latest

R = TypeVar("R", Job, Pipeline)
# Takes a line about the progress.
Notify = Callable[[str], None]

_POLL_SECONDS = 0.25
_OPERATOR_PATIENCE_SECONDS = 30


async def wanted_pipeline(client: NamespaceClient, job: Job) -> tuple[int, PipelineSpec]:
    if job.spec.task:
        raise CommandError(f"the Job '{job.name}' runs a task, and this needs a pipeline")
    if (ready := job.status.condition("Ready")) and ready.reason == BREAKING_CHANGE:
        # A copy of the Job has no past to be compared with, so nothing would hold it back.
        raise CommandError(f"the Job '{job.name}' has a breaking change to settle first: {ready.message}")
    history = await revisions_of(client, job.spec.pipeline_name)
    revision = pinned_or_latest(history, job.spec.pinned_version)
    if revision is None or revision.spec.pipeline is None:
        raise CommandError(f"the Job '{job.name}' has no published pipeline version to run")
    return revision.spec.version, revision.spec.pipeline


async def create(client: NamespaceClient, resource: Resource) -> None:
    await client.store.create(resource.model_dump(mode="json", exclude={"status"}, exclude_none=True))


async def delete(client: NamespaceClient, resource: Resource) -> None:
    await client.store.delete(resource.key, resource.metadata.uid or "")


async def await_verdict(client: NamespaceClient, kind: type[R], name: str, notify: Notify) -> R:
    """The resource, once it is Ready or Stalled. Meanwhile `notify` is told what it waits for."""
    began, told = time.monotonic(), None
    while resource := await find(client, kind, name):
        ready = resource.status.condition("Ready")
        if health_of(resource.dump()).verdict in ("Ready", "Stalled"):
            return resource
        if ready is None and time.monotonic() - began > _OPERATOR_PATIENCE_SECONDS:
            raise CommandError(
                f"nothing has taken up the {kind.__name__} '{name}': "
                "is the operator, or `headrace up`, running?"
            )
        if ready and ready.message != told and ready.reason not in ("NewRun", "Starting"):
            told = ready.message
            notify(f"{name}: {told}")
        await asyncio.sleep(_POLL_SECONDS)
    raise CommandError(f"the {kind.__name__} '{name}' was deleted meanwhile")
