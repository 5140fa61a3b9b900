"""Takes messages from TCP connections or UDP datagrams.

The protocols run on an event loop of their own and put messages in an inbox, which the engine's thread takes
from. A full inbox holds up TCP, and drops UDP.
"""

import asyncio
import socket
import time
from collections.abc import Generator, Iterable, Iterator
from typing import cast

from headrace.api.errors import StageError
from headrace.api.model import seconds
from headrace.plugin.context import Context
from headrace.plugin.origin import Emission, Position
from headrace.stages.connectors.listening.config import Listener
from headrace.stages.connectors.listening.sockets import bound_socket, peer_name, serving_tls
from headrace.stages.connectors.socket.config import SocketRead
from headrace.stages.connectors.socket.framing import Frame, Framer
from headrace.stages.messages.background import Background, Inbox
from headrace.stages.messages.config import size_in_bytes
from headrace.stages.messages.origin import Message, MessageOrigin

_FULL_BYTES = 16 << 20
_PAUSE_SECONDS = 0.02


class SocketOrigin(MessageOrigin):
    def __init__(self, config: SocketRead, context: Context) -> None:
        super().__init__(config, context)
        self._config = config
        connection = context.connections[config.connection] if config.connection else None
        if connection and "token" in connection.secrets:
            message = "a socket cannot check a token; to admit only some senders, set clientCaCertificate"
            raise StageError(message, reason="ConnectionInvalid")
        listener = connection.config if connection else None
        if not (
            config.admits_anyone() or (isinstance(listener, Listener) and listener.client_ca_certificate)
        ):
            message = (
                "its Connection admits any sender; give it a clientCaCertificate, or set anonymous: true"
            )
            raise StageError(message, reason="ConnectionInvalid")
        self._tls = serving_tls(connection)
        self._inbox = Inbox(context.writer)
        self._receiver = Receiver(config, self._inbox)
        self._taken: Iterator[Emission] = iter(())
        self._server: asyncio.Server | asyncio.DatagramTransport | None = None
        self._background = Background()

    def read(self, start: Position) -> Generator[Emission, None, None]:
        self._recall(start)
        self._background.run(self._listen())
        while not self._context.stopping.is_set():
            self._taken = self._emissions(self._inbox.take(), lag_seconds=0)
            # With `yield from`, closing this generator would close what `rest` goes on with.
            for emission in self._taken:  # noqa: UP028
                yield emission
            if self._receiver.has_dropped:
                self._context.warn("datagrams came faster than the pipeline took them, and some were dropped")

    def rest(self) -> Iterator[Emission]:
        self._background.run(self._stop())
        yield from self._taken
        while messages := self._inbox.take(0):
            yield from self._emissions(messages)

    def close(self) -> None:
        self._background.run(self._stop())
        self._background.close()

    async def _listen(self) -> None:
        loop, receiver = asyncio.get_running_loop(), self._receiver
        if self._config.protocol == "UDP":
            end = bound_socket(self._config, self._context, socket.SOCK_DGRAM)
            self._server, _ = await loop.create_datagram_endpoint(lambda: Datagrams(receiver), sock=end)
        else:
            end = bound_socket(self._config, self._context, socket.SOCK_STREAM)
            self._server = await loop.create_server(
                lambda: Stream(receiver), sock=end, ssl=self._tls, backlog=1024
            )

    async def _stop(self) -> None:
        if self._server:
            self._server.close()
        for stream in list(self._receiver.streams):
            stream.end()


class Receiver:
    def __init__(self, config: SocketRead, inbox: Inbox) -> None:
        self.config = config
        self.streams: set[Stream] = set()
        self.has_dropped = False
        self._inbox = inbox

    @property
    def is_full(self) -> bool:
        return self._inbox.waiting_bytes > _FULL_BYTES

    def receive(self, frames: Iterable[Frame], address: object) -> None:
        attributes, now = {"peer": peer_name(address)}, int(time.time() * 1000)
        for body, problem in frames:
            source = f"{self.config.protocol.lower()}:{self.config.port}#{self._inbox.count + 1}"
            self._inbox.put(Message(body, source, now, attributes, problem=problem))


class Datagrams(asyncio.DatagramProtocol):
    def __init__(self, receiver: Receiver) -> None:
        self._receiver = receiver

    def datagram_received(self, data: bytes, addr: object) -> None:
        if self._receiver.is_full:
            self._receiver.has_dropped = True
        elif body := data if self._receiver.config.format == "raw" else data.rstrip(b"\r\n"):
            self._receiver.receive([Frame(body)], addr)


class Stream(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, receiver: Receiver) -> None:
        config = receiver.config
        self._receiver = receiver
        self._framer = Framer(
            config.framing or ("Either" if config.format == "syslog" else "Lines"),
            size_in_bytes(config.max_message_size),
        )
        self._address: object = None
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._address = transport.get_extra_info("peername")
        if len(self._receiver.streams) >= self._receiver.config.max_connections:
            self._transport.abort()
            return
        self._receiver.streams.add(self)
        self._pace()

    def data_received(self, data: bytes) -> None:
        self._receiver.receive(self._framer.feed(data), self._address)
        self._pace()

    def eof_received(self) -> None:
        self.end(orderly=True)

    def connection_lost(self, exc: Exception | None) -> None:
        self.end()

    def end(self, *, orderly: bool = False) -> None:
        if self._timer:
            self._timer.cancel()
        if self in self._receiver.streams:
            self._receiver.streams.remove(self)
            self._receiver.receive(self._framer.end(orderly=orderly), self._address)
            (self._transport.close if orderly else self._transport.abort)()

    def _pace(self) -> None:
        """A sender that is held up is not idle."""
        if self._timer:
            self._timer.cancel()
        later = asyncio.get_running_loop().call_later
        if self._receiver.is_full:
            self._transport.pause_reading()
            self._timer = later(_PAUSE_SECONDS, self._pace)
        else:
            self._transport.resume_reading()
            self._timer = later(seconds(self._receiver.config.idle_timeout), self.end)
