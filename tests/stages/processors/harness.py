"""Real engines on scripted input, which is cut into batches and interrupted where a test says."""

import threading
from dataclasses import dataclass, field
from datetime import datetime, timedelta

import pyarrow as pa
import pyarrow.parquet as pq

from headrace.api.errors import StageError
from headrace.plugin.config import OriginConfig
from headrace.plugin.contract import Scan
from headrace.plugin.origin import Emission, Origin, Position
from tests.support.engine import Rig
from tests.support.manifests import loaded

NOON = datetime.fromisoformat("2026-01-01 12:00")
STOP, CRASH = "stop", "crash"
# By origin: tables to emit, and between them STOP or CRASH, each of which happens once.
SCRIPTS: dict[str, list] = {}


def at(seconds):
    return NOON + timedelta(seconds=seconds)


def timed(*rows, fields=("t", "k", "v")):
    """A table from tuples that start with a time in seconds."""
    return pa.Table.from_pylist([dict(zip(fields, (at(row[0]), *row[1:]), strict=False)) for row in rows])


class Feed(OriginConfig):
    follow: bool = False

    def continuous(self):
        return self.follow

    def source(self, connections):
        return "script"

    def table_scan(self, table):
        return Scan()

    def open(self, context):
        return _Feeder(SCRIPTS[context.stage], context, self.follow)


class _Feeder(Origin):
    def __init__(self, script, context, follow):
        self._script, self._context, self._follow = script, context, follow

    def read(self, start):
        split = str(self._context.writer.instance)
        for index in range(start.splits.get(split, 0), len(self._script)):
            step = self._script[index]
            if isinstance(step, pa.Table):
                yield Emission(step, position=Position({split: index + 1}))
                continue
            self._script[index] = None
            if step == CRASH:
                raise StageError("scripted", reason="Scripted")
            if step == STOP:
                self._context.stopping.set()
                return
        if self._follow:
            self._context.stopping.wait()


@dataclass
class Trial:
    """Origins named as the scripts, the stage `it` that reads them all, and files for its lanes."""

    folder: object
    stage: str | dict
    scripts: dict
    origin: dict = field(default_factory=lambda: {"eventTime": {"field": "t", "lateness": "10s"}})
    spec: dict = field(default_factory=dict)
    lanes: tuple = ()

    def __post_init__(self):
        SCRIPTS.update({name: list(script) for name, script in self.scripts.items()})
        self.rig = Rig(self.folder, {})
        self.change(self.stage)
        self.rig.arrange(new_run=True)

    def change(self, stage):
        stage = loaded(stage)
        stages = [{"name": name, "type": "test.feed", "config": self.origin} for name in self.scripts]
        stages.append({"name": "it", "inputs": list(self.scripts), **stage})
        for name, lane in {
            "out": "it",
            "errors": "*.errors",
            **{each: f"it.{each}" for each in self.lanes},
        }.items():
            config = {"path": name, "format": "jsonl" if name == "errors" else "parquet", "mode": "Append"}
            stages.append({"name": name, "type": "files.write", "inputs": [lane], "config": config})
        self.rig.pipeline = {"stages": stages, "batch": {"linger": "0s"}, **self.spec}

    def engine(self, stop=None):
        return self.rig.engine(stop=stop or threading.Event())

    def run(self):
        """Starts engines until one reaches the end."""
        while (report := self.engine()).outcome != "Succeeded":
            assert report.outcome in ("Drained", "Abandoned") or report.reason == "Scripted", report
        return self

    def rows(self, folder="out"):
        files = sorted((self.folder / folder).glob("[!.]*.parquet"))
        return [row for file in files for row in pq.read_table(file).to_pylist()]

    def values(self, *names):
        return [tuple(row.get(name) for name in names) for row in self.rows()]

    def errors(self):
        return self.rig.lines("errors")


def with_store(trial):
    trial.rig.connections = {"state": {"type": "volume", "config": {"claimName": "state"}}}
    trial.rig.job = {"stateStore": {"connection": "state"}}
    (trial.folder / "volumes/state").mkdir(parents=True)
    return trial


def sql(query):
    return {"type": "sql", "config": {"query": query}}


def windows(*fields, size="1m", **options):
    named = [{"name": f"f{index}", "expr": expr} for index, expr in enumerate(fields or ["count(*)"])]
    return {
        "type": "aggregate",
        "config": {"window": {"type": "Tumbling", "size": size}, "fields": named, **options},
    }
