"""A folder of manifests between two databases, and the commands that a user runs on it."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count
from pathlib import Path

import yaml

from headrace.backends.embedded.foreground import run_in_foreground
from headrace.backends.embedded.state import exclusively
from headrace.operations.selection import select_pipeline
from tests.support import mysql, postgres
from tests.support.command import invoke
from tests.support.manifests import loaded, resource

_SECRETS = {
    "postgres": {"password": postgres.PASSWORD},
    "mysql": {"password": mysql.PASSWORD},
    "masking": {"key": "0123456789abcdef0123456789abcdef"},
    "snowflake": {"password": "hunter2"},
}
_MASKING = {"type": "generic", "secrets": {"key": {"name": "masking", "key": "key"}}}


@dataclass
class Replication:
    source: object
    target: object
    folder: Path

    @property
    def state(self):
        return self.folder / ".headrace"

    def wire(self, read="{tables: [{name: t}]}", *between, write="{}", job="{}", more=()):
        """The stages are named in, s0, s1 and so on, and out."""
        source, target = self.source.spec(), self.target.spec()
        origin = {"type": f"{source['type']}.read", "config": {"connection": "source", **loaded(read)}}
        last = {"type": f"{target['type']}.write", "config": {"connection": "target", **loaded(write)}}
        if source["type"] == "mysql" and target["type"] == "postgres":
            last["config"].setdefault("schema", "public")
        stages = [{"name": "in", **origin}]
        for index, stage in enumerate([*map(loaded, between), {"name": "out", **last}]):
            stages.append({"name": f"s{index}", "inputs": [stages[-1]["name"]], **stage})
        specs = [
            ("Connection", "source", source),
            ("Connection", "target", target),
            ("Connection", "masking", _MASKING),
            ("Pipeline", "copy", {"stages": [*stages, *map(loaded, more)]}),
            ("Job", "copy", {"pipeline": {"name": "copy"}, "checkpointInterval": "1s", **loaded(job)}),
        ]
        documents = [resource(kind, name, **spec) for kind, name, spec in specs]
        documents += [
            {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": values}
            for name, values in _SECRETS.items()
        ]
        (self.folder / "copy.yaml").write_text(yaml.safe_dump_all(documents))
        return self

    def run(self, stop=None):
        request = select_pipeline(
            self.folder, pipeline=None, job="copy", arguments=[], env_secrets=False
        ).request()
        with exclusively(self.state):
            report = run_in_foreground(request, self.state, stop or threading.Event()).report
        assert report.outcome in ("Succeeded", "Drained"), report
        return self

    @contextmanager
    def following(self):
        stop = threading.Event()
        with ThreadPoolExecutor(1) as thread:
            run = thread.submit(self.run, stop)
            try:
                yield
            finally:
                stop.set()
                run.result()

    @contextmanager
    def writing(self, *statements):
        """Runs these on the source again and again, with a rising number for {n}."""
        stop, has_begun = threading.Event(), threading.Event()

        def write():
            with self.source.connect() as connection, connection.cursor() as cursor:
                for n in count(1):
                    for statement in statements:
                        cursor.execute(statement.format(n=n))
                    has_begun.set()
                    if stop.wait(0.005):
                        return

        with ThreadPoolExecutor(1) as thread:
            writer = thread.submit(write)
            has_begun.wait(10)
            try:
                yield
            finally:
                stop.set()
                writer.result()

    def command(self, *options, state=True):
        where = ["--state", self.state] if state and self.state.exists() else []
        words = ["verify", self.folder, "--job", "copy", *where, *options]
        return invoke(*words)

    def verify(self, *options, state=True):
        done = self.command("-o", "json", *options, state=state)
        assert done.stdout, done.stderr
        result = json.loads(done.stdout)
        assert result["equal"] == all(each["verdict"] == "Equal" for each in result["tables"])
        assert done.exit_code == (0 if result["equal"] else 1)
        return result

    def table(self, *options, state=True):
        (table,) = self.verify(*options, state=state)["tables"]
        return table

    def found(self, *options, state=True):
        """Empty only if the table is equal."""
        table = self.table(*options, state=state)
        found = findings(table)
        assert found or table["verdict"] == "Equal", table
        return found


def findings(table):
    """The keys of each kind, or their number where the table has no key."""

    def keys(rows):
        values = [tuple(key.values()) for key in rows["keys"]]
        return [each[0] if len(each) == 1 else each for each in values] or rows["count"]

    kinds = ("missing", "extra", "different", "unsettled")
    return {kind: keys(table[kind]) for kind in kinds if table[kind]["count"]}


def numbers(database, last):
    """What follows FROM to give the column n the numbers from 1 on."""
    if isinstance(database, postgres.Database):
        return f"generate_series(1, {last}) n"
    digits = "(" + " UNION ALL ".join(f"SELECT {digit} AS d" for digit in range(10)) + ")"
    places = range(len(str(last - 1)))
    total = " + ".join(f"{10**place} * p{place}.d" for place in places)
    joined = ", ".join(f"{digits} p{place}" for place in places)
    return f"(SELECT 1 + {total} AS n FROM {joined}) numbers WHERE n <= {last} ORDER BY n"
