"""`headrace up`: the control loop and the reconcilers, on a folder and a state, with no cluster.

It follows the folder until a signal comes or, with `--once`, until nothing is left to wait for. Then it
drains the engines through the Job reconciler itself, so the statuses that it leaves are true. It prints
nothing: problems go to a callback, and the resources are returned.
"""

import asyncio
import signal
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, closing, nullcontext, suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

import structlog

from headrace.analysis.manifests import Problem
from headrace.api.gitsource import GitSource
from headrace.api.job import Job, Records
from headrace.api.model import seconds
from headrace.api.plan import Plan
from headrace.api.resource import Resource
from headrace.backends.embedded.database import Database
from headrace.backends.embedded.folder import Folder
from headrace.backends.embedded.launcher import ProcessLauncher
from headrace.backends.embedded.repository import Repository
from headrace.backends.embedded.state import exclusively
from headrace.backends.embedded.store import POLL_SECONDS, SqliteStore
from headrace.backends.launches import DRAIN_SECONDS
from headrace.control.git.host import Host
from headrace.control.git.sources import GitSources
from headrace.control.health import health_of, list_all
from headrace.control.loop.controller import Controller, Settings
from headrace.control.loop.entries import Stored
from headrace.control.ports import Body, Store
from headrace.gitops.snapshot import Snapshot
from headrace.reconcile.conditions import Ready, Stalled, conclude
from headrace.reconcile.job import reconcile_job
from headrace.reconcile.kinds import RECONCILERS
from headrace.reconcile.outcome import Outcome, StartEngine
from headrace.reconcile.view import View

log = structlog.get_logger(__name__)
# A pass that has failed this often in a row is not waited for.
_HOPELESS = 5
# A continuous Job would be retried for ever. It gets as many tries as a finite one.
_RETRIES = 3
_QUIET_MARGIN_SECONDS = 2.0
_LONGEST_FOLLOW_SECONDS = 60.0


@dataclass(frozen=True)
class Options:
    folder: Path
    state: Path
    once: bool
    env_secrets: bool
    report: Callable[[Problem], None]
    # Followed in place of the folder, which then holds only the volumes.
    source: GitSource | None = None
    # Serves the web page.
    page: Callable[[Store], AbstractAsyncContextManager[None]] | None = None


@dataclass(frozen=True)
class Ending:
    # None if the folder could not be applied, and so nothing ran.
    resources: Sequence[Body] | None
    succeeded: bool


async def run_up(options: Options) -> Ending:
    with (
        exclusively(options.state),
        closing(Database(options.state)) as database,
        closing(ProcessLauncher(database, options.state, options.folder)) as launcher,
    ):
        store = SqliteStore(database)
        folder = (
            Repository(options.source, store, launcher, options.env_secrets)
            if options.source
            else Folder(options.folder, store, launcher, options.env_secrets, options.report)
        )
        if not await folder.load() and options.once:
            return Ending(None, succeeded=False)
        async with options.page(store) if options.page else nullcontext():
            succeeded = await _Session(folder).run(once=options.once)
        return Ending(await list_all(store), succeeded)


