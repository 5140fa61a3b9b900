"""`headrace verify` reads the rows of a Snowflake target."""

from types import SimpleNamespace

import pytest

from headrace.stages.connectors.snowflake.session import Session
from tests.operations.verify.harness import Replication
from tests.support.postgres import postgres_server

pytestmark = pytest.mark.server("fakesnow")


def test_a_replica_in_snowflake_is_verified(snow, tmp_path, monkeypatch):
    # fakesnow cannot MERGE inside a transaction.
    execute = Session.execute
    monkeypatch.setattr(Session, "execute", lambda self, text: text == "BEGIN" or execute(self, text))
    secrets = {"password": {"name": "snowflake", "key": "password"}}
    target = SimpleNamespace(spec=lambda: {"type": "snowflake", "config": snow.config, "secrets": secrets})
    (folder := tmp_path / "manifests").mkdir()
    with postgres_server() as server:
        pair = Replication(server.database(), target, folder)
        pair.source.run(
            "CREATE TABLE t (id int PRIMARY KEY, a text, m numeric(9,2), x real, at_ timestamptz, doc jsonb);"
            """INSERT INTO t SELECT n, '', 1.5, 0.1, '2026-01-01 10:00:00.5', '{"b": 1, "a": [true]}' """
            "FROM generate_series(1, 3) n"
        )
        assert pair.wire().run().found() == {}
        snow.run("UPDATE PUBLIC.T SET A = NULL WHERE ID = 1", "UPDATE PUBLIC.T SET ID = 4 WHERE ID = 3")
        assert pair.found() == {"missing": [3], "extra": [4], "different": [1]}
