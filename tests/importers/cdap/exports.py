"""Builds pipelines in CDAP's format, imports them with the command, and runs the result in an engine."""

import json
from itertools import pairwise

from tests.importers.imported import Imported, land

_LOGICAL = {"date": "int", "timestamp-micros": "long", "datetime": "string"}


def schema(fields):
    """Of `a b:int c:long!`. A field without a type is a string, and one with a `!` cannot be null."""
    described = []
    for each in fields.split():
        name, _, type_ = each.removesuffix("!").partition(":")
        if type_ in _LOGICAL:
            type_ = {"type": _LOGICAL[type_], "logicalType": type_}
        type_ = type_ or "string"
        described.append({"name": name, "type": type_ if each.endswith("!") else [type_, "null"]})
    return json.dumps({"type": "record", "name": "etlSchemaBody", "fields": described})


def stage(name, plugin, type_="transform", /, **properties):
    return {"name": name, "plugin": {"name": plugin, "type": type_, "properties": properties}}


def source(folder, fields, records, name="in"):
    land(folder, f"{name}.json", "".join(json.dumps(each) + "\n" for each in records))
    return stage(name, "File", "batchsource", path=f"in/{name}.json", format="json", schema=schema(fields))


def sink(name="out", **properties):
    return stage(name, "File", "batchsink", **{"path": name, "format": "json", **properties})


def wrangler(recipe, fields, **properties):
    return stage("wrangle", "Wrangler", field="*", directives=recipe, schema=schema(fields), **properties)


def collector(**properties):
    return stage("errors", "ErrorCollector", "errortransform", **properties)


def export(stages, *connections, **config):
    """A connection is (from, to), perhaps with more of its keys. Without any, the stages are in a row."""
    names = [each["name"] for each in stages]
    pairs = connections or pairwise(names)
    edges = [{"from": start, "to": end, **dict(*more)} for start, end, *more in pairs]
    config = {"stages": stages, "connections": edges, **config}
    return {"name": "Orders", "artifact": {"name": "cdap-data-pipeline"}, "config": config}


def imported(folder, document, *arguments, code=0):
    (folder / "orders.json").write_text(json.dumps(document))
    return Imported.by("cdap", folder / "orders.json", *arguments, code=code)


def through(folder, fields, records, *processors):
    stages = [source(folder, fields, records), *processors, sink()]
    return imported(folder, export(stages)).rig().run().lines("out")
