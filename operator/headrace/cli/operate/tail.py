"""Prints what a Job's running engines sample from a lane."""

import asyncio
import json
from contextlib import aclosing

import typer

from headrace.analysis.graph import parse_lane
from headrace.api.job import Job
from headrace.api.plan import TailRequest
from headrace.api.wording import printable
from headrace.cli.command import CommandError
from headrace.cli.target import NamespaceClient
from headrace.operations.lookup import require

_RECORD = '{"record":'


async def print_samples(
    target: NamespaceClient, name: str, lane: str, where: str | None, limit: int | None
) -> None:
    job = await require(target, Job, name)
    engines = [each for each in await target.logs.engines(target.namespace, name) if each.state == "Running"]
    if not engines:
        raise CommandError(f"the Job '{name}' has no running engine: its phase is {job.status.phase}")
    request, enough, printed = TailRequest(lane=parse_lane(lane), where=where), asyncio.Event(), 0

    async def copy(engine: str) -> None:
        nonlocal printed
        async with aclosing(target.logs.tail(target.namespace, engine, request)) as lines:
            async for line in lines:
                if not line.startswith(_RECORD) and (error := json.loads(line).get("error")):
                    raise CommandError(error)
                if line.startswith(_RECORD) and not enough.is_set():
                    # As text, so that no number loses a digit.
                    typer.echo(printable(line[len(_RECORD) : -1]))
                    printed += 1
                if printed == limit:
                    enough.set()
                if enough.is_set():
                    return

    await asyncio.gather(*(copy(engine.name) for engine in engines))
