"""Requests to the API server through the official client, with plain dicts in and out.

The client's generated models would be built only to be taken apart again.
"""

import asyncio
import json
import os
import re
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from http import HTTPStatus
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit
from urllib.request import getproxies, proxy_bypass

import aiohttp
from kubernetes.aio import client, config

from headrace.api.model import Json
from headrace.backends.kube.checkpoints import SERVICE_ACCOUNT, asked_wait
from headrace.control.ports import Body, ConflictError, NotFoundError, RefusedError, StoreError

FIELD_MANAGER = "headrace"
JSON = "application/json"
_TIMEOUT = aiohttp.ClientTimeout(total=30, sock_connect=5)
_NO_TIMEOUT = aiohttp.ClientTimeout(sock_connect=5)
_PAGE = 200
# With a parameter, since the client would encode a body of the bare type itself.
_APPLY = "application/apply-patch+yaml; charset=utf-8"
# For so many seconds in all, a request waits for a server that is busy.
_PATIENCE_SECONDS = 30
_NOT_ASCII_BUT_ESCAPABLE = re.compile("[\x7f-\uffff]")


class NoClusterError(StoreError):
    """Nothing says where a cluster is."""


class UnauthorizedError(StoreError):
    """The credentials are missing, wrong or expired."""


def path_of(api_version: str, plural: str, namespace: str | None, name: str | None = None) -> str:
    parts = ["apis" if "/" in api_version else "api", api_version]
    parts += ["namespaces", quote(namespace, safe="")] if namespace else []
    parts += [plural, quote(name, safe="")] if name else [plural]
    return "/" + "/".join(parts)


def without_managed_fields(body: Body) -> Body:
    """They are most of an object's size, and the control loop has no use for them."""
    return {**body, "metadata": {k: v for k, v in body["metadata"].items() if k != "managedFields"}}


def _as_yaml(body: Body) -> bytes:
    """JSON that means the same as YAML, which has no surrogate pairs and takes no raw control characters."""
    text = json.dumps(body, ensure_ascii=False)
    return _NOT_ASCII_BUT_ESCAPABLE.sub(lambda found: f"\\u{ord(found[0]):04x}", text).encode()


@dataclass
class _Login:
    """Gets new credentials from where the first came: a kubeconfig, its token file, or its exec plugin."""

    files: str
    # None in a pod.
    context: str | None
    _renewed_at: float = 0.0
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def renew(self, api_client: Any, refused_since: float) -> None:
        async with self._lock:
            # Many requests are refused at once, and one renewal serves them all.
            if self._renewed_at > refused_since:
                return
            settings = api_client.configuration
            # If this fails, the old credentials are refused again, which is the better message.
            with suppress(Exception):
                fresh, _, _ = await _configure(self.files, self.context, may_be_a_pod=self.context is None)
                if fresh.host == settings.host:
                    settings.api_key = fresh.api_key
                    settings.refresh_api_key_hook = fresh.refresh_api_key_hook
                    if fresh.cert_file:
                        api_client.rest_client.ssl_context.load_cert_chain(fresh.cert_file, fresh.key_file)
            self._renewed_at = time.monotonic()


