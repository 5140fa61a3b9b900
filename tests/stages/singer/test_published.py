"""Taps and targets from PyPI, as their makers published them."""

import csv
import json
import os
from datetime import UTC, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from structlog.testing import capture_logs

from tests.stages.singer.harness import infos, lines_of
from tests.support.engine import CAPTURED, TABLES, Rig, captured
from tests.support.tools import tool

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def programs():
    return {name: str(tool(name) / name) for name in ("tap-jsonl", "target-jsonl", "target-csv")}


def land(folder, name, year, *records):
    path = folder / name
    path.write_text("".join(json.dumps(each) + "\n" for each in records))
    os.utime(path, (moment := datetime(year, 1, 1, tzinfo=UTC).timestamp(), moment))


def test_a_published_tap_gets_its_state_back_and_a_published_target_gets_each_record(tmp_path, programs):
    CAPTURED.clear()
    (tmp_path / "out").mkdir()
    settings = {"path": f"{tmp_path}/*.jsonl", "stream_name": "people", "primary_keys": ["id"]}
    streams = [{"name": "people", "excludeColumns": ["email"]}]
    read = {"command": programs["tap-jsonl"], "settings": settings, "streams": streams}
    write = {
        "command": programs["target-jsonl"],
        "settings": {"destination_path": "out", "do_timestamp_file": False},
    }
    stages = [
        {"name": "in", "type": "singer.read", "config": read},
        {"name": "out", "type": "test.capture", "inputs": ["in"]},
        {"name": "target", "type": "singer.write", "inputs": ["in"], "config": write},
    ]
    rig = Rig(tmp_path, {"stages": stages})
    ann = {"id": 2**53 + 1, "name": "Ånn\n", "email": "a@b", "at": "2026-01-01T10:30:33.614Z", "tags": ["x"]}
    land(tmp_path, "a.jsonl", 2020, ann)
    rig.run()
    land(tmp_path, "b.jsonl", 2021, ann | {"id": 2})
    with capture_logs() as logged:
        rig.run()
    # This tap gets its bookmark back, but looks for it under another key, and so sends the old file again.
    assert any("bookmark value: 2020-01-01" in each.get("said", "") for each in logged)
    assert [each["id"] for each in captured("out")] == [2**53 + 1, 2**53 + 1, 2]
    assert captured("out")[0]["at"] == datetime(2026, 1, 1, 10, 30, 33, 614000, UTC)
    assert (infos()[0].name, infos()[0].keys) == ("people", ("id",))
    written = lines_of(tmp_path / "out/people.jsonl")
    assert [{name: each.get(name) for name in ann} for each in written] == [
        ann | {"email": None},
        ann | {"email": None},
        ann | {"email": None, "id": 2},
    ]


def test_a_published_tap_that_lacks_a_setting_fails_the_run(tmp_path, programs):
    stages = [
        {
            "name": "in",
            "type": "singer.read",
            "config": {"command": programs["tap-jsonl"], "catalog": "None"},
        },
        {"name": "out", "type": "discard", "inputs": ["in"]},
    ]
    assert "tap-jsonl ended with exit code 1" in Rig(tmp_path, {"stages": stages}).engine().message


def test_a_target_that_validates_takes_every_type(tmp_path, programs):
    values = {
        "price": Decimal("123456789012345678.01"),
        "at": datetime(2026, 1, 2, 3, 4, 5, 6, UTC),
        "nested": {"list": [1, 2]},
        "blob": b"\0",
        "flag": True,
    }
    TABLES["in"] = [pa.Table.from_pylist([values, dict.fromkeys(values)])]
    settings = {"output_path": "out", "file_naming_scheme": "{stream_name}.csv"}
    write = {"command": programs["target-csv"], "settings": settings, "stream": "all", "flush": "Run"}
    stages = [
        {"name": "in", "type": "test.emit"},
        {"name": "out", "type": "singer.write", "inputs": ["in"], "config": write},
    ]
    Rig(tmp_path, {"stages": stages}).run()
    full, empty = csv.DictReader((tmp_path / "out/all.csv").read_text().splitlines())
    assert (full["price"], full["blob"]) == ("123456789012345678.01", "AA==")
    assert datetime.fromisoformat(full["at"]) == values["at"]
    assert set(empty.values()) == {""}
