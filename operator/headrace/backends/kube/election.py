"""Lets one of several operator replicas lead, by a Lease.

Clocks of different machines are never compared: a standby times how long it has seen the Lease unchanged,
and a leader gives up well before that can have run out. The client's own election never releases a Lease.
"""

import asyncio
import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

import structlog

from headrace.backends.kube.api import Api, path_of
from headrace.control.ports import Body, ConflictError, StoreError

log = structlog.get_logger(__name__)
_API_VERSION = "coordination.k8s.io/v1"
_LEASE_SECONDS = 14
_GIVE_UP_SECONDS = 10
_RENEW_SECONDS = 2
_ASK_SECONDS = 1
_REQUEST_SECONDS = 4


class LeadershipLostError(Exception):
    """Another replica may lead by now, so this one must stop at once."""


def lease_path(namespace: str, name: str | None) -> str:
    return path_of(_API_VERSION, "leases", namespace, name)


class LeaseTimer:
    """Times how long a Lease has been seen unchanged, or seen missing."""

    def __init__(self) -> None:
        self._version: str | None = None
        self._since = time.monotonic()

    def has_expired(self, lease: Body | None) -> bool:
        if (version := lease["metadata"]["resourceVersion"] if lease else "") != self._version:
            self._version, self._since = version, time.monotonic()
        duration: int = lease["spec"].get("leaseDurationSeconds", 0) if lease else _LEASE_SECONDS
        return time.monotonic() - self._since > duration


@dataclass
class Election:
    api: Api
    namespace: str
    name: str
    identity: str
    # Whether the API server answered the latest question about the Lease.
    in_touch: bool = False
    _renewed_at: float = 0.0

    async def win(self) -> None:
        timer = LeaseTimer()
        while True:
            try:
                lease = await self._read()
                holder = lease and lease["spec"].get("holderIdentity")
                if not holder or holder == self.identity or timer.has_expired(lease):
                    return await self._claim(lease)
            except ConflictError:
                log.debug("another replica was quicker")
            except (StoreError, TimeoutError) as error:
                self.in_touch = False
                log.warning("could not take part in the election", error=str(error) or "timed out")
            await asyncio.sleep(_ASK_SECONDS)

    async def hold(self) -> None:
        """Renews until cancelled, or raises LeadershipLostError."""
        while True:
            try:
                async with asyncio.timeout(self._renewed_at + _GIVE_UP_SECONDS - time.monotonic()):
                    await asyncio.sleep(_RENEW_SECONDS)
                    await self._renew()
            except TimeoutError:
                raise LeadershipLostError(f"the Lease was not renewed for {_GIVE_UP_SECONDS} s") from None

    async def release(self) -> None:
        """Spares the next leader the wait. If that fails, the Lease runs out."""
        with suppress(StoreError, TimeoutError):
            if (lease := await self._read()) and lease["spec"].get("holderIdentity") == self.identity:
                await self._write(lease, {**lease["spec"], "holderIdentity": ""})

    async def _renew(self) -> None:
        try:
            lease = await self._read()
            if lease and (holder := lease["spec"].get("holderIdentity")) != self.identity:
                raise LeadershipLostError(f"the Lease has passed to {holder or 'nobody'}")
            await self._claim(lease)
        except (StoreError, TimeoutError) as error:
            log.warning("could not renew the Lease", error=str(error) or "timed out")

    async def _claim(self, lease: Body | None) -> None:
        asked_at, now = time.monotonic(), datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        spec = dict(lease["spec"]) if lease else {}
        if spec.get("holderIdentity") != self.identity:
            spec |= {"acquireTime": now, "leaseTransitions": spec.get("leaseTransitions", -1) + 1}
        spec |= {"holderIdentity": self.identity, "leaseDurationSeconds": _LEASE_SECONDS, "renewTime": now}
        await self._write(lease, spec)
        self._renewed_at = asked_at

    async def _read(self) -> Body | None:
        async with asyncio.timeout(_REQUEST_SECONDS):
            lease = await self.api.get(self._path(self.name))
        self.in_touch = True
        return lease

    async def _write(self, lease: Body | None, spec: Body) -> None:
        async with asyncio.timeout(_REQUEST_SECONDS):
            if lease:
                await self.api.request("PUT", self._path(self.name), {**lease, "spec": spec})
            else:
                await self.api.request(
                    "POST", self._path(None), {"metadata": {"name": self.name}, "spec": spec}
                )

    def _path(self, name: str | None) -> str:
        return lease_path(self.namespace, name)
