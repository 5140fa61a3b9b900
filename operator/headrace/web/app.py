"""The routes, and the headers that every answer has."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from headrace.api.model import Json
from headrace.backends.kube.api import UnauthorizedError
from headrace.control.ports import RefusedError, StoreError, key_of
from headrace.operations.answer import CommandError
from headrace.web.authentication import Authenticator, TokenAuthenticator, Visitor
from headrace.web.snapshot import NamespaceSnapshot, SnapshotCache
from headrace.web.views.job import job_view
from headrace.web.views.overview import overview
from headrace.web.views.system import system_view
from headrace.web.views.versions import pipeline_view, topology_view

_STATIC = Path(__file__).with_name("static")
# Some systems' own tables call a script text/plain, which a browser refuses as a module.
_MEDIA = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript; charset=utf-8",
    ".css": "text/css; charset=utf-8",
    ".txt": "text/plain; charset=utf-8",
    ".svg": "image/svg+xml",
    ".woff2": "font/woff2",
}
_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; font-src 'self'; "
    "connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types layout"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
}
_VIEWS: Mapping[str, Callable[[NamespaceSnapshot, Mapping[str, str]], Json]] = {
    "overview": lambda snapshot, query: overview(snapshot, query.get("topology", "")),
    "job": lambda snapshot, query: job_view(snapshot, query.get("name", ""), query.get("window", "")),
    "system": lambda snapshot, query: system_view(snapshot, query.get("name", ""), query.get("topology", "")),
    "pipeline": lambda snapshot, query: pipeline_view(
        snapshot, query.get("name", ""), query.get("against", "")
    ),
    "topology": lambda snapshot, query: topology_view(snapshot, query.get("name", "")),
}


def application(authenticator: Authenticator, first_namespace: str | None = None) -> web.Application:
    snapshots = SnapshotCache()

    async def namespaces(request: web.Request) -> web.Response:
        names = await _namespaces(authenticator, authenticator.admit(request.headers))
        first = first_namespace or next(iter(names), None)
        return _json({"namespaces": sorted({*names, *filter(None, [first])}), "first": first})

    async def view(request: web.Request) -> web.Response:
        visitor, namespace = authenticator.admit(request.headers), request.match_info["namespace"]
        if authenticator.namespaces and namespace not in authenticator.namespaces:
            raise CommandError(f"the namespace '{namespace}' is not served here")
        snapshot = await snapshots.of(visitor, namespace)
        return _json(_VIEWS[request.match_info["view"]](snapshot, request.query))

    app = web.Application(middlewares=[_guard(authenticator)])
    app.on_response_prepare.append(_add_headers)
    app.router.add_get("/api/namespaces", namespaces)
    app.router.add_get(f"/api/namespaces/{{namespace:[a-z0-9-]+}}/{{view:{'|'.join(_VIEWS)}}}", view)
    app.router.add_get("/", _file(_STATIC / "index.html"))
    for path in (each for each in _STATIC.rglob("*") if each.suffix in _MEDIA):
        app.router.add_get(f"/static/{path.relative_to(_STATIC).as_posix()}", _file(path))
    return app


async def _namespaces(authenticator: Authenticator, visitor: Visitor) -> list[str]:
    """Those in which the visitor can see a Job. Without the right to list all, they have to name one."""
    found = set()
    scopes: list[str | None] = [*authenticator.namespaces] or [None]
    for scope in scopes:
        with suppress(RefusedError):
            found |= {key_of(body).namespace for body in await visitor.store.list("Job", scope)}
            found |= {scope} if scope else set()
    return sorted(found)


def _guard(authenticator: Authenticator) -> Middleware:
    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        if not authenticator.answers_to(request.headers.get("Host", "")):
            return _json({"error": "open this page at localhost"}, HTTPStatus.MISDIRECTED_REQUEST)
        try:
            return await handler(request)
        except (StoreError, CommandError) as error:
            return _json({"error": str(error)}, _status_of(error, authenticator))

    return guard


def _status_of(error: Exception, authenticator: Authenticator) -> HTTPStatus:
    # The page answers a 401 by asking for a token, which would not mend an expired kubeconfig.
    if isinstance(error, UnauthorizedError) and isinstance(authenticator, TokenAuthenticator):
        return HTTPStatus.UNAUTHORIZED
    if isinstance(error, RefusedError):
        return HTTPStatus.FORBIDDEN
    return HTTPStatus.NOT_FOUND if isinstance(error, CommandError) else HTTPStatus.BAD_GATEWAY


def _json(data: Json, status: int = HTTPStatus.OK) -> web.Response:
    response = web.json_response(data, status=status, headers={"Cache-Control": "no-store"})
    response.enable_compression()
    return response


def _file(path: Path) -> Handler:
    async def send(_: web.Request) -> web.StreamResponse:
        return web.FileResponse(
            path, headers={"Content-Type": _MEDIA[path.suffix], "Cache-Control": "no-cache"}
        )

    return send


async def _add_headers(_: web.Request, response: web.StreamResponse) -> None:
    response.headers.update(_HEADERS)
