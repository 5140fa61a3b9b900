"""Verifying a table that is equal to its copy in PostgreSQL, against making that copy.

CPU is of the client and the servers together. Each Pipeline is held against its own copy.
"""

import argparse
import os
import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import yaml

from benchmarks.costs import RUNS, Cost, command, interleaved, report
from benchmarks.postgres_pair import SETTINGS, filled, with_server
from tests.support import mysql, postgres


def _compute(expression: str) -> dict[str, object]:
    return {"type": "compute", "config": {"fields": [{"name": "made", "expr": expression}]}}


CASES = {
    "plain": None,
    "filter": {"type": "filter", "config": {"where": "qty > 0"}},
    "compute": _compute("qty * price"),
    "mask": {"type": "mask", "config": {"fields": [{"name": "email", "method": "Hash"}]}},
    "engine-filter": {"type": "filter", "config": {"where": "length(status) > 0"}},
    "engine-compute": _compute("split_part(email, '@', 1)"),
    "mariadb": None,
}
_IN_MARIADB = """
    CREATE TABLE orders (
        id bigint PRIMARY KEY, customer int, email varchar(80), country char(2), status varchar(20),
        qty smallint, price decimal(10,2), paid boolean, ordered_at datetime(6), note text
    );
    INSERT INTO orders
    SELECT n, n * 7919 % 100000, CONCAT('user', n * 7919 % 100000, '@example.com'),
           ELT(1 + n % 3, 'DE', 'SE', 'JP'), ELT(1 + n % 4, 'paid', 'new', 'shipped', 'cancelled'),
           1 + n % 9, (100 + n * 31 % 20000) / 100, n % 3 = 0,
           TIMESTAMP '2026-01-01 00:00:00' + INTERVAL n * 1001000 MICROSECOND, IF(n % 5 > 0, MD5(n), NULL)
    FROM (SELECT seq AS n FROM seq_1_to_{rows}) numbers
"""
Source = postgres.Database | mysql.Database


def _wired(source: Source, target: postgres.Database, case: str, folder: Path) -> Path:
    read = {"connection": "source", "tables": [{"name": "orders"}]}
    stages = [{"name": "in", "type": f"{source.spec()['type']}.read", "config": read}]
    write = {"type": "postgres.write", "config": {"connection": "target", "schema": "public"}}
    for place, stage in enumerate(filter(None, [CASES[case], write])):
        stages.append({"name": f"s{place}", "inputs": [stages[-1]["name"]], **stage})
    specs = [
        ("Connection", "source", source.spec()),
        ("Connection", "target", target.spec()),
        ("Pipeline", "orders", {"stages": stages}),
    ]
    (file := folder / f"{target.name}.yaml").write_text(
        yaml.safe_dump_all(
            {"apiVersion": "headrace.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
            for kind, name, spec in specs
        )
    )
    return file


def _mariadb_cpu(source: Source) -> float:
    if not isinstance(source, mysql.Database):
        return 0
    pid = Path(source.value("SELECT @@pid_file")).read_text().strip()
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK")


def _contenders(
    server: postgres.Server, source: Source, case: str, folder: Path
) -> dict[str, Callable[[], Cost]]:
    def measured(*arguments: object) -> Cost:
        before = _mariadb_cpu(source)
        cost = with_server(server, partial(command, *arguments, "--env-secrets"))
        return replace(cost, cpu=cost.cpu + _mariadb_cpu(source) - before)

    def copy(target: postgres.Database) -> Cost:
        return measured("run", _wired(source, target, case, folder), "--state", folder / f".{target.name}")

    def copy_anew() -> Cost:
        cost = copy(target := server.database())
        target.drop()
        return cost

    copy(replica := server.database())
    # `verify` fails unless the tables are found equal.
    verify = partial(measured, "verify", _wired(source, replica, case, folder))
    return {"FullTable into a new table": copy_anew, "verify": verify}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--runs", type=int, default=RUNS)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    os.environ.update(POSTGRES_PASSWORD=postgres.PASSWORD, MYSQL_PASSWORD=mysql.PASSWORD)
    with (
        postgres.postgres_server(**SETTINGS) as server,
        mysql.mysql_server("mariadb", **{"innodb-buffer-pool-size": "512M"}) as mariadb,
        tempfile.TemporaryDirectory() as name,
    ):
        source: Source = filled(server, options.rows)
        for case in sorted(options.cases, key=list(CASES).index):
            if case == "mariadb":
                source = mariadb.database()
                source.run(_IN_MARIADB.format(rows=options.rows))
            contenders = _contenders(server, source, case, Path(name))
            report(interleaved(contenders, options.runs), f"{case}, {options.rows:,} rows")


if __name__ == "__main__":
    main()
