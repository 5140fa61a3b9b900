import json
import os
import subprocess
from types import SimpleNamespace

import pytest
import yaml

from tests.support.command import HEADRACE, headrace
from tests.support.manifests import manifest
from tests.support.receiver import receiving

BROKEN = [
    {"name": "one", "type": "inline", "config": {"records": [{"size": "x"}]}},
    {
        "name": "typed",
        "type": "convert",
        "inputs": ["one"],
        "config": {"fields": [{"name": "size", "type": "INT"}]},
    },
    {"name": "nowhere", "type": "discard", "inputs": ["typed"]},
]


@pytest.fixture(scope="session")
def starter(tmp_path_factory):
    """After `up --once`: what `init` writes, a Job that fails, one that waits, and a lineage back end."""
    folder = tmp_path_factory.mktemp("starter")
    headrace("init", folder)
    with receiving() as backend:
        # It fails once.
        backend.answers = [503]
        lineage = {"type": "http", "config": {"url": f"{backend.url}/api/v1/lineage"}}
        lineage["secrets"] = {"token": {"name": "lineage", "key": "token"}}
        more = [
            manifest("Connection", "lineage", lineage, labels={"headrace.dev/openlineage": "true"}),
            manifest("Pipeline", "broken", {"stages": BROKEN, "owner": "team-data"}),
            manifest("Job", "broken", {"pipeline": {"name": "broken"}, "retry": {"limit": 0}}),
            manifest("Job", "lost", {"pipeline": {"name": "broken"}, "after": ["broken"]}),
        ]
        (folder / "more.yaml").write_text(yaml.safe_dump_all(more))
        up = subprocess.run(
            [*HEADRACE, "up", folder, "--once", "--env-secrets", "-o", "json"],
            env={**os.environ, "HEADRACE_LOG_FORMAT": "json", "LINEAGE_TOKEN": "canary"},
            capture_output=True,
            text=True,
        )
    assert up.returncode == 1, up.stderr
    items = json.loads(up.stdout)["items"]
    jobs = {each["metadata"]["name"]: each for each in items if each["kind"] == "Job"}
    return SimpleNamespace(folder=folder, log=up.stderr, items=items, jobs=jobs, requests=backend.requests)
