"""A source and a target database on one server, and a real engine between them."""

import signal
from contextlib import contextmanager

import yaml

from tests.stages.postgres import harness
from tests.support.chaos import Engine
from tests.support.engine import Rig
from tests.support.mysql import write_password
from tests.support.victim import Trap


def _stage(type_, connection, options):
    options = yaml.safe_load(options) if isinstance(options, str) else options
    return options if "type" in options else {"type": type_, "config": {"connection": connection, **options}}


class Pair(harness.Pair):
    @classmethod
    @contextmanager
    def on(cls, server, folder):
        source, target = server.database(), server.database()
        connections = {"source": source.spec(), "target": target.spec()}
        rig = Rig(folder, "", connections=connections, lineage=source.name)
        write_password(rig.mounts.secrets)
        try:
            yield cls(source, target, rig)
        finally:
            source.drop()
            target.drop()

    def wire(self, read, *between, write="{}", **spec):
        """`read` and `write` are the options of mysql.read and mysql.write, or whole stages."""
        origin, last = _stage("mysql.read", "source", read), _stage("mysql.write", "target", write)
        return super().wire(origin, *between, write=last, **spec)

    def logged(self, *between, tables=("t",), write="{}", spec=None, **options):
        read = {"method": "LogBased", "tables": [{"name": name} for name in tables], **options}
        return self.wire(read, *between, write=write, **spec or {})

    @property
    def log_position(self):
        return self.offsets["binlog"]["position"]

    def killed(self, step, *, after=True, spared=0):
        """A new run, whose engine is killed at that step."""
        self.rig.arrange(new_run=True)
        engine = Engine(self.rig, 0, Trap(step, after, spared, signal.SIGKILL))
        assert engine.until("sprung"), engine.report
        engine.kill()


def numbers(count):
    """A subquery with the column n, from 1 to at most 10,000."""
    digit = "(" + " UNION ".join(f"SELECT {each} d" for each in range(10)) + ")"
    every = "SELECT 1 + a.d + 10 * b.d + 100 * c.d + 1000 * e.d n FROM "
    every += ", ".join(f"{digit} {alias}" for alias in "abce")
    return f"(SELECT n FROM ({every}) x WHERE n <= {count}) numbers"