@dataclass(frozen=True)
class Api:
    client: Any
    # That of the kubeconfig's context, or of this pod.
    namespace: str
    login: _Login | None = field(default=None, kw_only=True)

    async def request(
        self, method: str, path: str, body: Json = None, media: str = JSON, **query: str
    ) -> Body:
        with self._reachable():
            response = await self._send(method, f"{path}?{urlencode(query)}", body, media, _TIMEOUT)
            return dict(json.loads(await response.read()))

    async def get(self, path: str) -> Body | None:
        try:
            return await self.request("GET", path)
        except NotFoundError:
            return None

    async def whoami(self) -> str | None:
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        try:
            answer = await self.request(
                "POST", path_of(review["apiVersion"], "selfsubjectreviews", None), review
            )
        except (NotFoundError, RefusedError):
            return None
        return str(answer["status"]["userInfo"].get("username", "")) or None

    async def apply(self, path: str, body: Body, manager: str = FIELD_MANAGER) -> Body:
        return await self.request("PATCH", path, _as_yaml(body), _APPLY, fieldManager=manager, force="true")

    async def items(self, path: str, **query: str) -> AsyncIterator[Body]:
        page = await self.request("GET", path, limit=str(_PAGE), **query)
        while True:
            for item in page["items"]:
                yield item
            if not (token := page["metadata"].get("continue")):
                return
            page = await self.request("GET", path, limit=str(_PAGE), **query, **{"continue": token})

    async def lines(self, path: str, **query: str) -> AsyncIterator[str]:
        with self._reachable():
            async with await self._send(
                "GET", f"{path}?{urlencode(query)}", None, JSON, _NO_TIMEOUT
            ) as response:
                async for line in response.content:
                    yield line.decode(errors="replace").removesuffix("\n")

    @asynccontextmanager
    async def websocket(self, target: str, protocol: str) -> AsyncIterator[aiohttp.ClientWebSocketResponse]:
        headers = {"Authorization": authorization} if (authorization := await self.authorization()) else {}
        url, tls = self.client.configuration.host + target, self.client.rest_client.ssl_context
        with self._reachable():
            async with aiohttp.ClientSession(timeout=_NO_TIMEOUT, trust_env=True) as session:
                try:
                    socket = await session.ws_connect(url, protocols=[protocol], headers=headers, ssl=tls)
                except aiohttp.WSServerHandshakeError as error:
                    message = f"the API server answered {error.status} to {target.partition('?')[0]}"
                    raise RefusedError(message) from None
                async with socket:
                    yield socket

    async def authorization(self) -> str | None:
        """The header, from a token that is read again when it is due."""
        settings = await self.client.configuration.auth_settings()
        return next((str(each["value"]) for each in settings.values() if each["value"]), None)

    async def _send(
        self, method: str, target: str, body: Json, media: str, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        """A request that is answered with 401 or 429 had no effect, so any may be sent again."""
        login, waited = self.login, 0.0
        while True:
            sent_at = time.monotonic()
            response = await self._send_once(method, target, body, media, timeout)
            if response.ok:
                return response
            if login and response.status == HTTPStatus.UNAUTHORIZED:
                # A client certificate lasts as long as its connection.
                response.close()
                await login.renew(self.client, sent_at)
                login = None
                continue
            error = _error(response.status, await response.read())
            error.retry_after = asked_wait(response.headers.get("Retry-After"))
            pause = max(error.retry_after, 1)
            if response.status != HTTPStatus.TOO_MANY_REQUESTS or waited + pause > _PATIENCE_SECONDS:
                raise error
            waited += pause
            await asyncio.sleep(pause)

    async def _send_once(
        self, method: str, target: str, body: Json, media: str, timeout: aiohttp.ClientTimeout
    ) -> aiohttp.ClientResponse:
        headers = {"Content-Type": media, "User-Agent": FIELD_MANAGER}
        if authorization := await self.authorization():
            headers["Authorization"] = authorization
        url = self.client.configuration.host + target
        answer = await self.client.call_api(method, url, headers, body, _request_timeout=timeout)
        response: aiohttp.ClientResponse = answer.response
        return response

    @contextmanager
    def _reachable(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, OSError, ValueError, config.ConfigException) as error:
            cause = str(error) or "timed out"
            raise StoreError(
                f"no answer from the cluster at {self.client.configuration.host}: {cause}"
            ) from None


def _error(status: int, answer: bytes) -> StoreError:
    try:
        message = str(json.loads(answer)["message"])
    except (ValueError, KeyError, TypeError):
        message = f"the API server answered {status}"
    if status == HTTPStatus.NOT_FOUND:
        return NotFoundError(message)
    if status == HTTPStatus.CONFLICT:
        return ConflictError(message)
    if status == HTTPStatus.UNAUTHORIZED:
        return UnauthorizedError(message)
    passing = status in (HTTPStatus.GONE, HTTPStatus.TOO_MANY_REQUESTS) or status >= 500
    return StoreError(message) if passing else RefusedError(message)


@asynccontextmanager
async def connect(kubeconfig: Path | None = None, context: str | None = None) -> AsyncIterator[Api]:
    """Finds the cluster as kubectl does: by the kubeconfig, and without one, from inside a pod."""
    files = str(kubeconfig or os.environ.get("KUBECONFIG") or Path("~/.kube/config").expanduser())
    try:
        settings, namespace, context = await _configure(
            files, context, may_be_a_pod=not (kubeconfig or context)
        )
        _settle_proxy(settings)
        # As kubectl does. From 3.13 on, Python would refuse the authority of an older cluster.
        settings.disable_strict_ssl_verification = True
        api_client = client.ApiClient(settings)
    except NoClusterError:
        raise
    except Exception as error:
        # The loader lets through whatever a malformed file causes, and a YAML error quotes its tokens.
        cause = (
            error if isinstance(error, config.ConfigException | OSError) else "it is not a valid kubeconfig"
        )
        raise StoreError(f"cannot use {files}: {cause}") from None
    async with api_client:
        yield Api(api_client, namespace, login=_Login(files, context))


def _settle_proxy(settings: Any) -> None:
    """Reads the environment once. aiohttp would for each request, in threads, at twice the request's cost."""
    server = urlsplit(settings.host)
    if not settings.proxy and not proxy_bypass(server.hostname or ""):
        settings.proxy = getproxies().get(server.scheme)
    settings.client_session_kwargs = {"trust_env": False}


async def _configure(files: str, context: str | None, *, may_be_a_pod: bool) -> tuple[Any, str, str | None]:
    """The settings, the namespace, and the name of the context."""
    settings = client.Configuration()
    if any(Path(each).expanduser().is_file() for each in files.split(os.pathsep)):
        loader = await config.load_kube_config(files, context, settings, persist_config=False)  # type: ignore[no-untyped-call]
        current = loader.current_context
        return settings, current["context"].get("namespace") or "default", current["name"]
    if may_be_a_pod and "KUBERNETES_SERVICE_HOST" in os.environ:
        config.load_incluster_config(client_configuration=settings)  # type: ignore[no-untyped-call]
        return settings, (SERVICE_ACCOUNT / "namespace").read_text(encoding="ascii").strip(), None
    raise NoClusterError(f"no cluster is configured: there is no kubeconfig at {files}")
