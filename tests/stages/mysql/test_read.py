"""Choosing what to read, logging in, and what the probe says."""

import pytest

from headrace.api.connection import ConnectionSpec
from headrace.api.errors import StageError
from headrace.plugin.context import OpenConnection
from headrace.stages.connectors.mysql.config import MySql
from headrace.stages.database.native_sql import fields_bound
from tests.support.mysql import PASSWORD

pytestmark = pytest.mark.server("mysql")

_TABLES = """
    CREATE TABLE whole (id int PRIMARY KEY, secret text); CREATE TABLE rising (id int PRIMARY KEY, v text);
    CREATE TABLE logged (id int PRIMARY KEY, secret text);
    INSERT INTO whole VALUES (1, 's'), (2, 's'); INSERT INTO rising VALUES (1, 'it''s'), (2, 'b');
    INSERT INTO logged VALUES (1, 's')
"""
_MIXED = [
    {"name": "whole", "columns": ["id"], "where": "id > 1 # not the first"},
    {"name": "rising", "replicationKey": "id"},
    {"name": "logged", "method": "LogBased", "excludeColumns": ["secret"]},
]


def test_methods_mix_in_one_stage_for_a_user_with_few_rights_and_each_table_says_when_it_is_finished(
    pair, mysql
):
    pair.source.run(_TABLES)
    pair.wire({"tables": _MIXED}).rig.pipeline["stages"].append(
        {"name": "told", "type": "files.write", "inputs": ["in.events"], "config": {"path": "events"}}
    )
    rights = "SELECT" if mysql.is_mariadb else "SELECT, LOCK TABLES"
    writing = f"SELECT, INSERT, UPDATE, DELETE, CREATE, ALTER, DROP ON {pair.target.name}.*"
    with (
        mysql.user(
            "reader", f"{rights} ON {pair.source.name}.*", "REPLICATION SLAVE, REPLICATION CLIENT ON *.*"
        ),
        mysql.user("writer", writing),
    ):
        pair.rig.connections = {
            "source": pair.source.spec(user="reader"),
            "target": pair.target.spec(user="writer"),
        }
        pair.run()
        finished = [each["table"] for each in pair.rig.lines("events") if each["type"] == "table-finished"]
        pair.source.run("INSERT INTO logged VALUES (2, 's'); UPDATE logged SET id = 3 WHERE id = 1")
        pair.run()
    assert sorted(finished) == sorted(f"{pair.source.name}.{each['name']}" for each in _MIXED)
    assert pair.target.rows("SELECT * FROM whole") == [(2,)]
    assert pair.target.rows("SELECT * FROM logged ORDER BY id") == [(2,), (3,)]
    pair.assert_equal("rising")


def test_a_query_takes_parameters_as_values(pair):
    pair.source.run(_TABLES)
    read = {"query": "SELECT id, id / 4 AS part, 'it''s' AS said FROM rising WHERE v = ${v};"}
    pair.wire(read, write="table: t", parameters=[{"name": "v", "type": "string", "default": "it's"}]).run()
    assert pair.target.rows("SELECT id, concat(part), said FROM t") == [(1, "0.2500", "it's")]


def test_only_a_colon_outside_text_and_comments_names_a_field():
    text = (
        r"""SET @a := :one, @b = 'it\'s :no', @c = "\":no", @d = 1--:two # :no""" + '\n, `:no` = :"and three"'
    )
    assert fields_bound(text, "mysql") == ["one", "two", "and three"]


def test_a_mask_for_a_table_that_is_not_read_fails_before_anything_is_written(pair):
    pair.source.run(_TABLES)
    field = {"name": "secret", "method": "Hidden", "table": f"{pair.source.name}.whoel"}
    report = pair.wire("tables: [{name: whole}]", {"type": "mask", "config": {"fields": [field]}}).failure()
    assert "whoel" in report.message
    assert "whole" not in pair.target.tables


@pytest.fixture
def connect(pair):
    def opened(secrets=(), **config):
        spec = pair.source.spec(**config)
        for option, value in dict(secrets).items():
            (pair.rig.mounts.secrets / "mysql" / option).write_text(value)
            spec["secrets"][option] = {"name": "mysql", "key": option}
        spec = ConnectionSpec.model_validate(spec)
        return OpenConnection("shop", MySql.model_validate(spec.config), spec.secrets, pair.rig.mounts)

    return opened


def checks(connection):
    return {each.name: each for each in connection.config.check(connection)}


def test_discovery_finds_columns_types_keys_and_methods(pair, connect):
    pair.source.run("""
        CREATE TABLE t (b int unsigned, a varchar(9), doc json, price decimal(9,2) NOT NULL,
                        PRIMARY KEY (a, b));
        CREATE VIEW v AS SELECT doc FROM t
    """)
    connection = connect()
    table, view = connection.config.discover(connection, None)
    assert [(each.name, each.type, each.nullable) for each in table.columns] == [
        ("b", "int unsigned", False),
        ("a", "varchar(9)", False),
        ("doc", "json", True),
        ("price", "decimal(9,2)", False),
    ]
    assert (table.keys, table.methods) == (["a", "b"], ["FullTable", "Incremental", "LogBased"])
    assert (view.name, view.kind, view.methods) == (f"{pair.source.name}.v", "view", ["FullTable"])


def test_a_check_says_what_a_user_lacks_and_never_the_password(pair, mysql, connect):
    assert {each.result for each in checks(connect()).values()} == {"Passed"}
    with mysql.user("viewer", f"SELECT ON {pair.source.name}.*"):
        limited = checks(connect(user="viewer"))["LogBased"]
    assert (limited.result, "privilege" in limited.detail) == ("Limited", True)
    with pytest.raises(StageError) as refused:
        checks(connect({"password": "wrong " + PASSWORD}))
    assert (refused.value.reason, "sesame" in str(refused.value)) == ("AuthenticationFailed", False)


def test_a_password_for_another_machine_needs_a_verified_server(connect, authority, monkeypatch):
    monkeypatch.setattr("headrace.plugin.tls.is_loopback", lambda _: False)
    with pytest.raises(StageError, match=r"CERTIFICATE_VERIFY_FAILED.*caCertificate.*tls: false"):
        checks(connect())
    for settled in ({"tls": False}, {"caCertificate": authority.cert_pem.bytes().decode()}):
        assert checks(connect(**settled))["tls"].detail.startswith("TLS")


def test_tls_verifies_the_server_and_shows_it_a_client_certificate(pair, mysql, connect, authority):
    issued = authority.issue_cert("client")
    client = {"clientCertificate": issued.cert_chain_pems[0], "clientKey": issued.private_key_pem}
    client = {option: pem.bytes().decode() for option, pem in client.items()}
    trusting = {"tls": True, "caCertificate": authority.cert_pem.bytes().decode()}
    with mysql.user("known", f"SELECT ON {pair.source.name}.*", demands="REQUIRE X509"):
        assert checks(connect(client, user="known", **trusting))["tls"].detail.startswith("TLS")
        with pytest.raises(StageError, match="Access denied"):
            checks(connect(user="known", **trusting))
    for untrusted in ({"tls": True}, trusting | {"host": "localhost"}):
        with pytest.raises(StageError, match="CERTIFICATE_VERIFY_FAILED"):
            checks(connect(**untrusted))
    for unverified in ({}, {"tls": True, "verifyTls": False}):
        assert checks(connect(**unverified))["tls"].detail.startswith("TLS")
