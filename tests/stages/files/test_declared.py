"""The engine converts declared columns, so these go through `headrace run`."""

import json
import subprocess

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.stages.files.harness import Lake
from tests.support.command import HEADRACE
from tests.support.manifests import resource

COLUMNS = [
    {"name": "id", "type": "INTEGER"},
    {"name": "zip", "type": "VARCHAR"},
    {"name": "price", "type": "DECIMAL(10,2)"},
    {"name": "day", "type": "DATE"},
    {"name": "tags", "type": "VARCHAR[]"},
]
GOOD = '{"id":1,"zip":"123","price":1234.50,"day":"2026-04-03","tags":null}\n'
ORIGINS = {
    "a.csv": {"columns": COLUMNS, "dateFormat": "%d/%m/%Y"},
    "a.jsonl": {"columns": COLUMNS},
    "a.parquet": {"columns": COLUMNS},
    "b.csv": {"columnTypes": [{"name": "zip", "type": "VARCHAR"}, {"name": "day", "type": "DATE"}]},
}


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("declared"))
    lake.put("a.csv", "Day;ID;Zip;Price;Other\n03/04/2026; 1;123;1.234,5;x\n;2,7;;;\n")
    lake.put(
        "a.jsonl",
        '{"id":1,"zip":123,"price":1234.5,"day":"2026-04-03","other":1}\n{"id":"2","tags":["a"]}\n{"price":0.125}\n',
    )
    table = {
        "ID": [1, 2**40],
        "zip": [123, 0],
        "price": [1234.5, 0],
        "day": ["2026-04-03", None],
        "other": [1, 2],
    }
    pq.write_table(pa.table(table), lake.root / "a.parquet")
    lake.put("b.csv", "n,zip,day\n1,123,2026-04-03\n2,124,03/04/2026\n")
    stages = [{"name": "errors", "type": "files.write", "inputs": ["*.errors"], "config": {"path": "errors"}}]
    for number, (path, options) in enumerate(ORIGINS.items()):
        target = {"path": f"out-{path}"}
        stages.append({"name": f"r{number}", "type": "files.read", "config": {"path": path, **options}})
        stages.append(
            {"name": f"w{number}", "type": "files.write", "inputs": [f"r{number}"], "config": target}
        )
    pipeline = resource("Pipeline", "p", stages=stages)
    lake.put("p.yaml", json.dumps(pipeline))
    subprocess.run([*HEADRACE, "run", "p.yaml"], cwd=lake.root, check=True)
    return lake


@pytest.mark.parametrize(
    ("path", "written"),
    [
        ("a.csv", GOOD),
        ("a.jsonl", GOOD + '{"id":2,"zip":null,"price":null,"day":null,"tags":["a"]}\n'),
        ("a.parquet", GOOD),
        ("b.csv", '{"n":1,"zip":"123","day":"2026-04-03"}\n'),
    ],
)
def test_fields_have_their_declared_types(lake, path, written):
    assert lake.text(f"out-{path}") == written


def test_what_would_be_rounded_or_guessed_is_an_error(lake):
    errors = {error["stage"]: error["message"] for error in map(json.loads, lake.text("errors").splitlines())}
    assert {stage: message.split()[0] for stage, message in errors.items()} == {
        "r0": "'id'",
        "r1": "'price'",
        "r2": "'id'",
        "r3": "'day'",
    }
    assert "dateFormat" in errors["r3"]
