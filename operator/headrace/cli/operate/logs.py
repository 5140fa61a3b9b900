"""Prints the logs of a Job's engines."""

import asyncio
from dataclasses import dataclass

import typer

from headrace.api.job import Job
from headrace.api.wording import printable
from headrace.cli.command import CommandError
from headrace.cli.target import NamespaceClient
from headrace.control.ports import NotFoundError
from headrace.operations.lookup import find, require
from headrace.reconcile.view import Engine

_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class LogReader:
    target: NamespaceClient
    job: str
    instance: int | None

    async def print(self, *, previous: bool) -> None:
        job = await require(self.target, Job, self.job)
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
            await self._copy(engine, follow=False, prefixed=len(engines) > 1)

    async def follow(self) -> None:
        job: Job | None = await require(self.target, Job, self.job)
        seen = {engine.name for each in await self._by_instance() for engine in each[1:]}
        copies: list[asyncio.Task[None]] = []
        while job:
            prefixed = self.instance is None and job.spec.instances > 1
            for engine in (engine for each in await self._by_instance() for engine in reversed(each)):
                if engine.name not in seen:
                    seen.add(engine.name)
                    copies.append(asyncio.create_task(self._copy(engine, follow=True, prefixed=prefixed)))
            if _is_at_rest(job):
                break
            await asyncio.sleep(_POLL_SECONDS)
            job = await find(self.target, Job, self.job)
        await asyncio.gather(*copies)

    async def _by_instance(self) -> list[list[Engine]]:
        """For each instance, the engines that have a log, newest first."""
        groups: dict[int, list[Engine]] = {}
        engines = await self.target.logs.engines(self.target.namespace, self.job)
        for engine in sorted(engines, key=lambda each: (each.instance, -each.epoch)):
            if engine.state != "Starting" and self.instance in (None, engine.instance):
                groups.setdefault(engine.instance, []).append(engine)
        return list(groups.values())

    async def _copy(self, engine: Engine, *, follow: bool, prefixed: bool) -> None:
        prefix = f"[{engine.instance}] " if prefixed else ""
        try:
            async for line in self.target.logs.read(self.target.namespace, engine.name, follow=follow):
                typer.echo(prefix + printable(line))
        except NotFoundError:
            typer.echo(f"{prefix}the log of {engine.name} is gone", err=True)


def _is_at_rest(job: Job) -> bool:
    status = job.status
    is_current = status.observed_generation == job.metadata.generation
    return is_current and status.instances == 0 and status.phase in ("Succeeded", "Failed", "Stopped")
