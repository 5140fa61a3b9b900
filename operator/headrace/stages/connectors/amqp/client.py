"""One channel to the broker, and what its failures mean for the user.

pamqp raises on a timestamp in microseconds and on a name that is not UTF-8. The broker passes both on, and
the error ends the connection, so one such message would block its queue for good. Its decoders are replaced.
"""

from __future__ import annotations

import asyncio
import logging
import ssl
import threading
from collections.abc import Awaitable, Callable
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta
from typing import Any, TypeVar, cast

import aiormq
from aiormq import Channel, exceptions
from pamqp import decode
from yarl import URL

from headrace.api.errors import StageError
from headrace.api.model import seconds
from headrace.plugin.context import OpenConnection
from headrace.plugin.tls import client_context
from headrace.stages.connectors.amqp.config import Amqp
from headrace.stages.messages.background import Background

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
# As seconds it is the year 5138, and as milliseconds 1973.
_TOO_LATE = 10**11

T = TypeVar("T")

# Its log quotes messages.
logging.getLogger("aiormq").setLevel(logging.CRITICAL + 1)

_LOST = "the connection was lost, or the broker cannot be reached; check host, port and tls"
_TLS_FAILED = "TLS failed; check tls, caCertificate and clientCertificate"
_SILENT = "no answer came in time; a broker that is short of memory or disk holds publishers up"
_CAUSES: tuple[tuple[type[BaseException], str], ...] = (
    (exceptions.ProbableAuthenticationError, "the login was refused; check username and password"),
    (exceptions.AuthenticationError, "the broker does not offer this way to log in"),
    (exceptions.ChannelNotFoundEntity, "it does not exist"),
    (exceptions.ChannelAccessRefused, "access is denied"),
    (exceptions.ChannelLockedResource, "another connection has it for itself"),
    (exceptions.ChannelPreconditionFailed, "the broker's settings for it are in conflict; its log says how"),
    (exceptions.InvalidFrameError, "the broker refused; check virtualHost and the user's access to it"),
    (exceptions.DeliveryError, "the broker did not take a message; a queue may be full"),
    (ssl.SSLError, _TLS_FAILED),
    (TimeoutError, _SILENT),
)


def _decode_leniently() -> None:
    """pamqp has no setting for this, only its tables of decoders."""
    decode.METHODS.update(timestamp=_timestamp, shortstr=_short_text, table=_table)
    decode.TABLE_MAPPING.update({b"T": _timestamp, b"F": _table})


def _timestamp(data: bytes) -> tuple[int, datetime]:
    """The protocol says seconds. The number's size tells milli-, micro- and nanoseconds apart."""
    count = int.from_bytes(data[:8])
    per_second = next(unit for unit in (1, 10**3, 10**6, 10**9) if count < _TOO_LATE * unit)
    return 8, _EPOCH + timedelta(microseconds=count * 10**6 // per_second)


def _short_text(data: bytes) -> tuple[int, Any]:
    text = data[1 : 1 + data[0]]
    try:
        return 1 + len(text), text.decode()
    except UnicodeDecodeError:
        return 1 + len(text), text


def _table(data: bytes) -> tuple[int, Any]:
    at, end, table = 4, 4 + int.from_bytes(data[:4]), {}
    while at < end:
        name = data[at + 1 : at + 1 + data[at]]
        size, value = decode.embedded_value(data[at + 1 + len(name) :])
        table[name.decode(errors="backslashreplace")] = value
        at += 1 + len(name) + size
    return end, table


_decode_leniently()


class Client:
    """The channel lives on a thread of its own, so that heartbeats go on while the stage waits."""

    def __init__(self, connection: OpenConnection) -> None:
        assert isinstance(connection.config, Amqp)
        self._connection = connection
        self._config = connection.config
        self._background = Background()
        self.broker: aiormq.Connection | None = None
        self._channel: Channel | None = None

    def ask(
        self,
        action: str,
        request: Callable[[Channel], Awaitable[T]],
        stopping: threading.Event | None = None,
    ) -> T:
        """Connects the first time, and never again: what was delivered belongs to this one channel."""

        async def attempt() -> T:
            try:
                async with asyncio.timeout(seconds(self._config.timeout)):
                    return await request(self._channel or await self._connect())
            except (exceptions.AMQPError, OSError, RuntimeError, asyncio.CancelledError) as error:
                raise self.failure(action, _cause(error)) from None

        return self._background.run(attempt(), stopping)

    def failure(self, action: str, cause: str = _LOST) -> StageError:
        message = f"cannot {action} (Connection '{self._connection.name}'): {cause}"
        if self._channel is None and cause in (_LOST, _TLS_FAILED, _SILENT):
            message += self._config.tls_advice(self._connection.secrets)
        is_unreached = self._channel is None or cause == _LOST
        return StageError(message, reason="ConnectFailed" if is_unreached else "AmqpFailed", retryable=True)

    def close(self) -> None:
        self._background.run(self._disconnect())
        self._background.close()

    async def _connect(self) -> Channel:
        config, secret = self._config, self._connection.secret
        url = URL(config.endpoint(self._connection.secrets)).with_query(
            name="headrace", auth="plain" if config.username else "external"
        )
        if config.username:
            # Given none, aiormq would try the password `guest`.
            if not (password := (secret("password") or "").rstrip("\r\n")):
                raise StageError("the secret password is empty", reason="SecretInvalid", retryable=True)
            url = url.with_user(config.username).with_password(password)
        context = client_context(config, secret) if url.scheme == "amqps" else None
        self.broker = aiormq.Connection(url, context=context)
        self.broker.vhost = config.virtual_host
        await self.broker.connect()
        self._channel = cast(Channel, await self.broker.channel())
        return self._channel

    async def _disconnect(self) -> None:
        # The channel first, whose closing the broker answers only after the last acknowledgements.
        for each in filter(None, (self._channel, self.broker)):
            with suppress(Exception, asyncio.CancelledError):
                await asyncio.wait_for(each.close(), 5)


async def queue_exists(channel: Channel, name: str) -> bool:
    # A refusal closes its channel.
    spare = await channel.connection.channel()
    try:
        await spare.queue_declare(name, passive=True)
    except exceptions.ChannelAccessRefused:
        return False
    except exceptions.ChannelNotFoundEntity as error:
        # The code is the same for a queue whose node is down.
        if "no queue" not in str(error):
            raise
        return False
    await spare.close()
    return True


def describe_broker(connection: OpenConnection) -> str:
    with closing(Client(connection)) as client:
        client.ask("connect", lambda channel: channel.basic_qos())
        assert client.broker
        return " ".join(str(client.broker.server_properties.get(each, "")) for each in ("product", "version"))


def _cause(error: BaseException) -> str:
    """aiormq wraps what the socket raised."""
    errors = (error, error.__cause__, error.__context__)
    return next((text for kind, text in _CAUSES if any(isinstance(each, kind) for each in errors)), _LOST)
