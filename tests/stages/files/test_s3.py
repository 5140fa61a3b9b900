"""The file stages on a real S3 server, and on moto for what only Amazon has."""

import gzip
import io
import threading
import uuid

import boto3
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from botocore.client import BaseClient

from headrace.api.connection import SecretKeyRef
from headrace.api.errors import StageError
from headrace.plugin.context import Writer
from headrace.plugin.origin import Position
from headrace.stages.storage.opening import open_storage
from headrace.stages.storage.s3.client import Client
from headrace.stages.storage.s3.config import S3
from tests.stages.files.harness import ROWS, Lake, large_parquet, lines
from tests.support.s3 import KEYS

pytestmark = pytest.mark.server("seaweedfs")


class Amazon:
    def __init__(self, endpoint):
        self.client = boto3.Session(*KEYS.values(), None, "us-east-1").client("s3", endpoint_url=endpoint)
        self.bucket = uuid.uuid4().hex
        self.client.create_bucket(Bucket=self.bucket)

    def lake(self, root, **options):
        return lake_on(root, self.bucket, self.client.meta.endpoint_url, **options)

    def put(self, key, body, **options):
        self.client.put_object(Bucket=self.bucket, Key=key, Body=body, **options)

    def head(self, key):
        return self.client.head_object(Bucket=self.bucket, Key=key)


@pytest.fixture
def amazon(monkeypatch):
    """Like Google's store, it refuses UploadPartCopy."""
    from moto.server import create_backend_app
    from werkzeug.serving import make_server

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    moto = create_backend_app("s3")

    def application(request, respond):
        if "HTTP_X_AMZ_COPY_SOURCE" in request and "partNumber" in request["QUERY_STRING"]:
            respond("400 Bad Request", [])
            return [b"<Error><Code>NotImplemented</Code></Error>"]
        return moto(request, respond)

    server = make_server("127.0.0.1", 0, application, threaded=True)
    threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
    yield Amazon(f"http://127.0.0.1:{server.port}")
    server.shutdown()


def lake_on(root, bucket, endpoint, **options):
    (root / "secrets/s3").mkdir(parents=True, exist_ok=True)
    for key, value in KEYS.items():
        (root / "secrets/s3" / key).write_text(value + "\n")
    return Lake(
        root,
        S3(bucket=bucket, endpoint=endpoint, **options),
        {key: SecretKeyRef(name="s3", key=key) for key in KEYS},
    )


@pytest.fixture
def lake(server, tmp_path):
    bucket = uuid.uuid4().hex
    server.create_bucket(Bucket=bucket)
    return lake_on(tmp_path, bucket, server.meta.endpoint_url)


@pytest.fixture
def storage(lake):
    return open_storage(lake.connection, lake.context.mounts)


@pytest.mark.parametrize(
    ("format_", "compression"), [("jsonl", "none"), ("csv", "gzip"), ("parquet", "zstd")]
)
def test_what_is_written_is_read_back_once_across_a_resume(lake, format_, compression):
    table = {"n": range(30000), "k": ["a+b é/%"] * 30000}
    lake.write(table, format=format_, compression=compression, partitionBy=["k"])
    first = lake.read("out", emissions=1, context={"batch_size": 1000})
    rest = lake.read("out", first)
    assert first.column("n") + rest.column("n") == list(range(30000))
    assert (set(rest.column("k")), lake.read("out", rest).rows) == ({"a+b é/%"}, [])


def test_the_two_phases_hold(lake, storage):
    lake.write({"n": [0]})
    writer = lake.destination(mode="Replace")
    writer.write(pa.table({"n": [1]}))
    staged = writer.prepare()
    assert lake.read("out").column("n") == [0]
    writer.commit(staged)
    writer.commit(staged)
    (published,) = storage.list("out")
    assert storage.read(published.path) == b'{"n":1}\n'
    storage.delete(published.path)
    writer.commit(staged)
    writer.forget_commits()
    writer.write(pa.table({"n": [2]}))
    writer.prepare()
    lake.destination(context={"writer": Writer("job", epoch=2)}).discard_abandoned()
    assert storage.list("out", hidden=True) == []


@pytest.mark.parametrize("mode", ["Append", "Replace"])
def test_a_staged_object_that_is_removed_fails_the_commit(lake, storage, mode):
    lake.write({"n": [0]})
    writer = lake.destination(mode=mode)
    writer.write(pa.table({"n": [1]}))
    staged = writer.prepare()
    storage.delete(storage.list("out", hidden=True)[0].path)
    with pytest.raises(StageError, match="something removed"):
        writer.commit(staged)
    assert lake.read("out").column("n") == [0]


def test_parquet_is_read_anew_only_if_a_byte_of_it_differs(lake, storage):
    read, counts = None, []
    for middle in (1, 1, 2):
        storage.write("a.parquet", large_parquet(middle))
        read = lake.read("a.parquet", read)
        counts.append(sum(map(len, read.batches)))
    assert counts == [ROWS, 0, ROWS]


def test_follow_sees_new_and_replaced_objects_and_not_a_longer_prefix(lake, storage):
    storage.write("input/x.jsonl", lines(9).encode())
    with lake.following("in") as until:
        storage.write("in/a.csv", b"n\n1")
        until(lambda read: read.rows)
        storage.write("in/a.csv", b"n\n2")
        assert until(lambda read: len(read.rows) > 1).column("n") == [1, 2]


