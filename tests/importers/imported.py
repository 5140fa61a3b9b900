"""What `headrace import` has written and said, and an engine for it."""

import json
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.support.command import headrace
from tests.support.engine import Rig


@dataclass
class Imported:
    folder: Path
    report: dict
    pipeline = "orders"

    @classmethod
    def by(cls, tool, path, *arguments, code=0):
        """The manifests go into a folder beside the path."""
        command = ("import", tool, path, "--out", path.parent / "manifests", "-o", "json", *arguments)
        return cls(path.parent, json.loads(headrace(*command, code=code).stdout))

    def spec(self, name=None):
        file = self.folder / "manifests" / f"{name or f'pipeline-{self.pipeline}'}.yaml"
        return yaml.safe_load(file.read_text())["spec"]

    def config(self, name):
        return next(each for each in self.spec()["stages"] if each["name"] == name).get("config")

    def said(self, kind):
        return [f"{each['place']}: {each['message']}" for each in self.report["sources"][0][kind]]

    def connections(self):
        return {name: self.spec(f"connection-{name}") for name in self.report["sources"][0]["connections"]}

    def rig(self, **job):
        return Rig(self.folder, self.spec(), job, self.connections())


def land(folder, name, text):
    (folder / "in").mkdir(exist_ok=True)
    (folder / "in" / name).write_text(text)
