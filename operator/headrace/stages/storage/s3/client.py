"""A boto3 client that follows the Connection's keys as they rotate, and explains its failures."""

from __future__ import annotations

import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import IO, TYPE_CHECKING, Literal

import boto3
from botocore import exceptions
from botocore.config import Config

from headrace.api.errors import StageError
from headrace.plugin.context import OpenConnection
from headrace.stages.storage.interface import ArchivedError
from headrace.stages.storage.s3.config import S3

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

_CAUSES = {
    "NoSuchBucket": "the bucket does not exist",
    "InvalidAccessKeyId": "the store does not know the accessKeyId",
    "SignatureDoesNotMatch": "the secretAccessKey is wrong",
    "ExpiredToken": "the sessionToken has expired",
    "AccessDenied": "access is denied; check the keys and the bucket's policy",
    "403": "access is denied; check the keys and the bucket's policy",
    "PermanentRedirect": "the bucket is in another region",
    "PreconditionFailed": "it was replaced while it was being read",
    "InvalidObjectState": "it is archived; restore it",
    "KMS.NotFoundException": "the KMS key does not exist in the bucket's region; check kmsKeyId",
    "KMS.DisabledException": "the KMS key is disabled",
}
_REASONS = {
    **dict.fromkeys(("InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken"), "AuthenticationFailed"),
    **dict.fromkeys(("AccessDenied", "403"), "PermissionDenied"),
}
_UNREACHED = (exceptions.ConnectionError, exceptions.HTTPClientError, exceptions.NoCredentialsError)


class Client:
    def __init__(self, config: S3, connection: OpenConnection) -> None:
        self._config = config
        self._connection = connection
        self._lock = threading.Lock()
        self._current: tuple[tuple[str | None, ...], S3Client] | None = None
        self._authority: IO[str] | None = None
        if ("accessKeyId" in connection.secrets) != ("secretAccessKey" in connection.secrets):
            message = f"Connection '{connection.name}' needs both accessKeyId and secretAccessKey, or neither"
            raise StageError(message, reason="SecretMissing")

    @contextmanager
    def to(self, action: str, path: str) -> Iterator[S3Client]:
        """The client for one action. A missing object raises FileNotFoundError."""
        try:
            yield self._client()
        except exceptions.ClientError as error:
            code = error.response.get("Error", {}).get("Code", "")
            if code in ("NoSuchKey", "404") and action not in ("list", "write"):
                raise FileNotFoundError(path) from None
            # Only the code is passed on: a server's message may quote the keys.
            kind = ArchivedError if code == "InvalidObjectState" else StageError
            cause = _CAUSES.get(code, f"the store answered {code}")
            status = error.response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0)
            reason = "ServiceUnavailable" if status >= 500 else _REASONS.get(code, "StorageFailed")
            raise self._failure(action, path, cause, reason, kind) from None
        except exceptions.BotoCoreError as error:
            reason = "ConnectFailed" if isinstance(error, _UNREACHED) else "StorageFailed"
            raise self._failure(action, path, _cause(error), reason) from None

    def _failure(
        self, action: str, path: str, cause: str, reason: str, kind: type[StageError] = StageError
    ) -> StageError:
        place = f"'{self._config.address()}/{path}' (Connection '{self._connection.name}')"
        return kind(f"cannot {action} {place}: {cause}", reason=reason, retryable=True)

    def _client(self) -> S3Client:
        secrets = map(self._connection.secret, ("accessKeyId", "secretAccessKey", "sessionToken"))
        keys = tuple(secret and secret.strip() for secret in secrets)
        # boto3 would take empty keys as leave to use the machine's own credentials.
        if "" in keys[:2]:
            message = f"a key in the Secret of Connection '{self._connection.name}' is empty"
            raise StageError(message, reason="SecretMissing", retryable=True)
        with self._lock:
            if self._current is None or self._current[0] != keys:
                self._current = (keys, self._connect(*keys))
            return self._current[1]

    def _connect(self, key_id: str | None, key: str | None, token: str | None) -> S3Client:
        config = self._config
        # With an endpoint, auto means path. At Amazon it means virtual, for each bucket whose name allows it.
        style: Literal["auto", "path", "virtual"] = "path" if config.addressing == "Path" else "auto"
        if config.endpoint:
            style = "virtual" if config.addressing == "VirtualHost" else "path"
        session = boto3.Session(key_id, key, token or None, config.region)
        return session.client(
            "s3",
            endpoint_url=config.endpoint,
            verify=self._trust(),
            config=Config(
                connect_timeout=10,
                retries={"mode": "standard", "total_max_attempts": 3},
                s3={"addressing_style": style},
                # Many other stores refuse the checksums that boto3 sends by default.
                request_checksum_calculation="when_required" if config.endpoint else "when_supported",
                response_checksum_validation="when_required",
            ),
        )

    def _trust(self) -> str | bool | None:
        if not self._config.verify_tls:
            return False
        if self._config.ca_certificate and self._authority is None:
            self._authority = tempfile.NamedTemporaryFile("w", suffix=".pem")  # noqa: SIM115
            self._authority.write(self._config.ca_certificate)
            self._authority.flush()
        return self._authority.name if self._authority else None


def _cause(error: exceptions.BotoCoreError) -> str:
    if isinstance(error, exceptions.NoCredentialsError):
        return "no credentials were found; give the secrets accessKeyId and secretAccessKey"
    if isinstance(error, exceptions.SSLError):
        return "TLS failed; if the store has its own authority, give it as caCertificate"
    if isinstance(error, exceptions.ConnectionError):
        return "the store cannot be reached; check the endpoint"
    return f"the request failed ({type(error).__name__})"
