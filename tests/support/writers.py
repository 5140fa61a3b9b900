"""Several Jobs that write one database, on either server's `Pair`."""

from dataclasses import dataclass, replace
from functools import partial

import yaml

from headrace.backends.embedded.checkpoints import SqliteCheckpoints
from tests.support.engine import Rig


@dataclass
class _NamedRig(Rig):
    name: str = "job"

    def use_state(self, name):
        super().use_state(f"{name}-{self.name}")
        self.open_store = partial(SqliteCheckpoints, self.state_dir, "default", self.name)
        self.store = self.open_store()

    def _job(self, instances):
        job = super()._job(instances)
        return job.but(metadata=job.metadata.but(name=self.name))


def another_job(pair, name):
    rig = pair.rig
    own = _NamedRig(rig.folder, "", connections=rig.connections, lineage=f"{rig.lineage}-{name}", name=name)
    return replace(pair, rig=own)


def with_stages(pair, text):
    """Gives the Job these stages, as a YAML list."""
    pair.rig.pipeline = {"stages": yaml.safe_load(text)}
    return pair


def reset_table(pair, table):
    tokens = pair.rig.job.setdefault("resetTables", {})
    tokens[table] = tokens.get(table, "") + "x"
