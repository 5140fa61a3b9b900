"""A source and a target database on one server, and a real engine between them."""

from contextlib import contextmanager
from dataclasses import dataclass

from headrace.engines.checkpoint.payload import unpack
from tests.support.engine import Rig
from tests.support.manifests import loaded

# Changes on both sides of where a copy of 900 rows was killed, and across that place.
MEANWHILE = """
    UPDATE t SET n = 1 WHERE id IN (1, 900); DELETE FROM t WHERE id IN (2, 899);
    INSERT INTO t VALUES (901, 0);
    UPDATE t SET id = 902 WHERE id = 1; UPDATE t SET id = 0 WHERE id = 898; UPDATE t SET n = 2 WHERE id = 900
"""


@dataclass
class DatabasePair:
    """A subclass names its `system`, and gives the function `write_password` of that system's server."""

    source: object
    target: object
    rig: Rig

    @classmethod
    @contextmanager
    def on(cls, server, folder):
        source, target = server.database(), server.database()
        rig = Rig(
            folder, "", connections={"source": source.spec(), "target": target.spec()}, lineage=source.name
        )
        cls.write_password(rig.mounts.secrets)
        try:
            yield cls(source, target, rig)
        finally:
            source.drop()
            target.drop()

    def wire(self, read, *between, write="{}", **spec):
        """`read` and `write` are options, or whole stages. Refused records go to `errors`."""
        read, write = loaded(read), loaded(write)
        origin = {"type": f"{self.system}.read", "config": {"connection": "source", **read}}
        last = {"type": f"{self.system}.write", "config": {"connection": "target", **write}}
        stages = [{"name": "in", **(read if "type" in read else origin)}]
        for index, stage in enumerate([*map(loaded, between), write if "type" in write else last]):
            stages.append({"name": f"s{index}", "inputs": [stages[-1]["name"]], **stage})
        errors = {
            "name": "errors",
            "type": "files.write",
            "inputs": ["*.errors"],
            "config": {"path": "errors"},
        }
        self.rig.pipeline = {"stages": [*stages, errors], **spec}
        return self

    def run(self, **options):
        """A new run, which must succeed. Returns how many records it read."""
        before = self.rig.totals.in_
        return self.rig.run(**options).totals.in_ - before

    def failure(self):
        self.rig.arrange(new_run=True)
        report = self.rig.engine()
        assert report.outcome == "Failed", report
        return report

    @contextmanager
    def following(self):
        self.rig.job["checkpointInterval"] = "1s"
        self.rig.arrange(new_run=True)
        with self.rig.running():
            yield

    @property
    def errors(self):
        return self.rig.lines("errors")

    @property
    def warnings(self):
        return self.rig.store.load(0).spec.state.warnings

    @property
    def offsets(self):
        splits = unpack(self.rig.store.load(0).spec.state).stages["in"].splits
        return {split: offset.value for split, offset in splits.items()}

    def is_equal(self, table):
        columns = self.source.columns(table)
        has_all = columns.keys() <= self.target.columns(table).keys()
        return has_all and self.target.text(table, columns) == self.source.text(table, columns)

    def assert_equal(self, *tables):
        for table in tables:
            columns = self.source.columns(table)
            assert self.target.text(table, columns) == self.source.text(table, columns)
        assert self.errors == []


def to_files(*more):
    """A last stage that records each change."""
    metadata = ["_hr_op", "_hr_position", "_hr_committed_at", *more]
    return {"type": "files.write", "config": {"path": "out", "mode": "Append", "includeMetadata": metadata}}


def history(pair):
    """What `to_files` has written, by position. No two changes may share one."""
    changes = sorted(pair.rig.lines("out"), key=lambda row: row["_hr_position"])
    assert len({row["_hr_position"] for row in changes}) == len(changes)
    return changes


def replayed(pair):
    """Each id's `n` after the history, in which every change must follow from the rows before it."""
    rows = {}
    for change in history(pair):
        op, key = change["_hr_op"], change["id"]
        assert (key in rows) == (op in ("update", "delete")), change
        if op == "truncate":
            rows.clear()
        elif op == "delete":
            del rows[key]
        else:
            assert change["n"] > rows.get(key, -1), change
            rows[key] = change["n"]
    return rows