def test_a_missing_object_is_told_from_a_missing_bucket(lake, storage, server, tmp_path):
    with pytest.raises(FileNotFoundError):
        storage.read("state/none")
    with pytest.raises(StageError, match="no file or folder"):
        lake.read("a.csv")
    with pytest.raises(StageError, match="the bucket does not exist"):
        lake_on(tmp_path, "absent", server.meta.endpoint_url).read("a/*.csv")


def test_a_rotated_key_is_used_at_once_and_never_shown(storage, tmp_path):
    secret = tmp_path / "secrets/s3/secretAccessKey"
    secret.write_text("canary-wrong")
    with pytest.raises(StageError, match="secretAccessKey is wrong") as caught:
        storage.list("")
    assert caught.value.reason == "AuthenticationFailed"
    assert caught.value.retryable and "canary" not in str(caught.value)
    secret.write_text("")
    with pytest.raises(StageError, match="is empty"):
        storage.list("")
    secret.write_text(KEYS["secretAccessKey"])
    assert storage.list("") == []


def test_a_key_with_a_doubled_slash_or_signs_is_read_once(amazon, tmp_path):
    lake = amazon.lake(tmp_path)
    for n, key in enumerate(["in//a.jsonl", "in/b//c.jsonl", "in/d+e %2F.jsonl"]):
        amazon.put(key, lines(n))
    first = lake.read("in")
    assert (first.column("n"), lake.read("in", first).rows) == ([0, 1, 2], [])


@pytest.mark.parametrize("in_parts", [False, True])
def test_a_large_file_is_published_with_its_kms_key_where_parts_cannot_be_copied(
    amazon, tmp_path, monkeypatch, in_parts
):
    if in_parts:
        monkeypatch.setattr("headrace.stages.storage.s3.bucket._COPY_IN_PARTS_BYTES", 1)
    lake = amazon.lake(tmp_path, kms_key_id="alias/lake")
    storage = open_storage(lake.connection, lake.context.mounts)
    storage.write("state", b"1")
    upload = storage.create(".staged")
    upload.write(bytes(9 << 20))
    upload.finish()
    assert amazon.head(".staged")["SSEKMSKeyId"] == "alias/lake"
    assert storage.publish(".staged", "out") and not storage.publish(".staged", "other")
    assert [(file.path, file.size) for file in storage.list("", hidden=True)] == [
        ("out", 9 << 20),
        ("state", 1),
    ]
    assert [amazon.head(key)["SSEKMSKeyId"] for key in ("out", "state")] == ["alias/lake"] * 2


@pytest.mark.parametrize(
    ("addressing", "start"), [(None, "https://s3.test/lake/a?"), ("VirtualHost", "https://lake.s3.test/a?")]
)
def test_addressing_says_where_the_url_names_the_bucket(tmp_path, addressing, start):
    connection = lake_on(tmp_path, "lake", "https://s3.test", addressing=addressing).connection
    with Client(connection.config, connection).to("read", "a") as s3:
        assert s3.generate_presigned_url("get_object", {"Bucket": "lake", "Key": "a"}).startswith(start)


def encoded(name, n):
    if name.endswith(".parquet"):
        pq.write_table(pa.table({"n": [n]}), sink := io.BytesIO())
        return sink.getvalue()
    text = {"jsonl": lines(n), "csv": f"n\n{n}\n"}[name.split(".")[1]].encode()
    return gzip.compress(text) if name.endswith(".gz") else text


@pytest.mark.parametrize("ending", ["jsonl", "csv.gz", "parquet"])
def test_an_archived_object_is_one_error_record_and_is_read_once_restored(amazon, tmp_path, ending):
    lake = amazon.lake(tmp_path)
    for n, kind in enumerate(["STANDARD", "DEEP_ARCHIVE", "STANDARD"]):
        amazon.put(f"in/{n}.{ending}", encoded(f"{n}.{ending}", n), StorageClass=kind)
    origin = lake.origin("in")
    assert list(origin.read(Position())) and "is archived" in origin.missing
    first = lake.read("in")
    second = lake.read("in", first)
    assert (first.column("n"), first.places) == ([0, 2], [f"in/1.{ending}:1"])
    assert (second.rows, second.places) == ([], [])
    amazon.client.restore_object(Bucket=amazon.bucket, Key=f"in/1.{ending}", RestoreRequest={"Days": 1})
    assert lake.read("in", second).column("n") == [1]


def test_an_object_that_is_archived_when_half_read_goes_on_where_it_was(amazon, tmp_path):
    lake = amazon.lake(tmp_path)
    amazon.put("a.jsonl", lines(1, 2, 3))
    first = lake.read("a.jsonl", emissions=1, context={"batch_size": 1})
    amazon.put("a.jsonl", lines(1, 2, 3), StorageClass="GLACIER")
    second = lake.read("a.jsonl", first)
    amazon.client.restore_object(Bucket=amazon.bucket, Key="a.jsonl", RestoreRequest={"Days": 1})
    assert (first.column("n"), second.places) == ([1], ["a.jsonl:1"])
    assert lake.read("a.jsonl", second).column("n") == [2, 3]


def test_a_small_object_is_fetched_once(lake, storage, monkeypatch):
    storage.write("in/a.jsonl", b'{"n":1}\n{"n":2}\n')
    calls, call = [], BaseClient._make_api_call
    monkeypatch.setattr(BaseClient, "_make_api_call", lambda *given: calls.append(given[1]) or call(*given))
    assert (lake.read("in").column("n"), calls.count("GetObject")) == ([1, 2], 1)
