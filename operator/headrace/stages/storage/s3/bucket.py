"""Files as the objects of a bucket."""

from __future__ import annotations

import io
import tempfile
from contextlib import suppress
from typing import TYPE_CHECKING, Any, BinaryIO

from boto3.s3.transfer import TransferConfig
from botocore.exceptions import ClientError

from headrace.api.errors import StageError
from headrace.plugin.context import OpenConnection
from headrace.stages.storage import paths
from headrace.stages.storage.disk import explained
from headrace.stages.storage.interface import Storage, StoredFile, Upload
from headrace.stages.storage.s3.client import Client
from headrace.stages.storage.s3.config import S3

if TYPE_CHECKING:
    from botocore.response import StreamingBody
    from mypy_boto3_s3 import S3Client

_BUFFER_BYTES = 256 << 10
# Amazon copies at most 5 GiB in one request.
_COPY_IN_PARTS_BYTES = 1 << 30


class Bucket(Storage):
    files_can_grow = False

    def __init__(self, config: S3, connection: OpenConnection) -> None:
        self._name = config.bucket
        self._site = config.site()
        self._client = Client(config, connection)
        # A copy does not inherit it, so each request that makes an object says it.
        self._encryption: dict[str, Any] = {}
        if config.kms_key_id:
            self._encryption = {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": config.kms_key_id}

    def address(self, path: str) -> str:
        return f"{self._site or ''} s3://{self._name}/{path}"

    def list(self, folder: str, *, depth: int | None = None, hidden: bool = False) -> list[StoredFile]:
        query: dict[str, Any] = {"Bucket": self._name, "Prefix": paths.join(folder, "")}
        if depth == 0:
            query["Delimiter"] = "/"
        found = []
        with self._client.to("list", folder) as s3:
            for page in s3.get_paginator("list_objects_v2").paginate(**query):
                for item in page.get("Contents", []):
                    parts = paths.relative(item["Key"], folder).split("/")
                    too_deep = depth is not None and len(parts) > depth + 1
                    # A key that ends in a slash stands for a folder.
                    if parts[-1] and not too_deep and (hidden or not any(map(paths.is_hidden, parts))):
                        modified, tag = item["LastModified"].timestamp(), item["ETag"].strip('"')
                        found.append(StoredFile(item["Key"], item["Size"], modified, tag, tag))
        return sorted(found, key=lambda file: file.path)

    def stat(self, path: str) -> StoredFile | None:
        if not path:
            return None
        with suppress(FileNotFoundError), self._client.to("read", path) as s3:
            head = s3.head_object(Bucket=self._name, Key=path)
            tag = head["ETag"].strip('"')
            return StoredFile(path, head["ContentLength"], head["LastModified"].timestamp(), tag, tag)
        return None

    def is_folder(self, path: str) -> bool:
        with self._client.to("list", path) as s3:
            page = s3.list_objects_v2(Bucket=self._name, Prefix=paths.join(path, ""), MaxKeys=1)
        return not path or bool(page.get("Contents"))

    def open(self, path: str) -> BinaryIO:
        if (file := self.stat(path)) is None:
            raise FileNotFoundError(path)
        return io.BufferedReader(_Download(self._client, self._name, file), _BUFFER_BYTES)

    def create(self, path: str) -> Upload:
        with explained("write", path):
            return _SpooledUpload(self._client, self._name, path, self._encryption)

    def write(self, path: str, data: bytes) -> None:
        with self._client.to("write", path) as s3:
            s3.put_object(Bucket=self._name, Key=path, Body=data, **self._encryption)

    def publish(self, staged: str, path: str) -> bool:
        if self.stat(path) is None:
            try:
                with self._client.to("publish", path) as s3:
                    self._copy(s3, staged, path)
            except FileNotFoundError:
                # Another engine may have moved it meanwhile.
                return self.stat(path) is not None
        self.delete(staged)
        return True

    def _copy(self, s3: S3Client, staged: str, path: str) -> None:
        source: Any = {"Bucket": self._name, "Key": staged}
        if s3.head_object(**source)["ContentLength"] >= _COPY_IN_PARTS_BYTES:
            # Some stores, such as Google's, cannot copy parts.
            with suppress(ClientError):
                parts = TransferConfig(multipart_chunksize=128 << 20)
                s3.copy(source, self._name, path, dict(self._encryption), Config=parts)
                return
        s3.copy_object(CopySource=source, Bucket=self._name, Key=path, **self._encryption)

    def delete(self, path: str) -> None:
        with suppress(FileNotFoundError), self._client.to("remove", path) as s3:
            s3.delete_object(Bucket=self._name, Key=path)


class _Download(io.RawIOBase):
    """One version of an object. Reads that follow each other share a request."""

    def __init__(self, client: Client, bucket: str, file: StoredFile) -> None:
        self._client = client
        self._bucket = bucket
        self._file = file
        self._position = 0
        self._body: StreamingBody | None = None
        # All of a small object, so that going back in it costs no request.
        self._whole: bytes | None = None

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (0, self._position, self._file.size)[whence]
        if position != self._position:
            self._hang_up()
        self._position = position
        return position

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._file.size:
            return 0
        if self._whole is not None:
            return self._give(self._whole[self._position : self._position + len(buffer)], buffer)
        if self._file.size <= _BUFFER_BYTES:
            with self._client.to("read", self._file.path) as s3:
                self._whole = self._get(s3, 0).read()
            return self.readinto(buffer)
        if self._body is not None:
            # The server may have closed a stream that waited for a slow pipeline.
            with suppress(StageError):
                return self._fill(buffer)
        self._hang_up()
        return self._fill(buffer)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(_BUFFER_BYTES), b""))

    def _fill(self, buffer: Any) -> int:
        with self._client.to("read", self._file.path) as s3:
            if self._body is None:
                self._body = self._get(s3, self._position)
            data = self._body.read(len(buffer))
        return self._give(data, buffer)

    def _get(self, s3: S3Client, start: int) -> StreamingBody:
        return s3.get_object(
            Bucket=self._bucket,
            Key=self._file.path,
            Range=f"bytes={start}-",
            IfMatch=f'"{self._file.version}"',
        )["Body"]

    def _give(self, data: bytes, buffer: Any) -> int:
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)

    def close(self) -> None:
        self._hang_up()
        super().close()

    def _hang_up(self) -> None:
        if self._body is not None:
            self._body.close()
        self._body = None


class _SpooledUpload(Upload):
    def __init__(self, client: Client, bucket: str, path: str, encryption: dict[str, Any]) -> None:
        self._client = client
        self._encryption = encryption
        self._bucket = bucket
        self._path = path
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115

    def write(self, data: bytes | memoryview) -> None:
        with explained("buffer", self._path):
            self._spool.write(data)

    def finish(self) -> None:
        with explained("buffer", self._path):
            self._spool.seek(0)
        with self._spool, self._client.to("write", self._path) as s3:
            s3.upload_fileobj(self._spool, self._bucket, self._path, dict(self._encryption))

    def abort(self) -> None:
        with suppress(OSError):
            self._spool.close()
