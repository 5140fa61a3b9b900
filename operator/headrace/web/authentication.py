"""Who may look, and with whose rights. The page never reads with more rights than its visitor has."""

import copy
import hashlib
import re
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Protocol

from kubernetes.aio import client

from headrace.backends.kube.api import Api, UnauthorizedError
from headrace.backends.kube.store import KubeStore
from headrace.control.ports import Store

_BEARER = re.compile(r"Bearer ([!-~]+)", re.IGNORECASE)
# Any port, since a tunnel may have another.
_LOOPBACK = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:[0-9]+)?", re.IGNORECASE)


@dataclass(frozen=True)
class Visitor:
    # Visitors with the same id have the same rights.
    id: str
    store: Store


class Authenticator(Protocol):
    @property
    def namespaces(self) -> Sequence[str]:
        """The only ones to show. Empty for any."""

    def answers_to(self, host: str) -> bool: ...

    def admit(self, headers: Mapping[str, str]) -> Visitor: ...


@dataclass(frozen=True)
class LocalAuthenticator:
    """For the user who started the server, on loopback."""

    store: Store
    namespaces: Sequence[str] = ()

    def answers_to(self, host: str) -> bool:
        """A foreign site can point its own name at loopback, but the Host header then gives it away."""
        return bool(_LOOPBACK.fullmatch(host))

    def admit(self, headers: Mapping[str, str]) -> Visitor:
        return Visitor("", self.store)


@dataclass(frozen=True)
class _TokenApi(Api):
    token: str = field(repr=False)

    async def authorization(self) -> str:
        return f"Bearer {self.token}"


@dataclass(frozen=True)
class TokenAuthenticator:
    """Passes the visitor's token on, so the API server alone decides what they see."""

    anonymous: Api
    namespaces: Sequence[str] = ()

    def answers_to(self, host: str) -> bool:
        return True

    def admit(self, headers: Mapping[str, str]) -> Visitor:
        bearer = _BEARER.fullmatch(headers.get("Authorization", ""))
        if bearer is None:
            raise UnauthorizedError("a Kubernetes token is needed")
        api = _TokenApi(self.anonymous.client, self.anonymous.namespace, bearer[1])
        return Visitor(hashlib.sha256(bearer[1].encode()).hexdigest(), KubeStore(api))


@asynccontextmanager
async def token_authenticator(own: Api, namespaces: Sequence[str]) -> AsyncIterator[TokenAuthenticator]:
    """To the same cluster, without our own credentials: a client certificate would outrank any token."""
    settings = copy.copy(own.client.configuration)
    settings.cert_file = settings.key_file = settings.refresh_api_key_hook = None
    settings.api_key = {}
    async with client.ApiClient(settings) as anonymous:
        yield TokenAuthenticator(Api(anonymous, own.namespace), namespaces)
