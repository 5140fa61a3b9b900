"""The operator as a process on a real API server, or as a loop in the test's process."""

import asyncio
import subprocess
import urllib.request
from contextlib import suppress

import pytest

from headrace.api.resource import Key
from headrace.control.loop.controller import Controller, Settings
from headrace.reconcile.kinds import RECONCILERS
from tests.support.command import HEADRACE
from tests.support.manifests import ready
from tests.support.output import json_lines
from tests.support.servers import free_port
from tests.support.waiting import until


class Replica:
    """`headrace operator` as a process."""

    def __init__(self, kube, log, *options):
        """Its lease is in that namespace."""
        self.port, self.log = free_port(), log
        command = [*HEADRACE, "operator", "--engine-image=localhost/headrace:none", "--host=127.0.0.1"]
        command += [f"--lease-namespace={kube.name}", f"--port={self.port}", *options]
        with log.open("w") as file:
            self.process = subprocess.Popen(command, env=kube.cluster.env, stderr=file)

    def ask(self, path):
        with (
            suppress(OSError),
            urllib.request.urlopen(f"http://127.0.0.1:{self.port}{path}", timeout=10) as answer,
        ):
            return answer.read().decode()
        return ""

    def leads(self):
        return "headrace_leader 1.0" in self.ask("/metrics") and self.ask("/readyz")

    def lines(self):
        return json_lines(self.log)


@pytest.fixture
def replica(kube, tmp_path):
    started = []

    def start(scope=None):
        log = tmp_path / f"operator-{len(started)}.log"
        started.append(Replica(kube, log, scope or f"--namespace={kube.name}"))
        return started[-1]

    yield start
    for each in started:
        each.process.kill()
        each.process.wait()


class Operator:
    """The same loop in this process, where a test can stop it at an exact point."""

    def __init__(self, end, **settings):
        self.namespace = end.namespace
        self.controller = Controller(
            end.store, end.launcher, RECONCILERS, Settings([end.namespace], **settings)
        )
        self.task = asyncio.create_task(self.controller.run())

    async def __aenter__(self):
        return self

    async def __aexit__(self, *_):
        self.task.cancel()
        with suppress(asyncio.CancelledError):
            await self.task

    def job(self, name):
        entry = self.controller.cache.get(Key("Job", self.namespace, name))
        return entry.body if entry else {}

    async def reports(self, name, reason):
        await until(lambda: ready(self.job(name)).get("reason") == reason)
        return ready(self.job(name))["message"]

    async def rests(self):
        await until(lambda: self.controller.listed.is_set() and self.controller.queue.idle)
