"""Requests with retries and redirects. They never go on to another scheme, host or port.

A URL may be a secret and an answer may quote one, so messages hold no URL and no error's own text, and an
answer only by way of `quoted`.
"""

import asyncio
import json
import random
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from email.utils import formatdate, parsedate_to_datetime
from http.client import responses
from urllib.parse import parse_qsl, quote, quote_plus, unquote, urlsplit

import aiohttp
from yarl import URL

from headrace import __version__
from headrace.api.backoff import backoff
from headrace.api.errors import StageError
from headrace.api.model import seconds
from headrace.plugin.context import OpenConnection
from headrace.stages.connectors.http import graphql
from headrace.stages.connectors.http.config import Http, Retry
from headrace.stages.connectors.http.endpoint import Endpoint, open_endpoint
from headrace.stages.connectors.http.throttle import Throttle

_MOST_REDIRECTS = 5
_LONGEST_QUOTE = 300
_EPOCH = re.compile(r"[0-9]{10}")
_LINK = re.compile(r'<([^>]*)>((?:[^<"]|"[^"]*")*)')
_NEXT = re.compile(r"""\brel\s*=\s*(["'][^"']*)?\bnext(?![-\w])""", re.IGNORECASE)
_CAUSES: tuple[tuple[type[Exception], str], ...] = (
    (TimeoutError, "it did not answer in time"),
    (aiohttp.ClientConnectorCertificateError, "its certificate is not trusted"),
    (aiohttp.ClientSSLError, "the TLS handshake failed"),
    (aiohttp.ClientConnectorDNSError, "its host name is not known"),
    (aiohttp.ClientConnectorError, "it cannot be reached"),
    (ValueError, "its URL or one of its headers is not valid"),
)


class RequestError(StageError):
    """A failure that may lie with what one request asks for, and not with the service or the options."""

    def __init__(
        self, failure: StageError, cause: str, status: int | None = None, *, may_pass: bool = False
    ) -> None:
        super().__init__(str(failure), reason=failure.reason, retryable=failure.retryable)
        self.cause = cause
        # Of the answer, if that is a refusal.
        self.status = status
        # Whether the same request may well succeed later.
        self.may_pass = may_pass


@dataclass(frozen=True)
class Request:
    method: str
    url: URL = field(repr=False)
    body: bytes | None = field(default=None, repr=False)
    content_type: str = "application/json"
    # The most of the answer that may be read. With 0 it is not wanted.
    limit: int = 0
    # It may ask for what cannot be, to which some services always answer 500.
    is_probe: bool = False
    is_graphql: bool = False
    # It is tried again only if the service asks for a wait.
    is_last_try: bool = False
    # Sent on top of the Connection's.
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Answer:
    status: int
    url: URL = field(repr=False)
    body: bytes = field(default=b"", repr=False)
    charset: str | None = None
    location: str | None = field(default=None, repr=False)
    next_link: str | None = field(default=None, repr=False)
    retry_after: str | None = None
    # What a refusal says, as far as that may be shown.
    reason: str = ""
    # Whether the service may have acted on an earlier try.
    is_retry: bool = False
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)

    def __str__(self) -> str:
        status = f"it answered {self.status} {responses.get(self.status, '')}".strip()
        return f"{status}: {self.reason}" if self.reason else status


def cause_of(error: Exception) -> str:
    return next((text for kind, text in _CAUSES if isinstance(error, kind)), "the connection broke")


def asked_wait(retry_after: str | None) -> float | None:
    """Retry-After is a number of seconds or a date."""
    text = (retry_after or "").strip()
    if text.replace(".", "", 1).isdecimal():
        return float(text)
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(text)
        return max(0.0, (moment.replace(tzinfo=moment.tzinfo or UTC) - datetime.now(UTC)).total_seconds())
    return None


def _retry_after(headers: Mapping[str, str]) -> str | None:
    """GitHub and others give the time at which a spent quota is renewed instead."""
    reset = headers.get("X-RateLimit-Reset", "")
    if "Retry-After" in headers or headers.get("X-RateLimit-Remaining") != "0" or not _EPOCH.fullmatch(reset):
        return headers.get("Retry-After")
    return formatdate(int(reset), usegmt=True)


