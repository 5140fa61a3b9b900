"""The options of an `http` Connection, and those that the stages which call one share."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING, Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field, field_validator, model_validator

from headrace.api.model import Duration, ObjectName, TimeLimit
from headrace.plugin.config import Connections, Dataset, Options, StageConfig
from headrace.plugin.tls import AllowPlainHttp, TlsClient, plain_http_problem

if TYPE_CHECKING:
    from headrace.plugin.context import OpenConnection
    from headrace.plugin.probe import Check

_HEADER_NAME = r"^[-!#$%&'*+.^_`|~0-9A-Za-z]+$"
_CREDENTIAL_HEADER = re.compile(r"authorization|cookie|api-?key|token$|secret", re.IGNORECASE)
_CREDENTIAL_PARAMETER = re.compile(
    r"[?&](api[-_]?key|((access|api|auth)[-_]?)?token|(client[-_]?)?secret|password)=[^&]", re.IGNORECASE
)
# Whoever knows such a URL can post to it.
_WEBHOOK = re.compile(
    r"hooks\.slack\.com/|discord(app)?\.com/api/webhooks/|\.webhook\.office\.com/", re.IGNORECASE
)
_SET_BY_OAUTH = ("grant_type", "scope", "client_id", "client_secret", "refresh_token", "password")
IF_IT_STAYS = "If the provider never replaces a refresh token, set oauth2.rotates: false"

QueryValue = str | int | bool
UrlPath = Annotated[str, Field(pattern=r"^[^?#\x00-\x1f]*$")]


def url_problem(url: str) -> str | None:
    """It quotes no part of the URL, which may be a secret."""
    try:
        parts = urlsplit(url)
        is_whole = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        is_whole = False
    if not is_whole or not url.isprintable() or " " in url:
        return "must be a URL that starts with http:// or https://, without spaces"
    return None


def _public_url(url: str) -> str:
    if problem := url_problem(url):
        raise ValueError(problem)
    if "@" in urlsplit(url).netloc or _WEBHOOK.search(url) or _CREDENTIAL_PARAMETER.search(url):
        raise ValueError(
            "holds a credential; put it in a Secret, and name that as secrets: {url: {name, key}}"
        )
    return url


def _token_url(url: str) -> str:
    if problem := url_problem(url):
        raise ValueError(problem)
    if "@" in urlsplit(url).netloc or _CREDENTIAL_PARAMETER.search(url):
        raise ValueError("holds a credential; use the secrets clientSecret and refreshToken")
    return url


class OAuth2(Options):
    token_url: Annotated[str, AfterValidator(_token_url)] = Field(description="The token endpoint.")
    grant: Literal["ClientCredentials", "RefreshToken"] = Field(
        default="ClientCredentials", description="RefreshToken needs the secret refreshToken."
    )
    client_id: str = Field(min_length=1, description="Goes with the secret clientSecret.")
    scopes: list[Annotated[str, Field(min_length=1)]] = Field(default=[], description="What to ask for.")
    parameters: dict[str, str] = Field(
        default={}, description="More parameters of a token request, such as audience. No secret."
    )
    client_authentication: Literal["Basic", "Body"] | None = Field(
        default=None, description="Where the client's id and secret go. By default, each way is tried."
    )
    rotates: bool = Field(
        default=True,
        description="RefreshToken: whether the provider may replace the token when it is used. "
        "With false, any number of Jobs and commands can use it.",
    )

    @model_validator(mode="after")
    def _check_parameters(self) -> Self:
        for name in (each for each in self.parameters if each.lower() in _SET_BY_OAUTH):
            raise ValueError(f"parameters cannot hold '{name}', which the other options and secrets decide")
        return self


class Http(TlsClient):
    """A web service or a webhook. The secret `url` stands in for a URL that is itself a credential."""

    secret_options = (
        *("url", "token", "password", "apiKey"),
        *("clientCertificate", "clientKey", "clientSecret", "refreshToken"),
    )

    url: Annotated[str, AfterValidator(_public_url)] | None = Field(default=None, description="Where it is.")
    headers: dict[str, str] = Field(default={}, description="Sent with each request. No secret belongs here.")
    username: str | None = Field(
        default=None, pattern=r"^[^:]+$", description="For basic authentication, with the secret password."
    )
    api_key_header: str = Field(
        default="X-API-Key", pattern=_HEADER_NAME, description="The header that carries the secret apiKey."
    )
    oauth2: OAuth2 | None = Field(default=None, description="Gets and renews a bearer token.")
    rate_limit: float | None = Field(
        default=None, gt=0, description="The most requests a second, for all stages and instances of a Job."
    )
    allow_plain_http: AllowPlainHttp = False
    connect_timeout: TimeLimit = Field(default="10s", description="The longest wait for a connection.")
    timeout: TimeLimit = Field(default="30s", description="The longest time for a whole request.")

    @field_validator("headers")
    @classmethod
    def _check_headers(cls, headers: dict[str, str]) -> dict[str, str]:
        for name, value in headers.items():
            if not re.fullmatch(_HEADER_NAME, name) or not value.isprintable():
                raise ValueError(f"{name!r} is not a header's name, or its value is not one line")
            if _CREDENTIAL_HEADER.search(name):
                raise ValueError(f"'{name}' is a credential; use the secret token, password or apiKey")
        return headers

    def secrets_problem(self, given: Collection[str]) -> str | None:
        if (self.url is None) == ("url" not in given):
            return "give url either in config or, if it is a credential, in secrets"
        if (self.username is None) == ("password" in given):
            return "the option username and the secret password go together"
        if "token" in given and "password" in given:
            return "give either the secret token or the secret password"
        has_credential = self.oauth2 or not {"token", "password", "apiKey"}.isdisjoint(given)
        is_allowed = self.allow_plain_http or not has_credential
        return (
            self._oauth_problem(given)
            or self.tls_problem(given)
            or plain_http_problem("url", self.url, is_allowed=is_allowed)
        )

    def _oauth_problem(self, given: Collection[str]) -> str | None:
        if self.oauth2 is None:
            is_stray = "clientSecret" in given or "refreshToken" in given
            return "the secrets clientSecret and refreshToken need the option oauth2" if is_stray else None
        has_authorization = "apiKey" in given and self.api_key_header.lower() == "authorization"
        if "token" in given or "password" in given or has_authorization:
            return "oauth2 sets the header Authorization, so no other secret can go there"
        if (self.oauth2.grant == "RefreshToken") != ("refreshToken" in given):
            return "grant: RefreshToken and the secret refreshToken go together"
        if {"clientSecret", "refreshToken", "clientCertificate"}.isdisjoint(given):
            return "grant: ClientCredentials needs the secret clientSecret"
        return plain_http_problem("oauth2.tokenUrl", self.oauth2.token_url, is_allowed=self.allow_plain_http)

    def spends_refresh_token(self) -> bool:
        return bool(self.oauth2 and self.oauth2.grant == "RefreshToken" and self.oauth2.rotates)

    def check(self, connection: OpenConnection) -> Iterable[Check]:
        if self.oauth2 is None:
            return ()
        from headrace.stages.connectors.http.oauth.tokens import check_token

        return [check_token(connection)]

    def address(self) -> str:
        parts = urlsplit(self.url or "http://")
        return f"{parts.scheme}://{parts.netloc.lower()}{parts.path.rstrip('/')}"


class Retry(Options):
    limit: int = Field(default=5, ge=0, description="How many times a request is tried again.")
    backoff: Duration = Field(default="500ms", description="The first wait. Each is twice the last.")
    max_wait: Duration = Field(default="5m", description="The longest wait, also under Retry-After.")


class CallsHttp(StageConfig):
    connection: ObjectName = Field(description="An http Connection.")
    path: UrlPath = Field(
        default="", description="What follows the Connection's URL. It is escaped as needed."
    )
    query: dict[str, QueryValue] = Field(default={}, description="Query parameters. No secret belongs here.")
    retry: Retry = Field(default=Retry(), description="What happens on 408, 429, 5xx and a lost connection.")

    def connections(self) -> Mapping[str, tuple[str, ...]]:
        return {self.connection: ("http",)}

    def datasets(self, connections: Connections) -> list[Dataset]:
        address = connections[self.connection].address()
        # A URL that is a secret is known only by its Connection.
        address += self.connection * address.endswith("://")
        return [Dataset(f"{address}/{self.path.strip('/')}".removesuffix("/"), self.connection)]
