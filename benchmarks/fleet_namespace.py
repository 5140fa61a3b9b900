"""A namespace of Pipelines and Jobs for `benchmarks.fleet`, watched so that nothing has to poll."""

import asyncio
import json
import secrets
import time
from collections import Counter
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

from headrace.api.resource import API_VERSION, Key
from headrace.backends.kube.api import Api, path_of
from headrace.backends.kube.store import KubeStore
from headrace.control.ports import Body, key_of
from tests.support.manifests import job, manifest, ready

_MADE = [
    *((API_VERSION, plural) for plural in ("revisions", "checkpoints")),
    *(("rbac.authorization.k8s.io/v1", plural) for plural in ("roles", "rolebindings")),
    ("v1", "pods"),
]


def _pipeline(number: int, namespace: str) -> Body:
    """No two are alike, so no cache of the operator's serves a second one."""
    configs = {
        "files.read": {"path": f"/data/in-{number}/*.jsonl", "format": "jsonl"},
        "filter": {"where": f"status <> 'cancelled' AND shop = {number}"},
        "compute": {"fields": [{"name": "total", "expr": f"quantity * price + {number}"}]},
        "mask": {"fields": [{"name": "email", "method": "Hash"}]},
        "files.write": {"path": f"/data/out-{number}", "format": "parquet"},
    }
    stages = [
        {"name": f"s{index}", "type": type_, "config": config, "inputs": [f"s{index - 1}"] if index else []}
        for index, (type_, config) in enumerate(configs.items())
    ]
    return manifest("Pipeline", f"flow-{number}", {"stages": stages}, namespace)


class Fleet:
    def __init__(self, api: Api, namespace: str) -> None:
        self.namespace = namespace
        self.size = 0
        # By kind and name.
        self.uids: dict[tuple[str, str], str] = {}
        self.pod_events = Counter[str]()
        self._api = api
        self._last_pod_at = 0.0
        self._settled: set[Key] = set()
        self._news = asyncio.Condition()

    async def grow(self, by: int) -> None:
        async def work() -> None:
            for number in numbers:
                name = f"flow-{number}"
                for body in (_pipeline(number, self.namespace), job(name, name, self.namespace)):
                    stored = await KubeStore(self._api).create(body)
                    self.uids[body["kind"], name] = stored["metadata"]["uid"]

        numbers = iter(range(self.size, self.size + by))
        self.size += by
        await asyncio.gather(*(work() for _ in range(8)))

    async def last_pod(self) -> float:
        """When each Job had one."""
        async with self._news:
            await self._news.wait_for(lambda: self.pod_events["ADDED"] >= self.size)
        return self._last_pod_at

    async def settled(self) -> None:
        """Until each Job says that no node takes its pod."""
        async with self._news:
            await self._news.wait_for(lambda: len(self._settled) >= self.size)

    async def census(self) -> dict[str, int]:
        return {
            plural: sum([1 async for _ in self._api.items(path_of(version, plural, self.namespace))])
            for version, plural in _MADE
        }

    async def watch(self) -> None:
        await asyncio.gather(
            self._follow(path_of("v1", "pods", self.namespace), self._hear_of_pod),
            self._follow(path_of(API_VERSION, "jobs", self.namespace), self._hear_of_job),
        )

    async def _follow(self, path: str, hear: Callable[[str, Body], None]) -> None:
        version = "0"
        # The API server ends a watch whose reader falls behind.
        while True:
            async for line in self._api.lines(path, watch="true", resourceVersion=version):
                event = json.loads(line)
                version = event["object"]["metadata"]["resourceVersion"]
                async with self._news:
                    hear(event["type"], event["object"])
                    self._news.notify_all()

    def _hear_of_pod(self, type_: str, _: Body) -> None:
        if type_ != "MODIFIED":
            self.pod_events[type_] += 1
            self._last_pod_at = time.monotonic()

    def _hear_of_job(self, _: str, body: Body) -> None:
        if ready(body).get("reason") == "Unschedulable":
            self._settled.add(key_of(body))


@asynccontextmanager
async def populated(api: Api, jobs: int) -> AsyncIterator[Fleet]:
    fleet = Fleet(api, f"fleet-{secrets.token_hex(4)}")
    await api.request("POST", "/api/v1/namespaces", {"metadata": {"name": fleet.namespace}})
    await fleet.grow(jobs)
    async with asyncio.TaskGroup() as tasks:
        watching = tasks.create_task(fleet.watch())
        yield fleet
        watching.cancel()
