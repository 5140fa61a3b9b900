"""An `http` Connection with its secrets: all that a client needs for a request, whichever library it is."""

import base64
import ssl
from dataclasses import dataclass, field

from headrace.api.errors import StageError
from headrace.api.model import seconds
from headrace.plugin.tls import Secret, client_context, plain_http_problem
from headrace.stages.connectors.http.config import Http, url_problem


@dataclass(frozen=True)
class Endpoint:
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    tls: ssl.SSLContext
    connect_seconds: float
    total_seconds: float


def open_endpoint(config: Http, secret: Secret) -> Endpoint:
    """Raises StageError, whose message holds no secret."""
    url = config.url or secret_line(secret, "url") or ""
    if problem := url_problem(url):
        raise StageError(f"the secret url {problem}", reason="SecretInvalid")
    if problem := plain_http_problem(
        "the secret url", url, is_allowed=bool(config.url or config.allow_plain_http)
    ):
        raise StageError(problem, reason="SecretInvalid")
    headers = dict(config.headers)
    if token := secret_line(secret, "token"):
        headers["Authorization"] = f"Bearer {token}"
    if config.username:
        pair = f"{config.username}:{secret('password') or ''}".rstrip("\r\n")
        headers["Authorization"] = f"Basic {base64.b64encode(pair.encode()).decode()}"
    if key := secret_line(secret, "apiKey"):
        headers[config.api_key_header] = key
    return Endpoint(
        url, headers, client_context(config, secret), seconds(config.connect_timeout), seconds(config.timeout)
    )


def secret_line(secret: Secret, option: str) -> str | None:
    """A Secret that was made from a file ends in a line break."""
    value = (secret(option) or "").strip()
    if not value.isprintable():
        raise StageError(f"the secret {option} must be one line of text", reason="SecretInvalid")
    return value or None
