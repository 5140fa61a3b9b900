"""A reader relies on getting each of a writer's records once, and nothing else."""

import pytest

from tests.analysis.impact.builders import compute, job, read, rename, stage, verdicts, where, write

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


@pytest.mark.parametrize("mode", [REPLACE, APPEND])
@pytest.mark.parametrize(
    ("stages", "expected"),
    [
        ([write("report")], {"a:reformat:lake/orders": ["b"]}),
        ([write("report", **APPEND)], {"a:reformat:lake/orders": ["b"]}),
        ([stage("dedupe", keys=["id"]), write("report")], {"UnknownUse": ["b"]}),
        ([write("report", **REPLACE), write("rejects") | {"inputs": ["*.errors"]}], {}),
    ],
)
def test_a_full_refresh_repeats_records_for_a_reader_that_appends(stages, expected, mode):
    reader = job("b", read("orders", read="New"), *stages)
    assert verdicts([a(reads="New", **APPEND), reader], [a(**mode), reader]) == expected
    assert verdicts([a(**REPLACE), reader], [a(**mode), reader]) == {}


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


def grouped(*keys):
    return stage("aggregate", groupBy=list(keys), fields=[{"name": "n", "expr": "count(*)"}])


def query(text):
    return stage("sql", query=text)


@pytest.mark.parametrize(
    ("old", "new", "breaks"),
    [
        ([grouped("id")], [grouped("id", "day")], True),
        ([grouped("k"), rename("k", "id")], [grouped("k", "day"), rename("k", "id")], True),
        ([grouped("id")], [grouped("id"), where("n > 1"), compute(twice="n * 2")], False),
        ([grouped("id", "day")], [grouped("id", "day", "hour")], False),
        ([stage("dedupe", keys=["id"])], [stage("dedupe", keys=["id", "day"])], True),
        ([stage("dedupe", keys=["id"])], [], True),
        ([grouped("id")], [query("SELECT id, count(*) AS n FROM s0 GROUP BY 1")], False),
        ([grouped("id")], [query("SELECT id, count(*) AS n FROM s0 GROUP BY id, day")], True),
        (
            [query("SELECT id, count(*) AS n FROM s0 GROUP BY ALL")],
            [query("SELECT id, day, count(*) AS n FROM s0 GROUP BY ALL")],
            True,
        ),
    ],
)
def test_a_lookup_relies_on_keys_that_its_writer_makes_unique(old, new, breaks):
    def judged(**options):
        rows = {"file": read("orders")["config"], "keys": [{"field": "id"}], "fields": [{"name": "n"}]}
        reader = job("b", read("other"), stage("lookup", **rows, **options), write("report"))
        writers = (job("a", read("raw", read="All"), *x, write("orders", **REPLACE)) for x in (old, new))
        return verdicts(*([each, reader] for each in writers))

    expected = {"a:reformat:lake/orders": ["b"]} if breaks else {}
    assert judged() == judged(onMultiple="First") == expected
    assert judged(onMultiple="All") == {}
