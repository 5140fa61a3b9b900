"""kopf, as a source of watch events and nothing else.

It gets a thread and an event loop of its own: there it installs no signal handlers, and the tasks that
it cancels when it stops are only its own. Its handlers just pass each event on, so it writes nothing.
"""

import asyncio
import logging
import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import aiohttp
import kopf

from headrace.api.backoff import backoffs
from headrace.api.resource import API_VERSION, GROUP
from headrace.backends.kube.api import Api, without_managed_fields
from headrace.control.ports import Body, StoreError

# kopf warns of the very thing that its thread is for.
logging.getLogger("kopf._core.reactor.running").addFilter(lambda record: "OS signals" not in str(record.msg))


@dataclass(frozen=True)
class Watched:
    # Each as (group, version, plural).
    resources: Sequence[tuple[str, str, str]]
    # Empty for all of them.
    namespaces: Sequence[str]
    label_selector: str | None = None


class _NoDiffBase(kopf.AnnotationsDiffBaseStorage):
    """kopf would copy each object at each event, to tell change handlers what differs. There are none."""

    def build(self, **_: Any) -> kopf.BodyEssence:
        return {}


async def watch(api: Api, watched: Watched, notify: Callable[[Body, bool], None]) -> None:
    """Calls `notify(body, deleted)` in this event loop, until cancelled."""
    await _until_served(api, watched)
    loop = asyncio.get_running_loop()
    stop = threading.Event()
    ended: asyncio.Queue[BaseException | None] = asyncio.Queue()

    def send(function: Callable[..., None], *arguments: Any) -> None:
        # The loop is closed once the operator is on its way out.
        with suppress(RuntimeError):
            loop.call_soon_threadsafe(function, *arguments)

    async def on_event(event: kopf.RawEvent, **_: Any) -> None:
        send(notify, without_managed_fields({**event["object"]}), event["type"] == "DELETED")

    async def login(**_: Any) -> kopf.AiohttpSession:
        asking = asyncio.run_coroutine_threadsafe(_accepted_authorization(api), loop)
        return _session(api, await asyncio.wrap_future(asking))

    registry = kopf.OperatorRegistry()
    kopf.on.login(registry=registry)(login)
    for resource in watched.resources:
        kopf.on.event(*resource, registry=registry)(on_event)

    def run() -> None:
        try:
            asyncio.run(_operate(registry, watched, stop))
        except BaseException as error:
            send(ended.put_nowait, error)
        else:
            send(ended.put_nowait, None)

    threading.Thread(target=run, name="kopf", daemon=True).start()
    try:
        raise StoreError(f"watching has ended: {await ended.get()!r}")
    finally:
        stop.set()


async def _operate(registry: kopf.OperatorRegistry, watched: Watched, stop: threading.Event) -> None:
    settings = kopf.OperatorSettings()
    settings.posting.enabled = False
    # Scanning needs rights on CRDs and namespaces, which an operator for listed namespaces lacks.
    settings.scanning.disabled = True
    settings.persistence.diffbase_storage = _NoDiffBase()
    # An object's task holds its last event for this long, and after a list there is one for each object.
    settings.queueing.idle_timeout = 0.01
    settings.process.ultimate_exiting_timeout = None
    settings.watching.chunk_size = 200
    settings.watching.server_timeout = 600
    settings.watching.connect_timeout = 10
    if watched.label_selector:
        for resource in watched.resources:
            settings.watching.label_selectors[resource] = watched.label_selector
    try:
        await kopf.operator(
            registry=registry,
            settings=settings,
            standalone=True,
            clusterwide=not watched.namespaces,
            namespaces=watched.namespaces,
            stop_flag=stop,
        )
    finally:
        # kopf waits for the flag in a thread, which would otherwise keep this event loop from closing.
        stop.set()


async def _until_served(api: Api, watched: Watched) -> None:
    """kopf looks the resources up once, and would never watch one whose CRD came a moment later."""
    wanted = {plural for group, _, plural in watched.resources if group}
    while wanted:
        with suppress(StoreError):
            if any(group["name"] == GROUP for group in (await api.request("GET", "/apis"))["groups"]):
                served = await api.request("GET", f"/apis/{API_VERSION}")
                if wanted <= {resource["name"] for resource in served["resources"]}:
                    return
        await asyncio.sleep(1)


async def _accepted_authorization(api: Api) -> str | None:
    """kopf asks again after a 401. The request renews credentials that have expired."""
    for pause in backoffs(0.5, 30):
        with suppress(StoreError):
            await api.request("GET", "/api")
            break
        await asyncio.sleep(pause)
    return await api.authorization()


def _session(api: Api, authorization: str | None) -> kopf.AiohttpSession:
    """With the client's own TLS settings, so that both talk to one cluster as one user."""
    settings = api.client.configuration

    async def with_server_name(
        request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        request.server_hostname = settings.tls_server_name
        return await send(request)

    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0, ssl=api.client.rest_client.ssl_context),
        headers={"Authorization": authorization} if authorization else {},
        proxy=settings.proxy,
        middlewares=[with_server_name],
    )
    return kopf.AiohttpSession(server=settings.host, aiohttp_session=session)
