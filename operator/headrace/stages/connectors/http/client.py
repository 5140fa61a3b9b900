"""Requests to one Connection, with retries. They never go to another scheme, host or port.

A URL may be a secret and an answer may quote one, so messages hold no URL and no error's own text, and an
answer only by way of `quoted`.
"""

import asyncio
import json
import random
import re
from collections.abc import Mapping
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
from headrace.plugin.context import Context
from headrace.stages.connectors.http.config import CallsHttp, Http, QueryValue
from headrace.stages.connectors.http.endpoint import Endpoint, open_endpoint

_MOST_REDIRECTS = 5
_LONGEST_QUOTE = 300
_PATH_CHARACTERS = "/%:@!$&'()*+,;="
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


def as_query(values: Mapping[str, QueryValue]) -> dict[str, str]:
    return {name: str(each).lower() if isinstance(each, bool) else str(each) for name, each in values.items()}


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


def _is_passing(request: Request, answer: Answer) -> bool:
    if answer.status == 403:
        return answer.retry_after is not None
    if answer.status == 500:
        return not request.is_probe
    return answer.status in (408, 425, 429) or answer.status > 500


def _escaped(text: str, kept: str = "") -> str:
    return quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", text), safe=_PATH_CHARACTERS + kept)


def _on_same_site(base: URL, reference: str) -> URL | None:
    with suppress(ValueError):
        # A signed link must stay as it is written.
        url = base.join(URL(reference, encoded=reference.isascii() and " " not in reference))
        if (url.scheme, url.host, url.port) == (base.scheme, base.host, base.port):
            return url
    return None


class Client:
    def __init__(self, config: CallsHttp, context: Context) -> None:
        self._config = config
        self._connection = context.connections[config.connection]
        self._is_redacting = context.redacting
        self._session: aiohttp.ClientSession | None = None
        self._opened: tuple[list[str | None], Endpoint] | None = None

    def url(self) -> URL:
        """Escapes stay as they are written: %2F is no slash, and a signature covers its spelling."""
        base, path = self._endpoint().url, self._config.path.lstrip("/")
        parts = urlsplit(base)
        joined = f"{parts.path.rstrip('/')}/{path}" if path else parts.path
        rest = f"{_escaped(joined)}?{_escaped(parts.query, '?')}".removesuffix("?")
        url = URL(f"{URL(base).with_path('')}{rest}", encoded=True)
        return url.update_query(as_query(self._config.query)) if self._config.query else url

    def may_follow(self, answer: Answer, reference: str) -> bool:
        return _on_same_site(answer.url, reference) is not None

    def follow(self, answer: Answer, reference: str, what: str) -> URL:
        if (url := _on_same_site(answer.url, reference)) is not None:
            return url
        raise self.failure(
            f"{what} leads to another scheme, host or port, which must not get the credentials"
        )

    def quoted(self, text: str) -> str:
        """The service's own words, on one line and without secrets. Nothing, if a mask lies downstream."""
        if self._is_redacting:
            return ""
        secrets = [(self._connection.secret(option) or "").strip() for option in self._connection.secrets]
        secrets.append(self._endpoint().headers.get("Authorization", "").rpartition(" ")[2])
        if "url" in self._connection.secrets:
            url = urlsplit(self._endpoint().url)
            secrets += [*re.split("[:@]", url.netloc), *map(unquote, url.path.split("/"))]
            secrets += [value or name for name, value in parse_qsl(url.query, keep_blank_values=True)]
        for secret in sorted((each for each in secrets if len(each) > 3), key=len, reverse=True):
            escaped = json.dumps(secret)[1:-1]
            for form in (secret, quote(secret), quote_plus(secret), escaped, escaped.replace("/", r"\/")):
                text = re.sub(re.escape(form), "***", text, flags=re.IGNORECASE)
        line = "".join(filter(str.isprintable, " ".join(self._connection.concealed(text).split())))
        return line if len(line) <= _LONGEST_QUOTE else f"{line[:_LONGEST_QUOTE]}..."

    def failure(self, cause: str, *, retryable: bool = False, reason: str = "HttpFailed") -> StageError:
        place = f"/{self._config.path.lstrip('/')}"
        message = f"cannot call {place} (Connection '{self._connection.name}'): {cause}"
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
        retry, tries, may_have_arrived = self._config.retry, 0, False
        while True:
            asked, reason = None, "ServiceUnavailable"
            try:
                answer = await self._send(request)
                if not _is_passing(request, answer):
                    return replace(answer, is_retry=may_have_arrived)
                cause, asked = str(answer), asked_wait(answer.retry_after)
                may_have_arrived |= answer.status >= 500
            except (aiohttp.ClientError, OSError, ValueError) as error:
                cause, reason, may_have_arrived = cause_of(error), "ConnectFailed", True
            tries += 1
            if asked and asked > seconds(retry.max_wait):
                cause += ", and asks for a longer wait than retry.maxWait"
                raise self.failure(cause, retryable=True, reason=reason)
            if tries > retry.limit:
                raise self.failure(cause + f" ({tries} tries)" * (tries > 1), retryable=True, reason=reason)
            wait = backoff(tries, seconds(retry.backoff), seconds(retry.max_wait))
            await asyncio.sleep(max(asked or 0, wait * random.uniform(0.8, 1)))

    async def _send(self, request: Request) -> Answer:
        endpoint = self._endpoint()
        self._session = self._session or aiohttp.ClientSession(cookie_jar=aiohttp.DummyCookieJar())
        defaults = {"user-agent": f"headrace/{__version__}"}
        defaults |= {} if request.body is None else {"content-type": request.content_type}
        async with self._session.request(
            request.method,
            request.url,
            data=request.body,
            headers=defaults | {name.lower(): value for name, value in endpoint.headers.items()},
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
                raise self.failure("its answer is larger than maxResponseSize")
            if not limit and len(body) > 1 << 16:
                break
        return bytes(body)

    def _endpoint(self) -> Endpoint:
        """Follows the secrets as they rotate. A new TLS context is costly, and ends pooled connections."""
        connection = self._connection
        assert isinstance(connection.config, Http)
        secrets = [connection.secret(option) for option in connection.secrets]
        if self._opened is None or self._opened[0] != secrets:
            self._opened = secrets, open_endpoint(connection.config, connection.secret)
        return self._opened[1]
