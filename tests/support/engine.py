"""Runs the real engine in the test's process, on Checkpoints in a state folder."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

import pyarrow as pa

from headrace.analysis.compile import compile_plan
from headrace.api.checkpoint import Reset, Run
from headrace.api.connection import ConnectionSpec
from headrace.api.job import Job, Records
from headrace.api.pipeline import PipelineSpec
from headrace.api.plan import Launch
from headrace.backends.embedded.checkpoints import SqliteCheckpoints
from headrace.engines.checkpoint.store import load_all
from headrace.engines.standard.run import run_engine
from headrace.plugin.batch import without_metadata
from headrace.plugin.config import DestinationConfig, OriginConfig
from headrace.plugin.context import Mounts
from headrace.plugin.contract import Scan, Write
from headrace.plugin.destination import Destination
from headrace.plugin.origin import Emission, Origin, Position
from headrace.plugin.tables import table_of
from headrace.reconcile.checkpoints import JobCheckpoints, Terms
from headrace.reconcile.outcome import Create
from headrace.stages import registry
from tests.support.manifests import loaded
from tests.support.output import json_lines

# By name: the tables that a `test.emit` stage emits, and the batches that a `test.capture` stage was given.
TABLES: dict[str, list[pa.Table]] = {}
CAPTURED: dict[str, list[pa.Table]] = {}


class Emit(OriginConfig):
    changes: bool = False

    def table_scan(self, table):
        return Scan()

    def guarantee(self):
        return "ExactlyOnce"

    def changelog(self):
        return self.changes

    def source(self, connections):
        return "tables"

    def open(self, context):
        tables = TABLES[context.stage]
        context.catalog.announce(context.stage, [info.name for info in map(table_of, tables) if info])
        return _Emitter(tables)


class _Emitter(Origin):
    def __init__(self, tables):
        self._tables = tables

    def read(self, start):
        for index in range(start.splits.get("0", 0), len(self._tables)):
            yield Emission(self._tables[index], position=Position({"0": index + 1}))


class Capture(DestinationConfig):
    def table_write(self, table):
        return Write()

    def guarantee(self):
        return "ExactlyOnce"

    def open(self, context):
        return _Capturer(CAPTURED.setdefault(context.stage, []))


class _Capturer(Destination):
    def __init__(self, batches):
        self._batches = batches

    def write(self, batch):
        self._batches.append(without_metadata(batch, "_hr_op"))
        return ()


def with_test_stages(monkeypatch):
    monkeypatch.setitem(registry.STAGE_TYPES, "test.emit", f"{__name__}:Emit")
    monkeypatch.setitem(registry.STAGE_TYPES, "test.capture", f"{__name__}:Capture")


@dataclass
class Rig:
    """Plays the operator for one Job. `pipeline` is a spec as YAML or a dict; `job` adds to the Job's."""

    folder: Path
    pipeline: str | dict
    job: dict = field(default_factory=dict)
    connections: dict = field(default_factory=dict)
    lineage: str = "test"

    def __post_init__(self):
        self.use_state("state")
        self.mounts = Mounts(self.folder / "volumes", self.folder / "secrets", self.folder)

    def use_state(self, name):
        self.state_dir = self.folder / name
        self.state_dir.mkdir(parents=True, exist_ok=True)
        self.open_store = partial(SqliteCheckpoints, self.state_dir, "default", "job")
        self.store = self.open_store()

    @property
    def checkpoints(self):
        return JobCheckpoints.of(load_all(self.store.load))

    @property
    def totals(self) -> Records:
        return self.checkpoints.totals

    def arrange(self, *, instances=1, new_run=False, reset=False):
        """Fences every Checkpoint under new terms, as the operator does."""
        checkpoints, now = self.checkpoints, datetime.now(UTC)
        before, epoch = checkpoints.terms, checkpoints.next_epoch
        run = Run(
            id=f"run-{epoch}",
            trigger="Test",
            first_epoch=epoch,
            started_at=now,
            scheduled_time=now,
            date="2026-12-01",
        )
        terms = Terms(
            before.id if before else self.lineage,
            None,
            instances,
            before.run if before and not (new_run or reset) else run,
            Reset(token="reset", epoch=epoch) if reset else before.reset if before else Reset(),
        )
        for change in checkpoints.fence(self._job(instances), terms):
            (self.store.create if isinstance(change, Create) else self.store.swap)(change.resource)

    def grant(self, instance=0) -> Launch:
        if not self.checkpoints.terms:
            self.arrange()
        spec = self.store.swap(self.checkpoints.grant(instance, self.checkpoints.next_epoch).resource).spec
        pipeline = loaded(self.pipeline)
        connections = {name: ConnectionSpec.model_validate(each) for name, each in self.connections.items()}
        plan = compile_plan(
            self._job(spec.instances), PipelineSpec.model_validate(pipeline), 1, connections, spec.run
        )
        return Launch(plan=plan, run=spec.run, instance=instance, instances=spec.instances, epoch=spec.epoch)

    def engine(self, instance=0, *, stop=None, store=None):
        """Grants an epoch and runs an engine with it."""
        return run_engine(self.grant(instance), store or self.store, self.mounts, stop or threading.Event())

    def run(self, *, instances=1, reset=False):
        """A new run, which must succeed on each instance."""
        self.arrange(instances=instances, new_run=True, reset=reset)
        for instance in range(instances):
            report = self.engine(instance)
            assert report.outcome == "Succeeded", report
        return self

    @contextmanager
    def running(self, outcome="Drained"):
        """An engine in a thread, which is stopped at the end. Gives its report as a future."""
        stop, launch = threading.Event(), self.grant()
        with ThreadPoolExecutor(1) as pool:
            report = pool.submit(run_engine, launch, self.open_store(), self.mounts, stop)
            try:
                yield report
            finally:
                stop.set()
                assert report.result().outcome == outcome, report.result()

    def lines(self, folder):
        """The records that are published in a folder of JSON lines."""
        files = sorted((self.folder / folder).glob("[!.]*.jsonl"))
        return json_lines(*files)

    def _job(self, instances):
        spec = {"pipeline": {"name": "pipeline"}, "instances": instances, **self.job}
        return Job.model_validate({"metadata": {"name": "job"}, "spec": spec})


