"""Work that one release leaves half done, for every later one to finish.

Never change what a scene feeds or expects, since the stored ones cannot follow: add a scene.
"""

import os
import shutil
import sqlite3
import threading
from contextlib import closing, contextmanager
from unittest.mock import patch

import pyarrow.parquet as pq
import yaml

from headrace.backends.launches import decode_launch, encode_launch
from headrace.engines.checkpoint import payload
from headrace.engines.standard.run import run_engine
from headrace.stages import registry
from tests.stages.processors.harness import SCRIPTS, STOP, timed
from tests.support.cluster import run
from tests.support.command import HEADRACE
from tests.support.engine import Rig

_VOLUME = {"data": {"type": "volume", "config": {"claimName": "data"}}}
_FIRST = [(0, "a", 1), (5, "b", 2), (61, "a", 3), (62, "b", 4), (63, "a", 3), (75, "c", 5)]
_SECOND = [(76, "a", 6), (80, "c", 5), (90, "b", 2), (130, "a", 7)]
STATEFUL = yaml.safe_load("""
dedupe: {type: dedupe, config: {keys: [k, v]}}
dedupe-within: {type: dedupe, config: {keys: [k], within: 20s}}
tumbling:
  type: aggregate
  config: {window: {type: Tumbling, size: 1m}, groupBy: [k], fields: [{name: total, expr: sum(v)}]}
hopping:
  type: aggregate
  config: {window: {type: Hopping, size: 2m, slide: 1m}, fields: [{name: middle, expr: median(v)}]}
sessions:
  type: aggregate
  config: {window: {type: Session, gap: 30s}, groupBy: [k], fields: [{name: total, expr: sum(v)}]}
running:
  type: sql
  config:
    query: SELECT k, v, sum(v) OVER (PARTITION BY k ORDER BY _hr_time ROWS 2 PRECEDING) AS total FROM one
coded:
  type: python
  config:
    code: |
      seen = []
      def transform(record, emit):
          seen.append(record["v"])
          emit({"total": sum(seen)})
      def snapshot():
          return seen
      def restore(snapshot):
          seen.extend(snapshot)
joined:
  type: join
  inputs: [one, two]
  config: {inputs: [{name: one, keys: [k]}, {name: two, keys: [k]}], within: 30s}
""")
# The sizes up to which a payload stays readable, and packed. Lowered, so that a small one takes each form.
FORMS = {"payload": (2**20, 2**20), "packed": (0, 2**20), "blob": (0, 0)}


@contextmanager
def scripted(*, stops):
    steps = [timed(*_FIRST), STOP if stops else None, timed(*_SECOND)]
    other = [timed((10, "a", 10), (70, "b", 20), (74, "c", 30))]
    with (
        patch.dict(registry.STAGE_TYPES, {"test.feed": "tests.stages.processors.harness:Feed"}),
        patch.dict(SCRIPTS, one=steps, two=other),
    ):
        yield


def stateful_rig(folder, form):
    timing = {"eventTime": {"field": "t", "lateness": "10s"}}
    stages = [{"name": name, "type": "test.feed", "config": timing} for name in ("one", "two")]
    for name, stage in STATEFUL.items():
        stages.append({"name": name, "inputs": ["one"], **stage})
        writing = {"connection": "data", "path": name, "format": "parquet"}
        stages.append({"name": f"{name}-out", "type": "files.write", "inputs": [name], "config": writing})
    job = {"checkpointInterval": "1h", **({"stateStore": {"connection": "data"}} if form == "blob" else {})}
    (folder / "volumes/data").mkdir(parents=True, exist_ok=True)
    return Rig(folder, {"stages": stages, "batch": {"linger": "0s"}}, job, _VOLUME)


def stop_halfway(scratch, target, form):
    """With a blob the engine drains. Otherwise it is as if killed between its checkpoint and its commit."""

    def swap_and_copy(checkpoint):
        stored = swap(checkpoint)
        if form != "blob" and stored.spec.state.has_pending and not target.exists():
            keep()
        return stored

    def keep():
        shutil.copytree(scratch / "volumes", target / "volumes")
        copy_database(rig.state_dir, target / "state")
        (target / "launch").write_text(encode_launch(launch))

    readable, packed = FORMS[form]
    with scripted(stops=True), patch.multiple(payload, _READABLE_BYTES=readable, _PACKED_BYTES=packed):
        rig = stateful_rig(scratch, form)
        launch, swap = rig.grant(), rig.store.swap
        with patch.object(rig.store, "swap", swap_and_copy):
            report = run_engine(launch, rig.store, rig.mounts, threading.Event())
    assert report.outcome == "Drained", report
    if form == "blob":
        keep()


def resume_with_stored_plan(rig):
    stored = decode_launch((rig.folder / "launch").read_text())
    return run_engine(stored.but(epoch=rig.grant().epoch), rig.store, rig.mounts, threading.Event())


def results(folder):
    def rows(name):
        files = (folder / "volumes/data" / name).glob("[!.]*.parquet")
        return (row for file in files for row in pq.read_table(file).to_pylist())

    return {name: sorted(" ".join(map(str, row.values())) for row in rows(name)) for name in STATEFUL}


def copy_database(source, target):
    """As one file, with what its write-ahead log holds."""
    target.mkdir(parents=True)
    with closing(sqlite3.connect(source / "state.db")) as database:
        database.execute("VACUUM INTO ?", [str(target / "state.db")])


def land(folder, files):
    for name, text in files.items():
        (path := folder / "volumes/data/in" / name).parent.mkdir(parents=True, exist_ok=True)
        with path.open("a") as file:
            file.write(text)


def backdate(folder):
    """Offsets note when a file was changed, which git does not keep."""
    for path in (folder / "volumes/data/in").iterdir():
        os.utime(path, (1_700_000_000, 1_700_000_000))


def up_once(folder):
    run(*HEADRACE, "up", folder, "--once", "--state", folder / "state")
