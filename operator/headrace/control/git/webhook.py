"""Takes a git host's notice of a push, in GitHub's form or in GitLab's.

Any replica can answer, since all it does is annotate the GitSource: the leader sees that, and fetches.
"""

import hmac
import json
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime

import structlog
from aiohttp import web

from headrace.api.gitsource import FETCH_ANNOTATION, GitRef, GitSource
from headrace.api.resource import Key
from headrace.control.git.host import ReadSecret
from headrace.control.ports import RefusedError, Store, StoreError

# Anyone can send a payload, so little of it is held before the signature is known.
_MAX_KEPT = 2**18
log = structlog.get_logger(__name__)
# What GitHub sends at most.
_MAX_PAYLOAD = 25 * 2**20
_NAME = "[a-z0-9][-a-z0-9.]*"


class Notice:
    def __init__(self, headers: Mapping[str, str], token: bytes) -> None:
        self._headers = headers
        self._token = token
        self._signature = hmac.new(token, digestmod="sha256")
        self._start = b""

    def feed(self, chunk: bytes) -> None:
        self._signature.update(chunk)
        self._start += chunk[: _MAX_KEPT - len(self._start)]

    def is_authentic(self) -> bool:
        if given := self._headers.get("X-Hub-Signature-256"):
            expected = f"sha256={self._signature.hexdigest()}".encode()
        else:
            given, expected = self._headers.get("X-Gitlab-Token", ""), self._token
        return bool(self._token) and hmac.compare_digest(given.encode(errors="surrogateescape"), expected)

    def concerns(self, ref: GitRef) -> bool:
        """True unless it is clearly about another ref. The payload is never a source of anything else."""
        try:
            pushed = json.loads(self._start)["ref"]
        except (ValueError, KeyError, TypeError, RecursionError):
            return True
        return ref.full_name in ("HEAD", pushed) or not str(pushed).startswith("refs/")


def webhook_application(store: Store, read_secret: ReadSecret) -> web.Application:
    app = web.Application()
    app.router.add_post(
        f"/hooks/{{namespace:{_NAME}}}/{{name:{_NAME}}}", _Receiver(store, read_secret).answer
    )
    return app


@dataclass(frozen=True)
class _Receiver:
    store: Store
    read_secret: ReadSecret

    async def answer(self, request: web.Request) -> web.Response:
        key = Key("GitSource", request.match_info["namespace"], request.match_info["name"])
        try:
            source, token = await self._find(key)
            notice = await _read(request, token)
            # One answer for a wrong name and a wrong token, so that a stranger learns no names.
            if source is None or not notice.is_authentic():
                return web.Response(status=401, text="no GitSource here takes this signature or token\n")
            if not notice.concerns(source.spec.ref):
                return web.Response(text="ignored: the GitSource follows another ref\n")
            annotations = {FETCH_ANNOTATION: datetime.now(UTC).isoformat()}
            await self.store.patch(key, {"metadata": {"annotations": annotations}})
        except StoreError as error:
            log.warning("could not pass on a push", **key._asdict(), error=str(error))
            return web.Response(status=503, text="the cluster did not answer\n")
        return web.Response(status=202, text="fetching\n")

    async def _find(self, key: Key) -> tuple[GitSource | None, bytes]:
        try:
            body = await self.store.get(key)
        except RefusedError:
            # A namespace that this operator does not serve.
            body = None
        source = GitSource.model_validate({**body, "status": {}}) if body else None
        if source is None or source.spec.webhook is None:
            return None, b""
        secret = await self.read_secret(key.namespace, source.spec.webhook.secret_ref.name) or {}
        if not (token := secret.get("token", b"").strip()):
            log.warning("the webhook's Secret is missing, or has no key 'token'", **key._asdict())
        return source, token


async def _read(request: web.Request, token: bytes) -> Notice:
    notice, size = Notice(request.headers, token), 0
    try:
        async for chunk in request.content.iter_any():
            notice.feed(chunk)
            if (size := size + len(chunk)) > _MAX_PAYLOAD:
                raise web.HTTPRequestEntityTooLarge(_MAX_PAYLOAD, size)
    except (ConnectionError, web.RequestPayloadError):
        raise web.HTTPBadRequest from None
    return notice
