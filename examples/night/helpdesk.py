"""A small help desk behind OAuth 2, on loopback. It serves tickets.json, or 404 while that file is away.

HELPDESK_SECRET=... python helpdesk.py [PORT]
"""

import base64
import json
import os
import secrets
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

TICKETS = Path(__file__).with_name("tickets.json")
LOGIN = base64.b64encode(f"headrace:{os.environ['HELPDESK_SECRET']}".encode()).decode()
TOKEN = secrets.token_hex()


class Helpdesk(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Authorization") == f"Basic {LOGIN}":
            self.answer(200, {"access_token": TOKEN, "token_type": "Bearer", "expires_in": 3600})
        else:
            self.answer(401, {"error": "invalid_client"})

    def do_GET(self) -> None:
        if self.headers.get("Authorization") != f"Bearer {TOKEN}":
            self.answer(401, {"error": "invalid_token"})
        elif TICKETS.exists():
            self.answer(200, {"data": json.loads(TICKETS.read_text())})
        else:
            self.answer(404, {"error": "not found"})

    def answer(self, status: int, body: object) -> None:
        content = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


HTTPServer(("127.0.0.1", int(sys.argv[1]) if sys.argv[1:] else 8099), Helpdesk).serve_forever()
