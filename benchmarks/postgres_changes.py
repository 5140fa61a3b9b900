"""Catching up on logged changes, against PostgreSQL's own subscription on the same backlog.

Half the changes are inserts, 35% updates and 15% deletes. Headrace's time includes starting the process.
PipelineWise's tap and target get one backlog of their own, and wait 2 to 3 seconds for more at its end.
"""

import argparse
import subprocess
import tempfile
import time
from functools import partial
from pathlib import Path

import pytest

from benchmarks import peers
from benchmarks.costs import RUNS, Cost, add_against, at, median, report, report_against
from benchmarks.peers.pipelinewise import SingerPair
from benchmarks.postgres_pair import (
    KEY,
    ROWS,
    SETTINGS,
    TABLE,
    conninfo,
    filled,
    headrace,
    require_equal,
    with_server,
)
from tests.support import ROOT
from tests.support.postgres import Database, Server, postgres_server
from tests.support.servers import last_line
from tests.support.waiting import eventually

_CAUGHT_UP = "SELECT remote_lsn >= '{}' FROM pg_replication_origin_status"


def change(source: Database, changes: int, each: int, round_: int) -> str:
    """In transactions of `each` changes. Returns a position in the log just before the last commit's end."""
    inserts, updates, deletes = each * 10 // 20, each * 7 // 20, each * 3 // 20
    with source.connect() as session:
        session.execute("SET synchronous_commit = off")
        for number in range(changes // each):
            old = (round_ * changes // each + number) * inserts + 1
            new = old + changes // 2
            session.execute(f"""
                BEGIN; {ROWS.format(first=new, last=new + inserts - 1)};
                UPDATE orders SET qty = qty + 1 WHERE id BETWEEN {old} AND {old + updates - 1};
                DELETE FROM orders WHERE id BETWEEN {old + updates} AND {old + updates + deletes - 1}
            """)
            ((end,),) = session.execute("SELECT pg_current_wal_insert_lsn()::text")
            session.execute("COMMIT")
    return str(end)


def subscribe(source: Database, target: Database) -> None:
    source.run("CREATE PUBLICATION own FOR TABLE orders")
    source.run("SELECT pg_create_logical_replication_slot('own', 'pgoutput')")
    target.run(f"{TABLE}; {ROWS.format(first=1, last=source.value('SELECT max(id) FROM orders'))}; {KEY}")
    options = "create_slot = false, copy_data = false, enabled = false"
    target.run(f"CREATE SUBSCRIPTION own CONNECTION $${conninfo(source)}$$ PUBLICATION own WITH ({options})")


def subscription(target: Database, end: str) -> Cost:
    with target.connect() as session:
        began = time.monotonic()
        session.execute("ALTER SUBSCRIPTION own ENABLE")
        eventually(lambda: session.execute(_CAUGHT_UP.format(end)).fetchall() == [(True,)], 600, 0.02)
        wall = time.monotonic() - began
        session.execute("ALTER SUBSCRIPTION own DISABLE")
        eventually(lambda: session.execute("SELECT pid FROM pg_stat_subscription").fetchall() == [(None,)])
    return Cost(0, wall, 0)


def pipelinewise(server: Server, changes: int, each: int, folder: Path) -> Cost:
    plug_in = f"postgresql-{server.programs.parent.name}-wal2json"
    installing = subprocess.run([ROOT / "hack/apt-install", plug_in], capture_output=True, text=True)
    if installing.returncode:
        pytest.skip(f"needs wal2json: {last_line(installing.stderr)}")
    source, target = filled(server, changes // 2), server.database()
    pair = SingerPair(source, target, "LOG_BASED", folder / "singer")
    source.run(f"SELECT pg_create_logical_replication_slot('pipelinewise_{source.name}', 'wal2json')")
    pair.run()
    change(source, changes, each, 0)
    cost = with_server(server, pair.run)
    try:
        require_equal(source, target)
    except SystemExit as difference:
        # Its wrong result voids its own figure, and not the others'.
        pytest.skip(str(difference))
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--changes", type=int, default=200_000)
    parser.add_argument("--each", type=int, default=100, help="Changes in a transaction, a multiple of 20.")
    parser.add_argument("--runs", type=int, default=RUNS)
    peers.add_switch(parser)
    add_against(parser)
    options = parser.parse_args()
    # By default a subscription may wait 5 seconds before it starts.
    settings = SETTINGS | {"wal_retrieve_retry_interval": "10ms"}
    with tempfile.TemporaryDirectory() as name, postgres_server(**settings) as server:
        source, theirs = filled(server, options.changes // 2), server.database()
        ours = {commit: server.database() for commit in (None, options.against)}
        catch_up = {
            at("Headrace", commit): partial(headrace, source, target, "LogBased", Path(name), commit)
            for commit, target in ours.items()
        }
        subscribe(source, theirs)
        for first_copy in catch_up.values():
            first_copy()
        costs: dict[str, list[Cost]] = {label: [] for label in ("subscription", *catch_up)}
        for round_ in range(options.runs):
            end = change(source, options.changes, options.each, round_)
            costs["subscription"].append(with_server(server, partial(subscription, theirs, end)))
            for label, run in catch_up.items():
                costs[label].append(with_server(server, run))
            for target in (theirs, *ours.values()):
                require_equal(source, target)
        others = {}
        if options.peers:
            peer = partial(pipelinewise, server, options.changes, options.each, Path(name))
            others["PipelineWise's tap and target"] = peers.once(peer)
    report({**costs, **others}, f"{options.changes:,} changes")
    report_against(costs, options.against)
    for label, runs in costs.items():
        wall, cpu = median(runs, "wall"), median(runs, "cpu")
        print(f"{label}: {options.changes / wall:,.0f} a second, {options.changes / cpu:,.0f} a CPU second")


if __name__ == "__main__":
    main()
