"""The examples in the pages on Python run, and the counterparts name real tests."""

import json
import re

import pyarrow as pa
import yaml

from tests.support import ROOT
from tests.support.command import headrace
from tests.support.engine import transform, with_test_stages
from tests.support.stages import python


def first_example(page, language):
    return re.search(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)[1]


def test_the_sdk_example(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec(first_example("sdk.md", "python"), {})
    (folder := tmp_path / "expenses").mkdir()
    (folder / "a.csv").write_text("amount\n9999\n10000\n")
    headrace("run", "manifests")
    written = {
        file.parent.name: int(json.loads(file.read_text())["amount"])
        for file in folder.parent.glob("*/*.jsonl")
    }
    assert written == {"paid": 9999, "review": 10000}


def test_the_python_examples(tmp_path, monkeypatch):
    with_test_stages(monkeypatch)
    (stage,) = yaml.safe_load(first_example("python.md", "yaml"))
    orders = pa.table({"currency": ["EUR", "EUR", "EUR", "XXX"], "total": [60, 1, -1, 1]})
    stages = (python(first_example("python.md", "python")) | {"name": "orders"}, stage)
    result = transform(tmp_path, orders, *stages, reads={"out": ["checked.large"], "rest": ["checked.small"]})
    assert result.out == [{"currency": "EUR", "total": 120}]
    assert [each["code"] for each in result.errors] == ["Refused", "UnknownCurrency"]


def test_each_counterpart_names_a_test_or_says_why_not():
    page = (ROOT / "docs/counterparts.md").read_text()
    tests = {label: rest for label, *rest in re.findall(r'^\[(.+)\]: (\S+) "(\w+)"$', page, re.MULTILINE)}
    for file, name in tests.values():
        assert f"\ndef {name}(" in (ROOT / "docs" / file).read_text()
    for row in re.findall(r"^\| .*(?<!Test) \|$", page, re.MULTILINE):
        labels = re.findall(r"\[(.+?)\]", row.split("|")[-2])
        assert set(labels) <= tests.keys() if labels else "Java artefact" in row, row
