"""Many files and many partitions. Work is counted, never timed."""

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from headrace.engines.standard import session
from headrace.stages.connectors.files.read import rotation
from headrace.stages.connectors.files.read.offsets import Entry
from headrace.stages.connectors.files.read.origin import pause_after
from headrace.stages.connectors.files.write import destination, overflow
from tests.support.engine import TABLES, Rig, with_test_stages


def counted(monkeypatch, owner, name):
    calls, original = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given, **named: calls.append(1) or original(*given, **named))
    return calls


def test_files_that_begin_alike_are_not_each_held_against_all_others(lake, monkeypatch):
    def deliver(day):
        return [lake.put(f"in/{day}-{n}.jsonl", f'{{"id": 0}}\n{{"id": "{day}{n}"}}\n') for n in range(60)]

    dumps, comparisons = (
        counted(monkeypatch, Entry, "dump"),
        counted(monkeypatch, rotation, "is_rotated_name"),
    )
    old = deliver("mon")
    first = lake.read("in")
    deliver("tue")
    for each in old:
        each.unlink()
    assert len(lake.read("in", first).rows) == len(first.rows) == 120
    assert len(dumps) + len(comparisons) < 10 * 120


PARTS = st.lists(st.sampled_from([".1", ".12", "-2026-01-31", "_7", ".log", ".gz", "b", "3"]), max_size=3)


@given(PARTS, PARTS, PARTS, PARTS)
def test_marks_find_every_rotated_name(start, old, new, end):
    old, new = ("".join(["d.1/app", *start, *middle, *end]) for middle in (old, new))
    assert rotation.marks_as_old(old) & rotation.marks_as_new(new) or not rotation.is_rotated_name(old, new)


@pytest.fixture
def partitioning(tmp_path, monkeypatch):
    """Three batches, each with a record for each of 20 partitions."""
    with_test_stages(monkeypatch)
    TABLES["in"] = [pa.table({"k": range(20), "v": [n] * 20}) for n in range(3)]

    def rig(**config):
        out = {"path": "out", "partitionBy": ["k"], **config}
        stages = [
            {"name": "in", "type": "test.emit"},
            {"name": "out", "type": "files.write", "inputs": ["in"], "config": out},
        ]
        return Rig(tmp_path, {"stages": stages, "batch": {"size": 20, "linger": "0s"}})

    return rig


@pytest.mark.parametrize("held", [0, 20_000, 2**20], ids=["on disk", "partly", "in memory"])
@pytest.mark.parametrize("mode", ["Append", "ReplacePartitions"])
def test_each_partition_gets_one_file_though_few_can_be_open(partitioning, tmp_path, monkeypatch, mode, held):
    monkeypatch.setattr(overflow, "_MOST_HELD_BYTES", held)
    monkeypatch.setattr(destination, "_MOST_GATHERED_BYTES", 0)
    monkeypatch.setattr(destination, "_MOST_OPEN_FILES", 4)
    rig = partitioning(mode=mode).run()
    assert len(list(tmp_path.glob("out/*/*"))) == 20
    assert [rig.lines(f"out/k={k}") for k in range(20)] == [[{"v": 0}, {"v": 1}, {"v": 2}]] * 20


@pytest.mark.parametrize("held", [0, 2**20])
def test_records_with_no_field_but_their_partition_wait_too(partitioning, monkeypatch, held):
    monkeypatch.setattr(overflow, "_MOST_HELD_BYTES", held)
    monkeypatch.setattr(destination, "_MOST_OPEN_FILES", 4)
    TABLES["in"] = [each.select(["k"]) for each in TABLES["in"]]
    assert partitioning().run().lines("out/k=19") == [{}] * 3


@pytest.mark.parametrize(("patience", "files"), [(3600, 20), (0, 60)])
def test_a_run_with_an_end_puts_off_a_checkpoint_of_many_small_files(
    partitioning, tmp_path, monkeypatch, patience, files
):
    monkeypatch.setattr(session, "_SHORTEST_INTERVAL", 0)
    monkeypatch.setattr(session, "rest_after", lambda _: 0)
    monkeypatch.setattr(session, "seconds", lambda _: 0)
    monkeypatch.setattr(session, "_LONGEST_WAIT_FOR_MORE", patience)
    partitioning().run()
    assert len(list(tmp_path.glob("out/*/*"))) == files


def test_batches_that_fall_into_many_partitions_are_split_together(partitioning, monkeypatch):
    keys = [[str(k) for k in range(20)]] * 10
    keys[5] = [*keys[5][:19], "long" * 70]
    TABLES["in"] = [pa.table({"k": each, "v": [n] * 20}) for n, each in enumerate(keys)]
    writes, rig = counted(monkeypatch, destination.JsonLinesEncoder, "write"), partitioning()
    rig.pipeline["stages"][1]["onError"] = "Discard"
    assert (rig.run().totals.out, rig.totals.errors) == (199, 1)
    assert rig.lines("out/k=3") == [{"v": n} for n in range(10)]
    assert len(writes) <= 4 * 20


def test_a_trickle_of_files_does_not_keep_a_large_folder_listed_all_the_time():
    assert pause_after(1, 0, is_busy=True) == 5
    assert pause_after(1, 30, is_busy=True) < 0
    assert pause_after(1, 0, is_busy=False) == 30
