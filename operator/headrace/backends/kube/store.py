"""The Store on an API server."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import UTC, datetime

from headrace.api.kinds import INSTALLED_KINDS, KINDS
from headrace.api.resource import API_VERSION, GROUP, VERSION, Key
from headrace.api.wording import timestamp
from headrace.backends.kube.api import FIELD_MANAGER, Api, path_of, without_managed_fields
from headrace.control.ports import Body, ConflictError, NotFoundError, RefusedError, StoreError, key_of
from headrace.reconcile.outcome import Event

_MAX_EVENT_MESSAGE = 1024
_GIT_FIELD_MANAGER = f"{FIELD_MANAGER}-git"


def resource_path(key: Key) -> str:
    return path_of(API_VERSION, INSTALLED_KINDS[key.kind].plural, key.namespace, key.name)


class KubeStore:
    def __init__(self, api: Api, namespaces: Sequence[str] = (), *, lean: bool = False) -> None:
        """It watches these namespaces, or all. If `lean`, its lists do not say who manages which field."""
        self._lean = lean
        self._api = api
        self._namespaces = namespaces

    async def list(self, kind: str, namespace: str | None = None) -> Sequence[Body]:
        plural = INSTALLED_KINDS[kind].plural
        try:
            items = self._api.items(path_of(API_VERSION, plural, namespace))
            return [without_managed_fields(item) if self._lean else item async for item in items]
        except NotFoundError:
            raise StoreError(f"this cluster has no {plural}.{GROUP}: install Headrace's chart") from None

    async def watch(self, notify: Callable[[Body, bool], None]) -> None:
        # Commands use this Store too, and should not wait for kopf's import.
        from headrace.backends.kube.watching import Watched, watch

        resources = [(GROUP, VERSION, kind.plural) for kind in KINDS.values()]
        await watch(self._api, Watched(resources, self._namespaces), notify)

    async def get(self, key: Key) -> Body | None:
        return await self._api.get(resource_path(key))

    async def create(self, body: Body) -> Body:
        key = key_of(body)
        return await self._api.request(
            "POST", path_of(API_VERSION, INSTALLED_KINDS[key.kind].plural, key.namespace), body
        )

    async def apply(self, body: Body) -> Body:
        return await self._api.apply(resource_path(key_of(body)), body)

    async def enforce(self, manifest: Body, merged: Callable[[Body], Body]) -> Body:
        applied = await self._api.apply(resource_path(key_of(manifest)), manifest, _GIT_FIELD_MANAGER)
        # Server-side apply keeps a list item or a dropped field if another manager has a share in it.
        wanted = merged(applied)
        return applied if wanted == applied else await self.replace(wanted)

    async def replace(self, body: Body) -> Body:
        return await self._api.request("PUT", resource_path(key_of(body)), body)

    async def patch(self, key: Key, patch: Body) -> Body:
        return await self._api.request("PATCH", resource_path(key), patch, "application/merge-patch+json")

    async def write_status(self, key: Key, uid: str, status: Body) -> Body:
        # Not conditional on the resourceVersion: a user's edit must not cost the pass its status and Events.
        steps = [
            {"op": "test", "path": "/metadata/uid", "value": uid},
            {"op": "add", "path": "/status", "value": status},
        ]
        try:
            return await self._api.request(
                "PATCH", f"{resource_path(key)}/status", steps, "application/json-patch+json"
            )
        except RefusedError:
            if (current := await self.get(key)) and current["metadata"]["uid"] == uid:
                raise
            raise ConflictError(f"{key.kind} '{key.name}' was deleted and created again") from None

    async def delete(self, key: Key, uid: str) -> None:
        with suppress(ConflictError):
            await self._api.request("DELETE", resource_path(key), {"preconditions": {"uid": uid}})

    async def record(self, about: Body, event: Event) -> None:
        key = key_of(about)
        now = timestamp(datetime.now(UTC))
        body = {
            "metadata": {"generateName": f"{key.name[:50].rstrip('.-')}-"},
            "involvedObject": {"apiVersion": API_VERSION, "uid": about["metadata"]["uid"], **key._asdict()},
            "type": "Warning" if event.warning else "Normal",
            "reason": event.reason,
            "message": event.message[:_MAX_EVENT_MESSAGE],
            "source": {"component": FIELD_MANAGER},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        await self._api.request("POST", path_of("v1", "events", key.namespace), body)
