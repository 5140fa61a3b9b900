"""A web service on loopback that answers as a test says, and a client for `http.listen`."""

import http.client
import json
import sys
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit


@dataclass
class Seen:
    method: str
    path: str
    query: dict
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, *arguments):
        """A client may hang up."""
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(*arguments)


@contextmanager
def service(answer, tls=None):
    """`answer(seen)` gives a body, or (status, headers, body). Yields the URL and all that was seen."""
    seen = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
            seen.append(Seen(self.command, url.path, dict(parse_qsl(url.query)), self.headers, body))
            given = answer(seen[-1])
            status, headers, body = given if isinstance(given, tuple) else (200, {}, given)
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
            self.send_response(status)
            for header in {"Content-Length": len(body), **headers}.items():
                self.send_header(*header)
            self.end_headers()
            self.wfile.write(body)

        do_POST = do_PUT = do_GET

        def log_message(self, *_):
            pass

    with _Server(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http{'s' * bool(tls)}://127.0.0.1:{server.server_port}", seen
        finally:
            server.shutdown()


def post(port, body, headers=None, *, path="/", method="POST", tls=None):
    """The status, body and headers of the answer."""
    options = {"context": tls} if tls else {}
    kind = http.client.HTTPSConnection if tls else http.client.HTTPConnection
    with closing(kind("127.0.0.1", port, timeout=60, **options)) as connection:
        connection.request(method, path, body if isinstance(body, bytes) else json.dumps(body), headers or {})
        answer = connection.getresponse()
        return answer.status, json.loads(answer.read()), answer.headers
