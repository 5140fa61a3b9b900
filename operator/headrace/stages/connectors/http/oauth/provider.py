"""Asks a token endpoint for a token. oauthlib writes the request and judges the answer.

Messages quote only the answer's error code, since a description may repeat a token.
"""

import asyncio
import base64
import json
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, quote_plus

from oauthlib.oauth2 import OAuth2Error
from oauthlib.oauth2.rfc6749.parameters import parse_token_response, prepare_token_request
from yarl import URL

from headrace.api.errors import StageError
from headrace.api.model import Json
from headrace.plugin.context import OpenConnection
from headrace.stages.connectors.http.config import Http, Retry
from headrace.stages.connectors.http.endpoint import secret_line
from headrace.stages.connectors.http.throttle import Throttle
from headrace.stages.connectors.http.transport import Answer, Request, RequestError, Transport, on_same_site

_LONGEST_ANSWER = 2**20
_ERROR_CODE = re.compile(r"[a-z]{2,15}(_[a-z]{2,15}){0,4}", re.IGNORECASE)
_PASSING = ("temporarily_unavailable", "server_error", "slow_down", "ratelimited")
# GitHub and Slack have words of their own.
_BAD_GRANT = ("invalid_grant", "bad_refresh_token", "invalid_refresh_token")
_HEADERS = {"Accept": "application/json", "Content-Type": "application/x-www-form-urlencoded"}


@dataclass(frozen=True)
class Grant:
    """What the provider has answered."""

    # None if it has given none, and then `problem` says why.
    access_token: str | None = field(repr=False)
    refresh_token: str | None = field(repr=False)
    lifetime: float | None
    problem: str = ""
    code: str = ""

    @property
    def is_spent(self) -> bool:
        return self.code in _BAD_GRANT


class Provider(Transport):
    """For one renewal, on an event loop of its own."""

    def __init__(self, connection: OpenConnection, retry: Retry, closing: threading.Event) -> None:
        super().__init__(connection, retry, Throttle(), "oauth2.tokenUrl", may_quote=False)
        assert isinstance(connection.config, Http)
        assert connection.config.oauth2
        self._oauth = connection.config.oauth2
        self._url = URL(self._oauth.token_url)
        self._closing = closing
        # Whether it may have acted on a request whose answer did not arrive.
        self.may_have_acted = False
        # Raises if the refresh token is no longer this engine's to spend.
        self.before_each_try: Callable[[], None] = lambda: None

    async def ask(self, refresh_token: str | None, way: int) -> tuple[Grant, int]:
        """`way` is the way of naming the client to try first. The one that worked is returned."""
        requests, refusals = list(self._requests(refresh_token)), list[Grant]()
        try:
            for each in sorted(range(len(requests)), key=lambda each: each != way):
                answer = await self.call(requests[each])
                grant = _grant_in(answer)
                # A refused request spends nothing, so another way can be tried.
                is_refusal = answer.status in (400, 401, 403) or (answer.status == 200 and grant.code)
                if grant.refresh_token or grant.is_spent or not is_refusal:
                    return grant, each
                refusals.append(grant)
        except RequestError as error:
            # It is not the fault of the record whose request needed a token.
            raise self.failure(error.cause, retryable=True, reason=error.reason) from None
        finally:
            await self.close()
        unspecific = ("", "invalid_client", "invalid_request")
        return min(refusals, key=lambda each: each.code in unspecific), way

    def _requests(self, refresh_token: str | None) -> Iterator[Request]:
        oauth, secret = self._oauth, secret_line(self._connection.secret, "clientSecret")

        def request(basic: str | None = None, **client: str | None) -> Request:
            body = prepare_token_request(
                "refresh_token" if refresh_token else "client_credentials",
                body=URL.build(query=oauth.parameters).raw_query_string,
                scope=oauth.scopes or None,
                refresh_token=refresh_token,
                **client,
            )
            login = {"Authorization": f"Basic {base64.b64encode(basic.encode()).decode()}"} if basic else {}
            return Request("POST", self._url, body.encode(), limit=_LONGEST_ANSWER, headers=_HEADERS | login)

        has_basic = secret and oauth.client_authentication != "Body"
        plain = f"{oauth.client_id}:{secret}"
        if has_basic:
            yield request(plain)
        if not secret or oauth.client_authentication != "Basic":
            yield request(client_id=oauth.client_id, client_secret=secret)
        # RFC 6749 has both escaped, and only some providers undo that.
        if has_basic and (escaped := f"{quote_plus(oauth.client_id)}:{quote_plus(secret or '')}") != plain:
            yield request(escaped)

    def _own_headers(self) -> Mapping[str, str]:
        """A gateway may want its API key for the token too. Another server must not get it."""
        endpoint = self._endpoint()
        return endpoint.headers if on_same_site(URL(endpoint.url), str(self._url)) else {}

    async def _send(self, request: Request) -> Answer:
        self.before_each_try()
        earlier, self.may_have_acted = self.may_have_acted, True
        answer = await super()._send(request)
        self.may_have_acted = earlier or answer.status >= 500
        if answer.status < 500 and (code := _grant_in(answer).code) in _PASSING:
            return Answer(503, answer.url, retry_after=answer.retry_after, reason=code)
        return answer

    async def _wait(self, duration: float) -> None:
        end = time.monotonic() + duration
        while (left := end - time.monotonic()) > 0:
            if self._closing.is_set():
                raise self.failure("the engine is stopping", retryable=True)
            await asyncio.sleep(min(left, 0.1))


