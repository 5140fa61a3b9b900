"""Asks the operator for a repair, by an annotation that works on any Job, whatever manages it."""

import asyncio
import secrets
import time
from collections.abc import Sequence
from datetime import UTC, datetime

from pydantic import ValidationError

from headrace.api.checkpoint import Checkpoint
from headrace.api.job import Job
from headrace.api.request import MAX_REQUESTS, REQUEST_PREFIX, Action, Request, RequestStatus
from headrace.control.ports import Body
from headrace.operations.answer import Answer, CommandError
from headrace.operations.client import NamespaceClient
from headrace.operations.edits import brake_of
from headrace.operations.lookup import cause, find, parsed, require
from headrace.reconcile.job.requests import annotations_for, reported

_POLL_SECONDS = 0.05
# A request is kept for an operator that is away, so the command need not wait for one.
_PATIENCE_SECONDS = 2


async def rerun_job(client: NamespaceClient, name: str) -> Answer:
    return await _ask_for_run(client, name, "Rerun", "is to run again")


async def reset_job(client: NamespaceClient, name: str) -> Answer:
    return await _ask_for_run(client, name, "Reset", "is to start over")


async def reset_tables(client: NamespaceClient, name: str, tables: Sequence[str]) -> Answer:
    return await _ask_for_run(
        client, name, "ResetTables", f"is to sync {', '.join(tables)} anew", tables=tables
    )


async def _ask_for_run(
    client: NamespaceClient, name: str, action: Action, effect: str, **options: object
) -> Answer:
    job = await require(client, Job, name)
    id_, patch = await submit(client, job, request_to(job, action, **options))
    status = await _first_answer(client, job, id_)
    if status and status.state == "Refused":
        raise CommandError(f"the request is refused: {status.message}")
    text = f"the Job '{name}' {effect}"
    if brake := brake_of(job):
        # Only an engine can reach the source, so what a reset drops there waits for the next one.
        bodies = await client.store.list("Checkpoint", client.namespace) if action == "Reset" else []
        specs = [parsed(Checkpoint, each).spec for each in bodies if each["spec"]["job"] == name]
        left = "".join(f"\nUntil then, {text}" for each in specs for text in each.state.left_behind)
        text += f", but {brake}{left}"
    elif status is None:
        text += ", when the operator or `headrace up` sees the request"
    elif status.message.startswith("waiting, because"):
        text += f", but it is {status.message}"
    return Answer({**job.key._asdict(), "applied": True, "edit": patch, "request": id_}, text)


def request_to(job: Job, action: Action, **options: object) -> Request:
    try:
        return Request.model_validate({"action": action, "job_uid": job.metadata.uid, **options})
    except ValidationError as error:
        raise CommandError(cause(error)) from None


async def submit(client: NamespaceClient, job: Job, request: Request) -> tuple[str, Body]:
    """Returns the request's id, and the patch that made it."""
    id_ = f"{datetime.now(UTC):%Y%m%d-%H%M%S}-{secrets.token_hex(4)}"
    annotations = annotations_for(job, id_, request, await client.whoami())
    after = job.metadata.annotations | annotations
    if (
        sum(name.startswith(REQUEST_PREFIX) and text is not None for name, text in after.items())
        > MAX_REQUESTS
    ):
        raise CommandError(f"the Job '{job.name}' has {MAX_REQUESTS} requests that are still open")
    patch = {"metadata": {"annotations": annotations}}
    await client.store.patch(job.key, patch)
    return id_, patch


async def _first_answer(client: NamespaceClient, job: Job, id_: str) -> RequestStatus | None:
    """Once there is one, the Job's conditions are no longer those from before the request."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while job.status.conditions and time.monotonic() < deadline:
        if (current := await find(client, Job, job.name)) and (status := reported(current, id_)):
            return status
        await asyncio.sleep(_POLL_SECONDS)
    return None
