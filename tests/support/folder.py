"""A folder of manifests under the real `headrace up`, and the commands that act on its state."""

import json
import signal
import subprocess
from contextlib import contextmanager

import yaml

from tests.support.command import HEADRACE, headrace
from tests.support.manifests import manifest
from tests.support.output import json_lines
from tests.support.waiting import eventually


class Folder:
    """Its Pipeline and Job, both `copy`, take numbers from `in/` to `out/` and mark them."""

    def __init__(self, path):
        self.path = path
        self.volume = path / "volumes" / "data"
        (self.volume / "in").mkdir(parents=True)

    def write(self, mark="a", origin="numbers", reads=None, writes=None, **job):
        reading = {"connection": "data", "path": "in/*.jsonl", **(reads or {})}
        marking = {"fields": [{"name": "mark", "expr": mark if "$" in mark else f"'{mark}'"}]}
        writing = {"connection": "data", "path": "out", **(writes or {})}
        stages = [
            {"name": origin, "type": "files.read", "config": reading},
            {"name": "marked", "type": "compute", "inputs": [origin], "config": marking},
            {"name": "out", "type": "files.write", "inputs": ["marked"], "config": writing},
        ]
        manifests = [
            manifest("Connection", "data", {"type": "volume", "config": {"claimName": "data"}}),
            manifest("Pipeline", "copy", {"stages": stages}),
            manifest("Job", "copy", {"pipeline": {"name": "copy"}, "checkpointInterval": "1s", **job}),
        ]
        (self.path / "all.yaml").write_text(yaml.safe_dump_all(manifests))

    def land(self, *numbers, name=None):
        for number in numbers:
            (self.volume / "in" / f"{name or number}.jsonl").write_text(json.dumps({"id": number}) + "\n")

    def delivered(self):
        files = (self.volume / "out").glob("[!._]*.jsonl")
        records = json_lines(*files)
        return sorted((record["id"], record["mark"]) for record in records)

    def command(self, *arguments, **options):
        return headrace(*arguments, "--state", self.path, **options)

    def json(self, *arguments, **options):
        return json.loads(self.command(*arguments, "-o", "json", **options).stdout)

    def status(self, name="copy"):
        return {x["metadata"]["name"]: x for x in self.json("status")["items"] if x["kind"] == "Job"}[name][
            "status"
        ]

    def await_reason(self, reason):
        return eventually(lambda: (now := self.status())["conditions"][0]["reason"] == reason and now)

    def await_delivery(self, expected):
        def matches():
            assert self.delivered() == expected
            return True

        eventually(matches)

    def once(self, code=0):
        ended = subprocess.run([*self._up(), "--once"], capture_output=True, text=True, timeout=120)
        assert ended.returncode == code, ended.stdout + ended.stderr

    @contextmanager
    def up(self):
        with subprocess.Popen(self._up()) as process:
            try:
                eventually(self.status)
                yield
            finally:
                process.send_signal(signal.SIGTERM)

    def _up(self):
        return [*HEADRACE, "up", str(self.path)]