def _grant_in(answer: Answer) -> Grant:
    """It never raises: an answer that is odd in one field may hold the only copy of a refresh token."""
    fields = _fields(answer.body)
    texts = {name: each for name, each in fields.items() if isinstance(each, str) and each}
    refresh_token = texts.get("refresh_token") if answer.status < 300 else None
    try:
        # Providers fill the other fields with what oauthlib would refuse.
        judged = {name: texts[name] for name in ("access_token", "error") if name in texts}
        token = parse_token_response(json.dumps(judged | {"token_type": "Bearer"}))["access_token"]
    except OAuth2Error:
        code = texts.get("error", "") if _ERROR_CODE.fullmatch(texts.get("error", "")) else ""
        return Grant(None, refresh_token, None, f"{answer} with {code or 'no access token'}", code)
    if answer.status >= 300 or not (token.isascii() and token.isprintable()):
        return Grant(None, refresh_token, None, f"{answer} with no usable access token")
    return Grant(token, refresh_token, _lifetime(fields.get("expires_in")))


def _fields(body: bytes) -> dict[str, Json]:
    """Some providers answer with a form."""
    text = body.decode("utf-8-sig", errors="replace")
    with suppress(ValueError, RecursionError):
        return found if isinstance(found := json.loads(text), dict) else {}
    return dict(parse_qsl(text.strip()))


def _lifetime(expires_in: Json) -> float | None:
    with suppress(TypeError, ValueError, OverflowError):
        if 0 < (lifetime := float(expires_in)) < float("inf"):
            return lifetime
    return None


def refusal(connection: OpenConnection, grant: Grant, *, was_cut_off: bool) -> StageError:
    start = f"cannot get a token for the Connection '{connection.name}': {grant.problem}"
    is_lost = grant.is_spent or (was_cut_off and grant.code != "invalid_client")
    if not (is_lost and (ref := connection.secrets.get("refreshToken"))):
        message = f"{start}; check oauth2 and its secrets"
        return StageError(message, reason="AuthenticationFailed", retryable=True)
    why = (
        "An earlier renewal was cut off before its answer was stored, so the next refresh token is lost"
        if was_cut_off
        else "The refresh token has expired, was revoked, or was spent elsewhere"
    )
    cure = f"Get a new one from the provider, and put it in the key '{ref.key}' of the Secret '{ref.name}'"
    # Trying it again could only make the provider suspect a theft.
    return StageError(f"{start}. {why}. {cure}", reason="RefreshTokenRefused", retryable=not grant.is_spent)
