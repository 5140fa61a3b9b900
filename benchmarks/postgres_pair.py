"""A PostgreSQL server for the benchmarks, and what work on it costs in client and server together."""

import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from urllib.parse import quote

import yaml
from psycopg.conninfo import make_conninfo

from benchmarks.costs import Cost, command
from tests.support.postgres import PASSWORD, Database, Server

TABLE = """
    CREATE TABLE orders (
        id bigint, customer integer, email text, country char(2), status text, qty smallint,
        price numeric(10,2), paid boolean, ordered_at timestamptz, note text
    )
"""
KEY = "ALTER TABLE orders ADD PRIMARY KEY (id)"
ROWS = """
    INSERT INTO orders
    SELECT n, n * 7919 % 100000, 'user' || n * 7919 % 100000 || '@example.com',
           (ARRAY['DE', 'SE', 'JP'])[1 + n % 3], (ARRAY['paid', 'new', 'shipped', 'cancelled'])[1 + n % 4],
           1 + n % 9, (100 + n * 31 % 20000) / 100.0, n % 3 = 0,
           timestamptz '2026-01-01' + n * interval '1.001 s', CASE WHEN n % 5 > 0 THEN md5(n::text) END
    FROM generate_series({first}::bigint, {last}) n
"""
# Background work would land in whichever measurement came next.
SETTINGS = {"autovacuum": "off", "max_wal_size": "8GB", "checkpoint_timeout": "1h", "fsync": "on"}
_DIGEST = "SELECT count(*), sum(hashtextextended(ROW({})::text, 0)) FROM orders"


def filled(server: Server, rows: int) -> Database:
    source = server.database()
    source.run(f"{TABLE}; {ROWS.format(first=1, last=rows)}; {KEY}")
    source.run("VACUUM ANALYZE orders")
    return source


def conninfo(database: Database) -> str:
    place = {"host": "127.0.0.1", "port": database.server.port, "dbname": database.name}
    return make_conninfo(**place, user="postgres", password=PASSWORD, gssencmode="disable")


def url(database: Database) -> str:
    return f"postgresql://postgres:{quote(PASSWORD)}@127.0.0.1:{database.server.port}/{database.name}"


def require_equal(source: Database, target: Database) -> None:
    """By value: a peer may choose other types, and add columns of its own."""
    digest = _DIGEST.format(", ".join(f"{name}::{type_}" for name, type_ in source.columns("orders").items()))
    if (theirs := source.rows(digest)) != (ours := target.rows(digest)):
        sys.exit(f"the tables differ: {theirs} in {source.name}, and {ours} in {target.name}")


def headrace(
    source: Database, target: Database, method: str, folder: Path, commit: str | None = None
) -> Cost:
    """One `headrace run`, which goes on from the last one into the same target."""
    stages = [
        {
            "name": "in",
            "type": "postgres.read",
            "config": {"connection": "source", "tables": [{"name": "orders", "method": method}]},
        },
        {"name": "out", "type": "postgres.write", "inputs": ["in"], "config": {"connection": "target"}},
    ]
    specs = [
        ("Connection", "source", source.spec()),
        ("Connection", "target", target.spec()),
        ("Pipeline", "orders", {"stages": stages}),
    ]
    (file := folder / "orders.yaml").write_text(
        yaml.safe_dump_all(
            {"apiVersion": "headrace.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
            for kind, name, spec in specs
        )
    )
    os.environ["POSTGRES_PASSWORD"] = PASSWORD
    return command("run", file, "--env-secrets", "--state", folder / f".{target.name}", commit=commit)


def with_server(server: Server, work: Callable[[], Cost]) -> Cost:
    """The work's cost, with the CPU that the server spent meanwhile."""
    Database(server, "postgres").run("CHECKPOINT")
    before = _server_cpu(server)
    client = work()
    return Cost(client.cpu + _server_cpu(server) - before, client.wall, client.megabytes)


def _server_cpu(server: Server) -> float:
    # A session's time passes to the server's first process once that has reaped it.
    time.sleep(0.3)
    children = Path(f"/proc/{server.pid}/task/{server.pid}/children").read_text().split()
    stats = (
        Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in (server.pid, *children)
    )
    return sum(int(ticks) for stat in stats for ticks in stat[11:15]) / os.sysconf("SC_CLK_TCK")
