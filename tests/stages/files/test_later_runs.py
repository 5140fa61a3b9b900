"""What happens to files between two finite runs loses and repeats nothing, or stops the run."""

import gzip
import os
import shutil
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from headrace.api.errors import StageError
from headrace.plugin.context import Writer
from tests.stages.files.harness import Read, lines
from tests.support.deliveries import TYPED, deliver, errors, ids, pipeline, refusal
from tests.support.engine import Rig, SqliteCheckpoints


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


def test_replacing_spares_the_input_and_what_is_no_data(tmp_path):
    deliver(tmp_path, "out/in.jsonl", 1)
    deliver(tmp_path, "out/old.jsonl", 2)
    deliver(tmp_path, "out/README.jsonl", 3)
    (tmp_path / "out/notes.jsonl").write_text("ask Ann")
    rig = Rig(tmp_path, pipeline(read="All", path=f"{tmp_path}/out/in.jsonl", mode="Replace")).run().run()
    left = sorted(each.name for each in (tmp_path / "out").iterdir() if not each.name.startswith("part-"))
    assert (left, ids(rig)) == (["README.jsonl", "in.jsonl", "notes.jsonl"], [1])


def test_replacing_does_not_take_its_own_output_for_input(tmp_path):
    deliver(tmp_path, "out/in.jsonl", 1)
    rig = Rig(tmp_path, pipeline(read="All", path=f"{tmp_path}/out", mode="Replace")).run()
    assert (refusal(rig).reason, ids(rig)) == ("ReadsOwnOutput", [1])
    assert errors(tmp_path, ({"path": "d", "read": "All"}, {"path": "d/o", "mode": "Replace"})) == [
        "ReadsOwnOutput"
    ]


@pytest.mark.parametrize(("read", "is_removed"), [("raw.jsonl", True), ("*.jsonl", False), ("a.csv", False)])
def test_a_job_may_not_replace_the_input_of_another(tmp_path, read, is_removed):
    replacing = {"path": "in", "read": "All"}, {"path": "mid", "mode": "Replace"}
    reading = {"path": f"mid/{read}"}, {"path": "out", "mode": "Append"}
    assert errors(tmp_path, replacing, reading) == ["TablesCollide"] * is_removed


@pytest.mark.parametrize("instances", [1, 3])
@pytest.mark.parametrize("format_", ["parquet", "avro", "xlsx", "xml", "json"])
def test_a_file_that_is_moved_is_not_read_again_but_a_copy_is(lake, format_, instances):
    def read(before):
        position, count = before.position, 0
        for instance in range(instances):
            before = lake.read("in", before, context={"writer": Writer("job", instance, instances)})
            position, count = before.position, count + len(before.rows)
        return Read(position), count

    lake.write({"n": [1], "m": [2]}, format=format_)
    (made,) = lake.files()
    state, total = Read(), 0
    for number in range(4):
        landed = lake.put(
            f"in/stock.{format_}", made.read_bytes() if number == 0 else other(lake, format_, number)
        )
        state, count = read(state)
        total += count
        (lake.root / "in/done").mkdir(exist_ok=True)
        landed.rename(lake.root / f"in/done/{number}.{format_}")
    state, count = read(state)
    assert (total, count, read(state)[1]) == (4, 0, 0)
    shutil.copy(lake.root / f"in/done/0.{format_}", lake.root / f"in/next.{format_}")
    (lake.root / f"in/done/0.{format_}").unlink()
    assert read(state)[1] == 1


def other(lake, format_, number):
    lake.write({"n": [10 + number], "m": [2]}, format=format_)
    return lake.files()[-1].read_bytes()


@pytest.mark.parametrize(
    ("edit", "expected"), [({"mode": "Replace"}, [1, 2]), ({"keepOtherPartitions": True}, [1, 2, 2])]
)
def test_a_partition_that_the_input_no_longer_has_stops_the_run(tmp_path, edit, expected):
    written = {"read": "All", "mode": "ReplacePartitions", "partitionBy": ["day"]}
    deliver(tmp_path, "in/a.jsonl", 1, day=1)
    deliver(tmp_path, "in/b.jsonl", 2, day=2)
    rig = Rig(tmp_path, pipeline(**written)).run().run()
    deliver(tmp_path, "in/b.jsonl", 2, day=1)
    assert (refusal(rig).reason, ids(rig)) == ("PartitionsLeft", [1, 2])
    rig.pipeline = pipeline(**written | edit)
    assert ids(rig.run()) == expected


class Renamed(Rig):
    def _job(self, instances):
        job = super()._job(instances)
        return job.but(metadata=job.metadata.but(name="renamed"))


