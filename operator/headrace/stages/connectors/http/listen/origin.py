"""Takes records by POST: who may post and how often, and when a request is answered.

Each request is held open until a checkpoint covers its records, so a 200 means that the destinations have
them. Whoever gets no 200 must send again.
"""

import asyncio
import base64
import hmac
import logging
import math
import re
import socket
import time
from collections import deque
from collections.abc import Generator
from contextlib import suppress

from aiohttp import web

from headrace.api.errors import StageError
from headrace.api.model import seconds
from headrace.plugin.context import Context, OpenConnection
from headrace.plugin.origin import Emission, Position
from headrace.stages.connectors.http import documents
from headrace.stages.connectors.http.listen.config import HttpListen
from headrace.stages.connectors.listening.config import Listener
from headrace.stages.connectors.listening.sockets import bound_socket, peer_name, serving_tls
from headrace.stages.formats.json import values as json_values
from headrace.stages.messages.background import Background, Inbox
from headrace.stages.messages.bodies import json_problem
from headrace.stages.messages.config import size_in_bytes
from headrace.stages.messages.origin import Message, MessageOrigin

_FULL_BYTES = 32 << 20
_MOST_RECORDS = 100_000
_CREDENTIAL = re.compile(r"authorization|cookie|key|token|secret|password", re.IGNORECASE)
# aiohttp would log the bytes of a malformed request, and those may hold a token.
_SILENT = logging.Logger("http.listen", logging.CRITICAL + 1)


class ListenOrigin(MessageOrigin):
    def __init__(self, config: HttpListen, context: Context) -> None:
        super().__init__(config, context)
        self._config = config
        connection = context.connections[config.connection] if config.connection else None
        self._admission = Admission(config, connection)
        self._tls = serving_tls(connection)
        self._inbox = Inbox(context.writer)
        # The number of each open request's last record, and what is told whether that is safe.
        self._waiting: deque[tuple[int, asyncio.Future[bool]]] = deque()
        self._arriving_bytes = 0
        self._is_closing = False
        self._runner: web.ServerRunner | None = None
        self._background = Background()

    def read(self, start: Position) -> Generator[Emission, None, None]:
        self._recall(start)
        self._background.run(self._listen())
        while not self._context.stopping.is_set():
            yield from self._emissions(self._inbox.take(), lag_seconds=0, urgent=True)

    def acknowledge(self, position: Position) -> None:
        self._background.loop.call_soon_threadsafe(self._answer, self._inbox.safe_through(position), True)

    def close(self) -> None:
        self._background.run(self._stop())
        self._background.close()

    async def _listen(self) -> None:
        end = bound_socket(self._config, self._context, socket.SOCK_STREAM)
        server = web.Server(self._handle, logger=_SILENT, access_log=None, keepalive_timeout=75)
        self._runner = web.ServerRunner(server, shutdown_timeout=1)
        await self._runner.setup()
        await web.SockSite(self._runner, end, ssl_context=self._tls, backlog=1024).start()

    async def _stop(self) -> None:
        self._is_closing = True
        self._answer(self._inbox.count, False)
        if self._runner:
            await self._runner.cleanup()

    def _answer(self, through: int, is_safe: bool) -> None:
        while self._waiting and self._waiting[0][0] <= through:
            if not (outcome := self._waiting.popleft()[1]).done():
                outcome.set_result(is_safe)

    async def _handle(self, request: web.BaseRequest) -> web.Response:
        limit = seconds(self._config.timeout)
        try:
            self._admission.admit(request)
            bodies = self._split(await asyncio.wait_for(self._read(request), limit), request.charset)
            if bodies and not await asyncio.wait_for(self._enqueue(request, bodies), limit):
                raise try_later(503, "the pipeline stopped before it had the records")
        except RefusedError as refusal:
            return refusal.response
        except TimeoutError:
            return try_later(503, "the body or the destinations took too long").response
        return web.json_response({"accepted": len(bodies)})

    async def _read(self, request: web.BaseRequest) -> bytes:
        body, limit = bytearray(), size_in_bytes(self._config.max_body_size)
        too_large = RefusedError(413, f"the body is larger than {self._config.max_body_size}")
        if (request.content_length or 0) > limit:
            raise too_large
        if request.headers.get("Expect", "").lower() == "100-continue" and request.transport:
            request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        try:
            async for piece in request.content.iter_chunked(1 << 16):
                body += piece
                self._arriving_bytes += len(piece)
                if len(body) > limit:
                    raise too_large
                if self._arriving_bytes + self._inbox.waiting_bytes > _FULL_BYTES + limit:
                    raise try_later(503, "the pipeline is busy")
        except web.RequestPayloadError:
            raise RefusedError(400, "the body is cut off, or not packed as its headers say") from None
        finally:
            self._arriving_bytes -= len(body)
        return bytes(body)

    def _split(self, body: bytes, charset: str | None) -> list[bytes]:
        """What is not JSON is the sender's to mend, so none of that request is taken."""
        config = self._config
        try:
            if config.format == "json":
                records = documents.records_in(documents.load(body, charset), config.records_path)
                bodies = [json_values.as_bytes(each) for each in records]
            else:
                bodies = documents.split_text(body, config.format, charset)
        except ValueError as error:
            raise RefusedError(400, f"the body is {error}") from None
        if len(bodies) > _MOST_RECORDS:
            raise RefusedError(413, f"the body has over {_MOST_RECORDS} records")
        for place, each in enumerate(bodies if config.format == "json" else (), 1):
            is_suspect = not each.startswith(b"{") or b"\\ud" in each
            if is_suspect and (problem := json_problem(each)):
                raise RefusedError(400, f"record {place}: {problem}")
        if self._context.redacting and config.format != "json":
            # An error record could not keep it.
            for place, refusal in self._parser(bodies).refused.items():
                raise RefusedError(400, f"record {place + 1}: {refusal.message}")
        return bodies

    def _enqueue(self, request: web.BaseRequest, bodies: list[bytes]) -> asyncio.Future[bool]:
        if self._is_closing or self._context.stopping.is_set():
            raise try_later(503, "the pipeline is stopping")
        headers = {
            name.lower(): text for name, text in request.headers.items() if not _CREDENTIAL.search(name)
        }
        attributes = {"headers": headers, "peer": peer_name((request.remote,))}
        now = int(time.time() * 1000)
        for body in bodies:
            self._inbox.put(Message(body, f"{self._config.path}#{self._inbox.count + 1}", now, attributes))
        outcome = asyncio.get_running_loop().create_future()
        self._waiting.append((self._inbox.count, outcome))
        return outcome


class RefusedError(Exception):
    def __init__(self, status: int, message: str, headers: dict[str, str] | None = None) -> None:
        self.response = web.json_response({"error": message}, status=status, headers=headers)


def try_later(status: int, message: str, wait: float = 1) -> RefusedError:
    return RefusedError(status, message, {"Retry-After": str(math.ceil(wait))})


class Admission:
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
