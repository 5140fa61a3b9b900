"""`examples/plugin`, built and installed, as the `headrace` command finds it."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import ROOT
from tests.support.command import as_process
from tests.support.manifests import manifest

PIPELINE = """
parameters: [{name: below, type: integer, default: 2}]
stages:
  - {name: numbers, type: sample.count, config: {below: "${below}"}}
  - name: text
    type: compute
    inputs: [numbers]
    config: {fields: [{name: text, expr: "initials('ada lovelace') || ' number' || nullif(n, 1)"}]}
  - {name: words, type: sample.words, inputs: [text], config: {field: text}}
  - {name: out, type: sample.post, inputs: [words.short, words.long, words.errors], config: {connection: box}}
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder for PYTHONPATH, so that other tests see no plugin."""
    folder = tmp_path_factory.mktemp("site")
    uv = [Path(sys.executable).with_name("uv"), "pip", "install", "--python", sys.executable]
    options = ["--no-deps", "--build-constraints", ROOT / "requirements/build.txt", "--target", folder]
    subprocess.run([*uv, *options, ROOT / "examples/plugin"], check=True)
    broken = folder / "broken-1.0.dist-info"
    broken.mkdir()
    (broken / "METADATA").write_text("Metadata-Version: 2.1\nName: broken\nVersion: 1.0\n")
    entries = "absent = no_such_module:Stage\nodd = json:dumps\ncompute = json:dumps\n"
    (broken / "entry_points.txt").write_text(f"[headrace.stages]\n{entries}")
    return folder


def headrace(site, *arguments, code=0):
    return as_process(*arguments, code=code, env=os.environ | {"PYTHONPATH": str(site)}).stdout


def write(folder, pipeline):
    box = manifest("Connection", "box", {"type": "mailbox", "config": {"folder": str(folder / "letters")}})
    (folder / "all.yaml").write_text(yaml.safe_dump_all([box, manifest("Pipeline", "p", pipeline)]))


def test_each_kind_of_plugin_runs_and_resumes(site, tmp_path):
    write(tmp_path, yaml.safe_load(PIPELINE))
    run = ("run", tmp_path, "--state", tmp_path / ".state", "-o", "json")
    first = json.loads(headrace(site, *run))
    assert first["metrics"] == {"words": {"words": 2}}
    headrace(site, *run, "--param", "below=3")
    posted = [each for file in (tmp_path / "letters").iterdir() for each in json.loads(file.read_text())]
    assert [each["code"] for each in posted if "code" in each] == ["NoText"]
    assert sorted((each for each in posted if "word" in each), key=str) == [
        {"word": "AL"},
        {"word": "AL"},
        {"word": "number0", "letters": 7},
        {"word": "number2", "letters": 7},
    ]


def test_validate_checks_a_plugins_options_and_names_a_broken_one(site, tmp_path):
    pipeline = yaml.safe_load(PIPELINE)
    pipeline["stages"][2]["config"] = {"feild": "text", "longFrom": 1}
    pipeline["stages"] += [{"name": name, "type": name, "inputs": ["text"]} for name in ("absent", "odd")]
    write(tmp_path, pipeline)
    said = headrace(site, "validate", tmp_path, code=1)
    for problem in (
        "did you mean 'field'",
        "longFrom must be at least 2",
        "the plugin 'absent' of broken cannot be loaded",
        "the plugin 'odd' of broken is no subclass",
    ):
        assert problem in said
    assert "'compute'" not in said