def captured(stage):
    """What a `test.capture` stage received, with JSON fields decoded."""
    return [
        {
            name: json.loads(value) if value and batch[name].type == pa.json_() else value
            for name, value in row.items()
        }
        for batch in CAPTURED.get(stage, [])
        for row in batch.to_pylist()
    ]


@dataclass
class Transformed:
    out: list[dict]
    errors: list[dict]
    rig: Rig
    report: object


def transform(folder, records, *stages, reads=None, job=None, connections=None, **spec):
    """Sends records (dicts, a table or tables) through stages in a row, and captures what comes out."""
    CAPTURED.clear()
    is_tables = isinstance(records, list) and records and isinstance(records[0], pa.Table)
    TABLES["in"] = (
        records
        if is_tables
        else [records if isinstance(records, pa.Table) else pa.Table.from_pylist(records)]
    )
    wired, previous = [{"name": "in", "type": "test.emit"}], "in"
    for index, stage in enumerate(stages):
        wired.append(
            {
                "name": f"s{index}",
                "inputs": [previous],
                **loaded(stage),
            }
        )
        previous = wired[-1]["name"]
    for name, lanes in (reads or {"out": [previous]}).items():
        wired.append({"name": name, "type": "test.capture", "inputs": lanes})
    wired.append({"name": "errors", "type": "test.capture", "inputs": ["*.errors"]})
    rig = Rig(folder, {"stages": wired, **spec}, job or {}, connections or {})
    rig.arrange(new_run=True, reset=True)
    report = rig.engine()
    return Transformed(captured("out"), captured("errors"), rig, report)
