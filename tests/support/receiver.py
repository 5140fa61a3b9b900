"""A webhook on loopback."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        server = self.server
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        status = server.answers.pop(0) if server.answers else server.answer
        server.requests.append(
            SimpleNamespace(path=self.path, headers=self.headers, body=body, status=status)
        )
        server.may_answer.wait()
        self.send_response(status)
        self.send_header("Location", server.location)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@contextmanager
def receiving(tls=None):
    """It answers with each of `answers` once, and then with `answer`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        server.url = server.location = f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        server.requests, server.answers, server.answer = [], [], 200
        server.may_answer = threading.Event()
        server.may_answer.set()
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield server
        finally:
            server.may_answer.set()
            server.shutdown()
