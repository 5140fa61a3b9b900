"""A service behind OAuth 2 on loopback. Its authorization server is oauthlib's."""

import base64
import json
import threading
import time
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace
from urllib.parse import unquote_plus

from oauthlib.oauth2 import RequestValidator, Server

from tests.support.web import service

CLIENT_ID, CLIENT_SECRET, FIRST_TOKEN = "headrace", "client-secret-1", "first-refresh-token"


@dataclass
class Authorization(RequestValidator):
    """A refresh token that is used twice revokes all tokens, as providers do when they suspect a theft."""

    secret: str = CLIENT_SECRET
    # Basic, EscapedBasic or Body.
    accepts: tuple = ("Basic", "Body")
    lifetime: int = 3600
    rotates: bool = True
    # Is given each answer of the token endpoint, as (status, headers, body), and gives what is sent.
    rewrite: object = None
    refresh_tokens: set = field(default_factory=lambda: {FIRST_TOKEN})
    access_tokens: dict = field(default_factory=dict)
    spent: set = field(default_factory=set)
    issued: list = field(default_factory=list)
    asked: list = field(default_factory=list)
    reuses: int = 0
    refusals: int = 0
    url: str = ""

    def __post_init__(self):
        self._server = Server(self, token_expires_in=lambda _: self.lifetime)
        self._lock = threading.Lock()

    def config(self, grant="ClientCredentials", **oauth2):
        """That of a Connection."""
        oauth2 = {"tokenUrl": f"{self.url}/token", "grant": grant, "clientId": CLIENT_ID, **oauth2}
        return {"url": f"{self.url}/api", "oauth2": oauth2}

    def token(self, seen):
        with self._lock:
            self.asked.append(seen)
            headers, body, status = self._server.create_token_response(
                "https://provider/token", seen.method, seen.body.decode(), dict(seen.headers)
            )
        answer = status, headers, json.loads(body)
        return self.rewrite(*answer) if self.rewrite else answer

    def admits(self, seen):
        is_valid, _ = self._server.verify_request("https://service/", seen.method, None, dict(seen.headers))
        self.refusals += not is_valid
        return is_valid

    def authenticate_client(self, request, *_, **__):
        pair = base64.b64decode(request.headers.get("Authorization", "").removeprefix("Basic ")).decode()
        given = {
            "Basic": pair,
            "EscapedBasic": unquote_plus(pair),
            "Body": f"{request.client_id}:{request.client_secret}",
        }
        request.client = SimpleNamespace(client_id=CLIENT_ID)
        return any(given[each] == f"{CLIENT_ID}:{self.secret}" for each in self.accepts)

    def validate_refresh_token(self, refresh_token, client, request, *_, **__):
        if refresh_token in self.spent:
            self.reuses += 1
            self.refresh_tokens.clear()
            self.access_tokens.clear()
        return refresh_token in self.refresh_tokens

    def save_bearer_token(self, token, request, *_, **__):
        if request.refresh_token and self.rotates:
            self.spent.add(request.refresh_token)
            self.refresh_tokens ^= {request.refresh_token, token["refresh_token"]}
            self.access_tokens.clear()
        self.access_tokens[token["access_token"]] = time.time() + self.lifetime
        self.issued += [token[name] for name in ("access_token", "refresh_token") if name in token]

    def validate_bearer_token(self, token, scopes, request):
        return self.access_tokens.get(token, 0) > time.time()

    def rotate_refresh_token(self, request):
        return self.rotates

    def validate_grant_type(self, *_, **__):
        return True

    def validate_scopes(self, *_, **__):
        return True

    def get_default_scopes(self, *_, **__):
        return ["read"]

    def get_original_scopes(self, *_, **__):
        return ["read"]


@contextmanager
def protected(answer, tls=None, **options):
    """Serves `answer`, as `service` does, to requests with a valid token. Yields the `Authorization`."""
    authorization = Authorization(**options)

    def guarded(seen):
        if seen.path == "/token":
            return authorization.token(seen)
        return answer(seen) if authorization.admits(seen) else (401, {}, b"")

    with service(guarded, tls) as (authorization.url, _):
        yield authorization
