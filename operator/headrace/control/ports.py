"""What the control loop and the commands need of a back end.

Resources cross these ports as plain dicts, as an API server would send them, so one that does not
parse can still be listed, shown and given a status.
"""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Protocol

from headrace.api.model import Json
from headrace.api.plan import TailRequest
from headrace.api.resource import Key
from headrace.reconcile.outcome import Event, StartEngine
from headrace.reconcile.view import Engine

Body = dict[str, Json]
ENGINE = "Engine"


class StoreError(Exception):
    """A request failed. Unless it is of a subclass, a write may or may not have happened."""

    # The seconds for which the back end has asked to be left alone.
    retry_after = 0.0


class ConflictError(StoreError):
    """The resource exists already, or has changed since it was read."""


class NotFoundError(ConflictError):
    """The resource is not there."""


class RefusedError(StoreError):
    """The back end understood and said no: a quota, a policy, a missing permission, an invalid value."""


def key_of(body: Body) -> Key:
    return Key(body["kind"], body["metadata"].get("namespace", "default"), body["metadata"]["name"])


class Store(Protocol):
    """Headrace's resources. Each write returns what is now stored."""

    async def list(self, kind: str, namespace: str | None = None) -> Sequence[Body]:
        """Never from a cache. Without a namespace, of all of them."""

    async def watch(self, notify: Callable[[Body, bool], None]) -> None:
        """Calls `notify(body, deleted)` until cancelled. It may repeat itself, lag, or miss a deletion."""

    async def get(self, key: Key) -> Body | None: ...

    async def create(self, body: Body) -> Body: ...

    async def apply(self, body: Body) -> Body:
        """Creates the resource, or makes its spec, labels and annotations those of this manifest."""

    async def enforce(self, manifest: Body, merged: Callable[[Body], Body]) -> Body:
        """Applies a GitSource's manifest, and sees to it that the resource ends up as `merged` makes it."""

    async def replace(self, body: Body) -> Body:
        """Writes all but the status, if the resourceVersion is still the same."""

    async def patch(self, key: Key, patch: Body) -> Body:
        """A JSON merge patch of all but the status."""

    async def write_status(self, key: Key, uid: str, status: Body) -> Body:
        """Replaces the whole status, unless another resource has taken the name."""

    async def delete(self, key: Key, uid: str) -> None:
        """Deletes the resource with this UID, if it is still there."""

    async def record(self, about: Body, event: Event) -> None: ...


@dataclass(frozen=True)
class EngineObservation:
    """An engine as it was at one moment."""

    namespace: str
    uid: str
    # Rises with each change.
    version: int
    engine: Engine
    # When it is to count as Lost, if nothing more is heard of it.
    lost_at: datetime | None = None

    @property
    def key(self) -> Key:
        return Key(ENGINE, self.namespace, self.engine.name)


class Logs(Protocol):
    """Engines and their output, for any process."""

    async def engines(self, namespace: str, job: str) -> Sequence[Engine]:
        """Oldest first."""

    def read(self, namespace: str, engine: str, *, follow: bool = False) -> AsyncIterator[str]:
        """Lines without their ends. With `follow`, until the engine ends."""

    def tail(self, namespace: str, engine: str, request: TailRequest) -> AsyncGenerator[str, None]:
        """The lines with which a running engine answers. See `headrace.engines.standard.tail`."""


class Launcher(Protocol):
    """Runs engines, and knows what can be mounted into one."""

    async def list(self, namespace: str | None = None) -> Sequence[EngineObservation]: ...

    async def watch(self, notify: Callable[[EngineObservation, bool], None]) -> None:
        """Calls `notify(observation, gone)` until cancelled, on the same terms as a Store."""

    async def start(self, order: StartEngine) -> EngineObservation:
        """Starts the engine, or finds that it was started before."""

    async def stop(self, key: Key, grace_seconds: int | None) -> EngineObservation | None:
        """Asks it to drain, and does not wait. None if there is no such engine."""

    async def remove(self, key: Key) -> None: ...

    async def secret_keys(self, namespace: str, name: str) -> frozenset[str] | None: ...

    async def secret_version(self, namespace: str, name: str) -> str | None:
        """Changes when the Secret does. It ends up in a status, so it is not made from the values."""

    async def read_secret(self, namespace: str, name: str) -> Mapping[str, bytes] | None: ...

    async def has_claim(self, namespace: str, name: str) -> bool: ...
