"""The stages that the manual shows are valid, once they have the origins and readers that it leaves out."""

import re

import pytest
import yaml

from tests.support import ROOT
from tests.support.command import headrace
from tests.support.manifests import manifest

PAGES = [
    "stages",
    "files",
    "guarantees",
    "streaming",
    "replication",
    "events",
    "connectors/postgres",
    "connectors/mysql",
]
DATABASE_ORIGINS = {"shop", "eu", "us"}


def origin(name):
    if name in DATABASE_ORIGINS:
        config = {"connection": f"{name}-db", "tables": [{"name": "public.orders", "method": "LogBased"}]}
        return {"name": name, "type": "postgres.read", "config": config}
    return {"name": name, "type": "files.read", "config": {"path": f"in/{name}", "eventTime": {}}}


def outputs(stage):
    if stage["type"] == "route":
        lanes = ["default", *(lane["name"] for lane in stage["config"]["lanes"])]
        return [f"{stage['name']}.{lane}" for lane in lanes]
    return [] if re.search("write|execute|finish|alert|lifecycle", stage["type"]) else [stage["name"]]


def completed(stages):
    read = {lane for stage in stages for lane in stage.get("inputs", [])}
    missing = {lane.partition(".")[0] for lane in read} - {"*", *(stage["name"] for stage in stages)}
    if any(stage["type"] == "lifecycle" for stage in stages):
        missing.add("orders")
    stages = [*map(origin, sorted(missing)), *stages]
    unread = [lane for stage in stages for lane in outputs(stage) if lane not in read]
    return stages + [
        {"name": f"end-{at}", "type": "discard", "inputs": [lane]} for at, lane in enumerate(unread)
    ]


@pytest.mark.parametrize("page", PAGES)
def test_the_stages_that_a_page_shows_are_valid(tmp_path, page):
    blocks = re.findall(r"```yaml\n(- .*?)```", (ROOT / f"docs/{page}.md").read_text(), flags=re.DOTALL)
    assert blocks
    for number, block in enumerate(blocks):
        pipeline = manifest("Pipeline", f"example-{number}", {"stages": completed(yaml.safe_load(block))})
        (tmp_path / f"{number}.yaml").write_text(yaml.safe_dump(pipeline))
    headrace("validate", tmp_path, "--partial")
