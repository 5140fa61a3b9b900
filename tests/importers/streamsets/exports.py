"""Builds exports in StreamSets' format, imports them with the command, and runs the result in an engine."""

import json

from tests.importers.imported import Imported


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


def imported(folder, document, *arguments, code=0):
    (folder / "export.json").write_text(json.dumps(document))
    return Imported.by("streamsets", folder / "export.json", *arguments, code=code)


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


def evaluator(headers=None, **fields):
    return "ExpressionDProcessor", {
        "expressionProcessorConfigs": [
            {"fieldToSet": f"/{path.replace('__', '/')}", "expression": text} for path, text in fields.items()
        ],
        "headerAttributeConfigs": [
            {},
            *(
                {"attributeToSet": name, "headerAttributeExpression": it}
                for name, it in (headers or {}).items()
            ),
        ],
        "fieldAttributeConfigs": [{"fieldToSet": "/"}],
    }


def remover(action, *fields):
    return "FieldFilterDProcessor", {"filterOperation": action, "fields": list(fields)}
