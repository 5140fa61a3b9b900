"""A real S3 server on loopback."""

import json
from contextlib import ExitStack

import boto3
import pytest
from botocore.exceptions import BotoCoreError, ClientError

from tests.support.servers import Package, free_port, program, serving
from tests.support.waiting import eventually

SEAWEEDFS = Package(binary="weed", conda="seaweedfs")
KEYS = {"accessKeyId": "tester", "secretAccessKey": "canary-secret"}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder, port = tmp_path_factory.mktemp("s3"), free_port()
    credentials = [{"accessKey": KEYS["accessKeyId"], "secretKey": KEYS["secretAccessKey"]}]
    identity = {"name": "tester", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = ["master.port", "volume.port", "filer.port"]
    ports += [f"{name}.grpc" for name in [*ports, "s3.port"]]
    command = [program(SEAWEEDFS), "server", "-s3", f"-s3.port={port}", f"-s3.config={folder}/s3.json"]
    command += [f"-dir={folder}", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]
    command += [
        "-s3.port.iceberg=0",
        "-volume.max=200",
        "-master.volumeSizeLimitMB=16",
        "-volume.minFreeSpace=0",
    ]
    command += ["-filer.localSocket=filer.sock", "-s3.localSocket=s3.sock", "-master.raftHashicorp"]
    command += [f"-{name}={free_port()}" for name in ports]
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        stack.enter_context(serving(command, port, folder / "log", cwd=folder))
        client = boto3.Session(*KEYS.values()).client("s3", endpoint_url=f"http://127.0.0.1:{port}")
        eventually(lambda: answers(client))
        yield client


def answers(client):
    try:
        return client.list_buckets()
    except (BotoCoreError, ClientError):
        return None
