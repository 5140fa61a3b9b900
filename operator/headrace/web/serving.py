"""Serves the page: on loopback for its user, or in a cluster for whoever has a token."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager

from headrace.backends.kube.api import Api
from headrace.backends.kube.probes import serve
from headrace.control.ports import Store, StoreError
from headrace.web.app import application
from headrace.web.authentication import LocalAuthenticator, token_authenticator

USUAL_PORT = 8642
_LOOPBACK = "127.0.0.1"


@asynccontextmanager
async def serve_locally(store: Store, port: int | None, namespace: str | None = None) -> AsyncIterator[str]:
    """Gives the URL. Without a port it takes the usual one or, if that is in use, any."""
    async with AsyncExitStack() as stack:

        async def listen(wanted: int) -> int:
            app = application(LocalAuthenticator(store), namespace)
            return await stack.enter_async_context(serve(app, _LOOPBACK, wanted))

        try:
            bound = await listen(USUAL_PORT if port is None else port)
        except StoreError:
            if port is not None:
                raise
            bound = await listen(0)
        yield f"http://{_LOOPBACK}:{bound}/"


@asynccontextmanager
async def serve_in_cluster(api: Api, namespaces: Sequence[str], host: str, port: int) -> AsyncIterator[None]:
    async with (
        token_authenticator(api, namespaces) as authenticator,
        serve(application(authenticator), host, port),
    ):
        yield
