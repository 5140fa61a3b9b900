"""The socket that an origin listens on, and its TLS."""

import os
import socket
import ssl

from headrace.api.errors import StageError
from headrace.api.plan import EXPOSED_VARIABLE
from headrace.plugin.context import Context, OpenConnection
from headrace.plugin.tls import server_context
from headrace.stages.connectors.listening.config import Listener, Listens

_DATAGRAM_BUFFER = 8 << 20


def bound_socket(config: Listens, context: Context, kind: socket.SocketKind) -> socket.socket:
    everywhere = "::" if socket.has_dualstack_ipv6() else "0.0.0.0"
    host = config.host or (everywhere if os.environ.get(EXPOSED_VARIABLE) else "127.0.0.1")
    end = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET, kind)
    try:
        if host == "::":
            end.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        if kind == socket.SOCK_STREAM:
            end.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        else:
            end.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, _DATAGRAM_BUFFER)
        # Outside a cluster, the instances of a Job are processes on one machine.
        end.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, context.writer.instances > 1)
        end.bind((host, config.port))
    except OSError as error:
        end.close()
        message = f"cannot listen on port {config.port} of {host}: {error.strerror}"
        raise StageError(message, reason="CannotListen", retryable=True) from None
    return end


def serving_tls(connection: OpenConnection | None) -> ssl.SSLContext | None:
    """Each handshake looks at the Secret, so that a renewed certificate needs no restart."""
    if connection is None or "certificate" not in connection.secrets:
        return None
    assert isinstance(connection.config, Listener)
    authority = connection.config.client_ca_certificate

    def read() -> tuple[str, str | None]:
        return connection.secret("certificate") or "", connection.secret("key")

    pair = read()
    first = current = server_context(*pair, authority)

    def renew(peer: ssl.SSLObject | ssl.SSLSocket, *_: object) -> None:
        nonlocal pair, current
        try:
            if (found := read()) != pair:
                current, pair = server_context(*found, authority), found
        except StageError:
            # Half of a renewal. The last pair that matched goes on serving.
            pass
        peer.context = current

    first.sni_callback = renew
    return first


def peer_name(address: object) -> str | None:
    return str(address[0]).removeprefix("::ffff:") if isinstance(address, tuple) else None
