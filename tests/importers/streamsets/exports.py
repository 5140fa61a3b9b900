"""Builds exports in StreamSets' format, imports them with the command, and runs the result in an engine."""

import json
from dataclasses import dataclass
from pathlib import Path

import yaml

from tests.support.command import headrace
from tests.support.engine import Rig


def pairs(options):
    return [{"name": name, "value": value} for name, value in options.items()]


def stage(name, kind, inputs=(), options=None, outputs=None, **more):
    """Its one output lane has its name, and its event lane is NAME!."""
    ends = kind.endswith(("Target", "Executor", "Destination"))
    return {
        "instanceName": name,
        "stageName": f"com_streamsets_pipeline_stage_{kind}",
        "configuration": pairs({"stageOnRecordError": "TO_ERROR", **(options or {})}),
        "inputLanes": list(inputs),
        "outputLanes": outputs or ([] if ends else [name]),
        "eventLanes": [f"{name}!"],
        **more,
    }


def raw(records, name="in"):
    text = "\n".join(map(json.dumps, records))
    service = {"configuration": pairs({"dataFormat": "JSON"})}
    return stage(
        name, "RawDataDSource", [], {"rawData": text, "stopAfterFirstBatch": True}, services=[service]
    )


def directory(pattern, **options):
    reading = {"spoolDir": "in", "filePattern": pattern, **options}
    return stage("in", "SpoolDirDSource", [], {f"conf.{name}": value for name, value in reading.items()})


def finisher(**options):
    dry = {"stageRecordPreconditions": ["${record:eventType() == 'no-more-data'}"]}
    return stage(
        "done", "PipelineFinisherDExecutor", ["in!"], {**dry, "stageOnRecordError": "DISCARD", **options}
    )


def files(name, *inputs, **options):
    writing = {"dirPathTemplate": name, "dataFormat": "JSON", **options}
    return stage(
        name, "LocalFileSystemDTarget", inputs, {f"configs.{key}": it for key, it in writing.items()}
    )


def export(*stages, constants=None, settings=None, **more):
    declared = [{"key": key, "value": value} for key, value in (constants or {}).items()]
    config = {
        "title": "Orders",
        "configuration": pairs({"constants": declared, **(settings or {})}),
        "stages": list(stages),
        "errorStage": stage("bad", "ToErrorLocalFSDTarget", [], {"directory": "bad"}),
    }
    return {"pipelineConfig": config | more}


@dataclass
class Imported:
    folder: Path
    report: dict

    def spec(self, name="pipeline-orders"):
        return yaml.safe_load((self.folder / f"manifests/{name}.yaml").read_text())["spec"]

    def config(self, name):
        return next(each for each in self.spec()["stages"] if each["name"] == name).get("config")

    def said(self, kind):
        return [f"{each['place']}: {each['message']}" for each in self.report["sources"][0][kind]]

    def rig(self, **job):
        connections = {
            name: self.spec(f"connection-{name}") for name in self.report["sources"][0]["connections"]
        }
        return Rig(self.folder, self.spec(), job, connections)


def imported(folder, document, *arguments, code=0):
    (folder / "export.json").write_text(json.dumps(document))
    command = ("import", "streamsets", folder / "export.json", "--out", folder / "manifests", "-o", "json")
    return Imported(folder, json.loads(headrace(*command, *arguments, code=code).stdout))


def land(folder, name, text):
    (folder / "in").mkdir(exist_ok=True)
    (folder / "in" / name).write_text(text)


def through(folder, records, *processors, constants=None):
    """What comes out of these processors in a row, and the records that went to error."""
    names = ["in", *(f"step{at}" for at in range(len(processors)))]
    stages = [stage(names[at + 1], kind, [names[at]], it) for at, (kind, it) in enumerate(processors)]
    rig = (
        imported(folder, export(raw(records), *stages, files("out", names[-1]), constants=constants))
        .rig()
        .run()
    )
    return rig.lines("out"), [each["record"] for each in rig.lines("bad")]
