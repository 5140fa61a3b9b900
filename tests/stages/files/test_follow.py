import gzip
import os
import shutil
from contextlib import ExitStack

import pytest

from headrace.plugin.context import Writer
from headrace.plugin.origin import Position
from tests.stages.files.harness import lines


def rename(path):
    path.rename(f"{path}.1")
    path.touch()


def copy_truncate(path):
    shutil.copyfile(path, f"{path}.1")
    path.write_bytes(b"")


def compress(path):
    path.with_name(f"{path.name}.1.gz").write_bytes(gzip.compress(path.read_bytes()))
    path.unlink()


def date_in_name(path):
    path.rename(path.with_name("app-2026-12-01.jsonl"))


rotations = pytest.mark.parametrize("rotate", [rename, copy_truncate, compress, date_in_name])
globs = pytest.mark.parametrize("path", ["app.jsonl", "app*"])


def has(*numbers):
    return lambda read: set(numbers) <= set(read.column("n"))


def test_new_files_and_lines_arrive_and_an_incomplete_line_waits(lake):
    with lake.following("in") as until:
        lake.put("in/a.csv", "n\n1\n2")
        until(has(1))
        lake.put("in/b.jsonl", lines(5) + '{"n"')
        until(has(5))
        lake.append("in/a.csv", "3\n")
        lake.append("in/b.jsonl", ": 6}\n")
        read = until(has(23, 6))
    assert (sorted(read.column("n")), read.unparsed) == ([1, 5, 6, 23], [])


def test_a_last_line_without_a_break_is_taken_once_the_file_is_quiet(lake):
    path = lake.put("a.csv", "n\n1\n2")
    with lake.following("a.csv") as until:
        assert until(has(1)).column("n") == [1]
        os.utime(path, (1, 1))
        assert until(has(2)).column("n") == [1, 2]


@rotations
@globs
def test_rotation_loses_and_repeats_nothing(lake, path, rotate):
    log = lake.put("app.jsonl", lines(1, 2))
    with lake.following(path) as until:
        until(has(2))
        lake.append("app.jsonl", lines(3))
        rotate(log)
        lake.append("app.jsonl", lines(4, 5, 6, 7))
        until(has(3, 7))
        lake.append("app.jsonl", lines(8))
        read = until(has(8))
    assert (sorted(read.column("n")), read.unparsed) == (list(range(1, 9)), [])


@rotations
@globs
def test_rotation_while_stopped_and_rescaled_loses_and_repeats_nothing(lake, path, rotate):
    log = lake.put("app.jsonl", lines(1, 2))
    with lake.following(path) as until:
        before = until(has(2))
    lake.append("app.jsonl", lines(3))
    rotate(log)
    lake.append("app.jsonl", lines(4, 5, 6, 7))
    with ExitStack() as stack:
        instances = [
            stack.enter_context(lake.following(path, before, writer=Writer("job", n, 3))) for n in range(3)
        ]
        reads = [until(bool) for until in instances]
        instances[0](lambda _: {3, 7} <= {n for until in instances for n in until(bool).column("n")})
    assert sorted(n for read in reads for n in read.column("n")) == [3, 4, 5, 6, 7]


def test_a_file_that_came_and_was_rotated_away_while_stopped_is_read(lake):
    os.utime(lake.put("app.jsonl.9", lines(0)), (1, 1))
    log = lake.put("app.jsonl", lines(1))
    with lake.following("app.jsonl") as until:
        before = until(has(1))
    log.rename(f"{log}.2")
    lake.put("app.jsonl.1", lines(2))
    lake.put("app.jsonl", lines(3))
    with lake.following("app.jsonl", before) as until:
        after = until(has(3))
    assert (before.column("n"), sorted(after.column("n"))) == ([1], [2, 3])


def test_a_copy_is_not_read_beside_its_original_nor_after_a_late_truncate(lake):
    log = lake.put("app.jsonl", lines(1, 2))
    with lake.following("app*") as until:
        until(has(2))
        shutil.copyfile(log, f"{log}.1")
        lake.append("app.jsonl", lines(3))
        until(has(3))
        lake.put("app.jsonl", lines(4))
        read = until(has(4))
    assert read.column("n") == [1, 2, 3, 4]


def test_a_file_truncated_in_the_middle_of_a_read_is_not_misread(lake, small_blocks):
    lake.put("a.jsonl", lines(*range(100, 140)))
    stream = lake.origin("a.jsonl").read(Position())
    next(stream)
    lake.put("a.jsonl", lines(*range(1000, 1040)))
    assert [(each.records, each.unparsed) for each in stream] == [(None, ())]


def test_lag_is_the_age_of_the_oldest_unread_file(lake):
    lake.put("a.jsonl", lines(1))
    os.utime(lake.put("b.jsonl", lines(2)), (1, 1))
    lags = [each.lag_seconds for each in lake.origin(".").read(Position())]
    assert lags[0] > 1e9 and lags[-1] == 0
