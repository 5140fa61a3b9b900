"""Takes messages from TCP connections or UDP datagrams. A full inbox holds up TCP, and drops UDP."""

import asyncio
import socket
from collections.abc import Generator, Iterator

from headrace.api.errors import StageError
from headrace.plugin.context import Context
from headrace.plugin.origin import Emission, Position
from headrace.stages.connectors.listening.config import Listener
from headrace.stages.connectors.listening.sockets import bound_socket, serving_tls
from headrace.stages.connectors.socket.config import SocketRead
from headrace.stages.connectors.socket.receivers import Datagrams, Reception, Stream
from headrace.stages.messages.background import Background, Inbox
from headrace.stages.messages.origin import MessageOrigin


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
        self._reception = Reception(config, self._inbox)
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
            if self._reception.has_dropped:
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
        loop, reception = asyncio.get_running_loop(), self._reception
        if self._config.protocol == "UDP":
            end = bound_socket(self._config, self._context, socket.SOCK_DGRAM)
            self._server, _ = await loop.create_datagram_endpoint(lambda: Datagrams(reception), sock=end)
        else:
            end = bound_socket(self._config, self._context, socket.SOCK_STREAM)
            self._server = await loop.create_server(
                lambda: Stream(reception), sock=end, ssl=self._tls, backlog=1024
            )

    async def _stop(self) -> None:
        if self._server:
            self._server.close()
        for stream in list(self._reception.streams):
            stream.end()
