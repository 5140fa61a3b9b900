"""Files are read in the order that their names mean, and a correction takes no other file's records away."""

import pytest

from tests.support.deliveries import deliver, ids, pipeline, refusal
from tests.support.engine import Rig

BY_DAY = {"mode": "ReplacePartitions", "partitionBy": ["day"]}
SUMS = {"type": "aggregate", "config": {"groupBy": ["day"], "fields": [{"name": "id", "expr": "sum(id)"}]}}


def test_numbers_in_names_are_read_in_their_order(tmp_path):
    names = ["9/b", "10/a", "batch", "batch_02", "batch_9", "batch_10", "batch_10_1", "c"]
    (tmp_path / "in").mkdir()
    for number, name in enumerate(names):
        deliver(tmp_path, f"in/{name}.jsonl", number)
    assert [each["id"] for each in Rig(tmp_path, pipeline()).run().lines("out")] == [*range(len(names))]


@pytest.mark.parametrize("written", [BY_DAY, {"mode": "Replace"}])
@pytest.mark.parametrize("corrected", [[3], [2, 3]])
@pytest.mark.parametrize("edit", ["read: All", "a new name"])
def test_a_part_of_a_delivery_does_not_replace_the_whole(tmp_path, written, corrected, edit):
    deliver(tmp_path, "in/north.jsonl", 1, day=1)
    deliver(tmp_path, "in/south.jsonl", 2, day=1)
    rig = Rig(tmp_path, pipeline(read="New", **written)).run()
    deliver(tmp_path, "in/south.jsonl", *corrected, day=1)
    assert (edit in refusal(rig).message, ids(rig)) == (True, [1, 2])
    if edit == "read: All":
        rig.pipeline = pipeline(read="All", **written)
        assert ids(rig.run()) == [1, *corrected]
    else:
        (tmp_path / "in/south.jsonl").unlink()
        deliver(tmp_path, "in/all.jsonl", 4, day=1)
        assert ids(rig.run()) == [4]


def test_a_part_of_a_delivery_does_not_replace_its_totals(tmp_path):
    deliver(tmp_path, "in/north.jsonl", 1, day=1)
    deliver(tmp_path, "in/south.jsonl", 2, day=1)
    rig = Rig(tmp_path, pipeline(SUMS, read="New", **BY_DAY)).run()
    deliver(tmp_path, "in/south.jsonl", 5, day=1)
    assert (refusal(rig).reason, ids(rig)) == ("OnlyNewRecords", [3])


def test_a_correction_that_is_whole_replaces_its_partition(tmp_path):
    for name, day in {"a": 1, "b": 1, "c": 2, "d": 3}.items():
        deliver(tmp_path, f"in/{name}.jsonl", day, day=day)
    rig = Rig(tmp_path, pipeline(read="New", **BY_DAY)).run()
    deliver(tmp_path, "in/c.jsonl", 4, day=2)
    assert ids(rig.run()) == [1, 1, 3, 4]
    deliver(tmp_path, "in/a.jsonl", 5, day=1)
    deliver(tmp_path, "in/b.jsonl", 6, day=1)
    assert ids(rig.run()) == [3, 4, 5, 6]
