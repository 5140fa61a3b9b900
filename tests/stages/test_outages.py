"""A server that is away, and a Secret that is missing or refused, fail with a reason that is waited out."""

import pytest

from tests.support.engine import Rig
from tests.support.servers import free_port
from tests.support.web import service

TABLES = {"tables": [{"name": "shop.orders", "method": "FullTable"}]}
ORIGINS = {
    "postgres": ("postgres.read", TABLES, ["password"]),
    "mysql": ("mysql.read", TABLES, ["password"]),
    "http": ("http.poll", {"path": "a", "read": "All", "retry": {"limit": 0}}, ["token"]),
    "s3": ("files.read", {"path": "*.jsonl"}, ["accessKeyId", "secretAccessKey"]),
}


def reason(folder, system, url, *, has_secret=True):
    type_, options, keys = ORIGINS[system]
    database = {"host": "127.0.0.1", "port": int(url.rpartition(":")[2]), "database": "shop", "user": "u"}
    config = {"http": {"url": url}, "s3": {"bucket": "lake", "endpoint": url}}.get(system, database)
    secrets = {key: {"name": "login", "key": "it"} for key in keys}
    stages = [
        {"name": "in", "type": type_, "config": {"connection": "it", **options}},
        {"name": "out", "type": "discard", "inputs": ["in"]},
    ]
    if has_secret:
        (folder / "secrets/login").mkdir(parents=True)
        (folder / "secrets/login/it").write_text("wrong")
    connections = {"it": {"type": system, "config": config, "secrets": secrets}}
    report = Rig(folder, {"stages": stages}, connections=connections).engine()
    assert (report.outcome, report.retryable) == ("Failed", True)
    return report.reason


@pytest.fixture(autouse=True)
def no_waits_in_boto(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr("botocore.retries.standard.ExponentialBackoff.delay_amount", lambda *_: 0)


@pytest.mark.parametrize("system", ORIGINS)
@pytest.mark.parametrize(("has_secret", "expected"), [(True, "ConnectFailed"), (False, "SecretMissing")])
def test_a_server_that_is_away(tmp_path, system, has_secret, expected):
    assert reason(tmp_path, system, f"http://127.0.0.1:{free_port()}", has_secret=has_secret) == expected


@pytest.mark.parametrize(
    ("system", "status", "expected"),
    [
        ("http", 401, "AuthenticationFailed"),
        ("http", 403, "PermissionDenied"),
        ("http", 429, "ServiceUnavailable"),
        ("http", 503, "ServiceUnavailable"),
        ("s3", 403, "PermissionDenied"),
        ("s3", 503, "ServiceUnavailable"),
    ],
)
def test_a_service_that_refuses(tmp_path, system, status, expected):
    with service(lambda _: (status, {}, b"")) as (url, _):
        assert reason(tmp_path, system, url.rstrip("/")) == expected
