"""The Launcher that runs engines as pods, and the Logs that read from them.

A pod's name follows from the order, so a start that is repeated finds the pod and makes no second one. The
pod is checked against the policy before anything is created, and its rights and Service are made before it.
"""

import asyncio
import base64
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import suppress

import aiohttp

from headrace.api.checkpoint import checkpoint_name
from headrace.api.job import ENGINE_CONTAINER
from headrace.api.plan import TAIL_PORT, TailRequest
from headrace.api.resource import JOB_LABEL, Key
from headrace.backends.kube.api import Api, path_of
from headrace.backends.kube.job_objects import engine_access, engine_service
from headrace.backends.kube.last_lines import LastLines, has_last_lines
from headrace.backends.kube.observations import observation_of
from headrace.backends.kube.pod import (
    ENGINE_SELECTOR,
    EngineImage,
    account_name,
    engine_pod,
    with_metrics_port,
)
from headrace.backends.kube.policy import EnginePolicy, account_of
from headrace.backends.kube.store import resource_path
from headrace.control.ports import (
    Body,
    ConflictError,
    EngineObservation,
    NotFoundError,
    RefusedError,
    StoreError,
)
from headrace.reconcile.job.launch import service_for, service_name
from headrace.reconcile.outcome import StartEngine
from headrace.reconcile.view import Engine

# Each frame starts with its channel, and each channel starts with the port's number.
_DATA, _ERROR = b"\x00", b"\x01"
_PORT_BYTES = 2


class PodLauncher:
    def __init__(
        self, api: Api, image: EngineImage, namespaces: Sequence[str] = (), policy: EnginePolicy | None = None
    ) -> None:
        """It watches these namespaces, or all."""
        self._api = api
        self._image = image
        self._policy = policy or EnginePolicy()
        self._namespaces = namespaces
        self._last_lines = LastLines(api)

    async def list(self, namespace: str | None = None) -> Sequence[EngineObservation]:
        pods = self._api.items(path_of("v1", "pods", namespace), labelSelector=ENGINE_SELECTOR)
        return [observation async for pod in pods if (observation := await self._observe(pod))]

    async def watch(self, notify: Callable[[EngineObservation, bool], None]) -> None:
        from headrace.backends.kube.watching import Watched, watch

        reading: set[asyncio.Task[None]] = set()

        async def with_last_lines(pod: Body, observation: EngineObservation) -> None:
            notify(await self._last_lines.added(pod, observation), False)

        def hear(pod: Body, deleted: bool) -> None:
            observation = observation_of(pod)
            if observation and has_last_lines(pod, observation):
                reading.add(task := asyncio.create_task(with_last_lines(pod, observation)))
                task.add_done_callback(reading.discard)
            elif observation:
                # A stopped pod vanishes a moment after its end. Keep it until the next full list.
                notify(observation, deleted and observation.engine.state != "Ended")

        await watch(self._api, Watched([("", "v1", "pods")], self._namespaces, ENGINE_SELECTOR), hear)

    async def start(self, order: StartEngine) -> EngineObservation:
        pod, is_task = engine_pod(order, self._image), order.launch.plan.task is not None
        pod = await self._last_lines.prepared(pod) if is_task else with_metrics_port(pod)
        namespace, name = pod["metadata"]["namespace"], pod["metadata"]["name"]
        self._policy.enforce(
            pod, account_name(order.job.name), self._image.name, "task" if is_task else "podTemplate"
        )
        await self._grant_access(order, account_of(pod["spec"]))
        await self._expose(order)
        try:
            # Strict, so that a misspelt field in a podTemplate is refused rather than dropped.
            pod = await self._api.request(
                "POST", path_of("v1", "pods", namespace), pod, fieldValidation="Strict"
            )
        except ConflictError:
            pod = await self._api.request("GET", path_of("v1", "pods", namespace, name))
        if (observation := await self._observe(pod)) is None:
            raise RefusedError(f"the pod '{name}' exists and is not an engine")
        return observation

    async def stop(self, key: Key, grace_seconds: int | None) -> EngineObservation | None:
        path = path_of("v1", "pods", key.namespace, key.name)
        try:
            pod = await self._api.request("DELETE", path, {"gracePeriodSeconds": grace_seconds})
        except NotFoundError:
            return None
        # The answer for a pod that went at once may have no version.
        observation = observation_of(pod) if "resourceVersion" in pod["metadata"] else None
        # A pod that no node has taken, or that has ended, is deleted at once.
        lingers = pod["metadata"].get("deletionGracePeriodSeconds")
        return observation if observation and (lingers or observation.engine.report) else None

    async def remove(self, key: Key) -> None:
        await self.stop(key, 0)

    async def secret_keys(self, namespace: str, name: str) -> frozenset[str] | None:
        secret = await self.read_secret(namespace, name)
        return None if secret is None else frozenset(secret)

    async def secret_version(self, namespace: str, name: str) -> str | None:
        secret = await self._api.get(path_of("v1", "secrets", namespace, name))
        return str(secret["metadata"]["resourceVersion"]) if secret else None

    async def read_secret(self, namespace: str, name: str) -> dict[str, bytes] | None:
        secret = await self._api.get(path_of("v1", "secrets", namespace, name))
        if secret is None:
            return None
        return {key: base64.b64decode(value) for key, value in (secret.get("data") or {}).items()}

    async def has_claim(self, namespace: str, name: str) -> bool:
        return await self._api.get(path_of("v1", "persistentvolumeclaims", namespace, name)) is not None

    async def _observe(self, pod: Body) -> EngineObservation | None:
        observation = observation_of(pod)
        return observation and await self._last_lines.added(pod, observation)

    async def _expose(self, order: StartEngine) -> None:
        job = order.job
        path = path_of("v1", "services", job.metadata.namespace, service_name(job.name))
        if service := service_for(order.launch.plan):
            await self._api.apply(path, engine_service(job, service))
        elif job.status.service:
            with suppress(NotFoundError):
                await self._api.request("DELETE", path)

    async def _grant_access(self, order: StartEngine, pod_account: str) -> None:
        namespace = order.job.metadata.namespace
        first = Key("Checkpoint", namespace, checkpoint_name(order.job.name, 0))
        checkpoint = await self._api.request("GET", resource_path(first))
        # In order: the API server takes a RoleBinding from us only once its Role exists.
        for plural, body in engine_access(order, checkpoint, pod_account).items():
            await self._api.apply(
                path_of(body["apiVersion"], plural, namespace, body["metadata"]["name"]), body
            )


