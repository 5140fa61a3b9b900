"""An engine's /metrics. Until the first scrape it costs a socket and a thread: the rest is imported then."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

import structlog

from headrace.api.plan import Launch
from headrace.engines.standard.stats import EngineStats

log = structlog.get_logger(__name__)
_PATIENCE_SECONDS = 5


@contextmanager
def serving_metrics(address: str, launch: Launch, stats: EngineStats) -> Iterator[None]:
    """`address` is [HOST]:PORT. A Job runs on without metrics if it cannot be had."""
    try:
        listener = _listen(address)
    except (OSError, ValueError, OverflowError) as error:
        log.warning("serving no metrics", address=address, error=str(error))
        yield
        return
    with listener:
        threading.Thread(target=_serve, args=(listener, launch, stats), name="metrics", daemon=True).start()
        try:
            yield
        finally:
            # Closing alone would not wake the thread.
            with suppress(OSError):
                listener.shutdown(socket.SHUT_RDWR)


def _listen(address: str) -> socket.socket:
    host, _, port = address.rpartition(":")
    if not host and socket.has_dualstack_ipv6():
        return socket.create_server(("", int(port)), family=socket.AF_INET6, dualstack_ipv6=True)
    return socket.create_server((host, int(port)))


def _serve(listener: socket.socket, launch: Launch, stats: EngineStats) -> None:
    while True:
        try:
            connection, peer = listener.accept()
        except ConnectionAbortedError:
            continue
        except OSError:
            return
        from headrace.control.monitoring.engine import answer

        with connection, suppress(OSError):
            connection.settimeout(_PATIENCE_SECONDS)
            answer(connection, peer, launch, stats)
