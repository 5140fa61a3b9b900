"""Which hosts the operator may call. Whoever can write a Connection chooses the URL, but not its network."""

import socket
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from ipaddress import ip_address

from aiohttp import ThreadedResolver
from aiohttp.abc import ResolveResult
from yarl import URL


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