class PodLogs:
    def __init__(self, api: Api) -> None:
        self._api = api

    async def engines(self, namespace: str, job: str) -> Sequence[Engine]:
        selector = f"{ENGINE_SELECTOR},{JOB_LABEL}={job}"
        pods = self._api.items(path_of("v1", "pods", namespace), labelSelector=selector)
        engines = [observation.engine async for pod in pods if (observation := observation_of(pod))]
        return sorted(engines, key=lambda each: (each.created_at, each.epoch))

    def read(self, namespace: str, engine: str, *, follow: bool = False) -> AsyncIterator[str]:
        path = path_of("v1", "pods", namespace, engine)
        return self._api.lines(f"{path}/log", container=ENGINE_CONTAINER, follow=str(follow).lower())

    def tail(self, namespace: str, engine: str, request: TailRequest) -> AsyncGenerator[str, None]:
        return _exchange(self._api, namespace, engine, TAIL_PORT, request.model_dump_json().encode() + b"\n")


async def _exchange(
    api: Api, namespace: str, pod: str, port: int, request: bytes
) -> AsyncGenerator[str, None]:
    """Sends to the pod's loopback as `kubectl port-forward` does, and yields the answer's lines."""
    path = f"{path_of('v1', 'pods', namespace, pod)}/portforward?ports={port}"
    async with api.websocket(path, "v4.channel.k8s.io") as socket:
        await socket.send_bytes(_DATA + request)
        begun: set[bytes] = set()
        rest = b""
        async for frame in socket:
            if frame.type != aiohttp.WSMsgType.BINARY:
                continue
            channel, content = frame.data[:1], frame.data[1:]
            content = content if channel in begun else content[_PORT_BYTES:]
            begun.add(channel)
            if channel == _ERROR and content:
                raise StoreError(f"cannot reach the engine {pod}; it may be starting or ending")
            *lines, rest = (rest + content).split(b"\n")
            for line in lines:
                yield line.decode()
