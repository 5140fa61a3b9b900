"""librdkafka's mock cluster, through its C interface, and a front that gives it TLS and SASL PLAIN."""

import ctypes
import json
import socket
import socketserver
import struct
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import confluent_kafka

_PACKAGE = Path(confluent_kafka.__file__).parent
_LIBRARY = ctypes.CDLL(
    next(_PACKAGE.parent.glob("confluent_kafka.libs/librdkafka*"), None)
    or next(_PACKAGE.glob(".dylibs/librdkafka*"))
)
_API_VERSIONS, _SASL_HANDSHAKE, _SASL_AUTHENTICATE = 18, 17, 36


def _call(name, result, *arguments):
    function = getattr(_LIBRARY, f"rd_kafka_{name}")
    function.restype = result
    return function(*(each.encode() if isinstance(each, str) else each for each in arguments))


class Cluster:
    def __init__(self):
        settings = ctypes.c_void_p(_call("conf_new", ctypes.c_void_p))
        _call("conf_set", ctypes.c_int, settings, "log_level", "0", None, ctypes.c_size_t(0))
        self._handle = ctypes.c_void_p(_call("new", ctypes.c_void_p, 0, settings, None, ctypes.c_size_t(0)))
        self._cluster = ctypes.c_void_p(_call("mock_cluster_new", ctypes.c_void_p, self._handle, 1))
        self.broker = _call("mock_cluster_bootstraps", ctypes.c_char_p, self._cluster).decode()
        self.settings = {"bootstrap.servers": self.broker, "log_level": 0, "enable.metrics.push": False}

    def do(self, action, *arguments):
        return _call(f"mock_{action}", ctypes.c_int, self._cluster, *arguments)

    def create(self, topic, partitions=1):
        assert self.do("topic_create", topic, partitions, 1) == 0

    def remove_before(self, topic, offset):
        """What retention does to partition 0."""
        low = ctypes.c_int64()
        self.do("partition_delete_records", topic, 0, ctypes.c_int64(offset), ctypes.byref(low))

    def send(self, topic, values, **options):
        with confluent_kafka.Producer(self.settings) as producer:
            for value in values:
                body = json.dumps(value) if isinstance(value, dict) else value
                producer.produce(topic, body, **{"partition": 0, **options})
            assert producer.flush(30) == 0

    def close(self):
        _call("mock_cluster_destroy", None, self._cluster)
        _call("destroy", None, self._handle)


@contextmanager
def front(cluster, context, login):
    """The broker's address behind TLS, where only `login` gets in. The cluster advertises it from then on."""
    host, port = cluster.broker.split(":")

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            with (
                suppress(OSError, struct.error),
                context.wrap_socket(self.request, server_side=True) as client,
                socket.create_connection((host, int(port))) as broker,
            ):
                _serve(client, broker, login)

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        cluster.do("broker_set_host_port", 1, "127.0.0.1", server.server_address[1])
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


def _serve(client, broker, login):
    is_admitted = False
    with client.makefile("rb") as requests, broker.makefile("rb") as answers:
        while request := _frame(requests):
            key, correlation = struct.unpack("!h", request[:2])[0], request[4:8]
            if key == _API_VERSIONS:
                _send(broker, struct.pack("!hh4sh", key, 0, correlation, 0))
                _send(client, correlation + _versions_with_sasl(_frame(answers)))
            elif key == _SASL_HANDSHAKE:
                _send(client, correlation + struct.pack("!hih5s", 0, 1, 5, b"PLAIN"))
            elif key == _SASL_AUTHENTICATE:
                is_admitted = request.endswith(("\0" + "\0".join(login)).encode())
                _send(client, correlation + struct.pack("!hhi", 0 if is_admitted else 58, -1, 0))
            elif is_admitted:
                _send(broker, request)
                _send(client, _frame(answers))
            else:
                return


def _versions_with_sasl(answer):
    """From an answer of version 0, one of version 3."""
    versions = [*struct.iter_unpack("!hhh", answer[10:]), (_SASL_HANDSHAKE, 0, 1), (_SASL_AUTHENTICATE, 0, 0)]
    entries = b"".join(struct.pack("!hhhx", *each) for each in versions)
    return struct.pack("!hB", 0, len(versions) + 1) + entries + bytes(5)


def _frame(stream):
    return stream.read(struct.unpack("!i", stream.read(4))[0])


def _send(end, frame):
    end.sendall(struct.pack("!i", len(frame)) + frame)
