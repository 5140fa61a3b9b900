"""The requests that a reader makes, and what their failures mean for the user."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import boto3
from botocore import exceptions
from botocore.config import Config

from headrace.api.errors import StageError
from headrace.plugin.context import OpenConnection
from headrace.stages.connectors.kinesis.config import Kinesis

if TYPE_CHECKING:
    from mypy_boto3_kinesis import KinesisClient
    from mypy_boto3_kinesis.type_defs import GetRecordsOutputTypeDef as Page

_THROTTLED = ("ProvisionedThroughputExceededException", "KMSThrottlingException")
_CAUSES = {
    "ResourceNotFoundException": "it does not exist in this account and region",
    "UnrecognizedClientException": "the accessKeyId or the sessionToken is not known",
    "InvalidSignatureException": "the secretAccessKey is wrong, or the clock is",
    "ExpiredTokenException": "the sessionToken has expired",
    "AccessDeniedException": "access is denied",
}
_REASONS = {
    **dict.fromkeys(
        ("UnrecognizedClientException", "InvalidSignatureException", "ExpiredTokenException"),
        "AuthenticationFailed",
    ),
    "AccessDeniedException": "PermissionDenied",
    "ServiceUnavailable": "ServiceUnavailable",
}
_MISHAPS: tuple[tuple[type[Exception], str], ...] = (
    (exceptions.NoCredentialsError, "no credentials were found"),
    (exceptions.SSLError, "TLS failed; check endpoint and caCertificate"),
    (exceptions.ConnectionError, "Kinesis cannot be reached; check region and endpoint"),
)


class Shard(NamedTuple):
    id: str
    parents: tuple[str, ...]
    is_closed: bool


class Stream(NamedTuple):
    # It tells the stream from an earlier one of the same name.
    created: int
    retention_seconds: int
    shards: list[Shard]


class TryAgainError(Exception):
    """Other readers have used up the shard's quota for now, or the iterator has expired."""

    def __init__(self, code: str) -> None:
        self.has_expired = code not in _THROTTLED


class Client:
    def __init__(self, connection: OpenConnection) -> None:
        assert isinstance(connection.config, Kinesis)
        self._connection = connection
        self._config = connection.config
        self._folder = tempfile.TemporaryDirectory()
        self._current: tuple[list[str | None], KinesisClient] | None = None

    def streams(self) -> list[str]:
        with self._to("list the streams") as kinesis:
            pages = kinesis.get_paginator("list_streams").paginate()
            return sorted(name for page in pages for name in page["StreamNames"])

    def describe(self, stream: str) -> Stream:
        with self._to(f"look up the stream '{stream}'") as kinesis:
            summary = kinesis.describe_stream_summary(StreamName=stream)["StreamDescriptionSummary"]
            # boto3's paginator would repeat the name beside the token, which Kinesis refuses.
            pages = [kinesis.list_shards(StreamName=stream)]
            while token := pages[-1].get("NextToken"):
                pages.append(kinesis.list_shards(NextToken=token))
        shards = [
            Shard(
                each["ShardId"],
                tuple(filter(None, (each.get("ParentShardId"), each.get("AdjacentParentShardId")))),
                "EndingSequenceNumber" in each["SequenceNumberRange"],
            )
            for page in pages
            for each in page["Shards"]
        ]
        created = int(summary["StreamCreationTimestamp"].timestamp())
        return Stream(created, summary["RetentionPeriodHours"] * 3600, shards)

    def iterator(self, stream: str, shard: str, start: dict[str, Any]) -> str:
        with self._to(f"read {stream}/{shard}", _THROTTLED) as kinesis:
            return kinesis.get_shard_iterator(StreamName=stream, ShardId=shard, **start)["ShardIterator"]

    def records(self, stream: str, shard: str, iterator: str, most: int = 10_000) -> Page:
        with self._to(f"read {stream}/{shard}", (*_THROTTLED, "ExpiredIteratorException")) as kinesis:
            return kinesis.get_records(ShardIterator=iterator, Limit=most)

    def close(self) -> None:
        if self._current:
            self._current[1].close()
        self._folder.cleanup()

    @contextmanager
    def _to(self, action: str, passing: tuple[str, ...] = ()) -> Iterator[KinesisClient]:
        try:
            yield self._kinesis()
            return
        except exceptions.ClientError as error:
            # Only the code is passed on: the message may quote the keys.
            if (code := error.response.get("Error", {}).get("Code", "")) in passing:
                raise TryAgainError(code) from None
            reason, cause = _REASONS.get(code, "KinesisFailed"), _CAUSES.get(code, f"Kinesis answered {code}")
        except exceptions.BotoCoreError as error:
            known = (text for kind, text in _MISHAPS if isinstance(error, kind))
            reason, cause = "ConnectFailed", next(known, f"the request failed ({type(error).__name__})")
        message = f"cannot {action} (Connection '{self._connection.name}'): {cause}"
        raise StageError(message, reason=reason, retryable=True)

    def _kinesis(self) -> KinesisClient:
        keys = [text and text.strip() for text in map(self._connection.secret, Kinesis.secret_options or ())]
        if self._current is None or self._current[0] != keys:
            self._current = keys, self._connect(*keys)
        return self._current[1]

    def _connect(self, key_id: str | None, key: str | None, token: str | None) -> KinesisClient:
        config = self._config
        # boto3 would then look for the machine's own credentials.
        if "" in (key_id, key):
            raise StageError(
                "accessKeyId or secretAccessKey is empty", reason="SecretInvalid", retryable=True
            )
        trust: str | bool | None = None if config.verify_tls else False
        if config.verify_tls and config.ca_certificate:
            trust = f"{self._folder.name}/authority.pem"
            Path(trust).write_text(config.ca_certificate, encoding="utf-8")
        settings = Config(connect_timeout=10, retries={"mode": "standard", "total_max_attempts": 4})
        session = boto3.Session(key_id, key, token or None, config.region)
        return session.client("kinesis", endpoint_url=config.endpoint, verify=trust, config=settings)
