"""One attempt to post an alert, to a host that the operator may call.

Whoever can write a Connection chooses the URL, but the request leaves from the operator's network. So the
host must be allowed, no address may be link-local, and no redirect is followed. The URL may be a secret, so
no error's own text is passed on.
"""

import asyncio
import socket
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from ipaddress import ip_address

import aiohttp
from aiohttp import ThreadedResolver
from aiohttp.abc import AbstractResolver, ResolveResult
from yarl import URL

from headrace import __version__
from headrace.api.model import Json
from headrace.reconcile.sla.outbox import Receipt
from headrace.stages.connectors.http.endpoint import Endpoint
from headrace.stages.connectors.http.transport import cause_of

_NOT_ALLOWED = "the operator may not call its host; see allowedHosts in the chart"
_NOT_FOUND = "its host name is not known"
# The recipient objects to this very alert, which would block those behind it.
_FINAL_STATUSES = (400, 413, 422)


class LinkLocalError(OSError):
    """A name led to an address at which clouds hand out their credentials."""


@dataclass(frozen=True)
class AllowedHosts:
    # Each is a host or HOST:PORT, in which * stands for anything. None at all allows every host.
    patterns: Sequence[str] = ()

    def allow(self, url: URL) -> bool:
        host = (url.raw_host or "").rstrip(".")
        spellings = (host, f"{host}:{url.port}")
        is_listed = any(fnmatchcase(each, pattern.lower()) for pattern in self.patterns for each in spellings)
        return (is_listed or not self.patterns) and not is_link_local(host)


def is_link_local(host: str) -> bool:
    try:
        address = ip_address(host)
    except ValueError:
        return False
    return (getattr(address, "ipv4_mapped", None) or address).is_link_local


class GuardedResolver(ThreadedResolver):
    """Checks the very addresses that are then connected to, so a name cannot change in between."""

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        found = await super().resolve(host, port, family)
        if any(is_link_local(each["host"]) for each in found):
            raise LinkLocalError
        return found


class _OneAddress(AbstractResolver):
    def __init__(self, address: ResolveResult) -> None:
        self._address = address

    async def resolve(
        self, host: str, port: int = 0, family: socket.AddressFamily = socket.AF_INET
    ) -> list[ResolveResult]:
        return [self._address]

    async def close(self) -> None:
        pass


async def post(
    endpoint: Endpoint, body: Json, alert_id: str, hosts: AllowedHosts, *, to_all: bool = False
) -> Receipt:
    """With `to_all`, to each address of the host. It has then arrived if one of them took it."""
    try:
        # Parsed once, so that the host that is checked is the host that is called.
        url = URL(endpoint.url)
        if not hosts.allow(url):
            return Receipt(_NOT_ALLOWED)
        resolvers = await _each_address(url, endpoint) if to_all else [GuardedResolver()]
    except (OSError, ValueError) as error:
        return _failure(error)
    receipts = await asyncio.gather(*(_post(url, each, endpoint, body, alert_id) for each in resolvers))
    return min(receipts, key=lambda each: (each.error is not None, not each.retryable))


async def _each_address(url: URL, endpoint: Endpoint) -> list[AbstractResolver]:
    async with asyncio.timeout(endpoint.connect_seconds):
        found = await GuardedResolver().resolve(url.raw_host or "", url.port or 0, socket.AF_UNSPEC)
    return [_OneAddress(each) for each in found] or [GuardedResolver()]


async def _post(
    url: URL, resolver: AbstractResolver, endpoint: Endpoint, body: Json, alert_id: str
) -> Receipt:
    headers = {"User-Agent": f"headrace/{__version__}", **endpoint.headers, "Idempotency-Key": alert_id}
    timeout = aiohttp.ClientTimeout(total=endpoint.total_seconds, connect=endpoint.connect_seconds)
    try:
        connector = aiohttp.TCPConnector(ssl=endpoint.tls, resolver=resolver)
        async with (
            aiohttp.ClientSession(connector=connector, timeout=timeout) as session,
            session.post(url, json=body, headers=headers, allow_redirects=False) as response,
        ):
            return _receipt(response.status)
    except (aiohttp.ClientError, OSError, ValueError) as error:
        return _failure(error)


def _failure(error: Exception) -> Receipt:
    if isinstance(error, LinkLocalError) or isinstance(error.__cause__, LinkLocalError):
        return Receipt(_NOT_ALLOWED)
    return Receipt(_NOT_FOUND if isinstance(error, socket.gaierror) else cause_of(error))


def _receipt(status: int) -> Receipt:
    if status < 300:
        return Receipt()
    if status < 400:
        return Receipt(f"it answered {status}, and redirects are not followed")
    return Receipt(f"it answered {status}", retryable=status not in _FINAL_STATUSES)
