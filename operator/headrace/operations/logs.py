"""Streams what a Job's engines say: their logs, and samples of the records that pass a stage."""

import asyncio
import json
from collections.abc import Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import NamedTuple

from headrace.analysis.graph import parse_lane
from headrace.api.history import RunRecord
from headrace.api.job import Job
from headrace.api.plan import TailRequest
from headrace.control.ports import NotFoundError
from headrace.operations.answer import CommandError
from headrace.operations.client import NamespaceClient
from headrace.operations.history import require_run
from headrace.operations.lookup import find, require
from headrace.reconcile.view import Engine

_POLL_SECONDS = 0.5
_RECORD = '{"record":'


class LogLine(NamedTuple):
    # The engine's instance, if the lines of several are mixed.
    instance: int | None
    text: str
    # Whether the text is about the log, and not a line of it.
    is_notice: bool = False


@dataclass(frozen=True)
class LogReader:
    client: NamespaceClient
    job: str
    instance: int | None
    on_line: Callable[[LogLine], None]

    async def read(self, *, previous: bool) -> None:
        job = await require(self.client, Job, self.job)
        skipped = int(previous)
        engines = [each[skipped] for each in await self._by_instance() if len(each) > skipped]
        if not engines:
            ready = job.status.condition("Ready")
            which = "earlier engine" if previous else "engine"
            which += "" if self.instance is None else f" of instance {self.instance}"
            raise CommandError(
                f"the Job '{self.job}' has no {which} with a log" + (f": {ready.message}" if ready else "")
            )
        for engine in engines:
            await self._copy(engine, follow=False, mixed=len(engines) > 1)

    async def read_run(self, wanted: str, *, follow: bool) -> RunRecord | None:
        """Returns the run if nothing of its log is there."""
        run = await require_run(self.client, await require(self.client, Job, self.job), wanted)
        # A backfill's engines are those of its own Job.
        reader = replace(self, job=run.job)
        engines = await self.client.logs.engines(self.client.namespace, run.job)
        left = sorted((each for each in engines if each.run_id == run.id), key=lambda each: each.epoch)
        gone = run.engines - len(left)
        chosen = [
            each for each in left if each.state != "Starting" and self.instance in (None, each.instance)
        ]
        follow = follow and not run.finished_at
        if not (chosen or follow):
            whose = f"run {run.id}" if self.instance is None else f"instance {self.instance} of run {run.id}"
            notice = (
                f"the log of {whose} is gone" if gone > 0 or run.finished_at else f"{whose} has no log yet"
            )
            self.on_line(LogLine(None, f"{notice}. This is what its history has:", is_notice=True))
            return run
        if gone > 0:
            self.on_line(
                LogLine(None, f"the logs of {gone} of its {run.engines} engines are gone", is_notice=True)
            )
        if follow:
            await reader.follow(run.id)
            return None
        mixed = len({each.instance for each in chosen}) > 1
        copied = [await reader._copy(each, follow=False, mixed=mixed) for each in chosen]
        return None if any(copied) else run

    async def follow(self, run: str | None = None) -> None:
        job: Job | None = await require(self.client, Job, self.job)
        seen = {engine.name for each in await self._by_instance() for engine in each[1:] if run is None}
        copies: list[asyncio.Task[bool]] = []
        while job:
            mixed = self.instance is None and job.spec.instances > 1
            for engine in (engine for each in await self._by_instance() for engine in reversed(each)):
                if engine.name not in seen and run in (None, engine.run_id):
                    seen.add(engine.name)
                    copies.append(asyncio.create_task(self._copy(engine, follow=True, mixed=mixed)))
            if _is_at_rest(job) or (
                run and all(each.id != run or each.finished_at for each in job.status.runs)
            ):
                break
            await asyncio.sleep(_POLL_SECONDS)
            job = await find(self.client, Job, self.job)
        await asyncio.gather(*copies)

    async def _by_instance(self) -> list[list[Engine]]:
        """For each instance, the engines that have a log, newest first."""
        groups: dict[int, list[Engine]] = {}
        engines = await self.client.logs.engines(self.client.namespace, self.job)
        for engine in sorted(engines, key=lambda each: (each.instance, -each.epoch)):
            if engine.state != "Starting" and self.instance in (None, engine.instance):
                groups.setdefault(engine.instance, []).append(engine)
        return list(groups.values())

    async def _copy(self, engine: Engine, *, follow: bool, mixed: bool) -> bool:
        """Returns whether it has a log."""
        instance = engine.instance if mixed else None
        try:
            async for line in self.client.logs.read(self.client.namespace, engine.name, follow=follow):
                self.on_line(LogLine(instance, line))
        except NotFoundError:
            self.on_line(LogLine(instance, f"the log of {engine.name} is gone", is_notice=True))
            return False
        return True


def _is_at_rest(job: Job) -> bool:
    status = job.status
    is_current = status.observed_generation == job.metadata.generation
    return is_current and status.instances == 0 and status.phase in ("Succeeded", "Failed", "Stopped")


async def sample_lane(
    client: NamespaceClient,
    name: str,
    lane: str,
    where: str | None,
    limit: int | None,
    on_record: Callable[[str], None],
) -> None:
    """Each record comes as the engine's own JSON text, so that no number loses a digit."""
    job = await require(client, Job, name)
    if job.spec.task:
        raise CommandError(f"the Job '{name}' runs a task, which has no stages. See `headrace logs {name}`")
    engines = [each for each in await client.logs.engines(client.namespace, name) if each.state == "Running"]
    if not engines:
        raise CommandError(f"the Job '{name}' has no running engine: its phase is {job.status.phase}")
    request, enough, count = TailRequest(lane=parse_lane(lane), where=where), asyncio.Event(), 0

    async def copy(engine: str) -> None:
        nonlocal count
        async with aclosing(client.logs.tail(client.namespace, engine, request)) as lines:
            async for line in lines:
                if not line.startswith(_RECORD) and (error := json.loads(line).get("error")):
                    raise CommandError(error)
                if line.startswith(_RECORD) and not enough.is_set():
                    on_record(line[len(_RECORD) : -1])
                    count += 1
                if count == limit:
                    enough.set()
                if enough.is_set():
                    return

    await asyncio.gather(*(copy(engine.name) for engine in engines))
