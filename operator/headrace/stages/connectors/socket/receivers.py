"""What puts the messages of TCP connections and UDP datagrams in the inbox. It runs on the event loop."""

import asyncio
import time
from collections.abc import Iterable
from typing import cast

from headrace.api.model import seconds
from headrace.stages.connectors.listening.sockets import peer_name
from headrace.stages.connectors.socket.config import SocketRead
from headrace.stages.connectors.socket.framing import Frame, Framer
from headrace.stages.messages.background import Inbox
from headrace.stages.messages.config import size_in_bytes
from headrace.stages.messages.origin import Message

_FULL_BYTES = 16 << 20
_PAUSE_SECONDS = 0.02


class Reception:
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
    def __init__(self, reception: Reception) -> None:
        self._reception = reception

    def datagram_received(self, data: bytes, addr: object) -> None:
        if self._reception.is_full:
            self._reception.has_dropped = True
        elif body := data if self._reception.config.format == "raw" else data.rstrip(b"\r\n"):
            self._reception.receive([Frame(body)], addr)


class Stream(asyncio.Protocol):
    _transport: asyncio.Transport

    def __init__(self, reception: Reception) -> None:
        config = reception.config
        self._reception = reception
        self._framer = Framer(
            config.framing or ("Either" if config.format == "syslog" else "Lines"),
            size_in_bytes(config.max_message_size),
        )
        self._address: object = None
        self._timer: asyncio.TimerHandle | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._address = transport.get_extra_info("peername")
        if len(self._reception.streams) >= self._reception.config.max_connections:
            self._transport.abort()
            return
        self._reception.streams.add(self)
        self._pace()

    def data_received(self, data: bytes) -> None:
        self._reception.receive(self._framer.feed(data), self._address)
        self._pace()

    def eof_received(self) -> None:
        self.end(orderly=True)

    def connection_lost(self, exc: Exception | None) -> None:
        self.end()

    def end(self, *, orderly: bool = False) -> None:
        if self._timer:
            self._timer.cancel()
        if self in self._reception.streams:
            self._reception.streams.remove(self)
            self._reception.receive(self._framer.end(orderly=orderly), self._address)
            (self._transport.close if orderly else self._transport.abort)()

    def _pace(self) -> None:
        """A sender that is held up is not idle."""
        if self._timer:
            self._timer.cancel()
        later = asyncio.get_running_loop().call_later
        if self._reception.is_full:
            self._transport.pause_reading()
            self._timer = later(_PAUSE_SECONDS, self._pace)
        else:
            self._transport.resume_reading()
            self._timer = later(seconds(self._reception.config.idle_timeout), self.end)
