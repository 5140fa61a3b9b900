"""Copying a table between two PostgreSQL databases, against a psql binary COPY pipe and against peers.

Each makes the table and fills it, and all but dlt add its primary key. CPU is of the clients and the server
together. The Singer pair copies a tenth of the rows.
"""

import argparse
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks import peers
from benchmarks.costs import RUNS, Cost, add_against, at, interleaved, measure_program, report, report_against
from benchmarks.peers.pipelinewise import SingerPair
from benchmarks.postgres_pair import (
    KEY,
    SETTINGS,
    TABLE,
    conninfo,
    filled,
    headrace,
    require_equal,
    url,
    with_server,
)
from tests.support.postgres import Database, postgres_server

_LIMIT = "psql binary pipe"
_PIPE = """
    "$0" -Xq "$1" -c 'COPY orders TO STDOUT (FORMAT binary)' |
    "$0" -Xq "$2" -c "$3" -c 'COPY orders FROM STDIN (FORMAT binary)' -c "$4"
"""
_NO_SLING = "not run: it asks GitHub for updates, and has no switch for that"

# Given a source and an empty target, it does what is not measured, and returns what is.
Copier = Callable[[Database, Database, Path], Callable[[], Cost]]


def _piped(source: Database, target: Database, before: str, after: str) -> Cost:
    psql = source.server.programs / "psql"
    return measure_program("bash", "-c", _PIPE, psql, conninfo(source), conninfo(target), before, after)


def pipe(source: Database, target: Database, _: Path) -> Callable[[], Cost]:
    return partial(_piped, source, target, TABLE, KEY)


def pipe_replacing(source: Database, target: Database, _: Path) -> Callable[[], Cost]:
    """As Headrace does it: readers are not held up, so the index stays."""
    _piped(source, target, TABLE, KEY)
    return partial(_piped, source, target, "BEGIN; DELETE FROM orders", "COMMIT")


def engine(
    method: str, commit: str | None, source: Database, target: Database, folder: Path
) -> Callable[[], Cost]:
    return partial(headrace, source, target, method, folder, commit)


def replacing(commit: str | None, source: Database, target: Database, folder: Path) -> Callable[[], Cost]:
    (copy := engine("FullTable", commit, source, target, folder))()
    return copy


def dlt(source: Database, target: Database, folder: Path) -> Callable[[], Cost]:
    peers.programs("dlt")
    return partial(peers.script, "dlt", "copy_dlt", url(source), url(target), folder)


def singer(source: Database, target: Database, folder: Path) -> Callable[[], Cost]:
    return SingerPair(source, target, "FULL_TABLE", folder / "singer").run


def checked(copier: Copier, source: Database) -> Cost:
    target = source.server.database()
    with tempfile.TemporaryDirectory() as name:
        cost = with_server(source.server, copier(source, target, Path(name)))
    require_equal(source, target)
    target.drop()
    # A slot would keep the log of all later rounds.
    source.run("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots")
    return cost


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=RUNS)
    peers.add_switch(parser)
    add_against(parser)
    options = parser.parse_args()
    copiers: dict[str, Copier] = {_LIMIT: pipe, "psql binary pipe, replacing": pipe_replacing}
    ours = {
        "FullTable": partial(engine, "FullTable"),
        "FullTable, replacing": replacing,
        "LogBased, first copy": partial(engine, "LogBased"),
    }
    commits = dict.fromkeys([None, options.against])
    copiers |= {
        at(label, commit): partial(each, commit) for label, each in ours.items() for commit in commits
    }
    with postgres_server(**SETTINGS) as server:
        source = filled(server, options.rows)
        contenders = {label: partial(checked, copier, source) for label, copier in copiers.items()}
        costs: dict[str, list[Cost] | str] = {**interleaved(contenders, options.runs)}
        if options.peers:
            costs |= {"dlt": peers.once(partial(checked, dlt, source)), "Sling": _NO_SLING}
        report(costs, f"{options.rows:,} rows")
        report_against(costs, options.against)
        if options.peers:
            tenth = filled(server, options.rows // 10)
            limit = interleaved({_LIMIT: partial(checked, pipe, tenth)}, options.runs)
            slow = {"Singer tap and target": peers.once(partial(checked, singer, tenth))}
            report({**limit, **slow}, f"{options.rows // 10:,} rows")


if __name__ == "__main__":
    main()
