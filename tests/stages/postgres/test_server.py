"""What depends on how the server is set up. One server of their own, whose settings they change."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from headrace.plugin import tls
from tests.stages.postgres.harness import LARGE_TEXT, LOGGED, Pair, configured
from tests.support.postgres import postgres_server
from tests.support.waiting import eventually

pytestmark = pytest.mark.server("postgres")


@pytest.fixture(scope="module")
def postgres():
    with postgres_server() as server:
        yield server


def tls_settings(server, authority):
    served = authority.issue_cert("127.0.0.1")
    files = {"ssl_cert_file": served.cert_chain_pems[0], "ssl_key_file": served.private_key_pem}
    files["ssl_ca_file"] = authority.cert_pem
    for name, pem in files.items():
        (file := server.folder / "data" / name).write_bytes(pem.bytes())
        file.chmod(0o600)
        os.chown(file, file.parent.stat().st_uid, -1)
    return {"ssl": "on", **{name: name for name in files}}


def test_a_password_for_another_machine_needs_a_server_that_the_system_trusts(
    pair, postgres, monkeypatch, tmp_path
):
    monkeypatch.setattr(tls, "is_loopback", lambda _: False)
    authority = trustme.CA()
    pair.wire("query: SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()", write="table: seen")
    assert "sslMode: disable" in pair.failure().message
    with configured(postgres, **tls_settings(postgres, authority)):
        assert "caCertificate" in pair.failure().message
        authority.cert_pem.write_to_path(tmp_path / "trusted.pem")
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "trusted.pem"))
        pair.run()
        assert pair.target.value("SELECT * FROM seen") is True
    for connection in pair.rig.connections.values():
        connection["config"]["sslMode"] = "disable"
    pair.run()


def test_tls_checks_the_server_and_shows_a_client_certificate(pair, postgres):
    authority = trustme.CA()
    client = authority.issue_cert("postgres", common_name="postgres")
    client.cert_chain_pems[0].write_to_path(pair.rig.mounts.secrets / "postgres/certificate")
    client.private_key_pem.write_to_path(pair.rig.mounts.secrets / "postgres/key")
    pair.wire("query: SELECT client_dn FROM pg_stat_ssl WHERE pid = pg_backend_pid()", write="table: seen")
    source = pair.rig.connections["source"]
    source["config"]["caCertificate"] = authority.cert_pem.bytes().decode()
    source["secrets"]["clientCertificate"] = {"name": "postgres", "key": "certificate"}
    source["secrets"]["clientKey"] = {"name": "postgres", "key": "key"}
    assert "does not support SSL" in pair.failure().message
    with configured(postgres, **tls_settings(postgres, authority)):
        pair.run()
        assert "CN=postgres" in pair.target.value("SELECT * FROM seen")
        source["config"]["caCertificate"] = trustme.CA().cert_pem.bytes().decode()
        assert "certificate verify failed" in pair.failure().message


def test_a_server_without_a_logical_log_says_so_and_can_still_be_copied(tmp_path):
    with postgres_server(wal_level="replica") as server, Pair.on(server, tmp_path) as pair:
        pair.source.run("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)")
        assert "needs wal_level = logical" in pair.wire(LOGGED).failure().message
        pair.wire("tables: [{name: t}]").run()
        pair.assert_equal("t")


def test_a_slot_whose_wal_was_removed_is_a_clear_error(pair, postgres):
    pair.source.run("CREATE TABLE t (id int PRIMARY KEY)")
    pair.wire(LOGGED).run()
    with configured(postgres, max_slot_wal_keep_size="1MB"):
        for number in range(3):
            pair.source.run(f"INSERT INTO t VALUES ({number})")
            pair.source.run("SELECT pg_switch_wal(); CHECKPOINT")
    assert "has lost the WAL that it kept" in pair.failure().message
    pair.run(reset=True)
    pair.assert_equal("t")


def test_large_text_follows_its_key_while_the_commit_waits_for_a_standby(pair, postgres):
    pair.source.run(f"CREATE TABLE t (id int PRIMARY KEY, body text); INSERT INTO t VALUES (1, {LARGE_TEXT})")
    pair.wire(LOGGED).run()
    sessions = "SELECT count(*) FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND "
    with (
        ThreadPoolExecutor(2) as threads,
        configured(postgres, synchronous_commit="local", synchronous_standby_names="absent"),
    ):
        threads.submit(pair.source.run, "SET synchronous_commit = on; UPDATE t SET id = 2")
        eventually(lambda: pair.source.value(f"{sessions} wait_event = 'SyncRep'"), interval=0.02)
        run = threads.submit(pair.run)
        eventually(lambda: pair.source.value(f"{sessions} query LIKE '%transactionid%'"), interval=0.02)
    run.result()
    pair.assert_equal("t")


def test_the_databases_own_settings_change_no_value(pair):
    for database in (pair.source, pair.target):
        settings = ["DateStyle = 'SQL, DMY'", "IntervalStyle = sql_standard", "bytea_output = escape"]
        settings += ["extra_float_digits = -5", "TimeZone = 'Asia/Kathmandu'", "client_encoding = LATIN1"]
        database.run("; ".join(f"ALTER DATABASE {database.name} SET {each}" for each in settings))
    pair.source.run(
        "CREATE TABLE t (id int PRIMARY KEY, a timestamptz, b interval, c bytea, d float, e text)"
    )
    pair.wire(LOGGED)
    for number in (1, 2):
        values = "'2026-03-04 05:06+00', 'P-1DT2H', '\\x00ff', 0.123456789012345, chr(233)"
        pair.source.run(f"INSERT INTO t VALUES ({number}, {values})")
        pair.run()
    pair.assert_equal("t")
    assert pair.target.rows("SELECT count(*) FROM t WHERE d = 0.123456789012345") == [(2,)]
