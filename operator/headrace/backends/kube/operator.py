"""The operator's life: wait for the Lease, run the control loop while holding it, hand it on.

Every replica serves the probes, the push webhook and the page. Only the leader reconciles, and it releases
the Lease only after its last worker has stopped, so that two replicas never write at the same time.
"""

import asyncio
import secrets
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing, nullcontext
from dataclasses import dataclass, replace

import structlog
from prometheus_client import REGISTRY, Gauge

from headrace.backends.kube.api import Api, connect
from headrace.backends.kube.election import Election, LeadershipLostError
from headrace.backends.kube.launcher import PodLauncher
from headrace.backends.kube.pod import EngineImage
from headrace.backends.kube.policy import EnginePolicy
from headrace.backends.kube.probes import serve, serve_probes
from headrace.backends.kube.scope import Scope
from headrace.backends.kube.shard import Shard
from headrace.backends.kube.store import KubeStore
from headrace.control.git.host import Host
from headrace.control.git.sources import GitSources
from headrace.control.git.webhook import webhook_application
from headrace.control.loop.controller import Controller, Settings
from headrace.control.monitoring.resources import JobMetrics, SlaMetrics
from headrace.control.ports import StoreError
from headrace.control.preflight.pipelines import PreflightedPipelines
from headrace.control.preflight.pool import PreflightPool
from headrace.reconcile.kinds import RECONCILERS

log = structlog.get_logger(__name__)
_LEADER = Gauge("headrace_leader", "1 while this replica leads.")


@dataclass
class Control:
    """What a leader runs: the control loop for a set of namespaces, and all that hangs on it."""

    api: Api
    image: EngineImage
    policy: EnginePolicy | None
    settings: Settings
    # While it serves.
    controller: Controller | None = None

    async def serve(self, namespaces: Sequence[str]) -> None:
        """These, or all, until cancelled."""
        launcher, pool = PodLauncher(self.api, self.image, namespaces, self.policy), PreflightPool()
        pipelines = PreflightedPipelines(pool, lambda key: controller.queue.add(key))
        controller: Controller = Controller(
            KubeStore(self.api, namespaces, lean=True),
            launcher,
            {**RECONCILERS, "Pipeline": pipelines.reconcile},
            replace(self.settings, namespaces=namespaces),
        )
        sources = GitSources(controller, Host(launcher.read_secret, objection=pool.objection))
        self.controller = controller
        try:
            async with aclosing(pipelines), AsyncExitStack() as undo, asyncio.TaskGroup() as tasks:
                for collector in (SlaMetrics(controller.cache), JobMetrics(controller.cache)):
                    REGISTRY.register(collector)
                    undo.callback(REGISTRY.unregister, collector)
                tasks.create_task(controller.run())
                tasks.create_task(sources.run())
        finally:
            self.controller = None


@dataclass(frozen=True)
class Options:
    image: EngineImage
    loop: Settings
    lease_namespace: str | None
    lease_name: str
    host: str
    port: int
    webhook_port: int | None = None
    # Serves the web page, on every replica.
    page: Callable[[Api], AbstractAsyncContextManager[None]] | None = None
    policy: EnginePolicy | None = None
    shard: str | None = None


class _Replica:
    def __init__(self, election: Election, control: Control, shard: Shard | None) -> None:
        self._election = election
        self._control = control
        self._shard = shard
        self._leading = False

    def unhealthy(self) -> str | None:
        return self._control.controller.trouble() if self._control.controller else None

    def unready(self) -> str | None:
        """A standby is ready, or a rolling update would wait for ever on the leader that it is to replace."""
        if controller := self._control.controller:
            return None if controller.listed.is_set() else "the first full list is not in yet"
        if self._leading and self._shard:
            return None if self._shard.in_touch else "the namespaces cannot be listed"
        if self._leading:
            return "none of its namespaces can be served"
        return None if self._election.in_touch else "the Lease cannot be read"

    async def run(self) -> None:
        log.info("waiting for the Lease", identity=self._election.identity)
        try:
            await self._election.win()
            log.info("leading")
            self._leading = True
            _LEADER.set(1)
            async with asyncio.TaskGroup() as tasks:
                tasks.create_task(self._election.hold())
                if self._shard:
                    tasks.create_task(self._shard.run(self._control.serve))
                elif namespaces := self._control.settings.namespaces:
                    tasks.create_task(Scope(self._control.api, namespaces).run(self._control.serve))
                else:
                    tasks.create_task(self._control.serve(()))
        finally:
            # Only now that every worker has stopped may another replica start.
            await self._election.release()


async def run_operator(options: Options) -> bool:
    """Runs until SIGTERM or SIGINT. False if it had to stop for another reason."""
    ended_well = True
    try:
        await _serve(options)
    except* (LeadershipLostError, StoreError) as errors:
        log.error("stopping", error=str(errors.exceptions[0]))
        ended_well = False
    return ended_well


async def _serve(options: Options) -> None:
    async with connect() as api:
        identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        election = Election(api, options.lease_namespace or api.namespace, options.lease_name, identity)
        shard = Shard(options.shard, election) if options.shard else None
        replica = _Replica(election, Control(api, options.image, options.policy, options.loop), shard)
        webhook = webhook_application(KubeStore(api), PodLauncher(api, options.image).read_secret)
        async with (
            serve_probes(options.host, options.port, live=replica.unhealthy, ready=replica.unready),
            serve(webhook, options.host, options.webhook_port) if options.webhook_port else nullcontext(),
            options.page(api) if options.page else nullcontext(),
            asyncio.TaskGroup() as tasks,
        ):
            running = tasks.create_task(replica.run())
            for number in (signal.SIGTERM, signal.SIGINT):
                asyncio.get_running_loop().add_signal_handler(number, running.cancel)