@pytest.mark.parametrize(
    ("options", "expected"), [({"mode": "Append"}, [1, 1]), ({"path": "other"}, [1, 2]), ({}, None)]
)
def test_a_renamed_job_does_not_append_its_input_again_unasked(tmp_path, options, expected):
    deliver(tmp_path, "in/a.jsonl", 1)
    deliver(tmp_path, "other/a.jsonl", 2)
    Rig(tmp_path, pipeline()).run()
    rig = Renamed(tmp_path, pipeline(**options), lineage="renamed")
    rig.open_store = partial(SqliteCheckpoints, tmp_path / "state", "default", "renamed")
    rig.store = rig.open_store()
    if expected:
        assert ids(rig.run()) == expected
    else:
        assert ("name it 'job' again" in refusal(rig).message, ids(rig)) == (True, [1])


def test_a_type_mismatch_says_how_to_bring_its_record_in(tmp_path):
    deliver(tmp_path, "in/a.jsonl", 1, v=1)
    rig = Rig(tmp_path, pipeline()).run()
    deliver(tmp_path, "in/b.jsonl", 2, v="x")
    assert (
        "deliver it again, or remove the Job's output and reset it"
        in rig.run().lines("rejects")[0]["message"]
    )
    rig.pipeline["stages"][0]["config"]["columnTypes"] = [{"name": "v", "type": "VARCHAR"}]
    deliver(tmp_path, "in/c.jsonl", 2, v="x")
    assert ids(rig.run()) == [1, 2]
    (tmp_path / "in/c.jsonl").unlink()
    shutil.rmtree(tmp_path / "out")
    assert ids(rig.run(reset=True)) == [1, 2]


@pytest.mark.parametrize("name", ["a.csv", "a.jsonl", "a.parquet"])
def test_a_misspelt_name_in_columns_stops_the_run(tmp_path, name):
    deliver(tmp_path, f"in/{name}", 1, amount=2)
    if name == "a.csv":
        (tmp_path / "in" / name).write_text("id,amount\n1,2\n")
    if name == "a.parquet":
        pq.write_table(pa.table({"id": [1], "amount": [2]}), tmp_path / "in" / name)
    rig = Rig(tmp_path, pipeline())
    columns = [{"name": each, "type": "INTEGER"} for each in ("id", "amuont", "note")]
    rig.pipeline["stages"][0]["config"]["columns"] = columns
    assert "'amuont' that columns names; did you mean 'amount'?" in refusal(rig).message
    rig.pipeline["optionalFields"] = ["amuont"]
    assert rig.run().lines("out") == [{"id": 1, "amuont": None, "note": None}]


@pytest.mark.parametrize(
    ("on_error", "count", "fails"),
    [("Route", 9, False), ("Route", 10, True), ("Discard", 1, False), ("Discard", 2, True)],
)
def test_offsets_do_not_move_past_a_run_of_only_errors(tmp_path, on_error, count, fails):
    deliver(tmp_path, "in/a.jsonl", *["x"] * count)
    rig = Rig(tmp_path, pipeline(TYPED | {"onError": on_error}))
    if fails:
        assert (refusal(rig).reason, rig.lines("rejects")) == ("AllRejected", [])
    else:
        rig.run()
    rig.pipeline = pipeline()
    assert ids(rig.run()) == ["x"] * count * fails


def test_no_checkpoint_covers_a_part_of_a_run_of_only_errors(tmp_path):
    deliver(tmp_path, "in/a.jsonl", *["x"] * 16)
    rig = Rig(tmp_path, pipeline(TYPED))
    rig.pipeline["stages"][0]["config"]["rateLimit"] = 8
    assert refusal(rig).reason == "AllRejected"
    rig.pipeline = pipeline()
    assert ids(rig.run()) == ["x"] * 16


def test_dedupe_does_not_forget_one_origin_for_the_sake_of_another(tmp_path):
    deliver(tmp_path, "a/1.jsonl", 1)
    deliver(tmp_path, "b/1.jsonl", 2)
    dedupe = {"type": "dedupe", "config": {"keys": ["id"]}}
    rig = Rig(tmp_path, pipeline(dedupe, origins="ab", read="New", mode="Append"))
    rig.pipeline["stages"][1]["config"]["read"] = "All"
    rig.run()
    deliver(tmp_path, "a/2.jsonl", 1, 3)
    assert ("Set read: All on 'a' too" in refusal(rig).message, ids(rig)) == (True, [1, 2])
    rig.pipeline = pipeline(dedupe, origins="ab", read="All", mode="Replace")
    assert ids(rig.run()) == [1, 2, 3]
