import json
import os
import shutil
import zlib

import pytest

from headrace.api.errors import StageError
from headrace.plugin.context import Writer
from headrace.plugin.origin import Position
from headrace.stages.connectors.files.config import FilesRead, FilesWrite
from headrace.stages.storage.volume import Volume
from tests.stages.files.harness import Lake, lines

CONNECTIONS = {"lake": Volume(claim_name="lake")}


@pytest.mark.parametrize(
    ("path", "found"),
    [
        ("d", [1, 2]),
        ("/d/", [1, 2]),
        ("d/*.jsonl", [1]),
        ("d/**", [1, 2]),
        ("**/*.jsonl", [1, 2, 6]),
        ("d/[a-c].jsonl", [1]),
        ("d/sub/[!a].js?nl", [2]),
        ("d/_*.jsonl", [3]),
        ("d/.tmp/e.jsonl", [4]),
        ("odd [1] ü%.jsonl", [6]),
    ],
)
def test_a_path_selects_files_but_hidden_ones_only_by_name(lake, path, found):
    names = ["d/a.jsonl", "d/sub/b.jsonl", "d/_c.jsonl", "d/.tmp/e.jsonl", "d/README.md", "odd [1] ü%.jsonl"]
    for number, name in enumerate(names, 1):
        lake.put(name, lines(number))
    assert lake.read(path).column("n") == found


def test_a_missing_file_is_an_error_and_an_empty_glob_a_warning(lake):
    with pytest.raises(StageError, match=r"no file or folder 'a\.csv' in Connection 'lake'"):
        lake.read("a.csv")
    assert (lake.read("x/*.csv").rows, lake.warnings) == ([], ["no file matches 'x/*.csv'"])


def test_no_path_leaves_its_volume(lake, tmp_path):
    (tmp_path / "outside.jsonl").write_text(lines(1))
    (lake.root / "link.jsonl").symlink_to(tmp_path / "outside.jsonl")
    (lake.root / "door").symlink_to(tmp_path)
    (lake.root / "loop").symlink_to(lake.root)
    assert lake.read("**").rows == []
    for attempt in (lambda: lake.read("link.jsonl"), lambda: lake.write({"n": [1]}, path="door/out")):
        with pytest.raises(StageError, match="out of its volume"):
            attempt()
    with pytest.raises(ValueError, match="cannot leave"):
        lake.read("a/../../other/*.csv")


def test_a_name_that_is_not_utf8_is_read_once(lake):
    lake.put(os.fsdecode(b"caf\xe9.jsonl"), lines(1))
    first = lake.read(".")
    assert (first.batches[0]["_hr_source"].to_pylist(), lake.read(".", first).rows) == (
        ["caf\\xe9.jsonl"],
        [],
    )


def test_writer_and_reader_name_one_dataset_whatever_the_glob():
    reader = FilesRead(connection="lake", path="./orders/*/*.parquet")
    (read,), (written,) = (
        reader.datasets(CONNECTIONS),
        FilesWrite(connection="lake", path="orders/").datasets(CONNECTIONS),
    )
    assert (read.id, read.pattern, written.id) == ("volume://lake/orders", "*/*.parquet", read.id)
    assert reader.source(CONNECTIONS) == reader.but(path="orders/a.csv").source(CONNECTIONS)
    (local,) = FilesRead(path="/data/*.csv").datasets({})
    assert (local.id, local.pod_local) == ("file:///data", True)


@pytest.mark.parametrize(
    ("name", "start", "more"), [("a.jsonl", '{"n": 1}', '\n{"n": 2}\n'), ("a.csv", "n\n1\n", "2\n")]
)
def test_a_grown_file_continues(lake, name, start, more):
    lake.put(name, start)
    first = lake.read(".")
    lake.append(name, more)
    assert (first.column("n"), lake.read(".", first).column("n")) == ([1], [2])


def test_a_file_replaced_by_one_that_differs_only_in_the_middle_is_read_anew(lake):
    path = lake.put("a.jsonl", lines(*[1] * 1001))
    first = lake.read(".")
    lake.put("a.jsonl", lines(*[1] * 500, 2, *[1] * 500))
    os.utime(path, (1, 1))
    second = lake.read(".", first)
    assert (len(second.rows), second.tracked) == (1001, ["a.jsonl"])


def test_equal_content_under_another_name_is_another_delivery(lake):
    old = lake.put("day1.jsonl", lines(1))
    os.utime(old, (1, 1))
    first = lake.read(".")
    old.unlink()
    lake.put("day10.jsonl", lines(1))
    lake.put("day2.jsonl", lines(1))
    assert lake.read(".", first).column("n") == [1, 1]


def test_a_renamed_file_is_not_read_again(lake):
    path = lake.put("a.jsonl", lines(1))
    first = lake.read(".")
    path.rename(lake.root / "b.jsonl")
    second = lake.read(".", first)
    assert (second.rows, second.tracked) == ([], ["b.jsonl"])


def test_a_copy_of_the_volume_has_nothing_new(lake, tmp_path):
    lake.put("a.jsonl", lines(1) + "{cut")
    lake.write({"n": [2]}, format="parquet")
    first = lake.read(".")
    copy = Lake(tmp_path / "elsewhere")
    shutil.copytree(lake.root, copy.root, dirs_exist_ok=True, copy_function=shutil.copyfile)
    second = copy.read(".", first)
    assert (len(first.rows), second.rows, second.unparsed) == (2, [], [])


def test_nothing_is_read_again_when_the_volume_was_empty_or_the_path_moves(lake, tmp_path):
    for number, name in enumerate(["mon/a.jsonl", "mon/b.jsonl", "tue/c.jsonl"]):
        lake.put(name, lines(number))
    read = lake.read("tue/*", lake.read("mon/*"))
    lake.root.rename(tmp_path / "unmounted")
    read = lake.read("mon/*", read)
    (tmp_path / "unmounted").rename(lake.root)
    (lake.root / "mon/a.jsonl").unlink()
    read = lake.read("mon/*", read)
    assert read.rows == lake.read("tue/*", read).rows == []


def test_instances_share_the_files_and_rescale_without_repeats(lake):
    for number in range(30):
        lake.put(f"{number}.csv", f"n\n{number}\n")
    half = lake.read(".", context={"writer": Writer("job", 0, 2)})
    thirds = [lake.read(".", half, context={"writer": Writer("job", index, 3)}) for index in range(3)]
    assert all(each.rows for each in [half, *thirds])
    assert sorted(n for each in [half, *thirds] for n in each.column("n")) == list(range(30))


def test_a_run_over_everything_fails_if_a_file_goes_meanwhile(lake):
    lake.put("a.jsonl", lines(1))
    later = lake.put("b.jsonl", lines(2))
    stream = lake.origin(".", read="All").read(Position())
    next(stream)
    later.unlink()
    with pytest.raises(StageError, match="removed or rewritten during the run"):
        next(stream)


def test_an_entry_is_small(lake):
    for number in range(500):
        lake.put(f"orders/2026-12-01T{number:06}.jsonl", lines(number))
    assert len(zlib.compress(json.dumps(lake.read("orders").position.splits).encode())) < 500 * 30


def test_a_position_stays_as_it_was_while_more_files_of_its_bucket_are_read(lake):
    for number in range(12):
        lake.put(f"in/{number:02}.jsonl", lines(0, number))
    emissions = list(lake.origin("in").read(Position()))
    position, counts = Position(), []
    for emission in emissions:
        position = position.then(emission.position)
        (entries,) = position.splits.values()
        counts.append(len(entries))
    assert counts == [*range(1, 13), 12]
