"""MySQL's pair of databases."""

import signal

from tests.support.chaos import Engine
from tests.support.mysql import write_password
from tests.support.pair import DatabasePair
from tests.support.victim import Trap


class Pair(DatabasePair):
    system = "mysql"
    write_password = staticmethod(write_password)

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
