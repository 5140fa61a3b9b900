"""One Job, driven only by manifests and commands, so that the oracles can judge any release."""

import csv
import json
import os
import signal
import subprocess
from dataclasses import dataclass, field
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from typer.testing import CliRunner

from headrace.cli.main import build_app
from tests.support.command import HEADRACE
from tests.support.manifests import resource

_APP = build_app()
_ALWAYS = {"cron": "*/15 * * * *"}


def seeds(share=1.0):
    """A test's share of its oracle's cases: the first few, unless CHAOS_CASES asks for more."""
    count = round(share * int(os.environ.get("CHAOS_CASES", "60")))
    first = (int(os.environ.get("CHAOS_SEED", "1")) - 1) * count
    return range(first, first + count)


def stage(name, type_, *inputs, **config):
    return {"name": name, "type": type_, "inputs": list(inputs), "config": config}


@dataclass(frozen=True)
class Result:
    succeeded: bool
    # All that the command printed: its result, its messages and the engine's log.
    said: str


@dataclass
class Deployment:
    folder: Path
    stages: list[dict] = field(default_factory=list)
    others: list[dict] = field(default_factory=list)
    pipeline: dict = field(default_factory=dict)
    job: dict = field(default_factory=dict)
    # Each run and edit so far, to read when a case fails.
    story: list[str] = field(default_factory=list)

    def __post_init__(self):
        self.state = self.folder / "state"

    def __getitem__(self, name):
        return next(each for each in self.stages if each["name"] == name)

    def __str__(self):
        return "\n".join([*map(json.dumps, self.stages), json.dumps(self.job | self.pipeline), *self.story])

    def schedule(self):
        self.job["schedule"] = _ALWAYS

    def path(self, name):
        return str(self.folder / name)

    def run(self, *options):
        """In this process, with no operator."""
        manifests = self._write("deployed")
        return self._told(_invoke("run", manifests, "--job", "job", "--state", self.state, *options))

    def plan(self):
        """Compares the manifests with those that last ran."""
        return self._told(_invoke("plan", self._write("proposed"), "--base", self.folder / "deployed"))

    def operate(self):
        """Under the operator, which starts an engine process and writes the status and Events."""
        self.job["runToken"] = str(len(self.story))
        self.job["retry"] = {"limit": 0}
        command = [*HEADRACE, "up", self._write("deployed"), "--once"]
        done = subprocess.run([*command, "--state", self.state, "-o", "json"], capture_output=True, text=True)
        resources = json.loads(done.stdout or "{}").get("items", [])
        statuses = json.dumps([each.get("status") for each in resources])
        logs = "".join(file.read_text() for file in self.state.glob("engines/*/*/log"))
        return self._told(Result(done.returncode == 0, done.stderr + statuses + logs))

    def _told(self, result):
        self.story.append(f"{'ok' if result.succeeded else 'FAILED'}: {result.said.strip()[-900:]}")
        return result

    def _write(self, name):
        specs = {
            "Pipeline": {"stages": self.stages, **self.pipeline},
            "Job": {"pipeline": {"name": "job"}, **self.job},
        }
        own = [resource(kind, "job", **spec) for kind, spec in specs.items()]
        (self.folder / name).mkdir(exist_ok=True)
        (self.folder / name / "job.yaml").write_text("\n---\n".join(map(json.dumps, [*own, *self.others])))
        return self.folder / name


def _invoke(*arguments):
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        done = CliRunner().invoke(_APP, list(map(str, arguments)), catch_exceptions=False)
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    assert done.exit_code in (0, 1), done.output
    return Result(done.exit_code == 0, done.output)


def records_in(file):
    if file.suffix == ".parquet":
        return pq.ParquetFile(file).read().to_pylist()
    with file.open(newline="") as lines:
        return list(csv.DictReader(lines) if file.suffix == ".csv" else map(json.loads, lines))


def published(folder):
    """The records that a reader finds there, with the fields that their folders stand for."""
    files = (each for each in sorted(Path(folder).rglob("[!._]*")) if each.is_file())
    return [
        dict(part.split("=") for part in file.relative_to(folder).parts if "=" in part) | record
        for file in files
        for record in records_in(file)
    ]


def write_records(file, records):
    """In the format that its name says. A record that is text is written as it is."""
    file.parent.mkdir(parents=True, exist_ok=True)
    if file.suffix == ".parquet":
        pq.write_table(pa.Table.from_pylist(records), file)
        return
    with file.open("w", newline="") as lines:
        rows = csv.writer(lines, lineterminator="\n")
        if file.suffix == ".csv":
            rows.writerow(next(each for each in records if isinstance(each, dict)))
        for record in records:
            if isinstance(record, str):
                lines.write(record + "\n")
            elif file.suffix == ".csv":
                rows.writerow(record.values())
            else:
                lines.write(json.dumps(record) + "\n")
