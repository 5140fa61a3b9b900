"""What a leader runs: the control loop for a set of namespaces, and all that hangs on it."""

import asyncio
from collections.abc import Sequence
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass, replace

from prometheus_client import REGISTRY

from headrace.backends.kube.api import Api
from headrace.backends.kube.launcher import PodLauncher
from headrace.backends.kube.pod import EngineImage
from headrace.backends.kube.policy import EnginePolicy
from headrace.backends.kube.store import KubeStore
from headrace.control.alerts.metrics import SlaMetrics
from headrace.control.git.host import Host
from headrace.control.git.sources import GitSources
from headrace.control.loop.controller import Controller, Settings
from headrace.control.monitoring.jobs import JobMetrics
from headrace.control.screening.pipelines import ScreenedPipelines
from headrace.control.screening.screen import Screen
from headrace.reconcile.kinds import RECONCILERS


@dataclass
class Control:
    api: Api
    image: EngineImage
    policy: EnginePolicy | None
    settings: Settings
    # While it serves.
    controller: Controller | None = None

    async def serve(self, namespaces: Sequence[str]) -> None:
        """These, or all, until cancelled."""
        launcher, screen = PodLauncher(self.api, self.image, namespaces, self.policy), Screen()
        pipelines = ScreenedPipelines(screen, lambda key: controller.queue.add(key))
        controller: Controller = Controller(
            KubeStore(self.api, namespaces, lean=True),
            launcher,
            {**RECONCILERS, "Pipeline": pipelines.reconcile},
            replace(self.settings, namespaces=namespaces),
        )
        sources = GitSources(controller, Host(launcher.read_secret, objection=screen.objection))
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
