"""Pipelines around the puppet, and the messages that it sends."""

import json
import sys
from pathlib import Path

from headrace.plugin.tables import table_of
from tests.support.engine import CAPTURED, TABLES, Capture, Rig
from tests.support.output import json_lines

PUPPET = {"command": sys.executable, "args": ["-IS", str(Path(__file__).with_name("puppet.py"))]}


class CaptureChanges(Capture):
    def refuses_changelog(self):
        return None


def schema(stream="s", keys=("id",), **fields):
    properties = {"id": "integer", **fields}
    properties = {
        name: {"type": each} if isinstance(each, str) else each for name, each in properties.items()
    }
    return {"type": "SCHEMA", "stream": stream, "schema": {"properties": properties}, "key_properties": keys}


def record(id, stream="s", version=None, **fields):
    message = {"type": "RECORD", "stream": stream, "record": {"id": id, **fields}}
    return message | ({"version": version} if version else {})


def state(value):
    return {"type": "STATE", "value": value}


def activate(version, stream="s"):
    return {"type": "ACTIVATE_VERSION", "stream": stream, "version": version}


def script(folder, *steps):
    CAPTURED.clear()
    (folder / "steps.json").write_text(json.dumps(steps))


def lines_of(path):
    return json_lines(path) if path.exists() else []


def calls(folder):
    return lines_of(folder / "calls.jsonl")


def tap(folder, *steps, errors=False, **options):
    script(folder, *steps)
    stages = [
        {"name": "in", "type": "singer.read", "config": {**PUPPET, "catalog": "None", **options}},
        {"name": "out", "type": "test.changes", "inputs": ["in"]},
    ]
    if errors:
        stages.append({"name": "errors", "type": "test.capture", "inputs": ["*.errors"]})
    return Rig(folder, {"stages": stages})


def target(folder, tables, *steps, changes=False, **options):
    script(folder, *steps)
    TABLES["in"] = tables
    stages = [
        {"name": "in", "type": "test.emit", "config": {"changes": changes}},
        {"name": "out", "type": "singer.write", "inputs": ["in"], "config": {**PUPPET, **options}},
        {"name": "errors", "type": "test.capture", "inputs": ["*.errors"]},
    ]
    return Rig(folder, {"stages": stages})


def infos():
    return [table_of(batch) for batch in CAPTURED.get("out", [])]