def _is_throttled(request: Request, answer: Answer) -> bool:
    """Whether the service asks for fewer requests."""
    if answer.status in (403, 503):
        return answer.retry_after is not None
    return answer.status == 429 or (request.is_graphql and graphql.is_throttled(answer.body))


def _is_passing(request: Request, answer: Answer) -> bool:
    if answer.status == 500:
        return not request.is_probe
    return answer.status in (408, 425) or answer.status > 500


def on_same_site(base: URL, reference: str) -> URL | None:
    with suppress(ValueError):
        # A signed link must stay as it is written.
        url = base.join(URL(reference, encoded=reference.isascii() and " " not in reference))
        if (url.scheme, url.host, url.port) == (base.scheme, base.host, base.port):
            return url
    return None


class Transport:
    def __init__(
        self, connection: OpenConnection, retry: Retry, throttle: Throttle, place: str, *, may_quote: bool
    ) -> None:
        """`place` names what is called, for messages."""
        self._connection = connection
        self._retry = retry
        self._throttle = throttle
        self._place = place
        self._may_quote = may_quote
        self._session: aiohttp.ClientSession | None = None
        self._opened: tuple[list[str | None], Endpoint] | None = None

    def may_follow(self, answer: Answer, reference: str) -> bool:
        return on_same_site(answer.url, reference) is not None

    def follow(self, answer: Answer, reference: str, what: str) -> URL:
        if (url := on_same_site(answer.url, reference)) is not None:
            return url
        raise self.failure(
            f"{what} leads to another scheme, host or port, which must not get the credentials"
        )

    def quoted(self, text: str) -> str:
        """The service's own words, on one line and without secrets. Nothing, if it may not be quoted."""
        if not self._may_quote:
            return ""
        for secret in sorted((each for each in self._secrets() if len(each) > 3), key=len, reverse=True):
            escaped = json.dumps(secret)[1:-1]
            for form in (secret, quote(secret), quote_plus(secret), escaped, escaped.replace("/", r"\/")):
                text = re.sub(re.escape(form), "***", text, flags=re.IGNORECASE)
        line = "".join(filter(str.isprintable, " ".join(self._connection.concealed(text).split())))
        return line if len(line) <= _LONGEST_QUOTE else f"{line[:_LONGEST_QUOTE]}..."

    def failure(self, cause: str, *, retryable: bool = False, reason: str = "HttpFailed") -> StageError:
        message = f"cannot call {self._place} (Connection '{self._connection.name}'): {cause}"
        return StageError(message, reason=reason, retryable=retryable)

    def refusal(self, answer: Answer) -> StageError:
        """For a status that ends the run. Someone may yet mend a credential, or what it is allowed."""
        reason = {401: "AuthenticationFailed", 403: "PermissionDenied"}.get(answer.status)
        return self.failure(str(answer), retryable=reason is not None, reason=reason or "HttpFailed")

    async def call(self, request: Request) -> Answer:
        """The first answer that neither redirects nor is worth another try."""
        for _ in range(_MOST_REDIRECTS + 1):
            answer = await self._persist(request)
            # With the other codes, the request would have to go on without its body.
            followed = (301, 302, 303, 307, 308) if request.method == "GET" else (307, 308)
            if answer.status not in followed or not answer.location:
                return answer
            request = replace(request, url=self.follow(answer, answer.location, "a redirect"))
        raise self.failure(f"it redirected more than {_MOST_REDIRECTS} times")

    async def close(self) -> None:
        if self._session:
            await self._session.close()

    async def _persist(self, request: Request) -> Answer:
        retry, throttle, tries, may_have_arrived = self._retry, self._throttle, 0, False
        served = throttle.served
        while True:
            asked, reason, is_throttled = None, "ServiceUnavailable", False
            try:
                answer = await self._send(request)
                is_throttled = _is_throttled(request, answer)
                if not (is_throttled or _is_passing(request, answer)):
                    throttle.served += 1
                    return replace(answer, is_retry=may_have_arrived)
                cause = f"{answer} with a rate limit" if answer.status < 300 else str(answer)
                asked = asked_wait(answer.retry_after)
                may_have_arrived |= answer.status >= 500
            except (aiohttp.ClientError, OSError, ValueError) as error:
                cause, reason, may_have_arrived = cause_of(error), "ConnectFailed", True
            # While other requests get through a rate limit, this one has only lost its turn.
            tries = 1 if is_throttled and throttle.served != served else tries + 1
            served = throttle.served
            if asked and asked > seconds(retry.max_wait):
                cause += ", and asks for a longer wait than retry.maxWait"
                raise self.failure(cause, retryable=True, reason=reason)
            if tries > retry.limit or (request.is_last_try and not is_throttled):
                cause += f" ({tries} tries)" * (tries > 1)
                failure = self.failure(cause, retryable=True, reason=reason)
                raise failure if is_throttled else RequestError(failure, cause, may_pass=True)
            wait = backoff(tries, seconds(retry.backoff), seconds(retry.max_wait))
            wait = max(asked or 0, wait * random.uniform(0.8, 1))
            if is_throttled:
                throttle.pause(wait)
            await self._wait(wait)

    async def _wait(self, duration: float) -> None:
        await asyncio.sleep(duration)

    async def _send(self, request: Request) -> Answer:
        endpoint = self._endpoint()
        self._session = self._session or aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
        headers = {"user-agent": f"headrace/{__version__}"}
        headers |= {} if request.body is None else {"content-type": request.content_type}
        for more in (self._own_headers(), request.headers):
            headers |= {name.lower(): value for name, value in more.items()}
        async with self._session.request(
            request.method,
            request.url,
            data=request.body,
            headers=headers,
            allow_redirects=False,
            ssl=endpoint.tls,
            timeout=aiohttp.ClientTimeout(total=endpoint.total_seconds, connect=endpoint.connect_seconds),
        ) as response:
            body = await self._read(response, request.limit if response.status < 300 else 0)
            # aiohttp's own reading of links would undo their escapes.
            links = _LINK.findall(",".join(response.headers.getall("Link", ())))
            # A refused login is the likeliest to quote a part of the credential.
            has_reason = response.status >= 400 and response.status not in (401, 407)
            is_page = response.content_type == "text/html"
            return Answer(
                response.status,
                request.url,
                body,
                response.charset,
                response.headers.get("Location"),
                next((target for target, about in links if _NEXT.search(about)), None),
                _retry_after(response.headers),
                self.quoted(body.decode(errors="replace")) if has_reason and not is_page else "",
                headers=dict(response.headers),
            )

    async def _read(self, response: aiohttp.ClientResponse, limit: int) -> bytes:
        """An unwanted answer is read too if it is short, so that the connection can be used again."""
        body = bytearray()
        async for piece in response.content.iter_chunked(1 << 16):
            body += piece
            if limit and len(body) > limit:
                cause = "its answer is larger than maxResponseSize"
                raise RequestError(self.failure(cause), cause)
            if not limit and len(body) > 1 << 16:
                break
        return bytes(body)

    def _own_headers(self) -> Mapping[str, str]:
        return self._endpoint().headers

    def _secrets(self) -> Iterable[str]:
        yield from ((self._connection.secret(option) or "").strip() for option in self._connection.secrets)
        yield self._endpoint().headers.get("Authorization", "").rpartition(" ")[2]
        if "url" in self._connection.secrets:
            url = urlsplit(self._endpoint().url)
            yield from (*re.split("[:@]", url.netloc), *map(unquote, url.path.split("/")))
            yield from (value or name for name, value in parse_qsl(url.query, keep_blank_values=True))

    def _endpoint(self) -> Endpoint:
        """Follows the secrets as they rotate. A new TLS context is costly, and ends pooled connections."""
        connection = self._connection
        assert isinstance(connection.config, Http)
        secrets = [connection.secret(option) for option in connection.secrets]
        if self._opened is None or self._opened[0] != secrets:
            self._opened = secrets, open_endpoint(connection.config, connection.secret)
        return self._opened[1]
