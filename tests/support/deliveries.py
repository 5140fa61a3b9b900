"""Files that are delivered run after run, and a pipeline that copies them."""

import json

import yaml

from headrace.analysis.folder import check_manifests
from headrace.analysis.manifests import load_manifests
from tests.support.manifests import resource
from tests.support.output import json_lines

COUNT = {"type": "aggregate", "config": {"fields": [{"name": "id", "expr": "count(*)"}]}}
TYPED = {"type": "convert", "config": {"fields": [{"name": "id", "type": "INTEGER"}]}}


def only(where):
    return {"type": "filter", "config": {"where": where}}


def pipeline(*between, read=None, origins=("in",), path="{}", errors=None, **written):
    options = {"read": read} if read else {}
    stages = [
        {"name": name, "type": "files.read", "config": {"path": path.format(name), **options}}
        for name in origins
    ]
    inputs = list(origins)
    for index, stage in enumerate(between):
        stages.append({"name": f"s{index}", "inputs": inputs, **stage})
        inputs = [f"s{index}"]
    stages.append(
        {"name": "out", "type": "files.write", "inputs": inputs, "config": {"path": "out", **written}}
    )
    rejects = {"path": "rejects", **(errors or {})}
    stages.append({"name": "rejects", "type": "files.write", "inputs": ["*.errors"], "config": rejects})
    return {"stages": stages}


def deliver(folder, name, *ids, **fields):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text("".join(json.dumps({"id": each, **fields}) + "\n" for each in ids))


def ids(rig, folder="out"):
    files = (rig.folder / folder).rglob("part-*.jsonl")
    return sorted(record["id"] for record in json_lines(*files))


def refusal(rig):
    before = rig.totals.out
    rig.arrange(new_run=True)
    report = rig.engine()
    assert report.outcome == "Failed"
    assert rig.totals.out == before
    return report


def errors(folder, *jobs):
    """Each Job is the options of its origin and of its destination. It comes after the one before."""
    documents = [("Connection", "lake", {"type": "volume", "config": {"claimName": "lake"}})]
    for number, (read, written) in enumerate(jobs):
        stages = [
            {"name": "in", "type": "files.read", "config": {"connection": "lake", **read}},
            {
                "name": "out",
                "type": "files.write",
                "inputs": ["in"],
                "config": {"connection": "lake", **written},
            },
        ]
        job = {"pipeline": {"name": f"j{number}"}, "after": [f"j{number - 1}"] * bool(number)}
        documents += [("Pipeline", f"j{number}", {"stages": stages}), ("Job", f"j{number}", job)]
    manifests = [resource(kind, name, **spec) for kind, name, spec in documents]
    (folder / "all.yaml").write_text(yaml.safe_dump_all(manifests))
    return [each.code for each in check_manifests(load_manifests([folder])) if each.severity == "Error"]
