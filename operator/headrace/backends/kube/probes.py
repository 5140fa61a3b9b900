"""/healthz, /readyz and /metrics. They share the control loop's thread, so they fail if it is blocked."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from headrace.control.ports import StoreError

# Says what is wrong, if anything is.
Check = Callable[[], str | None]


@asynccontextmanager
async def serve_probes(host: str, port: int, *, live: Check, ready: Check) -> AsyncIterator[None]:
    app = web.Application()
    app.add_routes(
        [web.get("/healthz", _probe(live)), web.get("/readyz", _probe(ready)), web.get("/metrics", _metrics)]
    )
    async with serve(app, host, port):
        yield


@asynccontextmanager
async def serve(app: web.Application, host: str, port: int) -> AsyncIterator[int]:
    """Gives the port, which the system chooses if it is 0."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host or None, port).start()
        except OSError as error:
            raise StoreError(f"cannot listen on port {port}: {error.strerror}") from None
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()


def _probe(check: Check) -> Callable[[web.Request], Awaitable[web.Response]]:
    async def answer(_: web.Request) -> web.Response:
        trouble = check()
        return web.Response(status=503 if trouble else 200, text=f"{trouble or 'ok'}\n")

    return answer


async def _metrics(_: web.Request) -> web.Response:
    return web.Response(body=generate_latest(), headers={"Content-Type": CONTENT_TYPE_LATEST})
