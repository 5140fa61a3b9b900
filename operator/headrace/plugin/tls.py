"""TLS options for Connections, and contexts made from PEM text.

A credential leaves the machine only over verified TLS, unless its Connection says otherwise. That is decided
from the options alone: a name other than `localhost` could resolve to anything by the time that it is used.
"""

import ssl
import tempfile
from abc import abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from ipaddress import ip_address
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import Field

from headrace.api.errors import StageError
from headrace.api.model import Json
from headrace.plugin.config import ConnectionConfig

# The value of a secret option, if the Connection has it.
Secret = Callable[[str], str | None]
Certificate = Annotated[str, Field(pattern="-----BEGIN CERTIFICATE-----")]

AllowPlainHttp = Annotated[
    bool, Field(description="Send the credentials to an http:// URL on another machine, unencrypted.")
]


def is_loopback(host: str) -> bool:
    try:
        address = ip_address(host.strip("[]"))
    except ValueError:
        return host.lower() == "localhost"
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def is_exposed(hosts: Iterable[str], given: Collection[str]) -> bool:
    """Whether these secret options would cross a network."""
    return bool(given) and not all(map(is_loopback, hosts))


def plain_http_problem(option: str, url: str | None, *, is_allowed: bool) -> str | None:
    """For a URL that gets a credential. It quotes no part of the URL, which may be a secret."""
    try:
        parts = urlsplit(url or "")
    except ValueError:
        return f"{option} is not a URL"
    if parts.scheme != "http" or is_allowed or is_loopback(parts.hostname or ""):
        return None
    return (
        f"{option} starts with http://, so the credentials would cross the network unencrypted. "
        "Use https://, or set allowPlainHttp: true"
    )


def implied_tls_advice(stated: str) -> str:
    return (
        "A credential for another machine needs verified TLS. If the server has its own authority, give it "
        f"as caCertificate. If it has no TLS, state {stated}"
    )


def system_authorities() -> str | None:
    """The file of those that this system trusts. Drivers with an OpenSSL of their own look elsewhere."""
    return ssl.get_default_verify_paths().cafile


class TlsClient(ConnectionConfig):
    """Its secret options may include clientCertificate and clientKey."""

    ca_certificate: Certificate | None = Field(default=None, description="The authority to trust, as PEM.")
    verify_tls: bool = Field(default=True, description="Whether to check the server's certificate.")

    def tls_problem(self, given: Collection[str]) -> str | None:
        if "clientKey" in given and "clientCertificate" not in given:
            return "the secret clientKey needs the secret clientCertificate"
        return None


class OptionalTls(TlsClient):
    """For a protocol that can be spoken with or without TLS."""

    tls: bool | None = Field(
        default=None,
        description="Whether to insist on TLS. By default yes, if a credential goes to another machine.",
    )

    @abstractmethod
    def hosts(self) -> list[str]: ...

    def implied_options(self, given: Collection[str]) -> dict[str, Json]:
        return {"tls": self.uses_tls(given)}

    def uses_tls(self, given: Collection[str]) -> bool:
        if self.tls is not None:
            return self.tls
        return self._has_tls_options(given) or is_exposed(self.hosts(), given)

    def tls_problem(self, given: Collection[str]) -> str | None:
        if self.tls is False and self._has_tls_options(given):
            return "caCertificate, verifyTls and clientCertificate need tls: true"
        return super().tls_problem(given)

    def tls_advice(self, given: Collection[str]) -> str:
        """What to add to a failure to connect, if the user may not know that TLS was tried."""
        is_implied = self.tls is None and not self._has_tls_options(given) and self.uses_tls(given)
        return f". {implied_tls_advice('tls: false')}" if is_implied else ""

    def _has_tls_options(self, given: Collection[str]) -> bool:
        return bool(self.ca_certificate) or not self.verify_tls or "clientCertificate" in given


def client_context(config: TlsClient, secret: Secret) -> ssl.SSLContext:
    with _naming("caCertificate, clientCertificate or clientKey"):
        context = ssl.create_default_context(cadata=config.ca_certificate)
        if certificate := secret("clientCertificate"):
            _load_chain(context, certificate, secret("clientKey"))
    if not config.verify_tls:
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
    return context


def server_context(certificate: str, key: str | None, client_authority: str | None) -> ssl.SSLContext:
    with _naming("clientCaCertificate, certificate or key"):
        context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=client_authority)
        _load_chain(context, certificate, key)
    if client_authority:
        context.verify_mode = ssl.CERT_REQUIRED
    return context


def _load_chain(context: ssl.SSLContext, certificate: str, key: str | None) -> None:
    # OpenSSL takes these only from a file. This one is private, and gone at once.
    with tempfile.NamedTemporaryFile("w", encoding="utf-8") as chain:
        chain.write(f"{certificate}\n{key or ''}")
        chain.flush()
        context.load_cert_chain(chain.name, password="")


@contextmanager
def _naming(options: str) -> Iterator[None]:
    try:
        yield
    except (ssl.SSLError, TypeError):
        message = f"{options} is not PEM, or the last two do not match"
        raise StageError(message, reason="CertificateInvalid") from None
