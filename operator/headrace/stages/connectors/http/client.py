"""A stage's requests to its Connection. All stages of an engine share its rate limit and its OAuth token."""

from __future__ import annotations

import asyncio
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING
from urllib.parse import quote, urlsplit

from yarl import URL

from headrace.plugin.context import Context
from headrace.stages.connectors.http.config import CallsHttp, Http, QueryValue
from headrace.stages.connectors.http.throttle import Throttle
from headrace.stages.connectors.http.transport import Answer, Request, Transport

if TYPE_CHECKING:
    from headrace.stages.connectors.http.oauth.tokens import Tokens

_PATH_CHARACTERS = "/%:@!$&'()*+,;="
# A renewal by another request may revoke the token that this one was about to use.
_MOST_TOKENS = 4


def escaped(text: str, kept: str = "") -> str:
    """Escapes stay as they are written: %2F is no slash, and a signature covers its spelling."""
    return quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", text), safe=_PATH_CHARACTERS + kept)


class Client(Transport):
    def __init__(self, config: CallsHttp, context: Context, *, may_quote: bool) -> None:
        connection, shared = context.connections[config.connection], context.shared
        http = connection.config
        assert isinstance(http, Http)
        throttle = Throttle(http.rate_limit and http.rate_limit / context.writer.instances)
        throttle = shared.setdefault((Throttle, connection.name), throttle)
        place = f"/{config.path.lstrip('/')}"
        super().__init__(connection, config.retry, throttle, place, may_quote=may_quote)
        self._config = config
        self._tokens: Tokens | None = None
        if http.oauth2:
            from headrace.stages.connectors.http.oauth import tokens

            own = tokens.Tokens(connection, context.credentials, context.run_id, context.warn)
            self._tokens = shared.setdefault((tokens.Tokens, connection.name), own)

    def url(self, path: str | None = None, query: Mapping[str, QueryValue] | None = None) -> URL:
        """With the stage's path and query, unless others are given."""
        base, path = self._endpoint().url, (self._config.path if path is None else path).lstrip("/")
        parts = urlsplit(base)
        joined = f"{parts.path.rstrip('/')}/{path}" if path else parts.path
        rest = f"{escaped(joined)}?{escaped(parts.query, '?')}".removesuffix("?")
        url = URL(f"{URL(base).with_path('')}{rest}", encoded=True)
        pairs = (self._config.query if query is None else query).items()
        texts = {name: str(each).lower() if isinstance(each, bool) else str(each) for name, each in pairs}
        return url.update_query(texts) if texts else url

    async def close(self) -> None:
        if self._tokens:
            await asyncio.to_thread(self._tokens.settle)
        await super().close()

    async def _send(self, request: Request) -> Answer:
        if self._tokens is None:
            await self._throttle.turn()
            return await super()._send(request)
        refused, has_renewed = None, False
        for _ in range(_MOST_TOKENS):
            # Before the turn, so that no burst follows a renewal, and after it, as the wait may be long.
            await self._tokens.current(self._retry, refused)
            await self._throttle.turn()
            token = await self._tokens.current(self._retry)
            answer = await super()._send(replace(request, headers={"Authorization": f"Bearer {token.text}"}))
            if answer.status != 401 or (has_renewed and self._tokens.is_latest(token)):
                break
            refused, has_renewed = token, True
        return answer

    def _secrets(self) -> Iterable[str]:
        return [*super()._secrets(), *(self._tokens.recent if self._tokens else ())]
