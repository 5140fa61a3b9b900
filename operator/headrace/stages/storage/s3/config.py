"""The options of an `s3` Connection."""

from __future__ import annotations

from collections.abc import Collection
from importlib.util import find_spec
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from headrace.api.errors import StageError
from headrace.plugin.config import ConnectionConfig
from headrace.plugin.tls import AllowPlainHttp, plain_http_problem

if TYPE_CHECKING:
    from headrace.plugin.context import OpenConnection
    from headrace.stages.storage.interface import Storage


class S3(ConnectionConfig):
    """A bucket in Amazon S3, or in a store that speaks its protocol."""

    secret_options = ("accessKeyId", "secretAccessKey", "sessionToken")

    bucket: str = Field(pattern=r"^[A-Za-z0-9][-._A-Za-z0-9]{1,254}$", description="The bucket's name.")
    endpoint: str | None = Field(
        default=None,
        pattern=r"^https?://[^\s@/?#]+/?$",
        description="The URL of a store other than Amazon's.",
    )
    region: str | None = Field(default=None, pattern=r"^[-a-zA-Z0-9]+$", description="Such as eu-north-1.")
    addressing: Literal["Path", "VirtualHost"] | None = Field(
        default=None, description="Where the URL names the bucket. By default Path with an endpoint."
    )
    kms_key_id: str | None = Field(
        default=None,
        pattern=r"^[!-~]+$",
        description="The id, alias or ARN of the KMS key for what is written. By default the bucket decides.",
    )
    ca_certificate: str | None = Field(
        default=None, pattern="-----BEGIN CERTIFICATE-----", description="The authority to trust, as PEM."
    )
    verify_tls: bool = Field(default=True, description="Whether to check the server's certificate.")
    allow_plain_http: AllowPlainHttp = False

    def secrets_problem(self, given: Collection[str]) -> str | None:
        """Without keys, the pod's own credentials would be sent."""
        return plain_http_problem("endpoint", self.endpoint, is_allowed=self.allow_plain_http)

    def address(self) -> str:
        return f"s3://{self.bucket}"

    def site(self) -> str | None:
        return None if ".amazonaws.com" in (self.endpoint or "") else self.endpoint

    def open(self, connection: OpenConnection) -> Storage:
        if find_spec("boto3") is None:
            raise StageError(
                "the s3 Connection type needs: pip install 'headrace[s3]'", reason="DriverMissing"
            )
        from headrace.stages.storage.s3.bucket import Bucket

        return Bucket(self, connection)
