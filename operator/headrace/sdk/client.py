"""Acts on one namespace of a cluster, or of a state of `headrace up`. Each call waits for its answer."""

import asyncio
import builtins
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from headrace.api.job import Job
from headrace.api.model import Json
from headrace.api.pipeline import Pipeline
from headrace.api.resource import Resource, Status
from headrace.api.revision import RevisionSpec
from headrace.api.sla import DataSLA
from headrace.api.topology import Topology
from headrace.control.health import has_unseen_request, health_of
from headrace.control.ports import StoreError, key_of
from headrace.operations.answer import Answer, CommandError
from headrace.operations.client import NamespaceClient, Where, open_client
from headrace.operations.edits import set_hold
from headrace.operations.export import export_topologies
from headrace.operations.lookup import parsed, require, require_body, revisions_of
from headrace.operations.namespace import read_namespace, versions_of
from headrace.operations.requests import rerun_job, reset_job
from headrace.operations.topologies import acknowledge, delete_topology, fix_topology, update_jobs
from headrace.sdk.errors import SdkError
from headrace.sdk.manifests import R, read_manifests
from headrace.sdk.publishing import publish, refuse_if_from_git

T = TypeVar("T")
_POLL_SECONDS = 0.2


class Client:
    def __init__(
        self,
        *,
        state: str | Path | None = None,
        namespace: str | None = None,
        context: str | None = None,
        kubeconfig: str | Path | None = None,
    ) -> None:
        if state and (context or kubeconfig):
            raise SdkError("state is in place of a cluster: leave out context and kubeconfig")
        state_path, config_path = (Path(each) if each else None for each in (state, kubeconfig))
        self._where = Where(state_path, namespace, context=context, kubeconfig=config_path)

    def list(self, kind: type[R], labels: dict[str, str] | None = None) -> builtins.list[R]:
        async def read(client: NamespaceClient) -> builtins.list[R]:
            return [parsed(kind, body) for body in await client.store.list(kind.__name__, client.namespace)]

        found = (each for each in self._do(read) if (labels or {}).items() <= each.metadata.labels.items())
        return sorted(found, key=lambda each: each.name)

    def get(self, kind: type[R], name: str) -> R:
        return self._do(lambda client: require(client, kind, name))

    def versions(self, resource: Pipeline | Topology) -> builtins.list[RevisionSpec]:
        """Oldest first."""
        if isinstance(resource, Pipeline):
            return [each.spec for each in self._do(lambda client: revisions_of(client, resource.name))]
        return [each.spec for each in versions_of(self._do(read_namespace)[0], resource.name)]

    def data_slas(self, resource: Job | Topology) -> builtins.list[DataSLA]:
        return [each for each in self.list(DataSLA) if (resource.kind, resource.name) in each.references()]

    def publish(self, *resources: Resource, message: str | None = None) -> None:
        """Creates or updates them. The operator then makes the versions: see `wait`."""
        self._do(lambda client: publish(client, resources, message))

    def wait(self, resource: R, until: Callable[[R], object] | None = None, *, timeout: float = 120) -> R:
        """The resource once its status describes its spec and is Ready, or fulfils `until`."""

        async def poll(client: NamespaceClient) -> R:
            deadline = time.monotonic() + timeout
            while not _has_arrived(found := await require(client, type(resource), resource.name), until):
                if time.monotonic() > deadline:
                    why = _explanation(found, "Ready") or "it has no status yet; is the operator running?"
                    raise SdkError(f"waited {timeout:g} s for the {found.kind} '{found.name}': {why}")
                await asyncio.sleep(_POLL_SECONDS)
            return found

        return self._do(poll)

    def start(self, *resources: Job | Topology) -> None:
        self._set(resources, {"state": "Running"})

    def stop(self, *resources: Job | Topology) -> None:
        """Drains a Job, or all Jobs of a Topology."""
        self._set(resources, {"state": "Stopped"})

    def activate(self, *slas: DataSLA) -> None:
        self._set(slas, {"enabled": True})

    def deactivate(self, *slas: DataSLA) -> None:
        self._set(slas, {"enabled": False})

    def rerun(self, job: Job) -> None:
        self._ask(lambda client: rerun_job(client, job.name))

    def reset(self, job: Job) -> None:
        """Forgets its offsets, so that it reads and writes everything again."""
        self._ask(lambda client: reset_job(client, job.name))

    def hold(self, job: Job, reason: str = "true") -> None:
        """Stops it at once, even if it comes from git."""
        self._ask(lambda client: set_hold(client, job.name, reason))

    def release(self, job: Job) -> None:
        self._ask(lambda client: set_hold(client, job.name, None))

    def acknowledge(self, sla: DataSLA) -> None:
        self._ask(lambda client: acknowledge(client, sla.name))

    def update_jobs(self, topology: Topology) -> builtins.list[str]:
        """Moves its pinned Jobs to the latest versions, and returns their names."""
        return [each["name"] for each in self._ask(lambda client: update_jobs(client, topology.name))]

    def fix(self, topology: Topology) -> builtins.list[str]:
        """Publishes the repair that waits because autoFix is false, and returns what it repairs."""
        answer = self._ask(lambda client: fix_topology(client, topology.name))
        return [each["message"] for each in answer["fixed"]]

    def export_topologies(self, path: str | Path, *topologies: Topology) -> builtins.list[str]:
        """These or all, to a new folder or .zip. Returns the Secrets and claims that the other side needs."""
        names = [each.name for each in topologies]
        return list(self._ask(lambda client: export_topologies(client, names, Path(path)))["needs"])

    def import_topologies(self, path: str | Path, *, message: str | None = None) -> builtins.list[Topology]:
        """Publishes all that an export holds."""
        self.publish(*(resources := read_manifests(path)), message=message)
        return [each for each in resources if isinstance(each, Topology)]

    def delete(self, *resources: Resource) -> None:
        """A Topology goes with its versions. A Pipeline's versions and a Job's offsets stay."""

        async def delete(client: NamespaceClient) -> None:
            for resource in resources:
                if isinstance(resource, Topology):
                    await delete_topology(client, resource.name, None)
                    continue
                refuse_if_from_git(body := await require_body(client, resource.kind, resource.name))
                await client.store.delete(key_of(body), body["metadata"]["uid"])

        self._do(delete)

    def delete_version(self, topology: Topology, version: int | str) -> None:
        self._ask(lambda client: delete_topology(client, topology.name, str(version)))

    def _set(self, resources: Sequence[Resource], spec: dict[str, Json]) -> None:
        async def patch(client: NamespaceClient) -> None:
            bodies = [await require_body(client, each.kind, each.name) for each in resources]
            edited = [each for each in bodies if not spec.items() <= each["spec"].items()]
            for body in edited:
                refuse_if_from_git(body)
            for body in edited:
                await client.store.patch(key_of(body), {"spec": spec})

        self._do(patch)

    def _ask(self, operation: Callable[[NamespaceClient], Awaitable[Answer]]) -> Json:
        answer = self._do(operation)
        if not answer.is_done:
            raise SdkError(answer.text)
        return answer.data

    def _do(self, operation: Callable[[NamespaceClient], Awaitable[T]]) -> T:
        async def run() -> T:
            async with open_client(self._where) as client:
                return await operation(client)

        try:
            if not _in_event_loop():
                return asyncio.run(run())
            # As in a notebook, where this thread's loop is taken.
            with ThreadPoolExecutor(1) as thread:
                return thread.submit(asyncio.run, run()).result()
        except (CommandError, StoreError) as error:
            raise SdkError(str(error)) from None


def _in_event_loop() -> bool:
    try:
        return bool(asyncio.get_running_loop())
    except RuntimeError:
        return False


def _has_arrived(resource: R, until: Callable[[R], object] | None) -> bool:
    status: Status = getattr(resource, "status", Status())
    if status.observed_generation != resource.metadata.generation or has_unseen_request(resource.dump()):
        return False
    # A caller's own condition may be waiting for the very stall to clear.
    if until:
        return bool(until(resource))
    if (health := health_of(resource.dump())).verdict == "Stalled":
        raise SdkError(
            f"the {resource.kind} '{resource.name}' is stalled: {_explanation(resource, 'Stalled')}"
        )
    return health.is_ready


def _explanation(resource: Resource, type_: str) -> str | None:
    condition = getattr(resource, "status", Status()).condition(type_)
    return f"{condition.reason}: {condition.message}" if condition else None
