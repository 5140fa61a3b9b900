"""A reader relies on getting each of a writer's records once, and nothing else."""

import pytest

from tests.analysis.impact.builders import compute, job, read, stage, verdicts, where, write

REPLACE, APPEND = {"mode": "Replace"}, {"mode": "Append"}


def a(*more, reads="All", source="raw", **options):
    return job("a", read(source, read=reads), compute(x="1"), write("orders", **options), *more)


def b(path="orders", reads="All", **options):
    return job("b", read(path, read=reads, **options), write("report", mode="Replace"))


def behind(lane, each):
    return each | {"inputs": [lane]}


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        (a(**REPLACE), a(**APPEND), True),
        (a(reads="New", **APPEND), a(**APPEND), True),
        (a(reads="New"), a(reads="New", **REPLACE), True),
        (a(**REPLACE), a(reads="New", **REPLACE), True),
        (a(reads="New"), a(**REPLACE), False),
        (a(**APPEND), a(**REPLACE), False),
        (a(source="raw/${run.date}", **REPLACE), a(source="raw/${run.date}", **APPEND), False),
    ],
)
def test_a_new_mode_breaks_a_reader_of_everything_if_records_repeat_or_go(old, new, breaks):
    assert verdicts([old, b()], [new, b()]) == ({"a:reformat:lake/orders": ["b"]} if breaks else {})


def test_a_reader_of_new_files_does_not_miss_the_old_ones():
    reader = b(reads="New")
    assert verdicts([a(reads="New"), reader], [a(reads="New", **REPLACE), reader]) == {}


@pytest.mark.parametrize("lane", ["s0", "s1", "*.errors"])
def test_more_output_in_a_readers_folder_is_breaking(lane):
    old, new = a(reads="New"), a(behind(lane, write("orders/more", "jsonl")), reads="New")
    assert verdicts([old, b()], [new, b()]) == {"a:reformat:lake/orders/more": ["b"]}
    for reader in (b("orders/*.parquet"), b(match=r"\.parquet$")):
        assert verdicts([old, reader], [new, reader]) == {}


def test_other_records_may_join_a_readers_folder():
    split = (read("raw"), stage("route", lanes=[{"name": "eu", "where": "eu"}]))
    first, rest = behind("s1.eu", write("orders/eu")), behind("s1.default", where("true"))
    old, new = (job("a", *split, first, rest, write(path)) for path in ("other", "orders/other"))
    assert verdicts([old, b()], [new, b()]) == {}