class _Session:
    def __init__(self, folder: Folder | Repository) -> None:
        self._folder = folder
        self._launcher = folder.launcher
        self._closing = _Closing()
        reconcilers = {**RECONCILERS, "Job": self._closing.reconcile}
        self._controller = Controller(folder.store, folder.launcher, reconcilers, Settings())
        host = Host(folder.launcher.read_secret, in_cluster=False, admitted=self._admitted)
        self._sources = GitSources(self._controller, host)

    async def run(self, *, once: bool) -> bool:
        async with asyncio.TaskGroup() as tasks:
            controlling = tasks.create_task(self._controller.run())
            syncing = tasks.create_task(self._sources.run())
            working = tasks.create_task(self._settle() if once else self._follow())
            await _until_done_or_signal(working)
            syncing.cancel()
            draining = tasks.create_task(self._drain())
            await _until_done_or_signal(draining)
            controlling.cancel()
        return not draining.cancelled() and (not once or (not working.cancelled() and working.result()))

    def _admitted(self, snapshot: Snapshot) -> None:
        if isinstance(self._folder, Repository):
            self._folder.supply_secrets(snapshot)
            self._controller.reconsider()

    async def _follow(self) -> bool:
        await self._folder.follow(self._controller.reconsider)
        return True

    async def _settle(self) -> bool:
        settling = _Settling()

        def is_settled() -> bool:
            jobs = [each for each in self._resources() if isinstance(each, Job)]
            return settling.is_settled(jobs, [each.plan for each in self._launcher.running], time.monotonic())

        senders = (self._controller.sender, self._controller.reporter)
        await self._at_rest(
            lambda: self._sources.idle and all(each.is_idle for each in senders) and is_settled()
        )
        healths = [
            health_of(body)
            for body in await list_all(self._folder.store)
            if body["kind"] in (*RECONCILERS, "GitSource")
        ]
        return self._folder.is_valid and all(each.is_ready for each in healths)

    async def _drain(self) -> bool:
        if self._launcher.running:
            log.info("draining; Ctrl-C again kills", engines=len(self._launcher.running))
        self._closing.has_begun = True
        self._controller.reconsider()
        with suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_SECONDS + 5):
                await self._at_rest(lambda: not self._launcher.running)
        return True

    async def _at_rest(self, is_done: Callable[[], bool]) -> None:
        def holds() -> bool:
            queue = self._controller.queue
            return queue.idle and all(count >= _HOPELESS for count in queue.failures.values()) and is_done()

        while True:
            await asyncio.sleep(POLL_SECONDS)
            if self._controller.listed.is_set() and holds():
                # The watch may not have brought the latest yet, such as the end of the last engine.
                await self._controller.relist()
                if holds():
                    return

    def _resources(self) -> list[Resource | str]:
        return [each.parsed for each in self._controller.cache.entries() if isinstance(each, Stored)]


class _Closing:
    """When `up` ends, each Job at work is reconciled as if it were stopped, so its status tells the truth."""

    def __init__(self) -> None:
        self.has_begun = False
        self._stopped: set[str | None] = set()

    def reconcile(self, job: Job, view: View, now: datetime) -> Outcome:
        outcome = reconcile_job(job, view, now)
        if not self.has_begun:
            return outcome
        if any(engine.state != "Ended" for engine in view.engines(job.name)):
            self._stopped.add(job.metadata.uid)
        # A start is not remembered: the loop discards a pass that lacked an answer about a Secret.
        starts = any(isinstance(change, StartEngine) for change in outcome.changes)
        if not starts and job.metadata.uid not in self._stopped:
            return outcome
        stopping = reconcile_job(job.but(spec=job.spec.but(state="Stopped")), view, now)
        stall = outcome.status.condition("Stalled")
        ended = Ready("Stopped", "`headrace up` has ended; the next one resumes it")
        verdict = Stalled(stall.reason, stall.message) if stall and stall.status == "True" else ended
        status = conclude(job, stopping.status.but(conditions=job.status.conditions), verdict, now)
        return replace(stopping, status=status, events=())


async def _until_done_or_signal(task: asyncio.Task[bool]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        # Under nohup a hang-up is to be ignored.
        if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    await asyncio.wait([task])


@dataclass
class _Settling:
    """A finite run is awaited, with its retries. A continuous one, until it seems to have caught up."""

    _records: list[Records] = field(default_factory=list)
    _quiet_since: float | None = None
    _following_since: float | None = None

    def is_settled(self, jobs: Sequence[Job], running: Sequence[Plan], now: float) -> bool:
        if any(map(_awaits_retry, jobs)) or not all(plan.continuous for plan in running):
            self._quiet_since = self._following_since = None
            return False
        if not running:
            return True
        records = [job.status.records for job in jobs]
        if (
            self._quiet_since is None
            or records != self._records
            or any(_reason(j) == "Starting" for j in jobs)
        ):
            self._records, self._quiet_since = records, now
        if self._following_since is None:
            self._following_since = now
        # Counts move only at a checkpoint, so a shorter silence would prove nothing.
        quiet = max(seconds(plan.checkpoint_interval) for plan in running) + _QUIET_MARGIN_SECONDS
        return now - self._quiet_since >= quiet or now - self._following_since >= _LONGEST_FOLLOW_SECONDS


def _awaits_retry(job: Job) -> bool:
    failures = job.status.failures
    exhausted = job.spec.retry.limit is None and any(each.count > _RETRIES for each in failures)
    return _reason(job) == "BackOff" and not exhausted


def _reason(job: Job) -> str | None:
    ready = job.status.condition("Ready")
    return ready.reason if ready else None
