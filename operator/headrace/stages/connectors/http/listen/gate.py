"""Who may post, and how often."""

import base64
import hmac
import math
import time
from contextlib import suppress

from aiohttp import web

from headrace.api.errors import StageError
from headrace.plugin.context import OpenConnection
from headrace.stages.connectors.http.listen.config import HttpListen
from headrace.stages.connectors.listening.config import Listener


class RefusedError(Exception):
    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        self.response = web.json_response({"error": message}, status=status, headers=headers)


def try_later(status: int, message: str, wait: float = 1) -> RefusedError:
    return RefusedError(status, message, {"Retry-After": str(math.ceil(wait))})


class Gate:
    def __init__(self, config: HttpListen, connection: OpenConnection | None) -> None:
        self._config = config
        self._keeper = connection if connection and "token" in connection.secrets else None
        by_certificate = (
            connection and isinstance(connection.config, Listener) and connection.config.client_ca_certificate
        )
        if bool(self._keeper or by_certificate) == config.anonymous:
            message = (
                "set anonymous: true if, and only if, the Connection has no token or clientCaCertificate"
            )
            raise StageError(message, reason="ConnectionInvalid")
        if self._keeper and not self._tokens():
            raise StageError("the secret token is empty", reason="SecretInvalid", retryable=True)
        self._burst = self._credit = max(1.0, config.max_requests_per_second)
        self._counted_at = time.monotonic()

    def admit(self, request: web.BaseRequest) -> None:
        """The token comes before the rate, so that strangers cannot use up the senders' share."""
        if self._keeper and not self._is_known(request.headers.get("Authorization", "")):
            raise RefusedError(401, "send the token as Authorization: Bearer", {"WWW-Authenticate": "Bearer"})
        if request.path.rstrip("/") != self._config.path.rstrip("/"):
            raise RefusedError(404, "nothing listens at this path")
        if request.method not in ("POST", "PUT"):
            raise RefusedError(405, "use POST", {"Allow": "POST, PUT"})
        rate, now = self._config.max_requests_per_second, time.monotonic()
        self._credit, self._counted_at = min(self._burst, self._credit + (now - self._counted_at) * rate), now
        if self._credit < 1:
            raise try_later(429, "too many requests", (1 - self._credit) / rate)
        self._credit -= 1

    def _is_known(self, authorization: str) -> bool:
        scheme, _, text = authorization.partition(" ")
        given = text.strip().encode(errors="replace") if scheme.lower() == "bearer" else b""
        if scheme.lower() == "basic":
            with suppress(ValueError):
                given = base64.b64decode(text).partition(b":")[2]
        try:
            return any(hmac.compare_digest(given, token) for token in self._tokens())
        except StageError:
            raise try_later(503, "the token cannot be checked now") from None

    def _tokens(self) -> list[bytes]:
        """One on each line, so that the old and the new can both hold during a rotation."""
        assert self._keeper
        return [
            each.strip().encode()
            for each in (self._keeper.secret("token") or "").splitlines()
            if each.strip()
        ]
