"""What happens to files between two finite runs loses and repeats nothing, or stops the run."""

import gzip
import os

import pytest
import yaml

from headrace.analysis.folder import check_manifests
from headrace.analysis.manifests import load_manifests
from headrace.plugin.errors import StageError
from tests.engine.test_run_guard import deliver, ids, pipeline, refusal
from tests.files.harness import lines
from tests.support.engine import Rig


@pytest.mark.parametrize("path", ["app.log", "*.log"])
@pytest.mark.parametrize("older, newer", [(".2", ".1"), ("-20260101", "-20260102")])
def test_a_file_that_came_and_was_rotated_between_runs_is_read_once(lake, path, older, newer):
    os.utime(lake.put("app.log.9", lines(0)), (1, 1))
    live = lake.put("app.log", lines(1))
    read = lake.read(path, format="jsonl")
    assert read.column("n") == [1]
    lake.append("app.log", lines(2))
    live.rename(f"{live}{older}")
    lake.put(f"app.log{newer}.gz", gzip.compress(lines(3).encode()))
    lake.put("app.log", lines(4))
    read = lake.read(path, read, format="jsonl")
    assert read.column("n") == [2, 3, 4]
    assert not lake.read(path, read, format="jsonl").rows


def test_a_backup_is_no_rotation(lake):
    lake.put("a.jsonl", lines(1))
    first = lake.read("*.jsonl")
    lake.put("a.jsonl.1", lines(1))
    lake.put("a.jsonl.2.gz", gzip.compress(lines(1).encode()))
    lake.append("a.jsonl", lines(2))
    assert lake.read("*.jsonl", first).column("n") == [2]


@pytest.mark.parametrize(
    "written",
    [{"mode": "Replace"}, {"mode": "ReplacePartitions", "partitionBy": ["day"]}, {"mode": "Append"}],
)
def test_a_delivery_that_grew_replaces_as_a_whole_and_appends_its_rest(tmp_path, written):
    deliver(tmp_path, "in/a.jsonl", 1, 2, day=1)
    rig = Rig(tmp_path, pipeline(read="New", **written)).run()
    deliver(tmp_path, "in/a.jsonl", 1, 2, 3, day=1)
    assert ids(rig.run().run()) == [1, 2, 3]


def test_a_new_delivery_under_the_same_name_may_begin_like_the_last(tmp_path):
    deliver(tmp_path, "in/a.jsonl", 1, 2)
    rig = Rig(tmp_path, pipeline()).run()
    deliver(tmp_path, "in/a.jsonl", 1, 3)
    assert ids(rig.run()) == [1, 1, 2, 3]


@pytest.mark.parametrize("title", ["", "Daily orders\n"])
def test_another_delivery_under_the_same_name_is_appended(tmp_path, title):
    rig = Rig(tmp_path, pipeline())
    (tmp_path / "in").mkdir()
    for number in (1, 2):
        (tmp_path / "in/a.csv").write_text(f"{title}id,a,b,c\n{number},x,y,z\n{number},x,y,z\n")
        rig.run()
    assert ids(rig) == [1, 1, 2, 2]


def test_an_unreadable_file_replaces_nothing(tmp_path):
    deliver(tmp_path, "in/a.jsonl", 1)
    rig = Rig(tmp_path, pipeline(read="All", mode="Replace")).run()
    deliver(tmp_path, "in/a.jsonl", 2)
    (broken := tmp_path / "in/b.parquet").write_bytes(b"PAR1")
    assert (refusal(rig).reason, ids(rig)) == ("NoInput", [1])
    broken.unlink()
    assert ids(rig.run()) == [2]


def test_partitions_of_another_layout_are_not_left_beside_the_new(lake):
    records, by_b = {"n": [1], "a": ["x"], "b": ["y"]}, {"partitionBy": ["b"]}
    lake.write(records, mode="ReplacePartitions", partitionBy=["a"])
    with pytest.raises(StageError, match="another partitionBy"):
        lake.write(records, mode="ReplacePartitions", **by_b)
    lake.write(records, mode="Replace", **by_b)
    lake.write(records, mode="ReplacePartitions", **by_b)
    assert lake.read("out").column("n") == [1]


def test_a_later_csv_file_without_a_header_is_an_error(lake):
    lake.put("in/1.csv", "id,v\n1,a\n")
    lake.put("in/2.csv", "2,b\n3,c\n")
    read = lake.read("in")
    assert (read.rows, read.places) == ([{"id": 1, "v": "a"}], ["in/2.csv:1"])
    lake.put("in/2.csv", "id,v\n2,b\n3,c\n")
    assert lake.read("in", read).column("id") == [2, 3]


def test_error_records_leave_out_what_is_not_kept(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.csv").write_text("id,email\n1,a@example.com\n2,b@example.com,more\nx,c@example.com\n")
    typed = {"type": "convert", "config": {"fields": [{"name": "id", "type": "INTEGER"}]}}
    rejects = (
        Rig(tmp_path, pipeline(typed, {"type": "select", "config": {"keep": ["id"]}})).run().lines("rejects")
    )
    assert len(rejects) == 2 and "@" not in str(rejects)
    assert {"id": "x"} in [each["record"] for each in rejects]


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
    manifests = [
        {"apiVersion": "headrace.dev/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
        for kind, name, spec in documents
    ]
    (folder / "all.yaml").write_text(yaml.safe_dump_all(manifests))
    return [each.code for each in check_manifests(load_manifests([folder])) if each.severity == "Error"]


@pytest.mark.parametrize(
    ("read", "written", "is_loop"),
    [
        ("data", "data/out", True),
        ("data/*.jsonl", "data", True),
        ("data/*.jsonl", "data/out", False),
        ("data/*.csv", "data", False),
        ("data", "data/_out", False),
        ("data", "database", False),
    ],
)
def test_a_pipeline_may_not_append_to_its_own_input(tmp_path, read, written, is_loop):
    assert errors(tmp_path, ({"path": read}, {"path": written})) == ["ReadsOwnOutput"] * is_loop


@pytest.mark.parametrize(
    ("first", "read", "written", "repeats"),
    [
        ("All", {}, {}, True),
        ("All", {"read": "All"}, {"mode": "Replace"}, False),
        ("All", {}, {"mode": "Append"}, False),
        ("New", {}, {}, False),
    ],
)
def test_what_another_job_replaces_in_full_is_not_appended_unasked(tmp_path, first, read, written, repeats):
    upstream = {"path": "in", "read": first}, {"path": "mid", "mode": "Replace"}
    downstream = {"path": "mid", **read}, {"path": "out", **written}
    assert errors(tmp_path, upstream, downstream) == ["RepeatedRecords"] * repeats
