"""Which Connections insist on verified TLS. Nothing here connects or resolves a name."""

import pytest

from headrace.analysis.connections import resolve_connection
from headrace.analysis.validate import validate_pipeline
from headrace.api.connection import ConnectionSpec
from headrace.api.errors import StageError
from headrace.api.pipeline import PipelineSpec
from headrace.importers.consents import plain_text_note, state_consents
from headrace.importers.draft import Credential, Migration
from headrace.plugin.tls import is_loopback
from headrace.stages.connectors.http.config import Http
from headrace.stages.connectors.http.endpoint import open_endpoint

DATABASE = {"database": "d", "user": "u"}


def resolved(type_, config, *secrets):
    references = {option: {"name": "keys", "key": option} for option in secrets}
    return resolve_connection(ConnectionSpec(type=type_, config=config, secrets=references))


@pytest.mark.parametrize(
    "host", ["localhost", "LOCALHOST", "127.0.0.1", "127.8.9.1", "::1", "[::1]", "::ffff:127.0.0.1"]
)
def test_this_machine_is_loopback(host):
    assert is_loopback(host)


@pytest.mark.parametrize(
    "host", ["db", "", "localhost.example", "db.localhost", "127.0.0.1.example", "0.0.0.0", "192.0.2.1", "::"]
)
def test_all_else_is_another_machine(host):
    assert not is_loopback(host)


@pytest.mark.parametrize(
    ("config", "secrets", "mode"),
    [
        ({"host": "db.example"}, ["password"], "verify-full"),
        ({"host": "db.example"}, ["clientCertificate", "clientKey"], "verify-full"),
        ({"host": "db.example", "sslMode": "disable"}, ["password"], "disable"),
        ({"host": "db.example"}, [], "prefer"),
        ({"host": "localhost"}, ["password"], "prefer"),
    ],
)
def test_the_mode_of_postgres(config, secrets, mode):
    assert resolved("postgres", DATABASE | config, *secrets).model.ssl_mode_with(secrets) == mode


@pytest.mark.parametrize(
    ("type_", "config"),
    [
        ("mysql", lambda host: {"host": host, **DATABASE}),
        ("amqp", lambda host: {"host": host, "username": "u"}),
        (
            "kafka",
            lambda host: {
                "brokers": ["[::1]:9092", f"{host}:9092"],
                "saslMechanism": "PLAIN",
                "username": "u",
            },
        ),
    ],
)
def test_a_password_for_another_machine_needs_tls_unless_that_is_turned_off(type_, config):
    cases = (config("db.example"), config("db.example") | {"tls": False}, config("localhost"))
    assert [resolved(type_, each, "password").model.uses_tls(["password"]) for each in cases] == [
        True,
        False,
        False,
    ]


@pytest.mark.parametrize(
    ("type_", "option", "config", "secrets"),
    [
        ("http", "url", {}, ["token"]),
        ("http", "url", {}, ["apiKey"]),
        ("http", "url", {"username": "u"}, ["password"]),
        ("s3", "endpoint", {"bucket": "lake"}, []),
        ("kinesis", "endpoint", {"region": "eu-north-1"}, ["accessKeyId", "secretAccessKey"]),
        ("snowflake", "endpoint", {"account": "a", **DATABASE}, ["password"]),
    ],
)
def test_a_credential_over_plain_http_is_refused_until_that_is_allowed(type_, option, config, secrets):
    def issues(url, **more):
        return resolved(type_, config | {option: url, **more}, *secrets).issues

    (issue,) = issues("http://api.example")
    assert "allowPlainHttp: true" in issue.message
    assert issues("http://api.example", allowPlainHttp=True) == []
    assert issues("https://api.example") == issues("http://127.0.0.1:8080") == []


def test_plain_http_without_a_credential_is_fine():
    assert resolved("http", {"url": "http://api.example"}).issues == []


def test_a_secret_url_is_judged_once_it_is_known_and_is_not_quoted():
    secret = {"url": "http://hooks.example/hunter2"}.get
    with pytest.raises(StageError, match="allowPlainHttp: true") as refused:
        open_endpoint(Http(), secret)
    assert "hunter2" not in str(refused.value)
    assert open_endpoint(Http(allow_plain_http=True), secret).url == secret("url")


@pytest.mark.parametrize(
    ("config", "is_valid"),
    [
        ({}, False),
        ({"protocol": "UDP"}, False),
        ({"host": "0.0.0.0"}, False),
        ({"host": "127.0.0.1"}, True),
        ({"anonymous": True}, True),
    ],
)
def test_a_socket_admits_anyone_only_if_it_says_so(config, is_valid):
    stages = [
        {"name": "in", "type": "socket.read", "config": {"port": 5514, **config}},
        {"name": "out", "type": "discard", "inputs": ["in"]},
    ]
    issues = validate_pipeline(PipelineSpec.model_validate({"stages": stages}))
    assert ["anonymous: true" in each.message for each in issues] == ([] if is_valid else [True])


@pytest.mark.parametrize(
    ("type_", "config", "secret", "stated"),
    [
        ("postgres", {"host": "db.example", "sslMode": None}, "password", {"sslMode": "prefer"}),
        ("postgres", {"host": "db.example", "sslMode": "verify-full"}, "password", {}),
        ("postgres", {"host": "localhost"}, "password", {}),
        ("mysql", {"host": "db.example"}, "password", {"tls": False}),
        ("http", {"url": "http://api.example"}, "token", {"allowPlainHttp": True}),
        ("http", {"url": "https://api.example"}, "token", {}),
    ],
)
def test_an_import_states_and_notes_what_the_other_tool_did_unasked(type_, config, secret, stated):
    migration = Migration()
    connection = migration.connections[migration.connection("c", type_, config, {secret: Credential("x")})]
    state_consents(migration)
    assert connection.config == config | stated
    assert bool(plain_text_note(connection)) == bool(stated)
